"""Checked rows, from matrices and labels as users have them."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TypedDict, TypeVar, Unpack

import jax
import numpy as np

from ssljax._base import checks, frames
from ssljax._base.messages import Argument, Message
from ssljax._base.types import Array, ArrayLike, Classes, Column, Label, Marks, PyTree
from ssljax._base.values import is_blank, is_missing, plain, plain_list
from ssljax._linalg import arrays, matrix
from ssljax._linalg.matrix import Features, as_matrix
from ssljax.core import row_fields
from ssljax.core.array_rows import ArrayRows
from ssljax.core.encoders import ColumnNames, Encoder, find_columns
from ssljax.core.rows import Other, Rows
from ssljax.inputs import labels as label_codes
from ssljax.inputs import leaks
from ssljax.inputs.label_spellings import same_classes
from ssljax.inputs.precision import check_precision
from ssljax.inputs.votes import read_votes

R = TypeVar("R", bound=Rows)


class Supervision(TypedDict, total=False):
    """The keywords that every constructor of `Data` takes."""

    votes: object
    multilabel: bool | str
    other: Label


class RowOptions(Supervision, total=False):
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
    y: Column | None,
    *,
    labeled: ArrayLike | None = None,
    unlabeled: Marks = None,
    weight: ArrayLike | None = None,
    groups: Column | None = None,
    graph: object = None,
    classes: Sequence[Label] | None = None,
    **supervision: Unpack[Supervision],
) -> Rows:
    """`Data.from_labels` for converted features. Errors call the labels `name`."""
    known = () if classes is None else label_codes.sort_classes("classes", classes)
    allowed = *known, supervision.get("other")
    ordered, targets = read_targets(
        name, y, matrix.num_rows(x), labeled, unlabeled, known, supervision
    )
    if classes is not None and (unknown := [c for c in ordered if c not in allowed]):
        raise ValueError(
            Message(
                f"{name} holds {unknown[0]!r}, which is not in ",
                Argument("classes"),
                ".",
            )
        )
    # Data with no label at all serves `suggest`, and `fit` refuses it.
    checked = name if ordered and classes is None else None
    data = build_rows(checked, x, targets, ordered, weight, supervision, groups, graph)
    return with_supervision(data, supervision, unlabeled, is_closed=classes is not None)


def read_targets(
    name: str,
    y: Column | None,
    num_rows: int,
    labeled: ArrayLike | None,
    unlabeled: Marks,
    known: Classes,
    supervision: Supervision,
) -> tuple[Classes, np.ndarray]:
    """The labels' classes with the `known` ones, and targets as `build_rows` takes."""
    y = [None] * num_rows if y is None else y
    if multilabel := supervision.get("multilabel"):
        return label_codes.read_sets(
            name,
            y,
            num_rows,
            separator=multilabel if isinstance(multilabel, str) else "",
            labeled=labeled,
            unlabeled=unlabeled,
            known=known,
        )
    other = supervision.get("other")
    spelled = known if other is None or other in known else (*known, other)
    found, codes = label_codes.read(
        name, y, num_rows, labeled=labeled, unlabeled=unlabeled, known=spelled
    )
    classes = label_codes.sort_classes(name, {*known, *found})
    codes = label_codes.positions(found, codes, classes)
    return classes, codes[:, None] == np.arange(len(classes))


def read_soft_targets(
    targets: ArrayLike, num_rows: int, classes: Sequence[Label] | None
) -> tuple[Classes, Array]:
    """The sorted classes, and the targets with their columns in that order."""
    headers = frames.column_names(targets)
    targets = checks.floats("targets", targets)
    if classes is None:
        classes = range(targets.shape[-1] if targets.ndim == 2 else 0)
    ordered = label_codes.sort_classes("classes", classes)
    row_fields.check_target_shape(targets, num_rows, len(ordered))
    column = {label: i for i, label in enumerate(plain_list(classes))}
    order = [column[label] for label in ordered]
    names = list(map(str, ordered))
    if headers and not frames.are_numbered(headers) and {*headers} == {*names}:
        order = find_columns(names, headers, "targets")
    return ordered, targets[:, order]


def relabeled(data: R, rows: np.ndarray, labels: Column) -> R:
    """`Data.with_labels`, for the numbers of the rows."""
    if len(np.unique(rows)) < len(rows):
        raise ValueError("rows names a row twice. Give each row one label.")
    shape = np.asarray(labels, object).shape[: 1 if data.is_multilabel else None]
    if shape != rows.shape:
        raise ValueError(
            f"labels has shape {shape}, but rows selects {len(rows)}. Pass a list "
            "with one label for each."
        )
    kind = Supervision(multilabel=data.is_multilabel)
    classes, given = read_targets(
        "labels", labels, len(rows), None, None, data.classes, kind
    )
    data = with_classes(data, "labels", classes)
    targets = np.array(data.targets)
    targets[rows] = np.nan_to_num(given)
    changes: dict[str, PyTree] = {"targets": targets}
    if data.is_multilabel:
        changes["answered"] = np.array(data.labeled)
        changes["answered"][rows] = ~np.isnan(given).any(1)
    if data.votes is not None and (seeds := data.votes.seeds) is not None:
        is_true = np.isin(np.arange(data.num_rows), rows) | np.asarray(
            seeds.has_true_label
        )
        seeds = dataclasses.replace(seeds, has_true_label=checks.on_device(is_true))
        changes["votes"] = data.votes.replace(seeds=seeds)
    return dataclasses.replace(data, **checks.on_device(changes))


