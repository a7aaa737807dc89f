"""What the daemon has published about the demo's engines, read from the page's database."""

from collections import Counter
from typing import NamedTuple

import sqlalchemy as sa

from stream_monitor.messages import MAX_CYCLE, Assessment, Event
from stream_monitor.report.database import FleetDatabase, schema
from stream_monitor.report.payloads import EngineDetail


class EngineResult(NamedTuple):
    detail: EngineDetail
    assessments: list[Assessment]  # by cycle, each at its latest revision


def read_engine_results(database: FleetDatabase) -> dict[str, EngineResult]:
    """Return the results by engine id."""
    assessment_count = database.count_assessments()
    return {
        engine.engine_id: EngineResult(
            database.get_detail(engine.engine_type, engine.engine_id) or EngineDetail(),
            database.list_assessments(
                engine.engine_type, engine.engine_id, 0, MAX_CYCLE, assessment_count
            ),
        )
        for engine in database.list_summaries()
    }


def count_paired_assessments(results: dict[str, EngineResult]) -> int:
    """Return how many assessments get a divergence message."""
    engine_counts = Counter(
        (each.engine_type, each.aircraft, each.time)
        for result in results.values()
        for each in result.assessments
        if each.status == "ok"
    )
    return sum(count for count in engine_counts.values() if count > 1)


def count_divergences(database: FleetDatabase) -> int:
    query = sa.select(sa.func.count()).where(~schema.divergences.c.withdrawn)
    with database.sql_engine.connect() as connection:
        return connection.execute(query).scalar_one()


def is_event_stored(database: FleetDatabase, engine_type: str, event: Event) -> bool:
    detail = database.get_detail(engine_type, event.engine_id) or EngineDetail()
    return (event.event, event.cycle) in ((each.event, each.cycle) for each in detail.events)
