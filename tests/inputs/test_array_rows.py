import collections

import chex
import jax
import numpy as np
import pytest
import scipy.sparse

import ssljax
from ssljax import Data
from ssljax.core.array_rows import ArrayRows

random = np.random.default_rng(0)
Y = np.arange(12) % 2
X = {
    "image": random.integers(0, 256, (12, 2, 2)).astype("uint8"),
    "more": (random.normal(size=12).astype(jax.numpy.bfloat16), Y[:, None] == 1),
    "tokens": 2**24 + np.arange(24, dtype="int32").reshape(12, 2),
}
DATA = Data.from_arrays(X, Y, labeled=np.arange(12) < 8)


def assert_same(actual, expected):
    chex.assert_trees_all_equal(actual, expected)
    chex.assert_trees_all_equal_dtypes(actual, expected)


def test_shapes_and_types_survive_every_way_to_change_the_data():
    assert DATA.schema.columns == (8,)
    assert_same(DATA.with_labels([11], [0]).replace(weight=1 + Y).x, X)
    assert_same(DATA.take([3, 1]).x, jax.tree.map(lambda part: part[[3, 1]], X))
    assert_same(DATA.replace(x=X["image"]).x, X["image"])
    assert_same(DATA.shard(jax.make_mesh((4,), ("rows",))).x, X)


def test_the_data_shares_no_memory_with_the_caller():
    x = np.ones((12, 64, 64), "float32")
    data = Data.from_arrays(x, Y)
    x[:] = 2
    assert np.asarray(data.x).max() == 1


def test_images_of_two_domains():
    images = X["image"]
    data = Data.from_domains(source=images[:8], labels=Y[:8], target=images[8:])
    assert_same(data.x, images)
    marked = Data.from_arrays(images, Y, is_target=np.arange(12) >= 8)
    assert data.is_target.tolist() == marked.is_target.tolist() == [0] * 8 + [1] * 4
    with pytest.raises(ValueError, match=r"target holds uint8\[n, 1, 2\]"):
        Data.from_domains(source=images, labels=Y, target=images[:, :1])


def test_a_learner_of_matrices_gets_flat_rows_and_its_model_takes_images(tmp_path):
    images, learner = X["image"], ssljax.NaiveBayes()
    ssljax.save(tmp_path / "m", learner.fit(Data.from_arrays(images, Y)).model)
    flat = images.reshape(12, 4)
    expected = learner.fit(Data.from_labels(flat, Y)).model.predict_proba(flat)
    np.testing.assert_array_equal(
        ssljax.load(tmp_path / "m").predict_proba(images), expected
    )


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        ({"a": Y, "b": Y[:5]}, ValueError, r"have \[12, 5\] rows"),
        ({}, ValueError, "one or more arrays"),
        ({"a": Y, "b": None}, TypeError, r"x\['b'\] must be an array"),
        (["text"] * 12, TypeError, "from_texts"),
        (scipy.sparse.eye_array(12), TypeError, "For sparse rows"),
        ((Y, 3.0), ValueError, "first axis of rows"),
        ({"a": np.full((12, 2), np.nan)}, ValueError, r"x\['a'\] holds NaN"),
        (Y + 2**40, ValueError, "past 32 bits"),
        (Y[:5], ValueError, "5 rows"),
    ],
)
def test_bad_arrays(x, error, message):
    with pytest.raises(error, match=message):
        Data.from_arrays(x, Y)


def test_later_rows_are_held_to_the_form_of_the_training_rows():
    rows = ArrayRows.of(X["image"])
    assert_same(rows.encode(X["image"].tolist()), X["image"])
    assert_same(rows.encode(list(X["image"])), X["image"])
    for other in X["image"][0], X["image"] / 255, {"image": X["image"]}:
        with pytest.raises(ValueError, match=r"training data held uint8\[n, 2, 2\]"):
            rows.encode(other)
    with pytest.raises(ValueError, match="outside uint8"):
        rows.encode(np.full((1, 2, 2), 256))


def test_blank_rows_for_checking_a_file():
    assert DATA.encoder.blank(12) == jax.eval_shape(lambda: DATA.x)
    assert ArrayRows.of(collections.namedtuple("Row", "a")(Y)).blank(1) is None
