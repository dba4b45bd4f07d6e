"""Time, memory and compiled programs."""

import concurrent.futures
import multiprocessing
import os
import platform
import resource
import statistics
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import jax

import ssljax

SOURCE = Path(ssljax.__file__).parents[1]
"""The folder that holds the ssljax under test."""


class Timing(NamedTuple):
    """Seconds of the first call, which compiles, and the median of the later ones."""

    first: float
    warm: float | None
    result: object


def seconds(function, *arguments):
    """Call `function` once; return its wall time and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def race(*functions, repeats, pause=0.2):
    """A `Timing` of each function. They take turns, so a slow spell hits all alike.

    The pause before each call lets BLAS's idle threads stop spinning.
    """
    times, results = [[] for _ in functions], [None] * len(functions)
    for _ in range(1 + repeats):
        for number, function in enumerate(functions):
            results[number] = None  # It would add to the peak of the next call.
            time.sleep(pause)
            taken, results[number] = seconds(function)
            times[number].append(taken)
    return [
        Timing(first, statistics.median(later) if later else None, result)
        for (first, *later), result in zip(times, results, strict=True)
    ]


def compilations():
    """A list that, from now on, gets the seconds of each program that XLA compiles."""
    durations = []

    def note(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            durations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(note)
    return durations


def in_fresh_process(function, *arguments):
    """Call it where nothing is compiled yet, and the peak of memory is its own."""
    with concurrent.futures.ProcessPoolExecutor(
        1,
        multiprocessing.get_context("spawn"),
        initializer=warnings.simplefilter,
        initargs=("ignore", UserWarning),
    ) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes(usage=None):
    """The most memory that this process has held, or the one of `usage`."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class PrivateMemory:
    """Within it, the peak of memory that no file backs, read on Linux every 20 ms."""

    def __enter__(self):
        self.peak, self._is_over = 0, threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._is_over.set()

    def __str__(self):
        return f"{self.peak / 1e9:.2f}"

    def _watch(self):
        while not self._is_over.wait(0.02):
            status = Path("/proc/self/status").read_text()
            self.peak = max(
                self.peak, 1024 * int(status.split("RssAnon:")[1].split()[0])
            )


def print_environment():
    print(
        f"\nssljax in {SOURCE}, JAX {jax.__version__} on "
        f"{jax.devices()[0].device_kind}, Python {platform.python_version()}. "
        f"This run took {sum(os.times()[:4]):.0f} CPU seconds."
    )
