"""Yarowsky's algorithm: self-training with a decision list."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.encoders import FormKind
from ssljax.core.fit import Fit
from ssljax.core.loop import Step
from ssljax.core.rows import Rows
from ssljax.core.trainer import IterativeLearner, Trainer
from ssljax.estimate.proportions import proportion_requirements, resolve_proportions
from ssljax.semi.confidence import most_confident
from ssljax.semi.discourse import one_sense_per_discourse
from ssljax.semi.pseudo_labels import NO_LABEL, PseudoLabelFit, with_pseudo_labels
from ssljax.supervised.decision_list import (
    DecisionList,
    DecisionListModel,
    rule_strengths,
    strongest,
)
from ssljax.supervised.naive_bayes import class_mass

# For each value of `cautious`, the settings that it reads and their defaults.
_PUBLISHED = {"threshold": 0.95, "unlabeled_weight": 1.0, "unlabeled_smoothing": 0.0}
_DEFAULTS: dict[bool | str, dict[str, float]] = {
    False: _PUBLISHED,
    True: {**_PUBLISHED, "rules_per_round": 5.0},
    "paced": {
        "threshold": 0.0,
        "unlabeled_weight": 0.3,
        "unlabeled_smoothing": 0.01,
        "growth": 0.3,
    },
}


class _Round(NamedTuple):
    labels: jax.Array  # [n]: the class given to each row that is not a seed.
    labeled_round: jax.Array
    seen: jax.Array  # Fingerprints of the labelings whose return would be a cycle.


@pytree
class Yarowsky(IterativeLearner[_Round, DecisionListModel]):
    r"""Grow a decision list from seeds: learn rules, label rows by them, and repeat.

    The labeled rows are the seeds, and never change; `seed_data` makes them from rules.
    In each round every other row takes the class of its strongest rule, if that passes
    the threshold. If the data has groups, `one_sense_per_discourse` follows. The model
    is the `DecisionList` of the last labeling, with no threshold.

    The fit has `labeled_round`, `[n]`, and its history counts the rows that hold a
    learned label (`"num_labeled"`), the rows that changed (`"num_changed"`) and the
    rules in use (`"num_rules"`). None of the variants descends on a known objective.

    Attributes:
        cautious: What holds the growth back.

            * `False`: the threshold alone, as published. It stops when a labeling
              recurs. One class often takes nearly every row.
            * `True`: Collins and Singer's variant. Round `t` keeps, in each class, the
              `rules_per_round * t` most frequent rules whose unsmoothed precision
              passes the threshold. It goes on at least until that limit excludes none.
            * `"paced"`: the labeled rows grow by the fraction `growth` in each round,
              divided among the classes by `class_proportions`, until the limit covers
              all rows. A class takes the rows whose strongest rule most exceeds, in
              log-odds, their strongest rule for another class.
        threshold: A rule's probability must be strictly above this: by default 0.95,
            or 0 if paced.
        smoothing: The decision list's pseudo-count :math:`\epsilon`.
        unlabeled_smoothing: While growing, each row that has a feature but no label
            adds this much weight to that feature, spread evenly over the classes. It
            discounts common words seen in a few seeds. By default 0, or 0.01 if paced.
        unlabeled_weight: Multiplies the weight of rows with a learned label: by
            default 1, or 0.3 if paced.
        rules_per_round: For `cautious=True`; 5 by default.
        growth: For the paced variant; 0.3 by default.
        class_proportions: For the paced variant: `"labeled"` for the seeds' shares, an
            array, or `None` to let all classes compete for one limit. Wrong shares do
            harm.
        revocable: Choose the labels afresh in each round. `False` keeps a label once
            it is given.
        max_steps: The most rounds.
        progress: Show a progress bar.

    Examples:
        >>> x = [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]]
        >>> data = Data.from_labels(x, ["a", None, None, "b"])
        >>> fit = Yarowsky(cautious=False, threshold=0.9).fit(data)
        >>> fit.labeled_round.tolist(), fit.model.predict([[0, 1, 0]]).tolist()
        ([0, 1, 2, 0], ['a'])

    References:
        Yarowsky (1995), Unsupervised word sense disambiguation rivaling supervised
        methods. Collins and Singer (1999), Unsupervised models for named entity
        classification. Whitney and Sarkar (2012), Bootstrapping via graph propagation.
    """

    cautious: bool | str = settings.choice("paced", True, False)
    _: KW_ONLY
    threshold: Real | None = settings.real(None, at_least=0, at_most=1)
    smoothing: Real = settings.real(0.1, above=0)
    unlabeled_smoothing: Real | None = settings.real(None, at_least=0)
    unlabeled_weight: Real | None = settings.real(None, at_least=0)
    rules_per_round: Real | None = settings.real(None, at_least=1)
    growth: Real | None = settings.real(None, above=0)
    class_proportions: Proportions = settings.proportions("labeled")
    revocable: bool = settings.flag(True)
    max_steps: int = settings.integer(500, at_least=0)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            ignores_units=True,
            may_pad=True,
            passes=usual_steps(self.max_steps),
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, variant in [
            ("rules_per_round", True),
            ("growth", "paced"),
            ("class_proportions", "paced"),
        ]:
            is_set = not isinstance(getattr(self, name), str | None)
            if is_set and self.cautious != variant:
                raise ValueError(
                    f"{name} has no effect with cautious={self.cautious!r}. Leave it "
                    f"out, or pass cautious={variant!r}."
                )

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        return proportion_requirements(self.class_proportions, data)

    def baseline(self) -> DecisionList:
        return DecisionList(self.smoothing)

    @property
    def preferred_form(self) -> FormKind:
        return "counts"

    def _trainer(
        self, data: Rows, key: jax.Array
    ) -> Trainer[_Round, DecisionListModel]:
        x, factor = matrix.binarize(data.x), self._setting("unlabeled_weight")
        is_open = ~data.labeled & (data.weight > 0)

        def init() -> Step[_Round]:
            nothing = jnp.full(data.num_rows, NO_LABEL, jnp.int32)
            seen = jnp.zeros(self.max_steps + 1, jnp.uint32)
            return Step(
                _Round(nothing, jnp.where(data.labeled, 0, nothing), seen),
                dict.fromkeys(
                    ["num_labeled", "num_changed", "num_rules"], jnp.array(0)
                ),
            )

        def step(previous: _Round, number: jax.Array) -> Step[_Round]:
            kept = previous.labels
            if self.revocable:
                kept = jnp.full_like(kept, NO_LABEL)
            theta, is_rule, is_held_back = self._rules(x, data, previous.labels, number)
            scores = strongest(x, theta)
            matched = is_open & scores.any(1)
            if self.cautious is not True:
                matched &= self._passes(scores.max(1))
            if self.cautious == "paced":
                matched, is_held_back = self._pace(scores, matched, kept, data, number)
            labels = _keep(kept, jnp.where(matched, scores.argmax(1), NO_LABEL))
            if data.groups is not None:
                votes = with_pseudo_labels(data, labels).targets
                voted = one_sense_per_discourse(votes, data)
                labels = jnp.where(is_open & voted.any(1), voted.argmax(1), NO_LABEL)
            labels = _keep(kept, labels).astype(jnp.int32)

            changed = labels != previous.labels
            when = jnp.where(labels == NO_LABEL, NO_LABEL, number)
            when = jnp.where(changed, when, previous.labeled_round)
            seen, converged = previous.seen, ~is_held_back
            if self.cautious != "paced":
                # While the limit on rules binds, one labeling can lead on to several.
                start = jnp.where(is_held_back, 0, _fingerprint(previous.labels))
                seen = seen.at[number].set(start)
                converged &= (seen == _fingerprint(labels)).any()
            metrics = {
                "num_labeled": (labels != NO_LABEL).sum(),
                "num_changed": changed.sum(),
                "num_rules": is_rule.any(1).sum(),
            }
            return Step(_Round(labels, when, seen), metrics, converged=converged)

        def finish(loop: Fit[_Round]) -> Fit[DecisionListModel]:
            last = loop.model
            rows = with_pseudo_labels(data, last.labels, factor)
            final = self.baseline().train(rows, key)
            fit = loop.with_model(final.model, final.targets)
            return PseudoLabelFit(**vars(fit), labeled_round=last.labeled_round)

        return Trainer(init, step, finish)

    def _setting(self, name: str) -> Real:
        value = getattr(self, name)
        return _DEFAULTS[self.cautious][name] if value is None else value

    def _passes(self, probability: jax.Array) -> jax.Array:
        # The margin keeps 19 rows of 20 from passing 0.95 through rounding.
        margin = 4 * jnp.finfo(probability.dtype).eps
        return probability > self._setting("threshold") * (1 + margin)

    def _rules(
        self, x: Matrix, data: Rows, labels: jax.Array, number: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The round's θ, which entries are rules, and whether a limit excluded any."""
        rows = with_pseudo_labels(data, labels, self._setting("unlabeled_weight"))
        waiting = jnp.where(rows.labeled, 0, data.weight)[:, None]
        totals = x.T @ jnp.hstack([class_mass(rows), waiting])
        counts, waiting = totals[:, :-1], totals[:, -1:]
        doubt = self._setting("unlabeled_smoothing") * waiting / len(data.classes)
        theta = rule_strengths(counts, self.smoothing + doubt)
        if self.cautious is not True:
            return theta, self._passes(theta), jnp.array(False)

        frequency = counts.sum(1, keepdims=True)
        is_precise = self._passes(safe_divide(counts, frequency))
        is_rule = most_confident(
            jnp.where(is_precise, frequency, -jnp.inf),
            jnp.ones(len(counts)),
            jnp.full(len(data.classes), self._setting("rules_per_round") * number),
        )
        return jnp.where(is_rule, theta, 0), is_rule, (is_precise & ~is_rule).any()

    def _pace(
        self,
        scores: jax.Array,
        matched: jax.Array,
        kept: jax.Array,
        data: Rows,
        number: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Which matched rows fit within the round's limit, and whether it will grow."""
        classes = jnp.arange(len(data.classes))
        is_best = classes == scores.argmax(1, keepdims=True)
        limits = jnp.finfo(scores.dtype)
        pair = jnp.stack([scores.max(1), jnp.where(is_best, 0, scores).max(1)])
        best, rival = jax.scipy.special.logit(pair.clip(limits.tiny, 1 - limits.eps))
        claims = is_best & (matched & (pair[0] > pair[1]))[:, None]
        lead = jnp.where(claims, (best - rival)[:, None], -jnp.inf)
        if not self.revocable:  # Permanent labels use up the limit first.
            held = jnp.where(classes == kept[:, None], jnp.inf, -jnp.inf)
            lead = jnp.where(kept[:, None] == NO_LABEL, lead, held)

        weight = jnp.where(data.labeled, 0, data.weight)
        num_open, num_seeds = (weight > 0).sum(), (data.weight > weight).sum()
        limit = num_seeds * jnp.expm1(number * jnp.log1p(self._setting("growth")))
        shares = resolve_proportions(self.class_proportions, data)
        if shares is None:
            lead, shares = lead.max(1, keepdims=True), jnp.ones(1)
        size = safe_divide(weight * num_open, weight.sum())
        chosen = most_confident(lead, size, jnp.minimum(limit, num_open) * shares)
        return chosen.any(1), limit < num_open


def _keep(kept: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.where(kept == NO_LABEL, labels, kept)


def _fingerprint(labels: jax.Array) -> jax.Array:
    """A hash of a labeling, never 0. It saves keeping every round's labels."""
    rows = jnp.arange(len(labels), dtype=jnp.uint32)
    mixed = rows * jnp.uint32(0x9E3779B9) + labels.astype(jnp.uint32)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> 16)) * jnp.uint32(0x45D9F3B)
    return jnp.maximum((mixed ^ (mixed >> 16)).sum(dtype=jnp.uint32), 1)
