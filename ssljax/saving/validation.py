"""The checks that `save` and `load` share, so that every file written can be read."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ssljax._base import stored
from ssljax._base.stored import require
from ssljax.core.array_rows import ArrayRows
from ssljax.core.encoders import Encoder, Form
from ssljax.core.fit import Status, has_failed
from ssljax.core.model import Model
from ssljax.core.rows import Schema
from ssljax.saving import kinds
from ssljax.saving.tracing import check_logits

MAX_DEPTH = 64
INPUT_FIELDS = "input_encoder", "input_form"


def check_depth(depth: int) -> None:
    """Refuse nesting that could exhaust the stack."""
    require(depth <= MAX_DEPTH, f"its values nest more than {MAX_DEPTH} deep.")


def own_fields(cls: type) -> list[str]:
    """The names of a class's stored fields, apart from those that every model has."""
    shared = ["schema", "status", *INPUT_FIELDS] if issubclass(cls, Model) else []
    return [field.name for field in stored.fields(cls) if field.name not in shared]


def check_fields(cls: type, fields: Mapping[str, Any]) -> None:
    """Check what every model has, and the fields that a library class declares."""
    sizes, lanes = {}, None
    if issubclass(cls, Model):
        schema, status = fields["schema"], fields["status"]
        _check_schema(schema)
        is_array = isinstance(status, jax.Array | np.ndarray)
        require(
            is_array
            and status.dtype.kind == "i"
            and status.size
            and np.isin(status, list(Status)).all(),
            "status is not a Status.",
        )
        require(
            isinstance(fields["input_encoder"], Encoder | None),
            "input_encoder is no encoder.",
        )
        require(isinstance(fields["input_form"], Form | None), "input_form is no form.")
        sizes = {"d": sum(schema.columns), "K": len(schema.classes)}
        lanes = status.shape
    if cls in kinds.LIBRARY:
        own = {name: fields[name] for name in own_fields(cls) if name in fields}
        stored.check(cls, own, sizes, lanes)


def check_record(record: Any) -> None:
    """Check what involves several fields, once each is as it was declared."""
    if isinstance(record, Model):
        width = getattr(record.input_form, "width", sum(record.schema.columns))
        if isinstance(rows := record.input_encoder, ArrayRows):
            require(rows.width == width, "its rows hold another number of values.")
        if blocks := record.input_encoder and record.input_encoder.blocks:
            require(blocks[-1].stop == width, "its encoder makes other columns.")
    if type(record) in kinds.LIBRARY and hasattr(record, "check_stored"):
        record.check_stored()


def _check_schema(schema: Schema) -> None:
    columns = schema.columns
    require(
        type(columns) is tuple
        and columns
        and all(type(n) is int and 0 < n < 2**31 for n in columns),
        "columns must be positive integers of 32 bits.",
    )
    classes = schema.classes
    try:
        are_distinct = type(classes) is tuple and len(set(classes)) == len(classes) > 0
    except TypeError:
        are_distinct = False
    require(are_distinct, "classes must be distinct labels.")


def check_model(model: Model) -> None:
    """Check the outermost model, and with it all that it holds."""
    check_logits(model)
    # Only a lane whose fit failed may hold NaN or infinity.
    usable = ~has_failed(np.asarray(model.status))
    for path, leaf in jax.tree.leaves_with_path(model):
        if isinstance(leaf, jax.Array | np.ndarray):
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            require(
                np.isfinite(np.asarray(leaf))[usable].all(),
                f"{name} holds NaN, infinity, or a number too large for {leaf.dtype}. "
                "A model saved in float64 may need JAX's x64 mode.",
            )
