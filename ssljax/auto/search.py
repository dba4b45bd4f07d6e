"""`Auto`'s stages: fitting each source's candidates, and keeping their outcomes."""

import dataclasses
from typing import Any

import jax
import numpy as np
import scipy.special

from ssljax._base import checks
from ssljax._linalg import matrix
from ssljax._runtime.programs import compiled
from ssljax.auto.candidates import Stage, candidates
from ssljax.auto.fitting import Fitter
from ssljax.auto.forms import Forms
from ssljax.auto.judging import Judge, Outcome
from ssljax.auto.names import Names, find_names
from ssljax.auto.sources import find_sources
from ssljax.core import padding
from ssljax.core.folds import spare_folds
from ssljax.estimate.calibration import likely_slope
from ssljax.inputs.data import Data
from ssljax.supervised.forest import Forest

_FOLDS = 5
_USUAL_NAME_SLOPE = 2.0
# The names count this much beside the first stages, which may have learned the same.
_NAME_SHARE = 0.5
# Later stages skip what its loss would leave under this share of the best one's weight.
_LEAST_CHANCE = 0.02
_MOST_SEEDS, _ROWS_PER_SEED = 10, 20


class Search:
    """Runs all the stages when it is built.

    Attributes:
        data: The rows, with any labels that class names stood in for.
        labeled: The rows that the user labeled.
        names: The evidence of the class names, on the first source; or `None`.
        hint: Its scores of the rows, `[n, K]`, or `None`.
        name_slope: What turns those into logits.
        fitters: One for each source.
        outcomes: Those of the candidates whose fits succeeded.
        failures: The names of the others.
    """

    def __init__(
        self,
        data: Data,
        view_widths: tuple[int, ...],
        keys: list[jax.Array],
        bar: Any,
        *,
        use_unlabeled: bool,
        may_search: bool,
    ) -> None:
        host, self._bar = matrix.to_host(data.x), bar
        weight = np.asarray(data.weight)
        sources = find_sources(host, weight, data.blocks)
        self.labeled, folds = np.asarray(data.labeled), _folds(data, keys[0])
        self.names: Names | None = None
        self.name_slope = 0.0
        self.hint: Any = None
        if sources[0].kind == "embeddings" and data.blocks:
            columns = sources[0].columns
            vectors = host if columns is None else host[:, columns]
            vectors = vectors.toarray() if hasattr(vectors, "toarray") else vectors
            if (names := find_names(data, vectors[weight > 0])) is not None:
                self.names, self.hint = names, names.scores(vectors)
                self.name_slope = _name_slope(data, self.hint)
                data = _with_seeds(data, self.hint, names.is_known)
        self.data, targets = data, np.asarray(data.targets)
        checks.enforce(checks.label_requirements("data", targets.any(0)))

        known = targets.any(1)
        masks = np.array(
            [known, *(known & (folds != f) for f in range(folds.max() + 1))]
        )
        is_target = np.asarray(False if data.is_target is None else data.is_target)
        shifted = bool(np.any(is_target & ~self.labeled))
        unlabeled = ~known & (is_target | (not shifted)) & use_unlabeled
        self.judge = Judge(targets, weight, folds, unlabeled, shifted)
        self.fitters = [
            Fitter(Forms(data, host, source, keys[1], may_search=may_search), masks)
            for source in sources
        ]
        if len(sources) == 1:
            self.fitters[0].forms.view_widths = view_widths
        self.outcomes: list[Outcome] = []
        self.failures: list[str] = []
        self._total: Any = 0  # Of the outcomes' probabilities, `[masks, n, K]`.
        self._run_stages(use_unlabeled)

    def _run_stages(self, use_unlabeled: bool) -> None:
        self._run(Stage.LABELS, self.fitters)
        if use_unlabeled:
            self._run(Stage.SHAPE, self._in_the_running())
        if not self.outcomes:
            raise ValueError(
                "Every fit met a NaN or an infinity. Rescale x or the weights."
            )
        consensus = self._total
        if self.hint is not None:
            scores = self.hint - self.hint.max(1, keepdims=True)
            consensus *= np.exp(_NAME_SHARE * self.name_slope * scores).clip(1e-12)
        consensus /= consensus.sum(2, keepdims=True)
        self.judge.estimate(self.outcomes, consensus)
        if self.judge.unlabeled.any():
            self._run(
                Stage.ALL_ROWS, self._in_the_running(), self.judge.shares, consensus
            )
        self._total = None

    def _in_the_running(self) -> list[Fitter]:
        """The sources on which a learner other than trees could still win."""
        if not self.outcomes:
            return self.fitters
        chances = self.judge.chances(self.outcomes)
        hopeful = {
            outcome.fitter
            for outcome, chance in zip(self.outcomes, chances, strict=True)
            if chance >= _LEAST_CHANCE
            and not isinstance(outcome.candidate.learner, Forest)
        }
        # The joint source has no later stage, and speaks for the best of the others.
        if self.fitters[-1].forms.kind == "joint" and self.fitters[-1] in hopeful:
            apart = [o.fitter is not self.fitters[-1] for o in self.outcomes]
            hopeful.add(self.outcomes[np.argmax(chances * apart)].fitter)
        is_given = self.data.graph is not None
        return [fitter for fitter in self.fitters if is_given or fitter in hopeful]

    def _run(
        self,
        stage: Stage,
        fitters: list[Fitter],
        shares: Any = None,
        consensus: Any = None,
    ) -> None:
        targets = self.judge.targets
        for fitter in fitters:
            for candidate in candidates(fitter.forms, shares):
                if candidate.stage != stage:
                    continue
                if len(self.fitters) > 1:
                    candidate = candidate._replace(
                        name=f"{fitter.forms.kind}: {candidate.name}"
                    )
                self._bar.set_postfix_str(candidate.name, refresh=False)
                logits = np.empty((len(fitter.masks), *targets.shape), targets.dtype)
                kept = None
                for number, (model, scores) in enumerate(
                    fitter.fits(candidate, consensus)
                ):
                    kept, logits[number] = kept if number else model, scores
                    self._bar.update()
                if not np.isfinite(logits.max(2)).all():
                    self.failures.append(candidate.name)
                    continue
                outcome = self.judge.summarize(candidate, fitter, kept, logits)
                self.outcomes.append(outcome)
                if stage < Stage.ALL_ROWS:
                    logits *= outcome.sharpness
                    self._total += scipy.special.softmax(logits, axis=2)


