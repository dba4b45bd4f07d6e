"""Rows and headers are found in files as they come, and none is lost."""

import csv
import datetime
import io
import json
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ssljax
from ssljax.cli import cells, files, outputs, source, table
from ssljax.cli.arguments import Options
from ssljax.cli.labels import column_of
from ssljax.cli.labels import read as read_labels
from ssljax.cli.main import main
from ssljax.cli.predict import Predictor

WORDS = {
    "spam": ["free", "offer", "prize", "winner", "cash", "deal", "bonus", "click"],
    "ham": ["lunch", "notes", "agenda", "call", "draft", "team", "plan", "review"],
}
RANDOM = np.random.default_rng(0)
TRUTH = [*WORDS] * 20
TEXTS = [" ".join(RANDOM.choice(WORDS[kind], 5)) for kind in TRUTH]
LABELS = [*TRUTH[:24], *[None] * 16]
MAILS = list(zip(TEXTS, LABELS, strict=True))
FORMATS = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    data = ssljax.Data.from_texts(TEXTS, TRUTH)
    ssljax.save(path, ssljax.NaiveBayes().fit(data).model)
    return str(path)


def save(name, rows):
    """By other writers than ours."""
    path, (header, *body) = Path(name), rows
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(list(row))
        book.save(path)
    elif path.suffix == ".parquet":
        pq.write_table(pa.table([*map(list, zip(*body, strict=True))], header), path)
    elif path.suffix in (".json", ".jsonl"):
        lines = [json.dumps(dict(zip(header, row, strict=True))) for row in body]
        is_array = path.suffix == ".json"
        path.write_text(f"[{','.join(lines)}]" if is_array else "\n".join(lines))
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, "excel-tab" if ".tsv" in name else "excel").writerows(rows)
    return name


def opened(name, label="", wanted=(), **flags):
    options = Options("label" if label else "predict", name, label=label, **flags)
    origin = files.open_source(name, [*wanted, *filter(None, [label])], options)
    return origin, [row for batch in origin.batches() for row in batch]


def column(name, wanted, **flags):
    origin, rows = opened(name, wanted=[wanted], **flags)
    return cells.filled_columns(rows, [origin.position(wanted)])[0]


def data_of(name, label, **flags):
    origin, rows = opened(name, label, **flags)
    return table.read_data(origin.options, origin, rows)[0]


def copied(name, out, label=""):
    """With the columns that `predict` adds."""
    origin, rows = opened(name, label)
    with outputs.writing(out, origin, {"predicted": [""], "confidence": [0.5]}) as add:
        new = [["x"] * len(rows), [0.5] * len(rows)]
        add(rows, [cells.spread(rows, each) for each in new])
    return out


def check_mails(name, label, text, labels=LABELS, features=None):
    """It holds the mails and no more, and so does whatever we write of it."""
    for each in name, *(copied(name, f"out.{s}", label) for s in FORMATS):
        origin, rows = opened(each, label)
        assert cells.filled_columns(rows, [origin.position(text)]) == [TEXTS]
        assert read_labels(column_of(origin, [rows]), origin.options) == labels
        if features:
            data, *_ = table.read_data(origin.options, origin, rows)
            assert list(data.encoder.sources) == features


def predictions(model, name, *flags):
    assert (
        main(["predict", model, name, "--out", "out.jsonl", "--overwrite", *flags]) == 0
    )
    lines = Path("out.jsonl").read_text().splitlines()
    return [json.loads(line, parse_constant=pytest.fail)["predicted"] for line in lines]


QUESTIONS = ["Response ID", "What did the mail say?", "What kind was it?"]
IMPORT_IDS = [json.dumps({"ImportId": each}) for each in ("_recordId", "QID1", "QID2")]
ANSWERS = [[f"R_{n}x", *mail] for n, mail in enumerate(MAILS)]
NUMBERED = [[1000 + n, *mail] for n, mail in enumerate(MAILS)]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("head", "body", "text", "label"),
    [
        ([["ResponseId", "Q1", "Q2"], QUESTIONS, IMPORT_IDS], ANSWERS, "Q1", "Q2"),
        ([["ResponseId", "Q1", "Q2"], QUESTIONS, IMPORT_IDS], ANSWERS, *QUESTIONS[1:]),
        (
            [["ResponseId", "Q1", "Q2"], ["Response ID", "Mail", "Kind"]],
            ANSWERS,
            "Q1",
            "Q2",
        ),
        ([["V1", "Q1", "Q2"], ["ResponseID", *QUESTIONS[1:]]], ANSWERS, "Q1", "Q2"),
        (
            [
                ["Respondent ID", "Mail", "Kind"],
                [None, "Open-Ended Response", "Response"],
            ],
            NUMBERED,
            "Mail",
            "Kind",
        ),
        ([["Timestamp", *QUESTIONS[1:]]], NUMBERED, *QUESTIONS[1:]),
        (
            [[None, "in", "out"], [None, "text", "y"], ["id", None, None]],
            NUMBERED,
            "text",
            "y",
        ),
        ([[None, "in", "out"], [None, "text", "y"]], NUMBERED, "in", "out"),
    ],
    ids=[
        "qualtrics",
        "by question",
        "two rows",
        "legacy",
        "surveymonkey",
        "forms",
        "lower level",
        "upper level",
    ],
)
def test_a_header_of_several_rows(head, body, text, label, suffix):
    check_mails(save(f"in.{suffix}", [*head, *body]), label, text)


