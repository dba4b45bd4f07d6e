import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from sklearn.naive_bayes import MultinomialNB

from ssljax import (
    EM,
    BernoulliNaiveBayes,
    Data,
    GaussianNaiveBayes,
    LogisticRegression,
    NaiveBayes,
    Status,
)
from ssljax._linalg import tally
from ssljax.core import pytree
from ssljax.testing import check_learner

TINY = Data.from_labels([[2, 0], [0, 2], [3, 1], [1, 1]], [0, 1, None, None])


def topics(seed):
    random = np.random.default_rng(seed)
    y = np.arange(30) % 3
    x = random.poisson(random.gamma(1, 1, (3, 8))[y]).astype(float)
    x[:, -1] = 2  # Sits at the Gaussian variance floor.
    weight = random.uniform(0.1, 3, 30)
    return Data.from_labels(x, y, labeled=np.arange(30) < 9, weight=weight)


@pytest.mark.parametrize(
    "learner",
    [
        EM(NaiveBayes(), textbook=True),
        pytest.param(
            EM(
                NaiveBayes(document_length=10),
                components=2,
                temperature=3,
                class_proportions="labeled",
                max_steps=5,
                textbook=True,
            ),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["plain", "every option"],
)
def test_contract(learner):
    check_learner(learner)


@pytest.mark.parametrize(
    ("rounds", "prior", "theta", "posterior", "objective"),
    [
        (0, 0.5, [0.75, 0.25], [0.9, 0.5], 10.396079),
        (1, 0.6, [0.720930, 0.333333], [0.863990, 0.575917], 10.185161),
        (200, 0.614670, [0.715790, 0.337957], [0.866779, 0.591903], 10.183096),
    ],
)
def test_worked_rounds(rounds, prior, theta, posterior, objective):
    fit = EM(NaiveBayes(), max_steps=rounds, tol=0, textbook=True).fit(TINY)
    assert (fit.num_steps, fit.status) == (rounds, Status.MAX_STEPS)
    assert fit.model.prior[0] == pytest.approx(prior, abs=2e-6)
    np.testing.assert_allclose(np.exp(fit.model.log_word_proba[0]), theta, atol=2e-6)
    np.testing.assert_allclose(fit.targets[:, 0], [1, 0, *posterior], atol=2e-6)
    assert fit.history["objective"][rounds] == pytest.approx(objective, abs=1e-5)


@pytest.mark.parametrize("temperature", [1, 8])
def test_equals_repeated_rows_on_scikit_learn(temperature):
    data = topics(0)
    x, weight = np.asarray(data.x), np.asarray(data.weight, float)
    y = np.arange(9) % 3
    peer = MultinomialNB(alpha=0.5).fit(x[:9], y, weight[:9])
    for heat in np.geomspace(temperature, 1, 4):
        soft = scipy.special.softmax(peer.predict_joint_log_proba(x[9:]) / heat, 1)
        peer.fit(
            np.vstack([x[:9], *[x[9:]] * 3]),
            np.r_[y, np.repeat(range(3), 21)],
            np.r_[weight[:9], 0.3 * (weight[9:] * soft.T).ravel()],
        )
    learner = EM(
        NaiveBayes(0.5),
        unlabeled_weight=0.3,
        temperature=temperature,
        max_steps=4,
        tol=0,
        textbook=True,
    )
    model = learner.fit(data.replace(x=scipy.sparse.csr_array(x))).model
    np.testing.assert_allclose(model.predict_proba(x), peer.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize(
    ("make_base", "options"),
    [
        (lambda a: NaiveBayes(a, document_length=9, prior_alpha=a), {}),
        (BernoulliNaiveBayes, {"components": (1, 3, 2)}),
        (lambda _: GaussianNaiveBayes(), {}),
        (NaiveBayes, {"components": 2, "class_proportions": [0.6, 0.1, 0.3]}),
    ],
    ids=["multinomial", "bernoulli mixture", "gaussian", "held mixture"],
)
@given(seed=st.integers(0, 999), alpha=st.floats(0.01, 5), weight=st.floats(0, 3))
def test_no_round_worsens_the_objective(make_base, options, seed, alpha, weight):
    with jax.enable_x64(True):
        base = make_base(alpha)
        learner = EM(
            base, unlabeled_weight=weight, max_steps=12, tol=0, **options, textbook=True
        )
        fit = learner.fit(topics(seed), key=jax.random.key(seed))
        assert fit.num_steps == 12
        objective = np.asarray(fit.history["objective"])
    assert (np.diff(objective) <= 1e-9 * np.abs(objective[1:])).all()


def test_updated_counts_give_the_fit_of_whole_ones(monkeypatch):
    random = np.random.default_rng(0)
    y = np.arange(300) % 3
    x = scipy.sparse.csr_array(random.poisson(random.gamma(0.3, 3, (3, 40))[y]))
    data = Data.from_labels(x, y, labeled=np.arange(300) < 6)
    monkeypatch.setattr(tally, "_LEAST_WORK", 0)
    monkeypatch.setattr(tally, "_MOST_CHANGED", 0.5)

    class Whole(NaiveBayes):  # A subclass is refitted through `retrain`.
        pass

    def trainer(kind):
        return EM(kind(document_length=9), textbook=True).trainer(data)

    ours, plain = trainer(NaiveBayes), trainer(pytree(Whole))
    state, expected = ours.init(), plain.init()
    for _ in range(40):
        (state, metrics), (expected, wanted) = ours.step(state), plain.step(expected)
        np.testing.assert_allclose(metrics["objective"], wanted["objective"], rtol=1e-6)
    assert state.inner.latest.refitter.tally.updates > 0
    logs = (each.inner.latest.model.log_word_proba for each in (state, expected))
    np.testing.assert_allclose(*logs, atol=1e-4)


def test_without_unlabeled_weight_it_is_supervised():
    data = topics(1)
    fit = EM(NaiveBayes(), unlabeled_weight=0, textbook=True).fit(data)
    assert (fit.status, fit.num_steps) == (Status.CONVERGED, 1)
    np.testing.assert_allclose(fit.targets, NaiveBayes().fit(data).targets, atol=1e-6)


def test_tol_waits_for_the_annealing():
    assert EM(NaiveBayes(), tol=1, textbook=True).fit(topics(1)).num_steps == 1
    assert (
        EM(NaiveBayes(), tol=1, temperature=2, textbook=True).fit(topics(1)).num_steps
        == 100
    )


def test_a_class_without_labels_stays_empty():
    data = topics(2).with_labeled(np.arange(30) % 3 < 2)
    fit = EM(NaiveBayes(), textbook=True).fit(data)
    assert fit.status == Status.CONVERGED
    assert not np.asarray(fit.targets)[:, 2].any()
    with pytest.raises(ValueError, match="class that has no labeled row"):
        EM(NaiveBayes(), class_proportions=[0.5, 0.25, 0.25], textbook=True).fit(data)


def test_components_separate_what_one_cannot():
    corners = np.tile([[3, 3], [-3, -3], [3, -3], [-3, 3]], (30, 1))
    x = corners + np.random.default_rng(0).normal(0, 0.5, corners.shape)
    y = np.tile([0, 0, 1, 1], 30)
    data = Data.from_labels(x, y, labeled=np.arange(120) < 40)
    single, double = (
        (
            EM(GaussianNaiveBayes(), components=c, textbook=True)
            .fit(data)
            .model.predict(x)
            == y
        ).mean()
        for c in (1, 2)
    )
    assert single < 0.75
    assert double == 1


@pytest.mark.parametrize("base", [NaiveBayes(), LogisticRegression()], ids=repr)
def test_proportions_are_held(base):
    data, shares = topics(3), [0.7, 0, 0.3]
    fit = EM(base, class_proportions=shares, max_steps=5, textbook=True).fit(data)
    weight, targets = np.asarray(data.weight)[9:], np.asarray(fit.targets)
    np.testing.assert_allclose(weight @ targets[9:] / weight.sum(), shares, atol=1e-5)
    np.testing.assert_array_equal(targets[:9], data.targets[:9])


def test_a_discriminative_base_learns_nothing_from_its_own_labels():
    data = topics(4)
    fit = EM(LogisticRegression(), max_steps=5, textbook=True).fit(data)
    assert "objective" not in fit.history
    assert fit.history["target_change"][1] < 1e-3
    expected = LogisticRegression().fit(data).targets
    np.testing.assert_allclose(fit.targets, expected, atol=5e-3)


@pytest.mark.parametrize(
    ("base", "options", "message"),
    [
        (NaiveBayes(), {"unlabeled_weight": -1}, "unlabeled_weight must be"),
        (NaiveBayes(), {"temperature": 0.5}, "temperature must be .* at least 1"),
        (NaiveBayes(), {"components": 0}, "components must be at least 1"),
        (NaiveBayes(), {"components": (1, 2, 3)}, "components has 3 entries"),
        (NaiveBayes(), {"class_proportions": "uniform"}, 'None, "auto", "labeled"'),
        (NaiveBayes(), {"class_proportions": [2, 3]}, "sum to 1"),
        (NaiveBayes(), {"class_proportions": [1]}, "has 2 classes"),
        (LogisticRegression(), {"components": 2}, "joint likelihood"),
    ],
)
def test_bad_settings(base, options, message):
    with pytest.raises(ValueError, match=message):
        EM(base, **options, textbook=True).fit(TINY)
