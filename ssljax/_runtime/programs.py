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
import weakref
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.extend.core

from ssljax._runtime import interrupts
from ssljax._runtime.callbacks import Traced

SMALL = 2**21
"""The most multiplications in one pass over a problem that counts as small."""

# These compile about four times as fast, and run about three times as slowly. XLA's
# options come and go, so one that it refuses is dropped.
_QUICK: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
# XLA sizes a lookup by the whole table, and hands even the smallest to other threads.
_ONE_THREAD: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "",
}
_BREAK_EVEN_RUNS = 4  # For a problem of the size `SMALL`.
MOST_PROGRAMS = 128
_FEWEST_PROGRAMS = 16
# A program holds up to thousands of memory maps. Linux kills a process at 65,530.
MOST_MAPS = 30_000
_MAPS = Path("/proc/self/maps")

_kept: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_with_callbacks: weakref.WeakSet[Any] = weakref.WeakSet()
_lock = threading.Lock()
_repeats = contextvars.ContextVar("repeats", default=1.0)

with jax.ensure_compile_time_eval():
    _EAGER = jax.extend.core.get_opaque_trace_state()


def is_eager() -> bool:
    """Whether the caller runs outside every JAX transformation."""
    return jax.extend.core.get_opaque_trace_state() == _EAGER


def size_of(tree: Any) -> int:
    """How many numbers a pytree holds."""
    return sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(tree))


def one_pass(*arguments: Any, **_: Any) -> float:
    """The `work` of a function that reads its arguments about once."""
    return size_of(arguments)


def many_passes(*arguments: Any, **_: Any) -> float:
    """The `work` of a function that reads them often, or in pairs."""
    return 16 * size_of(arguments)


@contextlib.contextmanager
def repeated(times: int) -> Iterator[None]:
    """Say that each program will run about so many times, and so repay optimizing."""
    token = _repeats.set(max(times / _BREAK_EVEN_RUNS, 1))
    try:
        yield
    finally:
        _repeats.reset(token)


def compiled(
    function: Callable[..., Any],
    *,
    work: Callable[..., float] | None = many_passes,
    tiny_steps: bool = False,
) -> Callable[..., Any]:
    """Like `jax.jit`. Positional arguments are traced, and keywords are static.

    On a CPU an outermost call waits for its result, and Ctrl-C ends its loops.

    Args:
        function: A pure function.
        work: Takes the same arguments, and estimates from their shapes how large the
            problem is. Up to `SMALL` it is compiled quickly; with `None`, never.
        tiny_steps: It is a loop of steps too short to share among a CPU's threads.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        # Only an outermost jit takes options.
        takes_options = (
            is_eager()
            # Without jit, XLA gets no chance to refuse an option.
            and not jax.config.jax_disable_jit  # type: ignore[attr-defined]
            and jax.default_backend() == "cpu"
        )
        is_quick = (
            takes_options
            and work is not None
            and work(*arguments, **static) * _repeats.get() <= SMALL
        )
        is_serial = takes_options and tiny_steps
        key = call, tree, shapes, tuple(static.items()), is_quick, is_serial

        def run(program: Callable[..., Any], *, is_new: bool = False) -> Any:
            calls_host, before = program in _with_callbacks, Traced.count
            Traced.count += calls_host  # For a caller, as JAX may not trace it again.
            if _can_interrupt(leaves):
                may_call = calls_host or is_new
                result = interrupts.run(program, *leaves, calls_host=may_call)
            else:
                result = program(interrupts.watched(), *leaves)
            if Traced.count != before:
                _with_callbacks.add(program)
            return result

        if (program := _find(key)) is not None:
            return run(program)

        def flat(flag: Any, *leaves: Any) -> Any:
            with interrupts.watching(flag):
                return function(*jax.tree.unflatten(tree, leaves), **static)

        flat.__name__ = function.__name__
        _make_room()
        options = _QUICK if is_quick else _ONE_THREAD if is_serial else {}
        program, result = _first_call(
            flat, functools.partial(run, is_new=True), options
        )
        with _lock:
            _kept[key] = program
        return result

    return call


def _can_interrupt(leaves: list[Any]) -> bool:
    # Devices that saw the flag at different steps would wait for each other.
    return (
        is_eager()
        and jax.default_backend() == "cpu"
        and jax.sharding.get_abstract_mesh().empty
        and all(
            not isinstance(leaf, jax.core.Tracer) and leaf.sharding.num_devices == 1
            for leaf in leaves
            if isinstance(leaf, jax.Array)
        )
    )


def _find(key: Hashable) -> Any:
    with _lock:
        program = _kept.get(key)
        if program is not None:
            _kept.move_to_end(key)
        return program


def _first_call(
    function: Callable[..., Any], run: Callable[[Any], Any], options: dict[str, Any]
) -> tuple[Any, Any]:
    while True:
        tried = dict(options)
        program = jax.jit(function, compiler_options=tried or None)
        try:
            return program, run(program)
        except jax.errors.JaxRuntimeError as error:
            refused = [name for name in tried if name in str(error)]
            if not refused:
                raise
            options.pop(refused[0], None)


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
