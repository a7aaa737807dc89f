"""Measures the time to build and to open report.html, and to scrape a worker's metrics."""

import asyncio
import random
import shutil
import tempfile
import time
from itertools import pairwise, product
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.result import BenchmarkResult
from stream_monitor.bundle.loader import Bundle, load_bundle
from stream_monitor.messages import Assessment, ComponentHealth, Diagnosis, Life
from stream_monitor.pipeline.state.summary import LatestEngineValues
from stream_monitor.report import Report
from stream_monitor.streaming.metrics import WorkerMetrics

REPEAT_COUNT = 3
FLEET_SIZES = ((1, 1_000_000), (1000, 1000), (100_000, 10))  # (engine_count, flight_count)
BATCH_SIZE = 5000
SCRAPED_ENGINE_COUNT = 10_000
LIFE = Life(120, 90, 160, 110)


def _generate_assessments(bundle: Bundle) -> list[Assessment]:
    """Return a batch in which every plotted value is present, and varies."""
    manifest, sample_normal = bundle.manifest, random.Random(0).gauss
    sensors = [sensor.name for sensor in manifest.sensors if sensor.role != "input"]
    healthy = Diagnosis(None, "N", 0.99, [], {})
    return [
        Assessment(
            *("", bundle.engine_type, "", 0, bundle.version, "ok", {}),
            deltas={name: sample_normal() for name in sensors},
            health={
                name: ComponentHealth(sample_normal(), sample_normal())
                for name in manifest.components
            },
            diagnosis=healthy,
            rul=LIFE,
            egt_margin=sample_normal(50),
        )
        for _ in range(BATCH_SIZE)
    ]


def _time_report_build(bundle: Bundle, engine_count: int, flight_count: int, path: Path) -> float:
    """Return the CPU microseconds per assessment to add it to a report and write `path`."""
    report, batch, cpu_seconds = Report([bundle.manifest]), _generate_assessments(bundle), 0.0
    keys = product(map(str, range(engine_count)), range(flight_count))
    for _ in range(engine_count * flight_count // BATCH_SIZE):
        for assessment in batch:
            assessment.engine_id, assessment.cycle = next(keys)
        start = time.process_time()
        report.add_messages(bundle.engine_type, batch)
        cpu_seconds += time.process_time() - start
    start = time.process_time()
    report.write_html(path)
    return 1e6 * (cpu_seconds + time.process_time() - start) / (engine_count * flight_count)


def _time_page_load(chromium: str, path: Path) -> float:
    """Return the seconds until a new browser shows the fleet table."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("table.fleet")
        return time.perf_counter() - start


async def _time_scrape(bundle: Bundle) -> tuple[float, float]:
    """Return the duration of a scrape and the longest event loop stall, in seconds."""
    fleet = [
        LatestEngineValues(str(n), 1, 1e9, LIFE, 50.0, []) for n in range(SCRAPED_ENGINE_COUNT)
    ]
    metrics = WorkerMetrics()
    metrics.add_engine_type(bundle).register_partition(0, lambda: fleet)
    tick_times = [time.perf_counter()]
    scrape = asyncio.create_task(metrics.render_metrics())
    while not scrape.done():
        await asyncio.sleep(0.001)
        tick_times.append(time.perf_counter())
    return tick_times[-1] - tick_times[0], max(
        after - before for before, after in pairwise(tick_times)
    )


def run_benchmarks() -> list[BenchmarkResult]:
    bundle, repeats = load_bundle("cmapss"), range(REPEAT_COUNT)
    scrapes, stalls = zip(*(asyncio.run(_time_scrape(bundle)) for _ in repeats), strict=True)
    results = [
        BenchmarkResult(f"A scrape of {SCRAPED_ENGINE_COUNT:,} engines", "s", scrapes, "under 1"),
        BenchmarkResult("The agents' longest wait in it", "s", stalls),
    ]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "report.html"
        for engine_count, flight_count in FLEET_SIZES:
            label = f"report.html, {engine_count:,} × {flight_count:,} flights"
            costs = [_time_report_build(bundle, engine_count, flight_count, path) for _ in repeats]
            results.append(BenchmarkResult(f"{label}: CPU for each assessment", "µs", costs))
            results.append(BenchmarkResult(f"{label}: size", "MB", [path.stat().st_size / 1e6]))
            if chromium := shutil.which("chromium"):
                seconds = [_time_page_load(chromium, path) for _ in repeats]
                results.append(
                    BenchmarkResult(
                        f"{label}: opening", "s", seconds, "3" if engine_count == 1000 else ""
                    )
                )
    return results
