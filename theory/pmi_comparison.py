"""Setting the scores of word vectors beside the optimum that counts predict."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from ssljax import Fit
from ssljax._base.types import Array, ArrayLike
from ssljax.embeddings import Cooccurrences, WordVectors
from theory.pmi_reports import PMICheck


class Cells(NamedTuple):
    """A block of counts, with the margins of the whole matrix, on which PMI depends."""

    counts: np.ndarray
    word_totals: np.ndarray
    context_totals: np.ndarray
    all_context_totals: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> Self:
        return cls(counts, counts.sum(1), counts.sum(0), counts.sum(0))

    def noise(self, negatives: float, power: float) -> np.ndarray:
        """How often each cell is expected to be drawn as a negative."""
        shares = self.context_totals**power / (self.all_context_totals**power).sum()
        return negatives * np.outer(self.word_totals, shares)


def matched(
    given: object,
    counts: Cooccurrences | ArrayLike | scipy.sparse.sparray,
    most_words: int,
    *,
    most_cells: int,
) -> tuple[WordVectors, Cells]:
    """The vectors and the counts of the most frequent words that have both."""
    vectors = _as_vectors(given)
    if vectors.contexts is None or vectors.context_vectors is None:
        raise ValueError(
            "Theorem 4 is about the products of word and context vectors, and these "
            "have no context_vectors. A word2vec file does not hold them."
        )
    is_bare = isinstance(given, tuple) or not isinstance(counts, Cooccurrences)
    if not isinstance(counts, Cooccurrences):
        counts = Cooccurrences(counts)
    totals = counts.word_totals, counts.context_totals
    rows, words = _most_frequent(
        "words", counts.words, totals[0], vectors.words, most_words, is_bare
    )
    columns, contexts = _most_frequent(
        "contexts", counts.contexts, totals[1], vectors.contexts, most_words, is_bare
    )
    block = counts.counts[rows][:, columns]
    if not block.nnz or len(rows) * len(columns) > most_cells:
        raise ValueError(
            f"counts and the vectors share {len(rows)} x {len(columns)} cells, with "
            f"counts in {block.nnz}. The check needs a count, and at most "
            f"{most_cells:,} cells. Check their words, and max_words."
        )

    def pick(array: Array | None, positions: np.ndarray) -> np.ndarray | None:
        return None if array is None else np.asarray(array)[positions]

    picked = WordVectors(
        _numbered(len(words)),
        np.asarray(vectors.vectors)[words],
        contexts=_numbered(len(contexts)),
        context_vectors=pick(vectors.context_vectors, contexts),
        word_biases=pick(vectors.word_biases, words),
        context_biases=pick(vectors.context_biases, contexts),
        score=vectors.score,
    )
    margins = totals[0][rows], totals[1][columns], totals[1][totals[1] > 0]
    return picked, Cells(block.toarray().astype(float), *margins)


def _as_vectors(given: object) -> WordVectors:
    if isinstance(given, Fit):
        given = given.model
    if isinstance(given, WordVectors):
        return given
    if not isinstance(given, tuple) or [np.ndim(each) for each in given] != [2, 2]:
        raise TypeError(
            "trainer must be an SGNS, DistanceSGNS or GloVe from ssljax.embeddings, "
            "WordVectors, or a tuple of two matrices, of word and of context vectors; "
            f"got {type(given).__name__}."
        )
    words, contexts = given
    return WordVectors(
        _numbered(len(words)),
        words,
        contexts=_numbered(len(contexts)),
        context_vectors=contexts,
    )


def _numbered(count: int) -> tuple[str, ...]:
    """The names that `Cooccurrences` gives to a bare matrix."""
    return tuple(map(str, range(count)))


def _most_frequent(
    axis: str,
    counted: tuple[str, ...],
    totals: np.ndarray,
    known: tuple[str, ...],
    most: int,
    is_bare: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions, among the counts and among the vectors, of names in both."""
    is_numbered = any(names == _numbered(len(names)) for names in (counted, known))
    # The ids of tokens are names too.
    if is_bare or (is_numbered and not all(map(str.isdigit, (*counted, *known)))):
        if len(counted) != len(known):
            raise ValueError(
                f"counts has {len(counted)} {axis} and the vectors have {len(known)}, "
                "with no names to match them by. Pass all the counts, and max_words to "
                "compare fewer."
            )
        known = counted
    index = {name: position for position, name in enumerate(known)}
    positions = np.array([index.get(name, -1) for name in counted])
    usable = np.flatnonzero((positions >= 0) & (totals > 0))
    kept = np.sort(usable[np.argsort(-totals[usable], kind="stable")[:most]])
    return kept, positions[kept]


def skip_gram_check(
    method: str,
    dim: int,
    cells: Cells,
    scores: Array,
    negatives: float,
    power: float,
    converged: bool | None = None,
) -> PMICheck:
    """Against shifted PMI."""
    counts, scores, seen = cells.counts, np.asarray(scores, float), cells.counts > 0
    noise = cells.noise(negatives, power)
    optimum = np.log(counts[seen] / noise[seen])
    shifted_pmi = np.log(counts[seen] / cells.noise(negatives, 1)[seen])

    def loss(counted: np.ndarray, empty: np.ndarray | float) -> float:
        total = counts[seen] @ np.logaddexp(0, -counted)
        total += noise[seen] @ np.logaddexp(0, counted)
        return (
            float(total + (noise[~seen] * np.logaddexp(0, empty)).sum()) / counts.sum()
        )

    return PMICheck(
        method=method,
        target="PMI - log k" + ("" if power == 1 else f" at noise power {power:g}"),
        dim=dim,
        counts=counts[seen],
        scores=scores[seen],
        optimum=optimum,
        empty_scores=scores[~seen],
        uncorrected_error=float(np.abs(scores[seen] - shifted_pmi).max()),
        loss=float(loss(scores[seen], scores[~seen])),
        least_loss=float(loss(optimum, -np.inf)),
        converged=converged,
    )


def glove_check(dim: int, cells: Cells, products: np.ndarray) -> PMICheck:
    """Against PMI, with constants for rows and columns removed from both."""
    counts, products, seen = cells.counts, products.astype(float), cells.counts > 0
    pmi = np.log(counts[seen] / cells.noise(1, 1)[seen])
    return PMICheck(
        method="GloVe",
        target="PMI less its margins",
        dim=dim,
        counts=counts[seen],
        scores=_without_margins(products[seen], seen),
        optimum=_without_margins(pmi, seen),
        empty_scores=products[~seen],
        uncorrected_error=float(np.abs(products[seen] - pmi).max()),
        loss=None,
        least_loss=None,
        converged=None,
    )


def _without_margins(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """What is left of the cells in `seen` after the best row and column constants."""
    rows, columns = np.nonzero(seen)
    terms = np.column_stack([rows, len(seen) + columns]).ravel()
    design = scipy.sparse.csr_array(
        (np.ones(len(terms)), terms, np.arange(0, len(terms) + 1, 2))
    )
    constants = scipy.sparse.linalg.lsqr(design, values, atol=1e-12, btol=1e-12)[0]
    return values - design @ constants
