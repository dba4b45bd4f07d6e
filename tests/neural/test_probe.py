"""Networks that are refused before training, and like ones that must not be."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen
from hypothesis import given, settings
from hypothesis import strategies as st

from ssljax import CORAL, Data, FixMatch, Gradient
from ssljax.neural import Noise

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

random = np.random.default_rng(0)
Y = np.arange(40) % 2
X = (random.normal(size=(40, 2)) + 6 * Y[:, None] - 3).astype("float32")
DATA = Data.from_labels(X, Y, labeled=np.arange(40) < 20)
GRAPH = np.eye(40, dtype="float32") + np.eye(40, k=2, dtype="float32")


def unit(x, axis):
    return x / jnp.linalg.norm(x, axis=axis, keepdims=True)


# Each takes the rows and the weights.
SOUND = {
    "tiny rows": lambda x, w: 1e-8 * x @ w,
    "log_softmax": lambda x, w: jax.nn.log_softmax(x @ w),
    "soft cap": lambda x, w: 30 * jnp.tanh(x @ w / 30),
    "scaled cosine": lambda x, w: 8 * unit(x, 1) @ unit(w, 0),
    "kernels": lambda x, w: jnp.exp(-((x - w[0]) ** 2)) @ w,
    "less the batch's largest": lambda x, w: x @ w - (x @ w).max(),
}
BOUNDED = {
    "tanh": lambda x, w: jnp.tanh(x @ w),
    "cosine": lambda x, w: unit(x, 1) @ unit(w, 0),
    "two softmaxes": lambda x, w: jax.nn.log_softmax(jax.nn.softmax(x @ w)),
}
BY_BATCH = {
    "centered": lambda x, w: 50 + (x - x.mean(0)) @ w,
    "NaN on copies": lambda x, w: x / x.std(0) @ w,
    "fixed dropout": lambda x, w: x * jnp.eye(len(x), 2) @ w,
    "softmax over rows": lambda x, w: jax.nn.log_softmax(x @ w, 0),
    "running mean": lambda x, w: x.cumsum(0) / jnp.arange(1, len(x) + 1)[:, None] @ w,
    "by the batch's size": lambda x, w: x @ w / len(x),
}


def any_of(networks):
    """One program for them all. A last column of the rows says which is meant."""

    def apply(w, x):
        return jax.lax.switch(x[0, 2].astype(int), [*networks.values()], x[:, :2], w)

    return Gradient(None, apply, start=0.1 * np.eye(2) + 0.01, max_steps=3)


ANY_SOUND, ANY_FAULTY = any_of(SOUND), any_of(BOUNDED | BY_BATCH)


def marked(networks, name):
    return np.c_[X, np.full(len(X), list(networks).index(name))]


@pytest.mark.parametrize("name", BOUNDED | BY_BATCH)
def test_bounded_outputs_and_predictions_by_batch_are_refused(name):
    message = "must return logits" if name in BOUNDED else "other rows of its batch"
    with pytest.raises(ValueError, match=message):
        ANY_FAULTY.fit(DATA.replace(x=marked(BOUNDED | BY_BATCH, name)))


@pytest.mark.parametrize("name", SOUND)
@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(rows=st.lists(st.integers(0, 39), min_size=3, max_size=3))
def test_a_network_that_is_taken_predicts_alike_in_any_batch(name, rows):
    x = marked(SOUND, name)
    fit = ANY_SOUND.fit(DATA.replace(x=x))
    apart, together = fit.model.predict_proba(x[rows]), fit.model.predict_proba(x)
    np.testing.assert_allclose(apart, np.asarray(together)[rows], atol=1e-5)


class Softmax(nnx.Module):
    def __init__(self):
        self.layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return jax.nn.softmax(self.layer(x))


class AlwaysDrops(eqx.Module):
    weights: jax.Array

    def __call__(self, x, *, key):
        return eqx.nn.Dropout(0.5)(x, key=key) @ self.weights


def plain(apply):
    return Gradient(None, apply, start=np.eye(2))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (
            FixMatch(Gradient.from_module(Softmax()), Noise(0.1), updates=200),
            "must return logits",
        ),
        (
            Gradient.from_module(linen.Sequential([linen.Dense(2), linen.sigmoid])),
            "must return logits",
        ),
        (plain(lambda w, x: jax.nn.softmax(GRAPH @ x @ w)), "must return logits"),
        (plain(lambda w, x: (x - x.mean(0)) @ w), "other rows"),
        (Gradient.from_module(AlwaysDrops(jnp.eye(2))), "other rows"),
        (plain(lambda w, x: jax.lax.stop_gradient(x @ w)), "No gradient.*logits"),
        (plain(lambda w, x: jnp.round(x @ w)), "No gradient.*logits"),
        (CORAL(plain(lambda w, x: (x @ w, x))), "No gradient.*features"),
    ],
)
def test_refusals_name_their_cause(learner, message):
    with pytest.raises(ValueError, match=message):
        learner.fit(DATA)
