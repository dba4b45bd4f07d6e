"""Finding again the encoder that a saved model names, and knowing it by its vectors."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ssljax._base.messages import Argument, Message
from ssljax._base.types import ArrayLike

_TOLERANCE = 0.01  # Of unit vectors' products with directions of length √(d/2).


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


@contextlib.contextmanager
def on_this_machine(name: str, argument: str) -> Iterator[None]:
    """Around the use of an encoder that nobody asked to download."""
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(
            Message(
                f"This model needs the encoder {name!r}, which is not on this machine. "
                "Load it with ",
                Argument(argument, True),
                " to download that, or with ",
                Argument(argument, ...),
                " and its folder.",
            )
        ) from error


def unit_length(vectors: ArrayLike) -> np.ndarray:
    """Each row over its length, in float32. A row of zeros stays."""
    vectors = np.asarray(vectors)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)
