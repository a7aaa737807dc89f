"""Compares the CPU time of the correction and diagnosis stages with reference algorithms."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from benchmarks.fleet import BenchmarkFleet
from benchmarks.result import BenchmarkResult
from stream_monitor.arrays import FloatArray
from stream_monitor.bundle.loader import Bundle, list_shipped_types, load_bundle
from stream_monitor.demo.fleet import add_sensor_noise, load_demo_data
from stream_monitor.numerics.least_squares import solve_regularized
from stream_monitor.pipeline import Monitor, compile_kernels
from stream_monitor.pipeline.correction import correct_unvalidated
from stream_monitor.pipeline.diagnosis.network import (
    SEVERITIES,
    SUDDEN,
    build_inference_tables,
    infer_posterior,
)
from stream_monitor.pipeline.model import EngineModel, get_engine_model
from stream_monitor.serialization.json_decoder import JsonDecoder
from stream_monitor.serialization.json_encoder import AssessmentEncoder
from training.diagnosis.reference import PgmpyReference
from training.engine import Engine, load_spec

REPEAT_COUNT, BATCH_SIZE, POINT_COUNT = 5, 2000, 2000
DIFFERENCE_STEP = 0.1  # per cent, for finite differences
TOLERANCE, MAX_ITERATIONS = 0.01, 20

ForwardModel = Callable[[FloatArray, FloatArray], FloatArray]


def run_benchmarks() -> list[BenchmarkResult]:
    torch.set_num_threads(1)
    return [row for name in list_shipped_types() for row in _measure_bundle(load_bundle(name))]


def _measure_bundle(bundle: Bundle) -> Iterator[BenchmarkResult]:
    compile_kernels(bundle)
    name, model, rng = bundle.engine_type, get_engine_model(bundle), np.random.default_rng(0)
    costs = [_time_stages(bundle) for _ in range(REPEAT_COUNT)]
    for stage in costs[0]:
        yield BenchmarkResult(f"{name}: {stage}", "µs", [1e6 * cost[stage] for cost in costs])

    health = rng.multivariate_normal(
        np.zeros(model.health_count), bundle.manifest.correction.health_prior, POINT_COUNT
    )
    table = rng.choice(load_demo_data(bundle)[-1], POINT_COUNT)
    table[:, model.outputs.columns] = model.predict_outputs(
        model.inputs.select_columns(table), health
    )
    table = add_sensor_noise(bundle.manifest.sensors, table, rng)
    stage_seconds = [
        _time_call(lambda: _estimate_health(model, table)) / POINT_COUNT
        for _ in range(REPEAT_COUNT)
    ]
    newton_seconds = _time_newton_method(model, rng)
    yield BenchmarkResult(
        f"{name}: correct, against Newton's method on the cycle",
        "×",
        np.divide(newton_seconds, stage_seconds),
        "1,000",
    )
    errors = (
        np.sqrt(np.mean((estimate - health) ** 2))
        for estimate in (
            _estimate_health(model, table),
            _solve_gauss_newton(model, model.predict_outputs, table),
        )
    )
    yield BenchmarkResult(
        f"{name}: its error above a converged inversion's",
        "%",
        [100 * (next(errors) / next(errors) - 1)],
        "5",
    )

    network = bundle.manifest.network
    covariance = np.array(network.noise)
    shift = 2 * np.array(network.causes[2].signature) + rng.multivariate_normal(
        0 * covariance[0], covariance
    )
    reference = PgmpyReference(network, network.sudden, shift, covariance)
    pgmpy = [
        _time_call(lambda: reference.query_probability("hpc")) for _ in range(REPEAT_COUNT + 1)
    ][1:]
    yield BenchmarkResult(
        f"{name}: diagnose, against one pgmpy query",
        "×",
        np.divide(pgmpy, [cost["diagnose"] for cost in costs]),
        "300",
    )
    net, posterior = (
        build_inference_tables(network, reference.fault_names),
        np.empty((len(reference.fault_names), len(SEVERITIES))),
    )

    def run_inferences() -> None:
        for _ in range(100):
            infer_posterior(net, SUDDEN, shift, covariance.copy(), posterior)

    run_inferences()

    def query_all_faults() -> None:
        uncached = PgmpyReference(network, network.sudden, shift, covariance)
        for fault in uncached.fault_names:
            uncached.query_probability(fault)

    full_inference_seconds = [_time_call(query_all_faults) for _ in range(REPEAT_COUNT)]
    yield BenchmarkResult(
        f"{name}: a whole inference, against scipy and pgmpy",
        "×",
        [100 * seconds / _time_call(run_inferences) for seconds in full_inference_seconds],
    )


def _estimate_health(model: EngineModel, table: FloatArray) -> FloatArray:
    """Estimate health as the later stages do, from the residual without the net's curvature."""
    corrected = correct_unvalidated(model, table)
    used = np.isfinite(corrected.residual)
    return solve_regularized(
        corrected.influence, corrected.residual, used, model.health_prior_factor
    )


