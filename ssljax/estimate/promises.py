"""The thresholds that keep an audit's promises, for all rows and for each class."""

import math
from typing import NamedTuple

import numpy as np

from ssljax.core.limits import NEVER, Limits
from ssljax.estimate import thresholds
from ssljax.estimate.checked import Checked
from ssljax.estimate.rates import Count, least_rate

# With under so many times the rows that its own promise takes, a class's predictions
# may be accepted under the promise for all rows, if at least so many of them bear it
# out.
_ROOM_FOR_MISTAKES, _FEWEST_WITNESSES = 2, 9


class Levels(NamedTuple):
    """What the user asks for. `audit` describes each."""

    precision: float
    coverage: float
    confidence: float
    recall: dict[int, float]
    per_class: bool


class Promises(NamedTuple):
    """The limits, and which classes they promise something of their own.

    Attributes:
        threshold: The confidence at which all rows together reach the precision.
        has_precision: Whether the rows accepted as each class reach it, `[K]`.
        is_guarded: Whether as large a share of its rows is not accepted as another.
        has_coverage: Whether its rows are in their sets at the rate.
    """

    limits: Limits
    threshold: float
    has_precision: np.ndarray
    is_guarded: np.ndarray
    has_coverage: np.ndarray


def fewest_for_sets(coverage: float) -> int:
    """How many checked rows it takes to leave any class out of a set."""
    return math.ceil(round(coverage / (1 - coverage), 6))


def promises_of(checked: Checked, levels: Levels) -> Promises:
    """A row that was left blank counts as a mistake, of whichever class is worst."""
    proba, chosen, _ = checked.decision
    truth, classes = checked.truth_at_worst, range(proba.shape[1])
    overall = _threshold(checked, np.ones(len(proba), bool), levels)
    accept = np.full(len(classes), overall)
    veto, flag = np.full((2, len(classes)), NEVER)
    own = np.array(
        [_set_cut(checked, truth[:, k], k, levels.coverage) for k in classes]
    )
    counts, has_precision = checked.truth.sum(0), np.zeros(len(classes), bool)
    needed = thresholds.fewest_rows(levels.precision, levels.confidence)
    has_coverage = (counts >= fewest_for_sets(levels.coverage)) & levels.per_class
    is_guarded = (counts >= needed) & levels.per_class
    possible = np.where(has_coverage, own, NEVER)
    if not checked.is_multilabel:  # The promise for all rows holds beside the others.
        possible = np.minimum(possible, _set_cut(checked, truth, None, levels.coverage))
    for k in classes if levels.per_class else ():
        # A cut of 0, as of a class that the model lacks, would veto every row.
        veto[k] = own[k] if has_coverage[k] and own[k] else NEVER
        if is_guarded[k]:
            cut = _recall_cut(checked, k, levels.precision, levels.confidence)
            is_guarded[k], veto[k] = cut > 0, cut or veto[k]
        if not checked.is_multilabel:
            accept[k], has_precision[k] = _of_class(
                checked, chosen[:, k], overall, levels
            )
    for k, recall in levels.recall.items():
        flag[k] = _recall_cut(checked, k, recall, levels.confidence)
        veto[k] = min(veto[k], flag[k] or NEVER)
    limits = Limits(*(tuple(part.tolist()) for part in (accept, veto, possible, flag)))
    return Promises(limits, overall, has_precision, is_guarded, has_coverage)


def _threshold(checked: Checked, among: np.ndarray, levels: Levels) -> float:
    """`estimate.threshold` of some rows."""
    scores, is_right = checked.decision.confidence[among], checked.is_right[among]
    least = float(
        thresholds.least_score(
            np, scores, is_right, levels.precision, levels.confidence
        )
    )
    # A stratified sample has the doubtful rows too often, which makes that cautious.
    # But it has small classes too often as well.
    weight, is_above = checked.weight[among], scores >= least
    if is_above.any() and np.ptp(weight):
        usual = weight[is_above].mean()
        hits, misses = (
            Count.of(is_above & m, weight, usual) for m in (is_right, ~is_right)
        )
        if least_rate(hits, misses, 1 - levels.confidence) < levels.precision:
            return NEVER
    return min(least, NEVER)


def _of_class(
    checked: Checked, among: np.ndarray, overall: float, levels: Levels
) -> tuple[float, bool]:
    """The threshold of one predicted class, and whether it is its own."""
    needed = thresholds.fewest_rows(levels.precision, levels.confidence)
    if among.sum() >= needed and (own := _threshold(checked, among, levels)) < NEVER:
        return own, True
    is_right = checked.is_right[among & (checked.decision.confidence >= overall)]
    is_borne_out = (
        len(is_right) >= _FEWEST_WITNESSES and is_right.mean() >= levels.precision
    )
    is_scarce = among.sum() < _ROOM_FOR_MISTAKES * needed
    return overall if is_scarce and is_borne_out else NEVER, False


def _set_cut(
    checked: Checked, truth: np.ndarray, k: int | None, coverage: float
) -> float:
    """The least probability that `prediction_sets` would keep."""
    proba = checked.decision.proba
    if k is None:
        scores = np.where(truth, proba, np.inf).min(1)
        weight, own = checked.weight, checked.unseen.any
    else:
        scores, weight = proba[truth, k], checked.weight[truth]
        own = checked.unseen.member[k]
    order = np.argsort(scores)
    below = own + np.append(0, weight[order].cumsum())
    is_kept = below > (1 - coverage + 1e-7) * below[-1]
    return float(np.append(0, scores[order])[is_kept.argmax()])


def _recall_cut(checked: Checked, k: int, recall: float, confidence: float) -> float:
    """The highest probability of a class from which on the rows hold this share of it.

    The cuts are tried from the lowest up, until one fails. If the first does, it is 0.
    """
    proba = checked.decision.proba[:, k]
    # A blank row may be of the class, which counts only where it would be missed.
    is_member, is_blank = checked.truth[:, k], ~checked.is_given
    cuts = np.unique(proba[is_member])
    order = np.argsort(proba)
    places = np.searchsorted(proba[order], cuts)

    def below(mask: np.ndarray, power: int) -> np.ndarray:
        return np.append(0, (mask * checked.weight**power)[order].cumsum())

    total, squares = (below(is_member, power) for power in (1, 2))
    hits = Count(total[-1] - total[places], squares[-1] - squares[places], np.ones(1))
    total, squares = (below(is_member | is_blank, power) for power in (1, 2))
    misses = Count(total[places], squares[places], checked.unseen_below(k, cuts))
    holds = least_rate(hits, misses, 1 - confidence) >= recall
    return float(np.append(0, cuts)[np.append(holds, False).argmin()])
