import random

import msgspec
import pytest

from stream_monitor.messages import Event
from tests.divergence.simulated_aircraft import (
    MODEL,
    START,
    SimulatedAircraft,
    compute_bias_step,
    compute_health_step,
    list_alert_changes,
    track_divergence,
)

HPT_STEP = compute_health_step("hpt", -0.5, 1.0)
PROBE_STEP = compute_bias_step("T5", 3.0)
FOUR_ENGINES = ("left", "right", "third", "fourth")


@pytest.mark.parametrize("engine_count", [2, 3, 4])
@pytest.mark.parametrize(("step", "subject"), [(HPT_STEP, "divergence"), (PROBE_STEP, "T5")])
def test_a_step_alerts_on_its_own_engine_by_the_third_flight_and_closes_on_recovery(
    engine_count, step, subject
):
    aircraft = SimulatedAircraft(FOUR_ENGINES[:engine_count])
    assessments = (
        aircraft.simulate_flights(60)
        + aircraft.simulate_flights(40, {"right": step})
        + aircraft.simulate_flights(40)
    )
    opened, closed = track_divergence(assessments)[1]
    assert (opened.engine_id, opened.subject, opened.evidence["since_cycle"]) == (
        "right",
        subject,
        61,
    )
    assert opened.cycle <= 63
    assert len(opened.evidence["partners"]) == engine_count - 1
    assert (closed.id, closed.state, closed.cycle) == (opened.id, "closed", 105)


def test_outliers_in_other_sensors_do_not_hide_an_egt_step():
    aircraft, step = SimulatedAircraft(), compute_bias_step("T5", 1.6)
    assessments = aircraft.simulate_flights(100)
    for sensor in ("T25", "p3", "N_LP"):
        outlier = compute_bias_step(sensor, 2.5)
        assessments += aircraft.simulate_flights(1, {"right": step + outlier})
    assessments += aircraft.simulate_flights(10, {"right": step})
    assert list_alert_changes(assessments)[0][3] == 103


def test_a_step_soon_after_a_refuted_one_has_its_own_onset():
    aircraft = SimulatedAircraft()
    assessments = aircraft.simulate_flights(60)
    assessments += aircraft.simulate_flights(3, {"left": compute_bias_step("T3", 2.5)})
    assessments += aircraft.simulate_flights(5)
    assessments += aircraft.simulate_flights(3, {"right": PROBE_STEP})
    alert = track_divergence(assessments)[1][-1]
    assert (alert.engine_id, alert.subject, alert.evidence["since_cycle"]) == ("right", "T5", 69)


def test_the_evidence_has_the_size_of_the_step():
    aircraft = SimulatedAircraft()
    assessments = aircraft.simulate_flights(60) + aircraft.simulate_flights(3, {"left": PROBE_STEP})
    (alert,) = track_divergence(assessments)[1]
    expected = PROBE_STEP @ MODEL.reference_noise
    assert alert.evidence["deltas"]["T5"]["seen"] == pytest.approx(expected, rel=0.2)
    assert alert.evidence["causes"][0]["cause"] == "sensor:T5"


def test_an_air_data_error_is_not_attributed_to_an_engine():
    aircraft, step = SimulatedAircraft(), compute_bias_step("T1", 0.04)
    assessments = aircraft.simulate_flights(60)
    assessments += aircraft.simulate_flights(30, {"left": step, "right": step})
    alerts = track_divergence(assessments)[1]
    assert [(a.engine_id, a.kind, a.subject, a.state) for a in alerts] == [
        ("left", "sensor", "air_data", "open"),
        ("right", "sensor", "air_data", "open"),
    ]
    assert "T1" in alerts[0].summary  # an error of p1 has the same signature


def test_one_outlier_flight_and_healthy_flights_do_not_alert():
    aircraft = SimulatedAircraft()
    assessments = aircraft.simulate_flights(200) + aircraft.simulate_flights(
        1, {"left": 10 * HPT_STEP}
    )
    assert list_alert_changes(assessments + aircraft.simulate_flights(200)) == []


@pytest.mark.parametrize("is_reported", [True, False])
def test_a_wash_of_one_engine_does_not_alert(is_reported):
    aircraft = SimulatedAircraft()
    # Only the event can explain a step that resembles a fault.
    step = HPT_STEP if is_reported else compute_health_step("hpc", 1.0, 2.0)
    before, after = aircraft.simulate_flights(60), aircraft.simulate_flights(40, {"left": step})
    if is_reported:
        after[0]["events"] = [{"engine_id": "left", "event": "wash"}]
    assert list_alert_changes(before + after) == []


def test_an_engine_change_closes_the_removed_engines_alert_and_the_new_engine_is_compared():
    aircraft = SimulatedAircraft()
    assessments = aircraft.simulate_flights(60) + aircraft.simulate_flights(20, {"left": HPT_STEP})
    aircraft.engine_ids[0] = "spare"
    assessments += aircraft.simulate_flights(15)
    assessments += aircraft.simulate_flights(5, {"spare": PROBE_STEP})
    assert [change[:3] for change in list_alert_changes(assessments)] == [
        ("left", "divergence", "open"),
        ("left", "divergence", "closed"),
        ("spare", "T5", "open"),
    ]


def test_an_alert_persists_across_a_change_of_the_partner_and_a_missing_sensor():
    aircraft, steps = SimulatedAircraft(), {"left": PROBE_STEP}
    assessments = aircraft.simulate_flights(60) + aircraft.simulate_flights(20, steps)
    aircraft.engine_ids[1] = "spare"
    assessments += aircraft.simulate_flights(30, steps)
    for assessment in aircraft.simulate_flights(10):
        del assessment["deltas"]["T5"]
        assessments.append(assessment)
    _, closed = list_alert_changes(assessments + aircraft.simulate_flights(10))
    assert closed == ("left", "T5", "closed", 125)


