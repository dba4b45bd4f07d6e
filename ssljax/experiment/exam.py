"""The rows on which `compare` scores its fits."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
import scipy.sparse

from ssljax._base.types import PyTree
from ssljax._linalg import matrix
from ssljax._linalg.matrix import HostMatrix
from ssljax.core.fit import Fit
from ssljax.core.model import Model
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.rows import Rows
from ssljax.features.copies import find_copies
from ssljax.inputs.held_out import HeldOut, label_codes

_GROUPS = 32  # Of the jackknife.
_FEWEST_ROWS = 10


@dataclasses.dataclass(frozen=True)
class Exam:
    """The rows of a test set, or else those of the data itself.

    Attributes:
        data: What is fitted.
        test: The test set, or `None`.
        truth: That of the scored rows, as in `HeldOut`.
        units: A number that copies share, for the data's rows and then any test rows.
        validated: Those numbers of the validation rows.
    """

    data: Rows
    test: HeldOut | None
    truth: np.ndarray
    units: np.ndarray
    validated: np.ndarray

    @classmethod
    def of(
        cls,
        data: Rows,
        truth: np.ndarray,
        test: HeldOut | None,
        validation: HeldOut | None,
    ) -> "Exam":
        """`truth` is that of the data's rows."""
        own = HeldOut(_on_host(data.x)[: len(truth)], truth)
        parts = [part for part in (own, test, validation) if part is not None]
        rows = _joined([own.x, *(_on_host(part.x) for part in parts[1:])], axis=0)
        known = np.concatenate([part.truth for part in parts])
        known = label_codes(known)
        units = find_copies(
            rows, data.encoder.blocks if data.encoder else (), known, known >= 0
        ).units
        cut = len(truth) + (0 if test is None else len(test.truth))
        validated = units[cut:][known[cut:] >= 0]
        return cls(data, test, (test or own).truth, units[:cut], validated)

    def scored(self, visible: np.ndarray) -> tuple[np.ndarray, int]:
        """The mask of the rows that count, and how many are left out as copies."""
        is_open = label_codes(self.truth) >= 0
        if self.test is None:
            is_open &= ~visible
        seen = np.r_[self.units[: len(visible)][visible], self.validated]
        is_copy = np.isin(self._scored_units, seen)
        is_scored = is_open & ~is_copy
        if is_scored.sum() < min(_FEWEST_ROWS, is_open.sum() / 2):
            raise ValueError(
                f"Of the {is_open.sum():,} rows to be scored, {is_scored.sum()} are "
                "left without the copies of those whose labels the learners see, in "
                "training or in validation. Pass test=(x, y) with other rows, or keep "
                "fewer labels."
            )
        return is_scored, int((is_open & is_copy).sum())

    def answers(self, fit: Fit[Model]) -> np.ndarray:
        """The fit's probabilities for each row, `[m, K]`."""
        if self.test is None:
            return transduced(fit, self.data)
        return predicted(fit, self.test.rows_for(fit.model))

    def deviations(
        self, gain_on: Callable[[np.ndarray], float], is_scored: np.ndarray
    ) -> np.ndarray:
        """What each group of rows adds to a gain, with copies together: a jackknife.

        The length of this vector, or of a mean of several, is a standard error.
        """
        groups = np.unique(self._scored_units, return_inverse=True)[1] % _GROUPS
        present, found = np.unique(groups[is_scored]), np.zeros(_GROUPS)
        if len(present) == 1:
            return found + np.inf
        gains = np.array([gain_on(is_scored & (groups != group)) for group in present])
        found[present] = (gains.mean() - gains) * np.sqrt(1 - 1 / len(present))
        return found

    @property
    def _scored_units(self) -> np.ndarray:
        return self.units[-len(self.truth) :]


def predicted(fit: Fit[Model], x: PyTree) -> np.ndarray:
    """The probabilities of the fit's model."""
    return _as_scored(fit, np.asarray(fit.model.predict_proba(x)))


def _as_scored(fit: Fit[Model], proba: np.ndarray) -> np.ndarray:
    """With several labels a row, a metric takes each from 0.5 on."""
    return fit.model.leaning(proba) if isinstance(fit.model, MultilabelModel) else proba


def transduced(fit: Fit[Model], data: Rows) -> np.ndarray:
    """The fit's own labeling of its rows, and its model's where it gave none."""
    targets = np.asarray(fit.targets)[: data.num_rows]
    has_own = targets.any(1, keepdims=True)
    if has_own.all() or data.is_multilabel:
        return _as_scored(fit, targets)
    return np.where(has_own, targets, predicted(fit, data.x)[: data.num_rows])


def _on_host(x: PyTree) -> HostMatrix:
    parts = map(matrix.to_host, jax.tree.leaves(x, is_leaf=matrix.is_sparse))
    return _joined([part.reshape(part.shape[0], -1) for part in parts], axis=1)


def _joined(parts: list[HostMatrix], axis: int) -> HostMatrix:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts, axis, dtype=np.float32)
    stack = scipy.sparse.hstack if axis else scipy.sparse.vstack
    return stack([*map(scipy.sparse.csr_array, parts)], "csr", np.float32)
