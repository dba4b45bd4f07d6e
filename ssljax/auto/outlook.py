"""The accuracy to expect, and its interval."""

from typing import NamedTuple

import numpy as np

from ssljax.auto.judge import Judge
from ssljax.auto.problem import Problem
from ssljax.auto.weighing import Blend
from ssljax.estimate.intervals import score_reach
from ssljax.estimate.shares import effective_size

_Z = 1.645  # For 90%.
# A label is tested in one fold and teaches the others, so the errors are correlated.
# That leaves the variance between once and twice the binomial one. It is twice for a
# model that learned noise, which the lower end must allow for.
_DEPENDENCE = np.array([2.0, 1.6])  # Toward the lower end, and the upper.
_FEWEST_OTHERS = 30  # With fewer unlabeled rows, the figure is for new ones.
_LARGE_DROP, _DROP_ERRORS = 0.15, 4


class Confidence(NamedTuple):
    """How much surer the model is of the unlabeled rows than of the held-out ones.

    Calibrated confidence follows accuracy. So this makes up for held-out rows that
    happen to be easy or hard, and for the labels that the folds' fits went without.

    Attributes:
        rise: The difference of the means.
        error: Its standard error.
        size: The effective number of unlabeled rows; infinite if new rows are meant.

    References:
        Guillory, Shankar, Ebrahimi, Darrell and Schmidt (2021), Predicting with
        confidence on unseen distributions.
    """

    rise: float = 0.0
    error: float = 0.0
    size: float = np.inf

    @classmethod
    def of(
        cls, problem: Problem, judge: Judge, blend: Blend, predicted: np.ndarray
    ) -> "Confidence":
        """`predicted` has the probabilities of all the user's rows."""
        weight = problem.weight * ~problem.has_class
        size, copies = effective_size(weight), problem.copies
        if size * (1 - copies.surplus) < _FEWEST_OTHERS or not len(judge.held):
            return cls()
        own, held = blend.proba.max(1), blend.held_out.max(1)
        mean = np.average(own, weights=weight)
        variance = np.average(np.square(own - mean), weights=weight)
        if copies.surplus:  # Copies of labeled rows are reckoned apart.
            of_copies = predicted[copies.pairs[:, 0]].max(1).mean()
            mean = (mean - copies.surplus * of_copies) / (1 - copies.surplus)
        error = np.sqrt(variance * (1 / judge.size + 1 / size))
        return cls(float(mean - judge.row_shares @ held), float(error), size)

    @property
    def has_collapsed(self) -> bool:
        """Whether the labeled rows are so much easier that they say nothing."""
        return -self.rise > max(_LARGE_DROP, _DROP_ERRORS * self.error)


def expected_accuracy(
    problem: Problem,
    judge: Judge,
    blend: Blend,
    predicted: np.ndarray,
    confidence: Confidence,
) -> tuple[float, float, float]:
    """The estimate, and the ends of its 90% interval."""
    measured = judge.accuracy(blend.held_out)
    rate = float(np.clip(measured + confidence.rise, 0, 1))
    sizes = 1 / (_DEPENDENCE / judge.size + 1 / confidence.size)
    # The further the correction reaches, the less it is to be trusted.
    variances = rate * (1 - rate) + sizes * (confidence.rise / 2) ** 2
    growths = np.array([-1, 1]) * (1 - 2 * rate)
    down, up = score_reach(variances, growths, sizes, _Z).tolist()
    low, high = max(rate - down, 0.0), min(rate + up, 1.0)

    untested = _untested_share(judge)
    rate, low = rate * (1 - untested / 2), low * (1 - untested)
    if (copies := problem.copies).surplus:
        given = np.asarray(problem.data.targets)[copies.pairs[:, 1]]
        chosen = predicted[copies.pairs[:, 0]].argmax(1, keepdims=True)
        agreed = float(np.take_along_axis(given, chosen, 1).mean())
        ends = np.array([rate, low, high])
        moved = ends + copies.surplus * (agreed - ends)
        if not copies.are_rare:  # A copy by coincidence may well have another label.
            moved = np.array([rate, min(low, moved[1]), max(high, moved[2])])
        rate, low, high = moved.tolist()
    return rate, low, high


def _untested_share(judge: Judge) -> float:
    """Of the classes with no label to hold out, on which the model may always fail.

    After Good and Turing, those with one random label also stand for those with none.
    """
    share = judge.counts[judge.is_untested].sum() / judge.counts.sum()
    unseen = 0 if judge.is_random else np.mean(judge.counts == 0)
    return float(unseen + (1 - unseen) * share)
