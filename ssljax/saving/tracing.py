"""Checks on models that run the user's code, made by tracing it on shapes alone."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.stored import require
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.model import Model
from ssljax.core.rows import Schema
from ssljax.saving.csr import from_csr


def check_logits(model: Model) -> None:
    """Require that the model maps rows of its columns to one logit for each class."""
    lanes = np.shape(model.status)

    def one_lane(leaf: Any) -> jax.ShapeDtypeStruct:
        shape = np.shape(leaf)
        require(shape[: len(lanes)] == lanes, f"every array must lead with {lanes}.")
        return jax.ShapeDtypeStruct(shape[len(lanes) :], jax.numpy.result_type(leaf))

    lane, wanted = jax.tree.map(one_lane, model), (2, len(model.classes))
    widths = (
        (model.input_form.width,)
        if model.input_form is not None
        else model.schema.columns
    )

    def score(model: Model, x: Any) -> jax.Array:
        if model.input_form is not None:
            x = model.input_form(x)
            require(x.shape[1:] == model.schema.columns, "its form gives other columns")
        return model.logits(x)

    failures = []
    if keeps_shapes(encoder := model.input_encoder):
        if (rows := encoder.blank(2)) is None:
            return
        trials = [rows]
    else:  # A network may take only dense rows, or only sparse ones.
        views = [tuple(map(rows, widths)) for rows in (_dense_rows, _sparse_rows)]
        trials = [x if x[1:] else x[0] for x in views]
    for x in trials:
        try:
            logits = jax.eval_shape(score, lane, x)
            require(
                logits.shape == wanted, f"2 rows give logits of shape {logits.shape}"
            )
            return
        except Exception as error:  # The user's code may raise anything.
            failures.append(error)
    raise ValueError(
        f"its arrays do not fit its code, which must map {sum(widths)} "
        f"columns to {wanted[1]} logits: {failures[0]!s:.300}"
    ) from failures[0]


def shapes_from_init(
    init: Callable[[Any, Any], Any], encoder: Any, schema: Schema
) -> Any:
    """The pytree that a network's `init` returns, with shapes for its leaves."""
    row = jax.ShapeDtypeStruct((1, sum(schema.columns)), checks.float_dtype())
    if keeps_shapes(encoder):
        row = encoder.blank(1)
        require(row, "its rows are in a class that init cannot be given. Use a dict.")
    return jax.eval_shape(lambda row: init(jax.random.key(0), row), row)


def _dense_rows(columns: int) -> Any:
    return jax.ShapeDtypeStruct((2, columns), checks.float_dtype())


def _sparse_rows(columns: int) -> Any:
    return from_csr((2, columns), np.zeros(0), np.zeros(0, int), np.zeros(3, int))
