import re

import chex
import jax
import numpy as np
import pytest

from ssljax._runtime.convolutions import with_fast_convolutions

random = np.random.default_rng(0)


def orders(function):
    text = jax.jit(function).lower().compile().as_text()
    return set(re.findall(r"convolution\(.*dim_labels=([\w>-]+)", text))


@pytest.mark.parametrize(
    ("axes", "x", "kernel", "groups"),
    [
        (("NHWC", "HWIO", "NHWC"), (2, 7, 6, 3), (3, 2, 3, 4), 1),
        (("NCW", "OIW", "NWC"), (2, 4, 9), (6, 2, 3), 2),
    ],
)
def test_gradients_in_a_loop_keep_their_values(axes, x, kernel, groups):
    start = random.normal(size=x).astype("f"), random.normal(size=kernel).astype("f")

    @jax.jit
    def loss(pair):
        result = jax.lax.conv_general_dilated(
            *pair,
            [2] * (len(x) - 2),
            "SAME",
            dimension_numbers=axes,
            feature_group_count=groups,
        )
        return jax.numpy.sin(result).sum()

    def plain():
        return jax.lax.fori_loop(0, 2, lambda _, pair: jax.grad(loss)(pair), start)

    def fast():
        return with_fast_convolutions(plain)

    chex.assert_trees_all_close(jax.jit(fast)(), jax.jit(plain)(), atol=1e-3)
    if groups == 1:
        assert orders(fast) == {"b01f_01io->b01f"}
