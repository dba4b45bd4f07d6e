"""The checks that `save` and `load` share, so that every file written can be read."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ssljax.core.array_rows import ArrayRows
from ssljax.core.encoders import Encoder, Form
from ssljax.core.fit import Status, has_failed
from ssljax.core.model import Model
from ssljax.core.rows import Schema
from ssljax.saving.fields import Array, Sizes, each, integer, require
from ssljax.saving.kinds import Kind
from ssljax.saving.tracing import check_logits

MAX_DEPTH = 64
INPUT_FIELDS = "input_encoder", "input_form"


def check_depth(depth: int) -> None:
    """Refuse nesting that could exhaust the stack."""
    require(depth <= MAX_DEPTH, f"its values nest more than {MAX_DEPTH} deep.")


def check_fields(kind: Kind, fields: Mapping[str, Any]) -> None:
    """Check each field by its rule, and a model's schema and status."""
    sizes = Sizes((), {})
    if issubclass(kind.cls, Model):
        schema, status = fields["schema"], fields["status"]
        _check_schema(schema)
        axes = {"d": sum(schema.columns), "K": len(schema.classes)}
        sizes = Sizes(getattr(status, "shape", ()), axes)
        Array(holds="integers")("status", status, sizes)
        require(np.isin(status, list(Status)).all(), "status is not a Status.")
    for name, rule in kind.rules.items():
        if name in fields:
            rule(name, fields[name], sizes)


def check_record(kind: Kind, record: Any) -> None:
    """Check what involves several fields, once each has passed its rule."""
    if isinstance(record, Model):
        require(
            isinstance(record.input_encoder, Encoder | None),
            "input_encoder is no encoder.",
        )
        require(isinstance(record.input_form, Form | None), "input_form is no form.")
        if record.input_form is not None:
            check_logits(record, through_form=True)
        if isinstance(rows := record.input_encoder, ArrayRows):
            width = getattr(record.input_form, "width", sum(record.schema.columns))
            require(rows.width == width, "its rows hold another number of values.")
        if blocks := record.input_encoder and record.input_encoder.blocks:
            width = getattr(record.input_form, "width", sum(record.schema.columns))
            require(blocks[-1].stop == width, "its encoder makes other columns.")
    kind.check(record)


def _check_schema(schema: Schema) -> None:
    each(integer(1))("columns", schema.columns, Sizes((), {}))
    classes = schema.classes
    try:
        are_distinct = type(classes) is tuple and len(set(classes)) == len(classes) > 0
    except TypeError:
        are_distinct = False
    require(are_distinct, "classes must be distinct labels.")


def check_finite(model: Model) -> None:
    """Only a lane whose fit failed may hold NaN or infinity."""
    usable = ~has_failed(np.asarray(model.status))
    for path, leaf in jax.tree.leaves_with_path(model):
        if isinstance(leaf, jax.Array | np.ndarray):
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            require(
                np.isfinite(np.asarray(leaf))[usable].all(),
                f"{name} holds NaN, infinity, or a number too large for {leaf.dtype}. "
                "A model saved in float64 may need JAX's x64 mode.",
            )
