"""Convert the messages of an analysis to flat tables.

The columns follow from the message's type and the manifest, never from the data. A nested field
becomes a column such as `diagnosis.fault`, and one with no fixed keys becomes JSON text.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from msgspec import inspect

from stream_monitor.bundle.manifest import Manifest
from stream_monitor.messages import Alert, Assessment, Divergence, Reject

RESULT_TYPES: dict[str, type] = {
    "assessments": Assessment,
    "divergence": Divergence,
    "alerts": Alert,
    "rejects": Reject,
}
_BLOCK_ROWS = 10_000
_SCALAR_DTYPES: dict[type, Any] = {
    inspect.BoolType: pl.Boolean,
    inspect.IntType: pl.Int64,
    inspect.FloatType: pl.Float64,
    inspect.StrType: pl.String,
    inspect.LiteralType: pl.String,
}
_SOURCE_TYPES = {"file": inspect.StrType(), "line": inspect.IntType()}


class MessageFlattener:
    """Each `name` is a key of `RESULT_TYPES`, and each message is decoded JSON."""

    def __init__(self, manifest: Manifest, raw_values: bool) -> None:
        self._types = {name: inspect.type_info(type_) for name, type_ in RESULT_TYPES.items()}
        sensor_names = [sensor.name for sensor in manifest.sensors]
        self._keys_by_field: Mapping[str, Sequence[str]] = {
            "excluded": sensor_names,
            "deltas": [sensor.name for sensor in manifest.sensors if sensor.role != "input"],
            "health": list(manifest.components),
            "values": sensor_names if raw_values else [],
        }

    def read_blocks(self, name: str, directory: Path) -> Iterator[pl.DataFrame]:
        """Read `<name>.jsonl`. The first block is empty, so that any result has its columns."""
        yield self.flatten_messages(name, [])
        with (directory / f"{name}.jsonl").open("rb") as file:
            for messages in batched(map(msgspec.json.decode, file), _BLOCK_ROWS, strict=False):
                yield self.flatten_messages(name, messages)

    def flatten_messages(self, name: str, messages: Sequence[Any]) -> pl.DataFrame:
        return pl.DataFrame(list(self._flatten_values("", self._types[name], messages)))

    def flatten_field(self, name: str, field: str, values: Sequence[Any]) -> pl.DataFrame:
        """Return the columns of one field, whose value in each message is in `values`."""
        types = {key: type_ for key, type_, _ in self._list_fields("", self._types[name]) or ()}
        return pl.DataFrame(list(self._flatten_values(field, types[field], values)))

    def _flatten_values(
        self, path: str, value_type: inspect.Type, values: Sequence[Any]
    ) -> Iterator[pl.Series]:
        """Yield the columns for the field at `path`, whose value in each row is in `values`."""
        if isinstance(value_type, inspect.UnionType):
            types = [
                member_type
                for member_type in value_type.types
                if not isinstance(member_type, inspect.NoneType)
            ]
            value_type = types[0] if len(types) == 1 else value_type
        fields = self._list_fields(path, value_type)
        if fields is None:
            yield _convert_values(path, value_type, values)
        for key, field_type, default in fields or ():
            members = [None if value is None else value.get(key, default) for value in values]
            yield from self._flatten_values(f"{path}.{key}" if path else key, field_type, members)

    def _list_fields(
        self, path: str, value_type: inspect.Type
    ) -> list[tuple[str, inspect.Type, Any]] | None:
        """Return the key, type and default of each member, or None unless the keys are fixed."""
        if isinstance(value_type, inspect.StructType):
            return [
                (f.encode_name, f.type, None if f.default is msgspec.NODEFAULT else f.default)
                for f in value_type.fields
            ]
        if path == "source":
            return [(key, key_type, None) for key, key_type in _SOURCE_TYPES.items()]
        if isinstance(value_type, inspect.DictType) and path in self._keys_by_field:
            return [(key, value_type.value_type, None) for key in self._keys_by_field[path]]
        return None


def _convert_values(name: str, value_type: inspect.Type, values: Sequence[Any]) -> pl.Series:
    if dtype := _SCALAR_DTYPES.get(type(value_type)):
        return pl.Series(name, values, dtype)
    if isinstance(value_type, inspect.DateTimeType):
        text = pl.Series(name, values, pl.String)
        return text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", time_zone="UTC")
    if isinstance(value_type, inspect.ListType) and isinstance(
        value_type.item_type, inspect.StrType
    ):
        return pl.Series(name, values, pl.List(pl.String))
    texts = [
        value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
        for value in values
    ]
    return pl.Series(name, texts, pl.String)
