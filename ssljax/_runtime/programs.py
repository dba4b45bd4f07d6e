"""The library's `jit`: quick to compile small problems, and bounded in what it keeps.

How a program is compiled depends on its arguments' shapes, never on a clock or on
earlier calls, so the same call always gives the same bits.
"""

import collections
import contextlib
import contextvars
import functools
import gc
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import ParamSpec, TypeVar, cast, overload

import jax

from ssljax._base import checks
from ssljax._runtime import backends, interrupts, unstable
from ssljax._runtime.unstable import is_eager

P = ParamSpec("P")
T = TypeVar("T")

SMALL = 2**21
"""The most multiplications in one pass over a problem that counts as small."""

# These compile about four times as fast, and run about three times as slowly.
_QUICK: dict[str, int | str] = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
# XLA sizes a lookup by the whole table, and hands even the smallest to other threads.
_ONE_THREAD: dict[str, int | str] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "",
}
_BREAK_EVEN_RUNS = 4  # For a problem of the size `SMALL`.
MOST_PROGRAMS = 128
_FEWEST_PROGRAMS = 16
# A program holds up to thousands of memory maps. Linux kills a process at 65,530.
MOST_MAPS = 30_000
_MAPS = Path("/proc/self/maps")

_kept: collections.OrderedDict[Hashable, jax.stages.Wrapped] = collections.OrderedDict()
_lock = threading.Lock()
_repeats = contextvars.ContextVar("repeats", default=1.0)


def size_of(tree: object) -> int:
    """How many numbers a pytree holds."""
    return sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(tree))


def one_pass(*arguments: object, **_: object) -> float:
    """The `work` of a function that reads its arguments about once."""
    return size_of(arguments)


def many_passes(*arguments: object, **_: object) -> float:
    """The `work` of a function that reads them often, or in pairs."""
    return 16 * size_of(arguments)


@contextlib.contextmanager
def repeated(times: int) -> Iterator[None]:
    """Say that each program will run about so many times, and so repay optimizing."""
    token = _repeats.set(_repeats.get() * times)
    try:
        yield
    finally:
        _repeats.reset(token)


@overload
def compiled(
    function: Callable[P, T],
    *,
    work: Callable[..., float] | None = ...,
    tiny_steps: bool = ...,
    waits: bool = ...,
) -> Callable[P, T]: ...


@overload
def compiled(
    *,
    work: Callable[..., float] | None = ...,
    tiny_steps: bool = ...,
    waits: bool = ...,
) -> Callable[[Callable[P, T]], Callable[P, T]]: ...


def compiled(
    function: Callable[..., object] | None = None,
    *,
    work: Callable[..., float] | None = many_passes,
    tiny_steps: bool = False,
    waits: bool = True,
) -> Callable[..., object]:
    """Like `jax.jit`. Positional arguments are traced, and keywords are static.

    On a CPU an outermost call waits for its result, and Ctrl-C ends its loops.

    Args:
        function: A pure function. Without it, the result is a decorator.
        work: Takes the same arguments, and estimates from their shapes how large the
            problem is. Up to `SMALL` it is compiled quickly; with `None`, never.
        tiny_steps: It is a loop of steps too short to share among a CPU's threads.
        waits: If not, the caller's Python runs beside it, and Ctrl-C ends no loop.
    """
    if function is None:
        return functools.partial(
            compiled, work=work, tiny_steps=tiny_steps, waits=waits
        )

    @functools.wraps(function)
    def call(*arguments: object, **static: Hashable) -> object:
        leaves, tree = jax.tree.flatten(arguments)
        # Only an outermost jit takes options.
        is_outermost = is_eager(leaves) and jax.default_backend() == "cpu"
        options = _ONE_THREAD if is_outermost and tiny_steps else {}
        if (
            is_outermost
            and work
            and work(*arguments, **static) * max(_repeats.get() / _BREAK_EVEN_RUNS, 1)
            <= SMALL
        ):
            options = _QUICK

        def flat(flag: jax.Array | None, *leaves: jax.Array) -> object:
            with interrupts.watching(flag):
                return function(*jax.tree.unflatten(tree, leaves), **static)

        flat.__name__ = function.__name__
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        key = call, tree, shapes, tuple(static.items()), *options, backends.is_wide()
        program = _find(key) or _keep(key, flat, options)
        if waits and is_outermost and _is_on_one_device(leaves):
            return interrupts.run(program, *leaves)
        return program(interrupts.watched(), *leaves)

    return call


def _is_on_one_device(leaves: Sequence[object]) -> bool:
    """Devices that saw the flag at different steps would wait for each other."""
    return (
        jax.sharding.get_abstract_mesh().empty
        and not checks.is_traced(leaves)
        and all(
            leaf.sharding.num_devices == 1
            for leaf in leaves
            if isinstance(leaf, jax.Array)
        )
    )


def _find(key: Hashable) -> jax.stages.Wrapped | None:
    with _lock:
        program = _kept.get(key)
        if program is not None:
            _kept.move_to_end(key)
        return program


def _keep(
    key: Hashable, function: Callable[..., object], options: Mapping[str, int | str]
) -> jax.stages.Wrapped:
    known = {name: value for name, value in options.items() if _xla_takes(name, value)}
    program = jax.jit(function, compiler_options=known or None)
    _make_room()
    with _lock:
        return _kept.setdefault(key, program)


@functools.cache
def _xla_takes(name: str, value: int | str) -> bool:
    """XLA's options come and go, so each is first tried on an empty program."""
    option = cast(jax.stages.CompilerOptions, {name: value})  # Numbers pass too.
    try:
        unstable.in_isolation(lambda: jax.jit(lambda: None).lower().compile(option))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _make_room() -> None:
    """Drop the programs that were used longest ago. JAX frees them with their `jit`."""
    while len(_kept) >= MOST_PROGRAMS:
        _drop(1)
    while len(_kept) > _FEWEST_PROGRAMS and _count_maps() > MOST_MAPS:
        _drop(len(_kept) // 4 + 1)
        gc.collect()


def _drop(count: int) -> None:
    with _lock:
        for _ in range(min(count, len(_kept))):
            _kept.popitem(last=False)


def _count_maps() -> int:
    try:
        return _MAPS.read_bytes().count(b"\n")
    except OSError:  # Not Linux, and so no such limit.
        return 0
