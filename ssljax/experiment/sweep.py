"""Fitting many settings with one compilation and bounded working memory."""

import functools
import math
import operator
import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np
from tqdm.auto import tqdm

from ssljax._base import checks
from ssljax._base.types import Array, Flag, PyTree
from ssljax._linalg import sharding
from ssljax._runtime.interrupts import interruptible
from ssljax._runtime.programs import compiled
from ssljax.core.fit import Fit, has_failed
from ssljax.core.fitting import as_working_type, check_data, check_fit, checked_fit
from ssljax.core.learner import Learner, check_base
from ssljax.core.model import M, Model
from ssljax.core.rows import Rows
from ssljax.core.staging import stage

T = TypeVar("T")

# One fit already fills a CPU's cores and cache; an accelerator wants several.
_ACCELERATOR_BATCH_SIZE = 16

# Many lanes repay a full compilation.
_fit_lane: Callable[..., Fit[Model]] = compiled(checked_fit, work=None)


class _Lanes(NamedTuple):
    """What one fit needs beside the data; or several, along a leading axis."""

    learner: Learner
    key_bits: jax.Array | None  # `None` where all fits share one key.
    valid: Array


@compiled(work=None)
def _fit_batch(
    learners: Learner, data: Rows, key: jax.Array, valid: Flag
) -> Fit[Model]:
    axes = 0, None, 0 if key.ndim else None, 0
    return jax.vmap(interruptible(checked_fit), axes)(learners, data, key, valid)


