"""The account that `Auto` gives of its search."""

import dataclasses
from typing import Any

import numpy as np

from ssljax.auto.candidates import Stage
from ssljax.auto.forms import Forms
from ssljax.auto.model import Explanation, Trial
from ssljax.auto.weighing import Judge, Outcome


def trial(outcome: Outcome, weight: float, judge: Judge, row_shares: Any) -> Trial:
    """One candidate's line."""
    accuracy = loss = None
    if len(row_shares):
        accuracy = judge.accuracy(outcome.held_out, row_shares)
        loss = float(row_shares @ judge.losses(outcome.held_out))
    name, stage, *_ = outcome.candidate
    uses_unlabeled = stage > Stage.LABELS and bool(judge.unlabeled.any())
    return Trial(name, uses_unlabeled, accuracy, loss, float(weight))


def setting(forms: Forms, labeled: Any) -> str:
    """The data, and how its features were treated."""
    unlabeled = np.count_nonzero(forms.data.weight) - labeled.sum()
    treatment = "dense, and were standardized"
    if forms.is_sparse:
        sublinear = forms.scaling.sublinear
        treatment = "sparse, and got " + ("tf-idf" if sublinear else "unit length")
    graph = "the data's own. It informs fit.targets and the scores below, but new "
    graph += "rows are labeled by their features alone, perhaps far worse"
    if forms.data.graph is None:
        graph = f"that of the {forms.neighbors} nearest neighbors"
    return (
        f"Fitted on {labeled.sum()} labeled and {unlabeled} unlabeled rows. The "
        f"{forms.raw.shape[1]} features are {treatment}. "
        + ("No graph was built." if not forms.has_graph else f"The graph is {graph}.")
    )


def verdict(
    outcomes: list[Outcome], weights: Any, judge: Judge, row_shares: Any, shifted: bool
) -> tuple[bool | None, str]:
    """Whether the unlabeled rows helped, and the same in words."""
    supervised = [o for o in outcomes if o.candidate.stage == Stage.LABELS]
    if not judge.unlabeled.any():
        return None, "No unlabeled rows were used, so the model is supervised."
    if not len(row_shares) or not supervised:
        return None, (
            "No label could be held out, so there is no evidence that unlabeled data "
            "helped. Label at least two rows in each class."
        )
    best = max(supervised, key=lambda o: judge.accuracy(o.held_out, row_shares))
    mixed = np.tensordot(weights, [outcome.held_out for outcome in outcomes], 1)
    gains = judge.is_right(mixed) - judge.is_right(best.held_out)
    gain = row_shares @ gains
    helped = bool(gain > np.linalg.norm(row_shares * (gains - gain)) + 1e-6)
    ours, theirs = (judge.accuracy(p, row_shares) for p in (mixed, best.held_out))
    text = (
        f"Unlabeled data {'seemed' if helped else 'did not seem'} to help. On "
        f"{len(row_shares)} held-out labels the model scores {ours:.1%}, against "
        f"{theirs:.1%} for {best.candidate.name} alone. Those labels also chose the "
        "weights, so the first figure is optimistic."
    )
    if shifted:
        text += " They are from the source, and say little of the target."
    return helped, text


def without_true_labels(explanation: Explanation) -> Explanation:
    """Scores against seed rules would show only that the rules were learned."""
    return dataclasses.replace(
        explanation,
        trials=tuple(t._replace(accuracy=None, loss=None) for t in explanation.trials),
        helped=None,
        verdict=(
            "The labels came from seed rules, so there is no true label to score "
            "against, and no accuracy is given. Label some random rows to measure it."
        ),
    )
