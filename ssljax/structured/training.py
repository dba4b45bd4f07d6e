"""The epochs of a tagger or a parser, a sentence at a time, as one compiled program.

The wide form gives the same model. It decodes the next sentences side by side, and
passes over those before the first mistake, since they would change nothing.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base.numerics import safe_divide
from ssljax._base.settings import Real
from ssljax._base.types import Array, PyTree
from ssljax._linalg.arrays import lengthened
from ssljax._linalg.chunks import gather
from ssljax._linalg.rows import item
from ssljax._runtime import backends, interrupts, programs
from ssljax.core.fit import Fit
from ssljax.core.loop import Step, iterate
from ssljax.semi.pseudo_labels import NO_LABEL
from ssljax.structured.features import mix
from ssljax.structured.model import Removal, Structure, batch_size, buckets, padded
from ssljax.structured.sentences import starts_of
from ssljax.supervised.updates import perceptron_step, smallest_step
from ssljax.supervised.visits import Visits

T = TypeVar("T")

_FEWEST_WORDS, _FEWEST_SENTENCES = 4096, 1024
_WIDEST_QUICK = 64
_LEAD_SENTENCES = 512
_LOOK_AHEAD = 32
_TIE = 2**-12
_GROUP = 8  # Words that are updated at a time. It divides every width.


class Examples(NamedTuple):
    """Labeled sentences end to end, padded so that similar banks share a program."""

    words: PyTree
    labels: jax.Array
    starts: jax.Array
    lengths: jax.Array
    bucket: jax.Array
    weight: jax.Array

    @classmethod
    def of(
        cls, words: PyTree, labels: np.ndarray, lengths: np.ndarray, weight: np.ndarray
    ) -> tuple["Examples", tuple[int, ...]]:
        """The examples, and the widths of their buckets."""
        widths, bucket = buckets(lengths)

        def pad(size: int, arrays: PyTree) -> PyTree:
            return jax.tree.map(lambda array: lengthened(array, size), arrays)

        by_word = pad(padded(len(labels) + widths[-1], _FEWEST_WORDS), (words, labels))
        by_sentence = pad(
            padded(len(lengths), _FEWEST_SENTENCES),
            (starts_of(lengths), lengths, bucket.astype(np.int32), weight),
        )
        return cls(*by_word, *by_sentence), widths

    def window(self, sentence: jax.Array, width: int) -> tuple[PyTree, jax.Array]:
        """A sentence's words and labels, and after them whatever comes next."""
        return jax.tree.map(
            lambda array: jax.lax.dynamic_slice_in_dim(
                array, item(self.starts, sentence), width, allow_negative_indices=False
            ),
            (self.words, self.labels),
        )


class Rule(NamedTuple):
    """The learner's settings that fix a code path."""

    update: str
    weighting: str
    averaged: bool
    shuffle: bool
    max_steps: int
    progress: str | None


class _Tables(NamedTuple):
    """Flat arrays. One that the rule does not need is `None`."""

    weights: jax.Array
    # For averaging: each step, times the share of all visits that it lasts for.
    lasting: jax.Array | None
    # Zero between updates. In one, it counts each entry of the difference in features.
    difference: jax.Array | None


class _Contest(NamedTuple):
    """The right labels and their rival, padded to the widest bucket."""

    labels: jax.Array  # [2, width]
    affected: jax.Array  # [width]: the words to update, and then -1.
    num_affected: jax.Array
    errors: jax.Array
    overflow: jax.Array


_Measured = tuple[jax.Array, jax.Array | None]
"""How far the right labels lead their rival, and `_Tables.difference`."""

_Totals = tuple[_Tables, jax.Array, jax.Array]
"""The tables, and so far in an epoch the weighted errors and the updates."""


def _contest(
    structure: Structure,
    examples: Examples,
    cost: Real,
    widest: int,
    width: int,
    weights: jax.Array,
    sentence: jax.Array,
    removal: Removal | None,
) -> _Contest:
    words, labels = examples.window(sentence, width)
    length = item(examples.lengths, sentence)
    positions = jnp.arange(width, dtype=jnp.int32)
    scores = structure.scores(weights, words, removal)
    scores -= cost * (labels[:, None] == jnp.arange(scores.shape[1]))
    rival, score = structure.best(weights, scores, length)
    # A word without a label agrees with the rival, and so teaches nothing.
    labels = jnp.where((labels == NO_LABEL) | (positions >= length), rival, labels)
    differs = labels != rival
    affected = structure.affected(differs) & (positions < length)
    slots = jnp.where(affected, jnp.cumsum(affected, dtype=jnp.int32) - 1, widest)
    return _Contest(
        jnp.pad(jnp.stack([labels, rival]), ((0, 0), (0, widest - width))),
        jnp.full(widest, -1, jnp.int32).at[slots].set(positions, mode="drop"),
        affected.sum(dtype=jnp.int32),
        differs.sum(dtype=weights.dtype),
        ~jnp.isfinite(score),
    )


