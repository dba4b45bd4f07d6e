"""`ssljax predict`: a saved model's labels, one batch of rows at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ssljax._base.types import Classes
from ssljax._runtime import effort, progress
from ssljax.auto.model import FEW_ROWS
from ssljax.cli import cells, files, headers, predictions, table
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.differences import Differences
from ssljax.cli.page import Page
from ssljax.cli.source import Source
from ssljax.core.encoders import Guesses
from ssljax.core.limits import Decision, Limits
from ssljax.features.columns import Reader
from ssljax.features.encoder import RawEncoder
from ssljax.features.images import ImageEncoder, Pictures
from ssljax.features.measures import Number
from ssljax.features.network_rows import Pixels, Tokens
from ssljax.pretrained.pictures import PictureError
from ssljax.saving.files import load

_LARGEST_FRACTION = 2


class Batch(NamedTuple):
    """Some rows of a file, and what the model makes of those that are data."""

    rows: list[Row]
    columns: dict[str, list[object]]
    x: object
    guesses: Guesses | None
    decision: Decision


def predict(options: Options) -> list[str]:
    """Write OUT, and return the report."""
    predictor = Predictor(options)
    model, limits = predictor.model, predictor.model.audit_limits
    source = files.open_source(options.file, predictor.names, options)
    examples = {"unfamiliar": [True], **predictions.audited_columns(limits)}
    positions, differences = predictor.positions(source), Differences(model)
    num_accepted = 0
    with predictions.writing(options, source, model, examples) as output:
        for batch in predictor.batches(source, positions):
            more = predictor.columns(batch, limits, model.classes)
            if batch.x is not None:
                is_odd = np.array(more["unfamiliar"])
                differences.add(batch.x, batch.guesses, batch.decision, is_odd)
            num_accepted += more.get("accepted", []).count(True)
            output.write(batch.rows, batch.decision, more)
    found = differences.report()
    if limits is not None:
        found.append(
            f"{num_accepted:,} rows are accepted by the audit's thresholds. Its "
            "promises hold only for rows like those that were checked."
        )
    if options.plot:
        output.plot(options.plot)
    if options.report:
        report = Page(f"Predictions for {source.path.name}")
        made = f"The saved model {options.model} labeled the rows, in {options.out}."
        meaning = "An unfamiliar row is unlike all that the model learned from."
        report.section("Summary", made, *source.report(), meaning, *found)
        output.add_to(report, differences.training_shares)
        report.write(options.report)
    return [
        *source.report(),
        *output.report(),
        *predictions.wrapped(*found),
        predictions.wrote(options.out, options.plot, options.report),
    ]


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
        if np.ndim(getattr(model, "status", 0)):
            raise ValueError(
                f"{options.model} holds all the models of a sweep. Save one."
            )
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
        self._why = options.why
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

    def batches(self, source: Source, positions: list[int]) -> Iterator[Batch]:
        """Each is encoded once."""
        done, model = 0, self.model
        with progress.bar(None, "predict", "row") as bar:
            for rows in _without_short_end(source.batches()):
                columns = cells.filled_columns(rows, positions)
                named, x, guesses = self.named(source, columns), None, None
                proba = np.zeros((0, len(self.classes)))
                if columns[0]:
                    try:
                        x, guesses = model.input_encoder.read(named)
                    except PictureError as error:
                        raise error.after(done) from error
                    with effort.brief(done + len(rows) <= FEW_ROWS):
                        proba = model._predict_read(x, guesses, must_succeed=True)[1]
                    done += len(proba)
                yield Batch(rows, named, x, guesses, model.decide(proba))
                bar.update(len(rows))

    def columns(
        self, batch: Batch, limits: Limits | None, classes: Classes
    ) -> dict[str, list[object]]:
        """What is added beside the predictions. An audit may know of more `classes`."""
        model, decision = self.model, batch.decision.widened(len(classes))
        is_odd, why = np.zeros(0, bool), []
        if batch.x is not None:
            is_odd = model._unfamiliar(batch.x, batch.guesses)
            if self._why:
                why = model._explain(batch.columns, batch.decision.chosen)
        found = {"unfamiliar": is_odd.tolist(), "why": predictions.why(why)}
        if limits is not None:
            found |= predictions.audited(limits, classes, decision)
            found["accepted"] = (limits.accepts(decision) & ~is_odd).tolist()
        return found


def _without_short_end(batches: Iterator[list[Row]]) -> Iterator[list[Row]]:
    """A short last batch joins the one before it, and needs no program of its own."""
    held = next(batches, [])
    for batch in batches:
        if 2 * len(batch) <= len(held):
            yield held + batch
            held = next(batches, [])
        else:
            yield held
            held = batch
    if held:
        yield held


def _is_added(source: Source, name: str) -> bool:
    return name in source.bookkeeping or headers.is_added(name)


def _position(source: Source, name: str) -> int:
    """Jira repeats a column only as often as an export needs. The rest are empty."""
    if not source.has(name) and source.has(headers.stem(name)):
        return cells.NO_COLUMN
    return source.position(name)
