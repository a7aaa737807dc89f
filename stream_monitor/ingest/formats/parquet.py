"""Read Parquet files in batches. A row's `line` is its row number, from 1."""

import io
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack

import polars as pl
import polars.selectors as cs

from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.formats.table import BLOCK_ROWS, RawTable, convert_to_raw_frame
from stream_monitor.ingest.sources import Source, check_expansion

_READ_ERRORS = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException)


def read_parquet_table(source: Source) -> Iterator[RawTable]:
    """Yield one table. This is a generator so that the file stays open while it is read."""

    def read_columns(keys: Collection[str], _: Collection[str]) -> Iterator[pl.DataFrame]:
        columns, first_line, text_bytes = table.select(pl.nth(list(map(int, keys)))), 1, 0
        try:
            row_count = table.select(pl.len()).collect().item()
            check_expansion(source.path, row_count * len(keys), file_size)  # a byte for each value
            for frame in columns.collect_batches(chunk_size=BLOCK_ROWS):
                text_bytes += int(frame.select(cs.string() | cs.binary()).estimated_size())
                check_expansion(source.path, text_bytes, file_size)
                yield convert_to_raw_frame(frame.rechunk(), first_line, list(keys))
                first_line += frame.height
        except _READ_ERRORS as error:
            raise InputError(
                f"{source.path} cannot be read after row {first_line - 1}: {error}"
            ) from error

    with source.open_stream() as stream, ExitStack() as stack:
        if source.is_gzipped:  # Parquet needs random access, because its metadata is in the footer
            decompressed_file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, decompressed_file)
            stream = decompressed_file
        file_size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        try:
            table = pl.scan_parquet(stream)
            header = table.collect_schema().names()
        except _READ_ERRORS as error:
            raise InputError(f"cannot read {source.path} as Parquet: {error}") from error
        yield RawTable.from_columns(str(source.path), header, read_columns)
