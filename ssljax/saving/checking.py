"""The checks that `save` and `load` share, so that every file written can be read."""

from collections.abc import Iterator, Mapping

import jax
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.archive import Csr
from ssljax._base.stored import require
from ssljax._base.types import Array, PyTree
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.array_rows import ArrayRows, keeps_shapes
from ssljax.core.encoders import Encoder, Form
from ssljax.core.fit import Status, has_failed
from ssljax.core.limits import Limits
from ssljax.core.model import Model
from ssljax.core.profiles import Profile
from ssljax.core.rows import Schema
from ssljax.core.traces import Trace
from ssljax.saving import csr, kinds

SHARED_FIELDS = frozenset(field.name for field in stored.fields(Model))
"""The fields that every model has."""


def as_schema(pair: object) -> Schema:
    """A model's classes and columns, checked."""
    match pair:
        case tuple(classes), tuple(columns):
            are_widths = columns and all(
                type(width) is int and 0 < width < 2**31 for width in columns
            )
            require(are_widths, "columns must be positive integers of 32 bits.")
            require(_are_distinct(classes), "classes must be distinct labels.")
            return Schema(classes, columns)
    raise ValueError("classes and columns must be tuples.")


def check_fields(cls: type, fields: Mapping[str, object]) -> None:
    """Check what every model has, and the fields that a library class declares."""
    sizes, lanes = {}, None
    if issubclass(cls, Model):
        classes, columns = as_schema(fields["schema"])
        sizes = {"d": sum(columns), "K": len(classes)}
        lanes = _lanes_of(fields["status"])
        flags = np.asarray(fields["has_lone_label"])
        require(flags.dtype == bool, "has_lone_label must be an array of booleans.")
        encoder, form = fields["input_encoder"], fields["input_form"]
        require(isinstance(encoder, Encoder | None), "input_encoder is no encoder.")
        require(isinstance(form, Form | None), "input_form is no form.")
        require(isinstance(fields["training_trace"], Trace), "it has a wrong trace.")
        profile, limits = fields["training_profile"], fields["audit_limits"]
        require(isinstance(profile, Profile | None), "it has a wrong profile.")
        require(isinstance(limits, Limits | None), "it has wrong limits.")
        fields = {k: value for k, value in fields.items() if k not in SHARED_FIELDS}
    if cls in kinds.LIBRARY:
        stored.check(cls, fields, sizes, lanes)


def check_object(value: object) -> None:
    """Check what involves several fields, once each is as it was declared."""
    if isinstance(value, Model):
        width = getattr(value.input_form, "width", sum(value.schema.columns))
        if isinstance(encoder := value.input_encoder, ArrayRows):
            require(encoder.width == width, "its rows hold another number of values.")
        count, profile, limits = (
            len(value.classes),
            value.training_profile,
            value.audit_limits,
        )
        require(not limits or len(limits.accept) == count, "its limits do not fit.")
        fits = not profile or (len(profile.factor), len(profile.shares)) == (
            width,
            count,
        )
        require(fits, "its profile is of other rows.")
        if encoder is not None and encoder.blocks:
            require(
                encoder.blocks[-1].stop == width, "its encoder makes other columns."
            )
    if type(value) in kinds.LIBRARY and hasattr(value, "check_stored"):
        value.check_stored()


def check_model(model: Model) -> None:
    """Check the outermost model, and with it all that it holds."""
    _check_logits(model)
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


def _are_distinct(classes: tuple[object, ...]) -> bool:
    try:
        return len(set(classes)) == len(classes) > 0
    except TypeError:
        return False


def _lanes_of(status: object) -> tuple[int, ...]:
    if isinstance(status, jax.Array | np.ndarray) and status.dtype.kind == "i":
        are_known = status.size and np.isin(status, list(Status)).all()
        require(are_known, "status is not a Status.")
        return status.shape
    raise ValueError("status must be an array of integers.")


def _check_logits(model: Model) -> None:
    """Trace it on shapes alone: it must map rows to one logit for each class."""
    lanes, form = np.shape(model.status), model.input_form

    def one_lane(leaf: Array) -> jax.ShapeDtypeStruct:
        is_numeric = isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float)
        require(is_numeric, f"it holds a {type(leaf).__name__} among its arrays.")
        shape = np.shape(leaf)
        require(shape[: len(lanes)] == lanes, f"every array must lead with {lanes}.")
        return jax.ShapeDtypeStruct(shape[len(lanes) :], jax.numpy.result_type(leaf))

    def score(model: Model, x: PyTree) -> jax.Array:
        if model.input_form is not None:
            x = model.input_form(x)
            require(x.shape[1:] == model.schema.columns, "its form gives other columns")
        return model.logits(x)

    lane, wanted = jax.tree.map(one_lane, model), (2, len(model.classes))
    widths = model.schema.columns if form is None else (form.width,)
    failures = []
    for x in _trial_rows(model.input_encoder, widths):
        try:
            shape = jax.eval_shape(score, lane, x).shape
            require(shape == wanted, f"2 rows give logits of shape {shape}")
            return
        except Exception as error:  # The user's code may raise anything.
            failures.append(error)
    if failures:
        raise ValueError(
            f"its arrays do not fit its code, which must map {sum(widths)} "
            f"columns to {wanted[1]} logits: {failures[0]!s:.300}"
        ) from failures[0]


def _trial_rows(encoder: Encoder | None, widths: tuple[int, ...]) -> Iterator[PyTree]:
    """Two rows in each way that a model may take them; a network may take only one."""
    if keeps_shapes(encoder):
        if (rows := encoder.blank(2)) is not None:
            yield rows
        return
    for make in _dense_rows, _sparse_rows:
        views = tuple(map(make, widths))
        yield views if views[1:] else views[0]


def _dense_rows(width: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((2, width), checks.float_dtype())


def _sparse_rows(width: int) -> SparseMatrix:
    empty = Csr((2, width), np.zeros(0), np.zeros(0, int), np.zeros(3, int))
    return csr.from_csr(empty)
