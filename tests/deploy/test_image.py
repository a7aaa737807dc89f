"""The Dockerfile, built unchanged on a stand-in for its base image, and run against Kafka."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import msgspec
import polars as pl
import psutil
import pytest

from stream_monitor.bundle.loader import list_shipped_types, load_bundle
from stream_monitor.demo.fleet import generate_demo_fleet
from stream_monitor.kafka.connection import ResourceNames
from tests.deploy.buildah import Buildah, format_variables
from tests.kafka.processes import TIMEOUT_SECONDS, find_free_port, wait_until

ROOT = Path(__file__).parents[2]
IMAGE = "stream-monitor"
USER_ID = "10001"  # the Kubernetes manifests name it

pytestmark = pytest.mark.slow


class Container(NamedTuple):
    buildah: Buildah
    name: str
    root: Path
    config: dict  # the image's

    def run_command(self, *command, options=(), check=True):
        return self.buildah.run_command("run", *options, self.name, "--", *command, check=check)

    def list_kernel_files(self):
        """Return the modification time of every compiled kernel, in any cache directory."""
        return {path: path.stat().st_mtime_ns for path in self.root.rglob("*.nbc")}


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image")
    buildah = Buildah(directory)
    (base_image,) = set(re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE))
    try:
        buildah.build_python_image(base_image)
        buildah.run_command("build", "--pull-never", "--format", "docker", "--tag", IMAGE, ROOT)
        yield Container(buildah, *buildah.create_container(IMAGE), buildah.read_image_config(IMAGE))
    finally:
        shutil.rmtree(directory)  # several GB


@contextmanager
def start_service(container, kafka, prefix, arguments):
    """Run the entry point until the health check passes. On exit, SIGTERM must stop it cleanly."""
    port = find_free_port()
    options = format_variables(
        {
            "STREAM_MONITOR_BROKER": kafka.address,
            "STREAM_MONITOR_PREFIX": prefix,
            "STREAM_MONITOR_HOST": "127.0.0.1",
            "STREAM_MONITOR_PORT": port,
        }
    )
    _, *probe = container.config["Healthcheck"]["Test"]

    def is_healthy():
        return container.run_command(*probe, options=options, check=False).returncode == 0

    assert not is_healthy()
    command = [*container.config["Entrypoint"], *arguments]
    with container.buildah.start_command(
        "run", *options, container.name, "--", *command
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_healthy(), "health", interval=1)
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
            # Buildah answers SIGTERM by killing the container, so signal the entry point itself.
            descendants = psutil.Process(process.pid).children(recursive=True)
            next(each for each in descendants if each.name() == command[0]).terminate()
            assert process.wait(TIMEOUT_SECONDS) == 0
        finally:
            process.terminate()


def list_aircraft_readings(engine_type):
    """Return the readings of one demo aircraft, whose first engine has a fault."""
    fleet = generate_demo_fleet(load_bundle(engine_type), 0)
    engine_ids = [truth.engine_id for truth in fleet.ground_truth[:2]]
    messages = msgspec.to_builtins(fleet.messages)
    return [each for each in messages if each["engine_id"] in engine_ids and "sensors" in each]


def test_the_image_is_not_root_and_has_no_torch(container):
    assert container.run_command("id", "-u").stdout.strip() == USER_ID
    packages = {path.name for path in container.root.glob("opt/venv/lib/*/site-packages/*")}
    assert "stream_monitor" in packages
    assert "torch" not in packages


def test_the_worker_assesses_and_compares_engines_without_compiling(container, kafka, prefix):
    names, kernel_files, reading_count = ResourceNames(prefix), container.list_kernel_files(), 0
    with start_service(container, kafka, prefix, container.config["Cmd"]) as url:
        wait_until(lambda: httpx.get(f"{url}/readyz", timeout=30).is_success, "readiness")
        for engine_type in list_shipped_types():
            readings = list_aircraft_readings(engine_type)
            kafka.send_messages(names.get_readings_topic(engine_type), readings)
            reading_count += len(readings)
        assessments = kafka.read_messages(names.assessments, reading_count)
        judged_ids = {each["id"] for each in assessments if each["status"] == "ok"}
        divergences = kafka.read_messages(names.divergence, len(judged_ids))
    assert {assessment["status"] for assessment in assessments} == {"warming_up", "ok"}
    assert {each["id"] for each in divergences} == judged_ids
    assert kernel_files
    assert container.list_kernel_files() == kernel_files


def test_the_page_is_healthy_and_writes_its_database_in_the_volume(container, kafka, prefix):
    with start_service(container, kafka, prefix, ["serve"]):
        assert (container.root / "var/lib/stream-monitor/fleet.sqlite").is_file()


def test_the_image_reads_parquet_without_pyarrow(container):
    readings = pl.DataFrame(list_aircraft_readings("three-shaft")).unnest("sensors")
    readings.write_parquet(container.root / "tmp/readings.parquet")
    arguments = ["/tmp/readings.parquet", "--engine-type", "three-shaft", "--out", "/tmp/results"]
    container.run_command(*container.config["Entrypoint"], "analyze", *arguments)
    assessments = (container.root / "tmp/results/assessments.jsonl").read_text().splitlines()
    assert len(assessments) == len(readings)
