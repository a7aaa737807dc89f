"""Decode messages into a batch. An invalid message is rejected without affecting others."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import msgspec
import numpy as np

from stream_monitor.batch import Batch, RowError
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.messages import MAX_MESSAGE_BYTES, Cycle, Event, Reading
from stream_monitor.serialization.documents import MessageError
from stream_monitor.serialization.envelopes import Record, extract_records
from stream_monitor.serialization.framing import PayloadDecoders, parse_value
from stream_monitor.serialization.record_parser import ParsedReading, RecordParser
from stream_monitor.values import convert_to_utc

if TYPE_CHECKING:
    from stream_monitor.serialization.schema_registry import SchemaRegistry

# Each reject repeats the start of its message, so an array of invalid items would be amplified.
MAX_ERRORS_PER_MESSAGE = 10
MAX_RECORDS_PER_MESSAGE = 2_000  # as many as fit in JSON; Avro or a mapping could give more


class DecodedMessages(NamedTuple):
    """A message can give several rows, and also errors."""

    batch: Batch
    message_indices: Sequence[int]  # for each row of the batch, its index among the messages
    errors: list[RowError]
    # The keys that match no sensor, with the number of readings that had each but lacked a sensor.
    unknown_keys: Counter[str]


class RecordMapper(Protocol):
    def map_records(
        self, records: Sequence[Record], unknown_keys: Counter[str]
    ) -> list[list[Record | MessageError]]:
        """Return, for each of `records`, at least one record in the standard form or error."""


@dataclass
class _DecodeState:
    """The inputs and outputs of the lenient path, for one batch."""

    payload_decoders: PayloadDecoders
    mapped_records: dict[int, list[Record | MessageError]] = field(default_factory=dict)
    events: dict[int, Event] = field(default_factory=dict)  # by row
    errors: list[RowError] = field(default_factory=list)
    unknown_keys: Counter[str] = field(default_factory=Counter)
    row_counts: dict[int, int] = field(default_factory=dict)  # by message index, unless it is 1
    row_offset: int = 0  # the next row's index, less the next message's


class JsonDecoder:
    """Decodes the messages of one engine type."""

    def __init__(
        self,
        sensors: Sequence[Sensor],
        mapper: RecordMapper | None = None,
        registry: SchemaRegistry | None = None,
    ) -> None:
        self._mapper, self._registry = mapper, registry
        self._sensor_count = len(sensors)
        self._parser = RecordParser(sensors)
        self._values_type = msgspec.defstruct(
            "Values",
            [(f"s{i}", float | None, np.nan) for i in range(len(sensors))],
            rename={f"s{i}": sensor.name for i, sensor in enumerate(sensors)},
            forbid_unknown_fields=True,
            gc=False,
        )
        # A reading with only known fields can be neither too deep nor too wide, and is the usual
        # case, so it is tried first.
        self._strict_type = msgspec.defstruct(
            "StrictReading",
            [("cycle", Cycle, -1), ("sensors", self._values_type, None)],
            bases=(Reading,),
            forbid_unknown_fields=True,
            gc=False,
        )
        self._decode_strict: Callable[[bytes], Any] = msgspec.json.Decoder(self._strict_type).decode

    def load_schemas(self, values: Iterable[bytes | None]) -> PayloadDecoders:
        """Raises `TransientError` while the registry has not provided a schema of `values`."""
        return self._registry.load_decoders(values) if self._registry else {}

    def decode_messages(
        self, values: Sequence[bytes | None], unmapped_indices: Iterable[int] = ()
    ) -> DecodedMessages:
        """The mapper skips the messages at `unmapped_indices`. Raises as `load_schemas` does."""
        state = _DecodeState(self.load_schemas(values))
        if self._mapper:
            skipped = set(unmapped_indices)
            mapped_values = {i: v for i, v in enumerate(values) if i not in skipped}
            state.mapped_records = _map_messages(self._mapper, mapped_values, state)
            values = [None if i in mapped_values else v for i, v in enumerate(values)]
        batch = self._build_batch(self._iterate_rows(values, state), state.events)
        message_indices: Sequence[int] = range(len(values))
        if counts := state.row_counts:
            message_indices = [i for i in message_indices for _ in range(counts.get(i, 1))]
        return DecodedMessages(batch, message_indices, state.errors, state.unknown_keys)

    def _iterate_rows(self, values: Sequence[bytes | None], state: _DecodeState) -> Iterator[Any]:
        """Yield each row as a strict reading."""
        decode_strict = self._decode_strict
        for index, value in enumerate(values):
            if value and len(value) <= MAX_MESSAGE_BYTES:
                try:
                    reading = decode_strict(value)
                except msgspec.DecodeError, UnicodeDecodeError:
                    pass
                else:
                    if reading.sensors and (reading.cycle >= 0 or reading.time):
                        yield reading
                        continue
            records = state.mapped_records.get(index) or _extract_records(value, state)
            if len(records) == 1 and (reading := self._convert_strict_record(records[0])):
                yield reading
            else:
                yield from self._parse_records(index, records, state)

    def _convert_strict_record(self, record: Record | MessageError) -> Any:
        """Return None unless `record`, as from Avro or an envelope, is a strict reading."""
        if isinstance(record, dict) and "sensors" in record:
            try:
                reading: Any = msgspec.convert(record, self._strict_type)
            except msgspec.ValidationError:
                return None
            if reading.cycle >= 0 or reading.time:
                return reading
        return None

    def _parse_records(
        self, index: int, records: Sequence[Record | MessageError], state: _DecodeState
    ) -> list[Any]:
        """Return the rows of the message `index`, and add its events and errors to `state`."""
        if len(records) > MAX_RECORDS_PER_MESSAGE:
            detail = f"{len(records):,} records; the limit is {MAX_RECORDS_PER_MESSAGE:,}"
            records = [MessageError("too_large", detail)]
        rows: list[Any] = []
        errors = []
        for number, record in enumerate(records, 1):
            prefix = f"item {number}: " if len(records) > 1 else ""
            if isinstance(record, MessageError):
                errors.append(RowError(index, record.reason, prefix + record.detail))
                continue
            try:
                for message in self._parser.parse_record(record, state.unknown_keys):
                    if isinstance(message, Event):
                        state.events[index + state.row_offset + len(rows)] = message
                    rows.append(self._convert_to_strict(message))
            except MessageError as error:
                identity = self._parser.extract_identity(record)
                errors.append(RowError(index, error.reason, prefix + error.detail, *identity))
        if (excess_count := len(errors) - MAX_ERRORS_PER_MESSAGE) > 0:
            last = errors[MAX_ERRORS_PER_MESSAGE - 1]
            detail = f"{last.detail}; {excess_count:,} more of its items are rejected"
            errors[MAX_ERRORS_PER_MESSAGE - 1 :] = [last._replace(detail=detail)]
        state.errors += errors
        if len(rows) != 1:
            state.row_counts[index] = len(rows)
            state.row_offset += len(rows) - 1
        return rows

    def _convert_to_strict(self, message: ParsedReading | Event) -> Any:
        cycle = -1 if message.cycle is None else message.cycle
        if isinstance(message, Event):
            empty = self._values_type()
            return self._strict_type(message.engine_id, cycle, empty, backfill=message.backfill)
        engine_id, _, sensors, *optional_fields = message
        return self._strict_type(engine_id, cycle, self._values_type(*sensors), *optional_fields)

    def _build_batch(self, messages: Iterable[Any], events: dict[int, Event]) -> Batch:
        readings = []

        def pop_values(reading: Any) -> tuple[float | None, ...]:
            """Freeing the values at once keeps the working set in the CPU cache."""
            readings.append(reading)
            sensors, reading.sensors = reading.sensors, None
            return msgspec.structs.astuple(sensors)

        cells = np.fromiter(chain.from_iterable(map(pop_values, messages)), np.float64)
        cells[np.isinf(cells)] = np.nan  # Avro can carry an infinite value, which is missing
        return Batch(
            engine_id=[r.engine_id for r in readings],
            cycle=np.array([r.cycle for r in readings], np.int64),
            sensors=cells.reshape(-1, self._sensor_count),
            events=events,
            phase=[r.phase for r in readings],
            time=[r.time and convert_to_utc(r.time) for r in readings],
            aircraft=[r.aircraft for r in readings],
            position=[r.position for r in readings],
            backfill=np.array([r.backfill for r in readings], bool),
        )


def _extract_records(value: bytes | None, state: _DecodeState) -> list[Record | MessageError]:
    try:
        return list(extract_records(parse_value(value, state.payload_decoders)))
    except MessageError as error:
        return [error.with_traceback(None)]


def _map_messages(
    mapper: RecordMapper, values: dict[int, bytes | None], state: _DecodeState
) -> dict[int, list[Record | MessageError]]:
    """Map the records of all `values` in one call, which is much faster than one for each."""
    items = {index: _extract_records(value, state) for index, value in values.items()}
    records = [item for item in chain(*items.values()) if not isinstance(item, MessageError)]
    results = iter(mapper.map_records(records, state.unknown_keys))
    return {
        index: [
            mapped
            for item in message_items
            for mapped in ([item] if isinstance(item, MessageError) else next(results))
        ]
        for index, message_items in items.items()
    }
