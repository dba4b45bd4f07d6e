"""`check_learner`: the contract that every learner meets."""

import copy
import dataclasses
import functools
import io
import pickle
import types
from collections.abc import Iterable
from typing import TypeVar, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._base.types import Array, ArrayLike, PyTree
from ssljax._linalg import arrays, matrix, narrowing
from ssljax._linalg.matrix import Matrix
from ssljax._runtime import effort
from ssljax.core import Fit, Learner, Model, Status, as_matrix
from ssljax.core.abilities import abilities_of
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.encoders import ColumnNames
from ssljax.core.fit import has_failed
from ssljax.core.learner import check_base
from ssljax.inputs.data import Data

__all__ = ["CHECKS", "check_learner"]

_COPIES = 15  # More than the neighbors of a graph learner.
_FOR_MATRICES = "sparse", "columns_by_name", "unused_columns", "units"

_Outcome = tuple[Fit[Model], jax.Array, jax.Array]
T = TypeVar("T")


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
            counts in three classes, with votes for a learner that needs them. With that
            of `Data.from_arrays`, the checks of columns and of sparse rows are left
            out.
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

    rows = learner._reading(_word_counts(learner) if data is None else data)
    case = _Case(learner, cast(Data, rows), atol)
    if min(np.bincount(np.asarray(case.data.labeled), minlength=2)) < 2:
        raise ValueError("data needs at least two labeled and two unlabeled rows.")
    is_arrays = keeps_shapes(case.data.encoder)
    for name in names:
        if name not in exempt and not (is_arrays and name in _FOR_MATRICES):
            try:
                _CHECKS[name](case)
            except AssertionError as error:
                raise AssertionError(
                    f"{learner!r} fails the check {name!r}: {CHECKS[name]}\n{error}"
                ) from error


def _word_counts(learner: Learner) -> Data:
    random = np.random.default_rng(0)
    y = np.arange(48) % 3
    rates = np.where(np.arange(12) % 3 == y[:, None], 3.0, 0.3)
    # Uneven counts and weights leave no ties for rounding to break.
    x = random.poisson(rates) * random.uniform(0.8, 1.2, rates.shape)
    weight = random.uniform(0.5, 1.5, len(y))
    votes = None
    if learner.abilities.uses_votes and not learner.abilities.needs_host:
        answers = np.where(random.random((3, len(y))) < 0.8, y, (y + 1) % 3)
        votes = np.where(random.random(answers.shape) < 0.7, answers, np.nan).T
    labeled = np.arange(len(y)) < 15
    return Data.from_labels(x, y, labeled=labeled, weight=weight, votes=votes)


def _fit_and_predict(
    learner: Learner, data: Data, key: jax.Array, x: PyTree
) -> _Outcome:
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
    def reference(self) -> Fit[Model]:
        return self.fit(self.data)

    def fit(self, data: Data) -> Fit[Model]:
        fit = self.learner.fit(data, key=self.key)
        assert not has_failed(fit.status), f"The fit failed: {fit}"
        return fit

    def outputs(self, fit: Fit[Model]) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(fit.targets), np.asarray(fit.model.predict_proba(self.data.x))

    def assert_close(self, actual: PyTree, expected: PyTree) -> None:
        chex.assert_trees_all_close(actual, expected, atol=self.atol, rtol=0)

    def fit_lanes(self, lanes: list[Data]) -> list[_Outcome]:
        """Fit under `vmap`, with the settings, targets, weights and key all batched."""

        def lane(
            learner: Learner, targets: jax.Array, weight: jax.Array, key: jax.Array
        ) -> _Outcome:
            data = self.data.replace(targets=targets, weight=weight)
            return _fit_and_predict(learner, data, key, self.data.x)

        inputs = [(self.learner, d.targets, d.weight, self.key) for d in lanes]
        results = jax.vmap(lane)(*jax.tree.map(lambda *a: jnp.stack(a), *inputs))
        results = jax.device_get(results)
        return [jax.tree.map(lambda a, i=i: a[i], results) for i in range(len(lanes))]

    def all_but_two(self) -> np.ndarray:
        """A mask that leaves out a labeled row and an unlabeled one."""
        labeled, keep = np.asarray(self.data.labeled), np.ones(self.data.num_rows, bool)
        keep[[np.flatnonzero(labeled)[1], np.flatnonzero(~labeled)[1]]] = False
        return keep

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
    """The same key gives the same result; off a CPU, up to rounding."""
    with effort.brief():  # Or the program might be optimized between the two.
        first, again = (case.outputs(case.fit(case.data)) for _ in range(2))
    # An accelerator may add a sparse row's terms in any order.
    atol = 1e-6 if jax.default_backend() == "cpu" else case.atol
    chex.assert_trees_all_close(again, first, atol=atol)


