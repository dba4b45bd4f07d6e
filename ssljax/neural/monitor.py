"""What the host looks at while a network trains: validation rows, and a callback."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.types import Classes
from ssljax.core.model import Model
from ssljax.inputs.held_out import HeldOut
from ssljax.neural.network import GradientModel

Callback = Callable[[int, dict[str, float]], object]
History = dict[str, np.ndarray]

_ACCURACY, _LOSS = "validation_accuracy", "validation_loss"


class Best(NamedTuple):
    """The model that did best on the validation rows so far.

    Attributes:
        model: As the loop holds it.
        step: Its number; 0 before the first validation.
        waited: How many validations have followed it.
        history: For each step, the scores of the latest validation.
    """

    model: GradientModel
    step: np.ndarray
    waited: np.ndarray
    history: History


@dataclasses.dataclass(frozen=True)
class Monitor:
    """It reports at each multiple of `every` steps, and at the end."""

    validation: HeldOut | None
    patience: int | None
    callback: Callback | None
    every: int

    def __post_init__(self) -> None:
        checks.integer("every", self.every, at_least=1)
        if self.patience is not None:
            checks.integer("patience", self.patience, at_least=1)
            if self.validation is None:
                raise TypeError("patience counts validations. Pass validation=(x, y).")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(
                "callback must be a function of the update's number and a dict of "
                f"metrics, as print is; got {self.callback!r:.60}."
            )

    @property
    def is_idle(self) -> bool:
        """Whether it has nothing to report."""
        return self.validation is None and self.callback is None

    def start(self, model: GradientModel, length: int) -> Best | None:
        """Before the first of so many steps."""
        if self.validation is None:
            return None
        blank = np.zeros(length + 1, np.float32)
        zero = np.zeros((), np.int32)
        return Best(model, zero, zero, {_ACCURACY: blank, _LOSS: blank})

    def validated(
        self, best: Best, step: int, model: GradientModel, finished: Model
    ) -> Best:
        """Take in a step's model. Of two equally accurate, the lower loss wins."""
        assert self.validation is not None
        x, truth, _ = self.validation
        index, proba = finished._predict(x, must_succeed=False)
        (rows,) = np.nonzero(truth >= 0)
        chance = np.nan_to_num(np.asarray(proba)[rows, truth[rows]]).clip(1e-30)
        accuracy = np.float32(np.mean(np.asarray(index)[rows] == truth[rows]))
        loss = np.float32(-np.log(chance).mean())

        is_since = np.arange(len(best.history[_LOSS])) >= (step if best.step else 0)
        history = {
            name: np.where(is_since, value, best.history[name])
            for name, value in ((_ACCURACY, accuracy), (_LOSS, loss))
        }
        kept = (np.asarray(best.history[n])[best.step] for n in (_ACCURACY, _LOSS))
        if best.step and (accuracy, -loss) <= (next(kept), -next(kept)):
            return best._replace(waited=np.asarray(best.waited) + 1, history=history)
        return Best(model, np.array(step, np.int32), np.zeros((), np.int32), history)

    def has_given_up(self, best: Best | None) -> bool:
        """Whether the run is to stop early."""
        return bool(best and self.patience and np.asarray(best.waited) >= self.patience)

    def beats_a_guess(self, best: Best) -> bool:
        """Whether it is right more often than the commonest label would be."""
        assert self.validation is not None
        sizes = np.bincount(self.validation.truth + 1)[1:]
        accuracy = np.asarray(best.history[_ACCURACY])[best.step]
        return bool(accuracy > np.float32(sizes.max() / sizes.sum()))

    def call(
        self,
        step: int,
        history: dict[str, jax.Array],
        best: Best | None,
        classes: Classes,
    ) -> None:
        """Give the callback each metric's mean since the last report."""
        if self.callback is None:
            return
        since = (step - 1) // self.every * self.every + 1
        metrics: dict[str, float] = {}
        for name, past in history.items():
            mean = np.asarray(past)[since : step + 1].mean(0)
            parts = classes if name == "class_shares" else range(mean.size)
            names = [f"{name}/{part}" for part in parts] if mean.ndim else [name]
            metrics.update(zip(names, mean.ravel().tolist(), strict=True))
        if best is not None:
            metrics |= {k: float(np.asarray(v)[step]) for k, v in best.history.items()}
        try:
            self.callback(step, metrics)
        except Exception as error:
            error.add_note(
                f"The callback raised this after update {step}, which ended the fit. "
                "Any checkpoint holds the run up to there."
            )
            raise
