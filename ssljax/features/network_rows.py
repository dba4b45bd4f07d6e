"""Texts as tokens and images as pixels: the rows of an encoder that is fine-tuned."""

import abc
import dataclasses
from collections.abc import Sequence

import numpy as np

from ssljax._base import stored
from ssljax._base.types import PyTree
from ssljax.core.array_rows import ArrayRows
from ssljax.core.encoders import Asking, Reasons
from ssljax.core.rereading import RawReader
from ssljax.features.cells import read_texts
from ssljax.features.images import read_pictures
from ssljax.features.reasons import reasons
from ssljax.pretrained.pictures import Framing
from ssljax.pretrained.tokens import Tokenizer

_FEWEST_TOKENS = 128
_TEXTS_AT_A_TIME = 4096
_MOST_PIXEL_BYTES = 2**32


@dataclasses.dataclass(frozen=True)
class _OneArray(RawReader, ArrayRows):
    def encode(self, rows: PyTree, name: str = "x") -> PyTree:
        form = getattr(rows, "shape", ())[1:], str(getattr(rows, "dtype", ""))
        if form == (self.shapes[0], self.dtypes[0]):
            return ArrayRows.encode(self, rows, name)
        return self.array(self._originals(rows, name))

    @abc.abstractmethod
    def _originals(self, rows: object, name: str) -> Sequence[object]: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tokens(_OneArray):
    """A text's own tokens, each plus 1, and then zeros."""

    stored_as = "tokens"
    kind = "texts"

    tokenizer: Tokenizer

    @classmethod
    def fit(
        cls, tokenizer: Tokenizer, texts: Sequence[object], most: int
    ) -> tuple["Tokens", np.ndarray]:
        """With room for the longest text, as far as `most` tokens go; and their `x`."""
        bodies, frame = _bodies(tokenizer, texts, most), len(tokenizer.framed([]))
        needed = frame + max(map(len, bodies))
        size = min(max(1 << (needed - 1).bit_length(), _FEWEST_TOKENS), most)
        reader = cls(((),), ((size - frame,),), ("int32",), tokenizer=tokenizer)
        return reader, reader._padded(bodies)

    def array(self, originals: Sequence[object]) -> np.ndarray:
        return self._padded(_bodies(self.tokenizer, originals, self._size))

    def explain(
        self, rows: object, chosen: np.ndarray, top: int, ask: Asking
    ) -> list[Reasons]:
        texts = {"text": [*map(str, self._originals(rows, "rows"))]}
        return reasons(
            texts, {}, chosen, top, lambda _, own: self.array(own["text"]), ask
        )

    def describe(self) -> list[str]:
        return [f"the first {self._size} tokens of each text"]

    def check_stored(self) -> None:
        is_sound = self.dtypes == ("int32",) and [*map(len, self.shapes)] == [1]
        stored.require(is_sound and self.width <= 2**16, "its rows are no tokens.")

    def _padded(self, bodies: Sequence[np.ndarray]) -> np.ndarray:
        x = np.zeros((len(bodies), self.width), np.int32)
        for row, ids in zip(x, bodies, strict=True):
            row[: len(ids)] = ids + 1
        return x

    @property
    def _size(self) -> int:
        return self.width + len(self.tokenizer.framed([]))

    def _originals(self, rows: object, name: str) -> Sequence[object]:
        if len(getattr(rows, "shape", ())) > 1 and not hasattr(rows, "columns"):
            raise TypeError(f"{name} must be texts: a fine-tuned encoder reads those.")
        if not (texts := read_texts(rows, name).texts(name)):
            raise ValueError(f"{name} has no rows. Pass at least one.")
        return texts


def _bodies(
    tokenizer: Tokenizer, texts: Sequence[object], most: int
) -> list[np.ndarray]:
    starts = range(0, len(texts), _TEXTS_AT_A_TIME)
    portions = (map(str, texts[start : start + _TEXTS_AT_A_TIME]) for start in starts)
    return [
        np.array(ids, np.int32)
        for some in portions
        for ids in tokenizer.bodies(some, most)
    ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pixels(_OneArray):
    """A picture as a square in uint8."""

    stored_as = "pixels"
    kind = "images"

    framing: Framing

    @classmethod
    def fit(cls, framing: Framing) -> "Pixels":
        """No margin is cut off, so a square that was read already stays as it is."""
        framing = dataclasses.replace(framing, share=framing.share and 1.0)
        shape = framing.side, framing.side, 3
        return cls(((),), (shape,), ("uint8",), framing=framing)

    def array(self, originals: Sequence[object]) -> np.ndarray:
        if (size := len(originals) * self.width) > _MOST_PIXEL_BYTES:
            raise ValueError(
                f"A fine-tuned encoder holds its pictures in memory, and these would "
                f"take {size / 2**30:.1f} GiB, over the limit of 4. Pass at most "
                f"{_MOST_PIXEL_BYTES // self.width:,} at a time."
            )
        return self.framing(originals)

    def check_stored(self) -> None:
        stored.require(self == self.fit(self.framing), "its rows are no pictures.")

    def _originals(self, rows: object, name: str) -> Sequence[object]:
        return read_pictures(rows, name)
