"""`Auto`'s account of each class: how well it is found, and by what."""

import numpy as np
import scipy.sparse

from ssljax._base.types import Label
from ssljax._linalg import matrix
from ssljax.auto.model import Explanation
from ssljax.auto.problem import Problem
from ssljax.core.model import Model
from ssljax.estimate.checked import Checked
from ssljax.estimate.classes import ClassFindings, class_findings
from ssljax.estimate.intervals import Interval
from ssljax.features.encoder import RawEncoder

# The folds' errors are not independent, so it takes this to hold nine times in ten.
_CONFIDENCE = 0.93
_WORDS, _MOST_ROWS, _LEAST_CORRELATION = 5, 20_000, 0.1
_UNKNOWN = Interval(float("nan"), 0.0, 1.0)


def by_class(
    problem: Problem,
    model: Model,
    told: Explanation,
    chosen: np.ndarray,
    held: np.ndarray | None,
    held_out: np.ndarray | None,
) -> dict[Label, ClassFindings]:
    """Given the mask of the fitted rows' labels, and any held-out probabilities."""
    data = problem.data
    found = dict.fromkeys(data.classes, ClassFindings(_UNKNOWN, _UNKNOWN, 0, ()))
    # Where no accuracy can be given, none can for a class.
    is_testable = told.accuracy is not None or data.is_multilabel
    if held is not None and held_out is not None and len(held) and is_testable:
        once = np.unique(problem.units[held], return_index=True)[1]
        truth, weight = problem.targets[held[once]], problem.weight[held[once]]
        if not data.is_multilabel:
            shares = np.array([share for _, share in told.proportions])
            weight = weight * (truth @ (shares / (weight @ truth).clip(1e-9)))
            truth = truth == truth.max(1, keepdims=True)
        given, count = np.ones(len(once), bool), len(data.classes)
        checked = Checked(
            model.decide(held_out[once]), truth >= 0.5, given, data.classes, count
        )
        found = class_findings(checked, _CONFIDENCE, weight.astype(float))
    pairs = zip(found.items(), _telling(problem, chosen), strict=True)
    return {label: own._replace(words=words) for (label, own), words in pairs}


def _telling(problem: Problem, chosen: np.ndarray) -> list[tuple[str, ...]]:
    """The words and columns that go most with each class, on all the rows.

    The labeled rows count for half, so that a column which gives them away shows.
    """
    names = _names(problem)
    if not len(columns := np.flatnonzero(names)):
        return [()] * chosen.shape[1]
    is_kept = np.arange(len(chosen)) % (len(chosen) // _MOST_ROWS + 1) == 0
    rows = np.flatnonzero((is_kept | problem.labeled) & (problem.weight > 0))
    labeled = problem.labeled[rows]
    weight = 1 / np.where(labeled, max(labeled.sum(), 50), max((~labeled).sum(), 1))
    weight /= weight.sum()
    x = scipy.sparse.csr_array(matrix.to_host(problem.data.x)[problem.rows[rows]])
    x = x[:, columns].astype(float)
    kinds = np.repeat(
        [b.kind for b in problem.data.blocks],
        [b.stop - b.start for b in problem.data.blocks],
    )[columns]
    x.data = np.where(kinds[x.indices] == "counts", 1, x.data)
    y = chosen[rows] - weight @ chosen[rows]
    spreads = np.sqrt((weight @ (x * x) - np.square(weight @ x)).clip(1e-12))
    found = (
        x.T @ (weight[:, None] * y) / np.outer(spreads, np.sqrt(weight @ y**2) + 1e-9)
    )
    # A word speaks for a class by its presence, and a number by either sign.
    found = np.where((kinds == "numbers")[:, None], abs(found), found)
    telling = []
    for own in found.T:
        best = np.argsort(-own, kind="stable")[: 4 * _WORDS]
        best = best[own[best] >= _LEAST_CORRELATION]
        telling.append(tuple(dict.fromkeys(names[columns[best]]))[:_WORDS])
    return telling


def _names(problem: Problem) -> np.ndarray:
    """The user's name for each column of `x`; `""` for runs and vectors."""
    encoder = problem.data.encoder
    if not isinstance(encoder, RawEncoder):
        return np.zeros(0, object)
    names: list[str] = []
    blocks = iter(encoder.blocks)
    for reader in encoder.readers:
        for part, block in zip(reader.parts(), blocks, strict=False):
            if block.kind == "numbers":
                names += [reader.name] * len(part.features)
            elif block.kind in ("counts", "categories") and not block.is_of_runs:
                names += part.features
            else:
                names += [""] * len(part.features)
    return np.array(names, object)
