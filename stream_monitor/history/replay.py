"""Run engines' histories through the pipeline again, and publish what has changed."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

from msgspec.structs import replace

from stream_monitor.bundle.loader import Bundle
from stream_monitor.history.alerts import reconcile_alerts
from stream_monitor.history.output import HistoryOutput, compute_event_digests
from stream_monitor.history.replay_plan import EngineReplay
from stream_monitor.history.segments import (
    WITHDRAWN_DIGEST,
    Publication,
    PublicationColumns,
    compute_digests,
)
from stream_monitor.history.snapshots import SnapshotPoint
from stream_monitor.history.timeline import (
    TimelineRow,
    convert_rows_to_batch,
)
from stream_monitor.messages import Event
from stream_monitor.pipeline import Monitor
from stream_monitor.serialization.json_encoder import AssessmentEncoder, EncodedAssessments
from stream_monitor.serialization.revisions import add_revision, encode_withdrawal

# Rows in one step. It bounds a transaction's size, and the wait of other engines' readings.
STEP_ROWS = 2_000
UNKNOWN_ENGINE_WARNING = "no reading of this engine has arrived: check its id and its type"


class ReplayContext(NamedTuple):
    monitor: Monitor  # the live one, which keeps the old states until the replay ends
    encoder: AssessmentEncoder
    on_replayed: Callable[[EngineReplay], None]


def run_replays(context: ReplayContext, replays: Sequence[EngineReplay]) -> Iterator[HistoryOutput]:
    """Yield the output of each step. The caller stores it before it takes the next.

    Each step records the digests of what it published. An interrupted replay starts again, and
    then publishes only the rest. The states, alerts and snapshots change in the last step.
    """
    monitor, by_engine = context.monitor.create_empty_copy(), {r.engine_id: r for r in replays}
    for replay in replays:
        if replay.start_state:
            monitor.restore_state(replay.engine_id, replay.start_state)
    create_output = partial(HistoryOutput, may_have_aircraft=any(r.has_aircraft for r in replays))
    sensor_count, output = len(monitor.bundle.manifest.sensors), create_output()
    step_row_count = 0
    for engine_ids, rows, points in _iterate_batches(replays):
        if (step_row_count := step_row_count + len(rows)) > STEP_ROWS:
            yield output
            output, step_row_count = create_output(), len(rows)
        results = monitor.process_batch(convert_rows_to_batch(engine_ids, rows, sensor_count))
        output.replayed_count += len(results.assessments)
        _revise_assessments(context.encoder.encode_table(results.assessments), by_engine, output)
        _revise_events(results.events, by_engine, output)
        for alert in results.alerts:
            by_engine[alert.engine_id].alerts.append(alert)
        for engine_id, state in monitor.encode_states(points).items():
            by_engine[engine_id].record_state(points[engine_id], state)

    for replay in replays:
        _revise_events(_list_control_events(replay), by_engine, output)
        for publications in batched(_list_withdrawals(replay, output), STEP_ROWS, strict=False):
            if len(output.assessments) > STEP_ROWS:
                yield output
                output = create_output()
            _withdraw_assessments(monitor.bundle, replay.engine_id, publications, output)
    for replay in replays:
        _replace_state(context, monitor, replay, output)
        output.snapshots += replay.create_snapshots()
    yield output


def _iterate_batches(
    replays: Sequence[EngineReplay],
) -> Iterator[tuple[list[str], list[TimelineRow], dict[str, SnapshotPoint]]]:
    """Yield up to `STEP_ROWS` rows with their engine ids, and the snapshots that are then due.

    The engines take turns, and an engine's rows in a batch end at its next snapshot.
    """
    queue = deque[tuple[EngineReplay, int, SnapshotPoint | None]](
        (r, 0, None) for r in replays if r.timeline.rows
    )
    while queue:
        engine_ids, rows, due_points = list[str](), list[TimelineRow](), dict[str, SnapshotPoint]()
        for _ in range(len(queue)):
            replay, start, point = queue.popleft()
            point = point or next(replay.snapshot_points, None)
            end = point.row_count if point else len(replay.timeline.rows)
            end = min(end, start + STEP_ROWS - len(rows))
            engine_ids += [replay.engine_id] * (end - start)
            rows += replay.timeline.rows[start:end]
            if point and point.row_count == end:
                due_points[replay.engine_id], point = point, None
            if end < len(replay.timeline.rows):
                queue.append((replay, end, point))
            if len(rows) == STEP_ROWS:
                break
        yield engine_ids, rows, due_points


def _revise_assessments(
    encoded: EncodedAssessments, replays: dict[str, EngineReplay], output: HistoryOutput
) -> None:
    table, changed = encoded.table, []
    columns = table.engine_id, table.id, table.cycle.tolist(), compute_digests(encoded.json)
    for engine_id, id_, cycle, digest, json in zip(*columns, encoded.json, strict=True):
        if (revision := replays[engine_id].confirm_message(id_, cycle, digest)) is not None:
            changed.append((engine_id, id_, cycle, digest, revision, add_revision(json, revision)))
    if changed:
        *publications, messages = zip(*changed, strict=True)
        output.add_assessments(PublicationColumns(*publications), messages)


def _revise_events(
    events: Sequence[Event], replays: dict[str, EngineReplay], output: HistoryOutput
) -> None:
    changed, digests = [], []
    for event, digest in zip(events, compute_event_digests(events), strict=True):
        replay = replays[event.engine_id]
        if (
            revision := replay.confirm_message(event.id or "", event.cycle or 0, digest)
        ) is not None:
            is_known = replay.timeline.cursor.flight_phases or event.event == "rebuild"
            warning = None if is_known else UNKNOWN_ENGINE_WARNING
            changed.append(replace(event, revision=revision, warning=warning))
            digests.append(digest)
    output.add_events(changed, digests)


def _list_control_events(replay: EngineReplay) -> list[Event]:
    """An acknowledgement was published when it was applied, so it is only ever withdrawn here."""
    events, cycle = [], replay.timeline.cursor.published_cycle
    for entry in replay.timeline.control_events:
        if entry.event.event == "acknowledge":
            if publication := replay.unconfirmed.pop(entry.event.id or "", None):
                replay.confirmed.append(publication)
        else:
            events.append(replace(entry.event, cycle=cycle))
    return events


def _list_withdrawals(replay: EngineReplay, output: HistoryOutput) -> list[Publication]:
    """Withdraw the events that the replay did not give, and return such assessments."""
    events = {e.event.id: e.event for e in replay.events}
    withdrawn, assessments = [], []
    for previous in replay.unconfirmed.values():
        if previous.digest == WITHDRAWN_DIGEST:
            continue
        if event := events.get(previous.id):
            changes = {
                "cycle": previous.cycle,
                "revision": previous.revision + 1,
                "withdrawn": True,
            }
            withdrawn.append(replace(event, **changes))
        else:
            assessments.append(previous)
    output.add_events(withdrawn, [WITHDRAWN_DIGEST] * len(withdrawn))
    return assessments


def _withdraw_assessments(
    bundle: Bundle,
    engine_id: str,
    publications: Sequence[Publication],
    output: HistoryOutput,
) -> None:
    columns = PublicationColumns(
        engine_id=[engine_id] * len(publications),
        id=[previous.id for previous in publications],
        cycle=[previous.cycle for previous in publications],
        digest=[WITHDRAWN_DIGEST] * len(publications),
        revision=[previous.revision + 1 for previous in publications],
    )
    json = [
        encode_withdrawal(bundle, engine_id, each.id, each.cycle, each.revision + 1)
        for each in publications
    ]
    output.add_assessments(columns, json)


def _replace_state(
    context: ReplayContext, replayed: Monitor, replay: EngineReplay, output: HistoryOutput
) -> None:
    messages, retained = reconcile_alerts(
        replay.published_alerts, replay.alerts, replay.acknowledged_ids
    )
    output.add_alerts(messages)
    context.monitor.adopt_engine(replay.engine_id, replayed, time.time())
    for alert in retained:
        context.monitor.amend_open_alert(replay.engine_id, *alert)
    context.on_replayed(replay)
