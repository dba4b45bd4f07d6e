"""The command, from a file to its labels."""

import csv
import datetime
import decimal
import gzip
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ssljax
from ssljax.cli import files, source, table
from ssljax.cli.arguments import in_flags, parse
from ssljax.cli.main import main

TOPICS = {
    "sky": ["rain", "wind", "snow", "cloud"],
    "=sport": ["goal", "team", "match", "coach"],
}
TRUTH = [*TOPICS] * 15
TEXTS = [
    f"the {TOPICS[t][r % 4]} and {TOPICS[t][r // 4 % 4]}, café {r}"
    for r, t in enumerate(TRUTH)
]
HEADER = ["id", "text", "topic"]
ROWS = [[f"{r:03}", TEXTS[r], TRUTH[r] if r < 8 else ""] for r in range(30)]
AWKWARD = [
    "007",
    "1.10",
    "NA",
    "12345678901234567890123",
    'two\n"lines"',
    "-5",
    "-1.5",
    " a ",
    "猫",
]
FORMULAS = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)"]


def write(path, rows, encoding="utf-8", **dialect):
    with Path(path).open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def read(path, **dialect):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


def predicted(rows):
    at = max(at for at, name in enumerate(rows[0]) if name.endswith("predicted"))
    return [row[at].lstrip("'") for row in rows[1:] if row[at]]


def data_of(name, *flags):
    """What the label command would fit."""
    line = ["label", name, "--label", "topic", "--out", "out.csv", *flags]
    options = parse(line)
    origin = files.open_source(name, ["topic"], options)
    rows = [row for batch in origin.batches() for row in batch]
    return table.read_data(options, origin, rows)[0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    data = ssljax.Data.from_table({"text": TEXTS}, TRUTH)
    ssljax.save(path, ssljax.NaiveBayes().fit(data).model)
    return str(path)


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_label_writes_rows_a_model_a_plot_and_a_report(capsys):
    write("in.csv", [["Tickets"], HEADER, *ROWS, ["", "", ""]], delimiter=";")
    line = "label in.csv --label Topic --out out.csv --model m.npz --plot p.svg"
    assert main(line.split()) == 0
    report, rows = capsys.readouterr().out, read("out.csv", delimiter=";")
    assert rows[0] == [*HEADER, "predicted", "confidence", "topic_final", "doubt"]
    assert (predicted(rows), rows[-1]) == (TRUTH, [""] * 7)
    assert all(0.5 <= float(row[4]) <= 1 for row in rows[1:-1])
    for words in "30 rows, of which 8", "looks like an id", "1 row above", "sky 50%":
        assert words in " ".join(report.split())
    assert "encoder (--sentences) usually" in " ".join(report.split())
    assert "=sport" in Path("p.svg").read_text()
    assert main(["predict", "m.npz", "in.csv", "--out", "again.csv"]) == 0
    assert predicted(read("again.csv", delimiter=";")) == TRUTH
    assert ssljax.load("m.npz").predict(["snow"]).tolist() == ["sky"]

    line = "label out.csv --label topic --out 2.xlsx --prefix new_"
    assert main(line.split()) == 0
    assert "confidence left out" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_every_cell_survives_every_format(model, suffix, monkeypatch):
    monkeypatch.setattr(source, "_BATCH_ROWS", 4)
    cells = [*AWKWARD, "a\r\nb\x0b_x000B_", *FORMULAS]
    rows = [["=note", "text"], *zip(cells, TEXTS, strict=False)]
    write("in.csv", rows)
    assert main(["predict", model, "in.csv", "--out", f"mid.{suffix}"]) == 0
    assert (
        main(["predict", model, f"mid.{suffix}", "--out", "out.csv", "--prefix", "2"])
        == 0
    )
    out = read("out.csv")
    guarded = [f"'{c}" if c in FORMULAS else c for c in cells]
    assert [row[0] for row in out] == ["'=note", *guarded]
    assert predicted(out) == predicted([row[:4] for row in out]) == TRUTH[: len(cells)]


def test_a_workbook_holds_text_as_text_and_numbers_as_numbers(model):
    write(
        "in.csv",
        [["note", "text"], *zip([*FORMULAS, "-5", "007"], TEXTS, strict=False)],
    )
    assert main(["predict", model, "in.csv", "--out", "out.xlsx"]) == 0
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in sheet["A"][1:]] == [*FORMULAS, -5, "007"]
    assert "f" not in {cell.data_type for row in sheet for cell in row}


