import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import ssljax
from ssljax import Data
from ssljax._base.values import (
    as_array,
)

X = np.array([[0.0], [1.0], [9.0], [10.0]])
Y = [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("y", "options", "classes"),
    [
        (["dog", None, np.nan, "cat"], {}, ("cat", "dog")),
        (np.array(["dog", pd.NA, np.nan, "cat"], object), {}, ("cat", "dog")),
        (pd.Series(["dog", None, None, "cat"], dtype="category"), {}, ("cat", "dog")),
        (pd.Series([7, None, None, 3], dtype="Int64", index=[3, 2, 1, 0]), {}, (3, 7)),
        (np.array([1.0, np.nan, np.nan, 0.0]), {}, (0.0, 1.0)),
        (np.ma.masked_equal([1, 5, 5, 0], 5), {}, (0, 1)),
        ([1, None, None, -1], {}, (-1, 1)),
        ([True, None, None, False], {}, (False, True)),
        (jnp.array([1, -1, -1, 0]), {"unlabeled": -1}, (0, 1)),
        ([1, -1, -1, 0], {"unlabeled": "-1"}, (0, 1)),
        (np.array(["b", -1, -1, "a"]), {"unlabeled": -1}, ("a", "b")),
        ([0, {}, "junk", -1], {"labeled": [True, False, False, True]}, (-1, 0)),
    ],
)
def test_ways_to_mark_unlabeled_rows(y, options, classes):
    data = Data.from_labels(X, y, **options)
    assert repr(data.classes) == repr(classes)
    assert data.targets.tolist() == [[0, 1], [0, 0], [0, 0], [1, 0]]
    assert data.labeled.tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    "x", [X.tolist(), jnp.asarray(X, jnp.bfloat16), pd.DataFrame(X), X.astype(np.int8)]
)
def test_dense_forms(x):
    data = Data.from_labels(x, Y)
    assert data.x.dtype == np.float32
    np.testing.assert_array_equal(data.x, X)


