"""`stream-monitor-train evaluate`."""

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


def run_evaluate(
    bundle_name: Annotated[
        str, typer.Argument(metavar="bundle", help="A bundle's directory, or a shipped type.")
    ] = "cmapss",
    extra_history_paths: ExtraHistoryArgument = None,
    history_paths: HistoryOption = None,
    mapping: MappingsOption = None,
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory for figures and plots.")
    ] = Path("evaluation"),
    data_directory: DataDirectoryOption = Path("data"),
    ablations: Annotated[
        bool, typer.Option(help="cmapss: also train the seeds, ablations and single subsets.")
    ] = False,
    lasting_changes: Annotated[
        list[str] | None,
        typer.Option(
            "--plant",
            metavar="CHANGE",
            help="Plant a lasting change in the history, such as EGT=+4.5,FF=+0.7%. Repeatable.",
        ),
    ] = None,
    single_changes: Annotated[
        list[str] | None,
        typer.Option(
            "--plant-once",
            metavar="CHANGE",
            help="Plant a change in one flight. A value with no sign replaces the reading.",
        ),
    ] = None,
    onset_count: Annotated[
        int, typer.Option("--onsets", min=1, max=10_000, help="Trials of each planted change.")
    ] = 40,
    seed: SeedOption = 0,
    effort: EffortOption = 1.0,
) -> None:
    """Score a bundle: backtest it on a history, or run its paper's protocol.

    `cmapss` needs NASA's files under --data. `three-shaft` needs none, and also uses
    pycycle/points.csv and pycycle/influence.csv if they are there.
    """
    import msgspec
    from rich.console import Console
    from rich.markdown import Markdown

    from stream_monitor.bundle.loader import load_bundle
    from training.evaluation.planting import evaluate_planted_changes, parse_change
    from training.markdown import render_markdown

    bundle = load_bundle(bundle_name)
    paths = [*(history_paths or []), *(extra_history_paths or [])]
    changes = [
        parse_change(text, bundle.manifest.sensors, is_lasting)
        for texts, is_lasting in ((lasting_changes, True), (single_changes, False))
        for text in texts or []
    ]
    if changes and not paths:
        raise UserError("--plant and --plant-once need a --history to plant the changes in")
    if not paths and bundle.engine_type not in ("cmapss", "three-shaft"):
        raise UserError(f"give --history: no published protocol is for {bundle.engine_type}")
    output_directory.mkdir(parents=True, exist_ok=True)
    if paths:
        from training.evaluation.backtest import run_backtest
        from training.history_files import read_history_for_bundle

        history = read_history_for_bundle(bundle.manifest, paths, mapping)
        report = run_backtest(bundle, history)
        if changes:
            report |= evaluate_planted_changes(bundle, history, changes, onset_count)
    elif bundle.engine_type == "cmapss":
        from training.evaluation.ablations import evaluate_ablations
        from training.evaluation.cmapss import evaluate_cmapss

        report = evaluate_cmapss(bundle, data_directory, output_directory)
        if ablations:
            report |= evaluate_ablations(data_directory, effort)
    else:
        from training.evaluation.three_shaft import evaluate_three_shaft

        report = evaluate_three_shaft(bundle, data_directory / "pycycle", seed, effort)
    text = f"# {bundle.version}\n\n{render_markdown(report)}\n"
    (output_directory / "evaluation.md").write_text(text, encoding="utf-8")
    (output_directory / "evaluation.json").write_bytes(msgspec.json.encode(report, enc_hook=float))
    Console().print(Markdown(text))
    print(f"Wrote evaluation.md and evaluation.json to {output_directory}")
