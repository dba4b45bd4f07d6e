"""What a model remembers of its training rows, to know rows that are unlike them.

A row is unfamiliar on its own evidence if its length, its share of known words, or its
distance from every class is extreme. A short text seldom shows so much. So a row is
also unfamiliar if it is more like the rows that it comes with than like any class.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax._base.pytree import pytree
from ssljax._linalg.matrix import HostMatrix, unit_length
from ssljax.core.encoders import Block
from ssljax.core.limits import Decision

_FALSE_ALARMS = 0.025
_MOST_ROWS, _SAMPLED_ROWS, _MOST_COLUMNS, _MOST_CLASSES = 5000, 400, 4096, 100
_FEWEST_COMPANIONS, _FEWEST_OF_A_CLASS = 20, 5
# If this share of some rows are so many times more like each other than like any class,
# they are of another source. If not, only a row that is far more so is.
_FOREIGN_SHARE, _CLOSER, _FAR_CLOSER = 0.3, 1.2, 1.8
# Rows on one topic are alike too, but most of them are as like a class as any are.
_LOW_LIKENESS = 0.4
_MOST_GROUPS = 5

_Part = tuple[np.ndarray, HostMatrix]  # Columns of one kind, and the rows in them.


class _Columns(NamedTuple):
    """The numbers of the columns of each kind."""

    words: np.ndarray
    runs: np.ndarray
    table: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> "_Columns":
        def kind(block: Block) -> int:
            if block.kind == "counts":
                return block.is_of_runs
            return {"embeddings": 3, "layers": -1}.get(block.kind, 2)

        each = [(kind(block), np.arange(block.start, block.stop)) for block in blocks]
        parts = ([own for k, own in each if k == number] for number in range(4))
        return cls(*(np.concatenate([np.zeros(0, int), *part]) for part in parts))

    @property
    def counts(self) -> np.ndarray:
        return np.union1d(self.words, self.runs)


@pytree
class Profile:
    """Means and spreads of encoded rows. It keeps no row, and no word.

    Attributes:
        factor: The idf of each column of counts; 1 for the others, `[d]`.
        center: The mean of each column of vectors; 0 for the others, `[d]`.
        columns: Those in which the classes' means are kept: all but rare counts.
        means: Of each class's scaled rows, `[kept, classes]`.
        likeness: For each kind of column, a low likeness of a row to its nearest mean.
        usual: The mean of each trait of a row, like `spread`, `[traits]`.
        limit: The sum of squared deviations past which a row is unfamiliar.
        sample: Those deviations of some rows, rounded, `[m, traits]`.
        labels: Their predicted classes, `[m]`.
        shares: The share of the rows that are predicted to have each class, `[K]`.
        mean_proba: The mean of their probabilities, `[K]`.
        size: The number of rows.
    """

    stored_as = "profile"

    factor: jax.Array = stored.reals("d")
    center: jax.Array = stored.reals("d")
    columns: jax.Array = stored.integers("kept", below="d", ascending=True)
    means: jax.Array = stored.reals("kept classes")
    likeness: jax.Array = stored.reals("kinds")
    usual: jax.Array = stored.reals("traits")
    spread: jax.Array = stored.reals("traits")
    limit: jax.Array = stored.reals()
    sample: jax.Array = stored.reals("m traits")
    shares: jax.Array = stored.reals("K")
    mean_proba: jax.Array = stored.reals("K")
    size: jax.Array = stored.reals()
    labels: jax.Array = stored.integers("m", below="K")

    @classmethod
    def of(
        cls, x: HostMatrix, blocks: Sequence[Block], decision: Decision
    ) -> "Profile":
        """From the training rows, and what the model made of them."""
        chosen = decision.chosen
        kinds, shares = _Columns.of(blocks), chosen.mean(0)
        frequencies = np.asarray((x != 0).sum(0))
        factor, center = np.ones(x.shape[1]), np.zeros(x.shape[1])
        factor[kinds.counts] += np.log(len(chosen) / frequencies[kinds.counts].clip(1))
        center[kinds.vectors] = x[:, kinds.vectors].mean(0)
        rare = kinds.counts[np.argsort(-frequencies[kinds.counts])[_MOST_COLUMNS:]]
        columns = np.setdiff1d(np.concatenate(kinds), rare).astype(np.int32)

        rows = np.random.default_rng(0).permutation(len(chosen))[:_MOST_ROWS]
        x, labels = scipy.sparse.csr_array(x[rows]), chosen[rows].argmax(1)
        # The mean of a few rows would give them away, and tell little of their class.
        sizes = np.bincount(labels, minlength=len(shares))
        common = np.argsort(-sizes)[:_MOST_CLASSES]
        members = labels[:, None] == common[sizes[common] >= _FEWEST_OF_A_CLASS]
        rest = ~members.any(1)
        if rest.sum() >= _FEWEST_OF_A_CLASS or rest.all():
            members = np.c_[members, rest]
        scaled = list(_scaled(x, kinds, factor, center))
        means, likeness = _means(scaled, members, x.shape[1])
        # A class may be several groups, of which one would seem foreign to its mean.
        for _ in range(_MOST_GROUPS):
            group = _strangers(scaled, kinds, means, likeness)
            if np.sum(group) < _FEWEST_COMPANIONS:
                break
            members = np.c_[members, group]
            means, likeness = _means(scaled, members, x.shape[1])
        # Were a row new, the words that only it made common enough would be unknown.
        is_known = np.ones(x.shape[1])
        for own in kinds.words, kinds.runs:
            is_known[own] = frequencies[own] > frequencies[own].min(initial=2)
        traits = _traits(x.multiply(is_known).tocsr(), kinds, center, means)
        usual, spread = traits.mean(0), traits.std(0) + 0.01
        deviations = (traits - usual) / spread
        ranked = np.append(np.sort(np.square(deviations).sum(1)), 1e30)
        limit = ranked[int(np.ceil((1 - _FALSE_ALARMS) * (len(rows) + 1))) - 1]
        sample = (2 * deviations[:_SAMPLED_ROWS]).round() / 2
        reals = {
            "factor": factor,
            "center": center,
            "means": means[columns],
            "likeness": likeness,
            "usual": usual,
            "spread": spread,
            "limit": 1.001 * limit,
            "sample": sample,
            "shares": shares,
            "mean_proba": decision.proba.mean(0),
            "size": len(chosen),
        }
        fields = {name: checks.floats(name, value) for name, value in reals.items()}
        fields |= {
            "columns": columns,
            "labels": labels[:_SAMPLED_ROWS].astype(np.int32),
        }
        return cls(**jax.device_put(fields))

    def deviations(self, x: HostMatrix, blocks: Sequence[Block]) -> np.ndarray:
        """Of each row's traits from the usual ones, `[n, traits]`."""
        rows, center = scipy.sparse.csr_array(x), np.asarray(self.center)
        traits = _traits(rows, _Columns.of(blocks), center, self._all_means)
        return (traits - np.asarray(self.usual)) / np.asarray(self.spread)

    def unfamiliar(self, x: HostMatrix, blocks: Sequence[Block]) -> np.ndarray:
        """Which rows are unlike the training rows, `[n]`."""
        is_odd = np.square(self.deviations(x, blocks)).sum(1) > float(self.limit)
        kinds, own = _Columns.of(blocks), jax.device_get(self)
        parts = _scaled(scipy.sparse.csr_array(x), kinds, own.factor, own.center)
        return is_odd | _strangers(parts, kinds, self._all_means, own.likeness)

    @property
    def _all_means(self) -> np.ndarray:
        means = np.zeros((len(self.factor), self.means.shape[1]), self.means.dtype)
        means[np.asarray(self.columns)] = self.means
        return means


