"""The learner without settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ssljax._base import checks, settings
from ssljax._base.keys import host_random
from ssljax._base.numerics import full_precision
from ssljax._base.pytree import pytree
from ssljax._linalg import matrix, narrowing
from ssljax._runtime import progress
from ssljax._runtime.programs import compiled, is_eager
from ssljax.auto import report
from ssljax.auto.assembly import assemble
from ssljax.auto.model import AutoFit, AutoModel
from ssljax.auto.names import phrases
from ssljax.auto.search import Search
from ssljax.auto.weighing import blend
from ssljax.core import padding
from ssljax.core.fit import Fit, Status
from ssljax.core.fitting import as_working_type, check_data, check_fit
from ssljax.core.learner import Learner
from ssljax.core.staging import flattened, tame_absent_rows
from ssljax.features.selection import Selection
from ssljax.inputs.data import Data
from ssljax.supervised.seed_rules import SeededData

MOST_ROWS = 100_000
_MOST_ROWS_TIMES_CLASSES = 2_000_000
_ROWS_PER_BATCH = 8192
_QUIET_SECONDS, _MANY_ROWS = 10, 20_000
_PLANS_ON_HOST = (
    "Auto plans on the host, so it cannot run under jit, vmap or sweep, nor inside "
    "another learner. Call Auto().fit(data) directly; its model can be compiled."
)


@pytree
class Auto(Learner):
    """Try unlike learners, with and without the unlabeled rows, and average the best.

    The weights come from cross-validation on the given labels, so with few labels the
    result is close to a plain average. Print the fit to see what to expect.

    It scales the features itself: pass texts, a table, counts or embeddings as they
    are. With a sentence encoder, class names count as evidence, and can stand in for
    labels. `fit.targets` makes full use of `data.graph`, but the model labels new rows
    by their features. Without a graph, past 100,000 rows, or fewer if classes are
    many, it fits on the labeled rows and a random sample of the others.

    Attributes:
        use_unlabeled: `False` keeps to the supervised learners: `compare`'s baseline.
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

    def fit(self, data: Data, *, key: jax.Array | None = None) -> AutoFit:
        """As `Learner.fit`, for concrete data only."""
        if not is_eager():
            raise TypeError(_PLANS_ON_HOST)
        check_data(data)
        data = tame_absent_rows(as_working_type(flattened(data)))
        self._check(data)
        data, form, view_widths = _joined(data)
        sample_key, *keys = _three_keys(checks.random_key(key))
        # Supervised fits keep the absent rows, and so one shape for any labels.
        rows = np.arange(data.num_rows)
        if self.use_unlabeled:
            rows = _rows_to_fit(data, sample_key)
        sample = _normalized(data if len(rows) == data.num_rows else data.take(rows))
        may_search = self.use_unlabeled and len(rows) <= 1.5 * MOST_ROWS
        # A delayed bar first shows at a fit, which can be a long wait.
        delay = _QUIET_SECONDS if len(rows) < _MANY_ROWS else 0
        bar = progress.bar(self.progress, "Auto", "fit", delay=delay)
        with bar, full_precision():
            options = {"use_unlabeled": self.use_unlabeled, "may_search": may_search}
            search = Search(sample, view_widths, keys, bar, **options)
            mixture = blend(search)
            model = assemble(search, mixture)

        targets = np.array(data.targets)
        predicted, out_of_fold = np.zeros((2, *targets.shape), targets.dtype)
        predicted[rows], out_of_fold[rows[search.judge.held]] = (
            mixture.proba,
            mixture.held_out,
        )
        rest = np.setdiff1d(np.arange(data.num_rows), rows)
        if len(rest):
            predicted[rest] = predict_in_batches(model, matrix.to_host(data.x)[rest])
        labeled = targets.any(1) & (np.asarray(data.weight) > 0)
        out_of_fold[~labeled] = 0  # Where class names stood in for labels.
        targets = np.where(targets.any(1, keepdims=True), targets, predicted)
        status, steps = jax.device_put((np.int32(Status.CONVERGED), np.int32(0)))
        return AutoFit(
            model.replace(input_encoder=data.encoder, input_form=form),
            jax.device_put(targets),
            status,
            steps,
            {},
            explanation=report.explain(
                search, mixture, is_seeded=isinstance(data, SeededData)
            ),
            out_of_fold=jax.device_put(out_of_fold),
            labeled=jax.device_put(labeled),
        )

    def _check(self, data: Data) -> None:
        """As for any fit, but class names may stand in for labels."""
        rows = dataclasses.replace(data, encoder=None)
        if data.layout is None and sum(map(bool, phrases(data))) > 1:
            rows = rows.replace(
                targets=np.full(data.targets.shape, 1 / len(data.classes))
            )
        check_fit(self, rows if data.layout else padding.pad(rows))

    def baseline(self) -> Learner:
        return self.replace(use_unlabeled=False)

    def train(self, data: Data, key: jax.Array) -> Fit[Any]:
        raise TypeError(_PLANS_ON_HOST)

    @property
    def exempt_checks(self) -> Mapping[str, str]:
        return dict.fromkeys(["jit", "vmap", "bad_lane"], "It plans on the host.")


def predict_in_batches(model: AutoModel, x: Any) -> np.ndarray:
    """The probabilities of the rows of a host matrix, in bounded memory."""
    starts = range(0, x.shape[0], _ROWS_PER_BATCH)
    return np.vstack(
        [model.predict_proba(x[at : at + _ROWS_PER_BATCH]) for at in starts]
    )


def _joined(data: Data) -> tuple[Data, Selection | None, tuple[int, ...]]:
    """One matrix without its unused columns; what picks those; any views' widths."""
    x, ends, form = matrix.side_by_side(data.x), np.cumsum(data.schema.columns), None
    if not data.blocks and (columns := narrowing.columns_in_use(x)) is not None:
        form = Selection(jax.device_put(columns), x.shape[1])
        x, ends = form(x), np.searchsorted(columns, ends)
    widths = np.diff(ends, prepend=0)
    has_views = len(widths) > 1 and widths.all()
    return (
        dataclasses.replace(data, x=x),
        form,
        tuple(widths.tolist()) * bool(has_views),
    )


def _rows_to_fit(data: Data, key: jax.Array) -> np.ndarray:
    present = np.asarray(data.weight) > 0
    most = min(MOST_ROWS, _MOST_ROWS_TIMES_CLASSES // len(data.classes))
    if data.graph is None and present.sum() > most:
        labeled = present & np.asarray(data.targets).any(1)
        others = host_random(key).permutation(np.flatnonzero(present & ~labeled))
        present[others[max(most - labeled.sum(), most // 2) :]] = False
    return np.flatnonzero(present)


def _normalized(data: Data) -> Data:
    """At a mean weight of 1, and without the labels of absent rows."""
    weight = np.asarray(data.weight)
    targets = np.asarray(data.targets) * (weight[:, None] > 0)
    weight = weight / weight[weight > 0].mean()
    return dataclasses.replace(data, targets=targets, weight=weight)


@compiled
def _three_keys(key: jax.Array) -> tuple[jax.Array, ...]:
    return tuple(jax.random.split(key, 3))
