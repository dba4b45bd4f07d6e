"""Noticing that unlabeled rows do harm, and going back to the last good round.

The rounds are run without the labels of each fold, and then with all. A round can gain
or lose only on the rows that it labels otherwise than round 0 does, and the labeled
rows say which way those go. A round is good if the gain so estimated is no loss, is
near the best so far, and if its classes have not collapsed.

Texts whose base is poor skip the folds: they cost the most there, and little is at
stake. A round then loses only if it gets fewer of its own labels right than the base
gets of held-out ones.
"""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from ssljax._base.numerics import safe_divide
from ssljax._base.settings import Real
from ssljax.core.abilities import usual_steps
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.folds import folds_in_order
from ssljax.core.learner import Learner
from ssljax.core.loop import S, Step, before_any_step, iterate
from ssljax.core.model import M
from ssljax.core.rows import Rows
from ssljax.core.trainer import Trainer
from ssljax.estimate.shares import best_classes, predicted_shares
from ssljax.semi.guide import (
    FOLDS,
    Guide,
    recall_of,
    unlabeled_weights,
    without_empty_texts,
)

_ENOUGH_HELD_OUT = 100  # Past so many rows, further folds are skipped.
_LEAST_AT_STAKE = 0.2  # Under this, no folds are run.
# At most, the held-out rows that a change must win before it is believed.
_DOUBT = 1.0
_ROWS_TO_DOUBT = 8  # Fewer could hardly win them, and so need not.
# The losses of accuracy that are put up with: to round 0, and to the best round.
_SLACK, _SLACK_TO_BEST = 0.01, 0.03
# A class is starved under this part of its share. If the starved ones had more than
# this share of the rows, the model has collapsed.
_STARVED, _COLLAPSED = 0.1, 0.25


class Guarded(Learner[M]):
    """A learner that watches for harm. A subclass declares these settings as fields."""

    if TYPE_CHECKING:
        textbook: bool
        safeguard: bool | None

    @property
    def _is_guarded(self) -> bool:
        return not self.textbook if self.safeguard is None else self.safeguard


class SafeLearner(Guarded[M], Generic[S, M]):
    """A learner of rounds whose open settings suit the data, under `safeguarded`."""

    if TYPE_CHECKING:
        max_steps: int | None
        progress: bool

    @abc.abstractmethod
    def _settled(self) -> Self:
        """With a value for each open setting that does not depend on the data."""

    @abc.abstractmethod
    def _guide(self, data: Rows, key: jax.Array) -> Guide:
        """The survey of the rows, which all the folds share."""

    @abc.abstractmethod
    def _trainer(self, data: Rows, key: jax.Array, guide: Guide) -> Trainer[S, M]:
        """The method on these rows. All that fits a model waits for `init`."""

    def _filled(self, **defaults: object) -> Self:
        """With these values for the settings that are still at their defaults."""
        return self.replace(**{k: v for k, v in defaults.items() if self.is_open(k)})

    def baseline(self) -> Learner:
        # With the settings that are filled in for the base: they are no gain.
        return Learner.baseline(self._settled())

    def for_unlabeled_rows(self) -> Self:
        return self._filled(safeguard=False)  # That of the outer learner serves.

    @property
    def _credit(self) -> float:
        """As in `safeguarded`."""
        return 0.0

    @property
    def _rounds(self) -> int:
        rounds = self._settled().max_steps
        assert rounds is not None
        return rounds

    @property
    def _refits(self) -> int:
        """For `Abilities`."""
        # Not `_rounds`: settling would refuse a stack that has a bad lane.
        usual = 100 if self.textbook else 10
        rounds = usual_steps(usual if self.max_steps is None else self.max_steps)
        return rounds * (FOLDS + 1 if self._is_guarded else 1)

    def train(self, data: Rows, key: jax.Array) -> Fit[M]:
        learner, data = self._settled(), self._useful(data)
        guide = learner._guide(data, key)
        return learner._run(lambda r: learner._trainer(r, key, guide), data, guide)

    def _useful(self, data: Rows) -> Rows:
        return data if self.textbook else without_empty_texts(data)

    def _run(
        self, trainer_of: Callable[[Rows], Trainer[S, M]], data: Rows, guide: Guide
    ) -> Fit[M]:
        trainer, rounds = trainer_of(data), self._rounds
        differentiable = getattr(self, "differentiable", False)
        title = type(self).__name__ if self.progress else None
        if self._is_guarded and rounds:
            loop = safeguarded(
                trainer_of,
                data,
                guide,
                max_steps=rounds,
                credit=self._credit,
                differentiable=differentiable,
                progress=title,
            )
        else:
            loop = iterate(
                trainer.step,
                trainer.init(),
                max_steps=rounds,
                differentiable=differentiable,
                progress=title,
            )
        return trainer.finish(loop)


