"""`ssljax label`: fit `Auto` to a file, and label its rows."""

import textwrap
import warnings
from typing import Any

import numpy as np

from ssljax._base.files import check_writable
from ssljax._linalg.matrix import to_host
from ssljax.auto.learner import Auto, predict_in_batches
from ssljax.auto.names import phrase
from ssljax.cli import cells, files, report
from ssljax.cli.running import as_flags
from ssljax.cli.source import Source, is_empty
from ssljax.core.data import Data
from ssljax.core.labels import is_missing
from ssljax.features.parsing import category
from ssljax.saving.files import save


def run(options: Any) -> list[str]:
    """Write OUT and any model, and return the report."""
    if options.model:
        check_writable(options.model)
    if options.label is None and not options.classes:
        raise ValueError("Name the column of labels with --label, or give --classes.")
    source = files.open_source(options, [options.label] * (options.label is not None))
    if options.label is not None:
        source.position(options.label)
    batches = list(source.batches())
    data = _data(options, source, [row for batch in batches for row in batch.rows])
    fit = Auto().fit(data)
    proba = predict_in_batches(fit.model, to_host(data.x))
    with files.writing(options, source, data.classes) as output:
        for batch in batches:
            count = sum(not is_empty(row) for row in batch.rows)
            output.write(batch, proba[:count])
            proba = proba[count:]
    if options.model:
        save(options.model, fit.model)

    # What was left out comes first, so that a long list cannot hide it.
    columns = sorted(data.encoder.describe(), key=lambda line: "left out:" not in line)  # type: ignore[union-attr]
    account = fit.explanation.outlook, fit.explanation.verdict, fit.explanation.advice
    lines = [
        f"Read {data.num_rows:,} rows, of which {np.count_nonzero(data.labeled):,} "
        f"have one of {len(data.classes):,} labels.",
        *report.title(source),
        *report.listed(columns, "columns"),
        *(line for text in account for line in textwrap.wrap(as_flags(text), 88)),
        *report.outcome(output, options, [options.model]),
    ]
    if options.model and fit.model.holds_rows:
        lines.append("The model holds training rows: share it as you would the data.")
    return lines


def _data(options: Any, source: Source, rows: list[Any]) -> Data:
    positions = [source.position(name) for name in source.names]
    table = dict(zip(source.names, files.filled_columns(rows, positions), strict=True))
    name = ""  # No column has it.
    if options.label is not None:
        name = source.names[source.position(options.label)]
    table.setdefault(name, [None] * len(table[source.names[0]]))
    if not table[name]:
        raise ValueError(f"{source.path} has no rows below its header.")
    if source.header[1:] and source.header in rows:
        raise ValueError(
            f"{source.path} repeats its header among the rows, where {name!r} would "
            "count as a class. Delete the repeat."
        )
    table[name], classes = _labels(table[name], options)
    labeled = np.array([label is not None for label in table[name]])
    found = {*table[name]} - {None}
    if len(found) < 2 and not (
        options.sentences and sum(map(bool, map(phrase, classes or ()))) > 1
    ):
        held = f"only the class {found.pop()!r}" if found else "no labels"
        raise ValueError(
            f"{f'Column {name!r}' if name else source.path} has {held}. Label a row in "
            "each of two classes, or pass --sentences with --classes whose names say "
            "what they hold."
        )
    meant = set(map(category, found))
    if "-1" in meant and not (classes or meant == {"-1", "1"}):
        message = "-1 counts as a class. If it means 'no label', pass --unlabeled -1."
        warnings.warn(message, stacklevel=2)
    # An earlier run's answers would be taken for evidence.
    earlier = [n.removesuffix("predicted") for n in table if n.endswith("predicted")]
    pairs = [(f"{prefix}predicted", f"{prefix}confidence") for prefix in earlier]
    answers = ["predicted", *(n for pair in pairs if pair[1] in table for n in pair)]
    kinds = {n: "ignore" for n in answers if n in table and n != name}
    kinds |= {source.names[source.position(n)]: kind for n, kind in options.kind}
    return Data.from_table(
        table,
        name,
        kinds=kinds,
        sentences=options.sentences,
        labeled=labeled,
        classes=classes,
    )


def _labels(column: list[Any], options: Any) -> tuple[list[Any], Any]:
    """The labels and any given classes: of the file's type if it has one, else text."""
    column = [None if cell == [] or is_missing(cell) else cell for cell in column]
    texts = [cells.as_text(cell).strip() for cell in column]
    if options.unlabeled is not None:
        marks = {t for t in {*texts} if category(t) == category(options.unlabeled)}
        texts = ["" if text in marks else text for text in texts]
    labels = [
        (float(cell) if isinstance(cell, float) else cell) if text else None
        for cell, text in zip(column, texts, strict=True)
    ]
    kinds = {*map(type, labels)} - {type(None)}
    if options.classes or not (kinds <= {int, float} or kinds == {bool}):
        return [text or None for text in texts], options.classes
    return labels, None
