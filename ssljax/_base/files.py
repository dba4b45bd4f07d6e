"""Writing files all at once or not at all."""

import contextlib
import contextvars
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from ssljax._base.types import FilePath

_DESCRIPTORS = Path("/proc/self/fd")


class Draft:
    """A file that is to take the place of `path`.

    Where the system allows, it has no name until it is whole, so that nothing stays
    behind however the process ends.

    Attributes:
        path: As the user gave it.
        target: The same, through any symbolic links.
        file: Open for writing and reading.
    """

    def __init__(self, path: FilePath) -> None:
        self.path, self.target = path, Path(os.path.realpath(path))
        self._partial = self.target.with_name(f".{uuid.uuid4().hex}.partial")
        _check_place(path, self.target)
        with _naming(path):
            nameless = _open_nameless(self.target.parent)
            self.file: IO[bytes] = nameless or self._partial.open("x+b")
            self._is_nameless = nameless is not None
        # Before any content, so that a private file is never open to others.
        own = _DESCRIPTORS / str(nameless.fileno()) if nameless else self._partial
        with contextlib.suppress(OSError):  # There may be no old file, or no modes.
            old = self.target.stat()
            own.chmod(old.st_mode)
            if os.name == "posix":
                shutil.chown(own, group=old.st_gid)
                shutil.chown(own, user=old.st_uid)

    def unlink(self) -> None:
        """Leave nothing in the folder. A signal handler may call it."""
        self._partial.unlink(missing_ok=True)

    def _close_under_a_name(self) -> None:
        if self._is_nameless:
            number = self.file.fileno()
            # Given a descriptor, Python calls linkat, which follows the link in /proc.
            os.link(_DESCRIPTORS / str(number), self._partial, src_dir_fd=number)
        self.file.close()

    def _discard(self) -> None:
        with contextlib.suppress(OSError):  # Closing flushes, and the disk may be full.
            self.file.close()
        self.unlink()


_held: contextvars.ContextVar[list[Draft] | None]
_held = contextvars.ContextVar("drafts", default=None)


@contextlib.contextmanager
def write_atomically(path: FilePath) -> Iterator[IO[bytes]]:
    """Yield a binary file that takes the place of `path` once the block succeeds.

    Until then, and after any error, `path` is as it was. A symbolic link is written
    through, and a file that is replaced keeps its permissions.
    """
    held = _held.get()
    with holding() if held is None else contextlib.nullcontext(held) as drafts:
        drafts.append(draft := Draft(path))
        with _naming(path, unless_named=True):
            yield draft.file
            draft.file.flush()
            os.fsync(draft.file.fileno())
        if held is None:
            publish(drafts)


@contextlib.contextmanager
def holding() -> Iterator[list[Draft]]:
    """Hold back what the block writes. What it does not `publish` is dropped."""
    drafts: list[Draft] = []
    token = _held.set(drafts)
    try:
        yield drafts
    finally:
        _held.reset(token)
        for draft in drafts:
            draft._discard()


def publish(drafts: Sequence[Draft]) -> None:
    """Put each in its place. What can fail is done for all before the first moves."""
    for draft in drafts:
        _check_place(draft.path, draft.target)
    for draft in drafts:
        with _naming(draft.path):
            draft._close_under_a_name()
    for draft in drafts:
        with _naming(draft.path):
            draft._partial.replace(draft.target)


def check_writable(path: FilePath) -> None:
    """Refuse a path at which no regular file can be put."""
    Draft(path)._discard()


def _check_place(path: FilePath, target: Path) -> None:
    """The bits of a mode count too, since they do not stop an administrator."""
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: folder {target.parent} does not exist. Create it."
        )
    if os.path.lexists(target) and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    # On Windows, those of a folder mean nothing.
    places = {"it": target} | ({"its folder": target.parent} if os.name != "nt" else {})
    for what, place in places.items():
        if place.exists() and not (
            place.stat().st_mode & 0o222 and os.access(place, os.W_OK)
        ):
            raise PermissionError(
                f"Cannot write {path}: {what} is read-only. Name another place, or "
                "allow writing there."
            )
    if target.exists():  # On Windows, a spreadsheet locks the file that it shows.
        with _naming(path):
            os.close(os.open(target, os.O_WRONLY))


def _open_nameless(folder: Path) -> IO[bytes] | None:
    """Only Linux has such files, and not on every file system."""
    if flag := getattr(os, "O_TMPFILE", 0) if _DESCRIPTORS.is_dir() else 0:
        with contextlib.suppress(OSError):
            return os.fdopen(os.open(folder, flag | os.O_RDWR, 0o666), "w+b")
    return None


@contextlib.contextmanager
def _naming(path: FilePath, *, unless_named: bool = False) -> Iterator[None]:
    """The system's errors name the draft, or no file, where users know only `path`."""
    try:
        yield
    except OSError as error:
        if not error.errno or (unless_named and error.filename):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
