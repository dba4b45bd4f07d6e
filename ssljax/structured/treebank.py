"""Sentences with their tags, heads and weights, and their files in CoNLL-U."""

import dataclasses
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypeAlias

import conllu
import numpy as np
from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS

from ssljax._base import checks, streams
from ssljax._base.files import write_atomically
from ssljax._base.pytree import Record
from ssljax._base.types import ArrayLike, FilePath
from ssljax.structured import sentences
from ssljax.structured.sentences import Labels, LabelsLike, Tokens, TokensLike

Layer: TypeAlias = Literal["tags", "heads"]
"""The field of a `Treebank` that a model predicts."""

_TAG_COLUMNS = "upos", "xpos"
_BLANK = "_"
# What is not parsed is written back as it was.
_VERBATIM = "xpos", "feats", "deps", "misc"


class Origin(NamedTuple):
    """A sentence's lines in its file, and the column that its tags came from."""

    text: str
    column: str


class _Sentence(NamedTuple):
    tokens: tuple[str, ...]
    tags: tuple[str | None, ...] | None
    heads: tuple[int | None, ...] | None
    origin: Origin | None


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class Treebank(Record):
    """Sentences, any of which may lack tags or heads. It is immutable, and on the host.

    `source + target` joins two, `len` counts the sentences, and `replace` checks its
    changes: `bank.replace(tags=None)` hides every tag.

    Attributes:
        tokens: The words of each sentence.
        tags: For each sentence a string a word, or `None`. A word's may be `None` too.
        heads: Likewise each word's head, counted from 1; 0 is the root. Arcs may
            cross, and several words may hang from the root.
        weight: How much each sentence counts, `[n]`. With 0 it is not learned from.
        origins: What a CoNLL-U file said of each sentence, for `to_conllu`.

    Examples:
        >>> tokens = [["Dogs", "bark"], ["lol", "ok"]]
        >>> Treebank.from_lists(tokens, tags=[["NOUN", "VERB"], None])
        Treebank(2 sentences, 4 words; 1 with tags, 0 with heads)
    """

    tokens: Tokens
    _: dataclasses.KW_ONLY
    tags: Labels[str]
    heads: Labels[int]
    weight: np.ndarray
    origins: tuple[Origin | None, ...]

    def __init__(
        self,
        tokens: TokensLike,
        *,
        tags: LabelsLike[str] = None,
        heads: LabelsLike[int] = None,
        weight: ArrayLike | None = None,
        origins: Iterable[Origin | None] | None = None,
    ) -> None:
        tokens = sentences.as_tokens(tokens)
        if () in tokens:
            name = sentences.name_sentence(tokens, tokens.index(()))
            raise ValueError(f"{name} has no words. Leave it out.")
        origins = (None,) * len(tokens) if origins is None else tuple(origins)
        if len(origins) != len(tokens):
            raise ValueError("origins is of other sentences. Pass origins=None.")
        vars(self).update(
            tokens=tokens,
            tags=sentences.as_tags(tags, tokens),
            heads=sentences.as_heads(heads, tokens),
            weight=_as_weight(weight, len(tokens)),
            origins=origins,
        )

    @classmethod
    def from_lists(
        cls,
        tokens: TokensLike,
        *,
        tags: LabelsLike[str] = None,
        heads: LabelsLike[int] = None,
        weight: ArrayLike | None = None,
    ) -> Self:
        """Check and copy a list for each sentence; `None` leaves one unlabeled.

        Arrays and the columns of frames will do, and their missing values are `None`.

        Raises:
            ValueError: If lengths differ, a head is out of range, or heads form a
                cycle. The message names the sentence.
        """
        return cls(tokens, tags=tags, heads=heads, weight=weight)

    @classmethod
    def from_conllu(
        cls, path: FilePath, *, column: str = "upos", weight: ArrayLike | None = None
    ) -> Self:
        """Read a CoNLL-U file, in which `_` is an unknown tag or head.

        The tokens are the syntactic words. Comments, multi-word tokens, empty nodes
        and the other columns are kept for `to_conllu`.

        Args:
            path: A UTF-8 file; compressed if its name ends in `.gz`, `.bz2` or `.xz`.
            column: Where the tags are: `"upos"` or `"xpos"`.
            weight: One for each sentence.

        Raises:
            ValueError: If the file is malformed. The message names the sentence.
        """
        if column not in _TAG_COLUMNS:
            raise ValueError(f'column must be "upos" or "xpos", got {column!r}.')
        found = list(_read(path, column))
        if not found:
            raise ValueError(f"Cannot read {path}: it holds no sentence.")
        tokens, tags, heads, origins = zip(*found, strict=True)
        return cls(tokens, tags=tags, heads=heads, weight=weight, origins=origins)

    def to_conllu(self, path: FilePath) -> None:
        """Write a CoNLL-U file, all at once or not at all. It holds no weights.

        A sentence from a file keeps its other lines and columns, unless its words have
        changed. A word whose head has changed loses its relation, DEPREL. The file is
        compressed if its name ends in `.gz`, `.bz2` or `.xz`.
        """
        columns = self.tokens, self.tags, self.heads, self.origins
        _write(path, map(_Sentence, *columns))

    def take(self, rows: ArrayLike | slice) -> Self:
        """The sentences chosen by numbers from 0, a boolean mask or a slice."""
        chosen = checks.row_numbers("rows", rows, len(self)).tolist()
        return self._unchecked(
            {name: [each[i] for i in chosen] for name, each in vars(self).items()}
        )

    def __add__(self, other: "Treebank") -> Self:
        if not isinstance(other, Treebank):
            return NotImplemented
        return self._unchecked(
            {name: [*each, *vars(other)[name]] for name, each in vars(self).items()}
        )

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        tags, heads = (is_labeled(self, "tags").sum(), is_labeled(self, "heads").sum())
        return (
            f"Treebank({len(self):,} sentences, {sum(map(len, self.tokens)):,} words; "
            f"{tags:,} with tags, {heads:,} with heads)"
        )

    def _unchecked(self, columns: dict[str, list[object]]) -> Self:
        bank = object.__new__(type(self))
        vars(bank).update({name: tuple(each) for name, each in columns.items()})
        vars(bank)["weight"] = _as_weight(columns["weight"], len(bank))
        return bank


