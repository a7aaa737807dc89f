"""Condition monitoring for aero-engine fleets. Its output is advisory."""

import os
from typing import TYPE_CHECKING

from stream_monitor.errors import UserError

if TYPE_CHECKING:
    from stream_monitor.api import AnalysisResult, analyze

__all__ = ["AnalysisResult", "UserError", "analyze"]

# onnxruntime reads this when it is imported. Otherwise it sends telemetry and stores a device id.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> object:
    """Import the API when it is first used, since it loads polars, numba and onnxruntime."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stream_monitor import api

    return getattr(api, name)
