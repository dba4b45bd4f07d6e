"""Step 2: the candidates that suit a problem. To add one, yield it here."""

import dataclasses
from collections.abc import Iterator

from ssljax.auto.fitting import (
    Candidate,
    Linear,
    Refinement,
    Smoothed,
    Spreading,
    Stage,
    Trees,
)
from ssljax.auto.problem import Problem, has_many_classes
from ssljax.auto.sources import Source
from ssljax.semi.co_em import CoEM
from ssljax.semi.em import EM
from ssljax.semi.propagation import LabelSpreading
from ssljax.shift.label_shift import LabelShift
from ssljax.shift.scl import SCL
from ssljax.supervised.discriminant import LinearDiscriminant
from ssljax.supervised.forest import Forest
from ssljax.supervised.logistic import LogisticRegression
from ssljax.supervised.naive_bayes import NaiveBayes

_LOW_RANK = 20
_FEWEST_TEXTS = 10  # Fewer show no topics, and have but one neighbor each.
_MOST_CLASSES_FOR_BEST_CUTS = 50
_FAVOR_OF_HELD_SHARES = 1.5

# Learners that differ in real-valued settings alone share a program.
_LIGHT = LogisticRegression(0.005, tol=1e-3, max_steps=200)
_FIRM = _LIGHT.replace(l2=0.05)
IMITATOR = LogisticRegression(tol=1e-3, max_steps=60)
# Every candidate is judged on held-out labels, so none needs a safeguard of its own.
_GAUSSIANS = EM(LinearDiscriminant(), max_steps=15, tol=1e-4, textbook=True)
BAYES = NaiveBayes().for_unlabeled_rows()
_WORDS = EM(BAYES, safeguard=False)


def list_candidates(problem: Problem) -> list[Candidate]:
    """Those of every source, which is in their names if there are several."""
    found: list[Candidate] = []
    for source in problem.sources:
        if source.kind == "joint":
            learner = _LIGHT.replace(l2=0.1)
            name = "logistic regression"
            found.append(Linear(name, Stage.LABELS, source, "scaled", learner))
            continue
        found += _from_labels(problem, source)
        if problem.use_unlabeled:
            found += _from_shape(problem, source)
        if problem.unlabeled.any():
            found += _from_all_rows(problem, source)
    if len(problem.rows) < _FEWEST_TEXTS and problem.data.graph is None:
        found = [c for c in found if c.form != "reduced" or not c.source.are_counts]
    if has_many_classes(problem.data):
        found = [_shortened(problem, candidate) for candidate in found]
    if len(problem.sources) == 1:
        return found
    return [dataclasses.replace(c, name=f"{c.source.name}: {c.name}") for c in found]


def _from_labels(problem: Problem, source: Source) -> Iterator[Candidate]:
    on = Stage.LABELS, source
    yield Linear("logistic regression", *on, "scaled", _LIGHT)
    if source.are_counts:
        yield Candidate("naive Bayes", *on, "raw", BAYES)
    if source.kind == "table":
        yield Linear("logistic regression, in the given units", *on, "raw", _LIGHT)
        yield from _forests(problem, source)


def _forests(problem: Problem, source: Source) -> Iterator[Candidate]:
    """A tree's time and size grow with the classes. Random cuts cost the least."""
    num_classes = problem.targets.any(0).sum()
    if problem.has_class.sum() <= num_classes or has_many_classes(problem.data):
        return
    forests = {
        "random forest": Forest(),
        "randomized trees": Forest(columns=0.3, random_cuts=True),
        "bagged trees": Forest(columns=0.6),
    }
    for name, forest in forests.items():
        if forest.random_cuts or num_classes <= _MOST_CLASSES_FOR_BEST_CUTS:
            yield Trees(name, Stage.LABELS, source, "raw", forest)


def _from_shape(problem: Problem, source: Source) -> Iterator[Candidate]:
    on = Stage.SHAPE, source
    low = max(_LOW_RANK, len(problem.data.classes))
    if low < source.rank:
        name = f"logistic regression, {low} dimensions"
        yield Linear(name, *on, "reduced", _FIRM, leading=low)
    if problem.has_graph:
        name = "logistic regression, smoothed on the graph"
        yield Smoothed(name, *on, "reduced", _FIRM)
        spreading = LabelSpreading(tol=1e-3, max_steps=200, textbook=True)
        yield Spreading("label spreading", *on, "reduced", spreading)
    if _has_domains(problem) and source.are_counts:
        yield Candidate("SCL", *on, "scaled", SCL(_LIGHT, num_pivots=100))


def _from_all_rows(problem: Problem, source: Source) -> Iterator[Candidate]:
    on = Stage.ALL_ROWS, source
    if source.kind == "table":
        yield Refinement("EM, Gaussians", *on, "reduced", _GAUSSIANS)
    if source.kind != "words":
        spheres = _GAUSSIANS.replace(base=LinearDiscriminant(1.0))
        yield Refinement("EM, spheres", *on, "reduced", spheres)
    if source.kind != "table":
        yield Refinement(
            "EM, Gaussians, proportions held",
            *on,
            "reduced",
            _GAUSSIANS.replace(max_steps=6),
            favor=_FAVOR_OF_HELD_SHARES,
            holds_shares=True,
        )
    # Runs of characters overlap, which is far from what naive Bayes assumes.
    has_characters = any(b.is_of_runs for b in problem.data.blocks)
    if source.are_counts and not (has_characters or has_many_classes(problem.data)):
        yield Candidate("EM, naive Bayes", *on, "raw", _WORDS)
    if source.are_counts:
        yield Refinement(
            "EM, annealed, proportions held",
            *on,
            "raw",
            _WORDS,
            favor=_FAVOR_OF_HELD_SHARES,
            holds_shares=True,
        )
    if _has_domains(problem):
        yield Candidate("label shift", *on, "reduced", LabelShift(_FIRM, folds=3))
    if source.view_widths:
        base = NaiveBayes(tf_idf=True) if source.are_counts else _FIRM
        co_em = CoEM(base, max_steps=6, safeguard=False)
        name = "co-EM, proportions held"
        yield Candidate(name, *on, "views", co_em, holds_shares=True)


def _shortened(problem: Problem, candidate: Candidate) -> Candidate:
    """Its first steps settle nearly all its labels, and calibration does the rest."""
    match learner := candidate.learner:
        case LogisticRegression():  # Later steps gain only with many labels a class.
            per_class = problem.has_class.sum() // len(problem.data.classes)
            steps = min(max(2 * int(per_class), 10), learner.max_steps)
        case LabelSpreading():
            steps = 15
        case EM():
            steps = 3
        case _:
            return candidate
    return dataclasses.replace(candidate, learner=learner.replace(max_steps=steps))


def _has_domains(problem: Problem) -> bool:
    """Whether there are unlabeled rows of a target domain, and a labeled source."""
    labeled, is_target = problem.has_class, problem.is_target
    return bool((is_target & ~labeled).any() and (labeled & ~is_target).any())
