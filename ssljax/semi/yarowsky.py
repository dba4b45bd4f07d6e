"""Yarowsky's algorithm: self-training with a decision list."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax.core.abilities import Abilities
from ssljax.core.encoders import FormKind
from ssljax.core.fit import Fit, Status
from ssljax.core.learner import labeling
from ssljax.core.loop import Step
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import proportion_requirements
from ssljax.estimate.shares import best_classes
from ssljax.semi.confidence import most_confident
from ssljax.semi.discourse import one_sense_per_discourse
from ssljax.semi.guide import Guide, unlabeled_weights
from ssljax.semi.pooled_votes import (
    CREDIT,
    ROUNDS,
    Votes,
    labeled_round,
    survey,
    voting,
)
from ssljax.semi.pseudo_labels import NO_LABEL, PseudoLabelFit, with_pseudo_labels
from ssljax.semi.safeguard import Method, SafeLearner
from ssljax.supervised.decision_list import (
    DecisionList,
    DecisionListModel,
    rule_strengths,
    strongest,
)
from ssljax.supervised.naive_bayes import class_mass

_LEARNED_WEIGHT = 0.3
# For each value of `cautious`, the settings that it reads and their defaults.
_PUBLISHED = {"threshold": 0.95, "unlabeled_weight": 1.0, "unlabeled_smoothing": 0.0}
_DEFAULTS: dict[bool | str, dict[str, float]] = {
    False: _PUBLISHED,
    True: {**_PUBLISHED, "rules_per_round": 5.0},
    "paced": {
        "threshold": 0.0,
        "unlabeled_weight": _LEARNED_WEIGHT,
        "unlabeled_smoothing": 0.01,
        "growth": 0.3,
    },
}


class _Round(NamedTuple):
    labels: jax.Array  # [n]: the class given to each row that is not a seed.
    labeled_round: jax.Array
    shares: jax.Array  # [K]: in which the paced variant grows the classes.
    seen: jax.Array  # Fingerprints of the labelings whose return would be a cycle.


@pytree
class Yarowsky(SafeLearner[_Round | Votes, DecisionListModel]):
    r"""Grow a decision list from seeds: learn rules, label rows by them, and repeat.

    The labeled rows are the seeds, and never change; `seed_data` makes them from rules.
    The model is the `DecisionList` of the last labeling, with no threshold. The rows of
    a group share a label: one sense per discourse.

    By default all of a row's features vote on its label, as `ModifiedYarowsky`
    describes. In the other variants a row takes the class of its strongest rule, if
    that passes the threshold. None descends on a known objective.

    The fit has `labeled_round`, `[n]`, and its history counts the rows that hold a
    learned label (`"num_labeled"`), the rows that changed (`"num_changed"`) and the
    rules in use (`"num_rules"`).

    Attributes:
        cautious: What holds the growth back.

            * `None`: the features vote. But `textbook` makes it `False`, and any of
              `threshold`, `unlabeled_smoothing`, `growth` and `revocable=False` makes
              it `"paced"`.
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
            default 1 in the sources' variants, and 0.3 in the others' lists.
        rules_per_round: For `cautious=True`; 5 by default.
        growth: For the paced variant; 0.3 by default.
        class_proportions: For the votes and the paced variant: `"auto"` to estimate
            them, `"labeled"` for the seeds' shares, an array, or `None` to hold none.
            Wrong shares do harm.
        revocable: Choose the labels afresh in each round. `False` keeps a label once
            it is given.
        max_steps: The most rounds: 10 of votes, or else 500.
        textbook: The sources' algorithm: Yarowsky's own, unless `cautious` names
            another. There is no safeguard, and `"auto"` shares are the seeds'.
        safeguard: Whether to roll back the rounds that do harm; see :doc:`/defaults`.
            It also keeps the seeds' list if that is nearer to the votes than the new.
        progress: Show a progress bar.

    Examples:
        >>> x = [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]]
        >>> data = Data.from_labels(x, ["a", None, None, "b"])
        >>> fit = Yarowsky(threshold=0.9, textbook=True).fit(data)
        >>> fit.labeled_round.tolist(), fit.model.predict([[0, 1, 0]]).tolist()
        ([0, 1, 2, 0], ['a'])

    References:
        Yarowsky (1995), Unsupervised word sense disambiguation rivaling supervised
        methods. Collins and Singer (1999), Unsupervised models for named entity
        classification. Whitney and Sarkar (2012), Bootstrapping via graph propagation.
    """

    cautious: bool | str | None = settings.choice(None, "paced", True, False)
    _: KW_ONLY
    threshold: Real | None = settings.real(None, at_least=0, at_most=1)
    smoothing: Real = settings.real(0.1, above=0)
    unlabeled_smoothing: Real | None = settings.real(None, at_least=0)
    unlabeled_weight: Real | None = settings.real(None, at_least=0)
    rules_per_round: Real | None = settings.real(None, at_least=1)
    growth: Real | None = settings.real(None, above=0)
    class_proportions: Proportions = settings.proportions("auto")
    revocable: bool = settings.flag(True)
    max_steps: int | None = settings.integer(None, at_least=0)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            ignores_units=True,
            may_pad=True,
            passes=self._refits,
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        readers: dict[str, list[bool | str | None]] = {
            "rules_per_round": [True],
            "growth": ["paced"],
            "class_proportions": ["paced", None],
        }
        for name, variants in readers.items():
            is_set = not isinstance(getattr(self, name), str | None)
            if is_set and self._variant not in variants:
                raise ValueError(
                    f"{name} has no effect with cautious={self._variant!r}. Leave it "
                    f"out, or pass cautious={variants[0]!r}."
                )

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        return proportion_requirements(self.class_proportions, data)

    def baseline(self) -> DecisionList:
        return DecisionList(self.smoothing)

    @property
    def preferred_form(self) -> FormKind:
        return "counts"

    @property
    def _variant(self) -> bool | str | None:
        if self.cautious is not None:
            return self.cautious
        if self.textbook:
            return False
        of_rules = self.threshold, self.unlabeled_smoothing, self.growth
        is_open = self.revocable and all(value is None for value in of_rules)
        return None if is_open else "paced"

    @property
    def _credit(self) -> float:
        return CREDIT if self._variant is None else 0.0

    def _settled(self) -> Self:
        if self._variant is None:
            return self._filled(max_steps=ROUNDS)
        shares = "labeled" if self.textbook else "auto"
        return self._filled(
            cautious=self._variant, class_proportions=shares, max_steps=500
        )

    def _guide(self, data: Rows, key: jax.Array) -> Guide:
        return survey(data, self.class_proportions, key)

    def _method(
        self, data: Rows, key: jax.Array, guide: Guide
    ) -> Method[_Round | Votes, DecisionListModel]:
        build = self._by_votes if self._variant is None else self._by_strongest_rule
        # A method is only ever handed its own states.
        return cast(Method[_Round | Votes, DecisionListModel], build(data, key, guide))

    def _by_votes(
        self, data: Rows, key: jax.Array, guide: Guide
    ) -> Method[Votes, DecisionListModel]:
        base, factor = self.baseline(), self.unlabeled_weight
        votes = voting(
            base, data, key, guide, rounds=self._rounds, unlabeled_weight=factor
        )

        def finish(loop: Fit[Votes]) -> Fit[DecisionListModel]:
            last = loop.model
            weight = _LEARNED_WEIGHT if factor is None else factor
            final = base.train(with_pseudo_labels(data, last.labels, weight), key)
            fit = loop.with_model(final.model, final.targets)
            fit = PseudoLabelFit(**vars(fit), labeled_round=last.labeled_round)
            return _unless_worse(fit, last, data) if self._is_guarded else fit

        return Method(votes.init, votes.step, finish, votes.logits)

    def _by_strongest_rule(
        self, data: Rows, key: jax.Array, guide: Guide
    ) -> Method[_Round, DecisionListModel]:
        x, factor = matrix.binarize(data.x), self._setting("unlabeled_weight")
        is_open = ~data.labeled & (data.weight > 0)

        def final_list(labels: jax.Array) -> Fit[DecisionListModel]:
            return self.baseline().train(with_pseudo_labels(data, labels, factor), key)

        def logits(state: _Round) -> jax.Array:
            return final_list(state.labels).model.logits(x)

        def init() -> Step[_Round]:
            nothing = jnp.full(data.num_rows, NO_LABEL, jnp.int32)
            seen = jnp.zeros(self._rounds + 1, jnp.uint32)
            shares = guide.first_shares(final_list(nothing).model.logits(x), data)
            return Step(
                _Round(nothing, jnp.where(data.labeled, 0, nothing), shares, seen),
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
                shares = previous.shares if guide.holds_shares else None
                matched, is_held_back = self._pace(
                    scores, matched, kept, shares, data, number
                )
            labels = _keep(kept, jnp.where(matched, scores.argmax(1), NO_LABEL))
            if data.groups is not None:
                votes = with_pseudo_labels(data, labels).targets
                voted = one_sense_per_discourse(votes, data)
                labels = jnp.where(is_open & voted.any(1), voted.argmax(1), NO_LABEL)
            labels = _keep(kept, labels).astype(jnp.int32)

            when = labeled_round(
                labels, previous.labels, previous.labeled_round, number
            )
            seen, converged = previous.seen, ~is_held_back
            if self.cautious != "paced":
                # While the limit on rules binds, one labeling can lead on to several.
                start = jnp.where(is_held_back, 0, _fingerprint(previous.labels))
                seen = seen.at[number].set(start)
                converged &= (seen == _fingerprint(labels)).any()
            metrics = {
                "num_labeled": (labels != NO_LABEL).sum(),
                "num_changed": (labels != previous.labels).sum(),
                "num_rules": is_rule.any(1).sum(),
            }
            state = _Round(labels, when, previous.shares, seen)
            return Step(state, metrics, converged=converged)

        def finish(loop: Fit[_Round]) -> Fit[DecisionListModel]:
            last = loop.model
            final = final_list(last.labels)
            fit = loop.with_model(final.model, final.targets)
            return PseudoLabelFit(**vars(fit), labeled_round=last.labeled_round)

        return Method(init, step, finish, logits)

    def _setting(self, name: str) -> Real:
        value, variant = getattr(self, name), self._variant
        assert variant is not None
        return _DEFAULTS[variant][name] if value is None else value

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
        shares: jax.Array | None,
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
        if shares is None:
            lead, shares = lead.max(1, keepdims=True), jnp.ones(1)
        size = safe_divide(weight * num_open, weight.sum())
        chosen = most_confident(lead, size, jnp.minimum(limit, num_open) * shares)
        return chosen.any(1), limit < num_open


def _unless_worse(
    fit: PseudoLabelFit[DecisionListModel], votes: Votes, data: Rows
) -> PseudoLabelFit[DecisionListModel]:
    """`fit`, or that of round 0 if the seeds' list gives more of the votes' labels.

    Where features are few and common, one rule a row may be unable to express them.
    """
    wanted = unlabeled_weights(data)[:, None] * best_classes(votes.targets)
    change = best_classes(fit.model.logits(data.x)) - best_classes(votes.odds)
    is_worse = ((wanted * change).sum() < 0) & (fit.num_steps > 0)
    first = fit.replace(
        model=votes.model.seed_list,
        targets=labeling(votes.model.seed_list.logits(data.x), data),
        status=jnp.int32(Status.ROLLED_BACK),
        num_steps=jnp.int32(0),
        history={name: past[0] for name, past in fit.history.items()},
        labeled_round=jnp.where(data.labeled, 0, NO_LABEL).astype(jnp.int32),
    )
    return jax.tree.map(lambda a, b: jnp.where(is_worse, a, b), first, fit)


def _keep(kept: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.where(kept == NO_LABEL, labels, kept)


def _fingerprint(labels: jax.Array) -> jax.Array:
    """A hash of a labeling, never 0. It saves keeping every round's labels."""
    rows = jnp.arange(len(labels), dtype=jnp.uint32)
    mixed = rows * jnp.uint32(0x9E3779B9) + labels.astype(jnp.uint32)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> 16)) * jnp.uint32(0x45D9F3B)
    return jnp.maximum((mixed ^ (mixed >> 16)).sum(dtype=jnp.uint32), 1)