def test_joined_exports_repeat_their_headers():
    head = [["ResponseId", "Q1", "Q2"], QUESTIONS, IMPORT_IDS]
    parts = [save("a.csv", head + ANSWERS[:9]), save("b.csv", head + ANSWERS[9:])]
    Path("in.csv").write_bytes(
        b"".join(b"\xef\xbb\xbf" + Path(p).read_bytes() for p in parts)
    )
    check_mails("in.csv", "Q2", "Q1")


@pytest.mark.parametrize(
    "first",
    [
        [None, None, "Why was I charged twice?", None],
        ["n/a", "unknown", "text", None],
        ["none yet", "ten", "free offer", "spam"],
        [7, "ten", "Response", None],
    ],
)
def test_an_odd_first_row_is_a_row(first):
    rows = [[n, n % 7, *mail] for n, mail in enumerate(MAILS)]
    save("in.csv", [["id", "age", "text", "y"], first, *rows])
    assert data_of("in.csv", "y").num_rows == 41


def test_jira_repeats_columns_and_signs_its_report():
    header = ["Issue key", "Summary", "Labels", "Labels", "Comment", "Comment"]
    rows = [
        [
            f"AB-{n}",
            text,
            *([y, None] if n % 3 else [None, y]),
            f"c{n % 2}",
            f"c{n % 3}",
        ]
        for n, (text, y) in enumerate(MAILS)
    ]
    titles = [["Jira"], ["Displaying 40 issues at 12/Mar/24 3:05 PM."]]
    footer = ["Generated at Tue Mar 12 15:05:09 UTC 2024 by Ann using Jira 9.4.0."]
    for name in "in.csv", "in.xlsx":
        save(name, [*titles, header, *rows, footer])
        check_mails(
            name, "Labels", "Summary", features=["Summary", "Comment", "Comment (2)"]
        )

    fit = ssljax.NaiveBayes().fit(data_of("in.csv", "Labels"))
    ssljax.save("m.npz", fit.model)
    save("fewer.csv", [row[:5] for row in (header, *rows)])
    assert predictions("m.npz", "fewer.csv") == TRUTH


SALES = [[text, y, 10.5 + n, 1 + n % 4] for n, (text, y) in enumerate(MAILS)]


def total(word, rows=SALES):
    return [word, None, sum(row[2] for row in rows), sum(row[3] for row in rows)]


@pytest.mark.parametrize(
    "rows",
    [
        [*SALES, total("Total")],
        [*SALES, [None] * 4, total("Gesamtergebnis"), ["Average", None, 30, 2.5]],
        [*SALES, total("Kokku")],
        [*SALES, total(None)],
        [*SALES, ["Mean", None, 30, 2.5]],
        [*SALES, ["TOTAL:", None, "$1,200.00", None]],
        [*SALES, ["Total", None, 1234, 111]],
        [*SALES, ["Total", None, "=SUM(C2:C41)", "=SUM(D2:D41)"]],
        [total("All"), *SALES],
        [
            *(*SALES[:9], total("North Total", SALES[:9])),
            *(SALES[9], total("East Total", SALES[9:10])),
            *(*SALES[10:], total("Subtotal", SALES[10:])),
            *(total("Total of the rest", SALES[9:]), total("Grand Total")),
        ],
        [*SALES, total("Total"), ["Figures are not final", None, None, None]],
        [*SALES, ["(40 rows)"], ["Exported:", "2024-03-12"]],
        [*SALES, ["Total", 40, None, None]],
        [*SALES[:2], ["Total", None, 22, None], *SALES[2:]],
    ],
    ids=lambda rows: str(rows[-1][0]),
)
def test_totals_and_notes_stay_but_are_no_data(rows):
    save("in.xlsx", [["text", "y", "amount", "units"], *rows])
    check_mails("in.xlsx", "y", "text")
    assert len(pd.read_csv("out.csv")) == len(rows)


