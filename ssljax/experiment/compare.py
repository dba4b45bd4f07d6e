"""Running learners beside their supervised baselines over repeated label draws."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
from tqdm.auto import tqdm

from ssljax._base import checks
from ssljax._base.pytree import unshared
from ssljax._base.types import Column, Label
from ssljax._runtime import effort
from ssljax.core.fit import Status, has_failed
from ssljax.core.learner import Learner, check_base
from ssljax.core.placement import loaded
from ssljax.experiment.comparison import Comparison, Run, gain_key
from ssljax.experiment.draws import Draws, has_label
from ssljax.experiment.exam import Exam
from ssljax.experiment.grid import varied_settings
from ssljax.experiment.lanes import has_lanes
from ssljax.experiment.metrics import Metric, Metrics, read_metrics
from ssljax.experiment.tuning import Tuner
from ssljax.inputs.data import Data
from ssljax.inputs.held_out import HeldOut, Pair


def compare(
    learners: Mapping[str, Learner],
    x: object,
    y: Column | None = None,
    *,
    labels_per_class: int | Sequence[int] | None = None,
    num_labels: int | Sequence[int] | None = None,
    draws: int | None = None,
    seeds: int = 1,
    metrics: Metrics | None = None,
    test: Pair | None = None,
    validation: Pair | None = None,
    folds: int = 3,
    target: Pair | None = None,
    baseline: Learner | None = None,
    unlabeled: Label = None,
    key: jax.Array | None = None,
    progress: bool = False,
) -> Comparison:
    """Measure what each learner gains from unlabeled rows.

    Each draw keeps a few of the labels and hides the rest. Every learner and its
    baseline see the same draws, so their differences are paired. Within a draw, a
    larger budget includes the labels of a smaller one. Copies of a row whose label a
    draw keeps are not scored, unless the rows are of so few kinds that new ones will
    repeat them too.

    Of a `grid`, each draw and seed scores the one learner that does best by the first
    metric: on `validation`, or else by cross-validation among the labels that the draw
    keeps. The scored rows have no part in that. A baseline is tuned likewise.

    Args:
        learners: The learners, or grids of them, by name.
        x: Features, or a `Data` (for weights, groups or a graph) with `y` left out.
            Images, and dicts of arrays, are read as by `Data.from_arrays`.
        y: Labels. Rows without one stay unlabeled in every draw.
        labels_per_class: Budgets that keep this many labels in each class.
        num_labels: Instead, budgets that keep this many in all: one from each class
            and the rest at random, so roughly in the true proportions.
        draws: How many times to draw each budget; 10 by default.
        seeds: How many keys to fit each draw under.
        metrics: `"accuracy"`, the default; `"balanced_accuracy"`, `"macro_f1"`,
            `"micro_f1"`, or `"class_f1"` for that of each class; a function
            `metric(y, proba)` of positions in the classes, `[m]`, and probabilities,
            `[m, K]`; a list of those; or a dict that names them. One that is lower for
            better predictions is recognized as a loss. With several labels a row, `y`
            is `[m, K]` of 0 and 1, `proba` is rescaled so that each label's threshold
            is 0.5, and the default is the two F1s.
        test: `(x, y)` to score; its unlabeled rows are left out, and a label that is no
            class has position `K`. By default, the rows whose labels were hidden.
        validation: `(x, y)` of other rows, on which the settings of grids are chosen.
        folds: Without those, the folds of the cross-validation.
        target: `(x, y)` of another domain, which makes `x` and `y` the source. Its rows
            join the data unlabeled. Its labels are only scored, and may be `None`
            if there is a `test`. With two domains, here or in a `Data`, the budgets may
            be left out: every source label is then kept, in one draw by default.
        baseline: The one supervised learner to measure all gains from. By default
            each learner has its own, `learner.baseline()`: for a wrapper, its base.
            A baseline sees the labeled rows alone.
        unlabeled: A further value that marks unlabeled rows, such as -1.
        key: The source of the draws and of the learners' randomness.
        progress: Show a progress bar.

    Returns:
        A `Comparison`: print it, plot it, or take its `records` or its tables.
    """
    if isinstance(x, Data) != (y is None):
        raise TypeError("Pass either features x with labels y, or a Data without y.")
    measured_on = "the hidden labels" if test is None else "the test set"
    if target is None:
        is_for_network = isinstance(x, dict) or getattr(x, "ndim", 2) > 2
        build = Data.from_arrays if is_for_network else Data.from_labels
        data = cast(Data, x) if y is None else build(x, y, unlabeled=unlabeled)
    elif y is None or not isinstance(target, tuple | list) or len(target) != 2:
        raise TypeError(
            "target must be a pair (x, y) of target features and labels, beside source "
            "features x and labels y. With a Data of two domains, pass test= instead."
        )
    else:
        data = Data.from_domains(
            source=x, labels=y, target=target[0], unlabeled=unlabeled
        )
        if test is None:
            test, measured_on = target, "the target"
    data = loaded(data, "compare")
    if data.is_seeded and test is None:
        raise ValueError(
            "The labels came from seed rules, so scores on them would show only how "
            "well the rules are learned. Pass test=(x, y) with true labels."
        )
    has_domains = data.is_target is not None
    if has_domains and (test is None or test[-1] is None):
        raise ValueError(
            "Accuracy on the target needs its labels. Pass target=(x, y), or "
            "test=(x, y) with labeled rows of the target domain."
        )
    if has_domains and labels_per_class is None and num_labels is None:
        num_labels = int(has_label(data).sum())
        draws = 1 if draws is None else draws
    draws = checks.integer("draws", 10 if draws is None else draws, at_least=1)
    prefix = "source-only" if has_domains else "supervised"
    baselines, baseline_of = _baselines(learners, baseline, prefix)
    if metrics is None:
        metrics = ["micro_f1", "macro_f1"] if data.is_multilabel else "accuracy"
    scores, seeds = (
        read_metrics(metrics, data),
        checks.integer("seeds", seeds, at_least=1),
    )
    drawn = Draws.of(data, labels_per_class, num_labels, test is None)
    on_test = HeldOut.of(
        "test", test, data, unlabeled=unlabeled, allows_new_classes=True
    )
    held = HeldOut.of("validation", validation, data, unlabeled=unlabeled)
    exam = Exam.of(data, drawn.truth, on_test, held)
    signs = {name: metric.sign(len(data.classes)) for name, metric in scores.items()}
    tuner = Tuner(
        next(iter(scores.values())), held, checks.integer("folds", folds, at_least=2)
    )
    everyone = {**baselines, **learners}
    key = checks.random_key(key)

    keys = [jax.random.split(jax.random.fold_in(key, draw)) for draw in range(draws)]
    masks = {
        (budget, draw): drawn.draw(keys[draw][0], budget)
        for budget, draw in itertools.product(drawn.budgets, range(draws))
    }
    # Before any fit, as a draw that leaves nothing to score or to tune on is refused.
    left_out = max(exam.scored(mask)[1] for mask in masks.values())
    if any(map(has_lanes, everyone.values())):
        for mask in masks.values():
            tuner.check(data.with_labeled(mask))

    sheet = _Sheet(exam, read_metrics("accuracy", data) | scores, baseline_of)
    for (budget, draw), mask in tqdm(masks.items(), "compare", disable=not progress):
        visible, fit_key = data.with_labeled(mask), keys[draw][1]
        alone = visible.replace(weight=np.asarray(data.weight) * mask)
        for seed in range(seeds):
            own_key = jax.random.fold_in(fit_key, seed) if seed else fit_key
            results = {}
            for name, learner in everyone.items():
                with effort.repeated(len(masks) * seeds):
                    seen = alone if name in baselines else visible
                    fit, settings = tuner.best_fit(learner, seen, own_key)
                status = Status(int(fit.status))
                answers = None if has_failed(status) else exam.answers(fit)
                results[name] = _Result(answers, status, settings)
            place: Run = {
                "labels": int(mask.sum()),
                "labels_per_class": budget if drawn.per_class else None,
                "draw": draw,
                "seed": seed,
            }
            sheet.add(place, mask, results)
    return Comparison(sheet.rows, measured_on, sheet.row_errors, left_out, signs)


class _Result(NamedTuple):
    answers: np.ndarray | None  # `None` if the fit failed.
    status: Status
    settings: dict[str, object]


@dataclasses.dataclass
class _Sheet:
    """The scores so far."""

    exam: Exam
    metrics: dict[str, Metric]
    baseline_of: dict[str, str]
    rows: list[Run] = dataclasses.field(default_factory=list)
    deviations: dict[tuple[int, str, str], list[np.ndarray]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )

    def add(self, place: Run, visible: np.ndarray, results: dict[str, _Result]) -> None:
        """Score the learners of one draw and seed."""
        is_scored = self.exam.scored(visible)[0]
        for name, (answers, status, settings) in results.items():
            reference = self.baseline_of.get(name)
            theirs = None if reference is None else results[reference].answers
            row: Run = {"learner": name, **place, "baseline": reference}
            for title, metric in self.metrics.items():
                row[title] = 0.0 if title == "accuracy" else None
                row[gain_key(title)] = None
                if answers is not None:
                    row[title] = metric(self.exam.truth[is_scored], answers[is_scored])
                if answers is not None and theirs is not None:
                    gain_on = functools.partial(self._gain, metric, answers, theirs)
                    row[gain_key(title)] = gain_on(is_scored)
                    deviations = self.exam.deviations(gain_on, is_scored)
                    self.deviations[place["labels"], name, title].append(deviations)
            self.rows.append(row | {"status": status.name, "settings": settings})

    @property
    def row_errors(self) -> dict[tuple[int, str, str], float]:
        """As in `Comparison`."""
        means = {case: np.mean(each, 0) for case, each in self.deviations.items()}
        return {case: float(np.linalg.norm(mean)) for case, mean in means.items()}

    def _gain(
        self, metric: Metric, ours: np.ndarray, theirs: np.ndarray, rows: np.ndarray
    ) -> float:
        truth = self.exam.truth[rows]
        return metric(truth, ours[rows]) - metric(truth, theirs[rows])


def _baselines(
    learners: Mapping[str, Learner], shared: Learner | None, prefix: str
) -> tuple[dict[str, Learner], dict[str, str]]:
    """Return the distinct baselines by name, and the name of each learner's."""
    if not isinstance(learners, Mapping) or not learners:
        raise TypeError(
            'learners must map one or more names to learners, as {"EM": em} does; got '
            f"{learners!r}."
        )
    if shared is not None:
        check_base("baseline", shared)
    groups: dict[Hashable, tuple[Learner, list[str]]] = {}
    for name, learner in learners.items():
        check_base(f"learners[{name!r}]", learner)
        reference = _baseline(learner) if shared is None else shared
        leaves, structure = jax.tree.flatten(unshared(reference))
        identity = structure, *(np.asarray(leaf).tobytes() for leaf in leaves)
        groups.setdefault(identity, (reference, []))[1].append(name)

    kinds = collections.Counter(type(reference) for reference, _ in groups.values())
    baselines, baseline_of = {}, {}
    for reference, names in groups.values():
        title = f"{prefix} {type(reference).__name__}"
        if kinds[type(reference)] > 1 or title in learners:
            title += f" (for {names[0]})"
        baselines[title] = reference
        baseline_of.update(dict.fromkeys(names, title))
    return baselines, baseline_of


def _baseline(learner: Learner) -> Learner:
    """Of a grid, the grid of its learners' distinct baselines."""
    if not has_lanes(learner):
        return learner.baseline()
    stack = jax.vmap(lambda lane: lane.baseline())(learner)
    if not (varied := varied_settings(stack)):
        return learner[0].baseline()
    values = np.hstack([np.reshape(v, (len(stack), -1)) for v in varied.values()])
    return stack[np.sort(np.unique(values, axis=0, return_index=True)[1])]
