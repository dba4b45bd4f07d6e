"""Rows that stay where the user has them, and are read and checked when needed."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, cast

import jax
import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax._base.types import PyTree
from ssljax._linalg import arrays, matrix
from ssljax._linalg.sharding import Layout
from ssljax._linalg.sparse import canonical
from ssljax._linalg.streamed import Blocks
from ssljax.core.array_rows import ArrayRows, plain_path

_BLOCK_BYTES = 2**25
_SIZED_ROWS = 32  # So many sparse rows tell how long the others are.


class Readable(Protocol):
    """A memmap, or a data set of Grain, Hugging Face or PyTorch."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> PyTree: ...


class Columns:
    """A pytree of arrays `[n, ...]`, dense or sparse, as a source of its rows."""

    def __init__(self, x: PyTree) -> None:
        def on_host(part: PyTree) -> matrix.HostMatrix:
            return part.tocsr() if scipy.sparse.issparse(part) else np.asarray(part)

        self.x = jax.tree.map(on_host, x, is_leaf=arrays.is_one_array)
        if len(lengths := {part.shape[:1] for part in jax.tree.leaves(self.x)}) > 1:
            raise ValueError(
                f"The arrays in x have {sorted(lengths)} rows. Pass arrays whose first "
                "axes describe the same rows in the same order."
            )

    def __len__(self) -> int:
        return matrix.num_rows(self.x)

    def __getitem__(self, index: int | np.ndarray, /) -> PyTree:
        return jax.tree.map(lambda part: part[index], self.x)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Source:
    """The `x` of `Data.from_source`. Models predict from it, a block at a time.

    Attributes:
        rows: The user's source.
        select: Maps an item of it to the row, or `None`.
        encoder: The form of every row; `None` if they are sparse.
        row_shape: That of a row's first array.
        row_bytes: About what a row takes in memory.
        numbers: Which items are its rows; `None` for all.
        mesh: Where `shard` is to put the rows, once they are read.
    """

    rows: Readable
    select: Callable[[PyTree], PyTree] | None
    encoder: ArrayRows | None = None
    row_shape: tuple[int, ...] = ()
    row_bytes: int = 0
    numbers: np.ndarray | None = None
    mesh: jax.sharding.Mesh | None = None
    _spooled: dict[np.dtype, Blocks] = dataclasses.field(
        default_factory=dict, init=False
    )

    @classmethod
    def of(cls, rows: Readable, select: Callable[[PyTree], PyTree] | None) -> "Source":
        """The first row fixes the form of the others."""
        if isinstance(rows, Source) and select is None:
            return rows
        if hasattr(rows, "iloc") and not hasattr(type(rows), "columns"):
            rows = [*cast(Iterable[PyTree], rows)]  # A series would go by its index.
        if isinstance(rows, np.ndarray | jax.Array | dict) or scipy.sparse.issparse(
            rows
        ):
            rows = Columns(rows)
        kind = type(rows)
        is_readable = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
        if not is_readable or isinstance(rows, str) or hasattr(kind, "columns"):
            raise TypeError(
                f"source must have a length, and give its row i as source[i]; got "
                f"{kind.__name__}. Open a file with numpy.load(path, mmap_mode='r'). "
                "For a frame, use Data.from_table."
            )
        if not len(rows):
            raise ValueError("source has no rows.")
        source = cls(rows, select)
        first = source._stacked(np.arange(1))
        if scipy.sparse.issparse(first):
            spread = np.unique(np.linspace(0, len(rows) - 1, _SIZED_ROWS, dtype=int))
            entries = source._stacked(spread).nnz // len(spread) + 1
            return cls(rows, select, None, first.shape[1:], 8 * entries)
        first = arrays.read(first, "source[0]")
        leaves = jax.tree.leaves(first)
        size = sum(leaf.nbytes for leaf in leaves)
        return cls(rows, select, ArrayRows.of(first), leaves[0].shape[1:], size)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the rows' first array."""
        return len(self), *self.row_shape

    def __len__(self) -> int:
        return len(self.rows if self.numbers is None else self.numbers)

    def __getitem__(self, rows: int | slice | np.ndarray) -> PyTree:
        numbers = checks.row_numbers("rows", _as_rows(rows), len(self))
        found = self.read(numbers)
        return found if _as_rows(rows) is rows else Columns(found)[0]

    def __array__(
        self, dtype: np.dtype | None = None, copy: object = None
    ) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_spooled": {}}

    def __repr__(self) -> str:
        return f"Source(shape={self.shape})"

    def take(self, rows: np.ndarray) -> "Source":
        """These rows, still unread."""
        return dataclasses.replace(self, numbers=self._items(rows))

    def read(self, rows: np.ndarray) -> PyTree:
        """These rows, on the host: arrays `[m, ...]`, or a sparse matrix."""
        items = self._items(rows)
        x = self._stacked(items)
        try:
            return self._checked(x, "source")
        except ValueError:
            for item in items[:, None]:  # Name the row.
                self._checked(self._stacked(item), f"source{item}")
            raise

    def blocks(self) -> Iterator[PyTree]:
        """All the rows, a few megabytes at a time."""
        for start in range(0, len(self), size := self._rows_per_block):
            yield self.read(np.arange(start, min(start + size, len(self))))

    def spooled(self, layout: Layout | None, own: np.ndarray) -> Blocks:
        """This process's `own` rows as a matrix. Later fits find them ready."""
        dtype, part = checks.float_dtype(), self.take(own)

        def read(rows: np.ndarray) -> matrix.HostMatrix:
            x = part.read(rows)
            if part.encoder is None:
                return x
            columns = [leaf.reshape(len(rows), -1) for leaf in jax.tree.leaves(x)]
            return np.concatenate(columns, 1, dtype=dtype)

        if dtype not in self._spooled:
            width = self.shape[1] if self.encoder is None else self.encoder.width
            shape, most = (len(own), width), self._rows_per_block
            self._spooled[dtype] = Blocks(
                read, shape, most, layout, is_mapped=self.is_sliced
            )
        return self._spooled[dtype]

    @property
    def is_sliced(self) -> bool:
        """Whether the rows lie in arrays, so that none of the user's code runs."""
        return isinstance(self.rows, Columns) and self.select is None

    @property
    def _rows_per_block(self) -> int:
        size = self.row_bytes if self.encoder is None else 4 * self.encoder.width
        return max(_BLOCK_BYTES // size, 1)

    def _items(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.numbers is None else self.numbers[rows]

    def _checked(self, x: PyTree, name: str) -> PyTree:
        if self.encoder is not None:
            return self.encoder.encode(x, name)
        x = canonical(x)
        checks.enforce([checks.finite(name, x.data)])
        return x

    def _item(self, number: int) -> PyTree:
        try:
            return self.rows[number]
        except Exception as error:
            error.add_note(f"This was raised by source[{number}].")
            raise

    def _stacked(self, items: np.ndarray) -> PyTree:
        if isinstance(self.rows, Columns) and self.is_sliced:
            return self.rows[items]
        # PyTorch's and Hugging Face's data sets read several rows faster than each.
        read_all = getattr(self.rows, "__getitems__", None)
        numbers = [*dict.fromkeys(items.tolist())]  # Batches repeat rows.
        rows = read_all(numbers) if read_all else map(self._item, numbers)
        rows = [*map(_as_row, map(self.select, rows) if self.select else rows, numbers)]
        usual = _form(rows[0]) if not self.row_bytes else self._usual_form
        for row, number in zip(rows, numbers, strict=True):
            if (form := _form(row)) != usual:
                raise ValueError(
                    f"source[{number}] holds {_described(form)}, but source[0] holds "
                    f"{_described(usual)}. Give every row one shape: pad, crop or "
                    "resize it in the source, or in select=."
                )
        rows = [*map(dict(zip(numbers, rows, strict=True)).get, items.tolist())]
        if scipy.sparse.issparse(rows[0]):
            return _sparse_rows(rows)
        return jax.tree.map(lambda *parts: np.stack(parts), *rows)

    @property
    def _usual_form(self) -> "_Form":
        if self.encoder is None:
            return ((None, self.row_shape),)
        return tuple(zip(self.encoder.paths, self.encoder.shapes, strict=True))


# The path and the shape of each array of a row. A sparse row has the path `None`.
_Form = tuple[tuple[tuple[object, ...] | None, tuple[int, ...]], ...]


def _as_rows(index: int | slice | np.ndarray) -> object:
    return [index] if isinstance(index, int | np.integer) else index


def _as_row(item: PyTree, number: int) -> PyTree:
    if scipy.sparse.issparse(item):
        return item if item.format == "csr" else item.tocsr()
    row = jax.tree.map(_as_array, item, is_leaf=arrays.is_one_array)
    for path, part in jax.tree.leaves_with_path(row):
        if part.dtype.kind not in "biu" and not arrays.is_real(part):
            raise TypeError(
                f"source[{number}]{jax.tree_util.keystr(path)} is "
                f"{part.tolist()!r:.40}, but rows hold only arrays of numbers. Pass "
                "select= to pick or encode the parts to learn from. For texts in "
                "memory, use Data.from_texts."
            )
    return row


def _as_array(part: object) -> np.ndarray:
    try:
        return np.asarray(part).copy()  # A source may use its buffer again.
    except ValueError:  # A ragged list, which the caller refuses.
        return np.asarray(part, object)


def _form(row: PyTree) -> _Form:
    if scipy.sparse.issparse(row):
        return ((None, row.shape[row.shape[:-1] == (1,) :]),)
    if isinstance(row, np.ndarray):
        return (((), row.shape),)
    leaves = jax.tree.leaves_with_path(row)
    return tuple((plain_path(path), part.shape) for path, part in leaves)


def _described(form: _Form) -> str:
    def one(path: tuple[object, ...] | None, shape: tuple[int, ...]) -> str:
        name = "sparse" if path is None else "/".join(map(str, path))
        return f"{name} of shape {shape}" if name else f"shape {shape}"

    return ", ".join(one(*part) for part in form)


def _sparse_rows(rows: Sequence[scipy.sparse.csr_array]) -> scipy.sparse.csr_array:
    """SciPy's `vstack` takes several times as long, and no rows of one axis."""
    starts = np.cumsum([0, *(len(row.data) for row in rows)])
    values = np.concatenate([row.data for row in rows])
    columns = np.concatenate([row.indices for row in rows])
    shape = len(rows), rows[0].shape[-1]
    return scipy.sparse.csr_array((values, columns, starts), shape)
