import jax
import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.naive_bayes import MultinomialNB

import ssljax
from ssljax import Data, NaiveBayes, OneVsRest
from ssljax.testing import check_learner

RANDOM = np.random.default_rng(0)
HAS = RANDOM.random((200, 3)) < 0.4
X = RANDOM.poisson(0.3 + 3 * np.c_[np.repeat(HAS, 2, 1), np.ones((200, 2))])
LISTS = [[label for label, has in zip("abc", row, strict=True) if has] for row in HAS]


def data_with(count):
    given = LISTS[:count] + [None] * (200 - count)
    return Data.from_labels(X, given, multilabel=True, classes=[*"abc", "unseen"])


def test_contract():
    check_learner(OneVsRest(NaiveBayes()))


def test_each_label_gets_the_fit_that_it_would_get_alone(tmp_path):
    fit = OneVsRest(NaiveBayes()).fit(data_with(60))
    alone = [MultinomialNB().fit(X[:60], y).predict_proba(X)[:, 1] for y in HAS[:60].T]
    expected = np.c_[np.transpose(alone), np.zeros(200)]
    ssljax.save(tmp_path / "model.npz", fit.model)
    model = ssljax.load(tmp_path / "model.npz")
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)
    np.testing.assert_allclose(fit.targets[60:], expected[60:], atol=1e-4)
    assert model.predict(X) == [
        [*np.array([*"abc"])[row]] for row in expected[:, :3] > 0.5
    ]

    found = ssljax.audit(model, X[60:], LISTS[60:], recall={"a": 0.8})
    hits = (expected[60:, 0] > 0.5) & HAS[60:, 0]
    assert found.by_class["a"].recall.estimate == hits.sum() / HAS[60:, 0].sum()
    assert found.flags(X[60:], "a")[HAS[60:, 0]].mean() >= 0.8
    assert "true share" in repr(found)


def test_the_labels_share_the_rows_and_the_graph():
    learner = OneVsRest(ssljax.LabelSpreading(textbook=True))
    odds = jax.eval_shape(lambda: learner.fit(data_with(60)).model).odds
    assert odds.first.x.shape == X.shape
    assert ".votes" in odds.paths
    assert ".x" not in odds.paths


def test_compare_scores_each_label():
    names = ["micro_f1", "class_f1"]
    learners = {"bayes": OneVsRest(NaiveBayes())}
    test = X[100:], LISTS[100:]
    result = ssljax.compare(
        learners, data_with(60), num_labels=60, draws=1, metrics=names, test=test
    )
    row = next(row for row in result.rows if row["learner"] == "bayes")
    alone = np.transpose(
        [MultinomialNB().fit(X[:60], y).predict(X[100:]) for y in HAS[:60].T]
    )
    # A test row that copies a labeled one is not scored.
    assert row["micro_f1"] == pytest.approx(
        f1_score(HAS[100:], alone, average="micro"), abs=0.005
    )
    assert row["F1 of b"] == pytest.approx(
        f1_score(HAS[100:, 1], alone[:, 1]), abs=0.005
    )
    hidden = ssljax.compare(learners, data_with(200), labels_per_class=5, draws=1)
    assert hidden.rows[0]["macro_f1"] > 0.6
