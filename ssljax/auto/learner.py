"""The learner without settings."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from ssljax._base import checks, settings
from ssljax._base.numerics import full_precision
from ssljax._base.pytree import pytree
from ssljax._linalg import matrix
from ssljax.auto.candidates import Candidate, Workbench
from ssljax.auto.model import AutoFit, AutoModel, Explanation, Trial
from ssljax.auto.weighing import Judge, Outcome
from ssljax.core.data import Data
from ssljax.core.fit import Fit, Status
from ssljax.core.folds import assign_folds
from ssljax.core.learner import Learner, as_working_type, check_fit
from ssljax.estimate.calibration import sharpness_of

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
        if checks.is_traced((data, key)):
            raise TypeError(_PLANS_ON_HOST)
        check_fit(self, data)
        data = as_working_type(dataclasses.replace(data, x=matrix.side_by_side(data.x)))
        sample_key, fold_key, fit_key = jax.random.split(checks.random_key(key), 3)
        # Supervised fits keep the absent rows, and so one shape for any labels.
        rows = np.arange(data.num_rows)
        if self.use_unlabeled:
            rows = _rows_to_fit(data, sample_key)
        bar = tqdm(desc="Auto", unit="fit", **self._bar_options(len(rows)))
        with bar, full_precision():
            model, proba, explanation = _search(
                _take(data, rows), self.use_unlabeled, fold_key, fit_key, bar
            )
        targets = np.array(data.targets)
        predicted = np.zeros_like(targets)
        predicted[rows] = proba
        if len(rows) < data.num_rows:
            rest = np.setdiff1d(np.arange(data.num_rows), rows)
            predicted[rest] = model.predict_proba(matrix.to_host(data.x)[rest])
        targets = np.where(targets.any(1, keepdims=True), targets, predicted)
        status, steps = jnp.int32(Status.CONVERGED), jnp.int32(0)
        return AutoFit(model, jnp.asarray(targets), status, steps, {}, explanation)

    def baseline(self) -> Learner:
        return self.replace(use_unlabeled=False)

    def train(self, data: Data, key: jax.Array) -> Fit[Any]:
        raise TypeError(_PLANS_ON_HOST)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        return dict.fromkeys(["jit", "vmap", "bad_lane"], "It plans on the host.")

    def _bar_options(self, num_rows: int) -> dict[str, Any]:
        if self.progress is not None:
            return {"disable": not self.progress}
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        # A delayed bar first shows at a fit, and so after the neighbor search.
        delay = _QUIET_SECONDS if num_rows < _MANY_ROWS else 0
        return {"disable": not is_watched, "delay": delay, "leave": False}


def _rows_to_fit(data: Data, key: jax.Array) -> np.ndarray:
    present = np.asarray(data.weight) > 0
    if data.graph is None and present.sum() > MOST_ROWS:
        labeled = present & np.asarray(data.targets).any(1)
        random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        others = random.permutation(np.flatnonzero(present & ~labeled))
        present[others[max(MOST_ROWS - labeled.sum(), MOST_ROWS // 2) :]] = False
    return np.flatnonzero(present)


def _take(data: Data, rows: np.ndarray) -> Data:
    """The given rows, at a mean weight of 1."""
    if len(rows) < data.num_rows:
        graph = data.graph
        if graph is not None:
            graph = matrix.as_matrix(matrix.to_host(graph)[rows][:, rows])
        x = matrix.as_matrix(matrix.to_host(data.x)[rows])
        rest = dataclasses.replace(data, x=None, graph=None)
        rest = jax.tree.map(lambda array: np.asarray(array)[rows], rest)
        data = dataclasses.replace(rest, x=x, graph=graph)
    weight = np.asarray(data.weight)
    targets = np.asarray(data.targets) * (weight[:, None] > 0)
    weight = weight / weight[weight > 0].mean()
    return dataclasses.replace(data, targets=targets, weight=weight)


def _folds(data: Data, key: jax.Array) -> np.ndarray:
    """Each row's fold, or -1. A class's only label is never held out."""
    targets = np.asarray(data.targets)
    labeled, classes = targets.any(1), targets.argmax(1)
    spare = (
        labeled
        & (np.bincount(classes[labeled], minlength=targets.shape[1]) > 1)[classes]
    )
    rows = Data(None, targets * spare[:, None], data.weight, data.classes)
    return np.asarray(_assign_folds(rows, key, _FOLDS))


_assign_folds = jax.jit(assign_folds, static_argnums=2)


def _search(
    data: Data, use_unlabeled: bool, fold_key: jax.Array, key: jax.Array, bar: Any
) -> tuple[AutoModel, np.ndarray, Explanation]:
    targets, folds = np.asarray(data.targets), _folds(data, fold_key)
    labeled = targets.any(1)
    masks = np.array(
        [labeled, *(labeled & (folds != f) for f in range(folds.max() + 1))]
    )
    shifted = data.is_target is not None and bool(np.any(data.is_target & ~labeled))
    unlabeled = ~labeled & np.asarray(data.is_target) if shifted else ~labeled
    unlabeled &= use_unlabeled
    may_search = use_unlabeled and data.num_rows <= 1.5 * MOST_ROWS
    bar.set_postfix_str("SVD and neighbor search", refresh=not getattr(bar, "delay", 0))
    bench = Workbench(data, masks, key, may_search=may_search)
    judge = Judge(targets, np.asarray(data.weight), folds, unlabeled)
    outcomes: list[Outcome] = []
    failures: list[Trial] = []

    def run(candidates: Iterable[Candidate]) -> Any:
        """Fit the candidates, and return the sum of their probabilities."""
        total: Any = 0
        for candidate in candidates:
            bar.set_postfix_str(candidate.name, refresh=False)
            model, logits = None, np.empty((len(masks), *targets.shape), targets.dtype)
            for number in reversed(range(len(masks))):
                model, logits[number] = candidate.fit(number)
                bar.update()
            if np.isfinite(logits.max(2)).all():
                outcome, proba = judge.summarize(candidate, model, logits)
                outcomes.append(outcome)
                total = total + proba
            else:
                failures.append(
                    Trial(f"{candidate.name} (failed)", False, None, None, 0.0)
                )
        return total

    total = run(bench.supervised())
    if use_unlabeled:
        total = total + run(bench.representations())
    if not outcomes:
        raise ValueError(
            "Every fit met a NaN or an infinity. Rescale x or the weights."
        )
    proportions = judge.proportions(outcomes, total)
    if unlabeled.any():
        run(bench.mixtures(total / len(outcomes), proportions))

    row_shares = judge.row_shares(proportions)
    graph = None if bench.graph is None else matrix.to_host(bench.graph)
    weights = judge.weights(outcomes, row_shares, graph, shifted)
    trials = [
        _trial(*pair, judge, row_shares) for pair in zip(outcomes, weights, strict=True)
    ]
    explanation = Explanation(
        _setting(bench, labeled),
        (*trials, *failures),
        tuple(zip(data.classes, proportions.tolist(), strict=True)),
        *_verdict(outcomes, weights, judge, row_shares, shifted),
    )
    proba = sum(w * outcome.proba for w, outcome in zip(weights, outcomes, strict=True))
    return _model(bench, outcomes, weights), np.asarray(proba), explanation


def _model(bench: Workbench, outcomes: list[Outcome], weights: np.ndarray) -> AutoModel:
    kept = [(o, w) for o, w in zip(outcomes, weights, strict=True) if w > 0]
    parts = [(o.model, o.candidate.input, o.sharpness, w) for o, w in kept]
    # A new row has no edges, so a model that learns the graph's labeling stands in.
    if on_graph := [(o.proba, w) for o, w in kept if o.candidate.input == "graph"]:
        share = sum(w for _, w in on_graph)
        labeling = np.asarray(sum(w / share * proba for proba, w in on_graph))
        member, name, logits = bench.extend(labeling)
        parts = [part for part in parts if part[1] != "graph"]
        parts.append(
            (member, name, 1.0 if logits is None else sharpness_of(logits), share)
        )
    members, inputs, sharpness, shares = zip(*parts, strict=True)
    model = AutoModel(
        scaling=bench.scaling,
        projection=bench.projection,
        members=members,
        inputs=inputs,
        sharpness=np.array(sharpness),  # type: ignore[arg-type]
        weights=np.array(shares),  # type: ignore[arg-type]
        schema=bench.data.schema,
    )
    return jax.device_put(as_working_type(model))


def _trial(outcome: Outcome, weight: float, judge: Judge, row_shares: Any) -> Trial:
    accuracy = loss = None
    if len(row_shares):
        accuracy = judge.accuracy(outcome.held_out, row_shares)
        loss = float(row_shares @ judge.losses(outcome.held_out))
    name, uses_unlabeled, _, _ = outcome.candidate
    uses_unlabeled &= bool(judge.unlabeled.any())
    return Trial(name, uses_unlabeled, accuracy, loss, float(weight))


def _setting(bench: Workbench, labeled: Any) -> str:
    unlabeled = np.count_nonzero(bench.weight[~labeled])
    treatment = "dense, and were standardized"
    if bench.is_sparse:
        sublinear = bench.scaling.sublinear
        treatment = "sparse, and got " + ("tf-idf" if sublinear else "unit length")
    graph = "the data's own. It informs fit.targets and the scores below, but new "
    graph += "rows are labeled by their features alone, perhaps far worse"
    if bench.data.graph is None:
        graph = f"that of the {bench.neighbors} nearest neighbors"
    return (
        f"Fitted on {labeled.sum()} labeled and {unlabeled} unlabeled rows. The "
        f"{bench.raw.shape[1]} features are {treatment}. "
        + ("No graph was built." if bench.graph is None else f"The graph is {graph}.")
    )


def _verdict(
    outcomes: list[Outcome], weights: Any, judge: Judge, row_shares: Any, shifted: bool
) -> tuple[bool | None, str]:
    supervised = [o for o in outcomes if not o.candidate.uses_unlabeled]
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
