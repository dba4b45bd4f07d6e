"""From a blend to the model that predicts as it does."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ssljax.auto.fitting import Fitter
from ssljax.auto.forms import INPUT_OF
from ssljax.auto.model import AutoModel
from ssljax.auto.novelty import CenteredAutoModel, class_centers
from ssljax.auto.search import Search
from ssljax.auto.weighing import Blend, Member
from ssljax.core.fitting import as_working_type
from ssljax.core.rows import Schema
from ssljax.estimate.calibration import likely_slope, share_offsets, sharpness_of
from ssljax.supervised.linear import LinearModel

Part = tuple[Any, str, float, np.ndarray, float]
"""A member, its input, its sharpness, its offsets and its weight."""


def assemble(search: Search, blend: Blend) -> AutoModel:
    """With several sources, each has a model of its own inside the whole."""
    schema, none = search.data.schema, np.zeros(len(search.data.classes))
    pairs = list(zip(blend.members, blend.weights, strict=True))
    parts: list[Part] = []
    for fitter in search.fitters:
        if own := [(m, w) for m, w in pairs if w > 0 and m.outcome.fitter is fitter]:
            model = _of_source(fitter, own, schema)
            parts.append((model, "raw", 1.0, none, sum(w for _, w in own)))
    model = _mixture(parts, schema) if search.fitters[1:] else model
    if search.names is not None:
        fields: Any = *search.names[:2], np.array(blend.name_slope), none == 0
        linear = LinearModel(*fields, schema=Schema(schema.classes, (len(fields[0]),)))
        part = linear, "raw", 1.0, none, 1.0
        model = model.replace(
            hint=_mixture([part], schema, columns=search.fitters[0].forms.columns)
        )
    fields = {f.name: getattr(model, f.name) for f in dataclasses.fields(model)}
    fields |= {
        "slope": np.array(blend.slope),
        "centers": class_centers(search, blend.proba),
    }
    return jax.device_put(as_working_type(CenteredAutoModel(**fields)))


def _of_source(
    fitter: Fitter, kept: list[tuple[Member, float]], schema: Schema
) -> AutoModel:
    parts, on_graph = [], []
    for member, weight in kept:
        outcome = member.outcome
        if (name := INPUT_OF[outcome.candidate.form]) == "graph":
            on_graph.append((member, weight))
        else:
            sharpness = outcome.sharpness * member.slope
            parts.append((outcome.model, name, sharpness, member.offsets, weight))
    if on_graph:
        parts.append(_stand_in(fitter, on_graph))
    forms, is_reduced = fitter.forms, any(part[1] == "reduced" for part in parts)
    return _mixture(
        parts,
        schema,
        scaling=forms.scaling,
        projection=forms.projection if is_reduced else None,
        columns=forms.columns,
    )


def _stand_in(fitter: Fitter, on_graph: list[tuple[Member, float]]) -> Part:
    """A new row has no edges, so a model learns the graph's labeling."""
    share = sum(weight for _, weight in on_graph)
    labeling = np.asarray(sum(w / share * member.proba for member, w in on_graph))
    model, name, logits = fitter.stand_in(labeling)
    if logits is None:
        return model, name, 1.0, np.zeros(labeling.shape[1]), share
    usual, shares = sharpness_of(logits), labeling.mean(0)
    logits = np.maximum(logits - logits.max(1, keepdims=True), -1e4 / usual)
    slope = likely_slope(
        logits,
        labeling,
        usual=usual,
        offsets=lambda s: share_offsets(logits, s, shares),
    )
    return model, name, slope, share_offsets(logits, slope, shares)[0, 0], share


def _mixture(parts: list[Part], schema: Schema, **fields: Any) -> AutoModel:
    members, inputs, *numbers = zip(*parts, strict=True)
    sharpness, offsets, weights = (np.array(each, float) for each in numbers)
    values: Any = {"scaling": None, "projection": None, **fields}
    values |= {
        "sharpness": sharpness,
        "offsets": offsets,
        "weights": weights / weights.sum(),
    }
    return AutoModel(members=members, inputs=inputs, schema=schema, **values)
