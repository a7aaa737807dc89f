"""Quix Streams with no model: decode, update 3 kB of state, publish; exactly once.

Arguments: broker, input topic, output topic, group, a sample result's path, a state directory.
"""

import json
import sys
from pathlib import Path

from quixstreams import Application

broker, source, target, group, sample, state_directory = sys.argv[1:]
RESULT = json.loads(Path(sample).read_text())
NEW_STATE = bytes(3000)


def process_reading(reading, state):
    # Raw bytes are the fastest state type, because they bypass its JSON serializer.
    old_state = state.get_bytes("engine", NEW_STATE)
    state.set_bytes("engine", reading["cycle"].to_bytes(8, "little") + old_state[8:])
    return {**RESULT, "engine_id": reading["engine_id"], "cycle": reading["cycle"]}


app = Application(
    broker_address=broker,
    consumer_group=group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    state_dir=state_directory,
    producer_extra_config={"linger.ms": 100},
    loglevel="WARNING",
)
app.dataframe(app.topic(source)).apply(process_reading, stateful=True).to_topic(app.topic(target))
app.run()
