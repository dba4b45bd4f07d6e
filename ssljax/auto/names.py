"""Class names as evidence: how near each row's sentence vector is to each name's."""

import re
from typing import Any, NamedTuple

import numpy as np

from ssljax.inputs.data import Data

# Words that tell classes apart and say nothing of them.
_EMPTY = re.compile(
    r"category|class|cluster|false|group|label|level|topic|true|type|yes"
)
_ROWS_PER_NAME = 10
_PULL = 0.5


class Names(NamedTuple):
    """Linear scores of the embedding columns, of spread 1.

    Attributes:
        weights: `[width, K]`.
        intercept: `[K]`.
        is_known: Which classes have a name that means something. The rest score 0.
    """

    weights: np.ndarray
    intercept: np.ndarray
    is_known: np.ndarray

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """`[n, K]`."""
        return vectors @ self.weights + self.intercept


def phrase(label: Any) -> str:
    """A class name as words, or `""` for one such as `0`, `c3` or `class_2`."""
    if not isinstance(label, str):
        return ""
    text = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label).split())
    words = re.findall(r"[^\W\d]+", text.casefold())
    is_telling = any(
        not _EMPTY.fullmatch(w) and (len(w) > 2 or not w.isascii()) for w in words
    )
    return text if is_telling else ""


def phrases(data: Data) -> list[str]:
    """For each class, its name and any description; none without a sentence encoder."""
    embedding = getattr(data.encoder, "embedding", None)
    if embedding is None:
        return [""] * len(data.classes)
    described = dict(embedding.descriptions)
    parts = ((phrase(label), described.get(str(label))) for label in data.classes)
    return [": ".join(filter(None, pair)) for pair in parts]


def find_names(data: Data, vectors: np.ndarray) -> Names | None:
    """The scores, if at least two classes have a name that means something."""
    texts = phrases(data)
    is_known = np.array(list(map(bool, texts)))
    if is_known.sum() < 2:
        return None
    try:
        named = data.encoder.embedding.encoder([*filter(None, texts)])  # type: ignore[union-attr]
    except LookupError:  # A function that only looks the rows' texts up.
        return None
    # Names are unlike rows in ways that they share, so each side is centered apart.
    center = vectors.mean(0)
    rows, named = vectors - center, _unit(named - named.mean(0))
    # Each name then moves toward the rows that are nearest to it.
    count = max(1, min(len(rows) // (_ROWS_PER_NAME * len(named)), 200))
    nearest = np.argpartition(-rows @ named.T, count - 1, axis=0)[:count]
    named = _unit(named + _PULL * _unit(rows[nearest].mean(0)))
    weights = np.zeros((vectors.shape[1], len(texts)), vectors.dtype)
    weights[:, is_known] = (named - named.mean(0)).T
    weights /= (rows @ weights[:, is_known]).std() or 1
    return Names(weights, -center @ weights, is_known)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
