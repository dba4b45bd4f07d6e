import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from ssljax._linalg import tally
from ssljax._linalg.sparse import SparseMatrix
from ssljax._linalg.tally import Tally

DENSE = np.random.default_rng(0).poisson(0.5, (200, 30)).astype(float)
DENSE[:, 0], DENSE[5] = 0, 0
DENSE[0, 0] = 1e5  # Its word occurs nowhere else.
X = SparseMatrix.from_scipy(scipy.sparse.csr_array(DENSE))
updated = jax.jit(Tally.updated)


def masses(seed):
    return np.random.default_rng(seed).dirichlet(np.ones(4), 200).astype(np.float32)


@pytest.fixture(scope="module")
def start():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tally, "_LEAST_WORK", 0)
        return updated(jax.jit(lambda x: Tally.empty(x, 4))(X), X, masses(0), 0.1)


def test_many_updates_do_not_drift(start):
    counted, mass, whole_products = start, masses(0), 0
    for number in range(1, 500):
        rows = np.random.default_rng(number).integers(1, 200, 2)
        mass = mass * np.float32(1 + 2e-7)  # Too little to count, at first.
        mass[rows] = masses(number)[rows]
        counted = updated(counted, X, mass, 0.1)
        whole_products += counted.updates == 0
        np.testing.assert_allclose(counted.counts, DENSE.T @ mass, rtol=1e-5)
    assert whole_products < 50


def test_a_large_count_that_goes_leaves_no_rounding(start):
    counted, mass = start, masses(0)
    while mass[0, 0] > 1e-9:
        mass = mass.copy()
        mass[0, 0] /= 7
        counted = updated(counted, X, mass, 0.1)
        np.testing.assert_allclose(
            counted.counts + 0.1, DENSE.T @ mass + 0.1, rtol=1e-3
        )


def test_a_nan_is_not_passed_over(start):
    mass = masses(0)
    mass[3, 1] = np.nan
    assert np.isnan(updated(start, X, mass, 0.1).counts[:, 1]).any()


def test_lanes_and_derivatives_count_rows_that_have_not_changed(start):
    def counts(factor):
        return start.updated(X, factor * masses(0), 0.1).counts

    expected = DENSE.T @ masses(0)
    lanes = jax.jit(jax.vmap(counts))(jnp.array([1.0, 2.0]))
    np.testing.assert_allclose(lanes, [expected, 2 * expected], rtol=1e-5)
    _, slopes = jax.jvp(jax.vmap(counts), (jnp.ones(2),), (jnp.ones(2),))
    np.testing.assert_allclose(slopes, [expected, expected], rtol=1e-5)
    slope = jax.jit(jax.grad(lambda factor: counts(factor)[1:].sum()))(1.0)
    np.testing.assert_allclose(slope, expected[1:].sum(), rtol=1e-5)
