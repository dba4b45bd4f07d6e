"""The bounds that samples can certify, the bounds across domains, and curves."""

import itertools
import math

import numpy as np
import polars as pl
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats

import theory


@pytest.mark.parametrize("error", [0.01, 0.1, 0.37, 0.9])
def test_the_holdout_bound_fails_at_most_delta_and_could_not_be_lower(error):
    counts = np.arange(61)
    bounds = theory.holdout_bound(num_errors=counts, num_tested=60, delta=0.1)
    assert scipy.stats.binom.pmf(counts, 60, error)[bounds.value < error].sum() <= 0.1
    tails = scipy.stats.binom.cdf(counts, 60, bounds.value)
    np.testing.assert_allclose(tails[:-1], 0.1)
    assert "vacuous" in str(bounds[60])
    assert "vacuous" not in str(bounds[59])


def test_a_share_is_not_taken_for_a_count_of_errors():
    with pytest.raises(ValueError, match="Pass a count"):
        theory.holdout_bound(num_errors=0.08, num_tested=150, delta=0.05)
    with pytest.raises(ValueError, match="at least num_errors"):
        theory.holdout_bound(num_errors=3, num_tested=2, delta=0.05)


def test_the_pac_bayes_bound_solves_its_equation():
    bound = theory.pac_bayes_bound(error=0.1, divergence=7, num_labeled=400, delta=0.05)
    kl = scipy.stats.entropy([0.1, 0.9], [bound.value, 1 - bound.value])
    assert kl == pytest.approx((7 + math.log(800)) / 400)
    assert bound.vote == 2 * bound.value > 0.2
    for error, divergence in (1, 0), (0, math.inf):
        useless = theory.pac_bayes_bound(
            error=error, divergence=divergence, num_labeled=9, delta=0.1
        )
        assert useless.value == 1
        assert "vacuous" in str(useless)


def gaussians(seed, rows):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=rows)
    return 3 + random.normal(size=(rows, 6)) * [1, 2, 1, 1, 0.5, 1] + np.outer(
        y, [3, 0, 3, 0, 0, 0]
    ), y


@pytest.mark.parametrize(
    "given", [{}, {"weights": [1, 0.1, 1, 0, 0, 0], "intercept": -9}]
)
@pytest.mark.parametrize("directions", [128, 3])
def test_the_linear_bound_is_that_of_models_drawn_as_it_says(
    given, directions, monkeypatch
):
    monkeypatch.setattr("theory.linear_pac_bayes._DIRECTIONS", directions)
    (x, y), (unlabeled, _), (x_test, y_test) = (
        gaussians(*a) for a in enumerate((200, 900, 9000))
    )
    bound = theory.linear_pac_bayes_bound(x, y, unlabeled, delta=0.05, **given)
    assert (
        np.mean((x_test @ bound.weights + bound.intercept > 0) != y_test)
        < bound.vote
        < 0.4
    )

    variances, basis = np.linalg.eigh(np.cov(unlabeled.T))
    kept = variances[-directions:]
    prior = (basis * variances.clip(kept[0]) ** bound.power) @ basis.T
    prior = scipy.linalg.block_diag(prior, (kept ** (1 + bound.power)).sum() / 4)
    center = unlabeled.mean(0)
    mean = np.append(bound.weights, bound.intercept + center @ bound.weights)
    # The posterior's length is free, and follows from the divergence.
    mean *= np.sqrt(
        2 * (bound.divergence - math.log(5)) / (mean @ np.linalg.solve(prior, mean))
    )
    drawn = np.random.default_rng(0).multivariate_normal(mean, prior, 20_000)
    errors = (drawn @ np.c_[x - center, np.ones(200)].T > 0) != y
    assert bound.error == pytest.approx(errors.mean(), abs=0.002)


def test_a_fitted_prior_is_paid_for_and_shares_no_row_with_its_bound(monkeypatch):
    monkeypatch.setattr("theory.linear_pac_bayes._POWERS", (0.0,))
    (x, y), (unlabeled, _) = gaussians(0, 300), gaussians(1, 300)
    options = {"delta": 0.05, "prior_share": 1 / 3}
    bound = theory.linear_pac_bayes_bound(x, y, unlabeled, **options)
    assert len(bound.prior_rows) == 100
    rest = np.delete(np.arange(300), bound.prior_rows)

    # At power 0 the weights have unit variance, and the center's score has offset².
    center, offset = unlabeled.mean(0), np.sqrt(unlabeled.var(0, ddof=1).sum() / 4)
    moved = np.append(bound.weights, bound.intercept) - bound.prior_mean
    moved[-1] = (moved[-1] + center @ moved[:-1]) / offset
    noise = np.hypot(np.linalg.norm(x - center, axis=1), offset)
    margins = (2 * y - 1) * (x @ bound.weights + bound.intercept) / noise
    expected = theory.pac_bayes_bound(
        error=scipy.stats.norm.sf(margins[rest]).mean(),
        divergence=moved @ moved / 2 + math.log(2),
        num_labeled=200,
        delta=0.05,
    )
    assert bound.value == pytest.approx(expected.value)

    x[rest[:5]] *= 1.1
    y[rest[:2]] ^= 1
    changed = theory.linear_pac_bayes_bound(x, y, unlabeled, **options)
    assert changed.value != bound.value
    np.testing.assert_allclose(changed.prior_mean, bound.prior_mean)
    with pytest.raises(ValueError, match="not both"):
        theory.linear_pac_bayes_bound(x, y, unlabeled, weights=np.ones(6), **options)


