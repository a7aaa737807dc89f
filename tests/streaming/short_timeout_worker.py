"""`stream-monitor`, with probes that fail after seconds, and a dependency that a test can stop."""

import os
from pathlib import Path

from stream_monitor.cli import main
from stream_monitor.errors import TransientError
from stream_monitor.pipeline import Monitor
from stream_monitor.streaming import faust_adapter, worker

PROGRESS_TIMEOUT_SECONDS = 4
OUTAGE_FILE_VARIABLE = "TEST_OUTAGE_FILE"

original_process = Monitor.process_batch


def fail_during_outage(monitor, batch, **options):
    results = original_process(monitor, batch, **options)
    if (path := os.environ.get(OUTAGE_FILE_VARIABLE)) and Path(path).exists():
        raise TransientError("the dependency is down")
    return results


if __name__ == "__main__":
    Monitor.process_batch = fail_during_outage
    worker.PROGRESS_TIMEOUT_SECONDS = PROGRESS_TIMEOUT_SECONDS
    faust_adapter.POLL_TIMEOUT_SECONDS = faust_adapter.MAX_RESPONSE_AGE_SECONDS = 1
    main()
