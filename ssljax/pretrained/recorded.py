"""Finding again the encoder that a saved model names, and knowing it by its vectors."""

import abc
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np

from ssljax._base.messages import Argument, Message

E = TypeVar("E")
Given = TypeVar("Given")

_TOLERANCE = 0.01  # Of unit vectors' products with directions of length √(d/2).


class Holder(abc.ABC, Generic[E, Given]):
    """A frozen record of an encoder. It holds the encoder too, beside its fields."""

    _ARGUMENT: ClassVar[str] = "encoder"  # That of `load`, which says where it is.

    @functools.cached_property
    def encoder(self) -> E:
        """After loading: the recorded one, if this machine has it."""
        try:
            return self._found(True, download=False)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                Message(
                    f"This model needs the encoder {self._encoder_name!r}, which is "
                    "not on this machine. Load it with ",
                    Argument(self._ARGUMENT, True),
                    " to download that, or with ",
                    Argument(self._ARGUMENT, ...),
                    " and its folder.",
                )
            ) from error

    def attach(self, given: bool | Given) -> None:
        """Use the encoder that `load` was given. `True` means the recorded one."""
        self._holding(self._found(given, download=True))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "encoder"}

    def _holding(self, encoder: E) -> Self:
        vars(self)["encoder"] = encoder
        return self

    @property
    @abc.abstractmethod
    def _encoder_name(self) -> str: ...

    @abc.abstractmethod
    def _found(self, given: bool | Given, *, download: bool) -> E:
        """The encoder, which must give the vectors that were recorded."""


def fingerprint(unit_vectors: np.ndarray) -> tuple[float, ...]:
    """Their projections on a few fixed directions. It is part of the file format."""
    steps = np.arange(1, 1 + unit_vectors.shape[1]) ** 2
    directions = np.cos(np.outer(steps, range(1, 9)))
    return tuple((unit_vectors @ directions).round(5).ravel().tolist())


def are_alike(found: Sequence[float], recorded: Sequence[float]) -> bool:
    """Whether two fingerprints differ by no more than rounding."""
    is_as_long = len(found) == len(recorded)
    return is_as_long and np.allclose(found, recorded, rtol=0, atol=_TOLERANCE)


def other_vectors(given: str, recorded: str) -> ValueError:
    """The error for an encoder of another fingerprint."""
    return ValueError(
        f"The encoder {given!r} gives other vectors than the one that this model was "
        f"fitted with, which was {recorded}. Use that one, or fit again."
    )


def stand_in(given: str, name: str) -> str:
    """The given model; or if that is a folder of models, the one called `name`."""
    inner = Path(given, Path(name).name)
    return str(inner) if inner.is_absolute() and inner.is_dir() else given
