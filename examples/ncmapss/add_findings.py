"""Add what failed in each N-CMAPSS engine to its `retire` event, as an inspection would.

python examples/ncmapss/add_findings.py events.csv findings.csv
"""

import sys

import polars as pl

# The components that degrade abnormally in each data set, by the start of an engine's id. Not every
# engine of DS02 and DS08 has all of them.
COMPONENTS_BY_DATA_SET = {
    "DS01": "hpt",
    "DS02": "hpt lpt",
    "DS03": "hpt lpt",
    "DS04": "fan",
    "DS05": "hpc",
    "DS06": "lpc hpc",
    "DS07": "lpt",
    "DS08": "fan lpc hpc hpt lpt",
}


def add_findings(events_path: str, output_path: str) -> None:
    components = pl.col("engine_id").str.head(4).replace_strict(COMPONENTS_BY_DATA_SET)
    pl.read_csv(events_path).with_columns(components=components).write_csv(output_path)


if __name__ == "__main__":
    add_findings(*sys.argv[1:])
