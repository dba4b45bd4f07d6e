"""The loop of commands: suggest, label, draw, audit."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ssljax
from ssljax.cli import audit, source
from ssljax.cli.main import main
from ssljax.cli.table import _earlier_answers
from ssljax.core.traces import Trace

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(2, size=400)
POINTS = (RANDOM.normal(size=(400, 2)) + [5, 0] * TRUTH[:, None]).round(3)
TABLE = pd.DataFrame(POINTS, columns=["a", "b"])
READERS = {
    "csv": pd.read_csv,
    "xlsx": lambda path: pd.read_excel(path, engine="openpyxl"),
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.read_json(path, lines=True, precise_float=True),
}


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def command(line, status=0):
        assert main(line.split()) == status
        return " ".join("".join(capsys.readouterr()).split())

    return command


@pytest.fixture
def saved():
    """A model of the first 20 rows of in.csv, which alone have labels."""
    TABLE.assign(kind=pd.Series(TRUTH[:20])).to_csv("in.csv", index=False)
    data = ssljax.Data.from_table(TABLE, [*TRUTH[:20], *[None] * 380])
    ssljax.save("m.npz", ssljax.GaussianNaiveBayes().fit(data).model)


def fill(path, column, labels):
    """As a user would, for the rows that are numbered."""
    with Path(path).open(newline="") as file:
        rows = list(csv.DictReader(file))
    chosen = [at for at, row in enumerate(rows) if row[column]]
    for at in chosen:
        assert not rows[at]["kind"]
        rows[at]["kind"] = labels[at]
    pd.DataFrame(rows).to_csv(path, index=False)
    return chosen


def test_suggestions_once_filled_in_feed_label_which_doubts_a_slip(run):
    TABLE.to_csv("in.csv", index=False)
    said = run("suggest in.csv --label kind --count 30 --out 1.csv")
    assert "a new, empty column" in said
    labels = np.array(["x", "y"])[TRUTH]
    first = fill("1.csv", "suggested", labels)
    assert "unsure" in run("suggest 1.csv --label kind --count 5 --out 2.csv")
    second = fill("2.csv", "suggested_2", labels)
    assert (len(first), len(second)) == (30, 5)

    table, slip = pd.read_csv("2.csv"), max(first, key=lambda row: POINTS[row, 0])
    table.loc[slip, "kind"] = "x"
    table.to_csv("2.csv", index=False)
    said = run("label 2.csv --label kind --out out.csv --model m.npz")
    assert len(ssljax.load("m.npz").training_trace.residues) > 25
    assert "suggested left out" in said
    assert "suggested_2 left out" in said
    out = pd.read_csv("out.csv")
    assert out["doubt"][slip].startswith("seems y")
    pd.testing.assert_frame_equal(out[["a", "b"]], TABLE)
    assert np.mean(out["predicted"] == labels) > 0.95


@pytest.mark.parametrize("suffix", READERS)
def test_drawn_rows_are_copies_of_unlabeled_ones(run, saved, suffix, monkeypatch):
    monkeypatch.setattr(source, "_BATCH_ROWS", 64)
    run(f"draw in.csv --label kind --count 380 --out all.{suffix}")
    run(f"draw all.{suffix} --label kind --count 5 --out some.{suffix} --seed 7")
    drawn = READERS[suffix](f"some.{suffix}")
    assert drawn["row"].tolist() == (drawn["row_2"] + 20).tolist()
    np.testing.assert_allclose(
        drawn[["a", "b"]].astype(float), POINTS[drawn["row"] - 1]
    )
    assert drawn["row"].nunique() == 5
    assert "only 380 rows" in run("draw in.csv --label kind --count 381 --out x.csv", 1)


def test_parquet_keeps_a_type_that_arrow_cannot_take_rows_of(run):
    texts = [f"text {number}" for number in range(1, 9)]
    table = pa.table({"text": pa.array(texts, pa.string_view())})
    pq.write_table(table, "in.parquet", row_group_size=3)
    run("draw in.parquet --label kind --count 5 --out out.parquet")
    drawn = pq.read_table("out.parquet")
    assert drawn["text"].type == pq.read_table("in.parquet")["text"].type
    assert drawn["text"].to_pylist() == [f"text {n}" for n in drawn["row"].to_pylist()]


def test_audit_says_what_the_library_says_and_marks_the_rows(run, saved, monkeypatch):
    run("draw in.csv --label kind --count 100 --out checked.csv")
    checked = pd.read_csv("checked.csv")
    rows = checked["row"] - 1
    checked.assign(kind=1.0 * TRUTH[rows]).to_csv("checked.csv", index=False)
    line = "audit m.npz checked.csv --label kind --population in.csv --precision 0.9"
    said = run(f"{line} --out out.jsonl --plot p.svg")
    model = ssljax.load("m.npz")
    found = ssljax.audit(
        model, checked, TRUTH[rows], population=TABLE[20:], precision=0.9
    )
    assert " ".join(str(found).split()) in said
    assert "380 rows of in.csv that have no label" in said
    assert "Warning" not in said
    assert "Reliability" in Path("p.svg").read_text()
    out = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [row["accepted"] for row in out] == found.accepts(TABLE).tolist()
    possible = [" | ".join(map(str, each)) for each in found.sets(TABLE)]
    assert [row["possible"] for row in out] == possible

    monkeypatch.setattr(audit, "_MOST_ENTRIES", 100)
    assert run(line).split("true share")[1] != said.split("true share")[1]


def test_audit_refuses_rows_that_were_trained_on_or_suggested(run, saved):
    line = "audit m.npz checked.csv --label kind --population in.csv --out out.csv"
    checked = TABLE.assign(kind=TRUTH, id=range(400))
    checked[12:112].sample(frac=1, random_state=0).to_csv("checked.csv", index=False)
    assert "were labeled in the training data" in run(line, 1)
    model = ssljax.load("m.npz")
    ssljax.save("m.npz", model.replace(training_trace=Trace()))
    assert "labeled in in.csv too" in run(line, 1)
    checked[20:70].assign(suggested=range(1, 51)).to_csv("checked.csv", index=False)
    assert "come from ssljax suggest" in run(line, 1)
    assert not Path("out.csv").exists()
    checked[20:50].iloc[[*range(30)] * 4].assign(id=range(120)).to_csv("checked.csv")
    assert "From 30 checked rows" in run(line)


def test_audit_refuses_predictions_as_labels_until_one_is_corrected(run, saved):
    TABLE[20:].to_csv("new.csv", index=False)
    run("predict m.npz new.csv --out out.csv")
    line = "audit m.npz out.csv --label predicted"
    assert "the model's own predictions" in run(line, 1)
    truth = [1 - TRUTH[20], *TRUTH[21:]]
    pd.read_csv("out.csv").assign(predicted=truth).to_csv("out.csv", index=False)
    assert "From 380 checked rows" in run(line)


def test_audit_of_the_training_texts_accepts_no_new_row(run):
    words = RANDOM.integers(10**9, size=(160, 8))
    texts = pd.DataFrame({"text": [" ".join(map("w{}x".format, row)) for row in words]})
    trained = texts[:80].assign(kind=["pos", "neg"] * 40)
    data = ssljax.Data.from_table(trained, "kind", characters=False)
    ssljax.save("m.npz", ssljax.LogisticRegression().fit(data).model)
    trained.to_csv("in.csv", index=False)
    texts[80:].to_csv("new.csv", index=False)
    said = run("audit m.npz in.csv --label kind --population new.csv --out out.csv", 1)
    assert "were labeled in the training data" in said


def test_mistakes_in_an_audit_get_a_line(run, saved):
    TABLE.assign(kind=TRUTH)[20:].to_csv("in.csv", index=False)
    for flags, words in [
        ("--label kinds", "Did you mean 'kind'"),
        ("--label kind --precision 95", "--precision must be strictly between"),
        ("--label kind --out x.csv", "Pass that file too"),
        ("--label kind --population in.csv --out in.csv", "need a file each"),
    ]:
        assert words in run(f"audit m.npz in.csv {flags}", 1)


def test_a_checked_label_in_words_among_numbers_is_one_further_class(run, saved):
    Path("checked.csv").write_text("a,b,kind\n0,0,0\n5,0,1.0\n0,0,None\n5,0,none\n")
    said = run("audit m.npz checked.csv --label kind")
    assert "does not know 'none', so" in said
    assert "Accuracy: 50.0%" in said


def test_a_users_own_column_of_a_like_name_stays_evidence():
    own = {"accepted": [1, 0, 1], "suggested": [1, 0, 1], "suggested_2": [5, 5, 9]}
    ours = {"predicted": [], "confidence": [], "suggested_3": ["2.0", None, "1"]}
    assert set(_earlier_answers(own | ours, "y_final", ())) == set(ours)
    ours |= {"accepted": [], "possible": [], "y_final": [], "p_a": []}
    assert set(_earlier_answers(ours, "y_final", ["a"])) == set(ours)
    edited = {
        "ml_predicted": ["a"],
        "mine": ["x"],
        "ml_p_b": [0.5],
        "ml_why": ["rain, wind"],
    }
    assert set(_earlier_answers(edited, "y_final", ())) == {*edited} - {"mine"}


def test_added_columns_hide_neither_a_lone_text_nor_the_label(run):
    texts, labels = ["good one", "bad one"] * 2, ["x", "y"] * 2
    data = ssljax.Data.from_texts(texts, labels)
    ssljax.save("m.npz", ssljax.NaiveBayes().fit(data).model)
    pd.DataFrame({"review": texts}).to_csv("in.csv", index=False)
    run("draw in.csv --label row --count 4 --out checked.csv")
    checked = pd.read_csv("checked.csv")
    assert checked["row_2"].tolist() == [1, 2, 3, 4]
    checked.assign(row=labels).to_csv("checked.csv", index=False)
    assert "Accuracy: 100.0%" in run("audit m.npz checked.csv --label row")
