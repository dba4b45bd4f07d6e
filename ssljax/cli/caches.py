"""What one run of the command keeps for the next: compiled programs, and vectors."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import jax
import platformdirs

from ssljax._runtime.shelf import Shelf
from ssljax.pretrained.store import Store


def folder(name: str) -> Path:
    """In the user's cache."""
    return platformdirs.user_cache_path("ssljax") / name


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Within it, both are looked up and kept."""
    vectors = Store(folder("vectors") / "vectors.sqlite")
    with Shelf(_folder_of_programs()).in_use(), vectors.in_use():
        yield


def _folder_of_programs() -> Path:
    """With JAX's own, if the user has given those a place on this machine."""
    theirs = jax.config.values["jax_compilation_cache_dir"]
    return (
        Path(theirs) / "ssljax"
        if theirs and "://" not in theirs
        else folder("programs")
    )
