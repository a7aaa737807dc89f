"""Readings and engine states in; assessments, alerts and new states out. See `monitor.py`."""

from stream_monitor.pipeline.monitor import Monitor, compile_kernels
from stream_monitor.pipeline.results import BatchResults

__all__ = ["BatchResults", "Monitor", "compile_kernels"]
