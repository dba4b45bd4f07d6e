"""GloVe: weighted least squares on the logarithms of co-occurrence counts."""

import dataclasses
import functools
import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._base import settings
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real, Settings
from ssljax._base.types import FilePath
from ssljax._linalg.chunks import gather
from ssljax.core.fit import Fit
from ssljax.embeddings import sampling, training
from ssljax.embeddings.cooccurrences import Cooccurrences
from ssljax.embeddings.corpus import Corpus
from ssljax.embeddings.descent import Batch, Evaluation, Tables, slopes_with_biases
from ssljax.embeddings.training import BLOCK, Plan, Source
from ssljax.embeddings.vectors import WordVectors

A = TypeVar("A", np.ndarray, jax.Array)

# Each of a cell's two rows may remove at most one part in this many of its error.
_CAUTION = 4
_BIAS_SWEEPS = 10


@pytree
class GloVe(Settings):
    r"""Fit :math:`w_i \cdot c_j + b_i + b'_j` to :math:`\log N_{ij}` in counted cells.

    It minimizes the sum of `objectives.glove_loss` by stochastic gradient descent. At
    zero loss the dot products equal PMI, up to a constant for each row and column.
    The model keeps both tables; `add_contexts` gives the sum that GloVe publishes.

    Attributes:
        dim: The length of a vector.
        window: The greatest distance between a word and its context. One at distance
            `d` counts for `1 / d`.
        epochs: Passes over the nonzero cells.
        subsample: Thins out frequent words before counting, as in `SGNS`.
        max_count: The count at which a cell reaches full weight.
        power: Below `max_count`, weight grows as this power of the count.
        learning_rate: The first step size per cell, for the rarest words. It falls
            linearly to zero.
        progress: Show a progress bar.

    References:
        Pennington, Socher and Manning (2014), GloVe: global vectors for word
        representation.
    """

    _: dataclasses.KW_ONLY
    dim: int = settings.integer(100)
    window: int = settings.integer(5)
    epochs: int = settings.integer(10)
    subsample: Real = settings.real(0.0, at_least=0)
    max_count: Real = settings.real(100.0, above=0)
    power: Real = settings.real(0.75, at_least=0, at_most=1)
    learning_rate: Real = settings.real(3.0, above=0, at_most=100)
    progress: bool = settings.flag(False)

    def fit(
        self,
        corpus: Source,
        *,
        key: jax.Array | None = None,
        checkpoint: FilePath | None = None,
    ) -> Fit[WordVectors]:
        """Train vectors and biases. Runs on the host, around compiled steps.

        Args:
            corpus: A `Corpus`, or `Cooccurrences`, for which `window` and `subsample`
                are unused.
            key: The source of all randomness; a fixed key by default.
            checkpoint: A file to continue from and to write, as in `SGNS.fit`.

        Returns:
            A `Fit` whose steps are epochs. `history["objective"]` is the loss per
            nonzero cell at the start, then its mean during each epoch.
        """
        training.check_fit(self, corpus)
        plan = self._plan(corpus, key)
        tables, history = training.run(self, corpus, plan, key, checkpoint)
        return training.finished(training.as_model(corpus, tables, self.dim), history)

    def _plan(self, source: Source, key: jax.Array | None) -> Plan:
        counted: Cooccurrences
        if isinstance(source, Corpus):
            counted = source.cooccurrences(
                window=self.window,
                weighting="harmonic",
                subsample=float(self.subsample),
                key=key,
            )
        else:
            counted = source
        max_count, power = float(self.max_count), float(self.power)
        paces, biases = _row_statistics(counted.counts, max_count, power)
        cells = _shuffled_cells(counted, sampling.generator(key))
        shape = training.step_shape(counted.counts.nnz)

        def initialize(random: np.random.Generator) -> Tables[np.ndarray]:
            tables = []
            for bias in biases:
                rows = training.random_rows(
                    random, len(bias), self.dim, width=self.dim + 1
                )
                rows[:, -1] = bias
                tables.append(rows)
            return Tables(*tables)

        return Plan(
            _Cells(max_count, power, jax.device_put(paces)),
            initialize,
            functools.partial(training.into_chunks, cells, shape),
            len(cells.words) / math.prod(shape),
        )


@pytree
class _Cells:
    """`glove_loss` on rows whose last column is a bias. A count of 0 is padding.

    The total weights of rare and frequent words differ by orders of magnitude, so no
    one step size suits both. A row's steps are scaled by its `pace`, which falls with
    the root of its total weight, as AdaGrad's would. The optimum is unchanged.
    """

    max_count: Real
    power: Real
    paces: Tables

    def evaluate(self, rows: Tables, batch: Batch) -> Evaluation:
        # Written out, as slicing off the biases and autodiff each copy all the rows.
        slopes, counts = slopes_with_biases(rows), batch.details
        scores = jnp.sum(rows.words * slopes.words, axis=-1) + rows.contexts[..., -1]
        weights = _weights(counts, self.max_count, self.power)
        errors = jnp.log(jnp.where(counts > 0, counts, 1)) - scores
        directions, loads = [], []
        for side, slope in enumerate(slopes):
            scale = 2 * weights * gather(self.paces[side], batch[side])
            directions.append((scale * errors)[..., None] * slope)
            loads.append(_CAUTION * scale * jnp.sum(slope**2, axis=-1))
        loss = jnp.stack([jnp.sum(weights * errors**2), jnp.sum(counts > 0)])
        return Evaluation(Tables(*directions), Tables(*loads), loss)


def _weights(counts: A, max_count: float | A, power: float | A) -> A:
    return (counts > 0) * (counts / max_count).clip(max=1) ** power


def _row_statistics(
    counts: scipy.sparse.csr_array, max_count: float, power: float
) -> tuple[Tables[np.ndarray], Tables[np.ndarray]]:
    """Each row's pace, and the biases that best fit the counts with no vectors.

    From any other biases, the vectors would spend their length on word frequency.
    """

    def with_values(values: np.ndarray) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(
            (values, counts.indices, counts.indptr), counts.shape
        )

    weights = with_values(_weights(counts.data, max_count, power))
    targets = with_values(weights.data * np.log(counts.data))
    totals, sums = (Tables(m.sum(axis=1), m.sum(axis=0)) for m in (weights, targets))
    divisors = Tables(*(np.where(total > 0, total, 1) for total in totals))
    contexts = sums.contexts / divisors.contexts / 2
    for _ in range(_BIAS_SWEEPS):
        words = (sums.words - weights @ contexts) / divisors.words
        contexts = (sums.contexts - weights.T @ words) / divisors.contexts
    return Tables(*((1 + total) ** -0.5 for total in totals)), Tables(words, contexts)


def _shuffled_cells(
    counted: Cooccurrences, random: np.random.Generator
) -> Batch[np.ndarray]:
    """The nonzero cells in random order, as blocks."""
    cells = counted.counts.tocoo(copy=False)
    order = np.arange(cells.nnz, dtype=np.min_scalar_type(cells.nnz))
    random.shuffle(order)

    def blocks(array: np.ndarray) -> np.ndarray:
        return np.pad(array[order], (0, -len(order) % BLOCK)).reshape(-1, BLOCK)

    rows, columns = (index.astype(np.int32, copy=False) for index in cells.coords)
    return Batch(blocks(rows), blocks(columns), blocks(cells.data))
