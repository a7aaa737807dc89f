"""The Kafka client code that all commands share. It imports neither Faust nor the pipeline."""

import logging

# Without a handler, Python prints each of aiokafka's reconnection attempts on standard error.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