def _time_call(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def _time_stages(bundle: Bundle) -> dict[str, float]:
    """Return each stage's CPU seconds per reading, over 500 engines' first 100 flights."""
    values = [value for _, value in BenchmarkFleet(bundle.engine_type, 500).generate_records(100)]
    monitor, decoder, cpu_seconds = (
        Monitor(bundle),
        JsonDecoder(bundle.manifest.sensors),
        Counter[str](),
    )
    encoder = AssessmentEncoder(bundle)

    @contextmanager
    def time_stage(stage: str) -> Iterator[None]:
        start = time.process_time()
        yield
        cpu_seconds[stage] += time.process_time() - start

    for start in range(0, len(values), BATCH_SIZE):
        with time_stage("decode"):
            batch = decoder.decode_messages(values[start : start + BATCH_SIZE]).batch
        results = monitor.process_batch(batch, timer=time_stage)
        with time_stage("encode"):
            encoder.encode_table(results.assessments)
    return {stage: seconds / len(values) for stage, seconds in cpu_seconds.items()}


def _time_newton_method(model: EngineModel, rng: np.random.Generator) -> list[float]:
    """Return the CPU seconds to fit the thermodynamic model to each of several of its readings."""
    engine = Engine.from_spec(load_spec(model.manifest.engine_type))

    def solve_cycle(inputs: FloatArray, health: FloatArray) -> FloatArray:
        return engine.solve(inputs, health).sensors

    table = np.array([[sensor.reference for sensor in model.manifest.sensors]] * REPEAT_COUNT)
    health = rng.normal(0, 0.5, (REPEAT_COUNT, model.health_count))
    table[:, model.outputs.columns] = solve_cycle(model.inputs.select_columns(table), health)
    return [
        _time_call(lambda row=row: _solve_gauss_newton(model, solve_cycle, row[None]))
        for row in table
    ]


def _solve_gauss_newton(model: EngineModel, forward: ForwardModel, table: FloatArray) -> FloatArray:
    """Solve the stage's regularized problem, recomputing the Jacobian in each iteration."""
    point, health_count = model.linearize(model.inputs.select_columns(table)), model.health_count
    health, influence = np.zeros((len(table), health_count)), point.influence.copy()
    for _ in range(MAX_ITERATIONS):
        perturbed_health = (
            health[:, None] + DIFFERENCE_STEP * np.eye(health_count + 1)[:, 1:]
        ).reshape(-1, health_count)
        outputs = forward(point.inputs.repeat(health_count + 1, axis=0), perturbed_health).reshape(
            len(table), health_count + 1, -1
        )
        jacobian = (outputs[:, 1:] - outputs[:, :1]) / (DIFFERENCE_STEP * point.noise[:, None])
        influence[:, :, :health_count] = jacobian.transpose(0, 2, 1)
        residual = (model.outputs.select_columns(table) - outputs[:, 0]) / point.noise + np.einsum(
            "nk,nkj->nj", health, jacobian
        )
        health, previous_health = (
            solve_regularized(
                influence, residual, np.ones_like(residual), model.health_prior_factor
            ),
            health,
        )
        if np.abs(health - previous_health).max() < TOLERANCE:
            break
    return health
