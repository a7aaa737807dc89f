"""Builds and scores the bundles that the monitor runs."""

import stream_monitor  # noqa: F401  (disables telemetry before any module imports onnxruntime)
