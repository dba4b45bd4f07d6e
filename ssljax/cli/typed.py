"""Looking through an old table for what a person typed into it."""

import collections
import functools
import hashlib
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence

from ssljax.cli import cells, files, headers, labels
from ssljax.cli.arguments import Options
from ssljax.cli.cells import Row
from ssljax.cli.source import Source
from ssljax.features.spelling import category

_ANSWERS = (
    "predicted",
    "accepted",
    "possible",
    "flagged",
    "unfamiliar",
    "_final",
    "doubt",
    "why",
)
# The parts of a workbook that hold more than the cells of one sheet.
_BEYOND_CELLS = re.compile(
    r"xl/(worksheets/(?!sheet1\.xml)[^/]+\.xml|.*(omment|drawing))"
)


class Answers:
    """A digest of the columns in which a correction would look like a prediction."""

    def __init__(self, names: Iterable[str]) -> None:
        self._places = [at for at, name in enumerate(names) if name.endswith(_ANSWERS)]
        self._hashes = [hashlib.sha256() for _ in self._places]

    def add(self, columns: Sequence[Sequence[object]]) -> None:
        """The next cells of all the columns, in the order of their names."""
        for at, digest in zip(self._places, self._hashes, strict=True):
            for text in map(cells.as_text, columns[at]):
                if text:
                    digest.update(f"{_spelled(text)}\0".encode(errors="replace"))

    def __str__(self) -> str:
        return "".join(digest.hexdigest()[:16] for digest in self._hashes)


class TypedError(Exception):
    """What an old file holds, or may hold, in words that follow its name."""


def answers_in(options: Options) -> str:
    """The digest of the answers in OUT, all of whose other cells the input must have.

    Raises:
        TypedError: If it holds anything else.
    """
    label = [options.label] if options.label else []
    try:
        old = files.open_source(options.out, label, Options("", options.out))
        _check_only_cells(old)
    except ValueError as error:  # A spreadsheet may have saved it in another encoding.
        raise TypedError("may hold labels") from error
    shared = [name for name in old.names if not _is_added(name, old)]
    new = files.open_source(options.population or options.file, shared, options)
    try:
        return _compare(old, new, options.label)
    except ValueError as error:
        raise TypedError("may hold labels") from error


def has_labels(options: Options) -> bool:
    """Whether the input has any."""
    source = files.open_source(options.file, [options.label], options)
    given = labels.read(labels.column_of(source, source.batches()), options)
    return any(label is not None for label in given)


def _check_only_cells(old: Source) -> None:
    if old.title_rows:
        raise TypedError("holds text above its header")
    if zipfile.is_zipfile(old.path):
        with zipfile.ZipFile(old.path) as book:
            if any(map(_BEYOND_CELLS.match, book.namelist())):
                raise TypedError("holds other sheets, comments or drawings")


def _compare(old: Source, new: Source, label: str) -> str:
    is_label = [cells.folded(name) == cells.folded(label) for name in old.names]
    shared = [at for at, name in enumerate(old.names) if new.has(name)]
    own = [at for at in range(len(old.names)) if at not in shared]
    if not shared:
        raise TypedError("holds other data")
    shared.sort(key=is_label.__getitem__)
    num_keys = sum(not is_label[at] for at in shared)

    def rows(columns: list[list[object]]) -> Iterator[tuple[int, str]]:
        """Each row's label, after a key for its other cells."""
        for row in zip(*columns, strict=True):
            texts = [_spelled(cells.as_text(cell)) for cell in row]
            yield hash((*texts[:num_keys],)), "".join(texts[num_keys:])

    answers = Answers(old.names[at] for at in own)
    lost = collections.Counter[tuple[int, str]]()
    for batch in old.batches():
        lost.update(rows(_columns(batch, shared)))
        columns = _columns(batch, own)
        answers.add(columns)
        for at, column in zip(own, columns, strict=True):
            name = old.names[at]
            if not _is_as_added(name, old, column):
                what = "labels" if is_label[at] else f"entries in {name!r:.50}"
                raise TypedError(f"holds {what}")
    places = [new.position(old.names[at]) for at in shared]
    for batch in new.batches():
        for key, text in rows(_columns(batch, places)):
            lost.subtract({(key, text), (key, "")} & lost.keys())
    if lost := +lost:
        what = "labels" if any(text for _, text in lost) else "new or changed rows"
        raise TypedError(f"holds {what}")
    return str(answers)


def _columns(rows: list[Row], places: list[int]) -> list[list[object]]:
    """Rows that are no data count too: somebody may have typed a note or a total."""
    rows = [row for row in rows if not cells.is_empty(row)]
    return [[cells.bare(row[at]) for row in rows] for at in places]


def _is_added(name: str, old: Source) -> bool:
    """Whether a command may have made the column."""
    if name.endswith("confidence"):
        return old.has(name.removesuffix("confidence") + "predicted")
    return headers.is_added(name)


def _is_as_added(name: str, old: Source, column: Sequence[object]) -> bool:
    """Whether a command could have written its cells. `Answers` checks the rest."""
    texts = [*filter(None, map(cells.as_text, column))]
    if not _is_added(name, old):
        return not texts
    if name.endswith(_ANSWERS):
        return True
    are_numbers = all(re.fullmatch(r"[\d.,]+", text) for text in texts)
    is_chance = name.endswith("confidence") or "p_" in name
    return are_numbers and (is_chance or len({*texts}) == len(texts))


@functools.lru_cache(2**12)
def _spelled(text: str) -> str:
    """Saving a file again turns 1.0 into 1, and true into TRUE."""
    return category(text)
