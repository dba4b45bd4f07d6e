"""Correcting a tagger for tags that are more or less common in the target."""

import functools
from dataclasses import KW_ONLY
from typing import Any

import jax
import numpy as np

from ssljax._base import checks, settings
from ssljax._base.keys import host_random
from ssljax._base.numerics import full_precision
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._runtime.programs import compiled
from ssljax.core.fit import Fit, M
from ssljax.estimate.shares import likeliest_shares
from ssljax.structured.learner import (
    StructuredLearner,
    check_base,
    wrapped,
)
from ssljax.structured.lengths import lengths_of
from ssljax.structured.subspaces import RandomSubspaces
from ssljax.structured.tagger import Tagger
from ssljax.structured.treebank import Treebank

# A learner from mistakes never pushes a rare tag further down than it must, so that
# tag keeps a little probability on all unfamiliar words, and EM would feed on it.
_SHARPENING = 1.5
_FEWEST_HELD_OUT = 10
_LEAST_SHARE = 1e-6


@pytree
class TagSharesFit(Fit[M]):
    """The base's `Fit`, and the share of the words that has each of `model.tags`.

    Attributes:
        source_proportions: As the base predicts them for the held-out sentences.
        target_proportions: The estimate for the unlabeled sentences.
    """

    source_proportions: jax.Array
    target_proportions: jax.Array


@pytree
class LabelShift(StructuredLearner):
    r"""Label the target by its own shares of the tags, and learn from that too.

    This is `ssljax.LabelShift` for a tagger. The base is fitted without some of the
    labeled sentences, and its mean probabilities on those are the source's shares
    :math:`\pi_S`. EM finds the shares :math:`\pi_T` of the unlabeled sentences. Each
    of their words gets the tag of highest :math:`p \, \pi_T / \pi_S`, and the base is
    fitted again on all sentences.

    It helps where a tag is far more common in the target. It also takes unfamiliar
    words for a sign of the tags that rare words have, so check `target_proportions`.

    Attributes:
        base: A `Tagger`, or `RandomSubspaces` of one.
        held_out: The share of the labeled sentences that the first fit does without.
        max_steps: The steps of EM. Fewer keep the shares closer to the source's.

    References:
        Saerens, Latinne and Decaestecker (2002), Adjusting the outputs of a classifier
        to new a priori probabilities.
    """

    base: StructuredLearner
    _: KW_ONLY
    held_out: Real = settings.real(0.1, above=0, at_most=0.5)
    max_steps: int = settings.integer(10)

    def __post_init__(self) -> None:
        check_base(self.base, RandomSubspaces)
        if not isinstance(self._innermost, Tagger):
            raise TypeError("base must be a tagger: heads have no shares to estimate.")
        super().__post_init__()

    def _train(self, bank: Treebank, key: jax.Array) -> TagSharesFit[Any]:
        source, target = self._labeled_rows(bank), self._target_rows(bank)
        count = round(float(self.held_out) * len(source))
        if count < _FEWEST_HELD_OUT:
            raise ValueError(
                f"held_out={self.held_out} of {len(source)} labeled sentences is too "
                f"few to measure the tags' shares on. It needs {_FEWEST_HELD_OUT} or "
                "more."
            )
        held = host_random(key).choice(source, count, replace=False)
        is_kept = ~np.isin(np.arange(len(bank)), held)
        probe = self.base._train(bank.replace(weight=bank.weight * is_kept), key).model
        probe = probe.replace(sharpness=probe.sharpness * _SHARPENING)

        def words(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Their probabilities, and their shares of the weight."""
            part = bank.take(rows)
            weight = np.repeat(part.weight, lengths_of(part.tokens))
            return np.concatenate(
                probe.predict_proba(part.tokens)
            ), weight / weight.sum()

        proba, share = words(held)
        before = np.maximum(share @ proba, _LEAST_SHARE)
        proba, share = words(target)
        after = _shares(proba / before, share, before, max_steps=self.max_steps)
        codes = (proba * np.asarray(after) / before).argmax(1)
        return TagSharesFit(
            **wrapped(self.base._taught(bank, codes, probe, key)),
            source_proportions=checks.on_device(before),
            target_proportions=after,
        )


@functools.partial(compiled, work=None)
def _shares(likelihood: Any, share: Any, prior: Any, *, max_steps: int) -> jax.Array:
    with full_precision():
        return likeliest_shares(likelihood, share, prior, max_steps, 0.0).model
