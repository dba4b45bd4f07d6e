import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from ssljax.estimate.proportions import hold_proportions


@jax.jit
def held(logits, weight, proportions):
    return jnp.exp(hold_proportions(logits, weight, proportions).log_targets)


def problem(seed, scale):
    random = np.random.default_rng(seed)
    logits = (random.normal(size=(30, 4)) + 2 * random.normal(size=4)) * scale
    return logits, random.exponential(size=30), random.dirichlet(np.ones(4))


def test_equals_sinkhorn():
    logits, weight, proportions = problem(0, 1)
    expected = scipy.special.softmax(logits, 1)
    for _ in range(500):
        expected *= proportions / (weight @ expected)
        expected /= expected.sum(1, keepdims=True)
    np.testing.assert_allclose(held(logits, weight, proportions), expected, atol=2e-5)


@settings(max_examples=100)
@given(st.integers(0, 9999), st.sampled_from([0, 1, 30, 1e3, 1e5, 1e9, 1e20]))
def test_proportions_hold_however_saturated(seed, scale):
    logits, weight, proportions = problem(seed, scale)
    targets = np.asarray(held(logits, weight, proportions))
    np.testing.assert_allclose(weight @ targets / weight.sum(), proportions, atol=1e-5)
    np.testing.assert_allclose(targets.sum(1), 1, atol=1e-5)


def test_zeros():
    logits, weight, proportions = problem(1, 1)
    unheld = held(logits, 0 * weight, proportions)
    np.testing.assert_allclose(unheld, scipy.special.softmax(logits, 1), atol=1e-6)

    logits[:, 0] = -np.inf
    proportions = np.array([0.5, 0, 0.25, 0.25])
    targets = np.asarray(held(logits, weight, proportions))
    np.testing.assert_allclose(weight @ targets / weight.sum(), proportions, atol=1e-5)
    assert not targets[:, 1].any()


def test_gradient_equals_finite_differences(x64):
    point, direction = problem(2, 3), problem(3, 1)
    direction = (*direction[:2], direction[2] - 0.25)

    def loss(step):
        moved = (p + step * d for p, d in zip(point, direction, strict=True))
        return (held(*moved) * direction[0]).sum()

    value_and_slope = jax.jit(jax.value_and_grad(loss))
    expected = (value_and_slope(1e-6)[0] - value_and_slope(-1e-6)[0]) / 2e-6
    np.testing.assert_allclose(value_and_slope(0.0)[1], expected, rtol=1e-6)


def test_huge_offsets_on_the_way_leave_no_trace():
    logits, weight, proportions = problem(4, 1)
    start = jnp.array([1e9, -1e9, 0, 5e8])
    warm = jax.jit(hold_proportions)(logits, weight, proportions, start)
    expected = held(logits, weight, proportions)
    np.testing.assert_allclose(np.exp(warm.log_targets), expected, atol=1e-4)
