"""The definitions of the recording and alerting rules, and their Prometheus format."""

from dataclasses import dataclass
from typing import Literal

SILENCE_THRESHOLD_DAYS = 3  # longer than a weekend on the ground
MAX_HOLD_DURATION = "7d"  # after this, the held alerts of a type that is no longer monitored expire
MAX_LAG_MESSAGES = 10_000
MAX_REJECTED_FRACTION = 0.05

HELD_ALERTS_METRIC = "engine:stream_monitor_alert:held"
HELD_SILENCE_METRIC = "engine:stream_monitor_silent:held"
PARTITION_LABELS = "job, engine_type, partition"
ENGINE_LABELS = f"{PARTITION_LABELS}, engine_id"


@dataclass(frozen=True)
class AlertingRule:
    """Fires for each series of `query`. Grafana requires those series' values to be positive."""

    name: str
    query: str
    pending_period: str
    severity: Literal["critical", "warning", "info"]
    summary: str
    description: str

    @property
    def labels(self) -> dict[str, str]:
        return {"service": "stream-monitor", "severity": self.severity}

    @property
    def annotations(self) -> dict[str, str]:
        return {"summary": self.summary, "description": self.description}


def _format_label(name: str) -> str:
    """Return a template for label `name`. Grafana would expand `$labels` as a variable."""
    return f"{{{{ .Labels.{name} }}}}"


def _build_holding_query(name: str, query: str) -> str:
    """Extend `query`, recorded as `name`, to repeat its last result while a partition is unowned.

    A series then survives a restart or a rebalance. It ends only when a worker owns its partition
    and no longer exports it.
    """
    return (
        f"{query} or ({name}"
        f" unless on ({PARTITION_LABELS}) stream_monitor_engines"
        f" and on ({PARTITION_LABELS}) last_over_time(stream_monitor_engines[{MAX_HOLD_DURATION}]))"
    )


RECORDING_QUERIES = {
    HELD_ALERTS_METRIC: (
        f"max by ({ENGINE_LABELS}, kind, subject, level, state) (stream_monitor_engine_alert)"
    ),
    HELD_SILENCE_METRIC: (
        f"time() - max by ({ENGINE_LABELS}) (stream_monitor_engine_last_seen_timestamp_seconds)"
        f" > {SILENCE_THRESHOLD_DAYS} * 86400"
    ),
}

_ENGINE_TEMPLATE = f"Engine {_format_label('engine_id')} ({_format_label('engine_type')})"
_TYPE_TEMPLATE = _format_label("engine_type")


def _build_engine_rule(
    level: str, severity: Literal["critical", "warning", "info"]
) -> AlertingRule:
    """Match only `state="open"`, so that acknowledged and backfilled alerts do not notify."""
    return AlertingRule(
        f"Engine{level.title()}",
        f'{HELD_ALERTS_METRIC}{{level="{level}", state="open"}}',
        "0s",
        severity,
        f"{_ENGINE_TEMPLATE}: {level} {_format_label('kind')} alert, {_format_label('subject')}",
        "The fleet page has the evidence and what to inspect. This alert is advisory.",
    )


def _count_hourly_readings(matcher: str = "") -> str:
    return f"sum by (job, engine_type) (increase(stream_monitor_readings_total{matcher}[1h]))"


_HOURLY_REJECTS = _count_hourly_readings('{outcome="rejected"}')