def _first_mistake(
    contest_in: Callable[[int, jax.Array, jax.Array, Removal | None], _Contest],
    width: int,
    weights: jax.Array,
    sentences: jax.Array,
    removals: Removal | None,
) -> tuple[jax.Array, _Contest]:
    """The place and contest of the first sentence that is wrong, or of the last."""
    contest = functools.partial(contest_in, width, weights)
    contests = jax.vmap(contest)(sentences, removals)
    first = ((contests.errors > 0) | contests.overflow).at[-1].set(True).argmax()
    return first, jax.tree.map(lambda part: item(part, first), contests)


def _add(table: jax.Array, places: jax.Array, values: jax.Array) -> jax.Array:
    return table.at[places].add(
        values, mode="promise_in_bounds", wrap_negative_indices=False
    )


def _add_products(
    table: jax.Array, total: jax.Array, places: jax.Array, signs: jax.Array
) -> jax.Array:
    return total + (signs * gather(table, places)).sum()


def _work(
    structure: Structure,
    examples: Examples,
    *_: object,
    rule: Rule,
    widths: tuple[int, ...],
) -> float:
    is_narrow = widths[-1] <= _WIDEST_QUICK
    return 0 if is_narrow and len(examples.labels) == _FEWEST_WORDS else np.inf


@programs.compiled(work=_work, tiny_steps=True)
def train(
    structure: Structure,
    examples: Examples,
    aggressiveness: Array,
    removed: Array | None,
    key: jax.Array,
    *,
    rule: Rule,
    widths: tuple[int, ...],
) -> Fit[tuple[jax.Array, jax.Array]]:
    """Run the epochs. `removed` is the `shares` of a `Removal`, if there is any.

    The result's `model` is the table, and the mean lead of a word's best label.
    """
    order_key, salt_key = jax.random.split(key)
    salts = jax.random.bits(salt_key, (2,), jnp.uint32)
    is_perceptron = rule.update == "perceptron"
    heaviest = examples.weight.max()
    # A wrong word adds this to a rival's score. The least cost makes a tie an error.
    cost = 1.0 if rule.update == "MIRA" else _TIE * jnp.minimum(heaviest, 1)
    contest_in = functools.partial(_contest, structure, examples, cost, widths[-1])

    def learn(
        tables: _Tables,
        sentence: jax.Array,
        contest: _Contest,
        removal: Removal | None,
        remaining: jax.Array,
    ) -> tuple[_Tables, jax.Array, jax.Array]:
        weights, lasting, difference = tables
        start, weight = item(examples.starts, sentence), item(examples.weight, sentence)

        def entries(group: jax.Array) -> tuple[jax.Array, jax.Array]:
            """The places and the values of a part of Φ(right) - Φ(rival)."""

            def of_word(
                labels: jax.Array, word: jax.Array
            ) -> tuple[jax.Array, jax.Array]:
                return structure.entries(examples.words, start, word, labels, removal)

            words = item(contest.affected.reshape(-1, _GROUP), group)
            places, values = jax.vmap(jax.vmap(of_word, (None, 0)), (0, None))(
                contest.labels, jnp.maximum(words, 0)
            )
            counts = (places[0] != places[1]) & (words >= 0)[:, None]
            signs = (counts * values) * jnp.array([1, -1], weights.dtype)[:, None, None]
            return places.ravel(), signs.ravel()

        def fold(body: Callable[[T, jax.Array, jax.Array], T], state: T) -> T:
            groups = (contest.num_affected + _GROUP - 1) // _GROUP
            return jax.lax.fori_loop(
                0, groups, lambda group, state: body(state, *entries(group)), state
            )

        def measure(state: _Measured, places: jax.Array, signs: jax.Array) -> _Measured:
            lead, difference = state
            lead = _add_products(weights, lead, places, signs)
            return lead, None if difference is None else _add(difference, places, signs)

        zero = jnp.zeros_like(weight)
        lead, difference = fold(measure, (zero, difference))
        if difference is None:
            size = jnp.where(contest.errors > 0, perceptron_step(lead, weight), 0)
        else:
            curvature = fold(functools.partial(_add_products, difference), zero)
            is_mira = rule.update == "MIRA"
            size = smallest_step(
                (contest.errors if is_mira else jnp.sqrt(contest.errors)) - lead,
                curvature,
                weight=weight,
                heaviest=heaviest,
                aggressiveness=jnp.asarray(aggressiveness),
                weighting=rule.weighting,
                variant="PA-I" if is_mira else rule.update,
            )
            size = jnp.where(curvature > 0, size, 0)

        def apply(tables: _Tables, places: jax.Array, signs: jax.Array) -> _Tables:
            def added(table: jax.Array | None, factor: Real) -> jax.Array | None:
                return None if table is None else _add(table, places, factor * signs)

            return _Tables(
                _add(tables.weights, places, size * signs),
                added(tables.lasting, size * remaining),
                added(tables.difference, -1),
            )

        tables = fold(apply, _Tables(weights, lasting, difference))
        errors = jnp.where(contest.overflow, jnp.nan, weight * contest.errors)
        return tables, errors, size > 0

    def epoch(
        state: tuple[_Tables, Visits], number: jax.Array
    ) -> Step[tuple[_Tables, Visits]]:
        tables, visits = state
        visits = visits.shuffle() if rule.shuffle else visits

        def removal_at(position: jax.Array) -> Removal | None:
            count = ((number - 1) * visits.size + position).astype(jnp.uint32)
            drawn = mix(salts + count * jnp.uint32([0, 1]))
            return None if removed is None else Removal(jnp.asarray(removed), drawn)

        def settle(position: jax.Array, contest: _Contest, carry: _Totals) -> _Totals:
            tables, objective, updates = carry
            elapsed = (number - 1 + position / visits.size) / rule.max_steps
            sentence, removal = item(visits.order, position), removal_at(position)
            tables, errors, updated = learn(
                tables, sentence, contest, removal, 1 - elapsed
            )
            return tables, objective + errors, updates + updated

        def visit(position: jax.Array, carry: _Totals) -> _Totals:
            sentence = item(visits.order, position)
            contest = jax.lax.switch(
                item(examples.bucket, sentence),
                [functools.partial(contest_in, width) for width in widths],
                *(carry[0].weights, sentence, removal_at(position)),
            )
            return settle(position, contest, carry)

        def leap(at: tuple[jax.Array, _Totals]) -> tuple[jax.Array, _Totals]:
            position, carry = at
            ahead = jnp.arange(min(_LOOK_AHEAD, batch_size(widths[-1])), dtype="int32")
            positions = jnp.minimum(position + ahead, visits.size - 1)
            sentences = gather(visits.order, positions)
            first, contest = jax.lax.switch(
                gather(examples.bucket, sentences).max(),
                [functools.partial(_first_mistake, contest_in, w) for w in widths],
                *(carry[0].weights, sentences, jax.vmap(removal_at)(positions)),
            )
            position = item(positions, first)
            return position + 1, settle(position, contest, carry)

        start = tables, jnp.zeros_like(heaviest), jnp.int32(0)
        if structure.decodes_at_once(widths[0]):
            _, (tables, objective, updates) = jax.lax.while_loop(
                lambda at: at[0] < visits.size, leap, (jnp.int32(0), start)
            )
        else:
            tables, objective, updates = interrupts.repeat(visits.size, visit, start)
        is_settled = (updates == 0) & (removed is None or removed[1] == 0)
        metrics = {"objective": objective, "updates": updates}
        return Step((tables, visits), metrics, converged=is_settled)

    zeros = jnp.zeros(structure.table_size, heaviest.dtype)
    tables = _Tables(
        zeros, zeros if rule.averaged else None, None if is_perceptron else zeros
    )
    everything = (examples.weight * examples.lengths).sum()
    loop = iterate(
        epoch,
        Step(
            (tables, Visits.of(examples.weight > 0, order_key)),
            {"objective": everything, "updates": jnp.int32(0)},
        ),
        max_steps=rule.max_steps,
        progress=rule.progress,
    )
    tables, visits = loop.model
    table = tables.weights if tables.lasting is None else tables.lasting
    lead = _mean_lead(structure, examples, table, visits, widths[0])
    return Fit.without_targets((table, lead), loop.status, loop.num_steps, loop.history)


