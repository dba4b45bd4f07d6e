"""The reader and the writer of a file, by its suffix."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ssljax._base.streams import is_compressed
from ssljax.cli import objects, text
from ssljax.cli.arguments import Options
from ssljax.cli.source import Add, NewColumns, Source

_REMEDIES = {
    **dict.fromkeys(
        [".xls", ".xlsb", ".xlsm", ".ods", ".numbers", ".html", ".htm"],
        " A spreadsheet can open such a file, and save it as .xlsx.",
    ),
    ".zip": " Unpack it, and name the file that it holds.",
}


class _Format(NamedTuple):
    reader: Callable[[Path, Sequence[str], Options], Source]
    writer: Callable[
        [IO[bytes], Path, Source, NewColumns], contextlib.AbstractContextManager[Add]
    ]


def format_of(path: Path, suffix: str) -> _Format:
    """Arrow and openpyxl are slow to import, and most files need neither."""
    match suffix.lower():
        case ".csv" | ".tsv" | ".tab" | ".txt":
            return _Format(text.Delimited, text.write_delimited)
        case ".jsonl" | ".ndjson":
            return _Format(objects.Json, objects.write_lines)
        case ".json":
            return _Format(objects.Json, objects.write_array)
        case ".parquet" | ".pq":
            from ssljax.cli import parquet

            return _Format(parquet.Parquet, parquet.write)
        case ".xlsx":
            from ssljax.cli import workbook

            return _Format(workbook.Workbook, workbook.write)
    remedy = _REMEDIES.get(suffix.lower(), "")
    raise ValueError(
        f"{path} must end in .csv, .tsv, .json, .jsonl, .parquet or .xlsx, to show its "
        f"format.{remedy}"
    )


def open_source(name: str, wanted: Sequence[str], options: Options) -> Source:
    """A file of rows, whose header should have the `wanted` columns."""
    path = Path(name)
    suffix = Path(path.stem).suffix if is_compressed(path) else path.suffix
    return format_of(path, suffix).reader(path, wanted, options)
