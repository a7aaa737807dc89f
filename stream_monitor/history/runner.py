"""Run a partition's due replays, one step at a time."""

import logging
from collections.abc import Callable, Iterator
from itertools import islice

from stream_monitor.errors import TransientError
from stream_monitor.history.engines import LossHandler, PartitionEngines
from stream_monitor.history.output import HistoryOutput
from stream_monitor.history.replay import (
    STEP_ROWS,
    ReplayContext,
    run_replays,
)
from stream_monitor.history.replay_plan import EngineReplay, plan_replay
from stream_monitor.history.scheduler import ReplayScheduler
from stream_monitor.history.store import HistoryStore
from stream_monitor.serialization.json_encoder import AssessmentEncoder

MAX_REPLAYED_ENGINES = 200  # each adds a state to the transaction
# Enough to fill the pipeline's batches between snapshots. Planning them takes about 80 ms.
MAX_PLANNED_ROWS = 20_000

log = logging.getLogger(__name__)


class ReplayRunner:
    def __init__(
        self,
        engines: PartitionEngines,
        store: HistoryStore,
        encoder: AssessmentEncoder,
        on_loss: LossHandler,
        clock: Callable[[], float],
    ) -> None:
        self.scheduler = ReplayScheduler()
        self.active_replays: dict[str, EngineReplay | None] = {}  # None while it is planned
        self._engines, self._store, self._encoder = engines, store, encoder
        self._on_loss, self._clock = on_loss, clock
        self._steps: Iterator[HistoryOutput] = iter(())

    def request_replay(self, engine_id: str, expects_more: bool = False) -> None:
        self.scheduler.record_change(engine_id, self._clock(), expects_more)

    def is_replay_due(self, has_backlog: bool) -> bool:
        return next(self.scheduler.iterate_due(self._clock(), has_backlog), None) is not None

    def take_step(self, has_backlog: bool) -> HistoryOutput:
        """Continue the active replays, or else start the due ones, which needs a current store.

        A defect in one replay must not stop the partition. A restart tries that replay again.
        """
        if not self.active_replays:
            self._steps = self._start_replays(has_backlog)
        try:
            output = next(self._steps)
        except TransientError:
            raise
        except Exception as error:
            message = "a replay failed, so these engines' results do not match their histories"
            self._on_loss(
                "replay_failed", message, engines=sorted(self.active_replays), cause=repr(error)
            )
            log.exception("the replay's traceback")
            self.active_replays.clear()
            output = HistoryOutput()
        if not self.active_replays:
            self._steps = iter(())  # frees the replayed histories
        return output

    def _start_replays(self, has_backlog: bool) -> Iterator[HistoryOutput]:
        """Replay due engines together."""
        start = self._clock()

        def finish_replay(replay: EngineReplay) -> None:
            engine_id, head = replay.engine_id, self._engines.heads[replay.engine_id]
            previous, head.cursor = head.cursor, replay.timeline.cursor
            head.settings_digest = self._engines.settings_digest
            head.needs_replay = engine_id in self.scheduler
            if head.needs_replay:  # more messages arrived during this replay
                head.cursor.raise_lower_bounds(previous.min_cycle, previous.min_time)
                head.cursor.accepts_events = False
            else:
                replay.restore_head(head)
            self._engines.stateless_ids.discard(engine_id)
            del self.active_replays[engine_id]
            self._engines.changed_ids.add(engine_id)
            now = self._clock()
            self.scheduler.record_replay(engine_id, now, (now - start) / len(replays))

        context = ReplayContext(self._engines.monitor, self._encoder, finish_replay)
        replays, row_count = list[EngineReplay](), 0
        for engine_id in list(
            islice(self.scheduler.iterate_due(start, has_backlog), MAX_REPLAYED_ENGINES)
        ):
            self.scheduler.remove_engine(engine_id)
            self.active_replays[engine_id] = None
            replays.append(plan_replay(self._store, context.monitor, engine_id))
            self.active_replays[engine_id] = replays[-1]
            if (row_count := row_count + len(replays[-1].timeline.rows)) >= MAX_PLANNED_ROWS:
                break
        if row_count > 2 * STEP_ROWS:  # planning so many rows was a step of its own
            yield HistoryOutput()
        yield from run_replays(context, replays)
