import re
import runpy
import types
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from sklearn.linear_model import LogisticRegression

import ssljax
from ssljax import Data
from ssljax.core.traces import Trace, row_keys
from ssljax.estimate import grounds

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(["ham", "spam"], 2000, p=[0.7, 0.3])
X = RANDOM.normal(size=(2000, 2)) + [2.6, 0] * (Y == "spam")[:, None]
DATA = Data.from_labels(X, Y, labeled=np.arange(2000) < 100)


@pytest.fixture(scope="module")
def model():
    return ssljax.GaussianNaiveBayes().fit(DATA).model


def test_every_claim_holds_of_the_population(model):
    rows = ssljax.rows_to_check(DATA, 400)
    assert rows.min() >= 100
    assert rows[:9].tolist() == ssljax.rows_to_check(DATA, 9).tolist()
    found = ssljax.audit(model, X[rows], Y[rows], population=X, training=DATA)
    is_right = model.predict(X) == Y
    assert found.accuracy.low < is_right.mean() < found.accuracy.high
    share = found.shares["spam"]
    assert share.low < np.mean(Y == "spam") < share.high
    assert is_right[found.accepts(X)].mean() >= 0.95
    assert found.accepted == found.accepts(X).mean() > 0.4
    assert [each[0] for each in found.sets(X)] == model.predict(X).tolist()
    careful = ssljax.audit(
        model, X[rows], Y[rows], population=X, coverage=0.98, per_class=False
    )
    sets = careful.sets(X)
    covered = np.mean([y in each for y, each in zip(Y, sets, strict=True)])
    assert covered == pytest.approx(0.98, abs=0.015)
    assert careful.set_sizes[2] == np.mean([len(each) == 2 for each in sets])
    assert f"Sets of {np.mean([*map(len, sets)]):.1f} possible" in str(careful)
    for words in "drawn at random", "spam", "may be accepted unread":
        assert words in " ".join(str(found).split())

    alone = ssljax.audit(model, X[rows], Y[rows]).shares["spam"]
    exact = scipy.stats.binomtest(sum(Y[rows] == "spam"), 400).proportion_ci(0.9)
    assert alone[1:] == pytest.approx(tuple(exact))
    assert share.high - share.low < 0.8 * (alone.high - alone.low)

    points = found.plot().axes[0].lines[1]
    assert np.mean(points.get_ydata()) == pytest.approx(found.accuracy.estimate)


def test_rows_that_were_chosen_are_refused(model):
    unsure = 100 + np.argsort(np.max(np.array(model.predict_proba(X[100:])), 1))[:100]
    equal = np.r_[np.flatnonzero(Y == "ham")[-80:], np.flatnonzero(Y == "spam")[-80:]]
    for rows in unsure, equal:
        for given in {"population": X[100:]}, {"training": DATA}:
            with pytest.raises(ValueError, match="do not look drawn at random"):
                ssljax.audit(model, X[rows], Y[rows], **given)


@pytest.mark.parametrize(
    ("rows", "given"),
    [
        (np.r_[:100], {}),
        (np.r_[90:240], {}),
        (RANDOM.permutation(np.r_[70:220]), {}),
        (RANDOM.permutation(np.r_[96:196]), {"training": DATA}),
    ],
)
def test_training_rows_among_the_checked_are_refused(model, rows, given):
    with pytest.raises(ValueError, match="labeled in the training data"):
        ssljax.audit(model, X[rows], Y[rows], **given)


@pytest.mark.parametrize("num_unlabeled", [0, 20])
def test_copied_training_rows_do_not_pass_for_a_table_of_few_rows(model, num_unlabeled):
    counts = 4 if num_unlabeled == 0 else RANDOM.integers(2, 6, 50)
    rows = np.r_[np.arange(50).repeat(counts), 100 : 100 + num_unlabeled]
    data = Data.from_labels(X[rows], Y[rows], labeled=rows < 100)
    with pytest.raises(ValueError, match="labeled in the training data"):
        ssljax.audit(model, X[:50], Y[:50], training=data)


