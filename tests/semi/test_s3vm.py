import jax
import numpy as np
import optax
import pytest
import scipy.special
import sklearn.svm
from sklearn.preprocessing import normalize

from ssljax import S3VM, Data, Status, objectives
from ssljax.testing import _word_counts, check_learner

# Two long clusters, whose few labels suggest a boundary that cuts across both.
random = np.random.default_rng(0)
SIGNS = 2 * (np.arange(120) % 2) - 1
X = random.normal(size=(120, 2)) * [1.5, 0.3] + np.outer(SIGNS, [0, 1.3]) + [5, -2]
X[:4] = np.add([[-1.2, -1.3], [1.2, 1.3], [-2, -1], [2, 1]], [5, -2])
LABELED = np.arange(120) < 4
DATA = Data.from_labels(X, SIGNS, labeled=LABELED)
LEARNER = S3VM(
    unlabeled_weight=0.05, l2=0.2, class_proportions=[0.5, 0.5], textbook=True
)


def scores(fit, x=X):
    return np.asarray(fit.model.decision_function(x))[:, 1]


def accuracy(fit):
    return np.mean(fit.model.predict(X) == SIGNS)


def test_contract_with_three_classes():
    check_learner(S3VM(tol=1e-4))


def test_the_boundary_moves_into_the_gap():
    assert accuracy(LEARNER.replace(unlabeled_weight=0).fit(DATA)) < 0.9
    fit = S3VM().fit(DATA)
    assert fit.status == Status.CONVERGED
    assert accuracy(fit) == 1


def test_reports_the_exact_loss_and_nearly_reaches_its_global_minimum():
    fit = LEARNER.fit(DATA)
    angle, norm = np.meshgrid(np.linspace(0, 2 * np.pi, 180), np.linspace(0.5, 2, 50))
    grid = (norm * [np.cos(angle), np.sin(angle)]).reshape(2, -1).T
    w = np.vstack([fit.model.weights[:, 1], grid])
    losses = jax.jit(objectives.s3vm_loss)(
        w, -w @ X[4:].mean(0), X, SIGNS * LABELED, unlabeled_weight=0.05, l2=0.2
    ).tolist()
    objective = np.asarray(fit.history["objective"])
    assert objective[-1] == pytest.approx(losses[0], rel=1e-4)
    assert losses[0] < 1.1 * min(losses[1:])
    assert (np.diff(objective[1:]) <= 0).all()


@pytest.mark.parametrize("share", [0.5, 0.8])
def test_balance_fixes_the_weighted_mean_score(share):
    weight = np.linspace(0.1, 3, 120)
    learner = LEARNER.replace(class_proportions=[1 - share, share])
    unlabeled = scores(learner.fit(DATA.replace(weight=weight)))[4:]
    mean = np.average(unlabeled, weights=weight[4:])
    assert mean == pytest.approx(2 * share - 1, abs=1e-5)


def test_without_balance_all_unlabeled_rows_can_fall_on_one_side():
    x = np.vstack([X[:4], X[4:] / 50 + [5.4, -1.5]])  # One tight cluster.
    fit = LEARNER.replace(class_proportions=None).fit(DATA.replace(x=x))
    assert (scores(fit, x)[4:] > 0).all()
    assert 0.3 < np.mean(scores(LEARNER.fit(DATA.replace(x=x)), x)[4:] > 0) < 0.7


@pytest.mark.parametrize("has_unlabeled_rows", [False, True])
def test_without_an_unlabeled_term_it_is_the_svm(has_unlabeled_rows):
    y, weight = np.where(np.arange(120) % 7, SIGNS, 1), np.linspace(0.5, 2, 120)
    labeled = np.arange(120) < (60 if has_unlabeled_rows else 120)
    learner = LEARNER.replace(unlabeled_weight=0 if has_unlabeled_rows else 1)
    fit = learner.fit(Data.from_labels(X, y, labeled=labeled, weight=weight))
    peer = sklearn.svm.SVC(kernel="linear", C=2.5, tol=1e-8)
    peer.fit(X[labeled], y[labeled], sample_weight=weight[labeled])
    np.testing.assert_allclose(scores(fit), peer.decision_function(X), atol=5e-3)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_default_l2_follows_the_scale(factor):
    scaled = S3VM().fit(DATA.replace(x=factor * X))
    expected = scores(S3VM().fit(DATA))
    np.testing.assert_allclose(scores(scaled, factor * X), expected, atol=2e-3)


def test_negating_the_labels_negates_the_scores():
    flipped = S3VM().fit(Data.from_labels(X, -SIGNS, labeled=LABELED))
    np.testing.assert_allclose(scores(flipped), -scores(S3VM().fit(DATA)), atol=1e-4)


def test_equal_labels_do_not_force_equal_classes():
    is_rare = (np.arange(120) % 10 == 5) | np.isin(np.arange(120), [1, 3])
    x = np.random.default_rng(0).normal(size=(120, 2)) + np.outer(is_rare, [5, 0])
    fits = (learner.fit(DATA.replace(x=x)) for learner in (S3VM(), LEARNER))
    own, held = (np.mean(fit.targets.argmax(1) == is_rare) for fit in fits)
    assert own > 0.95
    assert held < 0.85


