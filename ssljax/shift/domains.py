"""Which rows are from the source domain, and which from the target."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree, static
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features
from ssljax.core.learner import Learner
from ssljax.core.rows import Rows, target_rows
from ssljax.inputs.building import read_domains


def with_domains(data: Rows) -> Rows:
    """Set `is_target`, so that hiding or adding labels moves no row between domains."""
    return dataclasses.replace(data, is_target=target_rows(data))


def source_labels_only(data: Rows) -> Rows:
    """`with_domains`, and every target row unlabeled. Estimate a shift from this."""
    return with_domains(data).with_labeled(~target_rows(data))


def domain_requirements(data: Rows) -> Iterator[Requirement]:
    """There are target rows, and the source has labeled rows of two classes."""
    domains = Domains.of(data)
    yield Requirement(
        (domains.target > 0).any(),
        "data has no target rows of positive weight. Build it with "
        "Data.from_domains(source=, labels=, target=), or leave the rows of the target "
        "domain unlabeled.",
    )
    yield from checks.label_requirements(
        "The source", domains.source @ data.targets > 0
    )


@pytree
class Domains:
    """The rows of both domains, without their labels.

    Attributes:
        x: The features of all rows, `[n, d]`.
        source: Each row's weight in the source, `[n]`; 0 for a target row.
        target: Each row's weight in the target, `[n]`; 0 for a source row.
        boundary: The first target row, if the source rows are known to come first.
    """

    x: Features
    source: jax.Array
    target: jax.Array
    boundary: int | None = static(default=None)

    @classmethod
    def of(cls, data: Rows) -> "Domains":
        """Split the weight of `data` by `target_rows`."""
        is_target = target_rows(data)
        where = checks.namespace(is_target, data.weight).where
        sides = where(is_target, 0, data.weight), where(is_target, data.weight, 0)
        return cls(data.x, *checks.on_device(sides))

    @classmethod
    def joined(cls, data: Rows) -> "Domains":
        """Like `of`, with any views side by side."""
        return dataclasses.replace(cls.of(data), x=matrix.side_by_side(data.x))

    @classmethod
    def stack(cls, source: Any, target: Any) -> "Domains":
        """Check two samples in any form that `as_matrix` takes, and join them."""
        first: Any = matrix.views(target)[0]
        if np.shape(first)[:1] == (0,):
            raise ValueError("target has no rows. Pass a sample of the target domain.")
        source, target = map(matrix.side_by_side, read_domains(source, target)[:2])
        if source.shape[1] != target.shape[1]:
            raise ValueError(
                f"source has {source.shape[1]} columns and target has "
                f"{target.shape[1]}. Build both with one vocabulary or encoder."
            )
        boundary = source.shape[0]
        is_target = np.arange(boundary + target.shape[0]) >= boundary
        weight = is_target.astype(source.dtype)
        x = matrix.stack_rows(source, target)
        return checks.on_device(cls(x, 1 - weight, weight, boundary))  # type: ignore[arg-type]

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


class ShiftLearner(Learner):
    """Base of the learners that need target rows.

    Target rows may have labels, from the user or from a wrapper such as `SelfTraining`.
    `train` passes those on to its base, but estimates the shift from `Domains.of` or
    `source_labels_only`. If the data has no `is_target`, a wrapper may leave no target
    rows, and `train` must bear it.
    """

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from domain_requirements(data)
        yield from super().requirements(data)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        return {
            **super().exempt_checks,
            "no_unlabeled_rows": "Data without target rows is refused.",
        }
