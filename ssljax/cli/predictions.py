"""Writing predictions beside the rows of a file, and reporting on them."""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ssljax._base.types import Classes
from ssljax.cli import cells, outputs, plot
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.source import Add, Source

_COLUMNS = "predicted", "confidence"
_MOST_LINES = 12
_SURE = 80  # Percent.


def check_columns(options: Options, source: Source, more: Iterable[str] = ()) -> None:
    """Refuse a file that already has one of the new columns."""
    for name in *_COLUMNS, *more:
        if source.has(options.prefix + name):
            raise ValueError(
                f"{source.path} already has a column {options.prefix + name!r}. Pass "
                "--prefix new_ to keep both."
            )


class Output:
    """Takes batches with their probabilities, and keeps a tally of bounded size."""

    def __init__(self, add: Add, classes: Classes) -> None:
        self._add, self._classes = add, classes
        self._counts = collections.Counter(dict.fromkeys(classes, 0))
        self._histogram = np.zeros(100, int)  # By hundredths of confidence.

    def write(
        self, rows: Sequence[Row], proba: np.ndarray, *more: Sequence[object]
    ) -> None:
        """All are for the rows that hold anything. The others get empty cells."""
        labels = [self._classes[index] for index in proba.argmax(1).tolist()]
        confidence = proba.max(1).astype(float).round(4)
        self._counts.update(labels)
        self._histogram += np.histogram(confidence, 100, (0, 1))[0]
        columns = labels, confidence.tolist(), *more
        self._add(rows, [cells.spread(rows, column) for column in columns])

    def report(self) -> list[str]:
        """The predicted shares, and the confidence."""
        total = self._counts.total()
        counts = self._counts.most_common() if total else []
        shares = [f"{n / total:4.0%}  {label} ({n:,})" for label, n in counts]
        sure = self._histogram[_SURE:].sum() / max(total, 1)
        return [
            f"Predicted {total:,} rows:",
            *listed(shares, "classes"),
            f"{sure:.0%} of them have a confidence of {_SURE}% or more.",
        ]

    def plot(self, path: str) -> None:
        """Draw the same."""
        plot.draw(path, self._counts, self._histogram)


@contextlib.contextmanager
def writing(
    options: Options, source: Source, classes: Classes, **more: Sequence[object]
) -> Iterator[Output]:
    """Write OUT. `more` has examples of the cells of any further columns."""
    examples = dict(zip(_COLUMNS, (classes, [0.5]), strict=True)) | more
    added = {options.prefix + name: each for name, each in examples.items()}
    with outputs.writing(options.out, source, added) as add:
        yield Output(add, classes)


def listed(lines: list[str], what: str) -> list[str]:
    """The first few lines, indented."""
    rest = len(lines) - _MOST_LINES
    shown = lines if rest <= 1 else [*lines[:_MOST_LINES], f"and {rest} more {what}"]
    return [f"  {line}" for line in shown]


def wrote(*paths: str) -> str:
    """The line that names those of the files that were asked for."""
    return f"Wrote {', '.join(filter(None, paths))}."
