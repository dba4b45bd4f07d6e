"""Immutable records that JAX transformations see through."""

import dataclasses
import operator
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar, dataclass_transform

import jax
import numpy as np

from ssljax._base import stored

T = TypeVar("T")

# Where a record notes fields that are static, and ones that are not, against the rule.
_SHARED, _MAPPED = "_shared_fields", "_fields_mapped_to_strings"
_registered: weakref.WeakSet[type] = weakref.WeakSet()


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


class _Shared:
    """Arrays in a tree's structure, where they are compared by identity."""

    def __init__(self, tree: object) -> None:
        self.tree = tree
        leaves, structure = jax.tree.flatten(tree)
        self._identity = structure, *map(id, leaves)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shared) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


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
    if cls in _registered:
        return cls
    _registered.add(cls)
    inherits_repr = issubclass(cls, Lanes)
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=not inherits_repr)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]

    def flatten(record: T) -> tuple[list[tuple[Any, Any]], _StaticFields]:
        children, fixed = [], {}
        shared, mapped = (vars(record).get(note, ()) for note in (_SHARED, _MAPPED))
        for field in fields:
            value = getattr(record, field.name)
            is_word = isinstance(value, str) and field.name not in mapped
            if field.metadata.get("static") or is_word:
                fixed[field.name] = value
            elif field.name in shared:
                fixed[field.name] = _Shared(value)
            else:
                children.append((jax.tree_util.GetAttrKey(field.name), value))
        return children, _StaticFields(fixed)

    def unflatten(fixed: _StaticFields, children: Any) -> T:
        # JAX passes placeholders as children, so __init__ and its checks are skipped.
        record = object.__new__(cls)
        names = (field.name for field in fields if field.name not in fixed.values)
        given = dict(zip(names, children, strict=True))
        vars(record).update(given, **fixed.values)
        # Orbax maps leaves to their names, and needs the structure to stay.
        if mapped := [name for name, child in given.items() if isinstance(child, str)]:
            vars(record)[_MAPPED] = mapped
        for name, value in fixed.values.items():
            if isinstance(value, _Shared):
                vars(record)[name] = value.tree
                vars(record)[_SHARED] = (*vars(record).get(_SHARED, ()), name)
        return record

    # Not register_dataclass: with it, JAX 0.10 can mistake two classes that have the
    # same fields for each other and run the wrong compiled method.
    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


@jax.tree_util.register_pytree_node_class
class Packed(Generic[T]):
    """A tree that was flattened once, and so enters a compiled call quickly."""

    def __init__(
        self, leaves: Sequence[object], structure: jax.tree_util.PyTreeDef
    ) -> None:
        self._leaves, self._structure = leaves, structure

    @classmethod
    def of(cls, tree: T) -> "Packed[T]":
        return cls(*jax.tree.flatten(tree))

    @property
    def tree(self) -> T:
        return self._structure.unflatten(self._leaves)

    def tree_flatten(self) -> tuple[Sequence[object], jax.tree_util.PyTreeDef]:
        return self._leaves, self._structure

    @classmethod
    def tree_unflatten(
        cls, structure: jax.tree_util.PyTreeDef, leaves: Sequence[object]
    ) -> Self:
        return cls(leaves, structure)

    def __reduce__(self) -> tuple[object, ...]:
        return Packed.of, (self.tree,)


def sharing(record: T, names: Iterable[str]) -> T:
    """A copy in which these fields, and no others, are no leaves.

    All lanes of a stack then have one copy of them, also under `jax.vmap`.
    """
    changed = object.__new__(type(record))
    vars(changed).update(vars(record), **{_SHARED: tuple(names)})
    return changed


def unshared(tree: T) -> T:
    """With leaves again for all that is shared. Compiled code must get them so."""

    def is_sharing(node: object) -> bool:
        return bool(getattr(node, "__dict__", {}).get(_SHARED))

    def plain(node: T) -> T:
        return unshared(sharing(node, ())) if is_sharing(node) else node

    return jax.tree.map(plain, tree, is_leaf=is_sharing)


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
        changed = dataclasses.replace(self, **changes)  # type: ignore[type-var]
        shared = [name for name in vars(self).get(_SHARED, ()) if name not in changes]
        return sharing(changed, shared) if shared else changed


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
        selected = jax.tree.map(operator.itemgetter(index), self)
        return (
            selected if isinstance(index, slice) or index.ndim else unshared(selected)
        )
