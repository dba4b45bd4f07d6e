"""Learners, models and fits survive `pickle` and `copy`."""

import copy
import inspect
import pickle
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import ssljax
from ssljax import objectives, shift
from ssljax._base.settings import Settings
from ssljax.neural import Noise
from ssljax.neural.teaching import Teaching
from ssljax.neural.training import NetworkLearner

KEPT = sorted((Path(__file__).parent / "saving").glob("format*/*.npz"))
COPIERS = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def init(key, x):
    return np.array([[0.0, 200], [200, 0]])  # The right class underflows.


def apply(w, x):
    return x @ w


def uniform(params, *rest, **mode):
    logits = np.zeros((2, 3), np.float32)
    return (logits, rest[0]) if mode else logits


def defaults():
    given = {"base": ssljax.NaiveBayes(), "init": init, "apply": apply, "augment": None}
    for kind in [getattr(m, name) for m in (ssljax, shift) for name in m.__all__]:
        is_settings = inspect.isclass(kind) and issubclass(kind, Settings)
        if not is_settings or inspect.isabstract(kind):
            continue
        parameters = inspect.signature(kind).parameters.values()
        required = [p.name for p in parameters if p.default is p.empty]
        if set(required) <= set(given):
            if issubclass(kind, NetworkLearner):
                own = {"augment": Noise()} if issubclass(kind, Teaching) else {}
                yield kind(ssljax.Gradient(init, apply), **own)
                continue
            yield kind(*map(given.get, required))


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_of_any_learner_runs_the_same_program(copier):
    learners = [*defaults(), ssljax.ModifiedYarowsky(objectives.neg_log)]
    assert len(learners) > 25
    for learner in learners:
        assert jax.tree.flatten(copier(learner)) == jax.tree.flatten(learner)


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_of_any_model_is_equal(copier):
    for path in KEPT:
        model = ssljax.load(path, apply=uniform)
        chex.assert_trees_all_equal(copier(model), model)


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copied_gradient_keeps_its_loss(copier):
    data = ssljax.Data.from_labels(np.eye(2), ["a", "b"])
    fit = copier(copier(ssljax.Gradient(init, apply, max_steps=1)).fit(data))
    assert fit.history["objective"][0] == 200
