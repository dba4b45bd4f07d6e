"""Which labels each draw of a comparison keeps."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.keys import host_random
from ssljax.inputs.data import Data
from ssljax.inputs.held_out import label_codes, truth_of

_Budgets = int | Sequence[int] | None


def has_label(data: Data) -> np.ndarray:
    """Which rows are present and labeled, `[n]`."""
    return np.asarray(data.labeled) & (np.asarray(data.weight) > 0)


@dataclasses.dataclass(frozen=True)
class Draws:
    """Draws the rows whose labels a learner may see."""

    truth: np.ndarray  # As from `truth_of`.
    budgets: list[int]
    per_class: bool

    @classmethod
    def of(
        cls,
        data: Data,
        labels_per_class: _Budgets,
        num_labels: _Budgets,
        must_hide: bool,
    ) -> "Draws":
        per_class = labels_per_class is not None
        if per_class == (num_labels is not None):
            raise TypeError(
                "Pass either labels_per_class or num_labels, such as "
                "labels_per_class=[1, 5, 15]."
            )
        known = has_label(data)
        truth = truth_of(data)
        if data.is_multilabel:  # Its budgets need not reach every label.
            counts, present = truth[known].sum(0), 1
        else:
            counts = np.bincount(truth[known], minlength=len(data.classes))
            present = int(np.count_nonzero(counts))

        name = "labels_per_class" if per_class else "num_labels"
        values = np.array(
            labels_per_class if per_class else num_labels, ndmin=1
        ).tolist()
        least = 1 if per_class else present
        budgets = sorted({checks.integer(name, v, at_least=least) for v in values})
        if not budgets:
            raise ValueError(f"{name} is empty. Pass at least one budget.")
        smallest = np.where(counts > 0, counts, counts.max() + 1).argmin()
        if per_class and budgets[-1] > counts[smallest]:
            raise ValueError(
                f"{name} asks for {budgets[-1]}, but class {data.classes[smallest]!r} "
                f"has only {counts[smallest]} labels. Lower it, or use num_labels."
            )
        if budgets[-1] * (present if per_class else 1) + must_hide > known.sum():
            raise ValueError(
                f"{name} asks for {budgets[-1]}, but only {known.sum()} rows are "
                "labeled, and without a test set some must stay hidden to measure "
                "accuracy on. Lower it."
            )
        return cls(truth, budgets, per_class)

    def draw(self, key: jax.Array, budget: int) -> np.ndarray:
        order = host_random(key).permutation(
            np.flatnonzero(label_codes(self.truth) >= 0)
        )
        mask, shuffled = np.zeros(len(self.truth), bool), self.truth[order]
        if shuffled.ndim == 1:
            members, least = shuffled == np.unique(shuffled)[:, None], 1
        else:
            members, least = shuffled.T > 0, 0
        for is_member in members:
            mask[order[is_member][: budget if self.per_class else least]] = True
        if not self.per_class:
            mask[order[~mask[order]][: budget - mask.sum()]] = True
        return mask
