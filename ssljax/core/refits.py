"""What a wrapper's loop can carry of its base's fits."""

import jax

from ssljax._base.types import PyTree
from ssljax.core.fit import Fit
from ssljax.core.learner import Learner
from ssljax.core.model import Model
from ssljax.core.rows import Rows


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
    return structure, [jax.numpy.shape(leaf) for leaf in leaves]
