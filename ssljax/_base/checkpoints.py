"""The state of an unfinished run, in an archive."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssljax._base import archive
from ssljax._base.archive import Entry
from ssljax._base.files import write_atomically
from ssljax._base.types import FilePath

KIND = "checkpoint"
REMEDY = "Name another file, or delete it to start again."


class Snapshot(NamedTuple):
    """What a checkpoint holds.

    Attributes:
        run: Plain values that tell its run from any other. The caller compares them.
        state: The arrays from which the run goes on.
    """

    run: dict[str, object]
    state: tuple[np.ndarray, ...]


def write(path: FilePath, snapshot: Snapshot) -> None:
    """Replace the file, all at once."""
    with write_atomically(path) as file:
        archive.write(file, Entry(KIND, snapshot._asdict()))


def read(
    path: FilePath, migrate: Callable[[zipfile.ZipFile], Snapshot]
) -> Snapshot | None:
    """The file's snapshot; `None` if there is no file.

    Args:
        path: The file.
        migrate: Reads a checkpoint of version 0.2, which is a zip file but no archive.
    """
    if not Path(path).exists():
        return None
    with Path(path).open("rb") as file:
        try:
            zipped = archive.open_zip(file)
            if archive.DOCUMENT in zipped.namelist():
                return _as_snapshot(archive.read(zipped)[0])
            with archive.refusing("it has other members"):
                return migrate(zipped)
        except ValueError as error:
            raise ValueError(
                f"{path} is not a checkpoint, or is damaged. {REMEDY}"
            ) from error


def _as_snapshot(value: object) -> Snapshot:
    match value:
        case Entry(kind, {"run": dict(run), "state": tuple(state)}) if kind == KIND:
            if all(isinstance(array, np.ndarray) for array in state):
                return Snapshot(run, state)
    raise ValueError("it holds something else.")
