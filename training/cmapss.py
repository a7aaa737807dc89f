"""NASA's Turbofan Engine Degradation Simulation data set, C-MAPSS (Saxena and Goebel, 2008).

There are four subsets of engines. A `train` file runs each engine to failure. A `test` file
truncates each engine's record, and the `RUL` file gives its remaining cycles. The columns are the
unit number, the cycle, and the 24 values of the `cmapss` engine type.

    >>> load_training_history(Path("data"), ["FD001"]).sensors.shape
    (20631, 24)
"""

import hashlib
import http.client
import io
import urllib.request
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.errors import UserError
from stream_monitor.messages import Event
from training.history import History

FileKind = Literal["train", "test", "RUL"]

SUBSETS = ("FD001", "FD002", "FD003", "FD004")
# The mirror that NASA's ProgPy uses.
DATASET_URL = "https://zenodo.org/records/15346912/files/CMAPSSData.zip"
MAX_DOWNLOAD_BYTES = 50_000_000  # applies to the archive (12 MB) and to each of its members
TIMEOUT_SECONDS = 60

# SHA-256 of each file with LF line endings.
FILE_HASHES = {
    "RUL_FD001.txt": "a19c8ec94931949d0485bdc35118206e9c81c4547b422efb9cf86f4ceddbceca",
    "RUL_FD002.txt": "c851dd96a6ea6998d3c4a8f834d3c8013aa90e93a6ed950dc826ad0655b2906b",
    "RUL_FD003.txt": "df1e0566306b174a2de41c67a3e7a51877889598b78643fc3e5685259091b7cb",
    "RUL_FD004.txt": "196b836b85a95ac7fdbbf29c5fdf1657382eafa445644d114ffaaf50dc2975e1",
    "test_FD001.txt": "3cda7109ce17bafb5443f2ac926cfcf88154b941b8c4cf95eb55d1ddd6f52851",
    "test_FD002.txt": "de7b5bf7e998a985c378488480528b7c02cff1406a46740def362dda8d9b4e02",
    "test_FD003.txt": "299babd63c8d987cef079c4a425429f33b3a34797d803bbe2ad48c29dbd0d790",
    "test_FD004.txt": "1dc675fff0624bac10786927c6715b37d1297657137400d2b1a3138d777a3ba5",
    "train_FD001.txt": "963b5e22825b34d8b21c69e1aeb4af3e647050eb672ee8834ba4b5d91d2de0f8",
    "train_FD002.txt": "dac6c4dbc4e7c1bdeb5747da3d313d05c395bb99801b44a002b26a2ba13d788f",
    "train_FD003.txt": "2abbe9968cc5e8eb091980f51b20f62bb4127336d3482cb52071d53bf23329e2",
    "train_FD004.txt": "27ef6160b6a1dcb2613a88de9c239f763b223f02cdc41dc5cdedc5dc189b6218",
}


class CmapssDataError(UserError):
    """The C-MAPSS files are missing, unreadable, or differ from NASA's."""


def find_data_file(data_directory: Path, kind: FileKind, subset: str) -> Path:
    directory = data_directory / "cmapss"
    for suffix in (".txt", ".txt.gz"):
        if (path := directory / f"{kind}_{subset}{suffix}").is_file():
            return path
    raise CmapssDataError(
        f"{kind}_{subset}.txt is not in {directory}: run `stream-monitor-train fetch`, "
        "or set the data directory with --data or STREAM_MONITOR_DATA"
    )


def load_training_history(data_directory: Path, subsets: Sequence[str] = SUBSETS) -> History:
    """Load the training engines, with ids such as FD001-1 and a `retire` event at each failure."""
    history = _load_subsets(data_directory, "train", subsets)
    failure_cycles = history.cycle[history.get_last_rows()].tolist()
    history.events.extend(
        Event(engine_id=engine_id, cycle=cycle, event="retire")
        for engine_id, cycle in zip(history.engine_ids, failure_cycles, strict=True)
    )
    return history


def load_test_history(data_directory: Path, subsets: Sequence[str] = SUBSETS) -> History:
    """Load the test engines. Use them only for final scores, never for model selection."""
    return _load_subsets(data_directory, "test", subsets)


def load_true_lives(data_directory: Path, subsets: Sequence[str] = SUBSETS) -> FloatArray:
    """Load the (test engines,) remaining cycles after each engine's last row."""
    paths = [find_data_file(data_directory, "RUL", subset) for subset in subsets]
    return np.concatenate([_read_table(path)[:, 0] for path in paths])


def _load_subsets(data_directory: Path, kind: FileKind, subsets: Sequence[str]) -> History:
    engine_ids: list[str] = []
    tables = [_read_table(find_data_file(data_directory, kind, subset)) for subset in subsets]
    for subset, table in zip(subsets, tables, strict=True):
        unit_numbers, engine = np.unique(table[:, 0], return_inverse=True)
        table[:, 0] = len(engine_ids) + engine
        engine_ids += [f"{subset}-{number:.0f}" for number in unit_numbers]
    rows = np.concatenate(tables)
    engine, cycle = rows[:, :2].T.astype(np.int64, order="C")
    return History(engine_ids, engine, cycle, [None] * len(rows), rows[:, 2:], [])


def _read_table(path: Path) -> FloatArray:
    try:
        return np.loadtxt(path, ndmin=2)
    except (ValueError, OSError, EOFError) as error:
        raise CmapssDataError(f"{path} cannot be read as a C-MAPSS file: {error}") from error


def download_dataset(data_directory: Path, url: str = DATASET_URL) -> Path:
    """Save the twelve files in `data_directory`/cmapss, only if every hash matches."""
    files = _download_files(url)
    for name, expected_hash in FILE_HASHES.items():
        if name not in files:
            raise CmapssDataError(f"{url} does not contain {name}")
        # Mirrors of the data set differ in their line endings.
        files[name] = files[name].replace(b"\r\n", b"\n")
        if hashlib.sha256(files[name]).hexdigest() != expected_hash:
            raise CmapssDataError(
                f"{name} from {url} does not match its SHA-256 hash; no file was written"
            )
    directory = data_directory / "cmapss"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            temporary_path = directory / f"{name}.part"
            temporary_path.write_bytes(content)
            temporary_path.replace(directory / name)
    except OSError as error:
        raise CmapssDataError(f"cannot write to {directory}: {error}") from error
    return directory


def _download_files(url: str) -> dict[str, bytes]:
    """Return the members of the zip archive at `url` whose base names are in `FILE_HASHES`."""
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            body = response.read(MAX_DOWNLOAD_BYTES + 1)
        if len(body) > MAX_DOWNLOAD_BYTES:
            raise CmapssDataError(
                f"{url} is larger than {MAX_DOWNLOAD_BYTES:,} bytes, so it is not C-MAPSS"
            )
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            members = {Path(name).name: name for name in archive.namelist()}
            return {
                name: archive.open(members[name]).read(MAX_DOWNLOAD_BYTES)
                for name in FILE_HASHES.keys() & members.keys()
            }
    except (OSError, ValueError, http.client.HTTPException, zipfile.BadZipFile) as error:
        raise CmapssDataError(f"cannot download C-MAPSS from {url}: {error}") from error
