"""What `fit` goes by, and what the rows can carry."""

import dataclasses
import inspect
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssljax
from ssljax import Data
from ssljax._runtime import effort
from ssljax.core import Abilities, Learner, abilities_of, fitting, pytree

random = np.random.default_rng(0)
Y = np.arange(30) % 2
X = random.poisson(np.where(np.arange(8) % 2 == Y[:, None], 3.0, 0.5))
DATA = Data.from_labels(X, Y, labeled=np.arange(30) < 6)
BAYES = ssljax.NaiveBayes()


def pasted(cls, monkeypatch):
    """The class, from a copy of its file that runs as a user's module."""
    module = types.ModuleType(f"my_{cls.__name__}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(inspect.getsource(inspect.getmodule(cls)), vars(module))
    return getattr(module, cls.__name__)


def test_a_pasted_copy_of_a_learner_runs_the_same_programs(monkeypatch):
    copy = pasted(ssljax.EM, monkeypatch)(pasted(ssljax.NaiveBayes, monkeypatch)())
    programs_run = []

    def record(learner, data, *arguments):
        is_quick = fitting.fit_work(learner, data) <= effort.SMALL
        traced = jax.make_jaxpr(fitting.checked_fit)(learner, data, *arguments)
        programs_run.append((data.num_rows, is_quick, str(traced.in_avals)))
        programs_run.append([equation.primitive for equation in traced.eqns])
        return compiled(learner, data, *arguments)

    compiled = fitting.compiled_fit
    monkeypatch.setattr(fitting, "compiled_fit", record)
    ours, theirs = (
        em.replace(textbook=True).fit(DATA) for em in (ssljax.EM(BAYES), copy)
    )
    assert programs_run[:2] == programs_run[2:]
    assert programs_run[0][:2] == (64, True)
    np.testing.assert_array_equal(ours.targets, theirs.targets)


def test_a_new_train_loses_the_shortcuts_until_it_declares_them():
    @pytree
    class Changed(ssljax.NaiveBayes):
        def train(self, data, key):
            return super().train(data, key)

    @pytree
    class Declared(Changed):
        abilities = Abilities(may_pad=True)

    assert not abilities_of(ssljax.EM(Changed(), textbook=True)).may_pad
    assert abilities_of(ssljax.EM(Changed(), textbook=True)).can_shard
    assert abilities_of(ssljax.EM(Declared(), textbook=True)).may_pad


def test_an_ability_outside_the_record_is_refused():
    with pytest.raises(TypeError, match=r"Abilities\(can_shard=True\)"):

        class Old(Learner):
            can_shard = True


@pytree
class Voted(Data):
    ballots: jax.Array = dataclasses.field(kw_only=True)


@pytree
class Majority(Learner):
    """Fits its base to the majority of each row's votes."""

    base: Learner
    abilities = Abilities(may_pad=True, can_shard=True)

    def train(self, data, key):
        majority = jax.nn.one_hot(data.ballots.sum(1) // 2, 2)
        return self.base.train(data.replace(targets=majority), key)


def test_further_fields_of_the_rows_are_selected_padded_and_sharded_with_them():
    votes = jnp.asarray(np.c_[Y, Y, 1 - Y])
    data = Voted(**vars(DATA), ballots=votes).take(np.arange(3, 30))
    expected = BAYES.fit(Data.from_labels(X[3:], Y[3:])).model.predict_proba(X)
    for rows in data, data.shard(jax.make_mesh((4,), ("rows",))):
        model = Majority(BAYES).fit(rows).model
        np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)
