"""`ssljax audit`: what can be trusted of a saved model, from a file of checked rows."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssljax.cli import cells, files, page, plot, predictions, table
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.predict import Predictor
from ssljax.cli.source import Source
from ssljax.core.limits import Decision
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.traces import Trace
from ssljax.estimate import grounds
from ssljax.estimate.auditing import (
    as_drawn,
    encoded_keys,
    read_checked,
    read_labels,
    read_levels,
)
from ssljax.estimate.checked import Checked
from ssljax.estimate.findings import findings_of
from ssljax.estimate.report import Audit
from ssljax.features.cells import Cells
from ssljax.saving.files import save

# Past so many probabilities, a random sample stands for the population.
_MOST_ENTRIES = 2**23
_CLASSES_SHOWN = 8


class _Population(NamedTuple):
    """A file of any length, with each row's key and whether it has a label."""

    source: Source
    keys: np.ndarray
    labeled: np.ndarray

    @property
    def members(self) -> np.ndarray:
        """A mask of the rows that have no label; if there are none, of all."""
        return self.labeled if self.labeled.all() else ~self.labeled


def audit(options: Options) -> list[str]:
    """Write any OUT and plot, and return the report."""
    if options.out and not options.population:
        raise ValueError("--out gets the rows of --population. Pass that file too.")
    predictor = Predictor(options)
    is_multilabel = isinstance(predictor.model, MultilabelModel)
    separator = (options.multilabel or ";") * is_multilabel
    options = dataclasses.replace(options, multilabel=separator)
    source = files.open_source(options.file, [*predictor.names, options.label], options)
    source.position(options.label)
    population = _survey(predictor, options) if options.population else None
    if population and options.out:
        predictions.check_columns(options, population.source, ["accepted", "possible"])
    checked = _read_checked(predictor, source, options, population)
    levels = read_levels(
        checked,
        *(options.precision, options.coverage, options.confidence),
        dict(options.recall),
        options.per_class,
    )
    stems = {table.stem(name) for name in source.names}
    is_stratified, lines = (
        options.stratified or table.STRATIFIED in stems,
        source.report(),
    )
    sample, part = None, 1.0
    if population:
        sample, count = _sample(predictor, population), population.members.sum()
        part = len(sample.proba) / count
        which = " that have no label" if count < len(population.keys) else ""
        lines.append(
            f"The population is the {count:,} rows of {options.population}{which}."
        )
    checked = as_drawn(checked, sample, is_stratified, part)
    found = findings_of(checked, sample, levels, predictor.model)
    if population and options.out:
        _write(predictor, population.source, options, found)
    if options.save:
        save(options.save, found.model)
    if options.plot:
        from matplotlib.figure import Figure

        figure = Figure(layout="constrained")
        found.plot(figure.add_subplot())
        plot.save(options.plot, figure)
    if options.report:
        _page(options, found, lines).write(options.report)
    lines += found.lines(_CLASSES_SHOWN)
    if any(written := (options.out, options.save, options.plot, options.report)):
        lines.append(predictions.wrote(*written))
    return lines


def _page(options: Options, found: Audit, notes: list[str]) -> page.Page:
    report = page.Page(f"Audit of {Path(options.model).name}")
    made = (
        f"The model's answers were compared with the checked labels in {options.file}."
    )
    report.section("Summary", made, *notes, *found._summary())
    shares = {label: page.interval(share) for label, share in found.shares.items()}
    report.classes(found.by_class, "the checked rows", **{"True share": shares})
    report.section("What can be trusted", *found._promises())
    report.section(
        "Reliability",
        "How often the checked rows are right at each confidence. On the dotted line, "
        "the model is right just as often as it claims.",
    )
    report.reliability(*found._reliability())
    return report


def _survey(predictor: Predictor, options: Options) -> _Population:
    source = files.open_source(options.population, predictor.names, options)
    positions, keys, labels = predictor.positions(source), [], []
    for rows in source.batches():
        keys.append(_keys(cells.filled_columns(rows, positions)))
        labels += _texts(rows, source, options.label)
    if not labels:
        raise ValueError(f"{source.path} has no rows below its header.")
    if options.multilabel:
        is_given = [bool(text.strip()) for text in labels]
        return _Population(source, np.concatenate(keys), np.array(is_given))
    title = f"Column {options.label!r}"
    _, codes = read_labels(
        title, labels, len(labels), predictor.classes, [*options.unlabeled]
    )
    return _Population(source, np.concatenate(keys), codes >= 0)


