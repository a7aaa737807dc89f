"""Small engine files for tests."""

import tempfile
from pathlib import Path

from training.engine import Engine, load_spec

TWO_SPOOL = """
name = "twin"
operating_point = ["alt", "mach", "TAT", "N1"]

[cycle]
spools = 2
bypass_ratio = 5.5
pressure_ratio = 29
thrust = 120

[sensors]
alt = { measures = "altitude", unit = "ft" }
mach = { measures = "mach" }
TAT = { measures = "inlet.temperature", unit = "degC" }
N1 = { measures = "fan.speed", unit = "%" }
N2 = { measures = "hpc.speed", unit = "%" }
FF = { measures = "fuel_flow", unit = "kg/h" }
T13 = { measures = "fan.temperature", unit = "degC" }
P13 = { measures = "fan.pressure", unit = "psi" }
T3 = { measures = "hpc.temperature", unit = "degC" }
P3 = { measures = "hpc.pressure", unit = "psi" }
EGT = { measures = "hpt.temperature", unit = "degC" }
"""


def parse_spec(text):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "engine.toml"
        path.write_text(text)
        return load_spec(path)


def make_engine(text=TWO_SPOOL):
    return Engine.from_spec(parse_spec(text))
