import numpy as np
import onnxruntime
import pytest
import torch

from training.engine import Engine, load_spec
from training.hybrid import TrainingOptions, train_hybrid
from training.hybrid.network import GasPathEstimate
from training.hybrid.pretraining import compute_disequilibrium
from training.hybrid.simulation import simulate_points

ENGINE = Engine.from_spec(load_spec("three-shaft"))
RNG = np.random.default_rng(7)
INPUTS, HEALTH = ENGINE.sample_inputs(500, RNG), RNG.normal(0, 1, (500, 14))


@pytest.fixture(scope="module")
def training_result(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("hybrid")
    return train_hybrid(
        ENGINE, None, 0, output_directory, TrainingOptions(effort=0.15)
    ), output_directory


def run_onnx(path, **feeds):
    feeds = {name: np.float32(values) for name, values in feeds.items()}
    return onnxruntime.InferenceSession(path).run(None, feeds)


def test_net_is_within_a_thousandth_of_the_thermodynamic_model(training_result):
    error = (
        training_result[0].net.predict(INPUTS, HEALTH) / ENGINE.solve(INPUTS, HEALTH).sensors - 1
    )
    assert np.quantile(np.abs(error), 0.99) < 1e-3


def test_onnx_matches_torch_for_any_batch_size(training_result):
    hybrid, output_directory = training_result
    expected = hybrid.net.predict(INPUTS, HEALTH)
    for rows in (slice(1), slice(None)):
        (actual,) = run_onnx(
            output_directory / "hybrid.onnx", inputs=INPUTS[rows], health=HEALTH[rows]
        )
        np.testing.assert_allclose(actual, expected[rows], rtol=5e-6)


def test_influence_net_matches_the_thermodynamic_jacobian(training_result):
    influence, _, _ = run_onnx(training_result[1] / "influence.onnx", inputs=INPUTS[:50])
    baseline = ENGINE.solve(INPUTS[:50]).sensors
    by_health = [
        ENGINE.solve(INPUTS[:50], np.tile(0.1 * step, (50, 1))).sensors for step in np.eye(14)
    ]
    by_input = [ENGINE.solve(INPUTS[:50] * (1 + 1e-3 * step)).sensors for step in np.eye(4)]
    expected = 1000 * (np.stack(by_health + by_input, 2) / baseline[:, :, None] - 1)
    perturbation_scales = np.c_[np.full((50, 14), 100), INPUTS[:50]]
    actual = influence * perturbation_scales[:, None] / baseline[:, :, None]
    assert np.sqrt(np.mean((actual - expected) ** 2)) < 0.03 * np.sqrt(np.mean(expected**2))


def test_envelope_includes_noisy_cruise_and_excludes_take_off_idle_and_invalid_inputs(
    training_result,
):
    noisy = INPUTS * (1 + RNG.normal(size=INPUTS.shape) * [0.003, 0.002, 0.002, 0.02])
    outside = ENGINE.inputs_at([0, 10_000, 10_000], [0, 0, 45], [0.2, 0.8, 0.8], [0.9, 0.4, 0.9])
    outside = np.r_[
        outside, [ENGINE.reference_inputs * [1, 1, 0.5, 1], ENGINE.reference_inputs * [-1, 1, 1, 1]]
    ]
    path = training_result[1] / "influence.onnx"
    assert (run_onnx(path, inputs=noisy)[2] <= 1).all()
    assert (run_onnx(path, inputs=outside)[2] > 1).all()


def test_onnx_files_contain_no_source_paths(training_result):
    assert not any(b".py" in path.read_bytes() for path in training_result[1].glob("*.onnx"))


@pytest.mark.parametrize(
    ("station", "quantity", "balance"), [(4, 0, "work"), (2, 2, "flow"), (6, 1, "pressure")]
)
def test_disequilibrium_is_zero_at_a_solution_and_detects_a_perturbed_station(
    station, quantity, balance
):
    points = simulate_points(ENGINE, 50, RNG)
    estimate = GasPathEstimate(points.state, points.stations.clone(), points.sensors)
    assert getattr(compute_disequilibrium(ENGINE, points, estimate), balance).abs().max() < 1e-5
    estimate.stations[:, station, quantity] += 0.01
    assert (
        getattr(compute_disequilibrium(ENGINE, points, estimate), balance).abs().amax(1) > 0.005
    ).all()


def test_training_is_deterministic_and_preserves_the_global_rng_state(tmp_path):
    initial_rng_state = torch.get_rng_state()
    for name in "ab":
        train_hybrid(
            ENGINE, None, 3, tmp_path / name, TrainingOptions(effort=0.01, disequilibrium=False)
        )
    assert all(
        path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()
        for path in (tmp_path / "a").iterdir()
    )
    assert torch.equal(initial_rng_state, torch.get_rng_state())