def is_labeled(bank: Treebank, layer: Layer) -> np.ndarray:
    """Which sentences have a tag, or a head, on some word, `[n]`."""
    return np.array([labels is not None for labels in getattr(bank, layer)], bool)


def labeled_rows(bank: Treebank, layer: Layer) -> np.ndarray:
    """The numbers of the labeled sentences of positive weight."""
    return np.flatnonzero(is_labeled(bank, layer) & (bank.weight > 0))


def unlabeled_rows(bank: Treebank, layer: Layer) -> np.ndarray:
    """The numbers of the other sentences of positive weight."""
    return np.flatnonzero(~is_labeled(bank, layer) & (bank.weight > 0))


def check_bank(bank: object) -> None:
    """Refuse anything but a `Treebank`."""
    if not isinstance(bank, Treebank):
        raise TypeError(
            f"bank must be a Treebank, got {type(bank).__name__}. Build one with "
            "ssljax.structured.Treebank.from_lists or from_conllu."
        )


def _as_weight(weight: object, count: int) -> np.ndarray:
    weight = np.ones(count) if weight is None else weight
    weight = np.asarray(checks.floats("weight", weight))
    if weight.shape != (count,):
        raise ValueError(
            f"weight has shape {weight.shape}, but there are {count} sentences. Pass "
            "one weight for each."
        )
    remedy = "Give a sentence weight 0 to leave it out."
    checks.enforce(
        [checks.finite("weight", weight), checks.nonnegative("weight", weight, remedy)]
    )
    weight.flags.writeable = False
    return weight


def _read(path: FilePath, column: str) -> Iterator[_Sentence]:
    """The sentences of a file, with the tags of `column`."""
    for number, text in enumerate(_texts(path), 1):
        try:
            sentence = _sentence(Origin(text, column))
        except (ParseException, ValueError) as error:
            lines = text.split("\n")
            name = next((line for line in lines if "sent_id" in line), lines[0])
            raise ValueError(
                f"Cannot read {path}: in sentence {number} ({name[:80]!r}), {error}"
            ) from error
        yield sentence


