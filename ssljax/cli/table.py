"""The rows of a file as `Data`."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ssljax._base.values import is_missing
from ssljax.auto.names import phrase
from ssljax.cli import cells, labels
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.source import Source
from ssljax.inputs.data import Data

# The columns in which `draw` and `suggest` number rows.
ROW, SUGGESTED = "row", "suggested"


def stem(name: str) -> str:
    """A column's name without the number of `suggested_2`."""
    return re.sub(r"_\d+$", "", name)


def is_prediction(name: str, names: Collection[str]) -> bool:
    """Whether the column is one of predictions, which has its confidence beside it."""
    prefix = name.removesuffix("predicted")
    return prefix != name and f"{prefix}confidence" in names


def read_data(
    options: Options, source: Source, rows: list[Row], *, to_fit: bool = True
) -> tuple[Data, list[str]]:
    """The rows that are data, and how they were read.

    Unless `to_fit`, any labels will do, or none.
    """
    columns = cells.filled_columns(rows, range(len(source.names)))
    table: dict[str, Sequence[object]] = dict(zip(source.names, columns, strict=True))
    name = ""  # No column has it.
    if options.label and (to_fit or source.has(options.label)):
        name = source.names[source.position(options.label)]
    if not columns[0]:
        raise ValueError(f"{source.path} has no rows below its header.")
    column = labels.column_of(source, [rows])
    table[name] = given = labels.read(column, options)
    found = {*given} - {None}
    has_names = (
        options.sentences and sum(bool(phrase(c)) for c in options.classes or ()) > 1
    )
    if to_fit and len(found) < 2 and not has_names:
        held = f"only the class {found.pop()!r}" if found else "no labels"
        raise ValueError(
            f"{f'Column {name!r}' if name else source.path} has {held}. Label a row in "
            "each of two classes (ssljax suggest says which to try), or pass "
            "--sentences with --classes whose names say what they hold."
        )
    answers = [n for n in (*_earlier_answers(table), *source.bookkeeping) if n != name]
    kinds: dict[str, str] = dict.fromkeys(answers, "ignore")
    kinds |= {source.names[source.position(n)]: kind for n, kind in options.kinds}
    for column_name in (n for n, kind in kinds.items() if kind == "image"):
        table[column_name] = beside(source, table[column_name])
    data = Data.from_table(
        table,
        name,
        kinds=kinds,
        sentences=options.sentences,
        encoder=options.encoder or True,
        classes=options.classes or [*found],
    )
    return data, [*source.report(), *labels.report(column, given)]


def beside(source: Source, paths: Sequence[object]) -> list[object]:
    """A relative path starts from the file's folder; if it is not there, from here."""
    folder = Path(source.path).parent
    texts = ["" if is_missing(path) else cells.as_text(path).strip() for path in paths]
    return [str(folder / t) if t and os.path.isfile(folder / t) else t for t in texts]  # noqa: PTH113


def _earlier_answers(table: dict[str, Sequence[object]]) -> list[str]:
    """The columns that these commands wrote, which would be taken for evidence."""
    found = ["predicted"]
    for name, column in table.items():
        if is_prediction(name, table):
            prefix = name.removesuffix("predicted")
            found += [name, f"{prefix}confidence"]
            audited = [f"{prefix}accepted", f"{prefix}possible"]
            if all(each in table for each in audited):
                found += audited
        if stem(name) == SUGGESTED and _holds_ranks(column):
            found.append(name)
    return [name for name in found if name in table]


def _holds_ranks(column: Sequence[object]) -> bool:
    """Whether it counts from 1, with gaps or else without repeats."""
    texts = ["" if is_missing(c) else cells.as_text(c).strip() for c in column]
    # A spreadsheet or a data frame may have saved 3 as 3.0.
    is_count = all(re.fullmatch(r"([1-9]\d*([.,]0+)?)?", text) for text in {*texts})
    return is_count and ("" in texts or len({*texts}) == len(texts))
