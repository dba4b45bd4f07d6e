"""How far apart two domains are, and in what way."""

import dataclasses
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.numerics import full_precision, safe_divide
from ssljax._base.types import Label
from ssljax._linalg import matrix
from ssljax._runtime.interrupts import interruptible
from ssljax._runtime.programs import compiled
from ssljax.core.fitting import as_working_type, check_data, check_fit
from ssljax.core.folds import cross_fit
from ssljax.core.names import column_names
from ssljax.core.rows import Rows
from ssljax.core.staging import flattened, tame_absent_rows
from ssljax.estimate.proportions import labeled_proportions
from ssljax.features.scaling import Standardize, TfIdf, choose_scaling
from ssljax.shift.domain_classifier import DomainClassifier
from ssljax.shift.domains import Domains, domain_weights, source_labels_only
from ssljax.shift.label_shift import LabelShift, estimate_proportions
from ssljax.shift.robust import effective_sample_size, normalize
from ssljax.supervised.logistic import LogisticRegression

_FOLDS = 5
_LEARNER = LogisticRegression(0.05, tol=1e-3)  # For rows of about unit length.
# A feature is missing from a domain if this many of its rows were expected to have it.
_EXPECTED_ROWS = 5
_LISTED = 10
# An accuracy within this many standard errors of a half is chance.
_CHANCE = 3
# Past this accuracy, most of the target lies where the source has almost no rows.
_APART = 0.9

_TITLES = {"none": "no bias", "distribution bias": "domains that barely overlap"}
_READINGS = {
    "none": (
        "These tests cannot tell the domains apart.",
        "a plain source model, or ssljax.Auto.",
    ),
    "class imbalance": (
        "A change in P(Y) explains the difference: with the classes reweighted, the "
        "domains look alike.",
        "ssljax.LabelShift.",
    ),
    "sampling bias": (
        "P(X) differs, but the source covers the target, as it would if it were a "
        "biased sample of it.",
        "ssljax.ImportanceWeighted, or EM on the target rows.",
    ),
    "distribution bias": (
        "Much of the target lies where the source has no rows, so no weighting can "
        "stand in for it, and the estimated class proportions may be far off. Nothing "
        "shows that P(Y | X) is the same there, so allow for distribution bias.",
        "ssljax.SCL, ssljax.SelfTraining with class_proportions, or ssljax.Auto.",
    ),
}


@dataclasses.dataclass(frozen=True, repr=False)
class Diagnosis:
    """How two domains differ. Printing it gives a report.

    Attributes:
        source_rows: How many rows of positive weight the source has.
        target_rows: Likewise.
        domain_accuracy: Of a classifier that tells the domains apart on held-out rows,
            both domains counting alike. 0.5 is chance.
        remaining_accuracy: The same, once the source's classes are weighted to the
            target's estimated proportions.
        standard_error: Of `domain_accuracy`, were the domains alike.
        effective_sample_size: Of the source under that classifier's weights.
        source_proportions: Each class's share of the labeled source rows.
        target_proportions: The estimate of `LabelShift`'s EM.
        source_only: Features that the target lacks though five of its rows would be
            expected to have them, the most frequent first.
        target_only: Likewise.
        differences: The ten features whose means differ most, each with the target's
            mean less the source's, in standard deviations.
    """

    source_rows: int
    target_rows: int
    domain_accuracy: float
    remaining_accuracy: float
    standard_error: float
    effective_sample_size: float
    source_proportions: dict[Label, float]
    target_proportions: dict[Label, float]
    source_only: list[Label]
    target_only: list[Label]
    differences: list[tuple[Label, float]]

    @property
    def kind(self) -> str:
        """`"none"`, `"class imbalance"`, `"sampling bias"` or `"distribution bias"`.

        The last means only that the domains barely overlap, so that a change in
        P(y | x), which the term denotes, must be allowed for. No test here shows one.
        """
        chance = 0.5 + _CHANCE * self.standard_error
        if self.domain_accuracy >= _APART and self.remaining_accuracy >= _APART:
            return "distribution bias"
        if self.domain_accuracy <= chance:
            return "none"
        explained = self.remaining_accuracy - 0.5 <= (self.domain_accuracy - 0.5) / 2
        if explained and self.remaining_accuracy <= chance:
            return "class imbalance"
        return "sampling bias"

    def __repr__(self) -> str:
        reading, advice = _READINGS[self.kind]
        proportions = (
            f"{label!r} {share:.0%} to {self.target_proportions[label]:.0%}"
            for label, share in self.source_proportions.items()
        )
        differences = (f"{name!r} {size:+.2f}" for name, size in self.differences)
        figures = [
            f"Rows: {self.source_rows} source, {self.target_rows} target",
            f"Domain classifier accuracy: {self.domain_accuracy:.1%} (chance is 50% ± "
            f"{self.standard_error:.1%}); {self.remaining_accuracy:.1%} with the "
            "classes reweighted",
            f"Effective sample size: {self.effective_sample_size:.0f} source rows",
            "Class proportions, source to target (estimated): "
            + ", ".join(proportions),
            f"Features in the source only: {_listed(self.source_only)}",
            f"Features in the target only: {_listed(self.target_only)}",
            "Features that differ most (target less source, in standard deviations): "
            + ", ".join(differences),
        ]
        verdict = [
            f"The evidence fits: {_TITLES.get(self.kind, self.kind)}. {reading}",
            f"Try: {advice}",
            "A change in P(Y | X) cannot be seen without target labels, so "
            "distribution bias and problem bias are neither shown nor ruled out. Label "
            "a few target rows to check.",
        ]
        return "\n".join(
            textwrap.fill(line, 88, subsequent_indent="  ")
            for line in [*figures, "", *verdict]
        )


