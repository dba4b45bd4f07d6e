"""`Auto` on tables, blocks, class names, domains and views."""

import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.ensemble import RandomForestClassifier

import ssljax
from ssljax import Auto, Data
from ssljax._linalg import matrix
from ssljax.auto import judge, names
from ssljax.auto.sources import find_sources
from ssljax.estimate import calibration, shares
from ssljax.features import groups

ROWS = 400
FIRST = np.arange(ROWS)
TOPICS = ["weather", "sport", "cooking"]


def gaussians(seed, width=2):
    return np.random.default_rng(seed).normal(size=(ROWS, width))


def test_a_rare_class_behind_a_threshold_is_found_as_a_forest_finds_it(tmp_path):
    def sample(seed):
        x = gaussians(seed)
        return x * [1, 1000], (abs(x[:, 0] - 0.5) < 0.2) * 1

    (x, y), (x_test, y_test) = sample(0), sample(1)
    fit = Auto().fit(Data.from_labels(x, y, labeled=FIRST < 100))
    ssljax.save(tmp_path / "model", fit.model)
    predicted = ssljax.load(tmp_path / "model").predict(x_test)
    forest = RandomForestClassifier(random_state=0).fit(x[:100], y[:100])
    assert np.mean(predicted == y_test) >= forest.score(x_test, y_test) - 0.01
    assert predicted[y_test == 1].mean() > 0.7
    _, low, high = fit.explanation.accuracy
    assert low < np.mean(predicted == y_test) <= high + 0.01
    assert "Expect an accuracy of about" in str(fit)
    assert "look like a random sample" in fit.explanation.setting


def test_noise_gets_no_confidence_and_honest_held_out_predictions():
    x, y = gaussians(0), np.random.default_rng(1).integers(10, size=ROWS)
    fit = Auto().fit(Data.from_labels(x, y, labeled=FIRST < 100))
    assert np.max(fit.model.predict_proba(gaussians(2)), 1).mean() < 0.2
    held_out = np.asarray(fit.out_of_fold)
    np.testing.assert_allclose(held_out.sum(1), FIRST < 100, atol=1e-5)
    # A forest that had seen these labels would get them all right.
    assert np.mean(held_out[:100].argmax(1) == y[:100]) < 0.25


def test_heavy_rows_raise_their_share_and_do_not_take_the_light_ones():
    y = FIRST % 2
    x, weight = gaussians(0) + 3 * y[:, None], np.where(y, 1, 10)
    fit = Auto().fit(Data.from_labels(x, y, labeled=FIRST < 100, weight=weight))
    assert dict(fit.explanation.proportions)[0] == pytest.approx(10 / 11, abs=0.02)
    assert np.asarray(fit.targets)[100:][y[100:] == 1, 1].mean() > 0.85


def test_the_report_owns_up_to_classes_that_it_cannot_score_or_predict():
    y = np.r_[2, FIRST[1:] % 2]
    data = Data.from_labels(gaussians(0), y, labeled=FIRST < 100, classes=range(10))
    found = Auto(use_unlabeled=False).fit(data).explanation
    assert "leaves out the rows of 3, 4, 5, 6, 7 and 3 more" in found.outlook
    assert "never predicts 3, 4, 5, 6, 7 and 2 more" in found.advice


def test_a_table_too_large_to_be_dense_is_still_learned_as_a_whole(monkeypatch):
    monkeypatch.setattr(groups, "_MOST_TABLE_ENTRIES", 0)
    table = {"shop": [f"s{n % 110}" for n in FIRST], "size": gaussians(0)[:, 0]}
    data = Data.from_table(table, FIRST % 2, kinds={"shop": "category"})
    *_, joint = find_sources(data, jax.random.key(0))
    assert joint.kind == "joint"
    assert abs(joint.on_host("scaled") - matrix.to_host(data.x)).max() == 0


def embed(texts):
    """Noisy vectors of the topic that a text names, or that its number stands for."""
    vectors = []
    for text in texts:
        number = int(text[4:]) if text.startswith("row ") else None
        named = [topic in text for topic in TOPICS]
        vector = (
            np.random.default_rng(number or 0).normal(size=8)
            * 0.3
            * (number is not None)
        )
        vector[:3] += named if number is None else np.arange(3) == number % 3
        vectors.append(vector + 0.1)
    return vectors


TEXTS = [f"row {number}" for number in FIRST]


def accuracy(fit, classes):
    return np.mean(fit.model.predict(TEXTS) == np.array(classes)[FIRST % 3])


