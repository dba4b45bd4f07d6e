"""The skip-gram objective in blocks, so that its work is matrix products.

A block is `BLOCK` consecutive words. Its contexts are the same tokens with a margin
on both sides, followed by noise words that the whole block shares. One product scores
every word against every context, and weights pick out the pairs that count.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ssljax._base import checks
from ssljax._base.pytree import pytree, static
from ssljax.embeddings import corpus as corpus_module
from ssljax.embeddings import sampling, training
from ssljax.embeddings.cooccurrences import Cooccurrences, noise_distribution
from ssljax.embeddings.corpus import Corpus, Stretch
from ssljax.embeddings.descent import Batch, Evaluation, Tables, slopes_with_biases
from ssljax.embeddings.training import BLOCK, Plan, Source
from ssljax.objectives.embeddings import distance_score

# The summed curvature of a row overstates its largest one by about this much.
_LOAD_ALLOWANCE = 4.0
# The examples whose blocks are mixed. Whole lines are shuffled across the corpus.
_SHUFFLED_TOGETHER = 1 << 18


class Windows(NamedTuple):
    """Which pairs of some blocks count.

    Attributes:
        lines: The line of each context, `[blocks, contexts]`; 0 for noise and padding.
        totals: The summed weight of each word's true contexts, `[blocks, BLOCK]`.
    """

    lines: np.ndarray
    totals: np.ndarray


@pytree
class SkipGram:
    """The loss of blocks: `sgns_loss`, averaged over windows and noise draws.

    Attributes:
        band: What each context of a block counts for with each word if they share a
            line, `[BLOCK, contexts]`; zero for the noise words.
        noise: What each context counts for as noise, per unit of a word's true
            contexts, `[contexts]`. It sums to the number of negatives.
        margin: How many contexts precede the block's first word.
        score: `"dot"`, `"distance"`, or `"biased dot"`, for which the last
            column of each row is its bias.
    """

    band: jax.Array
    noise: jax.Array
    margin: int = static()
    score: str = static()

    @classmethod
    def create(cls, offsets: np.ndarray, negatives: int, score: str) -> "SkipGram":
        """`offsets` weighs the `2 * margin + 1` positions around a word."""
        # Shared draws are correlated, so it takes several times as many to match.
        num_noise, span = 4 * max(negatives, 5) + 2, BLOCK + len(offsets) - 1
        band = np.zeros((BLOCK, span + num_noise), checks.float_dtype())
        for word in range(BLOCK):
            band[word, word : word + len(offsets)] = offsets
        noise = np.zeros(span + num_noise, band.dtype)
        noise[span:] = negatives / num_noise
        return cls(jnp.asarray(band), jnp.asarray(noise), len(offsets) // 2, score)

    @property
    def num_noise(self) -> int:
        """How many noise words a block shares."""
        return len(self.noise) - BLOCK - 2 * self.margin

    def evaluate(self, rows: Tables, batch: Batch) -> Evaluation:
        """Evaluate `[blocks, BLOCK]` words against `[blocks, contexts]` contexts."""
        lines, totals = batch.details
        own = lines[:, self.margin : self.margin + BLOCK, None]
        positive = self.band * ((own == lines[:, None, :]) & (own > 0))
        negative = totals[:, :, None] * self.noise
        scores = self._scores(rows)
        pulls = positive - (positive + negative) * jax.nn.sigmoid(scores)
        directions, curvatures = self._derivatives(rows, scores, pulls)
        loads = Tables(
            jnp.sum(abs(pulls) * curvatures.words, axis=2) / _LOAD_ALLOWANCE,
            jnp.sum(abs(pulls) * curvatures.contexts, axis=1) / _LOAD_ALLOWANCE,
        )
        # Blocks come in random order, so the first gives a fair, cheap estimate.
        losses = (positive[0] + negative[0]) * jax.nn.softplus(scores[0])
        loss = jnp.sum(losses - positive[0] * scores[0])
        return Evaluation(directions, loads, jnp.stack([loss, totals[0].sum()]))

    def _scores(self, rows: Tables) -> jax.Array:
        if self.score == "dot":
            return rows.words @ rows.contexts.mT
        if self.score == "distance":
            return distance_score(rows.words[:, :, None], rows.contexts[:, None])
        return (
            rows.words @ slopes_with_biases(rows).words.mT + rows.contexts[..., -1:].mT
        )

    def _derivatives(
        self, rows: Tables, scores: jax.Array, pulls: jax.Array
    ) -> tuple[Tables, Tables]:
        """The gradient of `sum(pulls * scores)`, and the curvature per unit of pull.

        Autodiff would give the first with transposes that slow the whole step.
        """
        slopes = Tables(rows.contexts, rows.words)
        if self.score == "biased dot":
            slopes = slopes_with_biases(rows)
        directions = Tables(pulls @ slopes.words, pulls.mT @ slopes.contexts)
        if self.score != "distance":
            for_words, for_contexts = (jnp.sum(side**2, axis=-1) for side in slopes)
            return directions, Tables(for_words[:, None], for_contexts[:, :, None])
        directions = Tables(
            2 * (directions.words - pulls.sum(axis=2)[..., None] * rows.words),
            2 * (directions.contexts - pulls.sum(axis=1)[..., None] * rows.contexts),
        )
        # A distance curves alike in every direction, so that part has no allowance.
        curvature = 4 * abs(scores) + 2 * _LOAD_ALLOWANCE
        return directions, Tables(curvature, curvature)


def as_distance_rows(rows: np.ndarray) -> np.ndarray:
    """Rewrite rows so that `distance_score` gives the score that "biased dot" gave."""
    vectors = rows[:, :-1] / math.sqrt(2)
    biases = rows[:, -1:] + (vectors**2).sum(axis=1, keepdims=True)
    return np.hstack([vectors, biases])


def plan(
    source: Source,
    *,
    dim: int,
    window: int,
    negatives: int,
    subsample: float,
    noise_power: float,
    score: str,
) -> Plan:
    """Plan skip-gram training on the windows of a text, or on counted pairs."""
    if isinstance(source, Corpus):
        corpus_module.check_has_pairs(source)
        weights = corpus_module.window_weights(window)
        offsets = np.concatenate([weights[::-1], [0], weights])
        keep = source.keep_probabilities(subsample)
        context_totals = source.counts * keep
    else:
        offsets, context_totals = np.ones(1), source.context_totals
    objective = SkipGram.create(offsets, negatives, score)
    noise = np.cumsum(noise_distribution(context_totals, noise_power))
    shape = training.step_shape(context_totals.sum())
    per_step = math.prod(shape) * BLOCK
    size, margin = _SHUFFLED_TOGETHER, objective.margin

    def initialize(random: np.random.Generator) -> Tables[np.ndarray]:
        width = dim + (score == "biased dot")
        words = training.random_rows(random, len(source.words), dim, width=width)
        return Tables(words, np.zeros((len(noise), width), words.dtype))

    def chunks(random: np.random.Generator) -> Iterator[tuple[Batch[np.ndarray], int]]:
        examples: Iterator[tuple[np.ndarray, Stretch]]
        if isinstance(source, Corpus):
            parts = corpus_module.stretches(
                source, keep, random, size=size, margin=margin
            )
            examples = ((part.ids, part) for part in parts)
        else:
            examples = _drawn_pairs(source, random, size)
        for words, contexts in examples:
            blocks = _blocks(
                words, contexts, offsets, noise, objective.num_noise, random
            )
            yield from training.into_chunks(blocks, shape, random)

    return Plan(objective, initialize, chunks, context_totals.sum() / per_step)


def _drawn_pairs(
    source: Cooccurrences, random: np.random.Generator, size: int
) -> Iterator[tuple[np.ndarray, Stretch]]:
    """Draw each pair about as often as it was counted, each on a line of its own."""
    counts = source.counts
    cumulative = np.cumsum(counts.data, dtype=np.float64)
    rounds = math.ceil(cumulative[-1] / size)
    per_round, offset = math.ceil(cumulative[-1] / rounds), random.random()
    for turn in random.permutation(rounds):
        # The rounds interleave, so that together they are one even draw.
        cells = sampling.draw_evenly(
            cumulative, per_round, (turn + offset) / rounds, random
        )
        words = np.searchsorted(counts.indptr, cells, side="right") - 1
        yield words, Stretch(counts.indices[cells], 1 + np.arange(per_round))


def _blocks(
    words: np.ndarray,
    contexts: Stretch,
    offsets: np.ndarray,
    noise: np.ndarray,
    num_noise: int,
    random: np.random.Generator,
) -> Batch[np.ndarray]:
    """Cut aligned words and contexts into blocks, and add noise words."""
    margin = len(offsets) // 2
    count = -(-(len(words) - 2 * margin) // BLOCK)
    size = count * BLOCK
    words, ids, lines = (
        np.pad(array.astype(np.int32), (0, size + 2 * margin - len(array)))
        for array in (words, *contexts)
    )
    own = lines[margin : margin + size]
    totals = np.zeros(size, checks.float_dtype())
    for start, weight in enumerate(offsets.astype(totals.dtype)):
        totals += weight * (own == lines[start : start + size])
    totals *= own > 0
    drawn = sampling.draw_evenly(noise, count * num_noise, random.random(), random)
    drawn = drawn.astype(np.int32).reshape(count, num_noise)

    def with_margins(array: np.ndarray) -> np.ndarray:
        return sliding_window_view(array, BLOCK + 2 * margin)[::BLOCK]

    return Batch(
        words[margin : margin + size].reshape(count, BLOCK),
        np.hstack([with_margins(ids), drawn]),
        Windows(
            np.hstack([with_margins(lines), np.zeros_like(drawn)]),
            totals.reshape(count, BLOCK),
        ),
    )