@pytest.mark.parametrize("at", [0, 1, 2, 20, 40])
@pytest.mark.parametrize(
    "row",
    [
        ["Total", None, 12.5, 2],
        ["Total waste of money", "spam", 3, 1],
        ["Average", None, 12.5, 2],
        ["Total", None, None, None],
        ["please call me back today", None, None, None],
    ],
    ids=lambda row: row[0],
)
def test_a_row_that_only_sounds_like_a_total_is_data(row, at):
    rows = [*SALES[:at], row, *SALES[at:]]
    save("in.csv", [["text", "y", "amount", "units"], *rows])
    assert column("in.csv", "text") == [each[0] for each in rows]


def test_ids_and_ratings_that_add_up_by_chance_make_no_total():
    texts = [*TEXTS[:2], "Total", "total junk", *TEXTS[4:39], "all"]
    for numbers in range(1, 41), [2, 3, 5, 5] * 10:
        save("in.csv", [["n", "text"], *zip(numbers, texts, strict=True)])
        assert column("in.csv", "text") == texts


@pytest.mark.parametrize(
    "text",
    [
        "I downloaded this app in 2019 and love it",
        "Printed at 10:30 but nothing came out",
        "Source: a friend told me about this great offer",
        "Copyright claim on my 2019 video",
        "Confidential information was leaked by your agent",
        "2 tickets please",
        "Total loss 2000 dollars",
    ],
)
def test_a_last_text_that_begins_like_a_footer_is_data(text):
    save("in.csv", [["text", "y"], *MAILS, [text, None]])
    assert column("in.csv", "text") == [*TEXTS, text]


@pytest.mark.parametrize(
    "text",
    [
        "Report generated on March 12, 2024 at 3:05 PM by Ann",
        "Exported from Zendesk on 12/03/2024",
        "Source: ACME mail server",
        "Confidential Information - Do Not Distribute",
        "Copyright (c) 2024 Acme",
        "Total: 40 rows",
    ],
)
def test_a_footer_is_no_data_in_a_column_of_text(text):
    save("in.csv", [["text", "y"], *MAILS, [text, None]])
    assert column("in.csv", "text") == TEXTS


@pytest.mark.parametrize(
    "rows",
    [
        [["n", "text"], *zip([1, 2, 3, 6], TEXTS, strict=False)],
        [["n", "used"], *zip([1, 1, 1, 3, *[2] * 8], ["Few", "All"] * 6, strict=True)],
        [["n", "brand"], *zip([*[5] * 11, 99], ["BP", "Total"] * 6, strict=True)],
        [["0", "1"], [1, 0], [0, 1]],
        [["n", "A", "B"], *[["A", "n", "B"], ["n", "n", "A"], ["B", "A", "A"]] * 2],
        [["age", "type"], [None, "response"], *([n, "request"] for n in range(20, 40))],
    ],
    ids=["ids", "answer", "brand", "counted names", "names as values", "gap"],
)
def test_ordinary_rows_are_not_set_aside(rows):
    _, found = opened(save("in.csv", rows), wanted=rows[0])
    assert sum(map(cells.is_data, found)) == len(rows) - 1


@pytest.mark.parametrize("names", [["2019", "2020"], ["2024-01", "2024-06"]])
def test_years_above_numbers_are_a_header(names):
    save("in.csv", [["town", *names], *([TEXTS[n], n / 2, n] for n in range(9))])
    assert opened("in.csv", "new label")[0].names == ["town", *names]


@pytest.mark.parametrize("row", [["----", "---"], ["string", "object"]])
def test_a_rule_or_a_row_of_types_is_header(row):
    assert column(save("in.csv", [["text", "y"], row, *MAILS]), "text") == TEXTS


def test_a_note_beside_a_row_does_not_make_it_the_header():
    rows = [[*row, "check" if n == 4 else None] for n, row in enumerate(NUMBERED)]
    save("in.csv", [["id", "text", "y", None], *rows])
    assert opened("in.csv", "new label")[0].names[:3] == ["id", "text", "y"]


def test_json_that_a_cell_holds_as_text_is_evidence():
    save("in.csv", [["event", "y"], *([json.dumps({"m": t}), y] for t, y in MAILS)])
    assert list(data_of("in.csv", "y").encoder.sources) == ["event"]


