"""Ctrl-C for compiled loops on a CPU.

XLA cannot cancel a running program, and a callback to Python in each step would be
slow and keep the program out of JAX's cache. So a program takes a small array whose
memory it shares with the caller, and its loops end once the caller has written to it.
Its result is then never used.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

_ALIGNMENT = 64  # XLA copies an array that starts anywhere else.
_watched: contextvars.ContextVar[Any] = contextvars.ContextVar("flag", default=None)


def run(program: Callable[..., Any], *arguments: Any) -> Any:
    """Wait for `program(flag, *arguments)`, and raise the flag if the wait is cut."""
    memory = np.zeros(2 * _ALIGNMENT, np.uint8)
    flag = memory[-memory.ctypes.data % _ALIGNMENT :][:2]
    try:
        return jax.block_until_ready(program(flag, *arguments))
    except BaseException:
        flag[:] = 1
        raise


@contextlib.contextmanager
def watching(flag: Any) -> Iterator[None]:
    """Make the loops that are traced here read `flag`; with `None`, no flag.

    A function whose trace JAX keeps must be given the flag as an argument, or none.
    """
    token = _watched.set(flag)
    try:
        yield
    finally:
        _watched.reset(token)


def watched() -> Any:
    """The flag of the program that is being traced, or `None`."""
    return _watched.get()


def may_go_on(step: Any) -> Any:
    """For a loop's condition. Reading at `step` keeps the read inside the loop."""
    flag = watched()
    if flag is None:
        return True
    return jax.lax.dynamic_index_in_dim(flag, step & 1, 0, False) == 0


def repeat(count: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """`jax.lax.fori_loop` from 0, for a loop whose steps are long."""
    if watched() is None:
        return jax.lax.fori_loop(0, count, body, state)
    return jax.lax.while_loop(
        lambda loop: (loop[0] < count) & may_go_on(loop[0]),
        lambda loop: (loop[0] + 1, body(*loop)),
        (0, state),
    )[1]
