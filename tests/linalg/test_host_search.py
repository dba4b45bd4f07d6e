"""The searches that run on the host, against brute force."""

import functools
import sys
import types

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

import ssljax
from ssljax._linalg import host_search, neighbors
from ssljax._runtime import backends

K, DOWN = 4, np.zeros(2, np.uint8)
RANDOM = np.random.default_rng(0)
CLOUD = RANDOM.normal(size=(900, 3)).astype(np.float32)
WORDS = RANDOM.poisson(3 / np.arange(1, 301), (900, 300)) + np.eye(1, 300)
UNIT = (WORDS / np.linalg.norm(WORDS, axis=1, keepdims=True)).astype(np.float32)
ALIKE = UNIT[np.arange(900) // 30] * RANDOM.uniform(1, 1.001, UNIT.shape)
ALIKE = (ALIKE / np.linalg.norm(ALIKE, axis=1, keepdims=True)).astype(np.float32)
needs_faiss = pytest.mark.skipif(sys.platform == "darwin", reason="Faiss is not used.")


def search(method, x, wanted=None, among=None, flag=DOWN):
    if method is host_search.by_products and (x == 0).any():
        x = scipy.sparse.csr_array(x)
    masks = (np.ones(x.shape[0], bool) if m is None else m for m in (wanted, among))
    return host_search.run(method, K, True, x, x, *masks, flag)


def brute_force(x, among=None):
    squares = cdist(x, x, "sqeuclidean").astype(np.float32)
    squares[:, [] if among is None else ~among] = np.inf
    np.fill_diagonal(squares, np.inf)
    order = np.argsort(squares, axis=1, kind="stable")[:, :K]
    return squares, order, np.take_along_axis(squares, order, 1)


@pytest.mark.parametrize("eligible", [0, 3, 700])
@pytest.mark.parametrize(
    ("method", "x"),
    [
        (host_search.by_tree, CLOUD + 1e4),
        (host_search.by_products, CLOUD + 1e4),
        (host_search.by_products, UNIT),
        (host_search.by_products, WORDS.astype(np.float32)),
        (host_search.by_products, UNIT[np.arange(900) // 3]),
        (host_search.by_products, ALIKE),
    ],
)
def test_exact_searches_find_the_nearest_eligible_rows(method, x, eligible):
    wanted, among = np.arange(900) % 7 > 0, np.arange(900)[::-1] < eligible
    indices, squares = search(method, x, wanted, among)
    table, _, expected = brute_force(x, among)
    assert np.isinf(squares[~wanted]).all()
    np.testing.assert_allclose(squares[wanted], expected[wanted], rtol=1e-4)
    is_found = np.isfinite(squares)
    true = np.take_along_axis(table, indices, 1)
    np.testing.assert_allclose(true[is_found], squares[is_found], rtol=1e-4)


def test_a_product_with_many_terms_is_taken_in_parts(monkeypatch):
    monkeypatch.setattr(host_search, "_TERMS_AT_ONCE", 3000)
    x, total = WORDS[:40] * (np.arange(40) % 9 > 0)[:, None], np.ones((40, 900))
    host_search._add_product(total, *map(scipy.sparse.csr_array, (x, WORDS.T)))
    np.testing.assert_array_equal(total, 1 + x @ WORDS.T)


def test_by_cosine_rows_that_share_no_column_go_by_row_number():
    x = scipy.sparse.block_diag(list(RANDOM.random((50, 1, 7))))
    x = ssljax.as_matrix(x)
    with backends.forcing(wide=False):
        found = neighbors.nearest(x, x, K, metric="cosine", skip_self=True)
    assert (found.indices[K:] == np.arange(K)).all()


def test_of_very_many_equal_scores_the_first_are_taken():
    scores = np.ones((2, 900))
    scores[0, [700, 30]], scores[1, :5] = 2, 0
    assert host_search._largest(scores, 3).tolist() == [[30, 700, 0], [5, 6, 7]]


def test_the_tree_gives_ties_to_the_lowest_rows_and_passes_over_nan():
    x = np.sign(CLOUD)
    np.testing.assert_array_equal(search(host_search.by_tree, x)[0], brute_force(x)[1])
    x[0] = np.nan
    indices, squares = search(host_search.by_tree, x)
    assert np.isinf(squares[0]).all()
    assert indices[1:].min() > 0


@pytest.mark.parametrize("rank", [3, 40])
@needs_faiss
def test_the_index_keeps_its_recall_whether_or_not_the_rows_have_structure(rank):
    x = RANDOM.normal(size=(3000, rank)) @ RANDOM.normal(size=(rank, 40)) + 1e3
    x = x.astype(np.float32)
    found, truth = search(host_search.by_index, x)[0], brute_force(x)[1]
    recall = (found[:, :, None] == truth[:, None]).any(1).mean()
    assert recall >= 0.95
    assert (recall < 0.999) == (rank == 3)  # Without structure, it measures every row.


@pytest.mark.parametrize(("rows", "far"), [(slice(0, None, 2), 1e4), (0, 1e12)])
@needs_faiss
def test_the_index_keeps_its_recall_when_some_rows_lie_far_off(rows, far):
    x = RANDOM.normal(size=(2100, 64)).astype(np.float32)
    x[rows, 0] += far
    found, truth = search(host_search.by_index, x)[0], brute_force(x)[1]
    assert (found[:, :, None] == truth[:, None]).any(1).mean() >= 0.95


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("far", [np.float32(1e25), np.float32(3e38), np.float64(1e200)])
def test_a_query_whose_distances_overflow_has_no_neighbors(far):
    queries, points = np.full((1, 3), far), CLOUD.astype(far.dtype)
    masks = np.ones(1, bool), np.ones(900, bool)
    found = host_search.run(
        host_search.by_tree, K, False, queries, points, *masks, DOWN
    )
    assert np.isinf(found[1]).all()


def test_a_raised_flag_stops_the_search():
    assert np.isinf(search(host_search.by_tree, CLOUD, flag=DOWN + 1)[1]).all()


@pytest.fixture
def used(monkeypatch):
    """The host's methods that ran, with every search counted as large."""

    def spy(method, *arguments, run=host_search.run):
        names.append(method.__name__)
        return run(method, *arguments)

    names = []
    monkeypatch.setattr(host_search, "run", spy)
    monkeypatch.setattr(neighbors, "_PAIRS_FOR_HOST", 0)
    monkeypatch.setattr(neighbors, "MOST_EXACT_ROWS", 0)
    with backends.forcing(wide=False):
        yield names


@needs_faiss
def test_the_problem_alone_picks_the_method(used):
    x = RANDOM.normal(size=(53, 9))
    jitter = RANDOM.uniform(1, 2, (53, 300))  # Rounding would break ties.
    words = ssljax.as_matrix(scipy.sparse.csr_array(WORDS[:53] * jitter))
    for rows, metric, method in [
        (x[:, :2], "euclidean", "by_tree"),
        (x, "euclidean", "by_index"),
        (words, "cosine", "by_products"),
    ]:
        graph = functools.partial(ssljax.neighbor_graph, metric=metric)
        eager, traced = graph(rows).to_scipy(), jax.jit(graph)(rows).to_scipy()
        np.testing.assert_allclose(eager.toarray(), traced.toarray(), atol=1e-4)
        assert used == [method] * 2
        used.clear()
    ssljax.neighbor_graph(x, exact=True)
    neighbors.nearest(x, x, 2)
    assert used == ["by_products"] * 2


@pytest.mark.parametrize("how", ["vmap", "grad", "Auto", "Explicit", "shard_map"])
def test_the_host_serves_transformed_and_sharded_searches(how, used):
    def distances(queries):
        return neighbors.nearest(queries, CLOUD[:51], 1).distances[:, 0]

    queries, rows = CLOUD[-8:], jax.P("rows")
    kind = jax.sharding.AxisType["Explicit" if how == "Explicit" else "Auto"]
    mesh = jax.make_mesh((4,), ("rows",), (kind,))
    if how == "vmap":
        found = jax.vmap(distances)(queries.reshape(2, 4, 3)).ravel()
    elif how == "grad":
        found = jax.grad(lambda w: w @ distances(w[:, None] * queries))(np.ones(8))
    elif how == "shard_map":
        each = jax.shard_map(distances, mesh=mesh, in_specs=rows, out_specs=rows)
        found = jax.jit(each)(queries)
    else:
        split = jax.device_put(queries, jax.NamedSharding(mesh, rows))
        found = jax.jit(distances)(split)
        np.testing.assert_array_equal(distances(split), found)
    np.testing.assert_allclose(found, cdist(queries, CLOUD[:51]).min(1), rtol=1e-5)
    assert set(used) == {"by_tree"}


@needs_faiss
def test_without_faiss_the_search_is_exact_and_says_so_once(used, monkeypatch, request):
    monkeypatch.setitem(sys.modules, "faiss", None)
    neighbors._find_faiss.cache_clear()
    request.addfinalizer(neighbors._find_faiss.cache_clear)
    x = RANDOM.normal(size=(47, 9)).astype(np.float32)

    def search(x, exact=False):
        return neighbors.nearest(x, x, K, skip_self=True, exact=exact).indices

    jax.eval_shape(lambda: (search(x, exact=True), search(x[:, :2])))  # No warning.
    with pytest.warns(UserWarning, match=r"pip install 'ssljax\[faiss\]'") as said:
        found, _ = search(x), jax.eval_shape(search, x[1:])
    assert len(said) == 1
    assert used == ["by_products"]
    np.testing.assert_array_equal(found, brute_force(x)[1])


def test_on_macos_faiss_is_never_imported(monkeypatch, request):
    monkeypatch.setitem(sys.modules, "faiss", None)  # An attempt would warn.
    monkeypatch.setattr(neighbors, "sys", types.SimpleNamespace(platform="darwin"))
    neighbors._find_faiss.cache_clear()
    request.addfinalizer(neighbors._find_faiss.cache_clear)
    rows = jax.ShapeDtypeStruct((50_000, 64), np.float32)
    with backends.forcing(wide=False):
        method = neighbors._host_method(rows, rows, exact=False, is_at_hand=True)
    assert method is host_search.by_products
