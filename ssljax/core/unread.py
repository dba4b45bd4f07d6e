"""`fit.targets` of a source that the fit did not read whole."""

import functools
from typing import cast

import jax
import numpy as np

from ssljax._base.types import PyTree
from ssljax.core.fit import has_failed
from ssljax.core.model import Model
from ssljax.core.rows import Rows

_QUICK_BYTES = 2**26


def targets_of(model: Model, data: Rows) -> jax.Array:
    """Those of a small array are computed at once, and any others when first used."""
    targets = UnreadTargets(model, data)
    if data.x.is_sliced and len(data.x) * data.x.row_bytes <= _QUICK_BYTES:
        return jax.device_put(np.asarray(targets))
    return cast(jax.Array, targets)


class UnreadTargets(np.lib.mixins.NDArrayOperatorsMixin):
    """Acts as the `[n, K]` array, which the model computes when it is first used."""

    def __init__(self, model: Model, data: Rows) -> None:
        self._model, self._data = model, data
        self.shape = data.targets.shape

    @functools.cached_property
    def _values(self) -> np.ndarray:
        given = np.asarray(self._data.targets)
        if has_failed(int(self._model.status)):
            return given
        predicted = self._model.predict_proba(self._data.x)
        return np.where(given.any(1, keepdims=True), given, predicted)

    def __array__(
        self, dtype: np.dtype | None = None, copy: bool | None = None
    ) -> np.ndarray:
        return np.array(self._values, dtype, copy=copy)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: PyTree, **options: PyTree
    ) -> PyTree:
        arrays = (a._values if isinstance(a, UnreadTargets) else a for a in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __jax_array__(self) -> jax.Array:
        return jax.device_put(self._values)

    def __getattr__(self, name: str) -> PyTree:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self._values, name)

    def __getitem__(self, index: PyTree) -> np.ndarray:
        return self._values[index]

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[object, ...]:
        return np.array, (self._values,)  # Without the source.

    def __repr__(self) -> str:
        return repr(self._values)
