"""A candidate, and the ways in which candidates are fitted."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._linalg import matrix
from ssljax._linalg.matrix import HostMatrix, Matrix
from ssljax._runtime import programs, threads
from ssljax._runtime.programs import compiled
from ssljax.auto.model import Input
from ssljax.auto.sources import Source
from ssljax.core import padding
from ssljax.core.fit import Fit, has_failed
from ssljax.core.fitting import as_working_type, fit_work
from ssljax.core.learner import Learner
from ssljax.core.model import M, Model
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.rows import Rows
from ssljax.semi.em import EM
from ssljax.semi.one_vs_rest import OneVsRestModel
from ssljax.supervised.forest import Forest, ForestModel, smoothed
from ssljax.supervised.linear import LinearModel

ALL_FAILED = "Every fit met a NaN or an infinity. Rescale x or the weights."

# Each class is weighted as if it had this many more labels. A class with few labels
# would otherwise hardly be predicted; with many, the true imbalance is kept.
_EXTRA_LABELS = 50
# Up to this many labeled rows, a linear model is fitted in their span. Wide rows of
# many classes have so many weights that it pays for more.
_MOST_SPANNING_ROWS, _MOST_IF_WIDE, _MANY_WEIGHTS = 1024, 3072, 500_000
_LEAST_PADDING = 128
_FOLD_TREES = 40


class Stage(enum.IntEnum):
    """What a candidate learns from. The stages run in this order."""

    LABELS = 0
    """The labeled rows alone."""
    SHAPE = 1
    """Those, in features or on a graph that all the rows gave."""
    ALL_ROWS = 2
    """All rows, once the earlier stages have estimated the class shares."""


class Lesson(NamedTuple):
    """What one fit learns from: all the labels, or all but those of one fold.

    Attributes:
        targets: `[n, K]`.
        weight: `[n]`.
        shares: From the earlier stages, the unlabeled rows' class shares, `[K]`.
        consensus: From those, their mean labeling under these same labels, `[n, K]`.
        answered: With several labels a row, the rows that are labeled, `[n]`.
    """

    targets: np.ndarray
    weight: np.ndarray
    shares: np.ndarray | None = None
    consensus: np.ndarray | None = None
    answered: np.ndarray | None = None

    @property
    def labeled(self) -> np.ndarray:
        return self.targets.sum(1) > 0 if self.answered is None else self.answered

    def take(self, rows: np.ndarray) -> "Lesson":
        """Of the rows of these numbers."""
        answered = None if self.answered is None else self.answered[rows]
        return Lesson(self.targets[rows], self.weight[rows], answered=answered)

    def balanced(self) -> "Lesson":
        """With the classes partly balanced, at the same total weight."""
        if self.answered is not None:
            return self
        labeled = self.labeled
        totals = self.weight @ self.targets / self.weight[labeled].mean()
        factor = self.targets @ (1 + _EXTRA_LABELS / np.where(totals > 0, totals, 1))
        factor /= np.average(factor[labeled], weights=self.weight[labeled])
        return self._replace(
            weight=np.where(labeled, self.weight * factor, self.weight)
        )


class Fitted(NamedTuple):
    """The result of one fit.

    Attributes:
        model: What takes the candidate's form of new rows; `None` if it needs edges,
            which they lack. Only that of the first lesson is kept.
        logits: Of all the training rows, `[n, K]`. They are NaN if the fit failed.
    """

    model: Model | None
    logits: np.ndarray


@dataclasses.dataclass(frozen=True)
class Candidate:
    """Any learner, on one form of one source. A subclass may fit in a way of its own.

    Attributes:
        name: What it is, for the report.
        stage: What it learns from.
        form: The rows that its model takes.
        favor: Multiplies its weight before any evidence.
        holds_shares: Whether the learner's `class_proportions` are set to the estimate.
        uses_graph: Whether it asks the source for a graph.
        is_calibrated: Whether its probabilities are about right as they come.
        vouches_for_source: Whether its doing well bodes well for the later stages.
    """

    uses_graph: ClassVar[bool] = False
    is_calibrated: ClassVar[bool] = False
    vouches_for_source: ClassVar[bool] = True

    name: str
    stage: Stage
    source: Source
    form: Input
    learner: Learner
    _: dataclasses.KW_ONLY
    favor: float = 1.0
    holds_shares: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it is linear, and learns from the labels alone."""
        return isinstance(self, Linear) and self.stage is Stage.LABELS

    def fits(self, lessons: Sequence[Lesson]) -> Iterator[Fitted]:
        """One fit for each lesson, of which the first has all the labels."""
        return threads.each(functools.partial(self._fit, self._rows()), lessons)

    def rehearse(self, lesson: Lesson) -> None:
        """Compile its program, from a lesson of the right shapes."""
        programs.rehearse(functools.partial(self._fit, self._rows(), lesson))

    def _rows(self) -> Rows:
        return self.source.rows(self.form)

    def _fit(self, rows: Rows, lesson: Lesson) -> Fitted:
        learner = self.learner
        if self.holds_shares:
            learner = learner.replace(class_proportions=lesson.shares)
        if self.stage < Stage.ALL_ROWS:
            lesson = lesson.balanced()
        return Fitted(*train(learner, rows, lesson, self.source.key))


