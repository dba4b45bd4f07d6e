"""The steps on the host around a compiled fit: from the data, and back to the model."""

import dataclasses
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ssljax._base import checks
from ssljax._linalg import arrays, matrix, narrowing
from ssljax._linalg.matrix import Features, Matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.abilities import Declares, abilities_of
from ssljax.core.array_rows import encoded_rows, keeps_shapes
from ssljax.core.encoders import Encoder, Form, FormKind, apply_form
from ssljax.core.fit import Fit
from ssljax.core.model import M
from ssljax.core.placement import loaded, streamed
from ssljax.core.rereading import RawReader
from ssljax.core.rows import Rows
from ssljax.core.source import Source

R = TypeVar("R", bound=Rows)

# An absent row's entries may be this many times the others', if their squares fit.
_ABSENT_RANGE, _LARGEST_ROOT = 1e3, 1e15


class Stageable(Declares, Protocol):
    """A learner, as far as the form of its rows goes."""

    @property
    def preferred_form(self) -> FormKind: ...

    def _reading(self, data: Rows) -> Rows: ...


class Staged(NamedTuple):
    """The data as `learner.train` takes it, and what its model needs for users' rows.

    Attributes:
        data: It has no encoder, so that data of one shape shares one program. Arrays
            keep theirs, which says nothing but their shapes.
        encoder: That of the user's data.
        form: What made `data.x` of the encoded rows, or `None`.
        columns: Those that were kept of `width`, or `None` for all.
    """

    data: Rows
    encoder: Encoder | None
    form: Form | None = None
    columns: np.ndarray | None = None
    width: int = 0

    def finish(self, fit: Fit[M]) -> Fit[M]:
        """The fit of `data`, as one of the user's."""
        model = fit.model
        if self.columns is not None:
            model = model.widened(self.columns, self.width)
        if self.encoder is not None:
            model = model.replace(input_encoder=self.encoder, input_form=self.form)
        return fit if model is fit.model else fit.replace(model=model)

    def features(self, rows: object, name: str) -> Features:
        """Further rows of the user's, in the form of `data.x`, and dense."""
        x = encoded_rows(self.encoder, rows, name)
        if keeps_shapes(self.encoder):
            return x
        x = matrix.side_by_side(matrix.map_views(matrix.to_device, x))
        width = sum(self.data.schema.columns) if self.form is None else self.form.width
        if x.shape[1] != width:
            raise ValueError(
                f"{name} has {x.shape[1]} columns, but the data has {width}. Use the "
                "vocabulary, encoder and views of the training data."
            )
        return matrix.to_dense(x if self.form is None else apply_form(self.form, x))


def stage(learner: Stageable, data: Rows) -> Staged:
    """Give the rows the form that suits the learner."""
    abilities, data = abilities_of(learner), learner._reading(data)
    if isinstance(data.x, Source) and abilities.can_stream:
        data = streamed(data)
        return Staged(data.bare(), data.encoder)
    data = loaded(data, type(learner).__name__)
    if keeps_shapes(data.encoder) and abilities.takes_arrays:
        return Staged(data, data.encoder)
    if isinstance(data.encoder, RawReader):
        raise ValueError(
            f"{type(learner).__name__} needs a matrix, and so cannot hold an encoder "
            "that is fine-tuned. Use FixMatch or its kin, SelfTraining or EM; or give "
            "it another base, on the data's frozen vectors."
        )
    if keeps_shapes(data.encoder) and _holds_network(learner):
        raise ValueError(
            f"{type(learner).__name__} needs a matrix, and cannot hand its network the "
            "rows of Data.from_arrays. Use Data.from_labels on flat rows, and reshape "
            "them in the network."
        )
    data = flattened(data)
    encoder, form, columns = data.encoder, None, None
    data = tame_absent_rows(data.bare())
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
    return Staged(data, encoder, form, columns, width)


def _holds_network(learner: Declares) -> bool:
    if bases := learner.bases():
        return any(map(_holds_network, bases))
    return learner.abilities.takes_arrays


def flattened(data: R) -> R:
    """Data from `from_arrays` as a matrix, whose model still takes such arrays."""
    data = loaded(data)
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
