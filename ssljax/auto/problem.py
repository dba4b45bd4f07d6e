"""Step 1: from the user's data to the rows, sources and folds that `Auto` works on."""

import dataclasses

import jax
import numpy as np

from ssljax._base import checks
from ssljax._base.keys import host_random
from ssljax._linalg import matrix, narrowing
from ssljax._runtime.programs import compiled
from ssljax.auto.names import Names, find_names, phrases
from ssljax.auto.sources import Source, find_sources
from ssljax.core import padding
from ssljax.core.fitting import as_working_type, check_fit
from ssljax.core.folds import spare_folds
from ssljax.core.learner import Learner
from ssljax.core.rows import Other, Rows, truly_labeled
from ssljax.core.staging import flattened, tame_absent_rows
from ssljax.core.votes import Votes
from ssljax.estimate.sampling import unlabeled_rows
from ssljax.features.copies import Copies, find_copies, tie_groups
from ssljax.features.forms import Selection
from ssljax.inputs.data import Data

MOST_ROWS = 100_000
_MOST_ROWS_TIMES_CLASSES = 2_000_000
_MODEST = 2**23
_MANY_CLASSES, _ENOUGH_HELD = 200, 500
FOLDS = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """What the other steps read. `n` is the number of `rows`.

    Attributes:
        data: All the user's rows, as one matrix.
        selection: What took the unused columns out of it, or `None`.
        rows: The numbers of those that are fitted.
        sources: Their columns, by kind.
        targets: `[n, K]`, with any labels that class names stand in for.
        weight: `[n]`, of mean 1 where it is positive.
        labeled: The rows that the user labeled, `[n]`.
        copies: Which of all the user's rows repeat each other.
        units: A number that labeled rows share if they are one piece of evidence, as
            copies or as a group, `[n]`.
        folds: Each row's fold, or -1 if it is never held out, `[n]`.
        is_target: The rows of a target domain, `[n]`.
        names: The evidence of the class names, on the first source; or `None`.
        votes: Those on the `rows`, if they are to be read.
        use_unlabeled: As in `Auto`.
    """

    data: Data
    selection: Selection | None
    rows: np.ndarray
    sources: list[Source]
    targets: np.ndarray
    weight: np.ndarray
    labeled: np.ndarray
    copies: Copies
    units: np.ndarray
    folds: np.ndarray
    is_target: np.ndarray
    names: Names | None
    votes: Votes | None
    use_unlabeled: bool

    @property
    def width(self) -> int:
        """The number of columns, of all sources."""
        return self.data.x.shape[1]

    @property
    def is_modest(self) -> bool:
        """Whether several of its fits at once take little memory."""
        entries = sum(source.raw.size for source in self.sources)
        scores = (len(self.rows) + self.width) * self.targets.shape[1]
        return entries + scores <= _MODEST

    def with_votes(self, rows: Rows) -> Rows:
        """A source's padded rows, with the votes and any class of their silence."""
        assert self.votes is not None
        other = self.data.other
        return dataclasses.replace(
            rows,
            votes=self.votes.padded(rows.num_rows),
            other=other and Other(self.data.classes.index(other.label)),
        )

    @property
    def has_class(self) -> np.ndarray:
        """The rows that the user labeled, or that a class name stands in for, `[n]`."""
        return self.labeled | self.targets.any(1)

    @property
    def is_shifted(self) -> bool:
        """Whether the rows to be labeled are of another domain than the labels."""
        return bool((self.is_target & ~self.labeled).any())

    @property
    def unlabeled(self) -> np.ndarray:
        """The rows whose class shares matter, `[n]`."""
        wanted = self.is_target if self.is_shifted else True
        return ~self.has_class & wanted & self.use_unlabeled

    @property
    def repeats(self) -> np.ndarray:
        """How many copies there are of each labeled row, with itself; else 1, `[n]`."""
        units = self.copies.units
        return np.bincount(units)[units[self.rows]]

    @property
    def has_graph(self) -> bool:
        """Whether the data has a graph, or is small enough for one to be built."""
        return self.data.graph is not None or len(self.rows) <= 1.5 * MOST_ROWS


def encode(
    learner: Learner, data: Data, key: jax.Array, *, use_unlabeled: bool
) -> Problem:
    """Check the data as any fit of `learner` would, and lay it out."""
    data = tame_absent_rows(as_working_type(flattened(data)))
    if use_unlabeled and data.votes is not None:  # Seed rules are votes like any.
        plain = data.votes.replace(seeds=None)
        data = dataclasses.replace(data.with_labeled(truly_labeled(data)), votes=plain)
    _check(learner, data, use_unlabeled)
    data, selection, view_widths = _joined(data)
    copies, units = _copies_and_units(data)
    folds, sample_key, fit_key = _folds_and_keys(data, units, key)
    # Supervised fits keep the absent rows, and so one shape for any labels.
    rows = _sample(data, sample_key) if use_unlabeled else np.arange(data.num_rows)
    sample = _normalized(data if len(rows) == data.num_rows else data.take(rows))
    sources = find_sources(sample, fit_key, view_widths)

    targets, weight = np.asarray(sample.targets), np.asarray(sample.weight)
    names = None
    if sources[0].kind == "embeddings":
        names = find_names(sample, sources[0].raw)
    votes = sample.votes if use_unlabeled else None
    if names is not None and votes is None and not data.is_multilabel:
        targets = names.seeded(targets, weight > 0)
    if votes is None and not (data.is_multilabel or has_remainder(data, use_unlabeled)):
        checks.enforce(checks.label_requirements("data", targets.sum(0) > 0))
    is_target = np.zeros(len(rows)) if sample.is_target is None else sample.is_target
    return Problem(
        data=data,
        selection=selection,
        rows=rows,
        sources=sources,
        targets=targets,
        weight=weight,
        labeled=np.asarray(sample.labeled) & (weight > 0),
        copies=copies,
        units=units[rows],
        folds=_affordable(folds, data)[rows],
        is_target=np.asarray(is_target, bool),
        names=names,
        votes=votes,
        use_unlabeled=use_unlabeled,
    )


