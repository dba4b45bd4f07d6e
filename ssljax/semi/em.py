"""Expectation maximization over any base learner."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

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
from ssljax.core.refits import first_results, later_results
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


class _Round(NamedTuple):
    """A model and the E-step that follows it."""

    model: Model
    logits: jax.Array  # [n, K]: the model's own.
    targets: jax.Array  # [n, K]
    shares: jax.Array | None  # [n, components]: each one's part of its class, if any.
    offsets: jax.Array  # [K]: what holds the proportions, at temperature 1.
    first_proportions: jax.Array  # [K]: as the first model's E-step held them.
    objective: jax.Array | None
    results: Fit | None = None  # The base's own.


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
        has_schedule = self.temperature is None or self.unlabeled_weight is None
        tol = 1e-6 if self.tol is None else self.tol

        def rows(targets: jax.Array, shares: jax.Array | None, number: Count) -> Rows:
            weight = self._weight(data, guide, number)
            if shares is None or max(sizes) == 1:
                return data.replace(targets=targets, weight=weight)
            targets = targets[:, mixture.owners(sizes)] * shares
            classes = tuple(range(sum(sizes)))
            return dataclasses.replace(
                data, targets=targets, weight=weight, classes=classes
            )

        def report(
            fit: Fit, current: _Round, previous_targets: jax.Array
        ) -> Step[_Round]:
            moved = unlabeled @ jnp.abs(current.targets - previous_targets).sum(1) / 2
            metrics = {"target_change": safe_divide(moved, unlabeled.sum())}
            if current.objective is not None:
                metrics["objective"] = current.objective
            return Step(current, metrics, failed=has_failed(fit.status))

        def init() -> Step[_Round]:
            present, given = data.weight > 0, data.targets
            shares = mixture.random_shares(split_key, present, sizes, data.num_shards)
            if start is not None:
                given = jnp.where(data.labeled[:, None], given, start)
            seeded = rows(given, shares, 1)
            fit = self.base.train(seeded, base_key)
            if max(sizes) > 1 and not isinstance(fit.model, JointModel):
                raise ValueError(
                    f"components={self.components} needs a base with a joint "
                    f"likelihood, such as NaiveBayes, but {type(self.base).__name__} "
                    "has none."
                )
            first = self._expect(fit.model, data, guide, None, 1)
            results = first_results(self.base, fit, seeded, base_key)
            return report(fit, first._replace(results=results), given)

        def step(previous: _Round, number: jax.Array) -> Step[_Round]:
            relabeled = rows(previous.targets, previous.shares, number)
            fit = self.base.retrain(relabeled, base_key, previous.model)
            current = self._expect(fit.model, data, guide, previous, number + 1)
            current = current._replace(results=later_results(fit, previous.results))
            outcome = report(fit, current, previous.targets)
            if current.objective is None or previous.objective is None:
                settled = outcome.metrics["target_change"] <= tol
            else:
                change = jnp.abs(current.objective - previous.objective)
                settled = change <= tol * jnp.abs(current.objective)
            if has_schedule and self.tol is None:
                return outcome._replace(converged=number >= rounds)
            is_level = self.temperature is None or self.temperature == 1
            cooled = is_level | (number >= rounds)
            return outcome._replace(converged=settled & cooled & (tol > 0))

        def finish(loop: Fit[_Round]) -> Fit[Model]:
            last = loop.model
            model = last.model
            if isinstance(model, JointModel) and max(sizes) > 1:
                final = rows(last.targets, last.shares, rounds)
                held = (final.weight > 0) @ final.targets
                is_lone = ((held > 0) & (held < 1.5)).any()  # A component of one row.
                model = mixture.MixtureModel(
                    model, sizes, schema=data.schema, has_lone_label=is_lone
                )
            targets = last.targets
            # Annealing and estimated shares serve the next round, not the user.
            if self.temperature is None and guide.given is None:
                targets = labeling(last.logits, data)
            return loop.with_model(model, targets, last.results)

        return Method(init, step, finish, lambda state: state.logits)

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
        self,
        model: Model,
        data: Rows,
        guide: Guide,
        previous: _Round | None,
        number: Count,
    ) -> _Round:
        """The E-step of round `number`, and the objective at its temperature."""
        sizes, progress = self._sizes(data), progress_of(number, self._rounds)
        if isinstance(model, JointModel):
            scores, shared = model.split_log_joint(data.x)
        else:
            scores = model.logits(data.x)
        own, _ = mixture.pool(scores, sizes)
        if self.temperature is None:
            temperature = guide.temperature(own, data, progress)
        else:
            temperature = (self.temperature ** (1 - progress)).astype(own.dtype)
        logits, shares = mixture.pool(times_log(1 / temperature, scores), sizes)

        if previous is None:
            first, offsets = guide.first_shares(own, data), jnp.zeros(len(sizes))
        else:
            first, offsets = previous.first_proportions, previous.offsets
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
        return _Round(model, own, targets, parts, offsets, first, objective)
