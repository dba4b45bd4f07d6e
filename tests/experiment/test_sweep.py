import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse

from ssljax import EM, S3VM, Data, Gradient, NaiveBayes, Status, grid, sweep
from ssljax.core import pytree
from ssljax.experiment import lanes

X = scipy.sparse.csr_array(np.random.default_rng(0).poisson(1.0, (12, 5)))
DATA = Data.from_labels(X, np.arange(12) % 2, labeled=np.arange(12) < 4)
LEARNER = EM(NaiveBayes(), max_steps=3, textbook=True)
ALPHAS = [0.1, 1.0, 3.0]


def test_grid_varies_the_last_key_fastest():
    learners = grid(LEARNER, {"unlabeled_weight": [0, 1], "base.alpha": [1, 2, 3]})
    assert learners.unlabeled_weight.tolist() == [0, 0, 0, 1, 1, 1]
    assert learners.base.alpha.tolist() == [1, 2, 3, 1, 2, 3]
    assert learners.base.prior_alpha.tolist() == [0] * 6


@pytest.mark.parametrize(
    ("learner", "name", "values"),
    [
        (S3VM(), "l2", [1, 3]),
        (S3VM(), "class_proportions", [[0.5, 0.5], [0.25, 0.75]]),
        (S3VM(optimizer=optax.sgd, learning_rate=jnp.exp), "learning_rate", [1, 3]),
        (Gradient(jnp.add, jnp.add), "learning_rate", [0.01, 0.1]),
    ],
)
def test_grid_varies_a_setting_that_holds_no_number(learner, name, values):
    for lane, value in zip(grid(learner, {name: values}), values, strict=True):
        chex.assert_trees_all_close(lane, learner.replace(**{name: value}))


def test_grid_varies_nested_settings_that_are_none():
    settings = {"base.document_length": [5, 9], "class_proportions": [[0.5, 0.5]]}
    learners = grid(LEARNER, settings)
    assert learners.base.document_length.tolist() == [5, 9]
    assert learners.class_proportions.shape == (2, 2)


