"""Bregman divergences and the entropies that go with them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._base.numerics import kl_terms

Psi = Callable[[jax.Array], jax.Array]
"""A convex function from a scalar to a scalar, written in JAX."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)


@jax.tree_util.register_static
class _NamedPsi(Partial):
    """A ψ of this module, which stays itself through `jit`, `pickle` and `copy`."""

    def __reduce__(self) -> str:
        return self.func.__name__.removeprefix("_")


def _square(t: jax.Array) -> jax.Array:
    return t * t


@jax.custom_jvp
def _xlogx(t: jax.Array) -> jax.Array:
    return jax.scipy.special.xlogy(t, t)


# Autodiff of the product gives NaN at 0, where the slope is -inf.
_xlogx.defjvps(lambda tangent, _, t: tangent * (jnp.log(t) + 1))


def _neg_log(t: jax.Array) -> jax.Array:
    return -jnp.log(t)


square = _NamedPsi(_square)
"""ψ(t) = t², whose divergence is the squared Euclidean distance."""

xlogx = _NamedPsi(_xlogx)
"""ψ(t) = t log t, whose divergence is KL. At 0 its value is 0 and its slope -inf."""

neg_log = _NamedPsi(_neg_log)
"""ψ(t) = -log t, whose divergence is Itakura and Saito's."""


def bregman_divergence(p: ArrayLike, q: ArrayLike, psi: Psi) -> jax.Array:
    r"""How far ψ at `p` lies above its tangent at `q`.

    .. math::
        B_\psi(p, q) = \sum_i \psi(p_i) - \psi(q_i) - \psi'(q_i) (p_i - q_i)

    Nothing is normalized, so `xlogx` gives :math:`KL(p \| q) + \sum_i (q_i - p_i)`.
    A term is 0 wherever :math:`p_i = q_i`, and otherwise +inf where :math:`\psi(p_i)`
    or :math:`\psi'(q_i)` is infinite. An infinite derivative in `p` is given as 0.
    No term is negative, and where ψ is smooth one keeps its digits however close
    :math:`p_i` is to :math:`q_i`.

    Args:
        p: Nonnegative, shape `[..., K]`.
        q: Nonnegative, shape `[..., K]`. Leading axes broadcast against those of `p`.
        psi: `square`, `xlogx`, `neg_log` or any convex function of a scalar. Where a
            formula gives NaN at 0 or 1, as `t * log(t)` does, it is read just inside.

    Returns:
        The divergences, shape `[...]`.

    Examples:
        >>> p, q = jnp.array([0.5, 0.3, 0.2]), jnp.array([0.2, 0.2, 0.6])
        >>> round(float(bregman_divergence(p, q, xlogx)), 4)
        0.3601
        >>> round(float(bregman_divergence(p, q, lambda t: t**4)), 4)
        0.2722

    References:
        Bregman (1967), The relaxation method of finding the common point of convex
        sets and its application to the solution of problems in convex programming.
    """
    p, q = checks.same_shape(1, p=p, q=q)
    at_p, at_q = _tangent(psi, p), _tangent(psi, q)
    terms = at_p.fixed_if_singular(at_p.value) - at_q.line(at_p.fixed_if_singular(p))
    exact = _without_cancellation(psi, *jax.lax.stop_gradient((terms, p, q, at_q)))
    # That value, with the derivatives of the formula.
    zero = jnp.where(jnp.isfinite(terms), terms - jax.lax.stop_gradient(terms), 0)
    terms = jax.lax.stop_gradient(exact) + zero
    is_infinite = (at_p.is_unbounded | at_q.is_vertical) & (p != q)
    return jnp.where(is_infinite, jnp.inf, terms).sum(-1)


