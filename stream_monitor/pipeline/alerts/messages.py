"""Format an alert's transition as a message: a sentence for the engineer, and its evidence."""

import math
from typing import NamedTuple

from stream_monitor.identifiers import format_engine_prefix
from stream_monitor.messages import LEVELS, Alert, Event
from stream_monitor.pipeline.alert_ids import format_alert_id
from stream_monitor.pipeline.alerts.description import AlertDescription, format_title
from stream_monitor.pipeline.alerts.fault_messages import describe_fault
from stream_monitor.pipeline.alerts.lifecycle import Transition
from stream_monitor.pipeline.alerts.limit_messages import describe_limit
from stream_monitor.pipeline.alerts.parameters import UNJUDGED_WINDOW_READINGS
from stream_monitor.pipeline.alerts.rules import AlertRules, RuleInputs
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.pipeline.results import StageOutputs
from stream_monitor.pipeline.state import schema as keys
from stream_monitor.pipeline.state.schema import AlertKey, StateSchema
from stream_monitor.pipeline.validation.codes import EXCLUSION_NAMES, QUALITY_NOTES, ReadingQuality
from stream_monitor.pipeline.validation.unit_hints import format_unit_hints

_JUMP_SUMMARY = (
    "The cycle count leaps from {newest_cycle} to {cycle}: probably an unreported engine change, "
    "or a wrong count"
)
_ANOMALY_SUMMARIES = {
    "decrease": (
        "Cycle {cycle} follows cycle {newest_cycle} with a newer time: probably an unreported "
        "engine change, a reset of the counter, or a wrong count"
    ),
    "jump": _JUMP_SUMMARY,
    "unconfirmed_jump": _JUMP_SUMMARY,
    "wrong_cycle": "Cycle {cycle} contradicts the readings around it, so its time orders it",
    "wrong_time": "The time of cycle {cycle} contradicts those around it, so its cycle orders it",
}