@dataclasses.dataclass(frozen=True)
class Refinement(Candidate):
    """EM that starts from the earlier stages' mean labeling."""

    learner: EM

    def _fit(self, rows: Rows, lesson: Lesson) -> Fitted:
        assert lesson.consensus is not None, "It belongs in the last stage."
        shares = lesson.shares if self.holds_shares else None
        learner = as_working_type(self.learner.replace(class_proportions=shares))
        start = padding.zeros_after(lesson.consensus, rows.num_rows)
        key, count = self.source.key, self.source.num_rows
        model, logits = _train_from(learner, taught(rows, lesson), start, key)
        return Fitted(padding.trim(model, count), np.asarray(logits)[:count])


@dataclasses.dataclass(frozen=True)
class Spreading(Candidate):
    """A graph learner, which labels the nodes of the source's graph."""

    uses_graph = True

    def _rows(self) -> Rows:
        # Without features, sources of any width share the program.
        nodes, graph = self.source.padded, self.source.graph
        return dataclasses.replace(nodes, x=np.zeros((nodes.num_rows, 1)), graph=graph)

    def _fit(self, rows: Rows, lesson: Lesson) -> Fitted:
        source, learner = self.source, as_working_type(self.learner)
        # Weighting the labels balances the classes, and leaves the edges alone.
        factor = lesson.balanced().weight / lesson.weight
        data = taught(rows, Lesson(lesson.targets * factor[:, None], lesson.weight))
        proba = np.asarray(_label_nodes(learner, data, source.key))
        logits = np.log(proba[: source.num_rows] + 0.1 / proba.shape[1])
        return Fitted(None, np.where(lesson.targets.any(0), logits, -np.inf))


@dataclasses.dataclass(frozen=True)
class Trees(Candidate):
    """A forest, which compiles nothing. That of a fold only judges, and is smaller."""

    is_calibrated = True
    vouches_for_source = False

    learner: Forest

    def fits(self, lessons: Sequence[Lesson]) -> Iterator[Fitted]:
        x, schema = self.source.on_host(self.form), self.source.rows(self.form).schema
        seed = np.asarray(jax.random.key_data(self.source.key))
        for number, lesson in enumerate(lessons):
            mass = lesson.weight[:, None] * lesson.targets
            if number == 0:
                grove = self.learner.grow(x, mass, seed)
                nodes = grove.nodes(x.dtype)
                model = ForestModel(*jax.device_put(nodes), schema=schema)
                prior = nodes.shares[:, 0].mean(0)
            else:
                grove = self.learner.replace(trees=_FOLD_TREES).grow(x, mass, seed)
                model, prior = None, mass.sum(0) / mass.sum()
            with np.errstate(divide="ignore"):
                logits = np.log(smoothed(grove.proba(x), prior))
            yield Fitted(model, logits)


@dataclasses.dataclass(frozen=True)
class Linear(Candidate):
    """A linear learner, fitted in the span of the labeled rows.

    Its program then owes nothing to the form or to the unlabeled rows, and all such
    candidates share it. Dense rows are brought to a total variance of 1.

    Attributes:
        leading: How many of the form's first columns it uses; by default, all.
    """

    leading: int | None = None

    def features(self) -> HostMatrix:
        """The rows that it is fitted on, and scores."""
        x = self.source.on_host(self.form)
        if self.leading is not None:
            return x * (np.arange(x.shape[1]) < self.leading)
        # Raw columns may have large offsets.
        is_raw_table = self.form == "raw" and isinstance(x, np.ndarray)
        return x.astype(float) if is_raw_table else x

    def fits(self, lessons: Sequence[Lesson]) -> Iterator[Fitted]:
        x, labeled = self.features(), np.flatnonzero(lessons[0].labeled)
        center, unit, chosen = np.zeros(1), 1.0, x[labeled]
        if isinstance(x, np.ndarray):
            center = chosen.mean(0)
            if self.form != "scaled":
                unit = float(np.sqrt(x[self.source.is_present].var(0).sum())) or 1.0
            chosen = (chosen - center) / unit
        coordinates, to_weights = _span(chosen, lessons[0].targets.shape[1])
        blank = jax.device_put(np.zeros(coordinates.shape[0]))
        rows = padding.pad(Rows(coordinates, blank, blank, self.source.padded.classes))
        schema = rows.schema.of_width(x.shape[1])
        for lesson in map(Lesson.balanced, lessons):
            lesson = lesson.take(labeled)
            model, own_logits = train(self.learner, rows, lesson, self.source.key)
            model = _as_linear(jax.device_get(model))
            weights = to_weights(np.asarray(model.weights)) / unit
            intercept = model.intercept - (center[:, None] * weights).sum(0)
            scores = model.sharpness * (x @ weights + intercept)
            logits = np.where(model.seen, scores, -np.inf)
            if np.isnan(own_logits).any():
                logits[:] = np.nan
            model = model.replace(weights=weights, intercept=intercept, schema=schema)
            yield Fitted(model, logits)


