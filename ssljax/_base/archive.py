"""The one file format, of models and of checkpoints. docs/saving.md describes it.

An archive is an npz file with one JSON member. It holds one value: a scalar, an array,
a `Csr`, an `Entry` or `Leaves`, or tuples, lists and dicts of them. What is read may be
anything of that form, but is no code, and takes memory in proportion to the file.
"""

import contextlib
import dataclasses
import datetime
import decimal
import json
import math
import os
import tokenize
import uuid
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import jax
import numpy as np

from ssljax._base import rounding

VERSION = 3
"""The format that is written. `saving/migrations.py` says how to change it."""

DOCUMENT = "ssljax.json"

_MOST_DEPTH = 64
_DTYPES = frozenset(
    ["b1", "f2", "f4", "f8", "c8", "c16", *(k + n for k in "iu" for n in "1248")]
)
# What zipfile, json, NumPy's header parser and migrations raise for malformed content.
_MALFORMED = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
)


@dataclasses.dataclass(frozen=True)
class Entry:
    """An object as a file holds it.

    Attributes:
        kind: The name of its class in files.
        fields: Its values.
        schema: For a classifier, its classes and its columns.
    """

    kind: str
    fields: dict[str, object]
    schema: tuple[object, object] | None = None


@dataclasses.dataclass(frozen=True)
class Csr:
    """A sparse matrix in SciPy's terms. A sweep's axes lead in `data`."""

    shape: tuple[int, ...]
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


@dataclasses.dataclass(frozen=True)
class Leaves:
    """A pytree without its containers: pairs of a path and a leaf."""

    pairs: tuple[tuple[str, object], ...]


class UnknownTypeError(TypeError):
    """A value has no form in an archive."""


Convert = Callable[[object, str], Entry | Csr]
"""Gives a value of another type a form, or raises. It gets the name for its errors."""


class _Scalar(NamedTuple):
    """How a type of label that JSON lacks is written as text."""

    cls: type
    to_text: Callable[[Any], str]
    from_text: Callable[[str], object]


