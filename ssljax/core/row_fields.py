"""Conversion and checks of what `Rows` hold beside the features."""

from collections.abc import Callable, Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.types import Array, ArrayLike
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix, as_matrix
from ssljax._linalg.sharding import Layout


def check_target_shape(targets: Array, num_rows: int, num_classes: int) -> None:
    """Refuse anything but a row for each row and a column for each class."""
    if targets.shape != (num_rows, num_classes):
        raise ValueError(
            f"targets has shape {targets.shape}, but needs one row for each of the "
            f"{num_rows} rows of x and one column for each of {num_classes} classes. "
            "For plain labels, use Data.from_labels."
        )


def as_targets(targets: ArrayLike, num_rows: int, num_classes: int) -> Array:
    """Checked soft targets, in the working precision."""
    targets = checks.floats("targets", targets)
    check_target_shape(targets, num_rows, num_classes)
    checks.enforce(checks.target_requirements(targets))
    return targets


def as_label_sets(
    targets: ArrayLike, num_rows: int, num_classes: int
) -> tuple[Array, Array]:
    """Each label's own probability, and which rows are labeled: those not all NaN."""
    targets = checks.floats("targets", targets)
    check_target_shape(targets, num_rows, num_classes)
    xp = checks.namespace(targets)
    answered = ~xp.isnan(xp.asarray(targets)).all(1)
    targets = xp.where(answered[:, None], targets, 0)
    checks.enforce([label_set_requirement(targets)])
    return targets, answered


def label_set_requirement(targets: Array) -> Requirement:
    """With several labels a row, each target is a probability."""
    return Requirement(
        ((targets >= 0) & (targets <= 1)).all(),
        "With several labels a row, each target must lie from 0 to 1. An unlabeled row "
        "is all NaN.",
    )


def as_weight(weight: ArrayLike, num_rows: int) -> Array:
    """Checked row weights, in the working precision."""
    weight = checks.floats("weight", weight)
    checks.one_per_row("weight", weight.shape, num_rows)
    checks.enforce(checks.weight_requirements(weight))
    return weight


def as_graph(given: object, num_rows: int) -> Matrix:
    """Checked edge weights, dense or sparse."""
    graph = as_matrix(given, name="graph")
    if getattr(graph, "shape", None) != (num_rows, num_rows):
        raise ValueError(
            f"graph has shape {getattr(graph, 'shape', 'tuple')}, but x has {num_rows} "
            f"rows. Pass one matrix of edge weights, of shape {(num_rows, num_rows)}."
        )
    if not checks.is_traced(graph):
        checks.enforce(graph_requirements(np.asarray(matrix.stored_values(graph))))
    return graph


def graph_requirements(weights: Array) -> Iterator[Requirement]:
    """Edge weights are finite and nonnegative."""
    yield checks.finite("graph", weights)
    yield checks.nonnegative(
        "graph", weights, "Edge weights are similarities: clip negative weights at 0."
    )


def laid_out(
    layout: Layout, given: ArrayLike, check: Callable[[int], Array]
) -> jax.Array:
    """`check(number of rows)` of an array with one entry per row, over the devices."""
    if isinstance(given, jax.Array) and checks.is_traced(given):
        is_padded = len(given) == layout.padded_rows
        if is_padded or layout.mesh.is_multi_process:
            return jnp.asarray(check(layout.padded_rows))
        room = [(0, layout.padded_rows - layout.num_rows)] + [(0, 0)] * (given.ndim - 1)
        return jnp.pad(check(layout.num_rows), room)
    if layout.mesh.is_multi_process:
        raise ValueError("data spans processes. Change the rows, and then shard.")
    is_padded = np.shape(cast(np.ndarray, given))[:1] == (layout.padded_rows,)
    return layout.place(check(layout.padded_rows if is_padded else layout.num_rows))
