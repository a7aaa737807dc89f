"""Write an airline's files: python examples/airline/simulate.py OUT

OUT/history contains ten aircraft to fit on. OUT/current contains two more, in which one engine has
an HPT fault and another loses oil pressure. The design values and maps differ from engine.toml,
as those of real engines would, and every sensor has a bias.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from training.engine import Engine, load_spec
from training.engine.variation import list_design_parameters, perturb_design
from training.fleet.scenarios import LifeGenerator, add_fault
from training.fleet.simulator import Scenario
from training.hybrid.egt_margin import fit_egt_margin

REPORT_INTERVAL_CYCLES = 10  # cycles between the flights that are reported
FLIGHT_INTERVAL_HOURS = 4  # between flights
FAULT_ONSET_CYCLE = 901  # the cycle at which the two injected faults begin
# By report: the minimum and maximum altitude (m), ISA offset (K), Mach number and fan speed.
REPORT_CONDITIONS = {
    "04": ([0, -15, 0.22, 0.92], [1200, 20, 0.28, 1.0]),
    "01": ([9500, -10, 0.76, 0.9], [11_900, 12, 0.8, 0.99]),
}
# By sensor: the noise standard deviation, and the number of decimals.
SENSOR_PRECISION = {
    "N1": (0.03, 1),
    "N2": (0.05, 1),
    "FF": (6, 0),
    "T25": (0.6, 1),
    "P25": (0.04, 2),
    "T3": (1.2, 1),
    "P3": (0.4, 1),
    "EGT": (2, 0),
    "OIP": (1, 0),
}


def create_true_engine(rng: np.random.Generator) -> Engine:
    engine = Engine.from_spec(load_spec(Path(__file__).with_name("engine.toml")))
    parameters = [
        parameter
        for parameter in list_design_parameters(engine.cycle.design)
        if parameter.path[-1] != "speed"
    ]
    design = perturb_design(engine.cycle.design, parameters, rng.normal(0, 0.15, len(parameters)))
    return engine.with_design(design).vary_maps(rng)


def simulate_engine_columns(
    engine: Engine, scenario: Scenario, inputs: np.ndarray, rng: np.random.Generator
) -> pl.DataFrame:
    """`inputs` has two rows for each flight: take-off, then cruise."""
    health = scenario.health[: len(inputs) // 2].repeat(2, axis=0)
    cycles = scenario.cycles[: len(inputs) // 2].repeat(2)
    values = dict(zip(engine.spec.outputs, engine.solve(inputs, health).sensors.T, strict=True))
    oil_pressure_loss = 0.06 * (cycles - FAULT_ONSET_CYCLE).clip(0) * ("oil" in scenario.faults)
    values |= {"N1": inputs[:, engine.spec.inputs.index("N1")], "OIP": 65 - oil_pressure_loss}
    columns = {
        name: (values[name] + noise * rng.normal(rng.normal(), 1, len(cycles))).round(decimals)
        for name, (noise, decimals) in SENSOR_PRECISION.items()
    }
    columns_with_gaps = {
        name: np.where(rng.random(len(cycles)) < 0.002, np.nan, column)
        for name, column in columns.items()
    }
    return pl.DataFrame(
        {"ESN": scenario.engine_id, "ECYC": cycles} | columns_with_gaps, nan_to_null=True
    )


def simulate_aircraft_rows(
    engine: Engine,
    tail_number: str,
    pair: list[Scenario],
    flight_count: int,
    rng: np.random.Generator,
) -> pl.DataFrame:
    low, high = np.tile(
        np.array(list(REPORT_CONDITIONS.values())).swapaxes(0, 1), (1, flight_count, 1)
    )
    inputs = engine.inputs_at(*rng.uniform(low, high).T)
    hours = (
        FLIGHT_INTERVAL_HOURS * REPORT_INTERVAL_CYCLES * np.arange(flight_count)[:, None] + [0, 1]
    ).ravel()
    time = pl.Series((np.datetime64("2021-01-04T06") + hours).astype("datetime64[ms]"))
    altitude, mach, temperature, _ = inputs.T
    aircraft_columns = {
        "A/C": tail_number,
        "DATE": time.dt.strftime("%d%b%y"),
        "UTC": time.dt.strftime("%H%M"),
        "REPORT": list(REPORT_CONDITIONS) * flight_count,
        "ALT": altitude.round(),
        "MN": mach.round(3),
        "TAT": rng.normal(temperature, 0.2).round(1),
    }
    engine_frames = [
        simulate_engine_columns(engine, scenario, inputs, rng).select(
            pl.all().name.suffix(f"_{position}")
        )
        for position, scenario in enumerate(pair, 1)
    ]
    return pl.DataFrame(aircraft_columns).with_columns(*engine_frames[0], *engine_frames[1])


def write_fleet(
    directory: Path,
    engine: Engine,
    scenarios: list[Scenario],
    max_cycles: int,
    rng: np.random.Generator,
) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for pair in (scenarios[index : index + 2] for index in range(0, len(scenarios), 2)):
        tail_number = f"X-{pair[0].engine_id[-3:]}"
        flight_count = min(
            max_cycles // REPORT_INTERVAL_CYCLES, *(len(scenario.cycles) for scenario in pair)
        )
        rows = simulate_aircraft_rows(engine, tail_number, pair, flight_count, rng)
        rows.write_csv(directory / f"acars-{tail_number}.csv", null_value="XXXX")
    events = [
        (e.engine_id, e.cycle, e.event)
        for scenario in scenarios
        for e in scenario.events
        if e.cycle < max_cycles
    ]
    pl.DataFrame(events, ["engine_id", "cycle", "event"], orient="row").write_csv(
        directory / "events.csv"
    )


def main(output_directory: Path) -> None:
    rng = np.random.default_rng(1)
    engine = create_true_engine(rng)
    life_generator = LifeGenerator(engine, fit_egt_margin(engine))
    scenarios = [
        life_generator.generate_scenario(
            f"00{7101 + k}", rng, run_count=6, spacing=REPORT_INTERVAL_CYCLES
        )
        for k in range(24)
    ]
    write_fleet(output_directory / "history", engine, scenarios[:20], 8000, rng)
    scenarios[20] = add_fault(engine, scenarios[20], "hpt", 2.0, FAULT_ONSET_CYCLE)
    scenarios[23] = replace(scenarios[23], faults=["oil"])
    write_fleet(output_directory / "current", engine, scenarios[20:], 1500, rng)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
