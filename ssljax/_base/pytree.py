"""Immutable records that JAX transformations see through."""

import dataclasses
import operator
from collections.abc import Hashable, Iterator
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import numpy as np

from ssljax._base import stored

T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declare a hashable field that fixes a shape or a code path."""
    return dataclasses.field(default=default, metadata={"static": True})


def per_row(ndim: int) -> Any:
    """Declare an array of `ndim` axes in one fit, with an entry per training row."""
    return dataclasses.field(metadata={"row_axis": -ndim})


def _with_types(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_with_types, value))
    kind: Any = type(value)
    return kind, value


class _StaticFields:
    """Compares by type too: `(0, 1) == (False, True)` must not share a program."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self._identity = _with_types(tuple(values.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _StaticFields) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return repr(self.values)


@dataclass_transform(
    frozen_default=True,
    eq_default=False,
    field_specifiers=(
        static,
        per_row,
        stored.reals,
        stored.integers,
        stored.booleans,
        dataclasses.field,
    ),
)
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a JAX pytree.

    Fields declared with `static`, and fields that hold a string, are part of the
    tree's structure. All others are its children.

    Examples:
        >>> @pytree
        ... class Line:
        ...     slope: float
        ...     size: int = static(default=3)
        >>> jax.tree.map(lambda leaf: 2 * leaf, Line(1.5))
        Line(slope=3.0, size=3)
    """
    inherits_repr = issubclass(cls, Lanes)
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=not inherits_repr)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]

    def flatten(record: T) -> tuple[list[tuple[Any, Any]], _StaticFields]:
        children, fixed = [], {}
        for field in fields:
            value = getattr(record, field.name)
            if field.metadata.get("static") or isinstance(value, str):
                fixed[field.name] = value
            else:
                children.append((jax.tree_util.GetAttrKey(field.name), value))
        return children, _StaticFields(fixed)

    def unflatten(fixed: _StaticFields, children: Any) -> T:
        # JAX passes placeholders as children, so __init__ and its checks are skipped.
        record = object.__new__(cls)
        names = (field.name for field in fields if field.name not in fixed.values)
        vars(record).update(zip(names, children, strict=True), **fixed.values)
        return record

    # Not register_dataclass: with it, JAX 0.10 can mistake two classes that have the
    # same fields for each other and run the wrong compiled method.
    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def classes_in(tree: jax.tree_util.PyTreeDef) -> frozenset[type]:
    """The class of each node in a tree's structure."""
    node = tree.node_data()
    own = frozenset([node[0]] if node else [])
    return own.union(*map(classes_in, tree.children()))


def is_declared_with(cls: type, declaration: str, method: str) -> bool:
    """Whether no subclass has replaced a method since a declaration spoke of it."""
    names = {declaration, method}
    return declaration in next(vars(c) for c in cls.__mro__ if names & vars(c).keys())


def static_values(tree: Any) -> Iterator[Any]:
    """Each `pytree` class in a tree by name, and the values of its static fields."""
    pending: list[Any] = [jax.tree.structure(tree)]
    while pending:
        node = pending.pop()
        kind, fixed = node.node_data() or (None, None)
        if kind is not None and isinstance(fixed, _StaticFields):
            yield from (kind.__name__, *fixed.values.values())
        pending += node.children()


class Record:
    """Base of the `pytree` classes that can be copied with changes."""

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the named fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


class Lanes(Record):
    """A record whose leaves may share a leading axis, as after `grid` or `vmap`.

    Internally, each entry of that axis is called a lane.
    """

    def __len__(self) -> int:
        sizes = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(self)}
        if len(sizes) != 1 or sizes == {()}:
            raise TypeError(
                f"This {type(self).__name__} has no leading axis to index. "
                "ssljax.grid makes learners that have one."
            )
        return sizes.pop()[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Self:
        """Select one entry of the leading axis, or several with a slice or an array."""
        size = len(self)
        if not isinstance(index, slice | jax.core.Tracer):
            index = np.arange(size)[index]  # JAX would clamp an index out of range.
        return jax.tree.map(operator.itemgetter(index), self)