def sweep(
    learners: Learner[M],
    data: Rows,
    *,
    keep: Callable[[Fit[M]], PyTree] | None = None,
    key: jax.Array | None = None,
    batch_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
    progress: bool = False,
) -> PyTree:
    """Fit each of the stacked `learners` to the same data.

    Beyond what it returns, a sweep holds at most two batches of fits at a time.

    Args:
        learners: A learner with a leading axis, as `grid` makes; with several keys,
            any learner.
        data: The rows.
        keep: Reduces one `Fit` to the arrays worth keeping, such as a score. It is
            compiled, so it must use `predict_index` rather than `predict`.
        key: Shared by all fits, so that they differ in their settings alone. With
            several, as from `jax.random.split`, each learner is fitted under each.
        batch_size: How many fits to run at once; 1 on a CPU and 16 elsewhere by
            default. Lower it to save memory; raise it for many small fits.
        mesh: Devices to deal the fits to, `batch_size` at a time to each. Every one
            gets a copy of the data, which must not be sharded.
        progress: Show a progress bar, unless the sweep itself is being traced.

    Returns:
        A `Fit`, or what `keep` returns, with the leading axis of `learners` if it has
        one, and then that of `key` if it has one. If fits failed, what `keep` returned
        for them is masked, in NumPy's masked arrays, whose `argmax` and `mean` pass
        over it. Under tracing nothing can be masked: keep `fit.status` too.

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
    check_base("learners", learners)
    keys = checks.random_keys(key)
    has_lanes = not keys.ndim or _has_lanes(learners)
    axes = (len(learners), *keys.shape) if has_lanes else keys.shape
    if not (count := math.prod(axes)):
        raise ValueError("learners is empty. Give grid at least one value.")
    if batch_size is None:
        batch_size = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_SIZE
    size = min(count, checks.integer("batch_size", batch_size, at_least=1))
    check_data(data)
    if not has_lanes:
        learners = jax.tree.map(
            lambda a: checks.namespace(a).asarray(a)[None], learners
        )
    data, finish = stage(learners, as_working_type(data))
    learners = learners.sized_for(data)
    # Raises for what is wrong in every lane, such as the data.
    valid = jax.vmap(
        lambda learner: check_fit(learner, data), axis_size=count // keys.size
    )(learners)
    if keep is None and data.layout is not None and data.layout.mesh.is_multi_process:
        raise ValueError(
            "data spans processes, so no process can hold the fits' targets. Pass a "
            "keep= that returns nothing per row, such as lambda fit: fit.model."
        )
    learners, data = as_working_type((learners, data))
    kept: Callable[..., PyTree] = (lambda fit: fit) if keep is None else jax.jit(keep)

    def reduce(fit: Fit[Model]) -> tuple[PyTree, jax.Array]:
        return kept(finish(fit)), fit.status

    def select(index: np.ndarray) -> _Lanes:
        setting, seed = divmod(index, keys.size)
        learner, is_valid = jax.tree.map(operator.itemgetter(setting), lanes)
        has_own_key = keys.ndim or mesh is not None
        own = bits.reshape(keys.size, -1)[seed] if has_own_key else None
        return _Lanes(learner, own, is_valid)

    def fit_lane(lane: _Lanes) -> PyTree:
        return reduce(_fit_lane(lane.learner, data, as_key(lane.key_bits), lane.valid))

    def fit_batch(batch: _Lanes) -> PyTree:
        fits = _fit_batch(batch.learner, data, as_key(batch.key_bits), batch.valid)
        return jax.vmap(reduce)(fits)

    def on_axes(values: T) -> T:
        return jax.tree.map(lambda a: a.reshape(axes + a.shape[1:]), values)

    def as_key(own: jax.Array | None) -> jax.Array:
        return jax.random.wrap_key_data(bits if own is None else own, impl=impl)

    lanes, bits = (learners, valid), jax.random.key_data(keys)
    impl = cast(str, jax.random.key_impl(keys))  # Or a custom generator's record.
    if checks.is_traced((lanes, data, bits)):
        if mesh is not None:
            raise ValueError("A sweep over a mesh runs outside jit and vmap.")
        batched = None if size == 1 else size
        return on_axes(
            jax.lax.map(fit_lane, select(np.arange(count)), batch_size=batched)[0]
        )

    run: Callable[[_Lanes], PyTree] = fit_lane if size == 1 else fit_batch
    context = data.on_mesh()
    if mesh is not None:
        mesh = sharding.automatic(mesh)
        run, context = _on_each_device(mesh, data, impl, reduce), sharding.using(mesh)
        size = min(size, -(-count // mesh.size)) * mesh.size

    lanes, bits = jax.device_get((lanes, bits))
    results: PyTree = None

    def store(index: np.ndarray, result: PyTree) -> None:
        nonlocal results
        if results is None:
            allocate = functools.partial(_allocate, count, np.ndim(index))
            results = jax.tree.map(allocate, result)
        jax.tree.map(
            lambda into, leaf: operator.setitem(into, index, np.asarray(leaf)),
            results,
            result,
        )

    running: list[tuple[np.ndarray, PyTree]] = []
    with context, tqdm(desc="sweep", total=count, disable=not progress) as bar:
        for start in range(0, count, size):
            # The last batch repeats its last lane, so that it has the same shape.
            index = np.minimum(start + np.arange(size), count - 1)
            index = index.squeeze() if run is fit_lane else index
            running.append((index, run(select(index))))
            if len(running) == 2:  # One batch computes while the other is stored.
                store(*running.pop(0))
            bar.update(min(size, count - start))
        store(*running.pop())
    values, status = on_axes(results)
    if keep is None or not (failed := np.argwhere(has_failed(status))).size:
        return jax.device_put(values)
    places = failed.tolist() if len(axes) > 1 else failed[:, 0]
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


def _has_lanes(learner: Learner) -> bool:
    shapes = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(learner)}
    return len(shapes) == 1 and shapes != {()}


def _on_each_device(
    mesh: jax.sharding.Mesh, data: Rows, impl: str, reduce: Callable[[Fit[Model]], T]
) -> Callable[[_Lanes], T]:
    """A function that fits a batch of lanes, each device running its own loops."""
    if data.layout is not None:
        raise ValueError("Spread either the rows, with shard, or the fits, with mesh=.")
    split, whole = sharding.along_all_axes(mesh), sharding.replicated(mesh)
    shared = jax.device_put(jax.device_get(data), whole)

    def run(lanes: _Lanes) -> T:
        lanes = jax.device_put(lanes, split)
        fits = _fit_spread(lanes, shared, mesh=mesh, impl=impl)
        # Apart from the fits, so that a new `keep` does not compile them again.
        return jax.device_put(jax.vmap(reduce)(fits), whole)

    return run


@compiled(work=None)
def _fit_spread(
    lanes: _Lanes, data: Rows, *, mesh: jax.sharding.Mesh, impl: str
) -> Fit[Model]:
    def own_lanes(lanes: _Lanes, data: Rows) -> Fit[Model]:
        def fit(lane: _Lanes) -> Fit[Model]:
            assert lane.key_bits is not None
            key = jax.random.wrap_key_data(lane.key_bits, impl=impl)
            return checked_fit(lane.learner, data, key, lane.valid)

        size = len(lanes.valid)
        return jax.lax.map(fit, lanes, batch_size=None if size == 1 else size)

    split, whole = sharding.along_all_axes(mesh).spec, sharding.replicated(mesh).spec
    return jax.shard_map(
        own_lanes, mesh=mesh, in_specs=(split, whole), out_specs=split, check_vma=False
    )(lanes, data)


def _allocate(count: int, batch_axes: int, leaf: jax.Array) -> np.ndarray:
    return np.empty((count, *leaf.shape[batch_axes:]), leaf.dtype)
