import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.metrics import f1_score, recall_score

from ssljax import (
    EM,
    BernoulliNaiveBayes,
    Comparison,
    Data,
    NaiveBayes,
    Status,
    compare,
    grid,
    seed_data,
)
from ssljax.core import pytree
from ssljax.experiment import metrics

RANDOM = np.random.default_rng(0)
Y = np.arange(120) % 2
X = RANDOM.poisson(np.where(np.arange(30) % 2 == Y[:, None], 0.6, 0.2))
LEARNER = EM(NaiveBayes(), textbook=True)


@pytest.fixture(scope="module")
def result():
    return compare({"_EM $1$": LEARNER}, X, Y, labels_per_class=[3, 1], draws=6)


def spy():
    seen = []

    @pytree
    class Spy(EM):
        def fit(self, data, *, key=None):
            seen.append(data)
            return LEARNER.fit(data, key=key)

    return Spy(NaiveBayes()), seen


def test_gains_and_intervals_equal_a_paired_t_test(result):
    frame = pd.DataFrame(result.rows).query("labels == 2")
    table = frame.pivot(index="draw", columns="learner", values="accuracy")
    em, baseline = table["_EM $1$"], table["supervised NaiveBayes"]
    interval = scipy.stats.ttest_rel(em, baseline).confidence_interval()
    summary = result.summary[1]
    assert (summary["gain_low"], summary["gain_high"]) == pytest.approx(interval)
    assert (summary["accuracy"], summary["std"]) == pytest.approx((em.mean(), em.std()))
    assert summary["gain"] > 0.05
    assert f"{100 * summary['gain']:+.1f}" in str(result)


def test_plot_shows_each_learner_by_its_name(result):
    (ax,) = result.plot().axes
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["supervised NaiveBayes", "_EM $1$"]
    expected = [100 * entry["accuracy"] for entry in result.summary[1::2]]
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, [[2, 6], expected])


def test_a_draw_can_be_reproduced_by_hand():
    learner, seen = spy()
    y = np.where(np.arange(120) < 100, Y, None)
    rows = compare({"EM": learner}, X, y, labels_per_class=[2, 5], draws=2).rows
    masks = [np.asarray(data.labeled) for data in seen]
    assert [np.bincount(Y[mask]).tolist() for mask in masks[::2]] == [[2, 2], [5, 5]]
    assert (masks[0] <= masks[2]).all()
    assert (masks[0] != masks[1]).any()
    hidden = ~masks[0] & (np.arange(120) < 100)
    assert not masks[0][100:].any()
    for row, fitted in zip(rows, (NaiveBayes(), LEARNER), strict=False):
        predicted = fitted.fit(seen[0]).model.predict(X)
        assert row["accuracy"] == pytest.approx((predicted == Y)[hidden].mean())


def test_random_labels_cover_every_class():
    learner, seen = spy()
    compare({"EM": learner}, X, np.arange(120) < 3, num_labels=4, draws=3)
    for data in seen:
        assert data.labeled.sum() == 4
        assert np.asarray(data.targets).any(0).all()


def test_unlabeled_test_rows_are_not_mistakes_but_unseen_classes_are():
    x = [[3, 0], [2, 0], [0, 2], [0, 3]]
    for y, expected in [([0, None, None, 1], 1), ([0, 7, None, 1], 2 / 3)]:
        found = compare(
            {"EM": LEARNER}, x, [0, 0, 1, 1], labels_per_class=2, draws=1, test=(x, y)
        )
        assert found.rows[1]["accuracy"] == pytest.approx(expected)
    assert found.summary[1]["gain_low"] is None
    assert "66.7" in str(found)


def test_copies_of_the_labeled_rows_are_not_scored():
    rows, (learner, seen) = np.arange(120) // 4, spy()
    x, y, options = X[rows], Y[rows], {"labels_per_class": 10, "draws": 1}
    for test in None, (x, y):
        found = compare({"EM": learner}, x, y, test=test, **options)
        is_new = ~np.isin(rows, rows[np.asarray(seen[-1].labeled)])
        is_right = LEARNER.fit(seen[-1]).model.predict(x) == y
        assert found.rows[1]["accuracy"] == pytest.approx(is_right[is_new].mean())
    assert f"{120 - is_new.sum()} copies" in str(found)
    with pytest.raises(ValueError, match="left without the copies"):
        compare({"EM": LEARNER}, X, Y, num_labels=120, test=(X, Y))


