"""From a model to its JSON form and a list of arrays."""

from typing import Any

import jax
import numpy as np

from ssljax._base import stored
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.model import Model
from ssljax.neural.network import GradientModel
from ssljax.saving import archive, csr, kinds, scalars, validation


class UnknownTypeError(TypeError):
    """A value has no form in the file."""


class Encoder:
    """Encodes one model.

    Attributes:
        arrays: The arrays so far; the JSON form holds their positions.
    """

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._functions: list[Any] = []

    def value(self, value: Any, name: str, depth: int = 0) -> Any:
        """The JSON form of `value`, which errors call `name`."""
        validation.check_depth(depth)
        cls = type(value)
        if cls in scalars.NATIVE:
            return value
        if tag := scalars.TAG_OF.get(cls):
            return {tag: scalars.BY_TAG[tag].to_text(value)}
        if isinstance(value, np.generic) and not isinstance(value.item(), np.generic):
            return self.value(value.item(), name, depth)
        if isinstance(value, jax.Array | np.ndarray):
            return self._array(value, name)
        if cls is SparseMatrix:
            parts = {k: self._store(part) for k, part in csr.to_csr(value).items()}
            return {"csr": {"shape": list(map(int, value.shape)), **parts}}
        if cls in (tuple, list):
            items = [self.value(item, name, depth + 1) for item in value]
            return items if cls is tuple else {"list": items}
        if cls is dict:
            return {"dict": self.value(tuple(value.items()), name, depth)}
        if cls in kinds.NAME_OF:
            return {"record": self._record(value, name, depth + 1)}
        raise UnknownTypeError(_explain(value, name))

    def _store(self, array: np.ndarray) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def _array(self, array: Any, name: str) -> Any:
        if (
            array.dtype == jax.dtypes.bfloat16
        ):  # npy lacks it; float32 holds it exactly.
            return {"bfloat16": self._store(np.asarray(array).astype(np.float32))}
        if not isinstance(array.dtype, np.dtype) or not archive.can_store(array.dtype):
            raise TypeError(
                f"Cannot save {name}: files hold no arrays of {array.dtype}."
            )
        return {"array": self._store(np.asarray(array))}

    def _record(self, record: Any, name: str, depth: int) -> Any:
        cls = type(record)
        own = validation.own_fields(cls)
        fields = {field: getattr(record, field) for field in own}
        for declared in filter(stored.elements, stored.fields(cls)):
            if np.isscalar(fields[declared.name]):
                fields[declared.name] = np.asarray(fields[declared.name])
        node, schema = {"kind": kinds.NAME_OF[cls]}, {}
        if isinstance(record, Model):
            fields["status"] = np.asarray(record.status).astype(np.int32)
            fields |= {name: getattr(record, name) for name in validation.INPUT_FIELDS}
            schema = {"schema": record.schema}
            for part, value in record.schema._asdict().items():
                node[part] = self.value(value, f"{name}.{part}", depth)
        network = {}
        if cls is GradientModel:
            network = self._network(record, name, depth)
            fields = {k: v for k, v in fields.items() if k not in own}
        encoded = {
            field: self.value(value, f"{name}.{field}", depth)
            for field, value in fields.items()
        }
        validation.check_fields(cls, fields | schema)
        validation.check_record(record)
        return {**node, "fields": encoded | network}

    def _network(self, model: GradientModel, name: str, depth: int) -> Any:
        if model.apply not in self._functions:
            self._functions.append(model.apply)
        node = {
            "params": self._tree(model.params, f"{name}.params", depth),
            "apply": self._functions.index(model.apply),
        }
        if model.stateful:
            node["state"] = self._tree(model.state, f"{name}.state", depth)
        return node

    def _tree(self, tree: Any, name: str, depth: int) -> Any:
        count = len(self.arrays)
        try:
            return self.value(tree, name, depth)
        except UnknownTypeError:  # Only the network's init can rebuild its containers.
            del self.arrays[count:]
            return {"leaves": self.value(named_leaves(tree), name, depth)}


def named_leaves(tree: Any) -> tuple[tuple[str, Any], ...]:
    """Each leaf of a pytree, after its path."""
    return tuple(
        (jax.tree_util.keystr(path, simple=True, separator="/"), leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    )


def _explain(value: Any, name: str) -> str:
    found = type(value).__name__
    if name.endswith(".classes"):
        return (
            f"Cannot save {name}: the label {value!r} has type {found}, which a file "
            "cannot give back. Fit with strings or numbers, such as str(label)."
        )
    if hasattr(value, "__dataclass_fields__"):
        return (
            f"Cannot save {name}: {found} is not registered. Call "
            f'ssljax.register_model({found}, "yourproject.name") before save and load.'
        )
    return (
        f"Cannot save {name}: it holds a {found}. A field may hold arrays, registered "
        "classes and plain values, alone or in tuples, lists and dicts."
    )
