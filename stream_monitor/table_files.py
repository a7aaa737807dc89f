"""Write a table as Parquet, or as CSV in which a spreadsheet cannot take text for a formula."""

import tempfile
from pathlib import Path

import polars as pl
import polars.selectors as cs

from stream_monitor.errors import UserError

# A spreadsheet shows a cell that starts with an apostrophe as text. Text that already looks escaped
# gets another apostrophe, so that removing one always restores it.
_FORMULA_START = r"('*\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"  # and their full-width forms
_FORMULA_PATTERN, ESCAPED_FORMULA_PATTERN = f"^{_FORMULA_START}", f"^'{_FORMULA_START}"


def check_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise UserError(f"--out must end in .csv or .parquet, not '{path.suffix}'")


def write_table_file(table: pl.LazyFrame, path: Path) -> None:
    """Write the format of the suffix of `path`, which is replaced only once it is complete."""
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as staging_directory:
        staged_path = Path(staging_directory, "table")
        if path.suffix.lower() == ".csv":
            table = table.with_columns(cs.list().list.join(" "))
            table.with_columns(cs.string().str.replace(_FORMULA_PATTERN, "'$1")).sink_csv(
                staged_path, datetime_format="%Y-%m-%dT%H:%M:%S%.fZ", quote_style="non_numeric"
            )
        else:
            table.sink_parquet(staged_path)
        staged_path.replace(path)


class TableSpool:
    """Collects the blocks of a table in files under `directory`, so that memory stays bounded."""

    def __init__(self, directory: Path) -> None:
        self._directory = Path(tempfile.mkdtemp(dir=directory))
        self._paths: list[Path] = []

    def add_block(self, block: pl.DataFrame) -> None:
        self._paths.append(self._directory / f"{len(self._paths)}.arrow")
        block.write_ipc(self._paths[-1], compression="lz4")

    def scan_table(self) -> pl.LazyFrame:
        return pl.scan_ipc(self._paths, glob=False)
