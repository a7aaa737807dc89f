"""Write MODEL_CARD.md: a bundle's training data, method, scores and limitations."""

from pathlib import Path

from stream_monitor.bundle.loader import Bundle
from stream_monitor.bundle.manifest import Manifest
from training.fit_diagnostics import diagnose_fit
from training.markdown import format_value, render_markdown

MODEL_CARD_FILE = "MODEL_CARD.md"

METHOD_TEXT = """\
- A thermodynamic model of the engine trains a hybrid net, which has a net for each component.
  Where there is a fleet history, the cycle is tuned to it and the net is then fused with it.
- Each reading's health is a regularised inversion of that net.
- A Bayesian network, fitted on simulated faults, names the cause of a change."""

LIFE_METHOD_TEXT = """
- Remaining life is a distribution, predicted from running means of health, age and maintenance.
  Engines still running count as censored. Its 90% interval is calibrated on held-out engines."""

LIMITS_TEXT = """\
- The output is advisory. It replaces no inspection, manual or limit of the engine's maker.
- It holds for this engine type, these sensors, and the flight conditions trained on. Other readings
  get the status `out_of_envelope`.
- Every figure above comes from the data named above. One from simulated data says nothing of how
  well the simulator matches a real engine.
- Fault signatures come from the thermodynamic model and its generic component maps."""

LIFE_LIMITS_TEXT = """
- The life counts down to the removals of the training fleet, under its duty and its removal policy.
  It foresees no sudden damage and no life-limited part. If it was learnt from a history, it is null
  for a kind of wear that the history did not show.
- The interval holds 90% of the time over a fleet. One engine can stay outside it for most of a run.
- A reported cycle must count from new or from a reported overhaul, and every shop visit must be
  reported."""


def write_model_card(bundle: Bundle) -> Path:
    manifest = bundle.manifest
    no_life_text = f"\n- It gives no remaining life: {format_value(manifest.no_life_reason)}."
    sections = [
        f"# Model card: {format_value(manifest.engine_type)}",
        format_value(manifest.description),
        f"Model `{bundle.version}`. Components: {format_value(manifest.components)}.",
        "## Verdict",
        "\n".join(map(format_value, diagnose_fit(manifest).format_lines())),
        "## Method",
        METHOD_TEXT + (LIFE_METHOD_TEXT if manifest.life else ""),
        "## Data and figures",
        render_markdown(manifest.trained_on, heading_level=3),
        render_markdown({"sensors": _describe_sensors(manifest)}),
        "## Limits",
        LIMITS_TEXT + (LIFE_LIMITS_TEXT if manifest.life else no_life_text),
    ]
    path = bundle.directory / MODEL_CARD_FILE
    path.write_text("\n\n".join(filter(None, sections)) + "\n", encoding="utf-8")
    return path


def _describe_sensors(manifest: Manifest) -> dict[str, dict[str, str | float]]:
    return {
        sensor.name: {
            "unit": sensor.unit,
            "role": sensor.role,
            "typical from": sensor.typical[0],
            "to": sensor.typical[1],
        }
        for sensor in manifest.sensors
    }
