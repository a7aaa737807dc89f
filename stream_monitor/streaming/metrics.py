"""A worker's Prometheus metrics: its throughput, and the engines of its partitions."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Histogram,
    Info,
    ProcessCollector,
    generate_latest,
)

if TYPE_CHECKING:
    from stream_monitor.bundle.loader import Bundle
    from stream_monitor.pipeline.state.summary import LatestEngineValues, OpenAlertState

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
ENGINE_LIMIT = 20_000  # at five series each, a scrape stays below Prometheus's 10 s timeout
MAX_UNKNOWN_KEYS = 50  # label values for each engine type; further keys count as OTHER_KEYS
OTHER_KEYS = "(other)"
STAGE_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

PREFIX = "stream_monitor_"
GAUGES = {
    "engines": "Engines in service, for each partition owned.",
    "consumer_lag_messages": "Messages not yet committed.",
    "checkpoint_age_seconds": "Time since the partition last committed, or was caught up.",
    "engines_awaiting_replay": "Engines whose changed history is not yet replayed.",
    "engines_unexported": "Engines past the limit on series.",
    "engine_last_seen_timestamp_seconds": "When a reading was last assessed.",
    "engine_life_cycles": "Median of the life left.",
    "engine_life_low_cycles": "Lower end of the life's 90% interval.",
    "engine_life_high_cycles": "Upper end of the life's 90% interval.",
    "engine_egt_margin_kelvin": "Take-off EGT margin on the hot day.",
    "engine_alert": "1 for each alert that is not closed.",
}
# The characters that Prometheus's text format escapes in a label value.
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

log = logging.getLogger(__name__)

GaugeSample = tuple[str, str, float]  # a name in GAUGES, its labels as text, and the value
FleetSource = Callable[[], Iterable["LatestEngineValues"]]


@dataclass
class PartitionGauges:
    """The gauge values of one assigned partition, which its task updates."""

    fleet: FleetSource
    last_checkpoint: float  # monotonic time
    lag: int = 0  # messages not yet committed
    engines_awaiting_replay: int = 0

    def record_checkpoint(self) -> None:
        self.last_checkpoint = time.monotonic()


class _PartitionSnapshot(NamedTuple):
    labels: str
    lag: int
    checkpoint_age: float
    engines_awaiting_replay: int
    engines: Iterable[LatestEngineValues]
    per_kelvin: float  # EGT margin units per kelvin


class WorkerMetrics:
    """The metrics of one worker."""

    def __init__(self, engine_limit: int = ENGINE_LIMIT) -> None:
        self.engine_limit = engine_limit
        self.registry = CollectorRegistry()
        self._type_metrics: list[EngineTypeMetrics] = []
        ProcessCollector(registry=self.registry)
        self.readings = self._create_counter(
            "readings", "Readings, by what became of them.", "outcome"
        )
        self.forwarded = self._create_counter(
            "forwarded", "Messages moved to their engine's partition."
        )
        self.events = self._create_counter("events", "Maintenance events applied.")
        self.rejects = self._create_counter("rejects", "Messages that could not be used.", "reason")
        self.replayed = self._create_counter(
            "replayed_readings", "Stored readings that a replay assessed again."
        )
        self.losses = self._create_counter(
            "losses", "Occurrences of unrecoverable data loss.", "reason"
        )
        self.unknown_keys = self._create_counter(
            "unknown_keys", "Readings that lack a sensor and have this unmatched key.", "key"
        )
        self.stages = Histogram(
            f"{PREFIX}stage_duration_seconds",
            "Time that one batch spends in a stage.",
            ("engine_type", "stage"),
            buckets=STAGE_BUCKETS,
            registry=self.registry,
        )
        self.bundles = Info(
            f"{PREFIX}bundle", "The bundle in use.", ("engine_type",), registry=self.registry
        )
        self.settings = Info(
            f"{PREFIX}settings",
            "A digest of the bundle and the limits in use.",
            ("engine_type",),
            registry=self.registry,
        )

    def _create_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(PREFIX + name, description, ("engine_type", *labels), registry=self.registry)

    def add_engine_type(self, bundle: Bundle) -> EngineTypeMetrics:
        self._type_metrics.append(EngineTypeMetrics(self, bundle))
        return self._type_metrics[-1]

    async def render_metrics(self) -> bytes:
        """Take snapshots on the event loop, between batches, then format them in a thread."""
        partitions = [snapshot for each in self._type_metrics for snapshot in each.take_snapshots()]
        divergence = [
            sample for each in self._type_metrics for sample in each.generate_divergence_samples()
        ]
        samples = chain(_generate_samples(partitions, self.engine_limit), divergence)
        gauges = await asyncio.to_thread(_render_gauges, samples)
        return generate_latest(self.registry) + gauges


class EngineTypeMetrics:
    """The metrics that carry one `engine_type` label."""

    def __init__(self, metrics: WorkerMetrics, bundle: Bundle) -> None:
        self._metrics = metrics
        exhaust = bundle.manifest.exhaust
        self._per_kelvin = exhaust.per_kelvin if exhaust else 1.0
        self._engine_type = bundle.manifest.engine_type
        self._partitions: dict[int, PartitionGauges] = {}
        self._last_checkpoints: dict[int, float] = {}  # of unregistered partitions
        self._unknown_keys: set[str] = set()
        # (engine id, alert), or None unless this worker compares the engines of aircraft
        self.divergence_alerts: list[tuple[str, OpenAlertState]] | None = None
        metrics.bundles.labels(self._engine_type).info({"version": bundle.version})
        self.increment_counters()  # export zeros, or rate() would miss the first increment

    def set_settings_digest(self, digest: str) -> None:
        self._metrics.settings.labels(self._engine_type).info({"digest": digest})

    def time_stage(self, name: str) -> AbstractContextManager[object]:
        return self._metrics.stages.labels(self._engine_type, name).time()

    def increment_counters(
        self,
        *,
        assessed: int = 0,
        repeats: int = 0,
        forwarded: int = 0,
        events: int = 0,
        replayed: int = 0,
        rejects: Iterable[str] = (),
    ) -> None:
        """Add to the counters. `rejects` holds one reason for each rejected message."""
        self._metrics.readings.labels(self._engine_type, "assessed").inc(assessed)
        self._metrics.readings.labels(self._engine_type, "repeat").inc(repeats)
        self._metrics.forwarded.labels(self._engine_type).inc(forwarded)
        self._metrics.events.labels(self._engine_type).inc(events)
        self._metrics.replayed.labels(self._engine_type).inc(replayed)
        rejected = self._metrics.readings.labels(self._engine_type, "rejected")
        for reason in rejects:
            rejected.inc()
            self._metrics.rejects.labels(self._engine_type, reason).inc()

    def record_loss(self, reason: str, message: str, **details: object) -> None:
        """Count one unrecoverable loss, and log `message` as an error with `details` as fields."""
        self._metrics.losses.labels(self._engine_type, reason).inc()
        log.error(message, extra={"reason": reason, "engine_type": self._engine_type, **details})

    def record_unknown_keys(self, counts: Mapping[str, int]) -> None:
        """Add `counts`, which are readings by key, and warn once of each key."""
        new_keys = [key for key in counts if key not in self._unknown_keys]
        if new_keys := new_keys[: MAX_UNKNOWN_KEYS - len(self._unknown_keys)]:
            self._unknown_keys.update(new_keys)
            log.warning(
                "readings lack sensors, and have keys that match none; --mapping can name them",
                extra={"engine_type": self._engine_type, "keys": new_keys},
            )
        for key, count in counts.items():
            label = key if key in self._unknown_keys else OTHER_KEYS
            self._metrics.unknown_keys.labels(self._engine_type, label).inc(count)

    def register_partition(self, partition: int, fleet: FleetSource) -> PartitionGauges:
        """Call only after the restore: the alerting rules assume that `fleet` is complete."""
        # Keep the previous time, so that repeated restores do not reset the checkpoint age.
        last_checkpoint = self._last_checkpoints.get(partition, time.monotonic())
        self._partitions[partition] = PartitionGauges(fleet, last_checkpoint)
        return self._partitions[partition]

    def unregister_partition(self, partition: int) -> None:
        if gauges := self._partitions.pop(partition, None):
            self._last_checkpoints[partition] = gauges.last_checkpoint

    def generate_divergence_samples(self) -> Iterator[GaugeSample]:
        """They pose as a partition, so that the rules hold their alerts while it has no worker."""
        if self.divergence_alerts is not None:
            labels = _format_labels(engine_type=self._engine_type, partition="aircraft")
            yield "engines", labels, 0
            samples = (
                _create_alert_sample(f"{labels},{_format_labels(engine_id=engine_id)}", alert)
                for engine_id, alert in self.divergence_alerts
            )
            yield from dict.fromkeys(
                samples
            )  # an engine can have one alert on each of two aircraft

    def take_snapshots(self) -> list[_PartitionSnapshot]:
        return [
            _PartitionSnapshot(
                _format_labels(engine_type=self._engine_type, partition=str(number)),
                gauges.lag,
                time.monotonic() - gauges.last_checkpoint,
                gauges.engines_awaiting_replay,
                gauges.fleet(),
                self._per_kelvin,
            )
            for number, gauges in self._partitions.items()
        ]


def _format_labels(**labels: str) -> str:
    return ",".join([f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items()])


def _render_gauges(samples: Iterable[GaugeSample]) -> bytes:
    """Format the gauges from `samples` alone, so that no series outlives its source.

    prometheus_client would escape an engine's labels for each series, which is 8 times slower.
    """
    lines = {
        name: [f"# HELP {PREFIX}{name} {description}\n# TYPE {PREFIX}{name} gauge\n"]
        for name, description in GAUGES.items()
    }
    for name, labels, value in samples:
        lines[name].append(f"{PREFIX}{name}{{{labels}}} {value}\n")
    return "".join(chain.from_iterable(lines.values())).encode()


def _generate_samples(
    partitions: list[_PartitionSnapshot], engine_limit: int
) -> Iterator[GaugeSample]:
    engines: list[tuple[_PartitionSnapshot, LatestEngineValues]] = []
    for partition in partitions:
        partition_engines = [(partition, engine) for engine in partition.engines]
        engines += partition_engines
        yield "engines", partition.labels, len(partition_engines)
        yield "consumer_lag_messages", partition.labels, partition.lag
        yield "checkpoint_age_seconds", partition.labels, partition.checkpoint_age
        yield "engines_awaiting_replay", partition.labels, partition.engines_awaiting_replay

    engines.sort(key=lambda pair: not pair[1].alerts)  # export engines with alerts first
    unexported_alerting = [bool(engine.alerts) for _, engine in engines[engine_limit:]]
    yield "engines_unexported", _format_labels(alerting="true"), unexported_alerting.count(True)
    yield "engines_unexported", _format_labels(alerting="false"), unexported_alerting.count(False)
    for partition, engine in engines[:engine_limit]:
        yield from _generate_engine_samples(partition, engine)


def _generate_engine_samples(
    partition: _PartitionSnapshot, engine: LatestEngineValues
) -> Iterator[GaugeSample]:
    labels = f"{partition.labels},{_format_labels(engine_id=engine.engine_id)}"
    yield "engine_last_seen_timestamp_seconds", labels, engine.last_seen
    if engine.rul:
        yield "engine_life_cycles", labels, engine.rul.median
        yield "engine_life_low_cycles", labels, engine.rul.low
        yield "engine_life_high_cycles", labels, engine.rul.high
    if engine.egt_margin is not None:
        yield "engine_egt_margin_kelvin", labels, engine.egt_margin / partition.per_kelvin
    for alert in engine.alerts:
        yield _create_alert_sample(labels, alert)


def _create_alert_sample(engine_labels: str, alert: OpenAlertState) -> GaugeSample:
    state = "backfill" if alert.backfill else alert.state
    details = _format_labels(kind=alert.kind, subject=alert.subject, level=alert.level, state=state)
    return "engine_alert", f"{engine_labels},{details}", 1
