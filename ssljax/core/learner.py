"""The base of all learners."""

import abc
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Generic, Self, TypeVar

import jax
import jax.numpy as jnp

from ssljax._base.checks import Requirement
from ssljax._base.settings import Settings
from ssljax._base.types import PyTree
from ssljax.core import fitting
from ssljax.core.abilities import Abilities, abilities_of
from ssljax.core.encoders import FormKind
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.loop import Rounds, Step
from ssljax.core.model import M, Model
from ssljax.core.rows import Rows
from ssljax.core.trainer import Trainer, trainer_of

N = TypeVar("N", bound=Model)


class Learner(Settings, abc.ABC, Generic[M]):
    """Immutable settings with a pure `fit`. A subclass is a `pytree` with `train`.

    Real-valued settings are leaves, so `jit`, `vmap` and `grad` see them. A learner
    that wraps another keeps it in a field called `base`.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for field in dataclasses.fields(Abilities):
            if field.type is bool and field.name in vars(cls):
                raise TypeError(
                    f"{cls.__name__}.{field.name} would have no effect. Declare "
                    f"abilities = ssljax.core.Abilities({field.name}=True)."
                )

    def fit(self, data: Rows, *, key: jax.Array | None = None) -> Fit[M]:
        """Check the data and settings, and fit a model in one compiled call.

        Args:
            data: An `ssljax.Data`: the rows, labeled and unlabeled.
            key: The source of any randomness; a fixed key by default.

        Raises:
            ValueError: If concrete input is invalid. Traced input that is invalid
                gives `Status.INVALID_INPUT` instead.
        """
        return fitting.fit(self, data, key)

    def trainer(self, data: Rows) -> Trainer[M]:
        """Check the data and settings, and return the pieces of `fit`, for your loop.

        `step` never stops by itself. Schedules span `max_steps`, and then stay level.

        Examples:
            >>> from ssljax import EM, NaiveBayes
            >>> x = [[3, 0, 0], [0, 3, 0], [3, 0, 3], [0, 0, 3]]
            >>> data = Data.from_labels(x, ["a", "b", None, None])
            >>> trainer = EM(NaiveBayes(), textbook=True).trainer(data)
            >>> state = trainer.init(jax.random.key(0))
            >>> while state.status == Status.MAX_STEPS:
            ...     state, metrics = trainer.step(state)
            >>> trainer.model(state).predict([[0, 0, 2]]).tolist()
            ['a']
        """
        trainer = trainer_of(fitting.Job.of(self, data))
        return trainer._replace(step=lambda state: trainer.step(state))  # No batches.

    def rounds(self, data: Rows, key: jax.Array) -> Rounds[PyTree, M]:
        """The steps that `train` runs, under tracing. `trainer` is made of them.

        By default there are none: the first state is the whole fit.
        """

        def outcome(fit: Fit[M]) -> Step[Fit[M]]:
            metrics = jax.tree.map(lambda past: past[-1], fit.history)
            return Step(fit, metrics, converged=True, failed=has_failed(fit.status))

        return Rounds(
            init=lambda: outcome(self.train(data, key)),
            step=lambda fit, _: outcome(fit),
            finish=lambda loop: loop.model,
        )

    @abc.abstractmethod
    def train(self, data: Rows, key: jax.Array) -> Fit[M]:
        """Fit without checks, under tracing. Wrappers call this on their base."""

    def retrain(self, data: Rows, key: jax.Array, previous: Model) -> Fit[M]:
        """Like `train`, given the model of the same rows under earlier targets.

        An iterative learner overrides this to start from `previous`.
        """
        return self.train(data, key)

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        """Conditions on the values in `data`; by default, its bases'."""
        for base in self.bases():
            yield from base.requirements(data)

    @property
    def abilities(self) -> Abilities:
        """What its own `train` can do. A subclass sets this, or makes it a property."""
        return Abilities()

    @property
    def preferred_form(self) -> FormKind:
        """How `train` wants encoded texts and tables. Plain matrices stay as they are.

        `"scaled"`: tf-idf and standardized numbers. `"counts"`: nothing negative, with
        numbers cut into ranges. `"reduced"`: scaled, dense and in few columns.
        """
        forms = [base.preferred_form for base in self.bases()]
        return min(forms, key=["counts", "reduced", "scaled"].index, default="scaled")

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        """The parts of `check_learner` that cannot apply, each with the reason."""
        return {k: v for base in self.bases() for k, v in base.exempt_checks.items()}

    def bases(self) -> list["Learner"]:
        """The learners that this one holds, alone or in tuples."""
        return [nested for nested in self._nested() if isinstance(nested, Learner)]

    def baseline(self) -> "Learner":
        """What `compare` fits on the labeled rows alone, to measure the gain from."""
        base = getattr(self, "base", None)
        return base.baseline() if isinstance(base, Learner) else self

    def for_unlabeled_rows(self) -> Self:
        """This learner as the base of a semi-supervised one.

        Its first model then labels many rows from few. A learner with a setting that
        suits that better than its default does overrides this, and fills that setting
        in if the user left it open.
        """
        return self

    def _reading(self, data: Rows) -> Rows:
        """The data with other rows, if it or a base reads the raw ones itself."""
        for base in self.bases():
            data = base._reading(data)
        return data

    def sized_for(self, data: Rows) -> Self:
        """This learner, told any size that only the host can read off the rows."""
        return self


def check_base(name: str, base: object) -> None:
    """Refuse anything but a learner."""
    if not isinstance(base, Learner):
        raise TypeError(
            f"{name} must be an ssljax learner, such as ssljax.NaiveBayes(), got "
            f"{base!r}."
        )


def refuse_graph(learner: Learner, data: Rows) -> None:
    """For wherever a graph learner's model is asked, since that knows no graph."""
    if data.graph is not None and abilities_of(learner).reads_graph:
        while readers := [b for b in learner.bases() if abilities_of(b).reads_graph]:
            learner = readers[0]
        name = type(learner).__name__
        raise ValueError(
            f"data has a graph, but the learner around {name} asks its base's model, "
            f"which goes by the features and would ignore that graph. Fit {name} on "
            "its own, or leave out graph=."
        )


def labeling(logits: jax.Array, data: Rows) -> jax.Array:
    """The given targets, and for the other rows the softmax of `logits`, `[n, K]`."""
    return jnp.where(data.labeled[:, None], data.targets, jax.nn.softmax(logits))


def supervised_fit(model: N, data: Rows, loop: Fit | None = None) -> Fit[N]:
    """Wrap a model in a `Fit` that keeps the given targets and predicts the others.

    Args:
        model: The fitted model.
        data: The training data.
        loop: The result of `iterate`, whose status and history are kept; `None` for
            a method that does not iterate.
    """
    targets = labeling(model.logits(data.x), data)
    if loop is None:
        return Fit(model, targets, jnp.int32(Status.CONVERGED), jnp.int32(0), {})
    return loop.with_model(model, targets, loop.base_results)
