"""The base of fitted classifiers."""

import abc
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.special
from typing_extensions import TypeVar

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.numerics import full_precision
from ssljax._base.pytree import Record, classes_in, is_declared_with, pytree, static
from ssljax._base.types import Array, Classes, Flag, PyTree
from ssljax._base.values import (
    as_array,
)
from ssljax._linalg import batch, matrix
from ssljax._linalg.matrix import Features
from ssljax._runtime import effort, ladder, programs
from ssljax.core import padding
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.encoders import NO_REASONS, Encoder, Form, Guesses, Reasons, apply_form
from ssljax.core.fit import Status, has_failed
from ssljax.core.limits import Decision, Limits
from ssljax.core.profiles import Profile
from ssljax.core.rows import Rows, Schema
from ssljax.core.source import Source
from ssljax.core.traces import Trace


@pytree
class Model(Record, abc.ABC):
    """A fitted classifier. A subclass is a `pytree` that implements `logits`.

    Every floating-point leaf must be finite: a fit whose model holds anything else
    ends as `NONFINITE`.

    Attributes:
        schema: `data.schema` of the training data.
        status: The status of the fit. `Learner.fit` fills it in, and the next four.
        has_lone_label: Whether what it learned of some class rests on one row.
        input_encoder: What turns the user's rows into `x`, or `None`.
        input_form: What turns `x` into the features that `logits` takes, or `None`.
        training_trace: A lossy sketch of which rows were labeled, for `audit`.
        training_profile: From `Auto` on raw input: what its rows were like, or `None`.
        audit_limits: From `Audit.model`: the thresholds of an audit, or `None`.
        may_pad: A class sets this if no row's scores depend on the other rows, and
            they cost about one product. Batches of similar sizes then share a program.
    """

    may_pad: ClassVar[bool] = False

    _: dataclasses.KW_ONLY
    schema: Schema = static()
    status: jax.Array | int = int(Status.CONVERGED)
    has_lone_label: Flag | None = False
    input_encoder: Encoder | None = static(default=None)
    input_form: Form | None = None
    training_trace: Trace = static(default=Trace())
    training_profile: Profile | None = None
    audit_limits: Limits | None = static(default=None)

    @abc.abstractmethod
    def logits(self, x: Features) -> jax.Array:
        """Log-probabilities up to a constant per row, `[n, K]`, without checks.

        `x` is already converted: one matrix, or views if the model was fitted on them.
        """

    def requirements(self, x: Features) -> Iterable[Requirement]:
        """Conditions on the values in `x`, beyond their being finite."""
        return ()

    def widened(self, columns: np.ndarray, width: int) -> Self:
        """This model of some `columns`, as one of all `width`; see `Abilities`."""
        raise NotImplementedError(
            f"{type(self).__name__} needs the method widened, since its learner "
            "declares may_narrow."
        )

    @property
    def classes(self) -> Classes:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.schema.classes

    @property
    def holds_rows(self) -> bool:
        """Whether it gives a training row away: then treat it as you would the data.

        It may keep whole rows, a word or a value that only one row has, or the
        statistics of a class with one labeled row.
        """
        parts = jax.tree.leaves([*vars(self).values()], lambda x: isinstance(x, Model))
        return bool(
            any(True for _ in padding.stored_rows(self))
            or (self.input_encoder is not None and self.input_encoder.holds_rows)
            or np.any(self.has_lone_label)
            or any(isinstance(part, Model) and part.holds_rows for part in parts)
        )

    def predict(self, x: object) -> np.ndarray:
        """The most probable label of each row, as a NumPy array. Runs on the host.

        Raises:
            ValueError: If the fit failed, or `x` does not suit the model.
        """
        index, _ = self._predict(x, must_succeed=True)
        if checks.is_traced(index):
            raise TypeError(
                "predict returns the user's labels, which compiled code cannot hold. "
                "Use predict_index or predict_proba under jit, vmap or sweep."
            )
        return as_array(self.classes)[np.asarray(index)]

    def predict_index(self, x: object) -> jax.Array:
        """Each row's position in `classes`, `[n]`; -1 where there is no prediction."""
        return checks.on_device(self._predict(x, must_succeed=False)[0])

    def predict_proba(self, x: object) -> jax.Array:
        """Class probabilities, `[n, K]`.

        Where `predict` would raise, so does this; under tracing it gives NaN.
        """
        return checks.on_device(self._predict(x, must_succeed=True)[1])

    def explain(self, rows: object, *, top: int = 3) -> list[Reasons]:
        """The words and columns that speak most for each row's predicted class.

        It asks the model again without each, and so takes several times as long as
        `predict`. It needs a model of raw texts or a raw table.

        Args:
            rows: As `predict` takes them.
            top: The most that a row gets.

        Returns:
            For each row, pairs of a word or a column's name and a weight, the largest
            first: how far the class's log-odds fall without it.
        """
        top = checks.integer("top", top, at_least=1)
        return self._explain(rows, self.decide(self.predict_proba(rows)).chosen, top)

    def unfamiliar(self, rows: object) -> np.ndarray:
        """Which rows are unlike all that the model has seen, `[n]`.

        A row with a new category is. A model of `Auto` also knows what its raw rows
        were like, and judges short texts best when it is given many together.
        """
        return self._unfamiliar(*self._encoded(rows))

    def accepts(self, rows: object) -> np.ndarray:
        """Which predictions an audit lets be accepted unread. None is unfamiliar."""
        if self.audit_limits is None:
            raise ValueError(
                "This model keeps no audit's thresholds. Use ssljax.audit(...).model."
            )
        x, guesses = self._encoded(rows)
        decision = self.decide(self._predict_read(x, guesses, True)[1])
        return self.audit_limits.accepts(decision) & ~self._unfamiliar(x, guesses)

    def decide(self, proba: Array) -> Decision:
        """The labels and the confidence that its probabilities give, on the host."""
        return Decision.of(proba)

    def _explain(self, rows: object, chosen: np.ndarray, top: int = 3) -> list[Reasons]:
        """For the labels in a mask, which votes may have chosen."""

        def ask(x: object) -> np.ndarray:
            logits = self._predict_encoded(self._checked(x), True)[2]
            return self._log_odds(np.asarray(logits, float).clip(-1e30))

        if self.input_encoder is None:
            raise ValueError(NO_REASONS)
        return self.input_encoder.explain(rows, chosen, top, ask)

    def _log_odds(self, logits: np.ndarray) -> np.ndarray:
        """From the logits, as the probabilities of sure rows have no digits left."""
        is_best = Decision.of(logits).chosen
        rest = scipy.special.logsumexp(np.where(is_best, -np.inf, logits), 1)[:, None]
        log_proba = logits - np.logaddexp(rest, logits.max(1, keepdims=True))
        others = log_proba - np.log1p(-np.exp(log_proba).clip(max=0.5))
        return np.where(is_best, logits - rest, others).clip(-1e6, 1e6)

    def _unfamiliar(self, x: object, guesses: Guesses | None) -> np.ndarray:
        x = self._checked(x)
        is_odd = np.zeros(matrix.num_rows(x), bool)
        if guesses is not None:
            is_odd[guesses.rows_with_news] = True
        blocks = () if self.input_encoder is None else self.input_encoder.steady_blocks
        if blocks:
            rows = x if scipy.sparse.issparse(x) else matrix.to_host(x)
            if self.training_profile is not None:
                return is_odd | self.training_profile.unfamiliar(rows, blocks)
            is_odd |= abs(rows).sum(1) == 0 if blocks[0].kind == "counts" else False
        return is_odd

    def _predict(self, x: object, *, must_succeed: bool) -> tuple[Array, Array]:
        """The indices and the probabilities: NumPy arrays, unless they are traced."""
        if isinstance(x, Source):
            parts = [self._predict(b, must_succeed=must_succeed) for b in x.blocks()]
            indices, chances = zip(*parts, strict=True)
            xp = checks.namespace(*indices)
            return xp.concatenate(indices), xp.concatenate(chances)
        return self._predict_read(*self._encoded(x), must_succeed)

    def _encoded(self, rows: object) -> tuple[object, Guesses | None]:
        encoder = self.input_encoder
        return (rows, None) if encoder is None else encoder.read(rows)

    def _predict_read(
        self, x: object, guesses: Guesses | None, must_succeed: bool
    ) -> tuple[Array, Array]:
        self._check_single()
        if must_succeed and not checks.is_traced(self.status):
            self._check_status()
        index, probabilities, _ = self._predict_encoded(self._checked(x), must_succeed)
        if guesses is None:
            return index, probabilities
        for note in guesses.notes:
            warnings.warn(note, stacklevel=4)
        mean = sum(
            chance * self._predict_encoded(self._checked(version), must_succeed)[1]
            for chance, version in guesses.versions
        )
        xp, count = checks.namespace(probabilities), len(probabilities)
        order = np.arange(count)
        order[guesses.rows] = count + np.arange(len(guesses.rows))
        probabilities = xp.concatenate([probabilities, mean])[order]
        best = probabilities.argmax(1).astype(index.dtype)
        return xp.where(index < 0, index, best), probabilities

    def _predict_encoded(
        self, x: Features, must_succeed: bool
    ) -> tuple[Array, Array, Array]:
        """The indices, the probabilities and the logits."""
        count, bare = matrix.num_rows(x), self._without_encoder()
        is_local = programs.is_eager() and checks.namespace(*jax.tree.leaves(x)) is np
        if keeps_shapes(self.input_encoder):
            if is_local:
                size = ladder.rung(count, sum(self.schema.columns), at_least=4)
                x = jax.tree.map(lambda part: batch.padded_dense(part, size), x)
        elif is_local:
            x = batch.pack(x, add_rows=_may_pad(bare))
        else:
            x = matrix.map_views(matrix.to_device, x)
        results: tuple[Array, ...]
        results, requirements = _predict(bare, x)
        checks.enforce(requirements)
        if is_local:
            results = tuple(np.asarray(part)[:count] for part in results)
        index, probabilities, logits = results
        if must_succeed and not checks.is_traced(index) and index.min() < 0:
            raise ValueError(
                f"Row {np.argmin(index)} of x overflows the model's scores. Scale x as "
                "the training data was scaled."
            )
        return index, probabilities, logits

    def _probabilities(self, logits: jax.Array) -> jax.Array:
        return jax.nn.softmax(logits)

    def _read(self, x: object) -> Features:
        encoder = self.input_encoder
        return self._checked(x if encoder is None else encoder.encode(x))

    def _checked(self, encoded: PyTree) -> Features:
        if keeps_shapes(self.input_encoder):
            return encoded
        rows = matrix.read(encoded)
        self._check_columns(rows)
        return rows

    def _features(self, x: object) -> Features:
        """The user's rows as `logits` takes them, but with any views still apart."""
        rows = matrix.map_views(matrix.to_device, self._read(x))
        return rows if self.input_form is None else apply_form(self.input_form, rows)

    def _without_encoder(self) -> Self:
        """For compiled code, so that models of one shape share a program."""
        if self.input_encoder is None or keeps_shapes(self.input_encoder):
            return self
        return self.replace(
            input_encoder=None,
            training_trace=Trace(),
            training_profile=None,
            audit_limits=None,
        )

    def _fitted_on(self, data: Rows) -> Self:
        """With `has_lone_label` set if the rows have one, or its learner found one."""
        own = False if self.has_lone_label is None else self.has_lone_label
        return self.replace(has_lone_label=data.has_lone_label | own)

    def _as_own(self, part: "Model") -> "Model":
        """A nested model of the same columns, made ready for the user's rows."""
        names = (
            "status",
            "has_lone_label",
            "input_encoder",
            "input_form",
            "training_trace",
        )
        return part.replace(**{name: getattr(self, name) for name in names})

    def _check_single(self) -> None:
        if np.ndim(self.status):
            raise ValueError(
                "This is a stack of models, as from a sweep. Select one with "
                "fits[i].model, or map over them with jax.vmap."
            )

    def _check_status(self) -> None:
        status = Status(int(self.status))
        remedies = {
            Status.NONFINITE: "Rescale the features or weights, or take smaller steps. "
            "A wrapper also ends so if its base fails: fit that alone to see why.",
            Status.INVALID_INPUT: "Fit outside jit and vmap to see which check fails.",
        }
        if status in remedies:
            raise ValueError(
                f"This model cannot predict: its fit ended as {status.name}. "
                + remedies[status]
            )

    def _check_columns(self, x: Features) -> None:
        form = self.input_form
        fitted = list(self.schema.columns) if form is None else [form.width]
        given = [view.shape[1] for view in matrix.views(x)]
        if fitted != (given if len(fitted) > 1 else [sum(given)]):
            given_text, fitted_text = (" + ".join(map(str, c)) for c in (given, fitted))
            raise ValueError(
                f"x has {given_text} columns, but the model was fitted on "
                f"{fitted_text}. Use the vocabulary, encoder and views of the training "
                "data."
            )


