"""Whether a learner can learn from the kind of supervision that the data has."""

from collections.abc import Iterator

import numpy as np

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax.core.abilities import Declares
from ssljax.core.rows import Rows

_FEW_SILENT = 0.01


def check_kind(learner: Declares, data: Rows) -> None:
    """Refuse what shows in the data's structure."""
    name = type(learner).__name__
    if data.is_multilabel and not learner.abilities.takes_multilabel:
        raise ValueError(
            f"data has several labels a row, and {name} gives each row one. Wrap it in "
            "ssljax.OneVsRest, or use ssljax.Auto."
        )


def requirements(learner: Declares, data: Rows) -> Iterator[Requirement]:
    """There is enough to learn from."""
    mass = data.weight @ data.targets
    if data.is_multilabel:
        yield Requirement(
            mass.any(), "data has no row of positive weight that has a label."
        )
        return
    if data.votes is not None and learner.abilities.uses_votes:
        is_named = (mass + data.votes.counts(data.weight).sum(0)) > 0
        yield Requirement(
            is_named.any() & (len(data.classes) > 1),
            "data needs a vote or a label, and two classes. If all votes are for one, "
            "name the class of the silent rows with other=.",
        )
        if data.other is not None:
            is_silent = (
                data.votes.matrix @ np.ones(data.votes.matrix.shape[1], mass.dtype) == 0
            )
            yield Requirement(
                is_named[data.classes.index(data.other.label)]
                | (
                    data.weight @ (is_silent & ~data.labeled)
                    > _FEW_SILENT * data.weight.sum()
                ),
                "No label or vote names the other class, and nearly every row has one, "
                "so nothing speaks for it. Let a source abstain or give that answer, "
                "or leave the votes out, so that its share is estimated.",
            )
        return
    if data.votes is not None:
        yield Requirement(
            (mass > 0).sum() > 1,
            "data has true labels of under two classes, and this learner reads no "
            "votes. Wrap it in ssljax.DawidSkene, or use ssljax.Auto.",
        )
    if data.other is not None:
        yield Requirement(
            mass[data.classes.index(data.other.label)] > 0,
            "No row is labeled as the other class, so this learner would never predict "
            "it. Label some, as compare needs too; or fit ssljax.Auto, which estimates "
            "its share from the unlabeled rows.",
        )
    yield from checks.label_requirements("data", mass > 0)
