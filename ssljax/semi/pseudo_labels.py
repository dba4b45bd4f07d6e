"""The loop of self-training and co-training: label the surest rows, refit, repeat."""

import abc
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base.checks import Requirement
from ssljax._base.keys import row_uniform
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import per_row, pytree
from ssljax._base.settings import Proportions, Real
from ssljax.core.fit import Fit, has_failed
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.loop import S, Step, iterate
from ssljax.core.model import M, Model
from ssljax.core.refits import first_results, later_results
from ssljax.core.rows import Rows
from ssljax.core.trainer import IterativeLearner, Trainer
from ssljax.estimate.proportions import proportion_requirements, resolve_proportions
from ssljax.semi.confidence import log_odds, most_confident

NO_LABEL = -1
_THRESHOLD_WITHOUT_PACE = 0.75


@pytree
class PseudoLabelFit(Fit[M]):
    """A `Fit` that records which rows the learner labeled, and when.

    `targets` holds the labels that the model was last fitted on, and the model's
    probabilities for the rows that had none.

    Attributes:
        labeled_round: The round in which each row got its present label, `[n]`: 0 if
            it was given, and -1 if the row has none.
    """

    labeled_round: jax.Array = per_row(1)


def with_pseudo_labels(data: Rows, labels: jax.Array, factor: Real = 1.0) -> Rows:
    """Give rows the class indices `labels`, and multiply their weight by `factor`."""
    is_new = labels != NO_LABEL
    one_hot = jax.nn.one_hot(labels, len(data.classes), dtype=data.targets.dtype)
    return data.replace(
        targets=jnp.where(is_new[:, None], one_hot, data.targets),
        weight=data.weight * jnp.where(is_new, factor, 1),
    )


def refit_if(
    is_needed: jax.Array, refit: Callable[[S], tuple[S, jax.Array]], state: S
) -> tuple[S, jax.Array]:
    """Return `refit(state)`, a new state and whether it failed; or skip the work."""

    def step(state: S, _: jax.Array) -> Step[S]:
        state, failed = refit(state)
        return Step(state, {}, failed=failed)

    # A loop of at most one step: under vmap, lax.cond would batch the data.
    fit = iterate(step, Step(state, {}, converged=~is_needed), max_steps=1)
    return fit.model, has_failed(fit.status)


class _Implied(float):
    """A default that `replace` works out afresh. Unlike `None`, `grid` can vary it."""


class PseudoLabels(NamedTuple):
    """The state after a round."""

    model: Model
    labels: jax.Array  # [n]: the pseudo-labels that `model` was fitted on.
    labeled_round: jax.Array
    results: Fit | None  # The base's own.


