"""`ssljax label`: fit `Auto` to a file, and label its rows."""

import numpy as np

from ssljax._linalg.matrix import to_host
from ssljax.auto.doubts import seeming_mistakes
from ssljax.auto.learner import Auto
from ssljax.auto.model import AutoFit, predict_in_batches
from ssljax.cli import cells, files, page, predictions, table
from ssljax.cli.arguments import Options, in_flags
from ssljax.cli.cells import Row
from ssljax.cli.source import Source
from ssljax.inputs.data import Data
from ssljax.saving.files import save
from ssljax.semi.voters import voter_lines

_COLUMNS_SHOWN, _CLASSES_SHOWN = 4, 6


def label(options: Options) -> list[str]:
    """Write OUT and any model, and return the report."""
    has_votes = bool(options.votes or options.rules)
    if not (options.label or options.classes or has_votes):
        raise ValueError("Name the column of labels with --label, or give --classes.")
    wanted = [*filter(None, [options.label, *options.votes])]
    source = files.open_source(options.file, wanted, options)
    final = table.final_name(source)
    predictions.check_columns(options, source, [final, "doubt"])
    batches = list(source.batches())
    rows = [row for batch in batches for row in batch]
    data, columns, notes = table.read_data(options, source, rows)
    more = predictions.probability_names(options, data.classes)
    predictions.check_columns(options, source, more)

    fit = Auto().fit(data)
    model, labeled = fit.model, np.asarray(data.labeled)
    proba = predict_in_batches(model._without_encoder(), to_host(data.x))
    if has_votes:  # The model alone knows nothing of them.
        proba = np.where(labeled[:, None], proba, fit.targets)
    decision, doubts = model.decide(proba), _doubts(options, fit)
    given = np.where(labeled[:, None], np.asarray(data.targets) > 0, decision.chosen)
    added: dict[str, list[object]] = {
        final: predictions.as_cells(options, model, given),
        "doubt": [*map(doubts.get, range(data.num_rows))],
    }
    if options.why:
        added["why"] = predictions.why(model._explain(columns, decision.chosen))
    examples = {final: predictions.examples_of(model), "doubt": [""]}
    with predictions.writing(options, source, model, examples) as output:
        for batch in batches:
            own = slice(output.total, output.total + sum(map(cells.is_data, batch)))
            output.write(
                batch, decision.take(own), {n: c[own] for n, c in added.items()}
            )
    if options.plot:
        output.plot(options.plot)
    if options.model:
        save(options.model, model)
    read = [
        f"Read {data.num_rows:,} rows, of which {labeled.sum():,} have "
        + (
            f"been given any of {len(data.classes):,} labels."
            if data.is_multilabel
            else f"one of {len(data.classes):,} labels."
        ),
        *notes,
    ]
    if options.report:
        _page(options, source, rows, data, fit, read, output, doubts).write(
            options.report
        )

    told, shares = fit.explanation, output.shares()
    lines = [
        *read,
        *predictions.listed(_columns(data), "columns", _COLUMNS_SHOWN),
        *predictions.wrapped(f"{in_flags(told.outlook)} {told.verdict}"),
        *told.class_lines(
            _CLASSES_SHOWN, rows={c: f"{s:.0%}" for c, s in shares.items()}
        ),
        *voter_lines(fit.sources, 3),
        output.summary(),
    ]
    if doubts:
        count = f"{len(doubts):,} label{'s seem' if len(doubts) > 1 else ' seems'}"
        lines.append(f"{count} wrong: see the column {options.prefix + 'doubt'!r}.")
    lines += predictions.wrapped(in_flags(told.advice))
    lines.append(
        predictions.wrote(options.out, options.model, options.plot, options.report)
    )
    if options.model and model.holds_rows:
        lines.append("The model holds training rows: share it as you would the data.")
    return lines


def _columns(data: Data) -> list[str]:
    """What was left out comes first, so that a long list cannot hide it."""
    lines = data.encoder.describe() if data.encoder else []
    return sorted(lines, key=lambda line: "left out:" not in line)


def _doubts(options: Options, fit: AutoFit) -> dict[int, str]:
    """What each label that seems wrong should be, by row; the clearest first."""
    rows = seeming_mistakes(fit)
    _, chosen, confidence = fit.model.decide(np.asarray(fit.out_of_fold)[rows])
    likely = map(cells.as_text, predictions.as_cells(options, fit.model, chosen))
    return {
        row: f"seems {label} ({sure:.0%})"
        for row, label, sure in zip(rows.tolist(), likely, confidence, strict=True)
    }


def _page(
    options: Options,
    source: Source,
    rows: list[Row],
    data: Data,
    fit: AutoFit,
    read: list[str],
    output: predictions.Output,
    doubts: dict[int, str],
) -> page.Page:
    report, told = page.Page(f"Labels for {source.path.name}"), fit.explanation
    report.section(
        "Summary",
        f"A model learned from the labels in {source.path.name}, and labeled each row. "
        f"In {options.out}, {options.prefix + table.final_name(source)!r} has "
        "the given label where there is one, and otherwise the model's.",
        *read,
        *map(in_flags, (told.outlook, told.verdict, told.advice)),
    )
    words = {label: ", ".join(own.words) for label, own in fit.by_class.items()}
    tested = "labeled rows, each by a fit that did not see it"
    report.classes(fit.by_class, tested, **{"Most telling words and columns": words})
    output.add_to(report, {})
    if fit.sources:
        report.section("Sources of votes", "How often each seems right is an estimate.")
        report.table(
            [
                "Source",
                "Votes on",
                "Seems right",
                "Counts for",
                "Answers naming no class",
            ],
            [
                (
                    name,
                    page.share(own.coverage),
                    page.share(own.accuracy or 0),
                    f"{own.say:.2g}",
                    f"{own.unread:,}",
                )
                for name, own in fit.sources.items()
            ],
        )
    if doubts:
        places = [getattr(row, "place", "") for row in rows if cells.is_data(row)]
        given = predictions.as_cells(options, fit.model, np.asarray(data.targets) > 0)
        report.section(
            "Labels to look at again", "Fits that did not see them disagree."
        )
        found = [(places[row], str(given[row]), text) for row, text in doubts.items()]
        report.table(["Where", "Label", "Doubt"], found)
    report.section("How the columns were read", *_columns(data))
    return report
