"""Which labels to doubt."""

import numpy as np

from ssljax.auto.model import AutoFit
from ssljax.core.multilabel import MultilabelModel

# A label seems wrong if fits without it give another class this much, and if they give
# its class to its own rows more than to others, by so many standard errors.
_CLEAR, _RECOGNIZED = 0.65, 2.5
_CLEAR_ALONE = 0.97  # One of many labels, each a yes or no, needs more.
# A class under this part of an even share is small, and many of its rows are missed. So
# one is doubted only if it has no more of the class than rows of other classes do.
_SMALL, _USUAL = 0.6, 0.6


def doubtful_labels(fit: AutoFit) -> np.ndarray:
    """Rank the labeled rows by how likely their label is to be a mistake.

    A row is judged by fits that did not see its label: by the probability that they
    give that label, less that of the best other class. So a row that is merely hard
    comes after one that clearly belongs elsewhere. A class that is likely for none of
    its rows, as a small one may be, is measured against the best of them, so that it is
    not doubted as a whole. A class's only row cannot be judged, and comes last.
    `fit.out_of_fold` shows which class each row seems to have.

    Args:
        fit: From `Auto().fit(data)`.

    Returns:
        The numbers of all the labeled rows, the most suspect first.

    References:
        Northcutt, Jiang and Chuang (2021), Confident learning.
    """
    rows, proba, is_own = _held_out(fit)
    unjudged = np.setdiff1d(np.flatnonzero(np.asarray(fit.labeled)), rows)
    return np.r_[rows[np.argsort(_leads(fit, proba, is_own), kind="stable")], unjudged]


def seeming_mistakes(fit: AutoFit) -> np.ndarray:
    """Those of `doubtful_labels` that clearly seem to be of another class, in order.

    None is of a class that the fits cannot tell from the rest.
    """
    rows, proba, is_own = _held_out(fit)
    if not len(rows):
        return rows
    counts, leads = is_own.sum(0), _leads(fit, proba, is_own)
    surplus = (is_own * (proba - proba.mean(0))).sum(0)
    error = proba.std(0) * np.sqrt(counts * (1 - counts / len(rows)))
    is_recognized = surplus > _RECOGNIZED * error
    if isinstance(fit.model, MultilabelModel):
        is_clear = (is_recognized & (abs(is_own - proba) >= _CLEAR_ALONE)).any(1)
    else:
        # A class that has no label, as `other` may not, is no ground to doubt one.
        rival = (proba * ~is_own * (counts > 0)).max(1)
        is_clear = (is_own @ is_recognized) & (rival >= _CLEAR)
        for k in np.flatnonzero(
            (counts > 0) & (counts < _SMALL * counts[counts > 0].mean())
        ):
            is_clear &= ~is_own[:, k] | (
                proba[:, k] <= np.quantile(proba[~is_own[:, k], k], _USUAL)
            )
        is_clear &= leads <= 1 - 2 * _CLEAR
    return rows[is_clear][np.argsort(leads[is_clear], kind="stable")]


def _held_out(fit: AutoFit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that were, their probabilities, and the mask of their own classes."""
    if not isinstance(fit, AutoFit):
        raise TypeError(
            f"fit must come from ssljax.Auto().fit(data), which holds labels out in "
            f"turn; got {type(fit).__name__}."
        )
    rows = np.flatnonzero(np.asarray(fit.out_of_fold).any(1))
    proba, given = np.asarray(fit.out_of_fold)[rows], np.asarray(fit.targets)[rows]
    if isinstance(fit.model, MultilabelModel):
        return rows, proba, given >= 0.5
    return rows, proba, given == given.max(1, keepdims=True)


def _leads(fit: AutoFit, proba: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """Of each row's own class over the best other; or of its worst yes or no."""
    if isinstance(fit.model, MultilabelModel):
        return 1 - 2 * abs(is_own - proba).max(1, initial=0)
    best = (proba * is_own).max(0, initial=0)
    proba = proba / np.where((best > 0) & (best < 0.5), best, 1)
    return (proba * is_own).max(1) - (proba * ~is_own).max(1)
