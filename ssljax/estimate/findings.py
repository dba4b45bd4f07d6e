"""From the checked rows to the numbers of an audit."""

import math

import numpy as np

from ssljax.core.limits import NEVER, Decision
from ssljax.estimate import intervals, thresholds
from ssljax.estimate.checked import Checked
from ssljax.estimate.classes import class_findings
from ssljax.estimate.intervals import Interval
from ssljax.estimate.promises import Levels, fewest_for_sets, promises_of
from ssljax.estimate.rates import Count, each, rate
from ssljax.estimate.report import Audit, Classifier


def findings_of(
    checked: Checked,
    population: Decision | None,
    levels: Levels,
    model: Classifier | None,
) -> Audit:
    """An audit from probabilities. Without a population, the checked rows stand in."""
    precision, coverage, confidence = levels[:3]
    classes, doubts = checked.classes, checked.doubts
    if missing := np.count_nonzero(~checked.is_given):
        if 2 * missing > len(checked):
            raise ValueError(
                f"{missing:,} of the {len(checked):,} checked rows have no label. Fill "
                "them in, or delete them if they were not skipped for being hard."
            )
        doubts += (
            f"{missing:,} of the checked rows have no label. They may be the hard "
            "ones, so each range and promise allows for the worst. Fill them in for "
            "better ones.",
        )
    rows = (
        checked.decision
        if population is None
        else population.widened(len(checked.classes))
    )
    promises = promises_of(checked, levels)
    limits, sizes = promises.limits, np.bincount(promises.limits.sets(rows).sum(1))
    most = thresholds.fewest_rows(precision, confidence)
    is_accepted = np.less(limits.accept, NEVER) & (not checked.is_multilabel)
    counts = checked.truth.sum(0).tolist()
    lacking = {
        "precision": (is_accepted & ~promises.has_precision, 2 * most),
        "kept": (~promises.is_guarded, most),
        "coverage": (~promises.has_coverage, fewest_for_sets(coverage)),
    }
    shares = _shares(checked, None if population is None else rows, confidence)
    return Audit(
        accuracy=_accuracy(checked, confidence),
        shares=dict(zip(classes, shares, strict=True)),
        by_class=class_findings(checked, confidence),
        threshold=promises.threshold if promises.threshold < NEVER else math.inf,
        accepted=float(limits.accepts(rows).mean()),
        flagged={
            classes[k]: float(np.mean(rows.proba[:, k] >= limits.flag[k]))
            for k in levels.recall
        },
        set_sizes={s: int(n) / len(rows.proba) for s, n in enumerate(sizes) if n},
        needed={
            name: {
                # Blank or weighted rows show less than so many plain ones.
                classes[k]: count
                if counts[k] < count or name == "precision"
                else 2 * counts[k]
                for k in np.flatnonzero(mask)
            }
            for name, (mask, count) in lacking.items()
        },
        warnings=doubts,
        precision=precision,
        coverage=coverage,
        confidence=confidence,
        _checked=checked,
        _levels=levels,
        _limits=limits,
        _rows=rows,
        _has_population=population is not None,
        _model=model,
    )


def _accuracy(checked: Checked, confidence: float) -> Interval[float]:
    is_right, is_blank = checked.is_right, ~checked.is_given
    if_right, if_wrong = checked.unseen.right, checked.unseen.wrong

    def given(right: np.ndarray, wrong: np.ndarray) -> Interval[np.ndarray]:
        hits = Count.of(right, checked.weight, if_right)
        return rate(hits, Count.of(wrong, checked.weight, if_wrong), confidence)

    is_wrong = ~is_right & ~is_blank
    return Interval(
        float(given(is_right, is_wrong).estimate),
        float(given(is_right, ~is_right).low),
        float(given(~is_wrong, is_wrong).high),
    )


def _shares(
    checked: Checked, population: Decision | None, confidence: float
) -> list[Interval[float]]:
    """A row with no label may be of any class."""
    is_blank, weight = ~checked.is_given[:, None], checked.weight
    truth = np.where(is_blank, checked.decision.chosen, checked.truth)
    if population is None or checked.design is not None or checked.is_multilabel:
        has, lacks = checked.unseen.member, checked.unseen.any
        counts = Count.of(truth, weight, has), Count.of(~truth, weight, lacks)
        found = np.array(rate(*counts, confidence))
    else:
        own = checked.decision.proba, truth.argmax(1)
        found = np.array(intervals.class_shares(*own, population.proba, confidence))
    found[1] -= weight @ (is_blank & truth) / weight.sum()
    found[2] += weight @ (is_blank & ~truth) / weight.sum()
    return each(Interval(*found.clip(0, 1)))
