"""The demo's summary table: what was planted in each engine, and what the daemon found."""

from collections.abc import Iterator, Mapping

from rich import box
from rich.table import Column, Table

from stream_monitor.bundle.manifest import Manifest
from stream_monitor.demo.fleet import DemoFleet, EngineGroundTruth
from stream_monitor.demo.results import EngineResult
from stream_monitor.messages import Assessment
from stream_monitor.report.payloads import AlertHistory

_LIMIT_LABELS = {"life": "low life", "egt_margin": "low margin", "egt_rise": "EGT rise"}


def build_summary_table(
    manifest: Manifest, fleet: DemoFleet, results: Mapping[str, EngineResult]
) -> Table:
    """Return a row for each engine, and a section for each aircraft. `results` is by engine id."""
    table = Table(
        Column("Engine", no_wrap=True),
        "Planted (cycle)",
        "Found (cycle)",
        "At the last flight",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    units = {sensor.name: sensor.unit for sensor in manifest.sensors}
    margin_unit = units[manifest.egt.sensor] if manifest.egt else ""
    for index, truth in enumerate(fleet.ground_truth):
        result = results[truth.engine_id]
        findings = [*_describe_alerts(result), *_describe_washes(result, margin_unit)]
        table.add_row(
            truth.engine_id,
            _describe_ground_truth(truth),
            "; ".join(findings) or "nothing",
            "; ".join(_describe_condition(result.assessments[-1], margin_unit)),
            end_section=index % 2 == 1,
        )
    return table


def _describe_ground_truth(truth: EngineGroundTruth) -> str:
    """The onset follows the description's first clause, which names the fault."""
    fault, comma, remainder = truth.description.partition(",")
    onset = "" if truth.onset_cycle is None else f" ({truth.onset_cycle})"
    return fault + onset + comma + remainder


def _describe_alerts(result: EngineResult) -> Iterator[str]:
    """Describe each alert that the final history supports, in the order in which they opened."""
    for history in sorted(result.detail.alerts, key=lambda each: each.changes[0].cycle):
        closure = f", closed {history.changes[-1].cycle}" if history.state == "closed" else ""
        yield f"{_get_alert_label(history)} ({history.changes[0].cycle}{closure})"


def _get_alert_label(history: AlertHistory) -> str:
    """Return a cause as `Diagnosis.faults` names it, or else the name of the limit."""
    alert = history.alert
    if alert.id.endswith("/divergence"):
        return "divergence"
    if alert.kind == "sensor":
        return f"sensor:{alert.subject}"
    return _LIMIT_LABELS.get(alert.subject, alert.subject)


def _describe_washes(result: EngineResult, margin_unit: str) -> Iterator[str]:
    trend = result.assessments[-1].egt_trend
    if trend and trend.wash_recovery_low is not None and trend.wash_recovery_high is not None:
        low, high = round(trend.wash_recovery_low), round(trend.wash_recovery_high)
        yield f"wash ({trend.wash_cycle}) recovered {low} to {high} {margin_unit}"
    if revised_count := sum(assessment.revision > 0 for assessment in result.assessments):
        yield f"{revised_count} flights assessed again"


def _describe_condition(assessment: Assessment, margin_unit: str) -> Iterator[str]:
    if diagnosis := assessment.diagnosis:
        yield ", ".join(diagnosis.faults) or "sound"
    life = assessment.rul
    yield f"life {life.low:,.0f} to {life.high:,.0f}" if life else "life unknown"
    if trend := assessment.egt_trend:
        yield f"margin {round(trend.smoothed)} {margin_unit}"
