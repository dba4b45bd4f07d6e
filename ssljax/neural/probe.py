"""What a few calls of a user's network show before it is trained.

They are made at arbitrary parameters, since a start of zeros would hide every fault.
"""

import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base.checks import Requirement
from ssljax._base.types import PyTree
from ssljax._linalg.matrix import Features
from ssljax.core.rows import Rows
from ssljax.neural import modules
from ssljax.neural.network import GradientModel, Output, row_reader

_ROWS = 4
# A row in another place, or in a larger batch, may be rounded otherwise, in bfloat16.
_IN_PLACE, _ELSEWHERE = 1e-3, 0.02
# Multiples of `_scattered` and of `_aligned` parameters. Deep networks overflow early.
_SIZES = np.array(
    [(1, 0), (1.5, 0), (4, 0), (32, 0), (2**10, 0), (2**20, 0), (0, 1), (0, 4)],
    np.float32,
)
# Outputs that can never give one class these odds against the rest are no logits.
_LEAST_ODDS = 9

_DEPENDS_ON_BATCH = (
    "The network's prediction for a row depends on the other rows of its batch, or on "
    "its place among them, as with batch normalization or dropout that is never "
    "switched off, or attention or a softmax along the batch's axis. Use "
    "Gradient.from_module or stateful=True, and unless training, read running "
    "statistics, drop nothing and keep the rows apart."
)
_IS_BOUNDED = (
    "The network must return logits, but its outputs are probabilities, or otherwise "
    "stay in a narrow range, so it could never be sure of a class. Remove the softmax, "
    "sigmoid, tanh or normalization after its last layer: ssljax applies the softmax."
)
_NO_GRADIENT = (
    "No gradient reaches any parameter from the network's {}, so they cannot be "
    "trained. Compute them from the parameters, with no stop_gradient, argmax or "
    "rounding on the way."
)


def probe(
    network: GradientModel, data: Rows, *, aligns_features: bool = False
) -> Iterator[Requirement]:
    """The network can be trained, returns logits, and predicts each row on its own."""
    network = network.replace(apply=modules.with_keys_by_place(network.apply))
    scattered = jax.tree.map(_scattered, network.params)

    @jax.jit  # So the user's function is traced once for each size of batch.
    def run(params: PyTree, x: Features) -> Output:
        return network.replace(params=params).run(x)

    x = data.x
    if network.takes_any_batch(data):
        take, rows = row_reader(data.x), spread_rows(data.weight)
        x = take(rows)
        is_alike = _is_alike_in_any_batch(
            lambda rows: run(scattered, take(rows)).logits, rows
        )
        yield Requirement(is_alike, _DEPENDS_ON_BATCH)

    def resized(sizes: jax.Array) -> PyTree:
        return jax.tree.map(
            lambda a: (sizes[0] * a + sizes[1] * _aligned(a)).astype(a.dtype), scattered
        )

    yield Requirement(
        _has_gradient(lambda params: run(params, x).logits, scattered),
        _NO_GRADIENT.format("logits"),
    )
    if aligns_features:
        yield Requirement(
            _has_gradient(lambda params: run(params, x).features, scattered),
            _NO_GRADIENT.format("features"),
        )
    outputs = jax.lax.map(lambda sizes: run(resized(sizes), x).logits, _SIZES)
    yield Requirement(~_are_bounded(outputs), _IS_BOUNDED)


def spread_rows(weight: jax.Array, count: int = _ROWS) -> jax.Array:
    """The numbers of rows of positive weight, at even steps through them."""
    seen = jnp.cumsum(weight > 0)
    return jnp.searchsorted(seen, jnp.arange(count) / count * seen[-1], "right")


def is_random_in_training(network: GradientModel, x: Features) -> jax.Array:
    """Whether its key changes what the network gives, as dropout does."""
    network = network.replace(params=jax.tree.map(_scattered, network.params))
    keys = jax.random.split(jax.random.key(0))
    first, second = jax.lax.map(lambda key: network.run(x, key).logits, keys)
    return (first != second).any()


def _scattered(leaf: jax.Array) -> jax.Array:
    values = jnp.sin(jnp.arange(1, leaf.size + 1, dtype=jnp.float32) ** 1.5)
    return (_unit(leaf) * values).reshape(leaf.shape).astype(leaf.dtype)


def _aligned(leaf: jax.Array) -> jax.Array:
    """Signs as on a chessboard. They bring even a cosine near its limits."""
    parity = sum(jnp.indices(leaf.shape, sparse=True), jnp.zeros(leaf.shape, int)) % 2
    return _unit(leaf) * (1 - 2 * parity)


def _unit(leaf: jax.Array) -> float:
    return (max(leaf.size, 1) / max((1, *leaf.shape))) ** -0.5


def _is_alike_in_any_batch(
    logits_of: Callable[[jax.Array], jax.Array], rows: jax.Array
) -> jax.Array:
    """Each row among the others, among its own copies, and in a larger batch."""
    batches = jnp.vstack([rows, jnp.tile(rows[:, None], _ROWS)])
    found = jax.lax.map(logits_of, batches)
    among, copies = found[0], found[1:]
    larger = logits_of(jnp.tile(rows, 2))[:_ROWS]
    size = abs(among).max()

    def gaps(others: jax.Array) -> jax.Array:  # A softmax ignores what classes share.
        return jnp.ptp(others - among[:, None], axis=-1)

    tolerance = jnp.where(jnp.eye(_ROWS, dtype=bool), _IN_PLACE, _ELSEWHERE)
    is_alike = (gaps(copies) <= 2 * tolerance * size).all()
    is_alike &= (gaps(larger[:, None]) <= 2 * _ELSEWHERE * size).all()
    return is_alike | ~jnp.isfinite(size)


def _has_gradient(function: Callable[[PyTree], jax.Array], params: PyTree) -> bool:
    """Whether the backward pass reads its input. It is traced, and never compiled."""
    output, backward = jax.vjp(function, params)
    program = jax.make_jaxpr(backward)(output).jaxpr
    read = [*program.outvars, *(v for step in program.eqns for v in step.invars)]
    return any(variable is program.invars[0] for variable in read)


def _are_bounded(outputs: jax.Array) -> jax.Array:
    """From the outputs at each of `_SIZES`, `[sizes, rows, K]`."""
    is_finite = jnp.isfinite(outputs).all(-1)
    gaps = jnp.where(is_finite, jnp.ptp(outputs, axis=-1), 0).max(1)
    widest, limit = gaps.max(), math.log(_LEAST_ODDS * max(outputs.shape[-1] - 1, 1))
    has_ceiling = ((gaps >= 0.98 * widest).sum() > 1) & (widest > 0) & (widest < limit)
    sums_to_one = (outputs >= 0).all(-1) & (abs(outputs.sum(-1) - 1) < _ELSEWHERE)
    return has_ceiling | (is_finite.any() & sums_to_one.all(where=is_finite))
