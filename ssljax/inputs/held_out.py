"""Labeled rows that no fit learns from: a test set, or a validation set."""

from typing import NamedTuple

import numpy as np

from ssljax._base import frames
from ssljax._base.types import Classes, Column, Marks
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features
from ssljax.core.array_rows import encoded_rows, keeps_shapes
from ssljax.core.model import Model
from ssljax.core.rereading import RawReader
from ssljax.core.rows import Rows
from ssljax.core.source import Source
from ssljax.inputs import labels

Pair = tuple[object, Column | None]
"""Rows and their labels, as the user has them."""


class HeldOut(NamedTuple):
    """Rows that are encoded as some data's are.

    Attributes:
        x: As a model of that data takes it.
        truth: Each row's position in its classes: -1 without a label, and `K` for a
            label that is none of them. With several labels a row, as from `label_sets`.
        given: The rows as the user has them.
    """

    x: Features
    truth: np.ndarray
    given: object = None

    def rows_for(self, model: Model) -> object:
        """`x`, unless the model has an encoder of its own."""
        return self.given if isinstance(model.input_encoder, RawReader) else self.x

    @classmethod
    def of(
        cls,
        name: str,
        pair: Pair | None,
        data: Rows,
        *,
        unlabeled: Marks = None,
        allows_new_classes: bool = False,
    ) -> "HeldOut | None":
        """Errors call the pair `name`."""
        if pair is None:
            return None
        if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[1] is None:
            raise TypeError(f"{name} must be a pair (x, y) of rows and their labels.")
        frames.check_aligned(**{f"{name} x": pair[0], f"{name} y": pair[1]})
        given = pair[0][:] if isinstance(pair[0], Source) else pair[0]
        x = encoded_rows(data.encoder, given, f"{name} x")
        if not keeps_shapes(data.encoder):
            x = matrix.map_views(matrix.to_device, x)
            if (width := sum(matrix.widths(x))) != sum(data.schema.columns):
                raise ValueError(
                    f"{name} x has {width} columns, but x has "
                    f"{sum(data.schema.columns)}."
                )
        if data.is_multilabel:
            count = matrix.num_rows(x)
            return cls(x, label_sets(f"{name} y", pair[1], count, data.classes), given)
        found, codes = labels.encode(
            f"{name} y",
            pair[1],
            matrix.num_rows(x),
            unlabeled=unlabeled,
            known=data.classes,
        )
        new = [label for label in found if label not in data.classes]
        if len(new) == len(found):
            raise ValueError(
                f"{name} y has the labels {found}, and none is among the training "
                f"classes {data.classes}. Write both in the same way."
            )
        if new and not allows_new_classes:
            raise ValueError(
                f"{name} y holds {new[0]!r}, which is none of the classes "
                f"{data.classes}. Correct the label, or leave its rows out."
            )
        positions = labels.positions(found, codes, data.classes)
        is_new = (positions < 0) & (codes >= 0)
        return cls(x, np.where(is_new, len(data.classes), positions), given)


def label_sets(name: str, y: Column, count: int, classes: Classes) -> np.ndarray:
    """1 for each class that a row has, `[n, K]`; all -1 for an unlabeled row."""
    found, has = labels.read_sets(name, y, count, known=classes)
    if new := [label for label in found if label not in classes]:
        raise ValueError(
            f"{name} holds {new[0]!r}, which is none of the labels {classes!s:.200}. "
            "Correct it, or list it in the data's classes."
        )
    return np.nan_to_num(has, nan=-1).astype(int)


def label_codes(truth: np.ndarray) -> np.ndarray:
    """A number for each different class or set of labels, and -1 for none, `[n]`."""
    if truth.ndim == 1:
        return truth
    codes = np.unique(truth, axis=0, return_inverse=True)[1].ravel()
    return np.where(truth[:, 0] < 0, -1, codes)


def truth_of(data: Rows) -> np.ndarray:
    """As `HeldOut.truth`, for the data's own rows. An absent row has none."""
    targets = np.asarray(data.targets)
    is_given = np.asarray(data.labeled) & (np.asarray(data.weight) > 0)
    if data.is_multilabel:
        return np.where(is_given[:, None], targets >= 0.5, -1)
    return np.where(is_given, targets.argmax(1), -1)
