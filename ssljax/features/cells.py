"""The columns of a frame or a list of texts, as plain values."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ssljax._base import frames
from ssljax._base.values import (
    as_list,
    is_blank,
    is_missing,
    number_values,
)
from ssljax.core.encoders import find_columns


class Cells:
    """One column.

    Attributes:
        raw: An array of numbers, or a list of anything.
        is_categorical: Whether its frame declared it so.
    """

    def __init__(self, raw: Any, is_categorical: bool = False) -> None:
        self.raw, self.is_categorical = raw, is_categorical

    def __len__(self) -> int:
        return len(self.raw)

    def __add__(self, other: "Cells") -> "Cells":
        if self.are_numbers and other.are_numbers:
            return Cells(np.concatenate([self.raw, other.raw]))
        return Cells([*self.raw, *other.raw], self.is_categorical)

    @property
    def are_numbers(self) -> bool:
        """Whether they are stored as numbers."""
        return isinstance(self.raw, np.ndarray)

    @functools.cached_property
    def distinct(self) -> tuple[list[Any], np.ndarray]:
        """The values, and each row's position among them; -1 if missing or blank."""
        raw = self.raw.tolist() if self.are_numbers else self.raw
        return number_values(raw, skip=is_blank)

    def lookup(self, per_value: Sequence[Any], missing: Any) -> np.ndarray:
        """For each row, its value's entry."""
        return np.array([*per_value, missing])[self.distinct[1]]

    def texts(self, name: str) -> list[str]:
        """Each row as text, which is empty where it is missing."""
        raw = self.raw.tolist() if self.are_numbers else self.raw
        return [cell if type(cell) is str else _as_text(cell, name) for cell in raw]


Table = dict[str, Cells]


def _as_text(cell: Any, name: str) -> str:
    if isinstance(cell, bytes | list | tuple | dict | set | np.ndarray):
        raise TypeError(
            f"{name} must hold one string for each row, but has {cell!r:.60}. Decode "
            "bytes, and join tokens with spaces."
        )
    return "" if is_missing(cell) else str(cell)


def is_table(rows: Any) -> bool:
    """Whether `read_table` takes these rows."""
    if isinstance(rows, list) and rows:
        return isinstance(rows[0], Mapping)
    is_lazy = hasattr(type(rows), "collect")
    return isinstance(rows, Mapping) or is_lazy or frames.column_names(rows) is not None


def read_texts(texts: Any, name: str) -> Cells:
    """A list, an array or a series of texts, or a frame of one column."""
    if is_table(texts):
        table = read_table(texts, name)
        if len(table) != 1:
            raise TypeError(
                f"{name} must be texts, but is a table of {len(table)} columns. Pass "
                "one column, or fit on Data.from_table."
            )
        return next(iter(table.values()))
    if isinstance(texts, str | bytes | set) or not isinstance(texts, Iterable):
        raise TypeError(
            f"{name} must be a list of texts, got {texts!r:.60}. Put one text in a "
            "list."
        )
    if isinstance(texts, np.ndarray) and texts.dtype.kind in "mM":
        texts = texts.astype(f"{texts.dtype.kind}8[us]")  # Finer ones list as integers.
    return Cells(as_list(texts))


def read_table(frame: Any, name: str, wanted: Sequence[str] | None = None) -> Table:
    """The wanted columns, or all, of a frame, a dict of lists or a list of dicts."""
    if not is_table(frame):
        raise TypeError(
            f"{name} must be a pandas, polars or Arrow table, or a dict of columns; "
            f"got a {type(frame).__name__}."
        )
    if isinstance(frame, list):
        keys = dict.fromkeys(key for row in frame for key in row)
        frame = {key: [row.get(key) for row in frame] for key in keys}
    if hasattr(type(frame), "collect"):
        frame = frame.collect()
    found: Any = frames.column_names(frame) or list(map(str, _keys(frame)))
    wanted = found if wanted is None else wanted
    positions = find_columns(wanted, found, name)
    if isinstance(frame, Mapping):
        given = list(frame.values())
        columns = [read_texts(given[p], f"{name}[{found[p]!r}]") for p in positions]
    else:
        columns = _frame_columns(frames.select(frame, positions))
    if len(lengths := sorted({*map(len, columns)})) > 1:
        raise ValueError(f"The columns of {name} have {lengths} rows. Give each all.")
    return dict(zip(wanted, columns, strict=True))


def _keys(frame: Any) -> Iterable[Any]:
    return frame if isinstance(frame, Mapping) else ()


def _frame_columns(native: Any) -> list[Cells]:
    import narwhals

    frame, columns = narwhals.from_native(native, eager_only=True), []
    for series in map(frame.get_column, frame.columns):
        dtype = series.dtype
        if dtype.is_float() or (dtype.is_integer() and not series.null_count()):
            values = series.to_numpy()
            if values.dtype.kind in "iuf":
                columns.append(Cells(values))
                continue
        is_categorical = dtype in (narwhals.Categorical, narwhals.Enum)
        columns.append(Cells(series.to_list(), is_categorical))
    return columns
