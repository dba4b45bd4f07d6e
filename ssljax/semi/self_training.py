"""Self-training over any base learner."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Self

import jax

from ssljax._base import settings
from ssljax._base.checks import Requirement
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax.core.abilities import Abilities
from ssljax.core.learner import Learner, check_base
from ssljax.core.model import M, Model
from ssljax.core.rows import Rows
from ssljax.semi.guide import Guide
from ssljax.semi.pseudo_labels import PseudoLabeling, PseudoLabels
from ssljax.semi.safeguard import Method


@pytree
class SelfTraining(PseudoLabeling[M]):
    r"""Label the rows that the base is surest of, refit it, and repeat.

    Rows are ranked by :math:`\log p / (1 - p)`. Three rules limit which are labeled,
    alone or together: `threshold`, `rows_per_round` and `class_proportions`. The
    fit has `labeled_round`, `[n]`, and its history counts the rows that hold a
    pseudo-label (`"num_labeled"`) and that changed (`"num_changed"`).

    The base learns from its own mistakes too. Under a threshold alone, a class that
    is ahead takes ever more rows. So by default the classes grow in shares that the
    data suggests, under the safeguard; see :doc:`/defaults`.

    A class's quota counts row weight, and what a round leaves unused carries over.
    `labeled_round` is 0 for a given label, and -1 for a row that has none.

    Attributes:
        base: Any learner.
        threshold: A label's probability must be strictly above this. Left out, it is
            set to 0.75 if it is the only rule, and otherwise to 0.
        rows_per_round: Label this many more rows in each round, the surest first.
        class_proportions: Grow the classes in these shares: as in `EM`, but those of
            `"auto"` stay as the first model set them. Each class takes the rows
            likeliest to be its own, even if another class is likelier. Without
            `rows_per_round`, the pace reaches all rows at round `max_steps`.
        revocable: Choose all pseudo-labels afresh in each round, so that a row can
            lose or change its label. Given labels never change. On unless `textbook`.
        unlabeled_weight: Multiplies the weight of each pseudo-labeled row. Left open,
            it grows to 1 at round `max_steps`.
        max_steps: The most rounds after the fit on the labeled rows alone: 6, or 2
            for an encoder that is fine-tuned, or 10 with `textbook`.
        textbook: The plain algorithm: permanent labels of weight 1, no shares unless
            given, the base as it is, and no safeguard.
        safeguard: As in `EM`.
        progress: Show a progress bar.

    Examples:
        >>> from ssljax import NaiveBayes
        >>> x = [[3, 0, 0], [0, 3, 0], [3, 0, 3], [0, 0, 3]]
        >>> data = Data.from_labels(x, ["a", "b", None, None])
        >>> fit = SelfTraining(NaiveBayes(), textbook=True).fit(data)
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
    class_proportions: Proportions = settings.proportions("auto")
    revocable: bool | None = settings.choice(None, False, True)
    unlabeled_weight: Real | None = settings.real(None, at_least=0)
    max_steps: int | None = settings.integer(None, at_least=0)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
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
        return [*self.base.requirements(data), *super().requirements(data)]

    def _settled(self) -> Self:
        if self.textbook:
            learner = self._filled(
                class_proportions=None,
                revocable=False,
                unlabeled_weight=1.0,
                max_steps=10,
            )
        else:
            base = self.base.for_unlabeled_rows()
            learner = self._filled(revocable=True, max_steps=self._usual_rounds(6))
            learner = learner.replace(base=base)
        return learner._with_threshold()

    def _guide(self, data: Rows, key: jax.Array) -> Guide:
        return Guide.of(data, self.class_proportions, self.base, key)

    def _method(
        self, data: Rows, key: jax.Array, guide: Guide
    ) -> Method[PseudoLabels, M]:
        return self._growing(self.base, data, key, guide)

    def _voters(self, model: Model, data: Rows) -> jax.Array:
        return model.logits(data.x)[None]
