"""`Auto` turns to an encoder's inner layers only where the labels bear them out."""

import dataclasses

import numpy as np
import pytest

from ssljax import Auto, Data, as_matrix
from ssljax.features.embedding import Embedding
from ssljax.features.encoder import RawEncoder

Y = np.arange(60) % 2
NOISE = np.random.default_rng(0).normal(size=(2, 60, 8))


@pytest.mark.parametrize("telling", ["inner layers", "sentences"])
def test_the_vectors_that_tell_the_classes_get_the_weight(telling):
    parts = NOISE.copy()
    parts[int(telling == "sentences"), :, 0] += 8 * Y - 4
    x = np.hstack(parts / np.linalg.norm(parts, axis=2, keepdims=True))
    reader = Embedding("model", ("text",), 128, 8, (), inner_width=8)
    data = Data.from_labels(x, Y, labeled=np.arange(60) < 16)
    data = dataclasses.replace(data, encoder=RawEncoder((reader,), False, False))
    fit = Auto(use_unlabeled=False).fit(data)
    weights = {t.name.partition(":")[0]: t.weight for t in fit.explanation.trials}
    assert weights[telling] > 5 * weights["sentences"] * (telling != "sentences")
    assert ("inner layers" in weights) == (telling == "inner layers")
    assert np.mean(fit.model.predict(as_matrix(x)) == Y) > 0.95
