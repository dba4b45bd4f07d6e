"""The fits of a sweep, one for each setting, seed and draw, and ways to run them."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.pytree import pytree, static, unshared
from ssljax._base.types import Array, ArrayLike, PyTree
from ssljax._linalg import sharding
from ssljax._runtime import effort, programs, threads
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import abilities_of
from ssljax.core.fit import Fit
from ssljax.core.fitting import (
    as_working_type,
    check_data,
    check_fit,
    checked_fit,
    fit_work,
)
from ssljax.core.learner import Learner, check_base
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.core.source import Source
from ssljax.core.staging import stage
from ssljax.neural.outcome import TrainingError

T = TypeVar("T")
_Reduce = Callable[[Fit[Model]], T]

# On a CPU, fits in lockstep overflow the cache, and wait for the last to stop.
_ACCELERATOR_BATCH_SIZE = 16
# There, much of a fit runs on one thread. So some run side by side, each at its own
# pace, unless they are so large that memory may run short.
_SIDE_BY_SIDE, _MOST_WORK_SIDE_BY_SIDE = 4, 2**28


class _Lane(NamedTuple):
    """What one fit has of its own; or several, along a leading axis."""

    settings: list[Array | None]  # The learner's leaves, where they are not shared.
    key_bits: Array
    labeled: Array | None
    valid: Array


@pytree
class _Common:
    """What all the fits share."""

    arrays: list[Array | None]  # The learner's other leaves.
    data: Rows
    structure: jax.tree_util.PyTreeDef = static()
    key_kind: str = static()

    def learner(self, settings: list[Array | None]) -> Learner:
        pairs = zip(settings, self.arrays, strict=True)
        return self.structure.unflatten(b if a is None else a for a, b in pairs)

    def rows(self, labeled: Array | None) -> Rows:
        return self.data if labeled is None else self.data.with_labeled(labeled)

    def fit(self, lane: _Lane) -> Fit[Model]:
        key = jax.random.wrap_key_data(jnp.asarray(lane.key_bits), impl=self.key_kind)
        learner, rows = self.learner(lane.settings), self.rows(lane.labeled)
        return checked_fit(learner, rows, key, lane.valid)


def has_lanes(learner: Learner) -> bool:
    """Whether it is a stack of learners, as from `grid`."""
    shapes = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(learner)}
    return len(shapes) == 1 and shapes != {()}


class Sweep:
    """Fits that are yet to be run. They are numbered with the last axis fastest.

    The arguments are those of `sweep`.

    Attributes:
        axes: The numbers of settings, seeds and draws, as far as they are axes.
        count: How many fits there are.
    """

    def __init__(
        self,
        learners: Learner,
        data: Rows,
        key: jax.Array | None = None,
        labeled: ArrayLike | None = None,
    ) -> None:
        check_base("learners", learners)
        check_data(data)
        self._learners, self._data = learners, data
        self._keys, self._masks = checks.random_keys(key), _as_masks(labeled, data)
        settings = (len(learners),) if has_lanes(learners) else ()
        draws = () if self._masks is None else (len(self._masks),)
        self.axes = *settings, *self._keys.shape, *draws
        self._shape = math.prod(settings), self._keys.size, math.prod(draws)
        self.count = math.prod(self.axes)
        if not self.count:
            raise ValueError("learners is empty. Give grid at least one value.")

    @property
    def spans_processes(self) -> bool:
        """Whether the rows do."""
        layout = self._data.layout
        return layout is not None and layout.mesh.is_multi_process

    def fits(self) -> Iterator[Fit[Model]]:
        """Each in turn."""
        if abilities_of(self._learners).needs_host:
            yield from map(self._by_fit, range(self.count))
            return
        for index, fits in self.batches(lambda fit: fit, None, None):
            if not index.ndim:
                yield fits
            else:  # The last batch may repeat its last fit.
                yield from (fits[i] for i in range(len(np.unique(index))))

    def batches(
        self, reduce: _Reduce[T], batch_size: int | None, mesh: jax.sharding.Mesh | None
    ) -> Iterator[tuple[np.ndarray, T]]:
        """The numbers of some fits, or of one, and what `reduce` makes of them.

        The next batch is started before one is yielded.
        """
        size = self._batch_size(batch_size)
        is_source = isinstance(self._data.x, Source)
        if is_source and mesh is not None:
            raise ValueError("The fits of a source run in turn. Leave out mesh=.")
        if is_source and abilities_of(self._learners).takes_arrays:
            for number in range(self.count):  # A network's batches come from the host.
                fit = self._by_fit(number)
                fit = fit.replace(targets=np.asarray(fit.targets))
                yield np.array(number), reduce(fit)
            return
        common, select, finish = self._prepared(jax.device_get)

        def kept(fit: Fit[Model]) -> T:
            return reduce(finish(fit))

        if batch_size is None and mesh is None and size == 1:
            work = _lane_work(common, select(np.array(0)))
            is_modest = effort.SMALL < work <= _MOST_WORK_SIDE_BY_SIDE
            if is_modest and common.data.layout is None:
                for index, fit in self._side_by_side(common, select):
                    yield index, kept(fit)
                return

        def one(lane: _Lane) -> T:
            with effort.repeated(self.count), common.data.on_mesh():
                return kept(_fit_lane(common, lane))

        def several(lanes: _Lane) -> T:
            with common.data.on_mesh():
                return jax.vmap(kept)(_fit_batch(common, lanes))

        run: Callable[[_Lane], T] = one if size == 1 else several
        if mesh is not None:
            run = _on_each_device(sharding.automatic(mesh), common, kept)
            size = min(size, -(-self.count // mesh.size)) * mesh.size
        running: list[tuple[np.ndarray, T]] = []
        for start in range(0, self.count, size):
            # The last batch repeats its last lane, so that it has the same shape.
            index = np.minimum(start + np.arange(size), self.count - 1)
            index = index.squeeze() if run is one else index
            running.append((index, run(select(index))))
            if len(running) == 2:
                yield running.pop(0)
        yield from running

    def under_tracing(self, reduce: _Reduce[T], batch_size: int | None) -> T:
        """What `reduce` makes of them all, along one axis."""
        common, select, finish = self._prepared(lambda lanes: lanes)
        size = self._batch_size(batch_size)
        return jax.lax.map(
            lambda lane: reduce(finish(_fit_lane(common, lane))),
            select(np.arange(self.count)),
            batch_size=None if size == 1 else size,
        )

    def _side_by_side(
        self, common: _Common, select: Callable[[np.ndarray], _Lane]
    ) -> Iterator[tuple[np.ndarray, Fit[Model]]]:
        fit = functools.partial(_fit_lane, common)
        for start in range(0, self.count, _SIDE_BY_SIDE):
            numbers = [*map(np.array, range(start, self.count)[:_SIDE_BY_SIDE])]
            with threads.allowed(True):
                fits = list(threads.each(fit, [*map(select, numbers)]))
            yield from zip(numbers, fits, strict=True)

    def _batch_size(self, given: int | None) -> int:
        if given is None:
            given = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_SIZE
        return min(self.count, checks.integer("batch_size", given, at_least=1))

    def _by_fit(self, number: int) -> Fit[Model]:
        setting, seed, draw = np.unravel_index(number, self._shape)
        learner, data = self._learners, self._data
        learner = learner[setting] if has_lanes(learner) else learner
        data = data if self._masks is None else data.with_labeled(self._masks[draw])
        try:
            return learner.fit(data, key=self._keys.reshape(-1)[seed])
        except TrainingError as error:  # One fit's failure loses no other.
            return error.fit

    def _prepared(
        self, place: Callable[[PyTree], PyTree]
    ) -> tuple[_Common, Callable[[np.ndarray], _Lane], _Reduce[Fit[Model]]]:
        """What the fits share, what selects those of some numbers, and their finish."""
        staged = stage(self._learners, as_working_type(self._data))
        data, masks = staged.data, self._masks
        learners = as_working_type(self._learners.sized_for(_most_labeled(data, masks)))
        paths = jax.tree.leaves_with_path(learners) if has_lanes(learners) else []
        is_own = dict(paths).__contains__
        leaves, structure = jax.tree.flatten_with_path(
            as_working_type(unshared(learners))
        )
        settings = [leaf if is_own(path) else None for path, leaf in leaves]
        arrays = [None if is_own(path) else leaf for path, leaf in leaves]
        kind = cast(str, jax.random.key_impl(self._keys))  # Or a generator's record.
        common = _Common(arrays, data, structure, kind)

        with data.on_mesh():
            valid = self._validity(common, settings)
        bits = jax.random.key_data(self._keys).reshape(self._keys.size, -1)
        own = place((settings, bits, masks, valid))

        def select(index: np.ndarray) -> _Lane:
            setting, seed, draw = np.unravel_index(index, self._shape)
            places = setting, seed, draw, (setting, draw)
            return _Lane._make(
                jax.tree.map(operator.itemgetter(at), part)
                for part, at in zip(own, places, strict=True)
            )

        return common, select, staged.finish

    def _validity(self, common: _Common, settings: list[Array | None]) -> Array:
        """`[settings, draws]`. It raises for what is wrong in every fit."""

        def of_draw(labeled: Array | None) -> Array:
            def check(settings: list[Array | None]) -> Array:
                return cast(
                    Array, check_fit(common.learner(settings), common.rows(labeled))
                )

            if has_lanes(self._learners):
                return jax.vmap(check)(settings)
            valid = check(settings)
            return checks.namespace(valid).reshape(valid, 1)

        valid = of_draw(None)[:, None]
        if self._masks is None:
            return valid
        return jax.lax.map(of_draw, self._masks).T


def _as_masks(labeled: ArrayLike | None, data: Rows) -> Array | None:
    if labeled is None:
        return None
    masks = checks.namespace(labeled).asarray(labeled)
    if masks.dtype != bool or masks.shape[1:] != (data.num_rows,) or not len(masks):
        raise ValueError(
            f"labeled must hold a boolean mask for each draw, "
            f"[draws, {data.num_rows}]; got {masks.dtype}{list(masks.shape)}."
        )
    return masks


def _most_labeled(data: Rows, masks: Array | None) -> Rows:
    """The data under the mask that leaves it the most labels, if that is known."""
    if masks is None or data.layout is not None or checks.is_traced((data, masks)):
        return data
    is_labeled = np.asarray(data.labeled) & (np.asarray(data.weight) > 0)
    return data.with_labeled(masks[(masks & is_labeled).sum(1).argmax()])


def _lane_work(common: _Common, lane: _Lane) -> float:
    return fit_work(common.learner(lane.settings), common.data)


@programs.compiled(work=_lane_work)
def _fit_lane(common: _Common, lane: _Lane) -> Fit[Model]:
    return common.fit(lane)


@programs.compiled(work=None)
def _fit_batch(common: _Common, lanes: _Lane) -> Fit[Model]:
    return jax.vmap(interruptible(common.fit))(lanes)


def _on_each_device(
    mesh: jax.sharding.Mesh, common: _Common, reduce: _Reduce[T]
) -> Callable[[_Lane], T]:
    """A function that fits a batch of lanes, each device running its own loops."""
    if common.data.layout is not None:
        raise ValueError("Spread either the rows, with shard, or the fits, with mesh=.")
    split, whole = sharding.along_all_axes(mesh), sharding.replicated(mesh)
    shared = jax.device_put(jax.device_get(common), whole)

    def run(lanes: _Lane) -> T:
        with sharding.using(mesh):
            fits = _fit_spread(shared, jax.device_put(lanes, split), mesh=mesh)
            # Apart from the fits, so that a new `keep` does not compile them again.
            return jax.device_put(jax.vmap(reduce)(fits), whole)

    return run


@programs.compiled(work=None)
def _fit_spread(
    common: _Common, lanes: _Lane, *, mesh: jax.sharding.Mesh
) -> Fit[Model]:
    def own_lanes(common: _Common, lanes: _Lane) -> Fit[Model]:
        size = len(lanes.valid)
        return jax.lax.map(common.fit, lanes, batch_size=None if size == 1 else size)

    split, whole = sharding.along_all_axes(mesh).spec, sharding.replicated(mesh).spec
    return jax.shard_map(
        own_lanes, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
    )(common, lanes)
