"""Read each file format as a `RawTable`, without interpreting its cells."""

from collections.abc import Collection, Generator

from stream_monitor.ingest.formats.data_frame import read_data_frame
from stream_monitor.ingest.formats.delimited_text import read_text_table
from stream_monitor.ingest.formats.excel import read_excel_tables
from stream_monitor.ingest.formats.parquet import read_parquet_table
from stream_monitor.ingest.formats.table import RawTable
from stream_monitor.ingest.sources import (
    EXCEL_SUFFIXES,
    PARQUET_SUFFIXES,
    Source,
)
from stream_monitor.values import normalize_name


def read_tables(source: Source, expected_names: Collection[str]) -> Generator[RawTable]:
    """Yield the table of a text or Parquet file, or a table for each sheet of a workbook.

    The header is the row that has most of `expected_names`. The file stays open until the iterator
    advances, so consume a table's frames first. For JSON Lines, see `json_lines.read_flat_table`.
    """
    expected_keys = {normalize_name(name) for name in expected_names}
    if source.data_frame is not None:
        yield from read_data_frame(source)
    elif source.suffix in EXCEL_SUFFIXES:
        yield from read_excel_tables(source, expected_keys)
    elif source.suffix in PARQUET_SUFFIXES:
        yield from read_parquet_table(source)
    else:
        yield from read_text_table(source, expected_keys)
