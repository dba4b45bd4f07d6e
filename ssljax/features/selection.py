"""A few of the columns."""

import jax

from ssljax._base import stored
from ssljax._base.pytree import pytree, static
from ssljax._linalg import narrowing
from ssljax._linalg.matrix import Matrix
from ssljax.core.encoders import Form


@pytree
class Selection(Form):
    """Keeps `columns`, which ascend, of the `num_columns` that it is given."""

    stored_as = "selection"

    columns: jax.Array = stored.integers("kept", below="num_columns", ascending=True)
    num_columns: stored.Size = static()

    @property
    def width(self) -> int:
        return self.num_columns

    def __call__(self, x: Matrix) -> Matrix:
        return narrowing.narrow(x, self.columns)
