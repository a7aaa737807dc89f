import json
import random
from contextlib import ExitStack
from datetime import datetime, timedelta
from unittest import mock

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_monitor.ingest import InputError, Source, read_history
from stream_monitor.ingest.sorting import engine_blocks, external_sort
from tests.ingest.loading import SENSORS, load_files

TIMED_HEADER = "engine_id,cycle,time,T3\n"


def format_json_lines(*messages):
    return "\n".join(json.dumps({"engine_id": "E"} | message) for message in messages)


def make_reading(cycle, **fields):
    return {"cycle": cycle, "sensors": {"T3": 800}, **fields}


@given(st.lists(st.lists(st.none() | st.integers(0, 9), max_size=9), max_size=12))
def test_external_sort_is_stable(frames):
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name, size in {"RUN_ROWS": 4, "BLOCK_ROWS": 2, "FAN_IN": 3}.items():
            patch.setattr(external_sort, name, size)
        sorter, rows = external_sort.ExternalSorter(["key"], stack), []
        for keys in frames:
            new_rows = [(key, str(len(rows) + index)) for index, key in enumerate(keys)]
            sorter.add_frame(
                pl.DataFrame(new_rows, {"key": pl.Int64, "name": pl.String}, orient="row")
            )
            rows += new_rows
        result = [row for frame in sorter.iter_sorted() for row in frame.rows()]
    assert result == sorted(rows, key=lambda row: -1 if row[0] is None else row[0])


def test_result_is_independent_of_row_order_and_spilling(write_file, monkeypatch):
    start = datetime(2026, 1, 1)
    rows = [
        f"{engine},{cycle},{start + timedelta(cycle) if cycle % 7 else ''},800,{cycle // 15}"
        for engine in "ABC"
        for cycle in [*range(40), 20]
    ]
    mapping = '[[counters]]\ncolumn = "washes"\nevent = "wash"'
    header = "engine_id,cycle,time,T3,washes"
    expected = load_files(write_file("\n".join([header, *rows])), mapping=mapping).messages
    assert len(expected) == 3 * 42
    for name, size in {"RUN_ROWS": 8, "BLOCK_ROWS": 3, "FAN_IN": 3}.items():
        monkeypatch.setattr(external_sort, name, size)
    monkeypatch.setattr(engine_blocks, "BLOCK_ROWS", 4)
    random.Random(0).shuffle(rows)
    files = [write_file("\n".join([header, *rows[n::9]]), f"{n}.csv") for n in range(9)]
    assert load_files(*files, mapping=mapping).messages == expected


def test_time_takes_precedence_over_a_decreasing_cycle_count(write_file):
    rows = "E,6500,2026-01-03,800\nE,8001,2026-01-02,800\nE,8000,2026-01-01,800\n"
    assert load_files(write_file(TIMED_HEADER + rows)).get_sequence() == [8000, 8001, 6500]


def test_reading_with_no_time_or_an_unset_clock_is_ordered_by_cycle(write_file):
    rows = "E,1,2026-01-01,800\nE,2,,800\nE,3,1970-01-01,800\nE,4,2026-01-04,800\n"
    assert load_files(write_file(TIMED_HEADER + rows)).get_sequence() == [1, 2, 3, 4]


@pytest.mark.parametrize("outlier_cycle", [7, 11])
def test_isolated_flight_with_an_incorrect_year_is_ordered_by_cycle(write_file, outlier_cycle):
    rows = [
        f"E,{cycle},{phase},{2016 if cycle == outlier_cycle else 2026}-01-{cycle:02} {hour}:00,800"
        for cycle in range(1, 12)
        for phase, hour in (("takeoff", 10), ("cruise", 11))
    ]
    result = load_files(write_file("\n".join(["engine_id,cycle,phase,time,T3", *rows])))
    assert result.lines == list(range(2, 24))


def test_cycle_count_reset_preserves_time_order(write_file):
    cycles = [*range(1, 15), *range(5, 20)]
    rows = [f"E,{cycle},2026-01-{day:02},800" for day, cycle in enumerate(cycles, 1)]
    assert load_files(write_file(TIMED_HEADER + "\n".join(rows))).get_sequence() == cycles


