"""Rows that stay on disk, against the same rows in memory."""

import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import ssljax
from ssljax import Data, NaiveBayes
from ssljax.core import placement, source

Y = np.arange(101) % 3
X = np.random.default_rng(0).poisson(
    np.where(np.arange(60) % 3 == Y[:, None], 0.2, 0.03)
)
LABELS = np.where(np.arange(101) < 12, Y, None)
SPARSE = [scipy.sparse.csr_array(row[None]) for row in X]
PLAIN = ssljax.EM(NaiveBayes(), max_steps=3, textbook=True)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_BYTES", 1500)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("learner", "rows"),
    [
        (PLAIN, SPARSE),
        (NaiveBayes(tf_idf=True), X),
        (ssljax.GaussianNaiveBayes(variance_floor="auto"), [*X]),
        (ssljax.DecisionList(), SPARSE),
        slow(ssljax.EM(NaiveBayes()), SPARSE),
        slow(ssljax.EM(ssljax.GaussianNaiveBayes()), SPARSE),
        slow(ssljax.EM(NaiveBayes(), components=2), X),
        slow(ssljax.SelfTraining(ssljax.BernoulliNaiveBayes()), SPARSE),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, ssljax.Learner) else "",
)
def test_a_fit_in_blocks_equals_the_fit_in_memory(learner, rows):
    data, expected = (
        Data.from_source(rows, LABELS),
        learner.fit(Data.from_labels(X, LABELS)),
    )
    fit = learner.fit(data)
    np.testing.assert_allclose(fit.targets, expected.targets, atol=2e-4)
    for x in X, data.x:
        found = fit.model.predict_proba(x)
        np.testing.assert_allclose(found, expected.model.predict_proba(X), atol=2e-4)


def test_each_device_reads_its_share_and_a_sweep_goes_through_the_blocks():
    data, expected = (
        Data.from_source(SPARSE, LABELS),
        PLAIN.fit(Data.from_labels(X, LABELS)),
    )
    fit = PLAIN.fit(data.shard(jax.make_mesh((4,), ("rows",))))
    np.testing.assert_allclose(fit.targets[:101], expected.targets, atol=1e-4)
    fits = ssljax.sweep(ssljax.grid(PLAIN, {"base.alpha": [2, 1]}), data)
    np.testing.assert_allclose(fits.targets[1], expected.targets, atol=1e-4)


def test_a_memmap_is_not_copied(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "float64", (101, 20_000))
    x[:, :60] = X
    tracemalloc.start()
    data = Data.from_arrays({"wide": x, "id": np.arange(101)}, LABELS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert (data.take([7, 3]).x[:]["wide"][:, :60] == X[[7, 3]]).all()


def test_rows_can_be_chosen_labeled_pickled_and_audited():
    data = Data.from_source([*X], LABELS)
    model = PLAIN.fit(Data.from_labels(X, LABELS)).model
    part = pickle.loads(pickle.dumps(data.take(slice(50, None)).with_labels([0], [2])))
    assert (part.x[0] == X[50]).all()
    assert part.labeled.sum() == 1
    with pytest.raises(ValueError, match="training"):
        ssljax.audit(model, X[:40], Y[:40], training=data)


def test_a_series_goes_by_position_and_a_buffer_may_be_used_again():
    series = pd.Series([*X], index=np.arange(101)[::-1])
    assert (np.asarray(Data.from_source(series, LABELS).x) == X).all()
    buffer = np.empty(60, int)
    data = Data.from_source(X, LABELS, select=lambda row: np.add(row, 0, out=buffer))
    assert (np.asarray(Data.from_arrays(data.x, LABELS).x) == X).all()


def test_grain():
    import grain

    rows = grain.MapDataset.source([*X]).map(lambda row: {"counts": row})
    assert (Data.from_source(rows, LABELS).x[:]["counts"] == X).all()


def test_hugging_face_datasets():
    import datasets

    rows = datasets.Dataset.from_dict({"counts": X, "label": Y})
    with pytest.raises(ValueError, match=r"\['label'\] holds the labels"):
        Data.from_source(rows, rows["label"])
    data = Data.from_source(rows, rows["label"], select=lambda row: row["counts"])
    assert (np.asarray(data.x) == X).all()
    assert (data.targets.argmax(1) == Y).all()


def with_row(row):
    return [*X[:70], row, *X[71:]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            with_row(X[70, :5]),
            r"source\[70\] holds shape \(5,\), but source\[0\] holds",
        ),
        (with_row({"x": X[70]}), r"source\[70\] holds x of shape"),
        (with_row(X[70] + 0.5), r"source\[70\] holds float32"),
        (with_row(None), r"source\[70\] is None"),
        (
            [row * (np.nan if i == 70 else 1.0) for i, row in enumerate(X)],
            r"\[70\] holds NaN",
        ),
        (with_row(-X[70] - 1), "negative"),
        (
            [*SPARSE[:100], SPARSE[0][:, :5]],
            r"source\[100\] holds sparse of shape \(5,",
        ),
        ([*zip(X, Y, strict=True)], r"source\[i\]\[1\] holds the labels"),
        ([*zip(X, np.eye(3)[2 - Y], strict=True)], "holds the labels"),
        (["a text"] * 101, "Data.from_texts"),
        (iter(X), "must have a length"),
        ("rows.npy", "numpy.load"),
        ([], "no rows"),
        (X[:5], "x has 5 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_sources_are_refused_by_name(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        NaiveBayes().fit(Data.from_source(rows, LABELS))


def test_a_learner_that_needs_all_rows_refuses_too_many(monkeypatch):
    monkeypatch.setattr(placement, "_MOST_LOADED_BYTES", 1000)
    with pytest.raises(ValueError, match="KNN needs its rows in memory"):
        ssljax.KNN().fit(Data.from_source(X, LABELS))