def has_collapsed(shares: jax.Array, expected: jax.Array) -> jax.Array:
    """Whether classes that should have a good part of the rows have almost none."""
    return expected @ (shares < _STARVED * expected) > _COLLAPSED


class _Watch(NamedTuple, Generic[S]):
    """A run's state, and the last good one."""

    state: S
    kept: S
    kept_round: jax.Array
    best_gain: jax.Array


def safeguarded(
    trainer_of: Callable[[Rows], Trainer[S, M]],
    data: Rows,
    guide: Guide,
    *,
    max_steps: int,
    doubt: Real = _DOUBT,
    credit: float = 0.0,
    differentiable: bool = False,
    progress: str | None = None,
) -> Fit[S]:
    """`iterate` over `trainer_of(data)`, but ending at the last good round.

    Args:
        trainer_of: Builds the method for these rows, or for them with fewer labels.
        data: The rows.
        guide: Their survey.
        max_steps: As in `iterate`, like `differentiable` and `progress`.
        doubt: How many held-out rows a change must win where most is at stake.
        credit: How many it may lose, however few are held out.

    Returns:
        As from `iterate`; `Status.ROLLED_BACK` if the last round was not good.
    """
    folds = folds_in_order(data, FOLDS)
    is_needed = (folds >= 0).sum() * jnp.arange(FOLDS) < _ENOUGH_HELD_OUT * FOLDS
    needed = (is_needed & (jnp.arange(FOLDS) <= folds.max())).sum()
    at_stake = 1 - guide.novelty
    if guide.recall is not None:
        # The more rows the base gets right, the likelier a change is for the worse.
        at_stake = jnp.maximum(at_stake, 2 * guide.labeled @ guide.recall - 1)
        needed *= at_stake > _LEAST_AT_STAKE
    is_tested = (folds >= 0) & (folds < needed)
    doubt *= at_stake * jnp.minimum(is_tested.sum() / _ROWS_TO_DOUBT, 1)

    def run(fold: jax.Array, evidence: jax.Array) -> tuple[Fit[S], jax.Array]:
        """Without a fold's labels; what it adds to the `[rounds + 1, K]` evidence."""
        is_held = is_tested & (folds == fold)
        rows = data.with_labeled(~is_held)
        trainer = trainer_of(rows)
        start = trainer.init()
        first = jax.lax.stop_gradient(trainer.logits(start.state))
        judge = _Judge.of(first, rows, guide, is_tested, doubt - credit)
        held = (is_held * data.weight)[:, None] * data.targets

        def report(outcome: Step[S], watch: _Watch[S], logits: jax.Array) -> Step:
            scores = (held * _soft_wins(logits, rows)).sum(0)
            # A fold's failure is no failure of the fit, only no evidence for it.
            metrics = outcome.metrics | {"held_out": jnp.nan_to_num(scores)}
            return Step(watch, metrics, outcome.converged, outcome.failed)

        def step(watch: _Watch[S], number: jax.Array) -> Step[_Watch[S]]:
            outcome = trainer.step(watch.state, number)
            logits = jax.lax.stop_gradient(trainer.logits(outcome.state))
            gain = judge.gain(logits, evidence[number] - evidence[0])
            is_good = (gain >= -_SLACK) & (gain >= watch.best_gain - _SLACK_TO_BEST)
            watch = _Watch(
                state=outcome.state,
                kept=optax.tree.where(is_good, outcome.state, watch.kept),
                kept_round=jnp.where(is_good, number, watch.kept_round),
                best_gain=jnp.maximum(watch.best_gain, gain),
            )
            return report(outcome, watch, logits)

        watch = _Watch(
            start.state, start.state, jnp.int32(0), jnp.zeros((), evidence.dtype)
        )
        loop = iterate(
            step,
            report(start, watch, first),
            max_steps=max_steps,
            differentiable=differentiable,
            progress=progress,
        )
        found = jax.lax.stop_gradient(loop.history.pop("held_out"))
        return _at_last_good_round(loop), evidence + found

    def one_run(
        previous: tuple[Fit[S], jax.Array], number: jax.Array
    ) -> Step[tuple[Fit[S], jax.Array]]:
        return Step(run(number - 1, previous[1]), {}, converged=number > needed)

    # One loop over the folds and the fit itself, so that they share their code.
    no_evidence = jnp.zeros((max_steps + 1, len(data.classes)), data.weight.dtype)
    blank = jax.tree.map(
        lambda leaf: jnp.zeros(leaf.shape, leaf.dtype),
        jax.eval_shape(lambda: before_any_step(trainer_of(data).init(), max_steps)),
    )
    runs = iterate(
        one_run,
        Step((blank, no_evidence), {}),
        max_steps=FOLDS + 1,
        differentiable=differentiable,
    )
    return runs.model[0]


