"""A model that adds up the logits of others."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.checks import Requirement
from ssljax._base.numerics import times_log
from ssljax._base.pytree import pytree
from ssljax._base.types import Array
from ssljax._linalg.matrix import Features
from ssljax.core.encoders import Form
from ssljax.core.model import Model
from ssljax.core.rows import Schema


class Term(NamedTuple):
    """One entry of each of `SumModel`'s fields for its members."""

    model: Model
    forms: tuple[Form, ...] = ()
    factor: Array | float = 1.0


@pytree
class SumModel(Model):
    """A weighted sum of the logits of several models.

    Attributes:
        members: The models.
        forms: For each, what turns `x` into its rows, in turn.
        factors: What multiplies each one's logits, `[members, K]`. None is negative.
        offsets: What is added to the sum, `[K]`.
    """

    stored_as = "sum"

    members: stored.Some[Model]
    forms: tuple[tuple[Form, ...], ...]
    factors: jax.Array = stored.reals("members K")
    offsets: jax.Array = stored.reals("K")

    may_pad = True

    @classmethod
    def of(cls, terms: Sequence[Term], offsets: Array, schema: Schema) -> "SumModel":
        members, forms, factors = zip(*terms, strict=True)
        xp = checks.namespace(offsets, *factors)
        each = xp.stack([xp.broadcast_to(f, np.shape(offsets)) for f in factors])
        own = checks.on_device(offsets)
        return cls(members, forms, checks.on_device(each), own, schema=schema)

    def logits(self, x: Features) -> jax.Array:
        each = jnp.stack([member.logits(rows) for member, rows in self._inputs(x)])
        return times_log(self.factors[:, None], each).sum(0) + self.offsets

    def requirements(self, x: Features) -> Iterable[Requirement]:
        for member, rows in self._inputs(x):
            yield from member.requirements(rows)

    def check_stored(self) -> None:
        stored.require(
            len(self.forms) == len(self.members), "forms needs one for each member."
        )

    def _inputs(self, x: Features) -> Iterable[tuple[Model, Features]]:
        for member, forms in zip(self.members, self.forms, strict=True):
            yield member, functools.reduce(lambda rows, form: form(rows), forms, x)
