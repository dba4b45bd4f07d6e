"""The four estimates, against their peers, enumeration and simulation."""

import itertools

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

from ssljax import estimate
from ssljax.estimate import thresholds


def sample(seed, rows, classes=3, sharpness=4.0, skew=0.0):
    """A calibrated model's probabilities, and labels drawn from them."""
    random = np.random.default_rng(seed)
    logits = sharpness * random.normal(size=(rows, classes)) - skew * np.arange(classes)
    y = (logits + random.gumbel(size=logits.shape)).argmax(1)
    return scipy.special.softmax(logits, axis=1), y


@pytest.mark.parametrize(("right", "rows"), [(0, 7), (7, 7), (1, 1), (135, 150)])
def test_accuracy_is_scipys_exact_interval(right, rows):
    found = estimate.accuracy([[0.6, 0.4]] * rows, np.arange(rows) >= right, 0.95)
    expected = scipy.stats.binomtest(right, rows).proportion_ci(0.95)
    assert found == pytest.approx((right / rows, *expected), abs=1e-9)


def test_shares_approach_those_of_ppi_py_as_the_checked_rows_grow():
    (proba, y), (others, _) = sample(0, 20_000), sample(1, 100_000)
    found = estimate.class_shares(proba, y, others)
    # ppi-python 0.2.3's estimate and its 90% interval, for each class.
    expected = [
        [0.335175, 0.331614, 0.338737],
        [0.333088, 0.329538, 0.336639],
        [0.331721, 0.328207, 0.335235],
    ]
    np.testing.assert_allclose(np.transpose(found), expected, atol=1.2e-4)


def test_a_constant_model_gives_wilsons_interval_and_a_quarter_step():
    y = np.arange(40) < 3
    found = estimate.class_shares([[0.5, 0.5]] * 40, y, [[0.5, 0.5]] * 900)
    low, high = scipy.stats.binomtest(3, 40).proportion_ci(0.9, "wilson")
    expected = 3 / 40, low - 1 / 160, high + 1 / 160
    assert [part[1] for part in found] == pytest.approx(expected)


def test_shares_cover_rare_classes_where_the_plain_interval_does_not():
    proba, y = sample(0, 3000, classes=10, skew=0.6)
    truth, random = np.bincount(y) / len(y), np.random.default_rng(1)
    ends = [
        estimate.class_shares(proba[rows], y[rows], proba)[1:]
        for rows in random.integers(len(y), size=(300, 50))
    ]
    covered = np.mean([(low <= truth) & (truth <= high) for low, high in ends], 0)
    assert covered.min() > 0.88  # ppi-python 0.2.3 has 0.81 on these draws.


def test_sets_are_mapies():
    proba, y = sample(0, 130, sharpness=1.0)
    sets = estimate.prediction_sets(proba[:100], y[:100], proba[100:])
    # From MAPIE 1.6.0's SplitConformalClassifier, with the score "lac".
    assert " ".join("".join(itertools.compress("abc", row)) for row in sets) == (
        "abc bc abc abc ac abc bc ac ac abc ac abc ac bc ab "
        "bc ab a a abc bc abc abc ab ab bc ab bc abc ac"
    )


@pytest.mark.parametrize(
    ("rows", "covered"), [(9, 9), (10, 9), (19, 18), (20, 18), (21, 19)]
)
def test_sets_cover_exactly_as_many_rows_left_out_in_turn_as_they_must(rows, covered):
    proba, y = sample(0, rows)
    count = sum(
        estimate.prediction_sets(np.delete(proba, i, 0), np.delete(y, i), proba[[i]])[
            0, y[i]
        ]
        for i in range(rows)
    )
    assert count == covered


def test_a_set_per_class_is_the_plain_one_of_that_class_alone():
    (proba, y), (new, _) = sample(0, 90, skew=4), sample(1, 50)
    sets = estimate.prediction_sets(proba, y, new, per_class=True)
    for k in range(3):
        alone = estimate.prediction_sets(proba[y == k], y[y == k], new)
        np.testing.assert_array_equal(sets[:, k], alone[:, k])
    assert sum(y == 2) < 9
    assert sets[:, 2].all()
    assert not sets[:, 0].all()


