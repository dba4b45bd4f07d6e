"""The picture of class shares and confidences."""

import contextlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ssljax._base.files import write_atomically
from ssljax._base.types import Label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES = 30


def check(path: str) -> None:
    """Refuse, before any work, a plot that could not be made."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{path} must end in .png, .svg or .pdf, to show its format.")
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError("--plot needs matplotlib: pip install matplotlib") from error


def draw(path: str, found: Mapping[Label, float], histogram: np.ndarray) -> None:
    """The shares, the largest first; and the rows in each hundredth of confidence."""
    from matplotlib.figure import Figure

    labels, rows = zip(*[*found.items()][:_MOST_CLASSES], strict=True)
    figure = Figure((10, max(3.5, 1.2 + 0.25 * len(rows))), layout="constrained")
    shares, confidences = figure.add_subplot(121), figure.add_subplot(122)
    shares.barh(range(len(rows)), rows)
    names = [repr(str(label)[:30])[1:-1] for label in labels]
    families, lacking = _fonts_for({*"".join(names)})
    if Path(path).suffix.lower() != ".svg":  # Its viewer has fonts of its own.
        names = [
            name.translate({ord(c): ascii(c)[1:-1] for c in lacking}) for name in names
        ]
    shares.set_yticks(range(len(rows)), names, parse_math=False, family=families)
    shares.invert_yaxis()
    title = "Predicted classes"
    if len(rows) < len(found):
        title += f": the {len(rows)} largest of {len(found)}"
    shares.set(title=title, xlabel="Share of the rows")
    confidences.stairs(
        histogram.reshape(20, 5).sum(1), np.linspace(0, 1, 21), fill=True
    )
    confidences.set(title="Confidence", xlabel="Of the predicted class", ylabel="Rows")
    for axes in shares, confidences:
        axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.6g}%")
    save(path, figure)


def save(path: str, figure: "Figure") -> None:
    """In the format of the suffix."""
    with write_atomically(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=Path(path).suffix[1:].lower())


def _fonts_for(characters: set[str]) -> tuple[list[str], set[str]]:
    """The installed families that show them, and the characters that none has."""
    from matplotlib import font_manager

    families: list[str] = []
    usual = font_manager.findfont(font_manager.FontProperties())
    # The Last Resort font has a box for every character.
    others = [
        f for f in font_manager.fontManager.ttflist if "Last Resort" not in f.name
    ]
    for path in [usual, *(font.fname for font in others)]:
        with contextlib.suppress(OSError, RuntimeError):  # Removed since it was listed.
            font = font_manager.get_font(path)
            lacking = {c for c in characters if not font.get_char_index(ord(c))}
            if lacking != characters or not families:
                families, characters = [*families, font.family_name], lacking
        if not characters:
            break
    return families, characters
