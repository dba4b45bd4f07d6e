"""The rows of a file as `Data`."""

import collections
import itertools
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import cast

from ssljax._base.types import Label
from ssljax.auto.names import phrase
from ssljax.cli import cells, labels, rules
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.source import Source
from ssljax.inputs.data import Data

# The columns in which `draw` and `suggest` number rows.
ROW, STRATIFIED, SUGGESTED = "row", "stratified_row", "suggested"
# The columns that they add, less any prefix, and what each cell then is.
_ADDED = {
    "predicted": ".*",
    "confidence": r"[01]([.,]\d*)?",
    "accepted|unfamiliar": "true|false",
    "possible|flagged": ".*",
    "doubt": "seems .*",
    "why": r"[^,.?!]{1,60}(, [^,.?!]{1,60}){0,2}",
    "p_.+": r"[01]([.,]\d*)?",
}
_TELLING = "predicted", "possible", "unfamiliar", "doubt"


def stem(name: str) -> str:
    """A column's name without the number of `suggested_2`."""
    return re.sub(r"_\d+$", "", name)


def is_prediction(name: str, names: Collection[str]) -> bool:
    """Whether the column is one of predictions, which has its confidence beside it."""
    prefix = name.removesuffix("predicted")
    return prefix != name and f"{prefix}confidence" in names


def final_name(source: Source) -> str:
    """That of the column which has the user's label, or else the prediction."""
    label = source.options.label
    if label and source.has(label):
        label = source.names[source.position(label)]
    return f"{label or 'label'}_final"


def read_data(
    options: Options, source: Source, rows: list[Row], *, to_fit: bool = True
) -> tuple[Data, dict[str, Sequence[object]], list[str]]:
    """The rows that are data; their columns; and how they were read.

    Unless `to_fit`, any labels will do, or none.
    """
    columns = cells.filled_columns(rows, range(len(source.names)))
    table: dict[str, Sequence[object]] = dict(zip(source.names, columns, strict=True))
    name = ""  # No column has it.
    has_votes, notes = bool(options.votes or options.rules), []
    if options.label and (source.has(options.label) or (to_fit and not has_votes)):
        name = source.names[source.position(options.label)]
    elif options.label and to_fit:
        labels.check_spelling(source, options.label)
        notes.append(f"There is no column {options.label!r}, and so no true label.")
    if not columns[0]:
        raise ValueError(f"{source.path} has no rows below its header.")
    column = labels.column_of(source, [rows])
    table[name] = given = labels.read(column, options)
    found = {*given} - {None}
    if options.multilabel:
        found = {label for each in found for label in cast(tuple[Label], each)}
    has_names = (
        options.sentences and sum(bool(phrase(c)) for c in options.classes or ()) > 1
    )
    needed = 1 if options.other or options.multilabel else 2
    if to_fit and len(found) < needed and not (has_names or has_votes):
        remedy = " For examples of one class alone, add --other NAME." * len(found)
        held = f"only the class {found.pop()!r}" if found else "no labels"
        raise ValueError(
            f"{f'Column {name!r}' if name else source.path} has {held}. Label a row in "
            "each of two classes (ssljax suggest says which to try), or pass "
            "--sentences with --classes whose names say what they hold." + remedy
        )
    voters = [source.names[source.position(each)] for each in options.votes]
    if name in voters:
        raise ValueError(f"{name!r} holds either true labels or votes. Pass it once.")
    votes = {voter: table.pop(voter) for voter in dict.fromkeys(voters)}
    earlier = _earlier_answers(table, final_name(source), found)
    answers = [n for n in (*earlier, *source.bookkeeping) if n != name and n in table]
    kinds: dict[str, str] = dict.fromkeys(answers, "ignore")
    kinds |= {source.names[source.position(n)]: kind for n, kind in options.kinds}
    for column_name in (n for n, kind in kinds.items() if kind == "image"):
        table[column_name] = beside(source, table[column_name])
    if options.rules:
        read = [
            n for n in table if n != name and kinds.get(n) not in ("ignore", "image")
        ]
        votes |= rules.votes_of(options, map(table.__getitem__, read))
    data = Data.from_table(
        table,
        name,
        kinds=kinds,
        sentences=options.sentences,
        encoder=options.encoder or True,
        classes=options.classes or (None if votes else [*found]),
        unlabeled=list(options.unlabeled),
        votes=votes or None,
        multilabel=bool(options.multilabel),
        other=options.other,
    )
    return data, table, [*source.report(), *labels.report(column, given), *notes]


def beside(source: Source, paths: Sequence[object]) -> list[object]:
    """A relative path starts from the file's folder; if it is not there, from here."""
    folder = Path(source.path).parent
    texts = map(cells.bare_text, paths)
    return [str(folder / t) if t and os.path.isfile(folder / t) else t for t in texts]  # noqa: PTH113


def _earlier_answers(
    table: dict[str, Sequence[object]], final: str, classes: Collection[Label]
) -> list[str]:
    """The columns that these commands wrote, which would be taken for evidence."""
    sure = {"predicted", final, *(f"p_{cells.as_text(c)}" for c in classes)}
    found = [name for name in table if name in sure or name.endswith(final)]
    # A user's own column may have one of these names, but two under one prefix are
    # ours.
    by_prefix = collections.defaultdict(list)
    for name in filter(lambda name: name.endswith(final), table):
        by_prefix[name.removesuffix(final)].append(name)
    for (name, column), (names, cell) in itertools.product(
        table.items(), _ADDED.items()
    ):
        if named := re.fullmatch(f"(.*?)(?:{names})", name):
            texts = filter(None, {*map(cells.as_text, column)})
            if all(
                re.fullmatch(cell, text, re.IGNORECASE | re.DOTALL) for text in texts
            ):
                by_prefix[named[1]].append(name)
                found += [name] * (
                    names == "doubt" and any(map(cells.is_filled, column))
                )
    for names_found in by_prefix.values():
        telling = [name for name in names_found if name.endswith((*_TELLING, final))]
        found += names_found * bool(telling and names_found[1:])
    for name, column in table.items():
        if stem(name) in (SUGGESTED, STRATIFIED) and _holds_ranks(column):
            found.append(name)
    return found


def _holds_ranks(column: Sequence[object]) -> bool:
    """Whether it counts from 1, with gaps or else without repeats."""
    texts = [*map(cells.bare_text, column)]
    # A spreadsheet or a data frame may have saved 3 as 3.0.
    is_count = all(re.fullmatch(r"([1-9]\d*([.,]0+)?)?", text) for text in {*texts})
    return is_count and ("" in texts or len({*texts}) == len(texts))