def test_no_verdict_rests_on_one_test_row_or_on_seed_rules():
    @pytree
    class Steady(NaiveBayes):
        def fit(self, data, *, key=None):
            return NaiveBayes().fit(
                Data.from_labels(X, Y if self.alpha == 1 else 1 - Y)
            )

    x = np.eye(30)[:3] * 9
    options = {"num_labels": 2, "draws": 3, "baseline": Steady(2)}
    found = compare({"right": Steady(1)}, X, Y, test=(x, [0, 1, 1]), **options)
    assert found.summary[1]["gain_low"] == pytest.approx(1 / 3)
    assert "unclear: too few rows" in str(found)
    with pytest.raises(ValueError, match="seed rules"):
        compare({"EM": LEARNER}, seed_data(X, {0: "a", 1: "b"}), num_labels=2)


def test_each_learner_is_paired_with_its_own_base():
    learners = {
        "a": LEARNER,
        "b": EM(NaiveBayes(alpha=2), textbook=True),
        "c": BernoulliNaiveBayes(),
    }
    options = {"labels_per_class": 1, "draws": 1}
    rows = compare(learners, Data.from_labels(X, Y), **options).rows
    assert [row["baseline"] for row in rows[3:]] == [
        "supervised NaiveBayes (for a)",
        "supervised NaiveBayes (for b)",
        "supervised BernoulliNaiveBayes",
    ]
    shared = compare(learners, X, Y, baseline=NaiveBayes(), **options).rows
    assert {row["baseline"] for row in shared[1:]} == {"supervised NaiveBayes"}


def failing_on(calls):
    count = iter(range(99))

    @pytree
    class Failing(NaiveBayes):
        def fit(self, data, *, key=None):
            fit = NaiveBayes().fit(data, key=key)
            return fit.replace(status=Status.NONFINITE) if next(count) in calls else fit

    return Failing()


@pytest.mark.parametrize("calls", [[1], [0, 1, 2]])
def test_no_gain_over_a_baseline_that_failed(calls):
    options = {"labels_per_class": 1, "draws": 3, "baseline": failing_on(calls)}
    found = compare({"EM": LEARNER}, X, Y, **options)
    assert [row["draw"] for row in found.rows[1::2] if row["gain"] is None] == calls
    summary = found.summary[1]
    assert (summary["gain"], summary["baseline_failures"]) == (None, len(calls))
    assert "none: the baseline failed" in str(found)
    assert np.isnan(found.plot().axes[0].lines[0].get_ydata()[0]) == (len(calls) == 3)


def test_a_failed_fit_is_left_out_of_the_mean_accuracy():
    options = {"labels_per_class": 1, "draws": 3, "baseline": NaiveBayes()}
    found = compare({"NB": failing_on([0])}, X, Y, **options)
    expected = np.mean([row["accuracy"] for row in found.rows[2::2]])
    assert found.summary[1]["accuracy"] == pytest.approx(expected)
    assert found.summary[1]["gain"] is None


