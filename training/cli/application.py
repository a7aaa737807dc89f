"""The Typer application. Commands defer their imports, so that `--help` does not load torch."""

import os
import sys

import typer

from stream_monitor.errors import UserError
from training.cli.evaluate import run_evaluate
from training.cli.fetch import run_fetch
from training.cli.fit import run_fit
from training.cli.simulate import run_simulate

# The packages of the `training` extra in pyproject.toml.
OPTIONAL_DEPENDENCIES = ("matplotlib", "onnx", "onnxscript", "pandas", "pgmpy", "torch")

app = typer.Typer(
    help="Build and score the bundles that stream-monitor runs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("fetch")(run_fetch)
app.command("simulate")(run_simulate)
app.command("fit")(run_fit)
app.command("evaluate")(run_evaluate)


def main() -> None:
    # Idle OpenMP threads spin by default, which makes a fit many times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        app()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_DEPENDENCIES:
            raise
        sys.exit(f"Error: {error.name} is missing; in the checkout, run: pip install '.[training]'")