class _Judge(NamedTuple):
    """Estimates the accuracy that a round has gained over round 0."""

    data: Rows
    first: jax.Array  # [n, K]: round 0's classes.
    expected: jax.Array  # [K]: the shares that no class should fall far below.
    per_held: jax.Array  # [K]: what a unit of held-out weight counts for, in rows.
    shares: jax.Array  # [K]: of the unlabeled rows.
    least_accuracy: Real  # On its own labeled rows.
    size: jax.Array  # The effective number of held-out rows.
    doubt: Real

    @classmethod
    def of(
        cls,
        logits: jax.Array,
        data: Rows,
        guide: Guide,
        is_tested: jax.Array,
        doubt: Real,
    ) -> "_Judge":
        shares = guide.first_shares(logits, data)

        # With the classes in proportion, and summing to the effective number of rows.
        factor = safe_divide(shares, (data.weight * is_tested) @ data.targets)
        each = data.weight * is_tested * (data.targets @ factor)
        scale = safe_divide(each.sum(), each @ each)
        predicted = predicted_shares(logits, unlabeled_weights(data), shares > 0)
        least = 0 if guide.recall is None else shares @ guide.recall
        own = shares @ recall_of(logits, data, data.labeled)
        return cls(
            data=data,
            first=best_classes(logits),
            expected=jnp.minimum(predicted, jnp.minimum(shares, guide.labeled)),
            per_held=factor * scale,
            shares=shares,
            least_accuracy=jnp.minimum(least, own),
            size=each.sum() * scale,
            doubt=doubt,
        )

    def gain(self, logits: jax.Array, held_out_gain: jax.Array) -> jax.Array:
        """-inf after a collapse. `held_out_gain` is a sum for each class, `[K]`."""
        data, weight = self.data, unlabeled_weights(self.data)
        change = best_classes(logits) - self.first
        changed = safe_divide(weight @ jnp.abs(change).sum(1) / 2, weight.sum())
        wins = held_out_gain @ self.per_held - self.doubt
        # Of the changed rows, the net share that is won; two tied rows are the prior.
        gain = changed * wins / (self.size * changed + 2)
        # Its own labels flatter a model, so they can speak only against it.
        margin = self.shares @ recall_of(logits, data, data.labeled)
        margin -= self.least_accuracy
        gain = jnp.where(margin < -_SLACK, margin, gain)
        shares = predicted_shares(logits, weight, self.expected > 0)
        return jnp.where(has_collapsed(shares, self.expected), -jnp.inf, gain)


def _soft_wins(logits: jax.Array, data: Rows) -> jax.Array:
    """For each row and class, near 1 if it leads all others and near 0 if it trails.

    A few rows tell more by their margins than by being right or wrong. The unit is the
    model's usual lead, so mere confidence gains nothing.
    """
    top = logits.max(1, keepdims=True)
    is_top = jnp.arange(logits.shape[1]) == logits.argmax(1, keepdims=True)
    lead = top - jnp.where(is_top, -jnp.inf, logits).max(1, keepdims=True)
    weight = data.weight * jnp.isfinite(lead[:, 0])
    usual = safe_divide(weight @ jnp.where(weight > 0, lead[:, 0], 0), weight.sum())
    margin = jnp.where(is_top, lead, logits - top)
    wins = jax.nn.sigmoid(3 * margin / jnp.maximum(usual, 1e-6))
    return jnp.where(data.weight[:, None] > 0, wins, 0)


def _at_last_good_round(loop: Fit[_Watch[S]]) -> Fit[S]:
    watch, failed = loop.model, has_failed(loop.status)
    number = jnp.where(failed, loop.num_steps, watch.kept_round)
    status = jnp.where(number < loop.num_steps, Status.ROLLED_BACK, loop.status)
    history = jax.tree.map(
        lambda past: past[jnp.minimum(jnp.arange(len(past)), number)], loop.history
    )
    return Fit.without_targets(watch.kept, status.astype(jnp.int32), number, history)