def test_names_or_descriptions_are_enough_and_useless_words_cost_nothing(tmp_path):
    fit = Auto().fit(
        Data.from_texts(TEXTS, [None] * ROWS, classes=TOPICS, sentences=embed)
    )
    assert accuracy(fit, TOPICS) > 0.95
    assert "class names stood in" in str(fit)
    ssljax.save(tmp_path / "model", fit.model)
    loaded = ssljax.load(tmp_path / "model", sentences=embed)
    np.testing.assert_allclose(
        loaded.predict_proba(TEXTS), fit.model.predict_proba(TEXTS)
    )

    codes = ["c2", "c0", "c1"]
    keywords = {"classes": codes, "sentences": embed}
    with pytest.raises(ValueError, match="no labeled row"):
        Auto().fit(Data.from_texts(TEXTS, [None] * ROWS, **keywords))
    described = dict(zip(codes, TOPICS, strict=True))
    data = Data.from_texts(TEXTS, [None] * ROWS, descriptions=described, **keywords)
    assert accuracy(Auto().fit(data), codes) > 0.95
    with pytest.raises(ValueError, match="none of the classes"):
        Data.from_texts(TEXTS, [None] * ROWS, descriptions={"c9": "?"}, **keywords)


def test_labels_overrule_names_that_mislead():
    wrong = np.roll(TOPICS, 1)
    data = Data.from_texts(TEXTS, wrong[FIRST % 3], labeled=FIRST < 12, sentences=embed)
    assert accuracy(Auto().fit(data), wrong) > 0.95


def test_descriptions_go_by_a_class_s_value_and_may_be_missing():
    def read(descriptions):
        options = {"sentences": embed, "descriptions": descriptions}
        return names.phrases(Data.from_texts(TEXTS, FIRST % 3 * 1.0, **options))

    assert read({0: "weather", 1.0: "sport", 2: None}) == ["weather", "sport", ""]
    with pytest.raises(TypeError, match="one text"):
        read({0: ["rain", "snow"]})


def test_which_names_mean_something():
    assert [
        n for n in (0, "0", "c3", "class_2", "A", "Label 7", True) if names.phrase(n)
    ] == []
    assert [*map(names.phrase, ["card_arrival", "SciTech", "体育"])] == [
        "card arrival",
        "Sci Tech",
        "体育",
    ]


def test_two_domains_and_two_views_get_their_own_candidates():
    random, y = np.random.default_rng(0), FIRST % 2
    x = scipy.sparse.csr_array(
        random.poisson(np.where(np.arange(60) % 2 == y[:, None], 0.3, 0.05))
    )
    views = x[:, :20], x[:, 20:]
    data = Data.from_domains(
        source=tuple(v[:100] for v in views),
        labels=y[:100],
        target=tuple(v[100:] for v in views),
    )
    fit = Auto().fit(data)
    scores = {trial.name: trial.accuracy for trial in fit.explanation.trials}
    assert (
        min(scores[n] for n in ("SCL", "label shift", "co-EM, proportions held")) > 0.85
    )
    assert "views" in fit.model.inputs
    predicted = jax.jit(lambda model, x: model.predict_index(x))(fit.model, data.x)
    assert np.mean(predicted == y) > 0.9
    assert fit.explanation.accuracy is None
    assert "say little of the target" in str(fit).replace("\n", " ")


def test_useless_counts_beside_a_plain_view_cost_nothing():
    x = gaussians(0)
    y, words = (x[:, 0] > 0) * 1, np.random.default_rng(0).poisson(0.1, (ROWS, 200))
    views = scipy.sparse.csr_array(words), x / 100
    fit = Auto(use_unlabeled=False).fit(Data.from_labels(views, y, labeled=FIRST < 60))
    assert np.mean(fit.model.predict(views) == y) > 0.95


def test_random_labels_are_told_from_chosen_ones():
    def estimate(labeled, unlabeled):
        truth, rest = (np.eye(2).repeat(counts, 0) for counts in (labeled, unlabeled))
        return shares.shares_of_random_labels(np.array(labeled), truth, truth, rest)

    np.testing.assert_allclose(estimate([85, 15], [900, 100]), [0.9, 0.1], atol=0.01)
    assert estimate([50, 50], [900, 100]) is None
    assert estimate([30, 70], [900, 100]) is None


def test_calibration_recovers_a_known_slope_and_shares():
    logits = 3 * gaussians(0, 3)
    truth = jax.nn.softmax(0.3 * logits + np.array([1, 0, -1]))
    wanted = np.asarray(truth).mean(0)

    def offsets(slopes):
        return calibration.share_offsets(logits, slopes, wanted)

    slope = calibration.likely_slope(logits, np.asarray(truth), offsets=offsets)
    assert slope == pytest.approx(0.3, rel=0.2)
    np.testing.assert_allclose(np.diff(offsets(0.3)[0, 0]), [-1, -1], atol=1e-3)
    assert calibration.likely_slope(logits[:0], logits[:0], usual=2) == 2


def test_stacking_prefers_the_learner_that_makes_up_for_the_others():
    # Equally good, but the first two make the same errors: the best mixture is ¼, ¼, ½.
    products = np.array([[0.3, 0.3, 0], [0.3, 0.3, 0], [0, 0, 0.3]])
    many, few = (judge.stack(np.ones(3), products, size, 2.0) for size in (1e5, 1e-3))
    np.testing.assert_allclose(many, [0.25, 0.25, 0.5], atol=0.01)
    np.testing.assert_allclose(few, [1 / 3] * 3, atol=0.01)
