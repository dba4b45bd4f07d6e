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
import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from ssljax._base.numerics import safe_divide
from ssljax._base.settings import Real
from ssljax._base.types import Count, PyTree
from ssljax.core.abilities import abilities_of, usual_steps
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.folds import folds_in_order
from ssljax.core.learner import Learner
from ssljax.core.loop import Rounds, S, Step, before_any_step, iterate
from ssljax.core.model import M
from ssljax.core.rows import Rows
from ssljax.estimate.shares import best_classes, predicted_shares
from ssljax.semi.guide import (
    FOLDS,
    Guide,
    recall_of,
    unlabeled_weights,
    without_empty_texts,
)

_HELD_OUT = "held_out"  # The metric in which a run collects evidence.
_ENOUGH_HELD_OUT = 100  # Past so many rows, further folds are skipped.
_COSTLY_ROUNDS = 2
_LEAST_AT_STAKE = 0.2  # Under this, no folds are run.
# At most, the held-out rows that a change must win before it is believed.
_DOUBT = 1.0
_ROWS_TO_DOUBT = 8  # Fewer could hardly win them, and so need not.
# The losses of accuracy that are put up with: to round 0, and to the best round.
_SLACK, _SLACK_TO_BEST = 0.01, 0.03
# A class is starved under this part of its share. If the starved ones had more than
# this share of the rows, the model has collapsed.
_STARVED, _COLLAPSED = 0.1, 0.25


@dataclasses.dataclass(frozen=True)
class Method(Rounds[S, M]):
    """Rounds that can be judged.

    Attributes:
        logits: Maps a state to its model's scores of the rows, `[n, K]`.
    """

    logits: Callable[[S], jax.Array]


class _Run(NamedTuple):
    """The state of `SafeLearner.rounds`: what the first round found, and the latest."""

    weight: jax.Array
    guide: Guide
    evidence: jax.Array | None = None
    latest: PyTree = None


class Guarded(Learner[M]):
    """A learner that watches for harm. A subclass declares these settings as fields."""

    if TYPE_CHECKING:
        textbook: bool
        safeguard: bool | None

    @property
    def _is_guarded(self) -> bool:
        return not self.textbook if self.safeguard is None else self.safeguard


class SafeLearner(Guarded[M], Generic[S, M]):
    """A learner of rounds whose open settings suit the data, under the safeguard."""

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
    def _method(self, data: Rows, key: jax.Array, guide: Guide) -> Method[S, M]:
        """The method on these rows. All that fits a model waits for `init`."""

    def _filled(self, **defaults: object) -> Self:
        """With these values for the settings that are still at their defaults."""
        return self.replace(**{k: v for k, v in defaults.items() if self.is_open(k)})

    def _usual_rounds(self, rounds: int) -> int:
        return _COSTLY_ROUNDS if abilities_of(self).is_costly else rounds

    def baseline(self) -> Learner:
        # With the settings that are filled in for the base: they are no gain.
        return Learner.baseline(self._settled())

    def for_unlabeled_rows(self) -> Self:
        return self._filled(safeguard=False)  # That of the outer learner serves.

    @property
    def _credit(self) -> float:
        """As in `Safeguard`."""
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
        return learner._run(lambda r: learner._method(r, key, guide), data, guide)

    def rounds(self, data: Rows, key: jax.Array) -> Rounds[_Run, M]:
        learner = self._settled()

        def safeguard(run: _Run) -> Safeguard[S, M]:
            method_of = functools.partial(learner._method, key=key, guide=run.guide)
            rows = data.replace(weight=run.weight)
            return learner._safeguard(method_of, rows, run.guide)

        def last_run(run: _Run) -> Rounds[PyTree, M]:
            guard = safeguard(run)
            method = guard.method_of(guard.data)
            if run.evidence is None:
                return method
            return guard.watched(FOLDS, run.evidence).then(method.finish)

        def outcome(run: _Run, step: Step[PyTree]) -> Step[_Run]:
            metrics = {k: v for k, v in step.metrics.items() if k != _HELD_OUT}
            return Step(run._replace(latest=step.state), metrics, *step[2:])

        def init() -> Step[_Run]:
            rows = self._useful(data)
            run = _Run(rows.weight, learner._guide(rows, key))
            if learner._is_guarded and learner._rounds:
                run = run._replace(evidence=safeguard(run).evidence())
            return outcome(run, last_run(run).init())

        def step(run: _Run, number: jax.Array) -> Step[_Run]:
            return outcome(run, last_run(run).step(run.latest, number))

        def finish(loop: Fit[_Run]) -> Fit[M]:
            return last_run(loop.model).finish(loop.replace(model=loop.model.latest))

        return Rounds(init, step, finish)

    def _useful(self, data: Rows) -> Rows:
        return data if self.textbook else without_empty_texts(data)

    def _run(
        self, method_of: Callable[[Rows], Method[S, M]], data: Rows, guide: Guide
    ) -> Fit[M]:
        method, guard = method_of(data), self._safeguard(method_of, data, guide)
        if self._is_guarded and self._rounds:
            return method.finish(guard.run())
        return method.run(
            self._rounds, differentiable=guard.differentiable, progress=guard.progress
        )

    def _safeguard(
        self, method_of: Callable[[Rows], Method[S, M]], data: Rows, guide: Guide
    ) -> "Safeguard[S, M]":
        return Safeguard(
            method_of,
            data,
            guide,
            max_steps=self._rounds,
            credit=self._credit,
            runs_folds=not abilities_of(self).is_costly,
            differentiable=getattr(self, "differentiable", False),
            progress=type(self).__name__ if self.progress else None,
        )


