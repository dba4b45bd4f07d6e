"""What a few held-out labels say of classifiers, and of the class shares."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ssljax.auto.problem import Problem
from ssljax.estimate.shares import (
    best_classes,
    effective_size,
    estimate_shares,
    predicted_shares,
    shares_of_random_labels,
)

# Held-out source rows say much less about another domain.
_TRUST, _TRUST_ACROSS_DOMAINS = 0.6, 0.2
_STACKING_STEPS = 300


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judge:
    """Scores predictions against the held-out labels.

    Attributes:
        weight: The rows' weights, `[n]`. Copies of a labeled row share that of one, and
            labeled rows have a mean of 1 when so counted.
        unlabeled: The rows whose class shares matter, `[n]`.
        is_shifted: Whether those are of another domain than the labels.
        held: The numbers of the rows that are in a fold.
        folds: Theirs, `[held]`.
        units: Theirs, numbered from 0. Each is one piece of evidence, `[held]`.
        truth: Their targets, `[held, K]`.
        counts: The labeled rows of each class, `[K]`.
        shares: The unlabeled rows' class shares, `[K]`; at first, the labels'.
        is_random: Whether the labels were found to look like a random sample.
    """

    weight: np.ndarray
    unlabeled: np.ndarray
    is_shifted: bool
    held: np.ndarray
    folds: np.ndarray
    units: np.ndarray
    truth: np.ndarray
    counts: np.ndarray
    shares: np.ndarray
    is_random: bool = False

    @classmethod
    def of(cls, problem: Problem) -> "Judge":
        """Before any candidate has been fitted."""
        labeled, parts = problem.has_class, 1 / problem.repeats
        mean = np.average(problem.weight[labeled], weights=parts[labeled])
        weight = (problem.weight * parts / mean).astype(problem.weight.dtype)
        held, counts = np.flatnonzero(problem.folds >= 0), weight @ problem.targets
        return cls(
            weight=weight,
            unlabeled=problem.unlabeled,
            is_shifted=problem.is_shifted,
            held=held,
            folds=problem.folds[held],
            units=np.unique(problem.units[held], return_inverse=True)[1],
            truth=problem.targets[held],
            counts=counts,
            shares=counts / counts.sum(),
        )

    def with_shares(
        self, consensus: np.ndarray, logits: Sequence[np.ndarray]
    ) -> "Judge":
        """Estimate `shares`.

        Args:
            consensus: The candidates' mean probabilities, `[lessons, n, K]`.
            logits: Each one's own, from all the labels, `[n, K]`.
        """
        rest, held_out = consensus[0, self.unlabeled], self.held_out(consensus)
        if not self.is_shifted:
            held = self.weight[self.held]
            totals = self.by_unit(held)
            truth, scores = (
                self.by_unit(held[:, None] * part) / totals[:, None]
                for part in (self.truth, held_out)
            )
            size = totals.mean() if len(totals) else 1  # In which counts are of units.
            weights = totals / size, self.weight[self.unlabeled]
            shares = shares_of_random_labels(
                self.counts / size, truth, scores, rest, weights
            )
            if shares is not None:
                return dataclasses.replace(self, shares=shares, is_random=True)
        if not len(rest):
            return self
        predicted = np.array([self._predicted_shares(each) for each in consensus])
        # Its error shows in how unlike learners differ, and in how the folds do.
        own = np.array([self._predicted_shares(each) for each in logits])
        variance = np.square(own - predicted[0]).sum(1).mean() + 1 / len(rest)
        accuracy = None
        if len(self.held):
            variance += (len(predicted) - 2) * predicted[1:].var(0).sum()
            is_right = self.is_right(held_out)
            accuracy = float(np.average(is_right, weights=self.weight[self.held]))
        shares, seen = self.shares.copy(), self.counts > 0
        shares[seen] = estimate_shares(
            self.counts[seen], predicted[0, seen], variance=variance, accuracy=accuracy
        )
        return dataclasses.replace(self, shares=shares)

    @property
    def is_untested(self) -> np.ndarray:
        """The classes of which no row is held out, `[K]`."""
        return self.truth.sum(0) == 0

    @property
    def trust(self) -> float:
        """As in `weigh_by_loss`."""
        return _TRUST_ACROSS_DOMAINS if self.is_shifted else _TRUST

    @property
    def row_shares(self) -> np.ndarray:
        """What each held-out row counts for, so that the classes are in proportion."""
        factors = self.shares / np.where(self.counts > 0, self.counts, 1)
        shares = self.weight[self.held] * (self.truth @ factors)
        return shares / shares.sum() if len(shares) else shares

    @property
    def size(self) -> float:
        """The effective number of held-out units."""
        return effective_size(self.by_unit(self.row_shares))

    @property
    def num_units(self) -> int:
        """The held-out labels, with copies and groups counted once."""
        return int(self.units.max(initial=-1)) + 1

    def by_unit(self, per_row: np.ndarray) -> np.ndarray:
        """Sums over the held-out rows of each unit."""
        sums = np.zeros((self.num_units, *per_row.shape[1:]), per_row.dtype)
        np.add.at(sums, self.units, per_row)
        return sums

    def held_out(self, per_lesson: np.ndarray) -> np.ndarray:
        """Of `[lessons, n, K]`, each held-out row from the fit without its fold."""
        return per_lesson[1 + self.folds, self.held]

    def loss(self, held_out: np.ndarray) -> float:
        """The Brier score of held-out probabilities."""
        return float(self.row_shares @ np.square(held_out - self.truth).sum(1))

    def accuracy(self, held_out: np.ndarray) -> float:
        """Their accuracy."""
        return float(self.row_shares @ self.is_right(held_out))

    def is_better(self, held_out: np.ndarray, rival: np.ndarray) -> bool:
        """Whether they are more accurate than others, by a standard error."""
        gains, shares = self.is_right(held_out) - self.is_right(rival), self.row_shares
        error = np.linalg.norm(self.by_unit(shares * (gains - shares @ gains)))
        return bool(shares @ gains > error + 1e-6)

    def is_right(self, held_out: np.ndarray) -> np.ndarray:
        """1 for each held-out row whose best class is its own."""
        return (best_classes(held_out) * self.truth).sum(1)

    def _predicted_shares(self, scores: np.ndarray) -> np.ndarray:
        rest = self.unlabeled
        return predicted_shares(scores[rest], self.weight[rest], self.counts > 0)


def weigh_by_loss(losses: np.ndarray, size: float, trust: float) -> np.ndarray:
    """Weights for averaging classifiers, from their losses on held-out rows.

    A weight falls by the factor `exp(-trust)` for each standard error that its loss
    lies above the least. So few rows give a nearly plain average, and many choose one.

    Args:
        losses: Each classifier's Brier score.
        size: The effective number of held-out rows. 0 gives equal weights.
        trust: Lower if those rows are unlike the ones that matter.

    Examples:
        >>> losses = np.array([0.2, 0.3])
        >>> [weigh_by_loss(losses, size, 0.6).round(2).tolist() for size in (10, 1000)]
        [[0.58, 0.42], [0.98, 0.02]]
    """
    if size == 0:
        return np.full(len(losses), 1 / len(losses))
    losses = losses.astype(float)
    error = _standard_error(losses.min(), size)
    weights = np.exp(-trust * (losses - losses.min()) / error)
    return weights / weights.sum()


def stack(
    prior: np.ndarray, errors: np.ndarray, size: float, trust: float
) -> np.ndarray:
    """Move weights toward the mixture of least Brier score, as far as the rows warrant.

    Unlike `weigh_by_loss`, this sees which classifiers make up for each other.

    Args:
        prior: `[classifiers]`. The result pays for its KL divergence from these.
        errors: The mean products of the classifiers' errors, `[classifiers] * 2`.
        size: As in `weigh_by_loss`, like `trust`.
    """
    pull = trust / _standard_error(errors.diagonal().min(), size)
    start = np.log(prior / prior.sum() + 1e-12)
    scores, step = start.copy(), 1 / (1 + pull * np.ptp(errors))
    for _ in range(_STACKING_STEPS):
        weights = np.exp(scores - scores.max())
        weights /= weights.sum()
        scores += step * (start - 2 * pull * errors @ weights - scores)
    return weights


def _standard_error(least_loss: float, size: float) -> float:
    return np.sqrt((least_loss + 1 / size + 0.02) / size)
