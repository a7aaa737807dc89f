"""Compare the thermodynamic model with independent simulators: pyCycle and C-MAPSS."""

import numpy as np
import polars as pl

from tests.requirements import require_data
from training import cmapss
from training.engine import Engine, load_spec, tune_engine


def test_three_shaft_agrees_with_pycycle():
    points = pl.read_csv(require_data("pycycle/points.csv"))
    engine = Engine.from_spec(load_spec("three-shaft"))
    inputs = points.select("T1_K", "p1_Pa", "p1t_Pa", "Wf_kg_s").to_numpy()
    expected = points.select(f"^{name}_(K|Pa|rpm)$" for name in engine.spec.outputs).to_numpy()
    health = points.select("^(eff|flow|leak)_.*$").to_numpy()
    actual = engine.solve(inputs, health).sensors
    assert np.abs(actual / expected - 1).max() < 0.035

    # A fault's signatures in the two models have a cosine similarity above 0.9.
    baseline_rows = np.maximum.accumulate(
        np.where(points["fault"] == "none", np.arange(len(points)), 0)
    )
    is_faulty = (points["fault"] != "none").to_numpy()
    actual_shift, expected_shift = (
        np.log(values / values[baseline_rows])[is_faulty] for values in (actual, expected)
    )
    assert (
        (actual_shift * expected_shift).sum(1)
        / np.linalg.norm(actual_shift, axis=1)
        / np.linalg.norm(expected_shift, axis=1)
    ).min() > 0.9


def test_tuned_cycle_is_within_3_percent_of_cmapss_in_all_six_regimes():
    history = cmapss.load_training_history(require_data("cmapss").parent, ["FD002"])
    spec = load_spec("cmapss")
    engine = tune_engine(spec, history)
    regime = history.sensors[:, 0].round()
    early_means = np.array(
        [
            history.sensors[(history.cycle <= 20) & (regime == values)].mean(0)
            for values in np.unique(regime)
        ]
    )
    error = (
        engine.solve(early_means[:, spec.input_columns]).sensors
        / early_means[:, spec.output_columns]
        - 1
    )
    assert len(early_means) == len(engine.envelope.centers) == 6
    # farB is reported to one digit.
    assert np.abs(np.delete(error, spec.outputs.index("farB"), axis=1)).max() < 0.03
