"""Few programs, bounded in number, and padding that changes no result."""

import gc
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import ssljax
from ssljax import KNN, Data, NaiveBayes
from ssljax._linalg import sparse_product
from ssljax._runtime import effort, kernels, ladder, programs, threads
from ssljax.core import Learner, Model, pytree, supervised_fit

Y = np.arange(400) % 3
X = scipy.sparse.csr_array(
    np.random.default_rng(0).poisson(np.where(np.arange(90) % 3 == Y[:, None], 1, 0.2))
)


def first(rows, x=X, **options):
    return Data.from_labels(x[:rows], Y[:rows], labeled=np.arange(rows) < 12, **options)


@pytest.fixture
def compilations():
    events = []

    def listen(name, *_, **__):
        if "backend_compile" in name:
            events.append(name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@given(st.integers(1, 10**8), st.integers(1, 5000))
def test_a_rung_holds_the_count_and_wastes_little_of_a_large_array(count, each):
    size = ladder.rung(count, each, at_least=1)
    assert count <= size <= count * (1.091 if count * each > 2**18 else 4) + 1


@pytest.mark.parametrize("x", [X, X.toarray()], ids=["sparse", "dense"])
def test_random_batches_share_programs_and_equal_the_formula(x, compilations):
    model, random = NaiveBayes().fit(first(70)).model, np.random.default_rng(0)
    logits = X @ np.asarray(model.log_word_proba) + np.log(np.asarray(model.prior))
    expected = scipy.special.softmax(logits, 1)
    compilations.clear()
    for _ in range(120):
        rows = random.choice(400, random.integers(1, 201))
        np.testing.assert_allclose(
            model.predict_proba(x[rows]), expected[rows], atol=1e-4
        )
    assert 0 < len(compilations) <= 16


@pytest.mark.parametrize("x", [X, X.toarray()], ids=["sparse", "dense"])
def test_a_refit_with_more_rows_compiles_nothing(x, compilations):
    learner = ssljax.SelfTraining(NaiveBayes(), textbook=True)
    learner.fit(first(301, x))
    assert compilations
    compilations.clear()
    fit = learner.fit(first(304, x).with_labels([20], [2]))
    assert (fit.targets.shape, fit.labeled_round.shape) == ((304, 3), (304,))
    assert not compilations


def test_a_model_keeps_no_padding_row():
    dense = X[:70, :5].toarray() + 1
    data = Data.from_labels((X[:70], dense), Y[:70])
    model = ssljax.RandomSubspaces(KNN(), members=2, drop=0.0).fit(data).model
    member = jax.tree.map(lambda leaf: leaf[1], jax.device_get(model.members.base))
    expected = np.hstack([X[:70].toarray(), dense])
    np.testing.assert_array_equal(member.x.to_scipy().toarray(), expected)
    np.testing.assert_array_equal(member.x.T.to_scipy().toarray(), expected.T)
    assert member.votes.shape == (70, 3)


@pytree
class BatchModel(Model):
    rows_seen: jax.Array

    def logits(self, x):
        totals = x.T @ jnp.ones(x.shape[0]) / x.shape[0]
        return jnp.broadcast_to(totals[:3], (x.shape[0], 3))


@pytree
class CountsRows(Learner):
    def train(self, data, key):
        model = BatchModel(jnp.array(data.num_rows), schema=data.schema)
        return supervised_fit(model, data)


def test_a_users_code_sees_no_padding():
    model = CountsRows().fit(first(70)).model
    assert model.rows_seen == 70
    expected = scipy.special.softmax(X[:5].mean(0)[:3])
    np.testing.assert_allclose(model.predict_proba(X[:5])[0], expected, atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="It counts Linux's memory maps.")
@pytest.mark.parametrize("limit", ["MOST_PROGRAMS", "MOST_MAPS"])
def test_old_programs_give_back_their_memory_maps(limit, monkeypatch, request):
    gc.freeze()  # Or each collection walks all that earlier tests left.
    request.addfinalizer(gc.unfreeze)
    function = programs.compiled(lambda x: jnp.cumsum(x) / x.sum())

    def growth(sizes):
        before = programs._count_maps()
        for size in sizes:
            function(np.ones(size, np.float32))
        gc.collect()
        return programs._count_maps() - before

    monkeypatch.setattr(programs, "_kept", type(programs._kept)())
    unbounded = growth(range(2, 12))
    monkeypatch.setattr(programs, "_FEWEST_PROGRAMS", 4)
    monkeypatch.setattr(programs, limit, 4)
    assert growth(range(12, 32)) < unbounded / 2


@pytest.fixture
def options(monkeypatch):
    """The options of each program that the library has made."""

    def spy(function, jit=jax.jit, **keywords):
        if "compiler_options" in keywords:
            given.append(keywords["compiler_options"])
        return jit(function, **keywords)

    given = []
    monkeypatch.setattr(jax, "jit", spy)
    return given


def test_tiny_steps_get_their_options_only_in_an_outermost_call(options):
    total = programs.compiled(jnp.sum, work=None, tiny_steps=True)
    x = np.arange(5, dtype=np.float32)
    assert jax.jit(total)(x) == total(x) == 10
    assert options[0] is None
    assert "xla_disable_hlo_passes" in options[1]
    assert jax.jit(lambda x: total(x) + 1)(x) == 11


def test_an_option_that_xla_lacks_is_dropped(monkeypatch, options):
    known = {"xla_backend_optimization_level": 0}
    monkeypatch.setitem(
        effort._OPTIONS, effort.Effort.QUICK, {"xla_no_such_option": True} | known
    )
    add = programs.compiled(lambda x: x + 1)
    with jax.disable_jit():
        assert add(np.float32(1)) == 2
    assert add(np.float32(1)) == 2
    assert options == [known]


def test_a_small_program_is_optimized_once_it_has_been_called_often(
    monkeypatch, options
):
    quick = {"xla_backend_optimization_level": 0}
    monkeypatch.setitem(effort._OPTIONS, effort.Effort.QUICK, quick)
    double = programs.compiled(lambda x: 2 * x)
    for number in range(effort.OFTEN):
        assert double(np.float32(number)) == 2 * number
    assert options == [quick]
    assert double(np.float32(3)) == double(np.float32(3)) == 6
    assert options == [quick, None]


def test_a_brief_block_counts_no_calls_and_spares_programs_without_a_loop():
    history, large = effort.History(), 4 * effort.SMALL
    with effort.brief():
        chosen = {history.choose(1, tiny_steps=False) for _ in range(2 * effort.OFTEN)}
        assert chosen == {effort.Effort.QUICK}
        assert history.choose(large, tiny_steps=False) is effort.Effort.LIGHT
        assert effort.without_loop(large) <= effort.SMALL
    assert effort.without_loop(large) == large
    assert history.choose(1, tiny_steps=False) is effort.Effort.QUICK


def test_a_rehearsal_compiles_the_program_and_runs_nothing(compilations):
    square, reached = programs.compiled(lambda x: x * x + 7), []
    with threads.allowed(True):
        programs.rehearse(lambda: reached.append(square(np.float32(0))))
        assert not reached
        compilations.clear()
        assert square(np.float32(3)) == 16
    assert not compilations


@pytest.mark.parametrize(("lanes", "k"), [((), 3), ((), 40), ((5,), 2)])
@pytest.mark.parametrize("precision", [32, 64])
def test_own_programs_multiply_by_jaxs_kernel_and_those_of_users_do_not(
    lanes, k, precision, monkeypatch, request
):
    if precision == 64:
        request.getfixturevalue("x64")

    def spy(*operands, real=kernels.sparse_product):
        calls.append(operands)
        return real(*operands)

    def there_and_back(x, w):
        return jnp.vectorize(lambda w: x.T @ (x @ w), signature="(d,k)->(d,k)")(w)

    calls, host = [], X * (np.arange(400) % 7 > 0)[:, None]
    monkeypatch.setattr(kernels, "sparse_product", spy)
    x = ssljax.as_matrix(host)
    w = np.random.default_rng(0).random((*lanes, 90, k), np.float32)
    expected = (host.T @ host).toarray() @ w
    np.testing.assert_allclose(jax.jit(there_and_back)(x, w), expected, 1e-4)
    assert not calls
    own = programs.compiled(there_and_back, work=lambda *_: 1)
    monkeypatch.setattr(sparse_product, "_MANY_ENTRIES", 100)
    np.testing.assert_allclose(own(x, w), expected, 1e-4)
    assert len(calls) == 2
