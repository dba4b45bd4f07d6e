"""A sample that favors small predicted classes, and the rows that may be theirs."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

# So much of the sample is spread evenly, in case the model is wrong.
_EVEN_SHARE, _LEAST_SHARE = 0.2, 0.005
_NEED_OF_PREDICTED = 0.2
# A model is surer than it should be that a row is of no other class.
_HUMILITY = 0.7


class Unseen(NamedTuple):
    """The weight to expect of one more checked row of each kind, or the first.

    Attributes:
        found: A row of a class that the model gives it, `[K]`.
        missed: One that it does not, `[K]`.
        mistaken: One that it gives to a class wrongly, `[K]`.
        member: Any row of a class, `[K]`.
        right: Any row that it gets right.
        wrong: Any that it gets wrong.
        any: Any row at all.
    """

    found: np.ndarray
    missed: np.ndarray
    mistaken: np.ndarray
    member: np.ndarray
    right: float = 1.0
    wrong: float = 1.0
    any: float = 1.0


@dataclasses.dataclass(frozen=True)
class Design:
    """The chances follow from the model alone, so an audit can find them again.

    Attributes:
        population: The model's probabilities on the rows that are drawn from, `[m, K]`.
        count: How many are drawn.
    """

    population: np.ndarray
    count: float

    def chances(self, proba: np.ndarray) -> np.ndarray:
        """Of rows with these probabilities, to be in the sample."""
        return np.minimum(self._scale * self._priorities(proba), 1)

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """Row numbers, at even steps through the predicted classes; then shuffled."""
        proba = self.population
        order = np.lexsort((random.random(len(proba)), proba.argmax(1)))
        ends = self.chances(proba)[order].cumsum()
        points = random.random() + np.arange(round(ends[-1]))
        rows = np.searchsorted(ends, points).clip(max=len(ends) - 1)
        return random.permutation(order[rows])

    @functools.cached_property
    def unseen(self) -> Unseen:
        proba, is_best = self.population, _is_best(self.population)

        def expected(chance: np.ndarray) -> np.ndarray:
            mass = self._masses(chance.clip(0).T).T
            return self._weights @ mass / mass.sum(0)

        each = proba * is_best, proba * ~is_best, (1 - proba) * is_best, proba
        best = proba.max(1)
        overall = (float(expected(c)) for c in (best, 1 - best, np.ones_like(best)))
        return Unseen(*map(expected, each), *overall)  # type: ignore[arg-type]

    def unseen_below(self, k: int, cuts: np.ndarray) -> np.ndarray:
        """Likewise for a row of class `k` that is under each of these cuts."""
        ranked, expected = self._by_probability
        return expected[(np.searchsorted(ranked[:, k], cuts) - 1).clip(0), k]

    @functools.cached_property
    def _by_probability(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.population, 0)
        ranked = np.take_along_axis(self.population, order, 0)
        mass = np.take_along_axis(self._masses(self.population.T).T, order, 0)
        return ranked, (mass * self._weights[order]).cumsum(0) / mass.cumsum(0)

    def _masses(self, chance: np.ndarray) -> np.ndarray:
        """The rows that a sample is likeliest to lack are those that weigh most."""
        return (chance**_HUMILITY + 1e-12) * self._weights

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        return 1 / self.chances(self.population)

    @functools.cached_property
    def _scale(self) -> float:
        """No row is drawn twice, and the others make up for that."""
        ranked = np.sort(self._priorities(self.population))[::-1]
        scales = (self.count - np.arange(len(ranked))) / ranked[::-1].cumsum()[::-1]
        return float(scales[np.append((scales * ranked <= 1)[:-1], True).argmax()])

    def _priorities(self, proba: np.ndarray) -> np.ndarray:
        return _EVEN_SHARE + (1 - _EVEN_SHARE) * self._needs(proba) / self._mean_need

    @functools.cached_property
    def _mean_need(self) -> float:
        return float(self._needs(self.population).mean())

    @functools.cached_property
    def _rarities(self) -> np.ndarray:
        return self.population.mean(0).clip(_LEAST_SHARE) ** -3.0

    def _needs(self, proba: np.ndarray) -> np.ndarray:
        """Neyman's allocation for the recalls, with more care for small classes."""
        return np.sqrt(
            np.where(_is_best(proba), _NEED_OF_PREDICTED, proba) @ self._rarities
        )


def _is_best(proba: np.ndarray) -> np.ndarray:
    return proba.argmax(1)[:, None] == np.arange(proba.shape[1])
