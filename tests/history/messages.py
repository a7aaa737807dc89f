"""Renumber and send the readings of a test."""

from datetime import UTC, datetime, timedelta

START = datetime(2027, 1, 1, tzinfo=UTC)


def renumber_cycles(readings, cycles, timed=True):
    return [
        reading | {"cycle": cycle} | ({"time": START + timedelta(hours=6 * k)} if timed else {})
        for k, (reading, cycle) in enumerate(zip(readings, cycles, strict=True))
    ]


def send_individually(partition, messages):
    for message in messages:
        partition.send([message])
    return partition.published
