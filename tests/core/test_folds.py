import dataclasses

import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.naive_bayes import MultinomialNB

from ssljax import Data, NaiveBayes
from ssljax.core.folds import assign_folds, cross_fit

RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(3, 40, p=[0.6, 0.3, 0.1])
X = RANDOM.poisson(1 + 2 * np.eye(3)[Y])
LABELED = np.arange(40) % 4 > 0
WEIGHT = RANDOM.uniform(0.5, 2, 40) * (np.arange(40) % 7 > 0)
DATA = Data.from_labels(X, Y, labeled=LABELED, weight=WEIGHT)
PRESENT = LABELED & (WEIGHT > 0)


def folds_of(data, seed=0):
    deal = jax.jit(assign_folds, static_argnums=2)
    return np.asarray(deal(data, jax.random.key(seed), 4))


def test_folds_are_even_in_each_class_and_in_all():
    folds = folds_of(DATA)
    assert ((folds >= 0) == PRESENT).all()
    for rows in [PRESENT, *(PRESENT & (label == Y) for label in range(3))]:
        assert np.ptp(np.bincount(folds[rows], minlength=4)) <= 1
    assert (folds != folds_of(DATA, seed=1)).any()


def test_absent_rows_and_class_names_change_no_fold():
    keep = WEIGHT > 0
    fewer = Data.from_labels(
        X[keep], Y[keep], labeled=LABELED[keep], weight=WEIGHT[keep]
    )
    renamed = dataclasses.replace(DATA, targets=np.roll(DATA.targets, 1, axis=1))
    assert (folds_of(fewer) == folds_of(DATA)[keep]).all()
    assert (folds_of(renamed) == folds_of(DATA)).all()


def test_cross_fit_matches_refitting_by_hand():
    run = jax.jit(cross_fit, static_argnums=3)
    log_proba, folds, failed = jax.device_get(
        run(NaiveBayes(), DATA, jax.random.key(0), 4)
    )
    by_fold = []
    for fold in range(4):
        rows = PRESENT & (folds != fold)
        by_fold.append(
            MultinomialNB().fit(X[rows], Y[rows], WEIGHT[rows]).predict_proba(X)
        )
    own = np.array(by_fold)[folds, np.arange(40)]
    expected = np.where(PRESENT[:, None], own, np.mean(by_fold, 0))
    np.testing.assert_allclose(np.exp(log_proba), expected, atol=1e-5)
    assert not failed


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_copies_share_a_fold_unless_unlabeled_rows_repeat_them_too(convert):
    rows = np.arange(40) // 2
    x = convert(np.c_[X, np.arange(40)][rows, 1:])
    folds = folds_of(Data.from_labels(x, Y[rows], labeled=rows < 15))
    assert (folds[::2] == folds[1::2]).all()
    assert np.ptp(np.bincount(folds[:30])) == 2

    kinds = np.arange(40) % 10
    folds = folds_of(Data.from_labels(x[2 * kinds], Y[kinds], labeled=rows < 15))
    assert (folds[:10] != folds[10:20]).any()


def test_a_group_stays_in_one_fold():
    folds = folds_of(Data.from_labels(X, Y, groups=np.arange(40) // 4))
    assert (folds.reshape(10, 4) == folds[::4, None]).all()
    assert set(folds) == {0, 1, 2, 3}
