import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from jax.tree_util import Partial

from ssljax.objectives import (
    bregman_divergence,
    kl_from_logits,
    neg_log,
    psi_cross_entropy,
    psi_entropy,
    square,
    xlogx,
)

P, Q = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.2, 0.6])
quartic = Partial(lambda t: t**4)
plain_xlogx = Partial(lambda t: t * jnp.log(t))
distributions = st.lists(st.floats(0.01, 1), min_size=3, max_size=3).map(
    lambda values: np.divide(values, sum(values))
)


@jax.jit
def three(p, q, psi):
    return jnp.stack(
        [
            bregman_divergence(p, q, psi),
            psi_entropy(p, psi),
            psi_cross_entropy(p, q, psi),
        ]
    )


jacobians = jax.jit(jax.jacrev(three, (0, 1)))


@pytest.mark.parametrize(
    ("psi", "expected"),
    [
        (square, [0.26, -0.38, -0.12]),
        (xlogx, [0.360062, 1.029653, 1.389715]),
        (neg_log, [1.110190, -3.506558, -2.396368]),
        # Terms .0513 + .0033 + .2176, and -(.0625 + .0081 + .0016).
        (quartic, [0.2722, -0.0722, 0.2]),
    ],
)
def test_worked_values(psi, expected):
    np.testing.assert_allclose(three(P, Q, psi), expected, atol=2e-6)


@given(distributions, distributions, st.sampled_from([square, xlogx, neg_log, quartic]))
def test_cross_entropy_is_entropy_plus_a_nonnegative_divergence(p, q, psi):
    divergence, entropy, cross_entropy = three(p, q, psi).tolist()
    assert cross_entropy == pytest.approx(entropy + divergence, rel=1e-5, abs=1e-5)
    assert divergence >= 0
    assert three(p, p, psi)[0] == 0


@given(distributions, distributions, st.floats(0.5, 2))
def test_xlogx_gives_kl_plus_the_difference_of_totals(p, q, total):
    expected = scipy.special.rel_entr(p, total * q).sum() + total - 1
    assert three(p, total * q, xlogx)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("psi", [square, xlogx, neg_log])
def test_gradients_match_finite_differences(psi, x64):
    check_grads(lambda p, q: three(p, q, psi), (P, Q), order=1, modes=["rev"])


@pytest.mark.parametrize("psi", [xlogx, plain_xlogx])
def test_zero_probabilities(psi):
    p, q = np.array([0, 0.25, 0.75]), np.array([0.5, 0.25, 0.25])
    assert three(p, q, psi)[0] == pytest.approx(0.75 * np.log(3))
    by_p, by_q = jacobians(p, q, psi)
    np.testing.assert_allclose(by_p[0], [0, 0, np.log(3)], atol=1e-5)
    np.testing.assert_allclose(by_q[0], [1, 0, -2], atol=1e-5)

    p, q = np.array([1.0, 0, 0]), np.array([0.5, 0.5, 0])
    np.testing.assert_allclose(three(p, q, psi), np.log([2, 1, 2]), atol=1e-6)
    by_p, by_q = jacobians(p, q, psi)
    assert np.isfinite(by_p).all()
    np.testing.assert_allclose(by_q[2], [-1, 1, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("psi", "p", "q", "expected"),
    [
        (xlogx, [1, 0, 0], [0, 0, 1], [np.inf, 0, np.inf]),
        (neg_log, [1, 0, 0], [0, 0, 1], [np.inf, -np.inf, np.inf]),
        (neg_log, [1, 0, 0], [1, 0, 0], [0, -np.inf, -np.inf]),
        (neg_log, [1, 0, 0], Q, [np.inf, -np.inf, -1.729701]),
    ],
)
def test_infinities_are_those_of_the_mathematics(psi, p, q, expected):
    p, q = np.array(p, float), np.array(q, float)
    np.testing.assert_allclose(three(p, q, psi), expected, atol=2e-6)


def test_entropy_of_an_underflowed_softmax():
    evaluate = jax.value_and_grad(lambda z: psi_entropy(jax.nn.softmax(z), xlogx))
    value, gradient = jax.jit(evaluate)(np.array([0.0, 0, -200]))
    assert value == pytest.approx(np.log(2))
    np.testing.assert_allclose(gradient, 0, atol=1e-7)


def test_psi_that_is_singular_at_one():
    coin = Partial(lambda t: t * jnp.log(t) + (1 - t) * jnp.log1p(-t))
    divergence = three(np.array([1.0, 0, 0]), Q, coin)[0]
    assert divergence == pytest.approx(-np.log(0.2 * 0.8 * 0.4), abs=1e-5)


@pytest.mark.parametrize(
    ("psi", "exact"),
    [
        (square, lambda p, q: (p - q) ** 2),
        (xlogx, lambda p, q: p * mpmath.log(p / q) - p + q),
        (plain_xlogx, lambda p, q: p * mpmath.log(p / q) - p + q),
        (neg_log, lambda p, q: p / q - mpmath.log(p / q) - 1),
        (quartic, lambda p, q: p**4 - q**4 - 4 * q**3 * (p - q)),
    ],
)
@mpmath.workdps(40)
def test_close_arguments_keep_their_digits(psi, exact):
    p = np.repeat(np.float32([1e-6, 0.25, 0.37, 0.75, 1, 300]), 46)
    q = p * np.tile(1 + np.outer([1, -1], 0.5 ** np.arange(1, 24)).ravel(), 6)
    q = q.astype(np.float32)
    pairs = zip(map(mpmath.mpf, p.tolist()), map(mpmath.mpf, q.tolist()), strict=True)
    expected = [float(exact(*pair)) for pair in pairs]
    actual = jax.jit(bregman_divergence)(p[:, None], q[:, None], psi)
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-38)


