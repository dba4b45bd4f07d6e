"""Step 3: fit each candidate on all the labels, and without those of each fold."""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from tqdm import tqdm

from ssljax._runtime import threads
from ssljax.auto.fitting import ALL_FAILED, Candidate, Lesson, Stage
from ssljax.auto.judge import Judge, weigh_by_loss
from ssljax.auto.problem import Problem
from ssljax.auto.sources import Source
from ssljax.core.model import Model
from ssljax.estimate.calibration import sharpness_of

# The names count this much beside the first stages, which may have learned the same.
_NAME_SHARE = 0.5
# Later stages skip what its loss would leave under this share of the best one's weight.
_LEAST_CHANCE = 0.02
_NEVER = -1e4  # A finite logit whose probability is 0.


class Outcome(NamedTuple):
    """What is kept of a candidate's fits.

    Attributes:
        candidate: The candidate.
        model: Its model of all the labels, as in `Fitted`.
        sharpness: What brings its logits to the common scale.
        logits: That fit's, on that scale, `[n, K]`.
        held_out: Each held-out row's, from the fit without its fold, `[held, K]`.
    """

    candidate: Candidate
    model: Model | None
    sharpness: float
    logits: np.ndarray
    held_out: np.ndarray


@dataclasses.dataclass(frozen=True)
class Findings:
    """The candidates' outcomes, those whose fits failed, and the judge of them."""

    outcomes: list[Outcome]
    failures: list[Candidate]
    judge: Judge

    @property
    def connected(self) -> list[Source]:
        """The sources whose graph was used."""
        users = (outcome.candidate for outcome in self.outcomes)
        return [candidate.source for candidate in users if candidate.uses_graph]


def cross_fit(problem: Problem, candidates: list[Candidate], bar: tqdm) -> Findings:
    """Stage by stage. The last one builds on what the others found."""
    judge, lessons = Judge.of(problem), lessons_of(problem)
    outcomes: list[Outcome] = []
    failures: list[Candidate] = []
    votes = np.zeros((len(lessons), *problem.targets.shape), problem.targets.dtype)
    for stages in _batches(problem, candidates):
        if Stage.ALL_ROWS in stages:
            if not outcomes:
                raise ValueError(ALL_FAILED)
            consensus = _consensus(problem, votes)
            judge = judge.with_shares(consensus, [each.logits for each in outcomes])
            lessons = [
                lesson._replace(shares=judge.shares, consensus=labeling)
                for lesson, labeling in zip(lessons, consensus, strict=True)
            ]
        running = _in_the_running(problem, judge, outcomes)
        hopeful = [each for each in candidates if each.source in running]
        now = [each for each in hopeful if each.stage in stages]
        last = [each for each in hopeful if each.stage is Stage.ALL_ROWS]
        fits = _fit_all(now, last if Stage.SHAPE in stages else [], lessons, bar)
        for candidate, (model, logits) in zip(now, fits, strict=True):
            if not np.isfinite(logits.max(2)).all():
                failures.append(candidate)
                continue
            outcome = _outcome(candidate, model, logits, judge)
            if _is_needless(outcome, outcomes, judge):
                continue
            outcomes.append(outcome)
            if Stage.ALL_ROWS not in stages:
                logits *= outcomes[-1].sharpness
                votes += softmax(logits, axis=2)
    return Findings(outcomes, failures, judge)


def _batches(problem: Problem, candidates: list[Candidate]) -> list[set[Stage]]:
    """The first two stages run together if the first cannot rule a source out."""
    if len(problem.sources) == 1 and all(c.vouches_for_source for c in candidates):
        return [{Stage.LABELS, Stage.SHAPE}, {Stage.ALL_ROWS}]
    return [{stage} for stage in Stage]