def _jit(case: _Case) -> None:
    """A fit under jit equals the eager one."""
    fit, probabilities, _ = jax.jit(_fit_and_predict)(
        case.learner, case.data, case.key, case.data.x
    )
    case.assert_close((fit.targets, probabilities), case.outputs(case.reference))


def _vmap(case: _Case) -> None:
    """Each fit under vmap equals its own eager fit."""
    lanes = [case.data, case.with_fewer_labels()]
    for data, (fit, probabilities, _) in zip(lanes, case.fit_lanes(lanes), strict=True):
        case.assert_close((fit.targets, probabilities), case.outputs(case.fit(data)))


def _bad_lane(case: _Case) -> None:
    """Under vmap an invalid fit is reported, predicts -1, and leaves others alone."""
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
    data, keep = case.data, case.all_but_two()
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
    votes = data.votes and data.votes.renumbered(np.roll(range(count), -1), count)
    fit = case.fit(
        dataclasses.replace(data, targets=targets, classes=names, votes=votes)
    )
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


def _columns_by_name(case: _Case) -> None:
    """A frame's columns are matched by name, and a missing one is an error."""
    x = np.asarray(matrix.to_dense(matrix.side_by_side(case.data.x)))
    names = [f"column {number}" for number in range(x.shape[1])]
    widths = np.cumsum(case.data.schema.columns)[:-1]
    encoder = ColumnNames(
        tuple(tuple(v.tolist()) for v in np.split(np.array(names), widths))
    )
    model = case.fit(dataclasses.replace(case.data, encoder=encoder)).model
    reordered = model.predict_proba(_Frame(names[::-1], x[:, ::-1]))
    case.assert_close(reordered, case.outputs(case.reference)[1])
    try:
        model.predict(_Frame(["another", *names[1:]], x))
    except ValueError:
        return
    raise AssertionError("A frame that lacks a column was taken.")


class _Frame:
    """As much of a data frame as a model reads, so that no library is needed."""

    def __init__(self, names: ArrayLike, values: np.ndarray) -> None:
        self._names, self._values = np.asarray(names), values

    @property
    def columns(self) -> list[str]:
        return self._names.tolist()

    def __getitem__(self, index: tuple[slice, list[int]]) -> "_Frame":
        return _Frame(self._names[index[1]], self._values[index])

    def __array__(
        self, dtype: np.dtype | None = None, copy: object = None
    ) -> np.ndarray:
        return np.array(self._values, dtype)


def _repeated_rows(case: _Case) -> None:
    """Many copies of an unlabeled row all get the same, informed answer."""
    data, targets = case.data, case.outputs(case.reference)[0]
    row = np.where(data.labeled, -1, targets.max(1)).argmax()
    repeated = data.take(np.append(np.arange(data.num_rows), [row] * _COPIES))
    weight = np.array(repeated.weight)
    weight[data.num_rows :] /= _COPIES
    fit = case.fit(repeated.replace(weight=weight))
    answers = np.asarray(fit.model.predict_proba(repeated.x))[data.num_rows :]
    case.assert_close(answers, np.broadcast_to(answers[0], answers.shape))
    prior = np.asarray(data.weight) @ np.asarray(data.targets)
    prior /= prior.sum()
    if abs(targets[row] - prior).max() > 0.1:
        assert abs(answers[0] - prior).max() > 0.01, "They got the class frequencies."