def _folds(data: Data, key: jax.Array) -> np.ndarray:
    """Each row's fold, or -1."""
    targets: Any = np.asarray(data.targets)
    rows = Data(targets[:, :1], targets, data.weight, tuple(range(targets.shape[1])))
    folds = _spare_folds(padding.pad(rows), key, num_folds=_FOLDS)
    return np.asarray(folds)[: data.num_rows]


_spare_folds = compiled(spare_folds)


def _name_slope(data: Data, scores: np.ndarray) -> float:
    """How far the labels bear the names out."""
    labeled = np.asarray(data.labeled)
    if not labeled.any():
        return _USUAL_NAME_SLOPE
    weight = np.asarray(data.weight)[labeled, None]
    mass = np.asarray(data.targets)[labeled] * weight / weight.mean()
    return likely_slope(scores[labeled], mass, usual=_USUAL_NAME_SLOPE, spread=1)


def _with_seeds(data: Data, scores: np.ndarray, is_named: np.ndarray) -> Data:
    """Give each named class that has no label the rows most clearly its own."""
    targets: Any = np.array(data.targets)
    present = np.asarray(data.weight) > 0
    count = np.clip(
        present.sum() // (_ROWS_PER_SEED * targets.shape[1]), 1, _MOST_SEEDS
    )
    if targets.any():  # No more than the other classes have.
        count = min(count, int(np.ceil(targets.sum() / targets.any(0).sum())))
    odds = scipy.special.log_softmax(scores, axis=1)
    for label in np.flatnonzero(is_named & ~targets.any(0)):
        free = np.flatnonzero(present & ~targets.any(1))
        targets[free[np.argsort(-odds[free, label], kind="stable")[:count]], label] = 1
    return dataclasses.replace(data, targets=targets)
