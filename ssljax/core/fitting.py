"""What `Learner.fit` does around `train`: stage, pad, check, compile, and undo."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Generic, Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.numerics import all_finite, full_precision
from ssljax._base.pytree import unshared
from ssljax._base.types import Flag, PyTree
from ssljax._linalg import matrix, sharding
from ssljax._linalg.streamed import StreamedMatrix
from ssljax._runtime import effort, programs
from ssljax.core import padding, supervision
from ssljax.core.abilities import Declares, abilities_of
from ssljax.core.array_rows import keeps_shapes
from ssljax.core.fit import Fit, Status
from ssljax.core.loop import Rounds
from ssljax.core.model import M, Model
from ssljax.core.rows import Rows
from ssljax.core.staging import Stageable, Staged, stage
from ssljax.core.traces import Trace

T = TypeVar("T")
F = TypeVar("F", bound=Fit[Model])

# Past these, a fit would lose more by running slowly than it gains in compiling.
_MOST_QUICK_ROWS, _MOST_QUICK_PASSES = 4096, 128


class Trainable(Stageable, Protocol[M]):
    """What `fit` asks of a learner. `Learner` describes each."""

    def train(self, data: Rows, key: jax.Array) -> Fit[M]: ...

    def rounds(self, data: Rows, key: jax.Array) -> Rounds[PyTree, M]: ...

    def requirements(self, data: Rows) -> Iterable[Requirement]: ...

    def setting_requirements(self) -> Iterable[Requirement]: ...

    def sized_for(self, data: Rows) -> Self: ...


@dataclasses.dataclass(frozen=True)
class Job(Generic[M]):
    """A learner and its data, checked, and as compiled code takes them.

    Attributes:
        valid: Whether any traced input is valid.
        given: The data as the user has it, or as the learner reads its raw rows.
    """

    learner: Trainable[M]
    data: Rows
    valid: Flag
    given: Rows
    staged: Staged

    @classmethod
    def of(cls, learner: Trainable[M], given: Rows) -> "Job[M]":
        """Raises for invalid concrete input."""
        check_data(given)
        given = learner._reading(given)
        learner, data = as_working_type((unshared(learner), given))
        staged = stage(learner, data)
        learner, data = learner.sized_for(staged.data), staged.data
        data = padding.pad(data) if _may_pad(learner, data) else data
        return cls(learner, data, check_fit(learner, data), given, staged)

    def finish(self, fit: Fit[M]) -> Fit[M]:
        """A fit of compiled code, made ready for the user's rows."""
        if self.data is not self.staged.data and not checks.is_traced(fit):
            fit = padding.trim(fit, self.staged.data.num_rows)
        if self.data.layout is not None and not checks.is_traced(fit):
            # Each process can then predict and save without the others.
            fit = fit.replace(model=sharding.local_copy(fit.model))
        return with_trace(self.staged.finish(fit), self.given)


def fit(learner: Trainable[M], data: Rows, key: jax.Array | None) -> Fit[M]:
    """`Learner.fit`."""
    job = Job.of(learner, data)
    with job.data.on_mesh():
        fit = compiled_fit(job.learner, job.data, checks.random_key(key), job.valid)
    return job.finish(fit)


def with_trace(fit: F, data: Rows) -> F:
    """Let the model remember which rows were labeled."""
    return fit.replace(model=fit.model.replace(training_trace=Trace.of(data)))


def check_data(data: object) -> None:
    """Refuse anything but a `Data`."""
    if not isinstance(data, Rows):
        raise TypeError(
            f"data must be an ssljax.Data, got {type(data).__name__}. Build one with "
            "ssljax.Data.from_labels(x, y)."
        )


def check_fit(learner: Trainable[M], data: Rows) -> Flag:
    """Raise for invalid concrete input; return whether traced input is valid."""
    check_data(data)
    supervision.check_kind(learner, data)
    if data.layout is not None and not abilities_of(learner).can_shard:
        raise ValueError(
            f"{learner!r} cannot fit sharded data: it needs more of the rows than "
            "sums. Fit the data unsharded, or use naive Bayes, LogisticRegression, "
            "LinearSVM, S3VM, a network, or EM or SelfTraining over one of them."
        )
    with data.on_mesh():
        requirements = _requirements(*as_working_type((learner, data)))
        return checks.enforce(requirements)


