"""The word2vec text and binary formats, and GloVe's text without a header."""

import array
import contextlib
import itertools
import re
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ssljax._base import streams
from ssljax._base.files import write_atomically
from ssljax._base.types import FilePath

MAX_DIM = 1 << 16
MAX_WORD_BYTES = 1 << 16
_FEW_REPEATS = 10  # Published files have a few, from words that were cut short.
_MAX_LINE = MAX_WORD_BYTES + 32 * MAX_DIM
_HEADER = re.compile(rb"\s*(\d{1,30})\s+(\d{1,30})\s*")
_SPACED_NUMBER = re.compile(rb"\s[-+]?(\.?\d|(nan|inf)\b)", re.IGNORECASE)
_SEPARATOR = re.compile(r"[\s\0]", re.ASCII)
_NOT_ASCII_TEXT = re.compile(rb"[\0\x80-\xff]")
_FLOAT32 = np.dtype("<f4")


class _Entry(NamedTuple):
    place: str  # "line 3" or "byte 812", for messages
    word: bytes
    values: bytes  # little-endian float32


def read_vectors(
    path: FilePath, *, binary: bool, header: bool | None, limit: int | None, errors: str
) -> tuple[list[str], np.ndarray]:
    """Read distinct words and their vectors, keeping the first of any repeats.

    Memory grows with the entries that are really there, whatever a header claims.
    """
    _check_header_option(binary, header)
    streams.check_errors(errors)
    words: dict[str, int] = {}  # Where the vector of each starts.
    values, repeats = bytearray(), []
    entries = _binary_entries(path) if binary else _text_entries(path, header)
    with contextlib.closing(entries):
        for entry in itertools.islice(entries, limit):
            try:
                word = entry.word.decode(errors=errors)
            except UnicodeDecodeError:
                cause = "expected a UTF-8 word" if binary else "this is not UTF-8"
                raise ValueError(
                    f"{path}, {entry.place}: {cause}, got {entry.word[:60]!r}. If a "
                    'word was cut inside a character, pass errors="replace". Otherwise '
                    "the file is damaged, or in another encoding."
                ) from None
            if not np.isfinite(np.frombuffer(entry.values, _FLOAT32)).all():
                raise ValueError(
                    f"{path}, {entry.place}: the vector of {word!r:.60} holds "
                    "NaN, infinity or a number too large for float32."
                )
            if word not in words:
                words[word] = len(values)
                values += entry.values
            elif not values.startswith(entry.values, words[word]):
                repeats.append(f"{word!r:.60} at {entry.place}")
    if not words:
        raise ValueError(f"{path}, line 1: the file holds no vectors.")
    if len(repeats) > max(_FEW_REPEATS, len(words) / 100):
        raise ValueError(
            f"{path}: {len(repeats)} entries give an earlier word another vector, the "
            f"first being {repeats[0]}. If files were joined, their vectors do not "
            "match: load each on its own, or pass max_words= to stop at the second."
        )
    if repeats:
        warnings.warn(
            f"{path}: {len(repeats)} entries repeat an earlier word, the first being "
            f"{repeats[0]}. Each word keeps its first vector.",
            stacklevel=3,
        )
    return list(words), np.frombuffer(values, _FLOAT32).reshape(len(words), -1)


def write_vectors(
    path: FilePath,
    words: Sequence[str],
    vectors: np.ndarray,
    *,
    binary: bool,
    header: bool,
) -> None:
    """Write words and their vectors as float32, all or nothing."""
    _check_header_option(binary, header)
    with np.errstate(over="ignore"):
        vectors = vectors.astype(_FLOAT32, copy=False)
    _check_writable(words, vectors)
    # Nine significant digits give every float32 back exactly. The sign "#" keeps
    # the decimal point, so that no row can be taken for a header.
    row_format = " ".join(["%#.9g"] * vectors.shape[1])
    with (
        write_atomically(path) as file,
        streams.through_compression(file, path, "wb") as stream,
    ):
        if header:
            stream.write(b"%d %d\n" % vectors.shape)
        for word, row in zip(words, vectors, strict=True):
            values = (
                row.tobytes() if binary else (row_format % (*row.tolist(),)).encode()
            )
            stream.write(b"%b %b\n" % (word.encode(), values))


