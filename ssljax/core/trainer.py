"""A learner's rounds, for a loop of the user's own."""

from collections.abc import Callable
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.numerics import full_precision, strongly_typed
from ssljax._base.pytree import Packed, Record, pytree, static
from ssljax._base.types import Flag, PyTree
from ssljax._runtime import programs
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.fitting import Job, Trainable, fit_work, prepare, with_status
from ssljax.core.loop import Step, before_any_step
from ssljax.core.model import M
from ssljax.core.rows import Rows

Metrics = dict[str, jax.Array]


@pytree
class TrainerState(Record):
    """Where a run stands. Its leaves are arrays of numbers, so Orbax can save it.

    Attributes:
        num_steps: How many steps were made.
        status: `CONVERGED` where `fit` would stop, and otherwise `MAX_STEPS`. A failure
            stays for good, and its model refuses to predict.
        metrics: Those of the latest step: one entry of `fit.history`.
    """

    num_steps: jax.Array
    status: jax.Array
    metrics: Metrics
    packed: Packed[PyTree]
    key_bits: jax.Array
    key_kind: str = static()

    @property
    def inner(self) -> PyTree:
        """The learner's own state."""
        return self.packed.tree

    @property
    def key(self) -> jax.Array:
        """The key that `init` was given."""
        return jax.random.wrap_key_data(self.key_bits, impl=self.key_kind)


class Trainer(NamedTuple, Generic[M]):
    """The pure functions that `fit` runs. They are compiled, and can be transformed.

    A step is a round of `EM` and the bootstrapping learners, an update of `FixMatch`
    and its kin, a pass of `Gradient` and the online learners, a step of L-BFGS in
    `LogisticRegression`, and a stage of `S3VM`. With the safeguard, `init` runs its
    folds, and `model` is the last good one. In your own batches, rows are as `predict`
    takes them, and `y` holds positions in `data.classes`, or soft targets.

    Attributes:
        init: `init(key)` returns the `TrainerState` before any step.
        step: `step(state)` makes one step, and returns the next state and its metrics.
            A network also takes your own batches: `step(state, (x, y), unlabeled_x)`.
        model: `model(state)` returns the model that `fit` would, had it ended there.
    """

    init: Callable[..., TrainerState]
    step: Callable[..., tuple[TrainerState, Metrics]]
    model: Callable[[TrainerState], M]


def trainer_of(job: Job[M]) -> Trainer[M]:
    """A further argument of its `step` goes to the step of the learner's rounds."""
    learner, data = job.learner, job.data
    work = fit_work(learner, data)
    # Each step would copy again what is still on the host.
    problem = Packed.of(
        (learner, data) if data.layout else checks.on_device((learner, data))
    )

    def init(key: jax.Array | None = None) -> TrainerState:
        with data.on_mesh():
            return _init(learner, data, checks.random_key(key), job.valid)

    def step(state: TrainerState, batch: PyTree = None) -> tuple[TrainerState, Metrics]:
        if not isinstance(state, TrainerState):
            raise TypeError(
                f"state must come from trainer.init, got {type(state).__name__}. Mind "
                "that step returns a pair: state, metrics = trainer.step(state)."
            )
        with data.on_mesh():
            state = _step(problem, state, batch, work=work)
        return state, state.metrics

    def model(state: TrainerState) -> M:
        with data.on_mesh():
            return job.finish(_fit(learner, data, state)).model

    return Trainer(init, step, model)


@programs.compiled(work=fit_work)
def _init(
    learner: Trainable[M], data: Rows, key: jax.Array, valid: Flag
) -> TrainerState:
    with full_precision():
        outcome = learner.rounds(prepare(learner, data), key).init()
    status = jnp.where(valid, _status(outcome), Status.INVALID_INPUT)
    kind = str(jax.random.key_impl(key))
    bits = jax.random.key_data(key)
    return _firm(
        TrainerState(
            jnp.int32(0), status, outcome.metrics, Packed.of(outcome.state), bits, kind
        )
    )


@programs.compiled(work=lambda *_, work: work, waits=False)
def _step(
    problem: Packed[tuple[Trainable[M], Rows]],
    state: TrainerState,
    batch: PyTree,
    *,
    work: float,
) -> TrainerState:
    (learner, data), number = problem.tree, state.num_steps + 1
    with full_precision():
        rounds = learner.rounds(prepare(learner, data), state.key)
        outcome = rounds.step(state.inner, number, *([] if batch is None else [batch]))
    status = jnp.where(has_failed(state.status), state.status, _status(outcome))
    later = state.replace(
        num_steps=number,
        status=status,
        metrics=outcome.metrics,
        packed=Packed.of(outcome.state),
    )
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), later, state)


@programs.compiled(work=fit_work)
def _fit(learner: Trainable[M], data: Rows, state: TrainerState) -> Fit[M]:
    history = jax.tree.map(lambda value: value[None], state.metrics)
    loop = Fit.without_targets(state.inner, state.status, state.num_steps, history)
    with full_precision():
        fit = learner.rounds(prepare(learner, data), state.key).finish(loop)
    fit = Fit.without_targets(fit.model, fit.status, fit.num_steps, {})
    return with_status(fit, data, state.status != Status.INVALID_INPUT)


def _status(outcome: Step[PyTree]) -> jax.Array:
    return before_any_step(outcome, 0).status


def _firm(state: TrainerState) -> TrainerState:
    """Without weak types, which would make the second step compile again."""
    return strongly_typed(state.replace(status=state.status.astype(jnp.int32)))
