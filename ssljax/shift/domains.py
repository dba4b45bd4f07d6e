"""Which rows are from the source domain, and which from the target."""

import dataclasses
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree, static
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax.core.learner import Learner
from ssljax.core.model import M
from ssljax.core.rows import Rows, target_rows
from ssljax.core.staging import flattened
from ssljax.inputs.building import read_domains


def domain_weights(data: Rows) -> tuple[jax.Array, jax.Array]:
    """Each row's weight in the source and in the target, `[n]`; 0 in the other's."""
    is_target = target_rows(data)
    where = checks.namespace(is_target, data.weight).where
    sides = where(is_target, 0, data.weight), where(is_target, data.weight, 0)
    return checks.on_device(sides)


def source_labels_only(data: Rows) -> Rows:
    """Hide the target's labels, and move no row between the domains by that."""
    is_target = target_rows(data)
    return dataclasses.replace(data, is_target=is_target).with_labeled(~is_target)


@pytree
class Domains:
    """The rows of both domains, without their labels.

    Attributes:
        x: The features of all rows, `[n, d]`.
        source: Each row's weight in the source, `[n]`; 0 for a target row.
        target: Each row's weight in the target, `[n]`; 0 for a source row.
        boundary: The first target row, if the source rows are known to come first.
    """

    x: Matrix
    source: jax.Array
    target: jax.Array
    boundary: int | None = static(default=None)

    @classmethod
    def of(cls, data: Rows) -> "Domains":
        """Those of `data`, with its arrays flattened and any views side by side."""
        return cls(matrix.side_by_side(flattened(data).x), *domain_weights(data))

    @classmethod
    def stack(cls, source: object, target: object) -> "Domains":
        """Check two samples in any form that `as_matrix` takes, and join them."""
        first = matrix.views(target)[0]
        if np.shape(first)[:1] == (0,):
            raise ValueError("target has no rows. Pass a sample of the target domain.")
        top, bottom = map(matrix.side_by_side, read_domains(source, target)[:2])
        if top.shape[1] != bottom.shape[1]:
            raise ValueError(
                f"source has {top.shape[1]} columns and target has "
                f"{bottom.shape[1]}. Build both with one vocabulary or encoder."
            )
        boundary = top.shape[0]
        is_target = np.arange(boundary + bottom.shape[0]) >= boundary
        weight = is_target.astype(top.dtype)
        sides = checks.on_device(1 - weight), checks.on_device(weight)
        return cls(matrix.stack_rows(top, bottom), *sides, boundary)

    def sides(self, array: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Two parts of `[n, ...]`: one holds all source rows, one all target rows.

        Where the rows are told apart by their weights alone, both are the whole.
        """
        return array[: self.boundary], array[self.boundary :]

    def pad(self, values: jax.Array) -> jax.Array:
        """Extend a vector over the source's part in `sides` to all rows, with zeros."""
        return jnp.pad(values, (0, len(self.source) - len(values)))

    @property
    def side_shares(self) -> tuple[jax.Array, jax.Array]:
        """`shares`, each for the rows of its own part in `sides`."""
        source, target = self.shares
        return source[: self.boundary], target[self.boundary :]

    @property
    def present(self) -> jax.Array:
        """Which rows have a positive weight, `[n]`."""
        return (self.source > 0) | (self.target > 0)

    @property
    def shares(self) -> tuple[jax.Array, jax.Array]:
        """`source` and `target`, each scaled to sum to 1, or all 0 if it is empty."""
        return (
            safe_divide(self.source, self.source.sum()),
            safe_divide(self.target, self.target.sum()),
        )

    def as_data(self) -> Rows:
        """The problem of telling the domains apart: class 0 is the source."""
        targets = jnp.stack([self.source > 0, self.target > 0], 1)
        return Rows(
            x=self.x,
            targets=targets.astype(self.source.dtype),
            weight=self.source + self.target,
            classes=("source", "target"),
        )


class ShiftLearner(Learner[M]):
    """Base of the learners that need target rows.

    Target rows may have labels, from the user or from a wrapper such as `SelfTraining`.
    `train` passes those on to its base, but estimates the shift from `Domains.of` or
    `source_labels_only`. If the data has no `is_target`, a wrapper may leave no target
    rows, and `train` must bear it.
    """

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        source, target = domain_weights(data)
        yield Requirement(
            (target > 0).any(),
            "data has no target rows of positive weight. Build it with "
            "Data.from_domains(source=, labels=, target=), or leave the rows of the "
            "target domain unlabeled.",
        )
        yield from checks.label_requirements("The source", source @ data.targets > 0)
        yield from super().requirements(data)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        return {
            **super().exempt_checks,
            "no_unlabeled_rows": "Data without target rows is refused.",
        }
