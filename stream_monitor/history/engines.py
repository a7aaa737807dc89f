"""Load and save a partition's engines, and recover those whose state or history is lost."""

import logging
from collections.abc import Callable

from stream_monitor.history.heads import (
    HistoryHead,
    StoredEngine,
    decode_stored_engine,
    encode_stored_engine,
    is_version_1,
)
from stream_monitor.history.origin import create_origin, create_origin_head, find_origin_boundary
from stream_monitor.history.output import HistoryOutput
from stream_monitor.history.snapshots import Snapshot
from stream_monitor.history.store import HistoryStore, create_log
from stream_monitor.pipeline import Monitor
from stream_monitor.pipeline.state.records import DamagedStateError

# Called with a reason, a message and details, for each loss of data that a replay cannot repair.
type LossHandler = Callable[..., None]

log = logging.getLogger(__name__)


class PartitionEngines:
    """Each engine has a head, and a state in `monitor`. The state topic stores them together."""

    def __init__(
        self,
        monitor: Monitor,
        store: HistoryStore,
        settings_digest: int,
        request_replay: Callable[[str], None],
        on_loss: LossHandler,
    ) -> None:
        self.monitor, self.settings_digest = monitor, settings_digest
        self.heads: dict[str, HistoryHead] = {}
        self.changed_ids: set[str] = set()  # since the last checkpoint
        self.stateless_ids: set[str] = set()  # their states were lost, and await a replay
        self.unsaved_origin_ids: set[str] = set()
        self._store, self._request_replay, self._on_loss = store, request_replay, on_loss
        self._restored_ids: set[str] = set()  # until the history is loaded
        self._expected_ids: set[str] = set()  # those of them that must have a history
        self._damaged_ids: set[str] = set()

    def restore_engine(self, engine_id: str, stored: bytes) -> None:
        """Load a value of the state topic. A damaged one is rebuilt from the history."""
        self._restored_ids.add(engine_id)
        try:
            if is_version_1(stored):
                self.monitor.restore_state(engine_id, stored)
                self.heads[engine_id] = create_origin_head(self.monitor, engine_id)
                self.unsaved_origin_ids.add(engine_id)
                return
            engine = decode_stored_engine(stored)
            if engine.state:
                self.monitor.restore_state(engine_id, engine.state)
            self.heads[engine_id] = engine.head
            if engine.head.settings_digest != self.settings_digest:
                engine.head.settings_digest = 0
            if engine.state and engine.head.cursor.flight_phases:
                self._expected_ids.add(engine_id)
            if not engine.state and engine.head.needs_replay:
                self.stateless_ids.add(engine_id)
            if engine.head.needs_replay:
                self._request_replay(engine_id)
        except DamagedStateError as error:
            log.error(
                "a state is rebuilt from its history",
                extra={"engine": engine_id, "cause": str(error)},
            )
            self._damaged_ids.add(engine_id)
            self._recover_engine(engine_id)

    def finish_loading(self) -> None:
        """Call it once the store has indexed the earlier segments. Recovers the lost states."""
        stored_ids = set(self._store.list_engine_ids(loaded_only=True))
        if lost_ids := stored_ids - self._restored_ids:
            log.error(
                "lost states are rebuilt from their history", extra={"engines": len(lost_ids)}
            )
        for engine_id in self._damaged_ids - stored_ids:
            message = "a damaged state has no stored history, so the engine starts anew"
            self._on_loss("state_lost", message, engine_id=engine_id)
        for engine_id in lost_ids:
            self._recover_engine(engine_id)
        for engine_id in self.stateless_ids & stored_ids:
            origin = create_log(self._store.read_sparse_blocks(engine_id)).find_active_origin()
            self.heads[engine_id].origin = origin.boundary if origin else None
        if orphaned_ids := self._expected_ids - stored_ids:
            message = "these engines' histories are gone, so only their later readings can change"
            self._on_loss("history_lost", message, engines=sorted(orphaned_ids)[:10])
        for engine_id in orphaned_ids:  # a replay of what is left would forget their faults
            self.heads[engine_id].origin = find_origin_boundary(self.monitor, engine_id)
        self.unsaved_origin_ids |= orphaned_ids
        self._restored_ids, self._expected_ids = set(), set()
        self._store.is_loaded = True

    def save_origins(self, engine_ids: set[str] | list[str], output: HistoryOutput) -> None:
        for engine_id in engine_ids:
            origin = create_origin(self.monitor, engine_id, self.heads[engine_id])
            output.segment.others.append((engine_id, origin))
            self.heads[engine_id].settings_digest = self.settings_digest
            self._store.delete_snapshots(engine_id)
        self.unsaved_origin_ids.difference_update(engine_ids)
        self.changed_ids.update(engine_ids)

    def take_snapshots(self, levels: dict[str, int], output: HistoryOutput) -> None:
        """`levels` is by engine id. Skips a state that a replay of its history would not give."""
        heads = self.heads
        engine_ids = [
            engine_id
            for engine_id in levels
            if heads[engine_id].settings_digest == self.settings_digest
            and not heads[engine_id].needs_replay
        ]
        for engine_id, state in self.monitor.encode_states(engine_ids).items():
            snapshot = Snapshot(heads[engine_id].cursor, state)
            output.snapshots.append((engine_id, levels[engine_id], snapshot))

    def encode_changed_engines(self) -> list[tuple[str, bytes]]:
        """Return the ids and values for the state topic, and clear `changed_ids`."""
        engine_ids, self.changed_ids = list(self.changed_ids), set()
        states = self.monitor.encode_states([i for i in engine_ids if i not in self.stateless_ids])
        return [
            (i, encode_stored_engine(StoredEngine(self.heads[i], states.get(i))))
            for i in engine_ids
        ]

    def _recover_engine(self, engine_id: str) -> None:
        self.heads.setdefault(engine_id, HistoryHead()).needs_replay = True
        self._store.delete_snapshots(engine_id)
        self.stateless_ids.add(engine_id)
        self.changed_ids.add(engine_id)
        self._request_replay(engine_id)
