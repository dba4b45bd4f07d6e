"""A long fit, run from the host a stretch of steps at a time.

Between stretches the host shows progress, hears Ctrl-C, validates and saves the state.
Where a stretch ends is an argument of one program, so it changes no bit of the result.
"""

import contextlib
import dataclasses
import time
from collections.abc import Generator, Iterator
from typing import NamedTuple, Protocol, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base.numerics import full_precision, strongly_typed
from ssljax._base.types import Count, FilePath, Flag, PyTree
from ssljax._linalg import sharding
from ssljax._runtime import progress
from ssljax._runtime.programs import compiled
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.fitting import Job, Trainable, as_working_type, prepare, with_status
from ssljax.core.learner import labeling
from ssljax.core.loop import Step, before_any_step, iterate
from ssljax.core.rows import Rows
from ssljax.neural.checkpoints import Checkpoint
from ssljax.neural.feed import Feed, Window
from ssljax.neural.monitor import Best, Monitor
from ssljax.neural.network import GradientModel

_STRETCH_SECONDS, _FIRST_STRETCH, _REPLAYED = 1.0, 8, 4


class Runnable(Trainable[GradientModel], Protocol):
    """What a run asks of a learner. `Stepwise` describes each."""

    @property
    def _length(self) -> int: ...

    def _planned_for(self, length: int) -> Self: ...

    def _versions(self) -> Iterator[tuple[Self, object]]: ...

    def _latest(self, data: Rows, state: PyTree) -> GradientModel: ...

    def _conclude(
        self, data: Rows, first: Fit[PyTree], loop: Fit[PyTree]
    ) -> Fit[GradientModel]: ...


class _State(NamedTuple):
    """All that a checkpoint holds."""

    loop: Fit[PyTree]
    best: Best | None

    @property
    def done(self) -> int:
        return int(np.asarray(self.loop.num_steps))

    @property
    def is_running(self) -> bool:
        return bool(np.asarray(self.loop.status) == Status.MAX_STEPS)

    def of_length(self, length: int) -> "_State":
        """With histories that have room for so many steps."""

        def resized(history: PyTree) -> PyTree:
            def one(past: np.ndarray) -> np.ndarray:
                return past[np.minimum(np.arange(length + 1), len(past) - 1)]

            return jax.tree.map(one, jax.device_get(history))

        loop, best = self
        return _State(
            loop.replace(history=resized(loop.history)),
            best and best._replace(history=resized(best.history)),
        )


