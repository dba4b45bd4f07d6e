import jax
import numpy as np
import pytest
import scipy.sparse

from ssljax import as_matrix
from ssljax._linalg.svd import truncated_svd

random = np.random.default_rng(0)
X = random.normal(size=(120, 90)) * (random.random((120, 90)) < 0.2)
X *= 0.95 ** np.arange(90)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_matches_lapack(form):
    u, s, vt = map(np.asarray, truncated_svd(form(X), 25))
    exact_u, exact_s, exact_vt = np.linalg.svd(X, full_matrices=False)
    np.testing.assert_allclose(s, exact_s[:25], rtol=1e-4)
    best = (exact_u[:, :25] * exact_s[:25]) @ exact_vt[:25]
    np.testing.assert_allclose((u * s) @ vt, best, atol=1e-3)
    np.testing.assert_allclose(X @ vt.T, u * s, atol=1e-4)
    np.testing.assert_allclose(vt @ vt.T, np.eye(25), atol=1e-5)
    assert (vt.max(1) >= -vt.min(1)).all()


@pytest.mark.parametrize("scale", [0, 1e-25, 1e25])
def test_low_rank_and_extreme_scales(scale):
    x = scale * np.outer(X[:, 0], X[0])
    u, s, vt = (np.asarray(part, float) for part in truncated_svd(x, 25))
    np.testing.assert_allclose((u * s) @ vt, x, atol=1e-5 * abs(x).max())


def test_runs_under_jit():
    x = as_matrix(scipy.sparse.csr_array(X))
    s = jax.jit(lambda x: truncated_svd(x, 3).s)(x)
    np.testing.assert_allclose(s, np.linalg.svd(X)[1][:3], rtol=1e-4)


def test_rank_beyond_the_shape_is_refused():
    with pytest.raises(ValueError, match="at most 90"):
        truncated_svd(X, 91)
