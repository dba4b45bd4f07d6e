"""The base of the learners of treebanks, and what `Tagger` and `Parser` share."""

import abc
import itertools
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Generic

import jax
import numpy as np

from ssljax._base import checks, settings
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Real, Settings
from ssljax._runtime import programs
from ssljax.core.fit import Fit, has_failed
from ssljax.core.fitting import as_working_type
from ssljax.structured import training
from ssljax.structured.features import Features
from ssljax.structured.model import FEWEST_BITS, MOST_BITS, M, with_table
from ssljax.structured.sentences import lengths_of
from ssljax.structured.treebank import (
    Layer,
    Treebank,
    check_bank,
    is_labeled,
    labeled_rows,
)

_CASES = (*[str.lower, str.capitalize] * 2, str.lower, str.upper, str.lower)


class StructuredLearner(Settings, abc.ABC, Generic[M]):
    """Immutable settings whose `fit` takes a `Treebank`.

    Words are hashed on the host, so `fit` does not run under `jit` or `vmap`.
    """

    def fit(self, bank: Treebank, *, key: jax.Array | None = None) -> Fit[M]:
        """Check the sentences and settings, and fit a model.

        Args:
            bank: The sentences, labeled and unlabeled.
            key: The source of any randomness; a fixed key by default.

        Raises:
            ValueError: If no sentence can be learned from, or the scores overflow.
        """
        check_bank(bank)
        if not programs.is_eager():
            raise TypeError(
                f"{type(self).__name__}.fit reads words on the host, so it cannot run "
                "under jit, vmap or grad. Loop over the settings in Python."
            )
        checks.enforce(as_working_type(self).setting_requirements())
        if not len(labeled_rows(bank, self.layer)):
            raise ValueError(
                f"bank has no sentence of positive weight with {self.layer}. Pass "
                f"{self.layer}= to Treebank.from_lists."
            )
        return self.train(_without_absent_labels(bank), checks.random_key(key))

    @abc.abstractmethod
    def train(self, bank: Treebank, key: jax.Array) -> Fit[M]:
        """`fit` after its checks. Wrappers call this on their base."""

    @abc.abstractmethod
    def untrained(self, bank: Treebank) -> M:
        """The model, but for its weights. It owes nothing to the sentences' weights."""

    @property
    @abc.abstractmethod
    def layer(self) -> Layer:
        """What it learns to predict."""


@pytree
class OnlineLearner(StructuredLearner[M]):
    """The settings and the fit that `Tagger` and `Parser` share."""

    features: Features | None = static(default=None)
    _: KW_ONLY
    update: str = settings.choice("perceptron", "MIRA", "PA-I", "PA-II", "PA")
    aggressiveness: Real = settings.real(1.0, above=0)
    weighting: str = settings.choice("step", "cost")
    averaged: bool = settings.flag(True)
    drop: Real = settings.real(0.0, at_least=0, below=1)
    recase: Real = settings.real(0.0, at_least=0, at_most=1)
    bits: int = settings.integer(22, at_least=FEWEST_BITS)
    max_steps: int = settings.integer(10)
    shuffle: bool = settings.flag(True)
    progress: bool = settings.flag(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.features, Features | None):
            raise TypeError(
                "features must be None or an ssljax.structured.Features, such as "
                f'Features(["lower[0]"]); got {self.features!r:.60}.'
            )
        if self.bits > MOST_BITS:
            raise ValueError(f"bits must be at most {MOST_BITS}, got {self.bits}.")

    def train(self, bank: Treebank, key: jax.Array) -> Fit[M]:
        return prepare(self, bank)(key, 0.0)


def prepare(
    learner: OnlineLearner[M], bank: Treebank
) -> Callable[[jax.Array, Real], Fit[M]]:
    """Hash the sentences once, for any number of fits.

    Returns:
        A function of a key, and of the share of the features that the whole fit lacks.
    """
    model = learner.untrained(bank)
    is_used = is_labeled(bank, learner.layer) & (bank.weight > 0)
    model.check_sentences(bank.tokens, bank.tags, is_used)
    used = bank.take(is_used)
    if learner.recase:
        used += _recased(used, float(learner.recase))
    examples, widths = training.Examples.of(
        model.encode_words(used.tokens, used.tags),
        model.encode_labels(used),
        lengths_of(used.tokens),
        np.asarray(used.weight, checks.float_dtype()),
    )
    rule = training.Rule(
        update=learner.update,
        weighting=learner.weighting,
        averaged=learner.averaged,
        shuffle=learner.shuffle,
        max_steps=learner.max_steps,
        progress=type(learner).__name__ if learner.progress else None,
    )

    def fit(key: jax.Array, absent: Real) -> Fit[M]:
        shares = np.array([absent, learner.drop], checks.float_dtype())
        loop = training.train(
            model.structure,
            examples,
            checks.floats("aggressiveness", learner.aggressiveness),
            shares if shares.any() else None,
            key,
            rule=rule,
            widths=widths,
        )
        table, lead = map(np.asarray, loop.model)
        is_finite = np.isfinite(table).all() and np.isfinite(lead)
        if has_failed(np.asarray(loop.status)) or not is_finite:
            raise ValueError("The scores overflowed. Scale the weights down.")
        sharpness = model.structure.mean_log_odds / lead if lead > 0 else 1.0
        trained = with_table(model, table, sharpness)
        return Fit.without_targets(trained, loop.status, loop.num_steps, loop.history)

    return fit


def _without_absent_labels(bank: Treebank) -> Treebank:
    """So that a sentence of weight 0 adds no tag, known word or second root.

    The zeros that wrappers set come later, and their members stay alike in these.
    """
    if bank.weight.all():
        return bank
    tags, heads = (
        [
            each if weight else None
            for each, weight in zip(labels, bank.weight, strict=True)
        ]
        for labels in (bank.tags, bank.heads)
    )
    return bank.replace(tags=tags, heads=heads)


def _recased(bank: Treebank, share: float) -> Treebank:
    """Copies of an evenly spread share of the sentences, in other cases."""
    copies = bank.take(np.diff(np.floor(share * np.arange(len(bank) + 1))) > 0)
    styles = zip(itertools.cycle(_CASES), copies.tokens)
    return copies.replace(tokens=[map(style, words) for style, words in styles])
