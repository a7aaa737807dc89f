"""Bundles, and small histories with known lives that the shipped three-shaft net simulates."""

import shutil

import msgspec
import numpy as np

from stream_monitor.bundle.loader import load_bundle, load_unverified_bundle
from stream_monitor.messages import Event
from stream_monitor.pipeline.model import get_engine_model
from training.history import History

END_OF_RUN_EFFICIENCY = -2.5  # per cent, of the HPT
NOISE_SCALE = 0.3


def copy_bundle_without_life(directory):
    shipped = load_bundle("three-shaft")
    shutil.copytree(shipped.directory, directory, dirs_exist_ok=True)
    (directory / "life.onnx").unlink(missing_ok=True)
    return load_unverified_bundle(directory, msgspec.structs.replace(shipped.manifest, life=None))


def attach_life_model(bundle, life_fit):
    manifest = msgspec.structs.replace(bundle.manifest, life=life_fit.model)
    return load_unverified_bundle(bundle.directory, manifest)


def simulate_history(
    run_lengths,
    event="shop_visit",
    last_cycle=np.inf,
    reading_interval=10,
    wear_exponent=1.0,
    seed=0,
):
    """`run_lengths` has a list of cycle counts for each engine. Each run ends with `event`.

    In each run, HPT efficiency falls to `END_OF_RUN_EFFICIENCY`. Records stop at `last_cycle`.
    """
    model, rng = get_engine_model(load_bundle("three-shaft")), np.random.default_rng(seed)
    engine_ids = [f"E{index}" for index in range(len(run_lengths))]
    components = ("hpt",) if event == "shop_visit" else ()
    engine, cycle, life_fraction, events = [], [], [], []
    for index, (engine_id, lengths) in enumerate(zip(engine_ids, run_lengths, strict=True)):
        run_start = 0
        for length in lengths:
            ages = np.arange(length, 0, -reading_interval)[::-1]
            ages = ages[run_start + ages <= last_cycle]
            engine += [index] * len(ages)
            cycle += list(run_start + ages)
            life_fraction += list(ages / length)
            run_start += length
            if run_start <= last_cycle:
                events.append(
                    Event(engine_id=engine_id, cycle=run_start, event=event, components=components)
                )
    row_count = len(cycle)
    health = np.zeros((row_count, model.health_count))
    efficiency_index = 2 * model.manifest.components.index("hpt")
    health[:, efficiency_index] = END_OF_RUN_EFFICIENCY * np.array(life_fraction) ** wear_exponent
    inputs = np.tile(model.inputs.reference, (row_count, 1))
    outputs = model.predict_outputs(inputs, health)
    sensors = np.full((row_count, len(model.manifest.sensors)), np.nan)
    for group, values in ((model.inputs, inputs), (model.outputs, outputs)):
        noise = NOISE_SCALE * group.compute_noise_std(values) * rng.standard_normal(values.shape)
        sensors[:, group.columns] = values + noise
    return History(
        engine_ids, np.array(engine), np.array(cycle), [None] * row_count, sensors, events
    )
