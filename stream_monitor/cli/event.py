"""`stream-monitor event`: send one maintenance event."""

import time
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from stream_monitor.cli.connection import add_connection_options
from stream_monitor.cli.loading import EngineTypeOption
from stream_monitor.errors import UserError
from stream_monitor.kafka.connection import Connection
from stream_monitor.messages import Event

if TYPE_CHECKING:
    from stream_monitor.kafka.answers import AnswerReader

EventKindArgument = Literal[
    "wash", "shop_visit", "sensor_change", "install", "retire", "acknowledge", "void"
]


@add_connection_options
def send_event(
    kind: Annotated[EventKindArgument, typer.Argument(help="What was done.")],
    engine_id: Annotated[str, typer.Argument(help="The engine's serial number.")],
    engine_type: EngineTypeOption,
    connection: Connection,
    cycle: Annotated[
        int | None, typer.Option(help="The last cycle before it. By default it acts now.")
    ] = None,
    event_time: Annotated[
        str | None,
        typer.Option("--time", metavar="DATE", help="When it was done, in RFC 3339 or as a date."),
    ] = None,
    components: Annotated[
        list[str] | None,
        typer.Option("--component", help="shop_visit: what was restored; all by default."),
    ] = None,
    sensor: Annotated[str | None, typer.Option(help="sensor_change: which sensor.")] = None,
    aircraft: Annotated[str | None, typer.Option(help="install: on which aircraft.")] = None,
    position: Annotated[str | None, typer.Option(help="install: in which position.")] = None,
    alert_id: Annotated[str | None, typer.Option(help="acknowledge: the alert's id.")] = None,
    target: Annotated[
        str | None, typer.Option(help="void: the id of the assessment or the event to withdraw.")
    ] = None,
    by: Annotated[str | None, typer.Option(help="Who did it.")] = None,
    note: Annotated[str | None, typer.Option(help="Free text.")] = None,
    timeout: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How long to wait for the daemon's answer."),
    ] = 5,
) -> None:
    """Tell the daemon of a wash, shop visit or other event. Exits with 1 if it rejects it."""
    from stream_monitor.bundle.loader import load_bundle
    from stream_monitor.events import format_event_id, validate_event
    from stream_monitor.ingest.records import parse_position
    from stream_monitor.kafka.answers import AnswerUnavailableError, open_answer_reader
    from stream_monitor.kafka.readings import send_message_groups
    from stream_monitor.kafka.topics import ensure_readings_topic
    from stream_monitor.values import parse_time

    fields: dict[str, object] = {
        "engine_id": engine_id,
        "event": kind,
        "cycle": cycle,
        "time": datetime.now(UTC) if cycle is None else None,
        "components": components or (),
        "sensor": sensor,
        "aircraft": aircraft,
        "position": parse_position(position),
        "alert_id": alert_id,
        "target": target,
        "by": by,
        "note": note,
    }
    try:
        if event_time:
            fields["time"] = parse_time(event_time)
        message = msgspec.convert(fields, Event)
    except (msgspec.ValidationError, ValueError) as error:
        raise UserError(f"cannot send this event: {error}") from error
    bundle = load_bundle(engine_type)
    # The daemon validates it too, but reports errors on a topic that this user may not read.
    validate_event(message, bundle.manifest)
    topic = ensure_readings_topic(connection, bundle.engine_type)
    message.id = format_event_id(bundle.engine_type, message)
    with open_answer_reader(connection, topic) if timeout else nullcontext() as reader:
        send_message_groups(connection, topic, [[message]])
        typer.echo(msgspec.json.encode(message))
        try:
            if reader:
                typer.echo(_wait_for_answer(reader, message, timeout), err=True)
        except AnswerUnavailableError as error:
            typer.echo(f"It was sent, but the daemon's answer cannot be read: {error}.", err=True)


def _wait_for_answer(reader: AnswerReader, event: Event, timeout_seconds: float) -> str:
    """Return a sentence on what the daemon did. Raises `UserError` if it rejected `event`."""
    reader.mark_sent([event.engine_id])
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        reader.poll_answers()
        for reject in reader.rejects:
            if f'"event":"{event.event}"' in (reject.message or ""):
                raise UserError(f"the daemon rejected the event: {reject.reason}: {reject.detail}")
        for applied in reader.events:
            if applied.id == event.id and applied.warning:
                return f"Warning: the event is stored, but {applied.warning}."
            if applied.id == event.id:
                return f"The daemon applied it after cycle {applied.cycle}."
    if reader.count_unprocessed():
        return f"The daemon has not answered in {timeout_seconds:g} s. The event waits for it."
    return "The daemon accepted it. It already had this event, or is still replaying the engine."
