"""The rows of a file as `Data`."""

import argparse
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ssljax._base.values import is_missing
from ssljax.auto.names import phrase
from ssljax.cli import cells, files
from ssljax.cli.source import Source, is_empty
from ssljax.features.parsing import category
from ssljax.inputs.data import Data


def read_data(
    options: Any, source: Source, rows: list[Any], *, to_fit: bool = True
) -> Data:
    """The rows that hold anything. Unless `to_fit`, any labels will do, or none."""
    positions = [source.position(name) for name in source.names]
    table = dict(zip(source.names, files.filled_columns(rows, positions), strict=True))
    name = ""  # No column has it.
    if options.label is not None and (to_fit or source.has(options.label)):
        name = source.names[source.position(options.label)]
    table.setdefault(name, [None] * len(table[source.names[0]]))
    if not table[name]:
        raise ValueError(f"{source.path} has no rows below its header.")
    if source.header[1:] and source.header in rows:
        raise ValueError(
            f"{source.path} repeats its header among the rows, where {name!r} would "
            "count as a class. Delete the repeat."
        )
    table[name], classes = read_labels(table[name], options)
    labeled = np.array([label is not None for label in table[name]])
    found = {*table[name]} - {None}
    has_names = options.sentences and sum(map(bool, map(phrase, classes or ()))) > 1
    if len(found) < 2 and not to_fit:
        classes = classes or [*found]
    elif len(found) < 2 and not has_names:
        held = f"only the class {found.pop()!r}" if found else "no labels"
        raise ValueError(
            f"{f'Column {name!r}' if name else source.path} has {held}. Label a row in "
            "each of two classes (ssljax suggest says which to try), or pass "
            "--sentences with --classes whose names say what they hold."
        )
    meant = set(map(category, found))
    if "-1" in meant and not (classes or meant == {"-1", "1"}):
        message = "-1 counts as a class. If it means 'no label', pass --unlabeled -1."
        warnings.warn(message, stacklevel=2)
    kinds = {n: "ignore" for n in _earlier_answers(table) if n != name}
    kinds |= {source.names[source.position(n)]: kind for n, kind in options.kind}
    return Data.from_table(
        table,
        name,
        kinds=kinds,
        sentences=options.sentences,
        labeled=labeled,
        classes=classes,
    )


def _earlier_answers(table: dict[str, list[Any]]) -> list[str]:
    """The columns that these commands wrote, which would be taken for evidence."""
    found = ["predicted"]
    for name, column in table.items():
        prefix = name.removesuffix("predicted")
        if prefix != name and f"{prefix}confidence" in table:
            found += [name, f"{prefix}confidence"]
            audited = [f"{prefix}accepted", f"{prefix}possible"]
            found += audited * all(each in table for each in audited)
        if files.is_named_after(name, files.SUGGESTED) and _holds_ranks(column):
            found.append(name)
    return [name for name in found if name in table]


def _holds_ranks(column: list[Any]) -> bool:
    """Whether it counts from 1, with gaps or else without repeats."""
    texts = ["" if is_missing(c) else cells.as_text(c).strip() for c in column]
    # A spreadsheet or a data frame may have saved 3 as 3.0.
    is_count = all(re.fullmatch(r"([1-9]\d*([.,]0+)?)?", text) for text in {*texts})
    return is_count and ("" in texts or len({*texts}) == len(texts))


def read_labels(column: list[Any], options: Any) -> tuple[list[Any], Any]:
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


def labels_of(rows: list[Any], source: Source, options: Any) -> list[Any]:
    """Those of the rows that hold anything; all `None` if the column is missing."""
    if not source.has(options.label):
        return [None for row in rows if not is_empty(row)]
    (column,) = files.filled_columns(rows, [source.position(options.label)])
    return read_labels(column, options)[0]


def check_no_labels_lost(options: Any, kept: int) -> None:
    """Refuse an OUT that was filled in by hand: one with more than `kept` labels."""
    if not (Path(options.out).is_file() and Path(options.out).stat().st_size):
        return
    as_written = {"encoding": "utf-8", "sheet": None, "no_quotes": False}
    options = argparse.Namespace(**vars(options) | as_written)
    try:
        old = files.open_source(options.out, [options.label], options)
        labels = (labels_of(batch.rows, old, options) for batch in old.batches())
        if sum(label is not None for part in labels for label in part) <= kept:
            return
        holds = "holds"
    except ValueError:  # A spreadsheet may have saved it in another encoding.
        holds = "may hold"
    raise ValueError(
        f"{options.out} {holds} labels that would be lost. Name another --out, or "
        "delete that file."
    )
