import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import make_moons
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import ssljax
from ssljax import Auto, Data
from ssljax.auto import candidates, problem, solving, weighing
from ssljax.auto.fitting import Candidate, Fitted, Stage
from ssljax.auto.judge import Judge, weigh_by_loss
from ssljax.estimate.shares import estimate_shares
from ssljax.testing import check_learner

ROWS = 400
FIRST = np.arange(ROWS)


def documents(seed, share=0.5):
    """Sparse counts in two topics. The first rows alternate between them."""
    topics = np.random.default_rng(0).gamma(0.5, 0.15, (2, 200)) + 0.03
    random = np.random.default_rng(seed)
    y = np.where(FIRST < 20, FIRST % 2, random.random(ROWS) < share)
    return scipy.sparse.csr_array(random.poisson(topics[y])), y


def moons():
    x, y = make_moons(ROWS, noise=0.05, shuffle=False, random_state=0)
    return x, y, np.isin(FIRST, [100, 300])


def accuracy(model, x, y):
    return np.mean(model.predict(x) == y)


def test_contract():
    check_learner(Auto())


def test_text_gains_and_finds_proportions_that_the_labels_hide(tmp_path):
    (x, y), test = documents(1, 0.85), documents(2, 0.85)
    data = Data.from_labels(x, y, labeled=FIRST < 6)
    fit, alone = Auto().fit(data), ssljax.NaiveBayes(0.1).fit(data)
    assert accuracy(fit.model, *test) > accuracy(alone.model, *test) + 0.04
    assert dict(fit.explanation.proportions)[1] == pytest.approx(0.85, abs=0.12)
    assert sum(trial.weight for trial in fit.explanation.trials) == pytest.approx(1)
    assert "EM, naive Bayes" in fit.explanation.details

    ssljax.save(tmp_path / "auto.npz", fit.model)
    np.testing.assert_array_equal(
        ssljax.load(tmp_path / "auto.npz").predict_proba(test[0]),
        fit.model.predict_proba(test[0]),
    )
    with pytest.raises(ValueError, match="negative"):
        fit.model.predict(-test[0])
    assert (
        fit.model.holds_rows
    )  # These counts are too dense for naive Bayes to stand in.


def test_seed_rules_are_no_truth_to_score_against():
    x, _ = documents(1, 0.5)
    fit = Auto(use_unlabeled=False).fit(ssljax.seed_data(x, {0: "a", 1: "b"}))
    assert {trial.accuracy for trial in fit.explanation.trials} == {None}
    assert "no true label to score against" in fit.explanation.verdict


def test_one_label_a_class_follows_a_clear_gap_in_any_units():
    x, y, labeled = moons()
    x = x * [1, 1000] + [5e3, 0]
    fit = Auto().fit(Data.from_labels(x, y, labeled=labeled))
    predicted = jax.jit(lambda model: model.predict_index(x))(fit.model)
    assert np.mean(predicted == y) > 0.97
    assert fit.model.holds_rows
    assert fit.explanation.helped is None
    assert "no evidence" in str(fit)


def test_it_says_when_unlabeled_rows_do_not_help_and_loses_nothing():
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, 2)) + np.outer(FIRST % 2, [0, 12])
    y = (x[:, 0] > 0) * 1  # The boundary runs through both clusters.
    data = Data.from_labels(x, y, labeled=FIRST < 60)
    fit = Auto().fit(data)
    assert fit.explanation.helped is False
    assert "did not seem to help" in str(fit)
    supervised = ssljax.LogisticRegression().fit(data).model
    assert accuracy(fit.model, x, y) > accuracy(supervised, x, y) - 0.02


def test_a_handful_of_labels_must_bear_out_the_clusters_of_a_table():
    def doubt(num_labels, share_right):
        truth = np.eye(2)[np.arange(num_labels) % 2]
        guesses = np.where(
            FIRST[:num_labels, None] < share_right * num_labels, truth, 1 - truth
        )
        rows, half = np.arange(num_labels), np.full(2, 0.5)
        judge = Judge(
            weight=np.ones(num_labels),
            unlabeled=rows < 0,
            is_shifted=False,
            held=rows,
            folds=rows % 5,
            units=rows,
            truth=truth,
            counts=truth.sum(0),
            shares=half,
        )
        return weighing._doubt(np.ones(1), guesses[None], judge)

    # 12 right of 16 are two standard errors above chance, of the five that convince.
    found = [doubt(16, 0.5), doubt(16, 0.75), doubt(40, 0.5), doubt(60, 0.5)]
    assert found == pytest.approx([1, 0.6, 0.4, 0])


def test_with_all_labels_it_keeps_a_true_imbalance():
    def sample(seed):
        random = np.random.default_rng(seed)
        y = (random.random(ROWS) < 0.1) * 1
        return random.normal(size=(ROWS, 2)) + y[:, None], y

    data, test = Data.from_labels(*sample(0)), sample(1)
    supervised = ssljax.LogisticRegression().fit(data).model
    assert accuracy(Auto().fit(data).model, *test) > accuracy(supervised, *test) - 0.025


