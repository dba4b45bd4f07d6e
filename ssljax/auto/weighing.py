"""From the candidates' outcomes to one calibrated mixture."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ssljax.auto.evidence import cut_ratio, stack, weigh_by_loss
from ssljax.auto.judging import Judge, Outcome, choices
from ssljax.auto.search import Search
from ssljax.estimate.calibration import likely_slope, share_offsets
from ssljax.estimate.shares import effective_size
from ssljax.supervised.forest import Forest

# How far random labels' shares are imposed. All the way, rare classes are hardly
# chosen.
_SHARE_PULL = 0.6
_STACKING = 3.0  # Over the judge's trust.
# A weight goes with this power of the share of rows on which the others agree.
_AGREEMENT_POWER = 3
# A labeling that cuts under this share of the edges that chance would has found gaps.
_CLEAN_CUT = 0.1
# At so many held-out labels, gaps count half as much as with none. So do class names,
# at so many labels a class.
_LABELS_OVER_GAPS, _LABELS_OVER_NAMES = 10, 8
# With no label to hold out, a labeling is flattened if it keeps under this share of the
# edges that chance would cut.
_SURE_FIT = 0.8
_NAME_PULL = 0.2
_LEAST_WEIGHT = 0.01


class Member(NamedTuple):
    """A candidate's outcome, calibrated as `softmax(slope * logits + offsets)`."""

    outcome: Outcome
    slope: float
    offsets: np.ndarray
    held_out: np.ndarray  # Probabilities, `[held, K]`.

    @property
    def proba(self) -> np.ndarray:
        """Of all the rows, `[n, K]`. They are not kept, as there may be many."""
        return softmax(self.slope * self.outcome.logits + self.offsets, axis=1)


class Blend(NamedTuple):
    """The mixture, whose logits are `slope * (log(mean) + name_slope * names)`.

    Attributes:
        members: One for each outcome.
        weights: Theirs, summing to 1.
        proba: Of all the rows, `[n, K]`.
        held_out: Of the held-out rows, each under weights that other folds chose.
    """

    members: list[Member]
    weights: np.ndarray
    slope: float
    name_slope: float
    proba: np.ndarray
    held_out: np.ndarray


def blend(search: Search) -> Blend:
    """Calibrate each outcome, weigh them, and calibrate their mean."""
    judge, shares = search.judge, search.judge.row_shares
    mass = judge.size * shares[:, None] * judge.truth
    members = [_calibrated(outcome, judge, mass) for outcome in search.outcomes]
    forms = search.fitters[0].forms
    # Between two domains, the cleanest gap is the wrong one.
    has_gaps = judge.unlabeled.any() and not judge.shifted and forms.was_connected
    graph = forms.on_host("graph")[:, : forms.num_rows] if has_gaps else None
    prior = _prior(members, judge, graph)
    each = np.array([member.held_out for member in members])
    weights, held_out = _weights(prior, each, judge, shares), np.zeros(each.shape[1:])
    for fold in np.unique(judge.folds):
        rows = judge.folds == fold
        own = _weights(prior, each, judge, shares * ~rows)
        held_out[rows] = np.tensordot(own, each[:, rows], 1)

    proba: Any = sum(
        w * member.proba for member, w in zip(members, weights, strict=True) if w
    )
    floor = 1e-300
    logits, held_out = np.log(proba + floor), np.log(held_out + floor)
    name_slope = 0.0
    if search.hint is not None:
        fading = 1 + judge.counts.mean() / _LABELS_OVER_NAMES
        name_slope = _NAME_PULL * search.name_slope / fading
        logits += name_slope * search.hint
        held_out += name_slope * search.hint[judge.held]
    usual = 1.0
    if not len(judge.held) and graph is not None:
        usual = (
            np.clip((1 - cut_ratio(graph, logits.argmax(1))) / _SURE_FIT, 0.3, 1) ** 2
        )
    slope = likely_slope(held_out, mass, usual=usual, spread=0.5)
    proba, held_out = (softmax(slope * part, axis=1) for part in (logits, held_out))
    return Blend(members, weights, slope, name_slope, proba, held_out)


def _calibrated(outcome: Outcome, judge: Judge, mass: np.ndarray) -> Member:
    rest, weight = outcome.logits[judge.unlabeled], judge.weight[judge.unlabeled]
    if len(rest) <= len(judge.held):
        rest = np.vstack([rest, outcome.held_out])
        weight = np.append(weight, judge.weight[judge.held])

    def offsets(slopes: Any) -> np.ndarray:
        if not judge.is_random:
            return np.zeros((1, 1, len(judge.shares)))
        return _SHARE_PULL * share_offsets(rest, slopes, judge.shares, weight)

    # A forest's probabilities are about right as they come.
    usual = (
        1 / outcome.sharpness if isinstance(outcome.candidate.learner, Forest) else 1
    )
    slope = likely_slope(outcome.held_out, mass, usual=usual, offsets=offsets)
    chosen = offsets(slope)[0, 0].astype(rest.dtype)
    return Member(
        outcome, slope, chosen, softmax(slope * outcome.held_out + chosen, axis=1)
    )


def _prior(members: list[Member], judge: Judge, graph: Any) -> np.ndarray:
    """The weights that need no label: from agreement, and from gaps in the graph."""
    total = sum(member.proba for member in members)
    weights, cuts = np.ones(len(members)), np.ones(len(members))
    for number, member in enumerate(members):
        proba = member.proba
        agrees = (choices(proba) * choices(total - proba)).sum(1)
        agreed = np.average(agrees, weights=judge.weight)
        weights[number] = (
            member.outcome.candidate.favor * (agreed + 1e-3) ** _AGREEMENT_POWER
        )
        if graph is not None:
            cuts[number] = cut_ratio(graph, proba.argmax(1))
    power = (
        4 * max(0, 1 - cuts.min() / _CLEAN_CUT) / (1 + judge.size / _LABELS_OVER_GAPS)
    )
    return weights * (cuts + 0.01) ** -power


def _weights(
    prior: np.ndarray, each: np.ndarray, judge: Judge, shares: np.ndarray
) -> np.ndarray:
    """From `[members, held, K]` probabilities, on rows that count for `shares`."""
    weights = prior
    if size := effective_size(shares):
        errors = (each - judge.truth) * np.sqrt(shares / shares.sum())[:, None]
        errors = errors.reshape(len(each), -1)
        products = errors @ errors.T
        weights = prior * weigh_by_loss(products.diagonal(), size, trust=judge.trust)
        weights = stack(weights, products, size, _STACKING * judge.trust)
    weights = np.where(weights >= _LEAST_WEIGHT * weights.sum(), weights, 0)
    return weights / weights.sum()