def _lone_row(case: _Case) -> None:
    """A class with one labeled row is likelier on that row than on the others' rows."""
    data = case.data
    labeled, classes = np.asarray(data.labeled), np.asarray(data.targets).argmax(1)
    members = np.flatnonzero(labeled & (classes == classes[labeled][0]))
    own = case.outputs(case.reference)[1][:, classes[members[0]]]
    lone, others = members[own[members].argmax()], labeled.copy()
    others[members] = False
    fewer = data.with_labeled(others | (np.arange(data.num_rows) == lone))
    chance = case.outputs(case.fit(fewer))[1][:, classes[lone]]
    assert chance[lone] > chance[others].mean(), "The class was lost."


def _extreme_absent_row(case: _Case) -> None:
    """A row of weight 0 changes nothing, however large its values."""
    keep = case.all_but_two()
    data = case.data.replace(weight=case.data.weight * keep)

    def enlarged(part: Array) -> np.ndarray:
        part = np.array(part)
        if arrays.is_real(part):
            part[~keep] = min(1e20, float(jnp.finfo(part.dtype).max))
        return part

    x = jax.tree.map(enlarged, data.x)
    usual, extreme = (case.outputs(case.fit(d)) for d in (data, data.replace(x=x)))
    case.assert_close((extreme[0][keep], extreme[1]), (usual[0][keep], usual[1]))


def _copies(case: _Case) -> None:
    """A learner and a fit that were pickled or copied work as before."""
    for duplicate in copy.deepcopy, _through_pickle:
        learner, fit = duplicate((case.learner, case.reference))
        for each in fit, learner.fit(case.data, key=case.key):
            case.assert_close(case.outputs(each), case.outputs(case.reference))


def _through_pickle(value: T) -> T:
    """Where the user's own functions and classes can be found again is up to them."""
    kept: list[object] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            if not isinstance(part, type | types.FunctionType):
                return None
            if (part.__module__ or "").startswith("ssljax."):
                return None
            kept.append(part)
            return len(kept) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> object:
            return kept[number]

    file = io.BytesIO()
    Pickler(file).dump(value)
    return Unpickler(io.BytesIO(file.getvalue())).load()


def _unused_columns(case: _Case) -> None:
    """Sparse rows may have many unused columns, and the model keeps no dense copy."""

    def widen(view: Matrix) -> object:
        rows = scipy.sparse.csr_array(matrix.to_host(view))
        step = -(-narrowing.FEWEST_COLUMNS // view.shape[1])
        shape = view.shape[0], view.shape[1] * step
        return scipy.sparse.csr_array(
            (rows.data, rows.indices * step, rows.indptr), shape
        )

    data = case.data.replace(x=matrix.map_views(widen, case.data.x))
    fit = case.fit(data)
    probabilities = np.asarray(fit.model.predict_proba(data.x))
    case.assert_close(probabilities.sum(1), np.ones(data.num_rows))
    for leaf in jax.tree.leaves(fit.model):
        least, most = sorted([0, 0, *np.shape(leaf)])[-2:]
        assert least != data.num_rows or most not in data.schema.columns


def _units(case: _Case) -> None:
    """If the learner ignores_units, one column's unit leaves most predictions alone."""
    if not abilities_of(case.learner).ignores_units:
        return
    x = matrix.map_views(
        lambda v: v * np.where(np.arange(v.shape[1]) == 0, 2.0**20, 1), case.data.x
    )
    index = case.fit(case.data.replace(x=x)).model.predict_index(x)
    usual = case.reference.model.predict_index(case.data.x)
    agreement = np.mean(np.asarray(index) == np.asarray(usual))
    assert agreement >= 0.9, f"Only {agreement:.0%} stayed."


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
        _columns_by_name,
        _repeated_rows,
        _lone_row,
        _extreme_absent_row,
        _copies,
        _unused_columns,
        _units,
    )
}

CHECKS = {name: check.__doc__ for name, check in _CHECKS.items()}
"""The name of each check, and what it asserts."""
