"""The linear support vector machine."""

import functools
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax._runtime.derivatives import lane_by_lane
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.rows import Rows
from ssljax.supervised.linear import (
    LinearModel,
    free_columns,
    linear_model,
    margin_sharpness,
)
from ssljax.supervised.svm_coordinate import coordinate_descent
from ssljax.supervised.svm_interior import interior_point
from ssljax.supervised.svm_multipliers import multipliers

# Up to this many columns, the interior-point method is about as fast as the other.
_FEW_COLUMNS = 100
# Past this order, its linear systems are too slow to fall back on, or to allow at all.
_FALLBACK_ORDER = 1024
_LARGEST_ORDER = 8192


@pytree
class LinearSVM(Learner):
    r"""The soft-margin linear SVM, one class against the rest, with a free intercept.

    For each class, with scores :math:`h_i = w \cdot x_i + b`, targets :math:`t_i` and
    weights :math:`\beta_i`, it minimizes

    .. math::
        \lambda \|w\|^2 + \sum_i \beta_i \left[
            t_i \max(0, 1 - h_i) + (1 - t_i) \max(0, 1 + h_i) \right].

    Integer weights equal repeated rows, so scaling all weights changes how much the
    penalty counts. `history["objective"]` sums this over the classes (two classes are
    one problem), and `history["gap"]` is the worst class's relative duality gap.

    Attributes:
        l2: :math:`\lambda`. scikit-learn's `C` is `1 / (2 * l2)`.
        solver: `"interior_point"` is indifferent to the scale of the features, and
            takes time quadratic in their number. `"coordinate_descent"` costs the
            nonzeros of the labeled rows per epoch, and is slow on badly scaled data.
            `"auto"` takes the first up to 100 columns. Otherwise it takes the second,
            and if that does not converge, the first where it is affordable.
            `"multipliers"` only takes products with `x`, and serves sharded data.
        max_steps: The most Newton steps, or rounds of the other solvers.
        tol: Stop when the objective is estimated to be within this share of its least.
        progress: Show a progress bar.

    Examples:
        >>> data = Data.from_labels([[0], [1], [9], [10]], [-1, -1, 1, 1])
        >>> model = LinearSVM().fit(data).model
        >>> model.predict([[4.9], [5.1]]).tolist()
        [-1, 1]

    References:
        Cortes and Vapnik (1995), Support-vector networks. Hsieh, Chang, Lin, Keerthi
        and Sundararajan (2008), A dual coordinate descent method for large-scale linear
        SVM. Ferris and Munson (2002), Interior-point methods for massive support vector
        machines.
    """

    l2: Real = settings.real(0.5, above=0)
    _: KW_ONLY
    solver: str = settings.choice(
        "auto", "interior_point", "coordinate_descent", "multipliers"
    )
    max_steps: int = settings.integer(100)
    tol: Real = settings.real(1e-3, at_least=0)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            can_shard=self.solver in ("auto", "multipliers"),
            may_pad=True,
            may_narrow=True,
            passes=30,
        )

    def train(self, data: Rows, key: jax.Array) -> Fit[LinearModel]:
        targets = free_columns(data.targets).T
        weight = jnp.where(data.labeled, data.weight, 0) / (2 * self.l2)
        costs = weight[:, None] * jnp.stack([targets, 1 - targets], 2).clip(0)
        # A class with rows on one side only is solved by its intercept.
        has_positive, has_negative = (costs > 0).any(1).T
        costs *= (has_positive & has_negative)[:, None, None]
        if self.solver == "multipliers" or data.layout is not None:
            fits = multipliers(data.x, costs, **self._options)
        else:
            fits = lane_by_lane(LinearSVM._solve)(self, data.x, costs, key)
        model = linear_model(
            fits.model[:, :-1].T,
            fits.model[:, -1] + has_positive - has_negative,
            data,
            sharpness=margin_sharpness(len(data.classes)),
        )
        history = {
            "objective": 2 * self.l2 * fits.history["objective"].sum(0),
            "gap": fits.history["gap"].max(0),
        }
        loop = Fit.without_targets(
            None, fits.status.max(), fits.num_steps.max(), history
        )
        return supervised_fit(model, data, loop)

    @property
    def _options(self) -> dict[str, Any]:
        title = "LinearSVM" if self.progress else None
        return {"max_steps": self.max_steps, "tol": self.tol, "progress": title}

    def _solve(self, x: Matrix, costs: jax.Array, key: jax.Array) -> Fit[jax.Array]:
        """One lane per class, whose model is the weights and then the intercept."""
        if isinstance(x, SparseMatrix):
            return self._solve_centered(x, costs, key)
        # The intercept is free, so centering changes nothing but the conditioning.
        row_cost = costs.sum(2).max(0)
        mean = safe_divide(row_cost, row_cost.sum()) @ x
        centered = jnp.where(row_cost[:, None] > 0, x - mean, 0)
        fits = self._solve_centered(centered, costs, key)
        return fits.replace(model=fits.model.at[:, -1].add(-fits.model[:, :-1] @ mean))

    def _solve_centered(
        self, x: Matrix, costs: jax.Array, key: jax.Array
    ) -> Fit[jax.Array]:
        options = self._options
        order = x.shape[1] if isinstance(x, SparseMatrix) else min(x.shape)

        def newton(costs: jax.Array) -> Fit[jax.Array]:
            if order == x.shape[1] or x.shape[1] <= _FEW_COLUMNS:
                return interior_point(x, costs, **options)
            # The weights lie in the span of the rows, which has fewer dimensions.
            basis, coordinates = jnp.linalg.qr(jnp.asarray(x).T)
            fits = interior_point(coordinates.T, costs, **options)
            weights, intercept = fits.model[:, :-1], fits.model[:, -1:]
            return fits.replace(model=jnp.hstack([weights @ basis.T, intercept]))

        if self.solver == "interior_point" and order > _LARGEST_ORDER:
            raise ValueError(
                f'solver="interior_point" would solve systems of order {order}, past '
                f'its limit of {_LARGEST_ORDER}. Use solver="auto" for x of this shape.'
            )
        is_narrow = self.solver == "auto" and x.shape[1] <= _FEW_COLUMNS
        if self.solver == "interior_point" or is_narrow:
            return newton(costs)
        fits = coordinate_descent(x, costs, key, **options)
        if self.solver == "auto" and order <= _FALLBACK_ORDER:
            stalled = fits.status == Status.MAX_STEPS
            return jax.lax.cond(
                stalled.any(),
                interruptible(
                    lambda: jax.vmap(_better)(
                        fits, newton(costs * stalled[:, None, None])
                    )
                ),
                lambda: fits,
            )
        return fits


def _better(first: Fit[jax.Array], second: Fit[jax.Array]) -> Fit[jax.Array]:
    """`second` if `first` did not converge and `second` has the lower objective."""
    is_lower = second.history["objective"][-1] <= first.history["objective"][-1]
    replace = (first.status == Status.MAX_STEPS) & is_lower & ~has_failed(second.status)
    return jax.tree.map(functools.partial(jnp.where, replace), second, first)
