"""`Auto` with a class for the rows that belong to none of the labeled ones.

Held-out labeled rows show how rows of the known classes score. If 40% of them reach
some high score, and 4% of the unlabeled rows do, then about a tenth of those are known.
That share of the rows is labeled so, the rest as the other class, and the scores are
refitted.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, softmax
from tqdm import tqdm

from ssljax._base import checks, stored
from ssljax._base.checks import Requirement
from ssljax._base.keys import host_random
from ssljax._base.messages import Argument, Function, Message
from ssljax._base.pytree import pytree, static
from ssljax._base.types import Array
from ssljax._linalg.matrix import Features
from ssljax.auto import report
from ssljax.auto.assembly import around, assemble
from ssljax.auto.fitting import Lesson, Stage, Trees, train
from ssljax.auto.model import AutoFit, Explanation
from ssljax.auto.problem import FOLDS, Problem
from ssljax.auto.solving import solve
from ssljax.core import padding
from ssljax.core.model import Model, check_part
from ssljax.core.sums import SumModel, Term
from ssljax.supervised.discriminant import LinearDiscriminant
from ssljax.supervised.forest import Forest

_ROUNDS, _FEWEST_HELD, _MOST_TAUGHT = 3, 5, 20_000
# The shares of the held-out rows whose scores are compared. Lower scores would let in
# rows of the other class, unless those are few.
_SUREST, _WIDENING = np.array([0.25, 0.65]), 0.33
_SAY_OF_GAPS = 3.0
_UNSURE = 0.3  # So much of the rarer side, around the cut, is left unlabeled.
_WORDS_BESIDE_VECTORS, _FULL_WIDTH = 0.8, 10
_SLOPES, _LEAST_WEIGHT = 2.5 * 2 ** np.arange(-2, 2.1, 0.5), 1e-3


@pytree
class RemainderModel(Model):
    """Decides whether a row is of any labeled class, and then of which.

    Attributes:
        gate: The lead of its best labeled class over `position` gives those odds.
        known: The model of the labeled classes; `None` to go by the gate.
        position: That of the other class.
    """

    stored_as = "remainder"

    gate: Model
    known: Model | None
    position: stored.Index = static()

    may_pad = True

    def logits(self, x: Features) -> jax.Array:
        scores = self.gate.logits(x)
        is_other = jnp.arange(len(self.classes)) == self.position
        odds = _leads(scores, self.position)[:, None]
        which = scores if self.known is None else self.known.logits(x)
        which = jax.nn.log_softmax(jnp.where(is_other, -jnp.inf, which))
        return jnp.where(is_other, -odds, which)

    def requirements(self, x: Features) -> Iterable[Requirement]:
        return () if self.known is None else self.known.requirements(x)

    def check_stored(self) -> None:
        stored.require(self.position < len(self.classes), "position is of no class.")
        for part in filter(None, (self.gate, self.known)):
            check_part(part, len(self.classes), self.schema.columns)


class _Gate(NamedTuple):
    """The fit of all the rows, with its leads; and those of fits without each row."""

    terms: list[Term]
    leads: np.ndarray
    held_out: np.ndarray
    share: float  # Of the known classes among the unlabeled rows.


def fit_remainder(problem: Problem, bar: tqdm) -> AutoFit:
    """Estimate the other class's share, and give it that share of the rows."""
    data = problem.data
    assert data.other is not None
    position = data.classes.index(data.other.label)
    is_known = problem.labeled & (problem.targets[:, position] == 0)
    is_held, is_open = is_known & (problem.folds >= 0), problem.unlabeled
    if min(is_held.sum(), is_open.sum()) < _FEWEST_HELD:
        raise ValueError(
            Message(
                Argument("other"),
                f" needs {_FEWEST_HELD} unlabeled rows, and as many labeled ones in "
                "classes that have two or more, to estimate its share.",
            )
        )
    gate = _fit_gate(problem, position, is_held, bar)
    slope = _slope(gate, is_held, is_open)
    weight, odds = problem.weight[is_open], slope * gate.leads

    def offset(scores: np.ndarray) -> float:
        return -_cut(scores[is_open], weight, gate.share)

    known, solution = None, None
    which = np.tile(is_known @ problem.targets > 0, (len(odds), 1)).astype(float)
    if np.count_nonzero(problem.targets[~problem.labeled | is_known].any(0)) > 1:
        chance = np.where(problem.labeled, is_known, expit(odds + offset(odds)))
        inner = _of_known(problem, position, chance)
        solution = solve(inner, bar)
        known, which = assemble(inner, solution.blend), solution.blend.proba
    # A row goes to the other class if that is likelier than its best known one.
    shift = offset(odds + np.log(which.max(1)))
    is_other = np.arange(len(data.classes)) == position
    terms = [term._replace(factor=slope * term.factor) for term in gate.terms]
    scores = SumModel.of(terms, -shift * is_other, data.schema)

    def joined(odds: np.ndarray, which: np.ndarray) -> np.ndarray:
        chance = expit(odds + shift)[:, None]
        return np.where(is_other, 1 - chance, chance * which)

    proba, held = joined(odds, which), np.flatnonzero(is_held)
    if solution is not None:
        which = solution.blend.held_out
    held_out = joined(slope * gate.held_out[held], which[: len(held)])
    inside = RemainderModel(scores, known, position, schema=data.schema)
    model = around(problem, inside, proba * ~is_other)
    predicted = report.predictions(problem, model, proba)
    found = np.mean(held_out.argmax(1) == problem.targets[held].argmax(1))
    told = _explanation(problem, proba, position, 1 - gate.share, len(held), found)
    if solution is not None:
        trials = report.trials(*solution, is_scored=True)
        told = dataclasses.replace(told, trials=trials)
    return report.finished(problem, model, predicted, told, held, held_out)


