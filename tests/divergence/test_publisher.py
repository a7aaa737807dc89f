"""The published results are those of the history, whatever the arrival order and restarts."""

import random
from contextlib import closing
from operator import itemgetter

import pytest
from msgspec.json import decode
from msgspec.structs import replace

from stream_monitor.divergence.publisher import DivergencePublisher
from stream_monitor.divergence.tracker import DivergenceTracker
from stream_monitor.messages import Divergence, Event
from tests.divergence.simulated_aircraft import (
    BUNDLE,
    SimulatedAircraft,
    compute_bias_step,
    create_records,
    track_divergence,
)

PROBE_STEP = compute_bias_step("T5", 3.0)


class SimulatedTopics:
    """The compacted aircraft topic, and the output topics."""

    def __init__(self):
        self.records, self.divergences, self.alerts = {}, [], []

    def run_session(self, batches):
        with closing(DivergenceTracker(BUNDLE, {})) as tracker:
            publisher = DivergencePublisher("three-shaft", tracker)
            tracker.add_records(self.records.items())
            publisher.restore_records(self.records.items())
            for records in batches:
                self.records.update(records)
                tracker.add_records(records)
                for update in publisher.generate_updates():
                    self.records.update(update.records)
                    self.divergences += [
                        decode(json, type=Divergence) for _, json in update.divergences
                    ]
                    self.alerts += update.alerts
            return publisher.list_open_alerts()

    def get_current_divergences(self):
        latest = {m.id: m for m in sorted(self.divergences, key=lambda m: m.revision)}
        return {i: replace(m, revision=0) for i, m in latest.items() if not m.withdrawn}


def simulate_history(engine_ids=("left", "right")):
    aircraft = SimulatedAircraft(engine_ids)
    return (
        aircraft.simulate_flights(50)
        + aircraft.simulate_flights(30, {"right": PROBE_STEP})
        + aircraft.simulate_flights(70)
        + aircraft.simulate_flights(15, {"left": PROBE_STEP})
    )


def summarize_alerts(messages):
    latest = {message.id: message for message in messages}.values()
    return sorted(
        (m.engine_id, m.subject, m.state, m.state == "closed" and m.cycle)
        for m in latest
        if not m.withdrawn
    )


def test_readings_in_order_give_the_messages_of_the_whole_history_once():
    history, topics = simulate_history(), SimulatedTopics()
    topics.run_session(create_records([assessment]) for assessment in history)
    topics.run_session([[]])
    divergences, alerts = track_divergence(history)
    assert topics.divergences == divergences
    assert topics.alerts == sorted(alerts, key=lambda alert: alert.time)
    assert len(alerts) == 3


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_arrival_revisions_and_restarts_ends_with_the_results_of_the_history(seed):
    rng, history = random.Random(seed), simulate_history(("left", "right", "third")[: 2 + seed % 2])
    # The first versions of a run of readings are wrong: on another aircraft, or with a false step.
    start, final_versions, wrong_versions = rng.randrange(200), [], []
    for assessment in history[start : start + 40]:
        change = {"aircraft": "B"} if seed % 3 else {"deltas": assessment["deltas"] | {"T3": 50}}
        wrong_versions.append(assessment | change if assessment["position"] == 1 else assessment)
        final_versions.append(assessment | {"revision": 1, "withdrawn": rng.random() < 0.1})
    first_versions = history[:start] + wrong_versions + history[start + 40 :]
    if seed < 3:
        rng.shuffle(first_versions)
    else:
        first_versions.sort(key=itemgetter("id"), reverse=True)  # engine by engine
    arrivals = first_versions + rng.sample(final_versions, len(final_versions))
    batches = [create_records(arrivals[i : i + 45]) for i in range(0, len(arrivals), 45)]
    topics = SimulatedTopics()
    restart = rng.randrange(len(batches))
    topics.run_session(batches[:restart])
    topics.run_session(batches[restart:])

    divergences, alerts = track_divergence(history[:start] + final_versions + history[start + 40 :])
    assert topics.get_current_divergences() == {message.id: message for message in divergences}
    assert summarize_alerts(topics.alerts) == summarize_alerts(alerts)
    assert len({(m.id, m.revision) for m in topics.divergences}) == len(topics.divergences)


def test_an_alert_keeps_its_id_and_acknowledgement_until_a_correction_withdraws_it():
    history, topics = simulate_history()[:140], SimulatedTopics()
    late = [a for a in history if a["cycle"] == 51]
    ((_, opened),) = topics.run_session([create_records([a for a in history if a not in late])])
    event = Event(engine_id="right", event="acknowledge", alert_id=opened.id, by="Kim", id="event")
    topics.run_session([create_records([], [event])])
    ((_, retained),) = topics.run_session([create_records(late)])
    assert track_divergence(history)[1][0].id != opened.id
    assert (retained.id, retained.state) == (opened.id, "acknowledged")

    voided = [a | {"revision": 1, "withdrawn": True} for a in history if a["cycle"] > 50]
    assert topics.run_session([create_records(voided)]) == []
    assert [(a.id, a.state, a.withdrawn) for a in topics.alerts] == [
        (opened.id, "open", False),
        (opened.id, "acknowledged", False),
        (opened.id, "closed", True),
    ]
