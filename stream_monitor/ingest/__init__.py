"""Convert files to ordered batches of readings and events. Start at `history.read_history`."""

from stream_monitor.ingest.errors import InputError
from stream_monitor.ingest.history import SortedHistory, read_history
from stream_monitor.ingest.load_statistics import LoadStatistics
from stream_monitor.ingest.mapping.schema import TableMapping, load_mapping
from stream_monitor.ingest.records import Chunk
from stream_monitor.ingest.sources import Source, find_sources

__all__ = [
    "Chunk",
    "InputError",
    "LoadStatistics",
    "SortedHistory",
    "Source",
    "TableMapping",
    "find_sources",
    "load_mapping",
    "read_history",
]
