"""Structural correspondence learning."""

import dataclasses
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jax.scipy.special import entr

from ssljax._base import checks, settings, stored
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Real
from ssljax._base.types import Label
from ssljax._linalg import matrix, narrowing
from ssljax._linalg.matrix import Features, Matrix
from ssljax._runtime.programs import compiled
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner, check_base
from ssljax.core.model import Model
from ssljax.core.names import check_readable, column_names
from ssljax.core.rows import Rows
from ssljax.shift import columns
from ssljax.shift.domains import Domains, ShiftLearner
from ssljax.supervised.centered import Centered

# A sparse product's working memory grows with its width, so pivots go in passes.
_PIVOTS_PER_PASS = 32
_RIDGE_TOL = 1e-2
_RIDGE_STEPS = 100
# Squared singular values below this share of the largest are rounding.
_RANK_TOL = 1e-5
# A feature belongs to a domain if it is this many times as frequent there.
_TYPICAL_RATIO = 3


@pytree
class SCLModel(Model):
    """The base's model, on the features and their projection side by side.

    Attributes:
        base: The base's model. Its columns are those of `transform(x)`.
        projection: The scaled singular vectors, `[d, dim]`; 0 in a pivot's row.
        center: The mean of the training rows, `[d]`.
        pivot_columns: The pivots, best first; -1 where too few features qualified.
        pivot_loadings: The pivots' predictors in the projected space, `[dim, pivots]`.
        frequencies: The share of source and of target rows with each feature, `[2, d]`.
        nonnegative: Whether the projection is split into its two signs.
    """

    stored_as = "scl"

    base: Model
    projection: jax.Array = stored.reals("d dim")
    center: jax.Array = stored.reals("d")
    pivot_columns: jax.Array = stored.integers("pivots", at_least=-1, below="d")
    pivot_loadings: jax.Array = stored.reals("dim pivots")
    frequencies: jax.Array = stored.reals("2 d")
    nonnegative: bool = static()

    may_pad = True

    def logits(self, x: Features) -> jax.Array:
        return self.base.logits(self._augment(x))

    def requirements(self, x: Features) -> Iterable[Requirement]:
        return self.base.requirements(self._augment(x))

    def transform(self, x: object) -> Features:
        """What the base sees: `x`, then the new columns. Sparse input stays sparse."""
        if not checks.is_traced(self.status):
            check_readable(self)
        return _transform(self._without_encoder(), self._features(x))

    def pivots(self, names: Iterable[Label] | None = None) -> list[Label]:
        """The pivots, the most informative first: by name, or by column number."""
        names = self._names(names)
        return [names[column] for column in self.pivot_columns.tolist() if column >= 0]

    def correspondences(
        self,
        names: Iterable[Label] | None = None,
        *,
        k: int = 5,
        domain: str | None = None,
    ) -> dict[Label, list[Label]]:
        """For each pivot, the features that most predict it through the projection.

        Features listed under one pivot get like projections, and so like treatment.

        Args:
            names: A name for each column; by default its number.
            k: The most features to list for a pivot.
            domain: `"source"` or `"target"` lists only the features that are at least
                three times as frequent there as in the other domain.
        """
        names = self._names(names)
        k = checks.integer("k", k, at_least=1)
        if domain not in (None, "source", "target"):
            raise ValueError(
                f'domain must be None, "source" or "target", got {domain!r}.'
            )
        projection = np.asarray(self.projection)
        if domain is not None:
            source, target = np.asarray(self.frequencies)
            own, other = (source, target) if domain == "source" else (target, source)
            projection = projection * (own >= _TYPICAL_RATIO * other)[:, None]
        found = {}
        loadings = np.asarray(self.pivot_loadings).T
        for pivot, loading in zip(self.pivot_columns.tolist(), loadings, strict=True):
            if pivot >= 0:
                weights = projection @ loading
                best = np.argsort(-weights, kind="stable")[:k]
                found[names[pivot]] = [names[j] for j in best if weights[j] > 0]
        return found

    def widened(self, columns: np.ndarray, width: int) -> Self:
        added = self.base.schema.columns[0] - len(columns)
        of_base = np.append(columns, np.arange(width, width + added, dtype=np.int32))
        return self.replace(
            schema=self.schema.of_width(width),
            base=self.base.widened(of_base, width + added),
            projection=narrowing.spread(self.projection, columns, width),
            center=narrowing.spread(self.center, columns, width),
            pivot_columns=narrowing.old_numbers(self.pivot_columns, columns),
            frequencies=narrowing.spread(self.frequencies.T, columns, width).T,
        )

    def _augment(self, x: Features) -> Features:
        return _augmented(x, self.projection, self.center, self.nonnegative)

    def _names(self, names: Iterable[Label] | None) -> list[Label]:
        check_readable(self)
        return column_names("names", names, sum(self.schema.columns))