def _check_header_option(binary: bool, header: bool | None) -> None:
    if binary and header is False:
        raise ValueError(
            "header=False needs binary=False: a binary file always has a header."
        )


def _check_writable(words: Sequence[str], vectors: np.ndarray) -> None:
    """Refuse anything that would not be read back the same."""
    if vectors.shape[1] > MAX_DIM:
        raise ValueError(
            f"vectors have {vectors.shape[1]} dimensions; files hold at most {MAX_DIM}."
        )
    for word, finite in zip(words, np.isfinite(vectors).all(axis=1), strict=True):
        if not finite:
            raise ValueError(f"The vector of {word!r:.60} is not finite in float32.")
        if (
            _SEPARATOR.search(word)
            or word.startswith("\ufeff")
            or not streams.is_encodable(word)
            or not 0 < len(word.encode()) <= MAX_WORD_BYTES
        ):
            raise ValueError(
                f"The word {word!r:.60} cannot be saved in word2vec format, where a "
                f"word is 1 to {MAX_WORD_BYTES} bytes of UTF-8 with no whitespace, NUL "
                "or byte-order mark. Rename it, as in 'ice_cream' for 'ice cream'."
            )


def _parse_header(
    path: FilePath, place: str, line: bytes, *, bytes_per_value: int, hint: str
) -> tuple[int, int]:
    """Return the number of words and of dimensions, if the file can hold them."""
    match = _HEADER.fullmatch(line)
    if not match:
        raise ValueError(
            f"{path}, {place}: expected a header giving the number of words and of "
            f"dimensions, got {line[:40]!r}.{hint}"
        )
    count, dim = map(int, match.groups())
    if not 0 < dim <= MAX_DIM:
        raise ValueError(
            f"{path}, {place}: the header gives {dim} dimensions, which is not between "
            f"1 and {MAX_DIM}.{hint}"
        )
    # The size of a pipe, or of a file once decompressed, is not known in advance.
    if Path(path).is_file() and not streams.is_compressed(path):
        size = Path(path).stat().st_size
        if count * (1 + dim * bytes_per_value) > size:
            raise ValueError(
                f"{path}, {place}: the header promises {count} words of {dim} "
                f"dimensions, more than the file's {size} bytes can hold. The file "
                f"is cut short or the header is wrong.{hint}"
            )
    return count, dim


def _text_entries(path: FilePath, header: bool | None) -> Generator[_Entry, None, None]:
    # Bytes are kept as they are, for `read_vectors` to decode each word.
    with streams.open_lines(path, _MAX_LINE, "surrogateescape") as lines:
        yield from _parse_text(path, _filled_lines(path, lines), header)


def _parse_text(
    path: FilePath, lines: Iterator[tuple[int, bytes]], header: bool | None
) -> Iterator[_Entry]:
    hint = " If the file has no header, pass header=False."
    first = next(lines, None)
    if first is None:
        return
    number, line = first
    if not (_HEADER.fullmatch(line) if header is None else header):
        dim = _count_values(line)
        if not 0 < dim <= MAX_DIM:
            raise ValueError(
                f"{path}, line {number}: expected a header, or a word and 1 to "
                f"{MAX_DIM} numbers with spaces between, got {_show(line)}."
                + _not_text_hint(line)
            )
        yield from _parse_rows(path, itertools.chain([first], lines), dim)
        return
    count, dim = _parse_header(
        path, f"line {number}", line, bytes_per_value=2, hint=hint
    )
    found, place = 0, f"line {number}"
    for entry in _parse_rows(path, lines, dim):
        found, place = found + 1, entry.place
        if found > count:
            raise ValueError(
                f"{path}, {place}: the file goes on after the {count} words that its "
                f"header promises. Correct the header.{hint}"
            )
        yield entry
    if found < count:
        raise ValueError(
            f"{path}, {place}: the file ends after {found} of the {count} words that "
            "its header promises. It is cut short or the header is wrong."
        )


