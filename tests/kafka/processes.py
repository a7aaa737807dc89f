"""Find ports, poll conditions, serve in a thread, and run `stream-monitor` as a child process."""

import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

COMMAND = str(Path(sys.executable).with_name("stream-monitor"))
TIMEOUT_SECONDS = 180  # only a failing test waits this long


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, description, timeout=TIMEOUT_SECONDS, interval=0.1):
    """Return the first truthy value of `condition()`, or raise after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {description}")
        time.sleep(interval)
    return value


@contextmanager
def serve_in_thread(server):
    """Run the `socketserver` server until the block ends, and then close it."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def run_stream_monitor(*arguments, env=None, cwd=None):
    """Run `stream-monitor` with `arguments`, and return the completed process."""
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=env, cwd=cwd, timeout=2 * TIMEOUT_SECONDS
    )


class WorkerProcess:
    """A `stream-monitor run` process. `start` after `stop` or `kill` uses the same port."""

    def __init__(self, arguments, log_directory, port=None, env=None, program=(COMMAND,)):
        self.port = port or find_free_port()
        self.command = [*program, "run", *map(str, arguments), "--port", str(self.port)]
        self.log_file = Path(log_directory) / f"worker-{self.port}.log"
        self.env = env
        self.process = None

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self.env)
        return self

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def is_alive(self):
        return self.process.poll() is None

    def fetch_page(self, path):
        """Return the HTTP status and body of `path`. The status is 0 if nothing listens."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=30) as page:
                return page.status, page.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def fetch_samples(self, name=None):
        """Return the samples of the metric `stream_monitor_<name>`, or of all metrics."""
        families = text_string_to_metric_families(self.fetch_page("/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        return [s for s in samples if name is None or s.name == f"stream_monitor_{name}"]

    def wait_until_ready(self):
        def is_ready():
            assert self.is_alive, f"the worker exited:\n{self.log}"
            return self.fetch_page("/readyz")[0] == 200

        wait_until(is_ready, f"the worker of {self.log_file} to be ready")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(TIMEOUT_SECONDS)