@hypothesis.given(
    st.integers(0, 2**16), st.sampled_from([2, 8, 30, 1000]), st.integers(0, 400)
)
def test_a_random_draw_counts_in_full_however_often_rows_repeat(seed, size, unlabeled):
    x = np.random.default_rng(seed).integers(size, size=(250 + unlabeled, 2))
    keys = row_keys(x, None)
    trace = Trace.of_keys(keys[150:], np.arange(100 + unlabeled) < 100, is_exact=False)
    grounds.refuse_training_rows(trace, keys[:150], x[:150, 0])
    usual = trace.num_repeats, trace.num_rows
    assert len(grounds.without_copies(keys[:150], x[:150, 0] % 2, *usual)) == 150


def test_a_trace_confirms_no_row_and_is_no_part_of_the_structure(model):
    trace, keys = model.training_trace, row_keys(X, None)
    assert trace.marks(keys[:100]).all()
    assert trace.marks(keys[100:]).mean() == pytest.approx(1 / 8, abs=0.02)
    fewer = ssljax.GaussianNaiveBayes().fit(DATA.with_labeled(np.arange(2000) < 50))
    assert jax.tree.structure(fewer.model) == jax.tree.structure(model)
    assert ssljax.audit(fewer.model, X[50:100], Y[50:100]).accuracy.low > 0.5


def test_a_kept_model_knows_its_labeled_rows():
    folder = Path(__file__).parents[1] / "saving"
    x, y = runpy.run_path(str(folder / "keep.py"))["counts"](0, 30)
    kept = ssljax.load(folder / "format3/trace.npz")
    for rows in x[:15], scipy.sparse.csr_array(x[:15]):
        assert kept.training_trace.marks(row_keys(rows, None)).all()
    with pytest.raises(ValueError, match="labeled in the training data"):
        ssljax.audit(kept, x[:15], y[:15])


@hypothesis.settings(max_examples=10)
@hypothesis.given(st.integers(0, 2**16), st.booleans(), st.booleans())
def test_copies_of_checked_rows_are_no_further_evidence(model, seed, is_even, alone):
    random = np.random.default_rng(seed)
    rows = random.choice(np.r_[100:2000], 40, replace=False)
    copies = random.permutation(
        rows.repeat(4 if is_even else random.integers(1, 6, 40))
    )
    given = {} if alone else {"population": X[100:]}
    once = ssljax.audit(model, X[rows], Y[rows], **given)
    with pytest.warns(UserWarning, match=f"{len(copies) - 40} checked rows are copies"):
        often = ssljax.audit(model, X[copies], Y[copies], **given)
    assert (often.accuracy, often.threshold) == (once.accuracy, np.inf)


def test_texts_of_unknown_words_are_no_copies_and_training_texts_are_refused():
    def noise():
        return [" ".join(map("w{}x".format, RANDOM.integers(10**9, size=8))) for _ in y]

    y = ["pos", "neg"] * 40
    texts = noise()
    data = Data.from_texts(texts, y, characters=False)
    model = ssljax.LogisticRegression().fit(data).model
    for given in {}, {"training": data}:
        with pytest.raises(ValueError, match="labeled in the training data"):
            ssljax.audit(model, [f" {text.upper()}" for text in texts], y, **given)
    assert ssljax.audit(model, noise(), y).accuracy == pytest.approx(
        (0.5, 0.4, 0.6), 0.01
    )


def test_rows_left_without_a_label_may_be_of_any_class(model):
    rows = np.r_[100:250]
    is_wrong = model.predict(X[rows]) != Y[rows]
    with pytest.warns(UserWarning, match="allows for the worst"):
        found = ssljax.audit(model, X[rows], np.where(is_wrong, None, Y[rows]))
    whole = ssljax.audit(model, X[rows], np.char.upper(Y[rows]))
    assert (found.accuracy.low, found.threshold) == (
        whole.accuracy.low,
        whole.threshold,
    )
    assert found.shares["spam"].low < whole.shares["spam"].low
    assert found.shares["spam"].high > whole.shares["spam"].high
    with pytest.raises(ValueError, match="100 of the 150 checked rows have no label"):
        ssljax.audit(model, X[rows], [*Y[rows[:50]], *[None] * 100])


