"""Holding soft labels to given class proportions.

The closest soft labels, in KL divergence, whose weighted mean is ρ are
softmax(a + b) for the offsets b that minimize the convex function

    f(b) = Σ_i share_i · lse(a_i + b) - ρ · b.

Sinkhorn's iteration takes thousands of steps on the saturated posteriors of text.
Newton's method in a trust region takes a handful. Where the posteriors are so
saturated that f is all corners, they are softened and then sharpened in stages.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.numerics import at_full_precision, safe_divide
from ssljax._base.settings import Proportions, stacked
from ssljax.core.loop import Step, iterate
from ssljax.core.rows import Rows

_NEWTON_STEPS = 30
_DIRECT_STAGES = 4  # How many to try before softening.
_SHARPENING = 4.0
_MOST_STAGES = 200
_FIRST_RADIUS = 4.0
_MODEST = 1e3
# A stage exponentiates once and then only rescales. Its offsets must stay this close
# together, or probabilities that had underflowed would start to matter.
_REACH = 30.0


class Held(NamedTuple):
    """Soft labels held to proportions, and the offsets that gave them.

    Attributes:
        log_targets: Their logarithms, `[n, K]`; -inf in a class of proportion 0.
        offsets: `[K]`, a good start for the next call on similar logits.
    """

    log_targets: jax.Array
    offsets: jax.Array


_Stage = tuple[Held, jax.Array, jax.Array]


def labeled_proportions(data: Rows) -> jax.Array:
    """Each class's share of the weight of the labeled rows, `[K]`."""
    totals = data.weight @ data.targets
    return totals / totals.sum()


def resolve_proportions(setting: Proportions, data: Rows) -> jax.Array | None:
    """Turn a setting declared by `settings.proportions` into `[K]` shares or `None`.

    `"auto"` counts as `"labeled"` here; `semi.guide` does better.
    """
    if setting is None:
        return None
    if isinstance(setting, str):
        return labeled_proportions(data)
    if isinstance(setting, Mapping):
        if setting.keys() != set(data.classes):
            raise ValueError(
                f"class_proportions names {tuple(setting)}, but the classes are "
                f"{data.classes}. Give a share for each class, and for no other."
            )
        setting = stacked({label: setting[label] for label in data.classes})
    shares = checks.on_device(checks.floats("class_proportions", setting))
    if shares.shape != (len(data.classes),):
        raise ValueError(
            f"class_proportions has shape {shares.shape}, but the data has "
            f"{len(data.classes)} classes. Pass one share for each of {data.classes}."
        )
    return shares / shares.sum()


def proportion_requirements(setting: Proportions, data: Rows) -> Iterator[Requirement]:
    """A class that is to get unlabeled rows needs a labeled row to recognize them."""
    proportions = resolve_proportions(setting, data)
    if proportions is not None:
        yield Requirement(
            ~((proportions > 0) & (labeled_proportions(data) == 0)).any(),
            "class_proportions gives a share to a class that has no labeled row. Label "
            "a row of that class, or set its share to 0.",
        )


@jax.jit  # Traced once for all the learners that hold rows of one shape.
def hold_proportions(
    logits: jax.Array,
    weight: jax.Array,
    proportions: jax.Array,
    start: jax.Array | None = None,
) -> Held:
    """Shift each class's logits until the soft labels have the given weighted mean.

    Differentiable in `logits`, `weight` and `proportions`, by the implicit function
    theorem.

    Args:
        logits: `[n, K]`. A logit of -inf counts as far below all others, so that
            there is always a solution.
        weight: `[n]`. Rows of weight 0 get the offsets without affecting them. If
            all are 0, the offsets are too.
        proportions: `[K]`, summing to 1.
        start: Offsets to start from.

    Examples:
        >>> logits = jnp.log(jnp.array([[0.9, 0.1], [0.6, 0.4]]))
        >>> held = hold_proportions(logits, jnp.ones(2), jnp.array([0.5, 0.5]))
        >>> [round(p, 4) for p in jnp.exp(held.log_targets[:, 0]).tolist()]
        [0.7101, 0.2899]
    """
    share = safe_divide(weight, weight.sum())
    has_rows = weight.sum() > 0
    logits = logits - logits.max(-1, keepdims=True)
    impossible = jnp.isneginf(logits)
    lowest = jnp.where(impossible | (share == 0)[:, None], 0, logits).min()
    logits = jnp.where(impossible, lowest - 30, logits)
    logits = jnp.where((proportions > 0) | ~has_rows, logits, -jnp.inf)
    start = jnp.zeros_like(proportions) if start is None else start
    return _solve(logits, share, proportions * has_rows, start)


