"""The column of labels, which is understood once, from all its cells."""

import difflib
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from ssljax._base.types import Label
from ssljax.cli import cells
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.source import Source
from ssljax.inputs import labels as label_codes
from ssljax.inputs.label_spellings import unwrapped

_MOST_SHOWN = 5


def column_of(source: Source, batches: Iterable[list[Row]]) -> list[object]:
    """A cell for each row that is data; all `None` if the file lacks the column."""
    label = source.options.label
    at = source.position(label) if label and source.has(label) else cells.NO_COLUMN
    column = (cell for rows in batches for cell in cells.filled_columns(rows, [at])[0])
    if source.options.multilabel:
        return list(column)
    return [unwrapped(_title(label), c) if isinstance(c, list) else c for c in column]


def read(column: Sequence[object], options: Options) -> list[Label]:
    """Numbers or booleans, if that is all that the file stores there; else text."""
    if options.multilabel:
        return _read_lists(column, options)
    other = [options.other] * (options.other not in (None, *(options.classes or ())))
    found, codes = label_codes.read(
        _title(options.label),
        list(map(cells.bare_text, column)),
        len(column),
        unlabeled=list(options.unlabeled),
        known=(*(options.classes or ()), *other),
    )
    pairs = list(zip(column, codes.tolist(), strict=True))
    values = [_value(cell) if code >= 0 else None for cell, code in pairs]
    kinds = {*map(type, values)} - {type(None)}
    if not (options.classes or other) and (kinds <= {int, float} or kinds == {bool}):
        return values
    return [found[code] if code >= 0 else None for _, code in pairs]


def as_texts(column: Sequence[object]) -> list[object]:
    """Each cell as text, or as a list of texts."""
    return [
        [*map(cells.bare_text, c)] if isinstance(c, list) else cells.bare_text(c)
        for c in column
    ]


def _read_lists(column: Sequence[object], options: Options) -> list[Label]:
    """A tuple of labels for each row that has been labeled."""
    classes, has = label_codes.read_sets(
        _title(options.label),
        as_texts(column),
        len(column),
        separator=options.multilabel,
        unlabeled=list(options.unlabeled),
        known=tuple(options.classes or ()),
    )
    return [
        None
        if np.isnan(row).any() or not (classes or cells.is_filled(cell))
        else tuple(itertools.compress(classes, row))
        for row, cell in zip(has, column, strict=True)
    ]


def check_spelling(source: Source, name: str) -> None:
    """Refuse a name that the file lacks, if it is a slip for a column with gaps."""
    # A slip changes a letter or so, whereas "subcategory" is another word.
    spellings = {
        cells.folded(n): n for n in source.names if abs(len(n) - len(name)) < 2
    }
    for near in difflib.get_close_matches(cells.folded(name), spellings, cutoff=0.75):
        at = source.position(spellings[near])
        parts = (cells.filled_columns(batch, [at])[0] for batch in source.batches())
        if not all(cells.is_filled(cell) for part in parts for cell in part):
            raise ValueError(
                f"{source.path} has no column {name!r}. Did you mean "
                f"{spellings[near]!r}? If not, add an empty column of the new name."
            )


def report(column: Sequence[object], labels: Sequence[Label]) -> list[str]:
    """The cells that were not taken as they are written."""
    pairs = dict(zip(map(cells.bare_text, column), labels, strict=True))
    marks = [repr(text) for text, label in pairs.items() if text and label is None]
    respelled = [
        f"{text!r} as {label!r}"
        for text, label in pairs.items()
        if isinstance(label, str) and text != label
    ]
    lines = []
    if respelled:
        lines.append(f"Read the labels {_listed(respelled)}.")
    if marks:
        lines.append(
            f"Took {_listed(marks)} for no label; --classes can say otherwise."
        )
    return lines


def _listed(texts: list[str]) -> str:
    rest = len(texts) - _MOST_SHOWN
    return f"{', '.join(texts[:_MOST_SHOWN]):.300}" + f" and {rest:,} more" * (rest > 0)


def _title(name: str) -> str:
    return f"Column {name!r}"


def _value(cell: object) -> Label:
    """A number stays text if it would lose its spelling, as the code 3.10 would."""
    text = cells.as_text(cell)
    if isinstance(cell, float):
        return float(cell) if str(float(cell)) == text else text
    return cell if isinstance(cell, int) else text
