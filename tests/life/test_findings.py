"""`fit` learns fault classes and signatures from a history's removals."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from stream_monitor.bundle.loader import Bundle
from stream_monitor.errors import UserError
from stream_monitor.pipeline.model import get_engine_model
from tests.life.factories import simulate_history
from tests.pipeline.simulated_engine import load_cached_bundle
from training.diagnosis.findings import learn_from_removals, select_components
from training.engine import Engine, load_spec
from training.evaluation.backtest import run_backtest
from training.evaluation.life_cases import add_health_change

BUNDLE = load_cached_bundle("three-shaft")
ENGINE = Engine.from_spec(load_spec("three-shaft"))
LIFE_CYCLES = 80


def simulate_failures(seed, components=("hpt",)):
    history = simulate_history(
        [[LIFE_CYCLES]] * 8, "retire", reading_interval=1, wear_exponent=4, seed=seed
    )
    return replace(
        history, events=[msgspec.structs.replace(e, components=components) for e in history.events]
    )


def learn_network(history, retire_is_failure=True):
    return learn_from_removals(
        get_engine_model(BUNDLE), ENGINE, BUNDLE.manifest.network, history, retire_is_failure
    )


def score_network(network, history):
    """Return the percentages named correctly, alerted in time, and alerted wrongly."""
    bundle = Bundle(
        BUNDLE.directory, msgspec.structs.replace(BUNDLE.manifest, network=network), BUNDLE.nets
    )
    return list(run_backtest(bundle, history)["removals that name components"].values())[1:]


def get_cause(network, name):
    return next(cause for cause in network.causes if cause.name == name)


def test_failures_that_reach_class_m_too_late_lower_that_components_classes():
    network = learn_network(simulate_failures(0, components=()))
    lead_size = 2.5 * (1 - 15 / LIFE_CYCLES) ** 4
    assert get_cause(network, "hpt").classes[2] == pytest.approx(lead_size, rel=0.25)
    assert get_cause(network, "hpc") == get_cause(BUNDLE.manifest.network, "hpc")
    assert score_network(network, simulate_failures(1)) == [100, 100, 0]


def test_retirements_without_failures_or_findings_leave_the_network_unchanged():
    assert (
        learn_network(simulate_failures(0, ()), retire_is_failure=False) == BUNDLE.manifest.network
    )


def test_findings_correct_an_inaccurate_simulated_signature():
    def simulate_unusual_failures(seed):
        """In this fleet a worn HPT also shifts the sensors as a worn IPT does in the simulator."""
        history = simulate_failures(seed, ("HPT",))
        health = np.zeros((len(history), get_engine_model(BUNDLE).health_count))
        health[:, 2 * BUNDLE.manifest.components.index("ipt")] = (
            -2 * (history.cycle / LIFE_CYCLES) ** 4
        )
        return add_health_change(BUNDLE, history, health)

    network = learn_network(simulate_unusual_failures(0), retire_is_failure=False)
    assert score_network(BUNDLE.manifest.network, simulate_unusual_failures(1))[0] < 50
    assert score_network(network, simulate_unusual_failures(1))[0] == 100


def test_an_unknown_component_in_a_retirement_is_an_error():
    with pytest.raises(UserError, match="turbine"):
        learn_network(simulate_failures(0, ("turbine",)))


@pytest.mark.parametrize(
    ("health", "expected"),
    [([-1, 0, 0, 0], [True, False]), ([0, 0, -0.2, -3], [False, True])],
    ids=["hpt efficiency", "lpt flow"],
)
def test_a_removal_without_findings_is_attributed_to_the_simplest_explanation(health, expected):
    """In a two-spool engine, the LPT's two health values can mimic the HPT's efficiency."""
    engine = Engine.from_spec(load_spec("cmapss"))
    changes = np.zeros((5, len(engine.health_names)))
    changes[1:, 6:10] = np.eye(4)
    outputs = engine.solve(np.tile(engine.reference_inputs, (5, 1)), changes).sensors
    influence = 1e4 * (outputs[1:] / outputs[0] - 1).T
    noise = np.eye(len(influence))
    selected = select_components(influence, noise, influence @ health, np.ones(2, bool))
    assert selected.tolist() == expected
