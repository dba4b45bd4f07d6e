"""What `Auto` returns: an average of models, and the account of how it was chosen."""

import dataclasses
import itertools
import textwrap
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ssljax._base import stored
from ssljax._base.checks import Requirement
from ssljax._base.numerics import safe_log
from ssljax._base.pytree import pytree, static
from ssljax._base.types import Label
from ssljax._linalg import matrix, narrowing
from ssljax._linalg.matrix import Features, HostMatrix, Matrix
from ssljax._runtime import effort
from ssljax.auto.novelty import ClassCenters, novelty
from ssljax.core.encoders import Form
from ssljax.core.fit import Fit
from ssljax.core.model import Model
from ssljax.core.multilabel import MultilabelModel
from ssljax.estimate.classes import ClassFindings, class_lines
from ssljax.features.projection import Projection
from ssljax.features.scaling import Standardize
from ssljax.semi.voters import Voter, voter_lines

Input = Literal["raw", "scaled", "reduced", "views"]
"""The forms of rows that members take. `"views"` are the scaled rows, split."""

_ROWS_PER_BATCH, _LISTED_CLASSES = 8192, 6
FEW_ROWS = 2**15
"""So many are predicted in less time than it takes to optimize the program."""


@pytree
class AutoModel(Model):
    """A weighted mean of the probabilities of several models, which may be such means.

    Attributes:
        members: The models.
        inputs: The form of the rows that each takes.
        sharpness: What multiplies each one's logits, `[members]`.
        weights: `[members]`, summing to 1.
        offsets: What is added to each one's logits after that, `[members, K]`.
        columns: Those of `x` that are the raw rows, or `None` for all.
        scaling: What makes the scaled rows of those, if they need scaling.
        projection: What makes the reduced rows of those, if a member takes them.
        hint: A model whose logits are added to those of the mean, or `None`.
        slope: What multiplies the result, or `None`.
        centers: Where the classes lie, in each group of columns.
    """

    stored_as = "auto"

    members: stored.Some[Model]
    inputs: tuple[Input, ...] = static()
    sharpness: jax.Array = stored.reals("members")
    weights: jax.Array = stored.reals("members")
    offsets: jax.Array | None = stored.reals("members K", default=None)
    columns: jax.Array | None = stored.integers(
        "kept", below="d", ascending=True, default=None
    )
    scaling: Form | None = None
    projection: Projection | None = None
    hint: Model | None = None
    slope: jax.Array | None = stored.reals(default=None)
    centers: tuple[ClassCenters, ...] = ()

    may_pad = True

    def requirements(self, x: Matrix) -> Iterable[Requirement]:
        # Scaling keeps the signs of sparse values, which is all that members check.
        raw = self._raw(x)
        rows: dict[Input, Matrix] = {"raw": raw, "scaled": raw}
        for member, form in zip(self.members, self.inputs, strict=True):
            if form != "reduced":
                yield from member.requirements(_for(member, form, rows))

    def logits(self, x: Matrix) -> jax.Array:
        raw = self._raw(x)
        scaled = raw if self.scaling is None else self.scaling(raw)
        rows: dict[Input, Matrix] = {"raw": raw, "scaled": scaled}
        if self.projection is not None:
            rows["reduced"] = self.projection(scaled)
        pairs = zip(self.members, self.inputs, strict=True)
        each = jnp.stack(
            [member.logits(_for(member, form, rows)) for member, form in pairs]
        )
        each *= self.sharpness[:, None, None]
        if self.offsets is not None:
            each += self.offsets[:, None]
        logits = safe_log(jnp.tensordot(self.weights, jax.nn.softmax(each), 1))
        if self.hint is not None:
            logits += self.hint.logits(x)
        return logits if self.slope is None else self.slope * logits

    def novelty(self, x: object) -> jax.Array:
        """How unlike every class each row is, `[n]`: for rows that belong to none.

        It is the distance to the nearest class's center, in standard deviations above
        that of the training rows. It ranks rows, and is no probability.
        """
        self._check_single()
        if not self.centers:
            raise ValueError(
                "This model was saved without the centers of its classes. Fit it again."
            )
        return novelty(self.centers, self.input_form, self._read(x))

    def check_stored(self) -> None:
        stored.require(
            len(self.inputs) == len(self.members), "inputs needs one for each member."
        )
        width = sum(self.schema.columns)
        for part in self.centers:
            if part.columns is None:
                fits = part.centers.shape[:-1] == (width,)
            else:
                fits = bool((np.diff(np.r_[-1, part.columns, width]) > 0).all())
            stored.require(fits, "centers are of other columns.")

    def _raw(self, x: Matrix) -> Matrix:
        x = x if self.columns is None else narrowing.narrow(x, self.columns)
        return matrix.to_dense(x) if isinstance(self.scaling, Standardize) else x


