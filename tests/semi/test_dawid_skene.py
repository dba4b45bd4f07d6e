import jax
import numpy as np
import pytest

import ssljax
from ssljax import Data, DawidSkene, LinearDiscriminant, NaiveBayes
from ssljax.testing import check_learner

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(2, size=600)
X = RANDOM.normal(size=(600, 2)) + 1.5 * Y[:, None]


def annotator(accuracy, coverage=1.0):
    said = np.where(RANDOM.random(600) < accuracy, Y, 1 - Y)
    return np.where(RANDOM.random(600) < coverage, said, np.nan)


CROWD = np.stack([annotator(a, 0.8) for a in (0.9, 0.75, 0.7, 0.65)], 1)
JUNK = np.stack([annotator(0.5) for _ in range(4)], 1)


def accuracy(fit):
    return np.mean(np.asarray(fit.targets).argmax(1) == Y)


def test_contract():
    check_learner(DawidSkene(NaiveBayes(), max_steps=2))


def test_the_textbook_form_matches_a_loop_and_never_worsens_its_objective():
    fit = DawidSkene(textbook=True, max_steps=5, tol=0).fit(
        Data.from_labels(X, None, votes=CROWD)
    )
    outcomes = np.eye(3)[np.nan_to_num(CROWD, nan=2).astype(int)]
    posterior = outcomes[..., :2].sum(1)
    posterior[~posterior.any(1)] = 1
    for _ in range(5):
        posterior /= posterior.sum(1, keepdims=True)
        confusion = np.einsum("nc,nsk->sck", posterior, outcomes)
        confusion /= confusion.sum(2, keepdims=True)
        chances = np.einsum("sck,nsk->nsc", confusion, outcomes)
        posterior = posterior.mean(0) * chances.prod(1)
    np.testing.assert_allclose(
        fit.targets, posterior / posterior.sum(1)[:, None], atol=2e-3
    )
    np.testing.assert_allclose(fit.confusion, confusion, atol=2e-3)
    assert (np.diff(fit.history["objective"]) < 1e-2).all()
    assert np.mean(fit.model.predict(X) == Y) > 0.8


def test_the_rows_help_and_neither_copies_nor_random_sources_change_anything():
    learner, empty = DawidSkene(LinearDiscriminant()), np.full((600, 8), np.nan)
    clean, noisy = (
        learner.fit(Data.from_labels(X, None, votes=np.c_[CROWD, more]))
        for more in (empty, np.c_[JUNK, CROWD[:, [3] * 4]])
    )
    majority = np.nanmean(np.c_[CROWD, np.full(600, 0.5)], 1) > 0.5
    assert accuracy(clean) > np.mean(majority == Y) + 0.06
    assert noisy.say[4:8].tolist() == [0] * 4
    np.testing.assert_allclose(noisy.targets, clean.targets, atol=0.02)

    wrong = np.where(np.arange(600) < 3, 1 - Y, np.nan)
    anchored = learner.fit(Data.from_labels(X, wrong, votes=np.c_[CROWD, empty]))
    assert anchored.targets[:3].argmax(1).tolist() == wrong[:3].tolist()
    assert anchored.targets[:3].max(1).tolist() == [1, 1, 1]


def test_silence_speaks_for_the_class_that_no_rule_names_and_settings_sweep():
    fired = np.where((Y == 1)[:, None] & (RANDOM.random((600, 3)) < 0.6), 1, np.nan)
    data = Data.from_labels(X, None, votes=fired, other=0)
    learners = ssljax.grid(DawidSkene(max_steps=3), {"silence": [0.0, 1.0]})
    deaf, heeding = ssljax.sweep(learners, data).targets[:, np.isnan(fired).all(1), 0]
    assert heeding.min() > 0.85 > 0.7 > deaf.max()
    with pytest.raises(ValueError, match="no votes"):
        jax.eval_shape(lambda: DawidSkene().fit(Data.from_labels(X, Y)))


def test_annotators_who_split_the_rows_or_always_agree_are_believed():
    random = np.random.default_rng(0)
    y = random.integers(3, size=300)
    x = random.normal(size=(300, 6)) + 0.8 * np.eye(6)[y]
    split = np.where(np.arange(300)[:, None] % 3 == np.arange(3), y[:, None], np.nan)
    fit = DawidSkene().fit(Data.from_labels(x, None, votes=split))
    assert fit.targets.argmax(1).tolist() == y.tolist()
    agreed = Data.from_labels(x, None, votes=np.c_[y, y, y])
    fit = DawidSkene(LinearDiscriminant()).fit(agreed)
    assert np.mean(fit.targets.argmax(1) == y) > 0.94  # The rows alone give 0.6.
    with pytest.raises(ValueError, match="nothing speaks for it"):
        DawidSkene().fit(Data.from_labels(x, None, votes=split, other=9))
