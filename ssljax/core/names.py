"""Names for the columns, by which people read a model."""

from collections.abc import Iterable, Mapping

import numpy as np

from ssljax._base.types import Label
from ssljax._base.values import plain_list
from ssljax.core.fit import Status, has_failed
from ssljax.core.model import Model


def column_names(
    argument: str, names: Iterable[Label] | None, count: int
) -> list[Label]:
    """One plain Python name for each of `count` columns; by default, its number."""
    if names is None:
        return list(range(count))
    if isinstance(names, str | Mapping | set | frozenset):
        raise TypeError(
            f"{argument} must list the names in the order of the columns, as a "
            f"vectorizer's get_feature_names_out() does; got a {type(names).__name__}."
        )
    names = plain_list(names)
    if len(names) != count:
        raise ValueError(
            f"{argument} has {len(names)} names, but there are {count} columns. Pass "
            "one name per column, from the vocabulary of the training data."
        )
    return names


def check_readable(model: Model) -> None:
    """Refuse a model that does not come from one fit that succeeded."""
    if np.ndim(model.status):
        raise ValueError(
            "This is a stack with a model for each fit of a sweep. Select one with "
            "fits[i].model."
        )
    if has_failed(model.status):
        raise ValueError(
            "This model has nothing to show: its fit ended as "
            f"{Status(int(model.status)).name}. Check the features and the weights, "
            "and fit again outside jit and vmap."
        )
