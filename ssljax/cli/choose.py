"""`ssljax suggest` and `ssljax draw`: choose rows for a person to label."""

import difflib
import itertools
import textwrap

import jax
import numpy as np

from ssljax._base.keys import host_random
from ssljax.auto import labeling
from ssljax.auto.learner import Auto
from ssljax.cli import cells, files, labels, outputs, table
from ssljax.cli.arguments import Options
from ssljax.cli.source import NewColumns, Source
from ssljax.estimate.sampling import check_count, open_rows


def suggest(options: Options) -> list[str]:
    """Write all rows, with those most worth a label numbered. Return the report."""
    labeling.check_limit(options.count)
    source = files.open_source(options.file, [options.label], options)
    blank = _label_column(source, options.label)
    batches = list(source.batches())
    rows = [row for batch in batches for row in batch]
    data, notes = table.read_data(options, source, rows, to_fit=False)
    open_rows(data, options.count)
    num_labeled = int(np.count_nonzero(data.labeled))

    is_seen = np.asarray(data.targets).any(0)
    # A fit is never unsure about a class that it has not met.
    fit = Auto().fit(data) if is_seen.sum() > 1 and is_seen.all() else None
    chosen = labeling.suggest(data, options.count, fit).tolist()
    rank_of = {row: rank for rank, row in enumerate(chosen, 1)}
    ranks = map(rank_of.get, range(data.num_rows))

    column = _free_name(source, table.SUGGESTED, options.label)
    with outputs.writing(options.out, source, {**blank, column: [1]}) as add:
        for batch in batches:
            empty = [[None] * len(batch) for _ in blank]
            add(batch, [*empty, cells.spread(batch, ranks)])
    kind = "stand for large groups of rows with no label"
    if fit is not None:
        kind = "are varied, and the model is unsure of them"
    advice = (
        f"The column {column!r} numbers {options.count:,} rows from 1. They {kind}. "
        f"Fill in their {options.label!r}, and pass that file to ssljax label, or to "
        "ssljax suggest for more."
    )
    return [
        f"Read {data.num_rows:,} rows, of which {num_labeled:,} have a label.",
        *notes,
        _wrote(options, blank),
        *textwrap.wrap(advice, 88),
    ]


def draw(options: Options) -> list[str]:
    """Write random unlabeled rows alone, to be checked. Return the report."""
    source = files.open_source(options.file, [options.label], options)
    blank = _label_column(source, options.label)
    is_data: list[bool] = []
    written: list[object] = []
    for batch in source.batches():
        is_data += map(cells.is_data, batch)
        written += labels.column_of(source, [batch])
    given = labels.read(written, options)
    is_open = np.array([label is None for label in given], bool)
    numbers = 1 + np.flatnonzero(is_data)[is_open]
    count = check_count(options.count, len(numbers))
    random = host_random(jax.random.key(options.seed % 2**31))
    drawn = set(random.permutation(numbers)[:count].tolist())

    column = _free_name(source, table.ROW, options.label)
    start = 1
    with outputs.writing(options.out, source, {**blank, column: [1]}) as add:
        for batch in source.batches():
            if own := {n: row for n, row in enumerate(batch, start) if n in drawn}:
                empty = [[None] * len(own) for _ in blank]
                add(list(own.values()), [*empty, list(own)])
            start += len(batch)
    advice = (
        f"Fill in {options.label!r} in every row, and pass that file to ssljax audit. "
        "Keep these labels out of the file that you train on."
    )
    return [
        f"Drew {count:,} of the {len(numbers):,} rows that have no label.",
        *source.report(),
        *labels.report(written, given),
        _wrote(options, blank),
        *textwrap.wrap(advice, 88),
    ]


def _free_name(source: Source, name: str, label: str) -> str:
    """`name`, or if it is taken, the first of `name_2`, `name_3`, ... that is not."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    names = itertools.chain([name], numbered)
    return next(n for n in names if not source.has(n) and n != cells.folded(label))


def _label_column(source: Source, name: str) -> NewColumns:
    """What must be added for the user to have a column to fill in."""
    if source.has(name):
        return {}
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
    return {name: [""]}


def _wrote(options: Options, blank: NewColumns) -> str:
    added = f", with a new, empty column {options.label!r}" if blank else ""
    return f"Wrote {options.out}{added}."
