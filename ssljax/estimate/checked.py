"""The checked rows, as the estimates take them."""

import dataclasses
import functools

import numpy as np

from ssljax._base.types import Classes
from ssljax.core.limits import Decision
from ssljax.estimate.design import Design, Unseen


@dataclasses.dataclass(frozen=True)
class Checked:
    """Rows with a model's answers and the true ones.

    Attributes:
        decision: The model's, with zeros for any classes that it lacks.
        truth: The mask of the true labels, `[n, K]`.
        is_given: Which rows were not left blank, `[n]`.
        classes: The model's, and then any others.
        num_known: How many of those are the model's.
        is_multilabel: Whether a row may have several labels.
        doubts: What was odd about the rows.
        design: How they were drawn, if not all alike.
    """

    decision: Decision
    truth: np.ndarray
    is_given: np.ndarray
    classes: Classes
    num_known: int
    is_multilabel: bool = False
    doubts: tuple[str, ...] = ()
    design: Design | None = None

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def codes(self) -> np.ndarray:
        """A number for each different answer; -1 for a blank."""
        if self.is_multilabel:
            codes = np.unique(self.truth, axis=0, return_inverse=True)[1].ravel()
        else:
            codes = self.truth.argmax(1)
        return np.where(self.is_given, codes, -1)

    @property
    def is_right(self) -> np.ndarray:
        """A blank row is not."""
        return self.is_given & (self.truth == self.decision.chosen).all(1)

    @property
    def truth_at_worst(self) -> np.ndarray:
        """With each class that the model did not give a blank row."""
        return np.where(self.is_given[:, None], self.truth, ~self.decision.chosen)

    @functools.cached_property
    def weight(self) -> np.ndarray:
        """How many rows each stands for, up to a factor."""
        if self.design is None:
            return np.ones(len(self))
        return 1 / self.design.chances(self.decision.proba[:, : self.num_known])

    @functools.cached_property
    def unseen(self) -> Unseen:
        """As in the design; a row of a class that the model lacks is like any."""
        if self.design is None:
            return Unseen(*np.ones((4, len(self.classes))))
        own, more = self.design.unseen, len(self.classes) - self.num_known
        found, missed, mistaken, member = np.pad(
            own[:4], ((0, 0), (0, more)), constant_values=own.any
        )
        return own._replace(
            found=found, missed=missed, mistaken=mistaken, member=member
        )

    def unseen_below(self, k: int, cuts: np.ndarray) -> np.ndarray:
        """As in the design."""
        if self.design is None or k >= self.num_known:
            return np.full(len(cuts), self.unseen.any)
        return self.design.unseen_below(k, cuts)

    def counting(self, rows: np.ndarray) -> "Checked":
        """Without the other rows, which are copies."""
        doubts = self.doubts
        if copies := len(self) - len(rows):
            doubts += (f"{copies:,} checked rows are copies, and are not counted.",)
        return dataclasses.replace(
            self,
            decision=self.decision.take(rows),
            truth=self.truth[rows],
            is_given=self.is_given[rows],
            doubts=doubts,
        )
