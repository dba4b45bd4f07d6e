"""The fields of a network, less the user's code, which `load` is given again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ssljax._base import archive, checks
from ssljax._base.archive import Leaves
from ssljax._base.stored import require
from ssljax._base.types import PyTree
from ssljax.core.array_rows import keeps_shapes
from ssljax.neural import modules
from ssljax.pretrained.classifier import Classifier

Function = Callable[..., object]


class Code(NamedTuple):
    """The `apply` and the `init` of each different network, in a model's order."""

    applies: Sequence[Function]
    inits: Sequence[Function]

    @classmethod
    def of(cls, apply: object, init: object, module: object) -> "Code":
        """From the arguments of `load`."""
        if module is None:
            return cls(_functions("apply", apply), _functions("init", init))
        if apply is not None or init is not None:
            raise TypeError("module takes the place of apply and init. Pass only it.")
        parts = list(map(modules.adapt, module if type(module) is list else [module]))
        # Modules without an init keep their arrays in dicts, so none is asked for.
        return cls([p.apply for p in parts], [p.init or p.apply for p in parts])


def without_code(
    fields: dict[str, Any], applies: list[Function], convert: archive.Convert
) -> dict[str, object]:
    """What a file holds of a `GradientModel`. Its `apply` is a place in `applies`."""
    fields = dict(fields)
    if not isinstance(fields["apply"], Classifier):  # That is a record, and no code.
        if fields["apply"] not in applies:
            applies.append(fields["apply"])
        fields["apply"] = applies.index(fields["apply"])
    if not fields.pop("stateful"):  # A file says so by holding a state.
        del fields["state"]
    for name in "params", "state":
        if name in fields and not archive.can_write(fields[name], convert):
            fields[name] = Leaves(_named_leaves(fields[name]))
    return fields


def with_code(fields: dict[str, Any], code: Code) -> dict[str, object]:
    """Undo `without_code`. Only the network's `init` can rebuild its own containers."""
    number, stateful = fields.get("apply", -1), "state" in fields
    if isinstance(number, Classifier):
        return fields | {"stateful": stateful}
    require(type(number) is int and number >= 0, "apply must be a position.")
    apply = _chosen("apply", code.applies, number)
    fields = {"state": None} | fields | {"apply": apply, "stateful": stateful}
    for position, name in enumerate(["params", "state"]):
        if isinstance(leaves := fields.get(name), Leaves):
            init = _chosen("init", code.inits, number)
            with archive.refusing("init does not suit the saved network"):
                start = _shapes_from(init, fields)
                like = start[position] if stateful else start
            fields[name] = _rebuilt(leaves, like, np.ndim(fields.get("status", 0)))
    return fields


def _named_leaves(tree: PyTree) -> tuple[tuple[str, Any], ...]:
    return tuple(
        (jax.tree_util.keystr(path, simple=True, separator="/"), leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    )


def _shapes_from(init: Function, fields: dict[str, Any]) -> PyTree:
    """The pytree that `init` returns, with shapes for its leaves."""
    row = jax.ShapeDtypeStruct((1, sum(fields["schema"].columns)), checks.float_dtype())
    if keeps_shapes(encoder := fields.get("input_encoder")):
        row = encoder.blank(1)
        require(row, "its rows are in a class that init cannot be given. Use a dict.")
    return jax.eval_shape(lambda row: init(jax.random.key(0), row), row)


def _rebuilt(leaves: Leaves, like: PyTree, num_lane_axes: int) -> PyTree:
    saved = [
        (path, getattr(leaf, "shape", ())[num_lane_axes:])
        for path, leaf in leaves.pairs
    ]
    made = [(path, leaf.shape) for path, leaf in _named_leaves(like)]
    require(saved == made, f"init makes {made!s:.300}, not the saved {saved!s:.300}.")
    arrays = [leaf for _, leaf in leaves.pairs]
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def _functions(name: str, given: object) -> Sequence[Function]:
    if given is None:
        return []
    items = given if isinstance(given, Sequence) else [given]
    functions = [item for item in items if callable(item)]
    if len(functions) < len(items):
        raise TypeError(f"{name} must be a function or a list of them, got {given!r}.")
    return functions


def _chosen(name: str, given: Sequence[Function], number: int) -> Function:
    if number >= len(given):
        more = f"a list of at least {number + 1}, one for each different network"
        raise ValueError(
            f"the network needs its code again. Pass {name}= as you passed it to "
            f"Gradient, or module= as to from_module{': ' + more if number else ''}."
        )
    return given[number]
