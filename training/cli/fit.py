"""`stream-monitor-train fit`."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from stream_monitor.cli.loading import MappingsOption
from stream_monitor.errors import UserError
from training.cli.options import (
    DataDirectoryOption,
    EffortOption,
    ExtraHistoryArgument,
    HistoryOption,
    SeedOption,
)


def run_fit(
    engine: Annotated[str, typer.Argument(help="An engine file, or a shipped type.")] = "cmapss",
    extra_history_paths: ExtraHistoryArgument = None,
    history_paths: HistoryOption = None,
    mapping: MappingsOption = None,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", help="The bundle's directory.  [default: bundles/<type>]"),
    ] = None,
    data_directory: DataDirectoryOption = Path("data"),
    seed: SeedOption = 0,
    effort: EffortOption = 1.0,
) -> None:
    """Build a bundle. Without --history, `cmapss` trains on NASA's files under --data."""
    from training import cmapss
    from training.engine import load_spec
    from training.fit import fit_bundle
    from training.fit_diagnostics import diagnose_fit
    from training.history_files import read_history_for_spec
    from training.hybrid import TrainingOptions
    from training.model_card import MODEL_CARD_FILE

    spec = load_spec(engine)
    output_directory = output_directory or Path("bundles") / spec.name
    _validate_output_directory(output_directory)
    history = None
    if paths := [*(history_paths or []), *(extra_history_paths or [])]:
        history = read_history_for_spec(spec, paths, mapping)
    elif engine == "cmapss":
        history = cmapss.load_training_history(data_directory)
    # The fit writes to a staging directory, so that a failure leaves an existing bundle intact.
    with tempfile.TemporaryDirectory() as staging_directory:
        bundle = fit_bundle(
            spec, history, seed, Path(staging_directory), TrainingOptions(effort=effort)
        )
        output_directory.mkdir(parents=True, exist_ok=True)
        (output_directory / "life.onnx").unlink(missing_ok=True)
        for path in Path(staging_directory).iterdir():
            shutil.copyfile(path, output_directory / path.name)
    print(*diagnose_fit(bundle.manifest).format_lines(), sep="\n")
    print(f"All figures are in {output_directory / MODEL_CARD_FILE}")
    print(
        f"Wrote {bundle.version} to {output_directory}. "
        f"Use it with --engine-type {output_directory}"
    )


def _validate_output_directory(path: Path) -> None:
    """Raise `UserError` unless `path` is absent, an empty directory or a bundle."""
    from stream_monitor.bundle.loader import MANIFEST_FILE

    if not path.exists() or (path / MANIFEST_FILE).exists():
        return
    if path.is_file() or any(path.iterdir()):
        raise UserError(f"{path} exists and is not a bundle; give --out a new or empty directory")
