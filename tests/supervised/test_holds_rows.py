"""A model that rests on one row says so, though every class has several labels."""

import numpy as np
import pytest

import ssljax
from ssljax import Data

Y = np.arange(24) % 2
MIXED = np.random.default_rng(0).poisson(3, (24, 3)) + 1.0
APART = np.eye(2, 3)[Y] * np.arange(1, 25)[:, None]


def with_column(x, column):
    return np.c_[x[:, :2], column]


@pytest.mark.parametrize(
    ("learner", "telling"),
    [
        (ssljax.Perceptron(), APART),
        (ssljax.LinearSVM(), APART + 9 * np.eye(2, 3)[Y]),
        (ssljax.DecisionList(), with_column(MIXED, np.arange(24) == 5)),
        (ssljax.GaussianNaiveBayes(), np.where(Y[:, None], MIXED, MIXED[0])),
    ],
    ids=["one mistake", "one support row", "a rule of one row", "copies of one row"],
)
def test_a_model_that_gives_one_row_away_holds_rows(learner, telling):
    assert learner.fit(Data.from_labels(telling, Y)).model.holds_rows
    assert not learner.fit(Data.from_labels(MIXED, Y)).model.holds_rows
