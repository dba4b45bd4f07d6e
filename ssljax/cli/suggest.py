"""`ssljax suggest`: mark the rows of a file that are most worth a label."""

import textwrap
from typing import Any

import numpy as np

from ssljax.auto.learner import Auto
from ssljax.auto.suggestions import check_limit, suggest
from ssljax.cli import files, report
from ssljax.cli.source import is_empty
from ssljax.cli.table import check_no_labels_lost, read_data
from ssljax.estimate.sampling import open_rows


def run(options: Any) -> list[str]:
    """Write OUT, and return the report."""
    check_limit(options.count)
    files.check_outputs(options, options.file)
    source = files.open_source(options.file, [options.label], options)
    batches = list(source.batches())
    rows = [row for batch in batches for row in batch.rows]
    data = read_data(options, source, rows, to_fit=False)
    open_rows(data, options.count)
    num_labeled = np.count_nonzero(data.labeled)
    check_no_labels_lost(options, int(num_labeled))
    is_seen = np.asarray(data.targets).any(0)
    # A fit is never unsure about a class that it has not met.
    fit = Auto().fit(data) if is_seen.sum() > 1 and is_seen.all() else None
    ranks = np.full(data.num_rows, None)
    ranks[suggest(data, options.count, fit)] = range(1, options.count + 1)

    column = files.free_name(source, files.SUGGESTED, options.label)
    blank = files.label_column(source, options.label)
    with files.writing(options.out, source, blank | {column: [1]}) as add:
        for batch in batches:
            own, ranks = np.split(ranks, [sum(not is_empty(row) for row in batch.rows)])
            add(
                batch,
                *[[None] * len(batch.rows)] * len(blank),
                files.spread(batch, own),
            )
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
        *report.title(source),
        f"Wrote {options.out}.",
        *textwrap.wrap(advice, 88),
    ]
