"""Writing predictions beside the rows of a file, and reporting on them."""

import collections
import contextlib
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ssljax._base.types import Classes, Label
from ssljax.cli import cells, outputs, page, plot
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.source import Add, NewColumns, Source
from ssljax.core.encoders import Reasons
from ssljax.core.limits import NEVER, Decision, Limits
from ssljax.core.model import Model
from ssljax.core.multilabel import MultilabelModel
from ssljax.inputs.label_spellings import folded

_MOST_LINES, _MOST_PROBABILITIES = 8, 1000
_SURE = 80  # Percent.


def check_columns(options: Options, source: Source, more: Iterable[str] = ()) -> None:
    """Refuse a file that already has one of the new columns, or could not take them."""
    for name in "predicted", "confidence", *more, *["why"] * options.why:
        if source.has(options.prefix + name):
            raise ValueError(
                f"{source.path} already has a column {options.prefix + name!r}. Pass "
                "--prefix new_ to keep both."
            )
    source.check_output(options.out)


def probability_names(options: Options, classes: Classes) -> list[str]:
    """Those of the columns of --probabilities."""
    if options.probabilities and len(classes) > _MOST_PROBABILITIES:
        raise ValueError(
            f"--probabilities takes up to {_MOST_PROBABILITIES:,} classes."
        )
    return [f"p_{cells.as_text(c)}" for c in classes if options.probabilities]


class Output:
    """Takes batches with the model's answers, and keeps a tally of bounded size."""

    def __init__(
        self, add: Add, options: Options, model: Model, names: list[str]
    ) -> None:
        self._add, self._options, self._model, self._names = add, options, model, names
        self.counts = collections.Counter(dict.fromkeys(model.classes, 0))
        self.total = 0
        self._histogram = np.zeros(100, int)  # By hundredths of confidence.

    def write(
        self,
        rows: Sequence[Row],
        decision: Decision,
        more: Mapping[str, Sequence[object]],
    ) -> None:
        """All are for the rows that hold anything. The others get empty cells."""
        classes, confidence = self._model.classes, decision.confidence.round(4)
        proba, chosen = (part[:, : len(classes)] for part in decision[:2])
        self.counts.update(dict(zip(classes, chosen.sum(0).tolist(), strict=True)))
        self.total += len(chosen)
        self._histogram += np.histogram(confidence, 100, (0, 1))[0]
        names = probability_names(self._options, classes)
        columns = {
            "predicted": as_cells(self._options, self._model, chosen),
            "confidence": confidence.tolist(),
            **dict(zip(names, proba.round(4).T.tolist() if names else (), strict=True)),
            **more,
        }
        self._add(rows, [cells.spread(rows, columns[name]) for name in self._names])

    def shares(self) -> dict[Label, float]:
        """Of the predicted classes, the largest first."""
        return {c: n / max(self.total, 1) for c, n in self.counts.most_common()}

    def summary(self) -> str:
        """How many rows there were, and how sure the model is."""
        sure = self._histogram[_SURE:].sum() / max(self.total, 1)
        return (
            f"Predicted {self.total:,} rows; {sure:.0%} of them have a confidence of "
            f"{_SURE}% or more."
        )

    def report(self) -> list[str]:
        """That, and the predicted shares."""
        shares = self.shares() if self.total else {}
        lines = [f"{part:4.0%}  {c} ({self.counts[c]:,})" for c, part in shares.items()]
        return [self.summary(), *listed(lines, "classes")]

    def plot(self, path: str) -> None:
        """Draw the same."""
        plot.draw(path, self.shares(), self._histogram)

    def add_to(self, report: page.Page, before: Mapping[Label, float]) -> None:
        """The same on a page, beside any shares in the training file."""
        report.section("Predictions", self.summary())
        report.table(
            ["Class", "Rows", "Share", *["In the training file"] * bool(before)],
            [
                [str(c), f"{self.counts[c]:,}", page.share(part)]
                + ([page.share(before[c])] if before else [])
                for c, part in self.shares().items()
            ],
        )
        report.section(
            "Confidence", "The model's own probability that a row's label is right."
        )
        report.histogram(self._histogram.reshape(20, 5).sum(1))


@contextlib.contextmanager
def writing(
    options: Options, source: Source, model: Model, more: NewColumns
) -> Iterator[Output]:
    """Write OUT. `more` has examples of the cells of any further columns."""
    examples = {
        "predicted": examples_of(model),
        "confidence": [0.5],
        **more,
        **{name: [0.5] for name in probability_names(options, model.classes)},
        **({"why": [""]} if options.why else {}),
    }
    check_columns(options, source, examples)
    added = {options.prefix + name: each for name, each in examples.items()}
    with outputs.writing(options.out, source, added) as add:
        yield Output(add, options, model, list(examples))


def examples_of(model: Model) -> Sequence[object]:
    """Of the cells that `as_cells` gives."""
    return [""] if isinstance(model, MultilabelModel) else model.classes


def as_cells(options: Options, model: Model, chosen: np.ndarray) -> list[object]:
    """From a mask of labels: each row's one, or its several as text."""
    if not isinstance(model, MultilabelModel):
        return [model.classes[k] for k in chosen.argmax(1).tolist()]
    # An empty cell would be read back as unlabeled.
    none = "[]" if "none" in (folded(str(c)) for c in model.classes) else "none"
    return [c or none for c in joined(model.classes, chosen, options.multilabel or ";")]


def joined(classes: Classes, mask: np.ndarray, separator: str) -> Iterator[str]:
    """For each row, the classes that it marks."""
    names = np.array([*map(cells.as_text, classes)], object)
    return (separator.join(names[row]) for row in mask)


def audited_columns(limits: Limits | None) -> NewColumns:
    """Those that an audit's thresholds add."""
    if limits is None:
        return {}
    flagged: NewColumns = {"flagged": [""]} if min(limits.flag) < NEVER else {}
    return {"accepted": [True], "possible": [""], **flagged}


def audited(
    limits: Limits, classes: Classes, decision: Decision
) -> dict[str, list[object]]:
    """The cells of `possible` and `flagged`."""
    order, sets = np.argsort(-decision.proba, kind="stable"), limits.sets(decision)
    names = np.array([*map(cells.as_text, classes)], object)
    pairs = zip(order, sets, strict=True)
    return {
        "possible": [
            " | ".join(names[ranked[is_in[ranked]]]) for ranked, is_in in pairs
        ],
        "flagged": [*joined(classes, decision.proba >= limits.flag, " | ")],
    }


def why(reasons: Iterable[Reasons]) -> list[object]:
    """The cells of that column."""
    return [", ".join(name for name, _ in own) for own in reasons]


def listed(lines: list[str], what: str, most: int = _MOST_LINES) -> list[str]:
    """The first few lines, indented."""
    rest = len(lines) - most
    shown = lines if rest <= 1 else [*lines[:most], f"and {rest} more {what}"]
    return [f"  {line}" for line in shown]


def wrapped(*texts: str) -> list[str]:
    """Each in lines that fit a terminal."""
    return [line for text in texts for line in textwrap.wrap(text, 88)]


def wrote(*paths: str) -> str:
    """The line that names those of the files that were asked for."""
    return f"Wrote {', '.join(filter(None, paths))}."
