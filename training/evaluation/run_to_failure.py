"""Score alerts and diagnoses on the C-MAPSS training engines, which run to failure."""

import numpy as np

from stream_monitor.arrays import BoolArray
from stream_monitor.bundle.loader import Bundle
from training.evaluation.backtest import build_alert_intervals
from training.history import History
from training.replay import replay_history

HEALTHY_CYCLES = 20  # an engine counts as healthy up to this cycle
MIN_LEAD_CYCLES = 10  # a life alert must be open from this many cycles before the failure
MAX_LEAD_CYCLES = 80  # one that opens earlier is premature
# FD003 has no fault labels. A rise of P30 above this, in psi over a life, labels a fan fault. The
# labels are used only for scoring.
FAN_FAULT_P30_RISE = 3.0
P30_WINDOW = 10  # readings averaged at each end of a life

HPC_ACCURACY_KEY = "hpc named at the end in FD001 and FD002, %"
FAN_OR_HPC_ACCURACY_KEY = "fan told from hpc at the end in FD003, %"


def evaluate_run_to_failure(bundle: Bundle, history: History) -> dict[str, float]:
    replay = replay_history(bundle, history)
    failure_cycles = history.cycle[history.get_last_rows()]
    intervals = build_alert_intervals(replay.alerts, history.engine_ids)
    life_intervals = [interval for interval in intervals if interval.kind == "rul"]
    alerted_in_time, closed_early, first_lead_times = set(), set(), dict[int, int]()
    for engine, _, opened_cycle, closed_cycle in life_intervals:
        failure_cycle = failure_cycles[engine]
        deadline = failure_cycle - MIN_LEAD_CYCLES
        first_lead_times.setdefault(engine, failure_cycle - opened_cycle)
        if opened_cycle <= deadline < closed_cycle:
            alerted_in_time.add(engine)
        if deadline < closed_cycle < failure_cycle:
            closed_early.add(engine)
    lead_times = np.array(
        [first_lead_times.get(engine, np.inf) for engine in range(len(failure_cycles))]
    )

    faults = np.array([diagnosis and diagnosis.fault for diagnosis in replay.final_diagnoses])
    subsets = np.array([engine_id.partition("-")[0] for engine_id in history.engine_ids])
    expected_faults = np.where(_label_fan_faults(bundle, history), "fan", "hpc")
    warm_up_cycles = replay.cycle[np.array(replay.status) == "warming_up"]
    return {
        "engines": len(failure_cycles),
        f"with any alert in the first {HEALTHY_CYCLES} cycles": len(
            {alert.engine_id for alert in replay.alerts if alert.cycle <= HEALTHY_CYCLES}
        ),
        "last cycle of warming up": int(warm_up_cycles.max(initial=0)),
        f"with a life alert open from {MIN_LEAD_CYCLES} cycles before failure": len(
            alerted_in_time - closed_early
        ),
        f"first opened with at most {MAX_LEAD_CYCLES} cycles left, %": _compute_percentage(
            lead_times <= MAX_LEAD_CYCLES
        ),
        "median cycles left when it first opened": float(np.median(lead_times)),
        "life alerts that opened again": len(life_intervals) - len(first_lead_times),
        HPC_ACCURACY_KEY: _compute_percentage(
            faults[np.isin(subsets, ("FD001", "FD002"))] == "hpc"
        ),
        FAN_OR_HPC_ACCURACY_KEY: _compute_percentage(
            (faults == expected_faults)[subsets == "FD003"]
        ),
    }


def _label_fan_faults(bundle: Bundle, history: History) -> BoolArray:
    """Return an (engines,) mask of those whose P30 rises by more than `FAN_FAULT_P30_RISE`."""
    column = [sensor.name for sensor in bundle.manifest.sensors].index("P30")
    engine_pressures = np.split(history.sensors[:, column], history.get_last_rows()[:-1] + 1)
    rises = [p30[-P30_WINDOW:].mean() - p30[:P30_WINDOW].mean() for p30 in engine_pressures]
    return np.array(rises) > FAN_FAULT_P30_RISE


def _compute_percentage(mask: BoolArray) -> float:
    return round(100 * float(mask.mean()), 1)
