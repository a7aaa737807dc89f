"""`python -m tests.chaos.fault_injection DEFECT run ...`: a worker with defective checkpoints."""

import sys

from stream_monitor.cli import main
from stream_monitor.streaming.transaction import TransactionalStore

original_commit = TransactionalStore.commit_checkpoint


async def commit_without_states(store, batcher, offset):
    batcher.batches.pop(store.state_partition, None)
    batcher.batches.pop(store.history_partition, None)
    await original_commit(store, batcher, offset)


async def commit_offset_first(store, batcher, offset):
    """Commit `offset` before its outputs are durable, as unmodified Faust can."""
    await original_commit(store, store.create_batcher(), offset)
    await original_commit(store, batcher, offset)


DEFECTS = {"state_not_saved": commit_without_states, "offset_before_outputs": commit_offset_first}

if __name__ == "__main__":
    TransactionalStore.commit_checkpoint = DEFECTS[sys.argv.pop(1)]
    main()
