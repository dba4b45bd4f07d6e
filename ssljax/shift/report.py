"""The result of `diagnose`: its figures, their reading, and the printed report."""

import dataclasses
import textwrap
from typing import Any

# An accuracy within this many standard errors of a half is chance.
_CHANCE = 3
# Past this accuracy, most of the target lies where the source has almost no rows.
_APART = 0.9
_LISTED = 10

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
    source_proportions: dict[Any, float]
    target_proportions: dict[Any, float]
    source_only: list[Any]
    target_only: list[Any]
    differences: list[tuple[Any, float]]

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


def _listed(names: list[Any]) -> str:
    if not names:
        return "none"
    more = ", ..." if len(names) > _LISTED else ""
    return f"{len(names)} ({', '.join(map(repr, names[:_LISTED]))}{more})"