def _read_checked(
    predictor: Predictor,
    source: Source,
    options: Options,
    population: _Population | None,
) -> Checked:
    """The checked rows that count as evidence."""
    positions = predictor.positions(source)
    batches = list(predictor.batches(source, positions))
    rows = [row for batch in batches for row in batch.rows]
    if not (labels := _texts(rows, source, options.label)):
        raise ValueError(f"{source.path} has no rows below its header.")
    title = f"Column {options.label!r}"
    decision = predictor.model.decide(np.vstack([b.decision.proba for b in batches]))
    checked = read_checked(
        title,
        decision,
        labels,
        predictor.classes,
        [*options.unlabeled],
        multilabel=options.multilabel,
    )
    columns = cells.filled_columns(rows, positions)
    keys, is_given = _keys(columns), checked.is_given

    trace, sure = predictor.model.training_trace, decision.confidence[is_given]
    if trace.num_rows:
        named = predictor.named(source, columns)
        known = population.keys[population.labeled] if population else keys[:0]
        own, suspects = encoded_keys(predictor.model, named), np.isin(keys, known)
        grounds.refuse_training_rows(trace, own[is_given], sure, suspects[is_given])
    elif population:
        _refuse_labeled_rows(population, keys[is_given], sure)
    _refuse_suggested(source, rows, is_given)
    _refuse_predictions(source, options.label, checked)
    usual = trace.num_repeats, trace.num_rows
    if population:
        usual = grounds.count_repeats(population.keys[population.members])
    return checked.counting(grounds.without_copies(keys, checked.codes, *usual))


def _refuse_labeled_rows(
    population: _Population, keys: np.ndarray, confidence: np.ndarray
) -> None:
    """Without a trace, any label in the population may have been trained on."""
    trace = Trace.of_keys(population.keys, population.labeled, is_exact=True)
    try:
        grounds.refuse_training_rows(trace, keys, confidence)
    except ValueError as error:
        raise ValueError(
            f"Checked rows are labeled in {population.source.path} too, and the model "
            "does not record whether it was fitted on those labels. If it was, check "
            "new rows from ssljax draw. If not, take the labels out of that file."
        ) from error


def _refuse_suggested(source: Source, rows: list[Row], is_given: np.ndarray) -> None:
    """A random draw may meet a suggested row, but not mostly such."""
    is_suggested = np.zeros_like(is_given)
    for name in source.names:
        if table.stem(name) == table.SUGGESTED:
            texts = _texts(rows, source, name)
            ranks = [text for text in texts if text[:1].isdigit()]
            if len({*ranks}) == len(ranks):
                is_suggested |= [text[:1].isdigit() for text in texts]
    if is_suggested[is_given].mean() > 0.5:
        raise ValueError(
            f"The checked rows of {source.path} come from ssljax suggest, which does "
            "not choose typical ones. Check rows from ssljax draw."
        )


def _refuse_predictions(source: Source, label: str, checked: Checked) -> None:
    """A column of predictions is evidence only once a person has corrected it."""
    name, given = source.names[source.position(label)], checked.is_given
    is_ours = table.is_prediction(name, source.names) or name.endswith("_final")
    if is_ours and checked.is_right[given].all():
        raise ValueError(
            f"Column {name!r} of {source.path} holds the model's own predictions. Put "
            "the true labels in another column, and name that with --label."
        )


def _texts(rows: list[Row], source: Source, name: str) -> list[str]:
    """The cells of a column, which are empty if it is missing."""
    if not source.has(name):
        return ["" for row in rows if cells.is_data(row)]
    (column,) = cells.filled_columns(rows, [source.position(name)])
    return list(map(cells.as_text, column))


def _keys(columns: Sequence[list[object]]) -> np.ndarray:
    return grounds.identities(Cells([*map(cells.as_text, each)]) for each in columns)


def _sample(predictor: Predictor, population: _Population) -> Decision:
    """What the model makes of random members."""
    source, kept = population.source, []
    members = np.random.default_rng(0).permutation(np.flatnonzero(population.members))
    is_kept = np.zeros_like(population.labeled)
    is_kept[members[: _MOST_ENTRIES // len(predictor.classes)]] = True
    for batch in predictor.batches(source, predictor.positions(source)):
        own, is_kept = np.split(is_kept, [len(batch.decision.proba)])
        kept.append(batch.decision.proba[own])
    return predictor.model.decide(np.vstack(kept))


def _write(
    predictor: Predictor, source: Source, options: Options, found: Audit
) -> None:
    limits, classes = found._limits, found._checked.classes
    examples = {**predictions.audited_columns(limits), "unfamiliar": [True]}
    with predictions.writing(options, source, predictor.model, examples) as output:
        for batch in predictor.batches(source, predictor.positions(source)):
            more = predictor.columns(batch, limits, classes)
            output.write(batch.rows, batch.decision, more)
