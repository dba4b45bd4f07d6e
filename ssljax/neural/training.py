"""The one training loop of the learners that add a loss on unlabeled rows."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import optax

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.numerics import strongly_typed
from ssljax._base.pytree import pytree, unshared
from ssljax._base.settings import Real
from ssljax._base.types import PyTree
from ssljax._linalg import arrays
from ssljax._runtime.convolutions import with_fast_convolutions
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, M, Status, has_failed
from ssljax.core.fitting import as_working_type
from ssljax.core.learner import Learner
from ssljax.core.loop import Rounds, Step, before_any_step
from ssljax.core.minimize import take_step_with_aux
from ssljax.core.model import Model
from ssljax.core.placement import sample_of
from ssljax.core.rows import Rows, target_rows
from ssljax.core.source import Source
from ssljax.estimate.proportions import resolve_proportions
from ssljax.neural.augment import Augment, augmentation, augmented, first_share_of
from ssljax.neural.batches import (
    Batch,
    Drawn,
    Sampler,
    Samplers,
    key_of_update,
    unlabeled_weight,
)
from ssljax.neural.feed import Feed, samplers_of
from ssljax.neural.gradient import Gradient
from ssljax.neural.method import Loss, Outcome, UnlabeledBatch, checked_loss
from ssljax.neural.migration import as_of_version_0_2
from ssljax.neural.network import GradientModel, row_reader, spread
from ssljax.neural.outcome import invalid_unless, warms_up_in_time, with_predictions
from ssljax.neural.stepwise import Stepwise
from ssljax.neural.watch import Collapse, Watch
from ssljax.semi.safeguard import Guarded

_BATCH_SIZE = 32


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
class NetworkLearner(Stepwise, Guarded[GradientModel]):
    """Each update descends the base's loss on one batch, plus a loss on a second.

    A new method is a subclass with `unlabeled_loss`, and `initial_state` if it needs
    some. Its settings are fields, declared as in `ssljax.core`. It then has all that
    `FixMatch` has, which describes the settings of the loop.

    Rows are drawn with replacement, in proportion to their weights. Without unlabeled
    rows, the labeled ones fill the second batch.

    Examples:
        >>> from ssljax.objectives import entropy_loss
        >>> class LeastEntropy(NetworkLearner):
        ...     def unlabeled_loss(self, batch, state):
        ...         return entropy_loss(batch.logits)
        >>> base = Gradient(lambda key, x: jnp.zeros((1, 2)), lambda w, x: x @ w)
        >>> data = Data.from_labels([[-2], [-1], [1], [2]], ["a", None, None, "b"])
        >>> LeastEntropy(base, updates=9).fit(data).model.predict([[3]]).tolist()
        ['b']
    """

    _LENGTH = "updates"
    _ALIGNS_FEATURES: ClassVar[bool] = False
    _OPEN: ClassVar[Mapping[str, Open]] = {}

    base: Gradient
    _: dataclasses.KW_ONLY
    updates: int = settings.integer(None)
    unlabeled_batch_size: int = settings.integer(None)
    unlabeled_weight: Real = settings.real(1.0, at_least=0)
    ramp: Real | None = settings.real(0.2, at_least=0, at_most=1)
    average_decay: Real = settings.real(0.99, at_least=0, below=1)
    min_minority_share: Real | None = settings.real(None, at_least=0, below=1)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
    progress: bool | None = settings.choice(None, True, False)

    abilities = Abilities(uses_unlabeled=True, takes_arrays=True, can_shard=True)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        pytree(cls)

    def __post_init__(self) -> None:
        if not isinstance(self.base, Gradient):
            raise TypeError(
                "base must be a network: ssljax.Gradient.from_module(module) or "
                f"ssljax.Gradient(init, apply); got {self.base!r:.80}."
            )
        for name, size in self.base._regimen.sizes.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, size)
        super().__post_init__()

    def _default_of(self, field: dataclasses.Field) -> object:
        return self.base._regimen.sizes.get(field.name, field.default)

    def unlabeled_loss(self, batch: UnlabeledBatch, state: PyTree) -> jax.Array | Loss:
        """The method: a scalar or a loss for each row, alone or in a `Loss`.

        It is multiplied by `unlabeled_weight`, as far as the `ramp` has risen.

        Args:
            batch: The unlabeled rows, and the network.
            state: What the last update returned, or `initial_state`.
        """
        raise NotImplementedError(
            f"{type(self).__name__} needs a method unlabeled_loss(self, batch, state)."
        )

    def initial_state(
        self, network: GradientModel, data: Rows, key: jax.Array
    ) -> PyTree:
        """What the method carries from one update to the next; nothing by default.

        Of a source, `data` is a sample.
        """
        return None

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from self.base._probe(data, aligns_features=self._ALIGNS_FEATURES)
        yield from warms_up_in_time(self.base.learning_rate, self.updates)

    def retrain(
        self, data: Rows, key: jax.Array, previous: Model
    ) -> NetworkFit[GradientModel]:
        # The rows that a wrapper has left unlabeled may well be unsure, or all alike.
        learner = self.replace(safeguard=False)
        rounds = learner.rounds(data, key, self.base._resumed(data, key, previous))
        first = before_any_step(rounds.init(), self.updates)
        return self._result(data, self._run(rounds, first))[0]

    def rounds(
        self, data: Rows, key: jax.Array, start: GradientModel | None = None
    ) -> Rounds[_Carried, GradientModel]:
        """A step is an update, on given batches or on those that it draws."""
        take, samplers = row_reader(data.x, dense=True), self._samplers(data)
        is_target = target_rows(data)

        def batches(
            number: jax.Array, drawn: Drawn | Samplers
        ) -> tuple[Batch, jax.Array]:
            if not isinstance(drawn, Drawn):
                rows, others = self._draw(drawn, key, number)
                drawn = Drawn(
                    take(rows), data.targets[rows], take(others), ~is_target[rows]
                )
            labeled, unlabeled = spread((drawn.labeled, drawn.unlabeled), data)
            own = jax.random.split(key_of_update(key, number), 3)[2]
            batch = Batch(labeled, unlabeled, jnp.asarray(drawn.is_source), own)
            return batch, jnp.asarray(drawn.targets)

        def init() -> Step[_Carried]:
            network = self.base._untrained(data, key) if start is None else start
            carried = self._begin(data, key, network)

            def metrics() -> dict[str, jax.Array]:
                batch, _ = batches(jnp.int32(1), samplers)
                outcome = self._evaluate(network, network, batch, carried.memory)
                return _metrics(outcome, outcome.loss.value, outcome.loss.value)

            return Step(carried, optax.tree.zeros_like(jax.eval_shape(metrics)))

        def step(
            carried: _Carried, number: jax.Array, drawn: Drawn | Samplers = samplers
        ) -> Step[_Carried]:
            outcome = with_fast_convolutions(
                lambda: self._update(carried, *batches(number, drawn), number)
            )
            return outcome._replace(
                failed=isinstance(drawn, Drawn) and drawn.lacks_a_label
            )

        def finish(loop: Fit[_Carried]) -> Fit[GradientModel]:
            return self._last_good(data, loop)

        return Rounds(init, step, finish)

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

    @property
    def _may_run_long(self) -> bool:
        return True

    @property
    def _is_differentiable(self) -> bool:
        return self.base.differentiable

    def _resident(self, data: Rows) -> Rows:
        return sample_of(data)

    def _ready_samplers(self, data: Rows) -> Samplers:
        with data.on_mesh():
            return samplers_of(as_working_type(unshared(self)), data)

    def _feed(self, data: Rows, most_updates: int) -> Feed | None:
        if not isinstance(data.x, Source):
            return None
        return Feed(*as_working_type((unshared(self), data)), most_updates)

    def _under_validation(self) -> Self:
        # Held-out labels tell better which model to keep.
        return self.replace(safeguard=False) if self.safeguard is None else self

    def _versions(self) -> Iterator[tuple[Self, object]]:
        # A run that was refused as collapsed can be accepted without being repeated.
        lenient = self.replace(min_minority_share=None)
        yield self, lenient
        if old := as_of_version_0_2(lenient):
            yield old[0].replace(min_minority_share=self.min_minority_share), old[1]

    def _latest(self, data: Rows, state: _Carried) -> GradientModel:
        return state.average

    def _causes(self, fit: Fit[GradientModel], data: Rows) -> Iterable[Requirement]:
        yield from self._outcome_requirements(
            cast(NetworkFit[GradientModel], fit), data
        )
        yield from self.base._judge(data).suspects(fit.history["labeled_loss"])

    def _evaluate(
        self,
        network: GradientModel,
        average: GradientModel,
        batch: Batch,
        memory: PyTree,
    ) -> Outcome:
        """Run both batches. A method that passes them together overrides this."""
        labeled_key, key, own = jax.random.split(batch.key, 3)
        plain = network.run(batch.unlabeled, key)
        teacher = average.replace(state=network.state)
        unlabeled = UnlabeledBatch(
            batch.unlabeled,
            plain.logits,
            own,
            predict=lambda rows: network.run(rows, key).logits,
            teacher=lambda rows: teacher.run(rows, key).logits,
        )
        loss = checked_loss(
            self.unlabeled_loss(unlabeled, memory), memory, len(plain.logits)
        )
        labeled = network.run(batch.labeled, labeled_key).logits
        return Outcome(labeled, plain.logits, plain.state, loss)

    def _value(self, name: str) -> Real:
        """A real setting as the user gave it, or else as `_OPEN` has it."""
        given = getattr(self, name)
        if given is not None:
            return given
        return self._OPEN[name].textbook if self.textbook else self._OPEN[name].usual

    def _second_batch_weight(self, data: Rows) -> jax.Array:
        return unlabeled_weight(data)

    def _samplers(self, data: Rows) -> Samplers:
        labeled = jnp.where(data.labeled, data.weight, 0)
        return Sampler.of(labeled), Sampler.of(self._second_batch_weight(data))

    def _draw(
        self, samplers: Samplers, key: jax.Array, number: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The numbers of an update's labeled rows, and of its others."""
        first, second, _ = jax.random.split(key_of_update(key, number), 3)
        return (
            samplers[0].draw(first, self.base.batch_size or _BATCH_SIZE),
            samplers[1].draw(second, self.unlabeled_batch_size),
        )

    def _begin(self, data: Rows, key: jax.Array, network: GradientModel) -> _Carried:
        solver = self.base._solver(self.updates)
        memory = self.initial_state(network, data, key_of_update(key, 0))
        # It is filled in at the end, so no checkpoint holds it.
        network = network.replace(has_lone_label=None)
        watch = None
        if self._is_guarded and self.abilities.uses_unlabeled:
            watch = Watch.of(network, self._collapse(data).usual)
        carried = _Carried(network, network, solver.init(network.params), memory, watch)
        return strongly_typed(carried)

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
            return loss + weight * outcome.loss.value, (loss, outcome)

        solver = self.base._solver(self.updates)
        params, solver_state, value, aux = take_step_with_aux(
            solver, objective, network.params, solver_state
        )
        loss, outcome = aux
        network = network.replace(params=params, state=outcome.network_state)
        # The random start must not linger in the average.
        decay = jnp.minimum(self.average_decay, number / (number + 9))

        def averaged(old: jax.Array, new: jax.Array) -> jax.Array:
            is_real = arrays.is_real(jnp.asarray(new))
            return (new + decay * (old - new)).astype(new.dtype) if is_real else new

        metrics = _metrics(outcome, value, loss)
        average = jax.tree.map(averaged, average, network)
        if watch is not None:
            accuracy = (_hard(outcome.labeled_logits) * targets).sum(1).mean()
            watch = watch.after(number, average, metrics["class_shares"], accuracy)
        carried = _Carried(network, average, solver_state, outcome.loss.state, watch)
        return Step(carried, metrics)

    def _last_good(self, data: Rows, loop: Fit[_Carried]) -> Fit[GradientModel]:
        """The run with its model: the last, unless the safeguard knows a better one."""
        model, watch = loop.model.average, loop.model.watch
        if watch is None:
            return loop.with_model(model, loop.targets)
        goes_back = self._is_over(loop) & ~has_failed(loop.status)
        goes_back &= self._collapse(data).can_be_undone(watch)
        goes_back &= self._uses_unlabeled(data) & (watch.kept_update < loop.num_steps)
        last = jnp.where(goes_back, watch.kept_update, loop.num_steps)
        return Fit.without_targets(
            optax.tree.where(goes_back, watch.kept, model),
            jnp.where(goes_back, Status.ROLLED_BACK, loop.status),
            last,
            jax.tree.map(
                lambda a: a[jnp.minimum(jnp.arange(len(a)), last)], loop.history
            ),
        )

    def _is_over(self, loop: Fit[_Carried]) -> jax.Array:
        """A paused run may yet recover. A lengthened one has a longer history."""
        return loop.num_steps >= max(self.updates, len(loop.history["objective"]) - 1)

    def _result(
        self, data: Rows, loop: Fit[_Carried]
    ) -> tuple[NetworkFit[GradientModel], jax.Array]:
        """The fit, and its model's logits for all rows."""
        history = jax.tree.map(lambda past: past.at[0].set(past[1]), loop.history)
        losses = history["labeled_loss"]
        numbers = jnp.arange(len(losses))
        is_late = (numbers >= 0.9 * loop.num_steps) & (numbers <= loop.num_steps)
        late = losses.mean(where=is_late)
        failed = self.base._judge(data).has_diverged(losses[0], late)
        run = self._last_good(data, loop.replace(history=history))
        failed &= run.status != Status.ROLLED_BACK
        run = run.replace(status=jnp.where(failed, Status.NONFINITE, run.status))
        plain, logits = with_predictions(run, run.model, data)
        weight = unlabeled_weight(data)
        shares = weight @ _hard(plain.targets) / weight.sum()
        collapsed = self._collapse(data).is_in(shares)
        return NetworkFit(
            **vars(plain), class_shares=shares, collapsed=collapsed
        ), logits

    def _conclude(
        self, data: Rows, first: Fit[_Carried], loop: Fit[_Carried]
    ) -> NetworkFit[GradientModel]:
        fit, logits = self._result(data, loop)
        params = first.model.network.params, loop.model.network.params
        losses, judge = fit.history["labeled_loss"], self.base._judge(data)
        is_sound = judge.has_moved(*params, losses[0])
        is_sound &= judge.predicts_soundly(logits, losses)
        for requirement in self._outcome_requirements(fit, data):
            is_sound &= requirement.met
        return invalid_unless(is_sound | ~self._is_over(loop), fit)

    def _collapse(self, data: Rows) -> Collapse:
        given = getattr(self, "class_proportions", None)
        usual = resolve_proportions("labeled" if given is None else given, data)
        assert usual is not None
        return Collapse(data, usual, self.min_minority_share)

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
        nothing = Loss(jnp.zeros((), output.logits.dtype))
        return Outcome(output.logits, output.logits, output.state, nothing)


def _metrics(
    outcome: Outcome, objective: jax.Array, labeled_loss: jax.Array
) -> dict[str, jax.Array]:
    own = {name: jnp.asarray(value) for name, value in outcome.loss.metrics.items()}
    return own | {
        "objective": objective,
        "labeled_loss": labeled_loss,
        "unlabeled_loss": outcome.loss.value,
        "class_shares": _hard(outcome.unlabeled_logits).mean(0),
    }


def _hard(scores: jax.Array) -> jax.Array:
    return jax.nn.one_hot(scores.argmax(1), scores.shape[1], dtype=scores.dtype)