def _leads(logits: Array, position: int) -> Array:
    """Of the best labeled class over the other one, along the last axis."""
    xp = checks.namespace(logits)
    is_other = xp.arange(logits.shape[-1]) == position
    return xp.where(is_other, -xp.inf, logits).max(-1) - logits[..., position]


def _fit_gate(problem: Problem, position: int, is_held: np.ndarray, bar: tqdm) -> _Gate:
    count, is_open = len(problem.rows), problem.unlabeled
    turns = host_random(problem.sources[0].key).permutation(count)
    folds = np.where(problem.labeled, problem.folds, turns % FOLDS)
    is_taught = is_open & (turns < _MOST_TAUGHT) | problem.labeled
    masks = [is_taught, *(is_taught & (folds != fold) for fold in range(FOLDS))]
    none = np.eye(problem.targets.shape[1], dtype=problem.targets.dtype)[position]
    given = problem.targets * problem.labeled[:, None]
    labelings = [given + is_open[:, None] * none] * len(masks)
    bar.set_postfix_str("the other class's share", refresh=False)
    for _ in range(_ROUNDS):
        lessons = [
            _in_balance(problem, targets * mask[:, None])
            for targets, mask in zip(labelings, masks, strict=True)
        ]
        terms, parts = zip(*_witnesses(problem, lessons), strict=True)
        logits = np.sum(parts, 0)
        leads = np.asarray(_leads(logits, position))
        held_out = leads[1 + folds, np.arange(count)]
        share = known_share(
            held_out[is_held], held_out[is_open], problem.weight[is_open]
        )
        labelings = [
            given + is_open[:, None] * _written(problem, each, position, share)
            for each in logits
        ]
        bar.update(len(masks))
    share = _toward_a_gap(share, held_out[is_open], int(is_held.sum()))
    return _Gate([term for own in terms for term in own], leads[0], held_out, share)


