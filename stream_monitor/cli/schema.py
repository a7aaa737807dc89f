"""`stream-monitor schema`."""

from typing import Annotated, Literal

import typer

MessageKind = Literal["reading", "event", "assessment", "divergence", "alert", "reject"]


def print_schema(message: Annotated[MessageKind, typer.Argument()]) -> None:
    """Print the JSON Schema of one kind of message."""
    import msgspec

    from stream_monitor import messages

    document = msgspec.json.schema(getattr(messages, message.capitalize()))
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    typer.echo(msgspec.json.format(msgspec.json.encode(dialect | document)))
