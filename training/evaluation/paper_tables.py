"""Reproduce the fleet paper's Tables 6 to 11 and its sensor selection, for all four classifiers."""

import tomllib
from collections import defaultdict
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from stream_monitor.arrays import BoolArray
from stream_monitor.bundle.loader import Bundle
from stream_monitor.pipeline.model import get_engine_model
from training.diagnosis.isolation import build_isolation_report, compute_cosine_similarities
from training.engine import Engine
from training.evaluation.bayes_limit import (
    compute_bayes_limit,
    compute_influence_table,
    read_influence_table,
)
from training.evaluation.paper_methods import (
    ALARM_CLASSES,
    SENSOR_SETS,
    Alarms,
    SnapshotClassifiers,
)
from training.evaluation.streams import compute_calibration_error
from training.fleet.faults import get_fault_name, is_leak
from training.fleet.paper import CASES, TABLE_4, Snapshots, list_training_faults, simulate_snapshots
from training.fleet.simulator import FleetSimulator, make_thermodynamic_model

PUBLISHED_TABLES = tomllib.loads(Path(__file__).with_name("paper_figures.toml").read_text())
NOISE_SCALES = {"3σ": 1 / 3, "1σ": 1.0}  # the two interpretations of Table 5
TRAINING_UNIT_COUNT = 100
TEST_UNIT_COUNT = 500  # the paper uses 100; more only reduces the sampling error
CORRELATION_THRESHOLD = 0.9


def evaluate_paper_protocol(
    bundle: Bundle, engine: Engine, seed: int, effort: float, influence_path: Path | None
) -> dict[str, Any]:
    """`influence_path` is another model's influence table, for a second Bayes limit."""
    rng, sensors = np.random.default_rng([seed, 2]), bundle.manifest.sensors
    simulator = FleetSimulator(engine, sensors, make_thermodynamic_model(engine))
    splits = (list_training_faults(), TRAINING_UNIT_COUNT), (TABLE_4, TEST_UNIT_COUNT)
    datasets = {
        case: [
            simulate_snapshots(simulator, case, faults, max(round(effort * unit_count), 5), rng)
            for faults, unit_count in splits
        ]
        for case in CASES
    }
    influence = compute_influence_table(engine)
    influence_tables = {"Bayes limit": influence}
    if influence_path:
        influence_tables[f"limit on {influence_path.name}"] = read_influence_table(influence_path)

    summary: dict[str, Any] = {}
    sections: dict[str, Any] = defaultdict(dict)
    tasks = list(product(NOISE_SCALES, CASES, SENSOR_SETS))
    for noise_name, case, set_name in track(tasks, "Tables", console=Console(stderr=True)):
        noise_scale, sensor_set = NOISE_SCALES[noise_name], SENSOR_SETS[set_name]
        is_first_case = case == CASES[0]
        training, test = (split.add_noise(sensors, noise_scale, rng) for split in datasets[case])
        classifiers = SnapshotClassifiers(get_engine_model(bundle), engine.health_names, sensor_set)
        bundle_alarms, probabilities = classifiers.classify_with_bundle(test, noise_scale)
        predictions = {
            "network only": classifiers.classify_with_network(training, test),
            "adaptive model only": classifiers.classify_with_adaptation(test),
            "hybrid": classifiers.classify_with_hybrid(training, test),
            "ours": bundle_alarms,
        }
        classification = _score_classification(test, predictions)
        means = classification.mean().round(1).to_dict()
        if is_first_case:
            for title, table in influence_tables.items():
                limit = compute_bayes_limit(
                    engine, table, sensors, sensor_set.missing_sensors, noise_scale, rng
                )
                means[title] = round(limit, 1)
        is_isolated = _check_isolation(test, bundle_alarms)
        means["our calibration error"] = round(
            compute_calibration_error(probabilities, is_isolated), 3
        )
        summary[f"{noise_name}, {case}, {set_name}"] = means

        if sensor_set.missing_sensors:
            tables = {f"Table {10 if is_first_case else 11}, {set_name}": classification}
        else:
            tables = {
                f"Table {6 if is_first_case else 8}": classification,
                f"Table {7 if is_first_case else 9}": _score_isolation(test, predictions),
            }
        section = sections[f"tables with the noise read as {noise_name}"]
        for title, table in tables.items():
            section[title] = _add_published_columns(title, table)
    return {
        "mean of the 18 rows": summary,
        **sections,
        "sensor selection": _build_sensor_selection_report(bundle, influence, engine),
    }


