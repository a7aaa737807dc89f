"""Reconcile the alerts that were published with those that a replay gives."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from stream_monitor.messages import LEVELS, Alert


@dataclass(eq=False)
class AlertEpisode:
    """The messages of one alert id, in order."""

    messages: list[Alert] = field(default_factory=list)

    @property
    def last(self) -> Alert:
        return self.messages[-1]

    @property
    def is_open(self) -> bool:
        return self.last.state != "closed"

    def overlaps(self, other: AlertEpisode) -> bool:
        starts = (episode.messages[0].cycle for episode in (self, other))
        ends = (math.inf if episode.is_open else episode.last.cycle for episode in (self, other))
        return max(starts) <= min(ends)

    def find_acknowledgement(self) -> Alert | None:
        """The message that acknowledged it, unless it has opened again since."""
        found = None
        for message in self.messages:
            if message.state != "closed":
                found = (found or message) if message.state == "acknowledged" else None
        return found


class RetainedAlert(NamedTuple):
    """What the replayed state's open alert takes over from the published one."""

    id: str
    is_acknowledged: bool
    is_paged: bool


class AlertReconciliation(NamedTuple):
    messages: list[Alert]  # to publish
    retained: list[RetainedAlert]


def reconcile_alerts(
    published: Iterable[Alert], replayed: Iterable[Alert], acknowledged_ids: Collection[str]
) -> AlertReconciliation:
    """Return the messages that turn the `published` alerts of one engine into the `replayed` ones.

    An alert that both have, by kind and subject, keeps its id. It also keeps its acknowledgement,
    if that id is among `acknowledged_ids` and its level has not risen. A published alert that the
    replay lacks is withdrawn. One that opened and closed within the replay pages nobody.
    """
    old_episodes, new_episodes = _group_episodes(published), _group_episodes(replayed)
    matches = _match_episodes(old_episodes, new_episodes)
    matched = set(matches.values())
    result = AlertReconciliation([], [])
    for old in old_episodes.values():
        if old not in matched and not old.last.withdrawn:
            summary = "Withdrawn: the corrected history does not support this alert"
            result.messages.append(
                replace(old.last, state="closed", summary=summary, evidence={}, withdrawn=True)
            )
    free_ids = [new.last.id for new in matches if old_episodes.get(new.last.id) not in matched]
    for new_id, new in new_episodes.items():
        if (previous := matches.get(new)) and previous.is_open and new.is_open:
            _continue_alert(previous, new.last, acknowledged_ids, result)
        elif previous and not previous.last.withdrawn and not new.is_open:
            if (previous.last.state, previous.last.cycle) != ("closed", new.last.cycle):
                result.messages.append(replace(new.last, id=previous.last.id))
        else:
            alert_id = previous.last.id if previous else new_id
            if not previous and old_episodes.get(new_id) in matched:  # another alert has kept it
                alert_id = free_ids.pop()
            _publish_episode(new, alert_id, previous, acknowledged_ids, result)
    return result


def select_supported_alerts(published: Iterable[Alert]) -> list[Alert]:
    """The messages that a replay would give for the `published` ones, but with the same ids."""
    messages_by_id: dict[str, list[Alert]] = {}
    for alert in published:
        messages = messages_by_id.setdefault(alert.id, [])
        if messages and messages[-1].state == "closed" and alert.state != "closed":
            messages.clear()  # an earlier replay has published this alert again
        messages.append(alert)
    return [m for each in messages_by_id.values() if not each[-1].withdrawn for m in each]


def _group_episodes(alerts: Iterable[Alert]) -> dict[str, AlertEpisode]:
    episodes: dict[str, AlertEpisode] = {}
    for alert in alerts:
        episodes.setdefault(alert.id, AlertEpisode()).messages.append(alert)
    return episodes


def _match_episodes(
    old_episodes: dict[str, AlertEpisode], new_episodes: dict[str, AlertEpisode]
) -> dict[AlertEpisode, AlertEpisode]:
    """Map new episodes to old ones: first the open ones, then by id, then by overlapping cycles."""
    candidates: dict[tuple[str, str], list[AlertEpisode]] = {}
    for old in old_episodes.values():
        candidates.setdefault((old.last.kind, old.last.subject), []).append(old)
    matches = {}
    for is_match in (
        lambda old, new: old.is_open and new.is_open,
        lambda old, new: old.last.id == new.last.id,
        lambda old, new: not old.last.withdrawn and old.overlaps(new),
    ):
        for new in new_episodes.values():
            unmatched = (
                [] if new in matches else candidates.get((new.last.kind, new.last.subject), [])
            )
            if match := next((old for old in unmatched if is_match(old, new)), None):
                unmatched.remove(match)
                matches[new] = match
    return matches


def _continue_alert(
    old: AlertEpisode, latest: Alert, acknowledged_ids: Collection[str], result: AlertReconciliation
) -> None:
    previous = old.last
    has_risen = LEVELS.index(latest.level) > LEVELS.index(previous.level)
    is_acknowledged = (
        previous.state == "acknowledged" and previous.id in acknowledged_ids and not has_risen
    )
    state = "acknowledged" if is_acknowledged else "open"
    becomes_live = previous.backfill and not latest.backfill
    if (state, latest.level) != (previous.state, previous.level) or becomes_live:
        evidence = previous.evidence if is_acknowledged else latest.evidence
        backfill = latest.backfill or not (has_risen or becomes_live)
        message = replace(latest, id=previous.id, state=state, evidence=evidence)
        result.messages.append(replace(message, backfill=backfill and previous.backfill))
    is_paged = not all(message.backfill for message in old.messages)
    result.retained.append(RetainedAlert(previous.id, is_acknowledged, is_paged))


def _publish_episode(
    new: AlertEpisode,
    alert_id: str,
    old: AlertEpisode | None,
    acknowledged_ids: Collection[str],
    result: AlertReconciliation,
) -> None:
    """Only the last message of an alert that is open at the newest reading can page."""
    *earlier, last = (replace(message, id=alert_id) for message in new.messages)
    result.messages.extend(replace(message, backfill=True) for message in earlier)
    if not new.is_open:
        result.messages.append(replace(last, backfill=True))
        return
    # A rebuild withdraws an alert while the readings are absent, and then gives it again.
    acknowledgement = old.find_acknowledgement() if old and old.last.withdrawn else None
    if (
        acknowledgement
        and alert_id in acknowledged_ids
        and LEVELS.index(last.level) <= LEVELS.index(acknowledgement.level)
    ):
        last = replace(acknowledgement, level=last.level, cycle=last.cycle)
    result.messages.append(last)
    result.retained.append(RetainedAlert(alert_id, last.state == "acknowledged", False))
