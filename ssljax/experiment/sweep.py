"""Fitting many settings with one compilation and bounded working memory."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from ssljax._base import checks
from ssljax._base.programs import compiled
from ssljax._linalg import sharding
from ssljax.core.data import Data
from ssljax.core.fit import Fit, has_failed
from ssljax.core.learner import (
    Learner,
    as_working_type,
    check_base,
    check_data,
    check_fit,
    checked_fit,
)
from ssljax.core.staging import stage

# One fit already fills a CPU's cores and cache; an accelerator wants several.
_ACCELERATOR_BATCH_SIZE = 16

# Many lanes repay a full compilation.
_fit_lane = compiled(checked_fit, work=None)
_fit_batch = compiled(jax.vmap(checked_fit, (0, None, None, 0)), work=None)


def sweep(
    learners: Learner,
    data: Data,
    *,
    keep: Callable[[Fit[Any]], Any] | None = None,
    key: jax.Array | None = None,
    batch_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
    progress: bool = False,
) -> Any:
    """Fit every lane of `learners` to the same data.

    Beyond what it returns, a sweep holds at most two batches of fits at a time.

    Args:
        learners: A learner with a leading axis, as `grid` makes.
        data: The rows.
        keep: Reduces one `Fit` to the arrays worth keeping, such as a score. It is
            compiled, so it must use `predict_index` rather than `predict`.
        key: Shared by all lanes, so that they differ in their settings alone.
        batch_size: How many lanes to fit at once; 1 on a CPU and 16 elsewhere by
            default. Lower it to save memory; raise it for many small fits.
        mesh: Devices to deal the lanes to, `batch_size` at a time to each. Every one
            gets a copy of the data, which must not be sharded.
        progress: Show a progress bar, unless the sweep itself is being traced.

    Returns:
        A `Fit`, or what `keep` returns, with the leading axis of `learners`.

    Warns:
        RuntimeWarning: If a lane failed and `keep` may hide that; not under tracing.

    Examples:
        >>> from ssljax import NaiveBayes, grid
        >>> data = Data.from_labels([[3, 0], [0, 3]], ["a", "b"])
        >>> learners = grid(NaiveBayes(), {"alpha": [1.0, 3.0]})
        >>> def score(fit):
        ...     return fit.model.predict_proba([[1, 0]])[0, 0]
        >>> [round(p, 2) for p in sweep(learners, data, keep=score).tolist()]
        [0.8, 0.67]
    """
    check_base("learners", learners)
    count, key = len(learners), checks.random_key(key)
    if not count:
        raise ValueError("learners has no lanes. Give grid at least one value.")
    if batch_size is None:
        batch_size = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_SIZE
    size = min(count, checks.integer("batch_size", batch_size, at_least=1))
    check_data(data)
    data, finish = stage(learners, as_working_type(data))
    # Raises for what is wrong in every lane, such as the data.
    valid = jax.vmap(lambda learner: check_fit(learner, data))(learners)
    if keep is None and data.layout is not None and data.layout.mesh.is_multi_process:
        raise ValueError(
            "data spans processes, so no process can hold the fits' targets. Pass a "
            "keep= that returns nothing per row, such as lambda fit: fit.model."
        )
    learners, data = as_working_type((learners, data))
    kept = (lambda fit: fit) if keep is None else jax.jit(keep)

    def reduce(fit: Fit[Any]) -> tuple[Any, jax.Array]:
        return kept(finish(fit)), fit.status

    def fit_lane(lane: Any) -> Any:
        learner, is_valid = lane
        return reduce(_fit_lane(learner, data, key, is_valid))

    def fit_batch(lanes: Any) -> Any:
        batch, is_valid = lanes
        return jax.vmap(reduce)(_fit_batch(batch, data, key, is_valid))

    if checks.is_traced((learners, valid, data, key)):
        if mesh is not None:
            raise ValueError("A sweep over a mesh runs outside jit and vmap.")
        batched = None if size == 1 else size
        return jax.lax.map(fit_lane, (learners, valid), batch_size=batched)[0]

    run: Callable[[Any], Any] = fit_lane if size == 1 else fit_batch
    context = data.on_mesh()
    if mesh is not None:
        mesh = sharding.automatic(mesh)
        run, context = _on_each_device(mesh, data, key, reduce), sharding.using(mesh)
        size = min(size, -(-count // mesh.size)) * mesh.size

    lanes = jax.device_get((learners, valid))
    results: Any = None

    def store(index: Any, result: Any) -> None:
        nonlocal results
        if results is None:
            allocate = functools.partial(_allocate, count, np.ndim(index))
            results = jax.tree.map(allocate, result)
        jax.tree.map(
            lambda into, leaf: operator.setitem(into, index, np.asarray(leaf)),
            results,
            result,
        )

    running: list[tuple[Any, Any]] = []
    with context, tqdm(desc="sweep", total=count, disable=not progress) as bar:
        for start in range(0, count, size):
            # The last batch repeats its last lane, so that it has the same shape.
            index = np.minimum(start + np.arange(size), count - 1)
            index = index[0] if run is fit_lane else index
            running.append(
                (index, run(jax.tree.map(operator.itemgetter(index), lanes)))
            )
            if len(running) == 2:  # One batch computes while the other is stored.
                store(*running.pop(0))
            bar.update(min(size, count - start))
        store(*running.pop())
    values, status = results
    if keep is not None and (failed := np.flatnonzero(has_failed(status))).size:
        warnings.warn(
            f"The fits of lanes {failed} failed, so what keep returned for them is no "
            "score. Leave them out; fit.status tells how each one ended.",
            RuntimeWarning,
            stacklevel=2,
        )
    return jax.device_put(values)


def _on_each_device(
    mesh: jax.sharding.Mesh, data: Data, key: jax.Array, reduce: Callable[[Any], Any]
) -> Callable[[Any], Any]:
    """A function that fits a batch of lanes, each device running its own loops."""
    if data.layout is not None:
        raise ValueError(
            "Spread either the rows, with shard, or the lanes, with mesh=."
        )
    split, whole = sharding.along_all_axes(mesh), sharding.replicated(mesh)
    shared = jax.device_put(jax.device_get((data, jax.random.key_data(key))), whole)

    def own_lanes(lanes: Any, data: Data, bits: jax.Array) -> Any:
        own_key = jax.random.wrap_key_data(bits, impl=jax.random.key_impl(key))

        def fit(lane: Any) -> Any:
            return reduce(_fit_lane(lane[0], data, own_key, lane[1]))

        size = len(lanes[1])
        return jax.lax.map(fit, lanes, batch_size=None if size == 1 else size)

    spread = jax.shard_map(
        own_lanes,
        mesh=mesh,
        in_specs=(split.spec, whole.spec, whole.spec),
        out_specs=split.spec,
        check_vma=False,
    )
    program = jax.jit(spread, out_shardings=whole)
    return lambda lanes: program(jax.device_put(lanes, split), *shared)


def _allocate(count: int, batch_axes: int, leaf: jax.Array) -> np.ndarray:
    return np.empty((count, *leaf.shape[batch_axes:]), leaf.dtype)