def test_weights_restore_the_coverage_that_a_shift_takes():
    proba, y = sample(0, 80_000, sharpness=2)
    # The model is useless on every tenth row, which are most of the target.
    y[::10], ratio = 0, np.where(np.arange(80_000) % 10, 1.0, 20)
    checked, new = slice(40_000), slice(40_000, None)
    arguments = proba[checked], y[checked], proba[new]
    plain, weighted = (
        np.average(
            estimate.prediction_sets(*arguments, **given)[range(40_000), y[new]],
            weights=ratio[new],
        )
        for given in ({}, {"weight": ratio[checked], "new_weight": ratio[new]})
    )
    assert plain < 0.7
    assert weighted == pytest.approx(0.9, abs=0.015)


def test_a_threshold_fails_no_more_often_than_stated_over_every_outcome():
    # Each row is right with the wanted probability, so any acceptance is a failure.
    scores, chance = np.linspace(0.99, 0.6, 10), 0.0
    for wrong in itertools.product([0, 1], repeat=10):
        if estimate.threshold(np.c_[scores, 1 - scores], wrong, 0.6, 0.8) < np.inf:
            chance += 0.4 ** sum(wrong) * 0.6 ** (10 - sum(wrong))
    assert 0.15 < chance <= 0.2


def test_with_many_rows_the_looks_together_keep_the_risk():
    needed = thresholds._right_answers_needed(3000, 0.9, 0.9)
    wrong = (np.random.default_rng(0).random((4000, 3000)) < 0.1).cumsum(1)
    passes = (np.arange(1, 3001) - wrong >= needed[wrong]).any(1)
    assert 0.08 < passes.mean() < 0.112


def test_a_threshold_needs_enough_rows_keeps_ties_and_survives_a_sure_mistake():
    sure, unsure = [0.8, 0.2], [0.7, 0.3]
    assert thresholds.fewest_rows(0.95, 0.9) == 45
    assert estimate.threshold([sure] * 44, [0] * 44) == np.inf
    assert estimate.threshold([sure] * 45, [0] * 45) == 0
    assert estimate.threshold([sure] * 150, [0] * 120 + [1] * 30) == np.inf
    y = [1] + [0] * 119 + [1] * 30
    assert estimate.threshold([[1, 0]] + [sure] * 119 + [unsure] * 30, y) == 0.8


def test_lanes_give_what_the_host_gives_and_a_bad_one_promises_nothing():
    def all_four(proba, y, level):
        return (
            estimate.accuracy(proba, y, level),
            estimate.class_shares(proba, y, new, level),
            estimate.threshold(proba, y, 0.85, level),
            estimate.prediction_sets(proba, y, new, level, per_class=True),
        )

    new, levels = sample(9, 30)[0], np.array([0.9, 0.8, 0.9, 90])
    proba, y = map(
        np.array, zip(*(sample(seed, 100) for seed in range(4)), strict=True)
    )
    y[2, 0] = -1
    lanes = jax.tree.leaves(jax.jit(jax.vmap(all_four))(proba, y, levels))
    for lane in 0, 1:
        alone = jax.tree.leaves(all_four(proba[lane], y[lane], levels[lane]))
        for ours, expected in zip(lanes, alone, strict=True):
            np.testing.assert_allclose(np.array(ours, float)[lane], expected, atol=1e-5)
    assert all(np.isnan(np.array(part)[2:]).all() for part in lanes[:-1])
    assert np.array(lanes[-1])[2:].all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"proba": [0.3, 0.7]}, "one column for each"),
        ({"proba": [[2, -1], [0, 1]]}, "not scores"),
        ({"proba": [[np.nan, 1], [0, 1]]}, "proba holds NaN"),
        ({"proba": np.zeros((0, 2)), "y": []}, "needs at least one"),
        ({"y": ["a", "b"]}, "ssljax.audit takes the labels"),
        ({"y": [0, 2]}, "y holds other values"),
        ({"y": [0, np.nan]}, "y holds other values"),
        ({"y": [[0], [1]]}, "y has shape"),
        ({"new_proba": [[0, 0, 1]]}, "new_proba has shape"),
        ({"coverage": 90}, "Write 90% as 0.9"),
        ({"weight": [1, 1]}, "both weight and new_weight"),
        ({"weight": [1, -1], "new_weight": [1]}, "weight holds negative"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    arguments = {"proba": np.eye(2), "y": [0, 1], "new_proba": [[1, 0]]} | changes
    with pytest.raises((TypeError, ValueError), match=message):
        estimate.prediction_sets(**arguments)


def test_positions_may_be_traced_booleans_or_objects():
    proba, y = [[0.6, 0.4]] * 4, np.arange(4) == 3
    assert jax.jit(estimate.accuracy)(np.array(proba), y).estimate == 0.75
    assert estimate.accuracy(proba, (1 * y).astype(object)).estimate == 0.75