def test_typed_formats_keep_their_types(model):
    line = (
        '{"n": 1.10, "big": 12345678901234567890, "deep": {"a": [1]}, "text": "rain"}'
    )
    Path("in.jsonl").write_text(f'{line}\n\n{{"text": "goal", "late": true}}\n')
    assert main(["predict", model, "in.jsonl", "--out", "out.jsonl"]) == 0
    first, second = Path("out.jsonl").read_text().splitlines()
    assert first.startswith(line[:-1])
    assert list(json.loads(second)) == [
        "text",
        "late",
        "predicted",
        "confidence",
        "unfamiliar",
    ]
    assert main(["predict", model, "in.jsonl", "--out", "out.csv"]) == 0
    assert read("out.csv")[1][:3] == ["1.10", "12345678901234567890", '{"a": [1]}']

    table = pa.table(
        {
            "text": TEXTS[:2],
            "id": [2**60 + 1, None],
            "price": [decimal.Decimal("1.10"), None],
            "at": pa.array([1, 2], pa.timestamp("ns", "UTC")),
        }
    )
    pq.write_table(table, "in.parquet", row_group_size=1)
    assert main(["predict", model, "in.parquet", "--out", "out.parquet"]) == 0
    assert pq.read_table("out.parquet").select(range(4)) == table

    book, day = openpyxl.Workbook(), datetime.datetime(2024, 5, 1)
    for row in ["Report"], [], ["text", "day"], ["rain", day], [], ["goal", "=A1"]:
        book.active.append(row)
    book.save("in.xlsx")
    assert main(["predict", model, "in.xlsx", "--out", "out.xlsx"]) == 0
    values = [row[1:3] for row in openpyxl.load_workbook("out.xlsx").active.values]
    assert values[3:] == [(day, "sky"), (None, None), ("=A1", "=sport")]


@pytest.mark.parametrize(
    ("change", "flags"),
    [
        (lambda text: ("\ufeff" + text).encode(), []),
        (lambda text: text.replace("\r\n", "\r").encode(), []),
        (lambda text: text.replace("\r\n", "\n\n").encode(), []),
        (lambda text: ('sep=,\nAn export, "draft\n\n' + text).encode(), []),
        (lambda text: text.replace("id,text", "id, TEXT ").encode(), []),
        (lambda text: text.replace("\r", ",\r").replace("c,\r", "c\r", 1).encode(), []),
        (lambda text: text.encode("cp1252"), ["--encoding", "cp1252"]),
        (lambda text: text.encode("utf-16"), ["--encoding", "utf-16"]),
    ],
)
def test_files_as_people_save_them(model, change, flags):
    clean = Path(write("clean.csv", [HEADER, *ROWS])).read_bytes().decode()
    Path("in.csv.gz").write_bytes(gzip.compress(change(clean)))
    assert main(["predict", model, "in.csv.gz", "--out", "out.csv", *flags]) == 0
    assert [row[1] for row in read("out.csv")[1:]] == TEXTS
    assert predicted(read("out.csv")) == TRUTH


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,topik\na,b\n", "no column 'topic'. Did you mean 'topik'?"),
        ("a.csv", b",text,topik\n0,a,b\n", "Did you mean 'topik'?"),
        ("a.csv", b"Title\ntext,topik\na;b;c,x\nd,e\n", "Did you mean 'topik'?"),
        ("a.csv", b"text,y\na,topic\nb,x\nc,topic\n", "columns are 'text', 'y'"),
        ("a.csv", b"text,topic\na,\nb, \n", "has no labels"),
        ("a.csv", b"text,topic\na,x\nb,\n", "only the class 'x'"),
        ("a.csv", b'text,topic\n"a\nb",x\nc,d,e\n', "line 4: the row has 3 cells"),
        ("a.csv", b"text,topic\na,x\nb, c,\n", "line 3: the row has 3 cells"),
        ("a.csv", b"text,topic\nb, c,\na,x\n", "line 2: the row has 3 cells"),
        ("a.csv", b"text,topic\na,x\nb\n", "line 3: the row has 1 cell"),
        ("a.csv", b'text,topic\n"a,x\nb,y\n', "line 2: a quote is not closed"),
        ("a.csv", b"text,topic\n\xe9,x\n", "--encoding"),
        ("a.csv", b"text,topic\n", "no rows"),
        ("a.csv", b"text,topic\na,x\ntopic,text\ny,b\n", "line 3: the header comes"),
        ("a.csv", b"", "is empty"),
        ("a.csv", b"text,topic,Predicted\n", "--prefix"),
        ("a.csv", b"text,topic,topic\na,b,c\n", "2 columns named 'topic'"),
        ("a.csv", b"topic" + b",c" * 5000, "over 4,096 columns"),
        ("a.csv", b"text,topic\n" + b"a" * 2**20 + b",x", "line 2: a cell is past"),
        ("a.csv", None, "No such file"),
        ("a.jsonl", b'{"topic": 1}\n[1]\n', "line 2"),
        ("a.xlsx", b"not a workbook", "Cannot read a.xlsx"),
        ("a.parquet", b"not parquet", "Cannot read a.parquet"),
        ("a.jsonl", b'{"topic": 1, "topic": 2}', "line 1: the key 'topic' has two"),
        ("a.json", b'[{"topic": 1},\n', "line 2 column 1"),
        ("a.json", b"[1, 2]", "holds no table"),
        ("a.tsv", "text\ttopic\n".encode("utf-16"), "--encoding utf-16"),
        ("a.doc", b"", "must end in"),
        ("a.xls", b"<html>", "save it as .xlsx"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_gets_one_line_and_writes_nothing(name, content, message, capsys):
    if content is not None:
        Path(name).write_bytes(content)
    assert main(["label", name, "--label", "topic", "--out", "out.csv"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path.name for path in Path().iterdir()} <= {name}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("label --classes x,z", "holds 'sentences=True', which is not in --classes."),
        ("label --kind text=words", "--kind gives 'text' the kind 'words'"),
        ("label --kind text=ignore", "all the same, use --kind."),
        ("suggest --count 9", "--count is 9, but only 1 rows"),
        ("draw --count 0", "--count must be at least 1"),
    ],
)
def test_the_librarys_errors_name_flags_and_quote_cells_as_they_are(
    line, message, capsys
):
    write(
        "in.csv", [HEADER[1:], *zip(TEXTS, ["x", "sentences=True", ""], strict=False)]
    )
    assert main([*line.split(), "in.csv", "--label", "topic", "--out", "out.csv"]) == 1
    assert message in capsys.readouterr().err


