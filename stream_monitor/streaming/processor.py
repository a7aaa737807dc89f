"""Decode one partition's records, run the pipeline, and collect the outputs in a checkpoint."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from stream_monitor.batch import RowError
from stream_monitor.bundle.loader import Bundle
from stream_monitor.divergence.records import create_input_records
from stream_monitor.history.intake import RecordSources
from stream_monitor.history.monitor import HistoryMonitor
from stream_monitor.history.output import HistoryOutput
from stream_monitor.kafka.connection import AIRCRAFT_PARTITION, BrokerError
from stream_monitor.kafka.producer import Headers, KeyedRecord, RecordBatcher, get_partition_for_key
from stream_monitor.kafka.readings import UNMAPPED_HEADER, convert_to_messages
from stream_monitor.messages import Alert, Event, Reject
from stream_monitor.pipeline.limits import Limits
from stream_monitor.serialization.json_decoder import DecodedMessages, JsonDecoder
from stream_monitor.streaming.metrics import EngineTypeMetrics
from stream_monitor.streaming.transaction import TransactionalStore

FORWARDED_FROM_HEADER = "forwarded_from"  # its value is the original record's "partition:offset"
EXCERPT_BYTES = 1000  # of a rejected record's value
_ROWS_PER_OFFSET = 4096  # more rows than one record can hold

log = logging.getLogger(__name__)
_encode_json = msgspec.json.Encoder().encode
_FORWARDED_FROM_PATTERN = re.compile(rb"(\d{1,9}):(\d{1,18})")


@dataclass
class Checkpoint:
    """The records of one transaction, and the counts to add to the metrics once it commits."""

    batcher: RecordBatcher
    message_count: int = 0
    engine_ids: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    reject_reasons: list[str] = field(default_factory=list)

    @property
    def size_kilobytes(self) -> int:
        """An estimate: 1 kB for each message's output, and 5 kB for each engine's state."""
        return self.message_count + 5 * len(self.engine_ids)


class BatchProcessor:
    """Holds the engines of one partition, and its uncommitted outputs."""

    def __init__(
        self,
        bundle: Bundle,
        limits: Limits,
        store: TransactionalStore,
        metrics: EngineTypeMetrics,
        decoder: JsonDecoder,
        raw_values: bool = False,
    ) -> None:
        self.history = HistoryMonitor(bundle, limits, metrics.record_loss, raw_values=raw_values)
        self._sensors = bundle.manifest.sensors
        self.pending = Checkpoint(store.create_batcher())
        self._engine_type = bundle.engine_type
        self._decoder = decoder
        self._store = store
        self._names = store.connection.names
        self._metrics = metrics

    def restore_engine(self, engine_id: str, state: bytes) -> None:
        if not self._owns_engine(engine_id):
            raise BrokerError(
                f"{self._store.source_partition.topic} has gained partitions since engine "
                f"{engine_id!r} was first seen, which would split its history. Replay the readings "
                "under a new --prefix."
            )
        self.history.engines.restore_engine(engine_id, state)

    def process_records(self, records: Sequence[ConsumerRecord], max_engines: int) -> None:
        """Run the pipeline on `records`, and add its outputs to the pending checkpoint."""
        decoded = self._decode_records(records)
        new_engine_ids = set(decoded.batch.engine_id) - self.pending.engine_ids
        misrouted_engine_ids = {each for each in new_engine_ids if not self._owns_engine(each)}
        self.pending.engine_ids |= new_engine_ids - misrouted_engine_ids
        self.pending.message_count += max(len(records), len(decoded.batch) + len(decoded.errors))
        batch, indices = decoded.batch, decoded.message_indices
        sources = _list_sources(records, indices)
        if misrouted_engine_ids:
            rows = self._forward_misrouted_rows(records, decoded, misrouted_engine_ids)
            batch, indices = batch.take_rows(rows), [indices[row] for row in rows]
            sources = RecordSources(*([column[row] for row in rows] for column in sources))
        output = self.history.process_batch(batch, sources, max_engines, self._metrics.time_stage)
        self._add_output(output)
        # The history's errors index the decoded batch, and the decoder's index `records`.
        row_errors = [error._replace(row=indices[error.row]) for error in output.errors]
        for error in sorted([*decoded.errors, *row_errors], key=lambda error: error.row):
            self.reject_record(records[error.row], error)

    def run_background_step(self, has_backlog: bool) -> bool:
        """Take one step of a replay or of indexing, and return whether any was due."""
        with (
            self._metrics.time_stage("replay")
            if self.history.pending_replay_count
            else nullcontext()
        ):
            output = self.history.run_background_step(has_backlog)
        if output:
            self.pending.message_count += len(output.assessments) + 5 * len(output.segment.others)
            self._add_output(output)
        return output is not None

    def reject_record(self, record: ConsumerRecord, error: RowError) -> None:
        """Add a `Reject` that names the offset at which the user's producer wrote `record`."""
        partition, offset = record.partition, record.offset
        header = dict(record.headers).get(FORWARDED_FROM_HEADER) or b""
        if origin := _FORWARDED_FROM_PATTERN.fullmatch(header):
            partition, offset = map(int, origin.groups())
        source = {"topic": record.topic, "partition": partition, "offset": offset}
        reject = Reject(
            reason=error.reason,
            detail=error.detail,
            source=source,
            engine_type=self._engine_type,
            engine_id=error.engine_id,
            cycle=error.cycle,
            message=(record.value or b"")[:EXCERPT_BYTES].decode(errors="replace") or None,
        )
        self._add_messages(self._names.rejects, [reject])
        if not self.pending.reject_reasons:
            log.warning(
                "a message was rejected; the rejects topic has every one",
                extra={"reason": error.reason, "detail": error.detail, **source},
            )
        self.pending.reject_reasons.append(error.reason)

    def take_checkpoint(self) -> Checkpoint:
        """Return the pending checkpoint with the changed engine states, and start a new one."""
        checkpoint, self.pending = self.pending, Checkpoint(self._store.create_batcher())
        states, segments = self.history.create_checkpoint()
        checkpoint.batcher.add_to_partition(self._store.state_partition, states)
        self._store.add_segments(checkpoint.batcher, segments)
        return checkpoint

    def _add_output(self, output: HistoryOutput) -> None:
        with self._metrics.time_stage("publish"):
            self._add_records(self._names.assessments, output.assessments)
            self._add_messages(self._names.alerts, output.alerts)
            type_header = [("engine_type", self._engine_type.encode())]
            self._add_messages(self._names.events, output.events, type_header)
            assessments = (
                (json for _, json in output.assessments) if output.may_have_aircraft else ()
            )
            if records := create_input_records(assessments, output.events):
                topic = self._names.get_aircraft_topic(self._engine_type)
                self.pending.batcher.add_to_partition(
                    TopicPartition(topic, AIRCRAFT_PARTITION), records
                )
        if unknown_ids := sorted({event.engine_id for event in output.events if event.warning}):
            log.warning(
                "events name engines that have no readings", extra={"engines": unknown_ids[:10]}
            )
        self.pending.counts.update(
            assessed=len(output.assessments),
            repeats=output.repeat_count,
            events=len(output.events),
            replayed=output.replayed_count,
        )

    def _decode_records(self, records: Sequence[ConsumerRecord]) -> DecodedMessages:
        name, _ = UNMAPPED_HEADER
        unmapped_indices = (i for i, record in enumerate(records) if name in dict(record.headers))
        with self._metrics.time_stage("decode"):
            decoded = self._decoder.decode_messages([r.value for r in records], unmapped_indices)
        self._metrics.record_unknown_keys(decoded.unknown_keys)
        return decoded

    def _owns_engine(self, engine_id: str) -> bool:
        topic, partition = self._store.source_partition
        return get_partition_for_key(engine_id, self._store.partition_counts[topic]) == partition

    def _forward_misrouted_rows(
        self, records: Sequence[ConsumerRecord], decoded: DecodedMessages, engine_ids: set[str]
    ) -> list[int]:
        """Send the rows of `engine_ids` to their own partitions, and return the other rows.

        Otherwise a producer with another partitioner would split an engine's history. A row is sent
        alone, because one record can hold several engines.
        """
        (topic, partition), batch = self._store.source_partition, decoded.batch
        misrouted = [
            row for row, engine_id in enumerate(batch.engine_id) if engine_id in engine_ids
        ]
        messages = convert_to_messages(batch.take_rows(misrouted), self._sensors)
        for row, message in zip(misrouted, messages, strict=True):
            offset = records[decoded.message_indices[row]].offset
            headers = [(FORWARDED_FROM_HEADER, b"%d:%d" % (partition, offset)), UNMAPPED_HEADER]
            self.pending.batcher.add_by_key(
                topic, [(message.engine_id, _encode_json(message))], headers
            )
        self.pending.counts["forwarded"] += len(misrouted)
        log.warning(
            "messages on the wrong partition are forwarded to their engine's own; "
            "key them by engine_id, with the murmur2 partitioner",
            extra={"topic": topic, "partition": partition, "engines": sorted(engine_ids)[:10]},
        )
        return [row for row, engine_id in enumerate(batch.engine_id) if engine_id not in engine_ids]

    def _add_messages(
        self, topic: str, messages: Iterable[Alert | Event | Reject], headers: Headers = ()
    ) -> None:
        records = ((message.engine_id or "", _encode_json(message)) for message in messages)
        self._add_records(topic, records, headers)

    def _add_records(
        self, topic: str, records: Iterable[KeyedRecord], headers: Headers = ()
    ) -> None:
        source_topic, partition = self._store.source_partition
        partition_counts = self._store.partition_counts
        if partition_counts[topic] == partition_counts[source_topic]:
            # Every owned engine hashes to the source's partition number, so skip the hashing.
            target = TopicPartition(topic, partition)
            self.pending.batcher.add_to_partition(target, records, headers)
        else:
            self.pending.batcher.add_by_key(topic, records, headers)


def _list_sources(records: Sequence[ConsumerRecord], indices: Sequence[int]) -> RecordSources:
    """`indices` give each row's record. The rows of one record get consecutive sub-offsets."""
    offsets, previous = [], -1
    for index in indices:
        first = records[index].offset * _ROWS_PER_OFFSET
        offsets.append(previous := first if first > previous else previous + 1)
    return RecordSources(offsets, [records[index].timestamp for index in indices])
