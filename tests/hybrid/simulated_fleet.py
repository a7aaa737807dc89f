"""A simulated fleet whose engine differs from its engine file, with its ground truth."""

import numpy as np

from stream_monitor.messages import Event
from tests.engine.factories import TWO_SPOOL, make_engine
from training.engine.variation import list_design_parameters, perturb_design
from training.history import History

ENGINE_FILE_TEXT = TWO_SPOOL + 'oil = { measures = "channel", unit = "psi", low = 40 }\n'
NOISE = np.array([0.04, 4, 0.2, 0.01, 1, 0.3, 1.5])  # standard deviation of each output
ENGINE_COUNT, FLIGHT_COUNT, VISIT_CYCLE = 14, 150, 100


def make_true_engine():
    rng, engine = np.random.default_rng(4), make_engine(ENGINE_FILE_TEXT)
    parameters = list_design_parameters(engine.cycle.design)
    design = perturb_design(engine.cycle.design, parameters, rng.normal(0, 0.2, len(parameters)))
    return engine.with_design(design).vary_maps(rng)


def simulate_fleet(engine, seed=0, outlier_fraction=0.0):
    """Return the history, the true health and the mask of corrupted rows.

    Even-numbered engines wear in the HPC and odd-numbered ones in the HPT. Each has one shop visit.
    """
    rng = np.random.default_rng(seed)
    engine_index, cycle = np.divmod(np.arange(ENGINE_COUNT * FLIGHT_COUNT), FLIGHT_COUNT)
    low, high = [9000, -10, 0.74, 0.88], [11_500, 10, 0.8, 0.98]
    inputs = engine.inputs_at(*rng.uniform(low, high, (len(engine_index), 4)).T)
    wear = (cycle - 0.9 * VISIT_CYCLE * (cycle > VISIT_CYCLE)) / 50
    health = np.zeros((len(engine_index), len(engine.health_names)))
    for parity, (name, flow) in enumerate([("hpc", -1.5), ("hpt", 1.0)]):
        efficiency_column = engine.health_names.index(f"{name}.efficiency")
        health[:, efficiency_column : efficiency_column + 2] = np.outer(
            wear * (engine_index % 2 == parity), [-1, flow]
        )
    outputs = engine.solve(inputs, health).sensors
    outputs += NOISE * (
        rng.normal(size=outputs.shape) + rng.normal(size=(ENGINE_COUNT, len(NOISE)))[engine_index]
    )
    sensors = np.c_[inputs, outputs, rng.normal(60, 2, len(engine_index))]
    is_outlier = rng.random(len(engine_index)) < outlier_fraction
    sensors[is_outlier] *= rng.choice([1, 1, 0, 0.9, 1.15, 50, np.nan], sensors[is_outlier].shape)
    engine_ids = [f"{number:03}" for number in range(ENGINE_COUNT)]
    visits = [
        Event(
            engine_id=name,
            cycle=VISIT_CYCLE,
            event="shop_visit",
            components=(["hpc", "hpt"][number % 2],),
        )
        for number, name in enumerate(engine_ids)
    ]
    return (
        History(engine_ids, engine_index, cycle, [None] * len(engine_index), sensors, visits),
        health,
        is_outlier,
    )
