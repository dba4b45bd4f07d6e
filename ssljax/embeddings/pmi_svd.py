"""Word vectors from the truncated SVD of shifted positive PMI."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import settings
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real, Settings
from ssljax._linalg.matrix import Matrix, as_matrix
from ssljax._linalg.svd import truncated_svd
from ssljax.core.fit import Fit, Status
from ssljax.embeddings import training
from ssljax.embeddings.corpus import Corpus
from ssljax.embeddings.descent import Tables
from ssljax.embeddings.training import Source
from ssljax.embeddings.vectors import WordVectors

# A singular value within this many roundings of zero, relative to the largest, is zero.
_ROUNDINGS = 100


@pytree
class PMISVD(Settings):
    r"""Factor the sparse matrix that skip-gram factors implicitly.

    With :math:`U \Sigma V^\top` the truncated SVD of `Cooccurrences.shifted_ppmi`,
    the word vectors are :math:`U \Sigma^p` and the context vectors
    :math:`V \Sigma^{1 - p}`. At full rank their product is that matrix.

    Attributes:
        dim: The length of a vector. Entries past the rank of the matrix are zero.
        window: The greatest distance between a word and its context, as in `SGNS`.
        subsample: Thins out frequent words before counting, as in `SGNS`.
        negatives: PMI is lowered by the logarithm of this.
        noise_power: Smooths the frequencies of contexts, as in `SGNS`.
        singular_power: :math:`p`.
        iterations: Rounds of subspace iteration in the SVD.

    References:
        Levy and Goldberg (2014), Neural word embedding as implicit matrix
        factorization. Levy, Goldberg and Dagan (2015), Improving distributional
        similarity with lessons learned from word embeddings.
    """

    _: dataclasses.KW_ONLY
    dim: int = settings.integer(100)
    window: int = settings.integer(5)
    subsample: Real = settings.real(0.0, at_least=0)
    negatives: Real = settings.real(1.0, above=0)
    noise_power: Real = settings.real(0.75, at_least=0, at_most=1)
    singular_power: Real = settings.real(0.5, at_least=0, at_most=1)
    iterations: int = settings.integer(5, at_least=0)

    def fit(self, corpus: Source, *, key: jax.Array | None = None) -> Fit[WordVectors]:
        """Count, and factor.

        Args:
            corpus: A `Corpus`, or `Cooccurrences`, for which `window` and `subsample`
                are unused.
            key: The source of all randomness; a fixed key by default.
        """
        training.check_fit(self, corpus)
        x = self._matrix(corpus, key)
        rank = min(self.dim, *x.shape)
        u, s, vt = truncated_svd(x, rank, key=key, iterations=self.iterations)
        # Singular vectors past the rank are arbitrary; a power of 0 would keep them.
        rank = int(np.sum(s > _ROUNDINGS * np.finfo(s.dtype).eps * s[0]))
        # A word with no positive cell must be zero, and not rounding noise, which
        # would have a direction and so neighbors.
        sides = (
            np.asarray(u * s**self.singular_power * (x.sum(1) > 0)[:, None])[:, :rank],
            np.asarray(vt.T * s ** (1 - self.singular_power))[:, :rank],
        )
        tables = Tables(
            *(np.pad(side, ((0, 0), (0, self.dim - rank))) for side in sides)
        )
        model = training.as_model(corpus, tables, self.dim)
        return Fit.without_targets(model, jnp.int32(Status.CONVERGED), jnp.int32(0), {})

    def _matrix(self, source: Source, key: jax.Array | None) -> Matrix:
        if isinstance(source, Corpus):
            source = source.cooccurrences(
                window=self.window, subsample=float(self.subsample), key=key
            )
        ppmi = source.shifted_ppmi(
            negatives=float(self.negatives), noise_power=float(self.noise_power)
        )
        del source  # The counts are larger than all that follows.
        if not ppmi.nnz:
            raise ValueError(
                f"No pair has PMI above log(negatives) at negatives={self.negatives}, "
                "so there is nothing to factor. Lower negatives, or give more text."
            )
        return as_matrix(ppmi)
