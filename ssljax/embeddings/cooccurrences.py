"""Sparse counts of (word, context) pairs, and their pointwise mutual information."""

import array
from collections.abc import Iterable

import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax._base.types import ArrayLike
from ssljax._linalg import matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax.embeddings import vocabulary
from ssljax.embeddings.vocabulary import SLICE


class Cooccurrences:
    r"""How often each word was seen with each context. Every trainer accepts one.

    `Corpus.cooccurrences` counts windows of text, and `from_pairs` any other notion
    of context, such as the arcs of a dependency parse.

    Args:
        counts: A dense or sparse matrix of nonnegative :math:`N_{ij}`, `[V, C]`.
        words: A name for each row; by default `"0"`, `"1"` and so on.
        contexts: A name for each column, likewise.

    Attributes:
        counts: A SciPy CSR array that stores no zeros.
        words: A tuple of strings.
        contexts: A tuple of strings.

    Examples:
        >>> pairs = [("fox", "hunts/subj"), ("hen", "hunts/obj"), ("fox", "hunts/subj")]
        >>> counted = Cooccurrences.from_pairs(pairs, min_count=1)
        >>> counted.words, counted.counts.toarray().tolist()
        (('fox', 'hen'), [[2.0, 0.0], [0.0, 1.0]])

    References:
        Levy and Goldberg (2014), Dependency-based word embeddings.
    """

    def __init__(
        self,
        counts: ArrayLike | SparseMatrix | scipy.sparse.sparray | scipy.sparse.spmatrix,
        *,
        words: Iterable[str] | None = None,
        contexts: Iterable[str] | None = None,
    ) -> None:
        self.counts = _checked_counts(counts)
        self.words = _names("words", words, self.counts.shape[0])
        self.contexts = _names("contexts", contexts, self.counts.shape[1])

    @classmethod
    def from_pairs(
        cls, pairs: Iterable[tuple[str, str]], *, min_count: int = 5
    ) -> "Cooccurrences":
        """Count `(word, context)` pairs of strings in one pass, at eight bytes each.

        Args:
            pairs: One entry for each occurrence.
            min_count: Words and contexts that are in fewer pairs are dropped.
        """
        vocabulary.check_series("pairs", pairs, "an iterable of (word, context)")
        min_count = checks.integer("min_count", min_count, at_least=0)
        numberings = vocabulary.new_numbering(), vocabulary.new_numbering()
        stored = array.array("i")
        for index, pair in enumerate(pairs):
            try:
                word, context = () if isinstance(pair, str) else pair
                stored.extend((numberings[0][word], numberings[1][context]))
            except (TypeError, ValueError):
                raise TypeError(
                    f"pairs[{index}] must be two strings, a word and its context, got "
                    f"{pair!r:.60}."
                ) from None
        ids = np.frombuffer(stored, np.intc).reshape(-1, 2).T
        (words, _, row_of), (contexts, _, column_of) = (
            vocabulary.rank_words(name, numbering, side, min_count=min_count)
            for name, numbering, side in zip(
                ("pairs", "the contexts in pairs"), numberings, ids, strict=True
            )
        )

        shape = len(words), len(contexts)

        def count(start: int) -> scipy.sparse.csr_array:
            part = ids[:, start : start + SLICE]
            cells = np.stack([row_of[part[0]], column_of[part[1]]])
            cells = cells[:, (cells >= 0).all(axis=0)]
            entries = np.ones(cells.shape[1]), tuple(cells)
            return scipy.sparse.csr_array(entries, shape=shape)

        counts = add_up(map(count, range(0, ids.shape[1], SLICE)), shape)
        if not counts.nnz:
            raise ValueError(
                f"No pair has both a word and a context that occur min_count="
                f"{min_count} times. Lower min_count."
            )
        return cls(counts, words=words, contexts=contexts)

    @property
    def word_totals(self) -> np.ndarray:
        """The row sums :math:`N_i`, `[V]`."""
        return self.counts @ np.ones(len(self.contexts))

    @property
    def context_totals(self) -> np.ndarray:
        """The column sums :math:`N_j`, `[C]`."""
        return self.counts.T @ np.ones(len(self.words))

    def pmi(
        self, *, negatives: float = 1, noise_power: float = 1.0
    ) -> scipy.sparse.csr_array:
        r"""Pointwise mutual information, shifted to be the optimum of skip-gram.

        .. math:: s_{ij} = \log \frac{N_{ij}}{k N_i P(j)}, \qquad P(j) \propto N_j^a

        Args:
            negatives: :math:`k`. At the defaults this is plain PMI.
            noise_power: :math:`a`. Below 1 it lowers the scores of rare contexts.

        Returns:
            A matrix that stores the same cells as `counts`. The true value of a cell
            that is not stored is minus infinity, and not zero.

        Examples:
            >>> np.exp(Cooccurrences([[3, 1], [1, 3]]).pmi().data).round(3).tolist()
            [1.5, 0.5, 0.5, 1.5]

        References:
            Levy and Goldberg (2014), Neural word embedding as implicit matrix
            factorization.
        """
        if not (0 < negatives < np.inf and 0 <= noise_power <= 1):
            raise ValueError(
                "negatives must be positive and noise_power between 0 and 1, got "
                f"{negatives} and {noise_power}."
            )
        result = self.counts.copy()
        noise = noise_distribution(self.context_totals, noise_power)
        with np.errstate(divide="ignore"):  # No stored cell reads an empty margin.
            by_row = np.log(negatives * self.word_totals).astype(result.dtype)
            by_column = np.log(noise).astype(result.dtype)
        np.log(result.data, out=result.data)
        result.data -= np.repeat(by_row, np.diff(result.indptr))
        result.data -= by_column[result.indices]
        return result

    def shifted_ppmi(
        self, *, negatives: float = 1, noise_power: float = 1.0
    ) -> scipy.sparse.csr_array:
        """Shifted positive PMI: `pmi` with zero in its negative and empty cells."""
        result = self.pmi(negatives=negatives, noise_power=noise_power)
        np.maximum(result.data, 0, out=result.data)
        result.eliminate_zeros()
        return result

    def __repr__(self) -> str:
        return (
            f"Cooccurrences({len(self.words):,} words, {len(self.contexts):,} "
            f"contexts, {self.counts.nnz:,} nonzero cells)"
        )