def with_supervision(
    data: Rows, given: Supervision, unlabeled: Marks = None, *, is_closed: bool
) -> Rows:
    """Add any class of `other`, and any votes, which may bring classes too."""
    votes, other = given.get("votes"), plain(given.get("other"))
    if data.is_multilabel and (votes is not None or other is not None):
        raise ValueError(
            Message(
                Argument("multilabel"),
                " goes with neither ",
                Argument("votes"),
                " nor ",
                Argument("other"),
                ". With several labels a row, one that has none of them gets none.",
            )
        )
    if other is not None:
        if is_missing(other) or is_blank(other):
            raise ValueError(Message(Argument("other"), " must be a class's name."))
        other = same_classes("other", {other: 1}, data.classes)[other]
        data = with_classes(data, "other", [other])
        data = dataclasses.replace(data, other=Other(other))
    if votes is None:
        return data
    classes, read = read_votes(
        votes,
        data.num_rows,
        data.classes,
        unlabeled=unlabeled,
        is_closed=is_closed,
        num_labels=int(np.count_nonzero(data.labeled)),
    )
    return dataclasses.replace(with_classes(data, "votes", classes), votes=read)


def with_classes(data: R, name: str, more: Iterable[Label]) -> R:
    """With further classes, which no row has yet."""
    classes = label_codes.sort_classes(name, {*data.classes, *more})
    if classes == data.classes:
        return data
    positions = [classes.index(label) for label in data.classes]
    targets = np.zeros((data.num_rows, len(classes)), data.targets.dtype)
    targets[:, positions] = data.targets
    return dataclasses.replace(
        data,
        targets=jax.device_put(targets),
        classes=classes,
        votes=data.votes and data.votes.renumbered(positions, len(classes)),
    )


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
    **supervision: Unpack[Supervision],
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
    count, more = matrix.num_rows(source), matrix.num_rows(target)
    classes, targets = read_targets(
        "labels", labels, count, labeled, unlabeled, (), supervision
    )
    blank = np.nan if supervision.get("multilabel") else 0
    targets = np.pad(targets, ((0, more), (0, 0)), constant_values=blank)
    if weight is not None and np.shape(weight) != (count + more,):
        raise ValueError(
            f"weight has shape {np.shape(weight)}, but covers both domains. "
            f"Pass {count + more} weights: the source rows', then the target rows'."
        )
    views = tuple(map(matrix.stack_rows, matrix.views(source), matrix.views(target)))
    x = views if isinstance(source, tuple) else views[0]
    data = build_rows("labels", x, targets, classes, weight, supervision)
    data = with_supervision(data, supervision, unlabeled, is_closed=False)
    leaks.check_frame(given, data, labels)
    is_target = jax.device_put(np.arange(count + more) >= count)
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
    supervision: Supervision,
    groups: Column | None = None,
    graph: object = None,
) -> Rows:
    """Check and convert the fields.

    With a `label_name`, and no other supervision, two classes need labels.
    """
    num_rows = matrix.num_rows(x)
    weight = row_fields.as_weight(
        np.ones(num_rows) if weight is None else weight, num_rows
    )
    answered = None
    if supervision.get("multilabel"):
        targets, answered = row_fields.as_label_sets(targets, num_rows, len(classes))
    else:
        targets = row_fields.as_targets(targets, num_rows, len(classes))
    is_plain = all(given is None or given is False for given in supervision.values())
    if label_name is not None and is_plain:
        checks.enforce(checks.label_requirements(label_name, weight @ targets > 0))
    return Rows(
        x=x,
        targets=checks.on_device(targets),
        weight=checks.on_device(weight),
        classes=classes,
        groups=None if groups is None else _as_groups(groups, num_rows),
        graph=None if graph is None else row_fields.as_graph(graph, num_rows),
        answered=checks.on_device(answered),
    )


def _as_groups(groups: Column, num_rows: int) -> jax.Array:
    """Each row's group as a number. A row without one is alone in its own."""
    found, codes = label_codes.factorize("groups", groups, np.ones(num_rows, bool))
    missing = codes < 0
    codes[missing] = len(found) + np.arange(missing.sum())
    return jax.device_put(codes.astype(np.int32))
