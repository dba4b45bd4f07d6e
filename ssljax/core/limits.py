"""The thresholds of an audit, which a model can keep."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ssljax._base import stored
from ssljax._base.types import ArrayLike

NEVER = 2.0
"""A threshold that no probability reaches. A file holds no infinity."""


class Decision(NamedTuple):
    """What a model makes of some rows, on the host.

    Attributes:
        proba: `[n, K]`.
        chosen: The mask of the predicted labels, `[n, K]`.
        confidence: The probability of the predicted class; with several labels a row,
            that of the least sure of its yes-or-no answers, `[n]`.
    """

    proba: np.ndarray
    chosen: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, proba: ArrayLike, thresholds: ArrayLike | None = None) -> "Decision":
        """`thresholds` are those of a model of several labels a row."""
        proba = np.asarray(proba, float)
        if thresholds is None:
            chosen = proba.argmax(1)[:, None] == np.arange(proba.shape[1])
            return cls(proba, chosen, proba.max(1))
        chosen = proba >= np.asarray(thresholds)
        return cls(proba, chosen, np.where(chosen, proba, 1 - proba).min(1))

    def widened(self, num_classes: int) -> "Decision":
        """With zeros for further classes, which the model lacks."""
        room = (0, 0), (0, num_classes - self.proba.shape[1])
        return self._replace(
            proba=np.pad(self.proba, room), chosen=np.pad(self.chosen, room)
        )

    def take(self, rows: np.ndarray | slice) -> "Decision":
        return Decision(*(part[rows] for part in self))


@dataclasses.dataclass(frozen=True)
class Limits:
    """Each field has a probability for each of the model's classes.

    Attributes:
        accept: The confidence from which a prediction of the class may be accepted.
        veto: A row that gives the class this much is not accepted as another.
        possible: From this much on, the class is in a row's set.
        flag: From this much on, a row is to be read in a search for the class.
    """

    stored_as = "limits"

    accept: stored.Some[float]
    veto: tuple[float, ...]
    possible: tuple[float, ...]
    flag: tuple[float, ...]

    def accepts(self, decision: Decision) -> np.ndarray:
        """Which rows need no reading, `[n]`."""
        proba, chosen, confidence = decision
        least = np.where(chosen, self.accept, min(self.accept)).max(1)
        return (confidence >= least) & ~(~chosen & (proba >= self.veto)).any(1)

    def sets(self, decision: Decision) -> np.ndarray:
        """Which classes are possible for each row, `[n, K]`."""
        return decision.chosen | (decision.proba >= self.possible)

    def check_stored(self) -> None:
        sizes = map(len, (self.accept, self.veto, self.possible, self.flag))
        stored.require(len({*sizes}) == 1, "it needs one of each for each class.")
