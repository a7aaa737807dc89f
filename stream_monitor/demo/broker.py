"""An in-process substitute for Kafka: librdkafka's mock cluster, on loopback."""

from collections.abc import Iterator
from contextlib import contextmanager

import confluent_kafka

from stream_monitor.kafka.connection import Connection


@contextmanager
def start_embedded_broker() -> Iterator[Connection]:
    """Yield a connection to it. It retains about 5 MB per partition, so limit the backlog."""
    client = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    try:
        (broker,) = client.list_topics(timeout=30).brokers.values()
        connection = Connection(f"{broker.host}:{broker.port}", embedded=True)
        for topic in connection.names.outputs:
            client.list_topics(topic, timeout=30)  # a metadata request auto-creates the topic
        yield connection
    finally:
        client.close()
