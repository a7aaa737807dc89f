"""Report the progress of consuming a history."""

from collections.abc import Callable, Iterator

from stream_monitor.ingest.history import SortedHistory
from stream_monitor.ingest.records import Chunk

# Takes the name of the stage, or None at the end, and the completed and the total count of rows.
ProgressCallback = Callable[[str | None, int, int | None], None]


def ignore_progress(stage: str | None, completed: int, total: int | None) -> None:
    """The `ProgressCallback` that shows nothing."""


def track_chunks(history: SortedHistory, on_progress: ProgressCallback) -> Iterator[Chunk]:
    processed_count = 0
    for chunk in history.iter_chunks():
        yield chunk
        processed_count += len(chunk.batch)
        on_progress("Processing", processed_count, len(history))
    on_progress(None, processed_count, processed_count)
