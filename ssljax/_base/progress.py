"""A progress bar that compiled loops drive."""

import threading
from typing import Any

import jax
from tqdm.auto import tqdm


class ProgressBar:
    """Shows one bar on standard error each time the compiled loop runs."""

    def __init__(self, description: str, total: int) -> None:
        self._description, self._total = description, total
        self._bar: Any = None
        self._lock = threading.Lock()

    def show(self, steps: jax.Array) -> None:
        """From traced code, report that `steps` steps are done."""
        jax.debug.callback(self._show, steps)

    def close(self, steps: jax.Array) -> None:
        """From traced code, end the bar. Needing `steps` puts this after the loop."""
        jax.debug.callback(self._close, steps)

    def _show(self, steps: Any) -> None:
        with self._lock:
            if self._bar is None:
                self._bar = tqdm(desc=self._description, total=self._total)
            # Under vmap each lane reports; the bar follows the furthest.
            self._bar.update(max(0, min(int(steps), self._total) - self._bar.n))

    def _close(self, _: Any) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
                self._bar = None
