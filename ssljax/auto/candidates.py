"""The learners that `Auto` tries, each fitted on all labels and without each fold."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._base import checks
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.data import Data, Schema
from ssljax.core.fit import has_failed
from ssljax.core.learner import Learner, as_working_type
from ssljax.core.model import Model
from ssljax.features.projection import Projection
from ssljax.features.scaling import TfIdf, choose_scaling
from ssljax.semi.em import EM
from ssljax.semi.neighbor_graph import connect
from ssljax.semi.propagation import GraphModel, LabelSpreading
from ssljax.semi.smoothing import smooth_features
from ssljax.supervised.discriminant import LinearDiscriminant
from ssljax.supervised.gaussian_naive_bayes import GaussianNaiveBayes
from ssljax.supervised.logistic import LogisticRegression
from ssljax.supervised.naive_bayes import NaiveBayes

_RANK, _LOW_RANK, _MOST_RANK = 100, 20, 1000
# Each class is weighted as if it had this many more labels. A class with few labels
# would otherwise hardly be predicted; with many, the true imbalance is kept.
_EXTRA_LABELS = 50
# Up to this many labeled rows, a linear model is fitted in their span.
_MOST_SPANNING_ROWS = 1024
_LEAST_PADDING = 128
# Below this share of nonzero counts, naive Bayes generalizes better than neighbors do.
_TEXT_DENSITY = 0.05


class Candidate(NamedTuple):
    """A learner, ready to be fitted on any of the labels.

    Attributes:
        name: What it is, for the report.
        uses_unlabeled: Whether it learns from the unlabeled rows.
        input: Which rows its model takes, as in `AutoModel`; `"graph"` if it has no
            model, and labels the training rows alone.
        fit: Maps the number of a mask to the model and the logits of all rows, which
            are NaN if the fit failed.
    """

    name: str
    uses_unlabeled: bool
    input: str
    fit: Callable[[int], tuple[Any, np.ndarray]]


class Workbench:
    """The data in the forms that the candidates take.

    Attributes:
        masks: The labeled rows of each fit: all of them, and then without each fold.
        graph: The data's own, or that of the nearest neighbors; `None` if not allowed.
    """

    def __init__(
        self, data: Data, masks: np.ndarray, key: jax.Array, *, may_search: bool
    ) -> None:
        self.data, self.masks, self.key = data, masks, key
        self.targets: Any = np.asarray(data.targets)
        self.weight: Any = np.asarray(data.weight)
        self.scaling: Any = choose_scaling(data.x, data.weight)
        self.is_sparse = isinstance(self.scaling, TfIdf)
        self.raw = _stored(data.x, self.is_sparse)
        self.are_counts = self.is_sparse and np.min(matrix.stored_values(self.raw)) >= 0
        rank = min(max(_RANK, 2 * len(data.classes)), _MOST_RANK)
        self.scaled, self.projection, self.reduced = _represent(
            self.raw, self.scaling, key, rank
        )
        self.neighbors = min(15 if self.is_sparse else 10, max(1, data.num_rows // 5))
        self.graph = data.graph
        if self.graph is None and may_search:
            self.graph = connect(
                self.reduced, None, neighbors=self.neighbors, metric="euclidean"
            )

    def supervised(self) -> Iterator[Candidate]:
        """The candidates that learn from the labeled rows alone."""
        scaled = matrix.to_host(self.scaled)
        yield Candidate(
            "logistic regression", False, "scaled", self._linear(scaled, 0.005)
        )
        if self.are_counts:
            fit = self._fitter(self._plain_em(unlabeled_weight=0.0), self.raw)
            yield Candidate("naive Bayes", False, "raw", fit)
        elif not self.is_sparse:
            raw = np.asarray(self.raw, float)
            fit = self._linear(raw, 0.005, _spread(raw[self.weight > 0]))
            yield Candidate(
                "logistic regression, in the given units", False, "raw", fit
            )
            fit = self._fitter(GaussianNaiveBayes(variance_floor=0.01), self.scaled)
            yield Candidate("Gaussian naive Bayes", False, "scaled", fit)

    def representations(self) -> Iterator[Candidate]:
        """The candidates that learn their features or their graph from all rows."""
        reduced = np.asarray(self.reduced)
        size = max(_LOW_RANK, len(self.data.classes))
        if size < reduced.shape[1]:
            leading = reduced * (np.arange(reduced.shape[1]) < size)
            fit = self._linear(leading, 0.05, _spread(leading))
            yield Candidate(
                f"logistic regression, {size} dimensions", True, "reduced", fit
            )
        if self.graph is not None:
            smoothed = np.asarray(smooth_features(self.reduced, self.graph))
            fit = self._linear(smoothed, 0.05, _spread(smoothed))
            yield Candidate(
                "logistic regression, smoothed on the graph", True, "graph", fit
            )
            yield Candidate("label spreading", True, "graph", self._spread_labels)

    def mixtures(self, starts: np.ndarray, shares: np.ndarray) -> Iterator[Candidate]:
        """EM, from a labeling for each mask, `[masks, n, K]`, and estimated shares."""
        gaussian = EM(LinearDiscriminant(), max_steps=15, tol=1e-4)
        if not self.is_sparse:
            spheres = gaussian.replace(base=LinearDiscriminant(1.0))
            for name, em in {"Gaussians": gaussian, "spheres": spheres}.items():
                fit = self._fitter(em, self.reduced, starts, balanced=False)
                yield Candidate(f"EM, {name}", True, "reduced", fit)
            return
        held = gaussian.replace(max_steps=6, class_proportions=shares)
        fit = self._fitter(held, self.reduced, starts, balanced=False)
        yield Candidate("EM, Gaussians, proportions held", True, "reduced", fit)
        if self.are_counts:
            fit = self._fitter(self._plain_em(), self.raw, balanced=False)
            yield Candidate("EM, naive Bayes", True, "raw", fit)
            annealed = self._annealed_em(shares)
            fit = self._fitter(annealed, self.scaled, starts, balanced=False)
            yield Candidate("EM, annealed, proportions held", True, "scaled", fit)

    def extend(self, labeling: Any) -> tuple[Model, str, np.ndarray | None]:
        """A model of `[n, K]` soft labels, its input, and any logits to be rescaled."""
        labeling = np.where(self.masks[0, :, None], self.targets, labeling)
        if self.are_counts and self._words_per_row < _TEXT_DENSITY * self.raw.shape[1]:
            data = Data(self.scaled, labeling, self.weight, self._numbers)
            inputs = as_working_type((self._bayes_for_tf_idf, data, None))
            model, logits = _train(*inputs, self.key)
            return model, "scaled", np.asarray(logits)
        nearest = GraphModel(
            x=self.reduced,
            votes=labeling * self.weight[:, None],
            prior=labeling.mean(0),
            k=self.neighbors,
            metric="euclidean",
            schema=Schema(self._numbers, self.reduced.shape[1:]),
        )
        return nearest, "reduced", None

    @property
    def _bayes_for_tf_idf(self) -> NaiveBayes:
        return NaiveBayes(0.3, document_length=max(self._words_per_row, 1.0))

    def _annealed_em(self, shares: np.ndarray) -> EM:
        # The first round weighs a document as five words.
        heat = max(self._words_per_row / 5, 1.0)
        return EM(
            self._bayes_for_tf_idf,
            temperature=heat,
            class_proportions=shares,
            max_steps=10,
        )

    @functools.cached_property
    def _counts(self) -> scipy.sparse.csr_array:
        return matrix.to_host(self.raw)[np.flatnonzero(self.weight)]

    @property
    def _words_per_row(self) -> float:
        return self._counts.nnz / self._counts.shape[0]

    def _plain_em(self, **options: Any) -> EM:
        length = float(self._counts.sum()) / self._counts.shape[0]
        length = max(length if self.scaling.sublinear else self._words_per_row, 1.0)
        return EM(NaiveBayes(0.1, document_length=length), max_steps=6, **options)

    def _labels(self, number: int, balanced: bool = True) -> tuple[Any, Any]:
        """The targets and row weights of one fit."""
        mask = self.masks[number]
        targets, weight = self.targets * mask[:, None], self.weight
        if balanced:
            totals = weight @ targets / weight[mask].mean()
            factor = targets @ (1 + _EXTRA_LABELS / np.where(totals > 0, totals, 1))
            factor /= np.average(factor[mask], weights=weight[mask])
            weight = np.where(mask, weight * factor, weight)
        return targets, weight

    def _fitter(
        self, learner: Learner, x: Matrix, starts: Any = None, *, balanced: bool = True
    ) -> Callable[[int], tuple[Any, np.ndarray]]:
        def fit(number: int) -> tuple[Any, np.ndarray]:
            data = Data(x, *self._labels(number, balanced), self._numbers)
            start = None if starts is None else starts[number]
            model, logits = _train(*as_working_type((learner, data, start)), self.key)
            return model, np.asarray(logits)

        return fit

    @property
    def _numbers(self) -> tuple[int, ...]:
        """Stand-ins for the classes, so that data sets share compiled programs."""
        return tuple(range(len(self.data.classes)))

    def _spread_labels(self, number: int) -> tuple[None, np.ndarray]:
        targets, weight = self._labels(number)
        # Weighting the sources balances the classes, and leaves the edges alone.
        sources = targets * (weight / self.weight)[:, None]
        data = Data(
            self.reduced[:, :1], sources, self.weight, self._numbers, graph=self.graph
        )
        learner = LabelSpreading(tol=1e-3, max_steps=200)
        shares = np.asarray(_spread_over(*as_working_type((learner, data)), self.key))
        logits = np.log(shares + 0.1 / shares.shape[1])
        return None, np.where(targets.any(0), logits, -np.inf)

    def _linear(
        self, x: Any, l2: float, unit: float = 1.0
    ) -> Callable[[int], tuple[Any, np.ndarray]]:
        """Logistic regression on `x / unit`, which reads only the labeled rows."""
        rows = np.flatnonzero(self.masks[0])
        center = 0 if scipy.sparse.issparse(x) else x[rows].mean(0)
        chosen = (x[rows] if np.isscalar(center) else x[rows] - center) / unit
        coordinates, to_weights = _compact(chosen)
        size = coordinates.shape[0]

        def fit(number: int) -> tuple[Any, np.ndarray]:
            targets, weight = (_padded(a[rows], size) for a in self._labels(number))
            data = Data(coordinates, targets, weight, self._numbers)
            learner = LogisticRegression(l2, tol=1e-3, max_steps=200)
            model, logits = _train(*as_working_type((learner, data, None)), self.key)
            model = jax.device_get(model)
            weights = to_weights(model.weights) / unit
            intercept = model.intercept - (np.reshape(center, (-1, 1)) * weights).sum(0)
            scores = np.where(
                model.seen, model.sharpness * (x @ weights + intercept), -np.inf
            )
            schema = Schema(self._numbers, (x.shape[1],))
            model = model.replace(weights=weights, intercept=intercept, schema=schema)
            return model, scores * (np.nan if np.isnan(logits).any() else 1)

        return fit


def _stored(x: Matrix, sparse: bool) -> Matrix:
    if sparse == isinstance(x, SparseMatrix):
        return x
    if sparse:
        return SparseMatrix.from_scipy(scipy.sparse.csr_array(np.asarray(x)))
    return matrix.to_dense(x)


def _spread(x: np.ndarray) -> float:
    return float(np.sqrt(x.var(0).sum())) or 1.0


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
    coordinates = _padded(vectors * roots, size, size).astype(checks.float_dtype())
    return jax.device_put(
        coordinates
    ), lambda w: x.T @ (vectors / roots @ w[: len(roots)])


@functools.partial(jax.jit, static_argnames="rank")
def _represent(
    x: Matrix, scaling: Any, key: jax.Array, rank: int
) -> tuple[Matrix, Projection, jax.Array]:
    scaled = scaling(x)
    projection = Projection.of(
        scaled, rank, unit_length=isinstance(scaling, TfIdf), key=key
    )
    return scaled, projection, projection(scaled)


@jax.jit
def _train(
    learner: Any, data: Data, start: Any, key: jax.Array
) -> tuple[Model, jax.Array]:
    fit = learner.train(data, key, *([] if start is None else [start]))
    logits = fit.model.logits(data.x)
    return fit.model, jnp.where(has_failed(fit.status), np.nan, logits)


@jax.jit
def _spread_over(learner: LabelSpreading, data: Data, key: jax.Array) -> jax.Array:
    return learner.train(data, key).targets
