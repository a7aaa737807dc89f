"""The private names of Faust and aiokafka that `faust_adapter.py` relies on still exist."""

import asyncio
from operator import attrgetter

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from stream_monitor.demo.broker import start_embedded_broker
from stream_monitor.kafka.connection import Connection
from stream_monitor.streaming import faust_adapter
from stream_monitor.streaming.faust_adapter import BatchFetchApp

OVERRIDDEN_NAMES = {
    "_GroupConsumerThread": "_create_worker_consumer",
    "_GroupConsumer": "_new_consumer_thread verify_event_path",
    "_GroupTransport": "Consumer",
    "_DisabledTableManager": "on_start",
    "_PassThroughSchema": "loads_value",
    "BatchFetchApp": (
        "_new_transport _create_directories _producer_flush _on_partitions_revoked "
        "_on_partitions_assigned consumer_generation_id BootStrategy.enable_kafka_producer "
        "BootStrategy.enable_web"
    ),
}


def assert_has_attributes(instance, names):
    attrgetter(*names.split())(instance)  # raises AttributeError with the missing name


@pytest.mark.parametrize("class_name", OVERRIDDEN_NAMES)
def test_each_overridden_name_exists_in_the_base_class(class_name):
    """Python accepts an override of a removed method, which is then never called."""
    base_class = getattr(faust_adapter, class_name).__base__
    assert_has_attributes(base_class, OVERRIDDEN_NAMES[class_name])


def test_the_private_attributes_of_faust_exist():
    async def check_attributes():
        app = BatchFetchApp(Connection("127.0.0.1:1"), None, None, None)  # never started
        assert_has_attributes(app.consumer, "_thread._ensure_consumer _thread.thread_loop")
        assert_has_attributes(app.tables, "_tables_registered.set")

    asyncio.run(check_attributes())


def test_the_private_attributes_of_aiokafka_exist():
    async def check_attributes(connection):
        settings, topic = connection.build_client_settings(), connection.names.alerts
        async with AIOKafkaConsumer(**settings, group_id="group") as consumer:
            assert_has_attributes(consumer._coordinator, "request_rejoin coordinator_id")
            consumer.assign([partition := TopicPartition(topic, 0)])
            assignment = consumer._subscription.subscription.assignment
            assert assignment.active
            consumer.seek(partition, 0)
            assert_has_attributes(
                assignment.state_value(partition),
                "has_valid_position position lso highwater timestamp",
            )
            await asyncio.sleep(0)  # `stop` fails if the consumer's tasks have not started
        async with AIOKafkaProducer(**settings) as producer:
            assert_has_attributes(producer, "_sender.sender_task _message_accumulator.fail_all")

    with start_embedded_broker() as connection:
        asyncio.run(check_attributes(connection))