def _write(path: FilePath, written: Iterable[_Sentence]) -> None:
    """Write the sentences, with all else that their own files said of them."""
    with (
        write_atomically(path) as raw,
        streams.through_compression(raw, path, "wb") as file,
    ):
        for number, sentence in enumerate(written, 1):
            try:
                file.write(_text(sentence).encode())
            except ValueError as error:
                raise ValueError(
                    f"Cannot write {path}: in sentence {number}, {error}"
                ) from error


def _texts(path: FilePath) -> Iterator[str]:
    """Each sentence's lines, after any comments that stand apart above it."""
    with (
        Path(path).open("rb") as raw,
        streams.through_compression(raw, path, "rb") as stream,
        io.TextIOWrapper(stream, "utf-8") as file,
    ):
        try:
            # Files that were joined have a byte order mark each.
            text = "".join(line.removeprefix("\ufeff") for line in file)
        except UnicodeDecodeError as error:
            raise ValueError(
                f"Cannot read {path}: it is not UTF-8 text. {streams.TEXT_REMEDY}"
            ) from error
        except streams.DECOMPRESSION_ERRORS as error:
            streams.raise_read_error(path, "as CoNLL-U", error)
    comments = ""
    for block in conllu.parse_sentences(io.StringIO(text)):
        if all(map(_is_comment, block.split("\n"))):
            comments += f"{block}\n"
        else:
            yield comments + block
            comments = ""


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _rows(text: str) -> conllu.TokenList:
    # A further field shows a row that is too long.
    fields = *DEFAULT_FIELDS, "excess"
    parsers = dict.fromkeys(_VERBATIM, lambda row, i: row[i])
    rows = conllu.parse_token_and_metadata(text, fields, parsers)
    for row in rows:
        if len(row) != len(DEFAULT_FIELDS) or row["id"] is None:
            raise ValueError(
                f"the line of {row.get('form')!r:.40} is not a number and nine more "
                "columns with tabs between them. Write _ in an empty column."
            )
    return conllu.TokenList(list(rows))


def _words(rows: conllu.TokenList) -> list[conllu.Token]:
    """Without multi-word tokens (3-4) and empty nodes (5.1)."""
    return [row for row in rows if isinstance(row["id"], int)]


def _sentence(origin: Origin) -> _Sentence:
    words = _words(_rows(origin.text))
    if not words:
        raise ValueError("no line is a word. Remove any blank line within a sentence.")
    for number, word in enumerate(words, 1):
        if word["id"] != number:
            raise ValueError(
                f"word {number} has the ID {word['id']}. IDs count from 1, and a blank "
                "line ends each sentence."
            )
    heads = tuple(word["head"] for word in words)
    if fault := sentences.tree_fault(heads):
        raise ValueError(fault)
    cells = (word[origin.column].strip() for word in words)
    tags = tuple(None if cell in (_BLANK, "") else cell for cell in cells)
    return _Sentence(tuple(word["form"] for word in words), tags, heads, origin)


def _text(sentence: _Sentence) -> str:
    tokens, tags, heads, origin = sentence
    for cell in (*tokens, *filter(lambda tag: tag is not None, tags or ())):
        if not cell or {*cell} & {*"\t\n\r"}:
            raise ValueError(
                f"{cell!r:.40} is empty or holds a tab or a line break, which CoNLL-U "
                "does not allow."
            )
    if _BLANK in (tags or ()):
        raise ValueError("the tag '_' would be read as no tag. Rename it.")
    column = _TAG_COLUMNS[0] if origin is None else origin.column
    if origin is None or _sentence(origin).tokens != tokens:
        blank = dict.fromkeys(DEFAULT_FIELDS)
        comments = []
        rows = conllu.TokenList(
            [
                conllu.Token(blank, id=number, form=token)
                for number, token in enumerate(tokens, 1)
            ]
        )
    else:
        # The library would drop a comment that has no "=", or repeats a key.
        lines = origin.text.split("\n")
        comments = [f"{line}\n" for line in lines if _is_comment(line)]
        rows = _rows(origin.text)
    unknown = (None,) * len(tokens)
    for word, tag, head in zip(
        _words(rows), tags or unknown, heads or unknown, strict=True
    ):
        if head != word["head"]:
            word["deprel"] = None
        word[column], word["head"] = tag, head
    return "".join(comments) + rows.serialize()