def test_event_is_ordered_after_its_cycle_or_at_its_time(write_file):
    readings = write_file(
        "engine_id,cycle,phase,time,T3\n"
        "E,1,takeoff,2026-01-01 09:00,800\nE,1,cruise,2026-01-01 10:00,800\n"
        "E,2,cruise,2026-01-03 10:00,800\nE,3,cruise,2026-01-05 10:00,800\n"
    )
    events = write_file(
        "engine_id,cycle,time,event,components\n"
        "E,,,Retire,\nE,,2026-01-04,Shop visit,HPC; HPT\nE,1,2026-01-01,wash,\n",
        "events.csv",
    )
    result = load_files(events, readings)
    assert result.get_sequence() == [1, 1, "wash", 2, "shop_visit", 3, "retire"]
    assert result.messages[4]["components"] == ["hpc", "hpt"]
    assert result.get_column("backfill") == [True] * 6 + [None]
    assert load_files(events, readings, include_events=False).get_sequence() == [1, 1, 2, 3]


def test_timed_event_among_untimed_readings_is_rejected(write_file):
    result = load_files(
        write_file("engine_id,cycle,T3\nE,1,800\nE,2,800"),
        write_file("engine_id,time,event\nE,2026-01-04,wash", "events.csv"),
    )
    assert result.get_sequence() == [1, 2]
    assert "needs a cycle" in result.rejects[0].detail


def test_json_event_without_a_cycle_keeps_its_file_order(write_file):
    text = format_json_lines(
        {"event": "install"}, make_reading(1), {"event": "wash"}, make_reading(2)
    )
    assert load_files(write_file(text, "a.jsonl")).get_sequence() == ["install", 1, "wash", 2]


def test_id_without_its_leading_zeros_gives_a_notice(write_file):
    text = "engine_id,cycle,T3,event\n007101,1,800,\n7101,2,800,\n7102,2,,wash"
    notices = " ".join(load_files(write_file(text)).statistics.notices)
    assert "007101 and 7101" in notices
    assert "no readings: 7102" in notices


def test_explicit_backfill_flag_is_preserved(write_file):
    text = format_json_lines(
        make_reading(1), make_reading(2, backfill=True), make_reading(1, engine_id="F", position=2)
    )
    result = load_files(write_file(text, "a.jsonl"))
    assert result.get_column("backfill") == [True, True, None]
    assert result.get_column("position") == [None, None, 2]


def test_identical_reading_is_a_repeat_and_a_later_different_one_corrects_it(write_file):
    result = load_files(
        write_file("engine_id,cycle,T3,p3\nE,1,800,\nE,2,801,\nE,2,801,\nE,2,802,\n")
    )
    assert result.get_column("T3") == [800, 802]
    assert result.get_column("backfill") == [True, None]
    assert result.statistics.repeat_count == 1
    assert (result.rejects, result.lines) == ([], [2, 5])


def test_undeclared_recorder_data_aborts_the_load(write_file):
    rows = "".join(f"E,1,{800 + second / 100}\n" for second in range(500))
    with pytest.raises(InputError, match="recorder"):
        load_files(write_file("engine_id,cycle,T3\n" + rows))


@pytest.mark.parametrize(
    ("when", "counts", "expected_cycles"),
    [
        ("rises", "3 3 4 4 4 5 5", [1, 4]),
        ("rises", "3 3 99 3 0 3 3", []),
        ("rises", "3 3 - - 4 4 4", [3]),
        ("resets", "8 9 10 0 1 2 3", [2]),
        ("is_set", "0 1 0 - 0 0 1", [1, 6]),
    ],
)
def test_counter_changes_create_events_and_outliers_do_not(
    write_file, when, counts, expected_cycles
):
    rows = [f"E,{cycle},800,{count}" for cycle, count in enumerate(counts.split())]
    path = write_file("\n".join(["engine_id,cycle,T3,W", *rows, "F,0,800,0", "F,1,800,0"]))
    result = load_files(
        path, mapping=f'[[counters]]\ncolumn = "W"\nevent = "wash"\nwhen = "{when}"'
    )
    assert [m["cycle"] for m in result.messages if "event" in m] == expected_cycles


