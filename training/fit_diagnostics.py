"""Check the metrics in a manifest against their limits, and give each problem with its remedy."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from stream_monitor.bundle.manifest import Manifest

# Design choices.
MIN_INSIDE_ENVELOPE_PERCENT = 95.0
MAX_CYCLE_ERROR_PERCENT = 5.0  # of a sensor with a unit; makers define their ratios differently
MAX_RESIDUAL_OVER_NOISE = 1.5  # in the median held-out engine
MAX_OUTLIER_PERCENT = 5.0
MAX_PRETRAINING_ERROR_PERCENT = 0.05  # RMS: about the noise of a good speed sensor
MARGIN_RANGE_KELVIN = (0.0, 150.0)  # of a fleet's median margin
MAX_ANCHOR_DISAGREEMENT_KELVIN = 8.0
MIN_LIFE_COVERAGE_PERCENT = 80.0  # of the 90% interval
# K: the span of ISA offsets near the ground. Less is a set point, and more is over one season.
ONE_SEASON_RANGE = (3.0, 30.0)


class FitDiagnostics(NamedTuple):
    """Each item is one or more complete sentences."""

    problems: list[str]  # each says what to change
    remarks: list[str]

    def format_lines(self) -> list[str]:
        headline = "The fit needs changes:" if self.problems else "The fit is good."
        return [
            headline,
            *(f"- {problem}" for problem in self.problems),
            *(f"- Note: {remark}" for remark in self.remarks),
        ]


def diagnose_fit(manifest: Manifest) -> FitDiagnostics:
    metrics = manifest.trained_on
    problems = [
        *_check_engine_model(manifest, metrics.get("engine model", {})),
        *_check_margin(manifest, metrics.get("EGT margin", {})),
    ]
    remarks = [
        *_describe_seasons(metrics.get("engine model", {})),
        *_describe_margin(manifest, metrics.get("EGT margin", {})),
        *_describe_isolation(metrics.get("fault isolation", {})),
    ]
    life = metrics.get("life")
    scores = life.get("held-out engines", {}).get("all") if isinstance(life, Mapping) else None
    if manifest.life is None:
        remarks.append(f"There is no remaining life: {manifest.no_life_reason}.")
    elif scores:
        sentence = (
            f"On held-out engines the life is off by {scores['RMSE of the restricted mean']:.0f} "
            f"cycles (RMS), and its 90% interval holds {scores['coverage, %']:.0f}% of the time."
        )
        if scores["coverage, %"] < MIN_LIFE_COVERAGE_PERCENT:
            problems.append(f"{sentence} Add engines that reached the event of [life].")
        else:
            remarks.append(sentence)
    return FitDiagnostics(problems, remarks)


def _format_values_over_limit(values: Mapping[str, float], limit: float, unit: str) -> str:
    return ", ".join(
        f"{name} ({value:.3g}{unit})" for name, value in values.items() if value > limit
    )


def _check_engine_model(manifest: Manifest, metrics: Mapping[str, Any]) -> Iterator[str]:
    inside_percent = metrics.get("readings_inside_envelope_percent", 100)
    if inside_percent < MIN_INSIDE_ENVELOPE_PERCENT:
        yield (
            f"{100 - inside_percent:.0f}% of the readings lack an input or are outside the "
            "envelope, and were not used. Check the columns and units of the inputs."
        )
    cycle_errors = metrics.get("cycle_error_percent")
    if cycle_errors is not None:
        outputs = [s.name for s in manifest.sensors if s.role == "output" and not s.optional]
        if names := ", ".join(name for name in outputs if name not in cycle_errors):
            yield (
                f"The history has no usable value of {names}. Check the column, the `unit` and "
                "what it `measures`, or remove the sensor."
            )
        ratios = {sensor.name for sensor in manifest.sensors if not sensor.unit}
        cycle_errors = {name: error for name, error in cycle_errors.items() if name not in ratios}
        if names := _format_values_over_limit(cycle_errors, MAX_CYCLE_ERROR_PERCENT, "%"):
            yield (
                f"The cycle is far from {names}. Check the `unit` and the station that it "
                "`measures`, and the values of [cycle]."
            )
    residuals = metrics.get("held_out_residual_over_noise_in_the_median_engine", {})
    if names := _format_values_over_limit(residuals, MAX_RESIDUAL_OVER_NOISE, " times"):
        yield (
            f"On held-out flights the error exceeds the noise in {names}. Add any bleed, vane or "
            "valve position that the reports have, and any washes and shop visits."
        )
    if names := _format_values_over_limit(
        metrics.get("wild_percent", {}), MAX_OUTLIER_PERCENT, "%"
    ):
        yield f"Many values are wild in {names}. Look for fill values or mixed units in the files."
    net_error = metrics.get("pretraining_error_percent", {}).get("rms", 0)
    if net_error > MAX_PRETRAINING_ERROR_PERCENT:
        yield (
            f"The net is {net_error:.2g}% from the cycle, which is enough only for a trial. Fit "
            "again with a higher --effort."
        )


def _check_margin(manifest: Manifest, metrics: Mapping[str, float]) -> Iterator[str]:
    kelvin = manifest.exhaust.per_kelvin if manifest.exhaust else 1.0
    low, high = MARGIN_RANGE_KELVIN
    if metrics and not low <= metrics["median"] / kelvin <= high:
        yield (
            f"The fleet's median EGT margin is {metrics['median'] / kelvin:.0f} K, which is "
            "implausible. Check `redline` and `rated_fan_speed` in [egt], or add `anchors`."
        )
    disagreement = metrics.get("largest disagreement of an anchor", 0) / kelvin
    if disagreement > MAX_ANCHOR_DISAGREEMENT_KELVIN:
        yield (
            f"One anchor of [egt] disagrees with the others by {disagreement:.0f} K. Check its "
            "`cycle` and its `rating`."
        )


def _describe_seasons(metrics: Mapping[str, Any]) -> Iterator[str]:
    offsets = metrics.get("isa_offsets_near_the_ground")
    low, high = ONE_SEASON_RANGE
    if offsets and low < offsets["hottest"] - offsets["coldest"] < high:
        yield (
            f"The history spans only ISA{offsets['coldest']:+.0f} to {offsets['hottest']:+.0f} K. "
            "Other seasons are judged, with more false alerts; fit again when you have a year."
        )


def _describe_margin(manifest: Manifest, metrics: Mapping[str, float]) -> Iterator[str]:
    kelvin = manifest.exhaust.per_kelvin if manifest.exhaust else 1.0
    if metrics:
        yield (
            f"The median EGT margin is {metrics['median'] / kelvin:.0f} K, and one reading "
            f"scatters by {metrics['scatter of one reading'] / kelvin:.1f} K."
        )


def _describe_isolation(metrics: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    ambiguities = [
        f"{cause} from {row['cannot be told from']}"
        for cause, row in metrics.items()
        if row["cannot be told from"] != "nothing"
    ]
    if ambiguities:
        yield f"These sensors cannot tell {'; '.join(ambiguities)}."
