"""Stubs for testing a worker's metrics without running a worker."""

import asyncio
import time
from types import SimpleNamespace

from tests.report.factories import make_life, make_manifest


def make_bundle(per_kelvin=1.0):
    return SimpleNamespace(manifest=make_manifest(per_kelvin), version="v1")


def make_engine_summary(engine_id, *alerts, **overrides):
    defaults = {"last_seen": time.time(), "rul": make_life(100), "egt_margin": 45.0}
    return SimpleNamespace(engine_id=engine_id, alerts=alerts, **defaults | overrides)


def make_open_alert(**overrides):
    defaults = {"kind": "fault", "subject": "hpc", "level": "warning", "state": "open"}
    return SimpleNamespace(**defaults | {"backfill": False} | overrides)


def scrape_metrics(metrics):
    return asyncio.run(metrics.render_metrics())
