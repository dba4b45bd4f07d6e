"""The account that `Auto` gives of its search."""

from typing import Any

import numpy as np

from ssljax._base.messages import Argument, Function, Message
from ssljax.auto.candidates import Stage
from ssljax.auto.forms import Forms
from ssljax.auto.model import Explanation, Trial
from ssljax.auto.search import Search
from ssljax.auto.weighing import Blend
from ssljax.estimate.intervals import score_reach

_Z = 1.645  # For 90%.
_FEWEST_HELD = 10  # With fewer, the interval would be most of 0 to 1.
_FEW_LABELS = 5
_LISTED = 5


def explain(search: Search, blend: Blend, *, is_seeded: bool) -> Explanation:
    """`is_seeded`: rules gave the labels, so scores would show only those learned."""
    judge = search.judge
    is_scored = len(judge.held) > 0 and not is_seeded
    trials = [
        Trial(
            member.outcome.candidate.name,
            member.outcome.candidate.stage > Stage.LABELS
            and bool(judge.unlabeled.any()),
            judge.accuracy(member.held_out) if is_scored else None,
            judge.loss(member.held_out) if is_scored else None,
            float(weight),
        )
        for member, weight in zip(blend.members, blend.weights, strict=True)
    ]
    trials += [
        Trial(f"{name} (failed)", False, None, None, 0.0) for name in search.failures
    ]
    return Explanation(
        _setting(search),
        tuple(trials),
        tuple(zip(search.data.classes, judge.shares.tolist(), strict=True)),
        *_verdict(search, blend, is_seeded),
        *_outlook(search, blend, is_seeded),
        _advice(search, blend, is_seeded),
    )


def _setting(search: Search) -> str:
    labeled = search.labeled.sum()
    unlabeled = np.count_nonzero(search.data.weight) - labeled
    connected = [f.forms for f in search.fitters if f.forms.was_connected]
    if search.data.graph is None:
        graph = "No graph was built."
        if connected:
            graph = (
                f"The graph is that of the {connected[0].neighbors} nearest neighbors."
            )
    elif connected:
        graph = (
            "The graph is the data's own. It informs fit.targets and the scores below, "
            "but new rows are labeled by their features alone, perhaps far worse."
        )
    else:
        graph = "The data's graph was not used."
    origin = (
        "look like a random sample"
        if search.judge.is_random
        else "were not taken for a random sample"
    )
    return " ".join(
        [
            f"Fitted on {labeled} labeled and {unlabeled} unlabeled rows.",
            *(_treatment(f.forms) for f in search.fitters if f.forms.kind != "joint"),
            graph,
            *["The class names counted as evidence."] * (search.names is not None),
            f"The labeled rows {origin}.",
        ]
    )


def _treatment(forms: Forms) -> str:
    treatment = {"table": "were standardized", "embeddings": "were taken as embeddings"}
    if forms.is_sparse:
        treatment["words"] = "got " + (
            "tf-idf" if forms.scaling.sublinear else "unit length"
        )
    return f"{forms.raw.shape[1]} features {treatment[forms.kind]}."


def _verdict(search: Search, blend: Blend, is_seeded: bool) -> tuple[bool | None, str]:
    """Whether the unlabeled rows helped, and the same in words."""
    judge, shares = search.judge, search.judge.row_shares
    supervised = [m for m in blend.members if m.outcome.candidate.stage == Stage.LABELS]
    if is_seeded:
        return None, (
            "The labels came from seed rules, so there is no true label to score "
            "against."
        )
    has_names = search.names is not None
    if not judge.unlabeled.any():
        if has_names and judge.weight[~search.labeled].any():
            return None, "Unlabeled rows served only to match the class names to rows."
        return None, "No unlabeled rows were used, so the model is supervised."
    if not len(shares) or not supervised:
        return (
            None,
            "For want of labels, there is no evidence that unlabeled data helped.",
        )
    if len(supervised) == len(blend.members):
        if search.failures:
            return None, "No learner that uses unlabeled data could be fitted."
        return False, (
            "Unlabeled data did not seem to help: trees on the labels alone were so "
            "far ahead that the learners that use it were skipped."
        )
    best = max(supervised, key=lambda member: judge.accuracy(member.held_out))
    gains = judge.is_right(blend.held_out) - judge.is_right(best.held_out)
    gain = shares @ gains
    helped = bool(gain > np.linalg.norm(shares * (gains - gain)) + 1e-6)
    return helped, (
        f"Unlabeled data{' and class names' * has_names} "
        f"{'seemed' if helped else 'did not seem'} to help. On "
        f"{len(shares)} held-out labels{' of the source' * judge.shifted} the model "
        f"scores {judge.accuracy(blend.held_out):.0%}, and the best learner from the "
        f"labels alone {judge.accuracy(best.held_out):.0%}."
    )


