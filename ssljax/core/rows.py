"""The one traced data type: rows with soft targets and weights."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree, static
from ssljax._base.types import Array, ArrayLike, Classes, Label, PyTree
from ssljax._linalg import arrays, matrix, sharding
from ssljax._linalg.matrix import Features, Matrix, as_matrix
from ssljax._linalg.sharding import Layout
from ssljax.core import row_fields
from ssljax.core.array_rows import ArrayRows, keeps_shapes
from ssljax.core.encoders import ColumnNames, Encoder
from ssljax.core.raw import Raw
from ssljax.core.votes import Votes


class Schema(NamedTuple):
    """What a model remembers of its data: the classes, and each view's width."""

    classes: Classes
    columns: tuple[int, ...]

    def of_width(self, width: int) -> "Schema":
        """The same classes, for one view of so many columns."""
        return Schema(self.classes, (width,))


@pytree
class Other:
    """Names the class of the rows that belong to none of the others."""

    label: Label = static()


@pytree
class Rows:
    """What `Learner.train` takes. All of it works under tracing.

    `ssljax.Data` describes the fields, and adds the constructors and other work on the
    host. A subclass may add arrays with an entry for each row along their first axis:
    they are padded, selected and sharded with the rest.
    """

    x: Features
    targets: jax.Array
    weight: jax.Array
    classes: Classes = static()
    groups: jax.Array | None = None
    graph: Matrix | None = None
    is_target: jax.Array | None = None
    layout: Layout | None = static(default=None)
    _: dataclasses.KW_ONLY
    encoder: Encoder | None = static(default=None)
    raw: Raw | None = None
    votes: Votes | None = None
    answered: jax.Array | None = None
    other: Other | None = None

    @property
    def is_multilabel(self) -> bool:
        """Whether a row may have several labels, or be known to have none."""
        return self.answered is not None

    @property
    def is_seeded(self) -> bool:
        """Whether rules gave the labels, so that scores on them show no accuracy."""
        return self.votes is not None and self.votes.seeds is not None

    @property
    def seed_rules(self) -> tuple[tuple[int, int], ...]:
        """Pairs of a column and a class, unless those have been replaced since."""
        if self.votes is None or (seeds := self.votes.seeds) is None:
            return ()
        return seeds.rules * (self.schema == (seeds.classes, (seeds.width,)))

    @property
    def num_rows(self) -> int:
        """The number of rows, labeled or not, without the padding that `shard` adds."""
        return self.weight.shape[-1] if self.layout is None else self.layout.num_rows

    @property
    def num_shards(self) -> int:
        """How many devices the rows are spread over."""
        return 1 if self.layout is None else self.layout.mesh.size

    @property
    def labeled(self) -> jax.Array:
        """Which rows have a target, `[n]`."""
        if self.answered is not None:
            return self.answered
        targets = checks.namespace(self.targets).asarray(self.targets)
        return checks.on_device((targets > 0).any(-1))

    @property
    def has_lone_label(self) -> jax.Array:
        """Whether some class has just one labeled row."""
        xp = checks.namespace(self.targets, self.weight)
        is_given = xp.asarray(self.targets) * xp.asarray(self.weight)[:, None] > 0
        return checks.on_device(xp.asarray((is_given.sum(0) == 1).any()))

    @property
    def schema(self) -> Schema:
        """The classes and the width of each view, for a `Model`."""
        if keeps_shapes(self.encoder):
            return Schema(self.classes, (self.encoder.width,))
        return Schema(self.classes, matrix.widths(self.x))

    def with_labeled(self, mask: ArrayLike) -> Self:
        """Hide the labels outside a boolean `[n]` mask. Works under tracing."""
        mask = self._per_row(mask, lambda size: checks.row_mask("mask", mask, size))
        xp = checks.namespace(mask, self.targets) if self.layout is None else jnp
        with self.on_mesh():
            targets = xp.where(xp.asarray(mask)[:, None], self.targets, 0)
            answered = jax.tree.map(lambda a: xp.asarray(a) & mask, self.answered)
        targets, answered = checks.on_device((targets, answered))
        return dataclasses.replace(self, targets=targets, answered=answered)

    def replace(
        self,
        *,
        x: object = None,
        targets: ArrayLike | None = None,
        weight: ArrayLike | None = None,
    ) -> Self:
        """Change the features, targets or weights of the rows. Works under tracing.

        A new `x` owes nothing to the old encoder, which is dropped. In data from
        `from_arrays` it is read as there.
        """
        changes: dict[str, PyTree] = {}
        if x is not None:
            if self.layout is not None:
                raise ValueError("data is sharded. Replace x first, and then shard.")
            if keeps_shapes(self.encoder):
                x = checks.on_device(arrays.read(x))
                changes = {"x": x, "encoder": ArrayRows.of(x)}
            else:
                changes = {"x": as_matrix(x), "encoder": ColumnNames.of(x)}
            changes["raw"] = None
            if matrix.num_rows(changes["x"]) != self.num_rows:
                raise ValueError(
                    f"x has {matrix.num_rows(changes['x'])} rows, but the data has "
                    f"{self.num_rows}. Build a new Data to change the rows."
                )
        if targets is not None and self.is_multilabel:
            given, is_given = row_fields.as_label_sets(targets, *self.targets.shape)
            xp = checks.namespace(given, self.labeled)
            is_given &= xp.asarray(self.labeled) | (given > 0).any(1)
            changes["targets"], changes["answered"] = checks.on_device(
                (given, is_given)
            )
        elif targets is not None:
            changes["targets"] = self._per_row(
                targets,
                lambda size: row_fields.as_targets(targets, size, len(self.classes)),
            )
        if weight is not None:
            changes["weight"] = self._per_row(
                weight, lambda size: row_fields.as_weight(weight, size)
            )
        return dataclasses.replace(self, **changes)

    def bare(self) -> Self:
        """Without what made `x`, so that all data of one shape shares a program."""
        return dataclasses.replace(self, encoder=None, raw=None)

    def map_fields(self, function: Callable[[jax.Array], Array]) -> Self:
        """Apply a function to each array with an entry per row, but no matrix."""
        rest = dataclasses.replace(self, x=None, graph=None, votes=None)
        rest = jax.tree.map(function, rest)
        return dataclasses.replace(rest, x=self.x, graph=self.graph, votes=self.votes)

    def requirements(self) -> Iterator[Requirement]:
        """What every fit needs of the values."""
        if self.targets.ndim != 2 or self.weight.ndim != 1:
            raise ValueError("data is a stack of data sets. Fit them with jax.vmap.")
        yield from matrix.finite_requirements(self.x)
        if self.graph is not None:
            yield from row_fields.graph_requirements(matrix.stored_values(self.graph))
        yield from checks.weight_requirements(self.weight)
        if self.is_multilabel:
            yield row_fields.label_set_requirement(self.targets)
        else:
            yield from checks.target_requirements(self.targets)

    def on_mesh(self) -> contextlib.AbstractContextManager[object]:
        """A context for work on sharded rows, whatever mesh the caller has set."""
        if self.layout is None:
            return contextlib.nullcontext()
        return sharding.using(self.layout.mesh)

    def _per_row(self, given: ArrayLike, check: Callable[[int], Array]) -> jax.Array:
        """Check an array that has one entry per row, and lay it out as the rows are."""
        layout = self.layout
        if layout is None:
            return checks.on_device(check(self.num_rows))
        return row_fields.laid_out(layout, given, check)


def truly_labeled(data: Rows) -> jax.Array:
    """The rows whose label no seed rule gave, `[n]`."""
    if data.votes is None or data.votes.seeds is None:
        return data.labeled
    xp = checks.namespace(data.targets, data.votes.seeds.has_true_label)
    return xp.asarray(data.labeled) & xp.asarray(data.votes.seeds.has_true_label)


def presence(data: Rows) -> jax.Array:
    """1 for each row of positive weight, and 0 for an absent one, `[n]`."""
    return (data.weight > 0).astype(data.weight.dtype)


def target_rows(data: Rows) -> jax.Array:
    """`data.is_target`, or without it the unlabeled rows, `[n]`."""
    if data.is_target is not None:
        return data.is_target
    return ~checks.namespace(data.targets).asarray(data.labeled)
