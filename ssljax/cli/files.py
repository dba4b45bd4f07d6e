"""Opening a file by its suffix, and writing its rows again with new columns."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ssljax._base.files import check_writable, write_atomically
from ssljax._base.streams import is_compressed
from ssljax.cli import plot, text
from ssljax.cli.arguments import Options
from ssljax.cli.source import Add, NewColumns, Source


class _Format(NamedTuple):
    reader: Callable[[Path, Sequence[str], Options], Source]
    writer: Callable[
        [IO[bytes], Path, Source, NewColumns], contextlib.AbstractContextManager[Add]
    ]


def _format(path: Path, suffix: str) -> _Format:
    """Arrow and openpyxl are slow to import, and most files need neither."""
    match suffix.lower():
        case ".csv" | ".tsv" | ".tab" | ".txt":
            return _Format(text.Delimited, text.write_delimited)
        case ".jsonl" | ".ndjson":
            return _Format(text.JsonLines, text.write_json_lines)
        case ".parquet" | ".pq":
            from ssljax.cli import parquet

            return _Format(parquet.Parquet, parquet.write)
        case ".xlsx":
            from ssljax.cli import workbook

            return _Format(workbook.Workbook, workbook.write)
    raise ValueError(
        f"{path} must end in .csv, .tsv, .jsonl, .parquet or .xlsx, to show its format."
    )


def check_outputs(options: Options) -> None:
    """Refuse, before any work, outputs that are unwritable or would cost a file."""
    outputs = [path for path in (options.out, options.model, options.plot) if path]
    inputs = {
        Path(path).resolve() for path in (options.file, options.population) if path
    }
    if len({Path(path).resolve() for path in outputs} - inputs) < len(outputs):
        raise ValueError("The input, --out, the model and --plot need a file each.")
    if options.out:
        _format(Path(options.out), Path(options.out).suffix)
        check_writable(options.out)
    if options.plot:
        plot.check(options.plot)


def open_source(name: str, wanted: Sequence[str], options: Options) -> Source:
    """A file of rows, whose header should have the `wanted` columns."""
    path = Path(name)
    suffix = Path(path.stem).suffix if is_compressed(path) else path.suffix
    return _format(path, suffix).reader(path, wanted, options)


@contextlib.contextmanager
def writing(name: str, source: Source, added: NewColumns) -> Iterator[Add]:
    """Write rows of `source`. The file appears only if the whole block succeeds."""
    path = Path(name)
    writer = _format(path, path.suffix).writer
    with write_atomically(path) as file, writer(file, path, source, added) as add:
        yield add
