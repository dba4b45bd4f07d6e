"""`ssljax suggest` and `ssljax draw`: choose rows for a person to label."""

import itertools
import textwrap

import jax
import numpy as np

from ssljax._base.keys import host_random
from ssljax.auto import labeling
from ssljax.auto.learner import Auto
from ssljax.cli import cells, files, labels, outputs, table
from ssljax.cli.arguments import Options
from ssljax.cli.predict import Predictor
from ssljax.cli.source import NewColumns, Source
from ssljax.estimate.design import Design
from ssljax.estimate.sampling import check_count, open_rows

_FEWEST_TO_FIT = 10


def suggest(options: Options) -> list[str]:
    """Write all rows, with those most worth a label numbered. Return the report."""
    labeling.check_limit(options.count)
    source = files.open_source(options.file, [options.label], options)
    blank = _label_column(source, options.label)
    source.check_output(options.out)
    batches = list(source.batches())
    rows = [row for batch in batches for row in batch]
    data, _, notes = table.read_data(options, source, rows, to_fit=False)
    open_rows(data, options.count)
    num_labeled = int(np.count_nonzero(data.labeled))

    is_seen = np.asarray(data.targets).any(0)
    # A fit is never unsure about a class that it has not met.
    can_fit = is_seen.sum() > 1 and (is_seen.all() or options.aim is not None)
    can_fit |= data.is_multilabel and is_seen.any() and num_labeled >= _FEWEST_TO_FIT
    can_fit |= data.other is not None and num_labeled >= _FEWEST_TO_FIT
    fit = Auto().fit(data) if can_fit or data.votes is not None else None
    chosen = labeling.suggest(data, options.count, fit, aim=options.aim).tolist()
    rank_of = {row: rank for rank, row in enumerate(chosen, 1)}
    ranks = map(rank_of.get, range(data.num_rows))

    column = _free_name(source, table.SUGGESTED, options.label)
    with outputs.writing(options.out, source, {**blank, column: [1]}) as add:
        for batch in batches:
            empty = [[None] * len(batch) for _ in blank]
            add(batch, [*empty, cells.spread(batch, ranks)])
    kind = "stand for different groups of rows with no label"
    if fit is not None:
        kind = "are varied, and the model is unsure of them"
    if options.aim is not None:
        kind = f"are varied, and the likeliest to be {options.aim!r}"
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
    if options.model:
        design = Design(_probabilities(options, source)[is_open], count)
        drawn = set(numbers[design.draw(random)].tolist())
    else:
        drawn = set(random.permutation(numbers)[:count].tolist())

    name = table.STRATIFIED if options.model else table.ROW
    column = _free_name(source, name, options.label)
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
        + " Audit that same model, with the whole file as --population."
        * bool(options.model)
    )
    return [
        f"Drew {count:,} of the {len(numbers):,} rows that have no label.",
        *source.report(),
        *labels.report(written, given),
        _wrote(options, blank),
        *textwrap.wrap(advice, 88),
    ]


def _probabilities(options: Options, source: Source) -> np.ndarray:
    predictor = Predictor(options)
    batches = predictor.batches(source, predictor.positions(source))
    return np.vstack([batch.decision.proba for batch in batches])


def _free_name(source: Source, name: str, label: str) -> str:
    """`name`, or if it is taken, the first of `name_2`, `name_3`, ... that is not."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    names = itertools.chain([name], numbered)
    return next(n for n in names if not source.has(n) and n != cells.folded(label))


def _label_column(source: Source, name: str) -> NewColumns:
    """What must be added for the user to have a column to fill in."""
    if source.has(name):
        return {}
    labels.check_spelling(source, name)
    return {name: [""]}


def _wrote(options: Options, blank: NewColumns) -> str:
    added = f", with a new, empty column {options.label!r}" if blank else ""
    return f"Wrote {options.out}{added}."
