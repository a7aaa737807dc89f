"""Inject faults into the daemon and Apache Kafka, and compare all outputs with `analyze`."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from stream_monitor.bundle.loader import list_shipped_types
from tests.chaos import faults
from tests.chaos.fault_injection import DEFECTS
from tests.chaos.trial import ChaosTrial, build_workload
from tests.kafka.cluster import KafkaCluster
from tests.kafka.processes import COMMAND

# For each --fault: its function, the broker count, and the number of concurrent trials.
FAULTS = {
    "kills": (faults.kill_worker_repeatedly, 1, 3),
    "replays": (faults.kill_worker_during_replays, 1, 3),
    "scaling": (faults.scale_workers, 1, 1),
    "broker_restart": (faults.restart_broker, 1, 1),
    "lost_leader": (faults.kill_partition_leader, 3, 1),
    "frozen_worker": (faults.suspend_worker, 1, 2),
    "refused_produce": (faults.reject_produce_requests, 1, 2),
}


def run_trial(fault, kafka, directory, workloads, program, seed):
    workload, start_time = workloads[seed % len(workloads)], time.monotonic()
    try:
        with ChaosTrial(kafka, directory, workload, seed, program) as trial:
            fault(trial)
            trial.verify_outputs()
        outcome = "ok"
    except Exception:
        outcome = f"FAILED\n{traceback.format_exc()}"
    size = f"{len(workload.assessments)} readings, {len(workload.alerts)} alerts"
    seconds = time.monotonic() - start_time
    print(f"{fault.__name__} seed {seed}, {size}, {seconds:.0f} s: {outcome}", flush=True)
    return outcome == "ok"


def run_trials(name, seeds, program):
    """Return the number of trials that passed. The logs are kept if any failed."""
    fault, broker_count, concurrency = FAULTS[name]
    directory = Path(tempfile.mkdtemp(prefix=f"chaos-{name}-"))
    with KafkaCluster(directory, broker_count) as kafka, ThreadPoolExecutor(concurrency) as pool:
        workloads = []
        for engine_type in list_shipped_types():
            (directory / engine_type).mkdir()
            workloads.append(build_workload(kafka, directory / engine_type, engine_type, seeds[0]))
        passed = sum(
            pool.map(partial(run_trial, fault, kafka, directory, workloads, program), seeds)
        )
    if passed == len(seeds):
        shutil.rmtree(directory)
    else:
        print(f"The logs are in {directory}")
    return passed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--fault", action="append", choices=FAULTS, help="default: all of them")
    parser.add_argument("--runs", type=int, default=10, help="of each; a run of kills has ten")
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument(
        "--inject-defect", choices=DEFECTS, help="break checkpointing, so that kills must fail"
    )
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.runs)
    program = [COMMAND]
    if options.inject_defect:
        program = [sys.executable, "-m", "tests.chaos.fault_injection", options.inject_defect]
    passed = {name: run_trials(name, seeds, program) for name in options.fault or FAULTS}
    for name, count in passed.items():
        print(f"{name:16} {count} of {len(seeds)} runs passed")
    sys.exit(any(count < len(seeds) for count in passed.values()))


main()