def test_the_linear_bound_takes_sparse_rows_and_certifies_no_noise():
    (x, y), (unlabeled, _) = gaussians(0, 200), gaussians(1, 300)
    sparse = scipy.sparse.csr_matrix
    dense = theory.linear_pac_bayes_bound(x, y, unlabeled, delta=0.05)
    same = theory.linear_pac_bayes_bound(sparse(x), y, sparse(unlabeled), delta=0.05)
    assert same.value == pytest.approx(dense.value)
    assert theory.linear_pac_bayes_bound(x, y[::-1], unlabeled, delta=0.05).is_vacuous
    with pytest.raises(ValueError, match="two classes"):
        theory.linear_pac_bayes_bound(x, 0 * y, unlabeled, delta=0.05)
    with pytest.raises(ValueError, match="weights must be 6 finite"):
        theory.linear_pac_bayes_bound(
            x, y, unlabeled, delta=0.05, weights=np.ones((6, 2))
        )


def test_the_weighted_bound_holds_where_all_the_error_is_in_rare_heavy_rows():
    # The source has 2% of the rows that make up 90% of the target, and all are wrong.
    counts = np.arange(501)
    curve = theory.importance_weighted_bound(
        error=counts * 45 / 500,
        divergence=math.log(0.9**2 / 0.02 + 0.1**2 / 0.98),
        num_labeled=500,
        delta=0.1,
        num_hypotheses=1,
    )
    assert (
        0.005 < scipy.stats.binom.pmf(counts, 500, 0.02)[curve.value < 0.9].sum() <= 0.1
    )
    disjoint = {"error": 0, "divergence": np.inf, "num_labeled": 9, "delta": 0.1}
    assert "vacuous" in str(
        theory.importance_weighted_bound(**disjoint, log_num_hypotheses=2)
    )


def test_the_distance_is_that_of_the_pair_that_differs_most():
    random = np.random.default_rng(0)
    source, target = (
        random.choice(["a", "b"], (6, 11)),
        random.choice(["a", "b"], (6, 7)),
    )
    gaps = [
        np.mean(source[i] != source[j]) - np.mean(target[i] != target[j])
        for i, j in itertools.combinations(range(6), 2)
    ]
    assert theory.domain_distance(source, target) == pytest.approx(
        2 * max(map(abs, gaps))
    )
    with pytest.raises(ValueError, match="not scores"):
        theory.domain_distance(random.random((2, 3)), random.random((2, 3)))


def test_the_adaptation_bound_has_its_worked_value_and_names_what_is_assumed():
    terms = {"source_error": 0.1, "distance": 0.4, "joint_error": 0.05, "delta": 0.05}
    curve = theory.adaptation_bound(**terms, num_unlabeled=[100, 10**6], vc_dimension=3)
    # 4 sqrt((6 * 14.508658 + 3.688879) / 10^6)
    assert curve[1].value == pytest.approx(0.35 + 0.038103, abs=1e-6)
    assert curve.is_vacuous.tolist() == [True, False]
    assert "cannot be estimated" in str(curve[1])
    assert "vacuous at 1 of them" in str(curve)


def test_arrays_broadcast_and_give_what_each_number_gives():
    labels, splits = np.array([[10], [1000]]), [0, 5, 2**5000]
    assert theory.epsilon_hat(num_labeled=labels, num_splits=splits).tolist() == [
        [theory.epsilon_hat(num_labeled=m, num_splits=s) for s in splits]
        for m in (10, 1000)
    ]
    assert theory.sauer_bound(num_points=[3, 70], vc_dimension=70).tolist() == [
        8,
        2**70,
    ]
    rest = {"delta": 0.05, "num_hypotheses": 1000, "num_compatible": lambda t: 10}
    sizes = theory.sample_sizes(epsilon=(0.1, 0.2), **rest)
    assert sizes.labeled.tolist() == [60, 30]
    assert list(sizes)[1] == theory.sample_sizes(epsilon=0.2, **rest)
    with pytest.raises(ValueError, match="do not broadcast"):
        theory.epsilon_hat(num_labeled=[1, 2], num_splits=[1, 2, 3])
    with pytest.raises(ValueError, match="from 1 to 100,000"):
        theory.epsilon_hat(num_labeled=range(1, 500), num_splits=np.ones((500, 1)))


def test_scikit_learns_coefficients_and_polars_columns_are_taken_as_they_are():
    y = np.arange(80) % 2
    x = np.random.default_rng(0).normal(size=(80, 2)) + 3 * y[:, None]
    plain, nested = (
        theory.linear_pac_bayes_bound(
            x[:40], y[:40], x[40:], delta=0.05, weights=weights, intercept=intercept
        )
        for weights, intercept in [([1, 1], -3), ([[1, 1]], np.array([-3.0]))]
    )
    assert nested.value == plain.value < 0.5
    curve = theory.holdout_bound(num_errors=0, num_tested=pl.Series([1, 2]), delta=0.25)
    assert curve.value == pytest.approx([0.75, 0.5])


@pytest.mark.parametrize("count", [10**18, 2**5000], ids=["10**18", "2**5000"])
def test_the_holdout_bound_of_a_huge_test_set_is_its_error(count):
    bound = theory.holdout_bound(num_errors=count // 4, num_tested=count, delta=0.05)
    assert 0.25 < bound.value < 0.25 + 1e-8
