"""`stream-monitor ingest`: send files to a readings topic."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_monitor.cli.connection import add_connection_options
from stream_monitor.cli.loading import (
    MAX_PRINTED_REJECTS,
    EngineTypeOption,
    EventsOption,
    FilesArgument,
    IdPrefixOption,
    MappingsOption,
    RejectsFileOption,
    print_load_summary,
    read_history_with_progress,
    resolve_sources,
)
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import BrokerError, Connection
from stream_monitor.messages import Event, Reading, Reject

if TYPE_CHECKING:
    from stream_monitor.bundle.loader import Bundle
    from stream_monitor.ingest import LoadStatistics, Source
    from stream_monitor.kafka.load_states import LoadStateTopic

STALL_TIMEOUT_SECONDS = 60


@add_connection_options
def ingest_files(
    files: FilesArgument,
    engine_type: EngineTypeOption,
    connection: Connection,
    mappings: MappingsOption = None,
    rejects: RejectsFileOption = None,
    events: EventsOption = True,
    backfill: Annotated[
        bool, typer.Option("--backfill", help="Page nobody, even for an engine's newest reading.")
    ] = False,
    id_prefix: IdPrefixOption = "",
    wait: Annotated[
        bool,
        typer.Option("--wait", help="Wait for the daemon, and exit with 1 if it rejects any row."),
    ] = False,
) -> None:
    """Send files to Kafka. Sending a file again adds no assessment and no alert."""
    from stream_monitor.bundle.loader import load_bundle
    from stream_monitor.kafka.answers import open_answer_reader
    from stream_monitor.kafka.readings import convert_to_messages, send_message_groups
    from stream_monitor.kafka.topics import ensure_readings_topic

    sources, bundle = resolve_sources(files, mappings), load_bundle(engine_type)
    topic = ensure_readings_topic(connection, bundle.engine_type)
    loads = open_load_states(connection, bundle, sources, id_prefix, events)
    states = loads.states if loads else None

    def generate_groups() -> Iterator[list[Reading | Event]]:
        for chunk in history.iter_message_chunks():
            engine_ids.update(chunk.batch.engine_id)
            group = list(convert_to_messages(chunk.batch, bundle.manifest.sensors))
            for message in group if backfill else ():
                message.backfill = True
            yield group

    engine_ids: set[str] = set()
    with (
        read_history_with_progress(sources, bundle, events, id_prefix, None, states) as (
            _,
            history,
        ),
        open_answer_reader(connection, topic) if wait else nullcontext() as reader,
    ):
        send_message_groups(connection, topic, generate_groups())
        if loads:
            loads.save_states(loads.states)
        print_send_summary(history.statistics, topic, rejects)
        if reader:
            reader.mark_sent(engine_ids)
            reader.wait_until_processed(STALL_TIMEOUT_SECONDS)
            _report_daemon_rejects(reader.rejects, connection.names.rejects)
        else:
            hint = (
                f"What the daemon refuses goes to {connection.names.rejects}; --wait shows it here."
            )
            typer.echo(hint, err=True)


def open_load_states(
    connection: Connection, bundle: Bundle, sources: Sequence[Source], id_prefix: str, events: bool
) -> LoadStateTopic | None:
    """Return None if this load needs no state, so that it needs no right on that topic."""
    from stream_monitor.ingest.mapping.cmapss import is_cmapss_file
    from stream_monitor.kafka.load_states import LoadStateTopic

    counters = (counter for s in sources if s.mapping for counter in s.mapping.counters)
    has_counters = events and any(counter.when != "is_set" for counter in counters)
    if not (has_counters or any(is_cmapss_file(s, bundle.manifest.sensors) for s in sources)):
        return None
    try:
        return LoadStateTopic(connection, bundle.engine_type)
    except BrokerError as error:
        if id_prefix and not has_counters:  # the user has told this file's engines from the others
            return None
        topic = connection.names.get_loads_topic(bundle.engine_type)
        subject = (
            "[[counters]] need" if has_counters else "a C-MAPSS file with no --id-prefix needs"
        )
        raise BrokerError(
            f"{subject} the rights Read and Write on {topic}, to compare with earlier loads: "
            f"{error}"
        ) from None


def _report_daemon_rejects(rejects: list[Reject], rejects_topic: str) -> None:
    for reject in rejects[:MAX_PRINTED_REJECTS]:
        location = f"Engine {reject.engine_id!r}, cycle {reject.cycle}"
        typer.echo(f"{location}: {reject.reason}: {reject.detail}", err=True)
    if rejects:
        raise UserError(
            f"the daemon rejected {len(rejects):,} of the messages; see {rejects_topic}"
        )
    typer.echo("The daemon has accepted every message.")


def print_send_summary(statistics: LoadStatistics, topic: str, rejects: Path | None) -> None:
    try:
        if rejects:
            statistics.write_rejects(rejects)
    except OSError as error:
        statistics.add_notice(f"Cannot write {rejects}: {error}")
        rejects = None
    print_load_summary(statistics, f"sent to {topic}", rejects)
