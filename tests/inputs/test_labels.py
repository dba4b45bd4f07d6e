"""Labels as people type and store them."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ssljax import Data


def build(y, **keywords):
    return Data.from_labels(np.ones((len(y), 1)), y, **keywords)


def test_blank_is_unlabeled():
    data = build(["a", "", " ", "\t\u00a0", "b"])
    assert (data.classes, data.labeled.sum()) == (("a", "b"), 2)
    assert data.with_labels([0], [" "]).labeled.sum() == 1


def test_slips_get_one_warning_that_lists_them():
    y = ["Spam", "spam", "spam ", "ham", "N/A", "?", "null", "-1.0", "-1"]
    with pytest.warns(UserWarning, match="y holds") as caught:
        data = build(y, unlabeled=-1)
    (warning,) = caught
    assert len(data.classes) == 8
    assert [c for c in data.classes if repr(c) not in str(warning.message)] == ["ham"]


def test_a_new_label_is_compared_with_the_classes():
    with pytest.warns(UserWarning, match=r"\['spam', 'Spam'\]"):
        build(["spam", "ham", None]).with_labels([2], ["Spam"])


def test_a_quantity_draws_a_warning():
    with pytest.warns(UserWarning, match="1,200 different numbers"):
        build(np.random.default_rng(0).random(1200))


def test_honest_labels_draw_none():
    with warnings.catch_warnings(action="error"):
        build(np.arange(150))
        build([0.5, 1.0, 1.5])
        build(["a", "A", "?"], classes=["a", "A", "?"])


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
