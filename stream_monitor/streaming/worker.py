"""A member of the consumer group: an agent for each engine type, and a task for each partition."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import faust
from aiokafka import errors
from faust.types import TP

from stream_monitor.errors import TransientError
from stream_monitor.kafka.connection import AIRCRAFT_PARTITION, BrokerError, Connection
from stream_monitor.kafka.coordinator import SESSION_TIMEOUTS_SECONDS
from stream_monitor.streaming.assignor import SettingsComparingAssignor, compute_settings_digest
from stream_monitor.streaming.divergence_task import DivergenceTask
from stream_monitor.streaming.faust_adapter import BatchFetchApp, GroupSettings, PartitionFetch
from stream_monitor.streaming.partition_task import (
    RETRY_DELAY_SECONDS,
    EngineTypeContext,
    PartitionTask,
    WorkerContext,
)

PROGRESS_TIMEOUT_SECONDS = 30  # a probe fails after this long without progress
FLUSH_TIMEOUT_SECONDS = 10  # for the last checkpoint before a rebalance or a shutdown
SHUTDOWN_TIMEOUT_SECONDS = 20  # below Kubernetes' default grace period of 30 s
MAX_CONCURRENT_RESTORES = 2
SCHEMA_RETRY_SECONDS = 0.5  # the pause of a partition that waits for the schema registry

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self,
        connection: Connection,
        type_contexts: Sequence[EngineTypeContext],
        max_engines: int,
        session_timeout_seconds: int = SESSION_TIMEOUTS_SECONDS[0],
    ) -> None:
        self._connection = connection
        self._type_contexts = {
            connection.names.get_readings_topic(context.bundle.engine_type): context
            for context in type_contexts
        }
        self._max_engines = max_engines
        self._partition_tasks: dict[TP, PartitionTask] = {}
        self._divergence_tasks: dict[TP, DivergenceTask] = {}
        self._asyncio_tasks: dict[TP, list[asyncio.Task[None]]] = {}
        self._partition_counts: dict[str, int] = {}  # of each readings topic, when first seen
        # For each partition whose fetches make no progress: the monotonic start, and the cause.
        self._stalls: dict[TP, tuple[float, str]] = {}
        # For each partition that waits for a schema: the monotonic time to retry, and the cause.
        self._schema_waits: dict[TP, tuple[float, str]] = {}
        self._generation: int | None = -1  # of the consumer group; None during shutdown
        self._assignment_stable = asyncio.Event()
        self._fetch_processed = asyncio.Event()
        self._last_poll_time: float | None = None
        self._fatal_error: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        digests = {}
        for context in type_contexts:
            digest = compute_settings_digest(context.bundle, context.limits)
            context.metrics.set_settings_digest(digest)
            digests[context.bundle.engine_type] = digest
        self._app = BatchFetchApp(
            connection,
            GroupSettings(session_timeout_seconds, SettingsComparingAssignor(digests)),
            self._handle_revocation,
            self._handle_assignment,
        )
        self._context = WorkerContext(
            self._app.fetch_committed_offset,
            self._flush_partitions,
            self._assignment_stable,
            asyncio.Semaphore(MAX_CONCURRENT_RESTORES),
        )
        for topic in self._type_contexts:
            self._app.agent(self._app.create_fetch_topic(topic), name=topic)(self._run_agent)

    async def run_until_cancelled(self) -> None:
        """Process records. On cancellation, commit a last checkpoint and leave the group."""
        await self._app.start()
        poll_task = self._start_critical_task(self._run_poll_loop())
        try:
            await asyncio.shield(self._fatal_error)
        finally:
            poll_task.cancel()
            shutdown_task = asyncio.create_task(self._leave_group())
            await asyncio.wait([shutdown_task], timeout=SHUTDOWN_TIMEOUT_SECONDS)

    async def _leave_group(self) -> None:
        await self._handle_revocation()
        self._generation = None
        await self._release_partitions(set(self._partition_tasks))
        await self._app.stop()

    def list_liveness_problems(self) -> list[str]:
        """Describe what a restart could repair. That excludes every failure of Kafka."""
        cutoff_time = time.monotonic() - PROGRESS_TIMEOUT_SECONDS
        if self._last_poll_time and self._last_poll_time < cutoff_time:
            return [f"the agents have not finished a poll for {PROGRESS_TIMEOUT_SECONDS} s"]
        return []

    def list_readiness_problems(self) -> list[str]:
        if not self._assignment_stable.is_set():
            return ["joining the group"]
        if not self._app.is_connected:
            return ["Kafka does not answer"]
        problems = self.list_liveness_problems()
        cutoff_time = time.monotonic() - PROGRESS_TIMEOUT_SECONDS
        for partition, task in self._partition_tasks.items():
            stall = self._stalls.get(partition)
            if task.last_error:
                problems.append(f"{task.name} is recovering from {task.last_error}")
            elif not task.is_ready:
                problems.append(f"{task.name} is recovering")
            elif partition in self._schema_waits:
                problems.append(f"{task.name} is paused: {self._schema_waits[partition][1]}")
            elif task.blocked_since and task.blocked_since < cutoff_time:
                problems.append(f"{task.name} cannot commit: Kafka does not answer")
            elif stall and stall[0] < cutoff_time:
                problems.append(f"{task.name} {stall[1]}")
        for divergence in self._divergence_tasks.values():
            if divergence.last_error:
                problems.append(f"{divergence.name} is recovering from {divergence.last_error}")
        return problems

    def _has_backlog(self) -> bool:
        return any(task.has_backlog for task in self._partition_tasks.values())

    async def _run_agent(self, stream: faust.StreamT) -> None:
        async for event in stream.events():
            fetch: Any = event.value
            self._dispatch_fetch(event.message.tp, fetch)
            self._fetch_processed.set()

    def _dispatch_fetch(self, partition: TP, fetch: PartitionFetch) -> None:
        if task := self._partition_tasks.get(partition):
            if fetch.is_offset_reset and task.is_ready and fetch.start_offset == task.position:
                self._record_lost_readings(partition, fetch)
            engine_count = sum(each.engine_count for each in self._partition_tasks.values())
            task.process_fetch(fetch, engine_quota=max(self._max_engines - engine_count, 0))

    def _withhold_unreadable_records(self, partition: TP, fetch: PartitionFetch) -> PartitionFetch:
        """Return `fetch`, with no records while the registry has not provided their schemas.

        The task then keeps its states and reports its lag, and the records are fetched again.
        """
        _, previous_cause = self._schema_waits.pop(partition, (0, None))
        try:
            decoder = self._type_contexts[partition.topic].decoder
            decoder.load_schemas(record.value for record in fetch.records)
        except TransientError as error:
            self._schema_waits[partition] = time.monotonic() + SCHEMA_RETRY_SECONDS, str(error)
            if previous_cause:  # the first wait is only the latency of a lookup
                log.warning("readings wait for the schema registry", extra={"cause": str(error)})
            return replace(fetch, records=[], end_offset=fetch.start_offset)
        return fetch

    def _record_lost_readings(self, partition: TP, fetch: PartitionFetch) -> None:
        if fetch.start_offset < fetch.end_offset:
            reason = "readings_expired"
            message = "Kafka deleted the messages from `offset` up to `log_start_offset` unread"
        else:
            reason = "readings_truncated"
            message = "the log ends before `offset`, so Kafka lost messages; it is read again"
        self._type_contexts[partition.topic].metrics.record_loss(
            reason,
            message,
            partition=self._partition_tasks[partition].name,
            offset=fetch.start_offset,
            log_start_offset=fetch.end_offset,
        )

    def _verify_partition_counts(self) -> None:
        """Stop if a readings topic has gained partitions, before an engine's history is split."""
        for topic in self._type_contexts:
            # The group's leader may assign a partition that this worker's metadata still lacks.
            assigned = [tp.partition + 1 for tp in self._partition_tasks if tp.topic == topic]
            if not (count := self._app.get_partition_count(topic)):
                continue
            count = max([count, *assigned])
            if count > (initial_count := self._partition_counts.setdefault(topic, count)):
                raise BrokerError(
                    f"{topic} has gained partitions, from {initial_count} to {count}, which would "
                    "split engines' histories. Replay the readings under a new --prefix."
                )

    def _update_stalls(
        self, polled_partitions: Iterable[TP], fetches: Mapping[TP, PartitionFetch]
    ) -> None:
        previous_stalls, self._stalls, now = self._stalls, {}, time.monotonic()
        for partition in polled_partitions:
            if (fetch := fetches.get(partition)) is None:
                cause = "gets no answer from its leader"
            elif fetch.last_stable_offset <= fetch.start_offset < fetch.high_watermark:
                cause = f"waits for the transaction that is open at offset {fetch.start_offset}"
            else:
                continue
            self._stalls[partition] = previous_stalls.get(partition, (now,))[0], cause

    async def _run_poll_loop(self) -> None:
        """Fetch from each task's own `position`, so that a discarded fetch is fetched again."""
        self._last_poll_time = time.monotonic()
        while True:
            tasks = self._partition_tasks
            paused = {key for key, wait in self._schema_waits.items() if wait[0] > time.monotonic()}
            positions = {
                key: task.position
                for key, task in tasks.items()
                if task.has_capacity and key not in paused
            }
            # Poll briefly while a partition is paused, so that it resumes without delay.
            timeout_seconds = 0.5 if positions and len(positions) == len(tasks) else 0.02
            try:
                fetches = await self._app.poll_partitions(positions, timeout_seconds)
            except (
                errors.GroupAuthorizationFailedError,
                errors.TopicAuthorizationFailedError,
            ) as error:
                raise BrokerError(f"{error}. Grant this user READ on it.") from None
            except errors.InvalidSessionTimeoutError:
                raise BrokerError(
                    "Kafka no longer accepts this worker's session timeout. Start it again."
                ) from None
            except errors.KafkaError as error:
                log.error("cannot fetch", extra={"cause": repr(error)})
                await asyncio.sleep(RETRY_DELAY_SECONDS)
                if not error.retriable:  # the consumer itself may have failed, which /healthz shows
                    continue
                fetches = {}
            self._verify_partition_counts()
            self._update_stalls(positions, fetches)
            for partition, fetch in fetches.items():
                fetch = self._withhold_unreadable_records(partition, fetch)
                if fetch.records:
                    self._fetch_processed.clear()
                    await self._app.deliver_fetch(partition, fetch)
                    await self._fetch_processed.wait()
                else:
                    self._dispatch_fetch(partition, fetch)
            self._last_poll_time = time.monotonic()

    async def _handle_revocation(self) -> None:
        self._assignment_stable.clear()
        # After a timeout, the next owner processes the uncommitted records again.
        await self._flush_partitions(FLUSH_TIMEOUT_SECONDS)

    async def _flush_partitions(self, timeout_seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                tasks = self._partition_tasks.values()
                await asyncio.gather(*(task.flush_checkpoints() for task in tasks))

    async def _handle_assignment(self, assigned: set[TP], generation: int) -> None:
        if self._generation is None:
            return
        # If a generation was missed, another worker may have changed any partition's states.
        retained = assigned if generation == self._generation + 1 else set()
        self._generation = generation
        await self._release_partitions(self._partition_tasks.keys() - retained)
        for partition in assigned - self._partition_tasks.keys():
            type_context = self._type_contexts[partition.topic]
            task = PartitionTask(self._connection, type_context, partition.partition)
            self._partition_tasks[partition] = task
            coroutines = [task.run_until_cancelled(self._context)]
            if partition.partition == AIRCRAFT_PARTITION:
                divergence = DivergenceTask(self._connection, type_context, self._has_backlog)
                self._divergence_tasks[partition] = divergence
                coroutines.append(divergence.run_until_cancelled(self._assignment_stable))
            self._asyncio_tasks[partition] = list(map(self._start_critical_task, coroutines))
        self._assignment_stable.set()
        names = sorted(task.name for task in self._partition_tasks.values())
        log.info("assigned", extra={"partitions": names})

    async def _release_partitions(self, partitions: set[TP]) -> None:
        running = {task for each in partitions for task in self._asyncio_tasks.pop(each)}
        for partition in partitions:
            del self._partition_tasks[partition]
            self._schema_waits.pop(partition, None)
            self._divergence_tasks.pop(partition, None)
        while running:  # aiokafka ignores a cancellation while it is closing a client
            for task in running:
                task.cancel()
            _, running = await asyncio.wait(running, timeout=0.5)

    def _start_critical_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task whose exception stops the worker."""

        def propagate_error(task: asyncio.Task[None]) -> None:
            error = None if task.cancelled() else task.exception()
            if error and not self._fatal_error.done():
                self._fatal_error.set_exception(error)

        task = asyncio.create_task(coroutine)
        task.add_done_callback(propagate_error)
        return task
