"""Ctrl-C for compiled loops on a CPU.

XLA cannot cancel a running program, and a callback to Python in each step would be
slow and keep the program out of JAX's cache. So a program takes a small array whose
memory it shares with the caller, and its loops end once the caller has written to it.
Its result is then never used.
"""

import contextlib
import contextvars
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

_ALIGNMENT = 64  # XLA copies an array that starts anywhere else.
_watched: contextvars.ContextVar[Any] = contextvars.ContextVar("flag", default=None)


def run(program: Callable[..., Any], *arguments: Any, calls_host: bool = False) -> Any:
    """Wait for `program(flag, *arguments)`, and raise the flag if the wait is cut."""
    memory = np.zeros(2 * _ALIGNMENT, np.uint8)
    flag = memory[-memory.ctypes.data % _ALIGNMENT :][:2]
    try:
        with _listening(flag) if calls_host else contextlib.nullcontext():
            return jax.block_until_ready(program(flag, *arguments))
    except BaseException as error:
        flag[:] = 1
        # XLA hands on only the text of what a callback raised.
        if "callback" in str(error) and "\nKeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise


@contextlib.contextmanager
def _listening(flag: np.ndarray) -> Iterator[None]:
    """Raise `flag` on Ctrl-C from another thread.

    A program with a callback runs within the call, where Python handles no signal.
    """
    if (
        threading.current_thread() is not threading.main_thread()
        # Another handler might not raise, and the unfinished result would be used.
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return
    reader, writer = socket.socketpair()

    def listen() -> None:
        with reader:
            while numbers := reader.recv(64):
                if signal.SIGINT in numbers:
                    flag[:] = 1

    with writer:
        writer.setblocking(False)
        threading.Thread(target=listen, daemon=True).start()
        previous = -1
        try:
            previous = signal.set_wakeup_fd(writer.fileno())
            if previous != -1:  # An event loop listens, and must miss nothing.
                signal.set_wakeup_fd(previous)
            yield
        finally:
            signal.set_wakeup_fd(previous)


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
