"""The `fetch` command, against a local HTTP server."""

import gzip
import hashlib
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from typer.testing import CliRunner

from tests.kafka.processes import serve_in_thread
from tests.requirements import require_data
from training import cmapss
from training.cli.application import app

TRAINING_ROWS = b"1 1 " + b"0.5 " * 24 + b"\n1 2 " + b"0.5 " * 24 + b"\n"


@pytest.fixture
def archive_server(tmp_path):
    """A function that serves `files` as a zip archive on loopback, and returns its URL."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with serve_in_thread(HTTPServer(("127.0.0.1", 0), handler)) as server:

        def publish_archive(files):
            with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
            return f"http://127.0.0.1:{server.server_port}/set.zip"

        yield publish_archive


@pytest.fixture
def small_dataset(monkeypatch):
    files = {"train_FD001.txt": TRAINING_ROWS, "RUL_FD001.txt": b"112\n"}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    monkeypatch.setattr(cmapss, "FILE_HASHES", hashes)
    return files


def test_nasa_files_match_the_hashes(archive_server, tmp_path):
    files = {}
    for path in require_data("cmapss").glob("*_FD00?.txt*"):
        decompress = gzip.decompress if path.suffix == ".gz" else bytes
        files[path.name.removesuffix(".gz")] = decompress(path.read_bytes())
    environment = {"STREAM_MONITOR_DATA": str(tmp_path / "data")}
    result = CliRunner().invoke(app, ["fetch", "--url", archive_server(files)], env=environment)
    assert result.exit_code == 0, result.output
    assert cmapss.load_true_lives(tmp_path / "data").shape == (707,)


def test_download_ignores_directories_line_endings_and_extra_members(
    archive_server, small_dataset, tmp_path
):
    files = {f"CMAPSS/{name}": text.replace(b"\n", b"\r\n") for name, text in small_dataset.items()}
    directory = cmapss.download_dataset(
        tmp_path / "data", archive_server(files | {"readme.txt": b"hello"})
    )
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == small_dataset
    history = cmapss.load_training_history(tmp_path / "data", ["FD001"])
    assert [(e.engine_id, e.event, e.cycle) for e in history.events] == [("FD001-1", "retire", 2)]


@pytest.mark.parametrize(
    ("extra_files", "expected_error"),
    [({"RUL_FD001.txt": b"113\n"}, "RUL_FD001.txt .* SHA-256"), ({}, "not contain RUL_FD001.txt")],
)
def test_invalid_archive_is_rejected_and_no_file_is_written(
    archive_server, small_dataset, tmp_path, extra_files, expected_error
):
    with pytest.raises(cmapss.CmapssDataError, match=expected_error):
        cmapss.download_dataset(
            tmp_path / "data", archive_server({"train_FD001.txt": TRAINING_ROWS} | extra_files)
        )
    assert not (tmp_path / "data").exists()


def test_download_error_states_its_cause(archive_server, small_dataset, tmp_path, monkeypatch):
    url = archive_server(small_dataset)
    with pytest.raises(cmapss.CmapssDataError, match="404"):
        cmapss.download_dataset(tmp_path, url.replace("set.zip", "missing.zip"))
    with pytest.raises(cmapss.CmapssDataError, match="not a zip"):
        cmapss.download_dataset(tmp_path, url.removesuffix("set.zip"))
    monkeypatch.setattr(cmapss, "MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(cmapss.CmapssDataError, match="larger than"):
        cmapss.download_dataset(tmp_path, url)


def test_missing_data_error_suggests_the_fetch_command(tmp_path):
    with pytest.raises(cmapss.CmapssDataError, match="stream-monitor-train fetch"):
        cmapss.load_training_history(tmp_path)
