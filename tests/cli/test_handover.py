"""A workbook comes back whole, and numbers as the file writes them."""

import zipfile

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.table import Table

import ssljax
from ssljax.cli.main import main

SHEET, TABLE = "xl/worksheets/sheet2.xml", "xl/tables/table1.xml"


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = ssljax.Data.from_texts(["rain wind", "goal team"], ["sky", "=<sport>"])
    ssljax.save("m.npz", ssljax.NaiveBayes().fit(data).model)


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["notes", "=1+1"])
    chart = BarChart()
    chart.add_data(Reference(book.active, 2, 1, 2, 1))
    book.active.add_chart(chart)
    sheet = book.create_sheet("Rows")
    for row in ["Tickets"], ["id", "text"], [1, "rain"], [], [2, "a goal"]:
        sheet.append(row)
    sheet["B2"].font = sheet["D3"].font = sheet["H3"].font = Font(bold=True)
    sheet.column_dimensions["B"].width = 77
    sheet.column_dimensions.group("D", "Z", hidden=True)
    sheet.add_data_validation(DataValidation("list", formula1='"a,b"', sqref="A3:A5"))
    sheet.add_table(Table(displayName="Rows", ref="A2:B5"))
    book.save("in.xlsx")


def parts(path):
    with zipfile.ZipFile(path) as book:
        return {name: book.read(name) for name in book.namelist()}


def test_a_workbook_gains_columns_and_keeps_all_else():
    workbook()
    for _ in range(2):  # Its own output may be replaced.
        assert main(["predict", "m.npz", "in.xlsx", "--out", "out.xlsx"]) == 0
    before, after = parts("in.xlsx"), parts("out.xlsx")
    assert {name for name in after if after[name] != before[name]} == {SHEET, TABLE}
    assert [*after] == [*before]
    sheet = openpyxl.load_workbook("out.xlsx")["Rows"]
    assert [row[:3] for row in sheet.values] == [
        ("Tickets", None, None),
        ("id", "text", "predicted"),
        (1, "rain", "sky"),
        (None, None, None),
        (2, "a goal", "=<sport>"),
    ]
    assert [sheet[at].data_type for at in ("C5", "D3", "E3")] == ["s", "n", "b"]
    assert [sheet[at].font.bold for at in ("C2", "D3", "H3")] == [True, False, True]
    assert sheet.column_dimensions["B"].width == 77
    assert [(c.min, c.max) for c in sheet.column_dimensions.values() if c.hidden] == [
        (6, 26)
    ]
    assert sheet.data_validations.dataValidation[0].formula1 == '"a,b"'
    table = sheet.tables["Rows"]
    assert table.ref == table.autoFilter.ref == "A2:E5"
    assert table.column_names == [cell.value for cell in sheet[2][:5]]


def test_a_filter_takes_the_new_columns_in_and_a_tables_totals_get_none():
    book = openpyxl.Workbook()
    for row in ["text", "size"], ["rain", 1], ["goal", 3], ["Ergebnis", 2]:
        book.active.append(row)
    book.active.auto_filter.ref = "$A$1:$B$3"
    book.active.add_table(Table(displayName="Rows", ref="A1:B4", totalsRowCount=1))
    book.save("in.xlsx")
    assert main(["predict", "m.npz", "in.xlsx", "--out", "out.xlsx"]) == 0
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert sheet.auto_filter.ref == "A1:E3"
    assert [cell.value for cell in sheet["C"]] == ["predicted", "sky", "=<sport>", None]


def test_what_a_workbook_could_not_keep_is_named_before_anything_is_written(
    capsys, tmp_path
):
    workbook()
    with zipfile.ZipFile("in.xlsx", "a") as book:
        book.writestr("_xmlsignatures/sig1.xml", "<Signature/>")
    assert main(["predict", "m.npz", "in.xlsx", "--out", "out.xlsx"]) == 1
    assert "digital signature" in capsys.readouterr().err
    assert not (tmp_path / "out.xlsx").exists()


@pytest.mark.parametrize(
    ("amount", "confidence"),
    [
        ("1.250,50 €", "0,9999"),
        ("0,125", "0,9999"),
        ("12.5", "0.9999"),
        ("1,250", "0.9999"),
    ],
)
def test_a_file_with_decimal_commas_gets_its_numbers_so(tmp_path, amount, confidence):
    (tmp_path / "in.csv").write_text(f"text;amount\nrain;{amount}\n", "utf-8")
    assert main(["predict", "m.npz", "in.csv", "--out", "out.csv"]) == 0
    row = (tmp_path / "out.csv").read_text("utf-8").splitlines()[1].split(";")
    assert row[1:4] == [amount, "sky", confidence]
