"""The labels and folds by which `Auto` judges, and what it keeps of each candidate."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from ssljax.auto.candidates import Candidate
from ssljax.auto.evidence import weigh_by_loss
from ssljax.estimate.calibration import sharpness_of
from ssljax.estimate.shares import (
    effective_size,
    estimate_shares,
    shares_of_random_labels,
)

# Held-out source rows say much less about another domain.
_TRUST, _TRUST_ACROSS_DOMAINS = 0.6, 0.2
_NEVER = -1e4  # A finite logit whose probability is 0.


class Outcome(NamedTuple):
    """What is kept of a candidate's fits.

    Attributes:
        candidate: The candidate.
        fitter: What fitted it.
        model: Its model of all the labels.
        sharpness: What brings its logits to the common scale.
        logits: That model's, on that scale, `[n, K]`.
        held_out: Each held-out row's, from the fit without its fold, `[held, K]`.
    """

    candidate: Candidate
    fitter: Any
    model: Any
    sharpness: float
    logits: np.ndarray
    held_out: np.ndarray


class Judge:
    """Scores predictions against the held-out labels.

    Attributes:
        weight: The rows' weights, with a mean of 1 over the labeled ones, `[n]`.
        unlabeled: The rows whose class shares matter, `[n]`.
        shifted: Whether those are of another domain than the labels.
        held: The numbers of the rows that are in a fold.
        folds: Theirs, `[held]`.
        truth: Their targets, `[held, K]`.
        counts: The labeled rows of each class, `[K]`.
        shares: The unlabeled rows' class shares, once `estimate` has run, `[K]`.
        is_random: Whether the labels look like a random sample of the rows.
    """

    def __init__(
        self,
        targets: np.ndarray,
        weight: np.ndarray,
        folds: np.ndarray,
        unlabeled: Any,
        shifted: bool,
    ) -> None:
        self.targets, self.weight = targets, weight / weight[targets.any(1)].mean()
        self.unlabeled, self.shifted = unlabeled, shifted
        self.trust = _TRUST_ACROSS_DOMAINS if shifted else _TRUST
        self.held = np.flatnonzero(folds >= 0)
        self.folds, self.truth = folds[self.held], targets[self.held]
        self.counts = self.weight @ targets
        self.shares, self.is_random = self.counts / self.counts.sum(), False

    def summarize(
        self, candidate: Candidate, fitter: Any, model: Any, logits: np.ndarray
    ) -> Outcome:
        """From the logits of every fit, `[masks, n, K]`."""
        held_out = self._of_held(logits)
        unseen = np.vstack([logits[0, self.unlabeled], held_out])
        factor = sharpness_of(unseen if len(unseen) else logits[0])
        scaled = (
            np.maximum(
                factor * (part - part.max(1, keepdims=True)), _NEVER, dtype=logits.dtype
            )
            for part in (logits[0], held_out)
        )
        return Outcome(candidate, fitter, model, factor, *scaled)

    def estimate(self, outcomes: list[Outcome], proba: np.ndarray) -> None:
        """Settle `shares`, from the outcomes so far and their mean, `[masks, n, K]`."""
        rest, held_out = proba[0, self.unlabeled], self._of_held(proba)
        if not self.shifted:
            weights = self.weight[self.held], self.weight[self.unlabeled]
            shares = shares_of_random_labels(
                self.counts, self.truth, held_out, rest, weights
            )
            if shares is not None:
                self.shares, self.is_random = shares, True
                return
        if not len(rest):
            return
        predicted = np.array([self._predicted_shares(each) for each in proba])
        # Its error shows in how unlike learners differ, and in how the folds do.
        own = np.array([self._predicted_shares(outcome.logits) for outcome in outcomes])
        variance = np.square(own - predicted[0]).sum(1).mean() + 1 / len(rest)
        accuracy, seen = None, self.counts > 0
        if len(self.held):
            variance += (len(predicted) - 2) * predicted[1:].var(0).sum()
            accuracy = self.is_right(held_out).mean()
        self.shares[seen] = estimate_shares(
            self.counts[seen], predicted[0, seen], variance=variance, accuracy=accuracy
        )

    @property
    def row_shares(self) -> np.ndarray:
        """What each held-out row counts for, so that the classes are in proportion."""
        factors = self.shares / np.where(self.counts > 0, self.counts, 1)
        shares = self.weight[self.held] * (self.truth @ factors)
        return shares / shares.sum() if len(shares) else shares

    @property
    def size(self) -> float:
        """The effective number of held-out rows."""
        return effective_size(self.row_shares)

    def loss(self, held_out: np.ndarray) -> float:
        """The Brier score of held-out probabilities."""
        return float(self.row_shares @ np.square(held_out - self.truth).sum(1))

    def accuracy(self, held_out: np.ndarray) -> float:
        """Their accuracy."""
        return float(self.row_shares @ self.is_right(held_out))

    def is_right(self, held_out: np.ndarray) -> np.ndarray:
        """1 for each held-out row whose best class is its own."""
        return (choices(held_out) * self.truth).sum(1)

    def chances(self, outcomes: list[Outcome]) -> np.ndarray:
        """Each one's weight by its loss alone, over the largest."""
        if not len(self.held):
            return np.ones(len(outcomes))
        held_out = (scipy.special.softmax(o.held_out, axis=1) for o in outcomes)
        weights = weigh_by_loss(
            [*map(self.loss, held_out)], self.size, trust=self.trust
        )
        return weights / weights.max()

    def _of_held(self, per_fit: np.ndarray) -> np.ndarray:
        return per_fit[1 + self.folds, self.held]

    def _predicted_shares(self, scores: np.ndarray) -> np.ndarray:
        weight = self.weight[self.unlabeled]
        counts = weight @ choices(scores[self.unlabeled])
        counts = counts + weight.mean() * (self.counts > 0)
        return counts / counts.sum()


def choices(scores: np.ndarray) -> np.ndarray:
    """1 for each row's best class. A tie is shared, so that no name is favored."""
    is_best = scores >= scores.max(1, keepdims=True) - 1e-6
    return is_best / is_best.sum(1, keepdims=True, dtype=scores.dtype)