class AlertFormatter(NamedTuple):
    model: EngineModel
    schema: StateSchema
    rules: AlertRules
    stages: StageOutputs
    inputs: RuleInputs

    def format_alert(
        self, row: int, key_index: int, transition: int, level: int, opened_cycle: int
    ) -> Alert:
        """The arguments are one entry of `AlertTransitions`."""
        batch, rows = self.stages.admission.batch, self.stages.validation.rows
        key, event = self.schema.alert_keys[key_index], batch.events.get(row)
        is_trend = key_index >= self.rules.first_trend_key
        title = f"trend of {key.subject}" if is_trend else format_title(key)
        if event:
            summary, evidence = describe_event(title, event)
        elif transition == Transition.CLOSED:
            summary, evidence = f"Closed: the evidence has cleared ({title})", {}
        else:
            description = self._describe_open_alert(key, key_index, row)
            summary, evidence = description or AlertDescription(f"Still open: {title}", {})
        engine_type, engine_id = self.model.manifest.engine_type, batch.engine_id[row]
        return Alert(
            id=format_alert_id(format_engine_prefix(engine_type, engine_id), key, opened_cycle),
            engine_type=engine_type,
            engine_id=engine_id,
            cycle=int(rows.reported_cycle[row]),
            kind=key.kind,
            subject=key.subject,
            state=Transition(transition).name.lower(),  # type: ignore[arg-type]
            level=LEVELS[level - 1],
            summary=summary,
            evidence={k: v for k, v in evidence.items() if v == v},  # omits NaN
            time=event.time if event else batch.time[row] if batch.time else None,
            backfill=bool(rows.backfill[row]),
        )

    def _describe_open_alert(
        self, key: AlertKey, key_index: int, row: int
    ) -> AlertDescription | None:
        """A live reading that finds an alert still open may have no evidence of its own."""
        if key_index >= self.rules.first_trend_key:
            return self._describe_channel_trend(key_index - self.rules.first_trend_key, row)
        if key.kind in ("fault", "sensor"):
            rows = self.stages.admission.rows
            cycle_offset = int(rows.cycle[row] - rows.reported_cycle[row])
            description = describe_fault(
                self.model, self.schema, self.stages.diagnosis, key_index, row, cycle_offset
            )
            if description is None and key.kind == "sensor":
                return self._describe_exclusion(key, row)
            return description
        if key == keys.READINGS:
            return self._describe_unusable_reading(row)
        if key == keys.UNJUDGED:
            return self._describe_unjudged_share(row)
        if key == keys.CYCLE_COUNT:
            return self._describe_cycle_count(row)
        if key == keys.LIFE:
            return self._describe_life(row)
        if key in (keys.EGT_RISE, keys.EGT_MARGIN):
            return self._describe_egt(key, row)
        return describe_limit(self.model, self.rules.limits, self.stages, key_index, row)

    def _describe_channel_trend(self, channel: int, row: int) -> AlertDescription | None:
        trends, name = self.inputs.channel_trends, self.model.channels.names[channel]
        change, unit = float(f"{trends.change[row, channel]:.3g}"), self._get_unit(name)
        if math.isnan(change):
            return None
        cycle = max(int(trends.since_cycle[row, channel]) - self._get_cycle_offset(row), 0)
        sudden = trends.sudden[row, channel]
        amount = f"{abs(change):g} {unit}".strip()
        summary = (
            f"{name} has {'shifted' if sudden else 'drifted'} to {amount} "
            f"{'above' if change > 0 else 'below'} its baseline, since cycle {cycle}"
        )
        onset = "sudden" if sudden else "gradual"
        return AlertDescription(
            summary, {"onset": onset, "since_cycle": cycle, "change": change, "unit": unit}
        )

    def _describe_unjudged_share(self, row: int) -> AlertDescription | None:
        quality = ReadingQuality(self.stages.validation.quality[row])
        if quality <= ReadingQuality.WITHHELD:
            return None
        count, cause = int(self.inputs.coverage.unjudged_count[row]), QUALITY_NOTES[quality]
        return AlertDescription(
            f"{count} recent readings could not be judged; {cause}",
            {"count": count, "window": UNJUDGED_WINDOW_READINGS, "cause": cause},
        )

    def _describe_exclusion(self, key: AlertKey, row: int) -> AlertDescription | None:
        column = self.schema.sensors.index(key.subject)
        code = self.stages.diagnosis.selection.exclusion[row, column]
        if not code:
            return None
        reason, value = EXCLUSION_NAMES[code], self.stages.admission.batch.sensors[row, column]
        adjective = reason.replace("_", " ").replace("jump", "erratic")
        summary = f"Sensor {key.subject} is {adjective}, and is left out"
        return AlertDescription(summary, {"reason": reason, "value": float(value)})

    def _describe_unusable_reading(self, row: int) -> AlertDescription | None:
        quality = ReadingQuality(self.stages.validation.quality[row])
        if quality < ReadingQuality.MODEL_MISMATCH:
            return None
        reading = self.stages.admission.batch.sensors[row]
        cause = format_unit_hints(self.model.manifest, reading) or QUALITY_NOTES[quality]
        return AlertDescription(f"The engine is not being assessed; {cause}", {"cause": cause})

    def _describe_cycle_count(self, row: int) -> AlertDescription | None:
        admission = self.stages.admission
        if (anomaly := admission.batch.anomalies.get(row)) is None:
            return None
        cycles = {
            "cycle": int(admission.rows.reported_cycle[row]),
            "newest_cycle": anomaly.previous_cycle,
        }
        evidence = {name: cycle for name, cycle in cycles.items() if cycle >= 0}
        return AlertDescription(_ANOMALY_SUMMARIES[anomaly.kind].format(**cycles), evidence)

    def _describe_life(self, row: int) -> AlertDescription | None:
        life, life_model = self.stages.prognosis.life, self.model.manifest.life
        median, low, high = (round(float(c[row]), 1) for c in (life.median, life.low, life.high))
        if life_model is None or math.isnan(median):
            return None
        return AlertDescription(
            f"About {median:.0f} cycles to {life_model.event} (90% range {low:.0f} to {high:.0f})",
            {"median": median, "low": low, "high": high, "limit": self.rules.life_cycles},
        )

    def _describe_egt(self, key: AlertKey, row: int) -> AlertDescription | None:
        stages, rules, exhaust = self.stages, self.rules, self.model.manifest.exhaust
        if key == keys.EGT_RISE:
            value, unit = float(stages.diagnosis.egt.rise[row] * rules.kelvin_per_noise), "K"
            summary = f"EGT has risen {value:.0f} K above its trend"
            limits = {"limit": rules.rise_kelvin}
        elif exhaust:
            trend = stages.prognosis.egt_trend
            value, unit = float(trend.smoothed[row]), self._get_unit(exhaust.sensor)
            summary = f"Hot-day EGT margin is down to {value:.1f} {unit}"
            limits = {
                "limit": rules.margin_limit,
                "zero_cycle": float(trend.zero_cycle[row].round()) - self._get_cycle_offset(row),
            }
        else:
            return None
        if not math.isfinite(value):
            return None
        return AlertDescription(summary.strip(), {"value": round(value, 3), "unit": unit, **limits})

    def _get_cycle_offset(self, row: int) -> int:
        """The stages count in ages, which exceed the published cycles after a counter's reset."""
        rows = self.stages.admission.rows
        return int(rows.cycle[row] - rows.reported_cycle[row])

    def _get_unit(self, sensor: str) -> str:
        return self.model.manifest.sensors[self.schema.sensors.index(sensor)].unit


def describe_event(title: str, event: Event) -> AlertDescription:
    evidence = {"event": event.event, "by": event.by, "note": event.note}
    if event.event == "acknowledge":
        summary = f"Acknowledged by {event.by}" if event.by else "Acknowledged"
    else:
        summary = f"Closed by the event {event.event}"
    return AlertDescription(f"{summary} ({title})", {k: v for k, v in evidence.items() if v})
