"""Random draws on the host, which overlap with the compiled training steps."""

import jax
import numpy as np

from ssljax._base import checks


def key_seed(key: jax.Array | None) -> list[int]:
    """The integers inside a concrete key."""
    key = checks.random_key(key)
    if checks.is_traced(key):
        raise TypeError(
            "Word vectors are trained from the host, so key cannot be traced. Call "
            "this outside jit and vmap; the training steps are compiled already."
        )
    return jax.random.key_data(key).tolist()


def generator(key: jax.Array | None, stream: int = 0) -> np.random.Generator:
    """A NumPy generator fixed by `key`, and independent for each `stream`."""
    return np.random.default_rng([stream, *key_seed(key)])


def draw_evenly(
    cumulative: np.ndarray, size: int, offset: float, random: np.random.Generator
) -> np.ndarray:
    """Draw `size` indices, in random order, by weights whose running sum is given.

    The draws fall at equal steps along the running sum, starting `offset` of a step
    in. For an offset uniform in [0, 1) each draw has the right distribution, and
    every index comes up within one of its expected number of times.
    """
    points = (np.arange(size) + offset) * (cumulative[-1] / size)
    points = np.minimum(points, np.nextafter(cumulative[-1], 0))
    return random.permutation(np.searchsorted(cumulative, points, side="right"))