def test_x64_keeps_double_precision(x64):
    data = Data.from_labels((X, scipy.sparse.csr_array(X / 3)), Y)
    assert data.x[0].dtype == data.targets.dtype == data.weight.dtype == np.float64
    np.testing.assert_array_equal(data.x[1].to_scipy().toarray(), X / 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [0, 1]}, r"y has shape \(2,\), but x has 4 rows"),
        ({"y": np.array(Y)[:, None]}, "flat array"),
        ({"y": [1, 1, None, 1]}, "only one class"),
        ({"y": [0, -1, -1, 1]}, "unlabeled=-1.*classes="),
        ({"x": pd.DataFrame(X).astype(pd.SparseDtype(float))}, "fill value"),
        ({"y": ["a", 1, 1, 1]}, "mixes labels"),
        ({"x": X.ravel()}, "x must be a matrix"),
        ({"x": X[:, :0]}, "one column"),
        ({"x": ["a", "b", "c", "d"]}, "x must be .* real numbers"),
        ({"x": X * 1j}, "real numbers"),
        ({"x": X + np.nan}, "x holds NaN"),
        ({"x": X * 1e60}, "too large for float32"),
        ({"x": scipy.sparse.csr_array(X + np.inf)}, "x holds NaN, infinite"),
        ({"x": pd.DataFrame({"a": [1, None, 2, 3]}, dtype="Int64")}, "missing"),
        ({"x": (X, X[:3])}, r"views in x have \[4, 3\] rows"),
        ({"weight": [0, 0, 0, 0]}, "weight is zero for every row"),
        ({"weight": [1, -2, 1, 1]}, "weight holds negative"),
        ({"weight": [1, np.nan, 1, 1]}, "weight holds NaN"),
        ({"weight": [1, 1, 0, 0]}, "only one class"),
        ({"weight": [1, 1]}, "weight has shape"),
        ({"labeled": [0, 1, 2, 3]}, "labeled must be a boolean mask"),
        ({"groups": [1, 2]}, "groups has shape"),
        ({"graph": np.ones((3, 3))}, r"graph has shape \(3, 3\)"),
        ({"graph": -np.ones((4, 4))}, "graph holds negative"),
    ],
)
def test_bad_input_names_the_argument(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Data.from_labels(**{"x": X, "y": Y, **changes})


def test_data_shares_no_memory_with_the_caller():
    x, weight = np.ones((1024, 16), np.float32), np.ones(1024, np.float32)
    data = Data.from_labels(x, np.arange(1024) % 2, weight=weight)
    x[:] = weight[:] = 7
    assert np.max(data.x) == np.max(data.weight) == 1
    assert x.flags.writeable


def test_soft_targets_follow_their_classes_when_sorted():
    targets = [[0.25, 0.75], [0, 0], [1, 0], [0, 1]]
    data = Data.from_targets(X, targets, classes=["z", "a"])
    assert data.classes == ("a", "z")
    assert data.targets.tolist() == [row[::-1] for row in targets]
    assert Data.from_targets(X, targets).classes == (0, 1)


@pytest.mark.parametrize(
    ("targets", "classes", "message"),
    [
        (np.ones((4, 2)), None, "must sum to 1"),
        (np.tile([2, -1], (4, 1)), None, "negative"),
        (np.eye(4)[:, :2], ["a"], "targets has shape"),
        (np.eye(4)[:, :2], ["a", "a"], "distinct"),
        (Y, None, "from_labels"),
    ],
)
def test_bad_targets(targets, classes, message):
    with pytest.raises(ValueError, match=message):
        Data.from_targets(X, targets, classes=classes)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_domains_stack_source_first_and_survive_rewrites(convert):
    data = Data.from_domains(source=convert(X), labels=Y, target=X[:2] + 5)
    np.testing.assert_array_equal(data.x @ np.ones(1), [0, 1, 9, 10, 5, 6])
    assert data.labeled.tolist() == [True] * 4 + [False] * 2
    changed = data.with_labeled(np.arange(6) > 0).replace(weight=np.arange(6))
    assert changed.is_target.tolist() == [False] * 4 + [True] * 2
    with pytest.raises(ValueError, match=r"source has \[1\] columns and target has"):
        Data.from_domains(source=X, labels=Y, target=np.ones((2, 3)))


def test_rows_without_a_group_are_alone():
    data = Data.from_labels(X, Y, groups=["d", None, "d", None])
    assert data.groups.tolist() == [0, 1, 0, 2]


def test_rewrites_work_under_tracing():
    data = Data.from_labels(X, Y)

    def rewrite(mask):
        return data.with_labeled(mask).replace(x=X * mask[:, None], weight=1.0 + mask)

    masks = np.eye(4, dtype=bool)[:2]
    lanes = jax.jit(jax.vmap(rewrite))(masks)
    np.testing.assert_array_equal(lanes.labeled, masks)
    np.testing.assert_array_equal(lanes.weight, 1 + masks)
    with pytest.raises(TypeError, match="with_labeled"):
        jax.jit(lambda y: Data.from_labels(X, y))(jnp.array(Y))


@pytest.mark.parametrize(
    "changes", [{"x": X[:2]}, {"weight": -np.ones(4)}, {"targets": np.ones((4, 3))}]
)
def test_replace_checks_its_input(changes):
    with pytest.raises(ValueError, match=next(iter(changes))):
        Data.from_labels(X, Y).replace(**changes)


@pytest.mark.parametrize(
    "classes", [("a", "a\0"), (1, 2**70), (0.5, 2**53 + 1), ((0, 1), (1, 0))]
)
def test_awkward_labels_come_back_unchanged(classes):
    assert tuple(as_array(classes).tolist()) == classes


def test_take_keeps_everything_about_its_rows():
    x, graph = np.arange(8).reshape(4, 2), np.arange(16).reshape(4, 4)
    data = Data.from_labels(
        (scipy.sparse.csr_array(x), x),
        ["a", None, "b", "c"],
        weight=[1, 2, 3, 4],
        groups=[*"pqrr"],
        graph=graph,
    )
    part = data.take([-1, 1, 2])
    assert (
        part.x[0].to_scipy().toarray().tolist()
        == part.x[1].tolist()
        == [[6, 7], [2, 3], [4, 5]]
    )
    assert part.targets.tolist() == [[0, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert (part.weight.tolist(), part.groups.tolist()) == ([4, 2, 3], [1, 0, 1])
    assert part.graph.tolist() == [[15, 13, 14], [7, 5, 6], [11, 9, 10]]
    assert data.take(data.labeled).weight.tolist() == [1, 3, 4]
    assert data.take(slice(2)).weight.tolist() == [1, 2]
    with pytest.raises(IndexError, match="only 4 rows"):
        data.take([4])
    with pytest.raises(ValueError, match="no row"):
        data.take([])
    with pytest.raises(TypeError, match="on the host"):
        jax.jit(data.take)(np.arange(2))


def test_with_labels_adds_changes_and_removes_labels():
    data = Data.from_labels(np.eye(4), ["b", "d", None, "d"])
    changed = data.with_labels([2, 0, 1], ["a", "d", None])
    assert changed.classes == ("a", "b", "d")
    assert changed.targets.tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0], [0, 0, 1]]
    assert changed.x is data.x
    signs = Data.from_labels(np.eye(3), [-1, 1, None]).with_labels([2], [-1])
    assert signs.targets[2].tolist() == [1, 0]
    with pytest.raises(ValueError, match="twice"):
        data.with_labels([0, 0], ["a", "b"])
    with pytest.raises(ValueError, match="one label for each"):
        data.with_labels([0, 1], "ab")


def test_data_without_a_label_waits_for_some():
    data = Data.from_labels([[0], [1], [9]], [None] * 3)
    assert data.classes == ()
    assert data.with_labels([0, 2], ["a", "b"]).labeled.tolist() == [True, False, True]
    with pytest.raises(ValueError, match="no labeled row"):
        ssljax.NaiveBayes().fit(data)