def test_grid_varies_vector_settings():
    shares = [[0.5, 0.5], [0.25, 0.75]]
    held = LEARNER.replace(class_proportions=shares[0])
    learners = grid(held, {"class_proportions": shares, "tol": [0, 1]})
    assert learners[2].class_proportions.tolist() == shares[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base.alhpa": [1]}, "no setting 'base.alhpa'.*'base.alpha'"),
        ({"alpha": [1]}, "no setting 'alpha'"),
        ({"max_steps": [1, 2]}, "'max_steps' is 3, which is static"),
        ({"class_proportions": ["labeled"]}, "'labeled', but grid varies only"),
        ({"class_proportions": [0.5, 0.5]}, "each of rank 1"),
        ({"base.document_length": [1, 0]}, "document_length must be finite and above"),
        ({"tol": [optax.constant_schedule(1)]}, "schedules in Python"),
        ({"base.alpha": [1, -1]}, "alpha must be finite and above 0, got -1"),
        ({"base.alpha": [1, None]}, "'base.alpha' hold None"),
        ({"base.alpha": []}, "one or more values"),
        ({"base.alpha": 1.0}, "one or more values"),
        ({}, "one or more paths"),
    ],
)
def test_grid_refuses_by_name(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        grid(LEARNER, settings)


@pytest.mark.parametrize(
    "run",
    [
        sweep,
        lambda learners, data: sweep(learners, data, batch_size=2),
        jax.jit(sweep),
        jax.vmap(EM.fit, (0, None)),
    ],
    ids=["default", "batches", "jit", "vmap"],
)
def test_each_lane_equals_its_own_fit(run):
    fits = run(grid(LEARNER, {"base.alpha": ALPHAS}), DATA)
    assert len(fits) == 3
    for fit, alpha in zip(fits, ALPHAS, strict=True):
        expected = LEARNER.replace(base=NaiveBayes(alpha)).fit(DATA)
        chex.assert_trees_all_close(fit, expected, rtol=1e-4, atol=1e-5)


def test_fits_side_by_side_keep_their_order(monkeypatch):
    learners = grid(LEARNER, {"base.alpha": [1, 2, 3, 4, 5, 6]})
    expected = sweep(learners, DATA, batch_size=1)
    monkeypatch.setattr(lanes, "_lane_work", lambda *_: 2**24)
    chex.assert_trees_all_close(sweep(learners, DATA), expected, rtol=1e-4, atol=1e-5)


def test_compiles_once_however_many_settings():
    traces = []

    @pytree
    class Counted(NaiveBayes):
        def train(self, data, key):
            traces.append("fit")
            return super().train(data, key)

    def keep(fit):
        traces.append("keep")
        return {"alpha": fit.model.alpha}

    for alphas in ([1, 2], [3, 4, 5, 6, 7]):
        kept = sweep(grid(Counted(), {"alpha": alphas}), DATA, keep=keep)
        assert kept["alpha"].tolist() == alphas
    assert traces == ["fit", "keep"]


def test_a_sweep_over_a_mesh_compiles_once_whatever_it_keeps():
    traces = []

    @pytree
    class Counted(NaiveBayes):
        def train(self, data, key):
            traces.append("fit")
            return super().train(data, key)

    def keep(fit):
        traces.append("keep")
        return fit.model.alpha

    for alphas, own in (
        ([1, 2], keep),
        ([3, 4, 5, 6, 7], keep),
        ([8], lambda f: keep(f)),
    ):
        learners, mesh = grid(Counted(), {"alpha": alphas}), jax.make_mesh((2,), ("a",))
        key = jax.random.key(alphas[0])
        assert sweep(learners, DATA, keep=own, key=key, mesh=mesh).tolist() == alphas
    assert traces == ["fit", "keep", "keep"]


def test_bad_data_raises_but_a_bad_lane_is_only_reported():
    learners = grid(LEARNER, {"base.alpha": ALPHAS})
    with pytest.raises(ValueError, match="x holds negative"):
        sweep(learners, DATA.replace(x=-X))
    spoiled = jax.tree.map(lambda leaf: leaf * jnp.array([-1, 1, 1]), learners)
    invalid = sweep(spoiled, DATA).status == Status.INVALID_INPUT
    assert invalid.tolist() == [True, False, False]
    with pytest.warns(RuntimeWarning, match=r"fits at \[0\] failed"):
        steps, status = sweep(spoiled, DATA, keep=lambda f: (f.num_steps, f.status))
    assert steps.argmin() > 0
    assert status[0] == Status.INVALID_INPUT
    with pytest.raises(TypeError, match="grid"):
        sweep(LEARNER, DATA)


@pytree
class Dice(NaiveBayes):
    """Its fit counts, as steps, a draw from its key and 1,000 times its setting."""

    def train(self, data, key):
        steps = jax.random.randint(key, (), 0, 1000) + 1000 * self.alpha.astype(int)
        return super().train(data, key).replace(num_steps=steps)


@pytest.mark.parametrize("way", ["in turn", "batched", "mesh", "traced", "no lanes"])
def test_several_keys_add_an_axis_of_seeds(way):
    keys, learners = (
        jax.random.split(jax.random.key(0), 3),
        grid(Dice(), {"alpha": [1, 2]}),
    )
    expected = np.add.outer(
        [1000, 2000], [jax.random.randint(k, (), 0, 1000) for k in keys]
    )
    options = {
        "batched": {"batch_size": 4},
        "mesh": {"mesh": jax.make_mesh((4,), ("lanes",))},
    }.get(way, {})
    if way == "no lanes":
        learners, expected = learners[1], expected[1]

    def run(keys):
        return sweep(learners, DATA, key=keys, keep=lambda f: f.num_steps, **options)

    assert (jax.jit(run) if way == "traced" else run)(
        keys
    ).tolist() == expected.tolist()


@pytest.mark.parametrize("way", ["in turn", "batched", "traced"])
def test_masks_add_a_last_axis_of_draws(way):
    data = Data.from_labels(X, np.arange(12) % 2)
    masks = np.arange(12) // 4 == np.arange(3)[:, None]
    learners = grid(NaiveBayes(), {"alpha": [1, 2]})
    keys = jax.random.split(jax.random.key(0), 4)

    def run(masks):
        size = 5 if way == "batched" else None
        return sweep(learners, data, key=keys, labeled=masks, batch_size=size)

    fits = (jax.jit(run) if way == "traced" else run)(masks)
    assert fits.status.shape == (2, 4, 3)
    expected = NaiveBayes(2).fit(data.with_labeled(masks[2]))
    np.testing.assert_allclose(fits.targets[1, 3, 2], expected.targets, atol=1e-6)


def test_a_mask_with_one_class_fails_alone_and_row_numbers_are_refused():
    masks = np.arange(12) < np.array([[1], [4]])
    status = sweep(NaiveBayes(), DATA, labeled=masks).status
    assert status.tolist() == [Status.INVALID_INPUT, Status.CONVERGED]
    with pytest.raises(ValueError, match=r"boolean mask for each draw, \[draws, 12\]"):
        sweep(NaiveBayes(), DATA, labeled=[[0, 1], [2, 3]])


def test_a_grid_holds_one_copy_of_a_networks_weights():
    start = jnp.ones((5, 2))
    network = Gradient(None, lambda w, x: x @ w, start=start, max_steps=3)
    learners = grid(EM(network, textbook=True), {"base.learning_rate": [0.1, 0.2]})
    assert {leaf.shape for leaf in jax.tree.leaves(learners)} == {(2,)}
    assert learners.base.start is learners[1].base.start is start

    learners = pickle.loads(
        pickle.dumps(
            grid(
                Gradient(None, linear, start=start, max_steps=3),
                {"learning_rate": [0.1, 0.2]},
            )
        )
    )
    expected = network.replace(learning_rate=0.2).fit(DATA).model.params
    for run in sweep, jax.vmap(Gradient.fit, (0, None)):
        found = run(learners.replace(progress=False), DATA).model.params
        np.testing.assert_allclose(found[1], expected, atol=1e-5)


def linear(weights, x):
    return x @ weights