def test_a_late_failure_leaves_the_old_output(model, monkeypatch, capsys):
    monkeypatch.setattr(source, "_BATCH_ROWS", 4)
    write("in.csv", [HEADER, *ROWS, ["ragged"]])
    for out in "out.csv", "out.xlsx", "out.parquet":
        Path(out).write_text("old")
        assert main(["predict", model, "in.csv", "--out", out, "--overwrite"]) == 1
        assert Path(out).read_text() == "old"
    assert main(["predict", model, "in.csv", "--out", "in.csv"]) == 1
    assert len(capsys.readouterr().err.splitlines()) == len([*Path().iterdir()]) == 4


def test_help_does_not_import_jax():
    program = (
        "import runpy, sys; sys.modules['jax'] = sys.modules['numpy'] = None\n"
        "runpy.run_module('ssljax', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "label", "--help"],
        capture_output=True,
        cwd=Path(__file__).parents[2],
    )
    assert (done.returncode, b"--label COLUMN" in done.stdout) == (0, True)


def test_a_file_of_one_column_may_hold_other_delimiters():
    data = ssljax.Data.from_texts(TEXTS, TRUTH)
    ssljax.save("m.npz", ssljax.NaiveBayes().fit(data).model)
    texts = ["rain", "goal; team", "snow | wind"]
    write("in.csv", zip(["message", *texts]))
    assert main(["predict", "m.npz", "in.csv", "--out", "out.csv"]) == 0
    assert [row[0] for row in read("out.csv")] == ["message", *texts]


@pytest.mark.parametrize(
    ("labels", "flags", "classes"),
    [
        ([0.0, 1.0, -1.0, 1], ["--unlabeled", "-1"], (0, 1)),
        (["a", "b", "N/A", "b"], ["--unlabeled", "n/a"], ("a", "b")),
        ([["a"], ["b"], [], ["b"]], [], ("a", "b")),
        ([1, 2, "#REF!", 2], [], (1, 2)),
        (
            ["a", "B", "skip", "b"],
            ["--unlabeled=skip", "--unlabeled=later"],
            ("a", "b"),
        ),
    ],
)
def test_labels_as_other_programs_write_them(labels, flags, classes):
    records = [{"text": TEXTS[r], "topic": y} for r, y in enumerate(labels)]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, records)))
    data = data_of("in.jsonl", *flags)
    assert data.classes == classes
    assert data.labeled.tolist() == [True, True, False, True]


