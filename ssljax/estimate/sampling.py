"""Drawing rows to check."""

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.keys import host_random
from ssljax._base.messages import Argument, Message
from ssljax.core.fitting import check_data
from ssljax.core.model import Model
from ssljax.core.rereading import read_by
from ssljax.core.rows import Rows, truly_labeled
from ssljax.estimate.design import Design


def rows_to_check(
    data: Rows,
    count: int,
    *,
    stratify: Model | None = None,
    key: jax.Array | None = None,
) -> np.ndarray:
    """Draw unlabeled rows at random, to be labeled for `audit` and never trained on.

    With two domains, they are from the target.

    Args:
        data: The rows.
        count: How many. Unless stratified, a larger count under one key only adds rows.
        stratify: A model of this data. The sample then has more rows of its small
            classes, and of rows that may be theirs. Tell `audit` so.
        key: For the draw.

    Returns:
        `count` different row numbers, in the order of their draw.

    Examples:
        >>> data = Data.from_labels([[0], [1], [8], [9]], ["low", None, None, "high"])
        >>> sorted(rows_to_check(data, 2).tolist())
        [1, 2]
    """
    rows, count = open_rows(data, count)
    if stratify is None:
        return host_random(key).permutation(rows)[:count]
    if not isinstance(stratify, Model):
        raise TypeError(f"stratify must be a fitted model, got {stratify!r:.60}.")
    proba = np.asarray(stratify.predict_proba(read_by(stratify.input_encoder, data).x))
    return rows[Design(proba[rows].astype(float), count).draw(host_random(key))]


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
    is_open = ~np.asarray(truly_labeled(data)) & (np.asarray(data.weight) > 0)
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
