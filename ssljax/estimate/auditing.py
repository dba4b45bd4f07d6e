"""All the estimates for one model, in the user's own labels."""

import warnings
from collections.abc import Sequence

import numpy as np

from ssljax._base import frames
from ssljax._base.types import ArrayLike, Column, Label
from ssljax._base.values import (
    is_blank,
    plain_list,
)
from ssljax.core.array_rows import encoded_rows
from ssljax.core.fitting import check_data
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.estimate import sampling
from ssljax.estimate.findings import Audit, Checked, Classifier, findings_of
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
) -> Audit:
    """Say what can be trusted of a model, from rows whose labels you have checked.

    The guarantees need rows that were drawn at random, as by `rows_to_check`, and whose
    labels had no part in fitting or choosing the model. It warns where they seem not to
    be, but most ways of choosing rows cannot be seen.

    Args:
        model: A fitted model, or a classifier of scikit-learn.
        x: The checked rows, as `model.predict` takes them.
        y: Their true labels. One that the model lacks counts as a further class.
        population: The rows that they were drawn from: after `rows_to_check`, the
            unlabeled ones. They narrow the intervals of the class shares, and show
            whether the draw looks random.
        training: The data that the model was fitted on, to look for checked rows there.
        precision: The share of the accepted predictions that must be right.
        coverage: The share of the rows whose set of classes must hold the true one.
        confidence: The probability that each interval holds, and that `precision` does.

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
    checked = read_checked(model.predict_proba(x), y, plain_list(classes))
    doubts = []
    if training is not None:
        check_data(training)
        if not isinstance(model, Model):
            raise TypeError("training= is for a model of ssljax, which reads its rows.")
        doubts = sampling.signs_of_training(
            sampling.row_identities(
                encoded_rows(model.input_encoder, x), training.encoder
            ),
            sampling.row_identities(training.x, training.encoder),
            (np.asarray(training.labeled) & (np.asarray(training.weight) > 0)).tolist(),
        )
    found = findings_of(
        checked._replace(doubts=(*checked.doubts, *doubts)),
        None if population is None else np.asarray(model.predict_proba(population)),
        precision=precision,
        coverage=coverage,
        confidence=confidence,
        model=model,
    )
    for doubt in found.warnings:
        warnings.warn(doubt, stacklevel=2)
    return found


def read_checked(proba: ArrayLike, y: Column, classes: Sequence[Label]) -> Checked:
    """Match the labels to the model's classes, and leave out the rows without one."""
    proba = np.asarray(proba)
    values, codes = labels.factorize("y", y, np.ones(len(proba), bool))
    found = [each for each in values if each in classes or not is_blank(each)]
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
    places = {label: at for at, label in enumerate(known)}
    codes = np.array([*(places.get(label, -1) for label in values), -1])[codes]
    if missing := int((codes < 0).sum()):
        doubts.append(
            f"{missing:,} of the checked rows have no label, and are left out. If they "
            "were skipped for being hard, these figures are too good."
        )
    proba = np.pad(proba[codes >= 0], ((0, 0), (0, len(new))))
    return Checked(proba, codes[codes >= 0], known, tuple(doubts))
