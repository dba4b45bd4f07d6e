"""Host work side by side, so that one program compiles while another runs."""

import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Generic, Self, TypeVar, overload

import jax
import threadpoolctl

from ssljax._runtime import interrupts, unstable

A = TypeVar("A")
T = TypeVar("T")

_MOST_THREADS = 4
_is_allowed = contextvars.ContextVar("threads", default=False)
_blas_lock, _blas_limit = threading.Lock(), contextlib.ExitStack()
_blas_users: list[None] = []


@contextlib.contextmanager
def allowed(is_room: bool) -> Iterator[None]:
    """Say whether there is memory for several jobs at once. By default there is not."""
    token = _is_allowed.set(is_room and (os.cpu_count() or 1) > 1)
    try:
        with serial_blas():
            yield
    finally:
        _is_allowed.reset(token)


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS's threads spin as they wait, and so crawl beside any other busy thread."""
    # The limit is the whole process's, so the last block to end undoes it.
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(threadpoolctl.threadpool_limits(1, "blas"))
        _blas_users.append(None)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users.pop()
            if not _blas_users:
                _blas_limit.close()


def are_allowed() -> bool:
    """Whether `each` would use threads."""
    if not _is_allowed.get() or not jax.sharding.get_abstract_mesh().empty:
        return False
    # A thread starts with the global settings, and only a few are handed to it.
    theirs = unstable.in_isolation(_as_here(lambda: jax.config.values))
    return theirs == jax.config.values


def each(function: Callable[[A], T], items: Sequence[A]) -> Iterator[T]:
    """`map`, in threads where those are allowed. An error or Ctrl-C ends them all."""
    if len(items) < 2 or not are_allowed():
        return map(function, items)
    pool = ThreadPoolExecutor(_MOST_THREADS)
    try:
        with interrupts.shared_flag():
            jobs = [pool.submit(_as_here(function), item) for item in items]
            for job in as_completed(jobs):  # So that no error waits for its turn.
                job.result()
    finally:  # A compilation cannot be stopped, and Ctrl-C should not wait for one.
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)
    return iter([job.result() for job in jobs])


def _as_here(function: Callable[..., T]) -> Callable[..., T]:
    """For one call on another thread, in the contexts of this one."""
    context, settings = contextvars.copy_context(), jax.config.values

    def call(*arguments: object) -> T:
        with (
            jax.enable_x64(settings["jax_enable_x64"]),
            jax.default_matmul_precision(settings["jax_default_matmul_precision"]),
        ):
            return context.run(function, *arguments)

    return call


class once(Generic[A, T]):
    """A `cached_property` that one thread computes, while the others wait for it."""

    def __init__(self, compute: Callable[[A], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self, instance: A, owner: type) -> T: ...

    def __get__(self, instance: A | None, owner: type) -> T | Self:
        if instance is None:
            return self
        name, fields = self._compute.__name__, vars(instance)
        with fields.setdefault(f"{name} lock", threading.Lock()):
            if name not in fields:
                fields[name] = self._compute(instance)
        value: T = fields[name]
        return value