def load_counter_parts(write_file, parts, counts, when):
    """Load each range of cycles alone, and return the cycles of the washes that are not voided."""
    states, washes, voided_ids = {}, {}, set()
    for cycles in parts:
        rows = [f"E,{cycle},800,{counts[cycle]}" for cycle in cycles]
        result = load_files(
            write_file("\n".join(["engine_id,cycle,T3,W", *rows])),
            mapping=f'[[counters]]\ncolumn = "W"\nevent = "wash"\nwhen = "{when}"',
            load_states=states,
        )
        washes |= {m["id"]: m["cycle"] for m in result.messages if m.get("event") == "wash"}
        voided_ids |= {m["target"] for m in result.messages if m.get("event") == "void"}
    return sorted(cycle for id_, cycle in washes.items() if id_ not in voided_ids)


@pytest.mark.parametrize("order", ["012", "210", "021", "0120"])
@pytest.mark.parametrize(
    ("when", "counts"),
    [
        ("rises", [0] * 10 + [1] * 5 + [2] * 4 + [99] + [2] * 10),
        ("resets", [*range(50, 60), *range(5), *range(15)]),
    ],
)
def test_counters_give_the_same_events_however_loads_are_cut(write_file, order, when, counts):
    parts = [range(10 * int(index), 10 * int(index) + 10) for index in order]
    assert load_counter_parts(write_file, parts, counts, when) == [9, 14]


def test_counters_give_their_events_with_a_load_for_each_flight(write_file):
    parts = [[cycle] for cycle in range(8)]
    assert load_counter_parts(write_file, parts, [0, 0, 0, 1, "", 1, 2, 2], "rises") == [2, 5]


def test_simultaneous_counter_changes_create_one_shop_visit(write_file):
    mapping = "".join(
        f'[[counters]]\ncolumn = "{name}"\nevent = "shop_visit"\ncomponents = ["{name}"]\n'
        for name in ("hpc", "hpt")
    )
    result = load_files(
        write_file("engine_id,cycle,T3,hpc,hpt\nE,1,800,0,0\nE,2,800,1,1"), mapping=mapping
    )
    assert result.get_column("components") == [None, ["hpc", "hpt"], None]


def test_readings_with_no_cycle_are_numbered_by_flight(write_file):
    text = (
        "engine_id,time,phase,T3\nF,2026-01-01 09:00,cruise,800\n"
        "E,2026-01-01 14:00,takeoff,800\nE,2026-01-01 15:00,cruise,800\n"
        "E,2026-01-01 09:00,takeoff,800\nE,2026-01-01 10:00,cruise,800\n"
        "E,2026-01-02 09:00,cruise,800\nE,2026-01-02 09:00,cruise,800\n"
    )
    with read_history([Source(write_file(text), None)], SENSORS) as history:
        cycles = [cycle for chunk in history.iter_chunks() for cycle in chunk.batch.cycle]
    assert cycles == [1, 1, 2, 2, 3, 1]


def test_a_counter_gives_its_events_across_a_reset_of_the_cycles(write_file):
    rows = [f"E,{day % 10},2026-01-{day:02},800,{day // 7}" for day in range(1, 20)]
    path = write_file("\n".join(["engine_id,cycle,time,T3,W", *rows]))
    sequence = load_files(path, mapping='[[counters]]\ncolumn = "W"\nevent = "wash"').get_sequence()
    assert [index for index, item in enumerate(sequence) if item == "wash"] == [6, 14]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("EF"),
            st.sampled_from([0, 1, 2, 3, 2000]),
            st.sampled_from(["", "cruise", "Peak", "peak"]),
            st.sampled_from([0, 1, 50]),
        ),
        max_size=5,
    ),
    st.booleans(),
)
def test_regular_blocks_are_ordered_as_their_timelines_are(write_file, readings, is_timed):
    lines = [
        f"{engine},{cycle},{phase},{(2**30 + 10 * cycle + delay) * is_timed or ''},{800 + n}"
        for n, (engine, cycle, phase, delay) in enumerate(readings)
    ]
    path = write_file("\n".join(["engine_id,cycle,phase,time,T3", *lines]))

    def list_rows():
        with read_history([Source(path)], SENSORS) as loaded:
            return [
                (
                    b.engine_id[row],
                    b.cycle[row],
                    (b.cycle if b.age is None else b.age)[row],
                    b.sensors[row, 0],
                    b.backfill[row],
                    b.anomalies.get(row),
                    b.id_suffixes.get(row),
                )
                for b in (chunk.batch for chunk in loaded.iter_chunks())
                for row in range(len(b))
            ]

    with mock.patch("stream_monitor.ingest.history.order_regular_block", return_value=None):
        expected = list_rows()
    assert list_rows() == expected