@compiled
def _transform(model: SCLModel, x: Features) -> Features:
    has_views = len(model.schema.columns) > 1
    return model._augment(x if has_views else matrix.side_by_side(x))


def _augmented(
    x: Features, projection: jax.Array, center: jax.Array, nonnegative: bool
) -> Features:
    # Each view gets the projection of its own columns, so that views stay apart.
    views = []
    for (view, own), (_, mean) in zip(
        columns.per_view(x, projection), columns.per_view(x, center), strict=True
    ):
        views.append(_append(view, view @ own - mean @ own, nonnegative))
    return columns.like(x, views)


def _append(x: Matrix, block: jax.Array, nonnegative: bool) -> Matrix:
    if nonnegative:
        block = jax.nn.relu(jnp.hstack([block, -block]))
    return matrix.side_by_side((x, block))


@pytree
class SCL(ShiftLearner[SCLModel]):
    r"""Structural correspondence learning: add features that both domains share.

    Pivots are features that occur in both domains and tell most about the source's
    labels. On the rows of both domains, ridge regression predicts each pivot's
    presence from the other features. The leading left singular vectors
    :math:`\Theta` of those predictors bring together features that go with the same
    pivots, and the base is fitted on :math:`[x, \gamma \Theta^\top (x - \bar x)]`.

    The regressions have an intercept for each domain, so that they do not learn which
    domain a row is from. Each pivot is scaled to unit variance, so that frequent ones
    do not take over. A feature is present where it is positive.

    Inside `SelfTraining`, `EM` and the like, the projection is learned once.

    Attributes:
        base: Any learner.
        num_pivots: How many pivots to choose; at most half of the features.
        dim: The columns of :math:`\Theta`; at most the number of pivots.
        min_count: A pivot occurs in at least this many rows of each domain.
        l2: The ridge penalty beside the sum of weighted squared errors, in units of
            the total variance of the features that are not pivots.
        scale: The new columns' root total variance, in units of those features'.
        nonnegative: Split each new column into its positive and negative parts. By
            default this is done for naive Bayes and decision lists, which need it.

    Examples:
        >>> from ssljax import LogisticRegression
        >>> names = ["good", "bad", "gripping", "dull", "sturdy", "leaky"]
        >>> books = [[1, 0, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0]] * 5
        >>> kettles = [[1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, 1]] * 5
        >>> data = Data.from_domains(source=books, labels=[*"+-"] * 5, target=kettles)
        >>> model = SCL(LogisticRegression()).fit(data).model
        >>> model.correspondences(names, domain="target")
        {'good': ['sturdy'], 'bad': ['leaky']}
        >>> model.predict([[0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 0, 1]]).tolist()
        ['+', '-']

    References:
        Blitzer, Dredze and Pereira (2007), Biographies, Bollywood, boom-boxes and
        blenders: domain adaptation for sentiment classification.
    """

    base: Learner
    _: KW_ONLY
    num_pivots: int = settings.integer(200)
    dim: int = settings.integer(50)
    min_count: Real = settings.real(5.0, at_least=1)
    l2: Real = settings.real(4.0, above=0)
    scale: Real = settings.real(0.7, at_least=0)
    nonnegative: bool | None = settings.choice(None, True, False)

    def __post_init__(self) -> None:
        check_base("base", self.base)
        super().__post_init__()

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        # The base is shown new columns of the shape and sign that it will get.
        _, dim = self._sizes(data)
        block = -jnp.ones((data.num_rows, dim), data.weight.dtype)
        views = [_append(v, block, self._splits_signs) for v in matrix.views(data.x)]
        x = columns.like(data.x, views)
        yield from super().requirements(dataclasses.replace(data, x=x))
        yield Requirement(
            self._may_be_pivot(Domains.of(data)).any(),
            "SCL finds no pivot: no feature is positive in min_count rows of each "
            "domain without being so in every row. The domains may not overlap. Use "
            "counts or presences from one vocabulary, or lower min_count.",
        )

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            may_pad=True,
            may_narrow=True,
            passes=2 * self.num_pivots,
        )

    def train(self, data: Rows, key: jax.Array) -> Fit[SCLModel]:
        domains, weight = Domains.of(data), data.weight
        num_pivots, dim = self._sizes(data)
        present = matrix.binarize(domains.x)
        information = _information(present, domains.source[:, None] * data.targets)
        pivots = columns.best_columns(
            jnp.where(self._may_be_pivot(domains), information, -jnp.inf), num_pivots
        )
        is_pivot = columns.as_mask(pivots, present.shape[1])
        rest = Centered.of(columns.keep_columns(domains.x, ~is_pivot), weight)
        share = weight / weight.sum()
        variance = rest.spread(share).sum()
        predictors = _pivot_predictors(
            dataclasses.replace(domains, x=rest.x), present, pivots, self.l2 * variance
        )
        basis = _leading_directions(predictors, dim)
        projected = rest.x @ basis
        spread = share @ ((projected - share @ projected) ** 2).sum(1)
        projection = basis * self.scale * _root_of_ratio(variance, spread)

        x = _augmented(data.x, projection, rest.center, self._splits_signs)
        fit = self.base.train(dataclasses.replace(data, x=x), key)
        model = SCLModel(
            base=fit.model,
            projection=projection,
            center=rest.center,
            pivot_columns=pivots,
            pivot_loadings=basis.T @ predictors,
            frequencies=jnp.stack(domains.shares) @ present,
            nonnegative=self._splits_signs,
            schema=data.schema,
        )
        return fit.with_model(model, fit.targets, fit.own_results())

    def retrain(self, data: Rows, key: jax.Array, previous: Model) -> Fit[SCLModel]:
        if not isinstance(previous, SCLModel):
            return self.train(data, key)
        data = dataclasses.replace(data, x=previous._augment(data.x))
        fit = self.base.retrain(data, key, previous.base)
        model = previous.replace(base=fit.model)
        return fit.with_model(model, fit.targets, fit.own_results())

    @property
    def _splits_signs(self) -> bool:
        if self.nonnegative is None:
            return self.preferred_form == "counts"
        return self.nonnegative

    def _sizes(self, data: Rows) -> tuple[int, int]:
        num_pivots = min(self.num_pivots, max(1, sum(data.schema.columns) // 2))
        return num_pivots, min(self.dim, num_pivots)

    def _may_be_pivot(self, domains: Domains) -> jax.Array:
        sides = domains.source, domains.target
        counts = columns.rows_with_feature(domains.x, *sides)
        sizes = (jnp.stack(sides) > 0).sum(1, keepdims=True)
        return (counts >= self.min_count).all(0) & (counts < sizes).any(0)


def _root_of_ratio(numerator: Real, denominator: jax.Array) -> jax.Array:
    is_usable = (numerator > 0) & (denominator > 0)
    ratio = jnp.where(is_usable, safe_divide(numerator, denominator), 1)
    return jnp.where(is_usable, jnp.sqrt(ratio), 0)


def _information(present: Matrix, mass: jax.Array) -> jax.Array:
    """Each feature's mutual information with the class, less the class's entropy."""
    mass = safe_divide(mass, mass.sum())
    joint = present.T @ mass
    joint = jnp.stack([joint, jax.nn.relu(mass.sum(0) - joint)])  # [2, d, K]
    return (entr(joint.sum(2)) - entr(joint).sum(2)).sum(0)


def _pivot_predictors(
    domains: Domains, present: Matrix, pivots: jax.Array, penalty: jax.Array
) -> jax.Array:
    """Ridge weights from `domains.x` to each standardized pivot, `[d, pivots]`."""
    x, weight = domains.x, domains.source + domains.target
    member = jnp.stack([domains.source > 0, domains.target > 0], 1).astype(x.dtype)
    shares = jnp.stack(domains.shares)

    def centered(values: jax.Array) -> jax.Array:
        return values - member @ (shares @ values)

    def normal_equations(w: jax.Array) -> jax.Array:
        return x.T @ (weight * centered(x @ w)) + penalty * w

    def solve(pivot: jax.Array) -> jax.Array:
        y = centered(present @ jax.nn.one_hot(pivot, x.shape[1], dtype=x.dtype))
        y *= _root_of_ratio(1, weight @ y**2)
        side = x.T @ (weight * y)
        w, _ = cg(normal_equations, side, tol=_RIDGE_TOL, maxiter=_RIDGE_STEPS)
        return jnp.where(penalty > 0, w, 0)

    # Equal passes, so that no remainder has to be compiled as well.
    count = len(pivots)
    width = -(-count // -(-count // _PIVOTS_PER_PASS))
    padded = jnp.pad(pivots, (0, -count % width), constant_values=-1)
    return jax.lax.map(solve, padded, batch_size=width)[:count].T


def _leading_directions(predictors: jax.Array, dim: int) -> jax.Array:
    """The first left singular vectors, `[d, dim]`; 0 beyond the rank."""
    predictors = safe_divide(predictors, abs(predictors).max())
    squares, right = jnp.linalg.eigh(predictors.T @ predictors)
    squares, right = squares[::-1][:dim], right[:, ::-1][:, :dim]
    squares = jnp.where(squares > _RANK_TOL * squares[0], squares, 0)
    signs = jnp.sign(right[abs(right).argmax(0), jnp.arange(dim)])
    return predictors @ (right * signs * _root_of_ratio(1, squares))
