"""Workbooks that the command line writes, read back by openpyxl."""

import io
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table

SPACE = """[inputs]
heat = { range = [20, 90] }
base = { levels = ["=1+1", "K<2 & _x0041_"] }
[outcomes]
yield = { goal = "maximize" }
"""
APPEND = "next space.toml lab.xlsx --sheet runs --batch 3 --append"


@pytest.fixture
def book(run):
    """A notebook with a title, a second sheet, formats, and a formula that is filled down past the last row."""
    Path("space.toml").write_text(SPACE)
    book = openpyxl.Workbook()
    book.active["A1"] = "=MAX(runs!D4:D99)"
    sheet = book.create_sheet("runs")
    sheet["B1"] = "Screening"
    rows = [["heat", "base", "yield", "check"]] + [[20 + 9 * k, "K<2 & _x005F_x0041_", 10 * k, None] for k in range(6)]
    for row, cells in enumerate(rows, 3):
        for column, value in enumerate(cells, 2):
            sheet.cell(row, column, value).font = Font(bold=row == 3, italic=row > 3)
    for row in range(4, 12):
        sheet[f"E{row}"] = f"=D{row}*2"
    return book


def parts(name):
    with zipfile.ZipFile(name) as archive:
        return {part: archive.read(part) for part in archive.namelist()}


@pytest.mark.parametrize("is_listed", [False, True])
def test_appending_keeps_the_rest_of_a_workbook(run, book, is_listed):
    if is_listed:
        book["runs"].add_table(Table(displayName="Runs", ref="B3:E9"))
    book.save("lab.xlsx")
    before = parts("lab.xlsx")
    batch = pd.read_csv(io.StringIO(run(APPEND)))
    changed = {part for part, content in parts("lab.xlsx").items() if content != before[part]}
    assert changed - {"xl/workbook.xml", "xl/tables/table1.xml"} == {"xl/worksheets/sheet2.xml"}
    sheet = openpyxl.load_workbook("lab.xlsx")["runs"]
    assert [sheet[f"B{row}"].value for row in (10, 11, 12)] == batch.heat.tolist()
    assert sheet["C12"].data_type == "s" and sheet["D12"].font.italic and sheet["E11"].value == "=D11*2"
    assert (
        sheet.tables["Runs"].ref == "B3:E12" if is_listed else (sheet["F3"].value, sheet["F12"].value) == ("round", 1)
    )
    # The rows are read back as pending ones of known levels.
    assert "error" not in run(APPEND) and len(set(pd.read_excel("lab.xlsx", "runs", header=2).heat.dropna())) >= 9


@pytest.mark.parametrize("cause", ["protected", "B11 is not free", "C10 is not free", "totals", "open in"])
def test_a_workbook_that_cannot_take_rows_is_left_as_it_was(run, book, cause):
    sheet = book["runs"]
    sheet.protection.sheet = cause == "protected"
    if cause.startswith("B11"):
        sheet["B11"] = '=IF(TRUE,"")'
    elif cause.startswith("C10"):
        sheet.merge_cells("C10:D10")
    elif cause == "totals":
        sheet.add_table(Table(displayName="Runs", ref="B3:E10", totalsRowCount=1))
    elif cause == "open in":
        Path("~$lab.xlsx").touch()
    book.save("lab.xlsx")
    before = Path("lab.xlsx").read_bytes()
    assert cause in run(APPEND, 2) and Path("lab.xlsx").read_bytes() == before


def test_a_new_workbook_has_the_csvs_cells(run, book):
    wanted = pd.read_csv(io.StringIO(run("next space.toml new.xlsx --batch 4 --append")))
    run("next space.toml none.csv --batch 4 -o batch.xlsx")
    for name in "new.xlsx", "batch.xlsx":
        assert pd.read_excel(name).heat.tolist() == wanted.heat.tolist()
        cells = [cell for row in openpyxl.load_workbook(name).active for cell in row if cell.value == "=1+1"]
        assert cells and all(cell.data_type == "s" for cell in cells)
    assert list(pd.read_excel("new.xlsx").columns) == ["round", "heat", "base", "yield"]
    assert len(pd.read_csv(io.StringIO(run("next space.toml new.xlsx --batch 2 --append")))) == 2
    assert pd.read_excel("new.xlsx")["round"].tolist() == [1, 1, 1, 1, 2, 2]


def test_a_formula_with_no_saved_value_is_named(run, book):
    book["runs"]["B10"] = "not a number"
    book.save("lab.xlsx")
    assert "that in E4 have no saved value" in run(APPEND, 2)