ENGINE_RULES = [
    _build_engine_rule("urgent", "critical"),
    _build_engine_rule("warning", "warning"),
    _build_engine_rule("advisory", "info"),
    AlertingRule(
        "EngineSilent",
        HELD_SILENCE_METRIC,
        "15m",
        "warning",
        f"{_ENGINE_TEMPLATE} has sent no reading for {SILENCE_THRESHOLD_DAYS} days",
        "If it is flying, check its feed and the rejects. If it has left, send a retire event.",
    ),
]
MONITOR_DOWN = AlertingRule(
    "MonitorDown",
    "absent(stream_monitor_engines)",
    "3m",
    "critical",
    "No worker is monitoring any engine",
    "Read the workers' logs, and run stream-monitor check. Open engine alerts are held.",
)
MONITOR_RULES = [
    MONITOR_DOWN,
    AlertingRule(
        "MonitorPartitionsUnowned",
        f"count by (job, engine_type) (group by ({PARTITION_LABELS})"
        " (last_over_time(stream_monitor_engines[1d]))"
        f" unless on ({PARTITION_LABELS}) stream_monitor_engines)"
        " and on () stream_monitor_engines",
        "3m",
        "critical",
        f"Some {_TYPE_TEMPLATE} engines have no worker",
        "A worker is gone, still recovering, or not scraped. Open engine alerts are held.",
    ),
    AlertingRule(
        "MonitorWorkerDown",
        'count by (job, instance) (up{job="stream-monitor"} == 0)',
        "3m",
        "warning",
        f"The worker {_format_label('instance')} does not answer",
        "Any other workers take over its engines. Read its log, and start it again.",
    ),
    AlertingRule(
        "MonitorBehind",
        f"sum by (job, engine_type) (stream_monitor_consumer_lag_messages) > {MAX_LAG_MESSAGES}",
        "10m",
        "warning",
        f"The monitor is over {MAX_LAG_MESSAGES:,} messages behind on {_TYPE_TEMPLATE}",
        "Unless a long history is being loaded, add a worker.",
    ),
    AlertingRule(
        "MonitorStuck",
        # Uses a range, because a partition that fails repeatedly is absent from some scrapes.
        # With the scrape, evaluation and notification delays, it pages within five minutes.
        f"count by (job, engine_type) (min by ({PARTITION_LABELS})"
        " (last_over_time(stream_monitor_checkpoint_age_seconds[2m])) > 120)",
        "1m",
        "critical",
        f"Some {_TYPE_TEMPLATE} partitions have made no progress for three minutes",
        "Check that Kafka is up and takes writes. Each worker's /readyz gives the cause.",
    ),
    AlertingRule(
        "MonitorDataLost",
        # A series starts at its first loss, which `increase` cannot see.
        "sum by (job, engine_type, reason) (increase(stream_monitor_losses_total[1h]) > 0"
        " or (stream_monitor_losses_total unless stream_monitor_losses_total offset 1h))",
        "0s",
        "critical",
        f"Data of {_TYPE_TEMPLATE} engines was lost: {_format_label('reason')}",
        "The worker's error log says what is missing. Send it again with stream-monitor ingest.",
    ),
    AlertingRule(
        "MonitorSettingsDiffer",
        "count by (job, engine_type)"
        " (group by (job, engine_type, digest) (stream_monitor_settings_info)) > 1",
        "15m",  # longer than a rolling update
        "warning",
        f"Workers assess {_TYPE_TEMPLATE} engines with different limits or bundles",
        "An engine's alerts depend on its worker. Give all the same --limits and --engine-type.",
    ),
    AlertingRule(
        "MonitorRejecting",
        f"{_HOURLY_REJECTS} >= 10"
        f" and {_HOURLY_REJECTS} > {MAX_REJECTED_FRACTION} * {_count_hourly_readings()}",
        "5m",
        "warning",
        f"Over {MAX_REJECTED_FRACTION:.0%} of the last hour's {_TYPE_TEMPLATE} messages"
        " were rejected",
        "The rejects topic gives the reason and the source of each.",
    ),
    AlertingRule(
        "MonitorAlertsUnexported",
        'stream_monitor_engines_unexported{alerting="true"} > 0',
        "3m",
        "critical",
        f"The worker {_format_label('instance')} has engine alerts that Prometheus cannot see",
        "Raise --metrics-engines, or add a worker.",
    ),
]
RULE_GROUPS = {"stream-monitor-engines": ENGINE_RULES, "stream-monitor-daemon": MONITOR_RULES}


def build_prometheus_recording_rules() -> dict[str, object]:
    rules = [
        {"record": name, "expr": _build_holding_query(name, query)}
        for name, query in RECORDING_QUERIES.items()
    ]
    return {"groups": [{"name": "stream-monitor-held", "rules": rules}]}


def build_prometheus_alerting_rules() -> dict[str, object]:
    def convert_rule(rule: AlertingRule) -> dict[str, object]:
        return {
            "alert": rule.name,
            "expr": rule.query,
            "for": rule.pending_period,
            "labels": rule.labels,
            "annotations": rule.annotations,
        }

    groups = [
        {"name": name, "rules": list(map(convert_rule, rules))}
        for name, rules in RULE_GROUPS.items()
    ]
    return {"groups": groups}
