"""The data in each form that a candidate takes. A form is made when first asked for."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
import scipy.sparse

from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.narrowing import split_columns
from ssljax._runtime import programs
from ssljax.auto.sources import Source
from ssljax.core import padding
from ssljax.features.forms import Scaled, choose_form
from ssljax.features.projection import Projection
from ssljax.features.scaling import Standardize, word_scaling
from ssljax.inputs.data import Data
from ssljax.semi.neighbor_graph import connect
from ssljax.semi.smoothing import smooth

_RANK, _LOW_RANK, _MOST_RANK = 100, 20, 1000
# Below this share of nonzero counts, naive Bayes generalizes better than neighbors do.
_TEXT_DENSITY = 0.05

INPUT_OF = {
    "raw": "raw",
    "scaled": "scaled",
    "reduced": "reduced",
    "leading": "reduced",
    "smoothed": "graph",
    "nodes": "graph",
    "views": "views",
}
"""For each form, the rows that its models take in `AutoModel`.

A new row has no edges, so a `"graph"` model labels the training rows alone.
"""


class Forms:
    """The features, raw and transformed, and the facts that candidates go by.

    The forms are on the device, with the padding of `padding.pad`. `on_host` gives one
    without it.

    Attributes:
        data: The padded data. Its classes are numbers, so that tasks share programs.
        num_rows: The rows before the padding.
        kind: As in `Source`, like `columns`.
        view_widths: Those of the views that were joined, if there were several.
        has_characters: Whether the counts overlap, as runs of characters do.
        is_sparse: Whether the features are treated as words are.
        words_per_row: If they are counts, the mean number of nonzero ones.
        row_total: Their mean sum.
    """

    def __init__(
        self, data: Data, host: Any, source: Source, key: jax.Array, *, may_search: bool
    ) -> None:
        """`host` is `data.x` as a NumPy or CSR array."""
        self.key, self.num_rows, self._may_search = key, data.num_rows, may_search
        self.kind, self.columns = source
        self.has_characters = any(b.name.endswith(" characters") for b in data.blocks)
        self.view_widths: tuple[int, ...] = ()
        x, weight = data.x, np.asarray(data.weight)
        if self.columns is not None:
            x, host = None, host[:, self.columns]
        self.is_sparse = self.kind == "words"
        if self.kind != "joint" and self.is_sparse != scipy.sparse.issparse(host):
            x, host = (
                None,
                scipy.sparse.csr_array(host) if self.is_sparse else host.toarray(),
            )
        x = matrix.to_device(host) if x is None else x
        self.scaling = _scaling(self.kind, host, data)
        self._host = {"raw": host}
        numbers = tuple(range(len(data.classes)))
        self.data = padding.pad(
            Data(
                x, data.targets, data.weight, numbers, None, data.graph, data.is_target
            )
        )
        self.are_counts = self.is_sparse and host.data.min(initial=0) >= 0
        self.words_per_row = self.row_total = 0.0
        if self.are_counts:
            self.words_per_row = float(np.diff(host.indptr)[weight > 0].mean())
            self.row_total = float(host.sum(1)[weight > 0].mean())
        self.neighbors = min(15 if self.is_sparse else 10, max(1, self.num_rows // 5))
        self.rank = min(max(_RANK, 2 * len(numbers)), _MOST_RANK, *x.shape)
        self.low_rank = max(_LOW_RANK, len(numbers))

    @property
    def is_text(self) -> bool:
        """Whether these are counts, and as sparse as those of words."""
        columns = self.data.x.shape[1]
        return self.are_counts and self.words_per_row < _TEXT_DENSITY * columns

    @property
    def labels_per_class(self) -> float:
        """The mean over the classes that have any."""
        targets = np.asarray(self.data.targets)
        return targets.any(1).sum() / targets.any(0).sum()

    @property
    def has_domains(self) -> bool:
        """Whether there are unlabeled rows of a target domain, and a labeled source."""
        if self.data.is_target is None:
            return False
        is_target, labeled = (
            np.asarray(self.data.is_target),
            np.asarray(self.data.labeled),
        )
        return bool((is_target & ~labeled).any() and (labeled & ~is_target).any())

    @property
    def has_graph(self) -> bool:
        """Whether the data has a graph, or one may be built."""
        return self.data.graph is not None or self._may_search

    @property
    def was_connected(self) -> bool:
        """Whether a candidate has asked for the graph."""
        return "graph" in vars(self)

    @property
    def raw(self) -> Matrix:
        """The features as given."""
        return self.data.x

    @functools.cached_property
    def scaled(self) -> Matrix:
        """After tf-idf or standardizing."""
        return _scale(self.scaling, self.raw)

    @property
    def projection(self) -> Projection:
        """What maps the scaled rows to the reduced ones."""
        return self._reduction[0]

    @property
    def reduced(self) -> jax.Array:
        """The scaled rows on their principal directions."""
        return self._reduction[1]

    @functools.cached_property
    def leading(self) -> Any:
        """The reduced rows, with all but their first columns at 0."""
        return np.asarray(self.reduced) * (np.arange(self.rank) < self.low_rank)

    @functools.cached_property
    def graph(self) -> Matrix:
        """The data's own, or that of the nearest neighbors among the reduced rows."""
        if self.data.graph is not None:
            return self.data.graph
        real = self._is_real
        return connect(
            self.reduced, real, real, neighbors=self.neighbors, metric="euclidean"
        )

    @functools.cached_property
    def smoothed(self) -> jax.Array:
        """The reduced rows, averaged over the graph."""
        return smooth(self.reduced, self.graph, 0.8, 10, True)

    def rows(self, form: str) -> Data:
        """The data with a form as its features; for `"nodes"`, with the graph."""
        if form == "nodes":
            no_features = np.zeros((self.data.num_rows, 1), self.raw.dtype)
            return dataclasses.replace(self.data, x=no_features, graph=self.graph)
        return dataclasses.replace(self.data, x=getattr(self, form), graph=None)

    @functools.cached_property
    def views(self) -> tuple[Matrix, ...]:
        """The scaled rows, split into the views that they came in."""
        return _split(self.scaled, widths=self.view_widths)

    def on_host(self, form: str) -> Any:
        """A form as a NumPy or CSR array, without the padding."""
        if form not in self._host:
            self._host[form] = matrix.to_host(getattr(self, form))[: self.num_rows]
        return self._host[form]

    @property
    def _is_real(self) -> np.ndarray:
        return np.arange(self.data.num_rows) < self.num_rows

    @functools.cached_property
    def _reduction(self) -> tuple[Projection, jax.Array]:
        options = {"rank": self.rank, "unit_length": self.kind != "table"}
        return _reduce(self.scaled, self._is_real, self.key, **options)


