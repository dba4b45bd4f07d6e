"""Stratified folds under tracing, and cross-fitted predictions of any learner."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base.keys import row_uniform
from ssljax._runtime.interrupts import interruptible
from ssljax.core.fit import has_failed
from ssljax.core.learner import Learner
from ssljax.core.rows import Rows


def assign_folds(data: Rows, key: jax.Array, num_folds: int) -> jax.Array:
    """Deal the labeled rows into folds, `[n]`; -1 if unlabeled or of weight 0.

    The folds' sizes differ by at most one row, in each class and in all. Neither
    deleting rows of weight 0 nor renaming the classes changes any row's fold.

    Examples:
        >>> data = Data.from_labels([[0]] * 5, ["a", "a", None, "b", "b"])
        >>> folds = assign_folds(data, jax.random.key(0), 2).tolist()
        >>> sorted(folds[:2]), folds[2], sorted(folds[3:])
        ([0, 1], -1, [0, 1])
    """
    present = data.labeled & (data.weight > 0)
    size, classes = data.num_rows, data.targets.argmax(1)
    rows = jnp.arange(size, dtype=jnp.int32)
    # A class goes by its first row, which its name does not affect.
    first = jax.ops.segment_min(
        jnp.where(present, rows, size), classes, len(data.classes)
    )
    stratum = jnp.where(present, first[classes], size)
    order = jnp.lexsort((row_uniform(key, present), stratum))
    return jnp.where(present, rows.at[order].set(rows % num_folds), -1)


def spare_folds(data: Rows, key: jax.Array, num_folds: int) -> jax.Array:
    """`assign_folds`, but -1 for a class's only row: no model could do without it."""
    present = data.labeled & (data.weight > 0)
    classes = data.targets.argmax(1)
    counts = jax.ops.segment_sum(present.astype(jnp.int32), classes, len(data.classes))
    return assign_folds(data.with_labeled(counts[classes] > 1), key, num_folds)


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
    turns = jnp.cumsum((folds < 0) & (data.weight > 0)) % num_folds
    owners = folds if pool else jnp.where(folds < 0, turns, folds)

    def one_fold(log_proba: jax.Array, fold: jax.Array) -> tuple[jax.Array, jax.Array]:
        fit = learner.train(data.with_labeled(folds != fold), fit_key)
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
