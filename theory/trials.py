"""Random samples from a finite problem, and what Theorems 2 and 3 make of each."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from ssljax._base import checks
from ssljax._base.numerics import full_precision
from theory.problems import FiniteProblem

# About how many numbers the trials of one vmapped batch may hold together.
_BATCH_ELEMENTS = 2**22

T = TypeVar("T")


class Domain(NamedTuple):
    """A `FiniteProblem` on the device, without the points that cannot be drawn."""

    predictions: jax.Array
    incompatibility: jax.Array
    labels: jax.Array
    probabilities: jax.Array
    errors: jax.Array

    @classmethod
    def of(cls, problem: FiniteProblem) -> "Domain":
        drawn = problem.probabilities > 0
        arrays = [getattr(problem, name)[..., drawn] for name in cls._fields[:-1]]
        dtype = checks.float_dtype()
        return cls(*(jnp.asarray(a.astype(dtype)) for a in (*arrays, problem.errors)))

    def draw(self, key: jax.Array, size: int) -> jax.Array:
        """The positions of `size` independent points."""
        return jax.random.choice(key, len(self.labels), (size,), p=self.probabilities)


@functools.partial(jax.jit, static_argnums=(0, 3, 4, 5))
def run_trials(
    trial: Callable[..., T],
    domain: Domain,
    key: jax.Array,
    trials: int,
    num_unlabeled: int,
    num_labeled: int,
    *arguments: jax.Array,
) -> T:
    """Stack `trial` over fresh samples, vmapped in batches of bounded memory."""

    def one(key: jax.Array) -> T:
        point_key, label_key = jax.random.split(key)
        points = domain.draw(point_key, num_unlabeled + num_labeled)
        unlabeled, labeled = jnp.split(points, [num_unlabeled])
        labels = jax.random.bernoulli(label_key, domain.labels[labeled])
        with full_precision():
            return trial(domain, unlabeled, labeled, labels, *arguments)

    hypotheses, points = domain.predictions.shape
    elements = hypotheses * max(hypotheses, points) + num_unlabeled + num_labeled
    # A last, shorter batch would be compiled separately.
    batch = min(trials, max(1, _BATCH_ELEMENTS // elements))
    keys = jax.random.split(key, trials + -trials % batch)
    results = jax.lax.map(one, keys, batch_size=batch)
    return jax.tree.map(lambda result: result[:trials], results)


def worst_survivors(
    domain: Domain,
    unlabeled: jax.Array,
    labeled: jax.Array,
    labels: jax.Array,
    prefixes: jax.Array,
) -> jax.Array:
    """Theorem 2: the hypothesis of largest true error that neither sample refutes.

    The labels have no noise. There is one result for each row of `prefixes`, which
    says how many unlabeled and labeled points to use.
    """

    def refuted_at(sample: jax.Array, refutes: jax.Array) -> jax.Array:
        never = jnp.full(len(domain.labels), len(sample))
        first_drawn = never.at[sample].min(jnp.arange(len(sample)))
        return jnp.where(refutes, first_drawn, never).min(1)

    survives = refuted_at(unlabeled, domain.incompatibility > 0) >= prefixes[:, :1]
    is_wrong = domain.predictions != domain.labels
    survives &= refuted_at(labeled, is_wrong) >= prefixes[:, 1:]
    return jnp.where(survives, domain.errors, -1).argmax(1)


def selected_and_comparator(
    domain: Domain, unlabeled: jax.Array, labeled: jax.Array, labels: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Theorem 3: the selected hypothesis, the one that sets the bound, and its splits.

    This is `select_hypothesis` on counts of points, so that its cost does not grow
    with the sample. Unlabeled errors are taken over both samples.
    """
    predictions, none = domain.predictions, jnp.zeros_like(domain.labels)
    drawn = none.at[labeled].add(1)
    ones = none.at[labeled].add(labels.astype(none.dtype))
    errors = (predictions @ (drawn - 2 * ones) + ones.sum()) / len(labeled)
    incompatibility = domain.incompatibility @ drawn.at[unlabeled].add(1)

    signs = 2 * predictions - 1
    is_same_split = (signs * (drawn > 0)) @ signs.T == (drawn > 0).sum()
    enters_at = jnp.where(is_same_split, incompatibility, jnp.inf).min(1)
    is_first = is_same_split.argmax(1) == jnp.arange(len(signs))
    splits = (is_first & (enters_at <= incompatibility[:, None])).sum(1)

    epsilon_hat = jnp.sqrt(24 / len(labeled) * jnp.log(8 * splits))
    comparator = jnp.argmin(domain.errors + epsilon_hat)
    return jnp.argmin(errors + epsilon_hat), comparator, splits[comparator]
