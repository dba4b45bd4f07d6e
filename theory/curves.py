"""The calculators on arrays of arguments."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypeVar, Union

import numpy as np

from theory import _text
from theory._tracing import is_traced

if TYPE_CHECKING:
    import jax

Numbers: TypeAlias = Union[float, Sequence[float], np.ndarray, "jax.Array"]
"""One number, an array of them for a curve, or a traced array."""

_MOST_POINTS = 100_000
_Index = int | slice | Sequence[int] | np.ndarray
P = ParamSpec("P")
R = TypeVar("R")


class Curve(Generic[R]):
    """A calculator's results at many arguments. Each of their terms is an array here.

    It may have up to 100,000 points.

    Examples:
        >>> from theory import agnostic_bound
        >>> curve = agnostic_bound(
        ...     error=0.1, num_labeled=[100, 1000], num_splits=10, delta=0.05
        ... )
        >>> curve.value.round(2).tolist(), curve.is_vacuous.tolist()
        ([2.25, 0.78], [True, False])
        >>> type(curve[1]).__name__
        'AgnosticBound'
    """

    def __init__(self, results: np.ndarray) -> None:
        self._results = results

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_"):
            raise AttributeError(name)
        values = [getattr(result, name) for result in self._results.flat]
        return _stacked(values, self._results.shape)

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> "R | Curve[R]":
        part = self._results[index]
        return Curve(part) if isinstance(part, np.ndarray) else part

    def __iter__(self) -> Iterator["R | Curve[R]"]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        first, count = self._results.flat[0], self._results.size
        names = [field.name for field in dataclasses.fields(first)]
        names += ["value"] * hasattr(first, "value")
        vacuous = np.sum(getattr(self, "is_vacuous", False))
        return _text.table(
            f"{type(first).__name__} at {count} points. Print one for its assumptions.",
            names,
            ([getattr(each, name) for name in names] for each in self._results.flat),
            f"The bound is vacuous at {vacuous} of them." if vacuous else "",
        )


def over_arrays(calculator: Callable[P, R]) -> Callable[P, R | Any]:
    """Broadcast any arrays among the keywords, and give an array or a `Curve`.

    Type checkers go by the result for plain numbers; `| Any` lets the others pass.
    """

    @functools.wraps(calculator)
    def call(*positional: P.args, **keywords: P.kwargs) -> R | Curve[R] | np.ndarray:
        if is_traced(keywords):  # JAX broadcasts these itself.
            return calculator(*positional, **keywords)
        # As objects, so that integers of any size stay exact.
        arrays = {
            name: np.asarray(value, object)
            for name, value in keywords.items()
            if isinstance(value, list | tuple | range)
            or len(getattr(value, "shape", ()))
        }
        if not arrays:
            return calculator(*positional, **keywords)
        shape = _broadcast({name: array.shape for name, array in arrays.items()})
        columns = (np.broadcast_to(array, shape).flat for array in arrays.values())
        results = []
        for point in zip(*columns, strict=True):
            keywords.update(zip(arrays, point, strict=True))
            results.append(calculator(*positional, **keywords))
        stacked = _stacked(results, shape)
        return Curve(stacked) if dataclasses.is_dataclass(results[0]) else stacked

    return call


def _broadcast(shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"The shapes do not broadcast: {shapes}.") from None
    if not 0 < math.prod(shape) <= _MOST_POINTS:
        raise ValueError(
            f"The shapes {shapes} give {math.prod(shape):,} points, but a curve has "
            f"from 1 to {_MOST_POINTS:,}."
        )
    return shape


def _stacked(values: Sequence[object], shape: tuple[int, ...]) -> np.ndarray:
    is_long = any(isinstance(v, int) and abs(v) >= 2**63 for v in values)
    return np.array(values, object if is_long else None).reshape(shape)
