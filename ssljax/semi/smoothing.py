"""Features averaged over a graph."""

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.numerics import full_precision, safe_divide
from ssljax._base.settings import Real
from ssljax._base.types import Flag
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax._runtime import effort
from ssljax._runtime.programs import compiled
from ssljax.core import row_fields


def smooth_features(
    x: object, graph: object, *, alpha: Real = 0.8, steps: int = 10
) -> jax.Array:
    r"""Replace each row by a weighted mean of the rows around it in a graph.

    From :math:`X`, it repeats :math:`F \leftarrow \alpha S F + (1 - \alpha) X`, with
    :math:`S` the normalized graph of `LabelSpreading`, and divides by the result for a
    column of ones. A linear learner on such rows follows the graph's clusters.

    Args:
        x: Features, `[n, d]`. They are made dense, so reduce sparse ones first.
        graph: Nonnegative edge weights, `[n, n]`, which are made symmetric.
        alpha: How far features travel, from 0 to below 1.
        steps: The most hops that they travel.

    Examples:
        >>> rows = smooth_features([[0], [8]], [[0, 1], [1, 0]], alpha=0.25, steps=1)
        >>> [round(value, 3) for value in rows[:, 0].tolist()]
        [2.0, 6.0]

    References:
        Gasteiger, Bojchevski and Günnemann (2019), Predict then propagate.
    """
    rows = matrix.side_by_side(matrix.as_matrix(x))
    edges = row_fields.as_graph(graph, rows.shape[0])
    valid = checks.enforce(
        [
            checks.Requirement((alpha >= 0) & (alpha < 1), "alpha must be in [0, 1)."),
            *row_fields.graph_requirements(matrix.stored_values(edges)),
        ]
    )
    steps = checks.integer("steps", steps, at_least=0)
    return smooth(rows, edges, alpha, steps, valid)


def _work(x: Matrix, graph: Matrix, *_: object) -> float:
    return effort.without_loop(matrix.stored_values(graph).size * x.shape[1])


@compiled(work=_work)
def smooth(x: Matrix, graph: Matrix, alpha: Real, steps: int, valid: Flag) -> jax.Array:
    """`smooth_features` after its checks; NaN unless `valid`."""
    start = jnp.pad(matrix.to_dense(x), ((0, 0), (0, 1)), constant_values=1)
    scale = safe_divide(1, jnp.sqrt(graph.sum(0) + graph.sum(1)))[:, None]

    def hop(_: int, rows: jax.Array) -> jax.Array:
        rows = scale * rows
        return alpha * scale * (graph @ rows + graph.T @ rows) + (1 - alpha) * start

    with full_precision():
        rows = jax.lax.fori_loop(0, steps, hop, start)
    return jnp.where(valid, rows[:, :-1] / rows[:, -1:], jnp.nan)
