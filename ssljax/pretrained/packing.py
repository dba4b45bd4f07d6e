"""Pieces of any lengths, in batches of one shape."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ssljax._runtime import backends
from ssljax.pretrained.tokens import Piece
from ssljax.pretrained.transformer import Packed

_NARROWEST = 64


class Batch(NamedTuple):
    """What one call of the transformer takes, and where its vectors belong.

    Attributes:
        choice: The position among the widths of that of its rows.
        owners: Of each group.
        sizes: How many tokens each group has.
    """

    packed: Packed
    choice: np.int32
    owners: np.ndarray
    sizes: np.ndarray


def row_widths(window: int) -> tuple[int, ...]:
    """Doubling, up to one that holds the window.

    Examples:
        >>> row_widths(200)
        (64, 128, 256)
    """
    doublings = ((window - 1) // _NARROWEST).bit_length()
    return tuple(_NARROWEST << power for power in range(doublings + 1))


def batch_size(at_least: int) -> int:
    """In tokens. A CPU gains nothing from more, and a call on one text would wait."""
    return max(8192 if backends.is_wide() else 512, at_least)


def batches(
    pieces: Sequence[Piece], widths: tuple[int, ...], size: int
) -> Iterator[Batch]:
    """Of `size` tokens. Each row takes the longest piece that fits, until none does."""
    waiting = sorted(pieces, key=_length)
    while waiting:
        choice = bisect.bisect_left(widths, _length(waiting[-1]))
        ids, position, text, owner = np.zeros((4, size), np.int32)
        text[:] = owner[:] = -1
        for start, stop in itertools.pairwise(range(0, size + 1, widths[choice])):
            while fitting := bisect.bisect_right(waiting, stop - start, key=_length):
                piece = waiting.pop(fitting - 1)
                place = slice(start, start + _length(piece))
                ids[place], owner[place], text[place] = *piece, start
                position[place], start = range(_length(piece)), place.stop
        is_first = (owner >= 0) & ((position == 0) | (owner != np.roll(owner, 1)))
        group = np.where(owner >= 0, is_first.cumsum(dtype=np.int32) - 1, -1)
        sizes = np.bincount(group[group >= 0])
        yield Batch(
            Packed(ids, position, text, group), np.int32(choice), owner[is_first], sizes
        )


def _length(piece: Piece) -> int:
    return len(piece.ids)
