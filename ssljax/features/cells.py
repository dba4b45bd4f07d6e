"""The columns of a frame or a list of texts, as plain values."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias, TypeGuard

import numpy as np

from ssljax._base import frames
from ssljax._base.types import Label
from ssljax._base.values import as_list, is_blank, is_missing, number_values
from ssljax.core.encoders import find_columns

_PLAIN = {int, float, type(None)}


class Frame(Protocol):
    """A pandas, polars or Arrow table."""

    @property
    def columns(self) -> Iterable[object]: ...


class LazyFrame(Protocol):
    """A query that gives a frame, as polars has."""

    def collect(self) -> Frame: ...


TableLike: TypeAlias = Frame | LazyFrame | Mapping | list[Mapping]
"""A frame, a dict of columns, or a list with a dict for each row."""


class Cells:
    """One column.

    Attributes:
        raw: An array of numbers, or a list of anything.
        is_categorical: Whether its frame declared it so.
    """

    def __init__(
        self, raw: np.ndarray | list[object], is_categorical: bool = False
    ) -> None:
        self.raw, self.is_categorical = raw, is_categorical

    def __len__(self) -> int:
        return len(self.raw)

    def __add__(self, other: "Cells") -> "Cells":
        if isinstance(self.raw, np.ndarray) and isinstance(other.raw, np.ndarray):
            return Cells(np.concatenate([self.raw, other.raw]))
        return Cells(as_list(self.raw) + as_list(other.raw), self.is_categorical)

    @property
    def values(self) -> list[Label]:
        """The different cells that are neither missing nor blank."""
        return self._distinct[0]

    @property
    def codes(self) -> np.ndarray:
        """Each row's position among the `values`, or -1."""
        return self._distinct[1]

    @functools.cached_property
    def numbers(self) -> np.ndarray | None:
        """The cells in float64, if all are stored as numbers or are missing."""
        if isinstance(self.raw, list) and not all(type(c) in _PLAIN for c in self.raw):
            return None
        try:
            return np.asarray(self.raw, float)
        except OverflowError:
            return None

    @property
    def are_nested(self) -> bool:
        """Whether a cell is a list or the like, so that there are no `values`."""
        if self.numbers is not None:
            return False
        try:
            _ = self._distinct
        except TypeError:  # Lists cannot be hashed.
            return True
        return False

    @property
    def are_empty(self) -> bool:
        """Whether every cell is missing or blank."""
        if self.numbers is not None:
            return bool(np.isnan(self.numbers).all())
        return not self.values

    def lookup(self, per_value: Sequence[float], missing: float) -> np.ndarray:
        """For each row, its value's entry."""
        return np.array([*per_value, missing])[self.codes]

    def by_row(self, per_value: Sequence[float | None]) -> np.ndarray:
        """For each row, its value's number in float64; NaN where there is none."""
        return np.array([*per_value, math.nan], float)[self.codes]

    def texts(self, name: str) -> list[str]:
        """Each row as text, which is empty where it is missing."""
        return [c if type(c) is str else _as_text(c, name) for c in as_list(self.raw)]

    @functools.cached_property
    def _distinct(self) -> tuple[list[Label], np.ndarray]:
        return number_values(as_list(self.raw), skip=is_blank)


Table: TypeAlias = dict[str, Cells]


def _as_text(cell: object, name: str) -> str:
    if isinstance(cell, bytes | list | tuple | dict | set | np.ndarray):
        raise TypeError(
            f"{name} must hold one string for each row, but has {cell!r:.60}. Decode "
            "bytes, and join tokens with spaces."
        )
    return "" if is_missing(cell) else str(cell)


def is_table(rows: object) -> TypeGuard[TableLike]:
    """Whether `read_table` takes these rows."""
    if isinstance(rows, list) and rows:
        return isinstance(rows[0], Mapping)
    is_frame = _is_lazy(rows) or frames.column_names(rows) is not None
    return is_frame or isinstance(rows, Mapping)


def _is_lazy(rows: object) -> TypeGuard[LazyFrame]:
    return hasattr(type(rows), "collect")


def read_texts(texts: object, name: str) -> Cells:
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


def read_table(frame: object, name: str, wanted: Sequence[str] | None = None) -> Table:
    """The wanted columns, or all, of a frame, a dict of lists or a list of dicts."""
    if not is_table(frame):
        raise TypeError(
            f"{name} must be a pandas, polars or Arrow table, or a dict of columns; "
            f"got a {type(frame).__name__}."
        )
    if isinstance(frame, list):
        keys = dict.fromkeys(key for row in frame for key in row)
        frame = {key: [row.get(key) for row in frame] for key in keys}
    if _is_lazy(frame):
        frame = frame.collect()
    found = frames.column_names(frame) or list(map(str, _keys(frame)))
    wanted = found if wanted is None else wanted
    positions = find_columns(wanted, found, name)
    if isinstance(frame, Mapping):
        given = list(frame.values())
        columns = [_column(given[p], f"{name}[{found[p]!r}]") for p in positions]
    else:
        columns = _frame_columns(frames.select(frame, positions))
    if len(lengths := sorted({*map(len, columns)})) > 1:
        raise ValueError(f"The columns of {name} have {lengths} rows. Give each all.")
    return dict(zip(wanted, columns, strict=True))


def _column(given: object, name: str) -> Cells:
    """A list of dicts is here a column, not a table. A dict of one key is its value."""
    if not isinstance(given, list):
        return read_texts(given, name)
    return Cells(
        [
            next(iter(c.values())) if type(c) is dict and len(c) == 1 else c
            for c in given
        ]
    )


def _keys(frame: object) -> Iterable[object]:
    return frame if isinstance(frame, Mapping) else ()


def _frame_columns(native: object) -> list[Cells]:
    import narwhals

    if not narwhals.dependencies.is_into_dataframe(native):
        raise TypeError(
            f"A {type(native).__name__} cannot be read. Pass a pandas, polars or Arrow "
            "table, or a dict of columns."
        )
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
