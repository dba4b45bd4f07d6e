import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.stats

import ssljax
from ssljax import shift
from ssljax.shift.kmm import project

RATIOS = [
    shift.DomainClassifier(),
    shift.ReducedDensity(),
    shift.KMM(),
    shift.KLIEP(),
    shift.ULSIF(),
]
S, T = [[0], [0], [0], [1]], [[0], [1], [1], [1]]


def name(estimator):
    return type(estimator).__name__


def gaussians(mean):
    random = np.random.default_rng(0)
    return random.normal(size=(600, 2)), random.normal(size=(400, 2)) + mean


def mean_one(weights):
    return np.asarray(weights) / np.mean(weights)


@pytest.mark.parametrize("estimator", RATIOS, ids=name)
def test_weights_close_the_gap_between_gaussians(estimator):
    source, target = gaussians(0.5)
    weights = np.asarray(estimator.weights(source, target))
    assert weights.shape == (600,)
    assert weights.min() >= 0
    assert weights.mean() == pytest.approx(1, abs=1e-5)
    before, after = (
        np.linalg.norm(np.average(source, 0, w) - target.mean(0))
        for w in (None, weights)
    )
    assert after < before / 3


@pytest.mark.parametrize("estimator", RATIOS, ids=name)
def test_one_distribution_gives_nearly_equal_weights(estimator):
    source = gaussians(0)[0]
    weights = estimator.weights(source, source[:400])
    assert shift.effective_sample_size(weights) > 0.9 * len(source)


@pytest.mark.parametrize("estimator", RATIOS, ids=name)
def test_domains_that_lie_apart_are_refused(estimator):
    with pytest.raises(ValueError, match="do not overlap"):
        estimator.weights(*gaussians(100))


def test_on_request_they_get_finite_weights():
    weights = shift.ULSIF().weights(*gaussians(100), require_overlap=False)
    assert np.mean(weights) == pytest.approx(1, abs=1e-4)


def test_repeated_rows_do_not_set_domains_apart():
    source, target = gaussians(0)
    weights = shift.ULSIF().weights(
        source[:20].repeat(30, 0), target[:20].repeat(20, 0)
    )
    assert np.mean(weights) == pytest.approx(1, abs=1e-4)


def test_weights_that_the_solver_has_not_reached_are_refused():
    with pytest.raises(ValueError, match="ran out of steps"):
        shift.KMM(max_steps=1).weights(S, T)


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (shift.KMM(bandwidth=1.0), [0, 1, 2]),
        (
            shift.KLIEP(bandwidth=1.0, intercept=False, tol=1e-6),
            [0.233087, 1.044622, 1.722291],
        ),
    ],
    ids=["KMM", "KLIEP"],
)
def test_worked_values(estimator, expected):
    weights = estimator.weights([[0], [1], [2]], [[1], [2], [2]])
    np.testing.assert_allclose(weights, expected, atol=5e-3)


def test_ulsif_solves_its_normal_equations_and_clips_at_zero():
    estimator = shift.ULSIF(bandwidth=1.0, l2=0.001, intercept=False)
    weights = estimator.weights([[0], [1], [2], [3]], [[0], [0.5]])
    np.testing.assert_allclose(
        weights, mean_one([2.959034, 1.279562, 0.095984, 0]), atol=1e-3
    )


def test_kmm_reaches_the_minimum_of_its_quadratic_program():
    random = np.random.default_rng(1)
    source, target = random.normal(size=(30, 2)), random.normal(0.7, size=(25, 2))

    def kernel(a, b):
        return np.exp(-((a[:, None] - b) ** 2).sum(-1) / 2)

    gram, goal = kernel(source, source), 30 * kernel(source, target).mean(1)

    def objective(w):
        return w @ gram @ w / 2 - goal @ w

    best = scipy.optimize.minimize(
        objective,
        np.ones(30),
        bounds=[(0, 3)] * 30,
        constraints={"type": "eq", "fun": lambda w: w.mean() - 1},
    )
    kmm = shift.KMM(bandwidth=1.0, max_weight=3.0, slack=0.0)
    weights = np.asarray(kmm.weights(source, target), float)
    assert objective(weights) == pytest.approx(best.fun, rel=1e-4)


