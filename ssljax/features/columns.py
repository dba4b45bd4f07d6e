"""What all readers of a table's columns share.

A reader holds all that was decided about its column, and gives each cell a value that
depends on no other cell.
"""

import abc
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax.core.encoders import Block
from ssljax.features.cells import Cells, Table

Columns: TypeAlias = np.ndarray | scipy.sparse.csr_array
"""Some columns of `x`, on the host."""

NUM_STAND_INS = 16
"""A cell that means nothing to the model is tried as so many typical ones."""


class Part(NamedTuple):
    """Some columns of `x`, as a `Block` describes them, with a name for each."""

    kind: str
    name: str
    features: tuple[str, ...]
    is_of_runs: bool = False
    is_of_pictures: bool = False

    def block(self, start: int) -> Block:
        """With its first column at `start`."""
        span = start, start + len(self.features)
        return Block(self.kind, self.name, *span, self.is_of_runs, self.is_of_pictures)


class Gaps(NamedTuple):
    """Rows that a reader left all zero, and its parts of cells that could stand there.

    Attributes:
        rows: A mask.
        stand_ins: Each has `NUM_STAND_INS` rows, which are equally likely.
    """

    rows: np.ndarray
    stand_ins: list[Columns]


class Reader(abc.ABC):
    """Turns a table's columns into those of `x`. A frozen dataclass of plain values."""

    name: str

    @property
    def sources(self) -> tuple[str, ...]:
        """The table's columns that it reads."""
        return (self.name,)

    @abc.abstractmethod
    def parts(self) -> Iterator[Part]:
        """What it makes."""

    @abc.abstractmethod
    def encode(self, table: Table) -> list[Columns]:
        """A matrix for each part."""

    def read(self, table: Table) -> tuple[list[Columns], Gaps | None]:
        """What `encode` gives, and the rows whose cell is like none in training."""
        return self.encode(table), None

    def holds_cell(self, cells: Cells, parts: list[Columns]) -> bool:
        """From the training cells and their parts: whether it keeps one row's alone."""
        return False

    @abc.abstractmethod
    def describe(self) -> str:
        """How it reads, for `print(data)`."""

    def _cells(self, table: Table) -> Cells:
        if table[self.name].are_nested:
            raise TypeError(
                f"Column {self.name!r} holds lists or other nested values. Give each "
                "row one value, as in training."
            )
        return table[self.name]


@dataclasses.dataclass(frozen=True)
class LeftOut(Reader):
    """A column that is not read, and why."""

    stored_as = "left_out"

    name: str
    reason: str

    @property
    def sources(self) -> tuple[str, ...]:
        return ()

    def parts(self) -> Iterator[Part]:
        yield from ()

    def encode(self, table: Table) -> list[Columns]:
        return []

    def describe(self) -> str:
        return f"left out: {self.reason}"


def stand_in_rows(count: int) -> np.ndarray:
    """The middles of `NUM_STAND_INS` equal runs of so many rows."""
    return (2 * np.arange(NUM_STAND_INS) + 1) * count // (2 * NUM_STAND_INS)


def one_hot(codes: np.ndarray, width: int) -> scipy.sparse.csr_array:
    """A row for each code. A negative one sets no column."""
    is_set = codes >= 0
    ones = np.ones(is_set.sum(), checks.float_dtype())
    parts = ones, codes[is_set], np.append(0, np.cumsum(is_set))
    return scipy.sparse.csr_array(parts, shape=(len(codes), width))
