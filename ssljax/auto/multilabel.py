"""`Auto` on several labels a row: a sum of scores for each label, and its threshold.

Few rows have any one label. So the weights of the scores are fitted to all the labels
together, and each departs from those only as far as its own rows demand.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit, logit
from tqdm import tqdm

from ssljax._base import checks
from ssljax._base.messages import Message
from ssljax.auto import names, report
from ssljax.auto.crossfit import fit_each, lessons_of
from ssljax.auto.fitting import ALL_FAILED, Candidate, Linear, Stage
from ssljax.auto.model import AutoFit, Explanation, Trial
from ssljax.auto.problem import Problem
from ssljax.core.fitting import as_working_type
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.sums import SumModel, Term
from ssljax.semi.one_vs_rest import OneVsRest
from ssljax.supervised.forest import Forest
from ssljax.supervised.logistic import LogisticRegression

_LINEAR = OneVsRest(LogisticRegression(0.02, tol=1e-2, max_steps=100))
_FOREST = OneVsRest(Forest(40))
_USUAL_WEIGHT, _PULL_TO_ALL = 0.3, 10.0
_PRIOR_LABELS = 1.5  # Each label's share is drawn to the mean by so many rows' worth.
_PRIOR_ROWS = 5000
_LEAST_THRESHOLD, _MOST_HELD_ENTRIES, _FEW_LABELS = 0.05, 500_000, 3


class _Score(NamedTuple):
    """A model's logits at mean 0 and deviation 1 in each label, times a trust.

    Attributes:
        term: Its factor, `[K]`, and `offsets` give those of new rows.
        scores: Of all the rows, `[n, K]`.
        held_out: Of the held-out rows, from fits without them.
    """

    name: str
    uses_unlabeled: bool
    term: Term
    offsets: np.ndarray
    scores: np.ndarray
    held_out: np.ndarray


def fit_multilabel(problem: Problem, bar: tqdm) -> AutoFit:
    """The labeled rows are taken for a random sample."""
    held, weight = np.flatnonzero(problem.folds >= 0), problem.weight
    counts, size = weight @ problem.targets, weight @ problem.labeled
    prior_size = _PRIOR_LABELS / min(counts.mean() / size, 0.9)
    shares = (counts + _PRIOR_LABELS) / (size + prior_size)
    scores = [*_learned(problem, held, counts, bar), *_named(problem, held, counts)]
    if not scores:
        raise ValueError(ALL_FAILED)
    held_out = np.array([score.held_out for score in scores])
    weights = _weights(held_out, problem.targets[held], weight[held], shares)
    odds = np.einsum("mk,mnk->nk", weights, [score.scores for score in scores])
    is_open = problem.unlabeled if problem.unlabeled.sum() > size else weight > 0
    held_out = np.einsum("mk,mnk->nk", weights, held_out)
    # The held-out rows must get as many labels as they have. Other rows stand for the
    # prior, which matters for a label that hardly any of them has.
    others = odds[is_open][:: is_open.sum() // _PRIOR_ROWS + 1]
    offsets = _offsets(
        np.vstack([held_out, others]),
        np.append(weight[held], np.full(len(others), prior_size / len(others))),
        weight[held] @ problem.targets[held] + _PRIOR_LABELS,
    )
    proba, held_out = expit(odds + offsets), expit(held_out + offsets)
    thresholds = _thresholds(proba[is_open])

    pairs = list(zip(weights, scores, strict=True))
    terms = [score.term._replace(factor=w * score.term.factor) for w, score in pairs]
    offsets += sum(w * score.offsets for w, score in pairs)
    schema = problem.data.schema
    model = MultilabelModel(
        SumModel.of(terms, offsets, schema), checks.on_device(thresholds), schema=schema
    )
    model = jax.device_put(as_working_type(model))
    trials = tuple(
        Trial(
            score.name, score.uses_unlabeled, None, None, float(w.sum() / weights.sum())
        )
        for w, score in pairs
    )
    told = _explanation(
        problem, trials, proba[is_open].mean(0), held, held_out >= thresholds
    )
    predicted = report.predictions(problem, model, proba)
    return report.finished(problem, model, predicted, told, held, held_out)


def _candidates(problem: Problem) -> Iterator[Candidate]:
    for source in problem.sources:
        if source.kind == "joint":
            continue
        name = f"{source.name}: logistic regression"
        yield Linear(name, Stage.LABELS, source, "scaled", _LINEAR)
        if problem.use_unlabeled and source.rank < source.width and not source.is_inner:
            name += f", {source.rank} dimensions"
            yield Linear(name, Stage.SHAPE, source, "reduced", _LINEAR)
        if source.kind == "table":
            yield Candidate(
                "table: random forest", Stage.LABELS, source, "raw", _FOREST
            )


def _learned(
    problem: Problem, held: np.ndarray, counts: np.ndarray, bar: tqdm
) -> Iterator[_Score]:
    lessons = lessons_of(problem)
    for candidate in _candidates(problem):
        model, logits = fit_each(candidate, lessons, bar)
        if model is None or not np.isfinite(logits).all():
            continue
        factors, offsets = _standardizing(logits, problem.weight, counts / (counts + 1))
        logits = logits * factors[:, None] + offsets[:, None]
        term = Term(
            model, candidate.source.forms(candidate.form, problem.width), factors[0]
        )
        held_out = logits[1 + problem.folds[held], held]
        is_semi = candidate.stage > Stage.LABELS
        yield _Score(candidate.name, is_semi, term, offsets[0], logits[0], held_out)


def _named(problem: Problem, held: np.ndarray, counts: np.ndarray) -> Iterator[_Score]:
    """Each kind of name twice: as it counts for any label, and more for a rare one."""
    for name, term, logits in names.terms(problem.data, problem.sources, problem.names):
        for trust, title in (1.0, name), (1 / (counts + 1), f"{name}, for rare labels"):
            (factors,), (offsets,) = _standardizing(logits[None], problem.weight, trust)
            scores = logits * factors + offsets
            own = term._replace(factor=factors)
            yield _Score(title, True, own, offsets, scores, scores[held])


def _standardizing(
    logits: np.ndarray, weight: np.ndarray, trust: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """The factors and offsets of `[lessons, n, K]` logits; 0 for constant ones."""
    means = np.average(logits, 1, weight.astype(float))
    spreads = np.average(np.square(logits - means[:, None]), 1, weight) ** 0.5
    factors = np.where(spreads > 1e-4, trust / np.maximum(spreads, 1e-4), 0)
    return factors, -means * factors


def _weights(
    scores: np.ndarray, truth: np.ndarray, weight: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Each label's weights on `[m, held, K]` scores, `[m, K]`. None is negative."""
    from scipy.optimize import minimize

    step = truth.size // _MOST_HELD_ENTRIES + 1
    scores, truth, weight = scores[:, ::step], truth[::step], weight[::step, None]
    (count, _, width), level = scores.shape, logit(shares)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offsets = flat[:-width].reshape(count, width), flat[-width:]
        odds = np.einsum("mk,mnk->nk", weights, scores) + offsets
        errors, mean = weight * (expit(odds) - truth), weights.mean(1, keepdims=True)
        own, shared = weights - mean, mean - _USUAL_WEIGHT
        drift = offsets - level - (offsets - level).mean()
        value = (weight * (np.logaddexp(0, odds) - truth * odds)).sum()
        value += _PULL_TO_ALL * np.square(own).sum() + np.square(shared).sum()
        slopes = np.einsum("nk,mnk->mk", errors, scores)
        slopes += 2 * _PULL_TO_ALL * own + 2 * shared / width
        return value + drift @ drift, np.append(slopes, errors.sum(0) + 2 * drift)

    start = np.append(np.full(count * width, _USUAL_WEIGHT), level)
    bounds = [(1e-4, None)] * (count * width) + [(None, None)] * width
    found = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 150})
    return found.x[:-width].reshape(count, width)


