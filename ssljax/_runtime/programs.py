"""The library's `jit`: quick to compile at first, and bounded in what it keeps."""

import collections
import contextlib
import contextvars
import functools
import gc
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import ParamSpec, TypeVar, overload

import jax

from ssljax._base import checks
from ssljax._runtime import backends, effort, interrupts, shelf, threads
from ssljax._runtime.effort import Effort
from ssljax._runtime.unstable import is_eager

P = ParamSpec("P")
T = TypeVar("T")

MOST_PROGRAMS = 128
_FEWEST_PROGRAMS = 16
# A program holds up to thousands of memory maps. Linux kills a process at 65,530.
MOST_MAPS = 30_000
_MAPS = Path("/proc/self/maps")

_kept: collections.OrderedDict[Hashable, "_Program"] = collections.OrderedDict()
_lock = threading.Lock()
_in_progress = contextvars.ContextVar[Effort | None]("effort", default=None)
_is_rehearsal = contextvars.ContextVar("rehearsal", default=False)


def size_of(tree: object) -> int:
    """How many numbers a pytree holds."""
    return sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(tree))


def one_pass(*arguments: object, **_: object) -> float:
    """The `work` of a function that reads its arguments about once."""
    return effort.without_loop(size_of(arguments))


def many_passes(*arguments: object, **_: object) -> float:
    """The `work` of a function that reads them often, or in pairs."""
    return 16 * size_of(arguments)


def effort_in_progress() -> Effort | None:
    """For a rule of lowering: that of the library's own program for one CPU device.

    In any other program, which may be exported or split among devices, it is `None`.
    """
    return _in_progress.get()


class _CurtainError(Exception):
    """Ends a rehearsal."""


def rehearse(call: Callable[[], object]) -> None:
    """Compile the first program that `call` would run, and go no further."""
    token = _is_rehearsal.set(True)
    try:
        with contextlib.suppress(_CurtainError):
            call()
    finally:
        _is_rehearsal.reset(token)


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
            problem is. A small one is optimized only once it has been called often;
            with `None`, none is small.
        tiny_steps: It is a loop of steps too short to share among a CPU's threads.
        waits: If not, the caller's Python runs beside it, and Ctrl-C ends no loop.
    """
    if function is None:
        return functools.partial(
            compiled, work=work, tiny_steps=tiny_steps, waits=waits
        )

    name = f"{function.__module__}.{function.__qualname__}"
    has_name = "<" not in name  # Otherwise it may close over anything.

    @functools.wraps(function)
    def call(*arguments: object, **static: Hashable) -> object:
        leaves, tree = jax.tree.flatten(arguments)

        def flat(flag: jax.Array | None, *leaves: jax.Array) -> object:
            with interrupts.watching(flag):
                return function(*jax.tree.unflatten(tree, leaves), **static)

        flat.__name__ = function.__name__
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        form = tree, shapes, tuple(static.items()), backends.is_wide()
        program = _find((call, form)) or _keep((call, form), _Program(flat))
        if not is_eager(leaves):  # Only an outermost jit takes options.
            return program.jitted(Effort.FULL)(interrupts.watched(), *leaves)

        is_on_cpu, is_local = jax.default_backend() == "cpu", _is_on_one_device(leaves)
        chosen = Effort.FULL
        if is_on_cpu:
            size = work(*arguments, **static) if work else math.inf
            chosen = program.history.choose(size, tiny_steps=tiny_steps)
        kept = shelf.current.get() if is_local and has_name else None
        run = functools.partial(program.run, chosen, kept, (name, form))
        token = _in_progress.set(chosen if is_on_cpu and is_local else None)
        try:
            if waits and is_on_cpu and is_local:
                return interrupts.run(run, *leaves)
            return run(None, *leaves)
        finally:
            _in_progress.reset(token)

    return call


class _Program:
    """A function at one set of shapes, in each way that it has been compiled."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.history, self._function = effort.History(), function
        self._jitted: dict[Effort, jax.stages.Wrapped] = {}
        self._fetched: dict[str, jax.stages.Compiled] = {}
        self._has_run: set[Effort] = set()
        self._compiling = threading.RLock()

    def run(
        self,
        chosen: Effort,
        kept: shelf.Shelf | None,
        identity: Hashable,
        *arguments: object,
    ) -> object:
        """An outermost call. Threads that make the first at once compile it once."""
        with self._compiling:
            program: Callable[..., object] = self.jitted(chosen)
            lower = functools.partial(self.jitted(chosen).lower, *arguments)
            if kept and (name := kept.name((identity, chosen), arguments)):
                if name not in self._fetched:
                    self._fetched[name] = kept.fetch(name, lower)
                program = self._fetched[name]
            elif chosen not in self._has_run and threads.are_allowed():
                lower().compile()
            self._has_run.add(chosen)
        if _is_rehearsal.get():
            raise _CurtainError
        return program(*arguments)

    def jitted(self, chosen: Effort) -> jax.stages.Wrapped:
        if chosen not in self._jitted:
            # A function of its own, as JAX would reuse what it lowered for another.
            own = functools.wraps(self._function)(functools.partial(self._function))
            options = effort.options_for(chosen) or None
            self._jitted[chosen] = jax.jit(own, compiler_options=options)
        return self._jitted[chosen]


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


def _find(key: Hashable) -> _Program | None:
    with _lock:
        program = _kept.get(key)
        if program is not None:
            _kept.move_to_end(key)
        return program


def _keep(key: Hashable, program: _Program) -> _Program:
    _make_room()
    with _lock:
        return _kept.setdefault(key, program)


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
