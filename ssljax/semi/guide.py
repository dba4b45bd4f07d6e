"""What the data says about how far, and how fast, to lean on its unlabeled rows.

Two kinds of data want opposite things. In texts, most words occur in no labeled row, so
the first model is poor, and the unlabeled rows must be free to overrule it. In a table,
the labels have seen every column, and clusters often cut across the classes, so the
unlabeled rows are let in slowly. `Guide.novelty` says where the data lies between them.
"""

import jax
import jax.numpy as jnp

from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import Record, pytree, static
from ssljax._base.settings import Proportions, Real
from ssljax._base.types import Count
from ssljax._linalg import matrix
from ssljax.core.abilities import abilities_of
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.folds import CrossFitted, cross_fit_folds, folds_in_order
from ssljax.core.learner import Learner
from ssljax.core.rows import Rows, presence
from ssljax.estimate.proportions import labeled_proportions, resolve_proportions
from ssljax.estimate.shares import are_equal_counts, best_classes, predicted_shares

FOLDS = 3
# In units of their spread, the logits of annealing's first round and of its last.
_FIRST_SHARPNESS, _LAST_SHARPNESS = 1.0, 4.0
# A poor model of equal classes spreads its mistakes evenly, so the shares that it
# predicts are too even. On texts they are raised to a power of 1 plus these.
_FIRST_CONTRAST, _LATER_CONTRAST = 0.5, 0.15
_FEW_CLASSES = 4  # Among many more, that would mostly magnify noise.
_STANDARD_ERRORS = 4.0
_FREED_BY = 0.3  # The part of the rounds over which the shares come to follow a model.


@pytree
class Guide(Record):
    """The settings that were left open, for any round.

    A round is named by its `progress`, from 0 for the first to 1 for the last.

    Attributes:
        labeled: The labeled rows' class shares, `[K]`.
        given: The shares that the user holds, or `None`.
        holds_shares: Whether any shares are held.
        is_random: Whether the labeled rows look like a random sample of all.
        evenness: From 0 to 1: how far chance explains that their counts differ.
        novelty: 0 where a class's labeled rows see most columns, 1 where hardly any.
        balance: The weight at which the unlabeled rows equal the labeled; at most 1.
        recall: The base's on held-out labels, `[K]`; `None` if it was not cross-fitted.
    """

    labeled: jax.Array
    given: jax.Array | None
    holds_shares: bool = static()
    is_random: jax.Array
    evenness: jax.Array
    novelty: jax.Array
    balance: jax.Array
    recall: jax.Array | None

    @classmethod
    def of(
        cls, data: Rows, proportions: Proportions, base: Learner | None, key: jax.Array
    ) -> "Guide":
        """Survey the rows.

        Args:
            data: The rows, as `base.train` takes them.
            proportions: The learner's `class_proportions`.
            base: Cross-fitted, for `"auto"`, to tell whether the labeled rows are like
                the others. With `None` or a costly one, any that are not equal in
                number pass.
            key: For those fits.
        """
        is_auto = isinstance(proportions, str) and proportions == "auto"
        counts = presence(data) @ data.targets
        is_random, recall = ~are_equal_counts(counts), None
        if is_auto and base is not None and not abilities_of(base).is_costly:
            folds = folds_in_order(data, FOLDS)
            base, rows = jax.lax.stop_gradient((base, data))
            fitted = cross_fit_folds(base, rows, key, folds, FOLDS, pool=False)
            is_random &= _are_alike(fitted, rows)
            recall = recall_of(fitted.log_proba, rows, folds >= 0)
        labeled_weight = data.weight @ data.labeled
        rest = data.weight @ ~data.labeled
        return cls(
            labeled=labeled_proportions(data),
            given=None if is_auto else resolve_proportions(proportions, data),
            holds_shares=proportions is not None,
            is_random=is_random,
            evenness=_evenness(labeled_proportions(data), counts.sum()),
            novelty=_novelty(data, counts.sum() / (counts > 0).sum()),
            balance=labeled_weight / jnp.maximum(rest, labeled_weight),
            recall=recall,
        )

    def first_shares(self, logits: jax.Array, data: Rows) -> jax.Array:
        """The unlabeled rows' class shares, given the model of the labels alone, `[K]`.

        Labels that were chosen, as in equal numbers, say nothing of them.
        """
        if self.given is not None:
            return self.given
        predicted = self._predicted(logits, data, _FIRST_CONTRAST)
        trust = jnp.where(self.is_random, (1 - self.novelty) / 2, 1)
        shares = self.labeled + trust * (predicted - self.labeled)
        equal = (self.labeled > 0) / (self.labeled > 0).sum()
        return shares + self.is_random * self.evenness * (equal - shares)

    def later_shares(
        self, first: jax.Array, logits: jax.Array, data: Rows, progress: Real
    ) -> jax.Array:
        """`first`, moved toward the shares that the latest model predicts.

        On a table they move half way at most: a mixture that does not fit would drift,
        a little in each round, toward classes of one size.
        """
        if self.given is not None:
            return self.given
        freedom = jnp.where(self.is_random, self.novelty, 1 + self.novelty) / 2
        freedom *= jnp.minimum(progress / _FREED_BY, 1)
        predicted = self._predicted(logits, data, _LATER_CONTRAST)
        return first + freedom * (predicted - first)

    def unlabeled_weight(self, given: Real | None, progress: Real) -> Real:
        """`given`, or a weight that grows geometrically to 1."""
        if given is not None:
            return given
        return self.balance ** ((1 - self.novelty) * (1 - progress))

    def temperature(self, logits: jax.Array, data: Rows, progress: Real) -> jax.Array:
        """What brings the logits to this round's sharpness; at least 1."""
        sharpness = _FIRST_SHARPNESS * (_LAST_SHARPNESS / _FIRST_SHARPNESS) ** progress
        spread = spread_of(logits, unlabeled_weights(data))
        return jnp.maximum(self.novelty * spread / sharpness, 1)

    def _predicted(self, logits: jax.Array, data: Rows, contrast: Real) -> jax.Array:
        shares = predicted_shares(logits, unlabeled_weights(data), self.labeled > 0)
        contrast *= jnp.minimum(_FEW_CLASSES / (self.labeled > 0).sum(), 1) ** 2
        shares **= 1 + jnp.where(self.is_random, 0, contrast * self.novelty)
        return shares / shares.sum()


