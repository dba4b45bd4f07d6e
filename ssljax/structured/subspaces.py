"""Learning in the blind: random removal of features."""

from dataclasses import KW_ONLY
from typing import Any

import jax
import numpy as np

from ssljax._base import checks, settings
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax.core.fit import Fit
from ssljax.structured.learner import (
    OnlineStructuredLearner,
    StructuredLearner,
    check_base,
)
from ssljax.structured.model import mean_model
from ssljax.structured.treebank import Treebank


@pytree
class RandomSubspaces(StructuredLearner):
    """Average the weights of models that each lack some features.

    This is `ssljax.RandomSubspaces` for a `Treebank`, and needs no target sentence. The
    base's own `drop` removes other features at each visit, for the cost of one fit.

    Attributes:
        base: A `Tagger` or a `Parser`.
        members: How many models to fit.
        drop: The probability that a member lacks a feature.

    References:
        Søgaard and Johannsen (2012), Robust learning in random subspaces.
    """

    base: OnlineStructuredLearner
    _: KW_ONLY
    members: int = settings.integer(25)
    drop: Real = settings.real(0.1, at_least=0, below=1)

    def __post_init__(self) -> None:
        check_base(self.base)
        super().__post_init__()

    def _train(self, bank: Treebank, key: jax.Array) -> Fit[Any]:
        fit = self.base._prepare(bank)
        fits = [fit(each, self.drop) for each in jax.random.split(key, self.members)]
        status, num_steps = np.max([(f.status, f.num_steps) for f in fits], 0)
        history = jax.tree.map(
            lambda *values: np.mean(values, 0), *(each.history for each in fits)
        )
        model = mean_model([each.model for each in fits])
        return Fit.without_targets(
            model, *checks.on_device((status, num_steps, history))
        )
