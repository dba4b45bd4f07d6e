"""Choosing one learner of a grid, without a look at the rows that will be scored."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np

from ssljax._runtime.programs import compiled
from ssljax.core.fit import Fit, has_failed
from ssljax.core.folds import spare_folds
from ssljax.core.learner import Learner
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.experiment.exam import predicted, transduced
from ssljax.experiment.grid import varied_settings
from ssljax.experiment.lanes import Sweep, has_lanes
from ssljax.experiment.metrics import Metric
from ssljax.inputs.held_out import HeldOut, label_codes, truth_of

_Score = tuple[float, float]  # The metric, and to break its ties, minus Brier's score.
_FAILED = -np.inf, -np.inf


@dataclasses.dataclass(frozen=True)
class Tuner:
    """It goes by the validation rows, or without any, by folds of the labeled rows."""

    metric: Metric
    validation: HeldOut | None
    num_folds: int

    def check(self, data: Rows) -> None:
        """Refuse labels among which no setting could be chosen."""
        if not self.metric.sign(len(data.classes)):
            raise ValueError(
                f"The first metric chooses among a grid's settings, but "
                f"{self.metric.name!r} is no better for right predictions than for "
                "wrong ones. Put another first."
            )
        if self.validation is None and self._folds(data).max() < 1:
            raise ValueError(
                "A grid's settings are chosen by cross-validation, which needs more "
                "than one label in a class. Keep more labels, or pass "
                "validation=(x, y)."
            )

    def best_fit(
        self, learners: Learner, data: Rows, key: jax.Array
    ) -> tuple[Fit[Model], dict[str, object]]:
        """The fit of the best learner, and its values of the settings that vary."""
        if not has_lanes(learners):
            return next(Sweep(learners, data, key).fits()), {}
        if self.validation is None:
            scores = list(self._cross_validated(learners, data, key))
            best = scores.index(max(scores))
            # With all the labels, but as a mask: it is then the program of the folds.
            everything = np.ones((1, data.num_rows), bool)
            fit = next(Sweep(learners[best : best + 1], data, key, everything).fits())
        else:
            fits = enumerate(Sweep(learners, data, key).fits())
            best, fit = max(fits, key=lambda pair: self._validated(pair[1]))
        return fit, {path: own[best] for path, own in varied_settings(learners).items()}

    def _validated(self, fit: Fit[Model]) -> _Score:
        assert self.validation is not None
        if has_failed(int(fit.status)):
            return _FAILED
        x, truth = self.validation.rows_for(fit.model), self.validation.truth
        is_given = label_codes(truth) >= 0
        return self._score(truth[is_given], predicted(fit, x)[is_given])

    def _cross_validated(
        self, learners: Learner, data: Rows, key: jax.Array
    ) -> Iterator[_Score]:
        """Each learner's, of all held-out rows together. They stay in, unlabeled."""
        folds = self._folds(data)
        is_held = folds == np.unique(folds[folds >= 0])[:, None]
        truth = truth_of(data)[is_held.nonzero()[1]]
        fits = Sweep(learners, data, key, ~is_held).fits()
        for _ in range(len(learners)):
            answers = [
                None if has_failed(int(fit.status)) else transduced(fit, data)[rows]
                for rows, fit in zip(is_held, fits, strict=False)
            ]
            found = [part for part in answers if part is not None]
            yield (
                self._score(truth, np.vstack(found))
                if len(found) == len(answers)
                else _FAILED
            )

    def _score(self, truth: np.ndarray, proba: np.ndarray) -> _Score:
        count = proba.shape[1]
        brier = (
            np.square(proba - (np.eye(count)[truth] if truth.ndim == 1 else truth))
            .sum(1)
            .mean()
        )
        return self.metric.sign(count) * self.metric(truth, proba), -brier

    def _folds(self, data: Rows) -> np.ndarray:
        folds = _spare_folds(data, jax.random.key(0), num_folds=self.num_folds)
        return np.asarray(folds)[: data.num_rows]


@compiled
def _spare_folds(data: Rows, key: jax.Array, *, num_folds: int) -> jax.Array:
    return spare_folds(data, key, num_folds)
