"""Objects to the entries of an archive, and back. Both ways they are checked."""

import dataclasses
from collections.abc import Collection

import jax
import numpy as np

from ssljax._base import archive, checks, stored
from ssljax._base.archive import Csr, Entry
from ssljax._base.stored import require
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.model import Model
from ssljax.core.traces import Trace
from ssljax.neural.network import GradientModel
from ssljax.saving import checking, csr, kinds, networks

# Most models have neither, and their files leave them out.
_OPTIONAL = "training_profile", "audit_limits"


def to_entry(applies: list[networks.Function], value: object, name: str) -> Entry | Csr:
    """An `archive.Convert`, once given a list in which to number the networks."""
    if type(value) is SparseMatrix:
        return csr.to_csr(value)
    cls = type(value)
    if cls not in kinds.NAME_OF:
        raise archive.UnknownTypeError(_explain(value, name))
    fields = {field.name: getattr(value, field.name) for field in stored.fields(cls)}
    for real in _reals(cls):
        if np.isscalar(fields[real]):
            fields[real] = np.asarray(fields[real])
    if isinstance(value, Model):
        fields["status"] = np.asarray(value.status).astype(np.int32)
        lanes = fields["status"].shape
        fields["has_lone_label"] = np.full(lanes, value.has_lone_label, bool)
    checking.check_fields(cls, fields)
    checking.check_object(value)
    if not isinstance(value, Model):
        return Entry(kinds.NAME_OF[cls], fields)
    if cls is GradientModel:
        fields = networks.without_code(
            fields, applies, lambda *inner: to_entry(applies, *inner)
        )
    del fields["schema"]
    if not value.training_trace.num_rows:
        del fields["training_trace"]
    fields = {k: v for k, v in fields.items() if k not in _OPTIONAL or v is not None}
    return Entry(kinds.NAME_OF[cls], fields, value.schema)


def from_entry(code: networks.Code, value: object) -> object:
    """For `archive.rewrite`: the object, once all that it holds has been made."""
    if isinstance(value, np.ndarray):
        return _on_device(value)
    if isinstance(value, Csr):
        return csr.from_csr(value)
    if not isinstance(value, Entry):
        return value
    cls = kinds.class_of(value.kind)
    try:
        return _build(cls, value, code)
    except (TypeError, ValueError) as error:
        raise ValueError(f"in its {value.kind} model, {error}") from error


def _build(cls: type, entry: Entry, code: networks.Code) -> object:
    fields = dict(entry.fields)
    if issubclass(cls, Model):
        fields["schema"] = checking.as_schema(entry.schema)
        fields = {"training_trace": Trace(), **dict.fromkeys(_OPTIONAL), **fields}
    if cls is GradientModel:
        fields = networks.with_code(fields, code)
    _check_names(cls, fields)
    checking.check_fields(cls, fields)
    dtype = checks.float_dtype()
    for name in _reals(cls):
        if isinstance(array := fields[name], jax.Array) and array.dtype != dtype:
            fields[name] = jax.device_put(np.asarray(array, dtype))
    built = cls(**fields)
    checking.check_object(built)
    return built


def _check_names(cls: type, found: Collection[str]) -> None:
    def is_needed(field: dataclasses.Field[object]) -> bool:
        # A user's class may have gained fields since, if it gave them defaults.
        has_default = field.default is not field.default_factory
        is_users = cls not in kinds.LIBRARY and field.name not in checking.SHARED_FIELDS
        return not (is_users and has_default)

    declared = stored.fields(cls)
    missing = [f.name for f in declared if f.name not in found and is_needed(f)]
    require(not missing, f"the fields {missing} are missing.")
    unknown = sorted({*found} - {field.name for field in declared})
    require(not unknown, f"the fields {unknown!s:.200} are unknown.")


def _reals(cls: type) -> list[str]:
    """The fields that take the working precision. A user's arrays keep theirs."""
    declared = stored.fields(cls) if cls in kinds.LIBRARY else ()
    return [field.name for field in declared if stored.elements(field) == "reals"]


def _on_device(array: np.ndarray) -> jax.Array:
    """Narrow 64 bits to 32 unless x64 is on. `check_model` reports real overflow."""
    with np.errstate(over="ignore"):
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    require(
        array.dtype.kind not in "iu" or np.array_equal(narrow, array),
        "it holds integers past 32 bits. Turn on JAX's x64 mode.",
    )
    return jax.device_put(narrow)


def _explain(value: object, name: str) -> str:
    found = type(value).__name__
    if name.endswith(".classes"):
        return (
            f"Cannot save {name}: the label {value!r} has type {found}, which a file "
            "cannot give back. Fit with strings or numbers, such as str(label)."
        )
    if dataclasses.is_dataclass(value):
        return (
            f"Cannot save {name}: {found} is not registered. Call "
            f'ssljax.register_model({found}, "yourproject.name") before save and load.'
        )
    return (
        f"Cannot save {name}: it holds a {found}. A field may hold arrays, registered "
        "classes and plain values, alone or in tuples, lists and dicts."
    )
