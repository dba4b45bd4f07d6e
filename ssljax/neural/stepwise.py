"""What all learners of a network share: a `fit` that can be watched, and a trainer."""

import abc
import copy
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, ClassVar, Self

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.types import ArrayLike, FilePath, PyTree
from ssljax._linalg import matrix
from ssljax._runtime import programs
from ssljax.core import fitting
from ssljax.core.fit import Fit
from ssljax.core.fitting import Job
from ssljax.core.learner import Learner
from ssljax.core.loop import Rounds, before_any_step, iterate
from ssljax.core.placement import loaded
from ssljax.core.rows import Rows
from ssljax.core.source import Source
from ssljax.core.trainer import Metrics, Trainer, TrainerState, trainer_of
from ssljax.core.unread import targets_of
from ssljax.inputs.held_out import HeldOut, Pair
from ssljax.neural.batches import Drawn
from ssljax.neural.checkpoints import Checkpoint
from ssljax.neural.feed import Feed
from ssljax.neural.monitor import Callback, Monitor
from ssljax.neural.network import GradientModel
from ssljax.neural.outcome import raise_if_invalid
from ssljax.neural.running import Run

_FEWEST_REPORTS, _MOST_STEPS_APART = 20, 100


class Stepwise(Learner[GradientModel]):
    """A learner whose steps train a network. For `Gradient`, an update is a step."""

    _LENGTH: ClassVar[str]  # The setting that counts the steps.

    if TYPE_CHECKING:
        progress: bool | None

    def fit(
        self,
        data: Rows,
        *,
        key: jax.Array | None = None,
        validation: Pair | None = None,
        patience: int | None = None,
        callback: Callback | None = None,
        every: int | None = None,
        checkpoint: FilePath | None = None,
        save_every: float = 60.0,
        until: int | None = None,
    ) -> Fit[GradientModel]:
        """As `Learner.fit`. Outside tracing, a run can be watched, pause and go on.

        For `Gradient`, read "pass" for "update", and `max_steps` for `updates`.

        With `validation` the safeguard is off by default. If the run later diverges or
        collapses, the best model is still returned, as `ROLLED_BACK`, provided that it
        beats a guess. A paused fit is never rolled back.

        Args:
            data: The rows, labeled and unlabeled.
            key: The source of the first weights, the batches and all other randomness.
            validation: `(x, y)` of other rows. The result is the model that was most
                accurate on them, and `fit.num_steps` is its update. The history gains
                `"validation_accuracy"` and `"validation_loss"`.
            patience: Stop, as `CONVERGED`, after so many validations without a better
                model.
            callback: `callback(update, metrics)` gets a dict of plain numbers: the
                means of the history since its last call, and any validation's scores.
            every: Updates between validations and calls. By default a twentieth of
                them all, and at most 100.
            checkpoint: A file for the state of the run. If it exists, the run goes on
                from there, to the result that it would have had without a pause. If
                `updates` was raised, it goes further, on the schedules that it had.
            save_every: Seconds between writes of that file. It is also written at the
                end, on Ctrl-C and on any error.
            until: Pause after this update, and return the fit so far.

        Raises:
            TrainingError: If the finished run learned nothing, loses it outside
                training mode, used no unlabeled row, or collapsed with no good model to
                go back to. Under tracing it ends as `INVALID_INPUT` instead.
        """
        options = validation, patience, callback, every, checkpoint, until
        is_plain = all(option is None for option in options)
        if not programs.is_eager(self, data, key):
            if not is_plain:
                raise TypeError(
                    "validation, callback, checkpoint and until work only outside jit "
                    "and vmap."
                )
            return super().fit(data, key=key)
        if not isinstance(save_every, int | float) or not save_every >= 0:
            raise ValueError(
                f"save_every must be 0 or more seconds, got {save_every!r}."
            )
        fitting.check_data(data)
        data = self._reading(data)
        key, length = checks.random_key(key), self._length
        if until is not None:
            length = min(checks.integer("until", until, at_least=1), length)
        if every is None:
            every = min(max(self._length // _FEWEST_REPORTS, 1), _MOST_STEPS_APART)
        held_out = HeldOut.of("validation", validation, data)
        monitor = Monitor(held_out, patience, callback, every)

        if checkpoint is not None and Checkpoint(checkpoint).is_of_version_0_2:
            data = loaded(data, "A checkpoint of version 0.2")  # It had no sources.
        resident = self._resident(data) if isinstance(data.x, Source) else data
        if is_plain and not self._may_run_long:
            fit = super().fit(resident, key=key)
        else:
            learner = self if validation is None else self._under_validation()
            job = Job.of(learner.replace(progress=False), resident)
            run = Run(
                job, key, monitor, self._feed(data, length), length, self.progress
            )
            with job.data.on_mesh():
                fit = run.result(checkpoint, save_every, data)
            fit = job.finish(fit)
        fit = raise_if_invalid(fit, self._causes(fit, resident))
        if resident is data:
            return fit
        return fit.replace(targets=targets_of(fit.model, data))

    def trainer(self, data: Rows) -> Trainer[GradientModel]:
        """As `Learner.trainer`. A step can also take batches of your own.

        In `step(state, (x, y), unlabeled_x)`, the rows are as `predict` takes them, and
        `y` holds positions in `data.classes`, or soft targets. A supervised learner
        takes no `unlabeled_x`. Without batches, a step draws those of `fit`.
        """
        fitting.check_data(data)
        job = Job.of(self, self._resident(data) if isinstance(data.x, Source) else data)
        trainer, feed = trainer_of(job), self._feed(data, 1)
        samplers = self._ready_samplers(job.data) if feed is None else None

        def step(
            state: TrainerState,
            labeled: tuple[object, ArrayLike] | None = None,
            unlabeled: object = None,
        ) -> tuple[TrainerState, Metrics]:
            if labeled is not None or unlabeled is not None:
                return trainer.step(state, self._given(job, labeled, unlabeled))
            if feed is None:
                return trainer.step(state, samplers)
            if checks.is_traced(state):
                raise TypeError(
                    "A source is read on the host. Under jit or scan, pass the "
                    "batches: trainer.step(state, (x, y), unlabeled_x)."
                )
            done = int(np.asarray(state.num_steps))
            return trainer.step(state, feed.window(state.key, done, done + 1).at(0))

        return trainer._replace(step=step)

    def train(self, data: Rows, key: jax.Array) -> Fit[GradientModel]:
        rounds = self.rounds(data, key)
        first = before_any_step(rounds.init(), self._length)
        return self._conclude(data, first, self._run(rounds, first))

    def _run(
        self, rounds: Rounds[PyTree, GradientModel], first: Fit[PyTree]
    ) -> Fit[PyTree]:
        return iterate(
            rounds.step,
            first,
            max_steps=self._length,
            differentiable=self._is_differentiable,
            progress=type(self).__name__ if self.progress else None,
        )

    def _given(
        self,
        job: Job[GradientModel],
        labeled: tuple[object, ArrayLike] | None,
        unlabeled: object,
    ) -> Drawn:
        """The user's batches, checked."""
        name, wants_two = type(self).__name__, self.abilities.uses_unlabeled
        is_pair = isinstance(labeled, tuple | list) and len(labeled) == 2
        if labeled is None or not is_pair or wants_two != (unlabeled is not None):
            raise TypeError(
                f"A step of {name} takes its batches as trainer.step(state, (x, y)"
                f"{', unlabeled_x' * wants_two})."
            )
        x = job.staged.features(labeled[0], "x")
        others = job.staged.features(unlabeled, "unlabeled_x") if wants_two else x
        targets = _as_targets(labeled[1], matrix.num_rows(x), len(job.data.classes))
        return Drawn(x, targets, others, np.ones(len(targets), bool))

    @property
    def _length(self) -> int:
        return getattr(self, self._LENGTH)

    def _planned_for(self, length: int) -> Self:
        """Not by `replace`, which would forget what `sized_for` found."""
        planned = copy.copy(self)
        vars(planned)[self._LENGTH] = length
        return planned

    def _versions(self) -> Iterator[tuple[Self, object]]:
        """Each learner that may go on from a checkpoint, and what that knows it by."""
        yield self, self

    def _under_validation(self) -> Self:
        return self

    def _ready_samplers(self, data: Rows) -> PyTree:
        """What spares each step of a trainer a pass over all the weights."""
        return None

    def _feed(self, data: Rows, most_updates: int) -> Feed | None:
        """What reads the batches, if `_resident` does not hold them."""
        return None

    @property
    @abc.abstractmethod
    def _may_run_long(self) -> bool:
        """Whether even a plain fit is run in stretches, to show its progress."""

    @property
    @abc.abstractmethod
    def _is_differentiable(self) -> bool: ...

    @abc.abstractmethod
    def _resident(self, data: Rows) -> Rows:
        """The rows of a source that compiled code gets."""

    @abc.abstractmethod
    def _latest(self, data: Rows, state: PyTree) -> GradientModel:
        """The model of a state of `rounds`. It does no work on a device."""

    @abc.abstractmethod
    def _conclude(
        self, data: Rows, first: Fit[PyTree], loop: Fit[PyTree]
    ) -> Fit[GradientModel]:
        """The fit, judged, from the loop before any step and after the last."""

    @abc.abstractmethod
    def _causes(self, fit: Fit[GradientModel], data: Rows) -> Iterable[Requirement]:
        """For a fit that is invalid, what may be at fault."""


def _as_targets(y: ArrayLike, count: int, num_classes: int) -> PyTree:
    """A traced position that is no class gives a row of zeros, which fails the step."""
    xp = checks.namespace(y)
    y = xp.asarray(y)
    if y.shape == (count,) and y.dtype.kind in "iu":
        y = y[:, None] == xp.arange(num_classes)
    elif y.shape != (count, num_classes):
        raise ValueError(
            f"y must hold each row's position in data.classes, as {count} integers, or "
            f"soft targets of shape {(count, num_classes)}; got "
            f"{y.dtype}{list(y.shape)}."
        )
    targets = checks.floats("y", y)
    message = (
        f"y must hold positions in data.classes, from 0 to {num_classes - 1}, or rows "
        "that sum to 1. Put rows without a label in unlabeled_x."
    )
    checks.enforce([Requirement(checks.sums_to_one(targets).all(), message)])
    return targets
