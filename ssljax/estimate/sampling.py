"""Drawing rows to check."""

from typing import NamedTuple

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.keys import host_random
from ssljax._base.messages import Argument, Message
from ssljax.core.fitting import check_data
from ssljax.core.model import Model
from ssljax.core.rereading import read_by
from ssljax.core.rows import Rows, truly_labeled

# So much of a stratified sample is spread evenly, in case the model is wrong.
_EVEN_SHARE, _LEAST_SHARE = 0.3, 0.005


class Design(NamedTuple):
    """A sample that favors small predicted classes, and the rows that may be theirs.

    The chances follow from the model alone, so an audit can find them again.

    Attributes:
        population: The model's probabilities on the rows that it is drawn from.
        shares: Their mean, `[K]`.
        mean: That of those rows' needs.
        scale: What turns a row's priority into its chance.
    """

    population: np.ndarray
    shares: np.ndarray
    mean: float = 1.0
    scale: float = 1.0

    @classmethod
    def of(cls, population: np.ndarray, count: float) -> "Design":
        """For a sample of so many of these rows."""
        design = cls(population, population.mean(0).clip(_LEAST_SHARE))
        design = design._replace(mean=float(design._needs(population).mean()))
        priorities = design._priorities(population)
        # No row is drawn twice, and the others make up for that.
        ranked = np.sort(priorities)[::-1]
        scales = (count - np.arange(len(ranked))) / ranked[::-1].cumsum()[::-1]
        fits = np.append((scales * ranked <= 1)[:-1], True)
        return design._replace(scale=float(scales[fits.argmax()]))

    def chances(self, proba: np.ndarray) -> np.ndarray:
        """Of rows with these probabilities, to be in the sample."""
        return np.minimum(self.scale * self._priorities(proba), 1)

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """Row numbers, at even steps through the predicted classes; then shuffled."""
        proba = self.population
        order = np.lexsort((random.random(len(proba)), proba.argmax(1)))
        ends = self.chances(proba)[order].cumsum()
        points = random.random() + np.arange(round(ends[-1]))
        rows = np.searchsorted(ends, points).clip(max=len(ends) - 1)
        return random.permutation(order[rows])

    def _needs(self, proba: np.ndarray) -> np.ndarray:
        """Neyman's allocation, for the sum of the variances of the classes' recalls."""
        is_best = proba.argmax(1)[:, None] == np.arange(proba.shape[1])
        return np.sqrt(np.where(is_best, 0.1, proba) @ self.shares**-2.0)

    def _priorities(self, proba: np.ndarray) -> np.ndarray:
        return _EVEN_SHARE + (1 - _EVEN_SHARE) * self._needs(proba) / self.mean


def rows_to_check(
    data: Rows,
    count: int,
    *,
    stratify: Model | None = None,
    key: jax.Array | None = None,
) -> np.ndarray:
    """Draw unlabeled rows at random, to be labeled for `audit` and never trained on.

    With two domains, they are from the target.

    Args:
        data: The rows.
        count: How many. Unless stratified, a larger count under one key only adds rows.
        stratify: A model of this data. The sample then has more rows of its small
            classes, and of rows that may be theirs. Tell `audit` so.
        key: For the draw.

    Returns:
        `count` different row numbers, in the order of their draw.

    Examples:
        >>> data = Data.from_labels([[0], [1], [8], [9]], ["low", None, None, "high"])
        >>> sorted(rows_to_check(data, 2).tolist())
        [1, 2]
    """
    rows, count = open_rows(data, count)
    if stratify is None:
        return host_random(key).permutation(rows)[:count]
    if not isinstance(stratify, Model):
        raise TypeError(f"stratify must be a fitted model, got {stratify!r:.60}.")
    proba = np.asarray(stratify.predict_proba(read_by(stratify.input_encoder, data).x))
    return rows[Design.of(proba[rows].astype(float), count).draw(host_random(key))]


def open_rows(data: Rows, count: int) -> tuple[np.ndarray, int]:
    """The rows that a label may be asked for, if there are as many as `count`."""
    rows = unlabeled_rows(data)
    return rows, check_count(count, len(rows))


def unlabeled_rows(data: Rows) -> np.ndarray:
    """Their numbers. With two domains, only the target's."""
    check_data(data)
    if data.layout is not None or checks.is_traced(data):
        raise TypeError(
            "Rows are chosen on the host. Pass data unsharded, outside jit."
        )
    is_open = ~np.asarray(truly_labeled(data)) & (np.asarray(data.weight) > 0)
    if data.is_target is not None and np.any(data.is_target):
        is_open &= np.asarray(data.is_target)
    return np.flatnonzero(is_open)


def check_count(count: int, available: int) -> int:
    """Refuse to choose more rows than there are."""
    if checks.integer("count", count, at_least=1) > available:
        raise ValueError(
            Message(
                Argument("count"),
                f" is {count:,}, but only {available:,} rows are left to label.",
            )
        )
    return int(count)