def _filled_lines(path: FilePath, lines: streams.Lines) -> Iterator[tuple[int, bytes]]:
    """Yield lines as bytes, which split at ASCII whitespace alone, as words need."""
    line, ends_in_cr, joined = b"", False, 0
    for number, text in lines:
        piece = text.encode(errors="surrogateescape")
        line += piece
        if len(line) >= _MAX_LINE:
            raise ValueError(
                f"{path}, line {number - joined}: the line is too long for a word "
                f"vector ({_MAX_LINE} bytes or more).{_not_text_hint(line)}"
            )
        # A CR before the first number is part of the word, unless CR ends the lines.
        if text[-1] == "\r" and not ends_in_cr and not _SPACED_NUMBER.search(piece):
            joined += 1
            continue
        if line := line.rstrip():
            yield number - joined, line
        line, ends_in_cr = b"", text[-1] == "\r"
    if line := line.rstrip():
        yield number - joined + 1, line


def _count_values(line: bytes) -> int:
    word, *fields = line.split(b" ")
    if fields and all(map(_is_number, fields)) and not _SPACED_NUMBER.search(word):
        return len(fields)
    return len(line.split()) - 1


def _parse_rows(
    path: FilePath, lines: Iterable[tuple[int, bytes]], dim: int
) -> Iterator[_Entry]:
    for number, line in lines:
        # In the plain layout the word is whatever precedes the first space.
        word, *fields = line.split(b" ")
        if len(fields) != dim or not all(fields):
            # Counting from the right lets a word hold spaces, as some of GloVe's do.
            word, *fields = line.lstrip().rsplit(None, dim)
            if len(fields) != dim or _SPACED_NUMBER.search(word):
                raise ValueError(
                    f"{path}, line {number}: expected a word and {dim} numbers, got "
                    f"{len(line.split())} fields: {_show(line)}.{_not_text_hint(line)}"
                )
        try:
            values = array.array("f", map(float, fields))
        except ValueError:
            field = next(itertools.filterfalse(_is_number, fields))
            raise ValueError(
                f"{path}, line {number}: {_show(field)} is not a number. Expected a "
                f"word and {dim} numbers such as -0.25.{_not_text_hint(field)}"
            ) from None
        yield _Entry(f"line {number}", word, np.asarray(values, _FLOAT32).tobytes())


def _show(text: bytes) -> str:
    return f"{text.decode(errors='replace')!r:.60}"


def _not_text_hint(text: bytes) -> str:
    hint = f" Is it binary? Pass binary=True. Is it text? {streams.TEXT_REMEDY}"
    return hint if _NOT_ASCII_TEXT.search(text) else ""


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _binary_entries(path: FilePath) -> Generator[_Entry, None, None]:
    hint = " If the file is text, pass binary=False."
    with (
        Path(path).open("rb") as file,
        streams.through_compression(file, path, "rb") as stream,
    ):
        offset = 0
        try:
            line = stream.readline(100)
            count, dim = _parse_header(
                path, "byte 0", line, bytes_per_value=4, hint=hint
            )
            offset, is_text = len(line), True
            for found in range(count):
                head = _read_through_space(stream)
                values = stream.read(4 * dim)
                # Some writers end each vector with a newline, and some do not.
                word = head.lstrip(b"\n")[:-1]
                if len(values) < 4 * dim:
                    raise ValueError(
                        f"{path}, byte {offset}: the file ends after {found} of the "
                        f"{count} words that its header promises.{hint}"
                    )
                if not head.endswith(b" "):
                    raise ValueError(
                        f"{path}, byte {offset}: expected a word and a space, "
                        f"got {head[:40]!r}. The file is damaged.{hint}"
                    )
                is_text = is_text and not values.translate(None, b"0123456789.e+- \r\n")
                # A few bytes of float32 may be digits by chance.
                if is_text and ((found + 1) * dim >= 2 or count == 1):
                    raise ValueError(
                        f"{path}, byte {offset}: the vectors are in digits.{hint}"
                    )
                yield _Entry(f"byte {offset}", word, values)
                offset += len(head) + len(values)
            if stream.read(100).strip():
                raise ValueError(
                    f"{path}, byte {offset}: the file goes on after the {count} words "
                    f"that its header promises.{hint}"
                )
        except streams.DECOMPRESSION_ERRORS as error:
            streams.raise_read_error(path, f"byte {offset}", error)


def _read_through_space(stream: IO[bytes]) -> bytes:
    """Read up to and including the next space, or as much as a word may take."""
    head = b""
    while not head.endswith(b" ") and len(head) < MAX_WORD_BYTES + 2:
        byte = stream.read(1)
        if not byte:
            break
        head += byte
    return head
