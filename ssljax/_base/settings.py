"""Fields that declare a learner's settings together with their valid range."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias, cast

import jax
import numpy as np
from jax.tree_util import Partial

from ssljax._base import checks, frames
from ssljax._base.checks import Requirement
from ssljax._base.pytree import Lanes
from ssljax._base.types import Array, Label, PyTree

Real = float | jax.Array
"""The type of a real-valued setting: a pytree leaf, so it may be traced."""

Rate = Real | Callable[[jax.Array], jax.typing.ArrayLike]
"""The type of a learning rate: a number, or an optax schedule."""

Proportions: TypeAlias = (
    Literal["auto", "labeled"] | Mapping[Label, Real] | Sequence[float] | Array | None
)
"""The type of a setting that `proportions` declares."""

# Like `dataclasses.field`, each declaration stands where its value's type is expected.


def setting(
    default: object,
    convert: Callable[[str, object], object],
    *,
    require: Callable[[str, Array], Requirement] | None = None,
    is_static: bool = False,
    ndim: int = 0,
) -> Any:
    """Declare a setting. `None` is a valid value only where it is the default.

    Args:
        default: The default value.
        convert: Maps `(name, value)` to the stored value, or raises.
        require: Maps `(name, numeric value)` to a condition on it.
        is_static: Whether the value fixes a shape or a code path.
        ndim: The rank of the value, apart from any axis that `grid` adds.
    """
    metadata = {
        "convert": convert,
        "require": require,
        "static": is_static,
        "ndim": ndim,
    }
    return dataclasses.field(default=default, metadata=metadata)


def real(
    default: float | None,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
    or_schedule: bool = False,
    or_auto: bool = False,
) -> Any:
    """Declare a finite real setting. Changing its value recompiles nothing.

    With `or_schedule` it may instead be a function of the step, and with `or_auto` the
    word `"auto"`; both are static.
    """
    limits = [
        (holds, limit, f"{words} {limit:g}")
        for holds, limit, words in [
            (operator.gt, above, "above"),
            (operator.ge, at_least, "at least"),
            (operator.lt, below, "below"),
            (operator.le, at_most, "at most"),
        ]
        if limit is not None
    ]
    wanted = " and ".join(["finite", *(words for _, _, words in limits)])

    def convert(name: str, value: object) -> Partial | Array | float | str:
        if or_auto and isinstance(value, str) and value == "auto":
            return value
        if callable(value):
            if or_schedule:
                return value if isinstance(value, Partial) else Partial(value)
            raise TypeError(
                f"{name} is a function, but this setting takes no schedule. Pass one "
                "real number."
            )
        if value is None or isinstance(value, str):
            raise TypeError(f"{name} must be a real number, got {value!r}.")
        array = checks.floats(name, value)
        if array.ndim or checks.is_traced(array):
            return array
        return float(cast(float, value))  # At its own precision, as the user gave it.

    def require(name: str, value: Array) -> Requirement:
        within = [holds(value, limit) for holds, limit, _ in limits]
        met = functools.reduce(operator.and_, within, checks.is_finite(value))
        got = "" if checks.is_traced(value) else f", got {value}"
        return Requirement(met.all(), f"{name} must be {wanted}{got}.")

    return setting(default, convert, require=require)


def integer(default: int | None, *, at_least: int = 1) -> Any:
    """Declare a static integer setting."""
    convert = functools.partial(checks.integer, at_least=at_least)
    return setting(default, convert, is_static=True)


def choice(default: object, *others: object) -> Any:
    """Declare a static setting that takes one of a few values."""
    options = (default, *others)

    def convert(name: str, value: object) -> object:
        if getattr(value, "ndim", 0) or value not in options:
            raise ValueError(f"{name} must be one of {options}, got {value!r}.")
        return options[options.index(value)]

    return setting(default, convert, is_static=True)


def flag(default: bool) -> Any:
    """Declare a static boolean setting."""
    return choice(default, not default)


def proportions(default: str | None) -> Any:
    """Declare class proportions: `None`, `"labeled"`, or shares that sum to 1.

    `"auto"` is valid only where it is the default.
    Shares that come with names, in a dict or a pandas series, are kept as a dict.
    """
    words = ("auto", "labeled") if default == "auto" else ("labeled",)

    def convert(name: str, value: object) -> object:
        if value is None or (isinstance(value, str) and value in words):
            return value
        if isinstance(value, Mapping) or frames.has_named_index(value):
            return {key: checks.floats(name, share) for key, share in value.items()}
        if isinstance(value, str) or not checks.floats(name, value).ndim:
            quoted = ", ".join(f'"{word}"' for word in words)
            raise ValueError(
                f"{name} must be None, {quoted}, a dict from class to share, or the "
                f"shares in the order of data.classes; got {value!r}."
            )
        return checks.floats(name, value)

    def require(name: str, value: Array) -> Requirement:
        return Requirement(
            (value >= 0).all() & checks.sums_to_one(value).all(),
            f"{name} must be nonnegative and sum to 1. Divide counts by their total.",
        )

    return setting(default, convert, require=require, ndim=1)


def is_zero(value: Real) -> bool:
    """Whether a real setting is known to be 0: a traced one is not."""
    return not checks.is_traced(value) and not np.any(np.asarray(value))


def stacked(value: Array | dict[Label, Real]) -> Array:
    """The values of a dict along a last axis. Anything else is returned as it is."""
    if not isinstance(value, dict):
        return value
    return checks.namespace(*value.values()).stack(list(value.values()), -1)


class Settings(Lanes):
    """Base of the `pytree` classes whose fields are declared by this module."""

    def __post_init__(self) -> None:
        for field, value in self._fields():
            convert = field.metadata.get("convert")
            if convert and not (value is None and field.default is None):
                object.__setattr__(self, field.name, convert(field.name, value))
        checks.enforce(
            field.metadata["require"](
                field.name, value if checks.is_traced(value) else np.asarray(value)
            )
            for field, value in self._numeric_fields()
        )

    def setting_requirements(self) -> Iterator[Requirement]:
        """The ranges of one lane's settings, nested ones included, for traced code."""
        for field, value in self._numeric_fields():
            if value.ndim != field.metadata["ndim"]:
                raise ValueError(
                    f"{field.name} has shape {value.shape}, but one fit takes one "
                    "setting. Use ssljax.grid with ssljax.sweep, or jax.vmap, to fit "
                    "several."
                )
            yield field.metadata["require"](field.name, value)
        for nested in self._nested():
            yield from nested.setting_requirements()

    def is_open(self, name: str) -> bool:
        """Whether a setting whose default is `None` or a word still has it."""
        field, value = next(pair for pair in self._fields() if pair[0].name == name)
        return isinstance(value, str | None) and value == field.default

    def unset_reals(self) -> Iterator[tuple[str, int]]:
        """The name and rank of each setting that could hold an array, and does not."""
        for field, value in self._fields():
            is_unset = isinstance(value, str | Partial | dict | None)
            if field.metadata.get("require") and is_unset:
                yield field.name, field.metadata["ndim"]

    def _fields(self) -> Iterator[tuple[dataclasses.Field, PyTree]]:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            yield field, getattr(self, field.name)

    def _numeric_fields(self) -> Iterator[tuple[dataclasses.Field, Array]]:
        for field, value in self._fields():
            is_number = not isinstance(value, str | Partial | None)
            if field.metadata.get("require") and is_number:
                yield field, stacked(value)

    def _nested(self) -> list["Settings"]:
        """The settings objects that this one holds directly, alone or in tuples."""
        leaves = jax.tree.leaves(
            [value for _, value in self._fields()],
            is_leaf=lambda node: isinstance(node, Settings),
        )
        return [leaf for leaf in leaves if isinstance(leaf, Settings)]

    def _default_of(self, field: dataclasses.Field) -> object:
        return field.default

    def __repr__(self) -> str:
        changed = [
            f"{field.name}={value!r}"
            for field, value in self._fields()
            for usual in [self._default_of(field)]
            if field.repr and (type(value) is not type(usual) or value != usual)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"
