"""Skip-gram with negative sampling, scored by dot product or by distance."""

import dataclasses

import jax

from ssljax._base import settings
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real, Settings
from ssljax._base.types import FilePath
from ssljax.core.fit import Fit
from ssljax.embeddings import skipgram, training
from ssljax.embeddings.training import Source
from ssljax.embeddings.vectors import WordVectors


@pytree
class SGNS(Settings):
    r"""word2vec's skip-gram with negative sampling.

    It minimizes the mean of `objectives.sgns_loss` over (word, context) pairs by
    stochastic gradient descent, which drives :math:`w_i \cdot c_j` toward
    `Cooccurrences.pmi(negatives=, noise_power=)`. A noise word that equals the true
    context is kept, since rejecting it would move that optimum.

    Unlike in word2vec, a block of 32 tokens shares its noise words, and a word that
    fills much of a step takes a shorter one. Subsampling follows Mikolov et al.; gensim
    keeps slightly more tokens.

    Attributes:
        dim: The length of a vector.
        window: The greatest distance `R` between a word and its context. One at
            distance `d` has weight `(R - d + 1) / R`, the mean of word2vec's dynamic
            window. No window crosses the end of a line.
        negatives: Noise contexts for each true one.
        epochs: Passes over the corpus.
        subsample: Thins out words whose relative frequency is above this; see
            `Corpus.keep_probabilities`. 0 keeps every token.
        noise_power: Noise is drawn in proportion to each context's frequency, after
            subsampling, to this power.
        learning_rate: The first step size per pair. It falls linearly to zero.
        progress: Show a progress bar.

    Examples:
        >>> from ssljax.embeddings import Corpus
        >>> lines = ["cats purr", "kittens purr", "dogs bark", "puppies bark"] * 50
        >>> corpus = Corpus.from_sentences(map(str.split, lines))
        >>> vectors = SGNS(dim=8, subsample=0).fit(corpus).model
        >>> vectors.most_similar("cats", k=1)[0][0]
        'kittens'

    References:
        Mikolov et al. (2013), Distributed representations of words and phrases and
        their compositionality. Ji et al. (2016), Parallelizing word2vec in shared and
        distributed memory, for sharing negatives.
    """

    _: dataclasses.KW_ONLY
    dim: int = settings.integer(100)
    window: int = settings.integer(5)
    negatives: int = settings.integer(5)
    epochs: int = settings.integer(3)
    subsample: Real = settings.real(1e-3, at_least=0)
    noise_power: Real = settings.real(0.75, at_least=0, at_most=1)
    learning_rate: Real = settings.real(0.035, above=0, at_most=1)
    progress: bool = settings.flag(False)

    def fit(
        self,
        corpus: Source,
        *,
        key: jax.Array | None = None,
        checkpoint: FilePath | None = None,
    ) -> Fit[WordVectors]:
        """Train word and context vectors. Runs on the host, around compiled steps.

        Args:
            corpus: A `Corpus`, or `Cooccurrences`. An epoch of the latter draws each
                pair as often as it was counted; `window` and `subsample` are unused.
            key: The source of all randomness; a fixed key by default.
            checkpoint: A file to write after every epoch. If it exists, training
                continues from it, and ends with the vectors of an unbroken run.

        Returns:
            A `Fit` whose steps are epochs. `history["objective"]` is the loss per
            pair at the start, then its mean during each epoch, from a sample of pairs.
        """
        training.check_fit(self, corpus)
        plan = skipgram.plan(
            corpus,
            dim=self.dim,
            window=self.window,
            negatives=self.negatives,
            subsample=float(self.subsample),
            noise_power=float(self.noise_power),
            score=self._score,
        )
        tables, history = training.run(self, corpus, plan, key, checkpoint)
        if self._score == "biased dot":
            tables = jax.tree.map(skipgram.as_distance_rows, tables)
        score = "dot" if self._score == "dot" else "distance"
        model = training.as_model(corpus, tables, self.dim, score)
        return training.finished(model, history)

    @property
    def _score(self) -> str:
        return "dot"


@pytree
class DistanceSGNS(SGNS):
    r"""Skip-gram that draws a word near to its contexts, and pushes noise away.

    The loss is that of `SGNS`, with `objectives.distance_score` for the dot product:

    .. math:: s_{ij} = b_i + b'_j - \lVert w_i - c_j \rVert^2

    This is :math:`2 w_i \cdot c_j` plus free terms for each row and column, so the
    optimum is shifted PMI again. Training descends in that form, where a bias need
    not chase a squared length. The model finds neighbors by Euclidean distance.

    Attributes:
        biases: Learn :math:`b` and :math:`b'`. Without them no score is positive,
            and the strongest associations cannot be told apart.

    The other settings are those of `SGNS`.
    """

    _: dataclasses.KW_ONLY
    biases: bool = settings.flag(True)

    @property
    def _score(self) -> str:
        return "biased dot" if self.biases else "distance"
