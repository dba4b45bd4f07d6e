"""Label propagation and label spreading."""

import abc
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import NamedTuple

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
from ssljax._runtime.interrupts import interruptible
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.learner import Learner, refuse_graph
from ssljax.core.loop import Step
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import (
    labeled_proportions,
    proportion_requirements,
    resolve_proportions,
)
from ssljax.semi.guide import Guide, unlabeled_weights
from ssljax.semi.laplacian import Laplacian, solve
from ssljax.semi.nearest_labels import NearestLabels
from ssljax.semi.neighbor_graph import connect, edge_weights
from ssljax.semi.safeguard import Guarded, Method, Safeguard
from ssljax.supervised.knn import KNN, NeighborModel, normalize_votes

# A label fades by this share with each hop, at the least.
_FADING = 0.1
# A class whose nearest label is 3% further than the nearest of all is half as likely.
_NEARNESS = 24.0
# But no distance overrules a graph that is surer than about 1 to this.
_LEAST_CLOSENESS = 0.04
# Past this many labeled rows, the search for the nearest costs more than it gives.
_MOST_SEARCHED = 4096
# So many labels of a class are few: they say little of its share, or of its extent.
_FEW_LABELS = 5
# The safeguard only asks which class leads, which a rough solution tells.
_TRIAL_TOL, _TRIAL_STEPS = 0.1, 20
# The graph is seldom the worse, so it has the benefit of this many held-out rows.
_CREDIT = 2.0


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


class _Layout(NamedTuple):
    """Where the rows lie, which is the same whichever labels are held out."""

    laplacian: Laplacian
    near: NearestLabels | None
    nearness: Real


@pytree
class _GraphLearner(Guarded):
    neighbors: int = settings.integer(10)
    _: KW_ONLY
    metric: str = settings.choice(*METRICS)
    class_proportions: Proportions = settings.proportions("auto")
    nearness: Real | None = settings.real(None, at_least=0)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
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
        data = data.replace(weight=data.weight / data.weight.max())
        has_features = jnp.array(True)
        if data.graph is not None:
            has_features = ~_is_placeholder(data.x, data.weight > 0, self.neighbors)
        layout = self._layout(data, has_features)
        fit, reached = self._label_nodes(layout, data)
        prior = labeled_proportions(data)
        if self._is_guarded and layout.near is not None:
            is_harmful = self._is_harmful(layout, data, key) & ~has_failed(fit.status)
            nearest = normalize_votes(layout.near.targets(data), prior)
            fit = fit.replace(
                targets=jnp.where(is_harmful, nearest, fit.targets),
                status=jnp.where(is_harmful, Status.ROLLED_BACK, fit.status),
                num_steps=jnp.where(is_harmful, 0, fit.num_steps),
                history={
                    name: jnp.where(is_harmful, past[0], past)
                    for name, past in fit.history.items()
                },
            )
        model = GraphModel(
            x=data.x,
            votes=(data.weight * has_features)[:, None] * fit.targets,
            prior=prior,
            k=self.neighbors,
            metric=self.metric,
            schema=data.schema,
        )
        return GraphFit(**vars(fit.with_model(model, fit.targets)), reached=reached)

    def retrain(self, data: Rows, key: jax.Array, previous: Model) -> GraphFit:
        refuse_graph(self, data)
        return self.train(data, key)

    def _layout(self, data: Rows, has_features: jax.Array) -> _Layout:
        graph, present = data.graph, data.weight > 0
        if graph is None:
            graph = connect(
                data.x,
                present,
                neighbors=self.neighbors,
                metric=self.metric,
                exact=self.exact,
            )
        laplacian = Laplacian.of(graph, data.weight)
        if self.nearness is not None:
            near = NearestLabels.of(data, self.metric, has_features)
            return _Layout(laplacian, near, self.nearness)
        if self.textbook and not self._is_guarded:
            return _Layout(laplacian, None, 0.0)
        are_few = (data.labeled & present).sum() <= _MOST_SEARCHED
        near = NearestLabels.of(data, self.metric, has_features & are_few)
        most = jnp.maximum(_label_counts(data).max(), _FEW_LABELS)
        nearness = (not self.textbook) * _NEARNESS * jnp.sqrt(_FEW_LABELS / most)
        if data.graph is not None:
            nearness *= near.agree_with(graph, data)
        return _Layout(laplacian, near, nearness)

    def _label_nodes(self, layout: _Layout, data: Rows) -> tuple[Fit, jax.Array]:
        """The fit without its model, and which nodes a label reached."""
        laplacian, near, nearness = layout
        loop = self._solve(laplacian, data)
        # Before convergence, conjugate gradients can overshoot below 0.
        scores = jnp.maximum(loop.model, 0)
        given = jnp.where(
            scores.any(1, keepdims=True), normalize_votes(scores, 0), data.targets
        )
        # An absent row passes nothing on, but hears from its neighbors like a new row.
        is_heard = (data.weight == 0) & ~data.labeled
        heard = jax.lax.cond(
            is_heard.any(), lambda: -laplacian(given), lambda: jnp.zeros_like(given)
        )
        scores = jnp.where(is_heard[:, None], heard, given)

        reached, prior = scores.any(1), labeled_proportions(data)
        if near is not None:
            is_only_near = ~reached & near.is_found & (nearness > 0)
            scores = jnp.where(is_only_near[:, None], prior, scores)
            scores *= near.closeness(data, nearness) + _LEAST_CLOSENESS
        scores = self._weigh_classes(scores, data)
        scores = jnp.where(data.labeled[:, None], given, scores)
        return loop.with_model(None, normalize_votes(scores, prior)), reached

    def _is_harmful(self, layout: _Layout, data: Rows, key: jax.Array) -> jax.Array:
        """The safeguard's verdict on one round: from the nearest label to the graph."""
        near = layout.near
        assert near is not None
        rough = self.replace(tol=_TRIAL_TOL, max_steps=_TRIAL_STEPS, progress=False)
        rough, layout, data = jax.lax.stop_gradient((rough, layout, data))

        def method_of(rows: Rows) -> Method:
            def outcome(scores: jax.Array) -> Step[jax.Array]:
                scores = normalize_votes(scores, 0)
                return Step(jnp.where(rows.labeled[:, None], rows.targets, scores), {})

            return Method(
                init=lambda: outcome(near.closeness(rows, _NEARNESS)),
                step=lambda *_: outcome(rough._label_nodes(layout, rows)[0].targets),
                finish=lambda loop: loop,
                logits=lambda scores: scores,
            )

        @interruptible
        def verdict() -> jax.Array:
            guide = Guide.of(data, "labeled", None, key)
            if data.graph is not None:
                # Features that the graph does not follow say nothing of a collapse.
                guide = guide.replace(labeled=guide.labeled * (layout.nearness > 0))
            guard = Safeguard(
                method_of, data, guide, max_steps=1, doubt=0.0, credit=_CREDIT
            )
            return guard.run().status == Status.ROLLED_BACK

        return jax.lax.cond(near.is_found.any(), verdict, lambda: jnp.array(False))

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

    def _weigh_classes(self, scores: jax.Array, data: Rows) -> jax.Array:
        if self.is_open("class_proportions"):
            boost = 1 + _FEW_LABELS / jnp.maximum(_label_counts(data), 1)
            return scores if self.textbook else scores * boost
        shares = resolve_proportions(self.class_proportions, data)
        if shares is None:
            return scores
        scores = normalize_votes(scores, 0)
        mass = unlabeled_weights(data) @ scores
        return normalize_votes(safe_divide(scores, mass) * shares, scores)


