"""Fitting a candidate on all the labels, and without those of each fold."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax._runtime.programs import compiled
from ssljax.auto.candidates import Candidate, Stage, bayes_for_tf_idf
from ssljax.auto.forms import Forms
from ssljax.core import padding
from ssljax.core.fit import has_failed
from ssljax.core.fitting import as_working_type, fit_work
from ssljax.core.model import Model
from ssljax.core.rows import Schema
from ssljax.inputs.data import Data
from ssljax.semi.propagation import GraphModel
from ssljax.supervised.forest import Forest, ForestModel, smoothed
from ssljax.supervised.logistic import LogisticRegression

# Each class is weighted as if it had this many more labels. A class with few labels
# would otherwise hardly be predicted; with many, the true imbalance is kept.
_EXTRA_LABELS = 50
# Up to this many labeled rows, a linear model is fitted in their span.
_MOST_SPANNING_ROWS = 1024
_LEAST_PADDING = 128
_FOLD_TREES = 40

Fitted = tuple[Any, np.ndarray]
"""A model, and its logits of all rows, which are NaN if the fit failed."""


class Fitter:
    """Runs candidates on one set of forms and folds.

    Attributes:
        masks: The labeled rows of each fit: all of them, and then without each fold.
    """

    def __init__(self, forms: Forms, masks: np.ndarray) -> None:
        self.forms, self.masks = forms, masks
        self._targets = np.asarray(forms.data.targets)[: forms.num_rows]
        self._weight = np.asarray(forms.data.weight)[: forms.num_rows]

    def fits(self, candidate: Candidate, consensus: Any) -> Iterator[Fitted]:
        """One fit for each mask. `consensus` has a labeling for each of them."""
        if type(candidate.learner) is LogisticRegression:
            yield from self._linear_fits(candidate)
            return
        if type(candidate.learner) is Forest:
            yield from self._forest_fits(candidate.learner)
            return
        data = self.forms.rows(candidate.form)
        for number, mask in enumerate(self.masks):
            targets, weight = self._labels(mask, candidate.stage < Stage.ALL_ROWS)
            if candidate.form == "nodes":
                yield None, self._spread(candidate, data, targets, weight)
                continue
            start = consensus[number] if candidate.from_consensus else None
            yield self._fit(candidate.learner, data, targets, weight, start)

    def stand_in(self, labeling: Any) -> tuple[Model, str, np.ndarray | None]:
        """A model of `[n, K]` soft labels, its input, and any logits to be rescaled."""
        forms = self.forms
        labeling = np.where(self.masks[0, :, None], self._targets, labeling)
        if forms.is_text:
            model, logits = self._fit(
                bayes_for_tf_idf(forms), forms.rows("scaled"), labeling, self._weight
            )
            return model, "scaled", logits
        nearest = GraphModel(
            x=forms.on_host("reduced"),
            votes=labeling * self._weight[:, None],
            prior=labeling.mean(0),
            k=forms.neighbors,
            metric="euclidean",
            schema=Schema(forms.data.classes, (forms.rank,)),
        )
        return nearest, "reduced", None

    def _labels(self, mask: np.ndarray, balanced: bool) -> tuple[Any, Any]:
        """The targets and row weights of one fit."""
        targets, weight = self._targets * mask[:, None], self._weight
        if balanced:
            totals = weight @ targets / weight[mask].mean()
            factor = targets @ (1 + _EXTRA_LABELS / np.where(totals > 0, totals, 1))
            factor /= np.average(factor[mask], weights=weight[mask])
            weight = np.where(mask, weight * factor, weight)
        return targets, weight

    def _fit(
        self, learner: Any, data: Data, targets: Any, weight: Any, start: Any = None
    ) -> Fitted:
        """Fit to `data`'s features. The other arrays lack its padding."""
        count = len(weight)
        targets, weight, start = jax.tree.map(
            lambda array: _padded(array, data.num_rows), (targets, weight, start)
        )
        data = dataclasses.replace(data, targets=targets, weight=weight)
        model, logits = _train(*as_working_type((learner, data, start)), self.forms.key)
        return padding.trim(model, count), np.asarray(logits)[:count]

    def _spread(
        self, candidate: Candidate, data: Data, targets: Any, weight: Any
    ) -> np.ndarray:
        # Weighting the sources balances the classes, and leaves the edges alone.
        sources = targets * (weight / self._weight)[:, None]
        _, shares = self._fit(candidate.learner, data, sources, self._weight)
        logits = np.log(shares + 0.1 / shares.shape[1])
        return np.where(targets.any(0), logits, -np.inf)

    def _forest_fits(self, forest: Forest) -> Iterator[Fitted]:
        """These compile nothing. A fold's forest only judges, and is smaller."""
        x, data = self.forms.on_host("raw"), self.forms.data
        seed = np.asarray(jax.random.key_data(self.forms.key))
        for number, mask in enumerate(self.masks):
            targets, weight = self._labels(mask, balanced=False)
            mass, model = weight[:, None] * targets, None
            grove = (forest.replace(trees=_FOLD_TREES) if number else forest).grow(
                x, mass, seed
            )
            if not number:
                model = ForestModel(*grove.nodes(x.dtype), schema=data.schema)
            prior = (
                mass.sum(0) / mass.sum()
                if model is None
                else model.shares[:, 0].mean(0)
            )
            with np.errstate(divide="ignore"):
                yield model, np.log(smoothed(grove.proba(x), prior))

    def _linear_fits(self, candidate: Candidate) -> Iterator[Fitted]:
        """These read the labeled rows alone, and all forms share one program."""
        x, rows = self.forms.on_host(candidate.form), np.flatnonzero(self.masks[0])
        center, unit, chosen = np.zeros(1), 1.0, x[rows]
        if not scipy.sparse.issparse(x):
            x = x.astype(float) if candidate.form == "raw" else x
            center = x[rows].mean(0)
            if candidate.form != "scaled":
                unit = float(np.sqrt(x[self._weight > 0].var(0).sum())) or 1.0
            chosen = (x[rows] - center) / unit
        coordinates, to_weights = _compact(chosen)
        classes = self.forms.data.classes
        empty: Any = np.zeros(coordinates.shape[0], self._weight.dtype)
        data = padding.pad(Data(coordinates, empty, empty, classes))
        for mask in self.masks:
            labels = (array[rows] for array in self._labels(mask, balanced=True))
            model, logits = self._fit(candidate.learner, data, *labels)
            model = jax.device_get(model)
            weights = to_weights(model.weights) / unit
            intercept = model.intercept - (center[:, None] * weights).sum(0)
            scores = model.sharpness * (x @ weights + intercept)
            scores = np.where(model.seen, scores, -np.inf)
            schema = Schema(classes, (x.shape[1],))
            model = model.replace(weights=weights, intercept=intercept, schema=schema)
            yield model, scores * (np.nan if np.isnan(logits).any() else 1)


