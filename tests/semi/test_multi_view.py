"""CoTraining, CoEM and the views that they share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.special
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

from ssljax import BernoulliNaiveBayes, CoEM, CoTraining, Data, NaiveBayes, Status
from ssljax.semi.views import product_logits
from ssljax.testing import check_learner

random = np.random.default_rng(0)
Y = (np.arange(84) % 4 > 0).astype(int)
GIVEN = np.arange(84) < 4


def counts(width):
    x = random.poisson(np.where(np.arange(width) % 2 == Y[:, None], 0.9, 0.5))
    return x * random.uniform(0.8, 1.2, x.shape)


VIEWS = counts(14), counts(9)
DATA = Data.from_labels(VIEWS, Y, labeled=GIVEN)
ONE_MATRIX = Data.from_labels(np.hstack(VIEWS), Y, labeled=GIVEN)
NB = NaiveBayes()


def log_proba(x, mass, peer=MultinomialNB):
    """Fit scikit-learn to each row once for each class, weighted by `mass`."""
    fitted = peer().fit(np.r_[x, x], np.repeat([0, 1], len(x)), mass.T.ravel())
    return fitted.predict_log_proba(x)


def length(x):
    return np.where(x.any(1), np.linalg.norm(x, axis=1), 1)


def assert_views_are(model, x, expected):
    for view, features, logs in zip(model.views, model.split(x), expected, strict=True):
        np.testing.assert_allclose(
            view.predict_proba(features), np.exp(logs), atol=1e-4
        )
    product = scipy.special.softmax(sum(expected), 1)
    np.testing.assert_allclose(model.predict_proba(x), product, atol=1e-4)


def co_train(views, quota, rounds, revocable):
    """Co-training by sorting. `quota(t, held)` gives a view's picks in each class."""
    given = np.eye(2)[Y] * GIVEN[:, None]
    targets, conflicts = given, 0
    for t in range(1, rounds + 1):
        kept = given if revocable else targets
        free, claims = np.flatnonzero(~kept.any(1)), np.zeros_like(given)
        for x in views:
            odds = np.diff(log_proba(x, targets))[:, 0] / length(x)
            order = free[np.argsort(odds[free])]
            low, high = np.floor(quota(t, (kept - given).sum(0)) + 0.5).astype(int)
            claims[order[:low], 0] = claims[order[::-1][:high], 1] = 1
        conflicts += claims.all(1).sum()
        targets = kept + claims * ~claims.all(1, keepdims=True)
    assert conflicts or not revocable  # So that the rule for conflicts is tested.
    return targets, [log_proba(x, targets) for x in views]


@pytest.mark.slow
def test_co_training_contract():
    check_learner(CoTraining(NB, textbook=True))


def test_co_em_contract():
    check_learner(CoEM(NB, textbook=True), DATA)


def test_co_training_on_a_random_split_equals_sorting():
    learner = CoTraining(
        NB,
        class_proportions="labeled",
        unlabeled_weight=1,
        max_steps=5,
        safeguard=False,
    )
    fit = learner.fit(ONE_MATRIX)
    owner = np.asarray(fit.model.column_view)
    assert np.bincount(owner).tolist() == [12, 11]
    views = [np.hstack(VIEWS)[:, owner == view] for view in (0, 1)]
    targets, logs = co_train(views, lambda t, _: t * np.array([4, 12]), 5, True)
    has_label = targets.any(1)
    np.testing.assert_array_equal(np.asarray(fit.labeled_round) >= 0, has_label)
    np.testing.assert_array_equal(
        np.asarray(fit.targets)[has_label], targets[has_label]
    )
    assert_views_are(fit.model, ONE_MATRIX.x, logs)
    other = learner.fit(ONE_MATRIX, key=jax.random.key(1)).model.column_view
    assert (owner != np.asarray(other)).any()


def test_permanent_labels_and_the_pool():
    learner = CoTraining(NB, pool_size=80, max_steps=9, textbook=True)
    fit = learner.fit(DATA)
    targets, logs = co_train(
        VIEWS, lambda t, held: (t * np.array([2, 6]) - held) / 2, 9, False
    )
    np.testing.assert_array_equal(np.asarray(fit.labeled_round) >= 0, targets.any(1))
    assert_views_are(fit.model, VIEWS, logs)
    assert fit.status == Status.MAX_STEPS

    small = learner.replace(pool_size=20)
    fits = [small.fit(DATA, key=jax.random.key(seed)) for seed in (0, 1)]
    first, second = (np.asarray(fit.labeled_round) for fit in fits)
    assert (first > 0).sum() > 20  # The pool was refilled.
    assert (first != second).any()
    tiny = learner.replace(pool_size=3).fit(DATA)
    assert 0 < tiny.history["num_changed"].max() <= 3


def test_co_em_equals_its_definition_with_three_views_and_own_bases():
    views, bases = (*VIEWS, counts(5)), (NB, BernoulliNaiveBayes(), NB)
    peers = MultinomialNB, BernoulliNB, MultinomialNB
    given = np.eye(2)[Y] * GIVEN[:, None]
    logs = [log_proba(x, given, peer) for x, peer in zip(views, peers, strict=True)]
    for view in [1, 2, 0] * 2:
        soft = scipy.special.softmax(sum(logs) - logs[view], 1)
        mass = np.where(GIVEN[:, None], given, 0.3 * soft)
        logs[view] = log_proba(views[view], mass, peers[view])
    fit = CoEM(bases, unlabeled_weight=0.3, max_steps=2, textbook=True).fit(
        DATA.replace(x=views)
    )
    assert_views_are(fit.model, views, logs)


