"""What the learners choose from the data, and the safeguard that they share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.naive_bayes import MultinomialNB

import ssljax
from ssljax import EM, Data, GaussianNaiveBayes, NaiveBayes, Status
from ssljax.core import Step
from ssljax.core.folds import folds_in_order
from ssljax.estimate.shares import best_classes
from ssljax.semi.guide import Guide
from ssljax.semi.safeguard import Method, Safeguard, has_collapsed
from ssljax.testing import check_learner

ROWS = 400
BAYES = NaiveBayes()
KINDS = EM, ssljax.SelfTraining, ssljax.CoEM, ssljax.CoTraining, ssljax.TriTraining


def documents(shares, counts, seed=0):
    """Zipfian words, a few of them topical, in rows of very unequal length."""
    random = np.random.default_rng(seed)
    y = random.choice(4, ROWS, p=shares)
    words = 1 / np.arange(1, 1501) * np.where(random.random((4, 1500)) < 0.15, 8, 1)
    words[:, :30] = words[0, :30]
    words /= words.sum(1, keepdims=True)
    x = random.poisson(words[y] * random.lognormal(4.2, 0.7, (ROWS, 1)))
    firsts = [np.flatnonzero(y == c)[:count] for c, count in enumerate(counts)]
    given = np.isin(np.arange(ROWS), np.concatenate(firsts))
    return Data.from_labels(x, y, labeled=given), y


def accuracy(fit, data, y):
    return np.mean((fit.model.predict(data.x) == y)[~np.asarray(data.labeled)])


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=[pytest.mark.slow] * kind.__name__.startswith("Co"))
        for kind in KINDS
    ],
)
@pytest.mark.parametrize(
    ("shares", "counts"),
    [
        ([0.25] * 4, [5] * 4),
        ([0.55, 0.25, 0.1, 0.1], [5] * 4),
        ([0.55, 0.25, 0.1, 0.1], [12, 4, 2, 2]),
    ],
    ids=["even", "equal labels of uneven classes", "random labels"],
)
def test_no_settings_gain_on_documents(kind, shares, counts):
    data, y = documents(shares, counts)
    before = accuracy(BAYES.fit(data), data, y)
    assert accuracy(kind(BAYES).fit(data), data, y) > before + 0.1


def test_shares_that_are_given_are_held_and_wrong_ones_are_not_assumed():
    data, y = documents([0.55, 0.25, 0.1, 0.1], [5] * 4)
    rest = ~np.asarray(data.labeled)
    held = EM(BAYES, class_proportions="labeled", safeguard=False).fit(data)
    np.testing.assert_allclose(np.asarray(held.targets)[rest].mean(0), 0.25, atol=1e-3)
    assert accuracy(EM(BAYES).fit(data), data, y) > accuracy(held, data, y) + 0.1


def stripes(seed, *, is_across):
    """Two clusters: the classes, or each cut by them. 30 rows are labeled."""
    random = np.random.default_rng(seed)
    y, cluster = np.arange(ROWS) % 2, random.integers(2, size=ROWS)
    x = random.normal(size=(ROWS, 12))
    x[:, 0] += 3 * y * is_across
    x[:, 1:] += (4 * cluster if is_across else 0.9 * y)[:, None]
    return Data.from_labels(x, y, labeled=np.arange(ROWS) < (30 if is_across else 6)), y


def test_clusters_that_cut_the_classes_are_rolled_back_and_true_ones_are_not():
    base = GaussianNaiveBayes()
    (harmful, y), (helpful, _) = stripes(0, is_across=True), stripes(0, is_across=False)
    assert accuracy(EM(base, textbook=True).fit(harmful), harmful, y) < 0.6

    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), harmful, helpful)
    lost, won = jax.jit(jax.vmap(EM(base).fit))(both)
    assert lost.status == Status.ROLLED_BACK
    assert accuracy(lost, harmful, y) > accuracy(base.fit(harmful), harmful, y) - 0.02
    assert won.status == Status.CONVERGED
    assert accuracy(won, helpful, y) > accuracy(base.fit(helpful), helpful, y) + 0.1


Y = np.arange(120) % 2
SCRIPTED = Data.from_labels(np.ones((120, 1)), Y, labeled=np.arange(120) < 30)


@jax.jit
def follow(script):
    """Round t gives each row the class `script[t]`, but a labeled row its own."""

    def method_of(rows):
        def logits(number):
            guessed = jax.nn.one_hot(script[number], 2)
            return jnp.where(rows.labeled[:, None], rows.targets, guessed)

        def outcome(number):
            return Step(number, {"round": number}, converged=number == 3)

        start = jnp.int32(0)
        return Method(lambda: outcome(start), lambda _, t: outcome(t), None, logits)

    guide = Guide.of(SCRIPTED, None, None, jax.random.key(0))
    return Safeguard(method_of, SCRIPTED, guide, max_steps=3).run()


def right(tenths):
    return np.where(np.arange(120) // 2 % 5 < tenths // 2, Y, 1 - Y)


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        ([right(6), right(8), right(10), right(10)], 3),
        ([right(8), right(8), right(8), right(8)], 3),
        ([right(8), right(6), right(4), right(2)], 0),
        ([right(6), right(10), right(8), right(8)], 1),
        ([right(6), right(4), right(10), right(4)], 2),
        # The labeled rows see only gains, while the others fall into one class.
        ([right(6), right(8), *[np.where(np.arange(120) < 30, Y, 0)] * 2], 1),
    ],
    ids=["gains", "stays", "loses", "peaks", "recovers", "collapses"],
)
def test_the_last_good_round_is_kept(script, kept):
    fit = follow(np.array(script))
    assert (fit.model, fit.num_steps) == (kept, kept)
    assert fit.status == (Status.CONVERGED if kept == 3 else Status.ROLLED_BACK)
    assert fit.history["round"].tolist() == [min(t, kept) for t in range(4)]


def test_a_rare_class_that_starves_is_no_collapse():
    shares = np.array([0.99, 0.005, 0.005])
    assert not has_collapsed(shares, np.array([0.8, 0.1, 0.1]))
    assert has_collapsed(shares, np.array([0.6, 0.2, 0.2]))


def test_folds_take_each_class_in_turn_and_spare_a_lone_label():
    data = Data.from_labels([[0]] * 8, ["a", "b", "a", None, "a", "c", "b", "a"])
    assert folds_in_order(data, 3).tolist() == [0, 0, 1, -1, 2, -1, 1, 0]


def test_labels_that_are_no_random_sample_do_not_set_the_shares():
    @jax.jit
    def shares(data):
        guide = Guide.of(data, "auto", BAYES, jax.random.key(0))
        return guide.first_shares(BAYES.fit(data).model.logits(data.x), data)[1]

    y = (np.arange(ROWS) % 10 > 0).astype(int)
    x = np.random.default_rng(0).poisson(np.where(np.arange(8) % 2 == y[:, None], 3, 1))
    data = Data.from_labels(x, y)
    chosen = (np.cumsum(y) <= 20) & (y == 1) | (np.cumsum(1 - y) <= 12) & (y == 0)
    assert shares(data.with_labeled(chosen)) == pytest.approx(0.9, abs=0.04)
    # Of these 30 rows, 24 are of the large class: chance, so they count for half.
    sampled = (np.cumsum(y) <= 24) & (y == 1) | (np.cumsum(1 - y) <= 6) & (y == 0)
    assert shares(data.with_labeled(sampled)) == pytest.approx(0.85, abs=0.02)


def test_tf_idf_naive_bayes_equals_scikit_learn_on_balanced_weights(tmp_path):
    data, y = documents([0.55, 0.25, 0.1, 0.1], [12, 4, 2, 2])
    x, given = scipy.sparse.csr_array(np.asarray(data.x)), np.asarray(data.labeled)
    rows = (
        TfidfTransformer(sublinear_tf=True, norm="l1").fit_transform(x) * x.nnz / ROWS
    )
    sizes = np.bincount(y[given])
    peer = MultinomialNB(class_prior=sizes / 20)
    peer.fit(rows[given], y[given], 5 / sizes[y[given]])
    ssljax.save(tmp_path / "model.npz", NaiveBayes(tf_idf="auto").fit(data).model)
    found = ssljax.load(tmp_path / "model.npz").predict_proba(x)
    np.testing.assert_allclose(found, peer.predict_proba(rows), atol=1e-3)


def test_a_base_keeps_the_settings_that_it_was_given():
    assert BAYES.for_unlabeled_rows().tf_idf == "auto"
    assert NaiveBayes(tf_idf=False).for_unlabeled_rows().tf_idf is False
    given = GaussianNaiveBayes(variance_floor=1e-9)
    assert given.for_unlabeled_rows().variance_floor == 1e-9
    # Dense counts are no words, and stay as they are.
    table = Data.from_labels([[3, 1], [1, 9], [2, 2]], [0, 1, None])
    auto, plain = (b.fit(table).targets for b in (NaiveBayes(tf_idf="auto"), BAYES))
    np.testing.assert_allclose(auto, plain, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_checks_that_share_one_program(kind):
    checks = "probabilities", "zero_weight", "no_unlabeled_rows", "extreme_absent_row"
    check_learner(kind(BAYES), documents([0.25] * 4, [5] * 4)[0], checks=checks)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_whole_contract(kind):
    check_learner(kind(NaiveBayes(tf_idf=True)))


def test_a_best_class_allows_for_the_rounding_of_large_scores():
    top = np.float32(-500)
    scores = np.array([[top, np.nextafter(top, -np.inf), top - 0.01]], np.float32)
    assert best_classes(scores).tolist() == [[0.5, 0.5, 0]]


def sparse_counts():
    random = np.random.default_rng(0)
    y = np.r_[np.arange(9) % 3, random.choice(3, 141, p=[0.5, 0.3, 0.2])]
    x = random.poisson(np.where(np.arange(90) // 30 == y[:, None], 0.16, 0.03))
    return x, y, np.arange(150) < 15


def test_empty_rows_do_not_shrink_the_others():
    x, y, labeled = sparse_counts()
    is_kept = np.arange(150) < 40
    data = Data.from_labels(x * is_kept[:, None], y, labeled=labeled)
    weighted = ssljax.NaiveBayes(tf_idf="auto")
    without = weighted.fit(data.replace(weight=1.0 * is_kept)).model
    np.testing.assert_allclose(
        weighted.fit(data).model.predict_proba(x), without.predict_proba(x), atol=1e-5
    )
    assert np.mean(ssljax.EM(ssljax.NaiveBayes()).fit(data).model.predict(x) == y) > 0.7


def test_a_gain_is_measured_from_the_base_as_the_learner_fills_it_in():
    base = ssljax.GaussianNaiveBayes()
    assert ssljax.EM(base).baseline().variance_floor == "auto"
    assert ssljax.CoTraining(base).baseline().variance_floor == "auto"
    assert ssljax.EM(base, textbook=True).baseline().variance_floor is None


def test_a_given_tolerance_and_given_shares_are_obeyed():
    x, y, labeled = sparse_counts()
    data, shares = Data.from_labels(x, y, labeled=labeled), [0.1, 0.1, 0.8]
    fit = ssljax.EM(ssljax.NaiveBayes(), tol=0.9, safeguard=False).fit(data)
    assert fit.num_steps < 3
    votes = ssljax.ModifiedYarowsky(class_proportions=shares, safeguard=False).fit(data)
    np.testing.assert_allclose(votes.targets[15:].mean(0), shares, atol=1e-3)
