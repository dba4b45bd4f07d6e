"""Label propagation and label spreading."""

import abc
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import per_row, pytree
from ssljax._base.settings import Proportions, Real
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.neighbors import METRICS
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner, refuse_graph
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import (
    labeled_proportions,
    proportion_requirements,
    resolve_proportions,
)
from ssljax.semi.laplacian import Laplacian, solve
from ssljax.semi.neighbor_graph import connect, edge_weights
from ssljax.supervised.knn import KNN, NeighborModel, normalize_votes


@pytree
class GraphModel(NeighborModel):
    """Labels a new row from its nearest training rows, by the neighbor graph's kernel.

    It goes by the features even where the fit was given a graph.
    """

    stored_as = "graph"

    def requirements(self, x: Matrix) -> Iterable[Requirement]:
        yield Requirement(
            self.votes.any(),
            "This model goes by the features, but those of its training rows were only "
            "a placeholder for the graph. Read the nodes' labels from fit.targets.",
        )

    def closeness(self, distances: jax.Array) -> jax.Array:
        return edge_weights(distances, self.metric)


@pytree
class GraphFit(Fit[GraphModel]):
    """A fit whose `targets` label the nodes of a graph.

    Attributes:
        reached: Which nodes a label reached, `[n]`. The others have the labeled class
            frequencies as their targets.
    """

    reached: jax.Array = per_row(1)


class _System(NamedTuple):
    """(α·L + (1 - α)·D) f = source on the free nodes, each row over its row weight."""

    alpha: Real
    is_free: jax.Array
    source: jax.Array
    gap: Real  # About the least eigenvalue of the system over its diagonal.


@pytree
class _GraphLearner(Learner):
    neighbors: int = settings.integer(10)
    _: KW_ONLY
    metric: str = settings.choice(*METRICS)
    class_proportions: Proportions = settings.proportions(None)
    max_steps: int = settings.integer(10_000)
    tol: Real = settings.real(1e-6, at_least=0)
    progress: bool = settings.flag(False)
    exact: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            reads_graph=True,
            may_pad=True,
            may_narrow=True,
            passes=usual_steps(self.max_steps),
        )

    @abc.abstractmethod
    def _system(self, laplacian: Laplacian, data: Rows) -> _System:
        """The equations that the labeling solves."""

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        return proportion_requirements(self.class_proportions, data)

    def baseline(self) -> Learner:
        return KNN(1, metric=self.metric)

    def train(self, data: Rows, key: jax.Array) -> GraphFit:
        fit = self._label_nodes(data)
        weight = data.weight / data.weight.max()
        if data.graph is not None:
            weight *= ~_is_placeholder(data.x, data.weight > 0, self.neighbors)
        model = GraphModel(
            x=data.x,
            votes=weight[:, None] * fit.targets,
            prior=labeled_proportions(data),
            k=self.neighbors,
            metric=self.metric,
            schema=data.schema,
        )
        return fit.replace(model=model)

    def _label_nodes(self, data: Rows) -> Any:
        """The `GraphFit` without its model."""
        graph, present = data.graph, data.weight > 0
        if graph is None:
            graph = connect(
                data.x,
                present,
                neighbors=self.neighbors,
                metric=self.metric,
                exact=self.exact,
            )
        data = data.replace(weight=data.weight / data.weight.max())
        laplacian = Laplacian(graph, data.weight)
        loop = self._solve(laplacian, data)

        # Before convergence, conjugate gradients can overshoot below 0.
        scores = jnp.maximum(loop.model, 0)
        targets = jnp.where(
            scores.any(1, keepdims=True), normalize_votes(scores, 0), data.targets
        )
        targets = self._normalize_class_mass(targets, data)
        # An absent row passes nothing on, but hears from its neighbors like a new row.
        is_heard = ~(present | data.labeled)
        heard = jax.lax.cond(
            is_heard.any(), lambda: -laplacian(targets), lambda: jnp.zeros_like(targets)
        )
        targets = jnp.where(is_heard[:, None], heard, targets)

        reached, prior = targets.any(1), labeled_proportions(data)
        targets = normalize_votes(targets, prior)
        return GraphFit(
            **vars(loop.replace(model=None, targets=targets)), reached=reached
        )

    def retrain(self, data: Rows, key: jax.Array, previous: Model) -> GraphFit:
        refuse_graph(self, data)
        return self.train(data, key)

    def _solve(self, laplacian: Laplacian, data: Rows) -> Fit[jax.Array]:
        alpha, is_free, source, gap = self._system(laplacian, data)
        # Multiplying each equation by its row's weight makes the system symmetric.
        weight = jnp.where(is_free, data.weight, 0)[:, None]
        degree = laplacian.degree[:, None]
        return solve(
            lambda f: weight * (alpha * laplacian(f) + (1 - alpha) * degree * f),
            (weight * degree)[:, 0],
            weight * source,
            tol=self.tol * gap,
            max_steps=self.max_steps,
            progress=type(self).__name__ if self.progress else None,
        )

    def _normalize_class_mass(self, targets: jax.Array, data: Rows) -> jax.Array:
        proportions = resolve_proportions(self.class_proportions, data)
        if proportions is None:
            return targets
        mass = jnp.where(data.labeled, 0, data.weight) @ targets
        scaled = normalize_votes(safe_divide(targets, mass) * proportions, targets)
        return jnp.where(data.labeled[:, None], targets, scaled)