def _mean_lead(
    structure: Structure,
    examples: Examples,
    table: jax.Array,
    visits: Visits,
    width: int,
) -> jax.Array:
    """How far a word's best label is ahead of its next, in a sample of sentences."""

    def sum_and_count(position: jax.Array) -> jax.Array:
        sentence = item(visits.order, position * stride)
        length = item(examples.lengths, sentence)
        scores = structure.scores(table, examples.window(sentence, width)[0], None)
        scores = jnp.where(structure.choices(scores.shape, length), scores, -jnp.inf)
        first, second = jax.lax.top_k(scores, 2)[0].T
        counts = (jnp.arange(width) < length) & (second > -jnp.inf)
        leads = jnp.where(counts, first - second, 0)
        return jnp.stack([leads.sum(), counts.sum(dtype=leads.dtype)])

    stride = jnp.maximum(visits.size // _LEAD_SENTENCES, 1)
    count = visits.size // stride
    if backends.is_wide():
        positions = jnp.arange(2 * _LEAD_SENTENCES, dtype=jnp.int32)
        terms = jax.vmap(sum_and_count)(positions)
        return safe_divide(*terms.sum(0, where=positions[:, None] < count))
    zeros = jnp.zeros(2, table.dtype)
    return safe_divide(
        *jax.lax.fori_loop(0, count, lambda i, total: total + sum_and_count(i), zeros)
    )
