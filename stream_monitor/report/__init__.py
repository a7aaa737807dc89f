"""The fleet page: a read model of the pipeline's outputs, written to a file or served over HTTP."""

from stream_monitor.report.report import Report

__all__ = ["Report"]
