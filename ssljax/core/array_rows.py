"""The encoder of `Data.from_arrays`, which holds later rows to the same shapes."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Annotated, TypeGuard

import jax
import numpy as np

from ssljax._base import stored
from ssljax._base.types import Array, PyTree
from ssljax._linalg import arrays, matrix
from ssljax._linalg.matrix import Features
from ssljax.core.encoders import Encoder

_DTYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bool", "bfloat16", "float16", "float32", "float64"),
)


@dataclasses.dataclass(frozen=True)
class ArrayRows(Encoder):
    """The form of one row of a pytree of arrays.

    Attributes:
        paths: Where each array sits: the keys and positions that lead to it. An
            attribute of a named tuple or of a class starts with a dot.
        shapes: The shape of one row of each.
        dtypes: The name of each one's type.
        is_flattened: Whether the rows become a matrix, for a learner that needs one.
    """

    stored_as = "array_rows"

    paths: stored.Some[tuple[object, ...]]
    shapes: tuple[tuple[stored.Size, ...], ...]
    dtypes: tuple[Annotated[str, stored.one_of(*_DTYPES)], ...]
    is_flattened: bool = False

    @classmethod
    def of(cls, x: PyTree) -> "ArrayRows":
        """The form of rows that `arrays.read` returned."""
        paths, leaves = zip(*jax.tree.leaves_with_path(x), strict=True)
        return cls(
            tuple(map(plain_path, paths)),
            tuple(leaf.shape[1:] for leaf in leaves),
            tuple(leaf.dtype.name for leaf in leaves),
        )

    @property
    def width(self) -> int:
        """How many numbers a row has."""
        return sum(map(math.prod, self.shapes))

    def encode(self, rows: PyTree, name: str = "x") -> PyTree:
        if self.is_flattened and getattr(rows, "shape", ())[1:] == (self.width,):
            return rows
        if self.paths == ((),) and type(rows) is list:
            rows = np.asarray(rows)
        rows = arrays.read(rows, name)
        given = ArrayRows.of(rows)
        is_rounded = any(
            arrays.is_real(leaf) and np.dtype(dtype).kind in "biu"
            for leaf, dtype in zip(jax.tree.leaves(rows), self.dtypes, strict=False)
        )
        if (given.paths, given.shapes) != (self.paths, self.shapes) or is_rounded:
            raise ValueError(
                f"{name} holds {given}, but the training data held {self}. Prepare the "
                "rows in the same way; a single row needs a first axis of length 1."
            )
        if self.is_flattened:
            return arrays.flatten(rows)
        types = jax.tree.unflatten(jax.tree.structure(rows), self.dtypes)
        return jax.tree.map(lambda leaf, to: _cast(leaf, to, name), rows, types)

    def blank(self, count: int) -> PyTree:
        """The shapes of so many rows; `None` if they sit in a class of the user's."""
        if any(str(key).startswith(".") for path in self.paths for key in path):
            return None
        shapes = [(count, *shape) for shape in self.shapes]
        types = map(jax.dtypes.canonicalize_dtype, self.dtypes)
        leaves = map(jax.ShapeDtypeStruct, shapes, types)
        return _nested(dict(zip(self.paths, leaves, strict=True)))

    def __str__(self) -> str:
        paths = ("/".join(map(str, path)) for path in self.paths)
        shapes = (", ".join(map(str, ("n", *shape))) for shape in self.shapes)
        parts = map("{} {}[{}]".format, paths, self.dtypes, shapes)
        return ", ".join(map(str.strip, parts))

    def check_stored(self) -> None:
        stored.require(
            len(self.paths) == len(self.shapes) == len(self.dtypes),
            "each array needs a path, a shape and a type.",
        )


def keeps_shapes(encoder: Encoder | None) -> TypeGuard[ArrayRows]:
    """Whether the rows that go with an encoder are a pytree of arrays, not a matrix."""
    return isinstance(encoder, ArrayRows) and not encoder.is_flattened


def encoded_rows(encoder: Encoder | None, rows: object, name: str = "x") -> Features:
    """The user's rows, encoded and checked. What was on the host stays there."""
    x = rows if encoder is None else encoder.encode(rows, name)
    return x if keeps_shapes(encoder) else matrix.read(x, name)


def plain_path(path: jax.tree_util.KeyPath) -> tuple[object, ...]:
    """As in `ArrayRows.paths`."""
    return tuple(map(_plain_key, path))


def _plain_key(key: object) -> Hashable:
    if isinstance(key, jax.tree_util.DictKey):
        return key.key
    if isinstance(key, jax.tree_util.SequenceKey):
        return key.idx
    return f".{jax.tree_util.keystr((key,), simple=True)}"


def _cast(leaf: Array, name_of_type: str, name: str) -> Array:
    dtype = jax.dtypes.canonicalize_dtype(name_of_type)
    if leaf.dtype == dtype:
        return leaf
    cast = leaf.astype(dtype)
    is_checked = isinstance(leaf, np.ndarray) and not arrays.is_real(cast)
    if is_checked and not np.array_equal(cast, leaf):
        raise ValueError(
            f"{name} holds values outside {dtype}, the type of the training data."
        )
    return cast


def _nested(leaves: dict[tuple[object, ...], jax.ShapeDtypeStruct]) -> PyTree:
    if () in leaves:
        return leaves[()]
    children = {
        key: _nested({path[1:]: v for path, v in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    is_sequence = list(children) == list(range(len(children)))
    return tuple(children.values()) if is_sequence else children
