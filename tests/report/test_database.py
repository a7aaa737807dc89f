"""The read model in SQLite and in a real PostgreSQL."""

import itertools
import random
import re
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
import sqlalchemy as sa

from stream_monitor.messages import Divergence, Reject
from stream_monitor.report import Report
from stream_monitor.report.database import FetchedRecords, FleetDatabase
from stream_monitor.report.database.connection import DatabaseError
from stream_monitor.report.database.message_rows import OutputMessage
from tests.report.factories import (
    ENGINE_TYPE,
    HPC_FAULT,
    INJECTION_STRINGS,
    generate_flights,
    get_flight_time,
    make_alert,
    make_assessment,
    make_event,
    make_manifest,
)

_offsets = itertools.count()


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "new directory" / "fleet.sqlite")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def database(location):
    with closing(FleetDatabase(location, "engine", [make_manifest()])) as opened:
        yield opened


def build_fetch(messages):
    now = datetime.now(UTC)
    outputs = [
        (next(_offsets), OutputMessage(ENGINE_TYPE, message, msgspec.json.encode(message), now))
        for message in messages
    ]
    topic = type(messages[0]).__name__
    return FetchedRecords(topic, 0, "id", outputs, outputs[-1][0] + 1, now.timestamp())


def store_topics(database, *topics):
    """Each of `topics` is a list of messages of one kind."""
    database.store_records([build_fetch(messages) for messages in topics])
    assert database.refresh_engines(60)


def list_t5_deltas(database, engine_id="1"):
    assessments = database.list_assessments(ENGINE_TYPE, engine_id, 0, 10**6, 1000)
    return {assessment.cycle: assessment.deltas["T5"] for assessment in assessments}


def withdraw_assessment(engine_id, cycle, revision):
    empty = {"deltas": {}, "health": None, "diagnosis": None, "rul": None, "egt_margin": None}
    return make_assessment(
        engine_id, cycle, status="withdrawn", revision=revision, withdrawn=True, **empty
    )


def test_the_highest_revision_takes_precedence_and_a_withdrawal_restores_the_previous_figures(
    database,
):
    store_topics(database, [make_assessment("1", cycle, t5=1) for cycle in (1, 2, 3)])
    revisions = [make_assessment("1", 2, t5=t5, revision=t5, diagnosis=HPC_FAULT) for t5 in (3, 2)]
    store_topics(database, [*revisions, withdraw_assessment("1", 3, 1), make_assessment("1", 3)])
    assert list_t5_deltas(database) == {1: 1, 2: 3}
    (summary,) = database.list_summaries()
    assert (summary.cycle, summary.diagnosis.fault, summary.egt_margin.value) == (2, "hpc", 57)

    store_topics(database, [withdraw_assessment("1", cycle, 9) for cycle in (1, 2)])
    assert database.list_summaries() == []


def test_any_order_of_arrival_gives_the_results_of_analyze(database):
    wash = make_event("1", "wash", 40, id="wash")
    flights = [
        *generate_flights("1", 1, cycles=range(1, 41)),
        *generate_flights("1", 1, cycles=[41], events=[wash], egt_margin=None),
        *generate_flights("1", 2, cycles=range(42, 90), onset_cycle=80, aircraft="G-NEXT"),
        *generate_flights("1", 2, cycles=[90], rul=None, time=None, aircraft=None),
    ]
    alerts = [make_alert("1", 82), make_alert("1", 83, state="acknowledged", evidence={})]
    divergences = [Divergence("d", ENGINE_TYPE, "1", 5, "G-TEST", ["2"], {"T5": 1.5})]
    report = Report([make_manifest()])
    report.add_messages(ENGINE_TYPE, flights, alerts, [wash], divergences)
    shuffled = random.Random(0).sample(flights, len(flights))
    store_topics(database, alerts, shuffled[:50], divergences)
    store_topics(database, shuffled[50:], [wash])

    (summary,) = database.list_summaries()
    assert [msgspec.structs.replace(summary, updated_at=None)] == report.list_summaries()
    assert (summary.cycle, summary.life.cycle, summary.cycles_since_wash) == (90, 89, 50)
    for method in ("get_detail", "get_series"):
        assert getattr(database, method)(ENGINE_TYPE, "1") == getattr(report, method)(
            ENGINE_TYPE, "1"
        )
    assert database.list_margin_histories(ENGINE_TYPE) == report.list_margin_histories(ENGINE_TYPE)
    assert database.list_washes() == report.list_washes()


def test_the_latest_flight_is_found_across_a_counter_reset_and_despite_a_future_time(database):
    times = {5000: get_flight_time(1), 1: get_flight_time(2), 2: get_flight_time(3)}
    times[4999] = datetime(2999, 1, 1, tzinfo=UTC)
    times[4998] = get_flight_time(0)
    store_topics(database, [make_assessment("1", n, time=time) for n, time in times.items()])
    assert database.list_summaries()[0].cycle == 2


