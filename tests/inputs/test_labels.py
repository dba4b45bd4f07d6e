"""Labels as people type and store them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssljax import Data


def build(y, **keywords):
    return Data.from_labels(np.ones((len(y), 1)), y, **keywords)


def read(y, **keywords):
    data = build(y, **keywords)
    rows = zip(np.asarray(data.targets), np.asarray(data.labeled), strict=True)
    return [data.classes[row.argmax()] if has else None for row, has in rows]


def test_blank_is_unlabeled():
    y = ["a", "", " ", "\t\u00a0", "\u200b", "b"]
    assert read(y) == read(y, labeled=np.ones(6, bool)) == ["a", *[None] * 4, "b"]
    assert build(y).with_labels([0], [" "]).labeled.sum() == 1


@pytest.mark.parametrize(
    ("y", "meant"),
    [
        (["Spam", "spam", "spam ", "ham"], ["spam", "spam", "spam", "ham"]),
        (["Spam", "Spam", " spam", "ham"], ["Spam", "Spam", "Spam", "ham"]),
        (["a / b", "A/B", "a\u00a0/  b\u200b", "c"], [*["a / b"] * 3, "c"]),
        (["café", "cafe\u0301", "cafe"], ["café", "café", "cafe"]),
        (["Y", "y", "y", "N"], ["y", "y", "y", "N"]),
        (["1", "1.0", "2.0"], ["1", "1", "2.0"]),
        (["[1]", "[2]", "2"], ["1", "2", "2"]),
        ([["spam"], ["ham"], []], ["spam", "ham", None]),
        (["['spam']", '["ham"]', "[]", "ham"], ["spam", "ham", None, "ham"]),
        (pd.Series([np.array([3]), np.array([4]), np.array([])]), [3, 4, None]),
    ],
)
def test_spellings_of_one_class_are_one_class(y, meant):
    assert read(y) == meant


@pytest.mark.parametrize(
    "y",
    [
        ["3.1", "3.10", "3", "3.0"],
        ["7", "07", "007"],
        ["1 2", "12"],
        [" <=50K", " >50K"],
        ["[0, 5]", "[5, 9]", "[URGENT]"],
        ["C", "C++", "C#", "#win"],
        ["NA", "EU", "APAC"],
        ["Na", "K", "Cl"],
        ["NA", "US", "DE", None],
        ["NA", "INTL"],
        ["NAT", "DNS", "<>"],
        ["NOUN", "VERB", "."],
        [-100, 0, 100],
        ["+", "-"],
        ["?", ".", "!"],
        ["none", "mild", "severe"],
        ["None", "Low", "High"],
        ["none", "racism", "sexism", None],
        ["unknown", "cat", "cat", "dog"],
        ["todo", "doing", "done"],
        ["nan", "eng", "deu"],
        [-1, 1],
        [-1, 0, 1, None],
        [-2, -1, 0, 1, 2],
        [0.5, 1.0, 1.5],
        list(range(300)),
        [f"{n}.5" for n in range(30)] * 3,
    ],
)
def test_codes_and_classes_that_resemble_marks_stay_as_written(y):
    assert read(y) == y


@pytest.mark.parametrize(
    "mark",
    [
        *("N/A", "n/a ", "NA", "#N/A", "#REF!", "#DIV/0!", "#NAME?", "#WERT!", "nan"),
        *("Err:502", "<NA>", "NULL", "\\N", "?", "-", "—", "TBD", "Not labeled"),
        *("#Н/Д", "#GETTING_DATA", "NaT", "no_label", "t.b.d.", "[None]", "----"),
    ],
)
def test_marks_for_missing_are_no_class(mark):
    y = ["spam", "ham", mark]
    assert read(y) == read([*y, None])[:3] == ["spam", "ham", None]
    assert read(y, classes=y) == y


@pytest.mark.parametrize(
    ("y", "doubtful"),
    [
        ([0, 1, -1], -1),
        ([0, 1, -100, -100, None], -100),
        ([0, 1, 2, -1, None], -1),
        (["a", "b", "-1.0", None], "-1.0"),
        (["spam", "ham", "None", None], "None"),
        (["spam", "ham", "none"], "none"),
        (["spam", "ham", "unknown", "unknown"], "unknown"),
        (["spam", "ham"] * 3 + ["unknown", None], "unknown"),
        (["OK", "NG", "NA"], "NA"),
    ],
)
def test_a_label_that_could_be_either_is_refused_until_it_is_settled(y, doubtful):
    with pytest.raises(ValueError, match=f"unlabeled={doubtful!r} .* classes="):
        build(y)
    assert read(y, unlabeled=doubtful) == [None if x == doubtful else x for x in y]
    assert read(y, classes=list({*y} - {None})) == y
    assert read(y, labeled=np.ones(len(y), bool)) == y


def test_several_marks_in_any_spelling():
    y = ["a", "b", "Skip", "later ", "-1.0"]
    assert read(y, unlabeled=["skip", "later", -1]) == ["a", "b", None, None, None]
    pairs = pd.Series([("a", 1), ("b", 1), ("c", 0)])
    assert read(pairs, unlabeled=("c", 0)) == [("a", 1), ("b", 1), None]


def test_labels_take_the_spelling_of_known_classes():
    data = build(["spam", "ham", None, None]).with_labels([2, 3], ["Spam ", "N/A"])
    assert (data.classes, data.targets.sum(0).tolist()) == (("ham", "spam"), [1, 2])
    assert read(["1", "2.0"], classes=[1, 2]) == [1, 2]
    assert read([7, 8], classes=["007", "008"]) == ["007", "008"]
    assert read(["a ", "A"], classes=["a", "A"]) == ["a", "A"]
    with pytest.raises(ValueError, match=r"'3\.10', which is not in classes"):
        build(["3.10", "3.2"], classes=["3.1", "3.2"])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.random.default_rng(0).random(1200), "1,200 different numbers"),
        ([f"{n / 7:.2f}" for n in range(40)], "40 different numbers"),
        (np.arange(300) ** 2, "300 different numbers"),
        (list("abcdefABCDEF"), r"\['a', 'A'\], which may be one class or several"),
        (["AA", "Aa", "aa"], "one class or several"),
        ([["a"], ["a", "b"]], "only one"),
        (["a", '["a", "b"]'], "only one"),
    ],
)
def test_what_is_no_single_class_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        build(y)


@given(
    st.lists(st.sampled_from(["not spam", "ham", "été", None]), max_size=20),
    st.randoms(use_true_random=False),
)
def test_typing_and_order_change_no_rows_class(labels, random):
    def typed(label):
        if label is None:
            return random.choice([None, "", "N/A", "#REF!", "?"])
        text = "".join(random.choice([c, c.upper()]) for c in label)
        return text.replace(" ", " " * random.randint(1, 2)) + random.choice(["", " "])

    labels = ["not spam", "ham", *labels]
    y = list(map(typed, labels))
    found = read(y)
    assert [x and " ".join(x.lower().split()) for x in found] == labels
    assert len({*found}) == len({*labels})
    assert read(y[::-1]) == found[::-1]


@pytest.mark.parametrize("low", [0, 2**53])
@pytest.mark.parametrize(
    "column",
    [
        list,
        pl.Series,
        pa.array,
        lambda y: pa.chunked_array([y]),
        lambda y: pd.Series(y, dtype="Int64"),
        lambda y: pd.Series(pd.Categorical(y, sorted({*y} - {None}))),
    ],
)
def test_integers_with_gaps_stay_integers(column, low):
    values = column([low + 1, low, None, low + 1])
    data = build(values, groups=values)
    assert [(type(c), c) for c in data.classes] == [(int, low), (int, low + 1)]
    assert data.labeled.tolist() == [True, True, False, True]
    assert data.groups.tolist() == [0, 1, 2, 0]