def _outlook(
    search: Search, blend: Blend, is_seeded: bool
) -> tuple[tuple[float, float, float] | None, str]:
    """The expected accuracy with Wilson's interval, and the same in words."""
    judge, size = search.judge, search.judge.size
    reasons = {
        "rules gave the labels": is_seeded,
        "the labels are from the source, and say little of the target": judge.shifted,
        "no row is labeled, and the class names stood in": not search.labeled.any(),
        f"it takes {_FEWEST_HELD} labels in classes that have two or more": len(
            judge.held
        )
        < _FEWEST_HELD,
    }
    if reason := next((text for text, holds in reasons.items() if holds), None):
        return None, f"No accuracy can be given: {reason}."
    rate = min(judge.accuracy(blend.held_out), 1.0)
    down, up = (
        float(score_reach(rate * (1 - rate), sign * (1 - 2 * rate), size, _Z))
        for sign in (-1, 1)
    )
    low, high = max(rate - down, 0.0), min(rate + up, 1.0)
    text = (
        f"Expect an accuracy of about {rate:.0%}, and likely {low:.0%} to {high:.0%}, "
        "if the labeled rows are typical of their classes. Always choosing the "
        f"commonest class would give {judge.shares.max():.0%}."
    )
    if (is_untested := ~judge.truth.any(0)).any():
        text += (
            f" The estimate leaves out the rows of {_listed(search, is_untested)}, for "
            "want of two labels, and so may be far too high."
        )
    if search.data.graph is not None and any(
        f.forms.was_connected for f in search.fitters
    ):
        text += " That is for the rows of the graph; new rows may do far worse."
    return (rate, low, high), text


def _advice(search: Search, blend: Blend, is_seeded: bool) -> Message:
    judge, data = search.judge, search.data
    counts = _counts(search)
    chosen = np.bincount(blend.proba.argmax(1)[judge.unlabeled], minlength=len(counts))
    if judge.shifted or is_seeded or not counts.any():
        rows = "random rows of the target" if judge.shifted else "random rows"
        advice = Message(
            f"Next, label 50 {rows} to measure the model with ", Function("audit"), "."
        )
    elif judge.unlabeled.any() and not chosen.all():
        advice = Message(
            f"No unlabeled row was given to {_listed(search, chosen == 0)}. Next, "
            "label more of those."
        )
    elif (counts < _FEW_LABELS).any():
        advice = Message(
            f"Next, label more rows of {_listed(search, counts < _FEW_LABELS)}."
        )
    elif judge.weight[~search.labeled].any():
        advice = Message(
            "Next, label the rows from ", Function("suggest"), ", and fit again."
        )
    else:
        advice = Message("Next, add more rows, with labels or without, and fit again.")
    if not judge.counts.all():
        never = _listed(search, judge.counts == 0)
        advice = Message(
            f"For want of a label, the model never predicts {never}. ", advice
        )
    kinds = {block.kind for block in data.blocks}
    if "counts" in kinds and "embeddings" not in kinds:
        advice = Message(
            advice,
            " A pretrained encoder (",
            Argument("sentences", True),
            ") usually helps on text.",
        )
    return advice


def _counts(search: Search) -> np.ndarray:
    """The labels that the user gave each class."""
    return search.judge.targets[search.labeled].sum(0)


def _listed(search: Search, mask: Any) -> str:
    """Some classes in words, those with the fewest labels first."""
    order = np.argsort(_counts(search), kind="stable")
    names = [repr(search.data.classes[c]) for c in order if mask[c]]
    more = f" and {len(names) - _LISTED} more" if names[_LISTED:] else ""
    return ", ".join(names[:_LISTED]) + more
