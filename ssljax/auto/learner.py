"""The learner without settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ssljax._base import checks, progress, settings
from ssljax._base.numerics import full_precision
from ssljax._base.programs import compiled, is_eager
from ssljax._base.pytree import pytree
from ssljax._linalg import matrix, narrowing
from ssljax.auto import report
from ssljax.auto.candidates import Stage, candidates
from ssljax.auto.fitting import Fitter
from ssljax.auto.forms import INPUT_OF, Forms
from ssljax.auto.model import AutoFit, AutoModel, Explanation, Trial
from ssljax.auto.weighing import Judge, Outcome
from ssljax.core import padding
from ssljax.core.data import Data, Schema
from ssljax.core.fit import Fit, Status
from ssljax.core.folds import spare_folds
from ssljax.core.learner import Learner, as_working_type, check_data, check_fit
from ssljax.core.staging import tame_absent_rows
from ssljax.estimate.calibration import sharpness_of
from ssljax.features.selection import Selection
from ssljax.supervised.seed_rules import SeededData

MOST_ROWS = 100_000
_FOLDS = 5
_QUIET_SECONDS, _MANY_ROWS = 10, 20_000
_PLANS_ON_HOST = (
    "Auto plans on the host, so it cannot run under jit, vmap or sweep, nor inside "
    "another learner. Call Auto().fit(data) directly; its model can be compiled."
)


@pytree
class Auto(Learner):
    """Try unlike learners, with and without the unlabeled rows, and average the best.

    The weights come from cross-validation on the given labels, so with few labels the
    result is close to a plain average. Print the fit to see the evidence.

    It scales the features itself: pass counts, tf-idf, embeddings or measurements as
    they are. Views are joined. `fit.targets` makes full use of `data.graph`, but the
    model labels new rows by their features. Without a graph, past 100,000 rows, it fits
    on the labeled rows and a random sample of the others.

    Attributes:
        use_unlabeled: `False` keeps to the supervised learners: `compare`'s baseline.
        progress: Show a progress bar. By default, after ten seconds, on a terminal or
            in a notebook.

    Examples:
        >>> x = [[0.0], [1], [2], [3], [4], [19], [20], [21], [22], [23]]
        >>> y = ["a", None, None, None, None, "b", None, None, None, None]
        >>> fit = Auto().fit(Data.from_labels(x, y))
        >>> fit.model.predict([[6], [17]]).tolist(), fit.explanation.helped
        (['a', 'b'], None)
    """

    _: dataclasses.KW_ONLY
    use_unlabeled: bool = settings.flag(True)
    progress: bool | None = settings.choice(None, True, False)

    def fit(self, data: Data, *, key: jax.Array | None = None) -> AutoFit:
        """As `Learner.fit`, for concrete data only."""
        if not is_eager():
            raise TypeError(_PLANS_ON_HOST)
        check_data(data)
        encoder, form = data.encoder, None
        data = tame_absent_rows(
            as_working_type(dataclasses.replace(data, encoder=None))
        )
        check_fit(self, data if data.layout else padding.pad(data))
        x = matrix.side_by_side(data.x)
        if (columns := narrowing.columns_in_use(x)) is not None:
            form = Selection(jax.device_put(columns), x.shape[1])
            x = form(x)
        data = dataclasses.replace(data, x=x)
        sample_key, fold_key, fit_key = _three_keys(checks.random_key(key))
        # Supervised fits keep the absent rows, and so one shape for any labels.
        rows = np.arange(data.num_rows)
        if self.use_unlabeled:
            rows = _rows_to_fit(data, sample_key)
        # A delayed bar first shows at a fit, which can be a long wait.
        delay = _QUIET_SECONDS if len(rows) < _MANY_ROWS else 0
        bar = progress.bar(self.progress, "Auto", "fit", delay=delay)
        sample = data if len(rows) == data.num_rows else data.take(rows)
        with bar, full_precision():
            model, proba, explanation = _search(
                _normalized(sample), self.use_unlabeled, fold_key, fit_key, bar
            )
        targets = np.array(data.targets)
        predicted = np.zeros_like(targets)
        predicted[rows] = proba
        if len(rows) < data.num_rows:
            rest = np.setdiff1d(np.arange(data.num_rows), rows)
            predicted[rest] = model.predict_proba(data.take(rest).x)
        targets = np.where(targets.any(1, keepdims=True), targets, predicted)
        status, steps = jax.device_put((np.int32(Status.CONVERGED), np.int32(0)))
        model = model.replace(input_encoder=encoder, input_form=form)
        if isinstance(data, SeededData):
            explanation = report.without_true_labels(explanation)
        return AutoFit(model, jax.device_put(targets), status, steps, {}, explanation)

    def baseline(self) -> Learner:
        return self.replace(use_unlabeled=False)

    def train(self, data: Data, key: jax.Array) -> Fit[Any]:
        raise TypeError(_PLANS_ON_HOST)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        return dict.fromkeys(["jit", "vmap", "bad_lane"], "It plans on the host.")


def _rows_to_fit(data: Data, key: jax.Array) -> np.ndarray:
    present = np.asarray(data.weight) > 0
    if data.graph is None and present.sum() > MOST_ROWS:
        labeled = present & np.asarray(data.targets).any(1)
        random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        others = random.permutation(np.flatnonzero(present & ~labeled))
        present[others[max(MOST_ROWS - labeled.sum(), MOST_ROWS // 2) :]] = False
    return np.flatnonzero(present)


def _normalized(data: Data) -> Data:
    """At a mean weight of 1, and without the labels of absent rows."""
    weight = np.asarray(data.weight)
    targets = np.asarray(data.targets) * (weight[:, None] > 0)
    weight = weight / weight[weight > 0].mean()
    return dataclasses.replace(data, targets=targets, weight=weight)


def _folds(data: Data, key: jax.Array) -> np.ndarray:
    """Each row's fold, or -1. A class's only label is never held out."""
    targets = np.asarray(data.targets)
    numbers, no_features = tuple(range(targets.shape[1])), targets[:, :1]
    rows = Data(no_features, targets, data.weight, numbers)
    folds = _spare_folds(padding.pad(rows), key, num_folds=_FOLDS)
    return np.asarray(folds)[: data.num_rows]


_spare_folds = compiled(spare_folds)


@compiled
def _three_keys(key: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jax.random.split(key, 3))


def _search(
    data: Data, use_unlabeled: bool, fold_key: jax.Array, key: jax.Array, bar: Any
) -> tuple[AutoModel, np.ndarray, Explanation]:
    targets, folds = np.asarray(data.targets), _folds(data, fold_key)
    labeled = targets.any(1)
    masks = np.array(
        [labeled, *(labeled & (folds != f) for f in range(folds.max() + 1))]
    )
    is_target = np.asarray(False if data.is_target is None else data.is_target)
    shifted = bool(np.any(is_target & ~labeled))
    unlabeled = ~labeled & (is_target | (not shifted)) & use_unlabeled
    may_search = use_unlabeled and data.num_rows <= 1.5 * MOST_ROWS
    forms = Forms(data, key, may_search=may_search)
    fitter = Fitter(forms, masks)
    judge = Judge(targets, np.asarray(data.weight), folds, unlabeled)
    outcomes: list[Outcome] = []
    failures: list[Trial] = []

    def run(stage: Stage, shares: Any = None, consensus: Any = None) -> Any:
        """Fit a stage's candidates, and return the sum of their probabilities."""
        total: Any = 0
        for candidate in candidates(forms, shares):
            if candidate.stage != stage:
                continue
            bar.set_postfix_str(candidate.name, refresh=False)
            kept, logits = None, np.empty((len(masks), *targets.shape), targets.dtype)
            for number, (model, scores) in enumerate(fitter.fits(candidate, consensus)):
                kept, logits[number] = kept if number else model, scores
                bar.update()
            if np.isfinite(logits.max(2)).all():
                outcome, proba = judge.summarize(candidate, kept, logits)
                outcomes.append(outcome)
                total = total + proba
            else:
                name = f"{candidate.name} (failed)"
                failures.append(Trial(name, False, None, None, 0.0))
        return total

    total = run(Stage.LABELS)
    if use_unlabeled:
        total = total + run(Stage.SHAPE)
    if not outcomes:
        raise ValueError(
            "Every fit met a NaN or an infinity. Rescale x or the weights."
        )
    shares = judge.proportions(outcomes, total)
    if unlabeled.any():
        run(Stage.ALL_ROWS, shares, total / len(outcomes))

    row_shares, graph = judge.row_shares(shares), None
    if unlabeled.any() and forms.has_graph:
        graph = forms.on_host("graph")[:, : data.num_rows]
    weights = judge.weights(outcomes, row_shares, graph, shifted)
    pairs = list(zip(outcomes, weights, strict=True))
    explanation = Explanation(
        report.setting(forms, labeled),
        (*(report.trial(o, w, judge, row_shares) for o, w in pairs), *failures),
        tuple(zip(data.classes, shares.tolist(), strict=True)),
        *report.verdict(outcomes, weights, judge, row_shares, shifted),
    )
    proba = np.asarray(sum(weight * outcome.proba for outcome, weight in pairs))
    kept = [(outcome, weight) for outcome, weight in pairs if weight > 0]
    return _model(fitter, kept, data.schema), proba, explanation


def _model(
    fitter: Fitter, kept: list[tuple[Outcome, float]], schema: Schema
) -> AutoModel:
    parts = [(o.model, INPUT_OF[o.candidate.form], o.sharpness, w) for o, w in kept]
    # A new row has no edges, so a model that learns the graph's labeling stands in.
    if on_graph := [
        (o.proba, w) for o, w in kept if INPUT_OF[o.candidate.form] == "graph"
    ]:
        share = sum(w for _, w in on_graph)
        labeling = np.asarray(sum(w / share * proba for proba, w in on_graph))
        member, name, logits = fitter.stand_in(labeling)
        parts = [part for part in parts if part[1] != "graph"]
        parts.append(
            (member, name, 1.0 if logits is None else sharpness_of(logits), share)
        )
    members, inputs, sharpness, shares = zip(*parts, strict=True)
    model = AutoModel(
        scaling=fitter.forms.scaling,
        projection=fitter.forms.projection if "reduced" in inputs else None,
        members=members,
        inputs=inputs,
        sharpness=np.array(sharpness),  # type: ignore[arg-type]
        weights=np.array(shares),  # type: ignore[arg-type]
        schema=schema,
    )
    return jax.device_put(as_working_type(model))
