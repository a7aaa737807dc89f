"""Find the input files, and select each one's mapping."""

import gzip
import io
import zlib
from collections.abc import Buffer, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import IO, Any

from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.mapping.schema import TableMapping

EXCEL_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET_SUFFIXES = {".parquet", ".pq"}
JSON_LINES_SUFFIXES = {".jsonl", ".ndjson", ".json"}
TEXT_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat"}
_DATA_SUFFIXES = EXCEL_SUFFIXES | PARQUET_SUFFIXES | JSON_LINES_SUFFIXES | TEXT_SUFFIXES
_IGNORED_PREFIXES = (".", "~$", "__MACOSX")  # hidden files, Excel's locks, and macOS's metadata
_IGNORED_STEMS = ("readme", "license")
# Measured data compresses by 3 to 30, and a constant by up to 1,032 with gzip.
MAX_EXPANSION_RATIO = 250
EXPANSION_ALLOWANCE_BYTES = 4_000_000  # a file may expand to this size at any ratio


@dataclass(frozen=True)
class Source:
    """An input file or directory, with its mapping. For a `data_frame`, `path` is only a label."""

    path: Path
    mapping: TableMapping | None = None
    data_frame: Any = field(default=None, compare=False)  # a polars or pandas table

    @property
    def is_gzipped(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def stem(self) -> str:
        return self._uncompressed_path.stem

    @property
    def suffix(self) -> str:
        return self._uncompressed_path.suffix.lower()

    @property
    def _uncompressed_path(self) -> Path:
        return self.path.with_suffix("") if self.is_gzipped else self.path

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        """Open the decompressed bytes. I/O and decoding errors are raised as `InputError`."""
        try:
            with self.path.open("rb") as file:
                yield io.BufferedReader(_GzipReader(file, self.path)) if self.is_gzipped else file
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot read {self.path}: {error}") from error
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not in the expected encoding ({error}). Save it as UTF-8, "
                'or set its encoding in a mapping, such as encoding = "cp1252" or "utf-16".'
            ) from error

    def list_files(self) -> list[Source]:
        """Return `[self]` for a file, or the data files under a directory, recursively."""
        if self.data_frame is not None:
            return [self]
        if not self.path.exists():
            raise InputError(f"there is no file or directory {self.path}")
        if not self.path.is_dir():
            return [self]
        files = [
            Source(path, self.mapping)
            for path in sorted(self.path.rglob("*"))
            if path.is_file()
            and not any(
                part.startswith(_IGNORED_PREFIXES) for part in path.relative_to(self.path).parts
            )
        ]
        data_files = [
            file
            for file in files
            if file.suffix in _DATA_SUFFIXES and file.stem.lower() not in _IGNORED_STEMS
        ]
        if not data_files:
            raise InputError(
                f"{self.path} contains no CSV, TSV, text, Excel, Parquet or JSONL file"
            )
        return data_files


class _GzipReader(io.RawIOBase):
    """Decompresses `file`, and applies `check_expansion` to what it has read so far."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file = file
        self._path = path
        self._stream = gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        byte_count = self._stream.readinto(memoryview(buffer)[:EXPANSION_ALLOWANCE_BYTES])
        if self._file.seekable():  # a pipe has no position
            check_expansion(self._path, self._stream.tell(), self._file.tell())
        return byte_count


def check_expansion(path: Path, expanded_bytes: int, compressed_bytes: int) -> None:
    """Raise `InputError` for a compressed file that would cost far more than its size suggests."""
    if expanded_bytes > max(EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO * compressed_bytes):
        raise InputError(
            f"{path} expands to more than {MAX_EXPANSION_RATIO} times its size, which is the "
            "limit. If it does hold readings, save them as an uncompressed CSV file."
        )


def find_sources(paths: Iterable[Path], mappings: Sequence[TableMapping] = ()) -> list[Source]:
    """Expand `paths` to files, each with the first mapping whose `files` pattern matches it."""
    return [
        Source(file.path, find_mapping(file.path, mappings))
        for path in paths
        for file in Source(path).list_files()
    ]


def find_mapping(path: Path, mappings: Sequence[TableMapping]) -> TableMapping | None:
    lowercase_path = path.absolute().as_posix().lower()
    return next(
        (mapping for mapping in mappings if fnmatch(lowercase_path, f"*/{mapping.files.lower()}")),
        None,
    )
