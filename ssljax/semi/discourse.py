"""One sense per discourse: the rows of a document share a label."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax.core.rows import Rows


def one_sense_per_discourse(targets: ArrayLike, data: Rows) -> jax.Array:
    """Give the unlabeled rows of each group the class that has most weight in it.

    `Yarowsky` does this in every round. Call it on `fit.targets` of any other learner.

    Args:
        targets: A labeling of the rows of `data`, `[n, K]`. Each row votes with its
            targets times its weight, so a row of zeros abstains.
        data: Gives the groups and the weights. Its labeled rows vote but never change.

    Returns:
        The new labeling, `[n, K]`. A group whose vote is tied stays as it was.

    Examples:
        >>> y, groups = ["a", None, None, "b"], [7, 7, 7, 8]
        >>> data = Data.from_labels(jnp.eye(4), y, groups=groups)
        >>> targets = jnp.array([[1.0, 0], [1, 0], [0, 1], [0, 1]])
        >>> one_sense_per_discourse(targets, data).argmax(1).tolist()
        [0, 0, 0, 1]

    References:
        Gale, Church and Yarowsky (1992), One sense per discourse.
    """
    if data.groups is None:
        raise ValueError(
            "data has no groups. Pass each row's document as groups= when you build it."
        )
    if np.shape(targets) != data.targets.shape:
        raise ValueError(
            f"targets has shape {np.shape(targets)}, but needs {data.targets.shape}: "
            "the class probabilities of each row of data. Pass fit.targets, or the "
            "result of predict_proba."
        )
    targets = jnp.asarray(checks.floats("targets", targets))
    checks.enforce([checks.finite("targets", targets)])
    votes = group_totals(targets, data)
    # Sums of equal weights can differ in their last bits.
    leads = votes >= votes.max(1, keepdims=True) * (1 - 8 * jnp.finfo(votes.dtype).eps)
    changes = (leads.sum(1) == 1) & ~data.labeled
    return jnp.where(changes[:, None], leads, targets)


def group_totals(values: jax.Array, data: Rows) -> jax.Array:
    """For each row, the weighted sum of `[n, k]` values over the rows of its group."""
    assert data.groups is not None
    weighted = data.weight[:, None] * values
    return jax.ops.segment_sum(weighted, data.groups, data.num_rows)[data.groups]
