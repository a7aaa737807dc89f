"""JSON Lines and JSON files, as the commands read them."""

import json

import pytest

from stream_monitor.ingest import InputError
from stream_monitor.ingest.formats import json_lines
from tests.ingest.loading import load_files

RECORDS = [
    {"engine_id": "E", "cycle": cycle, "T3": 800.125 + cycle, "p3": 1e6, "N1": 4000}
    for cycle in (1, 2, 3)
]
EXPECTED_T3 = [801.125, 802.125, 803.125]


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, **options):
        (path := tmp_path / "readings.json").write_text(text)
        return load_files(path, **options)

    return write_and_load


def format_lines(*documents):
    return "\n".join(map(json.dumps, documents))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        "\ufeff" + json.dumps(RECORDS, indent=2),
        format_lines(RECORDS[:2], RECORDS[2:]),
        format_lines(*({"payload": record} for record in RECORDS)),
        format_lines(*RECORDS[:2], {name.upper(): value for name, value in RECORDS[2].items()}),
        format_lines(*(record | {"N1": float("nan")} for record in RECORDS)),
    ],
    ids=["array", "indented array", "arrays", "envelopes", "two spellings", "NaN"],
)
def test_each_layout_gives_the_same_readings(load_text, text):
    result = load_text(text)
    assert (result.get_column("T3"), result.rejects) == (EXPECTED_T3, [])


def test_a_key_that_first_appears_late_in_a_flat_file_is_read(load_text):
    records = [{"engine_id": "E", "cycle": cycle, "T3": 800} for cycle in range(1, 1500)]
    records[-1]["p3"] = 1e6
    assert load_text(format_lines(*records)).get_column("p3")[-1] == 1e6


def test_a_decimal_comma_in_the_mapping_does_not_change_json_numbers(load_text):
    result = load_text(format_lines(*RECORDS), mapping='decimal = ","')
    assert result.get_column("T3") == EXPECTED_T3


def test_an_array_file_past_the_limit_is_refused(load_text, monkeypatch):
    monkeypatch.setattr(json_lines, "MAX_ARRAY_FILE_BYTES", 100_000)
    with pytest.raises(InputError, match=r"100,000 bytes. Write one message on each line"):
        load_text(json.dumps(RECORDS * 1000))


def test_keys_that_match_no_sensor_are_named_in_a_notice(load_text):
    message = {"engine_id": "E", "cycle": 1, "sensors": {"T3": 800, "PS3": 1e6}}
    (notice,) = load_text(format_lines(message)).statistics.notices
    assert "'PS3'" in notice