class PseudoLabeling(IterativeLearner[PseudoLabels, M]):
    """The base of learners in which one or more voters claim rows for classes.

    A subclass declares these settings as its fields; `SelfTraining` describes them.
    """

    if TYPE_CHECKING:
        threshold: Real | None
        rows_per_round: Real | None
        class_proportions: Proportions
        revocable: bool
        unlabeled_weight: Real

    def __post_init__(self) -> None:
        is_implied = isinstance(self.threshold, _Implied | None)
        super().__post_init__()
        if is_implied:
            has_pace = self.rows_per_round is not None or self._is_by_class
            threshold = 0.0 if has_pace else _THRESHOLD_WITHOUT_PACE
            object.__setattr__(self, "threshold", _Implied(threshold))

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        return proportion_requirements(self.class_proportions, data)

    @abc.abstractmethod
    def _voters(self, model: Model, data: Rows) -> tuple[jax.Array, Real]:
        """The logits of the voters in `model`, `[voters, n, K]`, and their noise.

        The noise, `[voters, n, 1]` or 1, divides the log odds before rows are ranked.
        """

    @property
    def _is_by_class(self) -> bool:
        return self.class_proportions is not None

    def _growing(
        self,
        base: Learner[M],
        data: Rows,
        key: jax.Array,
        pool_size: Real | None = None,
    ) -> Trainer[PseudoLabels, M]:
        """The rounds. Voters see only `pool_size` rows beyond the labeled ones."""
        pool_key, base_key = jax.random.split(key)
        is_open = ~data.labeled & (data.weight > 0)
        follows_own_schedule = self._is_by_class and self.rows_per_round is None
        if pool_size is not None:
            queue = jnp.where(is_open, row_uniform(pool_key, is_open), jnp.inf)
            place = jnp.argsort(jnp.argsort(queue))

        def init() -> Step[PseudoLabels]:
            fit = base.train(data, base_key)
            nothing = jnp.full(data.num_rows, NO_LABEL, jnp.int32)
            when = jnp.where(data.labeled, 0, nothing)
            results = first_results(base, fit, data, base_key)
            return Step(
                PseudoLabels(fit.model, nothing, when, results),
                dict.fromkeys(["num_labeled", "num_changed"], jnp.zeros((), int)),
                converged=~is_open.any(),
                failed=has_failed(fit.status),
            )

        def step(previous: PseudoLabels, number: jax.Array) -> Step[PseudoLabels]:
            offered = is_open
            if pool_size is not None:
                offered &= place < pool_size + (previous.labels != NO_LABEL).sum()
            voters, noise = self._voters(previous.model, data)
            labels, is_held_back = self._propose(
                voters, noise, data, offered, previous.labels, number
            )
            has_label, changed = labels != NO_LABEL, labels != previous.labels
            when = jnp.where(has_label, number, NO_LABEL)
            when = jnp.where(changed, when, previous.labeled_round)

            def refit(state: PseudoLabels) -> tuple[PseudoLabels, jax.Array]:
                rows = with_pseudo_labels(data, labels, self.unlabeled_weight)
                fit = base.retrain(rows, base_key, state.model)
                results = later_results(fit, state.results)
                state = state._replace(model=fit.model, results=results)
                return state, has_failed(fit.status)

            relabeled = previous._replace(labels=labels, labeled_round=when)
            current, failed = refit_if(changed.any(), refit, relabeled)
            converged = ~changed.any() & ~is_held_back
            converged |= follows_own_schedule & (number == self.max_steps)
            if not self.revocable:
                converged |= (has_label == is_open).all()
            return Step(
                current,
                {"num_labeled": has_label.sum(), "num_changed": changed.sum()},
                converged=converged,
                failed=failed | jnp.isnan(voters).any(),
            )

        def finish(loop: Fit[PseudoLabels]) -> Fit[M]:
            last = loop.model
            rows = with_pseudo_labels(data, last.labels)
            fit = supervised_fit(last.model, rows, loop)
            fit = fit.replace(base_results=last.results)
            return PseudoLabelFit(**vars(fit), labeled_round=last.labeled_round)

        return Trainer(init, step, finish)

    def _propose(
        self,
        voters: jax.Array,
        noise: Real,
        data: Rows,
        offered: jax.Array,
        labels: jax.Array,
        number: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """The labels of round `number`, and whether rows wait for a quota to grow."""
        kept = jnp.full_like(labels, NO_LABEL) if self.revocable else labels
        offered &= kept == NO_LABEL
        odds = log_odds(voters)  # [voters, n, K]
        # The margin keeps a probability that equals the threshold, as 4 votes of 5
        # equal 0.8, from passing it through rounding.
        margin = 16 * jnp.finfo(odds.dtype).eps
        cutoff = jax.scipy.special.logit(self.threshold) + margin
        scores = jnp.where(offered[:, None] & (odds > cutoff), odds / noise, -jnp.inf)

        def choose(scores: jax.Array, size: jax.Array, quota: jax.Array) -> jax.Array:
            return jax.vmap(lambda s: most_confident(s, size, quota, data.num_shards))(
                scores
            )

        eligible = chosen = scores > -jnp.inf
        is_growing = jnp.array(False)
        if self._is_by_class:
            *limits, is_growing = self._class_quotas(data, kept, number, len(voters))
            chosen = choose(scores, *limits)
        elif self.rows_per_round is not None:
            quota = jnp.atleast_1d(self.rows_per_round)
            quota *= number if self.revocable else 1
            best = scores.max(-1, keepdims=True)
            chosen &= choose(best, jnp.ones_like(data.weight), quota)

        # A voter claims a row for the likeliest of the classes that chose it.
        favorite = jnp.where(chosen, scores, -jnp.inf).argmax(-1, keepdims=True)
        claims = (chosen & (favorite == jnp.arange(len(data.classes)))).any(0)
        proposal = jnp.where(claims.sum(-1) == 1, claims.argmax(-1), kept)
        return proposal.astype(jnp.int32), is_growing & (eligible & ~chosen).any()

    def _class_quotas(
        self, data: Rows, kept: jax.Array, number: jax.Array, num_voters: int
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Each row's size, a voter's quota in each class, and whether it will grow."""
        weight = jnp.where(data.labeled, 0, data.weight)
        count = (weight > 0).sum().astype(weight.dtype)
        size = safe_divide(weight, safe_divide(weight.sum(), count))
        # Permanent labels pile up, so the voters share the growth. Revocable ones are
        # all chosen afresh, by each voter.
        sharers = 1 if self.revocable else num_voters
        if self.rows_per_round is None:
            total = count * number / max(self.max_steps, 1)
        else:
            total = self.rows_per_round * sharers * number
        shares = resolve_proportions(self.class_proportions, data)
        assert shares is not None
        wanted = jnp.minimum(total, count) * shares
        held = size @ jax.nn.one_hot(kept, len(data.classes), dtype=size.dtype)
        return size, (wanted - held) / sharers, total < count
