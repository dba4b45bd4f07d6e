"""Names for the types that recur."""

import os
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
"""An array on a device or on the host."""

ArrayLike: TypeAlias = jax.typing.ArrayLike | np.typing.ArrayLike
"""What users pass for an array: also nested lists, series and frames of numbers."""

Flag: TypeAlias = bool | np.bool_ | Array
"""A boolean scalar, concrete or traced."""

Count: TypeAlias = int | np.integer | jax.Array
"""An integer scalar, concrete or traced."""

Label: TypeAlias = Hashable
"""The user's name for a class, usually a string or a number."""

Classes: TypeAlias = tuple[Label, ...]
"""Distinct labels, sorted."""

Marks: TypeAlias = Label | list[Label] | set[Label]
"""A value that means "no label", or several."""

Column: TypeAlias = Iterable[object]
"""One value for each row: a list, an array, or a series of any frame library."""

FilePath: TypeAlias = str | os.PathLike[str]

PyTree: TypeAlias = Any
"""Any nest of arrays, such as a network's parameters. No type can say more."""
