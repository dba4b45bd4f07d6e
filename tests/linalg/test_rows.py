import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from ssljax import as_matrix
from ssljax._linalg.rows import MatrixRows

RANDOM = np.random.default_rng(0)
# Rows from empty to full, so that a batch can need no pass or several.
X = RANDOM.normal(size=(9, 70)) * (
    RANDOM.random((9, 70)) < np.array([0, 0.02, 1, 0, 0.1, 0.5, 0.1, 0.9, 0])[:, None]
)
W = RANDOM.normal(size=(70, 3))
BATCHES = np.array([[2, 7, 2, 2, 5], [0, 3, 8, 8, 0], [8, 1, 0, 6, 4]])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_batches_and_their_gradients_match_indexing(form):
    def read(x, chosen):
        rows = MatrixRows.of(x)
        gradient = jax.grad(lambda w: jnp.square(rows.take(chosen) @ w).sum() / 2)(W)
        return rows.take_dense(chosen), rows.take(chosen) @ W[:, 0], gradient

    results = jax.jit(jax.vmap(read, (None, 0)))(as_matrix(form(X)), BATCHES)
    batches = X[BATCHES]
    expected = batches, batches @ W[:, 0], batches.mT @ batches @ W
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


def test_refuses_a_product_of_the_wrong_shape():
    def multiply(x):
        return MatrixRows.of(x).take(BATCHES[0]) @ W[1:]

    with pytest.raises(ValueError, match="matrix of 70 rows"):
        jax.eval_shape(multiply, as_matrix(scipy.sparse.csr_array(X)))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_single_rows_match_indexing(form):
    steps = jnp.array([2.0, 0.0, -1.0])

    @jax.jit
    def visit(x, row):
        rows = MatrixRows.of(x)
        weights = rows.orient(jnp.asarray(W))
        return rows.dot(row, weights), rows.orient(rows.add(row, weights, steps))

    x = as_matrix(form(X))
    for row in range(len(X)):
        scores, weights = visit(x, row)
        np.testing.assert_allclose(scores, X[row] @ W, atol=1e-4)
        np.testing.assert_allclose(weights, W + np.outer(X[row], steps), atol=1e-5)