def _label_counts(data: Rows) -> jax.Array:
    return (data.weight > 0) @ data.targets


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
    `neighbor_graph(x)`. Given labels never change. With very few labels that solution
    is nearly constant and one class takes most nodes, which the defaults of `alpha`,
    `nearness` and `class_proportions` prevent.

    `fit.targets` labels the nodes and `fit.reached` flags those that a label reached.
    `jax.grad` passes through the solution.

    - A node that no label reaches goes by its nearest labels, or without `nearness`
      gets the labeled class frequencies. Past 4,096 labeled rows, the nearest labels
      are searched only if `nearness` is given.
    - A row's weight counts as that many copies of its node. The graph's scale and
      diagonal do not matter.
    - The gradient reaches `alpha`, `nearness`, the targets and all weights, but not the
      features. It is 0 where a node's score before normalizing is below 1e-15.
    - The solver needs at least as many steps as the furthest node is hops from a label,
      and can run out where weights span many orders of magnitude.
    - The model knows no graph. So it refuses to predict from placeholder features, and
      `EM` and its kin refuse this base if the data has a graph.

    Attributes:
        neighbors: How many nearest rows each row is joined to, where the data has no
            graph, and how many label a new row.
        metric: `"euclidean"` or `"cosine"`.
        class_proportions: Class mass normalization: scale each class's total over the
            unlabeled nodes to these shares, or to the labeled rows' with `"labeled"`,
            and normalize each node again. `"auto"` scales a class of :math:`m` labels
            by :math:`(m + 5) / m`, and `None` scales none.
        nearness: Scale an unlabeled node's score for class :math:`c` by :math:`0.04 +
            (d / d_c)^\text{nearness}`, where :math:`d_c` is its distance to the nearest
            label of that class and :math:`d` the least of them. By default 24, times
            :math:`\sqrt{5 / m}` if the largest :math:`m` is over 5; but 0 if a given
            graph does not follow the features.
        textbook: The source's algorithm: the open settings change nothing in the
            formula, and there is no safeguard.
        safeguard: Whether to give each row its nearest label, and the status
            `ROLLED_BACK`, if the graph does worse on held-out labels or collapses.
        max_steps: The most steps of conjugate gradients.
        tol: Stop when every node's estimated relative error is at most this.
        progress: Show a progress bar.
        exact: Find a large graph's edges exactly, as in `neighbor_graph`.
        alpha: A factor on :math:`W` in the formula, by which labels fade with each hop.
            By default 0.9 plus the share of the unlabeled nodes' edge weight that leads
            to a label, and at most 1.

    Examples:
        >>> path = [[0, 1, 0, 0], [1, 0, 2, 0], [0, 2, 0, 1], [0, 0, 1, 0]]
        >>> data = Data.from_labels(path, ["a", None, None, "b"], graph=path)
        >>> [round(p, 4) for p in LabelPropagation().fit(data).targets[:, 0].tolist()]
        [1.0, 0.6, 0.4, 0.0]

    References:
        Zhu, Ghahramani and Lafferty (2003), Semi-supervised learning using Gaussian
        fields and harmonic functions.
    """

    _: KW_ONLY
    alpha: Real | None = settings.real(None, above=0, at_most=1)

    def _system(self, laplacian: Laplacian, data: Rows) -> _System:
        source = -laplacian(data.targets)
        weight = jnp.where(data.labeled, 0, data.weight)
        # The Rayleigh quotient of a constant: the share of edges that lead to a label.
        gap = safe_divide(weight @ source.sum(1), weight @ laplacian.degree)
        alpha = self.alpha
        if alpha is None:
            alpha = 1.0 if self.textbook else jnp.minimum(1 - _FADING + gap, 1)
        return _System(alpha, ~data.labeled, alpha * source, 1 - alpha + alpha * gap)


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