def _offsets(odds: np.ndarray, weight: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """What brings each label's weighted sum of probabilities to its total."""
    offsets = np.zeros(len(totals))
    for move in 32 * 0.5 ** np.arange(18):
        offsets += move * np.sign(totals - weight @ expit(odds + offsets))
    return offsets


def _thresholds(proba: np.ndarray) -> np.ndarray:
    """For each label, half of the best F1 that its probabilities promise.

    References:
        Lipton, Elkan and Naryanaswamy (2014), Optimal thresholding of classifiers to
        maximize F1 measure.
    """
    ranked = -np.sort(-proba, axis=0)
    taken = np.arange(1, len(proba) + 1)[:, None]
    halves = (ranked.cumsum(0) / (taken + ranked.sum(0))).max(0)
    # Where nothing tells the rows apart, that would give every row the label.
    is_blind = ranked[0] - ranked[-1] < 1e-4
    return np.where(is_blind, 0.5, halves.clip(_LEAST_THRESHOLD))


def _explanation(
    problem: Problem,
    trials: tuple[Trial, ...],
    shares: np.ndarray,
    held: np.ndarray,
    chosen: np.ndarray,
) -> Explanation:
    truth, outlook = problem.targets[held] >= 0.5, "There are too few rows to test on."
    if min(truth.sum(), chosen.sum()) >= report.FEWEST_HELD:
        right = (truth & chosen).sum()
        outlook = (
            f"On {len(held)} held-out rows, {right / chosen.sum():.0%} of the "
            f"predicted labels are right, and {right / truth.sum():.0%} of the true "
            "ones found. Each label has its own threshold, which assumes that the "
            "labeled rows are a random sample."
        )
    is_rare = problem.targets.sum(0) < _FEW_LABELS
    advice = report.ASK_FOR_MORE
    if is_rare.any():
        advice = Message(f"Few rows have {report.listed(problem, is_rare)}. ", advice)
    return Explanation(
        setting=report.treatments(problem),
        trials=trials,
        proportions=tuple(zip(problem.data.classes, shares.tolist(), strict=True)),
        helped=None,
        verdict="",
        outlook=outlook,
        advice=report.with_encoder_advice(problem, advice),
    )
