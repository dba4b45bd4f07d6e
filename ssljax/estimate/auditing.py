"""All the estimates for one model, in the user's own labels."""

import dataclasses
import itertools
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from ssljax._base import frames
from ssljax._base.messages import Argument, Message
from ssljax._base.types import Column, Label, Marks
from ssljax._base.values import (
    plain_list,
)
from ssljax.core.array_rows import encoded_rows
from ssljax.core.fitting import check_data
from ssljax.core.limits import Decision
from ssljax.core.model import Model
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.rereading import read_by
from ssljax.core.rows import Rows
from ssljax.core.traces import Trace, row_keys
from ssljax.estimate import grounds, sampling
from ssljax.estimate.arguments import Arguments
from ssljax.estimate.checked import Checked
from ssljax.estimate.design import Design
from ssljax.estimate.findings import findings_of
from ssljax.estimate.promises import Levels
from ssljax.estimate.report import Audit, Classifier, decision_of
from ssljax.features.encoder import RawEncoder
from ssljax.inputs import labels


def audit(
    model: Classifier,
    x: object,
    y: Column,
    *,
    population: object = None,
    training: Rows | None = None,
    precision: float = 0.95,
    coverage: float = 0.9,
    confidence: float = 0.9,
    recall: Mapping[Label, float] | None = None,
    per_class: bool = True,
    stratified: bool = False,
) -> Audit:
    """Say what can be trusted of a model, from rows whose labels you have checked.

    The guarantees need rows that were drawn at random, as by `rows_to_check`, and whose
    labels had no part in fitting or choosing the model. It refuses rows that were
    labeled in training, or that are unlike `population`, and counts copies once.

    A class with too few checked rows for a promise of its own has its predictions
    accepted only if nine or more of them bear that out. A row's set always holds its
    most probable class. Without `population`, the intervals of the shares are exact
    ones from the labels alone.

    Args:
        model: A fitted model, or a classifier of scikit-learn.
        x: The checked rows, as `model.predict` takes them.
        y: Their true labels. One that the model lacks counts as a further class.
            For a model of several labels a row, lists of them.
        population: The rows that they were drawn from: after `rows_to_check`, the
            unlabeled ones. They narrow the intervals of the class shares, and show
            whether the draw looks random.
        training: The data that the model was fitted on. With it, even a few training
            rows among the checked ones show.
        precision: The share of the accepted predictions that must be right.
        coverage: The share of the rows whose set of classes must hold the true one.
        confidence: The probability that each interval holds, and that `precision` and
            `recall` do.
        recall: For some classes, the share of their rows that `flags` must find.
        per_class: Keep `precision` and `coverage` for each class that has enough
            checked rows, and not only over all rows.
        stratified: The rows are from `rows_to_check` with `stratify=model`. It needs
            the `population`. The promises are then approximate.

    Examples:
        >>> import ssljax
        >>> data = Data.from_labels([[0], [1], [8], [9]], ["low"] * 2 + ["high"] * 2)
        >>> model = ssljax.LogisticRegression().fit(data).model
        >>> found = audit(model, [[2], [7]] * 30, ["low", "high"] * 30)
        >>> round(found.accuracy.low, 3), found.accepts([[3]]).tolist()
        (0.951, [True])
    """
    classes = getattr(model, "classes", getattr(model, "classes_", None))
    if classes is None or not hasattr(model, "predict_proba"):
        raise TypeError(
            "model must be a fitted classifier with predict_proba, such as fit.model; "
            f"got {type(model).__name__}."
        )
    if isinstance(x, Rows) or isinstance(population, Rows):
        raise TypeError(
            "x and population must be rows, as model.predict takes them. Only "
            "training= takes a Data."
        )
    frames.check_aligned(x=x, y=y)
    decision = decision_of(model, x)
    proba, is_multilabel = decision.proba, isinstance(model, MultilabelModel)
    checked = read_checked(
        "y", decision, y, plain_list(classes), multilabel=is_multilabel
    )
    levels = read_levels(checked, precision, coverage, confidence, recall, per_class)
    others = None if population is None else decision_of(model, population)
    trace = model.training_trace if isinstance(model, Model) else Trace()
    if training is not None:
        check_data(training)
        if not isinstance(model, Model):
            raise TypeError("training= is for a model of ssljax, which reads its rows.")
        training = read_by(model.input_encoder, training)
        trace = Trace.of(training, is_exact=True)
    if isinstance(model, Model) and trace.num_rows:
        keys, is_given = encoded_keys(model, x), checked.is_given
        grounds.refuse_training_rows(
            trace, keys[is_given], decision.confidence[is_given]
        )

    own, usual = _identities(model, x, proba), (trace.num_repeats, trace.num_rows)
    if others is not None and grounds.count_repeats(own)[0]:
        usual = grounds.count_repeats(_identities(model, population, others.proba))
    checked = checked.counting(grounds.without_copies(own, checked.codes, *usual))
    if isinstance(model, Model) and training is not None and not (others or stratified):
        _refuse_selection_from(training, model, x, checked)
    found = findings_of(as_drawn(checked, others, stratified), others, levels, model)
    for doubt in found.warnings:
        warnings.warn(doubt, stacklevel=2)
    return found


