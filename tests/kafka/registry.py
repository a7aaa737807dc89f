"""Apicurio Registry from Maven Central, on loopback. It has a Confluent-compatible API."""

import subprocess
import tarfile
import urllib.request
from pathlib import Path

from tests import requirements
from tests.kafka.cluster import FAST_START_JAVA_OPTIONS
from tests.kafka.processes import find_free_port, wait_until

ARTIFACT = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"


class RegistryServer:
    """A registry that runs as a context manager, and keeps its schemas in memory."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}/apis/ccompat/v6"

    def __enter__(self):
        goal = ["dependency:copy", f"-Dartifact={ARTIFACT}", f"-DoutputDirectory={self.directory}"]
        maven = [requirements.require_program("mvn"), "-q", "-B", *goal]
        subprocess.run(maven, check=True, cwd=self.directory)
        with tarfile.open(next(self.directory.glob("*.tar.gz"))) as archive:
            archive.extractall(self.directory, filter="data")
        command = [
            requirements.require_program("java"),
            *("-Xmx256m", "-XX:+UseSerialGC", *FAST_START_JAVA_OPTIONS),
            *("-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self.port}"),
            *("-jar", next(self.directory.glob("*-runner.jar"))),
        ]
        with (self.directory / "registry.log").open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.directory)
        try:
            wait_until(self._is_started, "the schema registry to answer")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _is_started(self):
        assert self.process.poll() is None, f"the registry exited; see {self.directory}"
        try:
            with urllib.request.urlopen(f"{self.url}/subjects", timeout=30):
                return True
        except OSError:
            return False