def noise_distribution(totals: np.ndarray, power: float) -> np.ndarray:
    """Probabilities in proportion to `totals ** power`; zero for an unseen context."""
    weights = np.where(totals > 0, totals**power, 0)
    return weights / weights.sum()


def add_up(
    parts: Iterable[scipy.sparse.csr_array], shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    """Sum sparse matrices. Merging only sums of like size takes near linear time."""
    sums: list[scipy.sparse.csr_array] = []
    for part in parts:
        while sums and sums[-1].nnz < 2 * part.nnz:
            part = sums.pop() + part
        sums.append(part)
    while len(sums) > 1:
        sums.append(sums.pop() + sums.pop())
    return sums[0] if sums else scipy.sparse.csr_array(shape)


def _checked_counts(counts: object) -> scipy.sparse.csr_array:
    if isinstance(counts, SparseMatrix):
        counts = matrix.to_host(counts)
    if not isinstance(counts, scipy.sparse.sparray | scipy.sparse.spmatrix):
        counts = checks.floats("counts", counts)
    if counts.ndim != 2:
        raise ValueError(
            "counts must be a matrix with a row for each word and a column for each "
            f"context, got shape {counts.shape}."
        )
    csr = scipy.sparse.csr_array(counts.astype(checks.float_dtype()))
    csr.sum_duplicates()
    csr.eliminate_zeros()
    checks.enforce(
        [
            checks.finite("counts", csr.data),
            checks.nonnegative("counts", csr.data, "Pass counts, and not PMI."),
            checks.Requirement(csr.nnz > 0, "counts is all zero. Count some pairs."),
        ]
    )
    return csr


def _names(name: str, given: Iterable[str] | None, size: int) -> tuple[str, ...]:
    given = map(str, range(size)) if given is None else given
    return vocabulary.distinct_words(name, given, size)
