"""The names that data frames and series carry, whichever library made them."""

import warnings
from collections.abc import Sequence
from typing import Any


def column_names(frame: Any) -> tuple[str, ...] | None:
    """A pandas, polars or Arrow frame's column names as text; otherwise `None`."""
    for attribute in "column_names", "columns":
        if hasattr(type(frame), attribute):
            return tuple(map(str, getattr(frame, attribute)))
    return None


def are_numbered(names: Sequence[str]) -> bool:
    """Whether these are the names that pandas gives to columns that have none."""
    return all(name == str(number) for number, name in enumerate(names))


def select(frame: Any, positions: Sequence[int]) -> Any:
    """The columns of a frame at these positions."""
    if hasattr(type(frame), "column_names"):
        return frame.select(positions)
    return (frame.iloc if _is_pandas(frame) else frame)[:, list(positions)]


def has_named_index(series: Any) -> bool:
    """Whether a pandas series has an index other than its default one."""
    return _is_pandas(series) and type(series.index).__name__ != "RangeIndex"


def warn_if_misaligned(**arguments: Any) -> None:
    """Rows are matched by position, where a user of pandas may expect the index."""
    indexes = [(n, value.index) for n, value in arguments.items() if _is_pandas(value)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if not index.equals(first) and set(index) == set(first):
            warnings.warn(
                f"{name} has the index of {first_name} in another order, but rows are "
                f"matched by position. To match them by index, pass "
                f"{name}.loc[{first_name}.index].",
                stacklevel=3,
            )


def _is_pandas(value: Any) -> bool:
    return hasattr(type(value), "iloc")
