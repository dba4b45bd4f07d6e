"""A model that may give a row several labels."""

import itertools
from collections.abc import Iterable

import jax
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.types import Array, Label
from ssljax._linalg.matrix import Features
from ssljax.core.limits import Decision
from ssljax.core.model import Model, check_part


@pytree
class MultilabelModel(Model):
    """A yes or no for each label. `predict_proba` gives each its own probability.

    Attributes:
        odds: A model whose logits are each label's log-odds.
        thresholds: The probability from which each label is predicted, `[K]`.
    """

    stored_as = "multilabel"

    odds: Model
    thresholds: jax.Array = stored.reals("K")

    may_pad = True

    def logits(self, x: Features) -> jax.Array:
        return self.odds.logits(x)

    def requirements(self, x: Features) -> Iterable[Requirement]:
        return self.odds.requirements(x)

    def predict(self, x: object) -> list[list[Label]]:  # type: ignore[override]
        """The labels of each row, in the order of `classes`. Runs on the host."""
        proba = self.predict_proba(x)
        if checks.is_traced(proba):
            raise TypeError(
                "predict returns the user's labels, which compiled code cannot hold. "
                "Compare predict_proba with model.thresholds under jit, vmap or sweep."
            )
        chosen = self.decide(proba).chosen
        return [list(itertools.compress(self.classes, row)) for row in chosen]

    def decide(self, proba: Array) -> Decision:
        return Decision.of(proba, self.thresholds)

    def leaning(self, proba: np.ndarray) -> np.ndarray:
        """Probabilities at odds that are rescaled, so that each threshold is 0.5."""
        cut = np.asarray(self.thresholds, float).clip(1e-9, 1 - 1e-9)
        return proba * (1 - cut) / (proba * (1 - cut) + (1 - proba) * cut)

    def check_stored(self) -> None:
        check_part(self.odds, len(self.classes), self.schema.columns)

    def _log_odds(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def _probabilities(self, logits: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(logits)