def has_collapsed(shares: jax.Array, expected: jax.Array) -> jax.Array:
    """Whether classes that should have a good part of the rows have almost none."""
    return expected @ (shares < _STARVED * expected) > _COLLAPSED


class _Watch(NamedTuple, Generic[S]):
    """A run's state, and the last good one."""

    state: S
    kept: S
    kept_round: jax.Array
    best_gain: jax.Array
    judge: "_Judge"


@dataclasses.dataclass(frozen=True)
class Safeguard(Generic[S, M]):
    """Runs a method as `iterate` does, but ends at the last good round.

    Attributes:
        method_of: Builds the method for these rows, or for them with fewer labels.
        data: The rows.
        guide: Their survey.
        max_steps: As in `iterate`, like `differentiable` and `progress`.
        doubt: How many held-out rows a change must win where most is at stake.
        credit: How many it may lose, however few are held out.
        runs_folds: If not, it sees only a collapse.
    """

    method_of: Callable[[Rows], Method[S, M]]
    data: Rows
    guide: Guide
    _: dataclasses.KW_ONLY
    max_steps: int
    doubt: Real = _DOUBT
    credit: float = 0.0
    runs_folds: bool = True
    differentiable: bool = False
    progress: str | None = None

    def run(self) -> Fit[S]:
        """As from `iterate`; `Status.ROLLED_BACK` if the last round was not good."""
        # One loop over the folds and the fit itself, so that they share their code.
        return self._runs(self._plan().needed + 1)[0]

    def evidence(self) -> jax.Array:
        """Each round's wins on the held-out labels, `[max_steps + 1, K]`."""
        return self._runs(self._plan().needed)[1]

    def watched(self, fold: Count, evidence: jax.Array) -> Rounds[_Watch[S], S]:
        """The rounds without a fold's labels. Past the last fold, with all of them."""
        data, guide, plan = self.data, self.guide, self._plan()
        is_held = plan.is_tested & (plan.folds == fold)
        rows = data.with_labeled(~is_held)
        method = self.method_of(rows)
        held = (is_held * data.weight)[:, None] * data.targets

        def report(outcome: Step[S], watch: _Watch[S], logits: jax.Array) -> Step:
            scores = (held * _soft_wins(logits, rows)).sum(0)
            # A fold's failure is no failure of the fit, only no evidence for it.
            metrics = outcome.metrics | {_HELD_OUT: jnp.nan_to_num(scores)}
            return Step(watch, metrics, outcome.converged, outcome.failed)

        def judge_of(logits: jax.Array) -> _Judge:
            return _Judge.of(logits, rows, guide, plan.is_tested, plan.doubt)

        def begin(start: Step[S]) -> Step[_Watch[S]]:
            first = jax.lax.stop_gradient(method.logits(start.state))
            zero = jnp.zeros((), evidence.dtype)
            watch = _Watch(
                start.state, start.state, jnp.int32(0), zero, judge_of(first)
            )
            return report(start, watch, first)

        def blank() -> Step[_Watch[S]]:
            assert method.blank is not None
            start = method.blank()
            zeros = optax.tree.zeros_like(jax.eval_shape(lambda: begin(start)))
            return Step(zeros.state._replace(state=start.state), zeros.metrics)

        def step(watch: _Watch[S], number: jax.Array) -> Step[_Watch[S]]:
            outcome, judge = method.step(watch.state, number), watch.judge
            logits = jax.lax.stop_gradient(method.logits(outcome.state))
            if method.blank:
                judge = optax.tree.where(number == 0, judge_of(logits), judge)
            wins = evidence[jnp.minimum(number, self.max_steps)] - evidence[0]
            gain = jnp.where(number == 0, 0, judge.gain(logits, rows, wins))
            is_good = (gain >= -_SLACK) & (gain >= watch.best_gain - _SLACK_TO_BEST)
            watch = _Watch(
                state=outcome.state,
                kept=optax.tree.where(is_good, outcome.state, watch.kept),
                kept_round=jnp.where(is_good, number, watch.kept_round),
                best_gain=jnp.maximum(watch.best_gain, gain),
                judge=judge,
            )
            return report(outcome, watch, logits)

        return Rounds(
            lambda: begin(method.init()),
            step,
            _at_last_good_round,
            blank=blank if method.blank else None,
        )

    def _plan(self) -> "_Plan":
        folds, guide = folds_in_order(self.data, FOLDS), self.guide
        is_needed = (folds >= 0).sum() * jnp.arange(FOLDS) < _ENOUGH_HELD_OUT * FOLDS
        needed = (is_needed & (jnp.arange(FOLDS) <= folds.max())).sum()
        needed *= self.runs_folds
        at_stake = 1 - guide.novelty
        if guide.recall is not None:
            # The more rows the base gets right, the likelier a change is for the worse.
            at_stake = jnp.maximum(at_stake, 2 * guide.labeled @ guide.recall - 1)
            needed *= at_stake > _LEAST_AT_STAKE
        is_tested = (folds >= 0) & (folds < needed)
        doubt = self.doubt * at_stake * jnp.minimum(is_tested.sum() / _ROWS_TO_DOUBT, 1)
        return _Plan(folds, needed, is_tested, doubt - self.credit)

    def _runs(self, count: jax.Array) -> tuple[Fit[S], jax.Array]:
        """The last of so many runs, and the evidence of them all."""

        def one_run(
            previous: tuple[Fit[S], jax.Array], number: jax.Array
        ) -> Step[tuple[Fit[S], jax.Array]]:
            rounds = self.watched(number - 1, previous[1])
            loop = rounds.iterate(
                self.max_steps,
                differentiable=self.differentiable,
                progress=self.progress,
            )
            evidence = previous[1] + jax.lax.stop_gradient(loop.history.pop(_HELD_OUT))
            return Step((rounds.finish(loop), evidence), {}, converged=number >= count)

        def first() -> Fit[S]:
            method = self.method_of(self.data)
            return before_any_step((method.blank or method.init)(), self.max_steps)

        shape = self.max_steps + 1, len(self.data.classes)
        start = optax.tree.zeros_like(jax.eval_shape(first))
        return iterate(
            one_run,
            Step((start, jnp.zeros(shape, self.data.weight.dtype)), {}, count == 0),
            max_steps=FOLDS + 1,
            differentiable=self.differentiable,
        ).model


class _Plan(NamedTuple):
    folds: jax.Array  # [n]
    needed: jax.Array  # How many of them are run.
    is_tested: jax.Array  # [n]: the rows of those.
    doubt: Real  # The held-out rows that a change must win.


class _Judge(NamedTuple):
    """Estimates the accuracy that a round has gained over round 0."""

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
            first=best_classes(logits),
            expected=jnp.minimum(predicted, jnp.minimum(shares, guide.labeled)),
            per_held=factor * scale,
            shares=shares,
            least_accuracy=jnp.minimum(least, own),
            size=each.sum() * scale,
            doubt=doubt,
        )

    def gain(
        self, logits: jax.Array, data: Rows, held_out_gain: jax.Array
    ) -> jax.Array:
        """-inf after a collapse. `held_out_gain` is a sum for each class, `[K]`."""
        weight = unlabeled_weights(data)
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
