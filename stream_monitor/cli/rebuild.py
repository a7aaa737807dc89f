"""`stream-monitor rebuild`: replay engines' stored histories, or replace them from files."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from stream_monitor.cli.connection import add_connection_options
from stream_monitor.cli.ingest import open_load_states, print_send_summary
from stream_monitor.cli.loading import (
    EngineTypeOption,
    IdPrefixOption,
    MappingsOption,
    RejectsFileOption,
    read_history_with_progress,
    resolve_sources,
)
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import BrokerError, Connection
from stream_monitor.messages import Event, Reading

if TYPE_CHECKING:
    from stream_monitor.bundle.loader import Bundle
    from stream_monitor.history.timeline import Timeline
    from stream_monitor.ingest import Chunk, SortedHistory
    from stream_monitor.ingest.load_state import LoadStates

_MAX_PRINTED_ENGINES = 20


@add_connection_options
def rebuild_engines(
    engine_type: EngineTypeOption,
    connection: Connection,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...", help="All the engines' readings, to replace the stored."
        ),
    ] = None,
    engines: Annotated[
        list[str] | None,
        typer.Option("--engine", metavar="ID", help="An engine to rebuild. May be repeated."),
    ] = None,
    all_engines: Annotated[
        bool, typer.Option("--all", help="Every engine in the files, or else every stored one.")
    ] = False,
    discard_events: Annotated[
        bool,
        typer.Option("--discard-events", help="Also discard stored events and acknowledgements."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be discarded, and send nothing.")
    ] = False,
    mappings: MappingsOption = None,
    rejects: RejectsFileOption = None,
    id_prefix: IdPrefixOption = "",
) -> None:
    """Assess engines again from their stored history, or replace its readings from files."""
    from stream_monitor.bundle.loader import load_bundle
    from stream_monitor.ingest.load_statistics import format_count
    from stream_monitor.kafka.readings import send_message_groups
    from stream_monitor.kafka.topics import ensure_readings_topic

    if bool(engines) == all_engines:
        raise UserError("give --engine ID for each engine to rebuild, or --all")
    bundle, engine_ids = load_bundle(engine_type), set(engines or ())
    template = Event(
        engine_id="",
        event="rebuild",
        time=datetime.now(UTC),
        keep_readings=not files,
        discard_events=discard_events,
    )
    if files:
        sources = resolve_sources(files, mappings)

        def open_files(
            states: LoadStates | None,
        ) -> AbstractContextManager[tuple[Iterator[Chunk], SortedHistory]]:
            return read_history_with_progress(
                sources, bundle, True, id_prefix, engines or None, states
            )

        with open_files(None) as (_, history):
            engine_ids = history.engine_ids
            _print_discarded(connection, bundle, history, discard_events)
        if not dry_run:
            topic = ensure_readings_topic(connection, bundle.engine_type)
            loads = open_load_states(connection, bundle, sources, id_prefix, events=True)
            states: LoadStates = {}  # the files replace the earlier loads
            with open_files(states) as (_, history):
                send_message_groups(connection, topic, _generate_groups(history, bundle, template))
                if loads:
                    loads.save_states({id_: states[id_] for id_ in engine_ids & states.keys()})
                print_send_summary(history.statistics, topic, rejects)
    else:
        stored_ids = {id_ for id_, _ in _read_timelines(connection, bundle, engines or None)}
        if missing_ids := engine_ids - stored_ids:
            raise UserError(
                f"no history is stored for {', '.join(sorted(missing_ids))}: give files"
            )
        engine_ids = stored_ids
        if not dry_run:
            events = [replace(template, engine_id=engine_id) for engine_id in sorted(engine_ids)]
            send_message_groups(
                connection, ensure_readings_topic(connection, bundle.engine_type), [events]
            )
    verb = "would" if dry_run else "will"
    typer.echo(f"The daemon {verb} rebuild {format_count(len(engine_ids), 'engine')}.")


def _read_timelines(
    connection: Connection, bundle: Bundle, engine_ids: Collection[str] | None
) -> Iterator[tuple[str, Timeline]]:
    from stream_monitor.kafka.stored_history import read_stored_timelines

    sensors = [sensor.name for sensor in bundle.manifest.sensors]
    return read_stored_timelines(connection, bundle.engine_type, sensors, engine_ids)


def _print_discarded(
    connection: Connection, bundle: Bundle, history: SortedHistory, discard_events: bool
) -> None:
    """Compare the stored history with the files, and consume `history`."""
    from stream_monitor.history.export import describe_discarded, hash_entry_keys

    retained_keys = {id_: hash_entry_keys(timeline) for id_, timeline in history.iter_timelines()}
    try:
        stored = _read_timelines(connection, bundle, history.engine_ids)
        descriptions = (
            (id_, describe_discarded(t, retained_keys[id_], discard_events)) for id_, t in stored
        )
        lines = [
            f"Engine {engine_id!r}: this discards {text}."
            for engine_id, text in descriptions
            if text
        ]
    except BrokerError as error:
        lines = [f"Cannot tell which stored readings this discards: {error}"]
    if len(lines) > _MAX_PRINTED_ENGINES:
        lines[_MAX_PRINTED_ENGINES:] = [
            f"And so on for {len(lines) - _MAX_PRINTED_ENGINES:,} more engines."
        ]
    typer.echo("\n".join(lines) or "The files have every stored reading, so this discards none.")


def _generate_groups(
    history: SortedHistory, bundle: Bundle, template: Event
) -> Iterator[list[Reading | Event]]:
    """Each engine's messages follow its `rebuild` event."""
    from stream_monitor.kafka.readings import convert_to_messages

    pending_ids = set(history.engine_ids)
    for chunk in history.iter_message_chunks():
        group: list[Reading | Event] = []
        for message in convert_to_messages(chunk.batch, bundle.manifest.sensors):
            if message.engine_id in pending_ids:
                pending_ids.remove(message.engine_id)
                group.append(replace(template, engine_id=message.engine_id))
            group.append(message)
        yield group