M = TypeVar("M", bound=Model, covariant=True, default=Model)


def check_part(part: Model, num_classes: int, columns: tuple[int, ...]) -> None:
    """For `check_stored`: refuse a nested model of other classes or columns."""
    found = len(part.classes), part.schema.columns
    if found != (num_classes, columns):
        raise ValueError(
            f"a part must have {num_classes} classes and columns {columns}, "
            f"got {found}."
        )


def _may_pad(model: Model) -> bool:
    return _all_may_pad(jax.tree.structure(model))


@functools.lru_cache(256)
def _all_may_pad(tree: jax.tree_util.PyTreeDef) -> bool:
    return all(
        cls.may_pad and is_declared_with(cls, "may_pad", "logits")
        for cls in classes_in(tree)
        if issubclass(cls, Model)
    )


def _batch_work(model: Model, x: Features) -> float:
    if keeps_shapes(model.input_encoder) or not _may_pad(model):
        return math.inf
    rows = matrix.views(x)[0].shape[0]
    searched = rows * programs.size_of(list(padding.stored_rows(model))) / 16
    return effort.without_loop(programs.size_of(x) * len(model.classes) / 2) + searched


@programs.compiled(work=_batch_work)
def _predict(
    model: Model, x: Features
) -> tuple[tuple[jax.Array, ...], list[Requirement]]:
    # XLA is very slow to fold large constants.
    x = jax.lax.optimization_barrier(x)
    if not keeps_shapes(model.input_encoder):
        x = batch.unpack(x)
        x = matrix.side_by_side(x) if len(model.schema.columns) == 1 else x
    requirements = list(matrix.finite_requirements(x))
    with full_precision():
        if model.input_form is not None:
            x = model.input_form(x)
        requirements += model.requirements(x)
        logits = model.logits(x)
    usable = checks.enforce(requirements) & ~has_failed(model.status)
    probabilities = model._probabilities(logits)
    usable &= ~jnp.isnan(probabilities).any(-1)
    index = jnp.where(usable, logits.argmax(-1), -1)
    probabilities = jnp.where(usable[:, None], probabilities, jnp.nan)
    return (index, probabilities, logits), requirements


@pytree
class JointModel(Model):
    """A model of p(x, class). `EM` needs one for its objective and for components."""

    @abc.abstractmethod
    def log_joint(self, x: Features) -> jax.Array:
        """log p(x, class), `[n, K]`, up to terms that no parameter changes."""

    @abc.abstractmethod
    def log_parameter_prior(self) -> jax.Array:
        """The terms that the fit adds to the log-likelihood before maximizing it."""

    def split_log_joint(self, x: Features) -> tuple[jax.Array, jax.Array]:
        """`log_joint` as logits, `[n, K]`, plus a term that all classes share, `[n]`.

        Override it where the shared term can be large enough to round the rest away.
        """
        log_joint = self.log_joint(x)
        return log_joint, jnp.zeros(len(log_joint), log_joint.dtype)

    def logits(self, x: Features) -> jax.Array:
        return self.split_log_joint(x)[0]
