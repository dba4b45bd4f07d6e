"""Files that may be compressed, with errors that say where they are damaged."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import IO, Literal, NoReturn, cast

from ssljax._base.types import FilePath

Lines = Iterator[tuple[int, str]]

# What the decompressors raise on a cut or corrupt file.
DECOMPRESSION_ERRORS = (EOFError, OSError, lzma.LZMAError, zlib.error)
_COMPRESSORS: dict[str, Callable[..., IO[bytes]]] = {
    # By default gzip records the time, and the name of the temporary file.
    ".gz": lambda file, mode: cast(
        IO[bytes], gzip.GzipFile("", mode, fileobj=file, mtime=0)
    ),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_OTHER_ARCHIVES = ".7z", ".br", ".lz4", ".lzma", ".tgz", ".z", ".zip", ".zst"
_SUFFIXES = " or ".join(_COMPRESSORS)
TEXT_REMEDY = (
    f"Save the file as UTF-8, with a name ending in {_SUFFIXES} if compressed."
)


def is_compressed(path: FilePath) -> bool:
    """Tell whether the name of a file asks for compression."""
    return Path(path).suffix.lower() in _COMPRESSORS


def through_compression(
    file: IO[bytes], path: FilePath, mode: Literal["rb", "wb"]
) -> contextlib.AbstractContextManager[IO[bytes]]:
    """Wrap an open file in the compression that `path` names, if any."""
    suffix = Path(path).suffix.lower()
    if suffix in _COMPRESSORS:
        return _COMPRESSORS[suffix](file, mode)
    if mode == "wb" and suffix in _OTHER_ARCHIVES:
        raise ValueError(
            f"Cannot write {path}: {suffix} is not offered. End the name in "
            f"{_SUFFIXES} to compress the file."
        )
    return contextlib.nullcontext(file)


def check_errors(errors: str) -> None:
    """Refuse an unknown handler now, and not at the first bad byte."""
    try:
        codecs.lookup_error(errors)
    except (LookupError, TypeError):
        raise ValueError(
            "errors must name a handler that bytes.decode takes, such as 'strict', "
            f"'replace' or 'ignore', got {errors!r}."
        ) from None


@contextlib.contextmanager
def open_lines(path: FilePath, max_length: int, errors: str) -> Iterator[Lines]:
    """Give the numbered lines of a UTF-8 file, each with its CR, LF or CRLF.

    A line longer than `max_length` comes in pieces that share its number. A bare
    generator would keep the file open for as long as its caller's exception lived.
    """
    check_errors(errors)
    is_strict = errors == "strict"

    def lines(text: IO[str]) -> Generator[tuple[int, str], None, None]:
        number, last = 1, ""
        try:
            while line := text.readline(max_length):
                if is_strict and ("\0" in line or not is_encodable(line)):
                    raise ValueError(
                        f"{path}, line {number}: this is not UTF-8 text, or holds a "
                        f"NUL. {TEXT_REMEDY} To read past a few stray bytes, pass "
                        'errors="replace".'
                    )
                yield number, line
                # The limit on length may cut a CRLF in two.
                number += line[-1] in "\r\n" and (last, line) != ("\r", "\n")
                last = line[-1]
        except DECOMPRESSION_ERRORS as error:
            raise_read_error(path, f"line {number}", error)

    # The decoder reads ahead, so a strict one could not name the line at fault.
    handler = "surrogateescape" if is_strict else errors
    with (
        Path(path).open("rb") as file,
        through_compression(file, path, "rb") as stream,
        io.TextIOWrapper(stream, "utf-8-sig", handler, newline="") as text,
        contextlib.closing(lines(text)) as numbered,
    ):
        yield numbered


def is_encodable(text: str) -> bool:
    """Tell whether a string can be written as UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def raise_read_error(path: FilePath, place: str, cause: Exception) -> NoReturn:
    """Describe a failure to decompress. An error from the system stays as it is."""
    if getattr(cause, "errno", None) is not None:
        raise cause
    raise ValueError(
        f"{path}, {place}: cannot decompress the file ({cause}). It is cut short, "
        f"corrupt, or not really a {Path(path).suffix} file, in which case rename it."
    ) from cause
