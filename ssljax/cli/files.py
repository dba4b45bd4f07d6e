"""Opening a file by its suffix, and writing its rows again with predictions."""

import collections
import contextlib
import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssljax._base.files import check_writable, write_atomically
from ssljax.cli import delimited, plot
from ssljax.cli.source import Batch, Source, is_empty

# Each suffix's module and reader. The larger libraries are imported only when needed.
_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], ("delimited", "Delimited")),
    **dict.fromkeys([".jsonl", ".ndjson"], ("json_lines", "JsonLines")),
    **dict.fromkeys([".parquet", ".pq"], ("parquet", "Parquet")),
    ".xlsx": ("workbook", "Workbook"),
}


def _format(path: Path, suffix: str) -> tuple[Any, Any]:
    if suffix.lower() not in _FORMATS:
        raise ValueError(
            f"{path} must end in .csv, .tsv, .jsonl, .parquet or .xlsx, to show its "
            "format."
        )
    name, reader = _FORMATS[suffix.lower()]
    module = importlib.import_module(f"ssljax.cli.{name}")
    return module, getattr(module, reader)


def open_source(options: Any, wanted: Sequence[str]) -> Source:
    """The command's FILE, once nothing is seen to stand in the way of its outputs."""
    path, out = Path(options.file), Path(options.out)
    _format(out, out.suffix)
    given = [options.file, options.out, options.model, options.plot]
    if len({Path(p).resolve() for p in given if p}) < len([*filter(None, given)]):
        raise ValueError("The input, --out, the model and --plot need a file each.")
    check_writable(out)
    if options.plot:
        plot.check(options.plot)
    is_packed = path.suffix.lower() in delimited.OPENERS
    suffix = Path(path.stem).suffix if is_packed else path.suffix
    source = _format(path, suffix)[1](path, wanted, options)
    for name in new_columns(options):
        if name.casefold() in map(str.casefold, source.names):
            raise ValueError(
                f"{path} already has a column {name!r}. Pass --prefix new_ to keep "
                "both."
            )
    return source


def new_columns(options: Any) -> tuple[str, str]:
    """What the predictions and their confidences are called."""
    return f"{options.prefix}predicted", f"{options.prefix}confidence"


def filled_columns(
    rows: list[Sequence[Any]], positions: Sequence[int]
) -> list[list[Any]]:
    """Some columns, of the rows that hold anything."""
    rows = [row for row in rows if not is_empty(row)]
    return [[delimited.unguarded(row[at]) for row in rows] for at in positions]


class Output:
    """Takes batches with their probabilities, and keeps a tally of bounded size.

    Attributes:
        counts: The rows predicted as each class.
        histogram: The rows in each hundredth of confidence, `[100]`.
    """

    def __init__(self, add: Any, classes: Sequence[Any]) -> None:
        self._add, self._classes = add, classes
        self.counts = collections.Counter(dict.fromkeys(classes, 0))
        self.histogram = np.zeros(100, int)

    def write(self, batch: Batch, proba: np.ndarray) -> None:
        """`proba` is for the rows that hold anything. The others get empty cells."""
        labels = [self._classes[index] for index in proba.argmax(1).tolist()]
        confidence = proba.max(1).astype(float).round(4)
        self.counts.update(labels)
        self.histogram += np.histogram(confidence, 100, (0, 1))[0]
        answers = zip(labels, confidence.tolist(), strict=True)
        cells = [(None, None) if is_empty(row) else next(answers) for row in batch.rows]
        self._add(batch, *zip(*cells, strict=True))


@contextlib.contextmanager
def writing(options: Any, source: Source, classes: Sequence[Any]) -> Iterator[Output]:
    """Write OUT, and then any plot. OUT appears only if the whole block succeeds."""
    path = Path(options.out)
    module, _ = _format(path, path.suffix)
    added = dict(zip(new_columns(options), (classes, [0.5]), strict=True))
    with write_atomically(path) as file, module.write(file, path, source, added) as add:
        output = Output(add, classes)
        yield output
    if options.plot:
        plot.draw(options.plot, output.counts, output.histogram)
