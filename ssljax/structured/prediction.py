"""Running a model over sentences, with one program for each bucket of lengths."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._linalg.rows import item, with_item
from ssljax._runtime import interrupts, programs
from ssljax.structured.lengths import buckets, starts_of
from ssljax.structured.structure import Structure

_BATCH_WORDS = 2048

Query = Callable[[Structure, jax.Array, jax.Array, jax.Array], jax.Array]
"""Maps the structure, the table, a sentence's scores and its length to `[L, ...]`."""


def best_labels(structure: Structure, table: Any, scores: Any, length: Any) -> Any:
    """The `Query` of a prediction."""
    return structure.best(table, scores, length)[0]


def log_probability(structure: Structure, table: Any, scores: Any, length: Any) -> Any:
    """The `Query` of the prediction's log-probability, shared among its words."""
    _, score = structure.best(table, scores, length)
    log_proba = jnp.minimum(score - structure.log_partition(table, scores, length), 0)
    return jnp.full(len(scores), log_proba / length)


def ask(
    query: Query, structure: Structure, table: Any, words: Any, lengths: np.ndarray
) -> np.ndarray:
    """The answer for each word of all sentences, `[N, ...]`."""
    (widths, bucket), starts = buckets(lengths), starts_of(lengths)
    answers, places = [], []
    for number, width in enumerate(widths):
        sentences = np.flatnonzero((bucket == number) & (lengths > 0))
        size = max(_BATCH_WORDS // width, 1)
        for first in range(0, len(sentences), size):
            chosen = sentences[first : first + size]
            counts = np.pad(lengths[chosen], (0, size - len(chosen)))
            present = np.arange(width) < counts[:, None]
            rows = (
                np.resize(starts[chosen], size)[:, None] + np.arange(width)
            ) * present
            batch = jax.tree.map(lambda array, rows=rows: array[rows], words)
            answer = _ask(structure, table, batch, counts, len(chosen), query=query)
            answers.append(np.asarray(answer)[present])
            places.append(rows[present])
    if not answers:
        return np.zeros(0, int)
    return np.concatenate(answers)[np.argsort(np.concatenate(places), kind="stable")]


@functools.partial(programs.compiled, work=None)
def _ask(
    structure: Structure,
    table: Any,
    batch: Any,
    lengths: Any,
    count: Any,
    *,
    query: Query,
) -> jax.Array:
    def answer(sentence: Any) -> jax.Array:
        words = jax.tree.map(lambda array: item(array, sentence), batch)
        scores = structure.scores(table, words, None)
        return query(structure, table, scores, item(lengths, sentence))

    one = jax.eval_shape(answer, 0)
    return interrupts.repeat(
        count,
        lambda sentence, answers: with_item(answers, sentence, answer(sentence)),
        jnp.zeros((len(lengths), *one.shape), one.dtype),
    )