def kl_from_logits(p_logits: ArrayLike, q_logits: ArrayLike) -> jax.Array:
    r"""`bregman_divergence` with `xlogx`, of two softmaxes.

    .. math::
        KL(p \| q) = \sum_i p_i \log (p_i / q_i), \qquad
        p = \mathrm{softmax}(a), \quad q = \mathrm{softmax}(b)

    It is never negative, keeps its digits for close logits, and stays finite where a
    probability would underflow.

    Args:
        p_logits: :math:`a`, shape `[..., K]`. -inf stands for probability 0.
        q_logits: :math:`b`, likewise. Leading axes broadcast against those of `a`.

    Returns:
        The divergences in nats, shape `[...]`.

    Examples:
        >>> float(kl_from_logits(jnp.array([0.0, -200]), jnp.array([-200.0, 0])))
        200.0

    References:
        Kullback and Leibler (1951), On information and sufficiency.
    """
    a, b = checks.same_shape(1, p_logits=p_logits, q_logits=q_logits)
    log_p, log_q = jax.nn.log_softmax(a), jax.nn.log_softmax(b)
    p, q = jnp.exp(log_p), jnp.exp(log_q)
    shared = ~(jnp.isneginf(a) | jnp.isneginf(b))

    # log p - log q cancels where they are close. There, normalize a - b under q.
    gap = jnp.where(shared, a - b, 0)
    gap = jnp.where(shared, gap - (q * gap).sum(-1, keepdims=True), 0)
    small = q * jnp.expm1(jnp.minimum(gap, 1))
    large = jnp.exp(jnp.minimum(log_q + gap, 1)) - q
    growth = jnp.where(shared, jnp.where(gap < 1, small, large), -q)
    excess = growth.sum(-1, keepdims=True)
    is_close = jnp.abs(excess) < 0.5
    close = gap - jnp.log1p(jnp.where(is_close, excess, 0))
    log_ratio = jnp.where(shared, jnp.where(is_close, close, log_p - log_q), 0)

    terms = jnp.where(shared, kl_terms(p, q, log_ratio), q)
    return jnp.where(jnp.isneginf(b) & (a > b), jnp.inf, terms).sum(-1)


def psi_entropy(p: ArrayLike, psi: Psi) -> jax.Array:
    r"""The ψ-entropy, which for `xlogx` is Shannon's, in nats.

    .. math:: H_\psi(p) = -\sum_i \psi(p_i)

    An infinite derivative is given as 0, so the entropy of a softmax has the right
    gradient even after a probability has underflowed.

    Args:
        p: Nonnegative, shape `[..., K]`.
        psi: As in `bregman_divergence`.

    Returns:
        The entropies, shape `[...]`.

    Examples:
        >>> round(float(psi_entropy(jnp.array([0.5, 0.5, 0.0]), xlogx)), 4)
        0.6931

    References:
        Haffari and Sarkar (2007), Analysis of semi-supervised learning with the
        Yarowsky algorithm.
    """
    at_p = _tangent(psi, *checks.same_shape(1, p=p))
    values = at_p.fixed_if_singular(at_p.value)
    return -jnp.where(at_p.is_unbounded, jnp.inf, values).sum(-1)


def psi_cross_entropy(p: ArrayLike, q: ArrayLike, psi: Psi) -> jax.Array:
    r"""The ψ-cross-entropy of predictions `q` against targets `p`.

    .. math::
        H_\psi(p \| q) = H_\psi(p) + B_\psi(p, q)
        = -\sum_i \psi(q_i) + \psi'(q_i) (p_i - q_i)

    The last form is the one computed. It is affine in `p`, and finite for one-hot
    targets even where :math:`H_\psi(p)` is not. For distributions, `xlogx` gives the
    log loss and `square` the Brier score less :math:`\|p\|^2`.

    Args:
        p: Nonnegative, shape `[..., K]`.
        q: Nonnegative, shape `[..., K]`. Leading axes broadcast against those of `p`.
        psi: As in `bregman_divergence`.

    Returns:
        The cross-entropies, shape `[...]`.

    Examples:
        >>> p, q = jnp.array([1.0, 0.0, 0.0]), jnp.array([0.5, 0.5, 0.0])
        >>> round(float(psi_cross_entropy(p, q, xlogx)), 4)
        0.6931

    References:
        Haffari and Sarkar (2007), Analysis of semi-supervised learning with the
        Yarowsky algorithm.
    """
    p, q = checks.same_shape(1, p=p, q=q)
    at_q = _tangent(psi, q)
    terms = -at_q.line(jnp.where(at_q.is_vertical, jax.lax.stop_gradient(p), p))
    total = jnp.where(at_q.is_unbounded, -jnp.inf, terms).sum(-1)
    # The slope of a convex function diverges faster than its value, so +inf wins.
    return jnp.where((at_q.is_vertical & (p != q)).any(-1), jnp.inf, total)


