"""Decide when an engine's replay starts, so that a series of changes costs one replay."""

from collections.abc import Iterator
from dataclasses import dataclass

# Seconds. A change within this time of the engine's last replay, or after a rebuild, is taken to be
# part of a load. The replay then waits until no change has arrived for the debounce interval.
RECENT_REPLAY_SECONDS, DEBOUNCE_SECONDS = 2.0, 0.5
# Seconds that a replay waits at most, even behind a backlog, and the same as a multiple of the last
# replays' duration. The multiple bounds the fraction of a long load that goes to replays.
MAX_WAIT_SECONDS, MAX_WAIT_DURATIONS = 10.0, 10


@dataclass
class _PendingReplay:
    first_change: float
    due: float


class ReplayScheduler:
    """Times are those of a monotonic clock."""

    def __init__(self) -> None:
        self._pending: dict[str, _PendingReplay] = {}  # oldest first
        self._recent_ends: dict[str, float] = {}
        self._total_duration = 0.0  # of the replays since none was pending

    def __len__(self) -> int:
        return len(self._pending)

    def __contains__(self, engine_id: str) -> bool:
        return engine_id in self._pending

    def record_change(self, engine_id: str, now: float, expects_more: bool = False) -> None:
        is_recent = (
            now - self._recent_ends.get(engine_id, -RECENT_REPLAY_SECONDS - 1)
            < RECENT_REPLAY_SECONDS
        )
        pending = self._pending.get(engine_id)
        due = now + DEBOUNCE_SECONDS if expects_more or is_recent or pending else now
        self._pending[engine_id] = _PendingReplay(pending.first_change if pending else now, due)

    def record_replay(self, engine_id: str, now: float, duration: float) -> None:
        if not self._pending:
            self._total_duration = 0.0
            cutoff = now - RECENT_REPLAY_SECONDS
            self._recent_ends = {id_: end for id_, end in self._recent_ends.items() if end > cutoff}
        self._recent_ends[engine_id] = now
        self._total_duration += duration

    def iterate_due(self, now: float, has_backlog: bool) -> Iterator[str]:
        """Behind a backlog, which may hold more changes, only the overdue engines are due."""
        overdue_before = now - max(MAX_WAIT_SECONDS, MAX_WAIT_DURATIONS * self._total_duration)
        for engine_id, pending in self._pending.items():
            if pending.first_change <= overdue_before or (not has_backlog and pending.due <= now):
                yield engine_id
            elif has_backlog:
                return

    def remove_engine(self, engine_id: str) -> None:
        del self._pending[engine_id]
