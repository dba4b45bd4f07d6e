"""The arguments of the estimates: in float64 on the host, unless any is traced."""

from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.messages import Argument, Message
from ssljax._base.types import Array, ArrayLike, Flag
from ssljax._runtime.callbacks import on_host


class Arguments:
    """Converts and checks one argument after another.

    Attributes:
        xp: NumPy or `jax.numpy`.
        valid: Whether the traced ones passed.
    """

    def __init__(self, *all_arguments: object) -> None:
        self.xp: ModuleType = jnp if checks.is_traced(all_arguments) else np
        self.valid: Flag = True

    def checked_rows(self, proba: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        """The probabilities, `[n, K]`, and the true positions, `[n]`."""
        proba = self.probabilities("proba", proba)
        y = jnp.asarray(y) if checks.is_traced(y) else np.asarray(y)
        if y.dtype == object:  # As in a column that once had gaps.
            y = np.asarray(y.tolist())
        remedy = (
            f"Pass each label's position among the {proba.shape[1]} columns of proba, "
            "from 0, for labeled rows only. ssljax.audit takes the labels themselves."
        )
        if y.dtype.kind not in "biuf":
            raise TypeError(f"y must hold whole numbers, got {y.dtype}. {remedy}")
        if y.shape != proba.shape[:1]:
            raise ValueError(
                f"y has shape {y.shape}, but proba has {len(proba)} rows. {remedy}"
            )
        is_position = (y >= 0) & (y < proba.shape[1]) & (y % 1 == 0)
        self._require(is_position.all(), f"y holds other values. {remedy}")
        return proba, self.xp.asarray(y.astype(np.int32))

    def probabilities(
        self, name: str, value: ArrayLike, classes: int | None = None
    ) -> Array:
        """At least one row, `[n, classes]`."""
        proba = _reals(name, value)
        if (
            proba.ndim != 2
            or proba.shape[1] < 2
            or classes not in (None, proba.shape[1])
        ):
            raise ValueError(
                f"{name} has shape {proba.shape}, but needs one column for each of "
                f"{classes or 'two or more'} classes. Pass the result of predict_proba."
            )
        if not len(proba):
            raise ValueError(f"{name} has no rows. It needs at least one.")
        self.valid &= checks.enforce([checks.finite(name, proba)])
        self._require(
            (proba >= 0).all() & checks.sums_to_one(proba).all(),
            f"Each row of {name} must be nonnegative and sum to 1. Pass probabilities, "
            "not scores or their logarithms. Divide a rounded row by its sum.",
        )
        return self.xp.asarray(proba)

    def level(self, name: str, value: ArrayLike) -> Array:
        """One number strictly between 0 and 1."""
        level = _reals(name, value)
        if level.ndim:
            raise ValueError(f"{name} must be one number. For several, use jax.vmap.")
        self._require(
            (level > 0) & (level < 1),
            Message(
                Argument(name), " must be strictly between 0 and 1. Write 90% as 0.9."
            ),
        )
        return self.xp.asarray(level)

    def weights(self, name: str, value: ArrayLike | None, num_rows: int) -> Array:
        """One for each row; 1 if `None`."""
        weight = np.ones(num_rows) if value is None else _reals(name, value)
        if weight.shape != (num_rows,):
            raise ValueError(f"{name} has shape {weight.shape}, not ({num_rows},).")
        remedy = "Pass density ratios, not their logarithms."
        self.valid &= checks.enforce(
            [checks.finite(name, weight), checks.nonnegative(name, weight, remedy)]
        )
        return self.xp.asarray(weight)

    def or_nan(self, value: ArrayLike) -> Array:
        """The value, if all arguments passed."""
        return self.xp.where(self.valid, value, np.nan)[()]

    def _require(self, met: Flag, message: str) -> None:
        self.valid &= checks.enforce([Requirement(met, message)])


def with_scipy(
    function: Callable[..., ArrayLike],
    shape: tuple[int, ...],
    *scalars: Array | np.number | float,
) -> Array:
    """Call a function of floats that JAX lacks, such as a quantile of the beta."""
    if not checks.is_traced(scalars):
        return np.asarray(function(*map(float, scalars)))[()]
    dtype = checks.float_dtype()
    return on_host(
        lambda *values: np.asarray(function(*map(float, values)), dtype),
        jax.ShapeDtypeStruct(shape, dtype),
        *scalars,
    )


def _reals(name: str, value: ArrayLike) -> Array:
    """Rounding to float32 would move a threshold across the rows that tie with it."""
    converted = checks.floats(name, value)
    if checks.is_traced(value):
        return converted
    return np.where(np.isnan(np.asarray(converted)), np.nan, np.asarray(value, float))
