"""What a wrapper's loop can carry of its base's fits."""

from typing import Self

import jax
import jax.numpy as jnp

from ssljax._base.pytree import pytree
from ssljax._base.types import PyTree
from ssljax._linalg.matrix import Features
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner
from ssljax.core.model import JointModel, Model
from ssljax.core.rows import Rows


@pytree
class Refitter:
    """Fits a base to the same rows under changing targets, with no earlier model.

    A base whose fits can share work returns a subclass from its `_refitter`.
    """

    def fit(self, base: Learner, data: Rows, key: jax.Array) -> tuple[Fit[Model], Self]:
        """`base.train`, and the refitter for the next fit."""
        return base.train(data, key), self

    def scores(self, model: Model, x: Features) -> tuple[jax.Array, jax.Array]:
        """Of those rows: the logits, and any term that all classes share, `[n]`."""
        if isinstance(model, JointModel):
            return model.split_log_joint(x)
        logits = model.logits(x)
        return logits, jnp.zeros(len(logits), logits.dtype)


def has_refitter(base: Learner) -> bool:
    """If not, the base must be given its earlier model, through `retrain`."""
    return "_refitter" in vars(type(base)) or type(base).retrain is Learner.retrain


def refitter_of(base: Learner, data: Rows, *, settles: bool) -> Refitter:
    """For a base that has one. `settles`: few rows will change from fit to fit."""
    own = vars(type(base)).get("_refitter")  # A subclass may fit otherwise.
    return own(base, data, settles) if own else Refitter()


def first_results(
    base: Learner, fit: Fit[Model], data: Rows, key: jax.Array
) -> Fit | None:
    """`fit.own_results()`, or `None` if a refit reports other things than `fit`."""
    results = fit.own_results()
    if results is None or type(base).retrain is Learner.retrain:
        return results
    later = jax.eval_shape(lambda: base.retrain(data, key, fit.model).own_results())
    return results if _outline(later) == _outline(results) else None


def later_results(fit: Fit, previous: Fit | None) -> Fit | None:
    """Those of a refit, if the loop carries any."""
    return None if previous is None else fit.own_results()


def _outline(tree: PyTree) -> object:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [jnp.shape(leaf) for leaf in leaves]
