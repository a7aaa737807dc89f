"""A short run of the fault suite; `make chaos` is the long one."""

import sys

import pytest

from tests.chaos import faults
from tests.chaos.trial import ChaosTrial, build_workload


@pytest.fixture(scope="module")
def workload(kafka, tmp_path_factory):
    return build_workload(kafka, tmp_path_factory.mktemp("workload"), "three-shaft", seed=0)


@pytest.mark.parametrize(
    "fault",
    [
        lambda trial: faults.kill_worker_repeatedly(trial, count=2),
        lambda trial: faults.kill_worker_during_replays(trial, count=2),
        faults.suspend_worker,
        faults.reject_produce_requests,
    ],
    ids=["kills", "replays", "frozen_worker", "refused_produce"],
)
def test_a_fault_changes_no_output_and_no_state(kafka, tmp_path, workload, fault):
    with ChaosTrial(kafka, tmp_path, workload, seed=0) as trial:
        fault(trial)
        trial.verify_outputs()


def test_the_suite_fails_when_checkpoints_omit_the_state_and_the_history(kafka, tmp_path, workload):
    program = [sys.executable, "-m", "tests.chaos.fault_injection", "state_not_saved"]
    with ChaosTrial(kafka, tmp_path, workload, seed=0, program=program) as trial:
        worker = trial.start_worker().wait_until_ready()
        with trial.send_in_background(0.5, seconds=0):
            pass
        trial.wait_until_committed()
        worker.stop()
        worker.start()
        with pytest.raises(AssertionError, match="assessments differ"):
            trial.verify_outputs()