def test_a_lone_or_short_first_line_of_text_is_a_row(model):
    assert predictions(model, save("in.csv", [TEXTS[:1]])) == ["spam"]
    Path("in.txt").write_text("\n".join(["team lunch", *TEXTS]))
    assert predictions(model, "in.txt") == ["ham", *TRUTH]


def test_several_pairs_of_stray_quotes_merge_no_rows():
    rows = [['"free offer', "spam"], ['lunch 27"', "ham"]] * 2 + MAILS[:24]
    Path("in.csv").write_text("\n".join(map(",".join, [["text", "y"], *rows])))
    assert column("in.csv", "text") == [row[0] for row in rows]


def test_columns_are_not_label_studios_by_their_names_alone():
    save("in.csv", [["annotations", "predictions", "project"], [2, 3, "a"]])
    assert opened("in.csv", "project")[0].bookkeeping == []


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_cell_of_two_lines_that_hold_the_delimiter_is_one_row(ending):
    texts = [*TEXTS, "yes, lunch", "paid 1,200\nfor this"]
    frame = pd.DataFrame({"text": texts, "stars": [1, 2, 3] * 14})
    frame.to_csv("in.csv", index=False, lineterminator=ending)
    assert column("in.csv", "text") == texts
    texts[-1] = "code:\n\tindented"
    pd.DataFrame({"text": texts}).to_csv("in.tsv", sep="\t", lineterminator=ending)
    assert column("in.tsv", "text") == texts


def test_no_command_predicts_or_draws_a_total(model, capsys, monkeypatch):
    monkeypatch.setattr(source, "_BATCH_ROWS", 7)
    save("in.csv", [["text", "y", "amount", "units"], *SALES, total("Total")])
    assert predictions(model, "in.csv") == [*TRUTH, None]
    assert "Set aside as a total: line 42." in capsys.readouterr().out
    assert (
        main(["draw", "in.csv", "--label", "y", "--count", "16", "--out", "d.csv"]) == 0
    )
    assert column("d.csv", "text") == TEXTS[24:]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("at", [0, 7])
def test_a_cell_that_is_a_columns_name_is_no_header(model, at, suffix):
    texts = [*TEXTS[:at], "text", *TEXTS[at + 1 :]]
    found = predictions(model, save(f"in.{suffix}", [["message"], *zip(texts)]))
    assert (len(found), found[8:]) == (40, TRUTH[8:])
    save(f"in.{suffix}", [["id", "message"], *enumerate(texts)])
    assert opened(f"in.{suffix}", wanted=["text"])[0].names == ["id", "message"]


def test_a_title_is_told_from_a_table_with_a_gap():
    save("in.csv", [["Mails of March"], ["text"], *zip(TEXTS)])
    assert column("in.csv", "text") == TEXTS
    save("in.csv", [["message"], *zip(TEXTS[:5]), [], ["text"], *zip(TEXTS[:5])])
    assert opened("in.csv", wanted=["text"])[0].names == ["message"]


def test_keys_that_differ_in_case_are_one_column_unless_they_meet():
    Path("in.jsonl").write_text('{"y": 1, "a": 1, "A": 2}\n{"Y": 2}')
    origin, rows = opened("in.jsonl", "y")
    assert (origin.names, rows) == (["y", "a", "A"], [[1, 1, 2], [2, None, None]])


def test_a_file_without_a_header_loses_no_row(model, capsys):
    Path("in.txt").write_text("\n".join([*TEXTS[:-1], "lunch, team, plan"]))
    assert predictions(model, "in.txt") == TRUTH
    assert "pass --header 1" in capsys.readouterr().out
    assert predictions(model, "in.txt", "--header", "1") == TRUTH[1:]
    assert predictions(model, save("in.csv", [QUESTIONS[1:2], *zip(TEXTS)])) == TRUTH
    assert predictions(model, "in.csv", "--header", "0")[1:] == TRUTH
    for name in "in.tsv", "in.xlsx":
        check_mails(save(name, NUMBERED), "column_3", "column_2")
    with pytest.raises(ValueError, match=r"no column 'spam'.*Found no header"):
        data_of("in.tsv", "spam")


STRAY = [*TEXTS[:2], '"free offer she said', *TEXTS[3:7], 'lunch 27"', *TEXTS[8:10]]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("in.tsv", "{0}\t{1}"),
        ("in.tsv", "{1}\t"),
        ("in.csv", "{0},{1}"),
        ("in.csv", "{1},{2}"),
    ],
)
def test_stray_quotes_do_not_merge_rows(name, line):
    texts = [*STRAY[:9], '"Call" the team']
    lines = [line.format(n, text, TRUTH[n]) for n, text in enumerate(texts)]
    Path(name).write_text("\n".join([line.format("id", "text", "y"), *lines]))
    assert column(name, "text") == texts