@jax.custom_jvp
def _solve(
    logits: jax.Array, share: jax.Array, proportions: jax.Array, start: jax.Array
) -> Held:
    def stage(state: _Stage, number: jax.Array) -> Step[_Stage]:
        held, softness, is_sharpening = state
        # Huge offsets have no bits left for small corrections, so those are folded
        # into the logits stage by stage. Folding rounds the logits, so once the offsets
        # are modest again, the stage starts from the originals.
        is_modest = jnp.abs(held.offsets).max() < _MODEST * softness
        unfolded = jnp.where(is_modest | (number == 1), held.offsets, 0)
        base = jnp.where(is_modest, logits, held.log_targets)
        softened = (base + unfolded) / softness
        offsets, solved = _newton(jax.nn.softmax(softened), share, proportions)
        total = held.offsets + offsets * softness
        log_targets = jax.nn.log_softmax(softened + offsets) * softness
        held = Held(log_targets, total - total.mean())
        repeat = (jnp.ptp(offsets) > _REACH) & (
            is_sharpening | (number < _DIRECT_STAGES)
        )
        done = (softness == 1) & (solved | (is_sharpening & ~repeat))

        def sharpened() -> jax.Array:
            counted = jnp.isfinite(held.log_targets) & (share > 0)[:, None]
            spread = -jnp.where(counted, held.log_targets, 0).min()
            following = jnp.where(is_sharpening, softness, spread) / _SHARPENING
            return jnp.maximum(following, 1)

        softness = jax.lax.cond(repeat | done, lambda: softness, sharpened)
        return Step((held, softness, is_sharpening | ~repeat), {}, converged=done)

    first = Held(logits, start), jnp.ones((), logits.dtype), jnp.array(False)
    return iterate(stage, Step(first, {}), max_steps=_MOST_STAGES).model[0]


@_solve.defjvp
@at_full_precision
def _solve_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[Held, Held]:
    held = _solve(*primals)
    _, share, _, _ = primals
    d_logits, d_share, d_proportions, _ = tangents
    targets = jnp.exp(held.log_targets)

    def centered(change: jax.Array) -> jax.Array:
        return change - (targets * change).sum(-1, keepdims=True)

    d_gap = d_share @ targets + share @ (targets * centered(d_logits)) - d_proportions
    hessian = _hessian(targets.T @ (share[:, None] * targets))
    d_offsets = -jnp.linalg.pinv(hessian, hermitian=True) @ d_gap
    return held, Held(centered(d_logits + d_offsets), d_offsets)


def _hessian(overlap: jax.Array) -> jax.Array:
    """The Hessian of f from E[r rᵀ], as a graph Laplacian: nothing in it cancels."""
    is_diagonal = jnp.eye(len(overlap), dtype=bool)
    overlap = jnp.where(is_diagonal, 0, overlap)
    return jnp.where(is_diagonal, overlap.sum(0), -overlap)


def _solve_positive(matrix: jax.Array, values: jax.Array) -> jax.Array:
    """NaN unless it is positive definite. `solve` takes far longer to compile."""
    lower = jax.lax.linalg.cholesky_p.bind(matrix.T)  # As LAPACK lays it out.
    return jax.scipy.linalg.cho_solve((lower, True), values)


class _Point(NamedTuple):
    offsets: jax.Array
    total: jax.Array  # [n]: what each row sums to once shifted.
    gap: jax.Array  # The gradient of f.
    hessian: jax.Array


def _newton(
    posteriors: jax.Array, share: jax.Array, proportions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return the best offsets found within reach, and whether they are a solution."""
    noise = 8 * jnp.finfo(posteriors.dtype).eps
    root = jnp.sqrt(share)

    def evaluate(offsets: jax.Array) -> _Point:
        scale = jnp.exp(offsets)
        total = posteriors @ scale
        rooted = posteriors * scale * (root / total)[:, None]
        overlap = rooted.T @ rooted
        masses = overlap.sum(0)
        gap = masses - proportions * masses.sum()
        return _Point(offsets, total, gap, _hessian(overlap))

    def size(point: _Point) -> jax.Array:
        return jnp.abs(point.gap).max()

    def step(
        state: tuple[_Point, jax.Array], number: jax.Array
    ) -> Step[tuple[_Point, jax.Array]]:
        point, radius = state
        damping = (jnp.abs(point.gap) + size(point) / 10) / radius
        damping += noise * point.hessian.max()
        move = -_solve_positive(point.hessian + jnp.diag(damping), point.gap)
        # Step 0 stays where it is. So does one whose damping was lost in rounding.
        move = jnp.clip(move - move.mean(), -_REACH / 2, _REACH / 2)
        move = jnp.where(jnp.isnan(move), 0, move)
        trial = evaluate(point.offsets + move)

        rise = share @ jnp.log(trial.total / point.total) - proportions @ move
        expected = jnp.abs(point.gap @ move + move @ point.hessian @ move / 2)
        # Near the solution the change in f drowns in rounding; the gap does not.
        length = jnp.abs(move).max()
        is_flat = jnp.abs(rise) <= noise * (1 + length)
        quality = jnp.where(is_flat, size(trial) < size(point), -rise / expected)
        is_better = (quality > 0) | (number == 0)
        point = jax.tree.map(lambda a, b: jnp.where(is_better, a, b), trial, point)
        shorter = jnp.where(length > 0, jnp.minimum(radius, length), radius) / 2.5
        radius *= jnp.where(quality > 0.75, 2.5, 1)
        radius = jnp.where(quality > 0.25, radius, shorter)
        radius = jnp.where(number == 0, _FIRST_RADIUS, radius)
        go_on = (size(point) > noise) & (jnp.ptp(point.offsets) <= _REACH)
        return Step((point, radius), {}, converged=~go_on)

    zeros = jnp.zeros_like(proportions)
    blank = _Point(zeros, jnp.ones_like(share), zeros, jnp.diag(zeros))
    start = Step((blank, jnp.ones((), share.dtype)), {})
    point, _ = iterate(step, start, max_steps=_NEWTON_STEPS, from_zero=True).model
    return point.offsets, ~(size(point) > 10 * noise)
