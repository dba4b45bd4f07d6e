import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental.sparse import BCOO, BCSR
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from ssljax import SparseMatrix, as_matrix
from ssljax._linalg import matrix, sparse_product


def random_matrix(shape, density, seed=0):
    random = np.random.default_rng(seed)
    values = random.integers(-4, 5, shape) * (random.random(shape) < density)
    return values.astype(np.float32)


DENSE = random_matrix((9, 21), 0.5)
DENSE[2] = DENSE[:, 4] = 0
SPARSE = as_matrix(scipy.sparse.csr_array(DENSE))


@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 300)),
    density=st.sampled_from([0, 0.02, 0.3, 1]),
    seed=st.integers(0, 99),
)
def test_both_orientations_hold_the_entries(shape, density, seed):
    dense = random_matrix(shape, density, seed)
    x = as_matrix(scipy.sparse.coo_array(dense))
    np.testing.assert_array_equal(x.to_scipy().toarray(), dense)
    np.testing.assert_array_equal(x.T.to_scipy().toarray(), dense.T)


@pytest.mark.parametrize(
    ("shape", "density"), [((3, 4), 0), ((20, 30), 0.3), ((3, 200), 1)]
)
def test_products_and_sums_equal_dense(shape, density):
    dense = random_matrix(shape, density)
    w, r = random_matrix((shape[1], 3), 1, 1), random_matrix((2, shape[0]), 1, 2)

    def everything(x):
        return x @ w, x @ w[:, 0], r @ x, x.T @ r.T, x.sum(0), x.sum(1), x.sum()

    actual = jax.jit(everything)(as_matrix(scipy.sparse.csr_array(dense)))
    jax.tree.map(np.testing.assert_array_equal, actual, everything(dense))


@pytest.mark.parametrize(
    "transform", [jax.grad, jax.jacfwd, jax.hessian], ids=lambda f: f.__name__
)
def test_derivatives_equal_dense(transform):
    def loss(parameters, x):
        scaled = matrix.map_entries(lambda v, i, j: v * parameters[j, 0], x)
        return jnp.sin(scaled @ parameters).sum()

    parameters = random_matrix((21, 2), 1, 3) / 10
    actual, expected = (
        jax.jit(transform(loss))(parameters, x) for x in (SPARSE, DENSE)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("lanes", "k"), [(3, 2), (12, 5), (3, 40)])
def test_batched_products_equal_dense(lanes, k):
    w = random_matrix((21, 2, lanes, k), 1)
    product = jax.vmap(jax.vmap(lambda w: SPARSE @ w, 1), 1)
    expected = np.einsum("nd,dabk->abnk", DENSE, w)
    np.testing.assert_array_equal(jax.jit(product)(w), expected)
    # The form that accelerators use.
    lanes_first = jnp.asarray(np.moveaxis(w, 0, 2))
    wide = jax.jit(sparse_product._lanes_as_columns, static_argnames="size")
    np.testing.assert_array_equal(wide(lanes_first, *SPARSE.by_row, size=9), expected)


def test_batched_values_equal_dense():
    def lane(scale):
        return SPARSE.map_entries(lambda v, i, j: v * scale) @ np.ones(21)

    actual = jax.jit(jax.vmap(lane))(jnp.array([1.0, -2.0]))
    np.testing.assert_array_equal(actual, np.outer([1, -2], DENSE.sum(1)))


def squares(x, w):
    return ((x @ w) ** 2).sum()


def scaled(x, w):
    return matrix.map_entries(lambda v, i, j: v * w[0, 0], x) @ w


def by_device(function, w):
    mesh = jax.typeof(w).sharding.mesh
    return jax.shard_map(function, mesh=mesh, in_specs=P("a"), out_specs=P("a"))(w)


ON_A_MESH = {
    "shard_map": lambda x, w: by_device(lambda w: x @ w[0], w),
    "grad in shard_map": lambda x, w: by_device(
        lambda w: jax.grad(squares, 1)(x, w[0]), w
    ),
    "values in shard_map": lambda x, w: by_device(
        lambda own: scaled(x, own[0]) + x @ np.ones((21, 2), np.float32), w
    ),
    "vmap": lambda x, w: jax.vmap(lambda w: x @ w)(w),
    "vmap of grad": lambda x, w: jax.vmap(jax.grad(squares, 1), (None, 0))(x, w),
    "vmap of values": lambda x, w: jax.vmap(scaled, (None, 0))(x, w),
}


@pytest.mark.parametrize("function", ON_A_MESH.values(), ids=ON_A_MESH)
def test_products_on_a_users_mesh_equal_dense(function):
    mesh = jax.make_mesh((2,), ("a",))
    w = jax.device_put(random_matrix((2, 21, 2), 1), NamedSharding(mesh, P("a")))
    actual, expected = (jax.jit(function)(x, w) for x in (SPARSE, DENSE))
    np.testing.assert_array_equal(actual, expected)
    assert jax.typeof(actual) == jax.typeof(expected)


def test_eager_vmaps_over_two_explicit_axes():
    w = random_matrix((2, 2, 21), 1)
    sharding = NamedSharding(jax.make_mesh((2, 2), ("a", "b")), P("a", "b"))
    actual = jax.vmap(jax.vmap(lambda w: SPARSE @ w))(jax.device_put(w, sharding))
    np.testing.assert_array_equal(actual, w @ DENSE.T)


def test_a_nan_reaches_only_the_rows_that_use_its_column():
    w = np.where(np.arange(21) == 0, np.nan, 1)
    np.testing.assert_array_equal(np.isnan(SPARSE @ w), DENSE[:, 0] != 0)


@pytest.mark.parametrize(
    "convert",
    [
        *(getattr(scipy.sparse, f"{kind}_array") for kind in ("csc", "coo", "bsr")),
        *(getattr(scipy.sparse, f"{kind}_matrix") for kind in ("csr", "lil", "dok")),
        scipy.sparse.dia_array,
        lambda a: BCOO.fromdense(a, nse=a.size),
        lambda a: BCOO.fromdense(a, n_batch=1),
        BCSR.fromdense,
        lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 0)),
    ],
)
def test_every_sparse_form_stays_sparse(convert):
    x = as_matrix(convert(DENSE))
    assert isinstance(x, SparseMatrix)
    np.testing.assert_array_equal(x.to_scipy().toarray(), DENSE)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_array])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_duplicates_add_up_and_the_input_is_untouched(kind, dtype):
    arrays = np.array([200, 0, 100], dtype), np.array([1, 0, 1]), np.array([0, 3, 3])
    given = kind(tuple(a.copy() for a in arrays), shape=(2, 2))
    assert as_matrix(given).to_scipy().max() == 300
    jax.tree.map(
        np.testing.assert_array_equal, (given.data, given.indices, given.indptr), arrays
    )


def test_mixed_views_join_under_jit():
    extra = random_matrix((9, 3), 1)
    joined = jax.jit(matrix.side_by_side)((SPARSE, extra, SPARSE))
    expected = np.hstack([DENSE, extra, DENSE])
    np.testing.assert_array_equal(joined.todense(), expected)
    np.testing.assert_array_equal(joined.T @ np.ones(9), expected.sum(0))
    assert (np.diff(joined.by_row.owners) >= 0).all()


def test_refusals():
    with pytest.raises(ValueError, match=r"\(9, 21\).*\(9,\)"):
        SPARSE @ np.ones(9)
    with pytest.raises(ValueError, match="too large"):
        as_matrix(scipy.sparse.coo_array((1, 2**31)))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(as_matrix)(BCOO.fromdense(DENSE))
