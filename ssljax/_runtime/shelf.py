"""Compiled programs on disk, which a later process runs without tracing them.

JAX's own cache finds a program by its lowered text, and tracing and lowering take as
long as a quick compilation. Here the name is made of all that the text depends on. That
covers the library's code and no user's, so only the command keeps programs this way.
A file holds the static parts of its result, so those must quote none of a user's data.
"""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from ssljax._runtime import kernels, unstable

MOST_BYTES = 2**28
_SUFFIX = ".program"
_DIGEST_BYTES = 32

current: contextvars.ContextVar["Shelf | None"]
current = contextvars.ContextVar("shelf", default=None)


@dataclasses.dataclass(frozen=True)
class Shelf:
    """A folder of programs. What is missing or damaged there is compiled again."""

    folder: Path

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Within it, `programs.compiled` keeps its programs here.

        Unless JAX's cache is on: what comes from that loses its code if written again.
        """
        settings = jax.config.values
        is_on = (
            settings["jax_compilation_cache_dir"]
            and settings["jax_enable_compilation_cache"]
        )
        token = current.set(None if is_on else self)
        try:
            yield
        finally:
            current.reset(token)
            with contextlib.suppress(OSError):  # Another process may be tidying too.
                self._tidy()

    def name(self, identity: Hashable, arguments: Sequence[object]) -> str | None:
        """That of a program; `None` if it cannot be told from all others."""
        if (machine := _machine()) is None:
            return None
        types = [each is None or repr(jax.typeof(each)) for each in arguments]
        optax = getattr(sys.modules.get("optax"), "__version__", None)
        settings = repr(jax.config.values)
        pickler = pickle.Pickler(whole := io.BytesIO())
        pickler.fast = True  # Or the bytes would tell equal objects from the same one.
        try:
            pickler.dump((machine, optax, settings, identity, types))
        except (pickle.PicklingError, AttributeError, TypeError, ValueError):
            return None
        return hashlib.sha256(whole.getvalue()).hexdigest()

    def fetch(
        self, name: str, lower: Callable[[], jax.stages.Lowered]
    ) -> jax.stages.Compiled:
        """The program of that name, which is compiled and kept if it is not there."""
        path = self.folder / (name + _SUFFIX)
        with contextlib.suppress(Exception):
            return _read(path)
        program = lower().compile()
        # One that calls back to Python cannot be kept, and a disk may be full.
        with contextlib.suppress(Exception):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write(path, program)
        return program

    def _tidy(self) -> None:
        """Past the limit, delete those that were used longest ago."""
        entries = {path: path.stat() for path in self.folder.iterdir()}
        total = 0
        for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
            total += entries[path].st_size
            if total > MOST_BYTES:
                path.unlink()


def _write(path: Path, program: jax.stages.Compiled) -> None:
    from jax.experimental.serialize_executable import serialize

    content = pickle.dumps(serialize(program))
    path.write_bytes(hashlib.sha256(content).digest() + content)


def _read(path: Path) -> jax.stages.Compiled:
    from jax.experimental.serialize_executable import deserialize_and_load

    stored = path.read_bytes()
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    if hashlib.sha256(content).digest() != digest:
        raise ValueError(f"{path} was cut short, or is still being written.")
    kernels.load_those_of(content)
    code, in_tree, out_tree = pickle.loads(content)
    program = deserialize_and_load(
        code, in_tree, out_tree, execution_devices=jax.devices()[:1]
    )
    with contextlib.suppress(OSError):
        path.touch()
    return program


@functools.cache
def _machine() -> tuple[object, ...] | None:
    """All that a program depends on, beside its arguments and JAX's settings."""
    with unstable.or_else("compiled programs are not kept"):
        from jaxlib import version, xla_client

        sources = sorted(Path(__file__).parents[1].rglob("*.py"))
        return (
            [(each.st_size, each.st_mtime_ns) for each in map(Path.stat, sources)],
            (jax.__version__, version.__version__, np.__version__),
            # It covers the processor's instructions, for a folder that machines share.
            xla_client.get_topology_for_devices(jax.devices()).fingerprint(),
            os.environ.get("XLA_FLAGS"),
        )
    return None
