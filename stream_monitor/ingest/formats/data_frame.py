"""Read a polars or pandas table in memory. A row's `line` is its row number, from 1."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from stream_monitor.ingest.formats.table import BLOCK_ROWS, RawTable, convert_to_raw_frame
from stream_monitor.ingest.sources import Source


def read_data_frame(source: Source) -> Iterator[RawTable]:
    """Yield one table. The fields of a column `sensors`, as messages have, become columns."""
    named_columns: list[tuple[str, Any]] = []
    for name, column in _list_columns(source.data_frame):
        if name == "sensors" and (series := _convert_column(column)).dtype == pl.Struct:
            named_columns += [(field.name, field) for field in series.struct.unnest()]
        else:
            named_columns.append((name, column))

    def read_columns(keys: Collection[str], _: Collection[str]) -> Iterator[pl.DataFrame]:
        frame = pl.DataFrame({key: _convert_column(named_columns[int(key)][1]) for key in keys})
        yield from convert_to_raw_frame(frame, 1, list(keys)).iter_slices(BLOCK_ROWS)

    header = [name for name, _ in named_columns]
    yield RawTable.from_columns(str(source.path), header, read_columns)


def _list_columns(table: Any) -> list[tuple[str, Any]]:
    """The named levels of a pandas index count as columns."""
    if isinstance(table, pl.DataFrame):
        return [(column.name, column) for column in table]
    index_columns = [
        (name, table.index.get_level_values(name).to_series())
        for name in table.index.names
        if name is not None and name not in table.columns
    ]
    return [(str(name), column) for name, column in [*index_columns, *table.items()]]


def _convert_column(column: Any) -> pl.Series:
    """polars' own `from_pandas` needs pyarrow, and refuses a column of several types."""
    if isinstance(column, pl.Series):
        return column
    if column.dtype.kind == "M":
        is_aware = column.dt.tz is not None
        times = (column.dt.tz_convert(None) if is_aware else column).to_numpy("datetime64[us]")
        return pl.Series(times).dt.replace_time_zone("UTC" if is_aware else None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    values = column.astype(object).where(column.notna(), None).tolist()
    types = set(map(type, values)) - {NoneType}
    with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        if types == {dict}:
            return pl.from_dicts([v or {} for v in values], infer_schema_length=None).to_struct()
        if len(types) == 1 and (series := pl.Series(values)).dtype != pl.Object:
            return series
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
