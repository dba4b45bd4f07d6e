"""`ssljax predict`: a saved model's labels, one batch of rows at a time."""

from collections.abc import Iterator

import numpy as np

from ssljax._runtime import progress
from ssljax.cli import cells, files, headers, predictions, table
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.source import Source
from ssljax.features.columns import Number, Reader
from ssljax.features.encoder import RawEncoder
from ssljax.features.images import ImageEncoder, Pictures
from ssljax.features.network_rows import Pixels, Tokens
from ssljax.pretrained.pictures import PictureError
from ssljax.saving.files import load

_LARGEST_FRACTION = 2


def predict(options: Options) -> list[str]:
    """Write OUT, and return the report."""
    predictor = Predictor(options)
    source = files.open_source(options.file, predictor.names, options)
    predictions.check_columns(options, source)
    positions = predictor.positions(source)
    with predictions.writing(options, source, predictor.classes) as output:
        for rows, proba in predictor.batches(source, positions):
            output.write(rows, proba)
    if options.plot:
        output.plot(options.plot)
    wrote = predictions.wrote(options.out, options.plot)
    return [*source.report(), *output.report(), wrote]


class Predictor:
    """A saved model that reads files.

    Attributes:
        names: The columns that it takes.
        classes: The model's.
        model: As it was loaded.
    """

    def __init__(self, options: Options) -> None:
        model = load(
            options.model, sentences=options.sentences, encoder=options.encoder
        )
        encoder = getattr(model, "input_encoder", None)
        readers: tuple[Reader, ...] = ()
        if isinstance(encoder, RawEncoder):
            readers, self.names = encoder.readers, encoder.sources
            self._pictures = [r.name for r in readers if isinstance(r, Pictures)]
        elif isinstance(encoder, Tokens):
            self.names, self._pictures = ("text",), []
        elif isinstance(encoder, ImageEncoder | Pixels):
            self.names, self._pictures = ("image",), ["image"]
        else:
            raise ValueError(
                f"{options.model} was fitted on a matrix, so it cannot read a file's "
                "columns. Make one with ssljax label --model, Data.from_table or "
                "Data.from_texts."
            )
        self.model, self.classes, self._label = model, model.classes, options.label
        self._is_table = isinstance(encoder, RawEncoder) and encoder.is_table
        # A model from before percent formats were read holds their fractions.
        self._fractions = {
            reader.name
            for reader in readers
            if isinstance(reader, Number)
            and reader.format.unit != "%"
            and abs(reader.center) <= _LARGEST_FRACTION
        }

    def positions(self, source: Source) -> list[int]:
        """Of its columns. A model of plain texts takes a lone one of any name."""
        if not (self._is_table and (source.has_header or self.names[1:])):
            rest = list(range(len(source.names)))
            if source.has(self._label):
                rest.remove(source.position(self._label))
            if len(rest) > 1:
                rest = [at for at in rest if not _is_added(source, source.names[at])]
            if len(rest) == 1:
                return rest
        return [_position(source, name) for name in self.names]

    def named(
        self, source: Source, columns: list[list[object]]
    ) -> dict[str, list[object]]:
        """Its columns as the model takes them."""
        named = dict(zip(self.names, columns, strict=True))
        for name in self._fractions:
            named[name] = [getattr(cell, "fraction", cell) for cell in named[name]]
        return named | {
            name: table.beside(source, named[name]) for name in self._pictures
        }

    def batches(
        self, source: Source, positions: list[int]
    ) -> Iterator[tuple[list[Row], np.ndarray]]:
        """Each batch, with the probabilities of its rows that are data."""
        done = 0
        with progress.bar(None, "predict", "row") as bar:
            for rows in source.batches():
                columns = cells.filled_columns(rows, positions)
                proba = np.zeros((0, len(self.classes)))
                if columns[0]:
                    try:
                        proba = self.model.predict_proba(self.named(source, columns))
                    except PictureError as error:
                        raise error.after(done) from error
                    proba, done = np.asarray(proba), done + len(proba)
                yield rows, proba
                bar.update(len(rows))


def _is_added(source: Source, name: str) -> bool:
    return name in source.bookkeeping or headers.is_added(name)


def _position(source: Source, name: str) -> int:
    """Jira repeats a column only as often as an export needs. The rest are empty."""
    if not source.has(name) and source.has(headers.stem(name)):
        return cells.NO_COLUMN
    return source.position(name)