def _padded(array: np.ndarray, *shape: int) -> Any:
    wanted = (*shape, *array.shape[len(shape) :])
    return np.pad(
        array, [(0, to - n) for n, to in zip(array.shape, wanted, strict=True)]
    )


def _compact(x: Any) -> tuple[Matrix, Callable[[np.ndarray], np.ndarray]]:
    """Rows with the same inner products, and the map from their weights to those of x.

    Few rows are padded with zeros to a power of two, so that fits share programs.
    """
    count = x.shape[0]
    if count > _MOST_SPANNING_ROWS:
        return matrix.as_matrix(x), lambda weights: weights
    size = max(_LEAST_PADDING, 2 ** (count - 1).bit_length())
    x = x.astype(float)
    gram = x @ x.T
    values, vectors = np.linalg.eigh(
        gram.toarray() if scipy.sparse.issparse(x) else gram
    )
    kept = values > 1e-10 * values[-1]
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    width = _LEAST_PADDING if x.shape[1] <= _LEAST_PADDING else size
    coordinates = _padded(vectors * roots, size, width).astype(checks.float_dtype())
    basis = vectors / roots
    return jax.device_put(coordinates), lambda w: x.T @ (basis @ w[: len(roots)])


@functools.partial(compiled, work=fit_work)
def _train(learner: Any, data: Data, start: Any, key: jax.Array) -> tuple[Any, Any]:
    """The model and its logits; on a graph, no model and the nodes' probabilities."""
    if data.graph is not None:
        return None, learner._label_nodes(data).targets
    fit = learner.train(data, key, *([] if start is None else [start]))
    logits = fit.model.logits(data.x)
    return fit.model, jnp.where(has_failed(fit.status), np.nan, logits)
