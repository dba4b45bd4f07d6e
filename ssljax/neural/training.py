"""The one training loop of the learners that add a loss on unlabeled rows."""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from ssljax._base import checks, settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._base.types import Count, FilePath, PyTree
from ssljax._linalg import arrays
from ssljax._runtime import programs
from ssljax._runtime.convolutions import with_fast_convolutions
from ssljax.core import fitting
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, M, Status, has_failed
from ssljax.core.learner import Learner
from ssljax.core.loop import Step, before_any_step, iterate
from ssljax.core.minimize import build_optimizer, take_step_with_aux
from ssljax.core.model import Model
from ssljax.core.rows import Rows, target_rows
from ssljax.estimate.proportions import resolve_proportions
from ssljax.neural.augment import Augment, augmentation, augmented, first_share_of
from ssljax.neural.batches import Batch, Sampler, unlabeled_weight
from ssljax.neural.gradient import Gradient
from ssljax.neural.network import GradientModel, batch_reader
from ssljax.neural.outcome import (
    invalid_unless,
    raise_if_invalid,
    share_near_other_classes,
    warms_up_in_time,
    with_predictions,
)
from ssljax.neural.probe import probe
from ssljax.neural.running import Stages, run_in_stretches
from ssljax.neural.watch import Watch
from ssljax.semi.safeguard import Guarded, has_collapsed

_BATCH_SIZE = 32
_LOSSES = "objective", "labeled_loss", "unlabeled_loss"
# A collapse leaves the other classes under this part of their share of the labels.
_COLLAPSE, _CHANCE = 0.1, 1e-3


@pytree
class NetworkFit(Fit[M]):
    """The fit of `FixMatch` and its kin. `num_steps` counts the model's updates.

    Entry `t` of the history is measured on the batches of update `t`, and entry 0
    repeats entry 1. It has `"labeled_loss"`, `"unlabeled_loss"`, their weighted sum
    `"objective"`, and `"class_shares"`, `[updates + 1, K]`: the part of the unlabeled
    batch that was predicted as each class.

    Attributes:
        class_shares: The same shares for the final model and all unlabeled rows, `[K]`.
        collapsed: Whether the other classes than the commonest have less of those rows
            than the learner's `min_minority_share`.
    """

    class_shares: jax.Array
    collapsed: jax.Array


class Outcome(NamedTuple):
    """What a method makes of one batch.

    Attributes:
        labeled_logits: For the base's loss.
        unlabeled_logits: For the history.
        loss: The method's own, a scalar.
        state: The network's next state.
        memory: What the method carries to the next update.
        metrics: Scalars for the history, in the order of the method's `_METRICS`.
    """

    labeled_logits: jax.Array
    unlabeled_logits: jax.Array
    loss: Real
    state: PyTree
    memory: PyTree = None
    metrics: tuple[jax.Array, ...] = ()


class _Carried(NamedTuple):
    network: GradientModel
    average: GradientModel
    solver_state: optax.OptState
    memory: PyTree
    watch: Watch | None


class Open(NamedTuple):
    """The values of a setting that is left at `None`."""

    usual: float
    textbook: float


