import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from ssljax import as_matrix
from ssljax._linalg.neighbors import nearest
from ssljax._runtime import backends

# Too large to take all pairs: several blocks of queries and several tiles of points.
SIZE, WIDTH, K = 601, 7, 4
EVERY = np.ones(SIZE, bool)
FORMS = pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])


compiled = jax.jit(nearest, static_argnames=["k", "metric", "skip_self"])


@pytest.fixture(params=["host", "stepwise", "wide"])
def search(request):
    """Each way to search. On a CPU, a small one is compiled only under tracing."""

    def search(x, form, metric="euclidean", wanted=EVERY, among=EVERY):
        x, find = as_matrix(form(x)), nearest if request.param == "host" else compiled
        found = find(x, x, K, metric=metric, wanted=wanted, among=among, skip_self=True)
        return jax.device_get(found)

    with backends.forcing(wide=request.param == "wide"):
        yield search


def brute_force(x, metric="euclidean", among=EVERY):
    distances = cdist(x.astype(float), x.astype(float), metric)
    distances[:, ~among] = np.inf
    np.fill_diagonal(distances, np.inf)
    order = np.argsort(distances, axis=1, kind="stable")[:, :K]
    return distances, order, np.take_along_axis(distances, order, 1)


def cloud():
    """Every variant has these nonzeros, so that sparse ones share a compiled search."""
    random = np.random.default_rng(0)
    is_entry = (random.random((SIZE, WIDTH)) < 0.5) | (np.arange(WIDTH) < 3)
    return (random.normal(size=(SIZE, WIDTH)) * is_entry).astype(np.float32)


def shifted(rows, columns, offset):
    x = cloud()
    x[rows, columns] += offset
    return x


@FORMS
@pytest.mark.parametrize(
    "x",
    [
        pytest.param(cloud(), id="plain"),
        pytest.param(cloud() * 1e-30, id="tiny"),
        pytest.param(cloud() * 1e30, id="huge"),
        pytest.param(shifted(slice(None), slice(3), 1e5), id="far"),
        pytest.param(shifted(slice(None), 0, 1.7e9), id="timestamp"),
        pytest.param(shifted(slice(300), slice(3), 1e5), id="two far clusters"),
        pytest.param(shifted(0, 0, 1e20), id="sentinel"),
    ],
)
def test_float32_matches_float64_brute_force(x, form, search):
    indices, distances = search(x, form)
    matrix, _, expected = brute_force(x)
    np.testing.assert_allclose(distances, expected, rtol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(matrix, indices, 1), expected, 1e-4)


@FORMS
def test_ties_go_to_the_lowest_row_and_duplicates_are_at_zero(form, search):
    x = np.sign(cloud())
    indices, distances = search(x, form)
    _, order, expected = brute_force(x)
    assert (expected == 0).any()
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_allclose(distances, expected, rtol=1e-6)


@FORMS
@pytest.mark.parametrize("eligible", [0, 3, 550])
def test_masks_and_missing_neighbors(form, eligible, search):
    random = np.random.default_rng(1)
    among, wanted = random.permutation(SIZE) < eligible, random.random(SIZE) < 0.6
    indices, distances = search(cloud(), form, wanted=wanted, among=among)
    expected = np.where(wanted[:, None], brute_force(cloud(), among=among)[2], np.inf)
    np.testing.assert_allclose(distances, expected, rtol=1e-4)
    assert among[indices[np.isfinite(distances)]].all()
    assert not indices[np.isinf(distances)].any()


@FORMS
def test_cosine_resolves_small_angles_at_any_length_and_skips_zero_rows(form, search):
    size = 30
    lengths = np.logspace(-25, 25, size, dtype=np.float32)[:, None]
    x = (cloud()[:size] + 1000) * lengths
    x[5] = 0
    has_angle = x.any(1)
    _, distances = search(x, form, "cosine", EVERY[:size], EVERY[:size])
    expected = brute_force(x, "cosine", has_angle)[2]
    assert expected[has_angle].max() < 1e-5  # 1 - q·p would be mostly rounding.
    np.testing.assert_allclose(distances[has_angle], expected[has_angle], rtol=2e-3)
    assert np.isinf(distances[5]).all()


def test_float64_keeps_its_precision(x64, search):
    x = cloud().astype(float)
    x[:300] += 1e11
    np.testing.assert_allclose(search(x, np.asarray)[1], brute_force(x)[2], rtol=1e-12)


def test_dense_queries_of_sparse_points_under_vmap_and_grad():
    x = cloud()
    points, lanes = as_matrix(scipy.sparse.csr_array(x)), np.stack([x[:, 0] > 0, EVERY])

    def total(scale, among):
        found = nearest(scale * x, points, K, among=among, skip_self=True)
        return scale * found.distances.sum(), found.distances

    mapped = jax.jit(jax.vmap(jax.grad(total, has_aux=True), (None, 0)))
    for among, slope, distances in zip(lanes, *mapped(1.0, lanes), strict=True):
        expected = brute_force(x, among=among)[2]
        np.testing.assert_allclose(distances, expected, rtol=1e-4)
        np.testing.assert_allclose(slope, expected.sum(), rtol=1e-4)  # Held constant.


def test_memory_is_far_below_all_pairs(both_forms):
    size = 300_000
    x = jnp.ones((size, 4))
    memory = jax.jit(lambda x: nearest(x, x, 10)).lower(x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * size**2 / 100


def test_unknown_metric_is_refused():
    with pytest.raises(ValueError, match="metric must be one of"):
        nearest(jnp.eye(2), jnp.eye(2), 1, metric="manhattan")
