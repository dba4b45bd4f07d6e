"""One yes-or-no problem for each label, all in one program."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree, static
from ssljax._base.types import PyTree
from ssljax._linalg.matrix import Features
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.learner import Learner, check_base
from ssljax.core.model import Model, check_part
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.rows import Rows

_SURE = 80.0  # Log-odds past which a probability is 0 or 1.


@pytree
class OneVsRestModel(Model):
    """A model of two classes for each label. `member` gives one of them.

    Attributes:
        first: The first label's. The others share what does not depend on the labels.
        paths: Those of its leaves in which the labels differ.
        values: For each of those, all the labels' values, `[K, ...]`.
        constant: 1 for a label that every labeled row had, -1 for one that none had,
            and 0 for one that was fitted, `[K]`.
        is_exclusive: Whether a row has just one label. If not, the logits are log-odds.
    """

    stored_as = "one_vs_rest"

    first: Model
    paths: stored.Names = static()
    values: tuple[jax.Array, ...]
    constant: jax.Array = stored.reals("K")
    is_exclusive: bool = static()

    may_pad = True

    def member(self, position: int) -> Model:
        """The model of one label, by its position in `classes`."""
        return self._with([each[position] for each in self.values])

    def logits(self, x: Features) -> jax.Array:
        def odds(values: Sequence[jax.Array]) -> jax.Array:
            return jnp.diff(self._with(values).logits(x))[:, 0]

        found = jax.vmap(odds, out_axes=1, axis_size=len(self.classes))(self.values)
        found = jnp.where(
            self.constant, _SURE * self.constant, found.clip(-_SURE, _SURE)
        )
        return jax.nn.log_sigmoid(found) if self.is_exclusive else found

    def requirements(self, x: Features) -> Iterable[Requirement]:
        return self.first.requirements(x)

    def check_stored(self) -> None:
        check_part(self.first, 2, self.schema.columns)
        leaves, lanes = _by_path(self.first), np.shape(self.constant)
        wanted = [
            (*lanes, *np.shape(leaves[path])[len(lanes) - 1 :])
            for path in self.paths
            if path in leaves
        ]
        is_sound = [*map(np.shape, self.values)] == wanted
        stored.require(is_sound, "values needs an array for each path and label.")

    def _with(self, values: Sequence[jax.Array]) -> Model:
        leaves = _by_path(self.first) | dict(zip(self.paths, values, strict=True))
        return jax.tree.unflatten(jax.tree.structure(self.first), leaves.values())


@pytree
class OneVsRest(Learner[Model]):
    """Fit the base to each label against all the rest, under one `vmap`.

    Work that no label changes, such as building a graph, is done once. On data with
    several labels a row, each label gets its own probability, and is predicted from 0.5
    on. On other data they are scaled to sum to 1. See :doc:`/labels`.

    Attributes:
        base: Any learner. Its classes are `False` and `True`.

    Examples:
        >>> from ssljax import LogisticRegression
        >>> x, y = [[4, 0], [0, 4], [4, 4], [0, 0]], [["a"], ["b"], ["a", "b"], []]
        >>> data = Data.from_labels(x, y, multilabel=True)
        >>> OneVsRest(LogisticRegression()).fit(data).model.predict([[5, 5], [0, 1]])
        [['a', 'b'], []]
    """

    base: Learner

    abilities = Abilities(takes_multilabel=True, takes_arrays=True, passes=0, refits=8)

    def __post_init__(self) -> None:
        check_base("base", self.base)
        super().__post_init__()

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield Requirement(
            ~_constant(data).all(),
            "All labeled rows have the same labels. Label a row that differs.",
        )
        yield from self.base.requirements(_binary(data, _columns(data)[:, 0]))

    def sized_for(self, data: Rows) -> Self:
        return self.replace(base=self.base.sized_for(data))

    def baseline(self) -> Learner:
        return self.replace(base=self.base.baseline())

    def train(self, data: Rows, key: jax.Array) -> Fit[Model]:
        structures = []

        def one_label(column: jax.Array) -> tuple[PyTree, PyTree]:
            rows = _binary(data, column)
            fit = self.base.train(rows, key)
            proba = jax.nn.softmax(fit.model.logits(data.x))
            proba = jnp.where(fit.targets.any(1, keepdims=True), fit.targets, proba)
            structures.append((jax.tree.structure(fit.model), [*_by_path(fit.model)]))
            own, shared = _apart(_by_path(fit.model))
            return (own, proba[:, 1], fit.status, fit.num_steps), shared

        (own, proba, statuses, steps), shared = jax.vmap(
            interruptible(one_label), in_axes=1, out_axes=(0, None)
        )(_columns(data))
        (structure, paths), constant = structures[0], _constant(data)
        first = shared | {path: values[0] for path, values in own.items()}
        model: Model = OneVsRestModel(
            first=jax.tree.unflatten(structure, [first[path] for path in paths]),
            paths=tuple(own),
            values=tuple(own.values()),
            constant=constant,
            is_exclusive=not data.is_multilabel,
            schema=data.schema,
        )
        proba = jnp.where(constant, constant > 0, proba.T)
        if data.is_multilabel:
            half = jnp.full_like(constant, 0.5)
            model = MultilabelModel(model, half, schema=data.schema)
        else:
            proba = safe_divide(proba, proba.sum(1, keepdims=True))
        targets = jnp.where(data.labeled[:, None], data.targets, proba)
        status = jnp.where(has_failed(statuses).any(), Status.NONFINITE, statuses.max())
        return Fit(model, targets, status.astype(jnp.int32), steps.max(), {})


def _constant(data: Rows) -> jax.Array:
    """As in `OneVsRestModel`."""
    weight = data.weight * data.labeled
    has, lacks = weight @ data.targets > 0, weight @ (1 - data.targets) > 0
    return has.astype(weight.dtype) - lacks


def _columns(data: Rows) -> jax.Array:
    """The targets, in which another label stands in for one that cannot be fitted."""
    is_constant = _constant(data) != 0
    return jnp.where(
        is_constant, data.targets[:, is_constant.argmin(), None], data.targets
    )


def _binary(data: Rows, column: jax.Array) -> Rows:
    targets = jnp.stack([1 - column, column], 1) * data.labeled[:, None]
    return dataclasses.replace(
        data,
        targets=targets,
        classes=(False, True),
        answered=None,
        votes=None,
        other=None,
    )


def _by_path(model: Model) -> dict[str, jax.Array]:
    pairs = jax.tree.leaves_with_path(model)
    return {jax.tree_util.keystr(path): leaf for path, leaf in pairs}


def _apart(
    leaves: Mapping[str, jax.Array],
) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
    """Under `vmap`: the leaves that differ between its lanes, and those that do not."""
    differs = dict.fromkeys(leaves, False)

    @jax.custom_batching.custom_vmap
    def probe(_: Mapping[str, jax.Array]) -> tuple[()]:
        return ()

    @probe.def_vmap
    def note(
        _: int, are_mapped: list[dict[str, bool]], __: object
    ) -> tuple[PyTree, PyTree]:
        differs.update(are_mapped[0])
        return (), ()

    probe(jax.lax.stop_gradient(dict(leaves)))
    own = {path: leaf for path, leaf in leaves.items() if differs[path]}
    return own, {path: leaf for path, leaf in leaves.items() if path not in own}
