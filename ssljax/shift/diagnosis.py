"""How far apart two domains are, and in what way."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.numerics import full_precision, safe_divide
from ssljax._linalg import matrix
from ssljax._runtime.interrupts import interruptible
from ssljax._runtime.programs import compiled
from ssljax.core.fitting import as_working_type, check_data, check_fit
from ssljax.core.folds import cross_fit
from ssljax.core.rows import Rows
from ssljax.core.staging import flattened, tame_absent_rows
from ssljax.estimate.proportions import labeled_proportions
from ssljax.features.scaling import Standardize, choose_scaling
from ssljax.shift import columns
from ssljax.shift.domain_classifier import DomainClassifier
from ssljax.shift.domains import Domains, source_labels_only
from ssljax.shift.label_shift import LabelShift, estimate_proportions
from ssljax.shift.report import Diagnosis
from ssljax.shift.robust import effective_sample_size, normalize
from ssljax.supervised.logistic import LogisticRegression

_FOLDS = 5
_LEARNER = LogisticRegression(0.05, tol=1e-3)  # For rows of about unit length.
# A feature is missing from a domain if this many of its rows were expected to have it.
_EXPECTED_ROWS = 5
_LISTED = 10


class _Evidence(NamedTuple):
    accuracy: Any
    remaining_accuracy: Any
    standard_error: Any
    effective_sample_size: Any
    source_proportions: Any
    target_proportions: Any
    frequencies: Any  # [2, d]: the share of each domain's rows that have a feature.
    differences: Any  # [d]: the target's mean less the source's, in pooled deviations.


def diagnose(
    data: Rows, names: Any = None, *, key: jax.Array | None = None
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
    data = tame_absent_rows(dataclasses.replace(flattened(data), encoder=None))
    check_fit(LabelShift(_LEARNER), data)
    data = source_labels_only(as_working_type(data))
    data = dataclasses.replace(data, x=matrix.side_by_side(data.x))
    names = columns.column_names(names, data.x.shape[1])
    scaling = choose_scaling(matrix.to_host(data.x), data.weight)
    found = jax.device_get(_measure(data, scaling, checks.random_key(key)))

    domains = Domains.of(data)
    sizes = [int(np.count_nonzero(side)) for side in (domains.source, domains.target)]

    def only_in(side: int) -> list[Any]:
        own, other = found.frequencies[side], found.frequencies[1 - side]
        expected = own * min(sizes)
        lone = np.flatnonzero((other == 0) & (expected >= _EXPECTED_ROWS - 1e-3))
        return [names[j] for j in lone[np.argsort(-own[lone], kind="stable")]]

    def by_class(shares: np.ndarray) -> dict[Any, float]:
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
def _measure(data: Rows, scaling: Any, key: jax.Array) -> _Evidence:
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
            features = jnp.hstack([x, Standardize.of(x * x, data.weight)(x * x)])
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
