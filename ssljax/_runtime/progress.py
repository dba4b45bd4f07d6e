"""Progress bars: for work on the host, and one that compiled loops drive."""

import sys
import threading

import jax
from tqdm.auto import tqdm


def bar(
    wanted: bool | None, title: str, unit: str, total: int | None = None, delay: int = 3
) -> tqdm:
    """If not told, it shows only to someone watching, after `delay` seconds."""
    if wanted is not None:
        return tqdm(desc=title, unit=unit, total=total, disable=not wanted)
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=title,
        unit=unit,
        total=total,
        disable=not is_watched,
        delay=delay,
        leave=False,
    )


class ProgressBar:
    """Shows one bar on standard error each time the compiled loop runs."""

    def __init__(self, description: str, total: int) -> None:
        self._description, self._total = description, total
        self._bar: tqdm | None = None
        self._lock = threading.Lock()

    def show(self, steps: jax.Array) -> None:
        """From traced code, report that `steps` steps are done."""
        jax.debug.callback(self._show, steps)

    def close(self, steps: jax.Array) -> None:
        """From traced code, end the bar. Needing `steps` puts this after the loop."""
        jax.debug.callback(self._close, steps)

    def _show(self, steps: jax.Array) -> None:
        with self._lock:
            if self._bar is None:
                self._bar = tqdm(desc=self._description, total=self._total)
            # Under vmap each lane reports; the bar follows the furthest.
            self._bar.update(max(0, min(int(steps), self._total) - self._bar.n))

    def _close(self, _: jax.Array) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
                self._bar = None