def _for(member: Model, form: Input, rows: dict[Input, Matrix]) -> Features:
    if form == "views":
        return narrowing.split_columns(rows["scaled"], member.schema.columns)
    return rows[form]


def predict_in_batches(model: Model, x: HostMatrix) -> np.ndarray:
    """The probabilities of the rows of a host matrix, in bounded memory."""
    # A short last batch would need a program of its own.
    starts = range(0, max(x.shape[0] - _ROWS_PER_BATCH // 2, 1), _ROWS_PER_BATCH)
    spans = itertools.pairwise([*starts, x.shape[0]])
    with effort.brief(x.shape[0] <= FEW_ROWS):
        return np.vstack([model.predict_proba(x[start:stop]) for start, stop in spans])


class Trial(NamedTuple):
    """One learner that `Auto` tried. The scores are `None` if the labels cannot tell.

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
    """What `Auto` found. Print it for a short report, or its `details` for all of it.

    Attributes:
        setting: The data, and how its features were treated, in words.
        trials: One for each learner.
        proportions: Pairs of a class and its estimated share of the unlabeled rows.
        helped: Whether the model beat each supervised learner on the held-out labels,
            by a standard error. `None` if there was nothing to tell by.
        verdict: The same in words.
        accuracy: The accuracy to expect on the unlabeled rows, and the low and high
            ends of its 90% interval; `None` if the labels cannot tell.
        outlook: The same in words, or why there is none.
        advice: What to do next.
        sources: Pairs of the name of a source of votes, and what was found of it.
        classes: Pairs of a class, and its recall, precision and most telling words.
    """

    setting: str
    trials: tuple[Trial, ...]
    proportions: tuple[tuple[Label, float], ...]
    helped: bool | None
    verdict: str
    accuracy: tuple[float, float, float] | None = None
    outlook: str = ""
    advice: str = ""
    sources: tuple[tuple[str, Voter], ...] = ()
    classes: tuple[tuple[Label, ClassFindings], ...] = ()

    def __repr__(self) -> str:
        more = "For each learner that was tried, print fit.explanation.details."
        parts = (
            _paragraphs(self.outlook, self.verdict),
            *self.class_lines(_LISTED_CLASSES),
            *voter_lines(dict(self.sources)),
            _paragraphs(self.advice, more),
        )
        return "\n".join(parts)

    def class_lines(self, most: int, **more: Mapping[Label, str]) -> list[str]:
        """A table of the classes of the lowest recall, with their words."""
        found = dict(self.classes)
        words = {
            c: textwrap.shorten(" ".join(own.words), 24, placeholder="")
            for c, own in found.items()
        }
        more |= {"told by": words} if any(words.values()) else {}
        is_tested = any(own.num_rows for own in found.values())
        return class_lines(found, most, **more) if is_tested or more else []

    @property
    def details(self) -> str:
        """The data, each learner's scores and weight, and the class shares."""
        width = max(len(trial.name) for trial in self.trials) if self.trials else 0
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
        closing = _paragraphs(f"Estimated proportions: {shares}.")
        return "\n".join([_paragraphs(self.setting), "", *table, "", closing])


def _paragraphs(*texts: str) -> str:
    return "\n".join(textwrap.fill(t, 88, break_on_hyphens=False) for t in texts if t)


@pytree
class AutoFit(Fit[AutoModel | MultilabelModel]):
    """A `Fit` that explains itself: print it, or read its `explanation`.

    Attributes:
        out_of_fold: For each labeled row, the probabilities of fits that did not see
            its label, `[n, K]`. They are 0 for other rows, and for a class's only one.
        labeled: The rows that had a label and a positive weight, `[n]`.
    """

    explanation: Explanation = static()
    out_of_fold: jax.Array
    labeled: jax.Array

    @property
    def by_class(self) -> dict[Label, ClassFindings]:
        """Each class's `recall` and `precision` on held-out labels, and its `words`."""
        return dict(self.explanation.classes)

    @property
    def sources(self) -> dict[str, Voter]:
        """Each source of votes by name, with its `coverage` and `accuracy`."""
        return dict(self.explanation.sources)

    def __repr__(self) -> str:
        return repr(self.explanation)
