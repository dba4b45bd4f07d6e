import numpy as np
import pytest
import scipy.sparse

from ssljax import seed_data

NAMES = ["life", "leaf", "steel", "never", "rust"]
X = np.array([[1, 1, 0, 0, 0], [0, 2, 0, 0, 0], [0, 0, 1, 0, 0], [1, 0, 1, 0, 1]])


@pytest.mark.parametrize("x", [X, scipy.sparse.csc_matrix(X), (X[:, :2], X[:, 2:])])
def test_rules_label_the_rows_on_which_they_agree(x):
    rules = {"life": "tree", "leaf": "tree", "steel": "mill"}
    data = seed_data(x, rules, feature_names=np.array(NAMES), groups=list("aabb"))
    assert data.classes == ("mill", "tree")
    assert data.targets.tolist() == [[0, 1], [0, 1], [1, 0], [0, 0]]
    assert data.groups.tolist() == [0, 0, 1, 1]


def test_rules_are_dropped_with_their_columns():
    data = seed_data(X, {1: -1, 2: 5})
    assert data.replace(weight=np.full(4, 2)).seed_rules == ((1, 0), (2, 1))
    assert data.replace(x=X[:, 1:]).seed_rules == ()


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ({"Life": "a", "steel": "b"}, ValueError, r"'Life' matches nothing.*\['life'"),
        ({"never": "a", "steel": "b"}, ValueError, "'never' matches no row"),
        ({"life": "a", "leaf": "a"}, ValueError, "at least two"),
        ({}, ValueError, "at least two"),
        ({"life": "a", "rust": "b"}, ValueError, "give to 'b' also matches"),
        ({"life": "a", "steel": None}, ValueError, "not missing"),
        ({"a": ["life"], "b": ["steel"]}, TypeError, "not a label to several"),
        (["life", "steel"], TypeError, "rules must map"),
    ],
)
def test_refuses_rules_that_cannot_seed(rules, error, message):
    with pytest.raises(error, match=message):
        seed_data(X, rules, feature_names=NAMES)


def test_refuses_names_that_do_not_identify_a_column():
    with pytest.raises(ValueError, match="Pass feature_names"):
        seed_data(X, {"life": "a", "steel": "b"})
    with pytest.raises(ValueError, match="ambiguous"):
        seed_data(X, {"a": 0, "b": 1}, feature_names=list("aabcd"))
