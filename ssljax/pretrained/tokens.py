"""From texts or words to tokens, in pieces that fit a model's window."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, cast

from ssljax.pretrained.hub import needing

# No token is this long, so the tokenizer need not read a whole book.
_CHARACTERS_PER_TOKEN = 50
_MOST_TOKENS_IN_A_WORD = 12


class Piece(NamedTuple):
    """What the transformer reads at once.

    Attributes:
        ids: The tokens.
        owners: For each, the number of the text or word that it is pooled into, or -1.
    """

    ids: list[int]
    owners: list[int]


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """A model's own tokenizer, and what is done to a text before it.

    Attributes:
        definition: The contents of its `tokenizer.json`.
        lower_case: Whether texts are put in lower case.
        prompt: What is put before each.
    """

    stored_as = "tokenizer"

    definition: str = dataclasses.field(repr=False)
    lower_case: bool = False
    prompt: str = ""

    def __getstate__(self) -> dict[str, object]:
        return dataclasses.asdict(self)

    @property
    def size(self) -> int:
        """How many tokens it has."""
        return self._engine.get_vocab_size()

    @functools.cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The special tokens before a text, and those after it."""
        (framed,), (bare,) = self._encode(["a"], True), self._encode(["a"], False)
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]

    @functools.cached_property
    def opening(self) -> list[int]:
        """The tokens that each text begins with: the special ones, and the prompt's."""
        # What follows the prompt's last space may merge with the text.
        return self.frame[0] + self._text_ids([self.prompt.rpartition(" ")[0]])[0]

    def bodies(self, texts: Iterable[str], most: int) -> list[list[int]]:
        """Each text's own tokens, cut so that it has at most `most` once framed."""
        room = self._room(most)
        cut = (self.prompt + text[: most * _CHARACTERS_PER_TOKEN] for text in texts)
        skipped = len(self.opening) - len(self.frame[0])
        return [ids[skipped : skipped + room] for ids in self._text_ids(cut)]

    def framed(self, body: list[int]) -> list[int]:
        return self.opening + body + self.frame[1]

    def unpooled(self, includes_prompt: bool) -> int:
        """How many tokens at the start of a piece are left out of its vector."""
        if includes_prompt or not self.prompt:
            return 0
        return len(self.frame[0] + self._text_ids([self.prompt])[0])

    def text_pieces(
        self, texts: Iterable[str], window: int, most: int, includes_prompt: bool
    ) -> list[Piece]:
        """Their owners are the texts."""
        unpooled, pieces = self.unpooled(includes_prompt), []
        for number, body in enumerate(self.bodies(texts, most)):
            for part in self._parts(len(body), window):
                ids = self.framed(body[part])
                pieces.append(
                    Piece(ids, [-1] * unpooled + [number] * (len(ids) - unpooled))
                )
        return pieces

    def words(self, sentences: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """The tokens of each word of each sentence."""
        words = list(dict.fromkeys(itertools.chain.from_iterable(sentences)))
        # Some tokenizers know the start of a word by the space before it.
        found = self._ids(f" {word[:100]}" for word in words)
        ids = {w: i[:_MOST_TOKENS_IN_A_WORD] for w, i in zip(words, found, strict=True)}
        return [[ids[word] for word in sentence] for sentence in sentences]

    def word_pieces(
        self, sentences: Iterable[list[list[int]]], window: int
    ) -> list[Piece]:
        """From what `words` gave. Their owners are the words, counted through."""
        before, after = [-1] * len(self.opening), [-1] * len(self.frame[1])
        numbers, pieces = itertools.count(), []
        for words in sentences:
            body = [token for word in words for token in word]
            owners = [n for word, n in zip(words, numbers, strict=False) for _ in word]
            for part in self._parts(len(body), window):
                pieces.append(
                    Piece(self.framed(body[part]), before + owners[part] + after)
                )
        return pieces

    def _room(self, size: int) -> int:
        if (room := size - len(self.framed([]))) < 1:
            raise ValueError(
                f"The special tokens and the prompt leave no room for a text in {size} "
                "tokens. Allow more, or shorten the prompt."
            )
        return room

    def _parts(self, length: int, window: int) -> list[slice]:
        """The fewest that fit, and equally long, so that none lacks context."""
        count = -(-length // self._room(window)) or 1
        ends = (length * number // count for number in range(count + 1))
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def _text_ids(self, texts: Iterable[str]) -> list[list[int]]:
        """Models are trained on stripped texts, and to some a space is a token."""
        return self._ids(map(str.strip, texts))

    def _ids(self, texts: Iterable[str]) -> list[list[int]]:
        texts = (text.encode(errors="replace").decode() for text in texts)
        return self._encode(
            [*(map(str.lower, texts) if self.lower_case else texts)], False
        )

    def _encode(self, texts: list[str], is_framed: bool) -> list[list[int]]:
        found = self._engine.encode_batch(texts, add_special_tokens=is_framed)
        return [each.ids for each in found]

    @functools.cached_property
    def _engine(self) -> "_Engine":
        with needing("sentences"):
            import tokenizers

        # Through the file's own settings, which both tokenizers 0.x and 1.x read.
        settings = json.loads(self.definition) | {"padding": None, "truncation": None}
        loaded = tokenizers.Tokenizer.from_str(json.dumps(settings))
        return cast(_Engine, getattr(loaded, "compile", lambda: loaded)())


class _Encoding(Protocol):
    ids: list[int]


class _Engine(Protocol):
    def get_vocab_size(self) -> int: ...

    def encode_batch(
        self, texts: list[str], /, *, add_special_tokens: bool
    ) -> list[_Encoding]: ...
