"""Keeping the last good network of a run, to go back to after a collapse.

Refitting on folds would cost too much, so the evidence is the batches themselves. A
network is good while it fits the labels, and spreads the unlabeled rows over the
classes, about as well as it ever has.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from ssljax._base.settings import Real
from ssljax.core.rows import Rows
from ssljax.neural.batches import unlabeled_weight
from ssljax.neural.network import GradientModel, row_reader
from ssljax.neural.probe import spread_rows
from ssljax.semi.safeguard import has_collapsed

_RATE = 0.1  # One batch's part in a running mean. A collapse can be quick.
_SLACK = 0.1  # A few times the noise that is left in such means.
# A collapse leaves the other classes under this part of their share of the labels.
_COLLAPSE, _CHANCE = 0.1, 1e-3
_SAMPLE = 64  # Rows of one class, of the other classes, and without a label.


class Watch(NamedTuple):
    """What the batches have shown so far.

    Attributes:
        usual: The class shares that a sound network would stay near, `[K]`.
        shares: The running shares of the classes in the unlabeled batches, `[K]`.
        accuracy: The running accuracy on the labeled batches.
        best: The largest score so far: that accuracy, plus the two shares' overlap.
        kept: The last model whose score was near the best, and that beat a guess.
        kept_shares: `shares` at that time.
        kept_update: Its number; 0 if there was none.
    """

    usual: jax.Array
    shares: jax.Array
    accuracy: jax.Array
    best: jax.Array
    kept: GradientModel
    kept_shares: jax.Array
    kept_update: jax.Array

    @classmethod
    def of(cls, model: GradientModel, usual: jax.Array) -> "Watch":
        """Before any update."""
        zero = jnp.zeros((), usual.dtype)
        return cls(usual, usual, zero, zero, model, usual, jnp.int32(0))

    def after(
        self,
        number: jax.Array,
        model: GradientModel,
        shares: jax.Array,
        accuracy: jax.Array,
    ) -> "Watch":
        """Take in the batches of update `number`, and the model that it made."""
        shares = self.shares + _RATE * (shares - self.shares)
        accuracy = self.accuracy + _RATE * (accuracy - self.accuracy)
        score = accuracy + jnp.minimum(shares, self.usual).sum()
        kept = optax.tree.where(
            (score >= self.best - _SLACK) & (accuracy > self.usual.max()),
            (model, shares, number),
            (self.kept, self.kept_shares, self.kept_update),
        )
        return Watch(self.usual, shares, accuracy, jnp.maximum(self.best, score), *kept)


class Collapse(NamedTuple):
    """Tells whether one class has taken the unlabeled rows.

    Attributes:
        usual: As in `Watch`.
        least: The learner's `min_minority_share`.
    """

    data: Rows
    usual: jax.Array
    least: Real | None

    def is_in(self, shares: jax.Array) -> jax.Array:
        """From the classes' shares of those rows."""
        minority = 1 - shares.max()
        if self.least is not None:
            return (minority < self.least) & (self.least > 0)
        majority = self.usual[shares.argmax()]
        count = (unlabeled_weight(self.data) > 0).sum()
        least = _COLLAPSE * (1 - majority)
        # The other classes may be that rare, and a handful of rows may be of one class.
        nearby = _share_near_other_classes(self.data, shares.argmax())
        are_rare = (minority > 0) & (nearby < 2 * least)
        return (minority < least) & ~are_rare & (majority**count < _CHANCE)

    def can_be_undone(self, watch: Watch) -> jax.Array:
        """Whether, since a good model, one class took all rows or several starved."""
        is_lost = self.is_in(watch.shares)
        if self.least is None:
            expected = jnp.minimum(watch.kept_shares, watch.usual)
            # With one class left, the test above knows whether the others are rare.
            has_several = 1 - watch.shares.max() >= _COLLAPSE
            is_lost |= has_several & has_collapsed(watch.shares, expected)
        return is_lost & (watch.kept_update > 0)


def _share_near_other_classes(data: Rows, own: jax.Array) -> jax.Array:
    """The part of the unlabeled rows whose nearest label is not of the class `own`."""
    is_own = data.targets.argmax(1) == own
    weights = jnp.stack([data.labeled & is_own, data.labeled & ~is_own]) * data.weight
    weights = jnp.vstack([weights, unlabeled_weight(data)])
    rows = jax.vmap(lambda weight: spread_rows(weight, _SAMPLE))(weights).ravel()
    parts = jax.tree.leaves(row_reader(data.x, dense=True)(rows))
    x = jnp.hstack([part.reshape(len(rows), -1).astype(jnp.float32) for part in parts])
    labeled, others = jnp.split(x - x[0], [2 * _SAMPLE])
    distances = jnp.square(labeled).sum(1) - 2 * others @ labeled.T
    return (distances.argmin(1) >= _SAMPLE).mean()
