"""A network's own loop, validation, callbacks, longer runs, and rows on disk."""

import functools
import pickle
import runpy
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from scipy.special import softmax

import ssljax
from ssljax import Data, FixMatch, Gradient, Status
from ssljax.neural import LabelsOnly, Loss, NetworkLearner, Noise
from ssljax.testing import check_learner

random = np.random.default_rng(0)
Y = np.arange(2000) % 2
X = (random.normal(size=(2000, 3)) + 2 * Y[:, None] - 1).astype("float32")
LABELED = np.arange(2000) < 8
DATA = Data.from_arrays(X, Y, labeled=LABELED)
START = random.normal(size=(3, 2)).astype("float32")
KEY, HELD_OUT = jax.random.key(1), (X[-50:] + 0.5, Y[-50:])


def linear(weights, x):
    return x @ weights


BASE = Gradient(
    None, linear, start=START, optimizer=optax.sgd, learning_rate=0.2, batch_size=4
)
LOOP = {"updates": 12, "unlabeled_batch_size": 8}
LEARNER = FixMatch(BASE, Noise(0.3), threshold=0.7, ramp=0, **LOOP)


class Counted:
    def __init__(self, row=X.__getitem__):
        self.row, self.reads = row, []

    def __len__(self):
        return len(X)

    def __getitem__(self, number):
        self.reads.append(number)
        return self.row(number)


def steps(trainer, count, *batches, state=None):
    state = trainer.init(KEY) if state is None else state
    for _ in range(count):
        state, _ = trainer.step(state, *batches)
    return state


def test_a_loop_by_hand_gives_the_model_of_fit_also_through_orbax(tmp_path):
    import orbax.checkpoint as ocp

    trainer = LEARNER.trainer(DATA)
    with ocp.StandardCheckpointer() as store:
        store.save(tmp_path / "state", steps(trainer, 5))
        store.wait_until_finished()
        state = store.restore(tmp_path / "state", trainer.init(jax.random.key(9)))
    model = trainer.model(steps(trainer, 7, state=state))
    np.testing.assert_allclose(
        model.params, LEARNER.fit(DATA, key=KEY).model.params, 1e-5
    )


@pytest.mark.parametrize(
    "learner",
    [BASE, BASE.replace(batch_size=None), LabelsOnly(BASE, average_decay=0)],
    ids=["passes", "all at once", "LabelsOnly"],
)
def test_a_step_on_a_given_batch_descends_its_loss(learner):
    trainer, x, y = learner.trainer(DATA), X[20:25], Y[20:25]
    expected = START - 0.2 * x.T @ (softmax(x @ START, 1) - np.eye(2)[y]) / 5
    for labels in y, np.eye(2)[y]:
        model = trainer.model(steps(trainer, 1, (x, labels)))
        np.testing.assert_allclose(model.params, expected, atol=1e-5)