def known_share(known: np.ndarray, mixed: np.ndarray, weight: np.ndarray) -> float:
    """The share of the `mixed` scores that come from rows like the `known` ones.

    Examples:
        >>> known, others = np.linspace(1, 2, 99), np.linspace(-1, 0, 300)
        >>> round(known_share(known, np.r_[known, others], np.ones(399)), 2)
        0.25
    """
    ranked, order, share = np.sort(known), np.argsort(mixed), 0.0
    above = 1 - np.append(0, weight[order].cumsum()) / weight.sum()
    for _ in range(3):
        first, last = len(known) * (_SUREST + _WIDENING * share**2)
        cuts = ranked[::-1][int(first) : max(int(last), int(first) + 1)]
        # With any ties, which a table of few different rows has.
        reached = (len(known) - np.searchsorted(ranked, cuts)) / (len(known) + 1)
        share = min(above[np.searchsorted(mixed[order], cuts)].sum() / reached.sum(), 1)
    return float(share)


def _toward_a_gap(share: float, mixed: np.ndarray, num_held: int) -> float:
    """Within its error, the share is likelier where few rows lie at its cut."""
    errors = np.linspace(-3, 3, 41)
    spread = np.sqrt((1 - share) * (1.2 / num_held + 0.002))
    shares = (share * np.exp(spread * errors)).clip(0.002, 0.998)
    smaller = np.minimum(shares, 1 - shares)
    reach = np.maximum(0.06 * smaller, 4 / len(mixed))
    low, high = np.quantile(mixed, (1 - shares + [-reach, reach]).clip(0, 1))
    # Any tail is sparse, which the root of its size makes up for.
    gaps = (high - low + 1e-9) / reach * np.sqrt(smaller)
    return float(softmax(_SAY_OF_GAPS * np.log(gaps) - errors**2 / 2) @ shares)


def _cut(scores: np.ndarray, weight: np.ndarray, share: float) -> float:
    """What this share of the scores lie above, halfway between two of them."""
    values, codes = np.unique(scores, return_inverse=True)
    below = np.append(0, np.bincount(codes, weight).cumsum()) / weight.sum()
    between = np.r_[values[0] - 1, (values[1:] + values[:-1]) / 2, values[-1] + 1]
    return float(between[abs(below - (1 - share)).argmin()])


def _written(
    problem: Problem, logits: np.ndarray, position: int, share: float
) -> np.ndarray:
    """Targets for the rows that are clearly known, or clearly not."""
    leads, is_open = np.asarray(_leads(logits, position)), problem.unlabeled
    share = min(share, 0.99)  # The other class must keep some rows.
    margin = _UNSURE * min(share, 1 - share)
    high, low = np.quantile(leads[is_open], [1 - share + margin, 1 - share - margin])
    best = np.where(np.arange(logits.shape[1]) == position, -np.inf, logits).argmax(1)
    chosen = np.where(leads <= low, position, np.where(leads >= high, best, -1))
    return chosen[:, None] == np.arange(logits.shape[1])


def _in_balance(problem: Problem, targets: np.ndarray) -> Lesson:
    """Classes of one weight, in which the true labels count as much as the others."""
    mass = problem.weight[:, None] * targets
    true, written = problem.labeled @ mass, ~problem.labeled @ mass
    boost = np.clip(written / np.where(true > 0, true, 1), 1, 30)
    mass *= np.where(problem.labeled[:, None], boost, 1)
    weight = (mass / np.where(mass.any(0), mass.sum(0), 1)).sum(1)
    return Lesson(targets, weight / weight[weight > 0].mean())


