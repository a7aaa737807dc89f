"""Options that several training commands share."""

from pathlib import Path
from typing import Annotated

import typer

SeedOption = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
EffortOption = Annotated[
    float, typer.Option(min=0.01, max=10, help="Scales the work; 0.1 is enough for a trial.")
]
DataDirectoryOption = Annotated[
    Path,
    typer.Option(
        "--data",
        metavar="DIR",
        envvar="STREAM_MONITOR_DATA",
        help="The data directory, which contains cmapss/.",
    ),
]
HistoryOption = Annotated[
    list[Path] | None,
    typer.Option("--history", help="The fleet's files or directories; more may follow it."),
]
# An option takes one value, so in `--history a.csv b.csv` the second path is an argument.
ExtraHistoryArgument = Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="more")]
