"""Parquet, through pyarrow."""

import contextlib
import datetime
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ssljax.cli import cells
from ssljax.cli.cells import Record, Row
from ssljax.cli.source import Add, NewColumns, Source

_BYTES_PER_READ = 2**22
_TYPES = {
    frozenset([bool]): pa.bool_(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([datetime.datetime]): pa.timestamp("us"),
}


class _Stored(Record):
    """A row with its place in Arrow's form, so that Parquet gets every type back."""

    part: pa.RecordBatch
    at: int


class Parquet(Source):
    """It is read a few megabytes at a time, however large its row groups are."""

    def _read_header(self) -> Row:
        with self.path.open("rb") as file:
            self.schema = _opened(file).schema_arrow
        frame = self.schema.pandas_metadata or {}
        self.indexes = [n for n in frame.get("index_columns", ()) if isinstance(n, str)]
        self._pandas_types = {
            column.get("field_name"): str(column.get("numpy_type"))
            for column in frame.get("columns", ())
        }
        return self.schema.names

    def _rows(self) -> Iterator[Record]:
        numbers = itertools.count(1)
        for part in self._parts():
            columns = map(self._cells, part.schema.names, part.columns)
            for at, values in enumerate(zip(*columns, strict=True)):
                row = _Stored(values, f"row {next(numbers)}")
                row.part, row.at = part, at
                yield row

    def _cells(self, name: str, column: pa.Array) -> list[object]:
        """The periods of pandas are stored as counts, and read as its CSV has them."""
        kind, values = self._pandas_types.get(name, ""), _values(column)
        if not kind.startswith("period["):
            return values
        try:
            import pandas as pd
        except ImportError as error:
            raise ValueError(
                f"Column {name!r} of {self.path} holds periods that only pandas can "
                "read. Install pandas, or save the column as text or dates."
            ) from error
        counts = [pd.NaT.value if value is None else value for value in values]
        periods = pd.arrays.PeriodArray(np.array(counts, np.int64), dtype=kind)
        return [None if each is pd.NaT else str(each) for each in periods]

    def _parts(self) -> Iterator[pa.RecordBatch]:
        with self.path.open("rb") as file:
            reader = _opened(file)
            for group in range(reader.num_row_groups):
                facts = reader.metadata.row_group(group)
                size = _BYTES_PER_READ * facts.num_rows // (facts.total_byte_size + 1)
                yield from reader.iter_batches(min(max(size, 1), 8192), [group])


def _opened(file: IO[bytes]) -> pq.ParquetFile:
    """Spark's times have no unit. In nanoseconds, the year 9999 would wrap to 1816."""
    return pq.ParquetFile(
        file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def _values(column: pa.Array) -> list[object]:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_timestamp(column.type):  # Python has no nanoseconds: text has.
        coarse = column.cast(pa.timestamp("us", column.type.tz), safe=False)
        if coarse.cast(column.type) != column:
            coarse = column.cast(pa.string())
        column = coarse
    if pa.types.is_float32(column.type):  # So that 0.1 does not become 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        return column.to_pylist()
    except OverflowError:  # Python's dates end with the year 9999.
        return column.cast(pa.string()).to_pylist()


@contextlib.contextmanager
def write(
    file: IO[bytes], path: Path, origin: Source, added: NewColumns
) -> Iterator[Add]:
    """A column keeps its type if it has one that holds it exactly, or else is text."""
    schema = origin.schema if isinstance(origin, Parquet) else _schema(origin)
    kept = len(schema)
    for name, examples in added.items():
        schema = schema.append(pa.field(name, _type({*map(_kind, examples)})))

    def add(rows: Sequence[Row], columns: Sequence[Sequence[object]]) -> None:
        if stored := [row for row in rows if isinstance(row, _Stored)]:
            arrays = pa.Table.from_batches(_slices(stored)).columns
        else:
            arrays = list(map(_array, zip(*rows, strict=True), schema.types))
        arrays += map(_array, columns, schema.types[kept:])
        writer.write_table(pa.table(arrays, schema=schema))

    with pq.ParquetWriter(file, schema) as writer:
        yield add


def _slices(rows: list[_Stored]) -> Iterator[pa.RecordBatch]:
    """One for each run of neighbors. Arrow can slice every type, but not `take` it."""
    first, count = rows[0], 0
    for row in rows:
        if row.part is not first.part or row.at != first.at + count:
            yield first.part.slice(first.at, count)
            first, count = row, 0
        count += 1
    yield first.part.slice(first.at, count)


def _schema(origin: Source) -> pa.Schema:
    kinds: list[set[type]] = [set() for _ in origin.header]
    for batch in origin.batches() if origin.is_typed else ():
        for found, column in zip(kinds, zip(*batch, strict=True), strict=True):
            found.update(map(_kind, column))
    return pa.schema(zip(origin.unique_names(), map(_type, kinds), strict=True))


class _LongInteger(int):
    """Stands for an integer that int64 holds, and float64 does not."""


def _kind(cell: object) -> type:
    if type(cell) is int and abs(cell) > 2**53:
        return _LongInteger if abs(cell) < 2**63 else str
    return float if isinstance(cell, float) else type(cell)


def _type(kinds: set[type]) -> pa.DataType:
    kinds = kinds - {type(None)}
    if kinds and kinds <= {int, _LongInteger}:
        return pa.int64()
    return _TYPES.get(frozenset(kinds), pa.string())


def _array(column: Sequence[object], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        texts = (None if cell is None else cells.as_text(cell) for cell in column)
        column = [text and text.encode(errors="backslashreplace") for text in texts]
    return pa.array(column, kind)
