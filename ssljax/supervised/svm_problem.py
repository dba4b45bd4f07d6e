"""The problem that each of the linear SVM's solvers is given."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import Record, pytree, static
from ssljax._base.settings import Real
from ssljax._linalg.matrix import Matrix
from ssljax.core.fit import Fit
from ssljax.core.loop import S, Step, iterate


@pytree
class HingeProblem(Record):
    """For each of `C` classes, half of `|w|^2` plus the rows' hinge losses.

    A solver returns a `Fit` whose model is the weights and then the intercept,
    `[C, d + 1]`, and whose history has each class's `"objective"` and `"gap"`.

    Attributes:
        x: Features, `[n, d]`.
        costs: Each row's cost as a positive and as a negative, `[C, n, 2]`.
        tol: The relative duality gap at which to stop.
        max_steps: The step limit.
        progress: The title of a progress bar, or `None`.
    """

    x: Matrix
    costs: jax.Array
    tol: Real
    max_steps: int = static()
    progress: str | None = static()

    @property
    def row_cost(self) -> jax.Array:
        """The most that each row costs any class, `[n]`; 0 if it does not count."""
        return self.costs.sum(2).max(0)

    def column_means(self, x: Matrix) -> jax.Array:
        """Of a matrix with the same rows, weighted by `row_cost`."""
        row_cost = self.row_cost
        return safe_divide(row_cost, row_cost.sum()) @ x

    def iterate(
        self, step: Callable[[S, jax.Array], Step[S]], start: Step[S]
    ) -> Fit[S]:
        """A solver's loop."""
        return iterate(step, start, max_steps=self.max_steps, progress=self.progress)


def metrics_at_zero(cost: jax.Array) -> dict[str, jax.Array]:
    """Where one class's history starts, given its costs, `[n, 2]`."""
    return {"objective": cost.sum(), "gap": jnp.ones((), cost.dtype)}


def uncentered(fit: Fit[jax.Array], mean: jax.Array) -> Fit[jax.Array]:
    """Turn a solution for `x - mean` into the one for `x`."""
    return fit.replace(model=fit.model.at[:, -1].add(-fit.model[:, :-1] @ mean))
