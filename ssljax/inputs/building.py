"""Checked rows, from matrices and labels as users have them."""

import dataclasses
from collections.abc import Sequence
from typing import TypedDict

import jax
import numpy as np

from ssljax._base import checks, frames
from ssljax._base.messages import Argument, Message
from ssljax._base.types import ArrayLike, Classes, Column, Label, Marks
from ssljax._linalg import arrays, matrix
from ssljax._linalg.matrix import Features, as_matrix
from ssljax.core import row_fields
from ssljax.core.array_rows import ArrayRows
from ssljax.core.encoders import ColumnNames, Encoder
from ssljax.core.rows import Rows
from ssljax.inputs import labels as label_codes
from ssljax.inputs import leaks
from ssljax.inputs.precision import check_precision


class RowOptions(TypedDict, total=False):
    """The keywords of `Data.from_labels`, which the other constructors hand on."""

    labeled: ArrayLike | None
    unlabeled: Marks
    weight: ArrayLike | None
    groups: Column | None
    graph: object
    classes: Sequence[Label] | None


def labeled_rows(
    name: str,
    x: Features,
    y: Column,
    *,
    labeled: ArrayLike | None = None,
    unlabeled: Marks = None,
    weight: ArrayLike | None = None,
    groups: Column | None = None,
    graph: object = None,
    classes: Sequence[Label] | None = None,
) -> Rows:
    """`Data.from_labels` for converted features. Errors call the labels `name`."""
    known = () if classes is None else label_codes.sort_classes("classes", classes)
    found, codes = label_codes.encode(
        name, y, matrix.num_rows(x), labeled=labeled, unlabeled=unlabeled, known=known
    )
    ordered = found if classes is None else known
    if unknown := sorted({*found} - {*ordered}, key=found.index):
        raise ValueError(
            Message(
                f"{name} holds {unknown[0]!r}, which is not in ",
                Argument("classes"),
                ".",
            )
        )
    codes = label_codes.positions(found, codes, ordered)
    targets = codes[:, None] == np.arange(len(ordered))
    # Data with no label at all serves `suggest`, and `fit` refuses it.
    checked = name if found and classes is None else None
    return build_rows(checked, x, targets, ordered, weight, groups, graph)


def with_domains(data: Rows, is_target: ArrayLike | None) -> Rows:
    """Mark the rows of a target domain, if there is one."""
    if is_target is None:
        return data
    mask = checks.row_mask("is_target", is_target, data.num_rows)
    return dataclasses.replace(data, is_target=checks.on_device(mask))


def domain_rows(
    source: object,
    labels: Column,
    target: object,
    *,
    labeled: ArrayLike | None,
    unlabeled: Marks,
    weight: ArrayLike | None,
) -> Rows:
    """`Data.from_domains` for matrices and arrays."""
    given = source
    encoder: Encoder | None
    if getattr(source, "ndim", 2) > 2:
        source = arrays.read(source, "source")
        shapes = ArrayRows.of(source)
        target, encoder = shapes.encode(target, "target"), shapes
    else:
        source, target, encoder = read_domains(source, target)
        check_precision(given, "source")
    frames.check_aligned(source=given, labels=labels, labeled=labeled)
    if matrix.widths(source) != matrix.widths(target):
        raise ValueError(
            f"source has {list(matrix.widths(source))} columns and target has "
            f"{list(matrix.widths(target))}. Build both with one vocabulary or encoder."
        )
    classes, codes = label_codes.encode(
        "labels",
        labels,
        matrix.num_rows(source),
        labeled=labeled,
        unlabeled=unlabeled,
    )
    codes = np.pad(codes, (0, matrix.num_rows(target)), constant_values=-1)
    if weight is not None and np.shape(weight) != codes.shape:
        raise ValueError(
            f"weight has shape {np.shape(weight)}, but covers both domains. "
            f"Pass {len(codes)} weights: the source rows', then the target rows'."
        )
    x = tuple(map(matrix.stack_rows, matrix.views(source), matrix.views(target)))
    targets = codes[:, None] == np.arange(len(classes))
    data = build_rows(
        "labels", x if isinstance(source, tuple) else x[0], targets, classes, weight
    )
    leaks.check_frame(given, data, labels)
    is_target = jax.device_put(np.arange(len(codes)) >= matrix.num_rows(source))
    return dataclasses.replace(data, is_target=is_target, encoder=encoder)


def read_domains(
    source: object, target: object
) -> tuple[Features, Features, Encoder | None]:
    """Both samples as matrices, with the target's columns in the source's order."""
    names = ColumnNames.of(source)
    target = target if names is None else names.encode(target, "target")
    both = as_matrix(source, name="source"), as_matrix(target, name="target")
    return *both, names or ColumnNames.of(target)


def build_rows(
    label_name: str | None,
    x: Features,
    targets: ArrayLike,
    classes: Classes,
    weight: ArrayLike | None,
    groups: Column | None = None,
    graph: object = None,
) -> Rows:
    """Check and convert the fields. With a `label_name`, two classes need labels."""
    num_rows = matrix.num_rows(x)
    weight = row_fields.as_weight(
        np.ones(num_rows) if weight is None else weight, num_rows
    )
    targets = row_fields.as_targets(targets, num_rows, len(classes))
    if label_name is not None:
        checks.enforce(checks.label_requirements(label_name, weight @ targets > 0))
    return Rows(
        x=x,
        targets=checks.on_device(targets),
        weight=checks.on_device(weight),
        classes=classes,
        groups=None if groups is None else _as_groups(groups, num_rows),
        graph=None if graph is None else row_fields.as_graph(graph, num_rows),
    )


def _as_groups(groups: Column, num_rows: int) -> jax.Array:
    """Each row's group as a number. A row without one is alone in its own."""
    found, codes = label_codes.factorize("groups", groups, np.ones(num_rows, bool))
    missing = codes < 0
    codes[missing] = len(found) + np.arange(missing.sum())
    return jax.device_put(codes.astype(np.int32))