def _list_expected_alarms(test: Snapshots) -> list[Alarms]:
    by_fault = [
        frozenset(
            [(get_fault_name(fault.site), fault.level)] if fault.level in ALARM_CLASSES else []
        )
        for fault in test.faults
    ]
    return [by_fault[index] for index in test.fault_index]


def _check_classification(test: Snapshots, predicted: list[Alarms]) -> BoolArray:
    """True where the component and its class are correct, and there is no other alarm."""
    pairs = zip(predicted, _list_expected_alarms(test), strict=True)
    return np.array([actual == expected for actual, expected in pairs])


def _check_isolation(test: Snapshots, predicted: list[Alarms]) -> BoolArray:
    """True where the component is correct in either class, and there is no other alarm."""
    pairs = zip(predicted, _list_expected_alarms(test), strict=True)
    return np.array([dict(actual).keys() == dict(expected).keys() for actual, expected in pairs])


def _score_classification(test: Snapshots, predictions: dict[str, list[Alarms]]) -> pd.DataFrame:
    """Return each method's (column) accuracy in per cent, for the paper's 18 rows."""
    row_names = [
        f"{get_fault_name(fault.site)} "
        + (fault.level if fault.level in ALARM_CLASSES or is_leak(fault.site) else "N/VL")
        for fault in test.faults
    ]
    is_correct = pd.DataFrame(
        {method: _check_classification(test, alarms) for method, alarms in predictions.items()}
    )
    return 100 * is_correct.groupby(np.array(row_names)[test.fault_index], sort=False).mean()


def _score_isolation(test: Snapshots, predictions: dict[str, list[Alarms]]) -> pd.DataFrame:
    """Return each method's (column) accuracy in per cent, for each site's L and M faults."""
    row_names = [
        get_fault_name(fault.site) if fault.level in ALARM_CLASSES else None
        for fault in test.faults
    ]
    is_correct = pd.DataFrame(
        {method: _check_isolation(test, alarms) for method, alarms in predictions.items()}
    )
    return 100 * is_correct.groupby(np.array(row_names)[test.fault_index], sort=False).mean()


def _add_published_columns(title: str, measured: pd.DataFrame) -> dict[Any, Any]:
    """Return the rows of `measured`, with the paper's column after each method that it reports."""
    columns = {}
    for method in measured:
        columns[method] = measured[method].round(1)
        if published := PUBLISHED_TABLES[title].get(method):
            columns[f"paper's {method}"] = pd.Series(published, measured.index[: len(published)])
    return pd.DataFrame(columns).replace(np.nan, None).to_dict("index")


def _build_sensor_selection_report(
    bundle: Bundle, influence: pd.DataFrame, engine: Engine
) -> dict[str, Any]:
    """The paper's section 2.2: the influence matrix, and its correlated rows and columns."""
    influence = influence.loc[engine.health_names]
    report: dict[str, Any] = {"influence matrix, per cent": influence.round(2).to_dict("index")}
    for name, sensor_set in SENSOR_SETS.items():
        table = influence.drop(columns=list(sensor_set.missing_sensors))
        report[name] = {
            f"sensors correlated beyond {CORRELATION_THRESHOLD}": _list_correlated_rows(table.T),
            f"health values correlated beyond {CORRELATION_THRESHOLD}": _list_correlated_rows(
                table
            ),
            "faults": build_isolation_report(bundle.manifest, sensor_set.missing_sensors),
        }
    return report


def _list_correlated_rows(table: pd.DataFrame) -> list[str]:
    cosines = compute_cosine_similarities(table.to_numpy())
    return [
        f"{table.index[i]} and {table.index[j]} ({cosines[i, j]:.2f})"
        for i, j in combinations(range(len(table)), 2)
        if abs(cosines[i, j]) > CORRELATION_THRESHOLD
    ]