def test_the_other_engines_are_still_compared_while_one_does_not_report():
    aircraft = SimulatedAircraft(FOUR_ENGINES)
    assessments = aircraft.simulate_flights(60) + aircraft.simulate_flights(5, {"left": PROBE_STEP})
    assessments = [a for a in assessments if a["engine_id"] != "third" or a["cycle"] < 55]
    assert [change[:3] for change in list_alert_changes(assessments)] == [("left", "T5", "open")]


def test_events_close_the_alerts():
    aircraft = SimulatedAircraft()
    assessments = aircraft.simulate_flights(60) + aircraft.simulate_flights(
        20, {"left": PROBE_STEP}
    )
    retirement = Event(engine_id="left", event="retire", cycle=80, id="event")
    assert list_alert_changes(assessments, [retirement])[1:] == [("left", "T5", "closed", 80)]
    repaired = aircraft.simulate_flights(30)
    repaired[0]["events"] = [{"engine_id": "left", "event": "sensor_change", "sensor": "T5"}]
    assert list_alert_changes(assessments + repaired)[1:] == [("left", "T5", "closed", 81)]


def test_a_backfilled_alert_is_sent_again_when_a_live_flight_finds_it_open():
    aircraft, steps = SimulatedAircraft(), {"left": PROBE_STEP}
    assessments = aircraft.simulate_flights(60, backfill=True)
    assessments += aircraft.simulate_flights(20, steps, backfill=True)
    backfilled, live = track_divergence(assessments + aircraft.simulate_flights(3, steps))[1]
    assert (backfilled.backfill, live.backfill, live.id, live.cycle) == (
        True,
        False,
        backfilled.id,
        81,
    )


def test_a_divergence_is_the_delta_minus_the_mean_of_the_partners_that_have_it():
    assessments = SimulatedAircraft(FOUR_ENGINES).simulate_flights(1)
    for assessment, deltas in zip(
        assessments, [{"T5": 9, "T3": 1}, {"T5": 1, "T3": 4}, {"T5": 3}, {"T5": 99}], strict=True
    ):
        assessment["deltas"] = deltas
    assessments[3]["status"] = "out_of_envelope"
    divergences = {message.engine_id: message for message in track_divergence(assessments)[0]}
    assert divergences.keys() == {"left", "right", "third"}
    assert divergences["left"].partners == ["right", "third"]
    assert divergences["left"].deltas == {"T5": 7, "T3": -3}


@pytest.mark.parametrize(
    "change", [{"phase": "cruise"}, {"aircraft": "B"}, {"time": START}, {"time": None}]
)
def test_readings_pair_only_in_the_same_phase_on_the_same_aircraft_at_the_same_time(change):
    left, right = SimulatedAircraft().simulate_flights(1)
    assert len(track_divergence([left, right])[0]) == 2
    assert track_divergence([left, right | change])[0] == []


def test_flights_with_one_date_pair_in_order_unless_an_engine_lacks_one():
    assessments = SimulatedAircraft().simulate_flights(3, time=START)
    expected = [
        a["deltas"]["T5"] - b["deltas"]["T5"]
        for a, b in zip(assessments[::2], assessments[1::2], strict=True)
    ]
    divergences = track_divergence(assessments)[0]
    assert [message.deltas["T5"] for message in divergences[::2]] == pytest.approx(expected)
    assert track_divergence(assessments[1:])[0] == []


@pytest.mark.parametrize("seed", range(8))
def test_a_random_history_gives_well_formed_alerts(seed):
    """Steps, gaps, missing sensors, engine changes and events, in any overlap."""
    rng, aircraft = random.Random(seed), SimulatedAircraft(FOUR_ENGINES[: 2 + seed % 3], seed=seed)
    assessments, steps = aircraft.simulate_flights(40), {}
    for period in range(25):
        slot = rng.randrange(len(aircraft.engine_ids))
        if rng.random() < 0.15:
            aircraft.engine_ids[slot] = f"spare{period}"
        step = rng.choice(
            [0, 0, HPT_STEP, -PROBE_STEP, 20 * PROBE_STEP, compute_bias_step("T1", 0.04)]
        )
        steps |= dict.fromkeys(rng.choice([[aircraft.engine_ids[slot]], aircraft.engine_ids]), step)
        missing = set(rng.sample(MODEL.outputs.names, rng.choice([0, 0, 1, 4, 6])))
        for assessment in aircraft.simulate_flights(rng.randint(1, 15), steps):
            if assessment["position"] == slot + 1:
                assessment["deltas"] = {
                    n: v for n, v in assessment["deltas"].items() if n not in missing
                }
            if rng.random() < 0.01:
                kind = rng.choice(["wash", "shop_visit", "install"])
                assessment["events"] = [{"engine_id": assessment["engine_id"], "event": kind}]
            if rng.random() < 0.9:
                assessments.append(assessment)
    alerts, open_ids, seen_ids = track_divergence(assessments)[1], {}, set()
    assert alerts
    for alert in alerts:
        key = alert.engine_id, alert.kind, alert.subject
        if alert.state == "open":
            assert key not in open_ids and alert.id not in seen_ids
            assert b"null" not in msgspec.json.encode(alert)  # which is how NaN is encoded
            open_ids[key] = alert.id
            seen_ids.add(alert.id)
        else:
            assert open_ids.pop(key) == alert.id
