"""Check the manual's schemas, examples and links against the code."""

import re
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from stream_monitor import messages
from stream_monitor.cli.schema import MessageKind, print_schema

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("kind", get_args(MessageKind))
def test_published_schema_matches_the_command_output(kind, capsys):
    print_schema(kind)
    assert capsys.readouterr().out == (ROOT / "docs/schemas" / f"{kind}.json").read_text()


def test_documented_examples_are_valid_messages():
    examples = re.findall(r"```json\n(.*?)```", (ROOT / "docs/messages.md").read_text(), re.S)
    for kind, example in zip(get_args(MessageKind), examples, strict=True):
        message = msgspec.json.decode(example, type=getattr(messages, kind.capitalize()))
        assert message.engine_id


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_internal_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
