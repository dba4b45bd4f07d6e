"""Whether to heed each source of votes, and how often it is right."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base.tables import table_lines
from ssljax._linalg import matrix
from ssljax.core.rows import Rows, presence
from ssljax.core.votes import Votes

# A useful source agrees with a witness by at least this many standard errors, times the
# root of its number of votes; but no more are ever asked of it than half of the most.
_LEAST_SKILL, _MOST_ERRORS = 0.25, 7.0
_LOG_ODDS_OF_USE = 1.5


class Voter(NamedTuple):
    """One source of votes.

    Attributes:
        coverage: The share of the rows on which it votes.
        accuracy: The share of its votes that seem right. It is an estimate, from the
            other sources, the rows and any true labels; `None` if it never votes.
        say: What it counted for: 1, less for one of several copies, or 0 if its votes
            could not be told from random ones.
        unread: How many of its answers named no class, and so abstained.
    """

    coverage: float
    accuracy: float | None
    say: float
    unread: int


def voters(data: Rows, proba: np.ndarray, say: np.ndarray) -> dict[str, Voter]:
    """By name, given a fit's labeling of the rows. It runs on the host."""
    votes, weight, count = data.votes, np.asarray(data.weight), len(data.classes)
    assert votes is not None
    mass = matrix.to_host(votes.matrix).T @ (weight[:, None] * proba.astype(float))
    mass = mass.reshape(-1, count, count)
    totals, rights = mass.sum((1, 2)).tolist(), mass.trace(0, 1, 2).tolist()
    each = zip(votes.names, totals, rights, say.tolist(), votes.unread, strict=True)
    return {
        name: Voter(
            round(total / float(weight.sum()), 6),
            right / total if total else None,
            *rest,
        )
        for name, total, right, *rest in each
    }


def voter_lines(found: Mapping[str, Voter], most: int = 5) -> list[str]:
    """A table of those that vote most, and a line on what was set aside."""
    if not found:
        return []
    ranked = sorted(found.items(), key=lambda pair: -pair[1].coverage)
    rows = [("source of votes", "coverage", "seems right")] + [
        (
            f"{name:.40}",
            f"{own.coverage:.1%}",
            f"{own.accuracy:.0%}" if own.coverage else "-",
        )
        for name, own in ranked[:most]
    ]
    lines = [f"  {line}" for line in table_lines(rows, "<>>")]
    lines += [f"  and {len(ranked) - most:,} more"] * (len(ranked) > most)
    ignored = [repr(name) for name, own in ranked if own.say == 0]
    if ignored:
        lines.append(f"Ignored, as no better than chance: {', '.join(ignored):.50}.")
    if unread := sum(own.unread for own in found.values()):
        lines.append(f"Answers that name no class, and so abstain: {unread:,}.")
    return lines


def tally(votes: Votes, say: jax.Array) -> jax.Array:
    """How much say is behind each class, `[n, K]`."""
    count = votes.matrix.shape[1] // len(say)
    each = say[:, None, None] * jnp.eye(count, dtype=say.dtype)
    return votes.matrix @ each.reshape(-1, count)


def screened(data: Rows, view: jax.Array | None) -> jax.Array:
    """The sources' say, but 0 for those that follow neither the others nor the rows.

    EM alone would keep them: where few others vote, a source confirms itself.

    Args:
        data: With its votes.
        view: Probabilities of each row from a fit that did not see its votes, `[n, K]`.
    """
    votes = data.votes
    assert votes is not None
    counts = votes.counts(presence(data))
    others = tally(votes, votes.say) + data.targets
    # Each vote is in that tally itself, with its copies.
    centered = counts - counts.mean(1, keepdims=True)
    own = counts * (1 - 1 / len(data.classes) - centered / presence(data).sum())
    evidence = _agreement(data, votes, others, own.sum(1))
    if view is None:  # Nothing could bear out a rule whose rows no other covers.
        evidence = jnp.where((counts > 0).sum(1) > 1, evidence, jnp.inf)
    else:
        evidence = jnp.maximum(evidence, _agreement(data, votes, view, 0.0))
    expected = jnp.minimum(_LEAST_SKILL * jnp.sqrt(counts.sum(1)), _MOST_ERRORS)
    is_random = _LOG_ODDS_OF_USE + expected * (evidence - expected / 2) < 0
    is_any_left = (~is_random & counts.any(1)).any()
    return jax.lax.stop_gradient(jnp.where(is_random & is_any_left, 0, votes.say))


def _agreement(
    data: Rows, votes: Votes, witness: jax.Array, own: jax.Array | float
) -> jax.Array:
    """In standard errors, of either sign: a source that is always wrong tells too."""
    present, count = presence(data), len(data.classes)
    witness = jnp.where(present[:, None] > 0, witness, 0)
    witness -= witness.mean(1, keepdims=True)
    witness = present[:, None] * (witness - present @ witness / present.sum())
    total = (votes.matrix.T @ witness).reshape(-1, count, count).trace(0, 1, 2)
    variance = votes.counts(present) @ jnp.square(witness).sum(0) / present.sum()
    return abs(total - own) * jax.lax.rsqrt(variance + 1e-6)
