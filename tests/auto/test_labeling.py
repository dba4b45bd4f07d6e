"""What to label next, which labels to doubt, and which rows belong to no class."""

from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse

import ssljax
from ssljax import Auto, Data
from ssljax.auto.doubts import seeming_mistakes

# The shapes are those of the other tests of Auto, whose programs these share.
ROWS = 400
FIRST = np.arange(ROWS)
NOISE = np.random.default_rng(0).normal(size=(ROWS, 2))
GROUP = np.repeat(range(4), [250, 100, 30, 20])
BLOBS = NOISE / 2 + np.array([[0, 0], [9, 0], [0, 9], [9, 9]])[GROUP]
Y = FIRST % 2
HALVES = NOISE + [5, 0] * Y[:, None]


@pytest.fixture(scope="module")
def noisy():
    y = np.where(np.isin(FIRST, [3, 40, 77]), 1 - Y, Y)
    data = Data.from_labels(HALVES, y, labeled=FIRST < 100, weight=FIRST != 9)
    return data, Auto().fit(data)


def test_a_first_batch_has_a_row_of_each_group_and_the_next_goes_elsewhere():
    data = Data.from_labels(BLOBS, [None] * ROWS)
    assert GROUP[ssljax.suggest(data, 4)].tolist() == [0, 1, 2, 3]
    data = data.with_labels([0, 300], ["a", "a"])
    assert GROUP[ssljax.suggest(data, 2)].tolist() == [2, 3]


def test_with_a_fit_the_rows_are_spread_over_the_less_sure_half(noisy):
    data, fit = noisy
    confidence = np.array(fit.targets).max(1)
    hard = fit.replace(targets=np.eye(2)[Y])
    for each in fit, hard:
        rows = ssljax.suggest(data, 12, each)
        assert rows.min() >= 100
        # The other half of the batch looks for classes that no fit is unsure of.
        assert confidence[rows[:6]].max() < np.quantile(confidence[100:], 0.7)
        assert np.ptp(HALVES[rows, 1]) > 2


def test_a_small_class_far_from_the_labels_is_found_though_the_fit_is_sure(noisy):
    data, fit = noisy
    x = np.array(HALVES)
    x[-6:] = x[-6:] / 10 + [9, 0]
    assert ssljax.suggest(data.replace(x=x), 12, fit).max() >= ROWS - 6


def test_copies_absent_rows_and_the_source_are_not_asked_for():
    x = [[0], [0], [1], [1], [2], [3]]
    data = Data.from_labels(x, ["a", *[None] * 5], classes="ab", weight=[1] * 5 + [0])
    assert sorted(np.ravel(x)[ssljax.suggest(data, 2)]) == [1, 2]
    assert sorted(ssljax.suggest(data, 4)) == [1, 2, 3, 4]
    data = Data.from_domains(source=x[:3], labels=["a", "b", None], target=x[4:])
    assert sorted(ssljax.suggest(data, 2)) == [3, 4]


def test_large_data_is_sampled(monkeypatch):
    monkeypatch.setattr("ssljax.auto.labeling._MOST_ROWS", 300)
    data = Data.from_labels(BLOBS, [None] * ROWS).with_labels([0], ["a"])
    assert sorted(GROUP[ssljax.suggest(data, 3)]) == [1, 2, 3]


def test_bad_input_names_its_cause(noisy):
    data, fit = noisy
    with pytest.raises(ValueError, match="only 300 rows are left"):
        ssljax.suggest(data, 301)
    with pytest.raises(ValueError, match="count must be at least 1"):
        ssljax.suggest(data, 0)
    with pytest.raises(ValueError, match="past the limit of 2,000"):
        ssljax.suggest(Data.from_labels(np.zeros((2001, 1)), [None] * 2001), 2001)
    with pytest.raises(ValueError, match="fit of these 200 rows"):
        ssljax.suggest(data.take(slice(200)), 1, fit)
    with pytest.raises(TypeError, match="result of a learner's fit"):
        ssljax.suggest(data, 1, fit.model)
    with pytest.raises(TypeError, match=r"ssljax\.Auto"):
        ssljax.doubtful_labels(fit.model)


def test_flipped_labels_come_first_among_all_the_labeled_rows(noisy):
    ranked = ssljax.doubtful_labels(noisy[1]).tolist()
    assert sorted(ranked[:3]) == [3, 40, 77]
    assert sorted(ranked) == [*range(9), *range(10, 100)]
    assert seeming_mistakes(noisy[1]).tolist()[:3] == ranked[:3]


def test_a_small_class_that_nothing_predicts_is_not_doubted_as_a_whole():
    answers = np.random.default_rng(0).integers(1, 6, (150, 5))
    data = Data.from_labels(answers, FIRST[:150] < 6, labeled=FIRST[:150] < 100)
    fit = Auto(use_unlabeled=False).fit(data)
    assert np.sum(ssljax.doubtful_labels(fit)[:6] < 6) <= 3
    assert not len(seeming_mistakes(fit))


def test_novelty_sees_far_rows_and_the_gap_between_classes(noisy, tmp_path):
    ssljax.save(tmp_path / "model", noisy[1].model)
    model = ssljax.load(tmp_path / "model")
    usual = np.array(model.novelty(HALVES))[FIRST != 9]
    assert (usual.mean(), usual.std()) == pytest.approx((0, 1), abs=0.01)
    x = np.array([[0, 0], [5, 0], [2.5, 0], [5, 9], [-20, 0]])
    scores = np.array(model.novelty(x))
    assert scores[:2].max() < -1 < scores[2] < 4 < scores[3:].min()
    np.testing.assert_allclose(jax.jit(model.novelty)(x), scores, atol=1e-3)
    with pytest.raises(ValueError, match="too large"):
        model.novelty([[1e30, 0]])


def test_a_text_of_other_words_or_of_none_is_novel():
    rates = np.kron(np.eye(3), np.full(67, 0.2))[:, :200] + 0.01
    random = np.random.default_rng(0)
    x = scipy.sparse.csr_array(random.poisson(rates[Y]))
    model = Auto().fit(Data.from_labels(x, Y, labeled=FIRST < 6)).model
    known, other = (
        np.array(model.novelty(random.poisson(rates[[k] * 30]))) for k in (1, 2)
    )
    assert known.max() < other.min() < model.novelty(np.zeros((1, 200)))[0]


def test_a_model_saved_without_centers_says_so():
    model = ssljax.load(Path(__file__).parents[1] / "saving/format1/auto.npz")
    with pytest.raises(ValueError, match="Fit it again"):
        model.novelty(np.ones((1, 7)))
