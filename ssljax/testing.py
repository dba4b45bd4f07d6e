"""`check_learner`: the contract that every learner meets."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._linalg import matrix
from ssljax.core import Data, Fit, Learner, Status, as_matrix
from ssljax.core.fit import has_failed
from ssljax.core.learner import check_base

__all__ = ["CHECKS", "check_learner"]


def check_learner(
    learner: Learner,
    data: Data | None = None,
    *,
    checks: Iterable[str] | None = None,
    atol: float = 1e-3,
) -> None:
    """Assert that a learner meets the contract of the library.

    `CHECKS` maps the name of each check to what it asserts. A learner lists the ones
    that cannot apply to it in `exempt_checks`, each with its reason.

    Args:
        learner: The learner to check.
        data: A small dense problem with labeled and unlabeled rows. By default, word
            counts in three classes.
        checks: The names of the checks to run; all by default.
        atol: How far two probabilities that should be equal may differ.

    Raises:
        AssertionError: Naming the first check that fails.
    """
    check_base("learner", learner)
    names = list(CHECKS if checks is None else checks)
    exempt = learner.exempt_checks
    if unknown := sorted({*names, *exempt} - set(CHECKS)):
        raise ValueError(f"Unknown checks {unknown}. The checks are {list(CHECKS)}.")
    if unexplained := [name for name, reason in exempt.items() if not reason.strip()]:
        raise ValueError(f"exempt_checks gives no reason for {unexplained}.")

    case = _Case(learner, _word_counts() if data is None else data, atol)
    if min(np.bincount(np.asarray(case.data.labeled), minlength=2)) < 2:
        raise ValueError("data needs at least two labeled and two unlabeled rows.")
    for name in names:
        if name not in exempt:
            try:
                _CHECKS[name](case)
            except AssertionError as error:
                raise AssertionError(
                    f"{learner!r} fails the check {name!r}: {CHECKS[name]}\n{error}"
                ) from error


def _word_counts() -> Data:
    random = np.random.default_rng(0)
    y = np.arange(48) % 3
    rates = np.where(np.arange(12) % 3 == y[:, None], 3.0, 0.3)
    # Uneven counts and weights leave no ties for rounding to break.
    x = random.poisson(rates) * random.uniform(0.8, 1.2, rates.shape)
    weight = random.uniform(0.5, 1.5, len(y))
    return Data.from_labels(x, y, labeled=np.arange(len(y)) < 15, weight=weight)


def _fit_and_predict(
    learner: Learner, data: Data, key: jax.Array, x: Any
) -> tuple[Fit[Any], jax.Array, jax.Array]:
    fit = learner.fit(data, key=key)
    return fit, fit.model.predict_proba(x), fit.model.predict_index(x)


@dataclasses.dataclass
class _Case:
    learner: Learner
    data: Data
    atol: float

    @property
    def key(self) -> jax.Array:
        return jax.random.key(1)

    @functools.cached_property
    def reference(self) -> Fit[Any]:
        return self.fit(self.data)

    def fit(self, data: Data) -> Fit[Any]:
        fit = self.learner.fit(data, key=self.key)
        assert not has_failed(fit.status), f"The fit failed: {fit}"
        return fit

    def outputs(self, fit: Fit[Any]) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(fit.targets), np.asarray(fit.model.predict_proba(self.data.x))

    def assert_close(self, actual: Any, expected: Any) -> None:
        chex.assert_trees_all_close(actual, expected, atol=self.atol, rtol=0)

    def fit_lanes(self, lanes: list[Data]) -> list[Any]:
        """Fit under `vmap`, with the settings, targets, weights and key all batched."""

        def lane(learner: Learner, targets: Any, weight: Any, key: Any) -> Any:
            data = self.data.replace(targets=targets, weight=weight)
            return _fit_and_predict(learner, data, key, self.data.x)

        inputs = [(self.learner, d.targets, d.weight, self.key) for d in lanes]
        results = jax.vmap(lane)(*jax.tree.map(lambda *a: jnp.stack(a), *inputs))
        results = jax.device_get(results)
        return [jax.tree.map(lambda a, i=i: a[i], results) for i in range(len(lanes))]

    def with_fewer_labels(self) -> Data:
        return self.data.with_labels(np.flatnonzero(self.data.labeled)[-1:], [None])


def _probabilities(case: _Case) -> None:
    """Probabilities are finite, nonnegative and sum to 1, and predict follows them."""
    model, data = case.reference.model, case.data
    targets, probabilities = case.outputs(case.reference)
    chex.assert_shape([targets, probabilities], data.targets.shape)
    assert (probabilities >= 0).all()
    assert (targets >= 0).all()
    case.assert_close(probabilities.sum(1), np.ones(data.num_rows))
    case.assert_close(targets.sum(1), 1.0 * targets.any(1))
    index = np.asarray(model.predict_index(data.x))
    case.assert_close(probabilities[np.arange(len(index)), index], probabilities.max(1))
    assert model.predict(data.x).tolist() == [data.classes[i] for i in index]


def _same_key(case: _Case) -> None:
    """The same key gives the same result."""
    again = case.fit(case.data)
    chex.assert_trees_all_close(
        case.outputs(again), case.outputs(case.reference), atol=1e-6
    )


def _jit(case: _Case) -> None:
    """A fit under jit equals the eager one."""
    fit, probabilities, _ = jax.jit(_fit_and_predict)(
        case.learner, case.data, case.key, case.data.x
    )
    case.assert_close((fit.targets, probabilities), case.outputs(case.reference))


def _vmap(case: _Case) -> None:
    """Each lane under vmap equals its own eager fit."""
    lanes = [case.data, case.with_fewer_labels()]
    for data, (fit, probabilities, _) in zip(lanes, case.fit_lanes(lanes), strict=True):
        case.assert_close((fit.targets, probabilities), case.outputs(case.fit(data)))


def _bad_lane(case: _Case) -> None:
    """An invalid lane is reported, predicts -1, and leaves its neighbor alone."""
    for value in (np.nan, -1.0):
        bad = dataclasses.replace(case.data, weight=case.data.weight.at[0].set(value))
        (bad_fit, _, index), (fit, probabilities, _) = case.fit_lanes([bad, case.data])
        assert bad_fit.status == Status.INVALID_INPUT
        assert (index == -1).all()
        assert not has_failed(fit.status)
        case.assert_close((fit.targets, probabilities), case.outputs(case.reference))


def _sparse(case: _Case) -> None:
    """Sparse features give the result of dense ones."""
    x = as_matrix(
        matrix.map_views(
            lambda v: scipy.sparse.csr_array(matrix.to_host(v)), case.data.x
        )
    )
    fit = case.fit(case.data.replace(x=x))
    expected = case.outputs(case.reference)
    case.assert_close((fit.targets, fit.model.predict_proba(x)), expected)
    case.assert_close(case.outputs(fit), expected)


def _zero_weight(case: _Case) -> None:
    """A row of weight 0 is an absent row."""
    data = case.data
    labeled = np.asarray(data.labeled)
    keep = np.ones(data.num_rows, bool)
    keep[[np.flatnonzero(labeled)[1], np.flatnonzero(~labeled)[1]]] = False
    targets, probabilities = case.outputs(
        case.fit(data.replace(weight=data.weight * keep))
    )
    without = case.fit(data.take(keep))
    case.assert_close((targets[keep], probabilities), case.outputs(without))


def _renamed_classes(case: _Case) -> None:
    """Renaming the classes renames the predictions."""
    data, count = case.data, len(case.data.classes)
    names = tuple(f"class {i:06}" for i in range(count))
    targets = jnp.roll(data.targets, 1, axis=1)
    fit = case.fit(dataclasses.replace(data, targets=targets, classes=names))
    assert fit.model.classes == names
    expected = tuple(np.roll(a, 1, axis=1) for a in case.outputs(case.reference))
    case.assert_close(case.outputs(fit), expected)


def _no_unlabeled_rows(case: _Case) -> None:
    """Data without unlabeled rows gives finite probabilities that sum to 1."""
    data = case.data
    filled = np.eye(len(data.classes))[case.outputs(case.reference)[1].argmax(1)]
    targets = np.where(np.asarray(data.labeled)[:, None], data.targets, filled)
    _, probabilities = case.outputs(case.fit(data.replace(targets=targets)))
    case.assert_close(probabilities.sum(1), np.ones(data.num_rows))


_CHECKS = {
    check.__name__.lstrip("_"): check
    for check in (
        _probabilities,
        _same_key,
        _jit,
        _vmap,
        _bad_lane,
        _sparse,
        _zero_weight,
        _renamed_classes,
        _no_unlabeled_rows,
    )
}

CHECKS = {name: check.__doc__ for name, check in _CHECKS.items()}
"""The name of each check, and what it asserts."""
