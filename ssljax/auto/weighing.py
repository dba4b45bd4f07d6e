"""How `Auto` judges its candidates."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from ssljax.auto.candidates import Candidate
from ssljax.auto.evidence import cut_ratio, weigh_by_loss
from ssljax.estimate.calibration import sharpness_of
from ssljax.estimate.shares import estimate_shares

# Held-out source rows say much less about another domain.
_TRUST, _TRUST_ACROSS_DOMAINS = 0.6, 0.2
# A weight goes with this power of the share of rows on which the others agree.
_AGREEMENT_POWER = 3
# A labeling that cuts under this share of the edges that chance would has found gaps.
_CLEAN_CUT = 0.1
_LEAST_WEIGHT = 0.01


class Outcome(NamedTuple):
    """What is kept of a candidate's fits.

    Attributes:
        candidate: The candidate.
        model: Its model of all the labels.
        sharpness: What multiplies its logits.
        proba: That model's probabilities, `[n, K]`.
        held_out: Each held-out row's, from the fit without its fold, `[held, K]`.
        shares: The share of the unlabeled rows that the model gives each class, `[K]`.
    """

    candidate: Candidate
    model: Any
    sharpness: float
    proba: np.ndarray
    held_out: np.ndarray
    shares: np.ndarray


class Judge:
    """Holds the labels and the folds, and turns fits into weights.

    Attributes:
        unlabeled: The rows whose class proportions matter, `[n]`.
        held: The numbers of the rows that are in a fold.
    """

    def __init__(
        self, targets: np.ndarray, weight: np.ndarray, folds: np.ndarray, unlabeled: Any
    ) -> None:
        self.targets, self.weight, self.unlabeled = targets, weight, unlabeled
        self.held = np.flatnonzero(folds >= 0)
        self._fit_of_held = 1 + folds[self.held]
        labeled = targets.any(1)
        self._counts = weight @ targets / weight[labeled].mean()

    def summarize(
        self, candidate: Candidate, model: Any, logits: np.ndarray
    ) -> tuple[Outcome, np.ndarray]:
        """The outcome, and the probabilities of every fit, from `[masks, n, K]`."""
        unseen = np.vstack([logits[0, self.unlabeled], self._of_held(logits)])
        sharpness = sharpness_of(unseen if len(unseen) else logits[0])
        proba = scipy.special.softmax(logits * np.float32(sharpness), axis=2)
        shares = self._shares(proba[0])
        outcome = Outcome(
            candidate, model, sharpness, proba[0].copy(), self._of_held(proba), shares
        )
        return outcome, proba

    def proportions(self, outcomes: list[Outcome], proba: np.ndarray) -> np.ndarray:
        """The unlabeled rows' class shares, from the candidates and their mean."""
        shares, seen = self._counts / self._counts.sum(), self._counts > 0
        if not self.unlabeled.any():
            return shares
        predicted = np.array([self._shares(each) for each in proba])
        # Its error shows in how unlike learners differ, and in how the folds do.
        own = np.array([outcome.shares for outcome in outcomes])
        variance = (
            np.square(own - predicted[0]).sum(1).mean() + 1 / self.unlabeled.sum()
        )
        accuracy = None
        if len(self.held):
            variance += (len(predicted) - 2) * predicted[1:].var(0).sum()
            accuracy = self.is_right(self._of_held(proba)).mean()
        shares[seen] = estimate_shares(
            self._counts[seen], predicted[0, seen], variance=variance, accuracy=accuracy
        )
        return shares

    def row_shares(self, proportions: np.ndarray) -> np.ndarray:
        """What each held-out row counts for, so that the classes are in proportion."""
        factors = proportions / np.where(self._counts > 0, self._counts, 1)
        shares = (self.weight * (self.targets @ factors))[self.held]
        return shares / shares.sum() if len(shares) else shares

    def losses(self, held_out: np.ndarray) -> np.ndarray:
        """The Brier score of each held-out row."""
        return np.square(held_out - self.targets[self.held]).sum(1)

    def accuracy(self, held_out: np.ndarray, row_shares: np.ndarray) -> float:
        """The accuracy on the held-out rows."""
        return float(row_shares @ self.is_right(held_out))

    def weights(
        self, outcomes: list[Outcome], row_shares: np.ndarray, graph: Any, shifted: bool
    ) -> np.ndarray:
        """Each candidate's share of the model."""
        losses = [row_shares @ self.losses(outcome.held_out) for outcome in outcomes]
        size = 1 / (row_shares @ row_shares) if len(row_shares) else 0
        trust = _TRUST_ACROSS_DOMAINS if shifted else _TRUST
        weights = weigh_by_loss(losses, size, trust=trust)
        total = sum(outcome.proba for outcome in outcomes)
        for number, outcome in enumerate(outcomes):
            agreed = _choices(outcome.proba) * _choices(total - outcome.proba)
            weights[number] *= (agreed.sum(1).mean() + 1e-3) ** _AGREEMENT_POWER
        # Between two domains, the cleanest gap is the wrong one.
        if graph is not None and not shifted and self.unlabeled.any():
            cuts = np.array([cut_ratio(graph, o.proba.argmax(1)) for o in outcomes])
            weights *= (cuts + 0.01) ** (-4 * max(0, 1 - cuts.min() / _CLEAN_CUT))
        weights = np.where(weights >= _LEAST_WEIGHT * weights.sum(), weights, 0)
        return weights / weights.sum()

    def _of_held(self, per_fit: np.ndarray) -> np.ndarray:
        return per_fit[self._fit_of_held, self.held]

    def is_right(self, held_out: np.ndarray) -> np.ndarray:
        """1 for each held-out row whose best class is its own."""
        return (_choices(held_out) * self.targets[self.held]).sum(1)

    def _shares(self, proba: np.ndarray) -> np.ndarray:
        weight = self.weight[self.unlabeled]
        one_row = weight.mean() if len(weight) else 1
        counts = weight @ _choices(proba[self.unlabeled]) + one_row * (self._counts > 0)
        return counts / counts.sum()


def _choices(proba: np.ndarray) -> np.ndarray:
    """1 for each row's best class. A tie is shared, so that no name is favored."""
    is_best = proba >= proba.max(1, keepdims=True) - 1e-6
    return is_best / is_best.sum(1, keepdims=True)
