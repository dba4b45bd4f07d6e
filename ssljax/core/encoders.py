"""What stands between the user's rows and the matrix that a learner takes."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import jax
import numpy as np

from ssljax._base import frames, stored
from ssljax._base.messages import did_you_mean
from ssljax._base.numerics import full_precision
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Features, HostMatrix, Matrix
from ssljax._runtime import programs

FormKind = Literal["scaled", "counts", "reduced"]
"""The forms of encoded rows, which `Learner.preferred_form` describes."""

Reasons = list[tuple[str, float]]
"""A row's words and columns, each with its weight."""

Asking = Callable[[object], np.ndarray]
"""Maps encoded rows to each class's log-odds."""

NO_REASONS = (
    "explain names a row's words and columns, and this model reads neither. Fit it on "
    "Data.from_texts or Data.from_table."
)


@dataclasses.dataclass(frozen=True)
class Block:
    """Columns `start` to `stop` of `x`, and what they hold.

    Attributes:
        kind: `"counts"`, `"numbers"`, `"categories"`, `"embeddings"`, or `"layers"` for
            the vectors of a sentence encoder's inner layers.
        name: What they were made from.
        is_of_runs: Whether they are counts of runs of characters.
        is_of_pictures: Whether they are the vectors of images.
    """

    kind: str
    name: str
    start: int
    stop: int
    is_of_runs: bool = dataclasses.field(default=False, repr=False)
    is_of_pictures: bool = dataclasses.field(default=False, repr=False)


VECTORS = "embeddings", "layers"
"""The kinds of the blocks that a pretrained encoder makes."""


class RowsToForm(Protocol):
    """What a form is fitted on. `Rows` are such."""

    @property
    def x(self) -> Features: ...

    @property
    def weight(self) -> jax.Array: ...

    @property
    def num_rows(self) -> int: ...


class Guesses(NamedTuple):
    """What some rows might be, whose cells mean nothing to the model.

    Attributes:
        rows: Their numbers.
        versions: Matrices of those rows, each after its probability.
        notes: What the user may want to know of them.
        news: For each column that has any, its categories that training never met.
        rows_with_news: The numbers of the rows that hold one.
    """

    rows: np.ndarray
    versions: Iterable[tuple[float, HostMatrix]]
    notes: Sequence[str]
    news: Mapping[str, Sequence[str]]
    rows_with_news: np.ndarray


class Encoder(abc.ABC):
    """Turns rows, as the user has them, into `x`. It goes from the data to the model.

    It works on the host. To JAX it is part of a tree's structure, so it never changes.
    """

    @abc.abstractmethod
    def encode(self, rows: object, name: str = "x") -> object:
        """What `as_matrix` takes. An array of numbers is taken as encoded already."""

    def read(self, rows: object, name: str = "x") -> tuple[object, Guesses | None]:
        """What `encode` gives, and guesses at any rows that it cannot wholly encode."""
        return self.encode(rows, name), None

    @property
    def holds_rows(self) -> bool:
        """Whether it keeps anything that only one training row has."""
        return False

    @property
    def blocks(self) -> tuple[Block, ...]:
        """What the columns of `x` hold, where that is known."""
        return ()

    @property
    def steady_blocks(self) -> tuple[Block, ...]:
        """Those in which later rows should be like the training rows: all but dates."""
        return self.blocks

    def feature_names(self) -> list[str] | None:
        """A name for each column of `x`, if it has them."""
        return None

    def describe(self) -> list[str]:
        """A line on how each of the user's columns is read."""
        return []

    def explain(
        self, rows: object, chosen: np.ndarray, top: int, ask: Asking
    ) -> list[Reasons]:
        """`Model.explain`, for the labels in a mask."""
        raise ValueError(NO_REASONS)

    def form(self, kind: FormKind, data: "RowsToForm") -> "Form | None":
        """What gives `data.x` a learner's `preferred_form`; `None` if it has it."""
        return None


class Form(abc.ABC):
    """A pytree that maps `x`, under tracing, to the features that a model takes."""

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """How many columns it takes."""

    @abc.abstractmethod
    def __call__(self, x: Matrix) -> Matrix:
        """The features, from one dense or sparse matrix."""


@programs.compiled(work=programs.one_pass)
def apply_form(form: Form, x: Features) -> Matrix:
    """The features that a `Form` makes of `x`."""
    with full_precision():
        return form(matrix.side_by_side(x))


@dataclasses.dataclass(frozen=True)
class ColumnNames(Encoder):
    """Matches the columns of a frame by name. Arrays stay positional.

    Attributes:
        names: For each view, the names of its columns, or `None` if it had none.
    """

    stored_as = "column_names"

    names: stored.Some[tuple[str, ...] | None]

    @classmethod
    def of(cls, x: object) -> "ColumnNames | None":
        """The names in one frame or a tuple of views; `None` if there are none."""
        names = tuple(map(frames.column_names, matrix.views(x)))
        return cls(names) if any(names) else None

    def feature_names(self) -> list[str] | None:
        return _joined(self.names) if all(self.names) else None

    def encode(self, rows: object, name: str = "x") -> object:
        given = matrix.views(rows)
        if len(given) == len(self.names):
            views = [
                _by_name(*pair, name) for pair in zip(given, self.names, strict=True)
            ]
            return tuple(views) if isinstance(rows, tuple) else views[0]
        found = tuple(map(frames.column_names, given))
        if not all(found + self.names) or _joined(found) == _joined(self.names):
            return rows
        if len(given) == 1:
            return tuple(_by_name(given[0], names, name) for names in self.names)
        raise ValueError(
            f"The {len(given)} frames in {name} have other columns than the training "
            "data, or another order. Join them into one frame."
        )


def _joined(views: Sequence[tuple[str, ...] | None]) -> list[str]:
    return [name for names in views for name in names or ()]


def _by_name(frame: object, wanted: tuple[str, ...] | None, name: str) -> object:
    found = frames.column_names(frame)
    if found is None or wanted is None or found == wanted:
        return frame
    is_unnamed = frames.are_numbered(found) or frames.are_numbered(wanted)
    if is_unnamed and not {*wanted} <= {*found}:
        return frame
    return frames.select(frame, find_columns(wanted, found, name))


def find_columns(wanted: Sequence[str], found: Sequence[str], name: str) -> list[int]:
    """The position in `found` of each wanted name, which must be there exactly once."""
    positions: dict[str, list[int]] = {}
    for position, column in enumerate(found):
        positions.setdefault(column, []).append(position)
    if missing := [column for column in wanted if column not in positions]:
        hint = did_you_mean(missing[0], (c for c in positions if c not in wanted))
        hint = hint or f"Its columns are {list(found)!s:.300}."
        raise ValueError(
            f"{name} has no column {', '.join(map(repr, missing)):.300}. {hint}"
        )
    if repeated := [column for column in wanted if positions[column][1:]]:
        raise ValueError(
            f"{name} has several columns named {repeated[0]!r}. Give each its own name."
        )
    return [positions[column][0] for column in wanted]