@pytree
class NetworkLearner(Guarded[GradientModel]):
    """Each update descends the base's loss on one batch, plus a loss on a second.

    Rows are drawn with replacement, in proportion to their weights. Without unlabeled
    rows, the labeled ones fill the second batch. `FixMatch` describes the settings.
    """

    _METRICS: ClassVar[tuple[str, ...]] = ()
    _ALIGNS_FEATURES: ClassVar[bool] = False
    _OPEN: ClassVar[Mapping[str, Open]] = {}

    base: Gradient
    _: dataclasses.KW_ONLY
    updates: int = settings.integer(4000)
    unlabeled_batch_size: int = settings.integer(128)
    unlabeled_weight: Real = settings.real(1.0, at_least=0)
    ramp: Real | None = settings.real(0.2, at_least=0, at_most=1)
    average_decay: Real = settings.real(0.99, at_least=0, below=1)
    min_minority_share: Real | None = settings.real(None, at_least=0, below=1)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
    progress: bool | None = settings.choice(None, True, False)

    abilities = Abilities(uses_unlabeled=True, takes_arrays=True, can_shard=True)

    def __post_init__(self) -> None:
        if not isinstance(self.base, Gradient):
            raise TypeError(
                "base must be a network: ssljax.Gradient.from_module(module) or "
                f"ssljax.Gradient(init, apply); got {self.base!r:.80}."
            )
        super().__post_init__()

    def fit(
        self,
        data: Rows,
        *,
        key: jax.Array | None = None,
        checkpoint: FilePath | None = None,
        save_every: float = 60.0,
        until: int | None = None,
    ) -> NetworkFit[GradientModel]:
        """As `Learner.fit`. Outside tracing, a run can pause and go on.

        Args:
            data: The rows, labeled and unlabeled.
            key: The source of the first weights, the batches and all other randomness.
            checkpoint: A file for the state of the run. If it exists, the run goes on
                from there, to the result that it would have had without a pause.
            save_every: Seconds between writes of that file. It is also written at the
                end, and on Ctrl-C.
            until: Pause after this update, and return the fit so far.

        Raises:
            TrainingError: If the finished run learned nothing, used no unlabeled row,
                or has `collapsed` with no good model to go back to. Under tracing it
                ends as `INVALID_INPUT` instead.
        """
        if not programs.is_eager(self, data, key):
            if checkpoint is not None or until is not None:
                raise TypeError("checkpoint and until work only outside jit and vmap.")
            return cast(NetworkFit[GradientModel], super().fit(data, key=key))
        if not isinstance(save_every, int | float) or not save_every >= 0:
            raise ValueError(
                f"save_every must be 0 or more seconds, got {save_every!r}."
            )
        until = (
            self.updates
            if until is None
            else checks.integer("until", until, at_least=1)
        )
        cls = type(self)
        run = functools.partial(
            run_in_stretches,
            stages=Stages(cls._begin_untrained, cls._advance, cls._end),
            until=min(until, self.updates),
            path=checkpoint,
            save_every=save_every,
            shown=self.progress,
        )
        fit = cast(NetworkFit[GradientModel], fitting.fit(self, data, key, run))
        causes = itertools.chain(
            self._outcome_requirements(fit, data),
            self.base._suspects(fit.history["labeled_loss"], data),
        )
        return raise_if_invalid(fit, causes)

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        network = self.base._untrained(data, jax.random.key(0))
        yield from probe(network, data, aligns_features=self._ALIGNS_FEATURES)
        yield from warms_up_in_time(self.base.learning_rate, self.updates)

    def train(self, data: Rows, key: jax.Array) -> NetworkFit[GradientModel]:
        first = self._begin_untrained(data, key)
        return self._end(data, first, self._advance(data, key, first))

    def retrain(
        self, data: Rows, key: jax.Array, previous: Model
    ) -> NetworkFit[GradientModel]:
        # The rows that a wrapper has left unlabeled may well be unsure, or all alike.
        first = self._begin(data, key, self.base._resumed(data, key, previous))
        first = first.replace(model=first.model._replace(watch=None))
        return self._result(data, self._advance(data, key, first))[0]

    def baseline(self) -> Learner:
        """The same updates, and the same augmentation, on the labeled rows alone."""
        return LabelsOnly(
            self.base,
            augment=getattr(self, "augment", None),
            updates=self.updates,
            average_decay=self.average_decay,
            progress=self.progress,
        )

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        return self.base.replace(batch_size=_BATCH_SIZE).exempt_checks

    @abc.abstractmethod
    def _evaluate(
        self,
        network: GradientModel,
        average: GradientModel,
        batch: Batch,
        memory: PyTree,
    ) -> Outcome:
        """Run one batch. The gradient is taken in `network.params`."""

    def _value(self, name: str) -> Real:
        """A real setting as the user gave it, or else as `_OPEN` has it."""
        given = getattr(self, name)
        if given is not None:
            return given
        return self._OPEN[name].textbook if self.textbook else self._OPEN[name].usual

    def _first_memory(
        self, network: GradientModel, data: Rows, key: jax.Array
    ) -> PyTree:
        return None

    def _second_batch_weight(self, data: Rows) -> jax.Array:
        return unlabeled_weight(data)

    def _begin_untrained(self, data: Rows, key: jax.Array) -> Fit[_Carried]:
        return self._begin(data, key, self.base._untrained(data, key))

    def _begin(
        self, data: Rows, key: jax.Array, network: GradientModel
    ) -> Fit[_Carried]:
        solver = build_optimizer(self.base.optimizer, self.base.learning_rate)
        memory = self._first_memory(network, data, _key_of_update(key, 0))
        # It is filled in at the end, so no checkpoint holds it.
        network = network.replace(has_lone_label=None)
        watch = None
        if self._is_guarded and self.abilities.uses_unlabeled:
            watch = Watch.of(network, self._usual_shares(data))
        carried = _Carried(network, network, solver.init(network.params), memory, watch)
        # A weak type would change in the loop, and the next stretch compile again.
        carried = jax.tree.map(lambda a: jnp.asarray(a, jnp.asarray(a).dtype), carried)
        metrics = dict.fromkeys(
            _LOSSES + self._METRICS, jnp.zeros((), data.weight.dtype)
        )
        metrics["class_shares"] = jnp.zeros_like(data.targets, shape=len(data.classes))
        return before_any_step(Step(carried, metrics), self.updates)

    def _advance(
        self,
        data: Rows,
        key: jax.Array,
        loop: Fit[_Carried],
        until: Count | None = None,
    ) -> Fit[_Carried]:
        take = batch_reader(data, dense=True)
        labeled = Sampler.of(jnp.where(data.labeled, data.weight, 0))
        unlabeled = Sampler.of(self._second_batch_weight(data))
        is_target = target_rows(data)

        def step(carried: _Carried, number: jax.Array) -> Step[_Carried]:
            first, second, own = jax.random.split(_key_of_update(key, number), 3)
            rows = labeled.draw(first, self.base.batch_size or _BATCH_SIZE)
            others = unlabeled.draw(second, self.unlabeled_batch_size)
            batch = Batch(take(rows), take(others), ~is_target[rows], own)
            return self._update(carried, batch, data.targets[rows], number)

        return with_fast_convolutions(
            lambda: iterate(
                step,
                loop,
                max_steps=self.updates,
                differentiable=self.base.differentiable,
                progress=type(self).__name__ if self.progress else None,
                until=until,
            )
        )

    def _update(
        self, carried: _Carried, batch: Batch, targets: jax.Array, number: jax.Array
    ) -> Step[_Carried]:
        network, average, solver_state, memory, watch = carried
        risen = number / jnp.maximum(self._value("ramp") * self.updates, number)
        weight = self.unlabeled_weight * risen
        shares = jnp.full(len(targets), 1 / len(targets), targets.dtype)

        def objective(params: PyTree) -> tuple[jax.Array, tuple[jax.Array, Outcome]]:
            outcome = self._evaluate(
                network.replace(params=params), average, batch, memory
            )
            loss = self.base._total(outcome.labeled_logits, targets, shares)
            return loss + weight * outcome.loss, (loss, outcome)

        solver = build_optimizer(self.base.optimizer, self.base.learning_rate)
        params, solver_state, value, aux = take_step_with_aux(
            solver, objective, network.params, solver_state
        )
        loss, outcome = aux
        network = network.replace(params=params, state=outcome.state)
        # The random start must not linger in the average.
        decay = jnp.minimum(self.average_decay, number / (number + 9))

        def averaged(old: jax.Array, new: jax.Array) -> jax.Array:
            is_real = arrays.is_real(jnp.asarray(new))
            return (new + decay * (old - new)).astype(new.dtype) if is_real else new

        values = value, loss, jnp.asarray(outcome.loss), *outcome.metrics
        metrics = dict(zip(_LOSSES + self._METRICS, values, strict=True))
        metrics["class_shares"] = _hard(outcome.unlabeled_logits).mean(0)
        average = jax.tree.map(averaged, average, network)
        if watch is not None:
            accuracy = (_hard(outcome.labeled_logits) * targets).sum(1).mean()
            watch = watch.after(number, average, metrics["class_shares"], accuracy)
        carried = _Carried(network, average, solver_state, outcome.memory, watch)
        return Step(carried, metrics)

    def _result(
        self, data: Rows, loop: Fit[_Carried]
    ) -> tuple[NetworkFit[GradientModel], jax.Array]:
        """The fit, and its model's logits for all rows."""
        history = jax.tree.map(lambda past: past.at[0].set(past[1]), loop.history)
        losses, numbers = history["labeled_loss"], jnp.arange(self.updates + 1)
        is_late = (numbers >= 0.9 * loop.num_steps) & (numbers <= loop.num_steps)
        failed = self.base._has_diverged(losses[0], losses.mean(where=is_late), data)
        status = jnp.where(failed, Status.NONFINITE, loop.status)
        run = loop.replace(history=history, status=status)
        model, watch = loop.model.average, loop.model.watch
        if watch is not None:
            # A paused run may yet recover.
            is_over = (loop.num_steps == self.updates) & ~has_failed(loop.status)
            goes_back = is_over & self._can_undo_harm(watch, data)
            model = optax.tree.where(goes_back, watch.kept, model)
            last = jnp.where(goes_back, watch.kept_update, loop.num_steps)
            run = run.replace(
                status=jnp.where(goes_back, Status.ROLLED_BACK, status),
                num_steps=last,
                history=jax.tree.map(lambda a: a[jnp.minimum(numbers, last)], history),
            )
        plain, logits = with_predictions(run, model, data)
        weight = unlabeled_weight(data)
        shares = weight @ _hard(plain.targets) / weight.sum()
        collapsed = self._has_collapsed(shares, data)
        return NetworkFit(
            **vars(plain), class_shares=shares, collapsed=collapsed
        ), logits

    def _end(
        self, data: Rows, first: Fit[_Carried], loop: Fit[_Carried]
    ) -> NetworkFit[GradientModel]:
        fit, logits = self._result(data, loop)
        params = first.model.network.params, loop.model.network.params
        losses = fit.history["labeled_loss"]
        is_sound = self.base._has_moved(*params, losses[0], data)
        is_sound &= self.base._predicts_soundly(logits, losses, data)
        for requirement in self._outcome_requirements(fit, data):
            is_sound &= requirement.met
        return invalid_unless(is_sound | (loop.num_steps < self.updates), fit)

    def _usual_shares(self, data: Rows) -> jax.Array:
        given = getattr(self, "class_proportions", None)
        usual = resolve_proportions("labeled" if given is None else given, data)
        assert usual is not None
        return usual

    def _can_undo_harm(self, watch: Watch, data: Rows) -> jax.Array:
        """Whether, since a good model, one class took all rows or several starved."""
        is_lost = self._has_collapsed(watch.shares, data)
        if self.min_minority_share is None:
            expected = jnp.minimum(watch.kept_shares, watch.usual)
            # With one class left, the test above knows whether the others are rare.
            has_several = 1 - watch.shares.max() >= _COLLAPSE
            is_lost |= has_several & has_collapsed(watch.shares, expected)
        has_better = (watch.kept_update > 0) & (watch.kept_update < self.updates)
        return is_lost & has_better & self._uses_unlabeled(data)

    def _has_collapsed(self, shares: jax.Array, data: Rows) -> jax.Array:
        minority = 1 - shares.max()
        if self.min_minority_share is not None:
            return (minority < self.min_minority_share) & (self.min_minority_share > 0)
        majority = self._usual_shares(data)[shares.argmax()]
        count = (unlabeled_weight(data) > 0).sum()
        least = _COLLAPSE * (1 - majority)
        # The other classes may be that rare, and a handful of rows may be of one class.
        nearby = share_near_other_classes(data, shares.argmax())
        are_rare = (minority > 0) & (nearby < 2 * least)
        return (minority < least) & ~are_rare & (majority**count < _CHANCE)

    def _outcome_requirements(
        self, fit: NetworkFit[GradientModel], data: Rows
    ) -> Iterator[Requirement]:
        """What must hold of a finished run, if it was to learn from unlabeled rows."""
        yield Requirement(
            ~(fit.collapsed & self._uses_unlabeled(data)),
            f"{type(self).__name__} collapsed: it gives nearly all unlabeled rows one "
            "class. Lower unlabeled_weight, the learning rate or any batch "
            "normalization's momentum, lengthen ramp, or perturb less. If the other "
            "classes are that rare, pass min_minority_share=0.",
        )

    def _uses_unlabeled(self, data: Rows) -> jax.Array:
        has_rows = (~data.labeled & (data.weight > 0)).any()
        return has_rows & (self.unlabeled_weight > 0) & self.abilities.uses_unlabeled


