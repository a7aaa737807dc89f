"""Parse JSON messages into records, with the same decoder and rules as the daemon."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
import polars as pl

from stream_monitor.batch import RowError
from stream_monitor.bundle.manifest import Sensor
from stream_monitor.history.versions import is_deletion
from stream_monitor.ingest.formats.json_lines import read_line_blocks
from stream_monitor.ingest.load_statistics import LoadStatistics
from stream_monitor.ingest.parsing.mapped_messages import MessageMapper, list_table_only_keys
from stream_monitor.ingest.records import IS_READING, convert_batch_to_records
from stream_monitor.ingest.sources import Source
from stream_monitor.serialization.json_decoder import DecodedMessages, JsonDecoder

_REJECT_EXCERPT_BYTES = 200
_MAX_REPORTED_KEYS = 40
_BEFORE_FIRST_CYCLE = -1


def parse_message_file(
    source: Source, sensors: Sequence[Sensor], statistics: LoadStatistics
) -> Iterator[pl.DataFrame]:
    file_index = statistics.add_file(str(source.path))
    last_cycles: dict[str, int | None] = {}  # of the last reading so far, by engine id
    decoder = JsonDecoder(sensors, _create_mapper(source, sensors, statistics))
    unknown_keys = Counter[str]()
    for line_numbers, lines in read_line_blocks(source):
        statistics.row_count += len(lines)
        decoded = decoder.decode_messages(lines)
        unknown_keys = Counter(
            dict((unknown_keys + decoded.unknown_keys).most_common(_MAX_REPORTED_KEYS))
        )
        records = _convert_to_records(
            decoded, lines, file_index, pl.Series(line_numbers), statistics
        )
        yield _assign_event_sort_cycles(records, last_cycles)
    if unknown_keys:
        statistics.add_notice(
            f"{source.path} has readings that lack sensors, with keys that match no sensor: "
            f"{', '.join(map(repr, sorted(unknown_keys)))}. A mapping can name them."
        )


def _create_mapper(
    source: Source, sensors: Sequence[Sensor], statistics: LoadStatistics
) -> MessageMapper | None:
    if source.mapping is None:
        return None
    if keys := list_table_only_keys(source.mapping):
        statistics.add_notice(
            f"{source.path} is read with no mapping, because {', '.join(keys)} needs a table."
        )
        return None
    return MessageMapper(source.mapping, sensors)


def decode_messages(
    messages: Sequence[bytes],
    file_index: int,
    line_numbers: pl.Series,
    sensors: Sequence[Sensor],
    statistics: LoadStatistics,
) -> pl.DataFrame:
    """Return the records of the valid `messages`, and reject the others in `statistics`."""
    decoded = JsonDecoder(sensors).decode_messages(messages)
    return _convert_to_records(decoded, messages, file_index, line_numbers, statistics)


def _convert_to_records(
    decoded: DecodedMessages,
    messages: Sequence[bytes],
    file_index: int,
    line_numbers: pl.Series,
    statistics: LoadStatistics,
) -> pl.DataFrame:
    further_count = len(decoded.batch) + len(decoded.errors) - len(messages)
    statistics.derived_counts["further items of messages"] += further_count
    rebuild_rows = [
        row
        for row, event in decoded.batch.events.items()
        if event.event == "rebuild" and not (is_deletion(event) and event.keep_readings)
    ]
    detail = "a file cannot contain a rebuild event: use the `rebuild` command"
    rebuild_errors = [
        RowError(decoded.message_indices[row], "invalid", detail) for row in rebuild_rows
    ]
    for row_error in [*decoded.errors, *rebuild_errors]:
        excerpt = messages[row_error.row][:_REJECT_EXCERPT_BYTES].decode(errors="replace")
        statistics.reject_row(row_error, file_index, line_numbers[int(row_error.row)], excerpt)
    records = convert_batch_to_records(decoded.batch).with_columns(
        file=file_index, line=line_numbers.gather(list(decoded.message_indices))
    )
    return records.filter(~pl.row_index().is_in(rebuild_rows)) if rebuild_rows else records


def _assign_event_sort_cycles(
    records: pl.DataFrame, last_cycles: dict[str, int | None]
) -> pl.DataFrame:
    """Order each event that has no cycle or time after the preceding reading, as a topic would.

    An `install` event with no preceding reading is ordered first. Updates `last_cycles`.
    """
    needs_sort_cycle = records.select(
        ~IS_READING & pl.col("cycle").is_null() & pl.col("time").is_null()
    ).to_series()
    if not needs_sort_cycle.any():
        readings = records.filter(IS_READING)
        last_cycles.update(
            zip(readings["engine_id"].to_list(), readings["cycle"].to_list(), strict=True)
        )
        return records
    sort_cycles: list[int | None] = [None] * records.height
    rows = records.select("engine_id", "cycle", "event").rows()
    for row, (engine_id, cycle, event) in enumerate(rows):
        if event is None:
            last_cycles[engine_id] = cycle
        elif needs_sort_cycle[row]:
            kind = msgspec.json.decode(event)["event"]
            default = _BEFORE_FIRST_CYCLE if kind == "install" else None
            sort_cycles[row] = None if kind == "rebuild" else last_cycles.get(engine_id, default)
    return records.with_columns(sort_cycle=pl.Series(sort_cycles, dtype=pl.Int64))
