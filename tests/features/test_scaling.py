"""Telling the kinds of columns, scaling them and projecting them."""

import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer

import ssljax
from ssljax.features import Projection, Standardize, TfIdf
from ssljax.features.groups import find_groups
from ssljax.features.scaling import choose_scaling

ROWS = 400


def gaussians(width):
    return np.random.default_rng(0).normal(size=(ROWS, width))


def test_tfidf_is_scikit_learns():
    x = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.2, (ROWS, 200)))
    matrix = ssljax.as_matrix(x)
    result = jax.jit(lambda x: TfIdf.of(x, np.ones(ROWS))(x))(matrix).to_scipy()
    expected = TfidfTransformer(sublinear_tf=True).fit_transform(x)
    np.testing.assert_allclose(result.toarray(), expected.toarray(), atol=1e-6)


@pytest.mark.parametrize("unit", [1, 0.37], ids=["counts", "weighted"])
def test_a_price_beside_sparse_columns_does_not_drown_them(unit):
    x = np.c_[unit * np.eye(20), np.linspace(1e4, 9e4, 20) + 0.5]
    x = x.astype(np.float32)
    assert np.diagonal(choose_scaling(x, np.ones(20, np.float32))(x)).min() > 0.45


def test_standardized_rows_ignore_units_and_project_on_principal_components():
    x = np.random.default_rng(0).gamma(2, size=(50, 5)) @ np.tri(5)

    @jax.jit
    def reduce(x):
        scaled = Standardize.of(x, np.ones(50, np.float32))(x)
        return scaled, Projection.of(scaled, 2)(scaled)

    scaled, reduced = reduce(x)
    np.testing.assert_allclose(reduce(x * [1e20, 1e-9, 1, 1, 1])[0], scaled, atol=1e-5)
    assert np.var(scaled, 0).sum() == pytest.approx(1, abs=1e-5)
    expected = PCA(2).fit_transform(scaled)
    expected /= np.sqrt(expected.var(0).sum())
    np.testing.assert_allclose(abs(reduced), abs(expected), atol=1e-4)


def test_embeddings_are_scaled_as_a_whole_by_the_rows_that_are_present():
    x, weight = gaussians(3) * [1, 2, 5] + 7, np.arange(ROWS) % 2
    present = x[weight > 0]
    expected = (x - present.mean(0)) / np.sqrt(present.var(0).sum())
    scaling = choose_scaling(x, weight, "embeddings")
    np.testing.assert_allclose(scaling(x), expected, atol=1e-5)


def test_a_plain_matrix_is_told_by_its_values():
    random = np.random.default_rng(0)
    one_hot = np.hstack([np.eye(8)[random.integers(8, size=ROWS)] for _ in range(5)])
    words = random.poisson(0.1, (ROWS, 40))
    vectors = gaussians(64) / np.linalg.norm(gaussians(64), axis=1, keepdims=True)
    cases = [
        (one_hot, "table"),
        (np.c_[words > 0, 40 + 10 * gaussians(1)], "table"),
        (words, "words"),
        (1 * (words > 0), "words"),
        (vectors, "embeddings"),
        (3 * gaussians(64), "table"),
    ]
    for x, kind in cases:
        for form in np.array, scipy.sparse.csr_array:
            assert find_groups(form(x), np.ones(ROWS), ())[0].kind == kind
    many_words = random.poisson(0.1, (ROWS, 200))
    for dense, kind in (vectors, "embeddings"), (1e4 + gaussians(1), "table"):
        first, second = find_groups(np.c_[dense, many_words], np.ones(ROWS), ())
        assert (first.kind, second.kind) == (kind, "words")
        assert first.columns.tolist() == list(range(dense.shape[1]))
