"""Weighted k nearest neighbors."""

import abc
from dataclasses import KW_ONLY
from typing import Annotated, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssljax._base import settings, stored
from ssljax._base.numerics import safe_log
from ssljax._base.pytree import pytree, static
from ssljax._linalg import narrowing
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.neighbors import METRICS, nearest
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, Status
from ssljax.core.learner import Learner
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import labeled_proportions


def normalize_votes(votes: jax.Array, prior: ArrayLike) -> jax.Array:
    """Scale each row of `[n, K]` to sum to 1; a row without votes gets `prior`."""
    total = votes.sum(1, keepdims=True)
    return jnp.where(total == 0, prior, votes / jnp.where(total == 0, 1, total))


@pytree
class NeighborModel(Model):
    """A vote among the stored rows nearest to each query.

    Attributes:
        x: The training rows, `[n, d]`.
        votes: What each row gives each class, `[n, K]`. A row of zeros is no neighbor.
        prior: The labeled class frequencies, `[K]`, for a query without neighbors.
        k: How many neighbors vote.
        metric: `"euclidean"` or `"cosine"`.
    """

    x: Matrix = stored.reals("n d")
    votes: jax.Array = stored.reals("n K")
    prior: jax.Array = stored.reals("K")
    k: stored.Size = static()
    metric: Annotated[str, stored.one_of(*METRICS)] = static()

    may_pad = True

    @abc.abstractmethod
    def closeness(self, distances: jax.Array) -> jax.Array:
        """The factor on each neighbor's votes, `[m, k]`; 0 at an infinite distance."""

    def poll(self, x: Matrix, wanted: jax.Array | None = None) -> jax.Array:
        """Class probabilities, `[m, K]`, searching only for the `wanted` rows."""
        voters = (self.votes > 0).any(1)
        indices, distances = nearest(
            x, self.x, self.k, metric=self.metric, wanted=wanted, among=voters
        )
        votes = (self.closeness(distances)[:, :, None] * self.votes[indices]).sum(1)
        return normalize_votes(votes, self.prior)

    def logits(self, x: Matrix) -> jax.Array:
        return safe_log(self.poll(x))

    def widened(self, columns: np.ndarray, width: int) -> Self:
        assert isinstance(self.x, SparseMatrix)  # Only sparse rows are narrowed.
        x = narrowing.widen(self.x, columns, width)
        return self.replace(schema=self.schema.of_width(width), x=x)


@pytree
class KNNModel(NeighborModel):
    """The labeled rows, voting equally or by inverse distance.

    Attributes:
        weighting: `"uniform"` or `"distance"`.
    """

    stored_as = "knn"

    weighting: Literal["uniform", "distance"] = static()

    def closeness(self, distances: jax.Array) -> jax.Array:
        is_neighbor = jnp.isfinite(distances)
        if self.weighting == "uniform":
            return is_neighbor.astype(distances.dtype)
        # Relative to the nearest, so that nothing overflows and 0/0 can count as 1.
        least = distances[:, :1]
        return jnp.where(distances == least, is_neighbor, least / distances)


@pytree
class KNN(Learner[KNNModel]):
    r"""Let the `k` nearest labeled rows vote, each with its weight and soft target.

    .. math:: P(c \mid x) \propto \sum_{i \in N_k(x)} \beta_i \, t_{ic}

    A weight scales a row's vote; unlike a repeated row, it fills no further places
    among the neighbors. With fewer than `k` labeled rows all of them vote, which tells
    queries apart only under `weighting="distance"`.

    Attributes:
        k: How many neighbors vote.
        metric: `"euclidean"` or `"cosine"`. By cosine, a row of zeros has no neighbors
            and gets the labeled class frequencies.
        weighting: `"distance"` divides each vote by the neighbor's distance. Neighbors
            at distance 0 then share the whole vote.

    Examples:
        >>> data = Data.from_labels([[0], [1], [9], [10]], ["a", "a", "b", "b"])
        >>> KNN(k=3).fit(data).model.predict([[2], [7]]).tolist()
        ['a', 'b']

    References:
        Cover and Hart (1967), Nearest neighbor pattern classification.
    """

    k: int = settings.integer(5)
    _: KW_ONLY
    metric: str = settings.choice(*METRICS)
    weighting: Literal["uniform", "distance"] = settings.choice("uniform", "distance")

    abilities = Abilities(may_pad=True, may_narrow=True, passes=1)

    def train(self, data: Rows, key: jax.Array) -> Fit[KNNModel]:
        votes = data.weight[:, None] * data.targets
        model = KNNModel(
            x=data.x,
            votes=votes / votes.max(),
            prior=labeled_proportions(data),
            k=self.k,
            metric=self.metric,
            weighting=self.weighting,
            schema=data.schema,
        )
        # Not supervised_fit: it would search for the labeled rows' neighbors too.
        predicted = model.poll(data.x, wanted=~data.labeled)
        targets = jnp.where(data.labeled[:, None], data.targets, predicted)
        return Fit(model, targets, jnp.int32(Status.CONVERGED), jnp.int32(0), {})
