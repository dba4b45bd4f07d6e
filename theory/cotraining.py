"""The co-training bound: error from the disagreement of two views."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable

import numpy as np

from theory import _arrays, _numbers, _text
from theory._arithmetic import Arithmetic, Real
from theory._calculator import evaluate
from theory._results import STATIC, Result, reaches, select
from theory._tracing import is_traced


@dataclasses.dataclass(frozen=True)
class CoTrainingBound(Result):
    """A bound on the first rule's error in each class. Tuples follow `classes`.

    Attributes:
        classes: The labels.
        counts: n_i, the rows where the second rule says i and the first answers.
        disagreements: d_i, the share of those where the first does not say i; 1 if
            there are none.
        epsilons: The sampling error of each d_i.
        gammas: The margins of agreement, 1 - 2 d_i - 2 epsilon_i.
        bounds: The bounds, at most 1. All are 1 unless every margin is positive.
        delta: The probability that any of them fails.
    """

    classes: tuple[Hashable, ...] = dataclasses.field(metadata=STATIC)
    counts: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    disagreements: tuple[float, ...]
    epsilons: tuple[float, ...]
    gammas: tuple[float, ...]
    bounds: tuple[float, ...]
    delta: float

    @property
    def value(self) -> float:
        """The largest of `bounds`, which bounds the error over all answered rows."""
        return functools.reduce(lambda a, b: select(a < b, b, a), self.bounds)

    @property
    def is_vacuous(self) -> bool:
        """Whether `value` says nothing."""
        return reaches(self.value, 1)

    def _summary(self) -> str:
        terms = self.counts, self.disagreements, self.epsilons, self.gammas, self.bounds
        cause = "it reaches 1" if min(self.gammas) > 0 else "a gamma is not positive"
        return _text.table(
            f"Co-training: where it answers, the first rule's error is at most "
            f"{self.value:.6g}, except with probability {self.delta:g}",
            ["class", "rows", "disagreement", "epsilon", "gamma", "bound"],
            zip(self.classes, *terms, strict=True),
            f"The bound is vacuous: {cause}." if self.is_vacuous else "",
            "Assumes i.i.d. rows, and views that are independent given the class.",
            "It holds up to a permutation of the labels.",
        )


def cotraining_bound(
    first: Iterable[Hashable],
    second: Iterable[Hashable],
    *,
    classes: Iterable[Hashable],
    bits: float,
    delta: float,
    abstain: Hashable = None,
) -> CoTrainingBound:
    r"""Bound a rule's error by how it disagrees with a rule on another view.

    Of the :math:`n_i` rows where `second` says :math:`i` and `first` answers, let
    :math:`d_i` be the share where `first` does not say :math:`i`. With :math:`L`
    classes and :math:`b` bits,

    .. math::
        \epsilon_i = \sqrt{\frac{b \ln 2 + \ln (2 L / \delta)}{2 n_i}}, \qquad
        \gamma_i = 1 - 2 d_i - 2 \epsilon_i, \qquad
        P(h_1 \ne i \mid y = i, h_1 \text{ answers}) \le (d_i + \epsilon_i) / \gamma_i

    The last holds with probability at least :math:`1 - \delta`, up to a permutation of
    the labels, if every :math:`\gamma_i` is positive and the views are independent
    given the class. Agreement cannot show that independence: a rule agrees with its
    copy. :math:`\epsilon_i` is Hoeffding's two-sided deviation, with a union over the
    classes and over prefix codes of the rules. `bits` and `delta` may be traced.

    For a `CoTraining` model, pass the predictions of `model.views[v]` on
    `model.split(x)[v]`, for held-out `x`, and `bits=0`.

    Args:
        first: The labels that one view's rule gives unlabeled rows, `[n]`. `None`, NaN
            and `pandas.NA` abstain.
        second: The other view's, for the same rows.
        classes: Every true class, whether or not a rule predicts it.
        bits: The lengths of the two rules together, in a prefix code fixed in advance;
            0 if the rules were chosen without these rows.
        delta: The probability that the bound may fail, in (0, 1).
        abstain: A further value that means no answer, such as -1.

    Examples:
        >>> second = [0, 1] * 5000
        >>> first = [1, 0] * 250 + [0, 1] * 4750
        >>> bound = cotraining_bound(first, second, classes=[0, 1], bits=20, delta=0.05)
        >>> round(bound.epsilons[0], 6), round(bound.value, 6)
        (0.042714, 0.113819)

    References:
        Dasgupta, Littman and McAllester (2001), PAC generalization bounds for
        co-training, Theorem 1.
    """
    if is_traced((first, second, classes, abstain)):
        raise TypeError(
            "The labels of cotraining_bound cannot be traced by jit, vmap or grad: it "
            "counts them. Only bits and delta can."
        )
    labels = tuple(_plain_labels("classes", list(classes)))
    if len(set(labels)) != len(labels) or len(labels) < 2 or abstain in labels:
        raise ValueError(
            f"classes must be two or more distinct labels, none of them the value of "
            f"abstain; got {labels}."
        )
    ones = _answers("first", first, labels, abstain)
    twos = _answers("second", second, labels, abstain)
    if len(ones) != len(twos):
        raise ValueError(
            f"first has {len(ones)} labels and second has {len(twos)}. Pass both "
            "rules' predictions for the same rows."
        )

    counts, agreements = (
        np.bincount(twos[rows & (twos >= 0)], minlength=len(labels)).tolist()
        for rows in (ones >= 0, ones == twos)
    )
    formula = functools.partial(_bound, labels, counts, agreements, bits, delta)
    return evaluate(formula, (bits, delta))


def _bound(
    classes: tuple[Hashable, ...],
    counts: list[int],
    agreements: list[int],
    bits: float,
    delta: float,
    xp: Arithmetic[Real],
) -> CoTrainingBound:
    risk = xp.read("delta", delta, _numbers.OPEN_UNIT)
    code_length = xp.read("bits", bits, _numbers.NONNEGATIVE)
    log_union = code_length * xp.log(2) + xp.log(2 * len(classes)) - xp.log(risk)
    shares, epsilons = [], []
    for count, agreed in zip(counts, agreements, strict=True):
        rows = max(count, 1)
        shares.append(xp.where(count > 0, count - agreed, 1) / rows)
        epsilons.append(xp.where(count > 0, xp.sqrt(log_union / (2 * rows)), math.inf))
    uppers = [d + epsilon for d, epsilon in zip(shares, epsilons, strict=True)]
    gammas = [1 - 2 * upper for upper in uppers]
    is_void = functools.reduce(xp.minimum, gammas) <= 0
    bounds = [
        xp.minimum(xp.where(is_void, 1, upper) / xp.where(is_void, 1, gamma), 1)
        for upper, gamma in zip(uppers, gammas, strict=True)
    ]
    return CoTrainingBound(
        classes=classes,
        counts=tuple(counts),
        disagreements=tuple(map(xp.term, shares)),
        epsilons=tuple(map(xp.term, epsilons)),
        gammas=tuple(map(xp.term, gammas)),
        bounds=tuple(map(xp.term, bounds)),
        delta=xp.term(risk),
    )


def _plain_labels(name: str, values: Iterable[Hashable]) -> list[Hashable]:
    array = np.asarray(values, object)
    if array.ndim != 1:
        raise ValueError(
            f"{name} must be a flat array of labels, got shape {array.shape}. Pass the "
            "result of predict, not probabilities."
        )
    return [v.item() if getattr(v, "shape", None) == () else v for v in array]


def _answers(
    name: str,
    predictions: Iterable[Hashable],
    classes: tuple[Hashable, ...],
    abstain: Hashable,
) -> np.ndarray:
    """Each row's position in `classes`, or -1 where the rule abstains."""
    values = _plain_labels(name, predictions)
    positions = {label: i for i, label in enumerate(classes)}
    for value in set(values) - {*classes, abstain}:
        if not _arrays.is_missing(value):
            raise ValueError(
                f"{name} holds {value!r}, which is not in classes {classes}. Add it, "
                f"or pass abstain={value!r} if it means no answer."
            )
    return np.array([positions.get(value, -1) for value in values], int)
