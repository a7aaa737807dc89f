"""Runs Prometheus and Alertmanager on loopback, from deploy/ with new addresses and intervals."""

import json
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from tests.kafka.processes import find_free_port, serve_in_thread, wait_until
from tests.requirements import require_program

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"


def read_yaml(name):
    return yaml.safe_load((DEPLOY_DIRECTORY / name).read_text(encoding="utf-8"))


@contextmanager
def run_http_server(respond):
    """Yield the address of a server that responds with `respond(request_body)`."""

    class StubRequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = respond(self.rfile.read(int(self.headers.get("Content-Length", 0)))) or b""
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with serve_in_thread(ThreadingHTTPServer(("127.0.0.1", 0), StubRequestHandler)) as server:
        yield f"127.0.0.1:{server.server_port}"


@contextmanager
def _run_server(directory, config, *command):
    directory.mkdir()
    (directory / "config.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{find_free_port()}"
    command = [*command, f"--config.file={directory}/config.yml", f"--web.listen-address={address}"]

    def is_ready():
        assert process.poll() is None, (directory / "log").read_text()
        try:
            return urllib.request.urlopen(f"http://{address}/-/ready").status == 200
        except OSError:
            return False

    with (directory / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            wait_until(is_ready, command[0])
            yield address
        finally:
            process.kill()


def run_alertmanager(directory, webhook):
    config = read_yaml("alertmanager/alertmanager.yml")
    config["receivers"][0]["webhook_configs"][0]["url"] = f"http://{webhook}/"
    for route in (config["route"], *config["route"]["routes"]):
        route.update(group_wait="0s", group_interval="1s")
    binary = require_program("prometheus-alertmanager", "alertmanager")
    return _run_server(
        directory, config, binary, f"--storage.path={directory}", "--cluster.listen-address="
    )


def run_prometheus(directory, workers, alertmanagers=()):
    config = read_yaml("prometheus/prometheus.yml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
    config["rule_files"] = [
        str(DEPLOY_DIRECTORY / "prometheus" / name) for name in config["rule_files"]
    ]
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": list(alertmanagers)}]
    (job,) = (job for job in config["scrape_configs"] if job["job_name"] == "stream-monitor")
    config["scrape_configs"] = [job]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": workers}]
    return _run_server(
        directory, config, require_program("prometheus"), f"--storage.tsdb.path={directory}/data"
    )


def query_prometheus(address, expression, endpoint="query", **parameters):
    """Return the result series of `expression`. An invalid query raises HTTPError."""
    form = urllib.parse.urlencode({"query": expression, **parameters}).encode()
    with urllib.request.urlopen(f"http://{address}/api/v1/{endpoint}", form) as response:
        return json.load(response)["data"]["result"]
