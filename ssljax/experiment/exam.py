"""The rows on which `compare` scores its fits."""

import dataclasses

import jax
import numpy as np
import scipy.sparse

from ssljax._base.types import Column, Label, PyTree
from ssljax._linalg import matrix
from ssljax._linalg.matrix import HostMatrix
from ssljax.core.array_rows import encoded_rows, keeps_shapes
from ssljax.core.fit import Fit
from ssljax.core.model import Model
from ssljax.features.copies import find_copies
from ssljax.inputs import labels
from ssljax.inputs.data import Data

_FEWEST_ROWS = 10


@dataclasses.dataclass(frozen=True)
class Exam:
    """The rows of a test set, or else those of the data itself.

    Attributes:
        data: What is fitted.
        test_x: The test set's features, or `None`.
        truth: Each scored row's class, or -1 if it has none.
        units: A number that copies share, for the data's rows and then any test rows.
    """

    data: Data
    test_x: PyTree
    truth: np.ndarray
    units: np.ndarray

    @classmethod
    def of(
        cls,
        data: Data,
        truth: np.ndarray,
        test: tuple[object, Column | None] | None,
        unlabeled: Label,
    ) -> "Exam":
        """`truth` is that of the data's rows."""
        test_x, rows, known = None, _on_host(data.x)[: len(truth)], truth
        if test is not None:
            test_x, truth = _read(data, test, unlabeled)
            more, known = _on_host(test_x), np.r_[known, truth]
            if more.shape[1] != rows.shape[1]:
                raise ValueError(
                    f"test x has {more.shape[1]} columns, but x has {rows.shape[1]}."
                )
            rows = _joined([rows, more], axis=0)
        units = find_copies(rows, data.blocks, known, known >= 0).units
        return cls(data, test_x, truth, units)

    def scored(self, visible: np.ndarray) -> tuple[np.ndarray, int]:
        """The mask of the rows that count, and how many are left out as copies."""
        is_open = self.truth >= 0
        if self.test_x is None:
            is_open &= ~visible
        is_copy = np.isin(self._scored_units, self.units[: len(visible)][visible])
        is_scored = is_open & ~is_copy
        if is_scored.sum() < min(_FEWEST_ROWS, is_open.sum() / 2):
            raise ValueError(
                f"Of the {is_open.sum():,} rows to be scored, {is_scored.sum()} are "
                "left without the copies of those whose labels the learners see. Pass "
                "test=(x, y) with other rows, or keep fewer labels."
            )
        return is_scored, int((is_open & is_copy).sum())

    def is_right(self, fit: Fit[Model]) -> np.ndarray:
        """For each row."""
        if self.test_x is None:
            return _transduce(fit, self.data) == self.truth
        return np.asarray(fit.model.predict_index(self.test_x)) == self.truth

    def standard_error(self, deviations: np.ndarray) -> float:
        """Of a sum over the rows, with copies as one."""
        return float(np.linalg.norm(np.bincount(self._scored_units, deviations)))

    @property
    def _scored_units(self) -> np.ndarray:
        return self.units[-len(self.truth) :]


def _read(
    data: Data, test: tuple[object, Column | None], unlabeled: Label
) -> tuple[PyTree, np.ndarray]:
    if not isinstance(test, tuple | list) or len(test) != 2 or test[1] is None:
        raise TypeError("test must be a pair (x, y) of test features and labels.")
    x = encoded_rows(data.encoder, test[0], "test x")
    x = x if keeps_shapes(data.encoder) else matrix.map_views(matrix.to_device, x)
    count = matrix.num_rows(x)
    # -1 is a class here exactly if it is one in training.
    labeled = np.ones(count, bool) if -1 in data.classes else None
    classes, codes = labels.encode(
        "test y", test[1], count, labeled=labeled, unlabeled=unlabeled
    )
    position = {label: i for i, label in enumerate(data.classes)}
    if not position.keys() & set(classes):
        raise ValueError(
            f"test y has the labels {classes}, and none is among the training classes "
            f"{data.classes}. Write both in the same way."
        )
    never_predicted = len(position)
    expected = np.array([position.get(c, never_predicted) for c in classes])[codes]
    return x, np.where(codes >= 0, expected, -1)


def _on_host(x: PyTree) -> HostMatrix:
    parts = map(matrix.to_host, jax.tree.leaves(x, is_leaf=matrix.is_sparse))
    return _joined([part.reshape(part.shape[0], -1) for part in parts], axis=1)


def _joined(parts: list[HostMatrix], axis: int) -> HostMatrix:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts, axis, dtype=np.float32)
    stack = scipy.sparse.hstack if axis else scipy.sparse.vstack
    return stack([*map(scipy.sparse.csr_array, parts)], "csr", np.float32)


def _transduce(fit: Fit[Model], data: Data) -> np.ndarray:
    """The fit's own labeling of its rows, and its model's where it gave none."""
    targets = np.asarray(fit.targets)
    if targets.any(1).all():
        return targets.argmax(1)
    predicted = np.asarray(fit.model.predict_index(data.x))
    return np.where(targets.any(1) & (predicted >= 0), targets.argmax(1), predicted)
