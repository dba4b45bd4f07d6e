"""The texts or images that rows were made from, for a learner that reads those."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import jax
import numpy as np

from ssljax._base.pytree import pytree, static

Kind = Literal["texts", "images"]


@dataclasses.dataclass(frozen=True, eq=False)
class Originals:
    """They stay on the host, and all selections of the rows share them."""

    kind: Kind
    values: Sequence[object] = dataclasses.field(repr=False)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Originals) or self.kind != other.kind:
            return False
        return self is other or (self.kind == "texts" and self.values == other.values)

    def __hash__(self) -> int:
        return len(self.values)


@pytree
class Raw:
    """Each row's number among the originals, `[n]`, which is selected with the rest."""

    numbers: jax.Array
    originals: Originals = static()

    @classmethod
    def of(cls, kind: Kind, values: Sequence[object]) -> "Raw":
        numbers = jax.device_put(np.arange(len(values), dtype=np.int32))
        return cls(numbers, Originals(kind, values))
