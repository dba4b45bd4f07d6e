"""No command loses what a person typed, or leaves part of a file."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import numpy as np
import openpyxl
import pandas as pd
import pytest

import ssljax
from ssljax.cli import choose, label, plot, predictions, receipts
from ssljax.cli.main import main

SPAM = ["win", "cash", "free", "prize", "offer", "click", "deal", "now"]
HAM = ["lunch", "meet", "notes", "team", "call", "plan", "draft", "today"]
RANDOM = np.random.default_rng(0)
TRUTH = ["spam", "ham"] * 20
TEXTS = [" ".join(RANDOM.choice(words, 5)) for words in [SPAM, HAM] * 20]
SUGGEST = "suggest in.csv --label kind --count 4 --out"
DRAW = "draw in.csv --label kind --count 4 --out"
LABEL = "label in.csv --label kind --out"
PREDICT = "predict m.npz in.csv --out"


def save_model(labels=TRUTH):
    data = ssljax.Data.from_table({"text": TEXTS}, labels)
    ssljax.save("m.npz", ssljax.NaiveBayes().fit(data).model)


@pytest.fixture(autouse=True)
def _mails(tmp_path, monkeypatch):
    """One class alone has labels, so that `suggest` fits nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        choose.labeling, "suggest", lambda *_, **__: np.arange(4, 12, 2)
    )
    table = pd.DataFrame(
        {"text": TEXTS, "kind": pd.Series({0: "spam", 2: "spam"})}, range(40)
    )
    table.to_csv("in.csv", index=False)
    save_model()


def folder():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(capsys, monkeypatch):
    """Runs a command that must refuse in one line, before any fit, with no change."""
    monkeypatch.setattr(label, "Auto", None)

    def run(line):
        before = folder()
        capsys.readouterr()
        assert main(line.split()) == 1
        assert folder() == before
        (said,) = capsys.readouterr().err.splitlines()
        return said

    return run


def run(line):
    assert main(line.split()) == 0


def read(path):
    if path.endswith(".jsonl"):
        return pd.read_json(path, lines=True).astype(object)
    reader = pd.read_csv if path.endswith(".csv") else pd.read_excel
    return reader(path, dtype=object)


def type_into(path, rows, column, text):
    table = read(path)
    table.loc[rows, column] = text
    if path.endswith(".jsonl"):
        table.to_json(path, orient="records", lines=True)
    else:
        (table.to_csv if path.endswith(".csv") else table.to_excel)(path, index=False)


def test_labels_in_a_todo_file_stay_until_the_input_has_them(refused):
    run(f"{SUGGEST} todo.csv")
    type_into("todo.csv", [4, 6, 8, 10], "kind", "spam")
    type_into("in.csv", [12, 14, 16, 18], "kind", "spam")
    assert "todo.csv holds labels that would be lost" in refused(f"{SUGGEST} todo.csv")
    type_into("in.csv", [4, 6, 8, 10], "kind", "Spam")
    run(f"{SUGGEST} todo.csv")
    assert read("todo.csv")["kind"].count() == 10


@hypothesis.settings(suppress_health_check=list(hypothesis.HealthCheck))
@hypothesis.given(
    st.sampled_from([DRAW, PREDICT]),
    st.sampled_from([DRAW, PREDICT]),
    st.sampled_from(["out.csv", "out.xlsx", "out.jsonl"]),
    st.sampled_from(["kind", "text", "notes", "predicted", "confidence", "row"]),
    st.integers(0, 3),
    st.booleans(),
)
def test_whatever_is_typed_into_an_output_stays(
    refused, first, second, out, column, row, has_receipt
):
    run(f"{first} {out} --overwrite")
    run(f"{first} {out}")
    type_into(out, row, column, "eggs")
    if not has_receipt:
        Path(out).replace("moved")
        Path(out).write_bytes(Path("moved").read_bytes())
    assert "would be lost. Name another --out" in refused(f"{second} {out}")


@pytest.mark.parametrize("has_attributes", [True, False])
def test_an_untouched_output_gives_way_to_other_answers(
    refused, has_attributes, monkeypatch, tmp_path_factory
):
    if not has_attributes:
        state = tmp_path_factory.mktemp("state")
        monkeypatch.setattr(receipts, "_ATTRIBUTE", "no such namespace")
        monkeypatch.setattr(receipts.platformdirs, "user_state_path", lambda _: state)
    run(f"{PREDICT} out.csv")
    save_model(TRUTH[::-1])
    type_into("in.csv", 0, "text", "free cash")
    run(f"{PREDICT} out.csv")
    assert read("out.csv")["predicted"].tolist() == TRUTH[::-1]
    type_into("out.csv", 0, "predicted", "spam")
    assert "changed predictions" in refused(f"{LABEL} out.csv")


