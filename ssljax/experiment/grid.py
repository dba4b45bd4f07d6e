"""Every combination of some settings, as one learner with a leading axis."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeGuard, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks, frames
from ssljax._base.pytree import sharing, unshared
from ssljax._base.settings import Proportions, Settings
from ssljax._base.types import Array, ArrayLike, PyTree
from ssljax.core.fitting import as_working_type
from ssljax.core.learner import Learner, check_base

L = TypeVar("L", bound=Learner)
_Values = ArrayLike | Sequence[Proportions]


def grid(learner: L, settings: Mapping[str, _Values]) -> L:
    """Stack a learner for each combination of settings, for `sweep` or `jax.vmap`.

    Args:
        learner: Gives every setting that is not varied.
        settings: The values for each real-valued setting. A dotted path, such as
            `"base.alpha"`, reaches into nested learners. The last key varies fastest.
            The learner's own value does not matter, and may be `None`.

    Returns:
        A learner whose every leaf has one leading axis. `learners[i]` selects one.
        Arrays that do not vary, such as a network's first weights, are no leaves of
        it: all its learners share one copy.

    Raises:
        ValueError: For an unknown path, a value out of range, or a static setting:
            an integer that fixes a shape, or a choice such as a string or `None`.

    Examples:
        >>> from ssljax import EM, NaiveBayes
        >>> values = {"base.alpha": [0.5, 1], "unlabeled_weight": [0, 1, 2]}
        >>> learners = grid(EM(NaiveBayes()), values)
        >>> len(learners), learners.unlabeled_weight.tolist()
        (6, [0.0, 1.0, 2.0, 0.0, 1.0, 2.0])
    """
    check_base("learner", learner)
    learner = unshared(learner)
    if not isinstance(settings, Mapping) or not settings:
        raise ValueError(
            'settings must map one or more paths to values, as {"alpha": [0.1, 1.0]} '
            f"does; got {settings!r}."
        )
    if all(np.ndim(leaf) for leaf in jax.tree.leaves(learner) or [0]):
        raise ValueError("learner is already a grid. Give one grid all the settings.")
    shapes = {path: np.shape(leaf) for path, leaf in _leaves(learner).items()}
    unset = dict(_unset(learner))
    axes = []  # For each setting, the values of each of its leaves.
    for path, values in settings.items():
        if path.endswith("class_proportions") and _are_named(values):
            lanes = [_rebuilt(learner, path.split("."), value) for value in values]
            learner, stack = lanes[0], _leaves(jax.tree.map(_stack, *lanes))
            axes.append({p: a for p, a in stack.items() if p.startswith(f"{path}.")})
            continue
        axes.append({path: _values(learner, shapes, unset, path, values)})
        if path in unset:  # With a number, it becomes a leaf.
            learner = _rebuilt(learner, path.split("."), axes[-1][path][0])
    shape = [len(next(iter(axis.values()))) for axis in axes]
    count = math.prod(shape)
    varied = {
        path: values[positions]
        for axis, positions in zip(
            axes, np.indices(shape).reshape(-1, count), strict=True
        )
        for path, values in axis.items()
    }
    learner = _with_shared_arrays(as_working_type(learner), varied)
    chosen = (
        jnp.asarray(varied[path])
        if path in varied
        else jnp.broadcast_to(leaf, (count, *np.shape(leaf)))
        for path, leaf in _leaves(learner).items()
    )
    return jax.tree.unflatten(jax.tree.structure(learner), chosen)


def _with_shared_arrays(
    node: PyTree, varied: Collection[str], prefix: str = ""
) -> PyTree:
    """Share each field that holds arrays, but no setting and nothing that varies."""
    if type(node) is tuple and any(isinstance(item, Settings) for item in node):
        items = _children(node).items()
        return tuple(_with_shared_arrays(v, varied, f"{prefix}{i}.") for i, v in items)
    if not isinstance(node, Settings) or not dataclasses.is_dataclass(node):
        return node

    def is_fixed(field: dataclasses.Field[object]) -> bool:
        parts = jax.tree.leaves(
            getattr(node, field.name), lambda part: isinstance(part, Settings)
        )
        return (
            not (field.metadata.get("require") or field.metadata.get("static"))
            and not any(
                f"{path}.".startswith(f"{prefix}{field.name}.") for path in varied
            )
            and not any(isinstance(part, Settings) for part in parts)
            and not checks.is_traced(parts)
            and any(map(np.ndim, parts))
        )

    changed = sharing(node, [f.name for f in dataclasses.fields(node) if is_fixed(f)])
    for name, child in _children(node).items():
        vars(changed)[name] = _with_shared_arrays(child, varied, f"{prefix}{name}.")
    return changed


def varied_settings(learners: Learner) -> dict[str, list[PyTree]]:
    """Each learner's value of each setting in which a stack's learners differ."""
    leaves = {path: np.asarray(leaf) for path, leaf in _leaves(learners).items()}

    def as_typed(values: np.ndarray) -> list[PyTree]:  # 0.1, not 0.10000000149.
        return (
            values.astype(str).astype(float) if values.dtype.kind == "f" else values
        ).tolist()

    return {path: as_typed(a) for path, a in leaves.items() if (a != a[0]).any()}


def _are_named(values: _Values) -> TypeGuard[Sequence[Proportions]]:
    first = values[0] if isinstance(values, list | tuple) and values else None
    return isinstance(first, Mapping) or frames.has_named_index(first)


def _stack(*leaves: Array) -> Array:
    return checks.namespace(*leaves).stack(leaves)


def _leaves(learner: Learner) -> dict[str, Array]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(as_working_type(learner))
    }


def _unset(node: object, prefix: str = "") -> Iterator[tuple[str, int]]:
    """The path and rank of each real-valued setting that holds no number, as `None`."""
    if isinstance(node, Settings):
        for name, rank in node.unset_reals():
            yield prefix + name, rank
    for name, child in _children(node).items():
        yield from _unset(child, f"{prefix}{name}.")


def _values(
    learner: Learner,
    shapes: dict[str, tuple[int, ...]],
    unset: dict[str, int],
    path: str,
    values: _Values,
) -> Array:
    names, paths = str(path).split("."), [*shapes, *unset]
    if path not in paths:
        # A network's first weights are leaves too, and may number hundreds.
        paths = [p for p in paths if "start" not in p.split(".")[:-1]]
        try:
            found: object = learner
            for name in names:
                found = _children(found)[name]
        except KeyError:
            raise ValueError(
                f"{type(learner).__name__} has no setting {path!r}. The paths that "
                f"grid can vary are {paths}."
            ) from None
        raise ValueError(
            f"{path!r} is {found!r}, which is static: it fixes a shape or a code path. "
            f"Loop over it in Python. grid can vary {paths}."
        )

    for value in jax.tree.leaves(values, is_leaf=callable):
        if isinstance(value, str) or callable(value):
            raise TypeError(
                f"The values of {path!r} hold {value!r}, but grid varies only numbers. "
                "Loop over strings and schedules in Python."
            )
    array = checks.floats(f"The values of {path!r}", values)
    lane = array.shape[1:]
    fits = len(lane) == unset[path] if path in unset else lane == shapes[path]
    if not array.ndim or not len(array) or not fits:
        each = f"of rank {unset[path]}" if path in unset else f"of shape {shapes[path]}"
        raise ValueError(
            f"{path!r} needs a list of one or more values, each {each}; got an array "
            f"of shape {array.shape}."
        )
    if not checks.is_traced(array):
        if np.isnan(np.asarray(array)).any():
            raise ValueError(
                f"The values of {path!r} hold None or NaN. None is static: fit that "
                "learner on its own."
            )
        for value in array:
            _rebuilt(learner, names, value)  # Its constructor checks the range.
    return array


def _children(node: object) -> dict[str, object]:
    if isinstance(node, tuple | list):
        return {str(i): child for i, child in enumerate(node)}
    if not dataclasses.is_dataclass(node) or isinstance(node, type):
        return {}
    # Not `vars`: the records within a Flax module have slots.
    return {f.name: getattr(node, f.name, None) for f in dataclasses.fields(node)}


def _rebuilt(node: PyTree, names: list[str], value: object) -> PyTree:
    if not names or not _children(node):
        return value
    changed = {names[0]: _rebuilt(_children(node)[names[0]], names[1:], value)}
    if isinstance(node, tuple | list):
        return tuple((_children(node) | changed).values())
    return dataclasses.replace(node, **changed)
