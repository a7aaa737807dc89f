"""Send the demo fleets to Kafka continuously, one flight at a time."""

import asyncio
from collections.abc import Iterable, Sequence

import msgspec
from aiokafka import AIOKafkaProducer

from stream_monitor.bundle.loader import Bundle
from stream_monitor.demo.arrivals import list_arrivals
from stream_monitor.demo.fleet import FLIGHT_INTERVAL, generate_demo_fleet
from stream_monitor.kafka.connection import Connection
from stream_monitor.kafka.readings import (
    InputMessage,
    open_readings_producer,
    produce_message_groups,
)
from stream_monitor.messages import Event

# The flights before these are sent without delay, so that the page opens with trends and alerts.
LIVE_FLIGHT_COUNT = 55
FLIGHT_INTERVAL_SECONDS = 2.0
RESTART_DELAY_SECONDS = 120.0  # for which the page shows the fleet after its last flight
ENGINE_ID_PREFIX = "demo-"  # so that `rebuild` never resets a real engine


async def feed_fleets(connection: Connection, bundles: Sequence[Bundle], seed: int) -> None:
    """Send the demo fleet of each of `bundles` repeatedly, until cancelled."""
    async with open_readings_producer(connection) as producer:
        while True:
            await asyncio.gather(
                *(_feed_fleet(connection, producer, bundle, seed) for bundle in bundles)
            )
            await asyncio.sleep(RESTART_DELAY_SECONDS)


async def _feed_fleet(
    connection: Connection, producer: AIOKafkaProducer, bundle: Bundle, seed: int
) -> None:
    """Clear the history of each engine, and send its flights once."""
    topic = connection.names.get_readings_topic(bundle.engine_type)

    async def send_messages(messages: Iterable[InputMessage]) -> None:
        await produce_message_groups(producer, topic, [map(_add_id_prefix, messages)])

    fleet = generate_demo_fleet(bundle, seed)
    await send_messages(
        Event(engine_id=truth.engine_id, event="rebuild", discard_events=True)
        for truth in fleet.ground_truth
    )
    arrivals = list_arrivals(fleet)
    live_start_time = arrivals[-1].time - LIVE_FLIGHT_COUNT * FLIGHT_INTERVAL
    for arrival in arrivals:
        if arrival.time > live_start_time:
            await asyncio.sleep(FLIGHT_INTERVAL_SECONDS)
        await send_messages(arrival.messages)


def _add_id_prefix(message: InputMessage) -> InputMessage:
    engine_id = ENGINE_ID_PREFIX + message.engine_id.removeprefix(ENGINE_ID_PREFIX)
    return msgspec.structs.replace(message, engine_id=engine_id)
