"""Co-training: views that label rows for each other."""

from dataclasses import KW_ONLY
from typing import Self

import jax
import jax.numpy as jnp

from ssljax._base import settings
from ssljax._base.pytree import pytree
from ssljax._base.settings import Proportions, Real
from ssljax._linalg import matrix
from ssljax.core.abilities import Abilities
from ssljax.core.fit import Fit
from ssljax.core.model import Model
from ssljax.core.rows import Rows
from ssljax.semi.guide import Guide
from ssljax.semi.pseudo_labels import PseudoLabeling, PseudoLabels
from ssljax.semi.safeguard import Method
from ssljax.semi.views import (
    Bases,
    MultiViewLearner,
    MultiViewModel,
    for_unlabeled_rows,
    logit_noise,
)


@pytree
class CoTraining(MultiViewLearner, PseudoLabeling[MultiViewModel]):
    """Let each view label the rows it is surest of, and refit all views on all labels.

    A row that two views claim for different classes stays unlabeled. The model is the
    normalized product of the views' probabilities; `model.views` holds each view's own
    model, and `model.split(x)` its features. The fit is otherwise as in `SelfTraining`.

    A `NaiveBayes` view that scales no rows ranks a row by its log odds over its
    Euclidean length, or it would be surest of the longest rows whatever they say.

    It helps where each view could classify alone and the views err independently.
    Settings that are left open follow the data, as :doc:`/defaults` describes.

    Attributes:
        base: One learner for all views, or a tuple with one for each.
        num_views: If `x` is one matrix, its columns are dealt at random into this many
            views: by default 2, or one for each base.
        threshold: As in `SelfTraining`, for each view.
        rows_per_round: Likewise.
        class_proportions: Likewise.
        revocable: Likewise.
        pool_size: If set, the views choose from a random pool of this many unlabeled
            rows, which is refilled after each round.
        unlabeled_weight: As in `SelfTraining`.
        max_steps: The most rounds after the fit on the labeled rows alone: 6, or 30
            with `textbook`.
        textbook: Blum and Mitchell's algorithm: permanent labels of weight 1, 4 a round
            from a pool of 75, in the labeled rows' shares. The base is used as it is,
            and there is no safeguard.
        safeguard: As in `EM`.
        progress: Show a progress bar.

    Examples:
        >>> from ssljax import NaiveBayes
        >>> page = [[3, 0, 0], [0, 3, 0], [3, 0, 3], [0, 3, 0]]
        >>> link = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]]
        >>> data = Data.from_labels((page, link), ["course", "staff", None, None])
        >>> model = CoTraining(NaiveBayes()).fit(data).model
        >>> model.views[1].predict([[0, 0, 1]]).tolist()  # The page taught the link.
        ['course']

    References:
        Blum and Mitchell (1998), Combining labeled and unlabeled data with
        co-training. Nigam and Ghani (2000), Analyzing the effectiveness and
        applicability of co-training.
    """

    base: Bases
    _: KW_ONLY
    num_views: int | None = settings.integer(None, at_least=2)
    threshold: Real | None = settings.real(None, at_least=0, at_most=1)
    rows_per_round: Real | None = settings.real(None, at_least=1)
    class_proportions: Proportions = settings.proportions("auto")
    revocable: bool | None = settings.choice(None, False, True)
    pool_size: Real | None = settings.real(None, at_least=1)
    unlabeled_weight: Real | None = settings.real(None, at_least=0)
    max_steps: int | None = settings.integer(None, at_least=0)
    textbook: bool = settings.flag(False)
    safeguard: bool | None = settings.choice(None, False, True)
    progress: bool = settings.flag(False)

    @property
    def abilities(self) -> Abilities:
        return Abilities(
            uses_unlabeled=True,
            uses_views=True,
            ignores_units=True,
            may_pad=True,
            passes=0,
            refits=self._refits,
        )

    def _settled(self) -> Self:
        if self.textbook:
            learner = self._filled(
                rows_per_round=4.0,
                class_proportions="labeled",
                revocable=False,
                pool_size=75.0,
                unlabeled_weight=1.0,
                max_steps=30,
            )
        else:
            base = for_unlabeled_rows(self.base)
            learner = self._filled(revocable=True, max_steps=6).replace(base=base)
        return learner._with_threshold()

    def _method(
        self, data: Rows, key: jax.Array, guide: Guide
    ) -> Method[PseudoLabels, MultiViewModel]:
        per_view, in_views, column_view, key = self._in_views(data, key)
        method = self._growing(per_view, in_views, key, guide, self.pool_size)

        def finish(loop: Fit[PseudoLabels]) -> Fit[MultiViewModel]:
            fit = method.finish(loop)
            model = fit.model.replace(column_view=column_view, schema=data.schema)
            return fit.replace(model=model)

        return Method(method.init, method.step, finish, method.logits)

    def _voters(self, model: Model, data: Rows) -> jax.Array:
        assert isinstance(model, MultiViewModel)
        return jnp.stack(model.view_logits(data.x))

    def _noise(self, model: Model, data: Rows) -> Real:
        assert isinstance(model, MultiViewModel)
        return jnp.stack(list(map(logit_noise, model.parts, matrix.views(data.x))))