def test_rows_that_repeat_by_nature_are_not_taken_for_training_rows(model):
    data = Data.from_labels(X.round(), Y, labeled=np.arange(2000) < 100)
    assert not ssljax.audit(
        model, X[100:200].round(), Y[100:200], training=data
    ).warnings


def test_new_and_missing_labels_and_too_few_rows_are_said_plainly():
    model = LogisticRegression().fit(X[:100], Y[:100])
    with pytest.warns(
        UserWarning, match="not know 'eggs'|1 of the checked rows have no"
    ):
        found = ssljax.audit(
            model, [[-2, 0]] * 4, ["ham", "ham", "eggs", None], population=[[-2, 0]]
        )
    assert found.accuracy.estimate == pytest.approx(2 / 3)
    assert found.shares["eggs"].high > 1 / 3
    assert found.sets([[-2, 0]]) == [("ham", "spam", "eggs")]
    assert not found.accepts(X).any()
    for words in "at least 45 checked rows", "at least 9 checked rows":
        assert words in " ".join(str(found).split())


def test_bad_input_names_its_cause(model):
    with pytest.raises(ValueError, match="none of the model's classes"):
        ssljax.audit(model, X[:2], [0, 1])
    with pytest.raises(ValueError, match="No checked row has a label"):
        ssljax.audit(model, X[:2], [None, ""])
    with pytest.raises(TypeError, match=r"such as fit\.model"):
        ssljax.audit(ssljax.NaiveBayes(), X[:2], Y[:2])
    with pytest.raises(TypeError, match="Only training= takes a Data"):
        ssljax.audit(model, X[:2], Y[:2], population=DATA)
    with pytest.raises(ValueError, match="only 1,900 rows are left"):
        ssljax.rows_to_check(DATA, 1901)


@pytest.mark.parametrize(
    ("sure", "unsure", "shown"),
    [(0.8, 0.6, "0.8000"), (0.91236, 0.6, "0.9123"), (0.999996, 0.999991, "0.999996")],
)
def test_the_printed_threshold_accepts_the_same_rows(sure, unsure, shown):
    scores = np.float32([sure] * 80 + [unsure] * 20)
    model = types.SimpleNamespace(
        classes=(0, 1), predict_proba=lambda p: np.c_[p, 1 - p]
    )
    found = ssljax.audit(model, scores, [0] * 80 + [1] * 20, per_class=False)
    assert f"confidence of {shown} or" in " ".join(str(found).split())
    assert np.mean(scores >= float(shown)) == found.accepted == 0.8


@pytest.mark.parametrize("odd", [-1, "None"])
def test_an_unknown_label_of_any_type_counts_as_a_mistake(odd):
    model = LogisticRegression().fit(X[:100], 1 * (Y[:100] == "spam"))
    with pytest.warns(UserWarning, match=re.escape(f"not know {odd!r}")):
        found = ssljax.audit(model, [[-2, 0]] * 4, [odd, 0, 0.0, 1])
    shares = {label: share.estimate for label, share in found.shares.items()}
    assert shares == {0: 0.5, 1: 0.25, odd: 0.25}
    assert found.accuracy.estimate == 0.5


@pytest.mark.filterwarnings("error")
def test_one_row_of_many_classes_gives_each_its_line():
    model = types.SimpleNamespace(classes=range(77), predict_proba=np.asarray)
    said = str(ssljax.audit(model, np.eye(77)[:1], [0], population=np.eye(77)[:1]))
    assert said.startswith("From 1 checked row.")
    assert sum(line.startswith("  ") for line in said.splitlines()) == 78
