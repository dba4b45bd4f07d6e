"""The container of a saved model: an npz file with one JSON member."""

import contextlib
import json
import math
import os
import tokenize
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from ssljax.saving import migrations

_DOCUMENT = "ssljax.json"
_DTYPES = frozenset(
    ["b1", "f2", "f4", "f8", "c8", "c16", *(k + n for k in "iu" for n in "1248")]
)
# What zipfile, json and NumPy's header parser raise for malformed bytes.
_MALFORMED = (
    EOFError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
)


def can_store(dtype: np.dtype) -> bool:
    """Whether the format has this type of element, in either byte order."""
    return (
        f"{dtype.kind}{dtype.itemsize}" in _DTYPES and dtype.type.__module__ == "numpy"
    )


def write(file: IO[bytes], model: Any, arrays: Sequence[np.ndarray]) -> None:
    """Write the JSON form of a model, and the arrays that it refers to by number."""
    # Escaped, two lone surrogates in a row would come back as one character.
    text = json.dumps(
        {"version": migrations.current_version(), "model": model}, ensure_ascii=False
    )
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(
            zipfile.ZipInfo(_DOCUMENT), text.encode("utf-8", "surrogatepass")
        )
        for number, array in enumerate(arrays):
            info = zipfile.ZipInfo(f"{number}.npy")
            with archive.open(info, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


class Archive:
    """An open file, from which no more bytes can be read than it holds.

    Attributes:
        model: The JSON form of the model, brought up to the current format.
    """

    def __init__(self, file: IO[bytes]) -> None:
        size = file.seek(0, os.SEEK_END)
        with _refusing("it is cut short, or was not written by ssljax.save"):
            self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        self._unread = {info.filename: info for info in members}
        if _DOCUMENT not in self._unread:
            raise ValueError(
                f"it was not written by ssljax.save: it has no {_DOCUMENT}."
            )
        if any(info.compress_type != zipfile.ZIP_STORED for info in members):
            raise ValueError(
                "its members are compressed. Use the file as it was saved."
            )
        claimed = sum(max(info.file_size, info.compress_size) for info in members)
        if claimed > size or not all(0 <= i.header_offset < size for i in members):
            raise ValueError(
                f"it is damaged: its members do not fit in {size:,} bytes."
            )

        with _refusing(f"{_DOCUMENT} is damaged"):
            document = json.loads(self._zip.read(self._unread.pop(_DOCUMENT)))
        version = document.get("version") if isinstance(document, dict) else None
        if type(version) is int and version > migrations.current_version():
            raise ValueError(
                f"it has format {version}, and this ssljax reads up to format "
                f"{migrations.current_version()}. Upgrade ssljax."
            )
        if type(version) is not int or version < 1 or "model" not in document:
            raise ValueError(f"{_DOCUMENT} lacks a valid version or a model.")
        with _refusing(f"{_DOCUMENT} is damaged"):
            self.model = migrations.upgrade(document["model"], version)

    def array(self, number: Any) -> np.ndarray:
        """Read an array. Each can be read once, so that none multiplies in memory."""
        info = self._unread.pop(f"{number}.npy", None) if type(number) is int else None
        if info is None:
            raise ValueError(f"array {number!r:.40} is missing, or is used twice.")
        with _refusing(f"{info.filename} is damaged"):
            with self._zip.open(info) as member:
                _check_header(member, info.file_size)
            with self._zip.open(info) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def _check_header(member: IO[bytes], size: int) -> None:
    """NumPy would allocate whatever the header claims."""
    if np.lib.format.read_magic(member) != (1, 0):
        raise ValueError("it is not in version 1.0 of the npy format")
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if not can_store(dtype):
        raise ValueError(f"it holds {dtype}, not numbers")
    held = size - member.tell()
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != held:
        raise ValueError(f"it claims shape {shape}, but holds {held:,} bytes")


@contextlib.contextmanager
def _refusing(cause: str) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise ValueError(f"{cause} ({error!s:.200}).") from error