def psi_slope(t: jax.Array, psi: Psi) -> jax.Array:
    """ψ′ of each entry of `t`: infinite, never NaN, where ψ turns vertical."""
    at_t = _tangent(psi, t)
    outward = jnp.where(t == 0, -jnp.inf, jnp.inf)
    return jnp.where(at_t.is_vertical, outward, at_t.slope)


class _Tangent(NamedTuple):
    """The tangent of ψ, moved just inside [0, 1] where it is singular at an end.

    The three numbers are then finite, and the flags say what they stand for.
    """

    point: jax.Array
    value: jax.Array
    slope: jax.Array
    is_singular: jax.Array
    is_unbounded: jax.Array
    is_vertical: jax.Array

    def line(self, t: jax.Array) -> jax.Array:
        return self.value + self.slope * (t - self.point)

    def fixed_if_singular(self, array: jax.Array) -> jax.Array:
        return jnp.where(self.is_singular, jax.lax.stop_gradient(array), array)


def _tangent(psi: Psi, t: jax.Array) -> _Tangent:
    if not callable(psi):
        raise TypeError(
            f"psi must be a scalar function, such as objectives.xlogx; got {psi!r}."
        )
    evaluate = jnp.vectorize(jax.value_and_grad(psi))
    value, slope = jax.lax.stop_gradient(evaluate(jax.lax.stop_gradient(t)))
    is_singular = ((t == 0) | (t == 1)) & ~(jnp.isfinite(value) & jnp.isfinite(slope))
    limits = jnp.finfo(t.dtype)
    # Small enough to vanish in a sum, large enough that 1 / t² does not overflow.
    inward = jnp.where(t == 0, float(limits.tiny) ** 0.4, -float(limits.epsneg))
    point = t + jnp.where(is_singular, inward, 0)
    inner_value, inner_slope = evaluate(point)
    exact = jnp.where(is_singular & jnp.isfinite(value), value - inner_value, 0)
    return _Tangent(
        point=point,
        value=inner_value + jax.lax.stop_gradient(exact),
        slope=inner_slope,
        is_singular=is_singular,
        is_unbounded=is_singular & jnp.isinf(value),
        is_vertical=is_singular & jnp.isinf(slope),
    )


def _without_cancellation(
    psi: Psi, terms: jax.Array, p: jax.Array, q: jax.Array, at_q: _Tangent
) -> jax.Array:
    """The terms of a divergence as (p - q)² ∫ (1 - s) ψ″(q + s (p - q)) ds on [0, 1].

    Quadrature fails across a kink or a long way, so it replaces a term only if the two
    agree to within the term's rounding.
    """
    nodes = (_NODES + 1) / 2
    weights = (_WEIGHTS / 2 * (1 - nodes)).astype(p.dtype)
    step = p - q
    points = q[..., None] + nodes.astype(p.dtype) * step[..., None]
    bend = (weights * jnp.vectorize(jax.grad(jax.grad(psi)))(points)).sum(-1)
    integral = step * (step * bend)
    least = jnp.minimum(p, q)
    size = abs(at_q.value) + abs(at_q.slope * q) + abs(least * (least * bend))
    rounding = 4 * jnp.finfo(p.dtype).eps * size
    agrees = jnp.isfinite(rounding) & (abs(integral - terms) <= rounding)
    return jnp.where(p == q, 0, jnp.maximum(jnp.where(agrees, integral, terms), 0))