@pytest.mark.parametrize("name", ["in.csv", "in.tsv"])
def test_quotes_that_could_mean_either_are_refused(name):
    Path(name).write_text("\n".join(["text", *STRAY]))
    with pytest.raises(ValueError, match=r"line 4: .* --no-quotes if they are 6 rows"):
        column(name, "text")
    assert column(name, "text", no_quotes=True) == STRAY
    assert len(column(name, "text", quotes=True)) == 5
    Path(name).write_text("\n".join(["text", *STRAY, '"Call" the team']))
    with pytest.raises(ValueError, match="--no-quotes if they are 6 rows"):
        column(name, "text")


def test_a_letter_with_commas_is_one_row():
    texts = ["Dear Ann,\nsee you", "Hi,\nyes,\nThanks,\nBob", *TEXTS[2:]]
    pd.DataFrame({"text": texts, "y": LABELS[::-1]}).to_csv("in.csv", index=False)
    assert column("in.csv", "text") == texts


def task(number, text, *choices, **more):
    """As Label Studio exports one."""
    results = [{"from_name": "kind", "value": {"choices": [c]}} for c in choices if c]
    annotations = [{"result": [each], "was_cancelled": False} for each in results]
    books = {"id": 7 * number, "predictions": [], "total_annotations": len(results)}
    return {"annotations": annotations, "data": {"text": text}, **books, **more}


def test_label_studio():
    tasks = [task(n, *mail) for n, mail in enumerate(MAILS)]
    tasks[0] = task(0, TEXTS[0], "ham", "spam", "spam")
    tasks[30] = task(30, TEXTS[30], "ham", "spam")
    tasks[31] = task(31, TEXTS[31], "ham")
    tasks[31]["annotations"][0]["was_cancelled"] = True
    Path("in.json").write_text(json.dumps(tasks, indent=2))
    check_mails("in.json", "kind", "text", features=["text"])
    with pytest.raises(ValueError, match=r"holds objects.*column: 'text', 'kind'"):
        opened("in.json", "annotations")
    first = json.loads(Path("out.json").read_text())[0]
    assert first == tasks[0] | {"predicted": "x", "confidence": 0.5}

    header = ["annotation_id", "annotator", "lead_time", "text", "kind"]
    rows = [[3 * n, n % 2, n / 7, TEXTS[n], TRUTH[n]] for n in range(40)]
    check_mails(save("min.json", [header, *rows]), "kind", "text", TRUTH, ["text"])


@pytest.mark.parametrize(("label", "wrap"), [("label", str), ("accept", lambda y: [y])])
def test_what_prodigy_rejects_or_ignores_is_no_label(label, wrap):
    answers = ["accept"] * 24 + ["reject", "ignore"] * 8
    rows = [
        [text, wrap(y or "spam"), answer, 7919 * n % 101]
        for n, ((text, y), answer) in enumerate(zip(MAILS, answers, strict=True))
    ]
    save("in.jsonl", [["text", label, "answer", "_input_hash"], *rows])
    check_mails("in.jsonl", label, "text", features=["text"])
    assert data_of("in.jsonl", "answer").classes == ("accept", "reject")


def test_doccano_and_zendesk():
    rows = [[n, text, [y] * bool(y), []] for n, (text, y) in enumerate(MAILS)]
    save("in.json", [["id", "text", "label", "Comments"], *rows])
    check_mails("in.json", "label", "text", features=["text"])

    rows = [[text, y and {"score": y}] for text, y in MAILS]
    Path(save("in.jsonl", [["subject", "rating"], *rows])).replace("in.json")
    check_mails("in.json", "rating.score", "subject", features=["subject"])
    reply = {"tickets": [{"subject": t, "type": y} for t, y in MAILS], "count": 40}
    Path("in.json").write_text(json.dumps(reply))
    check_mails("in.json", "type", "subject")


FRAME = pd.DataFrame(MAILS, [n * n % 23 for n in range(40)], ["text", "y"])


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
def test_pandas_json(orient):
    FRAME.reset_index(drop=True).to_json("in.json", orient=orient)
    check_mails("in.json", "y", "text", features=["text"])


def test_a_frames_index_is_no_feature_unless_it_is_the_text(model):
    FRAME.to_csv("in.csv")
    pd.read_csv("in.csv").to_excel("in.xlsx", engine="openpyxl")
    FRAME.to_parquet("in.parquet")
    for name in "in.csv", "in.xlsx", "in.parquet":
        check_mails(name, "y", "text", features=["text"])
    for frame in FRAME.rename_axis("source"), FRAME.set_index("text"):
        frame.to_parquet("in.parquet")
        assert list(data_of("in.parquet", "y").encoder.sources) == ["text"]
    FRAME["text"].rename("message").to_csv("in.csv")
    assert predictions(model, "in.csv") == TRUTH


