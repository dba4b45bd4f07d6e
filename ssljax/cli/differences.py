"""How a file differs from the one that a model was trained on."""

import collections

import numpy as np

from ssljax._base.types import Label
from ssljax._linalg import matrix
from ssljax.core.encoders import Guesses
from ssljax.core.limits import Decision
from ssljax.core.model import Model
from ssljax.estimate.classes import short

_MOST_ROWS, _FEWEST_ROWS, _NAMED, _MOST_VALUES = 400, 30, 3, 1000
_STANDARD_ERRORS, _LEAST_CHANGE = 3.0, 0.02
_LEAST_DRIFT = 0.4  # In standard deviations of a trait.
_LEAST_FOLLOWING = 0.5  # Of a share's move, by the class's mean probability.
_MERE_DOUBT = (
    " The probabilities moved far less, so the cause may be that the model is unsure "
    "of new rows."
)
_READINGS = {
    "none": "no difference that matters",
    "class imbalance": "the class shares differ, and each class's rows are alike",
    "sampling bias": "some kinds of row are commoner than in training",
    "distribution bias": "the rows barely overlap with those of training",
}


class Differences:
    """Takes a file batch by batch, and keeps a tally of bounded size."""

    def __init__(self, model: Model) -> None:
        self._model, self._count, self._num_unfamiliar = model, 0, 0
        self._chosen, self._proba = np.zeros((2, len(model.classes)))
        self._news = collections.defaultdict[str, dict[str, None]](dict)
        self._random = np.random.default_rng(0)
        self._sample: list[tuple[float, np.ndarray, int]] = []

    def add(
        self,
        x: object,
        guesses: Guesses | None,
        decision: Decision,
        unfamiliar: np.ndarray,
    ) -> None:
        """The next encoded rows, and what the model made of them."""
        self._count += len(unfamiliar)
        self._num_unfamiliar += int(unfamiliar.sum())
        self._chosen += decision.chosen.sum(0)
        self._proba += decision.proba.sum(0)
        for name, values in guesses.news.items() if guesses else ():
            room = max(_MOST_VALUES - len(self._news[name]), 0)
            self._news[name] |= dict.fromkeys(values[:room])
        profile, encoder = self._model.training_profile, self._model.input_encoder
        if profile is not None and encoder is not None:
            lots = self._random.random(len(unfamiliar))
            rows = np.argsort(lots)[:_MOST_ROWS]
            own = profile.deviations(matrix.read(x)[rows], encoder.steady_blocks)
            new = zip(lots[rows], own, decision.chosen[rows].argmax(1), strict=True)
            self._sample = sorted([*self._sample, *new], key=lambda row: row[0])[
                :_MOST_ROWS
            ]

    @property
    def training_shares(self) -> dict[Label, float]:
        """Of the predicted classes; empty if the model did not keep them."""
        if (profile := self._model.training_profile) is None:
            return {}
        return dict(zip(self._model.classes, profile.shares.tolist(), strict=True))

    def report(self) -> list[str]:
        """In sentences."""
        if not self._count:
            return []
        share = self._num_unfamiliar / self._count
        lines = [f"{self._num_unfamiliar:,} rows ({share:.0%}) are unfamiliar."]
        if self._model.training_profile is None:
            lines[0] += (
                " This model tells only new categories, and texts of no known word."
            )
        for name, values in [(n, v) for n, v in self._news.items() if v][:_NAMED]:
            named = ", ".join(repr(short(value)) for value in [*values][:_NAMED])
            more = " and others" * (len(values) > _NAMED)
            lines.append(f"New in the column {name!r}: {named}{more}.")
        changes, is_borne_out = self._changes()
        if changes:
            lines.append(
                f"Shares against the training file: {', '.join(changes[:_NAMED])}."
                + _MERE_DOUBT * (not is_borne_out)
            )
        if len(self._sample) >= _FEWEST_ROWS:
            kind = self._kind(has_changes=is_borne_out)
            lines.append(f"Diagnosis of shift: {kind}; {_READINGS[kind]}.")
        return lines

    def _changes(self) -> tuple[list[str], bool]:
        """The classes whose share has moved by more than chance, the furthest first.

        Also whether the mean probabilities bear that out. A model is less sure of any
        new rows than of its own, and so gives more of them to the largest class. That
        leaves the means where they were.
        """
        if (profile := self._model.training_profile) is None:
            return [], False
        old, new = np.asarray(profile.shares), self._chosen / self._count
        rarity = 1 / self._count + 1 / float(profile.size)
        errors = np.sqrt((old * (1 - old) + rarity) * rarity)
        moves = new - old
        has_moved = abs(moves) > np.maximum(_STANDARD_ERRORS * errors, _LEAST_CHANGE)
        changes = [
            f"{short(self._model.classes[k])!r} {old[k]:.0%} to {new[k]:.0%}"
            for k in np.argsort(-abs(moves))
            if has_moved[k]
        ]
        drift = self._proba / self._count - np.asarray(profile.mean_proba)
        return changes, any(drift[has_moved] / moves[has_moved] >= _LEAST_FOLLOWING)

    def _kind(self, *, has_changes: bool) -> str:
        """That of `shift.diagnose`, on the traits that the model kept of its rows."""
        profile = self._model.training_profile
        assert profile is not None
        if (
            self._num_unfamiliar > self._count / 2
        ):  # The traits show less than words do.
            return "distribution bias"
        _, traits, labels = map(np.array, zip(*self._sample, strict=True))
        old, new, given = (
            np.asarray(profile.sample),
            (2 * traits).round() / 2,
            np.asarray(profile.labels),
        )
        gaps = (abs(f(new).mean(0) - f(old).mean(0)) for f in (np.positive, np.abs))
        error = np.sqrt(1 / len(old) + 1 / len(new))
        is_alike = max(map(max, gaps)) < max(_STANDARD_ERRORS * error, _LEAST_DRIFT)
        if is_alike:  # Nothing needs compiling.
            return "class imbalance" if has_changes else "none"
        if not np.ptp(given):
            return "sampling bias"
        from ssljax.inputs.data import Data
        from ssljax.shift.diagnosis import diagnose

        marks = 3 * np.eye(len(self._chosen))
        source, target = np.c_[old, marks[given]], np.c_[new.clip(-9, 9), marks[labels]]
        kind = diagnose(
            Data.from_domains(source=source, labels=given, target=target)
        ).kind
        return "class imbalance" if kind == "none" and has_changes else kind
