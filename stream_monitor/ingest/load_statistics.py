"""The row counts, notices and rejects of one load."""

import io
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import msgspec
import polars as pl

from stream_monitor.batch import RowError
from stream_monitor.ingest.records import Chunk
from stream_monitor.messages import MAX_NAME_LENGTH, Reject


class LoadStatistics:
    """Counts the outcome of every row. Rejects are buffered in `reject_file`, as JSON Lines.

    At the end of a load, row_count + derived_counts.total() − recorder_sample_count equals
    accepted_count + rejected_count + repeat_count + excluded_count.
    """

    def __init__(self, engine_type: str, reject_file: IO[bytes]) -> None:
        self.file_names: list[str] = []
        self.notices: dict[str, None] = {}  # an insertion-ordered set
        self.row_count = 0
        self.recorder_sample_count = 0  # rows that were reduced to snapshots
        self.derived_counts: Counter[str] = Counter()  # additional records, by description
        self.accepted_count = 0
        self.repeat_count = 0
        self.excluded_count = 0  # removed by the `include_events` and `engine_ids` filters
        self._reject_counts: Counter[str] = Counter()  # by reason
        self._engine_type = engine_type
        self._reject_file = reject_file

    @property
    def rejected_count(self) -> int:
        return self._reject_counts.total()

    def add_file(self, name: str) -> int:
        """Register a file or sheet, and return its index in `file_names`."""
        self.file_names.append(name.encode(errors="replace").decode())
        return len(self.file_names) - 1

    def add_notice(self, text: str) -> None:
        self.notices[text] = None

    def reject_row(
        self, row_error: RowError, file_index: int, line: int, message: str | None = None
    ) -> None:
        self._append_reject(row_error, {"file": self.file_names[file_index], "line": line}, message)

    def reject_records(self, records: pl.DataFrame, reason: str, detail: pl.Expr) -> None:
        truncated_id = pl.col("engine_id").str.head(MAX_NAME_LENGTH)
        rows = records.select("file", "line", truncated_id, "cycle", detail=detail).rows()
        for file_index, line, engine_id, cycle, detail_text in rows:
            self.reject_row(RowError(0, reason, detail_text, engine_id, cycle), file_index, line)

    def record_unused_rows(self, chunk: Chunk, row_errors: Iterable[RowError]) -> None:
        """Reclassify the rows of `chunk` that its consumer rejected."""
        for row_error in row_errors:
            self._append_reject(row_error, chunk.get_source(row_error.row), None)
            self.accepted_count -= 1

    def iter_rejects(self) -> Iterator[Reject]:
        self._reject_file.seek(0)
        return map(msgspec.json.Decoder(Reject).decode, self._reject_file)

    def write_rejects(self, path: Path) -> None:
        self._reject_file.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(self._reject_file, file)

    def format_summary(self, outcome: str) -> str:
        """Return one sentence with all counts. `outcome` describes accepted rows, as in "used"."""
        file_count = format_count(len(self.file_names), "file")
        inputs = [f"Read {format_count(self.row_count, 'row')} from {file_count}"]
        if self.recorder_sample_count:
            inputs.append(f"of which {self.recorder_sample_count:,} were recorder samples")
        inputs += [f"plus {count:,} {kind}" for kind, count in self.derived_counts.items() if count]
        reasons = ", ".join(
            f"{count:,} {reason}" for reason, count in self._reject_counts.most_common()
        )
        outputs = [
            f"{self.accepted_count:,} {outcome}",
            f"{self.rejected_count:,} rejected" + (f" ({reasons})" if reasons else ""),
            f"{format_count(self.repeat_count, 'repeat')} skipped",
        ]
        if self.excluded_count:
            outputs.append(f"{self.excluded_count:,} excluded by options")
        return f"{', '.join(inputs)}: {', '.join(outputs)}."

    def _append_reject(
        self, row_error: RowError, source: dict[str, str | int], message: str | None
    ) -> None:
        _, reason, detail, engine_id, cycle = row_error
        self._reject_counts[reason] += 1
        reject = Reject(reason, detail, source, self._engine_type, engine_id, cycle, message)
        self._reject_file.seek(0, io.SEEK_END)
        self._reject_file.write(msgspec.json.encode(reject) + b"\n")


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
