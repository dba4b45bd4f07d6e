"""`Gradient` on arrays, with state and keys, and from Flax and Equinox."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from flax import linen

import ssljax
from ssljax import Data, Gradient
from ssljax.neural.network import CHUNK
from ssljax.testing import check_learner

# NNX reads JAX's internals, and may lag behind its newest version.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

random = np.random.default_rng(0)
Y = np.arange(24) % 2
X = (random.normal(size=(24, 2, 2)) + 3 * Y[:, None, None]).astype("float32")
LABELED = np.arange(24) < 10
DATA = Data.from_arrays(X, Y, labeled=LABELED)
START = random.normal(size=(4, 2)).astype("float32")


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(not train, momentum=0.5)(x.reshape(len(x), 4))
        x = linen.Dropout(0.5, deterministic=not train)(x)
        return linen.Dense(2, use_bias=False, kernel_init=lambda *_: START)(x)


class NNX(nnx.Module):
    def __init__(self, key):
        rngs = nnx.Rngs(key)
        self.norm = nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.weights = nnx.Param(jnp.asarray(START))

    def __call__(self, x):
        return self.dropout(self.norm(x.reshape(len(x), 4))) @ self.weights[...]


class Equinox(eqx.Module):
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    weights: jax.Array

    def __init__(self):
        self.norm = eqx.nn.BatchNorm(4, "rows", momentum=0.5, mode="batch")
        self.dropout, self.weights = eqx.nn.Dropout(0.5), jnp.asarray(START)

    def __call__(self, x, state, *, key=None):
        x, state = self.norm(x.ravel(), state)
        return self.dropout(x, key=key) @ self.weights, state


MODULES = {
    "linen": Linen,
    "nnx": lambda: NNX(0),
    "equinox": eqx.nn.make_with_state(Equinox),
}


def call_trained(library, module):
    if library == "equinox":
        return jax.vmap(lambda row: module[0](row, module[1])[0])(X)
    return module(X) if library == "nnx" else Linen().apply(module, X, False)


@pytest.mark.parametrize("library", MODULES)
def test_a_module_trains_with_dropout_and_batch_norm_and_is_saved(library, tmp_path):
    learner = Gradient.from_module(
        MODULES[library](), learning_rate=0.0001, max_steps=30
    )
    again = Gradient.from_module(MODULES[library](), learning_rate=0.0001, max_steps=30)
    assert jax.tree.structure(learner) == jax.tree.structure(again)
    fit = learner.fit(DATA)
    other = again.fit(DATA, key=jax.random.key(1))
    assert abs(fit.history["objective"][0] - other.history["objective"][0]) > 1e-4

    # The statistics are the labeled rows' alone, and the weights have hardly moved.
    rows = X.reshape(24, 4)
    logits = (rows - rows[LABELED].mean(0)) / rows[LABELED].std(0) @ START
    proba = np.asarray(fit.model.predict_proba(X))
    np.testing.assert_allclose(proba, scipy.special.softmax(logits, 1), atol=0.01)
    assert abs(proba - scipy.special.softmax(logits, 1)).max() > 1e-4
    own = jax.jit(lambda model: call_trained(library, model.module))(fit.model)
    np.testing.assert_allclose(scipy.special.softmax(own, 1), proba, atol=1e-5)

    ssljax.save(tmp_path / "model", fit.model)
    loaded = ssljax.load(tmp_path / "model", module=MODULES[library]())
    np.testing.assert_array_equal(loaded.predict_proba(X), proba)


@pytest.mark.parametrize("library", MODULES)
def test_a_module_goes_into_a_grid(library):
    learner = Gradient.from_module(MODULES[library]())
    assert ssljax.grid(learner, {"learning_rate": [0.5, 1]})[1].learning_rate == 1
    with pytest.raises(ValueError, match="no setting") as error:
        ssljax.grid(learner, {"rate": [0.5, 1]})
    assert "start" not in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("library", MODULES)
def test_a_module_meets_the_contract(library):
    check_learner(
        Gradient.from_module(MODULES[library](), batch_size=4, max_steps=20), DATA
    )


def test_a_function_builds_new_weights_from_each_key_and_an_instance_keeps_its_own():
    def build(key):
        return eqx.nn.Linear(4, 2, key=key)

    def first_weights(learner):
        data, keys = (
            Data.from_labels(X.reshape(24, 4), Y),
            jax.random.split(jax.random.key(0)),
        )
        begin = jax.vmap(lambda key: learner._untrained(data, key).params["weight"])
        return np.asarray(jax.jit(begin)(keys))

    assert np.ptp(first_weights(Gradient.from_module(build)), axis=0).all()
    module = build(jax.random.key(5))
    assert (first_weights(Gradient.from_module(module)) == module.weight).all()


def test_linen_starts_from_given_variables_and_reads_its_mode_from_an_attribute():
    module = linen.Dropout(1.0, deterministic=True)
    learner = Gradient.from_module(module, variables={"params": {"unused": START}})
    assert learner.start[0]["unused"] is START
    for training in False, True:
        rows, _ = learner.apply(
            *learner.start, X, key=jax.random.key(0), training=training
        )
        assert np.any(rows) != training


class Recurrent(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        def step(module, carry, row):
            return carry, linen.Dropout(0.5, deterministic=not train)(row)

        streams = {"params": False, "dropout": True}
        _, rows = linen.scan(step, split_rngs=streams)(self, None, x)
        return self.param("scale", lambda _: 1.0) * rows


def test_dropout_inside_a_linen_scan_differs_between_its_steps():
    learner, key = Gradient.from_module(Recurrent()), jax.random.key(0)
    x = np.ones((2, 64), "float32")
    rows, _ = learner.apply(*learner.init(key, x), x, key=key, training=True)
    assert (rows[0] != rows[1]).any()


class Sowing(linen.Module):
    @linen.compact
    def __call__(self, x):
        self.sow("notes", "mean", x.mean())
        count = self.variable("counts", "calls", lambda: 0)
        if self.is_mutable_collection("counts") and not self.is_initializing():
            count.value += 1
        return linen.Dense(2)(x.reshape(len(x), 4))


def test_what_linen_sows_is_not_carried_along():
    fit = Gradient.from_module(Sowing(), max_steps=3).fit(DATA)
    assert fit.model.state == {"counts": {"calls": 3}}


@pytest.mark.parametrize(
    "module",
    [
        linen.Dense(2, False, None, jnp.bfloat16, kernel_init=linen.initializers.ones),
        lambda key: jax.tree.map(
            lambda a: jnp.ones_like(a, jnp.bfloat16),
            eqx.nn.Linear(4, 2, False, key=key),
        ),
    ],
    ids=["linen", "equinox"],
)
def test_small_updates_reach_new_weights_of_half_precision(module):
    learner = Gradient.from_module(module, learning_rate=1e-3, max_steps=1)
    fit = jax.jit(learner.train)(
        Data.from_labels(X.reshape(24, 4), Y), jax.random.key(0)
    )
    (weights,) = jax.tree.leaves(fit.model.params)
    np.testing.assert_allclose(abs(np.asarray(weights, float) - 1), 1e-3, rtol=0.01)


def init_tokens(key, x):
    assert (x["tokens"].shape, x["tokens"].dtype, x["scale"].dtype) == (
        (1, 2),
        "int32",
        "float16",
    )
    return jnp.zeros((3, 2))


def apply_tokens(table, x):
    return table[x["tokens"] - 2**24].sum(1) * x["scale"][:, None]


def test_running_statistics_that_lag_behind_are_refused():
    def apply(weights, mean, x, *, key, training):
        own = x.mean(0) if training else mean
        return (x - own) @ weights, 0.99 * mean + 0.01 * own

    learner = Gradient(None, apply, start=(0 * START, np.zeros(4)), stateful=True)
    with pytest.raises(ValueError, match="running statistics of batch normalization"):
        learner.fit(Data.from_labels(100 + X.reshape(24, 4), Y))


def test_tokens_reach_the_network_whole_inside_every_wrapper():
    x = {"tokens": 2**24 + np.c_[Y, np.full(24, 2)], "scale": np.ones(24, "float16")}
    base = Gradient(init_tokens, apply_tokens, learning_rate=0.3, max_steps=5)
    estimator = ssljax.shift.DomainClassifier(
        ssljax.NaiveBayes(), folds=1, calibrate=False
    )
    weighted = ssljax.ImportanceWeighted(base, estimator=estimator, transform=None)
    learner = ssljax.SelfTraining(
        ssljax.EM(weighted, max_steps=0, textbook=True), max_steps=0, textbook=True
    )
    data = Data.from_arrays(x, Y, labeled=LABELED)
    assert learner.fit(data).model.predict(x).tolist() == Y.tolist()
    with pytest.raises(ValueError, match="TriTraining needs a matrix"):
        ssljax.TriTraining(base, textbook=True).fit(data)


def init_recorder(key, x):
    return START, {"largest": -99.0, "rows": 0, "draw": 0.0, "repeats": 0}


def apply_recorder(weights, state, x, *, key, training):
    assert (key is not None) == training
    if training:
        draw = jax.random.uniform(key)
        state = {
            "largest": jnp.maximum(state["largest"], x.max()),
            "rows": state["rows"] + len(x),
            "draw": draw,
            "repeats": state["repeats"] + (draw == state["draw"]),
        }
    return x.reshape(len(x), 4) @ weights, state


def test_training_batches_hold_only_labeled_rows_and_state_passes_through_em():
    x = X.copy()
    x[0] = 1000
    data = Data.from_arrays(x, Y, labeled=LABELED, weight=np.arange(24) > 0)
    base = Gradient(
        init_recorder, apply_recorder, stateful=True, batch_size=4, max_steps=2
    )
    state = (
        ssljax.EM(base, unlabeled_weight=0, max_steps=1, tol=0, textbook=True)
        .fit(data)
        .model.state
    )
    assert state["largest"] == X[1:10].max() < X[10:].max()
    assert (state["rows"], state["repeats"]) == (2 * 2 * 12, 0)


def test_one_batch_skips_unlabeled_rows_and_prediction_goes_in_chunks():
    sizes = set()

    def apply(weights, x):
        sizes.add(len(x))
        return x @ weights

    x, y = random.normal(size=(2 * CHUNK + 3, 4)), np.arange(2 * CHUNK + 3) % 2
    learner = Gradient(None, apply, start=START, optimizer=optax.sgd(1.0), max_steps=1)
    labeled = np.arange(len(y)) % 99 == 1
    learner.fit(Data.from_labels(x, y, labeled=labeled))
    assert sizes == {4, 8, len(x)}  # A plain function of a matrix predicts all at once.
    sizes.clear()
    fit = learner.fit(Data.from_arrays(x, y, labeled=labeled))
    assert sizes == {4, 8, CHUNK}  # The check of independence, 6 labels, and a chunk.
    residuals = scipy.special.softmax(x @ START, 1) - np.eye(2)[y]
    expected = START - x[1::99].T @ residuals[1::99] / 6
    np.testing.assert_allclose(fit.model.params, expected, atol=1e-5)
    proba = scipy.special.softmax(x @ expected, 1)
    np.testing.assert_allclose(fit.targets[2::99], proba[2::99], atol=1e-5)
    np.testing.assert_allclose(fit.targets[-3:], proba[-3:], atol=1e-5)


def centered(weights, x):
    return (x - x.mean(0)).reshape(len(x), 4) @ weights


def test_a_prediction_that_depends_on_its_batch_is_refused():
    stateful = Gradient(
        None, lambda w, s, x, **_: (centered(w, x), s), start=(START, {}), stateful=True
    )
    plain = Gradient(None, centered, start=0 * START)
    for learner in stateful, plain, ssljax.EM(plain, textbook=True), ssljax.VAT(plain):
        with pytest.raises(ValueError, match="depends on the other rows"):
            learner.fit(Data.from_labels(X.reshape(24, 4), Y))


def test_a_plain_function_over_a_graph_of_the_rows_gets_them_all():
    x, y = random.normal(size=(CHUNK + 9, 4)), np.arange(CHUNK + 9) % 2
    mix = np.eye(len(x)) - 1 / len(x)
    learner = Gradient(
        lambda *_: START,
        lambda w, x: mix @ x @ w,
        optimizer=optax.sgd(1.0),
        max_steps=1,
    )
    fit = learner.fit(Data.from_labels(x, y, labeled=np.arange(len(y)) < 6))
    residuals = scipy.special.softmax(mix @ x @ START, 1) - np.eye(2)[y]
    expected = START - (mix @ x)[:6].T @ residuals[:6] / 6
    proba = scipy.special.softmax(mix @ x @ expected, 1)
    np.testing.assert_allclose(fit.model.predict_proba(x), proba, atol=1e-5)


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_module_with_other_arrays_than_the_saved_is_refused(has_bias, tmp_path):
    saved, other = (
        eqx.nn.Linear(4, 2, bias, key=jax.random.key(0))
        for bias in (has_bias, not has_bias)
    )
    data = Data.from_labels(X.reshape(24, 4), Y)
    model = Gradient.from_module(saved)._untrained(data, jax.random.key(0))
    ssljax.save(tmp_path / "model", model)
    with pytest.raises(ValueError, match=r"differ in \['bias'\]"):
        ssljax.load(tmp_path / "model", module=other)


def test_a_state_in_the_users_own_containers_is_rebuilt_by_init(tmp_path):
    def init(key, x):
        return START, optax.TraceState(jnp.zeros(x.shape[1:]))

    def apply(weights, state, x, **_):
        return (x - state.trace).reshape(len(x), 4) @ weights, state

    model = Gradient(init, apply, stateful=True)._network(
        DATA, START, optax.TraceState(X[0])
    )
    ssljax.save(tmp_path / "model", model.replace(input_encoder=DATA.encoder))
    loaded = ssljax.load(tmp_path / "model", init=init, apply=apply)
    chex.assert_trees_all_equal(loaded.state, model.state)
    with pytest.raises(ValueError, match="do not fit its code"):
        ssljax.load(tmp_path / "model", init=init, apply=apply_recorder_of_five)


def apply_recorder_of_five(weights, state, x, **_):
    return x.reshape(len(x), 5) @ weights, state


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Gradient.from_module(Linen), TypeError, "must be an instance"),
        (lambda: Gradient.from_module(lambda key: 3), TypeError, "must be an instance"),
        (
            lambda: Gradient.from_module(NNX(0), variables={}),
            TypeError,
            "for Flax Linen",
        ),
        (
            lambda: Gradient.from_module(Linen(), variables={"a": 1}),
            ValueError,
            "params",
        ),
        (lambda: Gradient.from_module(MODULES["equinox"]()[0]), ValueError, "no state"),
        (lambda: Gradient(None, apply_tokens), TypeError, "init must be a function"),
        (
            lambda: Gradient(None, jnp.dot, start=START, stateful=True),
            TypeError,
            "pair",
        ),
        (
            lambda: Gradient(init_recorder, lambda *a, **k: X, stateful=True),
            TypeError,
            r"the pair \(logits, state\)",
        ),
    ],
)
def test_bad_networks(build, error, message):
    with pytest.raises(error, match=message):
        build().fit(DATA)
