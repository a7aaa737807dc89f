"""Fill a partition's local copy of the history from Kafka, without blocking the event loop."""

import asyncio
import time

from stream_monitor.history.monitor import HistoryMonitor
from stream_monitor.streaming.transaction import TransactionalStore

# Between indexing steps of about 30 ms, so that live readings keep most of the core.
INDEX_PAUSE_SECONDS = 0.03
# After a restore, so that the worker first restores its other partitions and catches up.
LOAD_DELAY_SECONDS, LOAD_DELAY_POLL_SECONDS = 5.0, 0.05


async def wait_until_load_is_due(history: HistoryMonitor) -> None:
    """Return after the delay, or as soon as a replay needs the history."""
    deadline = time.monotonic() + LOAD_DELAY_SECONDS
    while not history.pending_replay_count and time.monotonic() < deadline:
        await asyncio.sleep(LOAD_DELAY_POLL_SECONDS)


async def load_history(store: TransactionalStore, history: HistoryMonitor) -> bool:
    """Return whether the topic had any segment."""
    await store.read_history(history.store.add_loaded_segments)
    has_segments = False
    while history.store.index_segments():
        has_segments = True
        await asyncio.sleep(INDEX_PAUSE_SECONDS)
    history.engines.finish_loading()
    return has_segments
