"""`Auto` on votes: `DawidSkene` on each source, weighed against the labels alone."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import log_softmax, softmax
from tqdm import tqdm

from ssljax._base.messages import Function, Message
from ssljax._runtime.programs import compiled
from ssljax.auto import report
from ssljax.auto.assembly import imitation
from ssljax.auto.candidates import BAYES
from ssljax.auto.crossfit import lessons_of
from ssljax.auto.fitting import ALL_FAILED, Lesson, taught
from ssljax.auto.judge import Judge
from ssljax.auto.model import AutoFit, Explanation, Input, Trial
from ssljax.auto.problem import Problem
from ssljax.auto.solving import Solution, solve
from ssljax.auto.sources import Source
from ssljax.core.fit import has_failed
from ssljax.core.fitting import as_working_type, fit_work
from ssljax.core.learner import Learner
from ssljax.core.rows import Rows
from ssljax.semi.dawid_skene import DawidSkene, VotesFit
from ssljax.semi.voters import voters
from ssljax.supervised.logistic import LogisticRegression

# So firm a penalty keeps a view from learning the rules' own words by heart.
_LINEAR = LogisticRegression(2.0, tol=1e-2, max_steps=30)
_FAVOR = {"embeddings": 0.65, "table": 0.5, "words": 0.35}
# Before any true label has spoken: the weights of the votes and of the fit without
# them, and how far those may be off.
_USUAL_WITH, _USUAL_WITHOUT, _DOUBT = 0.9, 0.2, 0.3
_LEAST_PROBA = 1e-6


class _View(NamedTuple):
    """`DawidSkene` on one source."""

    name: str
    favor: float
    log_proba: np.ndarray  # `[lessons, n, K]`
    say: np.ndarray


def fit_votes(problem: Problem, bar: tqdm) -> AutoFit:
    """The model learns the labeling that the votes gave, as new rows have none."""
    has_classes = np.count_nonzero(problem.labeled @ problem.targets) > 1
    plain = solve(problem, bar) if has_classes else None
    true = problem.targets * problem.labeled[:, None]
    lessons = lessons_of(dataclasses.replace(problem, targets=true))
    views = list(_views(problem, lessons if plain else lessons[:1], bar))
    if not views:
        raise ValueError(ALL_FAILED)
    weights = np.array([view.favor for view in views])
    weights /= weights.sum()
    each = [view.log_proba[0] for view in views]
    if plain is not None:
        judge = plain.findings.judge
        held = [judge.held_out(view.log_proba) for view in views]
        each.append(_logs(plain.blend.proba, judge))
        held.append(_logs(plain.blend.held_out, judge))
        usual = np.append(_USUAL_WITH * weights, _USUAL_WITHOUT)
        weights, held_out = _weighed(usual, np.array(held), judge)
    proba = softmax(np.tensordot(weights, each, 1), axis=1)
    model = imitation(problem, proba)
    predicted = report.predictions(problem, model, proba)
    trials = [
        Trial(view.name, True, None, None, float(weight / weights.sum()))
        for view, weight in zip(views, weights, strict=False)
    ]
    if plain is None:
        fit = report.finished(problem, model, predicted, _alone(problem, proba, trials))
    else:
        blend = plain.blend._replace(proba=proba, held_out=held_out)
        told = report.explanation(problem, plain.findings, blend, predicted)
        told = _beside_labels(told, plain, held, held_out, trials)
        fit = report.finished(problem, model, predicted, told, judge.held, held_out)
    say = max(views, key=lambda view: view.favor).say
    sources = voters(problem.data, np.asarray(fit.targets), say)
    told = dataclasses.replace(fit.explanation, sources=tuple(sources.items()))
    return fit.replace(explanation=told)


def _views(problem: Problem, lessons: list[Lesson], bar: tqdm) -> Iterator[_View]:
    for source in problem.sources:
        if source.kind == "joint" or source.is_inner:
            continue
        name, base, form = _base_for(source)
        name = f"{source.name}: " * (len(problem.sources) > 1) + f"votes and {name}"
        bar.set_postfix_str(name, refresh=False)
        rows, fits = problem.with_votes(source.rows(form)), []
        for lesson in lessons:
            learner = as_working_type(DawidSkene(base))
            fits.append(jax.device_get(_fit(learner, taught(rows, lesson), source.key)))
            bar.update()
        proba = np.array([fit.targets[: source.num_rows] for fit in fits])
        if np.isfinite(proba).all() and not any(has_failed(f.status) for f in fits):
            log_proba = np.log(proba + _LEAST_PROBA)
            yield _View(name, _FAVOR[source.kind], log_proba, fits[0].say)


def _base_for(source: Source) -> tuple[str, Learner, Input]:
    if source.is_text:
        return "naive Bayes", BAYES, "raw"
    return "logistic regression", _LINEAR, "reduced"


@compiled(work=fit_work)
def _fit(learner: DawidSkene, data: Rows, key: jax.Array) -> VotesFit:
    fit = learner.train(data, key)
    assert isinstance(fit, VotesFit)
    return fit.replace(model=None, confusion=None)


def _logs(proba: np.ndarray, judge: Judge) -> np.ndarray:
    """The labels say nothing against a class that they have not met."""
    return np.log(np.where(judge.counts > 0, proba + _LEAST_PROBA, 1 / proba.shape[1]))


def _weighed(
    usual: np.ndarray, held: np.ndarray, judge: Judge
) -> tuple[np.ndarray, np.ndarray]:
    """The weights of `[views, held, K]` log-probabilities, and what those then give.

    Each held-out row gets the weights that the other folds chose.
    """
    from scipy.optimize import minimize

    def likeliest(among: np.ndarray | bool) -> np.ndarray:
        mass = judge.size * (judge.row_shares * among)[:, None] * judge.truth

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            log_proba = log_softmax(np.tensordot(weights, held, 1), axis=1)
            errors = mass.sum(1, keepdims=True) * np.exp(log_proba) - mass
            pull = (weights - usual) / _DOUBT**2
            value = pull @ (weights - usual) / 2 - (mass * log_proba).sum()
            return value, pull + np.tensordot(held, errors)

        return minimize(loss, usual, jac=True, bounds=[(1e-3, None)] * len(usual)).x

    held_out = np.zeros(held.shape[1:])
    for fold in np.unique(judge.folds):
        rows = judge.folds == fold
        held_out[rows] = softmax(np.tensordot(likeliest(~rows), held[:, rows], 1), 1)
    return likeliest(True) if len(judge.held) else usual, held_out


def _alone(problem: Problem, proba: np.ndarray, trials: list[Trial]) -> Explanation:
    shares = np.average(proba, 0, problem.weight).tolist()
    return Explanation(
        setting=report.treatments(problem),
        trials=tuple(trials),
        proportions=tuple(zip(problem.data.classes, shares, strict=True)),
        helped=None,
        verdict="",
        outlook="No accuracy can be given: there is no true label to score against, "
        "in two classes or more.",
        advice=Message(
            "Next, label 50 random rows: to anchor the votes, or to measure the model "
            "with ",
            Function("audit"),
            ".",
        ),
    )


def _beside_labels(
    told: Explanation,
    plain: Solution,
    held: list[np.ndarray],
    held_out: np.ndarray,
    trials: list[Trial],
) -> Explanation:
    """The account of the fit without votes, with what they changed."""
    judge, rest = plain.findings.judge, 1 - sum(trial.weight for trial in trials)
    own = [trial._replace(weight=rest * trial.weight) for trial in told.trials]
    helped, verdict = (
        None,
        "For want of labels, there is no evidence that votes helped.",
    )
    if told.trials[0].accuracy is not None:
        trials = [
            trial._replace(accuracy=judge.accuracy(proba), loss=judge.loss(proba))
            for trial, proba in zip(trials, np.exp(held), strict=False)
        ]
        helped = judge.is_better(held_out, plain.blend.held_out)
        verdict = (
            f"The votes {'seemed' if helped else 'did not seem'} to help. On "
            f"{judge.num_units} held-out labels the fit scores "
            f"{judge.accuracy(held_out):.0%}, and without them "
            f"{judge.accuracy(plain.blend.held_out):.0%}."
        )
    caveat = " That is with the votes; new rows have none, and may do worse."
    return dataclasses.replace(
        told,
        trials=(*trials, *own),
        helped=helped,
        verdict=verdict,
        outlook=told.outlook + caveat * (told.accuracy is not None),
    )