@dataclasses.dataclass(frozen=True)
class Smoothed(Linear):
    """A linear learner on the reduced rows, averaged over the source's graph."""

    uses_graph = True

    def features(self) -> HostMatrix:
        return self.source.smoothed()

    def fits(self, lessons: Sequence[Lesson]) -> Iterator[Fitted]:
        return (Fitted(None, logits) for _, logits in super().fits(lessons))


def train(
    learner: Learner[M], rows: Rows, lesson: Lesson, key: jax.Array
) -> tuple[M, np.ndarray]:
    """Fit to padded rows: the model and their logits, both without the padding."""
    count = len(lesson.weight)
    model, logits = _train(as_working_type(learner), taught(rows, lesson), key)
    return padding.trim(model, count), np.asarray(logits)[:count]


def taught(rows: Rows, lesson: Lesson) -> Rows:
    """Padded rows with the lesson's labels."""
    targets = padding.zeros_after(lesson.targets, rows.num_rows)
    weight = padding.zeros_after(lesson.weight, rows.num_rows)
    rows = dataclasses.replace(rows, targets=targets, weight=weight)
    if lesson.answered is not None:
        answered = np.pad(lesson.answered, (0, rows.num_rows - len(lesson.answered)))
        rows = dataclasses.replace(rows, answered=jax.device_put(answered))
    return as_working_type(rows)


def _as_linear(model: Model) -> LinearModel:
    """Itself, or the log-odds of one linear model for each label."""
    if isinstance(model, LinearModel):
        return model
    assert isinstance(model, MultilabelModel)
    assert isinstance(model.odds, OneVsRestModel)
    each = [_as_linear(model.odds.member(k)) for k in range(len(model.classes))]
    is_fitted = model.odds.constant == 0
    return LinearModel(
        weights=is_fitted * np.stack([own.weights[:, 1] for own in each], 1),
        intercept=is_fitted * np.stack([own.intercept[1] for own in each]),
        sharpness=1.0,
        seen=is_fitted | True,
        schema=model.schema,
    )


def _span(
    x: HostMatrix, num_classes: int
) -> tuple[Matrix, Callable[[np.ndarray], np.ndarray]]:
    """Rows with the same inner products, and the map from their weights to those of x.

    Few rows are padded with zeros to a round number, so that fits share programs.
    """
    count = x.shape[0]
    is_wide = x.shape[1] > 2 * count and x.shape[1] * num_classes > _MANY_WEIGHTS
    if count > (_MOST_IF_WIDE if is_wide else _MOST_SPANNING_ROWS):
        return matrix.as_matrix(x), lambda weights: weights
    size = max(_LEAST_PADDING, 2 ** (count - 1).bit_length())
    size = min(size, count + -count % 256)
    x = x.astype(float)
    gram = x @ x.T
    gram = gram if isinstance(gram, np.ndarray) else gram.toarray()
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-10 * values[-1]
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    is_narrow = x.shape[1] <= _LEAST_PADDING and size > 2 * _LEAST_PADDING
    width = _LEAST_PADDING if is_narrow else size
    basis = vectors / roots
    return (
        padding.zeros_after(vectors * roots, size, width),
        lambda weights: x.T @ (basis @ weights[: len(roots)]),
    )


@compiled(work=fit_work)
def _train(learner: Learner[M], data: Rows, key: jax.Array) -> tuple[M, jax.Array]:
    return _with_logits(learner.train(data, key), data)


@compiled(work=fit_work)
def _train_from(
    learner: EM, data: Rows, start: jax.Array, key: jax.Array
) -> tuple[Model, jax.Array]:
    return _with_logits(learner.train(data, key, start), data)


@compiled(work=fit_work)
def _label_nodes(learner: Learner, data: Rows, key: jax.Array) -> jax.Array:
    return learner.train(data, key).targets


def _with_logits(fit: Fit[M], data: Rows) -> tuple[M, jax.Array]:
    logits = fit.model.logits(data.x)
    return fit.model, jnp.where(has_failed(fit.status), jnp.nan, logits)
