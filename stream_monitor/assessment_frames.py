"""Convert the pipeline's assessments to the table that `result_tables` would make of their JSON.

Encoding and decoding that JSON would take longer than the pipeline itself.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.pipeline.results import AssessmentTable
from stream_monitor.result_tables import MessageFlattener
from stream_monitor.serialization.json_encoder import (
    HEALTH_DECIMALS,
    LIFE_DECIMALS,
    MARGIN_DECIMALS,
    VALUE_DECIMALS,
    AssessmentEncoder,
)

_TEXT_FIELDS = ("id", "engine_id", "status", "note", "phase", "aircraft")
_OBJECT_FIELDS = ("excluded", "diagnosis", "events", "position")


class AssessmentFrameBuilder:
    def __init__(self, bundle: Bundle, raw_values: bool) -> None:
        self._flattener = MessageFlattener(bundle.manifest, raw_values)
        self.empty_frame = self._flattener.flatten_messages("assessments", [])
        self._constants = {
            "engine_type": bundle.engine_type,
            "model": bundle.version,
            "revision": 0,
            "withdrawn": False,
        }
        self._delta_decimals = AssessmentEncoder(bundle).delta_decimals
        self._value_names = [s.name for s in bundle.manifest.sensors] if raw_values else []

    def build_frame(self, table: AssessmentTable) -> pl.DataFrame:
        schema = self.empty_frame.schema
        columns = [
            *(pl.Series(name, getattr(table, name), pl.String) for name in _TEXT_FIELDS),
            pl.Series("cycle", table.cycle, pl.Int64),
            pl.Series("backfill", table.backfill),
            pl.Series("time", table.time, schema["time"]),
            *(
                c
                for name in _OBJECT_FIELDS
                for c in self._flatten_objects(name, getattr(table, name))
            ),
        ]
        for name, values, decimals in self._list_numbers(table):
            dtype = schema[name]
            columns.append(_round_values(name, values, decimals * dtype.is_float()).cast(dtype))
        for name, value in self._constants.items():
            columns.append(pl.Series(name, [value], schema[name]).new_from_index(0, len(table)))
        columns_by_name = {column.name: column for column in columns}
        return pl.DataFrame([columns_by_name[name] for name in schema])

    def _flatten_objects(self, field: str, objects: Sequence[Any]) -> pl.DataFrame:
        """Equal objects are mostly shared, so each is converted once."""
        identities = np.fromiter(map(id, objects), np.int64, len(objects))
        _, first_rows, indices = np.unique(identities, return_index=True, return_inverse=True)
        distinct = msgspec.json.decode(msgspec.json.encode([objects[row] for row in first_rows]))
        return self._flattener.flatten_field("assessments", field, distinct)[indices]

    def _list_numbers(self, table: AssessmentTable) -> Iterator[tuple[str, FloatArray, float]]:
        """Yield the name, values and decimals of each numeric column."""
        for index, name in enumerate(table.sensors):
            yield f"deltas.{name}", table.deltas[:, index], self._delta_decimals[index]
        for index, name in enumerate(self._value_names):
            yield f"values.{name}", table.values[:, index], VALUE_DECIMALS
        for index, name in enumerate(table.components):
            yield f"health.{name}.efficiency", table.efficiency[:, index], HEALTH_DECIMALS
            yield f"health.{name}.flow", table.flow[:, index], HEALTH_DECIMALS
        has_life = ~np.isnan(table.life.median)
        for name, values in table.life._asdict().items():
            yield f"rul.{name}", np.where(has_life, values, np.nan), LIFE_DECIMALS
        yield "egt_margin", table.egt_margin, MARGIN_DECIMALS
        has_trend = np.isfinite(table.egt_trend.smoothed)
        for name, values in table.egt_trend._asdict().items():
            yield f"egt_trend.{name}", np.where(has_trend, values, np.nan), MARGIN_DECIMALS


@np.errstate(over="ignore", invalid="ignore")
def _round_values(name: str, values: FloatArray, decimals: float) -> pl.Series:
    scale = np.float64(10.0) ** decimals
    rounded = np.rint(values * scale) / scale + 0.0  # the sum turns −0 into 0
    rounded[np.isinf(rounded)] = np.nan
    return pl.Series(name, rounded, nan_to_null=True)
