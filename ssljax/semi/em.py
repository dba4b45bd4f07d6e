"""Expectation maximization over any base learner."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from ssljax._base import checks, settings
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_divide, softmax_and_total, times_log
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax._base.types import Count
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit, has_failed
from ssljax.core.learner import Learner, check_base, labeling
from ssljax.core.loop import Step
from ssljax.core.model import JointModel, Model
from ssljax.core.refits import (
    Refitter,
    first_results,
    has_refitter,
    later_results,
    refitter_of,
)
from ssljax.core.rows import Rows
from ssljax.estimate.proportions import hold_proportions, proportion_requirements
from ssljax.objectives.em import loss_given_marginal
from ssljax.semi import mixture
from ssljax.semi.guide import Guide, progress_of, unlabeled_weights
from ssljax.semi.safeguard import Method, SafeLearner


def _component_counts(name: str, value: object) -> int | tuple[int, ...]:
    if isinstance(value, tuple | list):
        return tuple(checks.integer(name, size, at_least=1) for size in value)
    return checks.integer(name, value, at_least=1)


class _Labels(NamedTuple):
    """What an E-step gives."""

    logits: jax.Array  # [n, K]: the model's own.
    targets: jax.Array  # [n, K]
    shares: jax.Array | None  # [n, components]: each one's part of its class, if any.
    offsets: jax.Array  # [K]: what holds the proportions, at temperature 1.
    first_proportions: jax.Array  # [K]: as the first model's E-step held them.
    objective: jax.Array | None


class _Round(NamedTuple):
    """A model and the E-step that follows it."""

    model: Model
    labels: _Labels
    results: Fit | None  # The base's own.
    refitter: Refitter | None


@pytree
class EM(SafeLearner[_Round, Model]):
    r"""Label the unlabeled rows softly, refit the base on all rows, and repeat.

    Settings that are left open follow the data, round by round, and the safeguard
    returns the last round that did no harm; see :doc:`/defaults`.

    With `textbook=True` and a generative base, no round at a fixed temperature raises
    `history["objective"]`: `objectives.em_loss`, less the log of the base's prior,
    plus the Lagrange term of any held proportions. A lower objective need not mean a
    higher accuracy: where the base's model is wrong, unlabeled rows can hurt.

    A discriminative base is already optimal for its own soft labels, so it gains
    only from `class_proportions`. It has no objective here; watch
    `history["target_change"]`, the mean total variation between successive labelings.

    Attributes:
        base: Any learner that takes soft targets.
        unlabeled_weight: Nigam's :math:`\lambda`, which multiplies the weight of each
            unlabeled row. At 0 the model is that of `baseline()`. Left open, it grows
            to 1 at round `max_steps`.
        components: Generative components per class: one number, or one for each class.
        temperature: The first round's. It falls geometrically to 1 at round
            `max_steps`. Left open, each round's comes from the spread of its logits.
        class_proportions: Holds the mean soft label of the unlabeled rows at these
            shares, or at the labeled rows' with `"labeled"`; wrong shares do harm.
            `"auto"` estimates them, and lets them follow the model. `None` holds none.
        max_steps: The most E-M rounds after the fit on the labeled rows alone: 10, or
            100 with `textbook`.
        tol: Stop when the objective's relative change, or without one the change in
            targets, is at most this, but not while a given temperature falls. 0 runs
            every round. Left open it is 1e-6; but if the temperature or the weight is
            open too, the fit runs their whole schedule, and has then converged.
        textbook: The sources' algorithm: open settings are 1 or `None`, the base is
            used as it is, and there is no safeguard.
        safeguard: Whether to roll back the rounds that do harm. It runs them up to
            four times.
        differentiable: Let `jax.grad` pass through the rounds.
        progress: Show a progress bar.

    Examples:
        >>> from ssljax import NaiveBayes
        >>> x = [[3, 0, 0], [0, 3, 0], [3, 0, 3], [0, 0, 3]]
        >>> data = Data.from_labels(x, ["a", "b", None, None])
        >>> EM(NaiveBayes()).fit(data).model.predict([[0, 0, 2]]).tolist()
        ['a']

    References:
        Nigam, McCallum, Thrun and Mitchell (2000), Text classification from labeled
        and unlabeled documents using EM. Ueda and Nakano (1998), Deterministic
        annealing EM algorithm.
    """

    base: Learner
    _: dataclasses.KW_ONLY
    unlabeled_weight: Real | None = settings.real(None, at_least=0)
    components: int | tuple[int, ...] = settings.setting(
        1, _component_counts, is_static=True
    )
    temperature: Real | None = settings.real(None, at_least=1)
    class_proportions: Proportions = settings.proportions("auto")
    max_steps: int | None = settings.integer(None, at_least=0)
    tol: Real | None = settings.real(None, at_least=0)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
    differentiable: bool = settings.flag(False)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            takes_arrays=True,
            can_shard=True,
            can_stream=True,
            ignores_units=True,
            may_pad=True,
            may_narrow=True,
            passes=0,
            refits=self._refits,
        )

    def __post_init__(self) -> None:
        check_base("base", self.base)
        super().__post_init__()

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        yield from super().requirements(data)
        yield from proportion_requirements(self.class_proportions, data)

    def train(
        self, data: Rows, key: jax.Array, start: jax.Array | None = None
    ) -> Fit[Model]:
        """`start`, `[n, K]`, gives the unlabeled rows soft labels for the first fit."""
        em, data = self._settled(), self._useful(data)
        guide = em._guide(data, key)
        return em._run(lambda rows: em._method(rows, key, guide, start), data, guide)

    def _settled(self) -> Self:
        if not self.textbook:
            base = self.base.for_unlabeled_rows()
            return self._filled(max_steps=self._usual_rounds(10)).replace(base=base)
        return self._filled(
            unlabeled_weight=1.0, temperature=1.0, class_proportions=None, max_steps=100
        )

    def _guide(self, data: Rows, key: jax.Array) -> Guide:
        return Guide.of(data, self.class_proportions, self.base, key)

    def _method(
        self, data: Rows, key: jax.Array, guide: Guide, start: jax.Array | None = None
    ) -> Method[_Round, Model]:
        sizes, rounds = self._sizes(data), self._rounds
        split_key, base_key = jax.random.split(key)
        unlabeled = unlabeled_weights(data)
        tol = 1e-6 if self.tol is None else self.tol

        def rows(labels: _Labels, number: Count) -> Rows:
            weight = self._weight(data, guide, jnp.maximum(number, 1))
            if labels.shares is None:
                return data.replace(targets=labels.targets, weight=weight)
            targets = labels.targets[:, mixture.owners(sizes)] * labels.shares
            classes = tuple(range(sum(sizes)))
            return dataclasses.replace(
                data, targets=targets, weight=weight, classes=classes
            )

        def seeds() -> _Labels:
            targets, shares = data.targets, None
            if start is not None:
                targets = jnp.where(data.labeled[:, None], targets, start)
            if max(sizes) > 1:
                present = data.weight > 0
                shares = mixture.random_shares(
                    split_key, present, sizes, data.num_shards
                )
            zeros = jnp.zeros(len(sizes), targets.dtype)
            return _Labels(jnp.zeros_like(targets), targets, shares, zeros, zeros, None)

        def blank() -> Step[_Round]:
            labels = seeds()
            seeded, zero = rows(labels, 0), jnp.zeros((), labels.targets.dtype)
            settles = not (self._has_schedule or self.differentiable)
            refitter = refitter_of(self.base, seeded, settles=settles)
            shapes = jax.eval_shape(lambda: refitter.fit(self.base, seeded, base_key))
            fit = optax.tree.zeros_like(shapes[0])
            if isinstance(fit.model, JointModel):
                labels = labels._replace(objective=zero)
            state = _Round(fit.model, labels, fit.own_results(), refitter)
            return Step(state, _metrics(labels, zero))

        def init() -> Step[_Round]:
            if has_refitter(self.base):
                return step(blank().state, jnp.int32(0))
            labels = seeds()
            seeded = rows(labels, 0)
            fit = self.base.train(seeded, base_key)
            results = first_results(self.base, fit, seeded, base_key)
            return relabel(fit, _Round(fit.model, labels, results, None), jnp.int32(0))

        def step(previous: _Round, number: jax.Array) -> Step[_Round]:
            relabeled, refitter = rows(previous.labels, number), previous.refitter
            if refitter is None:
                fit = self.base.retrain(relabeled, base_key, previous.model)
            else:
                fit, refitter = refitter.fit(self.base, relabeled, base_key)
            results = later_results(fit, previous.results)
            state = _Round(fit.model, previous.labels, results, refitter)
            return relabel(fit, state, number)

        def relabel(fit: Fit, state: _Round, number: jax.Array) -> Step[_Round]:
            old, new = state.labels, self._expect(state, data, guide, number + 1)
            moved = unlabeled @ jnp.abs(new.targets - old.targets).sum(1) / 2
            change = safe_divide(moved, unlabeled.sum())
            if new.objective is None or old.objective is None:
                settled = change <= tol
            else:
                gain = jnp.abs(new.objective - old.objective)
                settled = gain <= tol * jnp.abs(new.objective)
            return Step(
                state._replace(labels=new),
                _metrics(new, change),
                converged=self._may_stop(settled, number) & (number > 0),
                failed=has_failed(fit.status),
            )

        def finish(loop: Fit[_Round]) -> Fit[Model]:
            model, last, results, _ = loop.model
            if isinstance(model, JointModel) and max(sizes) > 1:
                final = rows(last, rounds)
                held = (final.weight > 0) @ final.targets
                is_lone = ((held > 0) & (held < 1.5)).any()  # A component of one row.
                model = mixture.MixtureModel(
                    model, sizes, schema=data.schema, has_lone_label=is_lone
                )
            targets = last.targets
            # Annealing and estimated shares serve the next round, not the user.
            if self.temperature is None and guide.given is None:
                targets = labeling(last.logits, data)
            return loop.with_model(model, targets, results)

        return Method(
            init,
            step,
            finish,
            lambda state: state.labels.logits,
            blank=blank if has_refitter(self.base) else None,
        )

    def _may_stop(self, is_settled: jax.Array, number: jax.Array) -> jax.Array:
        is_last = number >= self._rounds
        if self.tol is None and self._has_schedule:
            return is_last
        is_level = self.temperature is None or self.temperature == 1
        return is_settled & (is_level | is_last) & (self.tol is None or self.tol > 0)

    @property
    def _has_schedule(self) -> bool:
        return self.temperature is None or self.unlabeled_weight is None

    def _sizes(self, data: Rows) -> tuple[int, ...]:
        if isinstance(self.components, int):
            return (self.components,) * len(data.classes)
        if len(self.components) != len(data.classes):
            raise ValueError(
                f"components has {len(self.components)} entries, but needs one for "
                f"each of the classes {data.classes}."
            )
        return self.components

    def _weight(self, data: Rows, guide: Guide, number: Count) -> jax.Array:
        progress = progress_of(number, self._rounds)
        factor = guide.unlabeled_weight(self.unlabeled_weight, progress)
        return data.weight * jnp.where(data.labeled, 1, factor)

    def _expect(
        self, state: _Round, data: Rows, guide: Guide, number: Count
    ) -> _Labels:
        """The E-step of round `number`, and the objective at its temperature."""
        model, previous = state.model, state.labels
        sizes, progress = self._sizes(data), progress_of(number, self._rounds)
        if max(sizes) > 1 and not isinstance(model, JointModel):
            raise ValueError(
                f"components={self.components} needs a base with a joint likelihood, "
                f"such as NaiveBayes, but {type(self.base).__name__} has none."
            )
        scores, shared = (state.refitter or Refitter()).scores(model, data.x)
        own, _ = mixture.pool(scores, sizes)
        temperature, tempered = self._tempered(scores, own, data, guide, progress)
        logits, shares = mixture.pool(tempered, sizes)

        first, offsets = previous.first_proportions, previous.offsets
        first = jnp.where(number == 1, guide.first_shares(own, data), first)
        if guide.holds_shares:
            proportions = guide.later_shares(first, own, data, progress)
            held = hold_proportions(
                logits, unlabeled_weights(data), proportions, offsets / temperature
            )
            soft, offsets = jnp.exp(held.log_targets), held.offsets * temperature
            shifted = jnp.where(proportions > 0, logits + held.offsets, -jnp.inf)
            log_marginal = softmax_and_total(shifted)[1] - proportions @ held.offsets
        else:
            soft, log_marginal = softmax_and_total(logits)

        objective = None
        if isinstance(model, JointModel):
            weight = self._weight(data, guide, number)
            loss = loss_given_marginal(logits, log_marginal, data.targets, weight)
            loss = temperature * loss - times_log(weight, shared).sum()
            objective = loss - model.log_parameter_prior()
        targets = jnp.where(data.labeled[:, None], data.targets, soft)
        parts = shares if max(sizes) > 1 else None
        return _Labels(own, targets, parts, offsets, first, objective)

    def _tempered(
        self,
        scores: jax.Array,
        own: jax.Array,
        data: Rows,
        guide: Guide,
        progress: Real,
    ) -> tuple[Real, jax.Array]:
        """This round's temperature, and the components' scores at it."""
        if self.temperature is None:
            temperature = guide.temperature(own, data, progress)
        elif settings.is_zero(self.temperature - 1):
            return 1, scores
        else:
            temperature = jnp.asarray(self.temperature ** (1 - progress), own.dtype)
        return temperature, times_log(1 / temperature, scores)


def _metrics(labels: _Labels, change: jax.Array) -> dict[str, jax.Array]:
    objective = {} if labels.objective is None else {"objective": labels.objective}
    return {"target_change": change} | objective