def _listed(names: list[Label]) -> str:
    if not names:
        return "none"
    more = ", ..." if len(names) > _LISTED else ""
    return f"{len(names)} ({', '.join(map(repr, names[:_LISTED]))}{more})"


class _Evidence(NamedTuple):
    accuracy: jax.Array
    remaining_accuracy: jax.Array
    standard_error: jax.Array
    effective_sample_size: jax.Array
    source_proportions: jax.Array
    target_proportions: jax.Array
    frequencies: (
        jax.Array
    )  # [2, d]: the share of each domain's rows that have a feature.
    differences: (
        jax.Array
    )  # [d]: the target's mean less the source's, in pooled deviations.


def diagnose(
    data: Rows, names: Iterable[Label] | None = None, *, key: jax.Array | None = None
) -> Diagnosis:
    """Measure how the target differs from the source. Print the result for a report.

    It reads no target label, and runs on the host. Its classifiers are linear: in
    tf-idf for sparse features, and in standardized values and their squares otherwise.

    Args:
        data: As from `Data.from_domains`; otherwise the unlabeled rows are the target.
        names: A name for each column; by default its number.
        key: The source of the folds; a fixed key by default.

    Examples:
        >>> source, labels = [[9, 0], [0, 9]] * 100, ["a", "b"] * 100
        >>> target = [[9, 0]] * 180 + [[0, 9]] * 20
        >>> data = Data.from_domains(source=source, labels=labels, target=target)
        >>> diagnose(data).kind
        'class imbalance'
    """
    if checks.is_traced(data):
        raise TypeError("diagnose writes a report. Call it outside jit and vmap.")
    check_data(data)
    data = tame_absent_rows(flattened(data).bare())
    check_fit(LabelShift(_LEARNER), data)
    data = source_labels_only(as_working_type(data))
    data = dataclasses.replace(data, x=matrix.side_by_side(data.x))
    names = column_names("names", names, data.x.shape[1])
    scaling = choose_scaling(matrix.to_host(data.x), data.weight)
    found = jax.device_get(_measure(data, scaling, checks.random_key(key)))

    sizes = [int(np.count_nonzero(side)) for side in domain_weights(data)]

    def only_in(side: int) -> list[Label]:
        own, other = found.frequencies[side], found.frequencies[1 - side]
        expected = own * min(sizes)
        lone = np.flatnonzero((other == 0) & (expected >= _EXPECTED_ROWS - 1e-3))
        return [names[j] for j in lone[np.argsort(-own[lone], kind="stable")]]

    def by_class(shares: np.ndarray) -> dict[Label, float]:
        return dict(zip(data.classes, shares.tolist(), strict=True))

    largest = np.argsort(-abs(found.differences), kind="stable")[:_LISTED]
    return Diagnosis(
        source_rows=sizes[0],
        target_rows=sizes[1],
        domain_accuracy=float(found.accuracy),
        remaining_accuracy=float(found.remaining_accuracy),
        standard_error=float(found.standard_error),
        effective_sample_size=float(found.effective_sample_size),
        source_proportions=by_class(found.source_proportions),
        target_proportions=by_class(found.target_proportions),
        source_only=only_in(0),
        target_only=only_in(1),
        differences=[(names[j], float(found.differences[j])) for j in largest],
    )


@compiled
def _measure(data: Rows, scaling: TfIdf | Standardize, key: jax.Array) -> _Evidence:
    with full_precision():
        x = scaling(data.x)
        raw, scaled = Domains.of(data), dataclasses.replace(data, x=x)
        held_out = cross_fit(_LEARNER, scaled, key, _FOLDS, pool=False)
        prior = labeled_proportions(data)
        proportions = estimate_proportions(held_out.log_proba, scaled).model
        classes = jnp.where(
            data.labeled[:, None], data.targets, jnp.exp(held_out.log_proba)
        )
        rebalanced = raw.source * (classes @ safe_divide(proportions, prior))

        features = x
        if isinstance(scaling, Standardize):  # Squares show a change in spread.
            squared = matrix.squared(x)
            spreads = Standardize.of(squared, data.weight)(squared)
            features = matrix.side_by_side((x, spreads))
        accuracies, log_odds = jax.lax.map(
            interruptible(
                lambda source: _tell_apart(Domains(features, source, raw.target), key)
            ),
            jnp.stack([raw.source, rebalanced]),
        )
        shares = jnp.stack(raw.shares)
        means, squares = shares @ x, shares @ matrix.squared(x)
        variance = squares.mean(0) - means.mean(0) ** 2
        variance = jnp.where(variance > 1e-6 * squares.mean(0), variance, 0)
        return _Evidence(
            accuracy=accuracies[0],
            remaining_accuracy=accuracies[1],
            standard_error=jnp.linalg.norm(shares) / 4,
            effective_sample_size=effective_sample_size(
                raw.source * normalize(log_odds[0], raw.source)
            ),
            source_proportions=prior,
            target_proportions=proportions,
            frequencies=shares @ matrix.map_entries(lambda v, _, __: v != 0, data.x),
            differences=safe_divide(means[1] - means[0], jnp.sqrt(variance)),
        )


def _tell_apart(domains: Domains, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The held-out accuracy, with both domains counting alike, and the log odds."""
    source, target = domains.shares
    size = domains.present.sum() / 2
    balanced = Domains(domains.x, size * source, size * target)
    log_odds, _ = DomainClassifier(_LEARNER, folds=_FOLDS).log_odds(balanced, key)
    is_target = (log_odds > 0).astype(source.dtype)
    return (1 + (target - source) @ is_target) / 2, log_odds
