"""Every combination of some settings, as one learner with a leading axis."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax.core.learner import Learner, as_working_type, check_base

L = TypeVar("L", bound=Learner)


def grid(learner: L, settings: Mapping[str, Any]) -> L:
    """Make one lane for each combination of settings, for `sweep` or `jax.vmap`.

    Args:
        learner: Gives every setting that is not varied.
        settings: The values for each real-valued setting. A dotted path, such as
            `"base.alpha"`, reaches into nested learners. The last key varies fastest.

    Returns:
        A learner whose every leaf has one leading axis. `learners[i]` is one lane.

    Raises:
        ValueError: For an unknown path, a value out of range, or a static setting:
            an integer that fixes a shape, a string, or `None`.

    Examples:
        >>> from ssljax import EM, NaiveBayes
        >>> values = {"base.alpha": [0.5, 1], "unlabeled_weight": [0, 1, 2]}
        >>> learners = grid(EM(NaiveBayes()), values)
        >>> len(learners), learners.unlabeled_weight.tolist()
        (6, [0.0, 1.0, 2.0, 0.0, 1.0, 2.0])
    """
    check_base("learner", learner)
    if not isinstance(settings, Mapping) or not settings:
        raise ValueError(
            'settings must map one or more paths to values, as {"alpha": [0.1, 1.0]} '
            f"does; got {settings!r}."
        )
    if all(np.ndim(leaf) for leaf in jax.tree.leaves(learner) or [0]):
        raise ValueError("learner already has lanes. Give one grid all the settings.")
    keyed, structure = jax.tree.flatten_with_path(as_working_type(learner))
    leaves = {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in keyed
    }
    axes = {
        path: _values(learner, leaves, path, values)
        for path, values in settings.items()
    }
    shape = [len(values) for values in axes.values()]
    count = math.prod(shape)
    positions = dict(zip(axes, np.indices(shape).reshape(-1, count), strict=True))
    chosen = (
        jnp.asarray(axes[path][positions[path]])
        if path in axes
        else jnp.broadcast_to(leaf, (count, *np.shape(leaf)))
        for path, leaf in leaves.items()
    )
    return jax.tree.unflatten(structure, chosen)


def _values(learner: Learner, leaves: dict[str, Any], path: str, values: Any) -> Any:
    names = str(path).split(".")
    if path not in leaves:
        try:
            found = learner
            for name in names:
                found = _children(found)[name]
        except KeyError:
            raise ValueError(
                f"{type(learner).__name__} has no setting {path!r}. The paths that "
                f"grid can vary are {list(leaves)}."
            ) from None
        raise ValueError(
            f"{path!r} is {found!r}, which is static: it fixes a shape or a code path. "
            f"Loop over it in Python. grid can vary {list(leaves)}, and a setting that "
            "is None once the learner gives it a number."
        )

    array = checks.floats(f"The values of {path!r}", values)
    lane_shape = np.shape(leaves[path])
    if not array.ndim or not len(array) or array.shape[1:] != lane_shape:
        raise ValueError(
            f"{path!r} needs a list of one or more values, each of shape {lane_shape}; "
            f"got an array of shape {array.shape}."
        )
    if not checks.is_traced(array):
        if np.isnan(array).any():
            raise ValueError(
                f"The values of {path!r} hold None or NaN. None is static: fit that "
                "learner on its own."
            )
        for value in array:
            _rebuilt(learner, names, value)  # Its constructor checks the range.
    return array


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, tuple | list):
        return {str(i): child for i, child in enumerate(node)}
    return vars(node) if dataclasses.is_dataclass(node) else {}


def _rebuilt(node: Any, names: list[str], value: Any) -> Any:
    if not names or not _children(node):
        return value
    changed = {names[0]: _rebuilt(_children(node)[names[0]], names[1:], value)}
    if isinstance(node, tuple | list):
        return tuple((_children(node) | changed).values())
    return dataclasses.replace(node, **changed)
