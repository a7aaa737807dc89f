"""Read records whose header names are not UTF-8, which brokers accept.

aiokafka's compiled reader raises on such a name, and cannot skip to the next record of the batch.
Its Python reader is slower, but takes a buffer that decodes with replacement characters.
`tests/streaming/test_platform.py` fails if the private names that are used here change.
"""

import asyncio
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy

LENIENT_DURATION_SECONDS = 60


class _LenientBuffer(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBuffer(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):
    _buffer: bytearray

    def _maybe_uncompress(self) -> None:
        super()._maybe_uncompress()
        self._buffer = _LenientBuffer(self._buffer)


class _LenientRecords(_MemoryRecordsPy):
    def next_batch(self) -> Any:
        batch_bytes = self._next_slice
        batch = super().next_batch()
        return _LenientBatch(batch_bytes) if isinstance(batch, DefaultRecordBatch) else batch


def enable_lenient_headers() -> None:
    """Make every consumer of this process use the Python reader for `LENIENT_DURATION_SECONDS`."""
    fetcher.MemoryRecords = _LenientRecords
    asyncio.get_running_loop().call_later(
        LENIENT_DURATION_SECONDS, setattr, fetcher, "MemoryRecords", MemoryRecords
    )