def as_working_type(tree: T) -> T:
    """Give all real leaves one type, so that 0.5 and float32(0.5) share a program."""
    dtype = checks.float_dtype()

    def is_for_network(node: object) -> bool:
        return isinstance(node, Rows) and keeps_shapes(node.encoder)

    def convert(leaf: PyTree) -> PyTree:
        if is_for_network(leaf):  # Its rows keep their types.
            rest = jax.tree.map(convert, dataclasses.replace(leaf, x=None))
            return dataclasses.replace(rest, x=leaf.x)
        if isinstance(leaf, jax.Array):
            is_real = jnp.issubdtype(leaf.dtype, jnp.floating)
            needs_cast = is_real and (leaf.dtype != dtype or leaf.weak_type)
            return leaf.astype(dtype) if needs_cast else leaf
        array = np.asarray(leaf)
        return array.astype(dtype) if array.dtype.kind == "f" else leaf

    return jax.tree.map(convert, tree, is_leaf=is_for_network)


def prepare(learner: Declares, data: Rows) -> Rows:
    """Staged data as `learner.train` takes it, under tracing."""
    # XLA is very slow to fold large constants.
    data = jax.lax.optimization_barrier(data)
    if data.layout is not None:  # To a learner, padding is more rows of weight 0.
        layout = data.layout._replace(num_rows=data.layout.padded_rows)
        data = dataclasses.replace(data, layout=layout)
    if abilities_of(learner).uses_views or keeps_shapes(data.encoder):
        return data
    return dataclasses.replace(data, x=matrix.side_by_side(data.x))


def _may_pad(learner: Trainable[M], data: Rows) -> bool:
    return (
        programs.is_eager(learner, data)
        and data.layout is None
        and not _is_unbounded(data)
        and np.ndim(data.weight) == 1
        and abilities_of(learner).may_pad
    )


def _is_unbounded(data: Rows) -> bool:
    """Whether the shape of `x` says little of what a row costs."""
    return keeps_shapes(data.encoder) or isinstance(data.x, StreamedMatrix)


def fit_work(learner: Trainable[M], data: Rows, *_: object) -> float:
    """How large a fit is, for `programs.compiled`."""
    if _is_unbounded(data):
        return math.inf
    matrices = *matrix.views(data.x), *([] if data.graph is None else [data.graph])
    entries = sum(matrix.stored_values(part).size for part in matrices)
    one_pass: float = (entries + sum(data.schema.columns)) * len(data.classes)
    if data.num_rows > _MOST_QUICK_ROWS:
        one_pass = max(one_pass, effort.SMALL * data.num_rows / _MOST_QUICK_ROWS)
    return one_pass * max(abilities_of(learner).passes / _MOST_QUICK_PASSES, 1)


@programs.compiled(work=programs.one_pass)
def _requirements(learner: Trainable[M], data: Rows) -> list[Requirement]:
    with full_precision():
        return [
            *learner.setting_requirements(),
            *data.requirements(),
            *supervision.requirements(learner, data),
            *learner.requirements(prepare(learner, data)),
        ]


def checked_fit(
    learner: Trainable[M], data: Rows, key: jax.Array, valid: Flag
) -> Fit[M]:
    """`Learner.fit` after its checks; `valid` is what `check_fit` returned."""
    with full_precision():
        return with_status(learner.train(prepare(learner, data), key), data, valid)


def with_status(fit: Fit[M], data: Rows, valid: Flag) -> Fit[M]:
    """Mark a fit, and its model, as failed if the input or the result is not sound."""
    if fit.targets is not None:  # An absent row may overflow, and fails nothing.
        is_lost = ~jnp.isfinite(fit.targets).all(1) & (data.weight == 0)
        uniform = 1 / len(data.classes)
        fit = fit.replace(targets=jnp.where(is_lost[:, None], uniform, fit.targets))
    finite = all_finite((fit.model, fit.targets))
    status = jnp.where(finite, fit.status, Status.NONFINITE)
    status = jnp.where(valid, status, Status.INVALID_INPUT).astype(jnp.int32)
    model = fit.model.replace(status=status)._fitted_on(data)
    if data.layout is not None:
        model = jax.lax.with_sharding_constraint(
            model, sharding.replicated(data.layout.mesh)
        )
    return fit.replace(model=model, status=status)


compiled_fit = programs.compiled(checked_fit, work=fit_work)
