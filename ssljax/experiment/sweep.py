"""Fitting many settings, seeds and draws of the labels, with one compilation."""

import functools
import warnings
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from tqdm.auto import tqdm

from ssljax._base import checks
from ssljax._base.types import ArrayLike, PyTree
from ssljax.core.fit import Fit, has_failed
from ssljax.core.learner import Learner
from ssljax.core.model import M, Model
from ssljax.core.rows import Rows
from ssljax.experiment.lanes import Sweep

T = TypeVar("T")


def sweep(
    learners: Learner[M],
    data: Rows,
    *,
    keep: Callable[[Fit[M]], PyTree] | None = None,
    key: jax.Array | None = None,
    labeled: ArrayLike | None = None,
    batch_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
    progress: bool = False,
) -> PyTree:
    """Fit each of the stacked `learners` to the same data.

    Beyond what it returns, a sweep holds only a few fits, or two batches, at a time.

    Args:
        learners: A learner with a leading axis, as `grid` makes; with several keys
            or with `labeled`, any learner.
        data: The rows.
        keep: Reduces one `Fit` to the arrays worth keeping, such as a score. It is
            compiled, so it must use `predict_index` rather than `predict`.
        key: Shared by all fits, so that they differ in their settings alone. With
            several, as from `jax.random.split`, each learner is fitted under each.
        labeled: Boolean masks, `[draws, n]`. Each fit is repeated with the labels
            outside each mask hidden.
        batch_size: How many fits to run in lockstep. By default that is 16 on an
            accelerator; on a CPU each fit stops by itself, and up to four run side by
            side. Pass 1 to save memory, or more for many small fits.
        mesh: Devices to deal the fits to, `batch_size` at a time to each. Every one
            gets a copy of the data, which must not be sharded.
        progress: Show a progress bar, unless the sweep itself is being traced.

    Returns:
        A `Fit`, or what `keep` returns, with the leading axes of `learners`, `key` and
        `labeled`, in that order, as far as they have one. If fits failed, what `keep`
        returned for them is masked, in NumPy's masked arrays, whose `argmax` and `mean`
        pass over it. Under tracing nothing can be masked: keep `fit.status` too.

    Warns:
        RuntimeWarning: With the places of such fits.

    Examples:
        >>> from ssljax import NaiveBayes, grid
        >>> data = Data.from_labels([[3, 0], [0, 3]], ["a", "b"])
        >>> learners = grid(NaiveBayes(), {"alpha": [1.0, 3.0]})
        >>> def score(fit):
        ...     return fit.model.predict_proba([[1, 0]])[0, 0]
        >>> [round(p, 2) for p in sweep(learners, data, keep=score).tolist()]
        [0.8, 0.67]
    """
    plan = Sweep(learners, data, key, labeled)
    if not plan.axes:
        len(learners)  # Raises, and names grid.
    if keep is None and plan.spans_processes:
        raise ValueError(
            "data spans processes, so no process can hold the fits' targets. Pass a "
            "keep= that returns nothing per row, such as lambda fit: fit.model."
        )
    kept: Callable[..., PyTree] = (lambda fit: fit) if keep is None else jax.jit(keep)

    def reduce(fit: Fit[Model]) -> tuple[PyTree, jax.Array]:
        return kept(fit), fit.status

    def on_axes(values: T) -> T:
        return jax.tree.map(lambda a: a.reshape(plan.axes + a.shape[1:]), values)

    if checks.is_traced((learners, data, key, labeled)):
        if mesh is not None:
            raise ValueError("A sweep over a mesh runs outside jit and vmap.")
        return on_axes(plan.under_tracing(reduce, batch_size)[0])

    results: PyTree = None
    with tqdm(desc="sweep", total=plan.count, disable=not progress) as bar:
        for index, result in plan.batches(reduce, batch_size, mesh):
            if results is None:
                allocate = functools.partial(_allocate, plan.count, index.ndim)
                results = jax.tree.map(allocate, result)
            jax.tree.map(functools.partial(_store, index), results, result)
            bar.update(int(index.max()) + 1 - bar.n)
    values, status = on_axes(results)
    if keep is None or not (failed := np.argwhere(has_failed(status))).size:
        return jax.device_put(values)
    places = failed.tolist() if len(plan.axes) > 1 else failed[:, 0]
    warnings.warn(
        f"The fits at {places} failed, so what keep returned for them is masked. "
        "fit.status tells how each one ended.",
        RuntimeWarning,
        stacklevel=2,
    )
    return _masked(values, status)


def _masked(values: PyTree, status: np.ndarray) -> PyTree:
    """Hide the scores of failed fits. What tells of the failure itself is left."""

    def has_status(part: object) -> bool:
        return isinstance(part, Fit | Model)

    def mask(part: PyTree) -> PyTree:
        if has_status(part) or np.array_equal(part, status):
            return jax.device_put(part)
        failed = np.asarray(has_failed(status))[
            ..., *[None] * (part.ndim - status.ndim)
        ]
        return np.ma.array(part, mask=np.broadcast_to(failed, part.shape))

    return jax.tree.map(mask, values, is_leaf=has_status)


def _store(index: np.ndarray, into: np.ndarray, leaf: jax.Array) -> None:
    into[index] = np.asarray(leaf)


def _allocate(count: int, batch_axes: int, leaf: jax.Array) -> np.ndarray:
    return np.empty((count, *leaf.shape[batch_axes:]), leaf.dtype)