def test_withdrawn_alerts_and_events_leave_the_engine_and_an_event_alone_adds_none(database):
    wash = make_event("1", "wash", 1, id="wash")
    withdrawal = make_alert("1", 1, state="closed", evidence={}, withdrawn=True)
    store_topics(
        database,
        [make_assessment("1", 1)],
        [make_alert("1", 1), withdrawal],
        [msgspec.structs.replace(wash, revision=1, withdrawn=True), wash],
        [make_event("mistyped", "wash", 1, id="other")],
    )
    detail = database.get_detail(ENGINE_TYPE, "1")
    assert (detail.alerts, detail.events, len(database.list_summaries())) == ([], [], 1)
    assert (database.list_alerts(), database.list_alerts(["open"])) == ([withdrawal], [])


@pytest.mark.parametrize("order", [1, -1])
def test_a_rebuild_by_release_0_1_0_keeps_a_later_wash_whichever_topic_is_first(database, order):
    rebuild, wash = make_event("1", "rebuild", 50), make_event("1", "wash", 7)
    flights = [make_assessment("1", 50), make_assessment("1", 7, t5=2, events=[rebuild])]
    for messages in [flights, [make_event("1", "wash", 40), rebuild, wash]][::order]:
        store_topics(database, messages)
    assert list_t5_deltas(database) == {7: 2}
    assert database.get_detail(ENGINE_TYPE, "1").events == [wash]


def test_messages_and_offsets_are_stored_together_and_once(database, location):
    fetch = build_fetch([make_alert("1", 1), make_alert("1", 2, level="urgent")])
    with pytest.raises((sa.exc.SQLAlchemyError, OverflowError)):
        database.store_records([fetch, build_fetch([make_assessment("1", 2**70)])])
    assert (database.read_offsets(), database.list_alerts()) == ({}, [])

    with closing(FleetDatabase(location, "engine")) as second_process:
        for store in (database, second_process):
            store.store_records([fetch])
        second_process.refresh_engines(60)
    assert database.read_offsets()["Alert", 0].next_offset == fetch.next_offset
    assert len(database.get_detail(ENGINE_TYPE, "1").alerts[0].changes) == 2


def test_user_text_is_stored_as_text(database):
    texts = [*INJECTION_STRINGS, "'); DROP TABLE engines; --", "%s :name ?", "a\0b"]
    store_topics(
        database,
        [make_assessment(text, 1, aircraft=text, phase=text) for text in texts],
        [make_alert(text, 1, summary=text) for text in texts],
        [make_event(text, "wash", 1, id=text, note=text, by=text) for text in texts],
    )
    summaries = database.list_summaries()
    assert {(e.engine_id, e.aircraft, e.alerts[0].summary) for e in summaries} == {
        (text, text, text) for text in texts
    }
    assert [database.get_detail(ENGINE_TYPE, text).events[0].note for text in texts] == texts


def test_a_reject_that_is_read_before_its_write_is_recorded_still_answers_it(database):
    source = {"topic": "readings", "partition": 2, "offset": 7}
    store_topics(database, [Reject("unknown_alert", "it is not open", source, ENGINE_TYPE)])
    for offset in (7, 8):
        database.add_write(ENGINE_TYPE, make_event("1", "wash", offset, by="Ana"), 2, offset)
    database.refresh_engines(60)
    assert [(write.status, write.detail) for write in database.list_writes(10)] == [
        ("pending", None),
        ("rejected", "it is not open"),
    ]


def test_the_documented_queries_run(database):
    store_topics(database, list(generate_flights("007101", 1, cycles=[1, 2])))
    manual = (Path(__file__).parents[2] / "docs/api.md").read_text()
    dialect = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}[database.sql_engine.name]
    (query,) = re.findall(rf"```sql\n-- {dialect}\n(.*?)```", manual, re.S)
    with database.sql_engine.connect() as connection:
        rows = connection.exec_driver_sql(query.replace("three-shaft", ENGINE_TYPE)).all()
    assert [tuple(row)[1:] for row in rows] == [(59, 1), (60, 0)]
    assert rows[0][0] in (get_flight_time(1), get_flight_time(1).timestamp())


def test_a_new_bundle_updates_the_summaries_and_another_prefix_is_refused(location):
    with closing(FleetDatabase(location, "engine")) as database:
        store_topics(database, [make_assessment("1", 1, t5=10)])
        assert database.list_summaries()[0].fuel_penalty is None
    with closing(FleetDatabase(location, "engine", [make_manifest()])) as database:
        database.refresh_engines(60)
        assert database.list_summaries()[0].fuel_penalty.percent == 0.5
    with pytest.raises(DatabaseError, match="holds the topics of --prefix engine"):
        FleetDatabase(location, "other")


def test_an_unusable_database_is_named_without_its_password(tmp_path, postgres_server):
    (tmp_path / "notes.txt").write_text("This is not a database. " * 20)
    with pytest.raises(DatabaseError, match=r"notes\.txt: file is not a database"):
        FleetDatabase(str(tmp_path / "notes.txt"), "engine")
    for url in (f"{postgres_server}/absent", "mysql://test@127.0.0.1/fleet"):
        with pytest.raises(DatabaseError, match=r"absent|--database must be") as error:
            FleetDatabase(url.replace("test@", "test:hunter2@"), "engine")
        assert "hunter2" not in str(error.value)
