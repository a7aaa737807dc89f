"""Run `stream-monitor` in the test's process, and read the files that it writes."""

import json

from typer.testing import CliRunner

from stream_monitor.cli import app


def invoke_command(*arguments, engine_type="three-shaft"):
    """Return the result of a command that must succeed."""
    arguments = [*map(str, arguments), "--engine-type", engine_type]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
