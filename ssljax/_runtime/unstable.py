"""How the parts of JAX that promise no stability are used: late, and with a way out.

Each use imports what it needs inside `or_else`. If a release of JAX has removed or
changed that, the caller goes on with public JAX, which gives the same results.
"""

import concurrent.futures
import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np

from ssljax._base import checks

T = TypeVar("T")


@contextlib.contextmanager
def or_else(consequence: str) -> Iterator[None]:
    """Turn a failure of the block into a warning, and go on after it."""
    try:
        yield
    except Exception as error:
        warnings.warn(
            f"JAX {jax.__version__} has changed something that ssljax uses "
            f"({error!r:.200}), so {consequence}. Results are the same. Upgrade "
            "ssljax, or install an earlier JAX.",
            stacklevel=3,
        )


def in_isolation(trial: Callable[[], T]) -> T:
    """Call it on a new thread, outside the caller's transformations and meshes."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(trial).result()


def eagerly(work: Callable[[], T]) -> T:
    """For work on concrete values whose result the host needs, even under `jit`."""
    return work() if is_eager() else in_isolation(work)


def current_trace() -> object | None:
    """Stands for the innermost transformation in progress; `None` if JAX won't say."""
    reader = _trace_reader()
    return None if reader is None else reader[0]()


def is_eager(*arguments: object) -> bool:
    """Whether the caller runs outside every JAX transformation.

    Args:
        arguments: The caller's. If JAX won't say, only these reveal `vmap` and `grad`.
    """
    if (reader := _trace_reader()) is None:
        return not checks.is_traced((jax.lax.iota(np.int32, 1), arguments))
    read, outermost = reader
    return read() == outermost


@functools.cache
def _trace_reader() -> tuple[Callable[[], object], object] | None:
    with or_else("Ctrl-C does not end a compiled loop"):
        from jax.extend.core import get_opaque_trace_state

        return get_opaque_trace_state, in_isolation(get_opaque_trace_state)
    return None


def is_jax_sparse(x: object) -> bool:
    """Whether this is a BCOO or BCSR. Whoever holds one has imported its module."""
    module = sys.modules.get("jax.experimental.sparse")
    return any(isinstance(x, getattr(module, name, ())) for name in ("BCOO", "BCSR"))
