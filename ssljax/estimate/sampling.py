"""Drawing rows to check, and the signs that checked rows were not drawn so."""

from collections.abc import Hashable, Sequence

import jax
import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax._base.keys import host_random
from ssljax._base.messages import Argument, Message
from ssljax._base.types import Classes, PyTree
from ssljax._linalg import matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.encoders import Encoder
from ssljax.core.fitting import check_data
from ssljax.core.rows import Rows

# Each of the three tests alarms this often on rows that were rightly drawn.
_FALSE_ALARMS = 0.003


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
    check_data(data)
    if data.layout is not None or checks.is_traced(data):
        raise TypeError(
            "Rows are chosen on the host. Pass data unsharded, outside jit."
        )
    is_open = ~np.asarray(data.labeled) & (np.asarray(data.weight) > 0)
    if data.is_target is not None and np.any(data.is_target):
        is_open &= np.asarray(data.is_target)
    return np.flatnonzero(is_open), check_count(count, int(is_open.sum()))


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


def signs_of_selection(
    checked: np.ndarray, population: np.ndarray, classes: Classes
) -> list[str]:
    """Where the model's probabilities on the two differ by more than chance."""
    import scipy.stats  # Slow to import.

    signs, both = [], (checked, population)
    # Rounded, since the last digits depend on the batch and would break ties.
    confidences = [proba.max(1).round(5) for proba in both]
    with np.errstate(divide="ignore"):  # Of a single row.
        chance = scipy.stats.ks_2samp(*confidences, method="asymp").pvalue
    if chance < _FALSE_ALARMS:
        means = [f"{each.mean():.0%}" for each in confidences]
        signs.append(
            "The checked rows do not look drawn at random: the model's confidence is "
            f"spread differently on them, with a mean of {means[0]} against {means[1]}."
        )
    own, rest = (np.bincount(p.argmax(1), minlength=len(classes)) for p in both)
    draws = scipy.stats.hypergeom(own.sum() + rest.sum(), own + rest, own.sum())
    tails = np.minimum(draws.cdf(own), draws.sf(own - 1))
    if 2 * len(classes) * tails.min() < _FALSE_ALARMS:
        odd = tails.argmin()
        signs.append(
            "The checked rows do not look drawn at random: the model gives "
            f"{classes[odd]!r} to {own[odd] / own.sum():.0%} of them, but to "
            f"{rest[odd] / rest.sum():.0%} of the population."
        )
    return signs


def signs_of_training(
    checked: Sequence[Hashable], rows: Sequence[Hashable], labeled: Sequence[bool]
) -> list[str]:
    """Whether checked rows equal labeled `rows` more often than the other rows do."""
    import scipy.stats

    seen = {row for row, has_label in zip(rows, labeled, strict=True) if has_label}
    others = len(rows) - sum(labeled)
    usual = (sum(row in seen for row in rows) - sum(labeled)) / max(others, 1)
    count = sum(row in seen for row in checked)
    if scipy.stats.binom.sf(count - 1, len(checked), usual) >= _FALSE_ALARMS:
        return []
    return [
        f"{count:,} of the checked rows are among the rows labeled for training. If "
        "the model saw those labels, these figures are too good."
    ]


def row_identities(x: PyTree, encoder: Encoder | None) -> list[bytes]:
    """What tells encoded rows apart."""
    parts = jax.tree.leaves(x, is_leaf=lambda part: isinstance(part, SparseMatrix))
    parts = [p if scipy.sparse.issparse(p) else matrix.to_host(p) for p in parts]
    parts = [scipy.sparse.csr_array(p.reshape(p.shape[0], -1)) for p in parts]
    rows = scipy.sparse.hstack(parts, format="csr", dtype=np.float32)
    # The last digits of a sentence vector depend on its batch.
    blocks = () if encoder is None else encoder.blocks
    if blocks[1:] and blocks[-1].kind == "embeddings":
        rows = rows[:, : blocks[-1].start]
    rows.eliminate_zeros()
    rows.sort_indices()
    entries = np.c_[rows.indices.astype(np.int32), rows.data.view(np.int32)]
    return [row.tobytes() for row in np.split(entries, rows.indptr[1:-1])]