def _witnesses(
    problem: Problem, lessons: Sequence[Lesson]
) -> Iterator[tuple[list[Term], np.ndarray]]:
    """The terms of each one's first fit, and the logits of all, at one spread."""
    sources = [s for s in problem.sources if s.kind != "joint" and not s.is_inner]
    scales = [
        _WORDS_BESIDE_VECTORS
        if s.kind == "words"
        else min(s.rank / _FULL_WIDTH, 1) ** 0.5
        for s in sources
    ]
    x = np.hstack(
        [c * s.on_host("reduced") for c, s in zip(scales, sources, strict=True)]
    )
    rows = sources[0].rows("reduced")
    rows = dataclasses.replace(rows, x=padding.zeros_after(x, rows.num_rows))
    # Among many classes, the spread within them says little of what lies outside.
    learner = LinearDiscriminant(1 - 0.4 / max(lessons[0].targets.any(0).sum() - 1, 1))
    models, each = zip(
        *(train(learner, rows, lesson, sources[0].key) for lesson in lessons),
        strict=True,
    )
    logits, factor = _at_unit_spread(np.array(each))
    model, ends = jax.device_get(models[0]), np.cumsum([s.rank for s in sources])
    terms = [
        Term(
            model.replace(
                weights=scale * weights,
                intercept=model.intercept / len(sources),
                schema=model.schema.of_width(source.rank),
            ),
            source.forms("reduced", problem.width),
            factor,
        )
        for source, scale, weights in zip(
            sources, scales, np.split(model.weights, ends[:-1]), strict=True
        )
    ]
    yield terms, logits
    for source in (source for source in sources if source.kind == "table"):
        trees = Trees("", Stage.LABELS, source, "raw", Forest(random_cuts=True))
        forests, each = zip(*trees.fits(lessons), strict=True)
        logits, factor = _at_unit_spread(np.array(each))
        yield [Term(forests[0], source.forms("raw", problem.width), factor)], logits


def _at_unit_spread(logits: np.ndarray) -> tuple[np.ndarray, float]:
    """`[lessons, n, K]` logits, and the first lesson's factor."""
    seen = logits[:, :, np.isfinite(logits).all((0, 1))]
    spreads = (seen - seen.mean(2, keepdims=True)).std(1).mean(1) + 1e-6
    return logits / spreads[:, None, None], float(1 / spreads[0])


def _slope(gate: _Gate, is_held: np.ndarray, is_open: np.ndarray) -> float:
    """What turns leads into log-odds, under which the labeled rows are likeliest."""
    mixed = gate.held_out[is_open]
    slopes = _SLOPES / (mixed.std() + 1e-6)
    cut = _cut(mixed, np.ones(len(mixed)), gate.share)
    chances = 1e-3 + expit(slopes[:, None] * (gate.held_out - cut))
    fit = np.log(chances[:, is_held] / chances[:, is_open].mean(1)[:, None]).sum(1)
    prior = -np.square(np.log(_SLOPES / np.median(_SLOPES)))
    return float(slopes[(fit + prior).argmax()])


def _of_known(problem: Problem, position: int, chance: np.ndarray) -> Problem:
    """The problem of the labeled classes, in which the other rows hardly count."""
    is_kept = problem.targets[:, position] == 0
    weight = problem.weight * np.maximum(chance, _LEAST_WEIGHT)
    return dataclasses.replace(
        problem,
        targets=problem.targets * is_kept[:, None],
        weight=weight.astype(problem.weight.dtype),
        labeled=problem.labeled & is_kept,
        folds=np.where(is_kept, problem.folds, -1),
    )


def _explanation(
    problem: Problem,
    proba: np.ndarray,
    position: int,
    share: float,
    num_held: int,
    found: float,
) -> Explanation:
    classes, is_open = problem.data.classes, problem.unlabeled
    shares = np.average(proba[is_open], 0, problem.weight[is_open])
    shares[position] = 0
    shares *= (1 - share) / shares.sum()
    shares[position] = share
    return Explanation(
        setting=report.treatments(problem),
        trials=(),
        proportions=tuple(zip(classes, shares.tolist(), strict=True)),
        helped=None,
        verdict=f"Of {num_held} held-out labeled rows, {found:.0%} get their class.",
        outlook=(
            f"About {share:.0%} of the unlabeled rows seem to be "
            f"{classes[position]!r}, "
            f"and {1 - share:.0%} of a labeled class. That share rests on the labeled "
            "rows being typical of their classes: if they are the clearest examples, "
            f"too many rows go to {classes[position]!r}."
        ),
        advice=Message(
            "Next, label 50 random rows to measure the model with ",
            Function("audit"),
            ".",
        ),
    )
