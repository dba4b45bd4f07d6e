"""How a class declares what a file may hold for it.

The class names its kind in `stored_as`, and files hold its dataclass fields, but for
any in `not_stored`. Each is checked against its annotation, and an array against the
axes that it declares. What involves several fields goes in a method `check_stored`.

    @pytree
    class Stumps(Model):
        stored_as = "stumps"

        feature: jax.Array = stored.integers("stumps", below="d")
        votes: jax.Array = stored.reals("stumps 2 K")
        rule: Literal["sum", "max"] = static()

An axis is a number or a name. In a model, `n` is the training rows, `d` the columns and
`K` the classes. The name of another field is that tuple's length, or that integer. Any
other name is set by the first array that has it. A sweep's axes may come before all.

The kind, the names of the fields and their meaning are the file format. To change one,
add a step to `saving/migrations.py`.
"""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np

T = TypeVar("T")


class Rule(NamedTuple):
    """A condition for `Annotated`, and its words, which follow "must"."""

    holds: Callable[[Any], bool]
    wanted: str


def one_of(*options: str) -> Rule:
    """What `Literal` says, for options that a constant lists."""
    return Rule(options.__contains__, f"be one of {options}")


def within(least: int, most: int) -> Rule:
    """A range, with both its ends."""
    return Rule(lambda n: least <= n <= most, f"be at least {least} and at most {most}")


Index: TypeAlias = Annotated[int, Rule(lambda n: n >= 0, "be at least 0")]
Size: TypeAlias = Annotated[int, Rule(lambda n: n >= 1, "be at least 1")]
Positive: TypeAlias = Annotated[float, Rule(lambda x: x > 0, "be positive")]
Some: TypeAlias = Annotated[tuple[T, ...], Rule(bool, "not be empty")]
Names: TypeAlias = Annotated[
    tuple[str, ...], Rule(lambda names: len({*names}) == len(names), "not repeat")
]


def reals(
    axes: str = "", *, default: object = dataclasses.MISSING, repr: bool = True
) -> Any:
    """Declare an array of reals, which is loaded in the working precision."""
    return _Array("reals", axes.split()).field(default, repr)


def booleans(axes: str = "", *, default: object = dataclasses.MISSING) -> Any:
    """Declare an array of booleans."""
    return _Array("booleans", axes.split()).field(default, True)


def integers(
    axes: str = "",
    *,
    at_least: int = 0,
    below: str | None = None,
    ascending: bool = False,
    default: object = dataclasses.MISSING,
    repr: bool = True,
) -> Any:
    """Declare an array of integers.

    Where they are positions along an axis, `below` names it. They then start from
    `at_least`, and may have to be strictly `ascending`.
    """
    array = _Array("integers", axes.split(), at_least, below, ascending)
    return array.field(default, repr)


def require(met: object, message: str) -> None:
    """Raise `ValueError` unless the condition is met."""
    if not met:
        raise ValueError(message)


def fields(cls: type) -> tuple[dataclasses.Field[object], ...]:
    """The fields of a class that a file holds."""
    left_out = getattr(cls, "not_stored", ())
    return tuple(
        f for f in dataclasses.fields(cls) if f.init and f.name not in left_out
    )


def elements(field: dataclasses.Field[object]) -> str | None:
    """`"reals"`, `"integers"` or `"booleans"` for a field declared as an array."""
    return field.metadata["array"].elements if "array" in field.metadata else None


def check(
    cls: type,
    values: Mapping[str, object],
    sizes: Mapping[str, int],
    lanes: tuple[int, ...] | None,
) -> None:
    """Raise `ValueError` unless the values are as `cls` declares them.

    Args:
        cls: The class.
        values: Its fields, by name.
        sizes: The axes whose lengths are known.
        lanes: The axes that lead in every array; `None` to take the first array's.
    """
    annotations, sizes = _annotations(cls), dict(sizes)
    arrays = {f.name: f.metadata["array"] for f in fields(cls) if elements(f)}
    for name, value in values.items():
        if not (name in arrays and isinstance(value, jax.Array | np.ndarray)):
            fault = _fault(value, annotations[name])
            require(fault is None, f"{name}{fault}.")
        if isinstance(value, tuple | int | np.integer):
            sizes[name] = len(value) if isinstance(value, tuple) else int(value)
    for name, array in arrays.items():
        is_optional = type(None) in typing.get_args(annotations[name])
        if values[name] is not None or not is_optional:
            lanes = array.check(name, values[name], sizes, lanes)


