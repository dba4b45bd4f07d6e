"""The files that a command writes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ssljax._base.files import check_writable, write_atomically
from ssljax.cli import files, plot
from ssljax.cli.arguments import Options
from ssljax.cli.source import Add, NewColumns, Source


def check_outputs(options: Options) -> None:
    """Refuse, before any work, outputs that are unwritable or would cost a file."""
    outputs = [path for path in (options.out, options.model, options.plot) if path]
    inputs = {
        Path(path).resolve() for path in (options.file, options.population) if path
    }
    if len({Path(path).resolve() for path in outputs} - inputs) < len(outputs):
        raise ValueError("The input, --out, the model and --plot need a file each.")
    if options.out:
        files.format_of(Path(options.out), Path(options.out).suffix)
        check_writable(options.out)
    if options.plot:
        plot.check(options.plot)


@contextlib.contextmanager
def writing(name: str, source: Source, added: NewColumns) -> Iterator[Add]:
    """Write rows of `source`. The file appears only if the whole block succeeds."""
    path = Path(name)
    writer = files.format_of(path, path.suffix).writer
    with write_atomically(path) as file, writer(file, path, source, added) as add:
        yield add
