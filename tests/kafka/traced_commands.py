"""`python -m tests.kafka.traced_commands CLASS_PATH READINGS_FILE TRACER...`

Start a broker, and run each Kafka command against it under the command TRACER.
`test_network_isolation.py` runs this in a network namespace, where Maven cannot find CLASS_PATH.
"""

import subprocess
import sys
from pathlib import Path

from tests.kafka.cluster import KafkaCluster
from tests.kafka.processes import COMMAND, TIMEOUT_SECONDS, WorkerProcess


def run_traced_commands(class_path, readings_file, *tracer):
    program = [*tracer, COMMAND]
    with KafkaCluster(Path.cwd(), class_path=class_path) as kafka:
        options = ["--broker", kafka.address, "--engine-type", "cmapss"]
        worker = WorkerProcess(options, Path.cwd(), program=program).start()
        server = subprocess.Popen(
            [*program, "serve", *options, "--port", "0", "--database", "fleet.sqlite"]
        )
        try:
            for arguments in (["check"], ["ingest", readings_file], ["event", "wash", "A"]):
                subprocess.run([*program, *arguments, *options], check=True)
            worker.wait_until_ready()
            kafka.read_records("engine.assessments", min_count=1)
            server.terminate()
            assert server.wait(TIMEOUT_SECONDS) == 0
            assert worker.stop() == 0, worker.log
        finally:
            server.kill()
            worker.kill()


if __name__ == "__main__":
    run_traced_commands(*sys.argv[1:])
