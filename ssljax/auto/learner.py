"""The learner without settings."""

import dataclasses
from collections.abc import Callable, Mapping

import jax
from tqdm import tqdm

from ssljax._base import checks, settings
from ssljax._base.numerics import full_precision
from ssljax._base.pytree import pytree
from ssljax._runtime import effort, progress, threads
from ssljax._runtime.programs import is_eager
from ssljax.auto.model import AutoFit, AutoModel
from ssljax.auto.multilabel import fit_multilabel
from ssljax.auto.problem import Problem, encode, has_remainder
from ssljax.auto.remainder import fit_remainder
from ssljax.auto.solving import fit_labels
from ssljax.auto.voting import fit_votes
from ssljax.core.abilities import Abilities
from ssljax.core.fitting import with_trace
from ssljax.core.learner import Learner
from ssljax.core.multilabel import MultilabelModel
from ssljax.core.rows import Rows
from ssljax.inputs.data import Data

_QUIET_SECONDS, _MANY_ROWS = 10, 20_000
_PLANS_ON_HOST = (
    "Auto plans on the host, so it cannot run under jit, vmap or sweep, nor inside "
    "another learner. Call Auto().fit(data) directly; its model can be compiled."
)


@pytree
class Auto(Learner[AutoModel | MultilabelModel]):
    """Try unlike learners, with and without the unlabeled rows, and average the best.

    The weights come from cross-validation on the given labels, so with few labels the
    result is close to a plain average. Print the fit to see what to expect.

    It scales the features itself: pass texts, a table, counts or embeddings as they
    are. With a sentence encoder, class names count as evidence, and can stand in for
    labels. `fit.targets` makes full use of `data.graph`, but the model labels new rows
    by their features. Without a graph, past 100,000 rows, or fewer if classes are
    many, it fits on the labeled rows and a random sample of the others. With over 200
    classes and much data its fits are shorter, and it may hold out only two fifths of
    the labels, so only those can be found wrong.

    It also fits data with `votes`, `multilabel` or `other`.

    A plain matrix counts as words if it is over three quarters zeros, and as embeddings
    if it has 32 columns or more and rows of length 1. Only the ratios of row weights
    matter. With two domains, the source's labels count a third as much. Past 50,000
    different labeled rows, only exact copies are held out together.

    Attributes:
        use_unlabeled: `False` keeps to the supervised learners, and reads no votes:
            `compare`'s baseline.
        progress: Show a progress bar. By default, after ten seconds, on a terminal or
            in a notebook.

    Examples:
        >>> x = [[0.0], [1], [2], [3], [4], [19], [20], [21], [22], [23]]
        >>> y = ["a", None, None, None, None, "b", None, None, None, None]
        >>> fit = Auto().fit(Data.from_labels(x, y))
        >>> fit.model.predict([[6], [17]]).tolist(), fit.explanation.helped
        (['a', 'b'], None)
    """

    _: dataclasses.KW_ONLY
    use_unlabeled: bool = settings.flag(True)
    progress: bool | None = settings.choice(None, True, False)

    def fit(self, data: Rows, *, key: jax.Array | None = None) -> AutoFit:
        """As `Learner.fit`, for concrete data only."""
        if not is_eager():
            raise TypeError(_PLANS_ON_HOST)
        if not isinstance(data, Data):
            raise TypeError(
                f"data must be an ssljax.Data, got {type(data).__name__}. Build one "
                "with ssljax.Data.from_labels(x, y)."
            )
        key = checks.random_key(key)
        # A delayed bar first shows at a fit, which can be a long wait.
        delay = _QUIET_SECONDS if data.num_rows < _MANY_ROWS else 0

        with full_precision(), effort.brief():
            problem = encode(self, data, key, use_unlabeled=self.use_unlabeled)
            with (
                progress.bar(self.progress, "Auto", "fit", delay=delay) as bar,
                threads.allowed(problem.is_modest),
            ):
                fit = _way_for(problem)(problem, bar)
        return with_trace(fit, data)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=self.use_unlabeled,
            uses_votes=self.use_unlabeled,
            takes_multilabel=True,
            needs_host=True,
        )

    def baseline(self) -> Learner:
        return self.replace(use_unlabeled=False)

    def train(self, data: Rows, key: jax.Array) -> AutoFit:
        raise TypeError(_PLANS_ON_HOST)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        return dict.fromkeys(["jit", "vmap", "bad_lane"], "It plans on the host.")


def _way_for(problem: Problem) -> Callable[[Problem, tqdm], AutoFit]:
    if problem.data.is_multilabel:
        return fit_multilabel
    if problem.votes is not None:
        return fit_votes
    return (
        fit_remainder
        if has_remainder(problem.data, problem.use_unlabeled)
        else fit_labels
    )
