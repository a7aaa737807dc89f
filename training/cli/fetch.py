"""`stream-monitor-train fetch`."""

from pathlib import Path
from typing import Annotated

import typer

from training.cli.options import DataDirectoryOption


def run_fetch(
    data_directory: DataDirectoryOption = Path("data"),
    url: Annotated[
        str | None, typer.Option(help="Another copy of CMAPSSData.zip: http, https or file.")
    ] = None,
) -> None:
    """Download NASA's C-MAPSS data (12 MB), and check each file's hash."""
    from rich.console import Console

    from training import cmapss

    with Console(stderr=True).status("Downloading C-MAPSS"):
        directory = cmapss.download_dataset(data_directory, url or cmapss.DATASET_URL)
    typer.echo(f"{len(cmapss.FILE_HASHES)} files checked and saved in {directory}")
