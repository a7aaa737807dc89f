"""Defines the alerting rules and dashboards. `python -m deploy.generate` writes their files."""

import json
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.generate import dashboards, grafana_rules, rules

DEPLOY_DIRECTORY = Path(__file__).parents[1]


def _encode_json(document: object) -> str:
    return JSONEncoder(indent=2).encode(document) + "\n"


def _encode_yaml(document: object) -> str:
    text = yaml.safe_dump(json.loads(_encode_json(document)), sort_keys=False, width=100)
    return f"# Written by `python -m deploy.generate`; change it there.\n{text}"


def render_files() -> dict[Path, str]:
    """Return the content of each generated file, by its path."""
    return {
        DEPLOY_DIRECTORY / "prometheus/recording.yml": _encode_yaml(
            rules.build_prometheus_recording_rules()
        ),
        DEPLOY_DIRECTORY / "prometheus/alerts.yml": _encode_yaml(
            rules.build_prometheus_alerting_rules()
        ),
        DEPLOY_DIRECTORY / "grafana/alerting/stream-monitor.yml": _encode_yaml(
            grafana_rules.build_provisioning_config()
        ),
        DEPLOY_DIRECTORY / "grafana/dashboards/fleet.json": _encode_json(
            dashboards.build_fleet_dashboard().build()
        ),
        DEPLOY_DIRECTORY / "grafana/dashboards/daemon.json": _encode_json(
            dashboards.build_daemon_dashboard().build()
        ),
    }
