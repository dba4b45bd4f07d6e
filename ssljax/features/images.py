"""Image vectors from a pretrained model: of a table's column, or of images alone."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import jax
import numpy as np

from ssljax._base import checks, stored
from ssljax._base.types import FilePath
from ssljax._base.values import as_list
from ssljax._linalg.matrix import unit_length
from ssljax._runtime import progress
from ssljax.core.encoders import Block, Encoder, Form, FormKind, RowsToForm
from ssljax.features import cells, forms
from ssljax.features.cells import Table
from ssljax.features.columns import Columns, Part, Reader
from ssljax.pretrained import recorded
from ssljax.pretrained.hub import canonical_name
from ssljax.pretrained.images import ImageModel
from ssljax.pretrained.pictures import Framing, check_headers

ImageSource: TypeAlias = bool | FilePath
"""What `encoder=` takes."""

_DEFAULT_MODEL = "facebook/dinov2-small"
_AT_A_TIME = 56


def read_pictures(images: object, name: str) -> Sequence[object]:
    """An array `[n, height, width, ...]`, or a column of paths or of pictures."""
    pictures: Sequence[object]
    if isinstance(images, np.ndarray | jax.Array) and images.ndim > 2:
        if images.ndim == 3 and images.shape[2] in (1, 3, 4):
            raise ValueError(
                f"{name} looks like one image, of shape {images.shape}. Put it in a "
                "list."
            )
        pictures = [*np.asarray(images)]
    elif isinstance(images, list | tuple) and not cells.is_table(images):
        pictures = list(images)
    elif (
        isinstance(images, str | os.PathLike | jax.Array)
        or hasattr(images, "getpixel")
        or (isinstance(images, np.ndarray) and images.ndim != 1)
    ):
        raise TypeError(
            f"{name} must be a list of paths or pictures, or an array of uint8 of "
            f"shape [n, height, width, 3]; got {images!r:.60}."
        )
    else:
        pictures = as_list(cells.read_texts(images, name).raw)
    if not pictures:
        raise ValueError(f"{name} has no rows. Pass at least one.")
    return pictures


@dataclasses.dataclass(frozen=True)
class Pictures(Reader, recorded.Holder[ImageModel, FilePath]):
    """The unit vector of each picture in a column.

    Attributes:
        model: The encoder's name on the hub, or its folder.
        revision: On the hub.
        width: The length of its vectors.
        fingerprint: Projections of its vector of a fixed picture.
    """

    stored_as = "pictures"

    name: str
    model: str
    revision: str
    framing: Framing
    width: stored.Size
    fingerprint: tuple[float, ...]

    @classmethod
    def fit(
        cls, name: str, pictures: Sequence[object], source: ImageSource
    ) -> "Pictures":
        """It reads only their headers."""
        if not (source is True or isinstance(source, str | os.PathLike)):
            raise TypeError(
                "encoder must be True, a name on the Hugging Face Hub or a folder; got "
                f"{source!r:.60}. For a network of your own, use Data.from_arrays."
            )
        check_headers(pictures)
        model = ImageModel.open(
            _DEFAULT_MODEL if source is True else canonical_name(source)
        )
        framing = model.framing
        probe = _probe(model, framing)
        mark = recorded.fingerprint(probe)
        reader = cls(name, model.name, model.revision, framing, probe.shape[1], mark)
        return reader._holding(model)

    def parts(self) -> Iterator[Part]:
        names = tuple(f"{self.name} {number}" for number in range(self.width))
        yield Part("embeddings", f"{self.name} pictures", names, is_of_pictures=True)

    def encode(self, table: Table) -> list[Columns]:
        return [self.vectors(as_list(table[self.name].raw))]

    def vectors(self, pictures: Sequence[object]) -> np.ndarray:
        """`[n, width]`. Only a few pictures are in memory at a time."""
        found = []
        with progress.bar(None, "Images", "image", len(pictures)) as bar:
            for start in range(0, len(pictures), _AT_A_TIME):
                squares = self.framing(pictures[start : start + _AT_A_TIME], start)
                found.append(self.encoder.vectors(squares))
                bar.update(len(squares))
        vectors = np.vstack(found)
        checks.enforce([checks.finite(f"The result of {self.model}", vectors)])
        return unit_length(vectors)

    def describe(self) -> str:
        vectors = f"vectors of {self.width} numbers by {self.model}"
        return f"pictures of {self.framing.side} pixels a side, as {vectors}"

    def check_stored(self) -> None:
        stored.require(self.width <= 2**16, "its vectors are too long.")

    @property
    def _encoder_name(self) -> str:
        return self.model

    def _found(self, given: ImageSource, *, download: bool) -> ImageModel:
        name = self.model
        if not isinstance(given, bool):
            name = recorded.stand_in(canonical_name(given), name)
        revision = self.revision if name == self.model else ""
        model = ImageModel.open(name, revision, download=download)
        mark = recorded.fingerprint(_probe(model, self.framing))
        if not recorded.are_alike(mark, self.fingerprint):
            raise recorded.other_vectors(name, self.model)
        return model


@dataclasses.dataclass(frozen=True)
class ImageEncoder(Encoder):
    """That of `Data.from_images`."""

    stored_as = "image_encoder"

    pictures: Pictures

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(part.block(0) for part in self.pictures.parts())

    def describe(self) -> list[str]:
        return [self.pictures.describe()]

    def form(self, kind: FormKind, data: RowsToForm) -> Form | None:
        return forms.choose_form(kind, data, self.blocks)

    def encode(self, rows: object, name: str = "x") -> object:
        if getattr(rows, "shape", ())[1:] == (self.pictures.width,):
            return rows
        return self.pictures.vectors(read_pictures(rows, name))


def _probe(model: ImageModel, framing: Framing) -> np.ndarray:
    """The vector of a picture that is part of the file format."""
    down, across, color = np.indices((framing.side, framing.side, 3))
    picture = (down * (color + 1) + 2 * across + 80 * color) % 256
    return unit_length(model.vectors(picture[None].astype(np.uint8)))
