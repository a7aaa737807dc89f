"""Small files that would take a great deal of memory or time to read."""

import gzip
import zipfile
from decimal import Decimal

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter

from stream_monitor.ingest import InputError
from tests.ingest.loading import load_files


def write_workbook(path, stray_cell):
    with xlsxwriter.Workbook(path) as workbook:
        for name in ("Clean", "Fleet"):
            sheet = workbook.add_worksheet(name)
            sheet.write_row(0, 0, ["engine_id", "cycle", "T3"])
            sheet.write_row(1, 0, [name, 1, 800])
        sheet.write(stray_cell, "x")
    return path


@pytest.mark.parametrize("stray_cell", ["XFD1048576", "A1048576", "XFD200"])
def test_workbook_with_a_distant_outlying_cell_is_refused(tmp_path, stray_cell):
    path = write_workbook(tmp_path / "fleet.xlsx", stray_cell)
    with pytest.raises(InputError, match=r"sheet 'Fleet' .* stray cell"):
        load_files(path)
    assert load_files(path, mapping='sheet = "Clean"').get_column("T3") == [800]


def test_opendocument_with_an_excessive_cell_repeat_count_is_refused(tmp_path):
    content = """<office:document-content><office:body><office:spreadsheet>
    <table:table table:name="Fleet"><table:table-row table:number-rows-repeated="1000000">
    <table:table-cell table:number-columns-repeated="90"
     office:value-type="float" office:value="1"/>
    </table:table-row></table:table></office:spreadsheet></office:body></office:document-content>"""
    with zipfile.ZipFile(tmp_path / "fleet.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", content.replace("\n    ", ""))
    with pytest.raises(InputError, match="2,000,000 cells"):
        load_files(tmp_path / "fleet.ods")


def test_workbook_over_the_expansion_limit_is_refused(tmp_path):
    path = write_workbook(tmp_path / "fleet.xlsx", "D1")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * 20_000_000)
    with pytest.raises(InputError, match="expands to more than 250 times"):
        load_files(path)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_gzipped_file_over_the_expansion_limit_is_refused(write_file, suffix):
    content = gzip.compress(b"engine_id,cycle,T3\n" + b"\n" * 8_000_000)
    with pytest.raises(InputError, match="expands to more than 250 times"):
        load_files(write_file(content, f"a.{suffix}.gz"))


def test_parquet_file_over_the_expansion_limit_is_refused(tmp_path):
    columns = dict.fromkeys(("engine_id", "cycle", "T3"), np.ones(2_000_000, np.int32))
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="expands to more than 250 times"):
        load_files(tmp_path / "a.parquet")


def test_unused_parquet_columns_are_not_read(tmp_path):
    path, decimals = tmp_path / "a.parquet", pyarrow.array([Decimal(800)], pyarrow.decimal256(50))
    columns = {"unused": decimals, "engine_id": ["E"], "cycle": [1], "T3": [800]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    with path.open("r+b") as file:
        file.seek(len(b"PAR1"))
        file.write(b"\xff" * 16)  # destroys the first column's page header
    assert load_files(path).get_column("T3") == [800]


def test_parquet_file_whose_text_is_over_the_expansion_limit_is_refused(tmp_path):
    table = pyarrow.table({"engine_id": ["E" * 20_000_000], "cycle": [1], "T3": [800]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", compression="zstd")
    with pytest.raises(InputError, match="expands to more than 250 times"):
        load_files(tmp_path / "a.parquet")


def test_parquet_decimals_of_more_than_38_digits_are_refused(tmp_path):
    decimals = pyarrow.array([Decimal(800)], pyarrow.decimal256(50))
    table = pyarrow.table({"engine_id": ["E"], "cycle": [1], "T3": decimals})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(InputError, match="precision must be between 1 and 38"):
        load_files(tmp_path / "a.parquet")
