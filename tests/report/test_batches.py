"""`Report.add_batch`, used by `analyze`, is equivalent to `add_messages`."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import msgspec
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_monitor.report import Report
from stream_monitor.serialization.json_decoder import JsonDecoder
from stream_monitor.serialization.json_encoder import AssessmentEncoder
from tests.pipeline.simulated_engine import SimulatedEngine

START = datetime(2027, 1, 1, tzinfo=UTC)


def generate_history(engine_id, random):
    """Return messages with two phases, optional fields, outliers and events."""
    engine, messages = SimulatedEngine(name=engine_id), []
    for _ in range(30):
        for phase in random.sample(["takeoff", "cruise"], random.randint(1, 2)):
            cycle = engine.cycle
            (reading,) = engine.simulate_flights(
                1, offsets=random.choice([{}, {}, {"T5": None}, {"p1": 1e5}, {"T3": 1e40}])
            )
            engine.cycle, reading["phase"] = cycle, phase
            if random.random() < 0.3:
                reading["time"] = START + timedelta(days=cycle)
            if random.random() < 0.2:
                reading |= {"aircraft": f"G-{cycle}", "position": 1}
            messages.append(reading)
        engine.cycle += 1
        if random.random() < 0.1:
            messages += engine.create_event(random.choice(["wash", "install"]))
    return messages


def read_populated_columns(report, engine_type, engine_id):
    """Return the values of each column that has any, by phase and name."""
    columns = {}
    for series in report.get_series(engine_type, engine_id).assessments:
        quantized = np.frombuffer(series.values, np.int16).reshape(-1, len(series.columns))
        values = np.where(
            quantized == -32768, np.nan, quantized * np.frombuffer(series.scales, "f4")
        )
        columns |= {(series.phase, name): values[:, i] for i, name in enumerate(series.columns)}
        columns[series.phase, "axes"] = np.frombuffer(series.axes, np.float32)
    return {key: column for key, column in columns.items() if not np.isnan(column).all()}


@given(st.randoms(use_true_random=True), st.lists(st.integers(0, 100), max_size=4))
def test_adding_batches_is_equivalent_to_adding_their_messages(random, split_indices):
    messages = generate_history("a", random) + generate_history("b", random)
    monitor = SimulatedEngine().create_monitor()
    decoder, engine_type = JsonDecoder(monitor.bundle.manifest.sensors), monitor.bundle.engine_type
    encoder = AssessmentEncoder(monitor.bundle, raw_values=random.random() < 0.5)
    batch_report, message_report = (Report([monitor.bundle.manifest]) for _ in range(2))
    for start, stop in pairwise([0, *sorted(split_indices), None]):
        batch = decoder.decode_messages(list(map(msgspec.json.encode, messages[start:stop]))).batch
        assessments = encoder.encode_table(monitor.process_batch(batch).assessments)
        batch_report.add_batch(engine_type, assessments)
        message_report.add_messages(engine_type, assessments)
    assert batch_report.list_summaries() == message_report.list_summaries()
    assert batch_report.list_washes() == message_report.list_washes()
    reports = batch_report, message_report
    actual, expected = (report.list_margin_histories(engine_type) for report in reports)
    assert actual == expected
    for engine_id in "ab":
        actual, expected = (report.get_detail(engine_type, engine_id) for report in reports)
        assert actual == expected
        actual, expected = (
            read_populated_columns(built_report, engine_type, engine_id) for built_report in reports
        )
        assert actual.keys() == expected.keys()
        for (phase, column), values in expected.items():  # a message's numbers are rounded
            tolerance = 0.51 if column.startswith("delta") else 0.051
            quantization_step = np.nanmax(np.abs(values)) / 32_767
            np.testing.assert_allclose(
                actual[phase, column], values, atol=tolerance + 2 * quantization_step
            )
