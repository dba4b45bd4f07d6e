"""A model's predictions for the rows of a file, and the file that holds them."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ssljax._runtime import progress
from ssljax.cli import files
from ssljax.cli.source import Batch, Source
from ssljax.features.encoder import RawEncoder
from ssljax.saving.files import load

COLUMNS = "predicted", "confidence"


class Predictor:
    """A saved model that reads files.

    Attributes:
        names: The columns that it takes.
    """

    def __init__(self, options: Any) -> None:
        self.model = load(options.model, sentences=options.sentences)
        encoder = getattr(self.model, "input_encoder", None)
        if not isinstance(encoder, RawEncoder):
            raise ValueError(
                f"{options.model} was fitted on a matrix, so it cannot read a file's "
                "columns. Make one with ssljax label --model, Data.from_table or "
                "Data.from_texts."
            )
        self.names, self._is_table = encoder.sources, encoder.is_table

    def positions(self, source: Source, label: str | None = None) -> list[int]:
        """Of its columns. A model of plain texts takes a lone one of any name."""
        if not self._is_table:
            skipped = source.position(label) if label and source.has(label) else None
            rest = [at for at in range(len(source.names)) if at != skipped]
            if rest[1:]:
                added = files.ROW, files.SUGGESTED
                rest = [
                    at
                    for at in rest
                    if not files.is_named_after(source.names[at], *added)
                ]
            if len(rest) == 1:
                return rest
        return list(map(source.position, self.names))

    def batches(
        self, source: Source, positions: list[int]
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        """Each batch, with the probabilities of its rows that hold anything."""
        with progress.bar(None, "predict", "row") as bar:
            for batch in source.batches():
                columns = files.filled_columns(batch.rows, positions)
                proba = np.zeros((0, len(self.model.classes)))
                if columns[0]:
                    table = dict(zip(self.names, columns, strict=True))
                    proba = np.asarray(self.model.predict_proba(table))
                yield batch, proba
                bar.update(len(batch.rows))


def check_columns(options: Any, source: Source, names: Sequence[str] = COLUMNS) -> None:
    """Refuse a file that already has one of the new columns."""
    for name in names:
        if source.has(options.prefix + name):
            raise ValueError(
                f"{source.path} already has a column {options.prefix + name!r}. Pass "
                "--prefix new_ to keep both."
            )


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

    def write(self, batch: Batch, proba: np.ndarray, *more: Sequence[Any]) -> None:
        """All are for the rows that hold anything. The others get empty cells."""
        labels = [self._classes[index] for index in proba.argmax(1).tolist()]
        confidence = proba.max(1).astype(float).round(4)
        self.counts.update(labels)
        self.histogram += np.histogram(confidence, 100, (0, 1))[0]
        columns = labels, confidence.tolist(), *more
        self._add(batch, *(files.spread(batch, column) for column in columns))


@contextlib.contextmanager
def writing(
    options: Any, source: Source, classes: Sequence[Any], **more: Any
) -> Iterator[Output]:
    """Write OUT. `more` has examples of the cells of any further columns."""
    examples = dict(zip(COLUMNS, (classes, [0.5]), strict=True)) | more
    added = {options.prefix + name: cells for name, cells in examples.items()}
    with files.writing(options.out, source, added) as add:
        yield Output(add, classes)
