"""The encoder of raw texts and tables."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping

import jax
import numpy as np
import scipy.sparse

from ssljax._base import checks, stored
from ssljax._base.messages import Argument, Message
from ssljax._base.types import Label
from ssljax._base.values import as_list
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.encoders import (
    Asking,
    Block,
    Encoder,
    Form,
    FormKind,
    Guesses,
    Reasons,
    RowsToForm,
    find_columns,
)
from ssljax.features import cells, forms, guesses, reasons
from ssljax.features.cells import Cells, Table
from ssljax.features.columns import Columns, LeftOut, Part, Reader
from ssljax.features.embedding import Embedding
from ssljax.features.images import ImageSource, Pictures
from ssljax.features.kinds import choose_reader
from ssljax.features.measures import Date, Number
from ssljax.features.sentences import SentenceSource
from ssljax.features.words import Words

# Up to so many one-hot columns, and without text, `x` is dense.
_MOST_DENSE_CATEGORIES = 512


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """What the user says of how to read the rows. `Data.from_table` documents it.

    Attributes:
        left_out: Columns that the labels rule out, each with the reason.
    """

    kinds: Mapping[str, str] | Mapping[int, str] | None = None
    sentences: SentenceSource | None = False
    encoder: ImageSource = True
    characters: bool | None = None
    descriptions: Mapping[Label, str] | None = None
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def named_kinds(self) -> dict[str, str]:
        """The kinds, under the names that a `Table` has."""
        return {str(name): kind for name, kind in (self.kinds or {}).items()}


@dataclasses.dataclass(frozen=True, repr=False)
class RawEncoder(Encoder):
    """Puts the columns of its readers side by side.

    Attributes:
        readers: One for each column of the training table, and any sentence encoder.
        is_table: False if it was fitted on a list of texts.
        holds_cells: Whether a reader keeps a word or a value that only one row has.
    """

    stored_as = "raw_encoder"

    readers: tuple[Reader, ...]
    is_table: bool
    holds_cells: bool

    @classmethod
    def fit(
        cls, table: Table, reading: Reading, *, is_table: bool
    ) -> tuple["RawEncoder", Columns]:
        """The encoder, and `x` of these rows."""
        kinds = reading.named_kinds
        find_columns(list(kinds), list(table), "The table, apart from its labels,")
        if reading.encoder is not True and "image" not in kinds.values():
            raise ValueError(
                Message(
                    Argument("encoder", ...),
                    " is for pictures. Name their column in ",
                    Argument("kinds", ...),
                    ", with the kind 'image'; or for texts, use ",
                    Argument("sentences", ...),
                    ".",
                )
            )
        parts: list[Columns] = []
        readers: list[Reader] = []
        texts, holds_cells = {}, False
        for name, column in table.items():
            reader: Reader | None
            if reason := reading.left_out.get(name):
                reader = LeftOut(name, reason)
            elif kinds.get(name) == "image":
                reader = Pictures.fit(name, as_list(column.raw), reading.encoder)
            else:
                reader = choose_reader(name, column, kinds.get(name))
            if reader is None:
                reader, own = Words.fit(name, column.texts(name), reading.characters)
                if not own:
                    reader = LeftOut(name, "it is empty")
                texts[name] = column
            else:
                own = reader.encode(table)
            holds_cells = holds_cells or reader.holds_cell(column, own)
            readers, parts = [*readers, reader], parts + own
        if not parts:
            reasons = "; ".join(f"{r.name!r} is {r.describe()}" for r in readers)
            message = f"No column is left to learn from. {reasons:.300}."
            if is_table and readers:
                remedy = " To read one all the same, use ", Argument("kinds", ...), "."
                message = Message(message, *remedy)
            raise ValueError(message)
        if reading.sentences is not False and reading.sentences is not None:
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
            reader, vectors = Embedding.fit(
                reading.sentences, texts, reading.descriptions or {}
            )
            readers, parts = [*readers, reader], parts + vectors
        encoder = cls(tuple(readers), is_table, holds_cells)
        return encoder, encoder._join(parts)

    def __hash__(self) -> int:
        return hash(self.blocks)  # JAX hashes at each call, and vocabularies are long.

    def __repr__(self) -> str:
        return f"RawEncoder({list(self.sources)})"

    @property
    def holds_rows(self) -> bool:
        return self.holds_cells

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self._blocks

    @functools.cached_property
    def _blocks(self) -> tuple[Block, ...]:
        parts = [part for reader in self.readers for part in reader.parts()]
        starts = itertools.accumulate((len(p.features) for p in parts), initial=0)
        return tuple(map(Part.block, parts, starts))

    @property
    def steady_blocks(self) -> tuple[Block, ...]:
        owners = (reader for reader in self.readers for _ in reader.parts())
        pairs = zip(self.blocks, owners, strict=True)
        return tuple(block for block, owner in pairs if not isinstance(owner, Date))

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

    def form(self, kind: FormKind, data: RowsToForm) -> Form | None:
        return forms.choose_form(kind, data, self.blocks)

    def encode(self, rows: object, name: str = "x") -> object:
        return self.read(rows, name)[0]

    def read(self, rows: object, name: str = "x") -> tuple[object, Guesses | None]:
        if (table := self.table(rows, name)) is None:
            return rows, None
        readings = [reader.read(table) for reader in self.readers]
        x = self._join([part for parts, _ in readings for part in parts])
        return x, guesses.guess(x, table, self.readers, [gaps for _, gaps in readings])

    def explain(
        self, rows: object, chosen: np.ndarray, top: int, ask: Asking
    ) -> list[Reasons]:
        if (table := self.table(rows)) is None:
            raise ValueError("rows are encoded already. Pass the texts or the table.")
        names = [reader.name for reader in self.readers if isinstance(reader, Words)]
        spans, own, start = {}, {}, 0
        for reader in self.readers:
            stop = start + sum(len(part.features) for part in reader.parts())
            if not isinstance(reader, Words | Embedding) and stop > start:
                spans[reader.name], own[reader.name] = (
                    slice(start, stop),
                    reader.encode(table),
                )
            start = stop

        def encode(numbers: np.ndarray, texts: reasons.Texts) -> Columns:
            blank = dict.fromkeys(self.sources, Cells([""] * len(numbers)))
            changed = blank | {name: Cells(list(each)) for name, each in texts.items()}
            parts: list[Columns] = []
            for reader in self.readers:
                if isinstance(reader, Words | Embedding):
                    parts += reader.encode(changed)
                else:
                    parts += [part[numbers] for part in own.get(reader.name, ())]
            return self._join(parts)

        texts = {name: table[name].texts(name) for name in names}
        return reasons.reasons(texts, spans, chosen, top, encode, ask)

    def counts_of(self, texts: Cells) -> scipy.sparse.csr_array:
        """`x` of rows with these texts in each column of text, and nothing else."""
        parts: list[Columns] = []
        for reader in self.readers:
            if isinstance(reader, Words):
                parts += reader.encode({reader.name: texts})
            else:
                shapes = ((len(texts), len(part.features)) for part in reader.parts())
                parts += map(scipy.sparse.csr_array, shapes)
        return scipy.sparse.hstack(parts, "csr")

    def table(self, rows: object, name: str = "x") -> Table | None:
        """The columns that it reads; `None` if the rows are encoded already."""
        if self._is_encoded(rows, name):
            return None
        is_one_text = len(self.sources) == 1 and self.blocks[0].kind == "counts"
        if self.is_table and (cells.is_table(rows) or not is_one_text):
            table = cells.read_table(rows, name, self.sources)
        else:
            table = {self.sources[0]: cells.read_texts(rows, name)}
        if not len(table[self.sources[0]]):
            raise ValueError(f"{name} has no rows. Pass at least one.")
        return table

    def _is_encoded(self, rows: object, name: str) -> bool:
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
        are_numbers = all(isinstance(r, Number | LeftOut) for r in self.readers)
        raw_widths = len(self.sources), len(self.readers) * are_numbers
        if rows.shape[1] == self.blocks[-1].stop and rows.shape[1] in raw_widths:
            raise ValueError(
                f"{name} is an array that could hold raw values or encoded ones. Pass "
                f"raw values as a table with the columns {list(self.sources)!s:.200}, "
                f"and encoded ones as ssljax.as_matrix({name})."
            )
        return True

    def _join(self, parts: list[Columns]) -> Columns:
        dtype = checks.float_dtype()
        sparse = [part for part in parts if scipy.sparse.issparse(part)]
        has_text = any(block.kind == "counts" for block in self.blocks)
        if has_text or sum(part.shape[1] for part in sparse) > _MOST_DENSE_CATEGORIES:
            parts = [scipy.sparse.csr_array(part, dtype=dtype) for part in parts]
            return scipy.sparse.hstack(parts, "csr")
        x = np.zeros((parts[0].shape[0], self.blocks[-1].stop), dtype)
        for block, part in zip(self.blocks, parts, strict=True):
            if isinstance(part, np.ndarray):
                x[:, block.start : block.stop] = part
            else:
                rows = np.repeat(np.arange(len(x)), np.diff(part.indptr))
                x[rows, block.start + part.indices] = part.data
        return x

    def check_stored(self) -> None:
        stored.require(self.blocks and self.sources, "it reads no column.")