def test_co_em_on_identical_views_is_em():
    x, given = VIEWS[0], np.eye(2)[Y] * GIVEN[:, None]
    rounds = [log_proba(x, given)]
    for _ in range(40):
        rounds.append(log_proba(x, np.where(GIVEN[:, None], given, np.exp(rounds[-1]))))
    fit = CoEM(NB, tol=0, textbook=True).fit(DATA.replace(x=(x, x)))
    assert (fit.status, fit.num_steps) == (Status.MAX_STEPS, 20)
    assert_views_are(fit.model, (x, x), [rounds[40], rounds[39]])


def test_co_em_with_proportions_discounts_long_rows_in_the_first_round():
    def lesson(x, targets, noise):
        odds = np.diff(log_proba(x, targets))[:, 0] / noise
        offset = scipy.optimize.brentq(
            lambda b: scipy.special.expit(odds + b)[~GIVEN].mean() - 0.75, -50, 50
        )
        p = scipy.special.expit(odds + offset)
        return np.where(GIVEN[:, None], np.eye(2)[Y], np.c_[1 - p, p])

    taught = [np.eye(2)[Y] * GIVEN[:, None], None]
    for noise in (length, lambda _: 1):
        taught[1] = lesson(VIEWS[0], taught[0], noise(VIEWS[0]))
        taught[0] = lesson(VIEWS[1], taught[1], noise(VIEWS[1]))
    fit = CoEM(NB, class_proportions="labeled", max_steps=2, textbook=True).fit(DATA)
    assert_views_are(fit.model, VIEWS, list(map(log_proba, VIEWS, taught)))


def test_co_em_holds_proportions_and_stops():
    fit = CoEM(NB, class_proportions="labeled", textbook=True).fit(DATA)
    mean = np.asarray(fit.targets)[~GIVEN].mean(0)
    np.testing.assert_allclose(mean, [0.25, 0.75], atol=1e-4)
    for view in fit.model.views:
        np.testing.assert_allclose(view.prior, [0.25, 0.75], atol=1e-4)
    change, steps = np.asarray(fit.history["target_change"]), int(fit.num_steps)
    assert fit.status == Status.CONVERGED
    assert change[steps] <= 1e-4 < change[steps - 1]


def test_co_em_gradient_equals_finite_differences():
    @jax.jit
    @jax.value_and_grad
    def loss(weight):
        learner = CoEM(
            NB, unlabeled_weight=weight, max_steps=2, differentiable=True, textbook=True
        )
        return learner.fit(DATA).targets[:, 0].sum()

    slope = (loss(0.21)[0] - loss(0.19)[0]) / 0.02
    assert abs(slope) > 0.1
    np.testing.assert_allclose(loss(0.2)[1], slope, rtol=0.02)


def test_views_that_rule_out_every_class_between_them():
    first = jnp.array([[0, -np.inf, -np.inf], [0, -500, -np.inf]])
    second = jnp.array([[-np.inf, 0, -np.inf], [-500, 0, -np.inf]])
    product = jax.jit(lambda *views: jax.nn.softmax(product_logits(views)))
    assert product(first, second).tolist() == [[0.5, 0.5, 0]] * 2


def test_predictions_are_checked_in_each_view():
    model = CoEM(NB, textbook=True).fit(DATA).model
    with pytest.raises(ValueError, match=r"x has 9 \+ 14 columns"):
        model.split(VIEWS[::-1])
    with pytest.raises(ValueError, match=r"In the view x\[1\]: x holds negative"):
        model.predict((VIEWS[0], -VIEWS[1]))
    with pytest.raises(ValueError, match="its fit ended as NONFINITE"):
        model.replace(status=Status.NONFINITE).views[0].predict(VIEWS[0])


@pytest.mark.parametrize("learner", [CoTraining, CoEM])
@pytest.mark.parametrize(
    ("base", "num_views", "x", "message"),
    [
        (NB, None, (VIEWS[0], VIEWS[1][1:]), r"views in x have \[84, 83\] rows"),
        ([NB] * 3, None, VIEWS, "x has 2 views and base has 3 learners"),
        (NB, 3, VIEWS, "x has 2 views and num_views is 3"),
        ([NB], None, VIEWS[0], "two or more views"),
        (NB, 15, VIEWS[0], r"too few columns \(14\) to split into 15"),
        (NB, None, (VIEWS[0], -VIEWS[1]), r"view x\[1\]: .* use GaussianNaiveBayes"),
    ],
)
def test_refuses_views_that_do_not_fit(learner, base, num_views, x, message):
    with pytest.raises(ValueError, match=message):
        learner(base, num_views=num_views).fit(DATA.replace(x=x))


def test_refuses_a_base_that_is_no_learner():
    with pytest.raises(TypeError, match=r"base\[1\] must be an ssljax learner"):
        CoTraining((NB, MultinomialNB()), textbook=True)
