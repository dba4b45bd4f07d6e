"""Scores of predicted probabilities, `[m, K]`, against positions in the classes.

With several labels a row, `y` is `[m, K]` too, and a label is predicted from 0.5 on.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ssljax.core.rows import Rows
from ssljax.experiment.comparison import RESERVED_NAMES

Function = Callable[[np.ndarray, np.ndarray], float]
Metrics = str | Function | Sequence[str | Function] | Mapping[str, str | Function]


def accuracy(y: np.ndarray, proba: np.ndarray) -> float:
    """The share of rows whose likeliest class is right, or whose labels all are."""
    if y.ndim > 1:
        return float(np.mean(((proba >= 0.5) == y).all(1)))
    return float(np.mean(proba.argmax(1) == y))


def balanced_accuracy(y: np.ndarray, proba: np.ndarray) -> float:
    """The mean recall of the classes in `y`."""
    right, true, _ = _counts(y, proba)
    return float(np.mean(right[true > 0] / true[true > 0]))


def macro_f1(y: np.ndarray, proba: np.ndarray) -> float:
    """The mean F1 of the classes that are in `y` or predicted."""
    right, true, predicted = _counts(y, proba)
    both = true + predicted
    return float(np.mean(2 * right[both > 0] / both[both > 0]))


def micro_f1(y: np.ndarray, proba: np.ndarray) -> float:
    """The F1 of all labels together."""
    right, true, predicted = map(np.sum, _counts(y, proba))
    return float(2 * right / max(true + predicted, 1))


def _f1_of(position: int, y: np.ndarray, proba: np.ndarray) -> float:
    right, true, predicted = (part[position] for part in _counts(y, proba))
    return float(2 * right / max(true + predicted, 1))


def _counts(y: np.ndarray, proba: np.ndarray) -> list[np.ndarray]:
    if y.ndim > 1:
        return [each.sum(0) for each in (y * (proba >= 0.5), y, proba >= 0.5)]
    best, size = proba.argmax(1), proba.shape[1] + 1
    return [np.bincount(each, minlength=size) for each in (y[y == best], y, best)]


_BY_NAME = {f.__name__: f for f in (accuracy, balanced_accuracy, macro_f1, micro_f1)}
_EACH = "class_f1"


@dataclasses.dataclass(frozen=True)
class Metric:
    """A function of the user's or of ours, whose results are checked."""

    name: str
    function: Function
    is_multilabel: bool = False

    def __call__(self, y: np.ndarray, proba: np.ndarray) -> float:
        try:
            value = self.function(y, proba)
        except Exception as error:
            error.add_note(
                f"The metric {self.name!r} was called as metric(y, proba): positions "
                f"in the classes, {y.shape}, and probabilities, {proba.shape}."
            )
            raise
        if np.ndim(value) or value is None or not math.isfinite(value):
            raise ValueError(
                f"The metric {self.name!r} must return one finite number, got "
                f"{value!r:.60}."
            )
        return float(value)

    def sign(self, num_classes: int) -> int:
        """1 if right predictions score higher than wrong ones, -1 if lower, or 0."""
        y = np.arange(4 * num_classes) % num_classes
        right = (1 - 1e-4) * np.eye(num_classes)[y] + 1e-4 / num_classes
        y = np.eye(num_classes, dtype=int)[y] if self.is_multilabel else y
        gap = self(y, right) - self(y, np.roll(right, 1, axis=1))
        return int(np.sign(round(gap, 9)))


def read_metrics(given: Metrics, data: Rows) -> dict[str, Metric]:
    """The `metrics` of `compare`, by name."""
    pairs: list[tuple[object, object]]
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        each = given if isinstance(given, list | tuple) else [given]
        pairs = [(getattr(one, "__name__", one), one) for one in each]
    if any(isinstance(one, str) and one == _EACH for _, one in pairs):
        pairs = [pair for pair in pairs if pair[1] != _EACH] + [
            (f"F1 of {label}", functools.partial(_f1_of, position))
            for position, label in enumerate(data.classes)
        ]
    metrics: dict[str, Metric] = {}
    for name, one in pairs:
        function = _BY_NAME.get(one) if isinstance(one, str) else one
        if not callable(function):
            raise ValueError(
                f"metrics holds {one!r}, no function, nor one of {[*_BY_NAME, _EACH]}."
            )
        taken = {*metrics, *RESERVED_NAMES}
        if not isinstance(name, str) or name in taken or name.endswith("_gain"):
            raise ValueError(
                f"A metric cannot be called {name!r:.40}: it needs a name that results "
                'do not use, as in metrics={"mine": function}.'
            )
        metrics[name] = Metric(name, function, data.is_multilabel)
    if not metrics:
        raise ValueError('metrics is empty. Pass at least one, such as "accuracy".')
    return metrics
