"""Ctrl-C for compiled loops on a CPU.

XLA cannot cancel a running program, and a callback to Python in each step would be
slow and keep the program out of JAX's cache. So a program takes a small array whose
memory it shares with the caller, and its loops end once the caller has written to it.
Its result is then never used.

Under tracing that flag is a tracer, which must not get into a trace that JAX keeps or
makes later, as of a user's `jit`, `scan` or `custom_vjp`. So it is hidden inside every
transformation, unless it is handed in with `interruptible`. A loop without it gives the
same result, and runs to its end.
"""

import contextlib
import contextvars
import functools
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import ParamSpec, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base.types import Count, Flag
from ssljax._runtime import unstable

P = ParamSpec("P")
T = TypeVar("T")

_ALIGNMENT = 64  # XLA copies an array that starts anywhere else.
# The flag, and the trace in which it may be read.
_watched: contextvars.ContextVar[tuple[jax.Array | None, object]]
_watched = contextvars.ContextVar("flag", default=(None, None))
_shared = contextvars.ContextVar[np.ndarray | None]("shared flag", default=None)


def run(program: Callable[..., T], *arguments: object) -> T:
    """Wait for `program(flag, *arguments)`, and raise the flag if the wait is cut."""
    if (shared := _shared.get()) is not None:
        result = None if shared.any() else program(shared, *arguments)
        jax.block_until_ready(result)
        if shared.any():
            raise CancelledError
        return cast(T, result)
    with _raised_on_failure(flag := _new_flag()), _raised_by_ctrl_c(flag):
        return jax.block_until_ready(program(flag, *arguments))


@contextlib.contextmanager
def shared_flag() -> Iterator[None]:
    """For a block that waits for threads. If it fails, their programs end and raise."""
    if _shared.get() is not None:
        yield
        return
    token = _shared.set(flag := _new_flag())
    try:
        with _raised_on_failure(flag):
            yield
    finally:
        _shared.reset(token)


def _new_flag() -> np.ndarray:
    memory = np.zeros(2 * _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:2]


@contextlib.contextmanager
def _raised_on_failure(flag: np.ndarray) -> Iterator[None]:
    try:
        yield
    except BaseException:
        flag[:] = 1
        raise


class _Listener:
    """A thread that hears of signals while the main thread is inside XLA."""

    def __init__(self) -> None:
        self.flag = np.zeros(2, np.uint8)
        self._reader, self.writer = socket.socketpair()
        self.writer.setblocking(False)
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def _listen(self) -> None:
        with self._reader:
            while numbers := self._reader.recv(64):
                if signal.SIGINT in numbers:
                    self.flag[:] = 1

    def finish(self) -> None:
        """End the thread, once it has heard all the signals so far."""
        self.writer.close()
        self._thread.join()


_listener = functools.cache(_Listener)


@contextlib.contextmanager
def _raised_by_ctrl_c(flag: np.ndarray) -> Iterator[None]:
    """A program with a callback runs within the call, where Python handles no signal.

    Or Python handles it in the callback, of whose exception XLA hands on only a text.
    """
    if (
        threading.current_thread() is not threading.main_thread()
        # Another handler might not mean the program to end.
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return
    listener, previous = _listener(), -1
    try:
        previous = signal.set_wakeup_fd(listener.writer.fileno())
        if previous == -1:
            listener.flag = flag
        else:  # An event loop listens, and must miss nothing.
            signal.set_wakeup_fd(previous)
        yield
        signal.set_wakeup_fd(previous)
    except BaseException:
        signal.set_wakeup_fd(previous)
        if previous == -1:  # A signal that is still on its way must not reach the next.
            _listener.cache_clear()
            listener.finish()
        if not flag.any():
            raise
    if flag.any():
        raise KeyboardInterrupt


@contextlib.contextmanager
def watching(flag: jax.Array | None) -> Iterator[None]:
    """Make the loops of the current trace read `flag`; with `None`, no flag."""
    trace = unstable.current_trace()
    token = _watched.set((None if trace is None else flag, trace))
    try:
        yield
    finally:
        _watched.reset(token)


def watched() -> jax.Array | None:
    """The flag, if the current trace was given it."""
    flag, trace = _watched.get()
    return flag if flag is not None and trace == unstable.current_trace() else None


def interruptible(function: Callable[P, T]) -> Callable[P, T]:
    """Hand the flag to a function with a long loop, for `lax.map`, `vmap` and the like.

    The result is a new function, for that one use, so JAX keeps no trace of it.
    """
    flag = watched()

    def with_flag(*arguments: P.args, **keywords: P.kwargs) -> T:
        with watching(flag):
            return function(*arguments, **keywords)

    return function if flag is None else with_flag


def may_go_on(step: jax.Array) -> Flag:
    """For a loop's condition. Reading at `step` keeps the read inside the loop."""
    flag = watched()
    if flag is None:
        return True
    return jax.lax.dynamic_index_in_dim(flag, step & 1, 0, False) == 0


def repeat(count: Count, body: Callable[[jax.Array, T], T], state: T) -> T:
    """`jax.lax.fori_loop` from 0, for a loop whose steps are long."""
    if watched() is None:
        return jax.lax.fori_loop(0, count, body, state)

    def is_running(loop: tuple[jax.Array, T]) -> jax.Array:
        return (loop[0] < count) & may_go_on(loop[0])

    def advance(loop: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        return loop[0] + 1, body(*loop)

    start = jnp.asarray(0), state
    end = jax.lax.while_loop(interruptible(is_running), interruptible(advance), start)
    return end[1]
