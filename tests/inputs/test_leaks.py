"""No column gives the labels away, and no model gives a row away without saying so."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ssljax
from ssljax import Data

ROWS = np.arange(160)
TRUTH = np.array(["neg", "pos"])[ROWS % 2]
LABELS = np.where(ROWS < 40, TRUTH, None)
WORDS = "cheap offer prize winner", "agenda lunch notes meeting"
TEXTS = [
    " ".join(np.random.default_rng(row).choice(WORDS[row % 2].split(), 5))
    for row in ROWS
]
NOISE = np.random.default_rng(0).normal(size=160)
NOTES = [f"this one is {label} I think, number {n}" for n, label in enumerate(TRUTH)]


def only(values, rows=ROWS < 40, rest=None):
    return [value if has else rest for value, has in zip(values, rows, strict=True)]


def read(table, label="topic", **keywords):
    return Data.from_table(table, label, **keywords).encoder.sources


@pytest.mark.parametrize(
    "column",
    [
        only(1 + ROWS % 2),
        only([f"0{1 + row % 2}/03/2024 10:00" for row in ROWS], rest=""),
        only(NOISE + 10 * (ROWS % 2), rest=np.nan),
        only(NOISE + 10 * (ROWS % 2), rest=0),
        only(TRUTH, rest="N/A"),
        only([f"closed as {label}" for label in TRUTH], rest="open"),
        only(["fraud", "abuse"] * 80, (ROWS < 40) & (ROWS % 2 == 1)),
        only(1 + ROWS % 2, ROWS < 55),
        only(["ann", "bob"] * 80, ROWS < 43, rest="Unassigned"),
        [f"closed {TRUTH[n]}" if n < 40 else ["new", "pending"][n % 2] for n in ROWS],
        only(NOTES),
    ],
)
def test_a_column_that_only_labeled_rows_have_is_left_out(column):
    data = Data.from_table({"text": TEXTS, "c": column, "topic": LABELS}, "topic")
    assert data.encoder.sources == ("text",)
    assert "only labeled rows have it" in repr(data)


@pytest.mark.parametrize(
    "column",
    [
        only(["yes"] * 160, (ROWS % 2 == 1) & (ROWS < 50)),  # The mark of a rare class.
        only(NOTES, ROWS < 44),  # An answer that most people left out.
        only(TRUTH, rest="pos"),  # A sorted file.
        only(NOISE, ROWS == 3),
        TRUTH,  # A rule's answers.
    ],
)
def test_a_column_that_may_be_evidence_stays(column):
    assert read({"size": NOISE, "c": column, "topic": LABELS}) == ("size", "c")


def test_the_only_text_is_neither_dropped_nor_trusted():
    table = {"size": NOISE, "c": only(NOTES), "topic": LABELS}
    with pytest.raises(ValueError, match=r"'c': 'ignore'.*'c': 'text'"):
        read(table)
    assert read(table, kinds={"c": "text"}) == ("size", "c")


@pytest.mark.parametrize(
    ("name", "column", "labels"),
    [
        ("y", TRUTH, TRUTH),
        ("kind", TRUTH, list(LABELS)),
        ("kind", ROWS % 2, ROWS % 2.0),
        ("Label", TRUTH, TRUTH == "pos"),
        ("kind", TRUTH, pd.Series(TRUTH == "pos", name="kind")),
        ("topic_id", ROWS % 2, "topic"),
        ("species", TRUTH, ROWS % 2),
        (
            "kind",
            ["not spam", "Notspam", "x", "x"] * 40,
            ["not spam", "Notspam", "x", "x"] * 40,
        ),
        ("topic.1", TRUTH, "topic"),
        ("true_topic", TRUTH, "topic"),
        ("topic_pos", ROWS % 2 == 1, "topic"),
    ],
)
def test_the_labels_are_not_learned_from_their_own_column(name, column, labels):
    frame = pd.DataFrame({"size": NOISE, name: column})
    frame = frame.assign(topic=LABELS) if isinstance(labels, str) else frame
    assert read(frame, labels) == ("size",)
    both = Data.from_domains(source=frame, labels=labels, target=frame, kinds={})
    assert both.encoder.sources == ("size",)


@pytest.mark.parametrize(
    ("name", "column", "labels"),
    [
        ("class", ["economy", "business"] * 80, only(TRUTH, ROWS < 4)),
        ("category", list("abcd") * 40, LABELS),
        ("label", [f"Wine no {row % 40} of France" for row in ROWS], TRUTH),
    ],
)
def test_a_feature_that_is_only_named_like_labels_stays(name, column, labels):
    assert read({"size": NOISE, name: column}, labels) == ("size", name)


def test_a_frame_of_numbers_with_its_labels_is_refused():
    frame = pd.DataFrame({"x": NOISE, "y": ROWS % 2})
    for labels in frame["y"], TRUTH:
        with pytest.raises(ValueError, match="'y' of x holds the labels"):
            Data.from_labels(frame, labels)
    points = frame.assign(y=NOISE**2)
    assert Data.from_labels(points, points["y"] > 1).feature_names == ["x", "y"]
    grid = pd.DataFrame({"x": ROWS // 10, "y": ROWS % 10})
    assert Data.from_labels(grid, ROWS % 10 > 4).feature_names == ["x", "y"]
    assert read(grid, ROWS % 10 > 4) == ("x", "y")


@pytest.fixture(scope="module")
def bare():
    """A model that holds no rows of its own, to put encoders on."""
    data = Data.from_labels([[0], [1], [8], [9]], [0, 0, 1, 1])
    return ssljax.GaussianNaiveBayes().fit(data).model


@given(
    st.sampled_from(["text", "plan", "size"]),
    st.integers(0, 159),
    st.booleans(),
)
def test_what_one_row_alone_has_is_stored_only_by_a_model_that_says_so(
    bare, column, row, is_copied
):
    table = {"text": [*TEXTS], "plan": ["free", "team"] * 80, "size": [*ROWS % 9]}
    model = bare.replace(input_encoder=Data.from_table(table, LABELS).encoder)
    assert not model.holds_rows
    for at in {row, row - (is_copied and column == "text")}:
        table[column][at] = "zq7xk2madeup9token"
    encoder = Data.from_table(table, LABELS).encoder
    assert "zq7xk2madeup9token" in repr(encoder.readers)
    assert bare.replace(input_encoder=encoder).holds_rows


def test_a_file_with_an_unlabeled_rows_own_word_says_so(tmp_path):
    texts = [*TEXTS[:-1], "lunch zq7xk2madeup9token"]
    model = ssljax.NaiveBayes().fit(Data.from_texts(texts, LABELS)).model
    ssljax.save(tmp_path / "m", model)
    assert b"zq7xk2madeup9token" in (tmp_path / "m").read_bytes()
    assert ssljax.load(tmp_path / "m").holds_rows


def test_the_largest_percentage_is_not_kept():
    table = {"rate": [f"{row % 40}%" for row in ROWS[1:]] + ["123.4567%"]}
    assert "4567" not in repr(Data.from_table(table, LABELS).encoder.readers)


def test_a_class_with_one_labeled_row_is_that_row(bare, tmp_path):
    data = Data.from_labels([[0], [1], [8], [9]], [0, 0, None, 1])
    ssljax.save(tmp_path / "m", ssljax.GaussianNaiveBayes().fit(data).model)
    assert ssljax.load(tmp_path / "m").holds_rows
    assert not bare.holds_rows