def test_bad_batches_are_named_or_fail_the_state():
    trainer, x, y = LEARNER.trainer(DATA), X[:4], Y[:4]
    state = trainer.init()
    for batches, message in [
        (((x, y),), "unlabeled_x"),
        (((x, y + 1), x), "from 0 to 1"),
        (((x, y[:3]), x), "as 4 integers"),
        (((x, y), x[:, :2]), "unlabeled_x holds float32.n, 2."),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            trainer.step(state, *batches)
    failed, _ = jax.jit(trainer.step)(state, (x, y + 1), x)
    assert failed.status == Status.NONFINITE


def test_validation_keeps_the_best_model_and_the_callback_gets_plain_numbers():
    calls = {}
    fit = LEARNER.fit(DATA, validation=HELD_OUT, callback=calls.__setitem__, every=5)
    assert [*calls] == [5, 10, 12]
    assert {type(value) for value in calls[5].values()} == {float}
    assert calls[12]["objective"] == pytest.approx(fit.history["objective"][11:].mean())

    # With the labels swapped, each update is for the worse.
    x, y = HELD_OUT[0], 1 - HELD_OUT[1]
    calls, first = {}, LEARNER.fit(DATA, until=2).model
    fit = LEARNER.fit(
        DATA, validation=(x, y), patience=2, callback=calls.__setitem__, every=2
    )
    assert ([*calls], fit.num_steps, fit.status) == ([2, 4, 6], 2, Status.CONVERGED)
    np.testing.assert_allclose(fit.model.params, first.params, 1e-5)
    np.testing.assert_allclose(fit.targets[8:], first.predict_proba(X[8:]), atol=1e-5)
    assert calls[2]["validation_accuracy"] == pytest.approx(
        np.mean(first.predict(x) == y)
    )
    assert fit.history["validation_loss"][6] == calls[6]["validation_loss"]


def test_gradient_can_be_watched_too(tmp_path):
    learner, calls = BASE.replace(max_steps=4), {}
    fit = learner.fit(DATA, callback=calls.__setitem__)
    assert [*calls] == [1, 2, 3, 4]
    np.testing.assert_allclose(fit.model.params, learner.fit(DATA).model.params, 1e-5)
    options = {"validation": HELD_OUT, "checkpoint": tmp_path / "run.zip"}
    for until in 1, 2, 4:
        fit = learner.fit(DATA, until=until, **options)
    chex.assert_trees_all_equal(fit, learner.fit(DATA, validation=HELD_OUT))


def test_a_finished_run_goes_on_when_updates_is_raised(tmp_path):
    path, calls = tmp_path / "run.zip", {}
    LEARNER.replace(updates=9).fit(DATA, checkpoint=path, until=1)
    LEARNER.replace(updates=10).fit(DATA, checkpoint=path, until=10)
    fit = LEARNER.fit(DATA, checkpoint=path, callback=calls.__setitem__)
    assert [*calls] == [11, 12]
    chex.assert_trees_all_close(fit, LEARNER.fit(DATA), atol=1e-6)
    with pytest.raises(ValueError, match="longer, but not shorter"):
        LEARNER.replace(updates=11).fit(DATA, checkpoint=path)


def test_errors_leave_the_checkpoint_whole(tmp_path):
    def fail(update, metrics):
        if update == 4:
            raise KeyError("full")

    options = {"checkpoint": tmp_path / "run.zip", "validation": HELD_OUT, "every": 2}
    with pytest.raises(KeyError, match="callback raised this after update 4"):
        LEARNER.fit(DATA, callback=fail, **options)
    with pytest.raises(ValueError, match="holds 2, which is none of the classes"):
        LEARNER.fit(DATA, **options | {"validation": (X[:3], [0, 1, 2])})
    resumed = LEARNER.fit(DATA, **options)
    chex.assert_trees_all_equal(
        resumed, LEARNER.fit(DATA, **options | {"checkpoint": None})
    )


def test_a_source_is_read_only_where_batches_are_drawn():
    source, expected = Counted(), LEARNER.fit(DATA, key=KEY)
    data = Data.from_source(source, Y, labeled=LABELED)
    fit = LEARNER.fit(data, key=KEY)
    assert len(source.reads) < 12 * 12 + 300
    np.testing.assert_allclose(fit.model.params, expected.model.params, 1e-5)
    np.testing.assert_allclose(fit.targets, expected.targets, atol=1e-5)
    assert (fit.targets.argmax(1) == fit.model.predict(data.x))[8:].all()
    trainer = LEARNER.trainer(data)
    by_hand = trainer.model(steps(trainer, 12))
    np.testing.assert_allclose(by_hand.params, expected.model.params, 1e-5)

    source.reads.clear()
    BASE.replace(max_steps=4).fit(data)
    assert source.reads == [*range(8)]
    assert type(pickle.loads(pickle.dumps(fit.targets))) is np.ndarray
    learners = ssljax.grid(LEARNER, {"threshold": [0.6, 0.7]})
    kept = ssljax.sweep(learners, data, key=KEY, keep=lambda fit: fit.targets[20])
    np.testing.assert_allclose(kept[1], expected.targets[20], atol=1e-5)
    from_source = LEARNER.fit(DATA, validation=(data.take(slice(50)).x, Y[:50]))
    assert from_source.history["validation_accuracy"][-1] > 0.5


def test_a_row_of_another_shape_is_named_and_the_run_can_go_on(tmp_path):
    source, path = Counted(), tmp_path / "run.zip"
    data = Data.from_source(source, Y, labeled=LABELED)
    whole = LEARNER.fit(data, callback=lambda *_: None, every=3)
    bad = source.reads[-1]
    source.row = lambda number: X[number, : 2 if number == bad else 3]
    with pytest.raises(ValueError, match=rf"source\[{bad}\] holds shape \(2,\), but"):
        LEARNER.fit(data, checkpoint=path, callback=lambda *_: None, every=3)
    source.row = X.__getitem__
    assert LEARNER.fit(data, checkpoint=path, until=1).num_steps == 9
    assert (LEARNER.fit(data, checkpoint=path).model.params == whole.model.params).all()


@pytest.mark.parametrize("way", ["mesh", "sparse"])
def test_other_sources_give_the_same_network(way):
    if way == "mesh":
        mesh = jax.make_mesh((4,), ("rows",))
        data = Data.from_source(Counted(), Y, labeled=LABELED).shard(mesh)
    else:
        data = Data.from_source(scipy.sparse.csr_array(X), Y, labeled=LABELED)
    expected = LEARNER.fit(DATA).model.params
    np.testing.assert_allclose(LEARNER.fit(data).model.params, expected, 1e-4)


class Shrinking(NetworkLearner):
    strength: float = ssljax.core.real(1.0, above=0)

    def initial_state(self, network, data, key):
        return 0

    def unlabeled_loss(self, batch, state):
        gaps = batch.predict(2 * batch.rows) - batch.teacher(batch.rows)
        losses = self.strength * (gaps**2).sum(1)
        return Loss(losses, state + 1, {"before": state})


def test_a_method_of_ones_own_is_one_loss_and_a_state():
    trainer = Shrinking(BASE, strength=0.5, ramp=0, average_decay=0).trainer(DATA)
    x, y, rows = X[:4], Y[:4], X[4:9]
    state, metrics = trainer.step(trainer.init(), (x, y), rows)
    slope = x.T @ (softmax(x @ START, 1) - np.eye(2)[y]) / 4
    slope += 2 * rows.T @ (rows @ START) / 5
    np.testing.assert_allclose(trainer.model(state).params, START - 0.2 * slope, 1e-4)
    assert (metrics["before"], trainer.step(state, (x, y), rows)[1]["before"]) == (0, 1)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda logits: logits, "scalar or one loss for each row"),
        (lambda logits: (logits.sum(), 1), "got tuple.*neural.Loss"),
        (lambda logits: Loss(logits.sum(), logits), "initial_state gave None"),
    ],
)
def test_a_wrong_result_of_a_method_is_named(result, message):
    class Wrong(NetworkLearner):
        def unlabeled_loss(self, batch, state):
            return result(batch.logits)

    with pytest.raises(TypeError, match=message):
        jax.eval_shape(Wrong.train, Wrong(BASE), DATA, KEY)


EXAMPLE = Path(__file__).parents[2] / "examples" / "free_match.py"


@functools.cache
def free_match():
    return runpy.run_path(str(EXAMPLE))["FreeMatch"](BASE, Noise(0.3), **LOOP)


@pytest.mark.slow
def test_the_example_meets_the_whole_contract():
    check_learner(free_match(), DATA.take(slice(40)))


def test_the_example_sweeps_shards_and_resumes(tmp_path):
    learner, path = free_match(), tmp_path / "run.zip"
    sharded = DATA.shard(jax.make_mesh((4,), ("rows",)))
    learner.fit(sharded, checkpoint=path, until=5)
    resumed = learner.fit(sharded, checkpoint=path)
    fits = ssljax.sweep(ssljax.grid(learner, {"momentum": [0.5, 0.99]}), DATA)
    np.testing.assert_allclose(fits.model.params[1], resumed.model.params, 1e-4)
    assert fits.history["threshold"][0, -1] > resumed.history["threshold"][-1] + 0.1
