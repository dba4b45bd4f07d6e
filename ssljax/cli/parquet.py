"""Parquet, through pyarrow."""

import contextlib
import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ssljax.cli import cells
from ssljax.cli.delimited import Delimited
from ssljax.cli.source import Batch, Source

_BYTES_PER_READ = 2**22
_TYPES = {
    frozenset([bool]): pa.bool_(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([datetime.datetime]): pa.timestamp("us"),
}


class Parquet(Source):
    """Its batches keep their Arrow form, so that Parquet gets every type back."""

    def _read_header(self) -> list[Any]:
        with self.path.open("rb") as file:
            self.schema = pq.read_schema(file)
        return self.schema.names

    def _batches(self) -> Iterator[Batch]:
        with self.path.open("rb") as file:
            reader, done = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False), 0
            for group in range(reader.num_row_groups):
                facts = reader.metadata.row_group(group)
                size = _BYTES_PER_READ * facts.num_rows // (facts.total_byte_size + 1)
                for part in reader.iter_batches(min(max(size, 1), 8192), [group]):
                    rows = zip(*map(_values, part.columns), strict=True)
                    start = done
                    for batch in self._batched(
                        (f"row {number}", row, None)
                        for number, row in enumerate(rows, done + 1)
                    ):
                        yield Batch(
                            batch.rows, part.slice(done - start, len(batch.rows))
                        )
                        done += len(batch.rows)


def _values(column: Any) -> list[Any]:
    if pa.types.is_timestamp(column.type):  # Python has no nanoseconds: text has.
        coarse = column.cast(pa.timestamp("us", column.type.tz), safe=False)
        if coarse.cast(column.type) != column:
            coarse = column.cast(pa.string())
        column = coarse
    if pa.types.is_float32(column.type):  # So that 0.1 does not become 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()


@contextlib.contextmanager
def write(
    file: IO[bytes], path: Path, origin: Source, added: dict[str, Sequence[Any]]
) -> Iterator[Any]:
    """A column keeps its type if it has one that holds it exactly, or else is text."""
    schema = origin.schema if isinstance(origin, Parquet) else _schema(origin)
    kept = len(schema)
    for name, examples in added.items():
        schema = schema.append(pa.field(name, _type({*map(_kind, examples)})))

    def add(batch: Batch, *columns: Sequence[Any]) -> None:
        if isinstance(origin, Parquet):
            arrays = batch.original.columns
        else:
            arrays = list(map(_array, zip(*batch.rows, strict=True), schema.types))
        arrays += map(_array, columns, schema.types[kept:])
        writer.write_batch(pa.record_batch(arrays, schema=schema))

    with pq.ParquetWriter(file, schema) as writer:
        yield add


def _schema(origin: Source) -> Any:
    kinds: list[set[type]] = [set() for _ in origin.header]
    for batch in () if isinstance(origin, Delimited) else origin.batches():
        for found, column in zip(kinds, zip(*batch.rows, strict=True), strict=True):
            found.update(map(_kind, column))
    return pa.schema(zip(origin.unique_names(), map(_type, kinds), strict=True))


class _LongInteger(int):
    """Stands for an integer that int64 holds, and float64 does not."""


def _kind(cell: Any) -> type:
    if type(cell) is int and abs(cell) > 2**53:
        return _LongInteger if abs(cell) < 2**63 else str
    return float if isinstance(cell, float) else type(cell)


def _type(kinds: set[type]) -> Any:
    kinds = kinds - {type(None)}
    if kinds and kinds <= {int, _LongInteger}:
        return pa.int64()
    return _TYPES.get(frozenset(kinds), pa.string())


def _array(column: Sequence[Any], kind: Any) -> Any:
    if kind == pa.string():
        texts = (None if cell is None else cells.as_text(cell) for cell in column)
        column = [text and text.encode(errors="backslashreplace") for text in texts]
    return pa.array(column, kind)
