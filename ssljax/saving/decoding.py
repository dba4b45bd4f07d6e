"""From the JSON form of a model, which may be anything, to a checked model."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.stored import require
from ssljax.core.model import Model
from ssljax.core.rows import Schema
from ssljax.neural.network import GradientModel
from ssljax.saving import csr, kinds, scalars, tracing, validation
from ssljax.saving.archive import Archive
from ssljax.saving.encoding import named_leaves

Functions = Sequence[Callable[..., Any]]


class Decoder:
    """Decodes one file, given the user's functions for each of its networks."""

    def __init__(self, archive: Archive, applies: Functions, inits: Functions) -> None:
        self._archive, self._applies, self._inits = archive, applies, inits

    def value(self, node: Any, depth: int = 0) -> Any:
        """The value of a JSON node."""
        validation.check_depth(depth)
        if type(node) in scalars.NATIVE:
            return node
        if type(node) is list:
            return tuple(self.value(item, depth + 1) for item in node)
        is_tagged = type(node) is dict and len(node) == 1
        match next(iter(node.items())) if is_tagged else None:
            case "record", dict(record):
                return self._record(record, depth + 1)
            case "array", number:
                return _on_device(self._archive.array(number))
            case "bfloat16", number:
                array = self._archive.array(number)
                require(array.dtype == np.float32, "bfloat16 must be held as float32.")
                return jax.device_put(array.astype(jax.dtypes.bfloat16))
            case "csr", {
                "shape": shape,
                "data": data,
                "indices": columns,
                "indptr": rows,
            }:
                return csr.from_csr(
                    shape, *map(self._archive.array, (data, columns, rows))
                )
            case "list", list(items):
                return list(self.value(items, depth))
            case "dict", list(pairs):
                return _parsed(dict, self.value(pairs, depth), "a dict")
            case tag, str(text) if tag in scalars.BY_TAG:
                return _parsed(scalars.BY_TAG[tag].from_text, text, f"a {tag}")
        raise ValueError(
            "it holds a value in no known form. It may need a newer ssljax."
        )

    def _record(self, node: dict[str, Any], depth: int) -> Any:
        cls = _class_of(node.get("kind"))
        kind, own = node["kind"], validation.own_fields(cls)
        is_model = issubclass(cls, Model)
        keys = ["kind", "fields", *(Schema._fields if is_model else ())]
        _check_names(kind, node, keys, keys)
        require(type(node["fields"]) is dict, f"{kind} has no fields.")
        nodes = dict(node["fields"])
        shared = ["status", *validation.INPUT_FIELDS] if is_model else []
        allowed = {*own, *shared}
        if cls is GradientModel:
            allowed.remove("stateful")  # A file says so by holding a state.
        _check_names(kind, nodes, [*_needed(cls), *shared], allowed)

        network = {}
        if cls is GradientModel:
            network = {k: nodes.pop(k) for k in own if k in nodes}
        fields = {name: self.value(value, depth) for name, value in nodes.items()}
        if is_model:
            fields["schema"] = Schema(*(self.value(node[k], depth) for k in keys[2:]))
        try:
            validation.check_fields(cls, fields)
            if network:
                fields |= self._network(network, fields, depth)
            record = cls(**_in_working_type(cls, fields))
            validation.check_record(record)
        except (TypeError, ValueError) as error:
            raise ValueError(f"in its {kind} model, {error}") from error
        return record

    def _network(
        self, nodes: dict[str, Any], fields: dict[str, Any], depth: int
    ) -> dict[str, Any]:
        number, stateful = nodes.pop("apply"), "state" in nodes
        require(type(number) is int and number >= 0, "apply must be a position.")
        network = {
            "apply": _function("apply", self._applies, number),
            "stateful": stateful,
        }
        for position, (name, node) in enumerate(nodes.items()):
            if type(node) is not dict or set(node) != {"leaves"}:
                network[name] = self.value(node, depth)
                continue
            init = _function("init", self._inits, number)
            template = tracing.shapes_from_init(
                init, fields["input_encoder"], fields["schema"]
            )
            template = template[position] if stateful else template
            leaves, lanes = self.value(node["leaves"], depth), fields["status"].ndim
            saved = [(path, np.shape(leaf)[lanes:]) for path, leaf in leaves]
            made = [(path, leaf.shape) for path, leaf in named_leaves(template)]
            require(
                saved == made,
                f"init makes {made!s:.300}, not the saved {saved!s:.300}.",
            )
            arrays = [leaf for _, leaf in leaves]
            network[name] = jax.tree.unflatten(jax.tree.structure(template), arrays)
        return network


def _class_of(name: Any) -> type:
    require(type(name) is str, "it holds a record of no kind.")
    if name in kinds.CLASS_OF:
        return kinds.CLASS_OF[name]
    remedy = "Upgrade ssljax."
    if "." in name:
        remedy = "Register its class under that name with ssljax.register_model."
    raise ValueError(f"it holds a model of the unknown kind {name!r:.80}. {remedy}")


def _needed(cls: type) -> list[str]:
    """A user's class may have gained fields since, if it gave them defaults."""
    if cls is GradientModel:
        return ["params", "apply"]
    return [
        field.name
        for field in stored.fields(cls)
        if field.name in validation.own_fields(cls)
        and (cls in kinds.LIBRARY or field.default is field.default_factory)
    ]


def _check_names(
    kind: str, found: Iterable[str], needed: Iterable[str], allowed: Iterable[str]
) -> None:
    if missing := sorted({*needed} - {*found}):
        raise ValueError(f"its {kind} model lacks {missing}.")
    if unknown := sorted({*found} - {*allowed}):
        raise ValueError(f"its {kind} model has the unknown {unknown!s:.200}.")


def _function(name: str, given: Functions, number: int) -> Any:
    if number >= len(given):
        more = f"a list of at least {number + 1}, one for each different network"
        raise ValueError(
            f"the network needs its code again. Pass {name}= as you passed it to "
            f"Gradient, or module= as to from_module{': ' + more if number else ''}."
        )
    return given[number]


def _parsed(parse: Callable[[Any], Any], value: Any, what: str) -> Any:
    try:
        return parse(value)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ValueError(f"it holds {value!r:.60}, which is not {what}.") from error


def _on_device(array: np.ndarray) -> jax.Array:
    """Narrow 64 bits to 32 unless x64 is on. `check_model` reports real overflow."""
    with np.errstate(over="ignore"):
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    require(
        array.dtype.kind not in "iu" or np.array_equal(narrow, array),
        "it holds integers past 32 bits. Turn on JAX's x64 mode.",
    )
    return jax.device_put(narrow)


def _in_working_type(cls: type, fields: dict[str, Any]) -> dict[str, Any]:
    """The library's models compute in one precision; the user's arrays keep theirs."""
    dtype = checks.float_dtype()
    reals = [f.name for f in stored.fields(cls) if stored.elements(f) == "reals"]
    return fields | {
        name: jax.device_put(np.asarray(value, dtype))
        for name, value in fields.items()
        if name in reals and isinstance(value, jax.Array) and value.dtype != dtype
    }
