"""Build a bundle from an engine file and, optionally, a fleet's history."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from rich.console import Console

from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle, load_unverified_bundle, write_manifest
from stream_monitor.bundle.manifest import Exhaust, Manifest, Network, Prior
from stream_monitor.pipeline.model import EngineModel
from stream_monitor.units import get_unit_conversion
from training.diagnosis.findings import learn_from_removals
from training.diagnosis.fit import fit_network
from training.diagnosis.isolation import build_isolation_report
from training.diagnosis.noise import estimate_fleet_std, fit_initial_correction
from training.engine import Engine, tune_engine
from training.engine.spec import Spec
from training.engine.tuning import find_secondary_phases
from training.fleet.demo import write_demo_lives
from training.fleet.simulator import SIMULATED_SOURCE, FleetSimulator
from training.fuel import fit_fuel_sensitivities
from training.history import History
from training.hybrid import HybridModel, TrainingOptions, train_hybrid
from training.margin import calibrate_margin, validate_margin_definition
from training.model_card import write_model_card
from training.prognosis.fit import LifeFit, fit_life, fit_margin_life
from training.simulated_fleet import READING_INTERVALS, build_simulators, simulate_lives

# Both counts are for an effort of 1.
MAP_VARIANT_COUNT = 24
SIMULATED_LIFE_COUNT = 720

# Fitting the network needs an `EngineModel`, whose manifest must already have a network.
_PLACEHOLDER_PRIOR = Prior(healthy=1, unexplained=0, single=[], pair=[])
_PLACEHOLDER_NETWORK = Network(
    causes=[],
    modes=[],
    pairs=[],
    sudden=_PLACEHOLDER_PRIOR,
    gradual=_PLACEHOLDER_PRIOR,
    noise=[],
    model_error_covariance=[],
    signature_relative_error=0,
    wear_covariance=[],
    drift_time_constant=1,
    power_gain=[],
)


def fit_bundle(
    spec: Spec,
    history: History | None,
    seed: int,
    directory: Path,
    options: TrainingOptions | None = None,
) -> Bundle:
    """Tune the cycle, train the hybrid net, then fit the Bayesian network and the life model."""
    options = options or TrainingOptions()
    engine, primary_history = Engine.from_spec(spec), None
    if history:
        validate_margin_definition(spec, history)
        with Console(stderr=True).status("Tuning the cycle"):
            secondary_phases = find_secondary_phases(spec, history)
            is_primary = np.array([phase not in secondary_phases for phase in history.phase])
            primary_history = history.select_rows(is_primary)
            engine = tune_engine(spec, primary_history)
    hybrid = train_hybrid(engine.with_fitted_start(), primary_history, seed, directory, options)
    return _complete_bundle(hybrid, history, primary_history, seed, directory, options)


def _complete_bundle(
    hybrid: HybridModel,
    history: History | None,
    primary_history: History | None,
    seed: int,
    directory: Path,
    options: TrainingOptions,
) -> Bundle:
    """Fit and write the parts that follow the hybrid net, whose ONNX files are in `directory`.

    `primary_history` is the part of `history` that the net was fused with.
    """
    rng, spec = np.random.default_rng(seed), hybrid.engine.spec
    (directory / "life.onnx").unlink(missing_ok=True)
    simulator_count = options.scale_count(MAP_VARIANT_COUNT, 4)
    simulators = build_simulators(hybrid, simulator_count, history is not None, rng)
    life_count = options.scale_count(SIMULATED_LIFE_COUNT, len(READING_INTERVALS))
    training_history = history or simulate_lives(simulators, hybrid.egt, life_count, rng)
    with Console(stderr=True).status("Fitting the Bayesian network"):
        manifest = _fit_manifest(
            hybrid, simulators, primary_history or training_history, directory, rng
        )
        write_demo_lives(directory, simulators[0], hybrid.egt, primary_history, hybrid.health, rng)
    margin_report = {}
    if history and manifest.egt:
        model = EngineModel(load_unverified_bundle(directory, manifest))
        calibration = calibrate_margin(model, manifest.egt, hybrid.engine, history)
        manifest = msgspec.structs.replace(manifest, egt=calibration.definition)
        margin_report = {"EGT margin": calibration.report}
    life = LifeFit(no_life_reason="no remaining life: there is neither a history nor an EGT limit")
    unverified_bundle = load_unverified_bundle(directory, manifest)
    if history:
        life = fit_life(unverified_bundle, history, spec.life, seed, options.effort)
    elif spec.egt:
        # Other maps offset the published margin from the simulator's, so they are not used here.
        lives = simulate_lives(simulators[:1], hybrid.egt, life_count, rng)
        life = fit_margin_life(unverified_bundle, lives, spec.life, seed)
    trained_on: dict[str, Any] = {
        "data": {
            "source": "a fleet's history" if history else SIMULATED_SOURCE,
            "engines": len(training_history.engine_ids),
            "readings": len(training_history),
            "seed": seed,
            "effort": options.effort,
        },
        "engine model": hybrid.report,
        **margin_report,
        "fault isolation": build_isolation_report(manifest),
        "life": life.report or life.no_life_reason,
    }
    manifest = msgspec.structs.replace(
        manifest, life=life.model, no_life_reason=life.no_life_reason, trained_on=trained_on
    )
    inputs = hybrid.engine.sample_inputs(3, rng)
    health = rng.normal(0, 0.5, (3, len(hybrid.engine.health_names)))
    test_inputs = {
        "hybrid.onnx": {"inputs": inputs, "health": health},
        "influence.onnx": {"inputs": inputs},
    }
    bundle = write_manifest(directory, manifest, test_inputs | life.test_inputs)
    write_model_card(bundle)
    return bundle


def _fit_manifest(
    hybrid: HybridModel,
    simulators: Sequence[FleetSimulator],
    history: History,
    directory: Path,
    rng: np.random.Generator,
) -> Manifest:
    """Return a manifest with the correction parameters and the network, but no life model."""
    spec = hybrid.engine.spec
    manifest = Manifest(
        engine_type=spec.name,
        description=spec.description,
        sensors=hybrid.sensors,
        components=hybrid.components,
        component_kinds=hybrid.component_kinds,
        leaks=hybrid.leaks,
        exhaust=_find_exhaust_sensor(hybrid.engine),
        egt=hybrid.egt,
        correction=fit_initial_correction(simulators[0], hybrid.health_prior, rng),
        network=_PLACEHOLDER_NETWORK,
    )
    model = EngineModel(load_unverified_bundle(directory, manifest))
    correction = msgspec.structs.replace(
        manifest.correction, fleet_std=estimate_fleet_std(model, history).tolist()
    )
    fleet_wear = None
    if hybrid.wear_separable and hybrid.health is not None:
        fleet_wear = _find_largest_health_changes(history, hybrid.health)
    network = fit_network(model, simulators, history, fleet_wear, rng)
    if hybrid.health is not None:  # the history is a real fleet's
        retire_is_failure = spec.life is not None and spec.life.event == "failure"
        network = learn_from_removals(model, hybrid.engine, network, history, retire_is_failure)
    return msgspec.structs.replace(
        manifest,
        correction=correction,
        network=network,
        fuel_sensitivities=fit_fuel_sensitivities(model, hybrid.engine),
    )


def _find_largest_health_changes(history: History, health: FloatArray) -> FloatArray:
    """Return (engines, health): each engine's largest change from its first finite `health` row."""
    largest_changes = []
    for engine_index in range(len(history.engine_ids)):
        engine_health = health[history.get_engine_rows(engine_index)]
        engine_health = engine_health[np.isfinite(engine_health).all(axis=1)]
        if len(engine_health):
            changes = engine_health - engine_health[0]
            largest_changes.append(changes[np.linalg.norm(changes, axis=1).argmax()])
    return np.array(largest_changes)


def _find_exhaust_sensor(engine: Engine) -> Exhaust | None:
    """Return the sensor that [egt] names or, by default, the last turbine temperature sensor."""
    spec = engine.spec
    turbine_sensors = [
        name
        for turbine in engine.cycle.design.turbines
        for name in spec.outputs
        if spec.sensors[name].measures == f"{turbine}.temperature"
    ]
    if not spec.egt and not turbine_sensors:
        return None
    name = spec.egt.sensor if spec.egt else turbine_sensors[-1]
    conversion = get_unit_conversion("K", spec.sensors[name].unit)
    return Exhaust(name, conversion.scale * spec.sensors[name].scale) if conversion else None