def test_the_sheet_is_the_one_that_a_person_would_read(model, capsys):
    book = openpyxl.Workbook()
    sheets = {
        "Old": [["text"], ["stale"], ["rows"]],
        "Older": [["text"], ["stale"]],
        "Empty": [],
        "Cover": [["Mails of March"], ["For Ann"]],
        "Columns": [["Name", "Meaning"], ["text", "The mail"], ["y", "Its kind"]],
        "Mails": [["text"], *zip(TEXTS[:6])],
    }
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.remove(book.active)
    book["Old"].sheet_state, book["Older"].sheet_state = "hidden", "veryHidden"
    book["Mails"].row_dimensions[3].hidden = True
    book.save("in.xlsx")
    assert predictions(model, "in.xlsx") == TRUTH[:6]
    assert "Read the sheet 'Mails'" in capsys.readouterr().out
    assert column("in.xlsx", "text", sheet="old") == ["stale", "rows"]


def test_a_merged_cell_belongs_to_every_row_that_it_spans():
    book = openpyxl.load_workbook(save("in.xlsx", [["text", "y"], *zip(TEXTS[:25])]))
    for span, label in ("B2:B11", "ham"), ("B12:B21", "spam"):
        book.active[span.split(":")[0]] = label
        book.active.merge_cells(span)
    book.save("in.xlsx")
    assert column("in.xlsx", "y") == ["ham"] * 10 + ["spam"] * 10 + [None] * 5
    assert (
        main(["draw", "in.xlsx", "--label", "y", "--count", "5", "--out", "d.csv"]) == 0
    )
    assert column("d.csv", "text") == TEXTS[20:25]


def test_a_header_merged_downward_is_all_header():
    rows = [["text", "y", "size", None], [None, None, "w", "h"]]
    book = openpyxl.load_workbook(save("in.xlsx", [*rows, *SALES]))
    for span in "A1:A2", "B1:B2", "C1:D1":
        book.active.merge_cells(span)
    book.save("in.xlsx")
    check_mails("in.xlsx", "y", "text")


def formatted(values, number_format):
    book = openpyxl.load_workbook(save("in.xlsx", [["rate"], *zip(values)]))
    for cell in book.active["A"][1:]:
        cell.number_format = number_format
    book.save("in.xlsx")
    return "in.xlsx"


@pytest.mark.parametrize(
    ("values", "number_format", "meant"),
    [
        ([0.07, 1.5, 2], "0%", ["7%", "150%", "200%"]),
        ([12], '0"%"', [12]),
        ([7, 1234], "000", ["007", "1234"]),
        ([45292, 20240101], "yyyy-mm-dd", [datetime.datetime(2024, 1, 1), 20240101]),
    ],
)
def test_a_cell_means_what_its_format_shows(values, number_format, meant):
    assert column(formatted(values, number_format), "rate") == meant


@pytest.mark.parametrize(
    "write", ["{}%".format, float, lambda n: n / 100, lambda n: n / 30]
)
def test_percentages_in_a_workbook_meet_any_model(write, monkeypatch):
    rates = [write(n) for n in range(1, 41)] * 2
    data = ssljax.Data.from_table({"rate": rates}, ["lo", "hi"] * 40)

    class Model:
        input_encoder, classes = data.encoder, data.classes

    monkeypatch.setattr("ssljax.cli.predict.load", lambda *_, **__: Model)
    shown = [5, 12, 35] if rates[-1] != 40 / 30 else [10, 40, 110]
    origin, _ = opened(formatted([n / 100 for n in shown], "0%"), wanted=["rate"])
    columns = cells.filled_columns(*origin.batches(), [0])
    found = data.encoder.encode(Predictor(origin.options).named(origin, columns))
    rows = [4, 11, 34] if shown[0] == 5 else [2, 11, 32]
    np.testing.assert_allclose(found, np.asarray(data.x)[rows], atol=1e-6)