@dataclasses.dataclass(frozen=True)
class Run:
    """One call of `fit`, on concrete input.

    Attributes:
        job: For a source, its data is a sample.
        feed: What reads the batches of a source; otherwise `None`.
        until: The step after which to pause.
        shown: Whether to show a bar; `None` for a long fit that someone watches.
    """

    job: Job[GradientModel]
    key: jax.Array
    monitor: Monitor
    feed: Feed | None
    until: int
    shown: bool | None

    def result(
        self, path: FilePath | None, save_every: float, data: Rows
    ) -> Fit[GradientModel]:
        """The fit. `data` has all the rows' labels, by which `path` knows them."""
        learner = cast(Runnable, self.job.learner)
        length, file = learner._length, None
        if path is not None:
            learner, file = self._open(path, learner, data)
        loop = _begin(learner, self.job.data, self.key, length=length)
        model = self._model(learner, loop)
        first = state = _State(loop, self.monitor.start(model, length))
        if file is not None and file.length is not None:
            state = file.read(first.of_length(file.length)).of_length(length)
            self._check_replay(learner, first, state, file)

        saved, saved_at = state, time.monotonic()
        title = type(learner).__name__
        with progress.bar(self.shown, title, "update", self.until) as bar:
            bar.update(min(state.done, self.until))
            try:
                for later in self._stretches(learner, state):
                    losses = np.asarray(later.loop.history["objective"])
                    loss = losses[state.done + 1 : later.done + 1].mean()
                    bar.set_postfix(loss=loss, refresh=False)
                    bar.update(later.done - state.done)
                    state = later
                    if file is not None and time.monotonic() - saved_at >= save_every:
                        file.write(state, learner._length, length)
                        saved, saved_at = state, time.monotonic()
                    if self._is_due(state):
                        history, classes = state.loop.history, self.job.data.classes
                        self.monitor.call(state.done, history, state.best, classes)
            finally:
                if file is not None and state is not saved:
                    file.write(state, learner._length, length)
        return self._fit(learner, first, state)

    @property
    def _is_spread(self) -> bool:
        layout = self.job.data.layout
        return layout is not None and layout.mesh.is_multi_process

    def _stretches(self, learner: Runnable, state: _State) -> Iterator[_State]:
        # Processes with their own clocks would pause at different updates.
        size = self.until if self._is_spread else _FIRST_STRETCH
        with contextlib.closing(self._windows(state.done)) as windows:
            while state.done < self.until and state.is_running:
                if self.monitor.has_given_up(state.best):
                    return
                began, done = time.monotonic(), state.done
                end = np.int32(self._end_after(done, size))
                loop = _advance(
                    learner, self.job.data, self.key, state.loop, end, next(windows)
                )
                state = self._validated(learner, state._replace(loop=loop))
                if not self._is_spread:
                    seconds = max(time.monotonic() - began, 1e-3)
                    size = 1 + int((state.done - done) * _STRETCH_SECONDS / seconds)
                yield state

    def _end_after(self, done: int, size: int) -> int:
        end = min(done + (size if self.feed is None else self.feed.size), self.until)
        every = self.monitor.every
        return end if self.monitor.is_idle else min(end, (done // every + 1) * every)

    def _windows(self, done: int) -> Generator[Window | None, None, None]:
        if self.feed is None:
            while True:
                yield None
        ends = [done]
        while ends[-1] < self.until:
            ends.append(self._end_after(ends[-1], self.feed.size))
        yield from self.feed.windows(self.key, ends)

    def _is_due(self, state: _State) -> bool:
        if self.monitor.is_idle or has_failed(int(np.asarray(state.loop.status))):
            return False
        is_last = state.done == _length_of(state.loop) or not state.is_running
        return is_last or state.done % self.monitor.every == 0

    def _model(self, learner: Runnable, loop: Fit[PyTree]) -> GradientModel:
        """With arrays for all its leaves, as a checkpoint gives them back."""
        return jax.tree.map(jnp.asarray, learner._latest(self.job.data, loop.model))

    def _validated(self, learner: Runnable, state: _State) -> _State:
        if state.best is None or not self._is_due(state):
            return state
        model = self._model(learner, state.loop)
        own = model if self.job.data.layout is None else sharding.local_copy(model)
        finished = self.job.staged.finish(state.loop.replace(model=own)).model
        best = self.monitor.validated(state.best, state.done, model, finished)
        return state._replace(best=best)

    def _open(
        self, path: FilePath, learner: Runnable, data: Rows
    ) -> tuple[Runnable, Checkpoint]:
        """The run's file, and the learner with which it goes on."""
        if self._is_spread:
            raise ValueError(
                "data spans processes, and a checkpoint is one process's file."
            )
        rest = [self.job.data, self.key]
        if data is not self.job.given:
            rest += [data.targets, data.weight]
        if self.monitor.validation is not None:
            rest += [self.monitor.validation[:2]]
        file = Checkpoint(path)
        if (file.length or 0) > learner._length:
            raise ValueError(
                f"{path} is the checkpoint of another run, of {file.length} updates. A "
                "run can be made longer, but not shorter: pause it with until=."
            )
        # A run that is made longer keeps the schedules with which it began.
        versions = learner._planned_for(file.planned or learner._length)._versions()
        for version, record in versions:
            if file.claim((as_working_type(record), *rest)):
                return as_working_type(version), file
        raise file.refusal("the settings, network, data or key differ")

    def _check_replay(
        self, learner: Runnable, first: _State, state: _State, file: Checkpoint
    ) -> None:
        """The digest knows the user's functions only by name, so try what they do."""
        count = min(state.done, _REPLAYED, self.feed.size if self.feed else _REPLAYED)
        window = None if self.feed is None else self.feed.window(self.key, 0, count)
        again = _advance(
            learner, self.job.data, self.key, first.loop, np.int32(count), window
        )
        loops = state.loop, again
        file.check_losses(
            *(np.asarray(loop.history["objective"])[1 : count + 1] for loop in loops)
        )

    def _fit(
        self, learner: Runnable, first: _State, state: _State
    ) -> Fit[GradientModel]:
        data, valid, best = self.job.data, self.job.valid, state.best
        if best is None or not best.step:
            return _end(learner, data, first.loop, state.loop, valid, None)
        fit = _end(learner, data, first.loop, state.loop, valid, best.model)
        status = Status(int(np.asarray(fit.status)))
        if has_failed(status) and self.monitor.beats_a_guess(best):
            status = Status.ROLLED_BACK
        elif not has_failed(status) and self.monitor.has_given_up(best):
            status = Status.CONVERGED
        code, step, scores = jax.device_put((np.int32(status), best.step, best.history))
        return fit.replace(
            model=fit.model.replace(status=code),
            status=code,
            num_steps=step,
            history=fit.history | scores,
        )


def _length_of(loop: Fit[PyTree]) -> int:
    return len(loop.history["objective"]) - 1


# It runs once, so it is compiled quickly.
@compiled(work=lambda *_, length: 0)
def _begin(
    learner: Runnable, data: Rows, key: jax.Array, *, length: int
) -> Fit[PyTree]:
    with full_precision():
        start = learner.rounds(prepare(learner, data), key).init()
    return before_any_step(strongly_typed(start), length)


@compiled(work=None)
def _advance(
    learner: Runnable,
    data: Rows,
    key: jax.Array,
    loop: Fit[PyTree],
    until: Count,
    window: Window | None,
) -> Fit[PyTree]:
    def step(state: PyTree, number: jax.Array) -> Step[PyTree]:
        batch = () if window is None else (window.at(number - loop.num_steps - 1),)
        return rounds.step(state, number, *batch)

    with full_precision():
        rounds = learner.rounds(prepare(learner, data), key)
        return iterate(step, loop, max_steps=_length_of(loop), until=until)


@compiled(work=None)
def _end(
    learner: Runnable,
    data: Rows,
    first: Fit[PyTree],
    loop: Fit[PyTree],
    valid: Flag,
    best: GradientModel | None,
) -> Fit[GradientModel]:
    with full_precision():
        data = prepare(learner, data)
        fit = learner._conclude(data, first, loop)
        if best is not None:
            fit = fit.replace(model=best, targets=labeling(best.logits(data.x), data))
        return with_status(fit, data, valid)
