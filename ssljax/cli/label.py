"""`ssljax label`: fit `Auto` to a file, and label its rows."""

import textwrap

import numpy as np

from ssljax._base.types import Classes
from ssljax._linalg.matrix import to_host
from ssljax.auto.labeling import seeming_mistakes
from ssljax.auto.learner import Auto
from ssljax.auto.model import AutoFit, predict_in_batches
from ssljax.cli import cells, files, predictions, table
from ssljax.cli.arguments import Options, in_flags
from ssljax.cli.cells import Row
from ssljax.cli.source import Source
from ssljax.inputs.data import Data
from ssljax.saving.files import save

_NO_RANDOM_SAMPLE = (
    "Suggested rows are not typical ones, so this account can be far off. To measure "
    "the accuracy, use ssljax draw and ssljax audit."
)


def label(options: Options) -> list[str]:
    """Write OUT and any model, and return the report."""
    if not options.label and not options.classes:
        raise ValueError("Name the column of labels with --label, or give --classes.")
    wanted = [options.label] if options.label else []
    source = files.open_source(options.file, wanted, options)
    predictions.check_columns(options, source)
    if options.label:
        source.position(options.label)
    batches = list(source.batches())
    rows = [row for batch in batches for row in batch]
    data, notes = table.read_data(options, source, rows)

    fit = Auto().fit(data)
    proba = predict_in_batches(fit.model.replace(input_encoder=None), to_host(data.x))
    with predictions.writing(options, source, data.classes) as output:
        for batch in batches:
            count = sum(cells.is_data(row) for row in batch)
            output.write(batch, proba[:count])
            proba = proba[count:]
    if options.plot:
        output.plot(options.plot)
    if options.model:
        save(options.model, fit.model)

    lines = [
        *_account(source, data, notes, fit),
        *_doubts(fit, rows),
        *output.report(),
        predictions.wrote(options.out, options.model, options.plot),
    ]
    if options.model and fit.model.holds_rows:
        lines.append("The model holds training rows: share it as you would the data.")
    return lines


def _account(source: Source, data: Data, notes: list[str], fit: AutoFit) -> list[str]:
    """What was read, and what to expect of the model."""
    columns = data.encoder.describe() if data.encoder else []
    # What was left out comes first, so that a long list cannot hide it.
    columns.sort(key=lambda line: "left out:" not in line)
    texts = [fit.explanation.outlook, fit.explanation.verdict, fit.explanation.advice]
    if source.has(table.SUGGESTED):
        texts.append(_NO_RANDOM_SAMPLE)
    return [
        f"Read {data.num_rows:,} rows, of which {np.count_nonzero(data.labeled):,} "
        f"have one of {len(data.classes):,} labels.",
        *notes,
        *predictions.listed(columns, "columns"),
        *(line for text in texts for line in textwrap.wrap(in_flags(text), 88)),
    ]


def _doubts(fit: AutoFit, rows: list[Row]) -> list[str]:
    """The labels that seem wrong, each with its row's number and longest text."""
    numbers = [number for number, row in enumerate(rows) if cells.is_data(row)]
    proba, given = np.asarray(fit.out_of_fold), np.asarray(fit.targets).argmax(1)
    classes, lines = fit.model.classes, []
    for row in seeming_mistakes(fit):
        likely = proba[row].argmax()
        line = (
            f"row {numbers[row] + 1} is {classes[given[row]]!r} but seems "
            f"{classes[likely]!r} ({proba[row, likely]:.0%})"
        )
        text = _longest_text(rows[numbers[row]], classes)
        lines.append(f"{line}: {text:.40}" if text else line)
    head = "Labels to look at again, counting rows from 1 below the header:"
    return [head, *predictions.listed(lines, "labels")] if lines else []


def _longest_text(row: Row, classes: Classes) -> str:
    """A number or a label would not tell what the row is."""
    texts = [text for text in map(cells.as_text, row) if any(map(str.isalpha, text))]
    return max((t for t in texts if t.strip() not in classes), key=len, default="")
