"""Runs `stream-monitor serve` as a child process."""

import subprocess

import httpx

from tests.kafka.processes import COMMAND, TIMEOUT_SECONDS, wait_until


class ServerProcess:
    def __init__(self, broker, prefix, *options, env=None):
        arguments = ["serve", "--broker", broker, "--prefix", prefix, "--port", 0, *options]
        self.command, self.env = [COMMAND, *map(str, arguments)], env

    def __enter__(self):
        self.process = subprocess.Popen(
            self.command, stdout=subprocess.PIPE, text=True, env=self.env
        )
        self.url = self.process.stdout.readline().split()[-1]
        self.database = self.process.stdout.readline().split()[-1]
        self.client = httpx.Client(base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.kill()
        self.process.communicate()

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(TIMEOUT_SECONDS)

    def get_json(self, path, **parameters):
        return self.client.get(f"api/v1/{path}", params=parameters).raise_for_status().json()

    def wait_for_engine(self, engine_id, condition):
        """Return the engine's summary, once it meets `condition`."""

        def find_engine():
            engines = (
                engine for engine in self.get_json("engines") if engine["engine_id"] == engine_id
            )
            return next(filter(condition, engines), None)

        return wait_until(find_engine, f"a change of the engine {engine_id}")

    def wait_for_notice(self, text):
        wait_until(lambda: text in str(self.get_json("status")["notices"]), f"the notice {text!r}")