@dataclasses.dataclass(frozen=True)
class _Array:
    elements: str
    axes: Sequence[str]
    at_least: int = 0
    below: str | None = None
    ascending: bool = False

    def field(self, default: object, repr: bool) -> object:
        metadata: dict[str, object] = {"array": self}
        if "n" in self.axes:  # As `pytree.per_row` declares it.
            metadata["row_axis"] = self.axes.index("n") - len(self.axes)
        return dataclasses.field(default=default, repr=repr, metadata=metadata)

    def check(
        self,
        name: str,
        value: object,
        sizes: dict[str, int],
        lanes: tuple[int, ...] | None,
    ) -> tuple[int, ...] | None:
        """Add the axes that it sets to `sizes`, and return the lanes."""
        refusal = f"{name} must be an array of {self.elements}."
        if not isinstance(value, jax.Array | np.ndarray):
            # A sparse matrix, if its annotation allows one. Its shape has no lanes.
            shape = getattr(value, "shape", ())
            require(shape, refusal)
            self._check_shape(name, shape, (), sizes)
            return lanes
        kind = {"reals": "f", "integers": "i", "booleans": "b"}[self.elements]
        require(value.dtype.kind == kind, refusal)
        if lanes is None:
            lanes = value.shape[: max(value.ndim - len(self.axes), 0)]
        self._check_shape(name, value.shape, lanes, sizes)
        if self.below is not None:
            self._check_positions(name, np.asarray(value), sizes[self.below])
        return lanes

    def _check_shape(
        self,
        name: str,
        shape: tuple[int, ...],
        lanes: tuple[int, ...],
        sizes: dict[str, int],
    ) -> None:
        for axis, size in zip(self.axes, shape[len(lanes) :], strict=False):
            sizes.setdefault(axis, int(axis) if axis.isdigit() else size)
        wanted = (*lanes, *(sizes.get(axis, axis) for axis in self.axes))
        require(shape == wanted, f"{name} has shape {shape}, but needs {wanted}.")
        require(0 not in shape, f"{name} is empty.")

    def _check_positions(self, name: str, positions: np.ndarray, stop: int) -> None:
        require(
            self.at_least <= positions.min() and positions.max() < stop,
            f"{name} must lie from {self.at_least} to {stop - 1}.",
        )
        if self.ascending:
            require((np.diff(positions) > 0).all(), f"{name} must ascend.")


@functools.cache
def _annotations(cls: type) -> dict[str, object]:
    return typing.get_type_hints(cls, include_extras=True)


def _fault(value: object, annotation: object) -> str | None:
    """How a value breaks an annotation, in words that follow its name."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return None
    if isinstance(annotation, TypeVar):
        return _fault(value, annotation.__bound__ or object)
    if origin is Annotated:
        plain, *rules = arguments
        broken = (f" must {rule.wanted}" for rule in rules if not rule.holds(value))
        return _fault(value, plain) or next(broken, None)
    if origin in (typing.Union, types.UnionType):
        is_met = any(_fault(value, option) is None for option in arguments)
        return None if is_met else _fault(value, arguments[0])
    if origin is Literal:
        is_met = isinstance(value, str | int) and value in arguments
        return None if is_met else f" must be one of {arguments}, got {value!r:.60}"
    if origin in (tuple, Sequence):
        is_open = origin is Sequence or arguments[-1] is ...
        return _fault_in_tuple(value, arguments, is_open)
    cls = origin or annotation
    if not isinstance(cls, type):
        raise TypeError(f"No file can be checked against {annotation}.")
    return _fault_in_instance(value, cls)


def _fault_in_tuple(
    value: object, annotations: tuple[object, ...], is_open: bool
) -> str | None:
    if not isinstance(value, tuple):
        return " must be a tuple"
    if is_open and annotations[0] is str and {*map(type, value)} <= {str}:
        return None  # A vocabulary may have millions of words.
    if not is_open and len(value) != len(annotations):
        return f" must have {len(annotations)} items"
    for position, item in enumerate(value):
        if fault := _fault(item, annotations[0 if is_open else position]):
            return f"[{position}]{fault}"
    return None


def _fault_in_instance(value: object, cls: type) -> str | None:
    if cls is int:
        is_met = isinstance(value, int | np.integer) and abs(int(value)) < 2**31
        is_met &= not isinstance(value, bool)
        return None if is_met else f" must be an integer of 32 bits, got {value!r:.60}"
    if not isinstance(value, cls):
        return f" must be of type {cls.__name__}, got {type(value).__name__}"
    if isinstance(value, float) and not math.isfinite(value):
        return " must be finite"
    return None
