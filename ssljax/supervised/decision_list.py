"""Decision lists: the single strongest feature of a row decides its class."""

import functools
from collections.abc import Iterable
from typing import NamedTuple, SupportsIndex, overload

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ssljax._base import stored
from ssljax._base.numerics import safe_log
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Real, real
from ssljax._base.types import Label
from ssljax._linalg import chunks, matrix
from ssljax._linalg.matrix import Matrix
from ssljax._linalg.sparse import SparseMatrix
from ssljax.core.abilities import Abilities
from ssljax.core.encoders import FormKind, Reasons
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner, supervised_fit
from ssljax.core.model import Model
from ssljax.core.names import check_readable, column_names
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import labeled_proportions
from ssljax.supervised.naive_bayes import class_mass

_MOST_SHOWN = 20


class Rule(NamedTuple):
    """If a row has `feature`, and no earlier rule's, it gets `label`.

    Attributes:
        feature: Its name, or its column if no names were given.
        label: The class that the rule predicts.
        probability: The smoothed share of that class among the feature's rows.
        count: The weight of the labeled rows that have the feature.
        is_seed: Whether the rule was given rather than learned.
    """

    feature: Label
    label: Label
    probability: float
    count: float  # type: ignore[assignment]
    is_seed: bool


class Rules(tuple[Rule, ...]):
    """A tuple of rules that prints as a table, as do its slices.

    `print` shows every rule; at a prompt, the first 20 appear.
    """

    @overload
    def __getitem__(self, index: SupportsIndex) -> Rule: ...
    @overload
    def __getitem__(self, index: slice) -> "Rules": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "Rule | Rules":
        if isinstance(index, slice):
            return Rules(super().__getitem__(index))
        return super().__getitem__(index)

    def __str__(self) -> str:
        rows = [("", "feature", "label", "probability", "count", "")]
        rows += [
            (
                str(rank),
                _one_line(rule.feature),
                _one_line(rule.label),
                f"{rule.probability:.4f}",
                f"{rule.count:.6g}",
                "seed" if rule.is_seed else "",
            )
            for rank, rule in enumerate(self, 1)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "{:>{}}  {:<{}}  {:<{}}  {:>{}}  {:>{}}  {:<{}}"
        return "\n".join(
            line.format(*sum(zip(row, widths, strict=True), ())).rstrip()
            for row in rows
        )

    def __repr__(self) -> str:
        hidden = len(self) - _MOST_SHOWN
        return str(self[:_MOST_SHOWN]) + (f"\n... {hidden} more" if hidden > 0 else "")


def _one_line(name: Label) -> str:
    """Quote a name that would be invisible or would break the table."""
    text = str(name)
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def strongest(x: Matrix, theta: jax.Array) -> jax.Array:
    """The largest of `theta[f] >= 0` over each row's features, `[n, K]`; 0 if none."""
    if not isinstance(x, SparseMatrix):
        # One class at a time, so that no [n, d, K] array is ever formed.
        return jax.lax.map(lambda column: jnp.where(x > 0, column, 0).max(1), theta.T).T

    values, indices, owners = x.by_row

    def by_row() -> jax.Array:
        slots = (
            jnp.where(values[:, i, None] > 0, chunks.gather(theta, indices[:, i]), 0)
            for i in range(values.shape[1])
        )
        by_chunk = functools.reduce(jnp.maximum, slots)
        return nothing().at[owners].max(by_chunk, indices_are_sorted=True)

    def nothing() -> jax.Array:
        return jnp.zeros((x.shape[0], theta.shape[1]), theta.dtype)

    # Always taken. As in the sparse product, the branch keeps XLA from computing
    # `theta` again for every entry.
    return jax.lax.cond(owners[0] >= 0, by_row, nothing)


def rule_strengths(counts: jax.Array, smoothing: Real) -> jax.Array:
    """θ from class weights per feature, `[d, K]`; 0 for a feature that has none."""
    totals = counts.sum(1, keepdims=True)
    theta = (counts + smoothing) / (totals + counts.shape[1] * smoothing)
    return jnp.where(totals > 0, theta, 0)


@pytree
class DecisionListModel(Model):
    """Rules, of which the first that matches a row decides it.

    Attributes:
        theta: p(class | feature), `[d, K]`; 0 for a feature of no labeled row.
        counts: The weight of the labeled rows that have each feature, `[d]`.
        prior: The class frequencies, `[K]`, for rows that match no rule.
        seeds: The columns whose rules come before all others.
    """

    stored_as = "decision_list"

    theta: jax.Array = stored.reals("d K")
    counts: jax.Array = stored.reals("d")
    prior: jax.Array = stored.reals("K")
    seeds: tuple[stored.Index, ...] = static()

    may_pad = True

    @property
    def holds_rows(self) -> bool:
        """As for any model, and if one row alone made a rule."""
        counts = np.asarray(self.counts)
        return super().holds_rows or bool(((counts > 0) & (counts <= 1)).any())

    def logits(self, x: Matrix) -> jax.Array:
        tiers = [self.theta]
        if self.seeds:
            tiers.append(jnp.where(self._is_seed[:, None], self.theta, 0))
        scores = self.prior
        for tier in jnp.hsplit(strongest(x, jnp.hstack(tiers)), len(tiers)):
            scores = jnp.where(tier.any(1, keepdims=True), tier, scores)
        return safe_log(scores)

    def rules(self, feature_names: Iterable[Label] | None = None) -> Rules:
        """The list: seed rules, then the others by falling probability and count.

        Args:
            feature_names: The name of each column; by default, its number.

        Returns:
            A tuple of `(feature, label, probability, count, is_seed)` named tuples,
            which prints as a table.
        """
        return self._ranked(feature_names)[1]

    def explain(  # type: ignore[override]
        self,
        x: object,
        feature_names: Iterable[Label] | None = None,
        *,
        top: int | None = None,
    ) -> list[Rule | None] | list[Reasons]:
        """The rule that decides each row of `x`; `None` where no rule matches.

        With `top`, it answers as any other model does.
        """
        if top is not None:
            return super().explain(x, top=top)
        rows = matrix.to_host(matrix.side_by_side(self._features(x)))
        columns, rules = self._ranked(feature_names)
        matches = scipy.sparse.coo_array(rows[:, columns] > 0)
        first = np.full(rows.shape[0], len(rules))
        np.minimum.at(first, *matches.coords)
        with_default = [*rules, None]
        return [with_default[rank] for rank in first]

    @property
    def _is_seed(self) -> np.ndarray:
        return np.isin(np.arange(self.theta.shape[-2]), self.seeds)

    def _ranked(
        self, feature_names: Iterable[Label] | None
    ) -> tuple[np.ndarray, Rules]:
        """The columns that have a rule, in order, and their rules."""
        check_readable(self)
        names = column_names("feature_names", feature_names, len(self.theta))
        theta, counts = np.asarray(self.theta), np.asarray(self.counts)
        best, label, is_seed = theta.max(1), theta.argmax(1), self._is_seed
        # Equally strong rules go by class first, because ties in `predict` do.
        columns = np.lexsort((-counts, label, -best, ~is_seed))
        columns = columns[best[columns] > 0]
        fields = (a[columns].tolist() for a in (label, best, counts, is_seed))
        return columns, Rules(
            Rule(names[column], self.classes[index], *rest)
            for column, index, *rest in zip(columns, *fields, strict=True)
        )

    def check_stored(self) -> None:
        stored.require(
            max(self.seeds, default=0) < sum(self.schema.columns),
            "a seed is no column.",
        )


@pytree
class DecisionList(Learner[DecisionListModel]):
    r"""A ranked list of rules, each from one feature. Any positive value is present.

    With :math:`n_{fj}` the weight of the rows of class :math:`j` that have feature
    :math:`f`,

    .. math::
        \theta_{fj} = \frac{n_{fj} + \epsilon}{\sum_k n_{fk} + K \epsilon}, \qquad
        p(j \mid x) \propto \max_{f \in F_x} \theta_{fj}

    A row with no feature of a labeled row gets the class frequencies. The
    probabilities rank the classes but are not calibrated. Rules given to `seed_data`
    head the list. `fit.model.rules(names)` shows it, and `fit.model.explain(x, names)`
    the rule that decides each row.

    Attributes:
        smoothing: The pseudo-count :math:`\epsilon`.

    Examples:
        >>> data = Data.from_labels([[1, 0], [1, 0], [0, 1]], ["tree", "tree", "mill"])
        >>> print(DecisionList().fit(data).model.rules(["leaf", "steel"]))
           feature  label  probability  count
        1  leaf     tree        0.9545      2
        2  steel    mill        0.9167      1

    References:
        Yarowsky (1994), Decision lists for lexical ambiguity resolution. Collins and
        Singer (1999), Unsupervised models for named entity classification.
    """

    smoothing: Real = real(0.1, above=0)

    abilities = Abilities(ignores_units=True, may_pad=True, passes=1)

    @property
    def preferred_form(self) -> FormKind:
        return "counts"

    def train(self, data: Rows, key: jax.Array) -> Fit[DecisionListModel]:
        counts = matrix.binarize(data.x).T @ class_mass(data)
        totals, theta = counts.sum(1), rule_strengths(counts, self.smoothing)
        seeds: tuple[int, ...] = ()
        if rules := data.seed_rules:
            seeds, classes = zip(*rules, strict=True)
            # A seed rule is true by definition, whatever labels its rows have got.
            columns = np.array(seeds)
            pure = totals[columns, None] * np.eye(len(data.classes))[list(classes)]
            theta = theta.at[columns].set(rule_strengths(pure, self.smoothing))
        prior = labeled_proportions(data)
        model = DecisionListModel(theta, totals, prior, seeds, schema=data.schema)
        return supervised_fit(model, data)
