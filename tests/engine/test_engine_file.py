import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.factories import TWO_SPOOL, make_engine
from training.engine import Engine, SpecError, load_spec
from training.engine.sensor_description import describe_expected_sensors


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("spools = 2", "spools = 4", "spools"),
        ("spools = 2", "spools = 2\nspols = 2", "spols"),
        ("spools = 2", "spools = = 2", "line 6"),
        ("thrust = 120", "", "thrust"),
        ("thrust = 120", "thrust = nan", "thrust"),
        ("thrust = 120", "thrust = 120\nmass_flow = 300", "mass_flow"),
        ("thrust = 120", "thrust = 120\nturbine_temperature = 950", "turbine_temperature"),
        ("bypass_ratio = 5.5", "bypass_ratio = -1", "bypass_ratio"),
        ("[sensors]", "[components]\nipc = {}\n[sensors]", "no ipc"),
        ("[sensors]", "[components]\nhpc = { efficiency = 86 }\n[sensors]", "efficiency"),
        ("[sensors]", "[components]\nfan = { speed = 'fast' }\n[sensors]", "speed"),
        ("[sensors]", "[components]\nlpc = { pressure_ratio = 40 }\n[sensors]", "pressure_ratio"),
        ("[sensors]", "[components]\nhpc = { pressure_ratio = 3 }\n[sensors]", "pressure_ratio"),
        ("[sensors]", "[envelope]\nmach = [0.8, 0.2]\n[sensors]", "mach"),
        ("[sensors]", "[egt]\nsensor = 'T9'\nredline = 900\n[sensors]", "T9"),
        ("[sensors]", "[egt]\nsensor = 'P3'\nredline = 900\n[sensors]", "temperature"),
        (
            "[sensors]",
            "[life]\nevent = 'shop_visit'\ncomponent = 'ipt'\n"
            "horizon = 9\nalert_cycles = 1\n[sensors]",
            "ipt",
        ),
        ('"hpt.temperature"', '"hpt.temprature"', "EGT.*hpt.temperature"),
        ('"kg/h"', '"psi"', "FF.*kg/s"),
        ('"kg/h"', '"bananas"', "FF.*bananas"),
        ('unit = "kg/h"', 'units = "kg/h"', "FF.*units"),
        ('unit = "kg/h"', 'unit = "kg/h", noise = -1', "FF.*noise"),
        ('"TAT", "N1"]', '"TAT"]', "fan speed or fuel flow"),
        ('"TAT", "N1"]', '"TAT", "N1", "FF"]', "fan speed or fuel flow"),
        ('"TAT", "N1"]', '"TAT", "N3"]', "N3"),
        ("N2 =", "cycle =", "cycle"),
        ('"twin"', '"my twin"', "name"),
    ],
)
def test_invalid_file_raises_error_naming_the_cause(old_text, new_text, expected_message):
    with pytest.raises(SpecError, match=expected_message):
        make_engine(TWO_SPOOL.replace(old_text, new_text))


def test_loading_a_trend_type_for_a_fit_raises_an_error():
    with pytest.raises(SpecError, match="trend type and needs no fit"):
        make_engine('name = "oil"\n[sensors]\noil = { measures = "channel" }')


def test_unknown_type_error_lists_shipped_types():
    with pytest.raises(SpecError, match="cmapss, three-shaft"):
        load_spec("four-shaft")


AIR_DATA = """
p0 = { measures = "ambient.pressure", unit = "hPa" }
p2 = { measures = "inlet.pressure", unit = "psi" }
SAT = { measures = "ambient.temperature", unit = "degF" }
"""
BY_MACH = make_engine(TWO_SPOOL + AIR_DATA)
BY_PRESSURES = make_engine(
    "\n".join(
        line for line in (TWO_SPOOL + AIR_DATA).splitlines() if not line.startswith(("alt", "mach"))
    ).replace('"alt", "mach", "TAT", "N1"', '"p0", "p2", "SAT", "FF"')
)


@given(st.floats(0, 12_500), st.floats(-20, 20), st.floats(0.1, 0.85), st.floats(0.85, 1))
def test_solution_is_independent_of_input_sensor_choice(altitude, isa_offset, mach, power):
    inputs = BY_MACH.inputs_at(altitude, isa_offset, mach, power)
    values = np.r_[inputs[0], BY_MACH.solve(inputs).sensors[0]]
    readings = dict(zip(BY_MACH.spec.inputs + BY_MACH.spec.outputs, values, strict=True))
    solution = BY_PRESSURES.solve(np.array([[readings[name] for name in BY_PRESSURES.spec.inputs]]))
    assert solution.sensors[0] == pytest.approx(
        [readings[name] for name in BY_PRESSURES.spec.outputs], rel=1e-5, abs=1e-3
    )


def test_component_kinds_follow_the_cycle():
    assert make_engine().component_kinds == {
        "fan": "compressor",
        "lpc": "compressor",
        "hpc": "compressor",
        "hpt": "turbine",
        "lpt": "turbine",
    }


def test_inputs_use_declared_units():
    assert make_engine().inputs_at(3048, 10, 0, 1)[0] == pytest.approx(
        [10_000, 0, 5.188, 100 * (278.338 / 288.15) ** 0.5]
    )


def test_sensor_bounds_of_cruise_type_include_take_off():
    engine = Engine.from_spec(load_spec("three-shaft"))
    inputs = engine.inputs_at(0, 15, 0.2, 0.9)
    readings = dict(
        zip(
            engine.spec.inputs + engine.spec.outputs,
            np.r_[inputs[0], engine.solve(inputs).sensors[0]],
            strict=True,
        )
    )
    assert all(
        sensor.bounds[0] < readings[sensor.name] < sensor.bounds[1]
        for sensor in describe_expected_sensors(engine)
    )
