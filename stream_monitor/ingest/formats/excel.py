"""Read Excel and OpenDocument workbooks. Each sheet is loaded into memory whole."""

import io
import logging
import subprocess
import sys
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec

from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.formats import workbook_probe
from stream_monitor.ingest.formats.table import (
    BLOCK_ROWS,
    HEADER_SEARCH_ROWS,
    RawTable,
    convert_to_raw_frame,
    score_header,
)
from stream_monitor.ingest.sources import Source, check_expansion

# A sheet's used range may have this many cells, or one for each byte of the file if that is more.
# A filled cell takes at least 3 bytes in the file, so only a nearly empty range exceeds that.
CELL_ALLOWANCE = 2_000_000
_PROBE_BYTES_PER_CELL = 200  # the workbook library needs about 110 to load a filled cell


def read_excel_tables(source: Source, expected_keys: Collection[str]) -> Iterator[RawTable]:
    """Yield a table for each non-empty sheet, or only for the mapping's `sheet` if it is set."""
    import fastexcel

    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns about every empty column
    selected_sheet = source.mapping.sheet if source.mapping else None
    try:
        with source.open_stream() as stream:
            content = stream.read()
        _check_workbook_size(source, content, selected_sheet)
        workbook = fastexcel.read_excel(content)
        for sheet in [selected_sheet] if selected_sheet else workbook.sheet_names:
            preview = workbook.load_sheet(
                sheet, header_row=None, skip_rows=0, n_rows=HEADER_SEARCH_ROWS, dtypes="string"
            )
            rows = preview.to_polars().fill_null("").rows() if preview.width else []
            if not rows:
                continue
            scores = [score_header(row, expected_keys) for row in rows]
            header_index = scores.index(max(scores))
            header = [cell.strip() for cell in rows[header_index]]
            body = workbook.load_sheet(
                sheet, header_row=header_index, skip_rows=0, schema_sample_rows=None
            )
            frame = convert_to_raw_frame(body.to_polars(), first_line=header_index + 2)
            name = f"{source.path}[{sheet}]" if len(workbook.sheet_names) > 1 else str(source.path)
            yield RawTable(name, header, preview.width, frame.iter_slices(BLOCK_ROWS), sheet)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"cannot read {source.path} as a workbook: {cause}") from error


def _check_workbook_size(source: Source, content: bytes, selected_sheet: str | None) -> None:
    """Raise `InputError` if loading a sheet would take far more memory than the file's size."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
        expanded_bytes = sum(member.file_size for member in archive.infolist())
        check_expansion(source.path, expanded_bytes, len(content))
    max_cells = max(CELL_ALLOWANCE, len(content))
    arguments = [str(max_cells * _PROBE_BYTES_PER_CELL), *filter(None, [selected_sheet])]
    probe = subprocess.run(
        [sys.executable, "-P", workbook_probe.__file__, *arguments],
        input=content,
        capture_output=True,
        check=False,
    )
    sizes = msgspec.json.Decoder().decode_lines(probe.stdout)
    oversized = [size for size in sizes if size.get("rows", 0) * size.get("columns", 0) > max_cells]
    if not oversized and not probe.returncode:
        return
    if probe.returncode == 1:  # a Python exception, where a failed allocation aborts
        cause = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"cannot read {source.path} as a workbook: {cause}")
    # Some formats are loaded whole, before any sheet's name is known.
    sheet = f"the sheet {(oversized or sizes)[-1]['sheet']!r}" if sizes else "a sheet"
    raise InputError(
        f"{sheet} of {source.path} spans more than {max_cells:,} cells, which is the limit for a "
        "file of its size. Look for a stray cell far from the table (Ctrl+End in Excel), or save "
        "the table as CSV."
    )
