"""From files or arrays to square pictures of one size."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from ssljax._base import stored
from ssljax._base.values import is_blank, is_missing
from ssljax.pretrained.hub import Config, needing

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS = 64_000_000
# Of Pillow's other formats, some run an outside program.
_FORMATS = "JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"


class PictureError(ValueError):
    """A row's picture cannot be read.

    Attributes:
        row: Its position, from 0.
    """

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row

    def after(self, rows: int) -> "PictureError":
        """For a batch that so many rows came before."""
        return PictureError(self.row + rows, self.args[1])

    def __str__(self) -> str:
        return f"Row {self.row + 1:,}, counting from 1, {self.args[1]}"


@dataclasses.dataclass(frozen=True)
class Framing:
    """How a picture of any size becomes a square.

    Attributes:
        side: The square's, in pixels.
        share: What part of the shorter side it takes, from the middle. With `None`, the
            whole picture is squeezed into it.
        resample: The number of Pillow's filter.
    """

    stored_as = "framing"

    side: Annotated[int, stored.within(1, 4096)]
    share: stored.Positive | None
    resample: Annotated[int, stored.within(0, 5)]

    @classmethod
    def of(cls, config: Config) -> "Framing":
        """From a `preprocessor_config.json`."""
        config.expect("do_resize", True)
        if not config.get("image_processor_type", "ViT").startswith("ViT"):
            for name in "do_center_crop", "image_mean", "image_std":
                if name not in config.values:  # Other processors have other defaults.
                    raise config.refusal(name)
        size = _side(config, "size")
        if not config.get("do_center_crop", False):
            return cls(size, None, config.get("resample", 2))
        if "height" in str(config.values["size"]):  # It would squeeze, and then crop.
            raise config.refusal("size")
        side = _side(config, "crop_size")
        return cls(side, min(side / size, 1.0), config.get("resample", 3))

    def __call__(self, pictures: Sequence[object], first_row: int = 0) -> np.ndarray:
        """`[n, side, side, 3]` in uint8."""
        squares = np.empty((len(pictures), self.side, self.side, 3), np.uint8)
        for row, (picture, square) in enumerate(zip(pictures, squares, strict=True)):
            with _opened(picture, first_row + row) as image:
                image = _in_color(image)
                box = self._box(*image.size)
                resized = image.resize((self.side,) * 2, self.resample, box)
                square[:] = np.asarray(resized)
        return squares

    def _box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """What resizing, then cropping whole pixels, would keep."""
        if self.share is None:
            return 0, 0, width, height
        shorter, resized = min(width, height), round(self.side / self.share)
        spans = []
        for size in width, height:
            count = max(resized * size // shorter, self.side)
            start = (count - self.side) // 2
            spans.append((size * start / count, size * (start + self.side) / count))
        return spans[0][0], spans[1][0], spans[0][1], spans[1][1]


def check_headers(pictures: Sequence[object]) -> None:
    """So that a missing or oversized file is refused before any slow work."""
    for row, picture in enumerate(pictures):
        with _opened(picture, row):
            pass


def _side(config: Config, name: str) -> int:
    value = config.values.get(name)
    sides = {*value.values()} - {None} if isinstance(value, dict) else {value}
    if len(sides) != 1 or not isinstance(side := sides.pop(), int):
        raise config.refusal(name)
    return side


@contextlib.contextmanager
def _opened(picture: object, row: int) -> Iterator["Image"]:
    with needing("images"):
        from PIL import Image

    is_file = isinstance(picture, str | os.PathLike)
    if not hasattr(picture, "size") and (is_missing(picture) or is_blank(picture)):
        raise PictureError(row, "has no picture. Give it one, or leave the row out.")
    try:
        with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
            if isinstance(picture, str | os.PathLike):
                if not (path := Path(picture).expanduser()).is_file():
                    raise ValueError("there is no such file")
                image: Image.Image = stack.enter_context(
                    Image.open(path, formats=_FORMATS)
                )
            elif isinstance(picture, Image.Image):
                image = picture
            else:
                image = Image.fromarray(_as_pixels(picture))
            if not 0 < image.width * image.height <= MOST_PIXELS:
                raise ValueError(
                    f"it has {image.width:,} by {image.height:,} pixels, and the limit "
                    f"is {MOST_PIXELS:,} in all"
                )
            yield image
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        cause = str(error).rstrip(".")
        if isinstance(error, Image.UnidentifiedImageError):
            cause = f"it is cut short, or none of {', '.join(_FORMATS)}"
        what = f"the picture {str(picture)!r:.200}" if is_file else "a picture"
        raise PictureError(row, f"has {what} that cannot be read: {cause}.") from error


def _as_pixels(picture: object) -> np.ndarray:
    pixels = np.asarray(picture)
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in [(), (1,), (3,), (4,)]:
        raise ValueError(
            f"it is {pixels.dtype}{list(pixels.shape)}. Pass a path, or uint8 from 0 "
            "to 255 of shape [height, width, 3]"
        )
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _in_color(image: "Image") -> "Image":
    """As a viewer shows it: upright, and on white where it is transparent."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # `convert` would clip it to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no known range. Save it with 8 bits")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
