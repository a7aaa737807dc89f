"""The alert stage."""

from typing import NamedTuple

from stream_monitor.batch import RowError
from stream_monitor.identifiers import format_engine_prefix
from stream_monitor.messages import Alert, Event
from stream_monitor.pipeline.alert_ids import DIVERGENCE_ID_SUFFIX, parse_alert_id
from stream_monitor.pipeline.alerts.channel_trends import track_channel_trends
from stream_monitor.pipeline.alerts.coverage import track_coverage
from stream_monitor.pipeline.alerts.lifecycle import Transition, update_alerts
from stream_monitor.pipeline.alerts.limit_rules import evaluate_limit_rules
from stream_monitor.pipeline.alerts.messages import AlertFormatter
from stream_monitor.pipeline.alerts.rules import AlertRules, RuleInputs
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.results import StageOutputs
from stream_monitor.pipeline.state.store import StateStore


class AlertOutput(NamedTuple):
    alerts: list[Alert]
    errors: list[RowError]  # acknowledgements of alerts that are not open


def raise_alerts(
    model: EngineModel, rules: AlertRules, store: StateStore, stages: StageOutputs
) -> AlertOutput:
    """Apply the rules to each row, and format a message for each transition of an alert."""
    admission, validation, _, diagnosis, prognosis = stages
    rows = validation.rows
    coverage = track_coverage(store.views.coverage, rows, validation.exclusion)
    channel_trends = track_channel_trends(
        model, store.views.channel_trends, store.phase_indices, validation, prognosis.channel_values
    )
    inputs = RuleInputs(
        anomaly=admission.anomaly,
        quality=validation.quality,
        exclusion=diagnosis.selection.exclusion,
        warmed_up=diagnosis.shifts.warmed_up,
        faults=diagnosis.faults,
        egt_rise=diagnosis.egt.rise,
        life=prognosis.life,
        smoothed_margin=prognosis.egt_trend.smoothed,
        limit_levels=evaluate_limit_rules(
            rules.limits, admission.batch.sensors, diagnosis.selection.exclusion, validation.quality
        ),
        channel_trends=channel_trends,
        coverage=coverage,
    )
    transitions = update_alerts(rules, store.views.alert, store.phase_indices, rows, inputs)
    formatter = AlertFormatter(model, store.schema, rules, stages, inputs)
    output = AlertOutput([], [])
    columns = (column.tolist() for column in transitions)
    for row, key, transition, level, opened_cycle in zip(*columns, strict=True):
        if transition != Transition.UNKNOWN_ALERT:
            output.alerts.append(formatter.format_alert(row, key, transition, level, opened_cycle))
        elif not _targets_divergence_alert(model, admission.batch.events[row]):
            detail = "`alert_id` names no open alert of this engine"
            output.errors.append(admission.batch.create_error(row, "unknown_alert", detail))
    return output


def _targets_divergence_alert(model: EngineModel, event: Event) -> bool:
    """Such an acknowledgement is only published. `divergence` then applies it."""
    prefix, alert_id = (
        format_engine_prefix(model.manifest.engine_type, event.engine_id),
        event.alert_id or "",
    )
    stem = alert_id.removesuffix(DIVERGENCE_ID_SUFFIX)
    return stem != alert_id and parse_alert_id(prefix, stem) is not None
