"""Each check of `check_learner` catches a learner that breaks it."""

import itertools

import jax
import jax.numpy as jnp
import pytest

import ssljax
from ssljax import NaiveBayes, SparseMatrix, Status
from ssljax.core import Abilities, pytree, static
from ssljax.testing import CHECKS, check_learner

MARK = object()
CALLS = itertools.count(1)


@pytree
class Broken(NaiveBayes):
    fault: str = static(default="")
    exempt: tuple = static(default=())
    mark: object = static(default=None)

    @property
    def abilities(self):
        return Abilities(ignores_units=self.fault == "units")

    @property
    def exempt_checks(self):
        return dict(self.exempt)

    def fit(self, data, *, key=None):
        traced = isinstance(data.weight, jax.core.Tracer)
        faulty = {
            "same_key": next(CALLS),
            "jit": traced,
            "vmap": traced,
            "sparse": isinstance(data.x, SparseMatrix),
            "zero_weight": data.num_rows % 2 + data.num_rows,
            "copies": self.mark is not MARK,
            "renamed_classes": isinstance(data.classes[0], str),
        }.get(self.fault, 0)
        if self.fault == "lone_row":
            sizes = data.targets.sum(0)
            data = data.replace(weight=data.weight * (data.targets @ sizes != 1))
        if self.fault == "units":
            return ssljax.KNN(1).fit(data)
        is_blinded = {
            "repeated_rows": data.num_rows > 48,
            "extreme_absent_row": self.fault == "extreme_absent_row"
            and data.x.max() > 1e10,
        }.get(self.fault)
        faulty = 1e15 if is_blinded else faulty
        fit = NaiveBayes(alpha=1.0 + 50 * faulty).fit(data, key=key)
        if self.fault == "unused_columns":
            return ssljax.KNN().fit(data.replace(x=data.x.todense()))
        if self.fault == "columns_by_name":
            return fit.replace(model=fit.model.replace(input_encoder=None))
        if self.fault == "probabilities":
            return fit.replace(targets=2 * fit.targets)
        if self.fault == "bad_lane":
            return fit.replace(status=jnp.int32(Status.CONVERGED))
        if self.fault == "no_unlabeled_rows" and data.labeled.all():
            return fit.replace(status=jnp.int32(Status.NONFINITE))
        return fit


@pytest.mark.parametrize("check", CHECKS)
def test_check_fails_for_its_fault_alone(check):
    check_learner(Broken(), checks=[check])
    with pytest.raises(AssertionError, match=f"fails the check '{check}'"):
        check_learner(Broken(fault=check, mark=MARK), checks=[check])


def test_an_exemption_needs_a_known_check_and_a_reason():
    check_learner(Broken(fault="jit", exempt=(("jit", "Because."),)), checks=["jit"])
    with pytest.raises(ValueError, match="no reason"):
        check_learner(Broken(exempt=(("jit", ""),)))
    with pytest.raises(ValueError, match="Unknown checks"):
        check_learner(Broken(exempt=(("jitt", "Because."),)))
