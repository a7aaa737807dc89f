"""No command contacts a host that the user did not name, or stores a device id under HOME.

Each test runs in its own network namespace, which has only a loopback interface, so an attempt
cannot leave the machine. strace records the attempts, including DNS queries.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from stream_monitor.bundle.loader import load_bundle
from stream_monitor.demo.fleet import generate_demo_fleet
from tests.kafka.cluster import get_class_path
from tests.kafka.processes import COMMAND, TIMEOUT_SECONDS
from tests.requirements import require_program, skip_or_fail

REPOSITORY = Path(__file__).parents[1]
DNS_PORT = 53
# The tmpfs hides the sockets of nscd and systemd-resolved, which run outside the namespace.
NAMESPACE_SETUP = 'mount -t tmpfs tmpfs /run && "$0" link set lo up && exec "$@"'
# Other variables are dropped: CI, for one, makes some libraries disable their own telemetry.
INHERITED_VARIABLES = ("PATH", "JAVA_HOME", "LD_LIBRARY_PATH", "NUMBA_CACHE_DIR", "OMP_NUM_THREADS")
SOCKET_ADDRESS_PATTERN = re.compile(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"')

TRAINING_SCRIPT = """
import importlib, pkgutil
import training
import onnx, onnxruntime, pgmpy, torch

for module in pkgutil.walk_packages(training.__path__, "training."):
    importlib.import_module(module.name)
inputs = torch.ones(1, 2)
torch.onnx.export(torch.nn.Linear(2, 1).eval(), (inputs,), "model.onnx", input_names=["x"])
onnx.checker.check_model("model.onnx")
onnxruntime.InferenceSession("model.onnx").run(None, {"x": inputs.numpy()})
"""


class NetworkSandbox:
    """Runs commands in a new network namespace, with an empty HOME."""

    def __init__(self, directory):
        self.directory = directory
        self.home = directory / "home"
        self.home.mkdir()
        self.trace_file = directory / "trace.log"
        # With -D the traced command keeps the child's process id, so it receives our signals.
        self.trace_prefix = [require_program("strace"), "-D", "-f", "--seccomp-bpf", "-qq", "-A"]
        self.trace_prefix += ["-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", self.trace_file]
        self._namespace_prefix = [require_program("unshare"), "--map-root-user", "--net", "--mount"]
        self._namespace_prefix += ["sh", "-c", NAMESPACE_SETUP, require_program("ip", "/sbin/ip")]
        probe = subprocess.run([*self._namespace_prefix, "true"], capture_output=True, text=True)
        if probe.returncode:
            skip_or_fail(f"cannot create a network namespace: {probe.stderr}")

    def run_untraced(self, *command):
        env = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        with subprocess.Popen(
            [*self._namespace_prefix, *command],
            env=env | {"HOME": str(self.home), "PYTHONPATH": str(REPOSITORY)},
            cwd=self.directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output, _ = process.communicate(timeout=2 * TIMEOUT_SECONDS)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        assert process.returncode == 0, output

    def run_traced(self, *command):
        self.run_untraced(*self.trace_prefix, *command)

    def list_destinations(self):
        """Return the (address, port) of every traced IP connection and datagram."""
        matches = SOCKET_ADDRESS_PATTERN.findall(self.trace_file.read_text(errors="replace"))
        return {(address, int(port)) for port, address in matches}

    def list_violations(self):
        """Return each DNS query, each destination other than loopback, and each file in HOME."""
        destinations = [
            f"{address}:{port}"
            for address, port in self.list_destinations()
            if address != "127.0.0.1" or port == DNS_PORT
        ]
        return destinations + [str(path) for path in self.home.rglob("*") if path.is_file()]


@pytest.fixture
def sandbox(tmp_path):
    return NetworkSandbox(tmp_path)


@pytest.fixture
def readings_file(tmp_path):
    messages = generate_demo_fleet(load_bundle("cmapss"), seed=0).messages[:200]
    path = tmp_path / "readings.jsonl"
    path.write_bytes(msgspec.json.Encoder().encode_lines(messages))
    return path


def test_the_sandbox_detects_a_dns_query_and_a_file_in_home(sandbox):
    script = (
        "import pathlib, socket;"
        "pathlib.Path.home().joinpath('id').touch();"
        f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('127.0.0.1', {DNS_PORT}))"
    )
    sandbox.run_traced(sys.executable, "-c", script)
    assert sandbox.list_violations() == [f"127.0.0.1:{DNS_PORT}", str(sandbox.home / "id")]


def test_the_file_commands_open_no_connection(sandbox, readings_file):
    (sandbox.directory / "table.csv").write_text("engine_id,cycle,T24\nA,1,640\nA,2,641\n")
    sandbox.run_traced(COMMAND, "analyze", readings_file, "--engine-type", "cmapss", "--out", "out")
    sandbox.run_traced(COMMAND, "mapping", "table.csv", "--engine-type", "cmapss")
    sandbox.run_traced(COMMAND, "schema", "reading")
    assert sandbox.list_violations() == []
    assert sandbox.list_destinations() == set()


def test_the_demo_connects_only_to_its_embedded_broker(sandbox):
    sandbox.run_traced(COMMAND, "demo", "--engine-type", "cmapss", "--seed", "0")
    assert sandbox.list_violations() == []
    assert len(sandbox.list_destinations()) == 1


def test_the_kafka_commands_connect_only_to_their_broker(sandbox, readings_file):
    driver = [sys.executable, "-m", "tests.kafka.traced_commands"]
    sandbox.run_untraced(*driver, get_class_path(), readings_file, *sandbox.trace_prefix)
    assert sandbox.list_violations() == []
    assert len(sandbox.list_destinations()) == 1


def test_training_and_its_libraries_open_no_connection(sandbox):
    # matplotlib's font list is not a device id, so store it outside HOME.
    sandbox.run_traced("env", "MPLCONFIGDIR=matplotlib", sys.executable, "-c", TRAINING_SCRIPT)
    assert sandbox.list_violations() == []
    assert sandbox.list_destinations() == set()
