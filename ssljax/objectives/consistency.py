"""Losses on unlabeled rows: pseudo-labels, consistency, entropy and class shares."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from ssljax._base import checks
from ssljax._base.numerics import safe_divide, safe_log, times_log
from ssljax._linalg import arrays
from ssljax.objectives.weighted import weighted_log_loss

X = TypeVar("X")

# The power iteration probes at this part of the radius. The paper's 1e-6 is lost to
# rounding in float32.
_PROBE = 0.1


def is_confident(logits: ArrayLike, *, threshold: ArrayLike = 0.95) -> jax.Array:
    """Whether the likeliest class of each row reaches its threshold.

    Args:
        logits: Shape `[..., K]`.
        threshold: One probability, or one for each class, `[K]`.

    Returns:
        A boolean mask, shape `[...]`.

    Examples:
        >>> is_confident(jnp.array([[5.0, 0.0], [1.0, 0.0]])).tolist()
        [True, False]
    """
    (logits,) = checks.same_shape(1, logits=logits)
    threshold = jnp.asarray(threshold)
    if threshold.shape not in ((), logits.shape[-1:]):
        raise ValueError(
            f"threshold has shape {threshold.shape}. Pass one number, or one for each "
            f"of the {logits.shape[-1]} classes."
        )
    own = threshold[logits.argmax(-1)] if threshold.ndim else threshold
    return jax.nn.softmax(logits).max(-1) >= own


def pseudo_label_loss(
    logits: ArrayLike, teacher_logits: ArrayLike, *, threshold: ArrayLike = 0.95
) -> jax.Array:
    r"""The log loss against the teacher's likeliest class, where the teacher is sure.

    .. math::
        \ell = -[q_c \ge \tau_c] \log \mathrm{softmax}(a)_c, \qquad
        q = \mathrm{softmax}(b), \quad c = \arg\max q

    Take the mean over all rows, not over those that pass. A row that does not pass
    has loss 0 and gradient 0. No gradient reaches the teacher.

    Args:
        logits: :math:`a`, as on strongly augmented rows, shape `[..., K]`.
        teacher_logits: :math:`b`, as on the same rows unchanged, shape `[..., K]`.
        threshold: :math:`\tau`: one probability, or one for each class, `[K]`.

    Returns:
        Unreduced losses, shape `[...]`.

    Examples:
        >>> teacher = jnp.array([[5.0, 0.0], [1.0, 0.0]])
        >>> (pseudo_label_loss(jnp.zeros((2, 2)), teacher) / jnp.log(2)).tolist()
        [1.0, 0.0]

    References:
        Sohn et al. (2020), FixMatch: simplifying semi-supervised learning with
        consistency and confidence.
    """
    logits, teacher = checks.same_shape(1, logits=logits, teacher_logits=teacher_logits)
    labels = jax.nn.one_hot(teacher.argmax(-1), logits.shape[-1], dtype=logits.dtype)
    passes = is_confident(teacher, threshold=threshold)
    return jnp.where(passes, weighted_log_loss(logits, labels), 0)


def consistency_loss(logits: ArrayLike, teacher_logits: ArrayLike) -> jax.Array:
    r"""The squared distance from the teacher's probabilities, which get no gradient.

    .. math:: \ell = \| \mathrm{softmax}(a) - \mathrm{softmax}(b) \|^2

    It is a sum over the classes, where the paper has a mean. For the KL divergence
    instead, give `kl_from_logits` the teacher's logits under `jax.lax.stop_gradient`.

    Args:
        logits: :math:`a`, shape `[..., K]`.
        teacher_logits: :math:`b`, shape `[..., K]`.

    Returns:
        Unreduced losses from 0 to 2, shape `[...]`.

    Examples:
        >>> float(consistency_loss(jnp.zeros(2), jnp.array([99.0, 0.0])))
        0.5

    References:
        Tarvainen and Valpola (2017), Mean teachers are better role models.
    """
    logits, teacher = checks.same_shape(1, logits=logits, teacher_logits=teacher_logits)
    wanted = jax.lax.stop_gradient(jax.nn.softmax(teacher))
    return jnp.square(jax.nn.softmax(logits) - wanted).sum(-1)


def entropy_loss(logits: ArrayLike) -> jax.Array:
    r"""The entropy of each prediction, in nats. Lowering it makes predictions sure.

    .. math:: \ell = -\sum_c p_c \log p_c, \qquad p = \mathrm{softmax}(a)

    Args:
        logits: :math:`a`, shape `[..., K]`. -inf stands for probability 0.

    Returns:
        Unreduced losses, shape `[...]`.

    Examples:
        >>> float(entropy_loss(jnp.array([0.0, 0.0, -jnp.inf])) / jnp.log(2))
        1.0

    References:
        Grandvalet and Bengio (2004), Semi-supervised learning by entropy minimization.
    """
    (logits,) = checks.same_shape(1, logits=logits)
    log_proba = jax.nn.log_softmax(logits)
    return -times_log(jnp.exp(log_proba), log_proba).sum(-1)


def align_distribution(
    logits: ArrayLike, proportions: ArrayLike, predicted: ArrayLike
) -> jax.Array:
    r"""Shift a teacher's logits toward the classes that it predicts too rarely.

    .. math:: a'_c = a_c + \log \pi_c - \log \bar p_c

    Args:
        logits: :math:`a`, shape `[..., K]`.
        proportions: :math:`\pi`, the share that each class should have, `[K]`.
        predicted: :math:`\bar p`, a running mean of the teacher's probabilities, `[K]`.

    Returns:
        Logits, shape `[..., K]`; -inf in a class of proportion 0.

    Examples:
        >>> aligned = align_distribution(jnp.zeros(2), [0.5, 0.5], [0.75, 0.25])
        >>> [round(p, 4) for p in jax.nn.softmax(aligned).tolist()]
        [0.25, 0.75]

    References:
        Berthelot et al. (2020), ReMixMatch: semi-supervised learning with distribution
        alignment and augmentation anchoring.
    """
    logits, wanted, seen = checks.same_shape(
        1, logits=logits, proportions=proportions, predicted=predicted
    )
    return logits + safe_log(wanted) - jnp.log(seen + jnp.finfo(seen.dtype).eps)


def class_share_loss(logits: ArrayLike, proportions: ArrayLike) -> jax.Array:
    r"""How far the mean prediction of a batch is from given class shares.

    .. math::
        \ell = KL(\bar p \| \pi), \qquad \bar p = \frac1n \sum_i \mathrm{softmax}(a_i)

    Beside `entropy_loss`, it keeps all rows from going to one class. A proportion of
    0 counts as the type's epsilon, so the loss is always finite.

    Args:
        logits: :math:`a`, shape `[..., n, K]`.
        proportions: :math:`\pi`, shape `[K]`.

    Returns:
        The divergence in nats, shape `[...]`.

    Examples:
        >>> logits = jnp.array([[99.0, 0.0], [99.0, 0.0]])
        >>> round(float(class_share_loss(logits, [0.5, 0.5]) / jnp.log(2)), 4)
        1.0

    References:
        Hu, Miyato, Tokui, Matsumoto and Sugiyama (2017), Learning discrete
        representations via information maximizing self-augmented training.
    """
    logits, wanted = checks.same_shape(1, logits=logits, proportions=proportions)
    if logits.ndim < 2:
        raise ValueError(f"logits must be a batch, [n, K], got shape {logits.shape}.")
    mean, least = jax.nn.softmax(logits).mean(-2), jnp.finfo(logits.dtype).eps
    return (mean * (jnp.log(mean + least) - jnp.log(wanted + least))).sum(-1)


def virtual_adversarial_rows(
    predict: Callable[[X], jax.Array],
    x: X,
    key: jax.Array,
    *,
    radius: ArrayLike,
    steps: int = 1,
    logits: ArrayLike | None = None,
) -> X:
    r"""Move each row by `radius` in the direction that changes its prediction most.

    .. math::
        x + \arg\max_{\|r\| = \epsilon} KL(p(x) \| p(x + r))

    The direction comes from a power iteration with a random start, and passes no
    gradient on. A row where the prediction is flat stays where it is.

    Args:
        predict: Maps rows to logits, `[n, K]`. It must use the same dropout mask in
            every call.
        x: An array `[n, ...]`, or a pytree of them. Only real-valued arrays move.
        key: The source of the start.
        radius: :math:`\epsilon`, the Euclidean length of each row's move.
        steps: Rounds of the power iteration, each a forward and a backward pass.
        logits: `predict(x)`, if you have it.

    Returns:
        The moved rows, with the structure, shapes and types of `x`.

    Examples:
        >>> def predict(x):  # It reads the first column alone.
        ...     return jnp.stack([x[:, 0], -x[:, 0]], 1)
        >>> x, key = jnp.zeros((1, 2)), jax.random.key(0)
        >>> abs(virtual_adversarial_rows(predict, x, key, radius=2.0)).tolist()
        [[2.0, 0.0]]

    References:
        Miyato, Maeda, Koyama and Ishii (2019), Virtual adversarial training: a
        regularization method for supervised and semi-supervised learning.
    """
    reals, rebuild = arrays.real_part(x, "x")
    wanted = jax.nn.softmax(predict(x) if logits is None else jnp.asarray(logits))

    def moved(move: list[jax.Array]) -> X:
        return rebuild(optax.apply_updates(reals, move))

    def change(move: list[jax.Array]) -> jax.Array:
        return weighted_log_loss(predict(moved(move)), wanted).sum()

    # Random signs serve as well as normal draws, and are cheaper.
    direction = [
        jax.random.rademacher(part, real.shape, jnp.result_type(real, jnp.float32))
        for part, real in zip(jax.random.split(key, len(reals)), reals, strict=True)
    ]
    for _ in range(checks.integer("steps", steps, at_least=0)):
        probe = optax.tree.scale(_PROBE * jnp.asarray(radius), _unit_rows(direction))
        direction = jax.lax.stop_gradient(jax.grad(change)(probe))
    return moved(optax.tree.scale(jnp.asarray(radius), _unit_rows(direction)))


def virtual_adversarial_loss(
    predict: Callable[[X], jax.Array],
    x: X,
    key: jax.Array,
    *,
    radius: ArrayLike,
    steps: int = 1,
    logits: ArrayLike | None = None,
) -> jax.Array:
    r"""How much each prediction changes at `virtual_adversarial_rows`.

    .. math:: \ell = KL(p(x) \| p(x + r))

    The arguments are that function's. Only :math:`p(x + r)` passes a gradient on, to
    the parameters that `predict` closes over.

    Returns:
        Unreduced losses, shape `[n]`.

    Examples:
        >>> def predict(x):
        ...     return jnp.stack([x[:, 0], -x[:, 0]], 1)
        >>> x, key = jnp.zeros((1, 2)), jax.random.key(0)
        >>> loss = virtual_adversarial_loss(predict, x, key, radius=2.0)
        >>> bool(jnp.isclose(loss[0], jnp.log(jnp.cosh(2))))
        True
    """
    clean = jax.lax.stop_gradient(predict(x) if logits is None else jnp.asarray(logits))
    moved = virtual_adversarial_rows(
        predict, x, key, radius=radius, steps=steps, logits=clean
    )
    cross = weighted_log_loss(predict(moved), jax.nn.softmax(clean))
    return cross - entropy_loss(clean)


def _unit_rows(parts: list[jax.Array]) -> list[jax.Array]:
    """Scale each row, which spans all the arrays, to length 1; a zero row stays."""

    def over(size: jax.Array) -> list[jax.Array]:
        return [jax.vmap(safe_divide)(part, size) for part in parts]

    # In two steps: a sure prediction has a gradient whose square underflows.
    parts = over(jnp.abs(arrays.flatten(parts)).max(1))
    return over(jnp.linalg.norm(arrays.flatten(parts), axis=1))
