"""Renders the page as one HTML document with its styles, scripts and data inlined."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from stream_monitor.report.fleet import FleetStore, build_planned_fleet
from stream_monitor.report.payloads import EngineSummary, FleetStatus

STATIC_DIRECTORY = Path(__file__).parent / "static"
VENDOR_DIRECTORY = STATIC_DIRECTORY / "vendor"
STYLESHEETS = ("vendor/uPlot.min.css", "page.css")
VENDORED_MODULES = {"preact": "preact.mjs", "preact/hooks": "hooks.mjs", "htm": "htm.mjs"}
MAX_SERIES_BYTES = 48_000_000  # in report.html; a browser opens this size in 1 to 2 seconds

_encode_json = msgspec.json.Encoder().encode


def render_document(data_blocks: Iterable[tuple[bytes, Iterable[bytes]]] = ()) -> Iterator[bytes]:
    """Yield the document in chunks. `data_blocks` has each block's id and its lines of JSON.

    With no `data_blocks`, the page fetches its data from the API.
    """
    template = (STATIC_DIRECTORY / "page.html").read_bytes()
    prefix, suffix = template.split(b"<!-- data and scripts -->")
    styles = b"\n".join((STATIC_DIRECTORY / name).read_bytes() for name in STYLESHEETS)
    yield prefix.replace(b"/* styles */", styles)
    for element_id, json_lines in data_blocks:
        yield b'<script type="application/x-ndjson" id="%s">' % element_id
        for line in json_lines:
            # Escaping "<" prevents a "</script>" in user text from closing the element.
            yield line.replace(b"<", rb"\u003c") + b"\n"
        yield b"</script>\n"
    for path in sorted(VENDOR_DIRECTORY.glob("*.LICENSE")):
        yield b'<script type="text/plain">%s\n%s</script>\n' % (
            path.stem.encode(),
            path.read_bytes(),
        )
    yield b"<script>%s</script>\n" % (VENDOR_DIRECTORY / "uPlot.iife.min.js").read_bytes()
    yield b'<script type="importmap">%s</script>\n' % _encode_json(_build_import_map())
    yield b'<script type="module">import "main";</script>'
    yield suffix


def write_document(path: Path, status: FleetStatus, store: FleetStore) -> None:
    """Write report.html: the page, with the API's answers for `store` embedded."""
    engines, plans = build_planned_fleet(store)
    margins = {plan.engine_type: store.list_margin_histories(plan.engine_type) for plan in plans}
    details = (store.get_detail(engine.engine_type, engine.engine_id) for engine in engines)
    data_blocks: list[tuple[bytes, Iterable[bytes]]] = [
        (b"status-data", [_encode_json(status)]),
        (b"engines-data", [_encode_json(engines)]),
        (b"planning-data", [_encode_json(plans)]),
        (b"margins-data", [_encode_json(margins)]),
        (b"detail-data", map(_encode_json, details)),
        (b"series-data", _encode_series(store, engines)),
    ]
    with path.open("wb") as file:
        file.writelines(render_document(data_blocks))


def _encode_series(store: FleetStore, engines: Iterable[EngineSummary]) -> Iterator[bytes]:
    """Yield a JSON line for each of the first `engines`, up to MAX_SERIES_BYTES."""
    remaining_bytes = MAX_SERIES_BYTES
    for engine in engines:
        line = _encode_json(store.get_series(engine.engine_type, engine.engine_id))
        yield line
        if (remaining_bytes := remaining_bytes - len(line)) <= 0:
            return


def _build_import_map() -> dict[str, dict[str, str]]:
    """Map each module's name to a data URL, so that ES modules work within a single file."""
    paths = {name: VENDOR_DIRECTORY / file for name, file in VENDORED_MODULES.items()}
    paths |= {path.stem: path for path in sorted(STATIC_DIRECTORY.glob("*.js"))}
    urls = {
        name: f"data:text/javascript;charset=utf-8;base64,{b64encode(path.read_bytes()).decode()}"
        for name, path in paths.items()
    }
    return {"imports": urls}
