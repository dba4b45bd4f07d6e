"""What one run of the command keeps for the next: compiled programs, and vectors."""

import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import platformdirs

MOST_BYTES = 2**28  # Of programs.
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(\w+)")


def folder(name: str) -> Path:
    """In the user's cache."""
    return platformdirs.user_cache_path("ssljax") / name


@contextlib.contextmanager
def keeping_programs(caught: Sequence[warnings.WarningMessage]) -> Iterator[None]:
    """Use JAX's cache, and then tidy it, unless the user has set one up.

    JAX never replaces an entry that was cut short, and only says so in a warning. Its
    own bound needs a further package, and makes runs wait for each other.
    """
    import jax

    own = folder("programs")
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(own))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    warnings.filterwarnings("always", _UNREADABLE.pattern)
    try:
        yield
    finally:
        names = {found[1] for each in caught if (found := unreadable(each))}
        with contextlib.suppress(OSError):  # Another run may be tidying too.
            _tidy(own, names)


def unreadable(warning: warnings.WarningMessage) -> re.Match[str] | None:
    """Matches the name of a kept program that JAX had to compile again."""
    return _UNREADABLE.match(str(warning.message))


def _tidy(programs: Path, broken: set[str]) -> None:
    """Delete the broken ones, and past the limit, those that were used longest ago."""
    entries = {path: path.stat() for path in programs.glob("*-cache")}
    total = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_atime):
        total += entries[path].st_size
        if total > MOST_BYTES or path.name.partition("-")[0] in broken:
            path.unlink()
