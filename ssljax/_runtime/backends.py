"""Which form of an algorithm suits the device: many tiny steps, or a few wide ones.

A CPU takes a step of a compiled loop in nanoseconds, and is quickest on what fits its
cache. A GPU or a TPU pays microseconds for a step, however little is done in it.

The choice is made while tracing. `jax.lax.platform_dependent` would trace both forms.
"""

import contextlib
from collections.abc import Iterator

import jax

# JAX's caches of traces tell its values apart, as they would not a plain variable's.
_forced = jax.make_user_context(None)


def is_wide() -> bool:
    """Whether to take the wide forms, as every backend but the CPU does."""
    return jax.default_backend() != "cpu" if _forced.value is None else _forced.value


@contextlib.contextmanager
def forcing(*, wide: bool) -> Iterator[None]:
    """Within it, every thread takes those forms on any backend. For tests."""
    before = _forced.get_global()
    _forced.set_global(wide)
    try:
        yield
    finally:
        _forced.set_global(before)