def test_formulas_without_results_are_refused_where_they_are_read():
    rows = [[*mail, f"=LEN(A{n})"] for n, mail in enumerate(MAILS, 2)]
    save("in.xlsx", [["text", "y", "size"], ["=) thanks", None, 1], *rows])
    with pytest.raises(ValueError, match="formulas in 'size' have no stored results"):
        data_of("in.xlsx", "y")
    assert data_of("in.xlsx", "y", kinds=[("size", "ignore")]).num_rows == 41
    assert column("in.xlsx", "text") == ["=) thanks", *TEXTS]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (f"<row>{'<c><v>1</v></c>' * 200_000}</row>" * 21, "over 4,096 columns"),
        ('<row r="2"/><row r="1"/>', "out of order"),
    ],
    ids=["wide", "shuffled"],
)
def test_a_sheet_that_openpyxl_would_mishandle_is_refused_at_once(xml, message):
    save("small.xlsx", [["y"]])
    with zipfile.ZipFile("small.xlsx") as old, zipfile.ZipFile("in.xlsx", "w") as new:
        for name in old.namelist():
            sheet = f"<worksheet><sheetData>{xml}</sheetData></worksheet>"
            new.writestr(name, sheet if "sheet1" in name else old.read(name))
    start = time.process_time()
    with pytest.raises(ValueError, match=message):
        opened("in.xlsx", "y")
    assert time.process_time() - start < 10


def rewritten(name, old, new):
    """A workbook as openpyxl would not write it."""
    with zipfile.ZipFile(name) as book, zipfile.ZipFile("in.xlsx", "w") as changed:
        for part in book.namelist():
            changed.writestr(part, book.read(part).replace(old, new))
    return "in.xlsx"


@pytest.mark.parametrize("number", [31, 57, 81])
def test_a_date_in_a_built_in_format_of_asia_is_a_date(number):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "day", 45000
    book.active["A2"].number_format = "0.00"
    book.save("plain.xlsx")
    name = rewritten("plain.xlsx", b'numFmtId="2"', b'numFmtId="%d"' % number)
    assert column(name, "day") == [datetime.datetime(2023, 3, 15)]


@pytest.mark.filterwarnings("ignore:File contains an invalid specification")
def test_a_strict_workbook_is_refused_with_its_remedy():
    usual = b"schemas.openxmlformats.org/officeDocument/2006"
    strict = b"purl.oclc.org/ooxml/officeDocument"
    with pytest.raises(ValueError, match="Strict Open XML"):
        opened(rewritten(save("plain.xlsx", [["y"], ["a"]]), usual, strict))


def test_far_dates_as_spark_writes_them_stay_what_they_are():
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1600, 1, 1, 2, 3, 4, 5)]
    pq.write_table(pa.table({"day": days}), "in.parquet", flavor="spark")
    assert column("in.parquet", "day") == days
    assert pq.read_table(copied("in.parquet", "out.parquet"))["day"].to_pylist() == days


@pytest.mark.parametrize("period", ["M", "Q-MAR", "W", "D"])
def test_periods_in_parquet_are_read_as_their_csv_is(period, monkeypatch):
    periods = pd.PeriodIndex(["2020-01-15", None, "1969-06-01"], freq=period)
    frame = pd.DataFrame({"when": periods, "id": [1, 2, 3]})
    frame.to_parquet("in.parquet")
    frame.to_csv("in.csv", index=False)
    expected = [text or None for text in column("in.csv", "when")]
    assert column("in.parquet", "when") == expected
    assert pd.read_parquet(copied("in.parquet", "out.parquet"))["when"].equals(
        frame["when"]
    )
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ValueError, match="Install pandas"):
        column("in.parquet", "when")


def test_json_keeps_the_spelling_of_labels_in_every_format():
    codes = ["3.1", "3.10", "3.2"] * 13 + ["3.1"]
    lines = [f'{{"text": "{t}", "y": {y}}}' for t, y in zip(TEXTS, codes, strict=True)]
    Path("in.jsonl").write_text("\n".join(lines))
    check_mails("in.jsonl", "y", "text", codes)


def test_json_is_valid_whatever_a_cell_holds(model):
    odd = {
        "list": [[0.5, float("nan")]],
        "struct": [{"a": [float("inf")]}],
        "map": pa.array([[("k", float("nan"))]], pa.map_(pa.string(), pa.float32())),
        "when": pa.array([[1]], pa.list_(pa.timestamp("ms"))),
        "kind": pa.array(["a"]).dictionary_encode(),
        "bytes": [b"\xff"],
        "text": pa.array(TEXTS[:1], pa.large_string()),
    }
    pq.write_table(pa.table(odd), "in.parquet")
    assert predictions(model, "in.parquet") == ["spam"]
    assert json.loads(Path("out.jsonl").read_text())["list"] == [0.5, None]
    Path("in.jsonl").write_text('{"text": "lunch", "a": {"b": [NaN, -Infinity]}}')
    assert predictions(model, "in.jsonl") == ["ham"]