def _scaling(kind: str, host: Any, data: Data) -> Any:
    weight: Any = np.asarray(data.weight)
    if kind == "joint":
        ones: Any = np.ones(host.shape[1], host.dtype)  # With no counts to scale.
        return choose_form("scaled", data, data.blocks) or Scaled(ones, ())
    if kind == "words":
        return word_scaling(host if weight.all() else host[np.flatnonzero(weight)])
    if kind == "table":
        return Standardize.of(host, weight)
    # All of an embedding's columns have one unit.
    center: Any = np.average(host, 0, weight)
    spread = np.sqrt(np.average(np.square(host - center).sum(1), 0, weight))
    return Standardize(center, 0 * center + 1 / (spread or 1))


@functools.partial(programs.compiled, work=programs.one_pass)
def _scale(scaling: Any, x: Matrix) -> Matrix:
    return scaling(x)


@functools.partial(programs.compiled, work=programs.one_pass)
def _split(x: Matrix, *, widths: tuple[int, ...]) -> tuple[Matrix, ...]:
    return split_columns(x, widths)


def _work(x: Matrix, *_: Any, rank: int, unit_length: bool) -> float:
    return matrix.stored_values(x).size * rank / 8


@functools.partial(programs.compiled, work=_work)
def _reduce(
    x: Matrix, among: jax.Array, key: jax.Array, *, rank: int, unit_length: bool
) -> tuple[Projection, jax.Array]:
    projection = Projection.of(x, rank, unit_length=unit_length, key=key, among=among)
    return projection, projection(x)
