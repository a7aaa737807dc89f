"""The options of `run` that describe an existing feed: its mappings and its schema registry."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_monitor.cli.connection import declare_option, read_secret
from stream_monitor.errors import UserError

if TYPE_CHECKING:
    from stream_monitor.bundle.loader import Bundle
    from stream_monitor.serialization.json_decoder import RecordMapper
    from stream_monitor.serialization.schema_registry import SchemaRegistry

log = logging.getLogger(__name__)

FeedMappings = Annotated[
    list[Path] | None,
    typer.Option(
        "--mapping",
        envvar="STREAM_MONITOR_MAPPING",
        metavar="FILE",
        help="The names and units of the messages. If repeated, each engine type uses the first "
        "mapping that names only its sensors.",
    ),
]
RegistryUrl = Annotated[
    str | None,
    declare_option("SCHEMA_REGISTRY", "A registry for Avro and JSON Schema values.", metavar="URL"),
]
RegistryAuthority = Annotated[
    Path | None,
    declare_option(
        "SCHEMA_REGISTRY_CA",
        "The registry's authority, if not a public one.",
        exists=True,
        dir_okay=False,
        metavar="FILE",
    ),
]
RegistryUsername = Annotated[
    str | None,
    declare_option(
        "SCHEMA_REGISTRY_USERNAME",
        "The password goes in STREAM_MONITOR_SCHEMA_REGISTRY_PASSWORD[_FILE].",
    ),
]


def load_mappers(paths: Sequence[Path], bundles: Sequence[Bundle]) -> dict[str, RecordMapper]:
    """Return the mapper of each engine type that has one. Every mapping must be used."""
    mappers: dict[str, RecordMapper] = {}
    for path in paths:
        # Imported here, so that a daemon with no mapping does not load polars.
        from stream_monitor.ingest import load_mapping
        from stream_monitor.ingest.parsing.mapped_messages import MessageMapper
        from stream_monitor.pipeline.model import get_engine_model
        from stream_monitor.pipeline.reading_distance import compute_mahalanobis_distances

        mapping = load_mapping(path)
        names = {name for section in mapping.list_sections() for name in section.sensors}
        candidates = [bundle for bundle in bundles if bundle.engine_type not in mappers]
        if not candidates:
            raise UserError(f"{path} is not used: each engine type has an earlier mapping")
        matches = [b for b in candidates if names <= {s.name for s in b.manifest.sensors}]
        for bundle in matches or candidates[:1]:  # with no match, the error names the sensor
            distances = partial(compute_mahalanobis_distances, get_engine_model(bundle))
            try:
                mappers[bundle.engine_type] = MessageMapper(
                    mapping, bundle.manifest.sensors, distances
                )
            except UserError as error:
                raise UserError(f"cannot use {path} for {bundle.engine_type}: {error}") from None
            log.info("mapping", extra={"engine_type": bundle.engine_type, "file": path})
    return mappers


def create_registry(
    url: str | None, ca_file: Path | None, username: str | None
) -> SchemaRegistry | None:
    password = read_secret("SCHEMA_REGISTRY_PASSWORD")
    if url is None:
        if ca_file or username:
            raise UserError("--schema-registry-ca and its username need --schema-registry URL")
        return None
    if bool(username) != bool(password):
        raise UserError(
            "the schema registry needs both --schema-registry-username and a password in "
            "STREAM_MONITOR_SCHEMA_REGISTRY_PASSWORD[_FILE]"
        )
    from stream_monitor.serialization.schema_registry import SchemaRegistry

    return SchemaRegistry(url, ca_file, username, password)
