"""External programs and data that tests require. If one is missing the test skips, except in CI."""

import os
import shutil
from pathlib import Path

import pytest


def skip_or_fail(reason):
    """Skip the current test, or fail it if the variable CI is set."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(*names):
    """Return the path of the first of `names` that is installed."""
    path = next(filter(None, map(shutil.which, names)), None)
    return path or skip_or_fail(f"{names[0]} is not installed")


def require_data(name):
    """Return the path of the file or directory `name` under STREAM_MONITOR_DATA."""
    path = Path(os.environ.get("STREAM_MONITOR_DATA", "data")) / name
    return path if path.exists() else skip_or_fail(f"{name} is not under STREAM_MONITOR_DATA")
