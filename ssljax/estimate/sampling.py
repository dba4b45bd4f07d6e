"""Drawing rows to check."""

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.keys import host_random
from ssljax._base.messages import Argument, Message
from ssljax.core.fitting import check_data
from ssljax.core.rows import Rows


def rows_to_check(
    data: Rows, count: int, *, key: jax.Array | None = None
) -> np.ndarray:
    """Draw unlabeled rows at random, to be labeled for `audit` and never trained on.

    With two domains, they are from the target. Under one key, a larger count only adds
    rows.

    Returns:
        `count` different row numbers, in the order of their draw.

    Examples:
        >>> data = Data.from_labels([[0], [1], [8], [9]], ["low", None, None, "high"])
        >>> sorted(rows_to_check(data, 2).tolist())
        [1, 2]
    """
    rows, count = open_rows(data, count)
    return host_random(key).permutation(rows)[:count]


def open_rows(data: Rows, count: int) -> tuple[np.ndarray, int]:
    """The rows that a label may be asked for, if there are as many as `count`."""
    rows = unlabeled_rows(data)
    return rows, check_count(count, len(rows))


def unlabeled_rows(data: Rows) -> np.ndarray:
    """Their numbers. With two domains, only the target's."""
    check_data(data)
    if data.layout is not None or checks.is_traced(data):
        raise TypeError(
            "Rows are chosen on the host. Pass data unsharded, outside jit."
        )
    is_open = ~np.asarray(data.labeled) & (np.asarray(data.weight) > 0)
    if data.is_target is not None and np.any(data.is_target):
        is_open &= np.asarray(data.is_target)
    return np.flatnonzero(is_open)


def check_count(count: int, available: int) -> int:
    """Refuse to choose more rows than there are."""
    if checks.integer("count", count, at_least=1) > available:
        raise ValueError(
            Message(
                Argument("count"),
                f" is {count:,}, but only {available:,} rows are left to label.",
            )
        )
    return int(count)