def test_a_guarded_header_is_read_back():
    data = ssljax.Data.from_table({"@text": TEXTS}, TRUTH)
    ssljax.save("m.npz", ssljax.NaiveBayes().fit(data).model)
    save("in.csv", [["@text"], *zip(TEXTS)])
    assert main(["predict", "m.npz", "in.csv", "--out", "once.csv"]) == 0
    assert (
        main(["predict", "m.npz", "once.csv", "--out", "2.csv", "--prefix", "new_"])
        == 0
    )
    twice = pd.read_csv("2.csv")
    assert twice.columns[0] == "'@text"
    assert twice["new_confidence"].tolist() == twice["confidence"].tolist()


def prop(test):
    return settings(max_examples=15, derandomize=True, deadline=None, database=None)(
        test
    )


CELLS = st.text("ab1 '\"=@-,;\t\n\r|é猫", min_size=1, max_size=8).filter(str.strip)


@prop
@given(st.lists(CELLS, min_size=1, max_size=8), st.permutations(FORMATS))
def test_what_we_write_reads_back(texts, suffixes):
    with tempfile.TemporaryDirectory() as folder:
        name = save(
            f"{folder}/in.jsonl", [["@text", "n"], *zip(texts, range(8), strict=False)]
        )
        for step, suffix in enumerate(suffixes):
            origin, rows = opened(name, wanted=["@text"])
            name = f"{folder}/{step}.{suffix}"
            with outputs.writing(name, origin, {f"new{step}": [0]}) as add:
                add(rows, [[0] * len(rows)])
            origin, rows = opened(name, wanted=["@text"])
            assert origin.header[0] == "@text"
            assert [cells.as_text(row[0]) for row in rows] == texts


ROW = st.tuples(
    st.sampled_from([*TEXTS[:4], 'say "hi",\nthen go', "Total", "text"]),
    st.none() | st.integers(-999, 999).map(lambda n: n / 8 + 0.0625),
    st.sampled_from(["north", "south", None]),
)
HEADER = ["text", "amount", "region"]
KNOWN = [[text, n / 4, ["north", "south"][n % 2]] for n, text in enumerate(TEXTS)]


@pytest.fixture(scope="module")
def encode():
    encoder = ssljax.Data.from_table(pd.DataFrame(KNOWN, columns=HEADER), TRUTH).encoder
    return lambda columns: to_dense(
        encoder.encode(dict(zip(HEADER, columns, strict=True)))
    )


def to_dense(x):
    return x.toarray() if hasattr(x, "toarray") else np.asarray(x)


def read_back(name, **flags):
    origin, rows = opened(name, wanted=HEADER, **flags)
    return cells.filled_columns(rows, map(origin.position, HEADER))


@prop
@given(st.lists(ROW, min_size=1, max_size=6))
def test_a_row_is_the_same_in_every_format_alone_or_among_others(encode, rows):
    alone = np.vstack([encode([[cell] for cell in row]) for row in rows])
    with tempfile.TemporaryDirectory() as folder:
        for suffix in FORMATS:
            name = save(f"{folder}/in.{suffix}", [HEADER, *rows])
            np.testing.assert_array_equal(encode(read_back(name)), alone)


@prop
@given(
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    top=st.sampled_from(["", "sep={0}{1}", "Sales of März{0}{0}{1}{1}"]),
    spare=st.tuples(st.booleans(), st.booleans()),
    end=st.sampled_from(["", "{0}{0}{1}", "{1}{1}", "\x1a", "\0\0"]),
)
def test_a_file_as_programs_save_it_is_the_clean_file(
    delimiter, ending, encoding, quoting, top, spare, end
):
    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=delimiter, lineterminator=ending, quoting=quoting
    )
    writer.writerow(HEADER + [""] * spare[0])
    writer.writerows(row + [""] * spare[1] for row in KNOWN)
    top, end = (each.format(delimiter, ending) for each in (top, end))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "in.csv")
        path.write_bytes((top + text.getvalue() + end).encode(encoding))
        found = read_back(str(path), encoding=encoding.removesuffix("-sig"))
    assert found == [list(map(str, each)) for each in zip(*KNOWN, strict=True)]


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n\n"])
def test_json_as_windows_saves_it(ending):
    for name in "in.jsonl", "in.json":
        text = Path(save(name, [["text", "y"], *MAILS])).read_text()
        text = text.replace("},", "},\n").replace("\n", ending)
        Path(name).write_bytes(f"\ufeff{text}{ending}\x1a".encode())
        assert column(name, "text") == TEXTS