_MICROSECOND = datetime.timedelta(microseconds=1)
_NATIVE = frozenset([type(None), bool, int, str])
_SCALARS = {
    "float": _Scalar(float, repr, float),
    "bytes": _Scalar(bytes, bytes.hex, bytes.fromhex),
    "decimal": _Scalar(decimal.Decimal, str, decimal.Decimal),
    "uuid": _Scalar(uuid.UUID, str, uuid.UUID),
    "date": _Scalar(datetime.date, str, datetime.date.fromisoformat),
    "time": _Scalar(datetime.time, str, datetime.time.fromisoformat),
    "datetime": _Scalar(datetime.datetime, str, datetime.datetime.fromisoformat),
    "timedelta": _Scalar(
        datetime.timedelta,
        lambda span: str(span // _MICROSECOND),
        lambda text: int(text) * _MICROSECOND,
    ),
}
_TAG_OF = {scalar.cls: tag for tag, scalar in _SCALARS.items()}


def write(file: IO[bytes], value: object, convert: Convert | None = None) -> None:
    """Write a value. Equal values give equal bytes."""
    writer = _Writer(convert)
    document = {"version": VERSION, "model": writer.node(value, "model", 0)}
    # Escaped, two lone surrogates in a row would come back as one character.
    text = json.dumps(document, ensure_ascii=False).encode("utf-8", "surrogatepass")
    with zipfile.ZipFile(file, "w") as zipped:
        # A bare ZipInfo has a fixed date.
        zipped.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for number, array in enumerate(writer.arrays):
            info = zipfile.ZipInfo(f"{number}.npy")
            with zipped.open(info, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def can_write(value: object, convert: Convert) -> bool:
    """Whether `write` knows the types of all that a value holds."""
    try:
        _Writer(convert).node(value, "model", 0)
    except UnknownTypeError:
        return False
    return True


def holds_dtype(dtype: np.dtype) -> bool:
    """Whether a member may have this type of element, in either byte order."""
    return (
        isinstance(dtype, np.dtype)
        and f"{dtype.kind}{dtype.itemsize}" in _DTYPES
        and dtype.type.__module__ == "numpy"
    )


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a zip file from which no more bytes can be read than it has."""
    size = file.seek(0, os.SEEK_END)
    with refusing("it is cut short, or was not written by ssljax.save"):
        zipped = zipfile.ZipFile(file)
    members = zipped.infolist()
    if any(info.compress_type != zipfile.ZIP_STORED for info in members):
        raise ValueError(
            "its members are compressed, so it was not written by ssljax.save. Use the "
            "file as it was saved."
        )
    claimed = sum(max(info.file_size, info.compress_size) for info in members)
    if claimed > size or not all(0 <= info.header_offset < size for info in members):
        raise ValueError(f"it is damaged: its members do not fit in {size:,} bytes.")
    return zipped


def read(zipped: zipfile.ZipFile) -> tuple[object, int]:
    """The value and the format of what `open_zip` opened, or else a `ValueError`."""
    if DOCUMENT not in zipped.namelist():
        raise ValueError(f"it was not written by ssljax.save: it has no {DOCUMENT}.")
    with refusing(f"{DOCUMENT} is damaged"):
        document = json.loads(zipped.read(DOCUMENT))
    match document:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(
                f"it has format {version}, and this ssljax reads up to format "
                f"{VERSION}. Upgrade ssljax."
            )
        case {"version": int(version), "model": node} if version >= 1:
            return _Reader(zipped).value(node, 0), version
    raise ValueError(f"{DOCUMENT} lacks a valid version or a model.")


def rewrite(value: object, change: Callable[[object], object]) -> object:
    """Apply `change` to each array, `Csr` and `Entry` in a value, the inner first."""

    def each(item: Any) -> Any:
        return item if type(item) in _NATIVE else rewrite(item, change)

    match value:
        case tuple() | list():
            return type(value)(map(each, value))
        case dict():
            return {key: each(item) for key, item in value.items()}
        case Leaves(pairs):
            return Leaves(each(pairs))
        case Entry(kind, fields, schema):
            return change(Entry(kind, each(fields), schema))
        case np.ndarray() | Csr():
            return change(value)
    return value


@contextlib.contextmanager
def refusing(cause: str) -> Iterator[None]:
    """Turn what malformed content may raise in the block into a `ValueError`."""
    try:
        yield
    except _MALFORMED as error:
        raise ValueError(f"{cause} ({error!s:.200}).") from error


class _Writer:
    """Makes the JSON form of values, in which an array is its place in `arrays`."""

    def __init__(self, convert: Convert | None) -> None:
        self.arrays: list[np.ndarray] = []
        self._convert = convert

    def node(self, value: object, name: str, depth: int) -> object:
        _check_depth(depth)
        if type(value) in _NATIVE:
            return value
        if tag := _TAG_OF.get(type(value)):
            return {tag: _SCALARS[tag].to_text(value)}
        # A subclass of a container would not come back as it was.
        match value:
            case np.generic() if not isinstance(value.item(), np.generic):
                return self.node(value.item(), name, depth)
            case jax.Array() | np.ndarray():
                return self._array(value, name)
            case tuple() if type(value) is tuple:
                return [self.node(item, name, depth + 1) for item in value]
            case list() if type(value) is list:
                return {"list": self.node(tuple(value), name, depth)}
            case dict() if type(value) is dict:
                return {"dict": self.node(tuple(value.items()), name, depth)}
            case Leaves(pairs):
                return {"leaves": self.node(pairs, name, depth)}
            case Csr(shape, data, indices, indptr):
                arrays = {"data": data, "indices": indices, "indptr": indptr}
                numbers = {part: self._add(array) for part, array in arrays.items()}
                return {"csr": {"shape": list(map(int, shape)), **numbers}}
            case Entry():
                return {"record": self._entry(value, name, depth + 1)}
        if self._convert is None:
            raise UnknownTypeError(f"Cannot save {name}: it holds a {type(value)}.")
        return self.node(self._convert(value, name), name, depth)

    def _entry(self, entry: Entry, name: str, depth: int) -> object:
        def nodes(values: dict[str, object]) -> dict[str, object]:
            return {k: self.node(v, f"{name}.{k}", depth) for k, v in values.items()}

        schema = dict(zip(("classes", "columns"), entry.schema or (), strict=False))
        return {"kind": entry.kind, **nodes(schema), "fields": nodes(entry.fields)}

    def _array(self, array: jax.Array | np.ndarray, name: str) -> object:
        if array.dtype == jax.dtypes.bfloat16:  # npy lacks it; float32 is exact.
            return {"bfloat16": self._add(np.asarray(array).astype(np.float32))}
        if not holds_dtype(array.dtype):
            raise TypeError(
                f"Cannot save {name}: files hold no arrays of {array.dtype}."
            )
        if parts := rounding.split(np.asarray(array)):
            return {"rounded": [*map(self._add, parts), array.dtype.name]}
        return {"array": self._add(np.asarray(array))}

    def _add(self, array: np.ndarray) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1


class _Reader:
    """Undoes `_Writer`. An array is read once, so that none multiplies in memory."""

    def __init__(self, zipped: zipfile.ZipFile) -> None:
        self._zipped = zipped
        self._unread = {info.filename: info for info in zipped.infolist()}

    def value(self, node: object, depth: int) -> object:
        _check_depth(depth)
        if type(node) in _NATIVE:
            return node
        if isinstance(node, list):
            return tuple([self.value(item, depth + 1) for item in node])
        is_tagged = isinstance(node, dict) and len(node) == 1
        match node if is_tagged else None:
            case {"array": number}:
                return self._array(number)
            case {"bfloat16": number}:
                if (array := self._array(number)).dtype == np.float32:
                    return array.astype(jax.dtypes.bfloat16)
            case {
                "rounded": [first, second, "float16" | "float32" | "float64" as name]
            }:
                whole, exponents = self._array(first), self._array(second)
                are_whole = whole.dtype.kind == "i" and exponents.dtype == np.int8
                if are_whole and whole.ndim == 2 and exponents.shape == (len(whole), 1):
                    return rounding.joined(whole, exponents, np.dtype(name))
            case {"list": list(items)}:
                return [self.value(item, depth + 1) for item in items]
            case {"dict": list(items)}:
                return dict(self._pairs(items, depth))
            case {"leaves": list(items)}:
                return Leaves(self._pairs(items, depth))
            case {"csr": {"shape": list(shape), **parts}}:
                numbers = map(parts.get, ("data", "indices", "indptr"))
                return Csr(tuple(shape), *map(self._array, numbers))
            case {"record": {"kind": str(kind), "fields": dict(nodes), **rest}}:
                if not rest or rest.keys() == {"classes", "columns"}:
                    return self._entry(kind, nodes, rest, depth + 1)
            case dict(tagged) if tagged.keys() <= _SCALARS.keys():
                ((tag, text),) = tagged.items()
                if isinstance(text, str):
                    with refusing(f"it holds {text!r:.60}, which is not a {tag}"):
                        return _SCALARS[tag].from_text(text)
        raise ValueError(
            "it holds a value in no known form. It may need a newer ssljax."
        )

    def _entry(
        self,
        kind: str,
        nodes: dict[str, object],
        schema: dict[object, object],
        depth: int,
    ) -> Entry:
        fields = {name: self.value(node, depth) for name, node in nodes.items()}
        if not schema:
            return Entry(kind, fields)
        classes, columns = (
            self.value(schema[k], depth) for k in ("classes", "columns")
        )
        return Entry(kind, fields, (classes, columns))

    def _pairs(self, nodes: list[object], depth: int) -> tuple[tuple[Any, object], ...]:
        pairs: Any = self.value(nodes, depth)
        with refusing("it holds no pairs of a key and a value where they belong"):
            return tuple(dict(pairs).items())

    def _array(self, number: object) -> np.ndarray:
        info = self._unread.pop(f"{number}.npy", None) if type(number) is int else None
        if info is None:
            raise ValueError(f"array {number!r:.40} is missing, or is used twice.")
        with refusing(f"{info.filename} is damaged"):
            with self._zipped.open(info) as member:
                _check_header(member, info.file_size)
            with self._zipped.open(info) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def _check_depth(depth: int) -> None:
    """Refuse nesting that could exhaust the stack."""
    if depth > _MOST_DEPTH:
        raise ValueError(f"its values nest more than {_MOST_DEPTH} deep.")


def _check_header(member: IO[bytes], size: int) -> None:
    """NumPy would allocate whatever the header claims."""
    if np.lib.format.read_magic(member) != (1, 0):
        raise ValueError("it is not in version 1.0 of the npy format")
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    if not holds_dtype(dtype):
        raise ValueError(f"it holds {dtype}, not numbers")
    held = size - member.tell()
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != held:
        raise ValueError(f"it claims shape {shape}, but holds {held:,} bytes")
