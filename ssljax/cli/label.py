"""`ssljax label`: fit `Auto` to a file, and label its rows."""

import textwrap
from typing import Any

import numpy as np

from ssljax._base.files import check_writable
from ssljax._linalg.matrix import to_host
from ssljax.auto.doubts import doubtful_labels
from ssljax.auto.learner import Auto, predict_in_batches
from ssljax.auto.model import AutoFit
from ssljax.cli import cells, files, plot, predictions, report
from ssljax.cli.running import as_flags
from ssljax.cli.source import is_empty
from ssljax.cli.table import read_data
from ssljax.saving.files import save

# A label is questioned if fits without it give another class this much.
_DOUBT = 0.7
_NO_RANDOM_SAMPLE = (
    "Suggested rows are not typical ones, so this account can be far off. To measure "
    "the accuracy, use ssljax draw and ssljax audit."
)


def run(options: Any) -> list[str]:
    """Write OUT and any model, and return the report."""
    if options.model:
        check_writable(options.model)
    if options.label is None and not options.classes:
        raise ValueError("Name the column of labels with --label, or give --classes.")
    files.check_outputs(options, options.file)
    wanted = [options.label] * (options.label is not None)
    source = files.open_source(options.file, wanted, options)
    predictions.check_columns(options, source)
    if options.label is not None:
        source.position(options.label)
    batches = list(source.batches())
    rows = [row for batch in batches for row in batch.rows]
    data = read_data(options, source, rows)
    fit = Auto().fit(data)
    proba = predict_in_batches(fit.model.replace(input_encoder=None), to_host(data.x))
    with predictions.writing(options, source, data.classes) as output:
        for batch in batches:
            count = sum(not is_empty(row) for row in batch.rows)
            output.write(batch, proba[:count])
            proba = proba[count:]
    if options.plot:
        plot.draw(options.plot, output.counts, output.histogram)
    if options.model:
        save(options.model, fit.model)

    # What was left out comes first, so that a long list cannot hide it.
    columns = sorted(data.encoder.describe(), key=lambda line: "left out:" not in line)  # type: ignore[union-attr]
    account = [fit.explanation.outlook, fit.explanation.verdict, fit.explanation.advice]
    if source.has(files.SUGGESTED):
        account.append(_NO_RANDOM_SAMPLE)
    lines = [
        f"Read {data.num_rows:,} rows, of which {np.count_nonzero(data.labeled):,} "
        f"have one of {len(data.classes):,} labels.",
        *report.title(source),
        *report.listed(columns, "columns"),
        *(line for text in account for line in textwrap.wrap(as_flags(text), 88)),
        *_doubts(fit, rows),
        *report.outcome(output, options, [options.model]),
    ]
    if options.model and fit.model.holds_rows:
        lines.append("The model holds training rows: share it as you would the data.")
    return lines


def _doubts(fit: AutoFit, rows: list[Any]) -> list[str]:
    """The labels that seem wrong, each with its row's number and longest text."""
    numbers = [number for number, row in enumerate(rows) if not is_empty(row)]
    proba, given = np.asarray(fit.out_of_fold), np.asarray(fit.targets).argmax(1)
    classes, lines = fit.model.classes, []
    for row in doubtful_labels(fit):
        if proba[row].max() >= _DOUBT and (likely := proba[row].argmax()) != given[row]:
            texts = map(cells.as_text, rows[numbers[row]])
            text = max(
                (t for t in texts if _is_telling(t, classes)), key=len, default=""
            )
            lines.append(
                f"row {numbers[row] + 1} is {classes[given[row]]!r} but seems "
                f"{classes[likely]!r} ({proba[row].max():.0%})"
                + f": {text:.40}"
                * bool(text)
            )
    head = "Labels to look at again, counting rows from 1 below the header:"
    return [head, *report.listed(lines, "labels")] if lines else []


def _is_telling(text: str, classes: tuple[Any, ...]) -> bool:
    return any(map(str.isalpha, text)) and text.strip() not in classes