def without_empty_texts(data: Rows) -> Rows:
    """They tell nothing, and would fill the classes' shares in place of other rows."""
    if keeps_shapes(data.encoder):
        return data
    is_kept = data.labeled | matrix.has_entries(data.x)
    is_kept |= ~matrix.is_like_words(data.x, presence(data))
    return data.replace(weight=data.weight * is_kept)


def unlabeled_weights(data: Rows) -> jax.Array:
    """Each row's weight, but 0 if it is labeled, `[n]`."""
    return jnp.where(data.labeled, 0, data.weight)


def recall_of(logits: jax.Array, data: Rows, among: jax.Array) -> jax.Array:
    """The share of each class's labeled rows in a mask that it wins, `[K]`."""
    mass = (among * data.weight)[:, None] * data.targets
    return safe_divide((mass * best_classes(logits)).sum(0), mass.sum(0))


def progress_of(number: Count, max_steps: int) -> jax.Array:
    """0 in round 1, and 1 from round `max_steps` on."""
    return 1 - jnp.maximum(max_steps - number, 0) / max(max_steps - 1, 1)


def _evenness(shares: jax.Array, count: jax.Array) -> jax.Array:
    """James and Stein's pull toward equal shares, squared to spare a true imbalance."""
    classes = (shares > 0).sum()
    chi_squared = count * (classes * shares @ shares - 1)
    return ((classes - 2) / jnp.maximum(chi_squared, jnp.maximum(classes - 2, 1))) ** 2


def _novelty(data: Rows, labels_per_class: jax.Array) -> jax.Array:
    if keeps_shapes(data.encoder):
        return jnp.zeros_like(labels_per_class)
    sightings = labels_per_class * matrix.density(data.x, presence(data))
    return jax.lax.stop_gradient(jnp.maximum(1 - 2 * sightings, 0))


def _are_alike(fitted: CrossFitted, data: Rows) -> jax.Array:
    """Whether held-out and unlabeled rows get the same predictions, up to chance."""
    proba = jnp.where(data.weight[:, None] > 0, jnp.exp(fitted.log_proba), 0)
    held = presence(data) * (fitted.folds >= 0)
    rest = presence(data) * ~data.labeled
    gap = (safe_divide(held, held.sum()) - safe_divide(rest, rest.sum())) @ proba
    share = safe_divide(held + rest, (held + rest).sum())
    variance = share @ jnp.square(proba - share @ proba)
    noise = variance * (safe_divide(1, held.sum()) + safe_divide(1, rest.sum()))
    limit = noise.sum() + _STANDARD_ERRORS * jnp.sqrt(2 * noise @ noise) + 1e-4
    return ~held.any() | ~(gap @ gap > limit)


def spread_of(logits: jax.Array, weight: jax.Array) -> jax.Array:
    """The deviation of the finite logits, less what a row or a class has throughout."""
    counted = jnp.isfinite(logits) & (weight > 0)[:, None]
    mass = counted * weight[:, None]
    rest = jnp.where(counted, logits, 0)
    for axis in 1, 0:
        total = mass.sum(axis, keepdims=True)
        rest -= safe_divide((mass * rest).sum(axis, keepdims=True), total)
    variance = safe_divide((mass * rest**2).sum(), mass.sum() - weight.sum())
    return jnp.sqrt(jnp.maximum(variance, 1e-12))
