"""From the user's columns of answers to `Votes`."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping

import jax
import numpy as np
import scipy.sparse

from ssljax._base import checks, frames
from ssljax._base.types import Classes, Label, Marks
from ssljax._base.values import as_list, is_blank, is_missing
from ssljax._linalg.matrix import as_matrix
from ssljax.core.votes import Votes
from ssljax.features import cells
from ssljax.inputs import labels
from ssljax.inputs.answers import read_answers

_MOST_CONFUSIONS = 2**26  # Sources times classes squared.
# Sources that share 90% of their votes are then 0.4 alike, and at 70% hardly at all.
_LIKENESS_POWER = 8


@dataclasses.dataclass(frozen=True)
class _Column:
    """One source's different answers, and the rows on which it gave each."""

    name: str
    answers: list[Label]
    rows: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(
        cls, name: str, rows: np.ndarray, values: list[object] | np.ndarray
    ) -> "_Column":
        title = f"votes[{name!r}]"
        answers, codes = labels.factorize(title, values, np.ones(len(values), bool))
        is_given = np.array([*(not is_blank(a) for a in answers), False])[codes]
        return cls(name, answers, rows[is_given], codes[is_given])

    def without(self, marks: Marks, known: Classes) -> "_Column":
        """With the user's marks as abstentions."""
        kept = labels.without_marks(self.answers, marks, {*known})
        is_kept = np.array([answer is not None for answer in kept], bool)[self.codes]
        return _Column(self.name, self.answers, self.rows[is_kept], self.codes[is_kept])

    @property
    def tally(self) -> dict[Label, int]:
        counts = np.bincount(self.codes, minlength=len(self.answers)).tolist()
        return {
            a: count for a, count in zip(self.answers, counts, strict=True) if count
        }


def read_votes(
    given: object,
    num_rows: int,
    known: Classes,
    *,
    unlabeled: Marks,
    is_closed: bool,
    num_labels: int,
) -> tuple[Classes, Votes]:
    """All the classes, and the votes. `read_answers` describes the arguments."""
    columns = [each.without(unlabeled, known) for each in _columns(given, num_rows)]
    if not columns:
        raise ValueError("votes has no source. Give it a column for each.")
    tallies = [column.tally for column in columns]
    meant = read_answers(tallies, known, is_closed=is_closed, num_labels=num_labels)
    if not meant and (answers := [answer for tally in tallies for answer in tally]):
        raise ValueError(
            f"No answer in votes, such as {answers[0]!r:.60}, names a class"
            + (f" of {known!s:.200}." if known else ".")
            + " Write each vote as its class, and leave an abstention empty."
        )
    if not (meant or known):
        raise ValueError("votes is empty on every row, and there is no label either.")
    classes = labels.sort_classes("votes", {*known, *meant.values()})
    if len(columns) * len(classes) ** 2 > _MOST_CONFUSIONS:
        raise ValueError(
            f"votes has {len(columns):,} sources of {len(classes):,} classes. The "
            f"limit is {_MOST_CONFUSIONS:,} for the sources times the classes squared."
        )
    rows, places, unread = [], [], []
    for number, column in enumerate(columns):
        own = labels.positions(map(meant.get, column.answers), column.codes, classes)
        rows.append(column.rows[own >= 0])
        places.append(number * len(classes) + own[own >= 0])
        unread.append(int((own < 0).sum()))
    at = np.concatenate(rows), np.concatenate(places)
    shape = num_rows, len(columns) * len(classes)
    ones = scipy.sparse.csr_array((np.ones(len(at[0])), at), shape)
    names = tuple(column.name for column in columns)
    say = checks.floats("say", _say(ones, len(columns)))
    return classes, Votes(as_matrix(ones), jax.device_put(say), names, tuple(unread))


def _columns(given: object, num_rows: int) -> Iterator[_Column]:
    """One at a time, as a table of many annotators is mostly gaps."""
    if isinstance(given, np.ndarray) and given.ndim == 2:
        given = dict(enumerate(given.T))
    elif len(getattr(given, "shape", ())) == 1 or isinstance(given, list | tuple):
        yield from _from_rows(as_list(given), num_rows)  # type: ignore[arg-type]
        return
    if not cells.is_table(given):
        raise _wrong_type(given)
    names = (
        map(str, given) if isinstance(given, Mapping) else frames.column_names(given)
    )
    for name in names or ():
        values = cells.read_table(given, "votes", [name])[name].raw
        checks.one_per_row(f"votes[{name!r}]", (len(values),), num_rows)
        yield _Column.of(name, np.arange(num_rows), values)


def _from_rows(given: list[object], num_rows: int) -> Iterator[_Column]:
    """Each row is a dict from a source to its answer."""
    pairs = collections.defaultdict(list)
    for number, row in enumerate(given):
        if isinstance(row, Mapping):
            for name, answer in row.items():
                pairs[str(name)].append((number, answer))
        elif isinstance(row, list | tuple | np.ndarray) or not is_missing(row):
            raise _wrong_type(given)
    checks.one_per_row("votes", (len(given),), num_rows)
    for name, own in pairs.items():
        rows, answers = zip(*own, strict=True)
        yield _Column.of(name, np.array(rows), list(answers))


def _wrong_type(given: object) -> TypeError:
    return TypeError(
        "votes must be a frame or a dict with a column for each source, as in "
        f'{{"model": answers}}, or a dict for each row; got {given!r:.60}.'
    )


def _say(ones: scipy.sparse.csr_array, num_sources: int) -> np.ndarray:
    """One over the number of sources that vote alike, by Jaccard's index."""
    votes, width = ones.tocoo(), ones.shape[1] // num_sources
    source, answer = np.divmod(votes.col, width)
    event = np.unique(votes.row.astype(int) * width + answer, return_inverse=True)[1]
    shape = num_sources, len(event)
    sets = scipy.sparse.csr_array((votes.data, (source, event)), shape)
    sizes, shared = sets.sum(1), (sets @ sets.T).tocoo()
    index = shared.data / (sizes[shared.row] + sizes[shared.col] - shared.data)
    # Exact copies are one source first, so that adding any changes nothing at all.
    copies = np.bincount(shared.row, index == 1, num_sources).clip(1)
    likeness = index**_LIKENESS_POWER / copies[shared.col]
    return 1 / (copies * np.bincount(shared.row, likeness, num_sources).clip(1))
