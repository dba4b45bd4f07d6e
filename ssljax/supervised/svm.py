"""The linear support vector machine."""

import functools
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._linalg.matrix import Matrix, to_dense
from ssljax._linalg.sparse import SparseMatrix
from ssljax._runtime import backends
from ssljax._runtime.derivatives import lane_by_lane
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities, usual_steps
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
from ssljax.supervised.svm_problem import HingeProblem, uncentered

_NEAR_MARGIN = 1.01
# Up to this many columns, the interior-point method is cheap, and safe at any l2.
_FEW_COLUMNS = 100
# Past this order, its linear systems are too slow to fall back on, or to allow at all.
_FALLBACK_ORDER = 1024
_LARGEST_ORDER = 8192


@pytree
class LinearSVM(Learner[LinearModel]):
    r"""The soft-margin linear SVM, one class against the rest, with a free intercept.

    For each class, with scores :math:`h_i = w \cdot x_i + b`, targets :math:`t_i` and
    weights :math:`\beta_i`, it minimizes

    .. math::
        \lambda \|w\|^2 + \sum_i \beta_i \left[
            t_i \max(0, 1 - h_i) + (1 - t_i) \max(0, 1 + h_i) \right].

    Integer weights equal repeated rows, so scaling all weights changes how much the
    penalty counts. `history["objective"]` sums this over the classes (two classes are
    one problem), and `history["gap"]` is the worst class's relative duality gap.

    This is the problem of scikit-learn's `SVC(kernel="linear")`; `LinearSVC` also
    penalizes the intercept. On wide data with large values, such as raw word counts,
    the fit can end as `MAX_STEPS`: normalize the rows, or raise `l2`. The interior
    point solver refuses a system of order past 8,192, which is the number of columns,
    or of dense rows if they are fewer.

    Attributes:
        l2: :math:`\lambda`. scikit-learn's `C` is `1 / (2 * l2)`.
        solver: `"interior_point"` is indifferent to the scale of the features, and
            takes time quadratic in their number. `"coordinate_descent"` costs the
            nonzeros of the labeled rows per epoch, and is slow on badly scaled data.
            `"auto"` takes the first up to 100 columns. Otherwise it takes the second,
            and if that does not converge, the first where it is affordable.
            `"multipliers"` only takes products with `x`, and serves sharded data.
            On a GPU or a TPU, `"auto"` takes the first where it is affordable, and
            otherwise this one.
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
            passes=usual_steps(self.max_steps),
        )

    def train(self, data: Rows, key: jax.Array) -> Fit[LinearModel]:
        targets = free_columns(data.targets).T
        weight = jnp.where(data.labeled, data.weight, 0) / (2 * self.l2)
        costs = weight[:, None] * jnp.stack([targets, 1 - targets], 2).clip(0)
        # A class with rows on one side only is solved by its intercept.
        has_positive, has_negative = (costs > 0).any(1).T
        costs *= (has_positive & has_negative)[:, None, None]
        title = "LinearSVM" if self.progress else None
        problem = HingeProblem(data.x, costs, self.tol, self.max_steps, title)
        if data.layout is not None or self._solver_for(data.x) == "multipliers":
            fits = multipliers(problem)
        else:
            fits = lane_by_lane(self._solve)(problem, key)
        model = linear_model(
            fits.model[:, :-1].T,
            fits.model[:, -1] + has_positive - has_negative,
            data,
            sharpness=margin_sharpness(len(data.classes)),
        )
        # The weights are a sum of the rows that reach the margin.
        margins = (model.scores(data.x) * data.targets).sum(1)
        support = data.replace(weight=data.weight * (margins < _NEAR_MARGIN))
        model = model.replace(has_lone_label=support.has_lone_label)
        history = {
            "objective": 2 * self.l2 * fits.history["objective"].sum(0),
            "gap": fits.history["gap"].max(0),
        }
        loop = Fit.without_targets(
            None, fits.status.max(), fits.num_steps.max(), history
        )
        return supervised_fit(model, data, loop)

    def _solver_for(self, x: Matrix) -> str:
        """The one to try first."""
        if self.solver != "auto":
            return self.solver
        if backends.is_wide():
            is_affordable = _newton_order(x) <= _FALLBACK_ORDER
            return "interior_point" if is_affordable else "multipliers"
        return "interior_point" if x.shape[1] <= _FEW_COLUMNS else "coordinate_descent"

    def _solve(self, problem: HingeProblem, key: jax.Array) -> Fit[jax.Array]:
        if isinstance(problem.x, SparseMatrix):
            return self._solve_as_given(problem, key)
        # The intercept is free, so centering changes nothing but the conditioning.
        mean = problem.column_means(problem.x)
        centered = jnp.where(problem.row_cost[:, None] > 0, problem.x - mean, 0)
        return uncentered(self._solve_as_given(problem.replace(x=centered), key), mean)

    def _solve_as_given(self, problem: HingeProblem, key: jax.Array) -> Fit[jax.Array]:
        order = _newton_order(problem.x)
        if self.solver == "interior_point" and order > _LARGEST_ORDER:
            raise ValueError(
                f'solver="interior_point" would solve systems of order {order}, past '
                f'its limit of {_LARGEST_ORDER}. Use solver="auto" for x of this shape.'
            )
        if self._solver_for(problem.x) == "interior_point":
            return _newton(problem)
        fits = coordinate_descent(problem, key)
        if self.solver != "auto" or order > _FALLBACK_ORDER:
            return fits
        stalled = fits.status == Status.MAX_STEPS

        @interruptible
        def fall_back() -> Fit[jax.Array]:
            rest = problem.replace(costs=problem.costs * stalled[:, None, None])
            return jax.vmap(_better)(fits, _newton(rest))

        return jax.lax.cond(stalled.any(), fall_back, lambda: fits)


def _newton_order(x: Matrix) -> int:
    """The order of the systems that `_newton` solves."""
    if isinstance(x, SparseMatrix) or x.shape[1] <= _FEW_COLUMNS:
        return x.shape[1]
    return min(x.shape)


def _newton(problem: HingeProblem) -> Fit[jax.Array]:
    """The interior-point method, in as few dimensions as it can."""
    if _newton_order(problem.x) == problem.x.shape[1]:
        return interior_point(problem)
    # The weights lie in the span of the rows, which has fewer dimensions.
    basis, coordinates = jnp.linalg.qr(to_dense(problem.x).T)
    fits = interior_point(problem.replace(x=coordinates.T))
    weights, intercept = fits.model[:, :-1], fits.model[:, -1:]
    return fits.replace(model=jnp.hstack([weights @ basis.T, intercept]))


def _better(first: Fit[jax.Array], second: Fit[jax.Array]) -> Fit[jax.Array]:
    """`second` if `first` did not converge and `second` has the lower objective."""
    is_lower = second.history["objective"][-1] <= first.history["objective"][-1]
    replace = (first.status == Status.MAX_STEPS) & is_lower & ~has_failed(second.status)
    return jax.tree.map(functools.partial(jnp.where, replace), second, first)
