"""Each function injects one kind of fault while readings are sent, and leaves a worker running."""

import signal

from tests.chaos.trial import scramble_workload
from tests.kafka.processes import wait_until


def kill_worker_repeatedly(trial, count=10):
    """Send SIGKILL `count` times: 80% during transactions, and 20% during start-up or restore."""
    worker = trial.start_worker()
    for _ in range(count):
        during_startup = trial.rng.random() < 0.2
        if not during_startup:
            worker.wait_until_ready()
        with trial.send_in_background(0.9 / count, seconds=1.5):
            trial.sleep_randomly(7 if during_startup else 1.5)
            worker.kill()
        worker.start()


def kill_worker_during_replays(trial, count=5):
    """Deliver the histories in random order, and send SIGKILL while engines await a replay."""
    trial.workload = scramble_workload(trial.workload, trial.rng.random())
    worker = trial.start_worker()
    for _ in range(count):
        worker.wait_until_ready()
        with trial.send_in_background(0.95 / count, seconds=0.5):
            pass
        trial.sleep_randomly(1.5)
        worker.kill()
        worker.start()


def scale_workers(trial):
    first = trial.start_worker().wait_until_ready()
    with trial.send_in_background(0.4, seconds=8):
        second = trial.start_worker()
        trial.sleep_randomly(2)
        third = trial.start_worker()
    second.wait_until_ready()
    third.wait_until_ready()
    with trial.send_in_background(0.5, seconds=5):
        for leaving in trial.rng.sample([first, second, third], 2):
            trial.sleep_randomly(2)
            assert leaving.stop() == 0, leaving.log


def restart_broker(trial):
    worker = trial.start_worker().wait_until_ready()
    with trial.send_in_background(0.8, seconds=8):
        trial.sleep_randomly(4)
        trial.rng.choice([trial.kafka.kill_broker, trial.kafka.stop_broker])(0)
        trial.sleep_randomly(4)
        trial.kafka.start_brokers(0)
    assert worker.is_alive, worker.log


def kill_partition_leader(trial):
    """Kill the leader of a state partition. Processing must continue on the other two brokers."""
    worker = trial.start_worker().wait_until_ready()

    def list_partitions():
        with trial.kafka.create_admin_client() as admin:
            return [p for topic in admin.describe_topics() for p in topic["partitions"]]

    wait_until(lambda: all(len(p["isr_nodes"]) == 3 for p in list_partitions()), "full replication")
    with trial.kafka.create_admin_client() as admin:
        (state,) = admin.describe_topics([trial.state_topic])
    leader = trial.rng.choice(state["partitions"])["leader_id"]
    with trial.send_in_background(0.8, seconds=6):
        trial.sleep_randomly(4)
        trial.kafka.kill_broker(leader)
    try:
        trial.wait_until_committed()
    finally:
        trial.kafka.start_brokers(leader)
    assert worker.is_alive, worker.log


def suspend_worker(trial):
    """Resume a suspended worker after a takeover, then restore from the compacted state topic."""
    trial.kafka.configure_topic(
        trial.state_topic, {"segment.ms": "500", "min.cleanable.dirty.ratio": "0.01"}
    )
    suspended = trial.start_worker().wait_until_ready()
    with trial.send_in_background(0.3, seconds=3):
        trial.sleep_randomly(3)
        suspended.process.send_signal(signal.SIGSTOP)
    successor = trial.start_worker().wait_until_ready()
    trial.wait_until_committed()
    with trial.send_in_background(0.4, seconds=5):
        trial.sleep_randomly(2)
        suspended.process.send_signal(signal.SIGCONT)
    trial.wait_until_committed()
    suspended.wait_until_ready()

    def is_compacted():
        return min(record.offset for record in trial.kafka.read_records(trial.state_topic)) > 0

    wait_until(is_compacted, "the state topic to be compacted", interval=1)
    assert suspended.stop() == successor.stop() == 0
    trial.start_worker()


def reject_produce_requests(trial):
    """Make one topic of the transaction reject every batch for a time, while the others accept."""
    worker = trial.start_worker().wait_until_ready()
    topic = trial.rng.choice([trial.names.assessments, trial.names.rejects, trial.state_topic])
    with trial.send_in_background(0.4, seconds=2):
        trial.sleep_randomly(2)
        trial.kafka.configure_topic(topic, {"max.message.bytes": "100"})
    with trial.send_in_background(0.4, seconds=4):
        wait_until(lambda: "MessageSizeTooLarge" in worker.log, "the error to be logged")
        trial.sleep_randomly(3)
        trial.kafka.configure_topic(topic, {"max.message.bytes": "1048588"})
