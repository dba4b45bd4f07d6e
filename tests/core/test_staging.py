"""Absent rows and unused columns cost nothing and change nothing."""

import jax
import numpy as np
import pytest
import scipy.sparse

import ssljax
from ssljax import Data, LogisticRegression
from ssljax._linalg import narrowing
from ssljax.core import staging

Y = np.arange(40) % 2
SMALL = np.random.default_rng(0).poisson(
    np.where(np.arange(12) % 2 == Y[:, None], 2, 0.4)
)
USED = np.arange(12) * 300 + 7


def wide(width):
    rows = scipy.sparse.csr_array(SMALL)
    return scipy.sparse.csr_array(
        (rows.data, USED[rows.indices], rows.indptr), (40, width)
    )


def labeled(x):
    return Data.from_labels(x, Y, labeled=np.arange(40) < 20)


@pytest.mark.parametrize(
    "learner",
    [
        ssljax.LabelShift(LogisticRegression()),
        pytest.param(
            ssljax.TriTraining(ssljax.KNN(3), max_steps=0, textbook=True),
            marks=pytest.mark.slow,
        ),
        ssljax.SCL(LogisticRegression(), num_pivots=4, dim=2),
        ssljax.AdaptedSCL(num_pivots=4),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_a_fit_on_the_used_columns_equals_that_on_all(learner, monkeypatch):
    data = labeled(wide(4096))
    assert staging.stage(learner, data)[0].x.shape == (40, 12)
    narrowed = learner.fit(data).model
    monkeypatch.setattr(narrowing, "FEWEST_COLUMNS", 2**30)
    plain = learner.fit(data).model
    assert jax.tree.structure(narrowed) == jax.tree.structure(plain)
    rows = wide(4096) + scipy.sparse.eye_array(40, 4096)
    np.testing.assert_allclose(
        narrowed.predict_proba(rows), plain.predict_proba(rows), atol=2e-3
    )
    if hasattr(plain, "correspondences"):
        assert narrowed.correspondences() == plain.correspondences()


def test_a_sweep_leaves_them_out_too():
    learners = ssljax.grid(LogisticRegression(), {"l2": [0.5, 2.0]})
    weights = ssljax.sweep(
        learners, labeled(wide(4096)), keep=lambda f: f.model.weights
    )
    expected = LogisticRegression(2.0).fit(labeled(SMALL)).model.weights
    np.testing.assert_allclose(weights[1, USED], expected, atol=1e-3)
    assert np.count_nonzero(weights[1]) == expected.size


def test_autos_file_follows_the_columns_in_use(tmp_path):
    x = wide(2**20)
    fit = ssljax.Auto(use_unlabeled=False).fit(labeled(x))
    ssljax.save(tmp_path / "model", fit.model)
    assert (tmp_path / "model").stat().st_size < 2**20  # Not a byte a column.
    model, new_words = (
        ssljax.load(tmp_path / "model"),
        scipy.sparse.eye_array(40, 2**20, k=5000),
    )
    np.testing.assert_array_equal(model.predict(x + new_words), fit.model.predict(x))
    assert (model.predict(x) == Y).mean() > 0.9


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_an_extreme_row_of_weight_0_is_absent(wrap, form):
    x = np.array([[1.0], [3], [5], [7], [1e20]])
    data = Data.from_labels(form(x), list("aabba"), weight=[1, 1, 1, 1, 0])
    fit = wrap(ssljax.GaussianNaiveBayes().fit)(data)
    assert fit.status == ssljax.Status.CONVERGED
    np.testing.assert_allclose(
        [fit.model.mean, fit.model.variance], [[[2, 6]], [[1, 1]]]
    )
