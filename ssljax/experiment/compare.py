"""Running learners beside their supervised baselines over repeated label draws."""

import collections
import dataclasses
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import cast

import jax
import numpy as np
from tqdm.auto import tqdm

from ssljax._base import checks
from ssljax._base.keys import host_random
from ssljax._base.types import Column, Label
from ssljax._runtime import programs
from ssljax.core.fit import Status, has_failed
from ssljax.core.learner import Learner, check_base
from ssljax.experiment.comparison import Comparison, Run
from ssljax.experiment.exam import Exam
from ssljax.inputs.data import Data
from ssljax.neural.outcome import TrainingError
from ssljax.supervised.seed_rules import is_seeded

_Budgets = int | Sequence[int] | None


def compare(
    learners: Mapping[str, Learner],
    x: object,
    y: Column | None = None,
    *,
    labels_per_class: int | Sequence[int] | None = None,
    num_labels: int | Sequence[int] | None = None,
    draws: int | None = None,
    test: tuple[object, Column | None] | None = None,
    target: tuple[object, Column | None] | None = None,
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

    Args:
        learners: The learners, by name.
        x: Features, or a `Data` (for weights, groups or a graph) with `y` left out.
            Images, and dicts of arrays, are read as by `Data.from_arrays`.
        y: Labels. Rows without one stay unlabeled in every draw.
        labels_per_class: Budgets that keep this many labels in each class.
        num_labels: Instead, budgets that keep this many in all: one from each class
            and the rest at random, so roughly in the true proportions.
        draws: How many times to draw each budget; 10 by default.
        test: `(x, y)` to measure accuracy on; its unlabeled rows are left out. By
            default, accuracy is measured on the rows whose labels were hidden.
        target: `(x, y)` of another domain, which makes `x` and `y` the source. Its rows
            join the data unlabeled. Its labels only measure accuracy, and may be `None`
            if there is a `test`. With two domains, here or in a `Data`, the budgets may
            be left out: every source label is then kept, in one draw by default.
        baseline: The one supervised learner to measure all gains from. By default
            each learner has its own, `learner.baseline()`: for a wrapper, its base.
            A baseline sees the labeled rows alone.
        unlabeled: A further value that marks unlabeled rows, such as -1.
        key: The source of the draws and of the learners' randomness.
        progress: Show a progress bar.

    Returns:
        A `Comparison`: print it, plot it, or read its `rows`.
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
    if is_seeded(data) and test is None:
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
        num_labels = int(_has_label(data).sum())
        draws = 1 if draws is None else draws
    draws = checks.integer("draws", 10 if draws is None else draws, at_least=1)
    prefix = "source-only" if has_domains else "supervised"
    baselines, baseline_of = _baselines(learners, baseline, prefix)
    sampler = _Sampler.create(data, labels_per_class, num_labels, test is None)
    exam = Exam.of(data, sampler.truth, test, unlabeled)
    key = checks.random_key(key)

    rows: list[Run] = []
    gains: dict[tuple[int, str], np.ndarray] = {}  # Each row's, less the mean.
    keys = [jax.random.split(jax.random.fold_in(key, draw)) for draw in range(draws)]
    runs = {
        (budget, draw): sampler.draw(keys[draw][0], budget)
        for budget, draw in itertools.product(sampler.budgets, range(draws))
    }
    # Before any fit, as a draw that leaves nothing to score is refused.
    left_out = max(exam.scored(mask)[1] for mask in runs.values())
    for (budget, draw), mask in tqdm(runs.items(), "compare", disable=not progress):
        visible, fit_key = data.with_labeled(mask), keys[draw][1]
        alone = visible.replace(weight=np.asarray(data.weight) * mask)
        scored, _ = exam.scored(mask)
        marks: dict[str | None, np.ndarray] = {}  # Of the fits that succeeded.
        for name, learner in {**baselines, **learners}.items():
            with programs.repeated(len(runs)):
                seen = alone if name in baselines else visible
                try:
                    fit = learner.fit(seen, key=fit_key)
                except TrainingError as error:  # One draw's failure loses no other.
                    fit = error.fit
                if not has_failed(int(fit.status)):
                    marks[name] = exam.is_right(fit).astype(float)
            reference = baseline_of.get(name)
            accuracy = float(marks[name][scored].mean()) if name in marks else 0.0
            gain = None
            if name in marks and reference in marks:
                gain = accuracy - float(marks[reference][scored].mean())
                deviations = (marks[name] - marks[reference] - gain) * scored
                case = int(mask.sum()), name
                gains[case] = gains.get(case, 0) + deviations / (scored.sum() * draws)
            rows.append(
                {
                    "learner": name,
                    "labels": int(mask.sum()),
                    "labels_per_class": budget if sampler.per_class else None,
                    "draw": draw,
                    "accuracy": accuracy,
                    "baseline": reference,
                    "gain": gain,
                    "status": Status(int(fit.status)).name,
                }
            )
    errors = {case: exam.standard_error(each) for case, each in gains.items()}
    return Comparison(rows, measured_on, errors, left_out)


def _has_label(data: Data) -> np.ndarray:
    return np.asarray(data.labeled) & (np.asarray(data.weight) > 0)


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
        reference = learner.baseline() if shared is None else shared
        leaves, structure = jax.tree.flatten(reference)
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


@dataclasses.dataclass(frozen=True)
class _Sampler:
    """Draws the rows whose labels a learner may see."""

    truth: np.ndarray  # Each row's class; -1 if it has none or is absent.
    budgets: list[int]
    per_class: bool

    @classmethod
    def create(
        cls,
        data: Data,
        labels_per_class: _Budgets,
        num_labels: _Budgets,
        must_hide: bool,
    ) -> "_Sampler":
        per_class = labels_per_class is not None
        if per_class == (num_labels is not None):
            raise TypeError(
                "Pass either labels_per_class or num_labels, such as "
                "labels_per_class=[1, 5, 15]."
            )
        known = _has_label(data)
        truth = np.where(known, np.asarray(data.targets).argmax(1), -1)
        counts = np.bincount(truth[known], minlength=len(data.classes))
        present = int(np.count_nonzero(counts))

        name = "labels_per_class" if per_class else "num_labels"
        values = np.array(
            labels_per_class if per_class else num_labels, ndmin=1
        ).tolist()
        least = 1 if per_class else present
        budgets = sorted({checks.integer(name, v, at_least=least) for v in values})
        if not budgets:
            raise ValueError(f"{name} is empty. Pass at least one budget.")
        smallest = np.where(counts > 0, counts, counts.max() + 1).argmin()
        if per_class and budgets[-1] > counts[smallest]:
            raise ValueError(
                f"{name} asks for {budgets[-1]}, but class {data.classes[smallest]!r} "
                f"has only {counts[smallest]} labels. Lower it, or use num_labels."
            )
        if budgets[-1] * (present if per_class else 1) + must_hide > known.sum():
            raise ValueError(
                f"{name} asks for {budgets[-1]}, but only {known.sum()} rows are "
                "labeled, and without a test set some must stay hidden to measure "
                "accuracy on. Lower it."
            )
        return cls(truth, budgets, per_class)

    def draw(self, key: jax.Array, budget: int) -> np.ndarray:
        order = host_random(key).permutation(np.flatnonzero(self.truth >= 0))
        mask = np.zeros(len(self.truth), bool)
        shuffled = self.truth[order]
        for label in np.unique(shuffled):
            mask[order[shuffled == label][: budget if self.per_class else 1]] = True
        if not self.per_class:
            mask[order[~mask[order]][: budget - mask.sum()]] = True
        return mask
