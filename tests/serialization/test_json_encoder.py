import json
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_monitor.serialization.json_decoder import JsonDecoder
from stream_monitor.serialization.json_encoder import MAX_CACHED_STEPS, AssessmentEncoder
from tests.pipeline.simulated_engine import SimulatedEngine

ENGINE = SimulatedEngine()
STEPS = st.integers(-2, 2).flatmap(
    lambda offset: st.sampled_from([-MAX_CACHED_STEPS + offset, offset, MAX_CACHED_STEPS + offset])
)


def test_numbers_are_rounded_alike_inside_and_outside_the_cached_range():
    values = [json.dumps(message).encode() for message in ENGINE.simulate_flights(1)]
    batch = JsonDecoder(ENGINE.bundle.manifest.sensors).decode_messages(values).batch
    table = ENGINE.create_monitor().process_batch(batch).assessments
    encoder = AssessmentEncoder(ENGINE.bundle)

    @given(STEPS | st.integers(-(10**9), 10**9), st.floats(-0.4, 0.4))
    def check_number(steps, fraction):
        changed = replace(
            table,
            efficiency=np.full(table.efficiency.shape, (steps + fraction) / 100),
            flow=np.full_like(table.flow, np.inf),
            deltas=np.full_like(table.deltas, np.nan),
        )
        (encoded,) = encoder.encode_table(changed).json
        assert json.loads(encoded)["health"]["hpc"] == {"efficiency": steps / 100, "flow": None}
        assert json.loads(encoded)["deltas"] == {}
        assert b"-0.0," not in encoded

    check_number()
