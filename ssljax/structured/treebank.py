"""Sentences with their tags, heads and weights."""

import dataclasses
from collections.abc import Iterable
from typing import Literal, Self, TypeAlias

import numpy as np

from ssljax._base import checks
from ssljax._base.pytree import Record
from ssljax._base.types import ArrayLike, FilePath
from ssljax.structured import conll, sentences
from ssljax.structured.conll import Origin
from ssljax.structured.sentences import Labels, LabelsLike, Tokens, TokensLike

Layer: TypeAlias = Literal["tags", "heads"]
"""The field of a `Treebank` that a model predicts."""

_TAG_COLUMNS = "upos", "xpos"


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
        """Read CoNLL-U or CoNLL-U Plus, in which `_` is an unknown tag or head.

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
        found = list(conll.read(path, column))
        if not found:
            raise ValueError(f"Cannot read {path}: it holds no sentence.")
        tokens, tags, heads, origins = zip(*found, strict=True)
        return cls(tokens, tags=tags, heads=heads, weight=weight, origins=origins)

    def to_conllu(self, path: FilePath) -> None:
        """Write a CoNLL-U file, all at once or not at all. It holds no weights.

        A sentence from a file keeps its other lines and columns, unless its words have
        become another sentence's. Where heads have changed, so does what rests on them:
        the root's DEPREL is `root`, a word that has moved has none, and the sentence's
        DEPS are blank. The file is compressed if its name ends in `.gz`, `.bz2` or
        `.xz`.
        """
        columns = self.tokens, self.tags, self.heads, self.origins
        conll.write(path, list(map(conll.Sentence, *columns)))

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