def _is_placeholder(x: Matrix, present: jax.Array, neighbors: int) -> jax.Array:
    """Whether the rows are all equal, or an identity so large that ties would vote."""
    rows, count = present.astype(x.dtype), present.sum()
    first = jax.nn.one_hot(present.argmax(), len(rows), dtype=x.dtype) @ x
    nonzero = matrix.map_entries(lambda values, _, __: values != 0, x)
    unlike = matrix.map_entries(
        lambda values, _, column: (values != 0) & (values != first[column]), x
    )
    users = rows @ nonzero
    are_equal = (users == count * (first != 0)).all() & ~(rows @ unlike).any()
    are_one_hot = (users.max() == 1) & (users.sum() == count) & (count >= neighbors)
    return are_equal | are_one_hot


@pytree
class LabelPropagation(_GraphLearner):
    r"""The harmonic labeling: an unlabeled node is the weighted mean of its neighbors.

    .. math:: (D_{uu} - W_{uu}) F_u = W_{ul} Y_l

    :math:`W` is the mean of a graph and its transpose: `data.graph`, or without one
    `neighbor_graph(x)`. Given labels never change. With very few labels the solution
    is nearly constant and one class takes most nodes: set `class_proportions`, or use
    `LabelSpreading`.

    `fit.targets` labels the nodes and `fit.reached` flags those that a label reached.
    `jax.grad` passes through the solution.

    Attributes:
        neighbors: How many nearest rows each row is joined to, where the data has no
            graph, and how many label a new row.
        metric: `"euclidean"` or `"cosine"`.
        class_proportions: Class mass normalization: scale each class's total over the
            unlabeled nodes to these shares, or to the labeled rows' with `"labeled"`,
            and normalize each node again.
        max_steps: The most steps of conjugate gradients.
        tol: Stop when every node's estimated relative error is at most this.
        progress: Show a progress bar.
        exact: Find a large graph's edges exactly, as in `neighbor_graph`.

    Examples:
        >>> path = [[0, 1, 0, 0], [1, 0, 2, 0], [0, 2, 0, 1], [0, 0, 1, 0]]
        >>> data = Data.from_labels(path, ["a", None, None, "b"], graph=path)
        >>> [round(p, 4) for p in LabelPropagation().fit(data).targets[:, 0].tolist()]
        [1.0, 0.6, 0.4, 0.0]

    References:
        Zhu, Ghahramani and Lafferty (2003), Semi-supervised learning using Gaussian
        fields and harmonic functions.
    """

    def _system(self, laplacian: Laplacian, data: Rows) -> _System:
        source = -laplacian(data.targets)
        weight = jnp.where(data.labeled, 0, data.weight)
        # The Rayleigh quotient of a constant: the share of edges that lead to a label.
        gap = safe_divide(weight @ source.sum(1), weight @ laplacian.degree)
        return _System(1.0, ~data.labeled, source, gap)


@pytree
class LabelSpreading(_GraphLearner):
    r"""Spread each label over the graph, fading by `alpha` with each hop.

    .. math:: F \propto (I - \alpha D^{-1/2} W D^{-1/2})^{-1} Y

    Each row of :math:`F` is then normalized. Its neighbors can overrule a given label,
    so some wrong labels are survived. The graph, the fit and the other settings are as
    in `LabelPropagation`.

    Attributes:
        alpha: How far labels travel, between 0 and 1.

    Examples:
        >>> path = [[0, 1, 0, 0], [1, 0, 2, 0], [0, 2, 0, 1], [0, 0, 1, 0]]
        >>> data = Data.from_labels(path, ["a", None, None, "b"], graph=path)
        >>> [round(p, 4) for p in LabelSpreading().fit(data).targets[:, 0].tolist()]
        [0.6955, 0.5489, 0.4511, 0.3045]

    References:
        Zhou, Bousquet, Lal, Weston and Schölkopf (2004), Learning with local and global
        consistency.
    """

    _: KW_ONLY
    alpha: Real = settings.real(0.9, above=0, below=1)

    def _system(self, laplacian: Laplacian, data: Rows) -> _System:
        # With f = D^(-1/2) F, which normalizing the rows cannot tell from F.
        has_edges = laplacian.degree > 0
        root = jnp.sqrt(jnp.where(has_edges, laplacian.degree, 1))
        return _System(
            self.alpha, has_edges, root[:, None] * data.targets, 1 - self.alpha
        )
