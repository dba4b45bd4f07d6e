"""The encoder of raw texts and tables."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax._base.messages import Argument, Message
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.encoders import Block, Encoder, Form, find_columns
from ssljax.core.rows import Rows
from ssljax.features import cells, forms, kinds
from ssljax.features.cells import Table
from ssljax.features.columns import Category, LeftOut, Number, Reader
from ssljax.features.embedding import Embedding
from ssljax.features.words import Words

# Up to so many one-hot columns, and without text, `x` is dense.
_MOST_DENSE_CATEGORIES = 512


@dataclasses.dataclass(frozen=True, repr=False)
class RawEncoder(Encoder):
    """Puts the columns of its readers side by side.

    Attributes:
        readers: One for each column of the training table, and any sentence encoder.
        is_table: False if it was fitted on a list of texts.
    """

    stored_as = "raw_encoder"

    readers: tuple[Reader, ...]
    is_table: bool

    @classmethod
    def fit(
        cls,
        table: Table,
        asked: Mapping[str, str],
        *,
        is_table: bool,
        sentences: Any = False,
        characters: bool | None = None,
        descriptions: Mapping[Any, str] | None = None,
    ) -> tuple["RawEncoder", Any]:
        """The encoder, and `x` of these rows. `asked` has the user's kinds."""
        find_columns(list(asked), list(table), "The table, apart from its labels,")
        for name, kind in asked.items():
            if kind not in kinds.KINDS and "%" not in str(kind):
                raise ValueError(
                    Message(
                        Argument("kinds"),
                        f" gives {name!r} the kind {kind!r}. Choose one of "
                        f"{kinds.KINDS}, or a date's format, such as '%d/%m/%Y'.",
                    )
                )
        parts: list[Any] = []
        readers, texts = [], {}
        for name, column in table.items():
            reader = kinds.choose_reader(name, column, asked.get(name))
            if reader is None:
                reader, counts = Words.fit(name, column.texts(name), characters)
                if not counts:
                    reader = LeftOut(name, "it is empty")
                texts[name], parts = column, parts + counts
            else:
                parts += reader.encode(table)
            readers.append(reader)
        if not parts:
            reasons = "; ".join(f"{r.name!r} is {r.describe()}" for r in readers)
            message = f"No column is left to learn from. {reasons:.300}."
            if is_table and readers:
                remedy = " To read one all the same, use ", Argument("kinds", ...), "."
                message = Message(message, *remedy)
            raise ValueError(message)
        if sentences is not False and sentences is not None:
            if not texts:
                raise ValueError(
                    Message(
                        Argument("sentences", ...),
                        " needs a column of text, and none was read as one. Name it "
                        "in ",
                        Argument("kinds", ...),
                        ", with the kind 'text'.",
                    )
                )
            reader, vectors = Embedding.fit(sentences, texts, descriptions or {})
            readers, parts = [*readers, reader], parts + vectors
        encoder = cls(tuple(readers), is_table)
        return encoder, encoder._join(parts)

    def __hash__(self) -> int:
        return hash(self.blocks)  # JAX hashes at each call, and vocabularies are long.

    def __repr__(self) -> str:
        return f"RawEncoder({list(self.sources)})"

    @functools.cached_property
    def blocks(self) -> tuple[Block, ...]:  # type: ignore[override]
        parts = [part for reader in self.readers for part in reader.parts()]
        ends = [0, *itertools.accumulate(len(part.features) for part in parts)]
        return tuple(
            Block(part.kind, part.name, *span)
            for part, span in zip(parts, itertools.pairwise(ends), strict=True)
        )

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that a table must have."""
        return tuple(
            dict.fromkeys(n for reader in self.readers for n in reader.sources)
        )

    @property
    def embedding(self) -> Embedding | None:
        """The reader that holds a sentence encoder, if there is one."""
        return next((r for r in self.readers if isinstance(r, Embedding)), None)

    def feature_names(self) -> list[str]:
        return [n for r in self.readers for part in r.parts() for n in part.features]

    def describe(self) -> list[str]:
        names = [" + ".join(reader.sources) or reader.name for reader in self.readers]
        width = min(max(map(len, names)), 30)
        pairs = zip(names, self.readers, strict=True)
        return [f"{name:{width}}  {reader.describe()}" for name, reader in pairs]

    def form(self, kind: str, data: Rows) -> Form | None:
        return forms.choose_form(kind, data, self.blocks)

    def encode(self, rows: Any, name: str = "x") -> Any:
        if self._is_encoded(rows):
            return rows
        is_one_text = len(self.sources) == 1 and self.blocks[0].kind == "counts"
        if self.is_table and (cells.is_table(rows) or not is_one_text):
            table = cells.read_table(rows, name, self.sources)
        else:
            table = {self.sources[0]: cells.read_texts(rows, name)}
        if not len(table[self.sources[0]]):
            raise ValueError(f"{name} has no rows. Pass at least one.")
        return self._join([part for r in self.readers for part in _encode(r, table)])

    def _is_encoded(self, rows: Any) -> bool:
        if isinstance(rows, jax.Array | SparseMatrix) or scipy.sparse.issparse(rows):
            return True
        first = rows[0] if isinstance(rows, list) and rows else None
        if isinstance(first, list) and all(isinstance(v, int | float) for v in first):
            rows = np.array([first], float)
        if (
            not isinstance(rows, np.ndarray)
            or rows.ndim != 2
            or rows.dtype.kind in "OSU"
        ):
            return hasattr(rows, "nse")  # One of JAX's sparse arrays.
        if rows.shape[1] == len(self.sources) == self.blocks[-1].stop:
            warnings.warn(
                "An array is taken as encoded already, like data.x. If these are raw "
                "values, pass them as a table with the columns' names.",
                stacklevel=2,
            )
        return True

    def _join(self, parts: list[Any]) -> Any:
        dtype = checks.float_dtype()
        sparse = [part for part in parts if scipy.sparse.issparse(part)]
        has_text = any(block.kind == "counts" for block in self.blocks)
        if has_text or sum(part.shape[1] for part in sparse) > _MOST_DENSE_CATEGORIES:
            parts = [scipy.sparse.csr_array(part, dtype=dtype) for part in parts]
            return scipy.sparse.hstack(parts, "csr")
        x = np.zeros((parts[0].shape[0], self.blocks[-1].stop), dtype)
        for block, part in zip(self.blocks, parts, strict=True):
            if scipy.sparse.issparse(part):  # One-hot.
                x[np.flatnonzero(np.diff(part.indptr)), block.start + part.indices] = 1
            else:
                x[:, block.start : block.stop] = part
        return x

    def check_stored(self) -> None:
        stored.require(self.blocks and self.sources, "it reads no column.")


def _encode(reader: Reader, table: Table) -> list[Any]:
    try:
        return reader.encode(table)
    except TypeError as error:
        if not isinstance(reader, Category | Number):
            raise
        raise TypeError(
            f"Column {reader.name!r} holds lists or other nested values. Give each row "
            "one value, as in training."
        ) from error
