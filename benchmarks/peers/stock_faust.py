"""Faust as its manual shows it, with no model: a Record, `async for`, a Table and `send`.

It uses at-least-once processing, which is cheaper. Its arguments are those of quix.py.
"""

import asyncio
import json
import sys
from pathlib import Path

import faust

broker, source, target, group, sample, state_directory = sys.argv[1:]
RESULT = json.loads(Path(sample).read_text())
NEW_STATE = "0" * 3000


class ReadingRecord(faust.Record):
    engine_id: str
    cycle: int
    sensors: dict


async def main():
    app = faust.App(
        group,
        broker=f"kafka://{broker}",
        datadir=state_directory,
        topic_partitions=6,
        web_enabled=False,
    )
    results = app.topic(target)
    engines = app.Table("engines", default=lambda: NEW_STATE)

    @app.agent(app.topic(source, value_type=ReadingRecord))
    async def process_readings(readings):
        async for reading in readings:
            engines[reading.engine_id] = f"{reading.cycle:8}" + engines[reading.engine_id][8:]
            result = {**RESULT, "engine_id": reading.engine_id, "cycle": reading.cycle}
            await results.send(key=reading.engine_id, value=result)

    await app.start()  # not `faust worker`, which listens on every interface
    await app.wait_until_stopped()


asyncio.run(main())
