"""The model that every trainer returns."""

import array
import dataclasses
import difflib
import functools
import warnings
from collections.abc import Iterable, Iterator

import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax._base.pytree import Record, pytree, static
from ssljax._base.types import Array, ArrayLike, FilePath
from ssljax.embeddings import formats, search, vocabulary
from ssljax.embeddings.evaluation import AnalogyReport, Evaluator, SimilarityReport
from ssljax.objectives.embeddings import distance_score

_METRICS = ("cosine", "euclidean")
_SCORES = ("dot", "distance")
# Spelling suggestions come from this many of the most frequent words.
_SUGGEST_FROM = 50_000

_FEW_DOCUMENTS = 10


class UnknownWordError(KeyError, ValueError):
    """A word has no vector."""

    def __str__(self) -> str:
        return self.args[0]


@pytree
class WordVectors(Record):
    """A vector for each word. Queries by word run on the host.

    `vectors["fox"]` is one vector, `vectors[["fox", "hen"]]` a matrix, and
    `"fox" in vectors` tells whether there is one. The optional fields are filled in
    by training, and are not part of a word2vec file.

    Attributes:
        words: Distinct strings, `V` of them.
        vectors: `[V, dim]`.
        counts: How frequent each word was, `[V]`.
        contexts: The names of the `C` contexts; for text, the same as `words`.
        context_vectors: `[C, dim]`.
        word_biases: `[V]`, from `GloVe` and `DistanceSGNS`.
        context_biases: `[C]`, likewise.
        metric: Similarity is the cosine, which is 0 for a zero vector, or for
            `"euclidean"` minus the distance.
        score: How training scored a word with a context, `"dot"` or `"distance"`.

    Examples:
        >>> words = ["man", "king", "woman", "queen", "pear"]
        >>> vectors = WordVectors(words, [[1, 0], [1, 1], [-1, 0], [-1, 1], [0, -1]])
        >>> vectors.analogy("man", "king", "woman")[0][0]
        'queen'
    """

    stored_as = "word_vectors"

    words: tuple[str, ...] = static()
    vectors: Array
    _: dataclasses.KW_ONLY
    counts: Array | None = None
    contexts: tuple[str, ...] | None = static(default=None)
    context_vectors: Array | None = None
    word_biases: Array | None = None
    context_biases: Array | None = None
    metric: str = static(default="cosine")
    score: str = static(default="dot")

    def __post_init__(self) -> None:
        if self.metric not in _METRICS:
            raise ValueError(f"metric must be one of {_METRICS}, got {self.metric!r}.")
        if self.score not in _SCORES:
            raise ValueError(f"score must be one of {_SCORES}, got {self.score!r}.")
        size, dim = self._store_array("vectors", (None, None))
        vars(self)["words"] = vocabulary.distinct_words("words", self.words, size)
        if self.contexts is not None or self.context_vectors is not None:
            count, _ = self._store_array("context_vectors", (None, dim))
            contexts = self.words if self.contexts is None else self.contexts
            vars(self)["contexts"] = vocabulary.distinct_words(
                "contexts", contexts, count
            )
        for name, length in [
            ("counts", size),
            ("word_biases", size),
            ("context_biases", len(self.contexts or ())),
        ]:
            if getattr(self, name) is not None:
                self._store_array(name, (length,))
        if self.counts is not None:
            counts = checks.floats("counts", self.counts)
            message = "counts must be nonnegative and not all zero."
            checks.enforce(
                [checks.Requirement((counts.min() >= 0) & counts.any(), message)]
            )

    def _store_array(self, name: str, shape: tuple[int | None, ...]) -> tuple[int, ...]:
        """Check and convert a field, whose axes of length `None` may have any."""
        value = checks.floats(name, getattr(self, name))
        if (
            value.ndim != len(shape)
            or not value.size
            or any(n not in (None, m) for n, m in zip(shape, value.shape, strict=True))
        ):
            wanted = ", ".join("any" if n is None else str(n) for n in shape)
            raise ValueError(
                f"{name} must have shape [{wanted}], not empty, got {value.shape}."
            )
        checks.enforce([checks.finite(name, value)])
        vars(self)[name] = jnp.asarray(value)
        return value.shape

    @property
    def dim(self) -> int:
        """The length of a vector."""
        return self.vectors.shape[-1]

    def index(self, word: str) -> int:
        """The row of a word.

        Raises:
            UnknownWordError: If it has none. This is a `KeyError` and a `ValueError`.
        """
        if (row := self._find(word)) is not None:
            return row
        near = [form for form in [word.strip().lower()] if form in self._rows]
        near = near or difflib.get_close_matches(word[:100], self.words[:_SUGGEST_FROM])
        raise UnknownWordError(
            f"{word!r:.60} is not among the {len(self):,} words that have vectors: the "
            "corpus lacks it in this spelling and case, or has it fewer than min_count "
            "times."
            + (f" Did you mean {' or '.join(map(repr, near))}?" if near else "")
        )

    def __getitem__(self, words: str | Iterable[str]) -> Array:
        if isinstance(words, str) or not isinstance(words, Iterable):
            return self.vectors[self.index(words)]
        return self.vectors[np.array([self.index(word) for word in words], np.int32)]

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._find(word) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __len__(self) -> int:
        return len(self.words)

    def __getstate__(self) -> dict[str, object]:
        # What queries have cached is larger than the vectors, and quick to rebuild.
        return {
            field.name: vars(self)[field.name] for field in dataclasses.fields(self)
        }

    def __repr__(self) -> str:
        return f"WordVectors({len(self):,} words, {self.dim} dimensions)"

    def similarity(self, a: str, b: str) -> float:
        """How alike two words are, by `metric`."""
        return float(self._space.between(*np.array([self.index(a), self.index(b)])))

    def most_similar(
        self, word: str | ArrayLike, k: int = 10
    ) -> list[tuple[str, float]]:
        """The `k` words nearest to a word, itself apart, or to a `[dim]` vector.

        Returns:
            `(word, similarity)`, best first.
        """
        if isinstance(word, str):
            row = self.index(word)
            scores = self._space.to_all(self._space.points[[row]])[0]
            scores[row] = -np.inf
            return self._best(scores, k)
        message = (
            f"word must be one string or {self.dim} finite numbers, got {word!r:.60}. "
            "For several words, pass vectors[words].mean(axis=0), or use analogy."
        )
        try:
            query = np.asarray(checks.floats("word", word))
        except TypeError:
            raise TypeError(message) from None
        if query.shape != (self.dim,) or not np.isfinite(query).all():
            raise ValueError(message)
        return self._best(self._space.to_all(query[None])[0], k)

    def analogy(
        self, a: str, b: str, c: str, *, k: int = 10, method: str = "add"
    ) -> list[tuple[str, float]]:
        r"""Complete "`a` is to `b` as `c` is to ...", leaving out those three words.

        Args:
            a: For instance "man".
            b: For instance "king".
            c: For instance "woman".
            k: How many answers to give.
            method: `"add"` (3CosAdd) ranks by similarity to :math:`b - a + c`, of unit
                vectors if the metric is the cosine. `"mul"` (3CosMul) ranks by
                :math:`g(x, b) g(x, c) / (g(x, a) + 0.001)`, where
                :math:`g = (1 + \cos) / 2`.

        Returns:
            `(word, score)`, best first.

        References:
            Levy and Goldberg (2014), Linguistic regularities in sparse and explicit
            word representations.
        """
        self._space.check_method(method)
        question = np.array([[self.index(word) for word in (a, b, c)]])
        return self._best(next(self._space.analogies(question, method))[0], k)

    def evaluate_similarity(
        self, path: FilePath, *, ignore_case: bool = True, errors: str = "strict"
    ) -> SimilarityReport:
        """Correlate `similarity` with ratings, over the pairs that have vectors.

        Args:
            path: Lines of two words and a rating, separated by tabs, semicolons,
                commas or spaces. Column names and `#` lines are skipped. A file of more
                columns, such as SimLex-999, must name `word1`, `word2` and a `score`,
                `rating`, `similarity`, `SimLex999` or `Human (mean)`.
            ignore_case: Words that differ only in case share the first one's vector.
                They are compared in upper case, as in gensim.
            errors: What to do with bytes that are not UTF-8, as in `bytes.decode`.
        """
        return self._evaluator(ignore_case, None).similarity(path, errors)

    def evaluate_analogies(
        self,
        path: FilePath,
        *,
        method: str = "add",
        max_words: int | None = None,
        ignore_case: bool = True,
        errors: str = "strict",
    ) -> AnalogyReport:
        """Score `analogy` on the questions whose four words have vectors.

        Args:
            path: Lines `a b c answer`, under optional lines `: section`.
            method: As in `analogy`.
            max_words: Use only this many of the first words, in questions and answers.
            ignore_case: As in `evaluate_similarity` for the three given words. The
                answer is right in any case, and each form competes by its own vector.
            errors: What to do with bytes that are not UTF-8, as in `bytes.decode`.
        """
        if max_words is not None:
            max_words = checks.integer("max_words", max_words, at_least=1)
        return self._evaluator(ignore_case, max_words).analogies(path, method, errors)

    def embed_documents(
        self,
        documents: Iterable[Iterable[str]],
        *,
        smoothing: float | None = 1e-3,
        nonnegative: bool = False,
    ) -> np.ndarray:
        r"""Turn token lists into features for any learner, one row of unit length each.

        A row is the weighted sum of the document's word vectors, each less the
        weighted mean vector of the corpus. It depends on no other document, so
        training and test rows can be made apart. Unknown words are skipped; a
        document with no known word gets zeros, and a warning. If most have none, they
        are refused.

        Args:
            documents: The tokens of each document.
            smoothing: A word of relative frequency :math:`f` has weight
                :math:`a / (a + f)` for this :math:`a`; `None` weighs all alike. Without
                `counts`, :math:`f` is Zipf's law on the order of `words`.
            nonnegative: Put the positive and negative parts of each entry in columns
                of their own, for learners that take counts, such as `NaiveBayes`.

        Returns:
            `[documents, dim]`, or `[documents, 2 * dim]` if `nonnegative`.

        References:
            Arora, Liang and Ma (2017), A simple but tough-to-beat baseline for sentence
            embeddings, for the weights.
        """
        if smoothing is not None and not 0 < smoothing < np.inf:
            raise ValueError(f"smoothing must be positive or None, got {smoothing}.")
        vectors = np.asarray(self.vectors)
        counts = 1 / np.arange(1, len(self) + 1) if self.counts is None else self.counts
        shares = np.asarray(counts) / np.sum(np.asarray(counts))
        weights = (
            np.ones_like(shares)
            if smoothing is None
            else smoothing / (smoothing + shares)
        )
        center = np.average(vectors, axis=0, weights=shares * weights)
        bags = self._bags(documents, weights.astype(vectors.dtype))
        rows = search.unit_rows(bags @ (vectors - center.astype(vectors.dtype)))
        if len(empty := np.flatnonzero(np.diff(bags.indptr) == 0)):
            if len(empty) > max(len(rows) / 2, _FEW_DOCUMENTS):
                raise ValueError(
                    f"{len(empty)} of {len(rows)} documents have no word with a "
                    "vector. Split them into tokens, and set their case, as in "
                    f"{list(self.words[:5])!r:.100}; or use vectors of their language."
                )
            warnings.warn(
                f"{len(empty)} of {len(rows)} documents, the first being number "
                f"{empty[0]}, have no word with a vector, so their rows are zero.",
                stacklevel=2,
            )
        return np.maximum(np.hstack([rows, -rows]), 0) if nonnegative else rows

    def pair_scores(self) -> Array:
        """The trained score of every word with every context, a dense `[V, C]`.

        It is the dot product, or `objectives.distance_score` if `score` is
        `"distance"`, plus any biases. It does not depend on `metric`.
        """
        words, contexts = self.vectors, self._context_table()
        if self.score == "dot":
            scores = words @ contexts.T
        else:
            scores = distance_score(words[:, None], contexts[None])
        if self.word_biases is not None:
            scores += self.word_biases[:, None]
        return scores if self.context_biases is None else scores + self.context_biases

    def add_contexts(self) -> "WordVectors":
        """Add each word's context vector to its own, which often helps `GloVe`."""
        table = self._context_table()
        if self.contexts != self.words:
            raise ValueError("The contexts are not the words, so they cannot be added.")
        total = self.vectors + table
        return WordVectors(self.words, total, counts=self.counts, metric=self.metric)

    def save_word2vec(
        self, path: FilePath, binary: bool = False, *, header: bool = True
    ) -> None:
        """Write `words` and `vectors` as float32. If that fails, `path` is untouched.

        Args:
            path: The file; compressed if its name ends in `.gz`, `.bz2` or `.xz`.
            binary: Use word2vec's binary format rather than its text.
            header: Start with the line of sizes. GloVe's text has none.

        Raises:
            ValueError: If the format cannot hold a word, such as one with a space, or
                the name asks for another compression, such as `.zip`.
        """
        vectors = np.asarray(self.vectors)
        formats.write_vectors(path, self.words, vectors, binary=binary, header=header)

    @classmethod
    def load_word2vec(
        cls,
        path: FilePath,
        binary: bool = False,
        *,
        header: bool | None = None,
        max_words: int | None = None,
        errors: str = "strict",
    ) -> "WordVectors":
        """Read word2vec's text or binary format, or GloVe's text.

        A word that is repeated keeps its first vector, with one warning for the file.

        Args:
            path: The file; compressed if its name ends in `.gz`, `.bz2` or `.xz`.
            binary: Whether it is in the binary format.
            header: Whether a text file starts with the line of sizes. By default it
                does if its first line is two whole numbers.
            max_words: Read no more than this many entries.
            errors: What to do with bytes that are not UTF-8, as in `bytes.decode`.
                `"replace"` reads the words that word2vec cuts inside a character.

        Raises:
            ValueError: If the file is damaged, naming the line or byte.
        """
        if max_words is not None:
            max_words = checks.integer("max_words", max_words, at_least=1)
        words, vectors = formats.read_vectors(
            path, binary=binary, header=header, limit=max_words, errors=errors
        )
        return cls(tuple(words), vectors)

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        return vocabulary.first_rows(self.words)

    def _find(self, word: object) -> int | None:
        if not isinstance(word, str):
            raise TypeError(f"A word must be a string, got {word!r:.60}.")
        return vocabulary.find(self._rows, word)

    @functools.cached_property
    def _space(self) -> search.Space:
        return search.Space(np.asarray(self.vectors), self.metric)

    def _best(self, scores: np.ndarray, k: int) -> list[tuple[str, float]]:
        rows = search.best(scores, checks.integer("k", k, at_least=1))
        return [(self.words[row], float(scores[row])) for row in rows]

    def _evaluator(self, ignore_case: bool, max_words: int | None) -> Evaluator:
        vectors = np.asarray(self.vectors)[:max_words]
        return Evaluator(self.words[:max_words], vectors, self.metric, ignore_case)

    def _context_table(self) -> Array:
        if self.context_vectors is None:
            raise ValueError(
                "These vectors have no context_vectors. Training gives them, but a "
                "word2vec file does not hold them."
            )
        return self.context_vectors

    def _bags(
        self, documents: Iterable[Iterable[str]], weights: np.ndarray
    ) -> scipy.sparse.csr_array:
        """The weight of each known token of each document, `[documents, V]`."""
        vocabulary.check_series("documents", documents, "an iterable of token lists")
        stored, ends = array.array("i"), [0]
        for index, tokens in enumerate(documents):
            vocabulary.check_tokens("documents", index, tokens)
            stored.extend(row for row in map(self._find, tokens) if row is not None)
            ends.append(len(stored))
        ids = np.frombuffer(stored, np.intc)
        shape = len(ends) - 1, len(self)
        return scipy.sparse.csr_array((weights[ids], ids, ends), shape=shape)