def test_kmm_projection_is_not_clipping_and_rescaling():
    result = project(jnp.array([3, 1.8, 0.4]), jnp.full(3, 1 / 3), 2.0, 0.1)
    np.testing.assert_allclose(result, [2, 1.3, 0], atol=1e-5)


def test_reduced_density_is_a_ratio_of_kernel_densities():
    random = np.random.default_rng(2)
    source, target = random.normal(size=(40, 1)), random.normal(0.5, size=(40, 1))
    width = 0.5 * np.std([source, target])
    densities = (
        scipy.stats.norm.pdf(source, rows.T, width).mean(1) for rows in (target, source)
    )
    weights = shift.ReducedDensity(bandwidth=0.5).weights(source, target)
    np.testing.assert_allclose(weights, mean_one(np.divide(*densities)), rtol=1e-3)


def test_odds_correct_the_whole_shift_and_probabilities_only_part():
    random = np.random.default_rng(3)
    source, target = random.normal(size=(8000, 1)), random.normal(0.5, size=(2000, 1))
    odds, probability = (
        np.average(source[:, 0], weights=estimator.weights(source, target))
        for estimator in (
            shift.DomainClassifier(),
            shift.DomainClassifier(output="probability"),
        )
    )
    assert odds == pytest.approx(target.mean(), abs=0.03)
    assert probability == pytest.approx(0.78 * target.mean(), abs=0.03)


def test_relative_perplexity():
    source, target = np.array([[2, 0], [1, 3]]), np.array([[4, 0]])
    log_ratio = np.log([5 / 6, 1 / 6]) - np.log([4 / 8, 4 / 8])
    expected = mean_one(np.exp(source @ log_ratio / source.sum(1)))
    weights = shift.Perplexity(relative=True).weights(source, target)
    np.testing.assert_allclose(weights, expected, rtol=1e-5)


@pytest.mark.parametrize("repeats", [1, 100])
def test_the_target_is_the_numerator_at_any_sample_size(repeats):
    weights = shift.ULSIF(bandwidth=0.1, l2=1e-4).weights(S * repeats, T * repeats)
    np.testing.assert_allclose(weights, [1 / 3, 1 / 3, 1 / 3, 3] * repeats, atol=0.01)


@pytest.mark.parametrize("estimator", [*RATIOS[1:], shift.Perplexity()], ids=name)
def test_sparse_rows_give_the_weights_of_dense_ones(estimator):
    random = np.random.default_rng(4)
    source, target = random.poisson(0.8, (60, 4)), random.poisson(1.0, (50, 4))
    if isinstance(estimator, shift.KMM):  # Rounding decides where a loose tol stops.
        estimator = estimator.replace(tol=1e-6, max_steps=20_000)
    np.testing.assert_allclose(
        estimator.weights(*map(scipy.sparse.csr_array, (source, target))),
        estimator.weights(source, target),
        atol=0.05,
    )


def test_a_bad_lane_gets_nan_and_leaves_its_neighbor_alone():
    def weights(bandwidth):
        return shift.ULSIF(bandwidth=bandwidth, l2=1e-4).weights(S, T)

    good, bad = jax.vmap(weights)(jnp.array([0.1, -1.0]))
    np.testing.assert_allclose(good, weights(0.1), atol=1e-5)
    assert np.isnan(bad).all()


@pytest.mark.parametrize(
    ("estimator", "source", "target", "message"),
    [
        (shift.KMM(), S, np.zeros((0, 1)), "target has no rows"),
        (shift.KMM(), S, [[0, 1]], "1 columns and target has 2"),
        (shift.KMM(), S, [[np.nan]], "target holds NaN"),
        (shift.Perplexity(), S, [[-1]], "takes counts"),
        (shift.KMM(centers=9000), np.ones((9000, 1)), T, "too many"),
    ],
)
def test_bad_input(estimator, source, target, message):
    with pytest.raises(ValueError, match=message):
        estimator.weights(source, target)


def test_a_domain_classifier_needs_a_learner():
    with pytest.raises(TypeError, match="must be an ssljax learner"):
        shift.DomainClassifier(ssljax.NaiveBayes)
