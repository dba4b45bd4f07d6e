"""From a blend to the model that predicts new rows as it does."""

from typing import NamedTuple

import jax
import numpy as np

from ssljax.auto.candidates import BAYES, IMITATOR
from ssljax.auto.fitting import Candidate, Lesson, Linear, Stage, Trees, train
from ssljax.auto.model import AutoModel, Input
from ssljax.auto.novelty import ClassCenters
from ssljax.auto.problem import Problem
from ssljax.auto.sources import Source, for_distances
from ssljax.auto.weighing import Blend, Member
from ssljax.core.fitting import as_working_type
from ssljax.core.model import Model
from ssljax.core.rows import Schema
from ssljax.core.sums import SumModel, Term
from ssljax.estimate.calibration import likely_slope, share_offsets, sharpness_of
from ssljax.features.scaling import Standardize, TfIdf
from ssljax.semi.propagation import GraphModel
from ssljax.supervised.forest import Forest


class _Part(NamedTuple):
    """One entry of each of `AutoModel`'s fields for its members."""

    model: Model
    form: Input
    weight: float = 1.0
    sharpness: float = 1.0
    offsets: np.ndarray | float = 0.0


def assemble(problem: Problem, blend: Blend) -> AutoModel:
    """With several sources, each has a model of its own inside the whole."""
    schema, parts = problem.data.schema, []
    for source in problem.sources:
        kept = [
            (member, weight)
            for member, weight in zip(blend.members, blend.weights, strict=True)
            if weight > 0 and member.outcome.candidate.source is source
        ]
        if kept:
            model = _of_source(problem, source, kept)
            parts.append(_Part(model, "raw", sum(weight for _, weight in kept)))
    if len(problem.sources) > 1:
        model = _mixture(parts, schema)
    if problem.names is not None:
        linear = problem.names.model(schema).replace(sharpness=blend.name_slope)
        hint = _mixture([_Part(linear, "raw")], schema)
        model = model.replace(hint=hint.replace(columns=problem.sources[0].columns))
    return _finished(problem, model.replace(slope=blend.slope), blend.proba)


def around(problem: Problem, model: Model, proba: np.ndarray) -> AutoModel:
    """A model of the raw rows as `Auto`'s, given its probabilities of those."""
    return _finished(
        problem, _mixture([_Part(model, "raw")], problem.data.schema), proba
    )


def imitation(problem: Problem, labeling: np.ndarray) -> AutoModel:
    """A model that learns a labeling of all the rows, `[n, K]`."""
    source, schema = problem.sources[-1], problem.data.schema
    sources = [source] if source.kind == "joint" else problem.sources
    targets = np.where(problem.labeled[:, None], problem.targets, labeling)
    candidates: list[Candidate] = [
        Linear(
            "",
            Stage.LABELS,
            s,
            "scaled",
            IMITATOR.replace(l2=1.0 if s.kind == "joint" else 0.05),
        )
        for s in sources
    ]
    candidates += [
        Trees("", Stage.LABELS, s, "raw", Forest())
        for s in problem.sources
        if s.kind == "table" and len(problem.sources) == 1
    ]
    parts = []
    for each in candidates:
        model, _ = next(each.fits([Lesson(targets, problem.weight)]))
        assert model is not None
        term = Term(model, each.source.forms(each.form, problem.width))
        parts.append(
            _Part(SumModel.of([term], np.zeros(len(schema.classes)), schema), "raw")
        )
    return _finished(problem, _mixture(parts, schema), labeling)


def _finished(problem: Problem, model: AutoModel, proba: np.ndarray) -> AutoModel:
    model = model.replace(centers=_centers(problem, proba))
    return jax.device_put(as_working_type(model))


def _of_source(
    problem: Problem, source: Source, kept: list[tuple[Member, float]]
) -> AutoModel:
    parts, on_graph = [], []
    for member, weight in kept:
        outcome = member.outcome
        if outcome.model is None:
            on_graph.append((member, weight))
        else:
            form, sharpness = outcome.candidate.form, outcome.sharpness * member.slope
            parts.append(_Part(outcome.model, form, weight, sharpness, member.offsets))
    if on_graph:
        share = sum(weight for _, weight in on_graph)
        labeling = np.asarray(sum(w / share * member.proba for member, w in on_graph))
        parts.append(_stand_in(problem, source, labeling)._replace(weight=share))
    is_reduced = any(part.form == "reduced" for part in parts)
    return _mixture(parts, problem.data.schema).replace(
        columns=source.columns,
        scaling=source.scaling,
        projection=source.projection if is_reduced else None,
    )


def _stand_in(problem: Problem, source: Source, labeling: np.ndarray) -> _Part:
    """A new row has no edges, so a model learns the graph's labeling, `[n, K]`."""
    targets = np.where(problem.has_class[:, None], problem.targets, labeling)
    if not source.is_text:
        x, votes = source.on_host("reduced"), targets * problem.weight[:, None]
        nearest = GraphModel(
            x=jax.device_put(x),
            votes=jax.device_put(votes),
            prior=jax.device_put(targets.mean(0)),
            k=source.neighbors,
            metric="euclidean",
            schema=source.rows("reduced").schema,
        )
        return _Part(nearest, "reduced")
    lesson = Lesson(targets, problem.weight)
    model, logits = train(BAYES, source.rows("raw"), lesson, source.key)
    usual, shares = sharpness_of(logits), labeling.mean(0)
    logits = np.maximum(logits - logits.max(1, keepdims=True), -1e4 / usual)
    slope = likely_slope(
        logits,
        labeling,
        usual=usual,
        offsets=lambda slopes: share_offsets(logits, slopes, shares),
    )
    offsets = share_offsets(logits, slope, shares)[0, 0]
    return _Part(model, "raw", sharpness=slope, offsets=offsets)


def _mixture(parts: list[_Part], schema: Schema) -> AutoModel:
    weights = np.array([part.weight for part in parts])
    offsets = [np.broadcast_to(part.offsets, len(schema.classes)) for part in parts]
    return AutoModel(
        members=tuple(part.model for part in parts),
        inputs=tuple(part.form for part in parts),
        sharpness=jax.device_put(np.array([part.sharpness for part in parts])),
        weights=jax.device_put(weights / weights.sum()),
        offsets=jax.device_put(np.array(offsets)),
        schema=schema,
    )


def _centers(problem: Problem, proba: np.ndarray) -> tuple[ClassCenters, ...]:
    """Of the labeled rows, and of the others as far as the model is sure of them."""
    labeled, best = problem.has_class, proba.max(1, keepdims=True)
    weight = problem.weight * (labeled | problem.unlabeled)
    mass = np.where(labeled[:, None], problem.targets, (proba == best) * best**2)
    mass = (mass * weight[:, None])[:, weight @ mass > 0]
    return tuple(
        ClassCenters.of(s.columns, s.scaling, s.on_host("scaled"), mass, weight)
        for s in for_distances(problem.sources)
        if isinstance(s.scaling, TfIdf | Standardize)
    )
