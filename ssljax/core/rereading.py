"""Data for a learner or a model that reads the texts or images themselves."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax.core.encoders import Encoder
from ssljax.core.raw import Kind
from ssljax.core.rows import Rows

R = TypeVar("R", bound=Rows)


class RawReader(Encoder):
    """An encoder that a learner brings along, in place of the data's."""

    kind: ClassVar[Kind]

    @abc.abstractmethod
    def array(self, originals: Sequence[object]) -> np.ndarray:
        """`x` of these texts or images."""


def originals_of(data: Rows, kind: Kind) -> Sequence[object]:
    """Those of the rows; if the rows are traced, all that they may be."""
    if data.raw is None or data.raw.originals.kind != kind:
        raise ValueError(
            f"This encoder reads {kind}, and the data holds none. Build it with "
            f"Data.from_{kind}, in one process."
        )
    values = data.raw.originals.values
    if checks.is_traced(data.raw):
        return values
    return [values[number] for number in np.asarray(data.raw.numbers)]


def read_by(encoder: Encoder | None, data: R) -> R:
    """The data as a model with this encoder sees it. Most take it as it is."""
    if not isinstance(encoder, RawReader) or encoder == data.encoder:
        return data
    return as_read(encoder, encoder.array(originals_of(data, encoder.kind)), data)


def as_read(encoder: RawReader, x: np.ndarray, data: R) -> R:
    """`read_by`, given what the encoder makes of `originals_of` the data."""
    assert data.raw is not None
    if checks.is_traced(data.raw):
        placed = jnp.asarray(x)[data.raw.numbers]
    elif data.layout is not None:
        placed = data.layout.place(x[: data.num_rows])
    else:
        placed = jax.device_put(x)
    return dataclasses.replace(data, x=placed, encoder=encoder, raw=None)