def test_a_kink_between_close_arguments_is_not_missed():
    p, q = np.array([0.5 + 2**-12, 0.25, 0]), np.array([0.5 - 2**-12, 0.25, 0])
    assert three(p, q, Partial(lambda t: abs(t - 0.5)))[0] == 2**-11


@mpmath.workdps(40)
def test_kl_from_logits_is_accurate_near_and_far():
    def exact(*rows):
        p, q = ([mpmath.exp(v) for v in row] for row in rows)
        p, q = ([v / sum(row) for v in row] for row in (p, q))
        return float(sum(u * mpmath.log(u / v) for u, v in zip(p, q, strict=True) if u))

    a = np.float32([0.3, -1.2, 2])
    pairs = [
        (a, a + np.float32(2.0**-k) * np.float32([1, -1, 0])) for k in range(-8, 22)
    ]
    pairs += [
        ([0, 1, -np.inf], a),
        ([0, 1, -1e30], a),
        ([0, 1, -200], [0, 1.001, -300]),
    ]
    a, b = np.float32(pairs).swapaxes(0, 1)
    expected = list(map(exact, a.tolist(), b.tolist()))
    np.testing.assert_allclose(jax.jit(kl_from_logits)(a, b), expected, rtol=2e-5)

    slopes = jax.jit(jax.vmap(jax.grad(kl_from_logits, (0, 1))))(a, b)
    assert np.isfinite(slopes).all()
    expected = scipy.special.softmax(b, 1) - scipy.special.softmax(a, 1)
    np.testing.assert_allclose(slopes[1], expected, atol=2e-5)


def test_kl_from_logits_with_impossible_classes():
    a, b = (
        np.array([[0, -200, -np.inf]]),
        np.array([[0, -np.inf, 0], [5, -195, -np.inf]]),
    )
    assert jax.jit(kl_from_logits)(a, b).tolist() == [np.inf, 0]


def test_leading_axes_broadcast():
    rows = np.stack([P, Q])
    table = jax.jit(bregman_divergence)(rows[:, None], rows[None], xlogx)
    np.testing.assert_allclose(table, [[0, 0.360062], [0.394816, 0]], atol=2e-6)


def test_bad_arguments():
    with pytest.raises(ValueError, match="p and q must have the same shape"):
        bregman_divergence(P[:, None], Q, square)
    with pytest.raises(TypeError, match="psi must be a scalar function"):
        psi_entropy(P, "kl")