def has_remainder(data: Data, use_unlabeled: bool) -> bool:
    """Whether the share of the class `other` is to be estimated from unlabeled rows."""
    if data.other is None or not use_unlabeled:
        return False
    mass = np.asarray(data.weight) @ np.asarray(data.targets)
    is_labeled = mass[data.classes.index(data.other.label)] > 0
    return not is_labeled or len(unlabeled_rows(data)) > int(
        np.count_nonzero(data.labeled)
    )


def has_many_classes(data: Data) -> bool:
    """Whether they are so many that fits must be fewer and shorter."""
    count = len(data.classes)
    scores = (min(data.num_rows, MOST_ROWS) + data.x.shape[1]) * count
    return count > _MANY_CLASSES and scores > _MODEST and not data.is_multilabel


def _check(learner: Learner, data: Data, use_unlabeled: bool) -> None:
    """Class names may stand in for labels, and unlabeled rows for the other class."""
    rows, is_named = data.bare(), sum(map(bool, phrases(data))) > 1
    may_stand_in = is_named and data.votes is None and data.other is None
    may_stand_in |= data.votes is None and has_remainder(data, use_unlabeled)
    if data.layout is None and may_stand_in and not data.is_multilabel:
        rows = rows.replace(targets=np.full(data.targets.shape, 1 / len(data.classes)))
    check_fit(learner, rows if data.layout else padding.pad(rows))


def _joined(data: Data) -> tuple[Data, Selection | None, tuple[int, ...]]:
    """One matrix without its unused columns; what picks those; any views' widths."""
    x, ends = matrix.side_by_side(data.x), np.cumsum(data.schema.columns)
    selection = None
    if not data.blocks and (columns := narrowing.columns_in_use(x)) is not None:
        selection = Selection(jax.device_put(columns), x.shape[1])
        x, ends = selection(x), np.searchsorted(columns, ends)
    widths = np.diff(ends, prepend=0)
    has_views = len(widths) > 1 and widths.all()
    view_widths = tuple(widths.tolist()) if has_views else ()
    return dataclasses.replace(data, x=x), selection, view_widths


def _copies_and_units(data: Data) -> tuple[Copies, np.ndarray]:
    labels = np.where(data.labeled, np.asarray(data.targets).argmax(1), -1)
    weight = np.asarray(data.weight)
    copies = find_copies(matrix.to_host(data.x), data.blocks, labels, weight)
    if data.groups is None:
        return copies, copies.units
    return copies, tie_groups(copies.units, np.asarray(data.groups), labels, weight)


def _folds_and_keys(
    data: Data, units: np.ndarray, key: jax.Array
) -> tuple[np.ndarray, jax.Array, jax.Array]:
    """Each row's fold, and two fresh keys."""
    targets, weight = np.asarray(data.targets), np.asarray(data.weight)
    if data.is_multilabel:  # All labeled rows are dealt as one class.
        targets = np.asarray(data.labeled, targets.dtype)[:, None]
    # With the first row, as there may be no labeled one.
    some = np.union1d(np.flatnonzero(targets.any(1)), [0])
    given, numbers = checks.on_device(targets[some]), tuple(range(targets.shape[1]))
    # The folds read no features, so anything serves as x.
    rows = padding.pad(Rows(given, given, checks.on_device(weight[some]), numbers))
    firsts = np.arange(rows.num_rows, dtype=np.int32)
    firsts[: len(some)] = np.searchsorted(some, units[some])
    dealt, sample_key, fit_key = _deal(rows, jax.device_put(firsts), key)
    folds = np.full(data.num_rows, -1)
    folds[some] = np.asarray(dealt)[: len(some)]
    return folds, sample_key, fit_key


def _affordable(folds: np.ndarray, data: Data) -> np.ndarray:
    """If fits are costly, only the first folds that hold enough rows to judge by."""
    if not has_many_classes(data) or data.other is not None:
        return folds
    held = np.cumsum(np.bincount(folds[folds >= 0], minlength=FOLDS))
    return np.where(folds <= max(np.searchsorted(held, _ENOUGH_HELD), 1), folds, -1)


@compiled
def _deal(
    data: Rows, units: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    sample_key, fold_key, fit_key = jax.random.split(key, 3)
    return spare_folds(data, fold_key, FOLDS, units), sample_key, fit_key


def _sample(data: Data, key: jax.Array) -> np.ndarray:
    """The rows of positive weight, less some unlabeled ones if they are too many."""
    present = np.asarray(data.weight) > 0
    most = min(MOST_ROWS, _MOST_ROWS_TIMES_CLASSES // len(data.classes))
    if data.graph is None and present.sum() > most:
        labeled = present & np.asarray(data.labeled)
        if data.votes is not None:
            labeled |= present & (matrix.to_host(data.votes.matrix).sum(1) > 0)
        others = host_random(key).permutation(np.flatnonzero(present & ~labeled))
        present[others[max(most - labeled.sum(), most // 2) :]] = False
    return np.flatnonzero(present)


def _normalized(data: Data) -> Data:
    """At a mean weight of 1, and without the labels of absent rows."""
    weight = np.asarray(data.weight)
    return data.replace(
        targets=np.asarray(data.targets) * (weight[:, None] > 0),
        weight=weight / weight[weight > 0].mean(),
    )
