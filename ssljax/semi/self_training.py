"""Self-training over any base learner."""

from collections.abc import Iterable
from dataclasses import KW_ONLY

import jax

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax.core.abilities import Abilities, usual_steps
from ssljax.core.learner import Learner, check_base
from ssljax.core.model import M, Model
from ssljax.core.rows import Rows
from ssljax.core.trainer import Trainer
from ssljax.semi.pseudo_labels import PseudoLabeling, PseudoLabels


@pytree
class SelfTraining(PseudoLabeling[M]):
    r"""Label the rows that the base is surest of, refit it, and repeat.

    Rows are ranked by :math:`\log p / (1 - p)`. Three rules limit which are labeled,
    alone or together: `threshold`, `rows_per_round` and `class_proportions`. The
    fit has `labeled_round`, `[n]`, and its history counts the rows that hold a
    pseudo-label (`"num_labeled"`) and that changed (`"num_changed"`).

    The base learns from its own mistakes too. Under a threshold alone, a class that
    is ahead takes ever more rows; `class_proportions` prevents that, but wrong shares
    do great harm.

    Attributes:
        base: Any learner.
        threshold: A label's probability must be strictly above this. Left out, it is
            set to 0.75 if it is the only rule, and otherwise to 0.
        rows_per_round: Label this many more rows in each round, the surest first.
        class_proportions: Grow the classes in these shares, or in the labeled rows'
            with `"labeled"`. Each class takes the rows likeliest to be its own, even
            if another class is likelier. Without `rows_per_round`, the pace reaches
            all the unlabeled rows at round `max_steps`.
        revocable: Choose all pseudo-labels afresh in each round, so that a row can
            lose or change its label. Given labels never change.
        unlabeled_weight: Multiplies the weight of each pseudo-labeled row.
        max_steps: The most rounds after the fit on the labeled rows alone.
        progress: Show a progress bar.

    Examples:
        >>> from ssljax import NaiveBayes
        >>> x = [[3, 0, 0], [0, 3, 0], [3, 0, 3], [0, 0, 3]]
        >>> data = Data.from_labels(x, ["a", "b", None, None])
        >>> fit = SelfTraining(NaiveBayes()).fit(data)
        >>> fit.labeled_round.tolist(), fit.model.predict([[0, 0, 2]]).tolist()
        ([0, 0, 1, 2], ['a'])

    References:
        Yarowsky (1995), Unsupervised word sense disambiguation rivaling supervised
        methods.
    """

    base: Learner[M]
    _: KW_ONLY
    threshold: Real | None = settings.real(None, at_least=0, at_most=1)
    rows_per_round: Real | None = settings.real(None, at_least=1)
    class_proportions: Proportions = settings.proportions(None)
    revocable: bool = settings.flag(False)
    unlabeled_weight: Real = settings.real(1.0, at_least=0)
    max_steps: int = settings.integer(10, at_least=0)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            takes_arrays=True,
            can_shard=True,
            ignores_units=True,
            may_pad=True,
            may_narrow=True,
            passes=0,
            refits=usual_steps(self.max_steps),
        )

    def __post_init__(self) -> None:
        check_base("base", self.base)
        super().__post_init__()

    def requirements(self, data: Rows) -> Iterable[Requirement]:
        return [*self.base.requirements(data), *super().requirements(data)]

    def _trainer(self, data: Rows, key: jax.Array) -> Trainer[PseudoLabels, M]:
        return self._growing(self.base, data, key)

    def _voters(self, model: Model, data: Rows) -> tuple[jax.Array, Real]:
        return model.logits(data.x)[None], 1
