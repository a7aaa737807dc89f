"""The compose file and the Kubernetes manifests. No container runs here."""

import json
import os
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from stream_monitor.cli import app
from tests.deploy.servers import DEPLOY_DIRECTORY, read_yaml
from tests.requirements import require_program

KUBERNETES_VERSION = "1.37"
COMMANDS = typer.main.get_command(app).commands
RESOURCES = [
    resource
    for name in read_yaml("kubernetes/kustomization.yaml")["resources"]
    for resource in yaml.safe_load_all((DEPLOY_DIRECTORY / "kubernetes" / name).read_text("utf-8"))
]
PODS = [
    resource["spec"]["template"]["spec"]
    for resource in RESOURCES
    if resource["kind"] == "Deployment"
]


def run_compose_config(password):
    command = [
        require_program("docker-compose"),
        "-f",
        DEPLOY_DIRECTORY / "compose.yaml",
        "config",
        "--format=json",
    ]
    environment = os.environ | {"GRAFANA_PASSWORD": password}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    config = run_compose_config("chosen")
    assert (config.returncode, config.stderr) == (0, "")
    return json.loads(config.stdout)["services"]


def test_compose_publishes_only_on_loopback(services):
    hosts = {port["host_ip"] for service in services.values() for port in service.get("ports", [])}
    assert hosts == {"127.0.0.1"}


def test_compose_has_no_default_password():
    config = run_compose_config("")
    assert config.returncode != 0
    assert "choose a password" in config.stderr


def test_compose_mounts_files_that_exist(services):
    volumes = [volume for service in services.values() for volume in service.get("volumes", [])]
    sources = [Path(volume["source"]) for volume in volumes if volume["type"] == "bind"]
    assert sources
    assert all(source.is_dir() for source in sources)


def test_compose_starts_commands_with_arguments_that_they_accept(services):
    commands = [service["command"] for service in services.values() if "build" in service]
    parsed = {
        COMMANDS[name].make_context(name, arguments).info_name for name, *arguments in commands
    }
    assert parsed == {"run", "serve", "demo"}


@pytest.mark.parametrize("resource", RESOURCES, ids=lambda resource: resource["kind"])
def test_each_manifest_matches_the_kubernetes_schema(resource):
    assert kubernetes_validate.validate(resource, KUBERNETES_VERSION, strict=True)


@pytest.mark.parametrize("pod", PODS, ids=lambda pod: pod["containers"][0]["name"])
def test_each_pod_has_probes_and_limits_and_is_not_root(pod):
    (container,) = pod["containers"]
    assert {"livenessProbe", "readinessProbe"} <= container.keys()
    assert container["resources"]["limits"]["memory"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["enableServiceLinks"] is False  # they would overwrite STREAM_MONITOR_PORT


@pytest.mark.parametrize("pod", PODS, ids=lambda pod: pod["containers"][0]["name"])
def test_a_pod_can_write_only_to_its_data_directories(pod):
    (container,) = pod["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    mounts = container["volumeMounts"]
    writable_paths = {mount["mountPath"] for mount in mounts if not mount.get("readOnly")}
    assert writable_paths - {"/var/lib/stream-monitor"} == {"/tmp"}


def test_the_config_map_contains_only_known_settings_and_no_secret():
    (settings,) = (resource["data"] for resource in RESOURCES if resource["kind"] == "ConfigMap")
    for command in ("run", "serve"):
        options = {parameter.envvar for parameter in COMMANDS[command].params}
        assert settings.keys() - options == {"STREAM_MONITOR_SASL_PASSWORD_FILE"}
