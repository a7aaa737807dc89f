"""Evaluate Stream Monitor on the PHM 2025 data set, using its commands.

python examples/phm2025/check.py DATA/phm2025 OUT [--only flights|snapshots] [--effort 1]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from scipy.ndimage import median_filter

EXAMPLE_DIRECTORY = Path(__file__).parent
SCRIPTS_DIRECTORY = Path(sys.executable).parent
VISIT_WINDOW_CYCLES = 100  # cycles on either side of a shop visit
OUTLIER_THRESHOLD = 8  # robust σ from a regression on the flight condition
MEDIAN_FILTER_ROWS = 25  # rows, about three flights: a persistent shift is not an outlier
READING_KEY = ["engine_id", "cycle", "phase"]


MAPPING_OPTIONS = [
    "--mapping",
    EXAMPLE_DIRECTORY / "flights.toml",
    "--mapping",
    EXAMPLE_DIRECTORY / "snapshots.toml",
]


def fit_bundle(files: list[Path], bundle_directory: Path, effort: float) -> None:
    if (bundle_directory / "manifest.json").exists():
        return
    start = time.perf_counter()
    command = [
        SCRIPTS_DIRECTORY / "stream-monitor-train",
        "fit",
        EXAMPLE_DIRECTORY / "engine.toml",
        "--history",
        *files,
    ]
    options = [*MAPPING_OPTIONS, "--out", bundle_directory, "--effort", str(effort)]
    subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
    print(f"Fitted {bundle_directory.name} in {time.perf_counter() - start:.0f} s")


def run_analyze(
    files: list[Path], bundle_directory: Path, output_directory: Path, *options: str
) -> dict[str, pl.DataFrame]:
    command = [
        SCRIPTS_DIRECTORY / "stream-monitor",
        "analyze",
        *files,
        "--engine-type",
        bundle_directory,
    ]
    subprocess.run(
        [*command, *MAPPING_OPTIONS, "--out", output_directory, *options],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return {
        path.stem: pl.read_ndjson(path, infer_schema_length=None)
        if path.stat().st_size
        else pl.DataFrame()
        for path in output_directory.glob("*.jsonl")
    }


def extract_efficiencies(assessments: pl.DataFrame) -> pl.DataFrame:
    """Return a column of efficiency deltas for each component."""
    health = assessments["health"].struct.unnest()
    return health.select(pl.col(name).struct["efficiency"].alias(name) for name in health.columns)


def find_largest_gains(rows: pl.DataFrame, assessments: pl.DataFrame, component: str) -> list[str]:
    """For each shop visit of `component`, return the component with the largest efficiency gain."""
    counter = pl.col(f"Cumulative_{component.upper()}_SVs")
    cycle, health = assessments["cycle"], extract_efficiencies(assessments)
    top_components = []
    for visit in rows.filter(counter.diff() > 0)["Cycles_Since_New"]:
        before = health.filter(
            cycle.is_between(visit - VISIT_WINDOW_CYCLES, visit, closed="left")
        ).median()
        after = health.filter(
            cycle.is_between(visit, visit + VISIT_WINDOW_CYCLES, closed="left")
        ).median()
        top_components.append(health.columns[np.argmax((after - before).row(0))])
    return top_components


def select_uncensored_rows(flights: pl.DataFrame) -> pl.DataFrame:
    """Return the rows that precede an HPT visit, with `since`, the cycles since the last one."""
    visits, cycle = pl.col("Cumulative_HPT_SVs"), pl.col("Cycles_Since_New")
    since = (cycle - cycle.min().over("ESN", visits)).alias("since")
    return flights.with_columns(since).filter(visits < visits.max().over("ESN"))


def compute_baseline_errors(
    train: pl.DataFrame, test: pl.DataFrame, columns: list[str]
) -> np.ndarray:
    """Return the errors on `test` of a linear regression on `columns`, without sensors."""
    train_features, test_features = (
        np.c_[rows.select(columns), np.ones(len(rows))] for rows in (train, test)
    )
    coefficients = np.linalg.lstsq(train_features, train["Cycles_to_HPT_SV"].to_numpy())[0]
    return test_features @ coefficients - test["Cycles_to_HPT_SV"].to_numpy()


def compute_life_errors(
    train: pl.DataFrame, test: pl.DataFrame, assessments: pl.DataFrame
) -> pl.DataFrame:
    train, test = select_uncensored_rows(train), select_uncensored_rows(test)
    errors = test.select(
        "ESN",
        "Cycles_to_HPT_SV",
        cycle="Cycles_Since_New",
        age=compute_baseline_errors(train, test, ["since"]),
        age_and_visits=compute_baseline_errors(train, test, ["since", "Cumulative_HPT_SVs"]),
    )
    lives = assessments.select("cycle", life=pl.col("rul").struct["median"]).drop_nulls()
    scored = errors.join(lives, on="cycle")
    return scored.select(
        "ESN", "age", "age_and_visits", model=pl.col("life") - pl.col("Cycles_to_HPT_SV")
    )


def check_flights(data_directory: Path, output_directory: Path, effort: float) -> None:
    """Leave-one-engine-out cross-validation on the three labelled engines."""
    flights = pl.read_csv(data_directory / "flights.csv.gz", infer_schema_length=None)
    top_components: dict[str, list[str]] = {"hpc": [], "hpt": []}
    errors = []
    for serial in flights["ESN"].unique().sort():
        fold_directory = output_directory / f"without-{serial}"
        fold_directory.mkdir(parents=True, exist_ok=True)
        train, test = flights.filter(pl.col("ESN") != serial), flights.filter(ESN=serial)
        train.write_csv(fold_directory / "flights-train.csv")
        test.write_csv(fold_directory / "flights-test.csv")
        fit_bundle([fold_directory / "flights-train.csv"], fold_directory / "bundle", effort)
        run = [fold_directory / "flights-test.csv"], fold_directory / "bundle"
        assessments_without_events = run_analyze(*run, fold_directory / "no-events", "--no-events")[
            "assessments"
        ]
        for component, names in top_components.items():
            names += find_largest_gains(test, assessments_without_events, component)
        errors.append(
            compute_life_errors(
                train, test, run_analyze(*run, fold_directory / "events")["assessments"]
            )
        )
    for component, names in top_components.items():
        print(f"Largest gain in {component} at {names.count(component)} of its {len(names)} visits")
    pooled = pl.concat(errors).cast({"ESN": str})
    pooled = pl.concat([pooled, pooled.with_columns(ESN=pl.lit("pooled"))])
    print("RMSE of cycles to the next HPT visit")
    print(
        pooled.group_by("ESN").agg(pl.all().pow(2).mean().sqrt().round(), rows=pl.len()).sort("ESN")
    )


def find_outlier_rows(rows: pl.DataFrame) -> np.ndarray:
    """Flag outliers independently of Stream Monitor, by robust regression on five predictors."""
    predictors = ["Altitude", "Mach", "TAT", "Fan_Speed", "VAFN"]
    x = rows.select(f"Sensed_{name}" for name in predictors).to_numpy()
    x = np.c_[(x - np.nanmedian(x, 0)) / np.nanstd(x, 0), np.ones(len(x))]
    terms = np.nan_to_num((x[:, :, None] * x[:, None]).reshape(len(x), -1))
    is_outlier = np.zeros(len(x), bool)
    for name in ("Pamb", "Pt2", "WFuel", "Core_Speed", "T25", "T3", "Ps3", "T45"):
        y = np.log(rows[f"Sensed_{name}"].to_numpy().clip(1e-9))
        is_finite = np.isfinite(y) & np.isfinite(x).all(1)
        is_inlier = is_finite & (np.abs(y - np.nanmedian(y)) < 2)
        for _ in range(8):
            error = np.nan_to_num(y - terms @ np.linalg.lstsq(terms[is_inlier], y[is_inlier])[0])
            error = np.abs(error - median_filter(error, MEDIAN_FILTER_ROWS, mode="mirror"))
            is_inlier = is_finite & (
                error < OUTLIER_THRESHOLD * 1.4826 * np.median(error[is_finite])
            )
        is_outlier |= is_finite & ~is_inlier
    return is_outlier


def check_snapshots(data_directory: Path, output_directory: Path, effort: float) -> None:
    """Two-fold cross-validation on the 16 snapshot files; both folds also train on the flights."""
    files = sorted((data_directory / "snapshots").glob("*.csv.gz"))
    filtered_directory, outlier_count = output_directory / "without-outliers", 0
    filtered_directory.mkdir(parents=True, exist_ok=True)
    for file in files:
        rows = pl.read_csv(file, infer_schema_length=None)
        is_outlier = find_outlier_rows(rows)
        rows.filter(~is_outlier).write_csv(filtered_directory / file.stem)
        outlier_count += is_outlier.sum()
    runs, clean_runs = [], []
    for fold, (train, test) in enumerate([(files[:8], files[8:]), (files[8:], files[:8])]):
        bundle_directory = output_directory / f"half-{fold}" / "bundle"
        fit_bundle([data_directory / "flights.csv.gz", *train], bundle_directory, effort)
        runs.append(run_analyze(test, bundle_directory, bundle_directory.with_name("all")))
        clean_runs.append(
            run_analyze(
                [filtered_directory / file.stem for file in test],
                bundle_directory,
                bundle_directory.with_name("filtered"),
            )
        )

    def concatenate_outputs(
        results: list[dict[str, pl.DataFrame]], name: str, columns: list[str]
    ) -> pl.DataFrame:
        tables = [run[name].select(columns) for run in results if len(run[name])]
        return (
            pl.concat(tables) if tables else pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
        )

    assessed, clean = (
        concatenate_outputs(results, "assessments", [*READING_KEY, "status", "health"])
        for results in (runs, clean_runs)
    )
    rejects, engines = (
        concatenate_outputs(runs, "rejects", ["reason"]),
        assessed["engine_id"].n_unique(),
    )
    print(f"{engines} engines, {len(assessed)} assessments, {len(rejects)} rejects")
    is_ok = (pl.col("status") == "ok") & pl.col("health").is_not_null()
    after_warm_up = assessed.filter(pl.col("status") != "warming_up")
    print(
        after_warm_up.group_by("phase")
        .agg(ok_percent=(100 * is_ok.mean()).round(1), rows=pl.len())
        .sort("phase")
    )
    faults, clean_faults = (
        concatenate_outputs(results, "alerts", ["id", "engine_id", "kind", "subject"])
        .filter(kind="fault")
        .unique()
        for results in (runs, clean_runs)
    )
    extra_faults = faults.join(clean_faults, ["engine_id", "subject"], "anti").drop("id")
    print(
        f"{outlier_count} outlier rows. Component alerts with them: {len(faults)}, "
        f"without: {len(clean_faults)}"
    )
    print(f"Engines and components that have an alert only with them: {extra_faults.n_unique()}")
    paired = assessed.filter(is_ok).join(clean.filter(is_ok), READING_KEY)
    shift = extract_efficiencies(paired) - extract_efficiencies(
        paired.select(health="health_right")
    )
    median_shifts = (
        shift.group_by(paired["engine_id"], paired["phase"])
        .median()
        .select(shift.columns)
        .to_numpy()
    )
    print(
        f"They move a phase's median efficiency by at most {np.abs(median_shifts).max():.3f} points"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="contains flights.csv.gz and snapshots/")
    parser.add_argument("out", type=Path, help="existing bundles in it are reused")
    parser.add_argument("--only", choices=["flights", "snapshots"])
    parser.add_argument("--effort", type=float, default=1.0)
    arguments = parser.parse_args()
    for part, check in (("flights", check_flights), ("snapshots", check_snapshots)):
        if arguments.only in (None, part):
            check(arguments.data, arguments.out, arguments.effort)