@pytree
class LabelsOnly(NetworkLearner):
    """Train a network on the labeled rows alone, with or without augmentation.

    It has the loop and the labeled batches of `FixMatch` and its kin, so `compare`
    measures their gain from it. The history's class shares are the labeled batch's.

    Attributes:
        base: A `Gradient`. The settings of the loop are as in `FixMatch`.
        augment: `augment(key, row)` returns a changed row; `None` leaves rows alone.
        augmented_share: The part of each batch that gets it.
    """

    _: dataclasses.KW_ONLY
    augment: Augment | None = augmentation(None)
    augmented_share: Real = settings.real(1.0, at_least=0, at_most=1)

    abilities = Abilities(takes_arrays=True, can_shard=True)

    def baseline(self) -> "LabelsOnly":
        return self

    def _evaluate(
        self,
        network: GradientModel,
        average: GradientModel,
        batch: Batch,
        memory: PyTree,
    ) -> Outcome:
        augment_key, key = jax.random.split(batch.key)
        changed = augmented(self.augment, augment_key, batch.labeled)
        rows = first_share_of(changed, batch.labeled, self.augmented_share)
        output = network.run(rows, key)
        return Outcome(output.logits, output.logits, 0.0, output.state)


def _key_of_update(key: jax.Array, number: Count) -> jax.Array:
    """The first half of the key makes the weights, as it does for the base alone."""
    return jax.random.fold_in(jax.random.split(key)[1], number)


def _hard(scores: jax.Array) -> jax.Array:
    return jax.nn.one_hot(scores.argmax(1), scores.shape[1], dtype=scores.dtype)
