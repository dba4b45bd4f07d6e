"""Stratified folds under tracing, and cross-fitted predictions of any learner."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base.keys import row_uniform
from ssljax._base.numerics import running_total
from ssljax._linalg.repeats import copy_numbers
from ssljax._runtime.interrupts import interruptible
from ssljax.core.fit import has_failed
from ssljax.core.learner import Learner
from ssljax.core.rows import Rows

# A larger share of the labeled rows is a kind of row, which no fit can do without.
_LARGEST_UNIT = 0.1


def assign_folds(data: Rows, key: jax.Array, num_folds: int) -> jax.Array:
    """Deal the labeled rows into folds, `[n]`; -1 if unlabeled or of weight 0.

    The rows of a group stay together, and so do copies of a row, unless unlabeled rows
    or other classes repeat it too. Counting those as one, the folds' sizes differ by at
    most one, in each class and in all. Neither deleting rows of weight 0 nor renaming
    the classes changes any row's fold.

    Examples:
        >>> data = Data.from_labels([[0]] * 5, ["a", "a", None, "b", "b"])
        >>> folds = assign_folds(data, jax.random.key(0), 2).tolist()
        >>> sorted(folds[:2]), folds[2], sorted(folds[3:])
        ([0, 1], -1, [0, 1])
    """
    return _deal(data, key, num_folds, _units(data))


def spare_folds(
    data: Rows, key: jax.Array, num_folds: int, units: jax.Array | None = None
) -> jax.Array:
    """`assign_folds`, but -1 for a class's only unit: no model could do without it.

    `units` has, for each labeled row, the first row that it stays together with: by
    default, as in `assign_folds`.
    """
    units = _units(data) if units is None else units
    present = data.labeled & (data.weight > 0)
    classes = data.targets.argmax(1)
    is_only = present & _are_alike(units, classes, present, len(data.classes))
    is_spared = jnp.zeros_like(present).at[units].max(is_only)[units]
    return _deal(data.with_labeled(~is_spared), key, num_folds, units)


def folds_in_order(data: Rows, num_folds: int) -> jax.Array:
    """Like `spare_folds`, but each class's rows are dealt in turn, copies or not.

    It sorts nothing, so it compiles quickly, and only sums cross between shards.
    """
    present = data.labeled & (data.weight > 0)
    classes = jnp.arange(len(data.classes))[:, None]
    is_member = present & (data.targets.argmax(1) == classes)
    turns = running_total(is_member.astype(jnp.int32), data.num_shards) - 1
    is_dealt = is_member & (is_member.sum(1, keepdims=True) > 1)
    return jnp.where(is_dealt, turns % num_folds, -1).max(0)


def _deal(data: Rows, key: jax.Array, num_folds: int, units: jax.Array) -> jax.Array:
    present = data.labeled & (data.weight > 0)
    size, classes = data.num_rows, data.targets.argmax(1)
    rows = jnp.arange(size, dtype=jnp.int32)
    leads = present & (units == rows)
    # A class goes by its first row, which its name does not affect.
    stratum = jnp.where(leads, _first(classes, leads, len(data.classes)), size)
    order = jnp.lexsort((row_uniform(key, leads), stratum))
    return jnp.where(present, rows.at[order].set(rows % num_folds)[units], -1)


def _units(data: Rows) -> jax.Array:
    """For each labeled row, the first that it stays together with."""
    size, exists = data.num_rows, data.weight > 0
    present, rows = data.labeled & exists, jnp.arange(size, dtype=jnp.int32)

    def count(mask: jax.Array, numbers: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(mask.astype(jnp.int32), numbers, size)[numbers]

    def is_apart(numbers: jax.Array) -> jax.Array:
        is_small = count(present, numbers) <= _LARGEST_UNIT * present.sum()
        return present & is_small & (count(exists & ~present, numbers) == 0)

    copies = copy_numbers(data.x, exists)
    repeats = present & (count(exists, copies) > 1)
    is_tied = repeats & is_apart(copies)
    is_tied &= _are_alike(data.targets.argmax(1), copies, present, size)
    # Where most repeats are not of this sort, rows repeat by nature, as new ones will.
    is_tied &= 2 * is_tied.sum() > repeats.sum()
    units = jnp.where(is_tied, _first(copies, present, size), rows)
    if data.groups is None:
        return units
    in_group = is_apart(data.groups) & (count(present, data.groups) > 1)
    groups = jnp.where(in_group, _first(data.groups, present, size), rows)
    units = jnp.where(in_group, groups, groups[units])
    return jnp.where(present, _first(units, present, size), rows)


def _first(numbers: jax.Array, among: jax.Array, size: int) -> jax.Array:
    """For each row, the first in the mask `among` that has its number."""
    rows = jnp.where(among, jnp.arange(len(among), dtype=jnp.int32), len(among) - 1)
    return jax.ops.segment_min(rows, numbers, size)[numbers]


def _are_alike(
    values: jax.Array, numbers: jax.Array, among: jax.Array, size: int
) -> jax.Array:
    """For each row, whether those of `among` that have its number share one value."""
    differs = among & (values != values[_first(numbers, among, size)])
    return ~jnp.zeros(size, bool).at[numbers].max(differs)[numbers]


class CrossFitted(NamedTuple):
    """Predictions of models that never saw the row's label.

    Attributes:
        log_proba: `[n, K]`. A labeled row's come from the model that left out its
            fold, and any other row's from the mean probabilities of all the models. A
            class's only row is never left out, so its prediction is too kind.
        folds: As from `assign_folds`, `[n]`, but -1 for such a row.
        failed: Whether any of the fits failed.
    """

    log_proba: jax.Array
    folds: jax.Array
    failed: jax.Array


def cross_fit(
    learner: Learner, data: Rows, key: jax.Array, num_folds: int, *, pool: bool = True
) -> CrossFitted:
    """Fit once without the labels of each fold, and predict that fold.

    For use inside `train`: nothing is checked, and `data.x` must be as `learner.train`
    takes it. The rows of the fold stay in the data, unlabeled. The fits run in turn,
    from one compiled copy of the learner.

    With `pool=False`, the rows outside the folds are dealt to one model each, so that
    their predictions are no better and no smoother than those of the labeled rows.
    """
    fold_key, fit_key = jax.random.split(key)
    folds = spare_folds(data, fold_key, num_folds)
    return cross_fit_folds(learner, data, fit_key, folds, num_folds, pool=pool)


def cross_fit_folds(
    learner: Learner,
    data: Rows,
    key: jax.Array,
    folds: jax.Array,
    num_folds: int,
    *,
    pool: bool,
) -> CrossFitted:
    """`cross_fit`, on given folds."""
    is_outside = ((folds < 0) & (data.weight > 0)).astype(jnp.int32)
    turns = running_total(is_outside, data.num_shards) % num_folds
    owners = folds if pool else jnp.where(folds < 0, turns, folds)

    def one_fold(log_proba: jax.Array, fold: jax.Array) -> tuple[jax.Array, jax.Array]:
        fit = learner.train(data.with_labeled(folds != fold), key)
        predicted = jax.nn.log_softmax(fit.model.logits(data.x))
        pooled = jnp.logaddexp(log_proba, predicted - jnp.log(num_folds))
        log_proba = jnp.where((owners < 0)[:, None], pooled, log_proba)
        log_proba = jnp.where((owners == fold)[:, None], predicted, log_proba)
        return log_proba, has_failed(fit.status)

    start = jnp.full_like(data.targets, -jnp.inf)
    log_proba, failed = jax.lax.scan(
        interruptible(one_fold), start, jnp.arange(num_folds)
    )
    return CrossFitted(log_proba, folds, failed.any())
