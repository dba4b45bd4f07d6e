"""What `Auto` returns: an average of models, and the account of how it was chosen."""

import dataclasses
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_log
from ssljax._base.pytree import pytree, static
from ssljax._linalg import matrix
from ssljax._linalg.matrix import Matrix
from ssljax.core.fit import Fit
from ssljax.core.model import Model
from ssljax.features.scaling import Standardize


@pytree
class AutoModel(Model):
    """A weighted mean of the probabilities of several models.

    Attributes:
        scaling: A `TfIdf` or a `Standardize`, which gives the `"scaled"` rows.
        projection: A `Projection` of those, which gives the `"reduced"` rows; `None`
            if no member takes them.
        members: The models.
        inputs: The rows that each takes: `"raw"`, `"scaled"` or `"reduced"`.
        sharpness: What multiplies each one's logits, `[members]`.
        weights: `[members]`, summing to 1.
    """

    scaling: Any
    projection: Any
    members: tuple[Model, ...]
    inputs: tuple[str, ...] = static()
    sharpness: jax.Array
    weights: jax.Array

    def requirements(self, x: Matrix) -> Iterable[Requirement]:
        # Scaling keeps the signs of sparse values, which is all that members check.
        for member, name in zip(self.members, self.inputs, strict=True):
            if name != "reduced":
                yield from member.requirements(x)

    def logits(self, x: Matrix) -> jax.Array:
        if isinstance(self.scaling, Standardize):
            x = matrix.to_dense(x)
        rows = {"raw": x, "scaled": self.scaling(x)}
        if self.projection is not None:
            rows["reduced"] = self.projection(rows["scaled"])
        pairs = zip(self.members, self.inputs, strict=True)
        logits = jnp.stack([member.logits(rows[name]) for member, name in pairs])
        each = jax.nn.softmax(self.sharpness[:, None, None] * logits)
        return safe_log(jnp.tensordot(self.weights, each, 1))


class Trial(NamedTuple):
    """One learner that `Auto` tried. The scores are `None` if no label could be spared.

    Attributes:
        name: What it is.
        uses_unlabeled: Whether it learns from the unlabeled rows, beyond their scale.
        accuracy: On held-out labeled rows, weighted to the estimated proportions.
        loss: The Brier score there: the squared error of the probabilities.
        weight: Its share of the model; 0 if it was dropped, or its fit failed.
    """

    name: str
    uses_unlabeled: bool
    accuracy: float | None
    loss: float | None
    weight: float


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """What `Auto` tried, found and chose. Printing it gives a report.

    Attributes:
        setting: The data, and how its features were treated, in words.
        trials: One for each learner.
        proportions: Pairs of a class and its estimated share of the unlabeled rows.
        helped: Whether the model beat each supervised learner on the held-out labels,
            by a standard error. `None` if there was nothing to tell by.
        verdict: The same in words.
    """

    setting: str
    trials: tuple[Trial, ...]
    proportions: tuple[tuple[Any, float], ...]
    helped: bool | None
    verdict: str

    def __repr__(self) -> str:
        width = max(len(trial.name) for trial in self.trials)
        table = [f"{'learner':{width}}  unlabeled  accuracy  loss  weight"]
        for name, uses_unlabeled, accuracy, loss, weight in self.trials:
            scores = "-", "-"
            if accuracy is not None:
                scores = f"{accuracy:.1%}", f"{loss:.2f}"
            uses = "used" if uses_unlabeled else ""
            table.append(
                f"{name:{width}}  {uses:9}  {scores[0]:>8}  {scores[1]:>4}  "
                f"{weight:6.0%}"
            )
        shares = ", ".join(
            f"{label!r} {share:.0%}" for label, share in self.proportions
        )
        setting, *closing = (
            textwrap.fill(text, 88, break_on_hyphens=False)
            for text in (
                self.setting,
                f"Estimated proportions: {shares}.",
                self.verdict,
            )
        )
        return "\n".join([setting, "", *table, "", *closing])


@pytree
class AutoFit(Fit[AutoModel]):
    """A `Fit` that explains itself: print it, or read its `explanation`."""

    explanation: Explanation = static()

    def __repr__(self) -> str:
        return repr(self.explanation)