def test_minus_one_is_refused_however_it_is_written():
    write("in.csv", [HEADER[1:], *zip(TEXTS, [0.0, 1.0, -1.0], strict=False)])
    with pytest.raises(ValueError, match="may be a class") as refusal:
        data_of("in.csv")
    assert "--unlabeled -1.0 if" in in_flags(refusal.value.args[0])


def test_labels_mean_the_same_in_every_batch(monkeypatch, capsys):
    monkeypatch.setattr(source, "_BATCH_ROWS", 2)
    labels = "NA", "NA", "EU", "eu", "N/A", ""
    write("in.csv", [HEADER[1:], *zip(TEXTS, labels, strict=False)])
    assert (
        main(["draw", "in.csv", "--label", "topic", "--count", "2", "--out", "out.csv"])
        == 0
    )
    assert [row[-1] for row in read("out.csv")[1:]] == ["5", "6"]
    said = capsys.readouterr().out
    assert "Read the labels 'EU' as 'eu'.\nTook 'N/A' for no label" in said


def test_bare_numbers_as_labels_keep_their_spelling():
    codes = "3.1", "3.10", "3.2"
    lines = [f'{{"text": "{TEXTS[r]}", "topic": {y}}}' for r, y in enumerate(codes)]
    Path("in.jsonl").write_text("\n".join(lines))
    assert data_of("in.jsonl").classes == codes


def test_a_refusal_gives_the_flag_as_a_shell_takes_it(capsys):
    days = [f"0{day}/0{day + 1}/2024" for day in range(1, 7)]
    write("in.csv", [["sent on", "topic"], *([day, ""] for day in days)])
    line = "suggest in.csv --label topic --count 1 --out out.csv"
    assert main(line.split()) == 1
    assert "Fit with --kind 'sent on=%" in capsys.readouterr().err


def test_earlier_answers_are_no_evidence_without_their_confidence_either():
    write("in.csv", [[*HEADER, "predicted"], *([*row, row[2]] for row in ROWS)])
    assert "predicted  left out" in str(data_of("in.csv", "--prefix", "new_"))


def test_a_formula_whose_result_is_empty_is_no_label():
    book = openpyxl.Workbook()
    for row in HEADER[1:], *zip(TEXTS, ["a", "b", '=""'], strict=False):
        book.active.append(row)
    book.save("new.xlsx")
    with zipfile.ZipFile("new.xlsx") as old, zipfile.ZipFile("in.xlsx", "w") as new:
        for name in old.namelist():  # As Excel stores that result.
            new.writestr(name, old.read(name).replace(b'r="B4"', b'r="B4" t="str"'))
    assert data_of("in.xlsx").classes == ("a", "b")


def test_a_workbook_keeps_every_digit_and_how_it_shows(model):
    book = openpyxl.Workbook()
    for row in ["text", "code", "price"], ["rain", 7, 1.1]:
        book.active.append(row)
    book.active["B2"].number_format, book.active["C2"].number_format = "000", "0.00"
    book.save("in.xlsx")
    assert main(["predict", model, "in.xlsx", "--out", "out.xlsx"]) == 0
    row = openpyxl.load_workbook("out.xlsx").active[2][1:3]
    assert [(c.value, c.number_format) for c in row] == [(7, "000"), (1.1, "0.00")]

    columns = {
        "sum": [0.1 + 0.2],
        "rate": [decimal.Decimal("0.00000010")],
        "born": [datetime.date(1850, 1, 2)],
        "micro": pa.array([1], pa.timestamp("us")),
        "nano": pa.array([1], pa.timestamp("ns")),
    }
    pq.write_table(pa.table(columns | {"text": ["rain"]}), "in.parquet")
    assert main(["predict", model, "in.parquet", "--out", "out.xlsx"]) == 0
    assert [*openpyxl.load_workbook("out.xlsx").active.values][1][:5] == (
        0.1 + 0.2,
        "0.00000010",
        "1850-01-02",
        "1970-01-01 00:00:00.000001",
        "1970-01-01 00:00:00.000000001",
    )


def test_class_names_alone_label_a_file(capsys):
    write("in.csv", [["text"], *zip(TEXTS)])
    arguments = [
        "label",
        "in.csv",
        "--classes",
        "weather, football",
        "--out",
        "out.csv",
    ]
    assert main(arguments) == 1
    assert "pass --sentences" in capsys.readouterr().err
    assert (
        main([*arguments, "--sentences", "sentence-transformers/all-MiniLM-L6-v2"]) == 0
    )
    assert predicted(read("out.csv")) == ["weather", "football"] * 15
