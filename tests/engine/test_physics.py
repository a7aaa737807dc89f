import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.factories import TWO_SPOOL, make_engine
from training.engine import Engine, load_spec
from training.engine.atmosphere import (
    compute_pressure_altitude,
    compute_standard_pressure,
    compute_standard_temperature,
)
from training.engine.gas import AIR, Gas

THREE_SHAFT = Engine.from_spec(load_spec("three-shaft"))


def make_tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


def test_air_heat_capacity_matches_reference_tables():
    assert AIR.compute_cp(make_tensor(300, 600, 1000, 1500)).tolist() == pytest.approx(
        [1005, 1051, 1141, 1211], rel=2e-3
    )


def test_atmosphere_matches_isa_tables():
    altitude = make_tensor(0, 5000, 11_000, 15_000)
    assert compute_standard_pressure(altitude).tolist() == pytest.approx(
        [101_325, 54_020, 22_632, 12_045], rel=1e-4
    )
    assert compute_standard_temperature(altitude).tolist() == pytest.approx(
        [288.15, 255.65, 216.65, 216.65]
    )


@given(st.floats(-1000, 20_000))
def test_pressure_altitude_inverts_standard_pressure(altitude):
    assert float(
        compute_pressure_altitude(compute_standard_pressure(make_tensor(altitude)))
    ) == pytest.approx(altitude, abs=0.02)


@given(st.floats(220, 700), st.floats(1, 20), st.floats(0, 0.04))
def test_isentropic_compression_is_reversible(temperature, ratio, fuel_fraction):
    gas = Gas(make_tensor(fuel_fraction))
    compressed_temperature = gas.solve_isentropic_temperature(
        make_tensor(temperature), make_tensor(ratio)
    )
    assert float(
        gas.solve_isentropic_temperature(compressed_temperature, make_tensor(1 / ratio))
    ) == pytest.approx(temperature, rel=1e-6)


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_mass_and_energy_are_conserved_across_the_whole_engine(seed):
    rng = np.random.default_rng(seed)
    engine = THREE_SHAFT.vary_maps(rng)
    inputs, health = engine.sample_inputs(20, rng), rng.uniform(-2, 2, (20, 14))
    health[:, -2:] = np.abs(health[:, -2:])
    solution = engine.solve(inputs, health)
    assert solution.converged.all()
    T, _, W = (
        {name: station[:, column] for name, station in solution.stations.items()}
        for column in range(3)
    )
    static, pressure, total, fuel = inputs.T
    leaks = {"ipc": W["ipc"] * health[:, -2] / 100, "hpc": W["hpc"] * health[:, -1] / 100}
    np.testing.assert_allclose(W["lpt"], W["ipc"] - sum(leaks.values()) + fuel, rtol=1e-7)

    def compute_sensible_enthalpy(temperature, fuel_fraction=0.0):
        gas = Gas(torch.as_tensor(fuel_fraction, dtype=torch.float64))
        return (
            gas.compute_enthalpy(torch.from_numpy(temperature))
            - gas.compute_enthalpy(make_tensor(298.15))
        ).numpy()

    energy_in = (
        W["fan"] * compute_sensible_enthalpy(static * (total / pressure) ** (2 / 7)) + fuel * 44.6e6
    )
    energy_out = (W["fan"] - W["ipc"]) * compute_sensible_enthalpy(T["fan"]) + W[
        "lpt"
    ] * compute_sensible_enthalpy(T["lpt"], fuel / W["lpt"])
    energy_out += sum(flow * compute_sensible_enthalpy(T[name]) for name, flow in leaks.items())
    # Bearing losses are 0.5% of the shaft power, which is about equal to the fuel's heat release.
    assert ((energy_in - energy_out) / (fuel * 44.6e6)).min() > 0.004
    assert ((energy_in - energy_out) / (fuel * 44.6e6)).max() < 0.0065


def test_only_pressures_scale_with_ambient_pressure():
    inputs = THREE_SHAFT.inputs_at(10_000, 5, 0.8, 0.9)
    low, high = THREE_SHAFT.solve(np.r_[inputs, inputs * [1, 2, 2, 2]]).sensors
    expected = [2 if name.startswith("p") else 1 for name in THREE_SHAFT.spec.outputs]
    np.testing.assert_allclose(high / low, expected, rtol=1e-7)


def test_efficiency_loss_in_any_component_reduces_egt_margin():
    efficiency_losses = -np.eye(14)[0:12:2]
    assert (
        THREE_SHAFT.compute_egt_margin(efficiency_losses)
        < THREE_SHAFT.compute_egt_margin(np.zeros((1, 14)))
    ).all()


def test_reduced_hpt_flow_capacity_reduces_hpc_stall_margin():
    health = np.zeros((2, 14))
    health[1, THREE_SHAFT.health_names.index("hpt.flow")] = -3
    healthy, restricted = THREE_SHAFT.solve(
        np.tile(THREE_SHAFT.reference_inputs, (2, 1)), health
    ).stall_margins
    assert restricted[-1] < healthy[-1] - 1


def test_unconverged_points_are_flagged_and_do_not_affect_other_rows():
    valid_inputs = THREE_SHAFT.reference_inputs
    inputs = np.array(
        [
            valid_inputs,
            valid_inputs * [1, 1, 1, 30],
            valid_inputs * [1, 1, 1, -1],
            valid_inputs * np.nan,
            valid_inputs * [1, 1, 1, 1e-3],
        ]
    )
    solution = THREE_SHAFT.solve(inputs)
    assert solution.converged.tolist() == [True, False, False, False, False]
    assert np.isnan(solution.sensors[1:]).all() and np.isnan(solution.stall_margins[1:]).all()
    assert solution.sensors[0, -3:] == pytest.approx([3700, 6800, 10_200])


@pytest.mark.parametrize(
    ("spools", "bypass", "extra"),
    [
        (1, 0.4, ""),
        (2, 1.0, ""),
        (2, 5, "booster = false"),
        (2, 12, "gear_ratio = 3"),
        (3, 10, ""),
        (3, 5, "booster = true"),
    ],
)
def test_every_layout_matches_its_data_sheet_and_converges_across_the_envelope(
    spools, bypass, extra
):
    text = TWO_SPOOL.replace("spools = 2", f"spools = {spools}\n{extra}").replace(
        "5.5", str(bypass)
    )
    engine = make_engine(
        text + 'Fn = { measures = "thrust", unit = "kN" }\nBPR = { measures = "bypass_ratio" }'
    )
    at_take_off = dict(
        zip(engine.spec.outputs, engine.solve(engine.inputs_at(0, 0, 0, 1)).sensors[0], strict=True)
    )
    assert (at_take_off["Fn"], at_take_off["BPR"]) == pytest.approx((120, bypass))
    assert at_take_off["P3"] == pytest.approx(29 * 14.696 * 0.997, rel=1e-4)
    assert engine.solve(engine.sample_inputs(200, np.random.default_rng(0))).converged.mean() > 0.98