def test_a_stage_whose_shares_stray_is_rolled_back():
    # The classes divide one cluster, and the only gap lies to the side of it.
    x = np.random.default_rng(0).normal(size=(120, 2)) * 0.5
    x[90:, 0] += 4
    x[:4] = [[-1, 0], [1, 0], [-1, 0.1], [1, 0.1]]
    data, learner = DATA.replace(x=x), S3VM(unlabeled_weight=1.0, annealing=[0.001, 1])
    fit = learner.fit(data)
    assert (fit.status, fit.num_steps) == (Status.ROLLED_BACK, 2)
    assert fit.history["objective"].shape == (4,)
    stopped = learner.replace(annealing=[0.001, 0.001]).fit(data)
    assert (stopped.status, stopped.num_steps) == (Status.CONVERGED, 3)
    np.testing.assert_allclose(scores(fit, x), scores(stopped, x), atol=0.01)


def test_on_texts_equal_labels_do_not_draw_the_shares_toward_equal():
    y = (np.arange(200) % 7 == 1) | (np.arange(200) < 10) & (np.arange(200) % 2 == 1)
    y[8] = False
    rates = np.where((np.arange(300) < 30) & y[:, None], 0.12, 0.03)
    x = normalize(np.random.default_rng(0).poisson(rates))
    data = Data.from_labels(x, y, labeled=np.arange(200) < 10)
    learners = S3VM(annealing=[0.0]), S3VM(), S3VM(safeguard=False)
    first, guarded, free = (
        each.fit(data).targets[10:].argmax(1).mean() for each in learners
    )
    assert guarded <= first + 0.05 < free


def test_identical_rows_give_the_class_balance():
    fit = S3VM().fit(DATA.replace(x=np.ones_like(X)))
    assert fit.status == Status.CONVERGED
    np.testing.assert_allclose(scores(fit), 0, atol=1e-6)


def test_an_optax_optimizer_finds_the_same_boundary_or_reports_divergence():
    learner = LEARNER.replace(optimizer=optax.sgd, learning_rate=0.02)
    expected = scores(LEARNER.fit(DATA))
    np.testing.assert_allclose(scores(learner.fit(DATA)), expected, atol=0.01)
    assert learner.replace(learning_rate=1e-6).fit(DATA).status == Status.MAX_STEPS
    assert learner.replace(learning_rate=100).fit(DATA).status == Status.NONFINITE


def test_gradients_match_finite_differences():
    def score(settings):
        unlabeled_weight, l2, share = settings
        proportions = share * np.array([-1, 1]) + np.array([1, 0])
        learner = S3VM(
            unlabeled_weight=unlabeled_weight,
            l2=l2,
            class_proportions=proportions,
            tol=1e-6,
            safeguard=False,
        )
        return learner.fit(DATA).targets[10, 0]

    point = np.array([0.05, 1.0, 0.55])
    expected = [(score(point + h) - score(point - h)) / 2e-3 for h in 1e-3 * np.eye(3)]
    np.testing.assert_allclose(jax.jit(jax.grad(score))(point), expected, rtol=0.01)


def test_the_joint_loss_is_as_documented():
    data = _word_counts(S3VM())  # The contract's, whose program is at hand.
    fit = S3VM(tol=1e-4).fit(data)
    x, weight, targets = map(np.asarray, (data.x, data.weight, data.targets))
    h, given = np.asarray(fit.model.decision_function(x)), targets.any(1)
    weight = np.where(
        given, weight, weight * weight[given].sum() / weight[~given].sum()
    )
    hinges = np.maximum(1 - (2 * targets - 1) * h, 0).sum(1)
    doubts = 2 * (1 - np.square(scipy.special.softmax(1.8 * h, 1)).sum(1))
    l2 = 0.05 * np.trace(np.cov(x.T, aweights=weight, bias=True))
    loss = weight @ np.where(given, hinges, doubts) + l2 * (fit.model.weights**2).sum()
    assert fit.history["objective"][-1] == pytest.approx(float(loss), rel=1e-4)


def test_the_start_is_exact_on_a_matrix_large_enough_for_fused_products():
    # Each of 6 problems starts with all scores at -2/3: 2 hinges of 5/3, 10 of 1/3,
    # and hats of 1/3 on a total weight of 12.
    x, rows = np.random.default_rng(0).normal(size=(1500, 241)), np.arange(1500)
    fit = S3VM(max_steps=5, textbook=True).fit(
        Data.from_labels(x, rows % 6, labeled=rows < 12)
    )
    assert fit.history["objective"][0] == pytest.approx(6 * (20 / 3 + 4), rel=1e-4)


def test_bad_settings():
    with pytest.raises(ValueError, match="l2 must be finite and above 0"):
        S3VM(l2=0)
    with pytest.raises(ValueError, match="annealing must list a share"):
        S3VM(annealing=0.5)
    with pytest.raises(ValueError, match=r"annealing must hold .* from 0 to 1"):
        S3VM(annealing=[0.5, 2])
    with pytest.raises(ValueError, match="built-in L-BFGS takes none"):
        S3VM(learning_rate=0.1)
    with pytest.raises(ValueError, match="the data has 2 classes"):
        S3VM(class_proportions=[0.2, 0.3, 0.5]).fit(DATA)
