"""`stream-monitor`, with a pipeline that raises after it has applied cycle 13 to the states."""

from stream_monitor.cli import main
from stream_monitor.pipeline import Monitor

original_process = Monitor.process_batch


def crash_on_cycle_13(monitor, batch, **options):
    results = original_process(monitor, batch, **options)
    if 13 in batch.cycle:
        raise ArithmeticError("injected")
    return results


if __name__ == "__main__":
    Monitor.process_batch = crash_on_cycle_13
    main()