def test_past_the_limit_it_fits_a_sample_and_labels_every_row(monkeypatch):
    monkeypatch.setattr(problem, "MOST_ROWS", ROWS)
    x, y = make_moons(1000, noise=0.05, random_state=0)
    fit = Auto().fit(Data.from_labels(x, y, labeled=np.arange(1000) < 20))
    assert "20 labeled and 380 unlabeled" in fit.explanation.setting
    assert np.mean(np.argmax(fit.targets, 1) == y) > 0.97


def test_a_given_graph_labels_rows_whose_features_are_noise():
    random, y = np.random.default_rng(0), FIRST % 2
    graph = (random.random((ROWS, ROWS)) < 0.03) & (y[:, None] == y)
    data = Data.from_labels(
        random.normal(size=(ROWS, 2)),
        y,
        labeled=FIRST < 10,
        graph=scipy.sparse.csr_array(graph),
    )
    assert np.mean(np.argmax(Auto().fit(data).targets, 1) == y) > 0.97


def test_one_more_candidate_is_weighed_and_a_failed_one_is_reported(monkeypatch):
    class Broken(Candidate):
        def fits(self, lessons):
            return (Fitted(None, np.nan * lesson.targets) for lesson in lessons)

    def with_two_more(problem):
        (source,), (linear, *_) = problem.sources, candidates.list_candidates(problem)
        on = Stage.LABELS, source, "scaled", ssljax.KNN(1)
        return [linear, Candidate("nearest", *on), Broken("broken", *on)]

    monkeypatch.setattr(solving, "list_candidates", with_two_more)
    x, y, _ = moons()
    fit = Auto(use_unlabeled=False).fit(Data.from_labels(x, y, labeled=FIRST % 4 == 0))
    weights = {trial.name: trial.weight for trial in fit.explanation.trials}
    assert weights["nearest"] > 0.8
    assert weights["broken (failed)"] == 0
    assert accuracy(fit.model, x, y) > 0.97


def test_the_baseline_is_supervised_and_tracing_is_refused():
    x, y, _ = moons()
    (row, *_) = ssljax.compare({"Auto": Auto()}, x, y, labels_per_class=3, draws=1).rows
    assert row["learner"] == "supervised Auto"
    assert row["accuracy"] < 0.93
    with pytest.raises(TypeError, match="plans on the host"):
        jax.jit(Auto().fit)(Data.from_labels(x, y))
    with pytest.raises(TypeError, match="inside another learner"):
        ssljax.EM(Auto()).fit(Data.from_labels(x, y))


def test_linear_discriminant_without_shrinkage_ignores_units():
    y = np.arange(48) % 3
    x = np.random.default_rng(0).normal(size=(48, 12)) + y[:, None] / 2
    plain, scaled = (
        ssljax.LinearDiscriminant(0.0)
        .fit(Data.from_labels(rows, y))
        .model.predict_proba(rows)
        for rows in (x, x * np.geomspace(1e-2, 1e3, 12))
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-3)


def test_linear_discriminant_is_scikit_learns():
    y = np.arange(48) % 4 % 3
    x = np.random.default_rng(0).normal(size=(48, 12)) + y[:, None] / 2 + 100
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1).fit(x, y)
    model = ssljax.LinearDiscriminant().fit(Data.from_labels(x, y)).model
    np.testing.assert_allclose(model.predict_proba(x), peer.predict_proba(x), atol=1e-3)
    check_learner(ssljax.LinearDiscriminant())


def test_smoothing_converges_to_its_linear_system():
    random = np.random.default_rng(0)
    x, graph = random.normal(size=(6, 2)), random.random((6, 6))
    root = np.sqrt((graph + graph.T).sum(1))
    spread = np.linalg.inv(np.eye(6) - 0.8 * (graph + graph.T) / np.outer(root, root))
    expected = spread @ x / spread.sum(1, keepdims=True)
    np.testing.assert_allclose(
        ssljax.smooth_features(x, graph, steps=80), expected, atol=1e-5
    )


def test_evidence():
    weights = weigh_by_loss(np.array([0.22, 0.32]), 100, 0.6)  # The error is 0.05.
    assert weights[1] / weights[0] == pytest.approx(np.exp(-1.2))
    # The labels' sampling variance is 0.048, as is the classifier's: meet halfway.
    shares = estimate_shares([4, 6], [0.5, 0.5], variance=0.048, accuracy=0.7)
    np.testing.assert_allclose(shares, [0.45, 0.55])


def test_very_many_classes_get_fewer_and_shorter_fits(monkeypatch):
    monkeypatch.setattr(problem, "_MANY_CLASSES", 10)
    monkeypatch.setattr(problem, "_MODEST", 1000)
    monkeypatch.setattr(problem, "_ENOUGH_HELD", 30)
    random, y = np.random.default_rng(0), FIRST % 12
    x = 3 * np.eye(12)[y] + random.normal(size=(ROWS, 12)) / 2
    fit = Auto().fit(Data.from_labels(x, y, labeled=FIRST < 60))
    assert accuracy(fit.model, x, y) > 0.98
    assert np.asarray(fit.out_of_fold).any(1).sum() == 36  # Three folds of five.
    assert sorted(ssljax.doubtful_labels(fit)) == [*range(60)]
    assert "trees" not in fit.explanation.details
