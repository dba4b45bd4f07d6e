"""`ssljax audit`: what can be trusted of a saved model, from a file of checked rows."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from ssljax._base.types import Classes, Label
from ssljax.cli import cells, files, plot, predictions
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.predict import Predictor
from ssljax.cli.source import NewColumns, Source
from ssljax.cli.table import labels_of
from ssljax.estimate import sampling
from ssljax.estimate.auditing import read_checked
from ssljax.estimate.findings import Checked, findings_of
from ssljax.features.spelling import category

# Past so many probabilities, a random sample stands for the population.
_MOST_ENTRIES = 2**23
_COLUMNS: NewColumns = {"accepted": [True], "possible": [""]}


def audit(options: Options) -> list[str]:
    """Write any OUT and plot, and return the report."""
    if options.out and not options.population:
        raise ValueError("--out gets the rows of --population. Pass that file too.")
    predictor = Predictor(options)
    source = files.open_source(options.file, [*predictor.names, options.label], options)
    checked, keys = _read_checked(predictor, source, options)
    findings = functools.partial(
        findings_of,
        precision=options.precision,
        coverage=options.coverage,
        confidence=options.confidence,
        model=None,
    )
    found, lines = findings(checked, None), source.report()
    if options.population:
        source = files.open_source(options.population, predictor.names, options)
        rest = _read_population(predictor, source, options, checked, found.threshold)
        doubts = sampling.signs_of_training(keys, rest.keys, rest.labeled)
        checked = checked._replace(doubts=(*checked.doubts, *doubts))
        found = findings(checked, rest.sample())
        count = rest.labeled.count(False) or len(rest.labeled)
        which = " that have no label" if count < len(rest.labeled) else ""
        lines.append(f"The population is the {count:,} rows of {source.path}{which}.")
    lines += str(found).splitlines()
    if options.plot:
        from matplotlib.figure import Figure

        figure = Figure(layout="constrained")
        found.plot(figure.add_subplot())
        plot.save(options.plot, figure)
    if options.out or options.plot:
        lines.append(predictions.wrote(options.out, options.plot))
    return lines


def _read_checked(
    predictor: Predictor, source: Source, options: Options
) -> tuple[Checked, list[int]]:
    """The checked rows, and the keys of those that have a label."""
    source.position(options.label)
    positions, classes = predictor.positions(source), predictor.classes
    pairs = list(predictor.batches(source, positions))
    rows = [row for batch, _ in pairs for row in batch]
    if not (labels := labels_of(rows, source, options)):
        raise ValueError(f"{source.path} has no rows below its header.")
    y = _as_classes(labels, classes)
    checked = read_checked(np.vstack([proba for _, proba in pairs]), y, classes)
    keys = zip(_keys(rows, positions), y, strict=True)
    return checked, [key for key, label in keys if label is not None]


def _as_classes(labels: Sequence[Label], classes: Classes) -> list[Label]:
    """The model's own class for each label, however its file spells or types it."""
    exact = {cells.as_text(label): label for label in classes}
    near = {category(text): label for text, label in exact.items()}
    return [
        exact.get(text, near.setdefault(category(text), text)) if text else None
        for text in map(cells.as_text, labels)
    ]


def _keys(rows: list[Row], positions: list[int]) -> list[int]:
    """Equal for rows that the model cannot tell apart."""
    read = zip(*cells.filled_columns(rows, positions), strict=True)
    return [hash(tuple(category(cells.as_text(cell)) for cell in row)) for row in read]


class _Population:
    """What is kept of a file of any length.

    Attributes:
        keys: Each row's.
        labeled: Whether each row has a label.
    """

    def __init__(self, num_classes: int) -> None:
        self.keys: list[int] = []
        self.labeled: list[bool] = []
        self._proba = np.zeros((0, num_classes), np.float32)
        self._ranks = np.zeros(0)
        self._random = np.random.default_rng(0)

    def add(self, proba: np.ndarray, keys: list[int], labeled: list[bool]) -> None:
        self.keys += keys
        self.labeled += labeled
        ranks = np.r_[self._ranks, self._random.random(len(proba)) + labeled]
        kept = np.argsort(ranks, kind="stable")[: _MOST_ENTRIES // proba.shape[1]]
        self._proba, self._ranks = np.vstack([self._proba, proba])[kept], ranks[kept]

    def sample(self) -> np.ndarray:
        """The probabilities of random rows, without labels if there are any such."""
        return self._proba[self._ranks < 1] if self._ranks[0] < 1 else self._proba


def _read_population(
    predictor: Predictor,
    source: Source,
    options: Options,
    checked: Checked,
    threshold: float,
) -> _Population:
    """Read it once, and on the way write any OUT."""
    positions, classes = predictor.positions(source), predictor.classes
    population = _Population(len(classes))
    with contextlib.ExitStack() as stack:
        if options.out:
            predictions.check_columns(options, source, _COLUMNS)
            writing = predictions.writing(options, source, classes, **_COLUMNS)
            output = stack.enter_context(writing)
        for rows, proba in predictor.batches(source, positions):
            labeled = [each is not None for each in labels_of(rows, source, options)]
            population.add(proba, _keys(rows, positions), labeled)
            if options.out:
                sets = checked.named_sets(proba, options.coverage) if len(proba) else []
                possible = [" | ".join(map(cells.as_text, each)) for each in sets]
                accepted = (proba.max(1) >= threshold).tolist()
                output.write(rows, proba, accepted, possible)
        if not population.keys:
            raise ValueError(f"{source.path} has no rows below its header.")
    return population
