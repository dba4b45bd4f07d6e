"""A group of columns that gets candidates of its own, in each form that they take."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import jax
import numpy as np
import scipy.sparse

from ssljax._linalg import matrix
from ssljax._linalg.matrix import HostMatrix, Matrix
from ssljax._runtime import threads
from ssljax.auto.model import Input
from ssljax.core import padding
from ssljax.core.encoders import Block, Form, apply_form
from ssljax.core.rows import Rows
from ssljax.features.forms import Selection, choose_form
from ssljax.features.groups import GroupKind, find_groups
from ssljax.features.projection import RANK, Projection, project
from ssljax.features.scaling import TfIdf, choose_scaling
from ssljax.inputs.data import Data
from ssljax.semi.neighbor_graph import connect
from ssljax.semi.smoothing import smooth

_MOST_RANK = 400
_SMOOTHING, _HOPS = 0.8, 10
# Below this share of nonzero counts, naive Bayes generalizes better than neighbors do.
_TEXT_DENSITY = 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Each form is made when it is first asked for, and then shared by the candidates.

    Attributes:
        kind: That of its columns, or `"joint"` for those of all the other sources.
        columns: Their numbers in the data, or `None` for all.
        raw: Their values. Words are sparse, and a table or embeddings dense.
        scaling: What gives the scaled rows; `None` if they need none.
        padded: The raw rows on the device, with the padding of `padding.pad`. The
            classes are numbers, so that tasks share programs.
        view_widths: Those of the views that the columns came in, if there were several.
        key: For the projection and the fits.
        block: If it is one encoder's vectors, their block.
    """

    kind: GroupKind | Literal["joint"]
    columns: np.ndarray | None
    raw: HostMatrix
    scaling: Form | None
    padded: Rows
    view_widths: tuple[int, ...]
    key: jax.Array
    block: Block | None = None

    @property
    def name(self) -> str:
        """For the report."""
        return self.kind if self.block is None else self.block.name

    @property
    def is_inner(self) -> bool:
        """Whether these are the vectors of a sentence encoder's inner layers."""
        return self.block is not None and self.block.kind == "layers"

    @property
    def is_of_pictures(self) -> bool:
        return self.block is not None and self.block.is_of_pictures

    @property
    def num_rows(self) -> int:
        """Without the padding."""
        return self.raw.shape[0]

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.raw.shape[1]

    @property
    def rank(self) -> int:
        """That of the reduced rows."""
        wanted = max(RANK, 2 * len(self.padded.classes))
        return min(wanted, _MOST_RANK, self.num_rows, self.width)

    @property
    def neighbors(self) -> int:
        """How many a row is joined to, where the data has no graph."""
        return min(15 if self.kind == "words" else 10, max(1, self.num_rows // 5))

    @threads.once
    def are_counts(self) -> bool:
        """Whether these are words, and none is negative."""
        return self.kind == "words" and bool(self.raw.min() >= 0)

    @property
    def are_whole(self) -> bool:
        """Whether these are words in whole numbers, which get tf-idf."""
        return isinstance(self.scaling, TfIdf) and self.scaling.sublinear

    @threads.once
    def words_per_row(self) -> float:
        """The mean number of nonzero entries."""
        return self.mean((self.raw != 0).sum(1))

    @property
    def is_text(self) -> bool:
        """Whether these are counts, and as sparse as those of words."""
        return self.are_counts and self.words_per_row < _TEXT_DENSITY * self.width

    @property
    def is_present(self) -> np.ndarray:
        """Which rows have a positive weight, `[n]`."""
        return np.asarray(self.padded.weight)[: self.num_rows] > 0

    def mean(self, per_row: np.ndarray) -> float:
        """Over the rows that are present."""
        return float(per_row[self.is_present].mean())

    def rows(self, form: Input) -> Rows:
        """The padded rows in a form, without any graph."""
        x: Matrix | tuple[Matrix, ...]
        match form:
            case "raw":
                x = self.padded.x
            case "scaled":
                x = self._scaled
            case "reduced":
                x = self._reduction[1]
            case "views":
                x = self._views()
        return dataclasses.replace(self.padded, x=x, graph=None)

    def forms(self, form: Input, width: int) -> tuple[Form, ...]:
        """What gives new rows of all sources' `width` a form, in turn."""
        steps: list[Form | None] = []
        if self.columns is not None:
            steps.append(Selection(jax.device_put(self.columns), width))
        steps += [self.scaling] * (form != "raw")
        if form == "reduced":
            steps.append(self.projection)
        return tuple(step for step in steps if step is not None)

    def on_host(self, form: Input) -> HostMatrix:
        """One matrix of `rows`, without the padding."""
        if form == "raw":
            return self.raw
        if form == "scaled":
            return self._scaled_on_host
        return matrix.to_host(self.rows(form).x)[: self.num_rows]

    @property
    def projection(self) -> Projection:
        """What maps the scaled rows to the reduced ones."""
        return self._reduction[0]

    @threads.once
    def graph(self) -> Matrix:
        """The data's own, or that of the reduced rows' neighbors. It is padded."""
        if self.padded.graph is not None:
            return self.padded.graph
        x, real = self._reduction[1], self._is_real
        return connect(x, real, real, neighbors=self.neighbors, metric="euclidean")

    def smoothed(self) -> np.ndarray:
        """The reduced rows, averaged over the graph, on the host."""
        rows = smooth(self._reduction[1], self.graph, _SMOOTHING, _HOPS, True)
        return np.asarray(rows)[: self.num_rows]

    @property
    def _is_real(self) -> jax.Array:
        return jax.device_put(np.arange(self.padded.num_rows) < self.num_rows)

    @threads.once
    def _scaled(self) -> Matrix:
        x = self.padded.x
        return x if self.scaling is None else apply_form(self.scaling, x)

    @threads.once
    def _scaled_on_host(self) -> HostMatrix:
        return matrix.to_host(self._scaled)[: self.num_rows]

    @threads.once
    def _reduction(self) -> tuple[Projection, jax.Array]:
        return project(
            self._scaled,
            self._is_real,
            self.key,
            rank=self.rank,
            unit_length=self.kind != "table",
        )

    def _views(self) -> tuple[Matrix, ...]:
        x, ends = matrix.to_host(self._scaled), np.cumsum(self.view_widths)
        spans = zip(ends - self.view_widths, ends, strict=True)
        return matrix.as_matrix(tuple(x[:, start:stop] for start, stop in spans))


def find_sources(
    data: Data, key: jax.Array, view_widths: tuple[int, ...] = ()
) -> list[Source]:
    """One for each kind of column in `data.x`, which is one matrix.

    Encoded rows of several kinds are a source as a whole too, in the form that any
    linear learner is given.
    """
    host = matrix.to_host(data.x)
    groups = find_groups(host, np.asarray(data.weight), data.blocks)
    widths = view_widths if len(groups) == 1 else ()

    def padded(raw: HostMatrix) -> Rows:
        x = data.x if raw is host else matrix.to_device(raw)
        numbers = tuple(range(len(data.classes)))
        rows = Rows(
            x, data.targets, data.weight, numbers, None, data.graph, data.is_target
        )
        return padding.pad(rows)

    sources = []
    for kind, columns, block in groups:
        raw = host if columns is None else host[:, columns]
        if isinstance(raw, np.ndarray) and kind == "words":
            raw = scipy.sparse.csr_array(raw)
        elif not isinstance(raw, np.ndarray) and kind != "words":
            raw = raw.toarray()
        scaling = choose_scaling(raw, data.weight, kind)
        rows = padded(raw)
        sources.append(Source(kind, columns, raw, scaling, rows, widths, key, block))
    if len(groups) > 1 and data.blocks:
        form = choose_form("scaled", data, data.blocks)
        sources.append(Source("joint", None, host, form, padded(host), (), key))
    return sources


def for_distances(sources: Sequence[Source]) -> list[Source]:
    """Those that count in comparing rows. Vectors stand for their words."""
    has_vectors = any(s.kind == "embeddings" and not s.is_of_pictures for s in sources)
    left_out = {"joint", "words"} if has_vectors else {"joint"}
    return [
        source
        for source in sources
        if source.kind not in left_out and not source.is_inner
    ]
