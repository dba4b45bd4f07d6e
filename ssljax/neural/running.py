"""A long fit, run from the host a stretch of updates at a time.

Between stretches the host shows progress, hears Ctrl-C and saves the state. Where a
stretch ends is an argument of one program, so it changes no bit of the result.
"""

import functools
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ssljax._base.numerics import full_precision
from ssljax._runtime import progress
from ssljax._runtime.programs import compiled
from ssljax.core.fit import Fit, Status
from ssljax.core.fitting import as_working_type, prepare, with_status
from ssljax.core.rows import Rows
from ssljax.neural.checkpoints import Checkpoint

if TYPE_CHECKING:
    from ssljax.neural.training import NetworkLearner

_STRETCH_SECONDS, _FIRST_STRETCH = 1.0, 8


def run_in_stretches(
    learner: "NetworkLearner",
    data: Rows,
    key: jax.Array,
    valid: Any,
    *,
    until: int,
    path: str | os.PathLike[str] | None,
    save_every: float,
) -> Fit[Any]:
    """`checked_fit` for concrete input, up to update `until`."""
    is_spread = data.layout is not None and data.layout.mesh.is_multi_process
    if is_spread and path is not None:
        raise ValueError(
            "data spans processes, and a checkpoint is one process's file."
        )
    shown, learner = learner.progress, learner.replace(progress=False)
    learner = as_working_type(learner)
    file = None if path is None else Checkpoint(path, (learner, data, key))
    loop = _begin(learner, data, key)
    loop = saved = loop if file is None else file.read(loop)
    done, saved_at = int(np.asarray(loop.num_steps)), time.monotonic()
    # Processes with their own clocks would pause at different updates.
    size = until if is_spread else _FIRST_STRETCH
    with progress.bar(shown, type(learner).__name__, "update", until) as bar:
        bar.update(min(done, until))
        try:
            while done < until and np.asarray(loop.status) == Status.MAX_STEPS:
                began, end = time.monotonic(), np.int32(min(done + size, until))
                loop = jax.block_until_ready(_advance(learner, data, key, loop, end))
                now, made = time.monotonic(), int(np.asarray(loop.num_steps)) - done
                losses = np.asarray(loop.history["objective"])[done + 1 :][:made]
                size = 1 + int(made * _STRETCH_SECONDS / max(now - began, 1e-3))
                done += made
                bar.set_postfix(loss=losses.mean(), refresh=False)
                bar.update(made)
                if file is not None and now - saved_at >= save_every:
                    file.write(loop)
                    saved, saved_at = loop, time.monotonic()
        finally:
            if file is not None and loop is not saved:
                file.write(loop)
    return _end(learner, data, loop, valid)


def _program(function: Callable[..., Any], work: Any = None) -> Callable[..., Any]:
    """Compile a part of the fit, which gets its data as `train` does."""

    @functools.wraps(function)
    def prepared(learner: "NetworkLearner", data: Rows, *arguments: Any) -> Any:
        with full_precision():
            return function(learner, prepare(learner, data), *arguments)

    return compiled(prepared, work=work)


# It runs once, so it is compiled quickly.
@functools.partial(_program, work=lambda *_: 0)
def _begin(learner: "NetworkLearner", data: Rows, key: jax.Array) -> Fit[Any]:
    return learner._begin(data, key, learner.base._untrained(data, key))


@_program
def _advance(learner: "NetworkLearner", data: Rows, *arguments: Any) -> Fit[Any]:
    return learner._advance(data, *arguments)


@_program
def _end(learner: "NetworkLearner", data: Rows, loop: Fit[Any], valid: Any) -> Fit[Any]:
    return with_status(learner._end(data, loop), data, valid)
