import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB

from ssljax import BernoulliNaiveBayes, Data, GaussianNaiveBayes, NaiveBayes
from ssljax.testing import check_learner

FORMS = pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
RANDOM = np.random.default_rng(0)
X = RANDOM.poisson(1.0, (40, 6)).astype(float)
Y = np.arange(40) % 3
WEIGHT = RANDOM.uniform(0.2, 2, 40)


def probabilities(learner, x, y, queries, **options):
    model = learner.fit(Data.from_labels(x, y, **options)).model
    return np.asarray(model.predict_proba(queries))


@pytest.mark.parametrize(
    "learner",
    [NaiveBayes(document_length=10), BernoulliNaiveBayes(), GaussianNaiveBayes()],
    ids=repr,
)
def test_contract(learner):
    check_learner(learner)


@pytest.mark.parametrize(
    ("learner", "weight", "expected"),
    [
        (BernoulliNaiveBayes(), [0.6, 0.2, 0.3], 0.617733),
        (BernoulliNaiveBayes(), None, 0.542373),
        (BernoulliNaiveBayes(alpha=1e-9), [0.6, 0.2, 0.3], 0.735294),
        (NaiveBayes(), [0.6, 0.2, 0.3], 0.582640),
        (NaiveBayes(), None, 0.438596),
    ],
)
def test_spam_table(learner, weight, expected):
    # Søgaard's example; the columns are zebra, viagra and venus.
    x, y = [[0, 1, 0], [1, 0, 0], [0, 0, 1]], ["spam", "non-spam", "non-spam"]
    actual = probabilities(learner, x, y, [[0, 1, 1]], weight=weight)
    assert actual[0, 1] == pytest.approx(expected, abs=2e-6)


@FORMS
@pytest.mark.parametrize(
    ("learner", "peer"),
    [
        (NaiveBayes(alpha=0.3), MultinomialNB(alpha=0.3)),
        (BernoulliNaiveBayes(alpha=0.3), BernoulliNB(alpha=0.3)),
        (GaussianNaiveBayes(), GaussianNB()),
    ],
    ids=["multinomial", "bernoulli", "gaussian"],
)
def test_equals_scikit_learn_on_the_labeled_rows(learner, peer, form):
    mask = np.arange(40) < 32
    actual = probabilities(learner, form(X), Y, form(X), weight=WEIGHT, labeled=mask)
    peer.fit(X[mask], Y[mask], sample_weight=WEIGHT[mask])
    np.testing.assert_allclose(actual, peer.predict_proba(X), atol=1e-5)


def test_scaling_equals_scaled_input_and_an_empty_document_gets_the_prior():
    x = np.vstack([np.zeros(6), X[1:]])
    scaled = 20 * x / np.maximum(x.sum(1, keepdims=True), 1)
    actual = probabilities(NaiveBayes(document_length=20), x, Y, x)
    expected = MultinomialNB().fit(scaled, Y).predict_proba(scaled)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_allclose(actual[0], np.bincount(Y) / 40, atol=1e-6)


def test_smoothed_prior():
    model = NaiveBayes(prior_alpha=2).fit(Data.from_labels(X, Y)).model
    np.testing.assert_allclose(model.prior, np.array([16, 15, 15]) / 46, rtol=1e-6)


def test_very_long_documents():
    actual = probabilities(NaiveBayes(), X, Y, X * 1e9)
    expected = MultinomialNB().fit(X, Y).predict_proba(X * 1e9)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    "learner", [NaiveBayes(), BernoulliNaiveBayes(), GaussianNaiveBayes()], ids=repr
)
def test_a_class_without_labels_is_never_predicted(learner):
    fit = learner.fit(Data.from_labels(X, Y).with_labeled(Y < 2))
    assert not np.asarray(fit.model.predict_proba(X))[:, 2].any()
    assert np.isfinite(fit.history["objective"]).all()


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_gaussian_ignores_the_scale(scale):
    x = scale * np.array([[0], [2], [4], [6]])
    actual = probabilities(GaussianNaiveBayes(), x, [0, 0, 1, 1], [[2.5 * scale]])
    np.testing.assert_allclose(actual, [[0.880797, 0.119203]], atol=1e-5)


@FORMS
def test_gaussian_survives_large_means_and_a_constant_feature(form):
    x = X + np.array([1e4, 0, 0, 0, 0, 0])
    x[:, 5] = 7.3
    actual = probabilities(GaussianNaiveBayes(), form(x), Y, form(x), weight=WEIGHT)
    expected = GaussianNB().fit(X[:, :5], Y, WEIGHT).predict_proba(X[:, :5])
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_gaussian_with_one_row_per_class_picks_the_nearest():
    actual = probabilities(GaussianNaiveBayes(), [[0], [9]], [0, 1], [[4], [5]])
    np.testing.assert_array_equal(actual, np.eye(2))


def test_gaussian_variance_and_its_slope_at_hard_targets():
    data = Data.from_labels([[0], [2], [4], [6]], [0, 0, 1, 1])

    def variance(share):
        targets = data.targets.at[3].set(jnp.array([share, 1 - share]))
        fit = GaussianNaiveBayes().fit(data.replace(targets=targets))
        return fit.model.variance[0, 0]

    # Class 0 has mass 2, mean 1 and variance 1, so the slope is ((6 - 1)² - 1) / 2.
    np.testing.assert_allclose(jax.jit(jax.value_and_grad(variance))(0.0), (1, 12))


@FORMS
def test_gaussian_survives_a_new_value_of_a_constant_feature(form):
    x = form(np.array([[0, 0.7], [2, 0.7], [4, 0.7], [6, 0.7]]))
    actual = probabilities(GaussianNaiveBayes(), x, [0, 0, 1, 1], form([[2.5, 3]]))
    np.testing.assert_allclose(actual, [[0.880797, 0.119203]], atol=1e-5)


def test_unsmoothed_bernoulli_gives_the_numbers_of_the_slides():
    x, y = [[0, 1, 0], [1, 0, 0], [0, 0, 1]], ["spam", "non-spam", "non-spam"]
    data = Data.from_labels(x, y, weight=[0.6, 0.2, 0.3])
    model = BernoulliNaiveBayes(alpha=0).fit(data).model
    np.testing.assert_allclose(model.prior, [0.5 / 1.1, 0.6 / 1.1], rtol=1e-6)
    np.testing.assert_allclose(np.exp(model.log_absent[0]), [0.3 / 0.5, 1], rtol=1e-6)
    # No class allows the last row.
    np.testing.assert_allclose(
        model.predict_proba([*x, [1, 1, 1]]),
        [[0, 1], [1, 0], [1, 0], model.prior],
        rtol=1e-6,
    )


def test_a_large_unit_in_one_column_does_not_drown_the_others():
    x = np.array([[0, 1e8], [1, -1e8], [9, 1e8], [10, -1e8]])
    model = GaussianNaiveBayes().fit(Data.from_labels(x, list("aabb"))).model
    np.testing.assert_allclose(model.variance[0], [0.25, 0.25], rtol=1e-5)
    assert "".join(model.predict(x)) == "aabb"


def test_logits_do_not_round_the_tf_idf_of_integer_counts():
    model = NaiveBayes(tf_idf=True).fit(Data.from_labels(X, Y)).model
    np.testing.assert_allclose(model.logits(X.astype(int)), model.logits(X), rtol=1e-5)
