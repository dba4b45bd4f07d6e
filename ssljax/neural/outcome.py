"""Runs that teach a network nothing, and how they are refused."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import checks
from ssljax._base.checks import Requirement
from ssljax._base.settings import Rate
from ssljax._base.types import Count, PyTree
from ssljax.core.fit import Fit, Status, has_failed
from ssljax.core.learner import labeling
from ssljax.core.minimize import has_diverged
from ssljax.core.rows import Rows
from ssljax.neural.batches import labeled_shares
from ssljax.neural.network import GradientModel, TotalLoss

F = TypeVar("F", bound=Fit[GradientModel])

# Where a schedule is read, as multiples of the length of the run.
_DURING, _AFTER = np.linspace(0, 1, 65), 2.0 ** np.arange(1, 11)
_NO_LOSS = 1e-4  # As a part of the loss of a uniform guess.

_LEARNED_NOTHING = (
    "The network learned nothing: training left its parameters as they were, or it "
    "predicts the same for every row. Check that max_steps and the learning rate are "
    "above 0, that the optimizer freezes only some parameters and makes an update "
    "within the run, and that hidden layers start from random weights. If they do, "
    "lower the learning rate."
)


class TrainingError(ValueError):
    """A network's run ended without a usable model, for a reason that it names.

    Attributes:
        fit: The run, with its `history` and the status `INVALID_INPUT`.
    """

    fit: Fit[GradientModel]


class Judge(NamedTuple):
    """Tells from a run's losses, parameters and logits whether it learned.

    Attributes:
        stateful: Whether the network has a mode for training.
        swing: As in `Regimen`.
    """

    data: Rows
    total: TotalLoss
    stateful: bool
    swing: int

    def has_diverged(self, first: jax.Array, last: jax.Array) -> jax.Array:
        """From the losses at both ends."""
        return has_diverged(last, self.swing * jnp.maximum(first, self._guess))

    def has_moved(self, start: PyTree, end: PyTree, first_loss: jax.Array) -> jax.Array:
        """Whether training changed a parameter, or had no loss left to lower."""
        changes = jax.tree.map(lambda a, b: (a != b).any(), start, end)
        is_fitted = abs(first_loss) < _NO_LOSS * abs(self._guess)
        return jnp.stack(jax.tree.leaves(changes)).any() | is_fitted

    def predicts_soundly(self, logits: jax.Array, losses: jax.Array) -> jax.Array:
        """Whether rows get different logits, which keep what training had reached."""
        is_lost = self._loss(logits) > self._guess
        is_lost &= self._fitted_in_training_mode(losses)
        return _tells_rows_apart(logits, self.data) & ~is_lost

    def suspects(self, losses: jax.Array) -> Iterator[Requirement]:
        """For a fit that is invalid: if it had learned, the mode is at fault."""
        yield Requirement(
            ~self._fitted_in_training_mode(losses) | (2 * losses[-1] > losses[0]),
            "The network fits the labeled rows in training mode, but outside it does "
            "worse on them than a guess, as when the running statistics of batch "
            "normalization lag behind. Lower their momentum, say to 0.9, train for "
            "longer, or standardize the rows.",
        )

    @property
    def _guess(self) -> jax.Array:
        return self._loss(jnp.zeros_like(self.data.targets))

    def _loss(self, logits: jax.Array) -> jax.Array:
        return self.total(logits, self.data.targets, labeled_shares(self.data))

    def _fitted_in_training_mode(self, losses: jax.Array) -> jax.Array:
        late = losses[int(0.9 * len(losses)) :].mean()
        return self.stateful & (late < self._guess / 4)


def warms_up_in_time(rate: Rate | None, updates: Count) -> Iterator[Requirement]:
    """A schedule must get within a tenth of its later values during the run."""
    if callable(rate):
        steps = jnp.minimum(np.r_[_DURING, _AFTER] * updates, 2**30).astype(jnp.int32)
        during, after = jnp.split(jax.vmap(rate)(steps), [len(_DURING)])
        yield Requirement(
            ~(during.max() < after.max() / 10),
            "learning_rate warms up for far longer than the run lasts, so the network "
            "would hardly be trained. Shorten the warm-up, or make more updates.",
        )


def with_predictions(
    loop: Fit, model: GradientModel, data: Rows
) -> tuple[Fit[GradientModel], jax.Array]:
    """`supervised_fit`, and the logits of all rows."""
    logits = model.logits(data.x)
    return loop.with_model(model, labeling(logits, data)), logits


def _tells_rows_apart(logits: jax.Array, data: Rows) -> jax.Array:
    """Whether the predictions differ, which they do not once every unit is dead."""
    odds, is_present = logits - logits[:, :1], data.weight[:, None] > 0
    most = odds.max(0, where=is_present, initial=-jnp.inf)
    return (most != odds.min(0, where=is_present, initial=jnp.inf)).any()


def invalid_unless(is_sound: jax.Array, fit: F) -> F:
    """Mark a fit that has not already failed in another way."""
    is_kept = is_sound | has_failed(fit.status)
    return fit.replace(status=jnp.where(is_kept, fit.status, Status.INVALID_INPUT))


def raise_if_invalid(fit: F, requirements: Iterable[Requirement] = ()) -> F:
    """Name the cause of a concrete `INVALID_INPUT`, which the checks before let by."""
    if checks.is_traced(fit.status) or np.asarray(fit.status) != Status.INVALID_INPUT:
        return fit
    unmet = (each.message for each in requirements if not np.asarray(each.met))
    error = TrainingError(next(unmet, _LEARNED_NOTHING))
    error.fit = fit
    raise error
