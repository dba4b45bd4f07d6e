"""The steps on the host around a compiled fit: from the data, and back to the model."""

import dataclasses
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from ssljax._base import checks
from ssljax._linalg import arrays, matrix, narrowing
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.abilities import Declares, abilities_of
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.encoders import FormKind, apply_form
from ssljax.core.fit import Fit
from ssljax.core.model import M
from ssljax.core.rows import Rows

R = TypeVar("R", bound=Rows)

# An absent row's entries may be this many times the others', if their squares fit.
_ABSENT_RANGE, _LARGEST_ROOT = 1e3, 1e15


class Stageable(Declares, Protocol):
    """A learner, as far as the form of its rows goes."""

    @property
    def preferred_form(self) -> FormKind: ...


def stage(learner: Stageable, data: Rows) -> tuple[Rows, Callable[[Fit[M]], Fit[M]]]:
    """The data as `learner.train` takes it, and what finishes the fit for the user.

    The staged data has no encoder, so that data of one shape shares one program. Arrays
    keep theirs, which says nothing but their shapes.
    """
    abilities = abilities_of(learner)
    if keeps_shapes(data.encoder) and abilities.takes_arrays:
        rows = data.encoder
        return data, lambda fit: fit.replace(
            model=fit.model.replace(input_encoder=rows)
        )
    if keeps_shapes(data.encoder) and _holds_network(learner):
        raise ValueError(
            f"{type(learner).__name__} needs a matrix, and cannot hand its network the "
            "rows of Data.from_arrays. Use Data.from_labels on flat rows, and reshape "
            "them in the network."
        )
    data = flattened(data)
    encoder, form, columns = data.encoder, None, None
    data = tame_absent_rows(dataclasses.replace(data, encoder=None))
    with data.on_mesh():
        if encoder is not None:
            form = encoder.form(learner.preferred_form, data)
        if form is not None:
            data = dataclasses.replace(data, x=apply_form(form, data.x))
    width = data.schema.columns[0]
    if abilities.may_narrow and data.layout is None and form is None:
        columns = narrowing.columns_in_use(data.x)
    if columns is not None:
        data = dataclasses.replace(data, x=narrowing.narrow(data.x, columns))

    def finish(fit: Fit[M]) -> Fit[M]:
        model = fit.model if columns is None else fit.model.widened(columns, width)
        if encoder is not None:
            model = model.replace(input_encoder=encoder, input_form=form)
        return fit if model is fit.model else fit.replace(model=model)

    return data, finish


def _holds_network(learner: Declares) -> bool:
    if bases := learner.bases():
        return any(map(_holds_network, bases))
    return learner.abilities.takes_arrays


def flattened(data: R) -> R:
    """Data from `from_arrays` as a matrix, whose model still takes such arrays."""
    if not keeps_shapes(data.encoder):
        return data
    encoder = dataclasses.replace(data.encoder, is_flattened=True)
    with data.on_mesh():
        x = checks.on_device(arrays.flatten(data.x))
    return dataclasses.replace(data, x=x, encoder=encoder)


def tame_absent_rows(data: R) -> R:
    """Clip any huge value in a row of weight 0, since 0 times an overflow is NaN."""
    is_on_host = data.layout is None and not checks.is_traced((data.x, data.weight))
    if not is_on_host or np.ndim(data.weight) != 1:
        return data
    present = np.asarray(data.weight) > 0
    if present.all() or not present.any():
        return data

    def tame(view: Matrix) -> Matrix:
        sizes = abs(np.asarray(matrix.stored_values(view))).max(1)
        rows = np.asarray(view.by_row.owners) if isinstance(view, SparseMatrix) else ...
        largest = float(sizes[present[rows]].max(initial=1))
        limit = max(largest, min(_ABSENT_RANGE * largest, _LARGEST_ROOT))
        if not limit < sizes.max() < np.inf:
            return view
        return matrix.map_entries(lambda v, _, __: v.clip(-limit, limit), view)

    return dataclasses.replace(data, x=matrix.map_views(tame, data.x))
