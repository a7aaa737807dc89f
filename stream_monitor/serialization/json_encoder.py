"""Encode a table of assessments as JSON messages, one column at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_monitor.arrays import BoolArray, FloatArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.messages import Assessment, ComponentHealth, Life, MarginTrend
from stream_monitor.pipeline.model import get_engine_model
from stream_monitor.pipeline.results import AssessmentTable

CHANNEL_DECIMALS, HEALTH_DECIMALS, MARGIN_DECIMALS, LIFE_DECIMALS = 6, 2, 2, 1
VALUE_DECIMALS = 9  # removes only the rounding error of a unit conversion
# Formatting floats is half of the encoding time, so the JSON of small numbers is cached. This many
# steps of the last decimal cover 87 to 99% of the demo fleets' deltas, in 0.6 MB per precision.
MAX_CACHED_STEPS = 5_000
_MARGIN_CYCLE_FIELDS = [
    name for name in MarginTrend.__struct_fields__ if "cycle" in name.split("_")
]

_encode_json = msgspec.json.Encoder().encode
_decode_assessment = msgspec.json.Decoder(Assessment).decode


@dataclass(frozen=True)
class EncodedAssessments(Sequence[Assessment]):
    """A batch's assessments as they are published. Indexing or iterating decodes them."""

    table: AssessmentTable
    json: list[bytes]

    def __len__(self) -> int:
        return len(self.json)

    def __getitem__(self, index: Any) -> Any:
        return _decode_assessment(self.json[index])

    def __iter__(self) -> Iterator[Assessment]:
        return map(_decode_assessment, self.json)


class AssessmentEncoder:
    """Mappings with fixed keys are encoded from structs, which are much faster to build."""

    def __init__(self, bundle: Bundle, raw_values: bool = False) -> None:
        model = get_engine_model(bundle)
        self._engine_type, self._model_version = bundle.engine_type, bundle.version
        self._deltas_type = _define_struct("Deltas", model.outputs.names + model.channels.names)
        self._health_type = _define_struct("Health", bundle.manifest.components)
        names = [sensor.name for sensor in bundle.manifest.sensors]
        self._values_type = _define_struct("Values", names) if raw_values else None
        # A delta is rounded to between a 100th and a 1,000th of its sensor's noise.
        decimals = np.ceil(2 - np.log10(model.reference_noise)).clip(0, 18)
        self.delta_decimals = np.append(decimals, [CHANNEL_DECIMALS] * len(model.channels.names))

    def encode_table(self, table: AssessmentTable) -> EncodedAssessments:
        deltas = _list_columns(table.deltas, self.delta_decimals, msgspec.UNSET)
        efficiency = _list_columns(table.efficiency, HEALTH_DECIMALS)
        flow = _list_columns(table.flow, HEALTH_DECIMALS)
        components = (map(ComponentHealth, *pair) for pair in zip(efficiency, flow, strict=True))
        health = map(self._health_type, *components) if table.components else ()
        life = map(Life, *_list_columns(np.transpose(table.life), LIFE_DECIMALS))
        margin, trend = _list_margins(table)
        values: Iterable[Any] = repeat(None)
        if self._values_type:
            columns = _list_columns(table.values, VALUE_DECIMALS, msgspec.UNSET)
            values = map(self._values_type, *columns)
        assessments = map(
            Assessment,
            table.id,
            repeat(self._engine_type),
            table.engine_id,
            table.cycle.tolist(),
            repeat(self._model_version),
            table.status,
            table.excluded,
            map(self._deltas_type, *deltas),
            _mask_items(health, ~np.isnan(table.efficiency[:, 0]))
            if table.components
            else repeat(None),
            table.diagnosis,
            _mask_items(life, ~np.isnan(table.life.median)),
            table.note,
            margin,
            trend,
            table.phase,
            table.time,
            table.aircraft,
            table.position,
            table.backfill.tolist(),
            table.events,
            values,
        )
        return EncodedAssessments(table, list(map(_encode_json, assessments)))


def _define_struct(type_name: str, keys: Sequence[str]) -> Any:
    names = {f"field_{index}": key for index, key in enumerate(keys)}
    return msgspec.defstruct(type_name, list(names), rename=names, gc=False)


@np.errstate(over="ignore", invalid="ignore")
def _list_columns(values: FloatArray, decimals: Any, missing: Any = None) -> list[list[Any]]:
    """The rounded columns of `values` (n, columns), with `missing` for what is not finite."""
    decimals = np.broadcast_to(decimals, values.shape[1])
    scale = np.float64(10.0) ** decimals
    steps = np.rint(np.multiply(values.T, scale[:, None], order="C"))
    is_uncached = ~(np.abs(steps) <= MAX_CACHED_STEPS)
    indices = (steps + MAX_CACHED_STEPS).astype(np.intp)
    items = np.empty(steps.shape, object)
    for column, column_decimals in enumerate(decimals.tolist()):
        _encode_numbers(column_decimals).take(indices[column], out=items[column], mode="clip")
    if is_uncached.any():
        rounded = (steps / scale[:, None])[is_uncached]
        items[is_uncached] = np.where(np.isfinite(rounded), rounded, np.array(missing))
    return items.tolist()


@cache
def _encode_numbers(decimals: float) -> NDArray[np.object_]:
    """The JSON of each multiple of 10 ** -decimals, up to `MAX_CACHED_STEPS` on each side of 0."""
    numbers = np.arange(-MAX_CACHED_STEPS, MAX_CACHED_STEPS + 1) / np.float64(10.0) ** decimals
    encoded = msgspec.json.decode(_encode_json(numbers.tolist()), type=list[msgspec.Raw])
    return np.fromiter(encoded, object)


def _list_margins(table: AssessmentTable) -> tuple[Iterable[Any], Iterable[Any]]:
    has_margin, trend = np.isfinite(table.egt_margin), table.egt_trend
    if not has_margin.any():
        return repeat(None), repeat(None)
    columns = trend._asdict()
    cycles = {name: _list_cycles(columns.pop(name)) for name in _MARGIN_CYCLE_FIELDS}
    values = np.transpose([table.egt_margin, *columns.values()])
    margin, *numbers = _list_columns(values, MARGIN_DECIMALS)
    fields = cycles | dict(zip(columns, numbers, strict=True))
    trends = map(MarginTrend, *(fields[name] for name in MarginTrend.__struct_fields__))
    return margin, _mask_items(trends, np.isfinite(trend.smoothed))


def _list_cycles(cycles: FloatArray) -> Iterable[int | None]:
    is_finite = np.isfinite(cycles)
    if not is_finite.any():
        return repeat(None)
    return _mask_items(np.where(is_finite, cycles, 0).round().astype(np.int64).tolist(), is_finite)


def _mask_items(items: Iterable[Any], mask: BoolArray) -> Iterable[Any]:
    """`items`, with None wherever `mask` is false."""
    if mask.all():
        return items
    return [item if keep else None for item, keep in zip(items, mask.tolist(), strict=True)]
