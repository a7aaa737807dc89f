"""Generates Kafka records for a fleet of any size, by repeating a bundle's simulated lives."""

import random
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from stream_monitor.bundle.loader import load_bundle
from stream_monitor.demo.fleet import generate_demo_fleet
from stream_monitor.messages import Reading

WARM_UP_FLIGHTS = 20  # past every engine's warm-up, so that all the models run
# The rest of the simulated lives, in which about half the engines get a fault.
MEASURED_FLIGHTS = 100

type Record = tuple[bytes, bytes]  # a key and a value


class BenchmarkFleet:
    """With `with_gaps`, 5% of the sensor values and every second cycle are missing.

    Each life is truncated to `flight_limit` flights, and repeats alternately reversed and forward.
    """

    def __init__(
        self,
        engine_type: str,
        engine_count: int,
        with_gaps: bool = False,
        flight_limit: int | None = None,
    ) -> None:
        self.engine_type = engine_type
        self.keys = [b"%06d" % index for index in range(engine_count)]
        self._cycle_stride = 2 if with_gaps else 1
        rng = random.Random(0)
        lives = defaultdict(list)
        for message in generate_demo_fleet(load_bundle(engine_type), 0).messages:
            if isinstance(message, Reading):
                sensors = {
                    name: None if with_gaps and rng.random() < 0.05 else value
                    for name, value in message.sensors.items()
                }
                fields = {"sensors": sensors} | ({"phase": message.phase} if message.phase else {})
                lives[message.engine_id].append(msgspec.json.encode(fields)[1:])
        self._lives = [life[:flight_limit] + life[:flight_limit][::-1] for life in lives.values()]
        self._next_flight = 0

    def generate_records(self, flight_count: int) -> Iterator[Record]:
        """Yield the records of every engine's next `flight_count` flights."""
        for _ in range(flight_count):
            flight, self._next_flight = self._next_flight, self._next_flight + 1
            snapshots = [life[flight % len(life)] for life in self._lives]
            cycle = 1 + flight * self._cycle_stride
            for index, key in enumerate(self.keys):
                snapshot = snapshots[index % len(snapshots)]
                yield key, b'{"engine_id":"%s","cycle":%d,%s' % (key, cycle, snapshot)