def test_a_copy_of_an_output_gives_way_to_the_same_answers():
    run(f"{PREDICT} out.csv")
    read("out.csv").to_excel("copy.xlsx", index=False)
    run(f"{PREDICT} copy.xlsx")


def test_an_untouched_output_stays_if_it_has_the_only_copy_of_labels(refused):
    Path("old.csv").write_bytes(Path("in.csv").read_bytes())
    run(f"{SUGGEST} todo.csv".replace("in.csv", "old.csv"))
    run(f"{SUGGEST} next.csv")
    Path("old.csv").unlink()
    type_into("in.csv", [0, 2], "kind", None)
    for out in "todo.csv", "next.csv":
        assert "holds labels" in refused(f"{DRAW} {out}")


def test_other_peoples_files_stay(refused):
    run(f"{PREDICT} book.xlsx")
    book = openpyxl.load_workbook("book.xlsx")
    book.create_sheet("Notes").append(["ask Ann"])
    book.save("book.xlsx")
    Path("other.csv").write_text("name,age\nAnn,3\n")
    Path("broken.parquet").write_text("PAR1" * 99)
    Path("link.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    Path("paper.pdf").write_text("%PDF-1.4\n%%EOF\n")
    for line, words in [
        (f"{PREDICT} book.xlsx", "other sheets"),
        (f"{PREDICT} other.csv", "other data"),
        (f"{PREDICT} broken.parquet", "may hold"),
        (f"{PREDICT} link.csv --overwrite", "need a file each"),
        (f"{PREDICT} hard.csv --overwrite", "need a file each"),
        (f"{LABEL} out.csv --model OUT.csv", "need a file each"),
        (f"{LABEL} out.csv --model book.xlsx", "Name another --model"),
        (f"{PREDICT} out.csv --plot paper.pdf", "Name another --plot"),
    ]:
        assert words in refused(line)


def test_what_is_read_only_is_refused_before_the_fit(refused):
    Path("kept.csv").touch(0o444)
    Path("locked").mkdir(0o555)
    assert "kept.csv: it is read-only" in refused(f"{PREDICT} kept.csv --overwrite")
    said = refused(f"{LABEL} out.csv --model locked/model.npz")
    assert "locked/model.npz: its folder is read-only" in said


def test_a_late_failure_or_a_late_edit_writes_nothing(refused, monkeypatch, capsys):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    said = refused(f"{PREDICT} out.csv --plot p.png")
    assert said == "ssljax: p.png: No space left on device."

    def edit(_):
        Path("out.csv").write_text("mine")
        return []

    monkeypatch.setattr(predictions.Output, "report", edit)
    assert main(f"{PREDICT} out.csv".split()) == 1
    assert "out.csv changed while" in capsys.readouterr().err
    assert Path("out.csv").read_text() == "mine"


@pytest.mark.parametrize(("out", "status"), [("out.csv", 0), ("-", 1)])
def test_nobody_need_read_the_report(monkeypatch, out, status):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        monkeypatch.setattr(sys, "stderr", pipe)
        assert main(f"{PREDICT} {out}".split()) == status
    assert Path("out.csv").exists() == (status == 0)


def test_termination_leaves_nothing_even_where_a_draft_needs_a_name():
    program = f"""
import os, signal
from ssljax._base import files
from ssljax.cli import arguments, files as formats, outputs

files._open_nameless = lambda folder: None
options = arguments.parse("{DRAW} out.xlsx".split())
source = formats.open_source("in.csv", [], options)
with outputs.guarding(options), outputs.writing("out.xlsx", source, {{}}):
    print(*os.listdir(), flush=True)
    signal.raise_signal(signal.SIGTERM)
"""
    before, root = {*Path().iterdir()}, str(Path(ssljax.__file__).parents[1])
    done = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        env=os.environ | {"TMPDIR": str(Path.cwd()), "PYTHONPATH": root},
    )
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, b"")
    assert b".partial" in done.stdout
    assert {*Path().iterdir()} == before


def test_a_slip_in_the_name_of_the_labels_adds_no_second_column(refused):
    said = refused("draw in.csv --label kinds --count 4 --out out.csv")
    assert "Did you mean 'kind'?" in said
    assert main(["draw", "in.csv", "--label=kind_2", "--count=4", "--out=out.csv"]) == 0


def test_a_plot_knows_which_characters_no_font_has():
    families, lacking = plot._fonts_for({"a", "\U0010fffd"})
    assert (len(families), lacking) == (1, {"\U0010fffd"})