def _scaled(
    x: scipy.sparse.csr_array, kinds: _Columns, factor: np.ndarray, center: np.ndarray
) -> Iterator[_Part]:
    """Each kind's columns and rows. Texts and vectors get unit length."""
    if len(own := kinds.counts):
        counts = x[:, own]
        counts.data = (1 + np.log(counts.data.clip(1))) * factor[own][counts.indices]
        yield own, unit_length(counts)
    if len(own := kinds.vectors):
        yield own, unit_length(x[:, own].toarray() - center[own])
    if len(kinds.table):
        yield kinds.table, x[:, kinds.table]


def _means(
    scaled: Iterable[_Part], members: np.ndarray, width: int
) -> tuple[np.ndarray, list[float]]:
    """Of each group's rows; and for each kind, a low likeness to the nearest."""
    means, likeness = np.zeros((width, members.shape[1])), []
    parts = members / members.sum(0)
    for own, part in scaled:
        means[own] = part.T @ parts
        to_others = part @ means[own] - parts * (part * part).sum(1)[:, None]
        likeness.append(np.quantile(to_others.max(1), _LOW_LIKENESS))
    return means, likeness


def _strangers(
    scaled: Iterable[_Part], kinds: _Columns, means: np.ndarray, lows: Iterable[float]
) -> np.ndarray:
    """Which rows are more like each other than like any mean, in words or vectors."""
    each = [
        _are_of_their_own(rows, (rows @ means[columns]).max(1), low)
        for (columns, rows), low in zip(scaled, lows, strict=True)
        if columns is not kinds.table
    ]
    return np.any(each, 0)


def _traits(
    x: scipy.sparse.csr_array, kinds: _Columns, center: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """A few numbers that are about normal among rows of one source, `[n, traits]`."""
    words, runs = (np.log1p(x[:, own].sum(1)) for own in (kinds.words, kinds.runs))
    traits = [words] * bool(len(kinds.words))
    if len(kinds.runs):  # An unknown word still has known runs of characters.
        traits = [runs, words - runs]
    if len(own := kinds.vectors):
        traits.append(x[:, own] @ center[own] / (np.linalg.norm(center[own]) + 1e-9))
    if len(own := kinds.table):
        rows = x[:, own].astype(float)
        nearest = (np.square(means[own]).sum(0) - 2 * (rows @ means[own])).min(1)
        traits.append(np.log1p(((rows * rows).sum(1) + nearest).clip(0)))
    return np.stack(traits, 1)


def _are_of_their_own(rows: HostMatrix, likeness: np.ndarray, low: float) -> np.ndarray:
    """Which unit rows are more like the others than their `likeness` to a class."""
    # Copies count once: a row that repeats is no other world.
    marks = (rows @ np.random.default_rng(0).random(rows.shape[1])).round(5)
    _, kinds, counts = np.unique(marks, return_inverse=True, return_counts=True)
    if len(counts) < _FEWEST_COMPANIONS:
        return np.zeros(len(likeness), bool)

    def to_others(among: np.ndarray | float) -> np.ndarray:
        weight = among / counts[kinds]
        total = rows @ (rows.T @ weight) - among * (rows * rows).sum(1)
        return total / max(weight.sum() - 1, _FEWEST_COMPANIONS) - 0.005

    own, likeness = to_others(1.0), likeness.clip(0)
    if (
        np.mean(own > _CLOSER * likeness) >= _FOREIGN_SHARE
        and np.median(likeness) < low
    ):
        return to_others(1.0 * (own > likeness)) + 0.005 > likeness
    lead = own - _FAR_CLOSER * likeness
    to_like = to_others(1.0 * (lead >= np.quantile(lead, 0.7)))
    return (to_like > _FAR_CLOSER * likeness) & (likeness < low)
