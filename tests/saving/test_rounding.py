"""Wide weights are rounded by little, and files hold them in few bytes, exactly."""

import io
import types

import chex
import numpy as np
import pytest
import scipy.sparse

import ssljax
from ssljax._base import archive, rounding
from ssljax.auto import report

random = np.random.default_rng(0)
WEIGHTS = random.normal(size=(4096, 20)) * 10 ** random.uniform(-3, 0, (4096, 1))


def through_a_file(array):
    archive.write(file := io.BytesIO(), array)
    return archive.read(archive.open_zip(file))[0], len(file.getvalue())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("offset", "size"), [(0, 1), (-10, 2), (1e5, None)])
def test_the_error_is_small_beside_the_spread_within_rows(offset, size, dtype):
    matrix = (WEIGHTS + offset).astype(dtype)
    rounded = rounding.rounded(matrix)
    assert (rounded - matrix).std() < 0.025 * np.sqrt(WEIGHTS.var(1).mean())
    read, stored = through_a_file(rounded)
    assert (read.dtype, read.tobytes()) == (dtype, rounded.tobytes())
    assert stored // matrix.size == (size or matrix.itemsize)


@pytest.mark.parametrize("odd", [-0.0, np.nan, np.inf, 1e-42, 3e38, 0.1])
def test_one_entry_that_is_not_round_is_kept_as_it_is(odd):
    matrix = np.ones((4096, 20), np.float32)
    matrix[1, 1] = odd
    assert through_a_file(matrix)[0].tobytes() == matrix.tobytes()
    assert np.isfinite(odd) or rounding.rounded(matrix) is matrix


def test_the_thresholds_of_as_many_trees_as_words_are_not_rounded(monkeypatch):
    monkeypatch.setattr(rounding, "LEAST_SIZE", 1)
    x = random.random((60, 2)) * [1e5, 1]
    forest = ssljax.Forest(trees=8).fit(ssljax.Data.from_labels(x, x[:, 1] > 0.5)).model
    words = types.SimpleNamespace(width=8, raw=scipy.sparse.csr_array((1, 8)))
    kept = report._compact(types.SimpleNamespace(sources=[words]), forest)
    chex.assert_trees_all_equal(kept, forest)


def test_a_wide_model_of_auto_is_small_and_predicts_as_the_unrounded_one(
    tmp_path, monkeypatch
):
    y = np.arange(60) % 3
    texts = [" ".join(f"w{n}" for n in random.integers(0, 60, 9) + 30 * k) for k in y]
    data = ssljax.Data.from_texts(texts, y, labeled=np.arange(60) < 12)
    found = []
    for least in rounding.LEAST_SIZE, 100:
        monkeypatch.setattr(rounding, "LEAST_SIZE", least)
        model = ssljax.Auto().fit(data).model
        ssljax.save(path := tmp_path / f"{least}.npz", model)
        proba = model.predict_proba(texts)
        np.testing.assert_array_equal(ssljax.load(path).predict_proba(texts), proba)
        found.append((proba, path.stat().st_size))
    (exact, large), (close, small) = found
    np.testing.assert_allclose(close, exact, atol=0.02)
    assert small < 0.7 * large
