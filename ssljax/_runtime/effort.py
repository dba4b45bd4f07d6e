"""How hard XLA works on a program for the CPU.

Unoptimized, a program compiles five times as fast and runs three times as slowly. So a
small problem gets that at first. The choice goes by shapes and by counts of calls, and
never by a clock, so a script gives the same bits in every run.
"""

import contextlib
import contextvars
import enum
import functools
import math
from collections.abc import Iterator
from typing import cast

import jax

from ssljax._runtime import unstable

SMALL = 2**21
"""The most multiplications in one pass over a problem that counts as small."""

OFTEN = 100
"""After so many calls, a program has lost about the time that optimizing it takes."""

_BREAK_EVEN_RUNS = 4  # For a problem of the size `SMALL`.
_USUAL_PASSES = 32

_repeats = contextvars.ContextVar("repeats", default=1.0)
_is_brief = contextvars.ContextVar("brief", default=False)


class Effort(enum.Enum):
    """A way to compile."""

    QUICK = enum.auto()
    LIGHT = enum.auto()
    FULL = enum.auto()
    FULL_ON_ONE_THREAD = enum.auto()


_OPTIONS: dict[Effort, dict[str, int | str]] = {
    Effort.QUICK: {
        "xla_backend_optimization_level": 0,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_parallel_codegen_split_count": 1,
    },
    # It compiles in two thirds of the time, and `Auto`'s programs run as fast.
    Effort.LIGHT: {
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_parallel_codegen_split_count": 1,
    },
    Effort.FULL: {},
    # XLA sizes a lookup by the whole table, and hands even the smallest to threads.
    Effort.FULL_ON_ONE_THREAD: {
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_experimental_ynn_fusion_type": "",
    },
}


class History:
    """The calls of one program so far."""

    def __init__(self) -> None:
        self._small_calls = 0

    def choose(self, work: float, *, tiny_steps: bool) -> Effort:
        """For the next call, which it counts. With no work, nothing is to be gained."""
        is_small = work * max(_repeats.get() / _BREAK_EVEN_RUNS, 1) <= SMALL
        self._small_calls += is_small and work > 0 and not _is_brief.get()
        if is_small and self._small_calls <= OFTEN:
            return Effort.QUICK
        if tiny_steps:
            return Effort.FULL_ON_ONE_THREAD
        return Effort.LIGHT if _is_brief.get() and work < math.inf else Effort.FULL


@contextlib.contextmanager
def repeated(times: int) -> Iterator[None]:
    """Say that each program will run about so many times, and so repay optimizing."""
    token = _repeats.set(_repeats.get() * times)
    try:
        yield
    finally:
        _repeats.reset(token)


@contextlib.contextmanager
def brief(is_so: bool = True) -> Iterator[None]:
    """Say that someone waits for several programs, none of which will run often.

    Its calls are not counted, so within it the same call gives the same bits.
    """
    token = _is_brief.set(is_so)
    try:
        yield
    finally:
        _is_brief.reset(token)


def without_loop(work: float) -> float:
    """The work of a program that passes over its problem only a few times."""
    return work / _USUAL_PASSES if _is_brief.get() else work


def options_for(effort: Effort) -> dict[str, int | str]:
    """XLA's, less those that this version of it lacks."""
    options = _OPTIONS[effort].items()
    return {name: value for name, value in options if _xla_takes(name, value)}


@functools.cache
def _xla_takes(name: str, value: int | str) -> bool:
    option = cast(jax.stages.CompilerOptions, {name: value})  # Numbers pass too.
    try:
        unstable.in_isolation(lambda: jax.jit(lambda: None).lower().compile(option))
    except jax.errors.JaxRuntimeError:
        return False
    return True
