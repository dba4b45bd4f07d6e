"""`ssljax audit`: what can be trusted of a saved model, from a file of checked rows."""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssljax.cli import cells, files, plot, predictions, table
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.predict import Predictor
from ssljax.cli.source import NewColumns, Source
from ssljax.core.traces import Trace
from ssljax.estimate import grounds
from ssljax.estimate.auditing import encoded_keys, read_checked, read_labels
from ssljax.estimate.findings import Checked, findings_of
from ssljax.features.cells import Cells

# Past so many probabilities, a random sample stands for the population.
_MOST_ENTRIES = 2**23
_COLUMNS: NewColumns = {"accepted": [True], "possible": [""]}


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
    source = files.open_source(options.file, [*predictor.names, options.label], options)
    source.position(options.label)
    population = _survey(predictor, options) if options.population else None
    checked = _read_checked(predictor, source, options, population)
    findings = functools.partial(
        findings_of,
        precision=options.precision,
        coverage=options.coverage,
        confidence=options.confidence,
        model=None,
    )
    found, lines = findings(checked, None), source.report()
    if population:
        sample = _predict(predictor, population, options, checked, found.threshold)
        found, count = findings(checked, sample), population.members.sum()
        which = " that have no label" if count < len(population.keys) else ""
        lines.append(
            f"The population is the {count:,} rows of {options.population}{which}."
        )
    lines += str(found).splitlines()
    if options.plot:
        from matplotlib.figure import Figure

        figure = Figure(layout="constrained")
        found.plot(figure.add_subplot())
        plot.save(options.plot, figure)
    if options.out or options.plot:
        lines.append(predictions.wrote(options.out, options.plot))
    return lines


def _survey(predictor: Predictor, options: Options) -> _Population:
    source = files.open_source(options.population, predictor.names, options)
    positions, keys, labels = predictor.positions(source), [], []
    for rows in source.batches():
        keys.append(_keys(cells.filled_columns(rows, positions)))
        labels += _texts(rows, source, options.label)
    if not labels:
        raise ValueError(f"{source.path} has no rows below its header.")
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
    pairs = list(predictor.batches(source, positions))
    rows = [row for batch, _ in pairs for row in batch]
    if not (labels := _texts(rows, source, options.label)):
        raise ValueError(f"{source.path} has no rows below its header.")
    title = f"Column {options.label!r}"
    proba = np.vstack([proba for _, proba in pairs])
    checked = read_checked(
        title, proba, labels, predictor.classes, [*options.unlabeled]
    )
    columns = cells.filled_columns(rows, positions)
    keys, is_given = _keys(columns), checked.y >= 0

    trace, sure = predictor.model.training_trace, proba.max(1)[is_given]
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
    return checked.counting(grounds.without_copies(keys, checked.y, *usual))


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
    name, given = source.names[source.position(label)], checked.y >= 0
    is_untouched = (checked.proba.argmax(1) == checked.y)[given].all()
    if is_untouched and table.is_prediction(name, source.names):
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


def _predict(
    predictor: Predictor,
    population: _Population,
    options: Options,
    checked: Checked,
    threshold: float,
) -> np.ndarray:
    """The probabilities of random members. On the way, it writes any OUT."""
    source, classes = population.source, predictor.classes
    members = np.random.default_rng(0).permutation(np.flatnonzero(population.members))
    is_kept = np.zeros_like(population.labeled)
    is_kept[members[: _MOST_ENTRIES // len(classes)]] = True
    kept = []
    with contextlib.ExitStack() as stack:
        if options.out:
            predictions.check_columns(options, source, _COLUMNS)
            writing = predictions.writing(options, source, classes, **_COLUMNS)
            output = stack.enter_context(writing)
        for rows, proba in predictor.batches(source, predictor.positions(source)):
            kept.append(proba[is_kept[: len(proba)]])
            is_kept = is_kept[len(proba) :]
            if options.out:
                sets = checked.named_sets(proba, options.coverage) if len(proba) else []
                possible = [" | ".join(map(cells.as_text, each)) for each in sets]
                accepted = (proba.max(1) >= threshold).tolist()
                output.write(rows, proba, accepted, possible)
    return np.vstack(kept)
