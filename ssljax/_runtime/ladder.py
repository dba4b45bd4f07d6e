"""The short list of sizes to which arrays are padded, so that their shapes repeat."""

import math

# Up to so many entries, so many sizes for each doubling. Padding costs a small array
# nothing that shows; past 2**18 entries it adds at most 9%, and past 2**22, 4.4%.
_DENSITIES = ((2**14, 0.5), (2**15, 1), (2**18, 2), (2**22, 8), (math.inf, 16))


def rung(count: int, entries_each: int, *, at_least: int) -> int:
    """The least size on the ladder that holds `count` items.

    Examples:
        >>> [rung(rows, 64, at_least=4) for rows in (1, 5, 200, 300, 8000, 8200)]
        [4, 16, 256, 512, 8192, 8934]
    """
    if count <= at_least:
        return at_least
    density = next(d for most, d in _DENSITIES if count * entries_each <= most)
    size = math.ceil(2 ** (math.ceil(math.log2(count) * density) / density))
    return max(size, count)
