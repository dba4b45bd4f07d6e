"""The names that data frames and series carry, whichever library made them."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeGuard


class PandasLike(Protocol):
    """A pandas series or frame, without importing pandas."""

    @property
    def index(self) -> "_Index": ...

    def items(self) -> Iterable[tuple[Hashable, object]]: ...


class _Index(Iterable[Hashable], Protocol):
    def equals(self, other: "_Index") -> bool: ...


def column_names(frame: object) -> tuple[str, ...] | None:
    """A pandas, polars or Arrow frame's column names as text; otherwise `None`."""
    for attribute in "column_names", "columns":
        if hasattr(type(frame), attribute):
            return tuple(map(str, getattr(frame, attribute)))
    return None


def are_numbered(names: Sequence[str]) -> bool:
    """Whether these are the names that pandas gives to columns that have none."""
    return all(name == str(number) for number, name in enumerate(names))


def select(frame: object, positions: Sequence[int]) -> object:
    """The columns of a frame at these positions."""
    if hasattr(type(frame), "column_names") and hasattr(frame, "select"):
        return frame.select(positions)
    by_position: Any = getattr(frame, "iloc", frame)
    return by_position[:, list(positions)]


def has_named_index(series: object) -> TypeGuard[PandasLike]:
    """Whether a pandas series has an index other than its default one."""
    return _is_pandas(series) and type(series.index).__name__ != "RangeIndex"


def check_aligned(**arguments: object) -> None:
    """Rows are matched by position, where a user of pandas may expect the index."""
    indexes = [(n, value.index) for n, value in arguments.items() if _is_pandas(value)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if not index.equals(first) and set(index) == set(first):
            raise ValueError(
                f"{name} has the index of {first_name} in another order. To match the "
                f"rows by index, pass {name}.loc[{first_name}.index]; to match them by "
                f"position, pass {name}.to_numpy()."
            )


def _is_pandas(value: object) -> TypeGuard[PandasLike]:
    return hasattr(type(value), "iloc")