@pytest.mark.parametrize(
    ("gains", "status", "verdict"),
    [
        ([-0.1, -0.11], "CONVERGED", "hurts"),
        ([0.1, 0.11], "MAX_STEPS", "helps"),
        ([0.1, -0.05], "CONVERGED", "unclear"),
        ([-0.5, -0.5], "NONFINITE", "2 of 2 fits failed"),
    ],
)
def test_verdict(gains, status, verdict):
    common = {"learner": "EM", "labels": 2, "baseline": "NB", "status": status}
    rows = [
        {**common, "draw": draw, "accuracy": 0.5 + gain, "gain": gain}
        for draw, gain in enumerate(gains)
    ]
    assert verdict in str(Comparison(rows, "the test set"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either labels_per_class or num_labels"),
        ({"labels_per_class": [61]}, "class 0 has only 60"),
        ({"labels_per_class": [60]}, "some must stay hidden"),
        ({"labels_per_class": [0]}, "at least 1"),
        ({"num_labels": [1]}, "at least 2"),
        ({"num_labels": 2, "draws": 0}, "draws must be"),
        ({"num_labels": 2, "test": (X, Y[:3])}, "test y has shape"),
        ({"num_labels": 2, "test": (X, np.array(["a", "b"])[Y])}, "none is among"),
        ({"num_labels": 2, "test": (X[:, :3], Y)}, "3 columns"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare({"EM": LEARNER}, X, Y, **options)


def log_loss(y, proba):
    return -np.log(proba[np.arange(len(y)), y]).mean()


def test_failed_fits_have_no_loss():
    options = {"labels_per_class": 1, "draws": 1, "baseline": NaiveBayes()}
    found = compare({"NB": failing_on([0])}, X, Y, metrics=log_loss, **options)
    assert found.summary[1]["log_loss"] is found.records()[1]["value"] is None
    assert "1 of 1 fits failed" in found.to_markdown()


def test_metrics_equal_scikit_learns():
    y, proba = RANDOM.choice([0, 1, 4], 50), RANDOM.dirichlet([1, 1, 1, 0.001], 50)
    assert metrics.macro_f1(y, proba) == pytest.approx(
        f1_score(y, proba.argmax(1), average="macro")
    )
    assert metrics.balanced_accuracy(y, proba) == pytest.approx(
        recall_score(y, proba.argmax(1), labels=[0, 1, 4], average="macro")
    )


def test_records_axes_and_tables():
    name = r"a|b_c\ 5% [x]"
    options = {"labels_per_class": [1, 3], "draws": 4, "seeds": 2}
    found = compare({name: LEARNER}, X, Y, metrics=["macro_f1", log_loss], **options)
    assert [*found.axes] == ["learner", "labels", "draw", "seed", "metric"]
    assert found.scores.shape == (2, 2, 4, 2, 2)
    frame = pd.DataFrame(found.records())
    own = frame.query("learner == @name and labels == 6 and metric == 'log_loss'")
    np.testing.assert_allclose(own.value, found.scores[1, 1, ..., 1].ravel())

    # Seeds of one draw are no new draws.
    f1 = found.scores[:, 0, :, 0, 0].filled()
    low, high = 100 * np.array(
        scipy.stats.ttest_rel(f1[1], f1[0]).confidence_interval()
    )
    markdown, latex = found.to_markdown("macro_f1"), found.to_latex()
    assert f"{low:+.1f} to {high:+.1f}" in markdown
    assert r"a\|b\_c\\ 5% \[x\]" in markdown
    assert r"a\textbar{}b\_c\textbackslash{} 5\% {[}x] & " in latex
    assert latex.count(r" \\") == 5
    assert found.metrics == {"macro_f1": 1, "log_loss": -1}


@pytest.mark.parametrize(
    "validation", [None, (X[60:90], Y[60:90])], ids=["folds", "rows"]
)
def test_settings_are_chosen_without_the_test_rows(validation):
    learners = {"NB": grid(NaiveBayes(), {"alpha": [1e4, 0.7]})}
    options = {"labels_per_class": 15, "draws": 2, "validation": validation}
    for y in Y[90:], 1 - Y[90:]:  # On swapped labels, the first would do better.
        found = compare(
            learners, X[:60], Y[:60], test=(X[90:], y), metrics=log_loss, **options
        )
        assert {record["alpha"] for record in found.records()} == {0.7}
    plain = compare(
        {"NB": NaiveBayes(0.7)}, X[:60], Y[:60], test=(X[90:], y), **options
    )
    assert [r["accuracy"] for r in found.rows] == [r["accuracy"] for r in plain.rows]


def test_a_grid_under_all_draws_compiles_once():
    traces = []

    @pytree
    class Counted(EM):
        def train(self, data, key):
            traces.append("fit")
            return super().train(data, key)

    learner = Counted(NaiveBayes(), max_steps=2, textbook=True)
    learners = grid(learner, {"base.alpha": [1, 2], "unlabeled_weight": [0.1, 1]})
    options = {"labels_per_class": [3, 4], "draws": 2, "test": (X[90:], Y[90:])}
    rows = compare({"EM": learners}, X[:90], Y[:90], **options).rows
    assert traces == ["fit"]
    assert [[*row["settings"]] for row in rows[:2]] == [
        ["alpha"],
        ["base.alpha", "unlabeled_weight"],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels_per_class": 1}, "more than one label in a class"),
        ({"validation": (X, Y)}, "in training or in validation"),
        ({"validation": (X[:3], [0, 1, 5])}, "holds 5, which is none"),
        ({"metrics": "f1"}, "nor one of"),
        ({"metrics": {"gain": log_loss}}, "cannot be called 'gain'"),
        ({"metrics": lambda y, proba: proba.max(1).mean()}, "Put another first"),
        ({"metrics": lambda y, proba: proba}, "one finite number"),
    ],
)
def test_bad_arguments_for_a_grid(options, message):
    learners = {"NB": grid(NaiveBayes(), {"alpha": [1, 2]})}
    with pytest.raises(ValueError, match=message):
        compare(learners, X, Y, **{"labels_per_class": 2} | options)
