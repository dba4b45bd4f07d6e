"""Sparse counts of the pieces of texts.

scikit-learn's vectorizers count alike, but importing them takes longer than counting
ten thousand texts.
"""

import array
import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ssljax._base import checks

Vocabulary: TypeAlias = Mapping[str, int]
"""The column of each piece."""


class Counts(NamedTuple):
    """How often each text has each piece."""

    vocabulary: Vocabulary
    matrix: csr_array


def numbered(pieces: Sequence[str]) -> Vocabulary:
    """With the columns in this order."""
    return dict(zip(pieces, itertools.count()))


def count(texts: Iterable[list[str]], known: Vocabulary | None = None) -> Counts:
    """Count the `known` pieces, or all, of texts that are already cut up.

    Examples:
        >>> vocabulary, matrix = count([["b", "a", "b"], []])
        >>> vocabulary, matrix.toarray().tolist()
        ({'b': 0, 'a': 1}, [[2.0, 1.0], [0.0, 0.0]])
    """
    found = collections.defaultdict[str, int](itertools.count().__next__)
    columns, ends = array.array("i"), array.array("q", [0])
    for pieces in texts:
        if known is None:
            columns.extend(map(found.__getitem__, pieces))
        else:
            columns.extend(map(known.__getitem__, filter(known.__contains__, pieces)))
        ends.append(len(columns))
    vocabulary = dict(found) if known is None else known
    starts = np.asarray(ends, np.int32 if len(columns) < 2**31 else np.int64)
    parts = np.ones(len(columns), checks.float_dtype()), np.asarray(columns), starts
    matrix = csr_array(parts, shape=(len(ends) - 1, len(vocabulary)))
    matrix.sum_duplicates()
    return Counts(vocabulary, matrix)


def count_runs(
    texts: list[str], longest: int, known: Vocabulary | None = None
) -> Counts:
    """Count the runs of 2 to `longest` characters in a word and the spaces by it."""

    def runs(token: str) -> list[str]:
        padded, sizes = f" {token} ", range(2, longest + 1)
        return [padded[at : at + n] for n in sizes for at in range(len(padded) - n + 1)]

    # No run crosses a space, so each different token needs cutting only once.
    tokens = count(map(str.split, texts))
    vocabulary, per_token = count(map(runs, tokens.vocabulary), known)
    return Counts(vocabulary, tokens.matrix @ per_token)
