"""The variant of structural correspondence learning that copies weights."""

import dataclasses
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import settings, stored
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._base.types import Label
from ssljax._linalg import narrowing
from ssljax._linalg.matrix import Matrix
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.names import check_readable, column_names
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import hold_proportions, labeled_proportions
from ssljax.shift import columns
from ssljax.shift.domains import Domains, ShiftLearner, source_labels_only
from ssljax.supervised.linear import LinearModel
from ssljax.supervised.logistic import LogisticRegression
from ssljax.supervised.online import Perceptron

# Scores are scaled to this spread when the intercept is set, so that soft shares are
# nearly the shares of the predictions.
_HARD_SPREAD = 50.0


@pytree
class AdaptedSCLModel(LinearModel):
    """A linear model over the pivots and the features that predict them.

    Attributes:
        pivot_columns: The pivots, best first; -1 where too few features qualified.
        heir_columns: The features that share each pivot's weight, `[pivots, heirs]`.
    """

    stored_as = "adapted_scl"

    pivot_columns: jax.Array = stored.integers("pivots", at_least=-1, below="d")
    heir_columns: jax.Array = stored.integers("pivots heirs", at_least=-1, below="d")

    def correspondences(
        self, names: Iterable[Label] | None = None
    ) -> dict[Label, list[Label]]:
        """For each pivot, the features that inherit its weight: by name or number."""
        check_readable(self)
        names = column_names("names", names, sum(self.schema.columns))
        pairs = zip(
            self.pivot_columns.tolist(), self.heir_columns.tolist(), strict=True
        )
        return {
            names[pivot]: [names[heir] for heir in heirs if heir >= 0]
            for pivot, heirs in pairs
            if pivot >= 0
        }

    def widened(self, columns: np.ndarray, width: int) -> Self:
        return (
            super()
            .widened(columns, width)
            .replace(
                pivot_columns=narrowing.old_numbers(self.pivot_columns, columns),
                heir_columns=narrowing.old_numbers(self.heir_columns, columns),
            )
        )


@pytree
class AdaptedSCL(ShiftLearner[AdaptedSCLModel]):
    """Pass a perceptron's largest weights on to the target features that go with them.

    1. Keep the features that occur in both domains: for steps 2 and 3, and with
       `shared_only`, as Søgaard does, for the rest too.
    2. Fit an averaged perceptron on the labeled rows.
    3. Take the features of largest weight as pivots.
    4. On the target, predict each pivot's presence by logistic regression.
    5. Keep the pivots' weights, and divide a copy of each among its best predictors.

    The intercept then gives the target the class proportions of the source. All other
    weights are dropped, so this often loses to a plain source model: prefer `SCL`.

    Attributes:
        num_pivots: How many pivots to choose; at most half of the features.
        heirs: The most features that share a pivot's weight.
        l2: The penalty of the pivots' predictors, as in `LogisticRegression`.
        shared_only: Only features that occur in both domains can be heirs.

    Examples:
        >>> names = ["good", "bad", "gripping", "dull", "sturdy", "leaky"]
        >>> books = [[1, 0, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0]] * 5
        >>> kettles = [[1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, 1]] * 5
        >>> data = Data.from_domains(source=books, labels=[1, 0] * 5, target=kettles)
        >>> AdaptedSCL().fit(data).model.correspondences(names)["good"]
        ['sturdy']

    References:
        Søgaard, Semi-supervised learning in natural language processing (a course).
    """

    _: KW_ONLY
    num_pivots: int = settings.integer(100)
    heirs: int = settings.integer(10)
    l2: Real = settings.real(0.5, above=0)
    shared_only: bool = settings.flag(False)

    def baseline(self) -> Learner:
        return Perceptron()

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        yield Requirement(
            _shared(Domains.of(data)).any(),
            "AdaptedSCL finds no pivot: no feature is positive in both domains, so "
            "they do not overlap. Use counts or presences from one vocabulary.",
        )

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            may_pad=True,
            may_narrow=True,
            passes=5 * self.num_pivots,
        )

    def train(self, data: Rows, key: jax.Array) -> Fit[AdaptedSCLModel]:
        domains, size = Domains.of(data), data.x.shape[1]
        # A wrapper that labels every row can leave no target but the source itself.
        target = jnp.where(domains.target.any(), domains.target, domains.source)
        domains = dataclasses.replace(domains, target=target)
        shared, source = _shared(domains), source_labels_only(data)
        first = Perceptron().train(
            data.replace(x=columns.keep_columns(data.x, shared)), key
        )
        weights = first.model.weights
        strength = jnp.ptp(weights, axis=1)
        pivots = columns.best_columns(
            jnp.where(strength > 0, strength, -jnp.inf),
            min(self.num_pivots, max(1, size // 2)),
        )
        is_pivot = columns.as_mask(pivots, size)
        rest = columns.keep_columns(
            data.x, ~is_pivot & (shared | (not self.shared_only))
        )
        heirs, shares, failed = jax.lax.map(
            interruptible(lambda pivot: self._heirs(domains, rest, pivot, key)), pivots
        )
        inherited = shares[:, :, None] * weights[pivots][:, None]
        weights = (weights * is_pivot[:, None]).at[heirs].add(inherited)

        scores = data.x @ weights
        share = domains.shares[1]
        spread = jnp.sqrt((share @ jnp.square(scores - share @ scores)).mean())
        scale = _HARD_SPREAD / jnp.where(spread > 0, spread, 1)
        held = hold_proportions(scale * scores, share, labeled_proportions(source))
        model = AdaptedSCLModel(
            weights=weights,
            intercept=held.offsets / scale,
            sharpness=first.model.sharpness,
            seen=first.model.seen,
            pivot_columns=pivots,
            heir_columns=heirs,
            schema=data.schema,
        )
        status = jnp.where(failed.any(), Status.NONFINITE, first.status)
        return supervised_fit(model, data, first.replace(status=status))

    def _heirs(
        self, domains: Domains, rest: Matrix, pivot: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """A pivot's heirs, their shares of its weight, and whether the fit failed."""
        size, dtype = rest.shape[1], rest.dtype
        present = domains.x @ jax.nn.one_hot(pivot, size, dtype=dtype) > 0
        targets = jnp.stack([~present, present], 1).astype(dtype)
        varies = (domains.target @ targets > 0).all()
        # A constant pivot has no best predictor; even odds end its fit at once.
        rows = Rows(rest, jnp.where(varies, targets, 0.5), domains.target, (0, 1))
        fit = LogisticRegression(self.l2, tol=1e-3).train(rows, key)
        slopes = jnp.where(varies, fit.model.weights[:, 1], 0)
        heirs = columns.best_columns(
            jnp.where(slopes > 0, slopes, -jnp.inf), min(self.heirs, size)
        )
        slopes = jnp.where(heirs >= 0, slopes[heirs], 0)
        return heirs, safe_divide(slopes, slopes.sum()), has_failed(fit.status)


def _shared(domains: Domains) -> jax.Array:
    counts = columns.rows_with_feature(domains.x, domains.source, domains.target)
    return (counts > 0).all(0)
