"""The command's handlers of signals. The library installs none."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType

_ENDING = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


def on_termination(
    clean_up: Callable[[], None],
) -> contextlib.AbstractContextManager[None]:
    """Clean up, and then end as the signal would have. After `nohup`, go on."""

    def end(number: int, _: FrameType | None) -> None:
        # An exception could be swallowed: JAX runs Python in callbacks.
        try:
            clean_up()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    return _handling([n for n in _ENDING if signal.getsignal(n) is signal.SIG_DFL], end)


def ignoring() -> contextlib.AbstractContextManager[None]:
    """For the last instant of a command's work, which must not be cut in two."""
    return _handling([*_ENDING, signal.SIGINT], lambda *_: None)


@contextlib.contextmanager
def _handling(
    numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