def as_drawn(
    checked: Checked, population: Decision | None, stratified: bool, part: float = 1
) -> Checked:
    """With their design, if they look drawn by it from this `part` of a population."""
    if population is None:
        if stratified:
            raise ValueError(
                Message(
                    "A stratified sample is weighed against the rows that it was drawn "
                    "from. Pass those as ",
                    Argument("population"),
                    ".",
                )
            )
        return checked
    proba = population.proba
    if stratified:
        design = Design(proba, min(part * len(checked), len(proba)))
        chances = design.chances(proba)
        rows = np.random.default_rng(0).choice(
            len(proba), len(proba), p=chances / chances.sum()
        )
        checked, population = (
            dataclasses.replace(checked, design=design),
            population.take(rows),
        )
    expected = population.widened(len(checked.classes)).proba
    grounds.refuse_selection(checked.decision.proba, expected, checked.classes)
    return checked


def read_levels(
    checked: Checked,
    precision: float,
    coverage: float,
    confidence: float,
    recall: Mapping[Label, float] | None,
    per_class: bool,
) -> Levels:
    """Checked, with each class of `recall` by its position."""
    if not isinstance(recall, Mapping | None):
        raise TypeError(f"recall must be a dict, as {{'urgent': 0.9}}; got {recall!r}.")
    given, known = Arguments(), checked.classes[: checked.num_known]
    named = {"precision": precision, "coverage": coverage, "confidence": confidence}
    precision, coverage, confidence = (float(given.level(*p)) for p in named.items())
    by_position = {
        labels.position("recall", label, known): float(given.level("recall", share))
        for label, share in (recall or {}).items()
    }
    return Levels(precision, coverage, confidence, by_position, per_class)


def read_labels(
    name: str, y: Column, count: int, classes: Sequence[Label], unlabeled: Marks
) -> tuple[list[Label], np.ndarray]:
    """As `labels.read`, but what may be a further class is one: it counts as wrong."""
    everything = np.ones(count, bool)
    return labels.read(
        name, y, count, labeled=everything, unlabeled=unlabeled, known=tuple(classes)
    )


def read_checked(
    name: str,
    decision: Decision,
    y: Column,
    classes: Sequence[Label],
    unlabeled: Marks = None,
    *,
    multilabel: bool | str = False,
) -> Checked:
    """Match the labels to the model's classes, however they are spelled."""
    count = len(decision.proba)
    if multilabel:
        separator = multilabel if isinstance(multilabel, str) else ""
        every, has = labels.read_sets(
            name, y, count, separator=separator, unlabeled=unlabeled, known=(*classes,)
        )
        is_given, has = ~np.isnan(has[:, 0]), has > 0
        found, has = [*itertools.compress(every, has.sum(0))], has[:, has.any(0)]
    else:
        found, codes = read_labels(name, y, count, classes, unlabeled)
        is_given, has = codes >= 0, codes[:, None] == np.arange(len(found))
    if not found:
        raise ValueError("No checked row has a label. Give each its true class.")
    new = [label for label in found if label not in classes]
    if len(new) == len(found):
        raise ValueError(
            f"The checked labels {new!s:.100} are none of the model's classes "
            f"{list(classes)!s:.200}. Write them as the model does."
        )
    known, doubts = (*classes, *new), []
    if new:
        doubts.append(
            f"The model does not know {', '.join(map(repr, new)):.200}, so every row "
            "of such a class counts as a mistake. If that is a slip, or means 'no "
            "label', correct it."
        )
    truth = np.zeros((count, len(known)), bool)
    truth[:, [known.index(label) for label in found]] = has
    decision, count = decision.widened(len(known)), len(classes)
    return Checked(
        decision, truth, is_given, known, count, bool(multilabel), (*doubts,)
    )


def encoded_keys(model: Model, x: object) -> np.ndarray:
    """Those by which its trace knows rows."""
    return row_keys(encoded_rows(model.input_encoder, x), model.input_encoder)


def _identities(model: Classifier, x: object, proba: np.ndarray) -> np.ndarray:
    """Keys that copies share. Encoding would merge texts of unknown words."""
    if not isinstance(model, Model):  # Its rows may be anything.
        return row_keys(np.log(proba.clip(1e-30)), None)
    encoder = model.input_encoder
    if isinstance(encoder, RawEncoder) and (table := encoder.table(x)):
        return grounds.identities(table.values())
    return encoded_keys(model, x)


def _refuse_selection_from(
    training: Rows, model: Model, x: object, checked: Checked
) -> None:
    """Checked rows that are among its unlabeled rows stand for those."""
    rows = sampling.unlabeled_rows(training)
    unlabeled = row_keys(training.x, training.encoder)[rows]
    if np.isin(encoded_keys(model, x), unlabeled).all():
        as_drawn(checked, decision_of(model, training.x).take(rows), False)
