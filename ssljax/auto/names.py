"""Class names as evidence: how near each row's sentence vector is to each name's."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
import scipy.special

from ssljax._base.types import Label
from ssljax._linalg.matrix import unit_length
from ssljax.auto.sources import Source
from ssljax.core.rows import Schema
from ssljax.core.sums import Term
from ssljax.estimate.calibration import likely_slope
from ssljax.features.cells import Cells
from ssljax.features.embedding import Embedding
from ssljax.features.encoder import RawEncoder
from ssljax.features.scaling import TfIdf
from ssljax.inputs.data import Data
from ssljax.supervised.linear import LinearModel

# Words that tell classes apart and say nothing of them.
_EMPTY = re.compile(
    r"category|class|cluster|false|group|label|level|topic|true|type|yes"
)
_ROWS_PER_NAME = 10
_PULL = 0.5
_USUAL_SLOPE = 2.0
_MOST_SEEDS, _ROWS_PER_SEED = 10, 20


class Names(NamedTuple):
    """Linear scores of the embedding columns, of spread 1.

    Attributes:
        weights: `[width, K]`.
        intercept: `[K]`.
        is_known: Which classes have a name that means something. The rest score 0.
        scores: Those of the training rows, `[n, K]`.
        slope: What turns them into logits, as far as the labels bear the names out.
    """

    weights: np.ndarray
    intercept: np.ndarray
    is_known: np.ndarray
    scores: np.ndarray
    slope: float

    def model(self, schema: Schema) -> LinearModel:
        """What gives `scores`, from the embedding columns."""
        return _linear(self.weights, self.intercept, schema)

    def seeded(self, targets: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Give each named class that has no label the rows most clearly its own."""
        rows_per_class = present.sum() // targets.shape[1]
        count = np.clip(rows_per_class // _ROWS_PER_SEED, 1, _MOST_SEEDS)
        if targets.any():  # No more than the other classes have.
            count = min(count, int(np.ceil(targets.sum() / targets.any(0).sum())))
        targets, odds = targets.copy(), scipy.special.log_softmax(self.scores, axis=1)
        for label in np.flatnonzero(self.is_known & ~targets.any(0)):
            free = np.flatnonzero(present & ~targets.any(1))
            clearest = np.argsort(-odds[free, label], kind="stable")[:count]
            targets[free[clearest], label] = 1
        return targets


def phrase(label: Label) -> str:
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
    embedding = _embedding(data)
    if embedding is None:
        return [""] * len(data.classes)
    described = dict(embedding.descriptions)
    parts = ((phrase(label), described.get(str(label))) for label in data.classes)
    texts = [": ".join(filter(None, pair)) for pair in parts]
    if data.other is not None:  # Its rows have nothing in common.
        texts[data.classes.index(data.other.label)] = ""
    return texts


def find_names(data: Data, vectors: np.ndarray) -> Names | None:
    """Given each row's vector. At least two names must mean something."""
    embedding, texts = _embedding(data), phrases(data)
    is_known = np.array(list(map(bool, texts)))
    if embedding is None or is_known.sum() < 2:
        return None
    try:
        named = embedding.encoder([*filter(None, texts)])
    except LookupError:  # A function that only looks the rows' texts up.
        return None
    # Names are unlike rows in ways that they share, so each side is centered apart.
    rows = vectors[np.asarray(data.weight) > 0]
    center = rows.mean(0)
    rows, named = rows - center, unit_length(named - named.mean(0))
    # Each name then moves toward the rows that are nearest to it.
    count = max(1, min(len(rows) // (_ROWS_PER_NAME * len(named)), 200))
    nearest = np.argpartition(-rows @ named.T, count - 1, axis=0)[:count]
    named = unit_length(named + _PULL * unit_length(rows[nearest].mean(0)))
    weights = np.zeros((vectors.shape[1], len(texts)), vectors.dtype)
    weights[:, is_known] = (named - named.mean(0)).T
    weights /= (rows @ weights[:, is_known]).std() or 1
    intercept = -center @ weights
    scores = vectors @ weights + intercept
    return Names(weights, intercept, is_known, scores, _slope(data, scores))


def terms(
    data: Data, sources: Sequence[Source], names: Names | None
) -> Iterator[tuple[str, Term, np.ndarray]]:
    """Each way to score rows by the names: what it is, its term, and its scores."""
    width = data.x.shape[1]
    if names is not None:
        term = Term(names.model(data.schema), sources[0].forms("raw", width))
        yield "the names' meaning", term, names.scores
    texts = Cells([phrase(label) for label in data.classes])
    for source in sources:
        if isinstance(source.scaling, TfIdf) and isinstance(data.encoder, RawEncoder):
            counts = data.encoder.counts_of(texts)[
                :, source.columns if source.columns is not None else slice(None)
            ]
            weights = unit_length(counts.toarray() * np.asarray(source.scaling.idf)).T
            if weights.any():
                model = _linear(weights, np.zeros(len(texts)), data.schema)
                term = Term(model, source.forms("scaled", width))
                yield "the names' words", term, source.on_host("scaled") @ weights


def _linear(weights: np.ndarray, intercept: np.ndarray, schema: Schema) -> LinearModel:
    return LinearModel(
        weights=jax.device_put(weights),
        intercept=jax.device_put(intercept),
        sharpness=1.0,
        seen=jax.device_put(np.ones(len(intercept), bool)),
        schema=schema.of_width(len(weights)),
    )


def _embedding(data: Data) -> Embedding | None:
    return data.encoder.embedding if isinstance(data.encoder, RawEncoder) else None


def _slope(data: Data, scores: np.ndarray) -> float:
    labeled = np.asarray(data.labeled)
    if not labeled.any():
        return _USUAL_SLOPE
    weight = np.asarray(data.weight)[labeled, None]
    mass = np.asarray(data.targets)[labeled] * weight / weight.mean()
    return likely_slope(scores[labeled], mass, usual=_USUAL_SLOPE, spread=1)
