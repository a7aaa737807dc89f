"""Parse the engine positions and snapshots that one row can contain."""

from collections.abc import Sequence
from itertools import chain, groupby

import polars as pl
import polars.selectors as cs

from stream_monitor.bundle.manifest import Sensor
from stream_monitor.ingest.mapping.binding import ColumnBinding
from stream_monitor.ingest.mapping.schema import TableMapping
from stream_monitor.ingest.parsing.cells import CellParser
from stream_monitor.ingest.parsing.rows import FrameCache, RowParser
from stream_monitor.ingest.parsing.unit_check import ColumnSample


class TableParser:
    """Parses each row into a row for each engine position and snapshot that it contains."""

    def __init__(
        self,
        bindings: Sequence[ColumnBinding],
        mapping: TableMapping,
        cell_parser: CellParser,
        sensors: Sequence[Sensor],
    ) -> None:
        self._parsers_by_position = [
            [RowParser(binding, mapping, cell_parser, sensors) for binding in snapshot_bindings]
            for _, snapshot_bindings in groupby(bindings, lambda binding: binding.position_index)
        ]

    def parse_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return at least one row for each `line`, with the columns of `RowParser.parse_frame`."""
        cache: FrameCache = {}
        first_position, *other_positions = (
            _merge_snapshots([parser.parse_frame(frame, cache) for parser in parsers])
            for parsers in self._parsers_by_position
        )
        # A position other than the first may be empty, as when twins and quads share a format.
        has_engine = pl.col("engine_id").is_not_null() | pl.col("has_values")
        other_positions = [
            rows.filter(has_engine) if rows["engine_id"].has_nulls() else rows
            for rows in other_positions
        ]
        return pl.concat([first_position, *other_positions])

    def list_samples(self) -> list[ColumnSample]:
        parsers = chain.from_iterable(self._parsers_by_position)
        return [sample for parser in parsers for sample in parser.samples.values()]


def _merge_snapshots(snapshots: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Drop a row's empty snapshots, unless all are empty. The last one keeps its event."""
    if len(snapshots) == 1:
        return snapshots[0]
    is_first = pl.col("line").is_first_distinct()
    is_present = pl.col("has_values") | pl.col("row_error").is_not_null()
    rows = pl.concat(snapshots, how="diagonal")
    rows = rows.filter(is_present | (is_first & ~is_present.any().over("line")))
    if "time" in rows.columns:
        rows = rows.sort("line", "time", maintain_order=True)
    event_columns = cs.matches("^(event|mapping_counter.*)$")
    is_last = pl.col("line").is_last_distinct()
    return rows.with_columns(pl.when(is_last).then(event_columns).name.keep())