def _fit_all(
    candidates: list[Candidate],
    next_up: list[Candidate],
    lessons: list[Lesson],
    bar: tqdm,
) -> Iterator[tuple[Model | None, np.ndarray]]:
    """`fit_each` of each. Other threads meanwhile compile those that are next up."""
    counts = lessons[0].targets.sum(0)
    blank = lessons[0]._replace(
        shares=counts / counts.sum(), consensus=lessons[0].targets
    )
    jobs = [functools.partial(fit_each, each, lessons, bar) for each in candidates]
    ahead = [functools.partial(each.rehearse, blank) for each in next_up]
    results = threads.each(operator.call, ahead * threads.are_allowed() + jobs)
    return filter(None, results)


def lessons_of(problem: Problem) -> list[Lesson]:
    """All the labels, and then all but each fold's."""
    folds, is_multilabel = problem.folds, problem.data.is_multilabel
    masks = [np.ones(len(folds), bool), *(folds != f for f in range(folds.max() + 1))]
    return [
        Lesson(
            problem.targets * mask[:, None],
            problem.weight,
            answered=problem.labeled & mask if is_multilabel else None,
        )
        for mask in masks
    ]


def fit_each(
    candidate: Candidate, lessons: Sequence[Lesson], bar: tqdm
) -> tuple[Model | None, np.ndarray]:
    """The model of the first lesson, and the logits of all, `[lessons, n, K]`."""
    bar.set_postfix_str(candidate.name, refresh=False)
    model, targets = None, lessons[0].targets
    logits = np.empty((len(lessons), *targets.shape), targets.dtype)
    for number, fitted in enumerate(candidate.fits(lessons)):
        logits[number] = fitted.logits
        if number == 0:
            model = fitted.model
        bar.update()
    return model, logits


def _outcome(
    candidate: Candidate, model: Model | None, logits: np.ndarray, judge: Judge
) -> Outcome:
    held_out = judge.held_out(logits)
    unseen = np.vstack([logits[0, judge.unlabeled], held_out])
    sharpness = sharpness_of(unseen if len(unseen) else logits[0])

    def scaled(part: np.ndarray) -> np.ndarray:
        leads = sharpness * (part - part.max(1, keepdims=True))
        return np.maximum(leads, _NEVER, dtype=logits.dtype)

    return Outcome(candidate, model, sharpness, scaled(logits[0]), scaled(held_out))


def _is_needless(outcome: Outcome, earlier: list[Outcome], judge: Judge) -> bool:
    """An encoder's inner layers get a say only if they do better than its last one."""
    if not outcome.candidate.source.is_inner or not outcome.candidate.is_plain:
        return False
    if not len(judge.held) or not earlier:
        return True
    own, last = (judge.loss(softmax(o.held_out, axis=1)) for o in (outcome, earlier[0]))
    return own >= last


def _consensus(problem: Problem, votes: np.ndarray) -> np.ndarray:
    """Turn sums of probabilities into their mean, in place, with the class names."""
    if (names := problem.names) is not None:
        scores = names.scores - names.scores.max(1, keepdims=True)
        votes *= np.exp(_NAME_SHARE * names.slope * scores).clip(1e-12)
    votes /= votes.sum(2, keepdims=True)
    return votes


def _in_the_running(
    problem: Problem, judge: Judge, outcomes: list[Outcome]
) -> set[Source]:
    """The sources on which a later candidate could still win."""
    if not outcomes:
        return set(problem.sources)
    if problem.data.graph is not None:
        return {outcome.candidate.source for outcome in outcomes}
    losses = [judge.loss(softmax(each.held_out, axis=1)) for each in outcomes]
    chances = weigh_by_loss(np.array(losses), judge.size, judge.trust)
    tried = [outcome.candidate for outcome in outcomes]
    hopeful = {
        candidate.source
        for candidate, chance in zip(tried, chances / chances.max(), strict=True)
        if chance >= _LEAST_CHANCE and candidate.vouches_for_source
    }
    # The joint source has no later stage, and speaks for the best of the others.
    if any(source.kind == "joint" for source in hopeful):
        is_apart = [candidate.source.kind != "joint" for candidate in tried]
        hopeful.add(tried[np.argmax(chances * is_apart)].source)
    return hopeful
