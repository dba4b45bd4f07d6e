"""JSON Lines."""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from ssljax.cli import cells
from ssljax.cli.delimited import TextSource
from ssljax.cli.source import Batch, Refusal, Source


class JsonLines(TextSource):
    """Its columns are the keys of all its lines."""

    def _read_header(self) -> list[Any]:
        keys: dict[str, Any] = {}
        for _, record, _ in self._records():
            keys |= record
            self.check_columns(len(keys))
        return list(keys)

    def _batches(self) -> Iterator[Batch]:
        return self._batched(
            (place, list(map(record.get, self.header)), line)
            for place, record, line in self._records()
        )

    def _records(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        decode = json.JSONDecoder(parse_float=cells.Written).decode
        for number, line in enumerate(self._lines("\n"), 1):
            if line := line.strip():
                try:
                    record = decode(line)
                except (RecursionError, ValueError):
                    record = None
                if not isinstance(record, dict):
                    raise Refusal(
                        f"{self.path}, line {number}: it is not one whole JSON object, "
                        "as each line must be."
                    )
                yield f"line {number}", record, line


@contextlib.contextmanager
def write(
    file: IO[bytes], path: Path, origin: Source, added: dict[str, Any]
) -> Iterator[Any]:
    """A line of JSON Lines is copied as it is, and the new keys put at its end."""
    names = origin.unique_names()

    def add(batch: Batch, *columns: Sequence[Any]) -> None:
        for number, new in enumerate(zip(*columns, strict=True)):
            if isinstance(origin, JsonLines):
                old = batch.original[number][1:-1].strip()
            else:
                old = _members(names, batch.rows[number])
            line = f"{{{old}{', ' * bool(old)}{_members(added, new)}}}\n"
            file.write(line.encode(errors="backslashreplace"))

    yield add


def _members(names: Iterable[str], row: Sequence[Any]) -> str:
    # JSON has no NaN or infinity.
    row = [str(c) if isinstance(c, float) and not math.isfinite(c) else c for c in row]
    record = dict(zip(names, row, strict=True))
    return json.dumps(record, ensure_ascii=False, default=cells.as_text)[1:-1]
