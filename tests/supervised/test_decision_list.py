import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from ssljax import Data, DecisionList, seed_data
from ssljax.supervised.decision_list import Rule, Rules
from ssljax.testing import check_learner

NAMES = ["life", "steel", "leaf", "unseen"]
X = np.array([[1, 0, 1, 0], [0, 0, 7, 0], [0, 0, 1, 0], [0, 1, -1, 0], [1, 1, 0, 1]])
DATA = Data.from_labels(X, ["tree", "tree", "tree", "mill", None])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_worked_values(form):
    model = DecisionList().fit(DATA).model
    queries = form(np.array([[0, 1, 1, 0], [0, 0, 0, 1], [0, 0, -2, 0], [0, 3, 0, 1]]))
    # steel gives mill 1.1 / 1.2 and leaf gives tree 3.1 / 3.2. Without a known
    # feature, a row gets the class frequencies.
    mill = [(1.1 / 1.2) / (1.1 / 1.2 + 3.1 / 3.2), 0.25, 0.25, 1.1 / 1.2]
    np.testing.assert_allclose(
        np.asarray(model.predict_proba(queries))[:, 0], mill, rtol=1e-5
    )
    deciding = [rule and rule.feature for rule in model.explain(queries, NAMES)]
    assert deciding == ["leaf", None, None, "steel"]


@given(seed=st.integers(0, 2**16))
def test_predict_is_the_first_matching_rule_of_the_printed_list(seed):
    random = np.random.default_rng(seed)
    x = random.random((20, 15)) < 0.15
    data = Data.from_labels(x, np.arange(20) % 3, labeled=np.arange(20) < 10)
    model = DecisionList().fit(data).model
    rules = model.rules()
    first = [next((rule for rule in rules if row[rule.feature]), None) for row in x]
    assert model.explain(x) == first
    assert model.predict(x).tolist() == [rule.label if rule else 0 for rule in first]


def test_weights_equal_repeated_rows():
    weighted = DecisionList().fit(DATA.replace(weight=[1, 2, 0, 1, 1])).model.rules()
    repeated = DecisionList().fit(DATA.replace(x=X[[0, 1, 1, 3, 4]])).model.rules()
    assert weighted == repeated


def test_seed_rules_head_the_list():
    data = seed_data(X, {"life": "tree", "steel": "mill"}, feature_names=NAMES)
    # With two more labels, leaf is a stronger rule than either seed.
    data = data.replace(targets=DATA.targets, weight=[1, 2, 1, 1, 1])
    model = DecisionList().fit(data).model
    assert str(model.rules(NAMES)).splitlines() == [
        "   feature  label  probability  count",
        "1  steel    mill        0.9167      1  seed",
        "2  life     tree        0.9167      1  seed",
        "3  leaf     tree        0.9762      4",
    ]
    queries = [[0, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0]]
    assert model.predict(queries).tolist() == ["mill", "tree", "tree", "tree"]


def test_a_long_list_is_cut_at_a_prompt_and_each_rule_keeps_to_one_line():
    rules = Rules(Rule(f"a\n{i}", " ", 0.5, 1.0, False) for i in range(25))
    assert len(str(rules).splitlines()) == 26
    assert len(str(rules[:3]).splitlines()) == 4
    assert repr(rules).endswith(
        "20  'a\\n19'  ' '         0.5000      1\n... 5 more",
    )


def test_refuses_what_it_cannot_read():
    model = DecisionList().fit(DATA).model
    with pytest.raises(ValueError, match="3 names, but there are 4 columns"):
        model.rules(NAMES[:3])
    with pytest.raises(TypeError, match="in the order of the columns"):
        model.rules(dict.fromkeys(NAMES))
    with pytest.raises(ValueError, match="x has 3 columns"):
        model.explain(X[:, :3])
    with pytest.raises(ValueError, match="each fit"):
        jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model).rules()


def test_contract():
    check_learner(DecisionList())
