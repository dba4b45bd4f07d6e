import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC

from ssljax import Data, LinearSVM, Status
from ssljax._runtime import backends
from ssljax.supervised import svm
from ssljax.testing import check_learner


def objective(w, b, x, target, weight, l2):
    scores = x @ np.asarray(w, float) + float(b)
    up, down = np.maximum(0, 1 - scores), np.maximum(0, 1 + scores)
    return weight @ (target * up + (1 - target) * down) + l2 * np.square(w).sum()


def libsvm_objective(x, target, weight, l2):
    """The optimum, with each row entered once as a positive and once as a negative."""
    costs = np.r_[weight * target, weight * (1 - target)]
    rows, signs = np.vstack([x, x]), np.repeat([1, -1], len(x))
    peer = SVC(kernel="linear", C=1 / (2 * l2), tol=1e-6)
    peer.fit(rows[costs > 0], signs[costs > 0], sample_weight=costs[costs > 0])
    return objective(peer.coef_[0], peer.intercept_[0], x, target, weight, l2)


def least_hinge_loss(x, target, weight):
    """The optimum without a penalty, as a linear program."""
    signed = np.kron([[1], [-1]], np.c_[x, np.ones(len(x))])
    return scipy.optimize.linprog(
        np.r_[np.zeros(signed.shape[1]), weight * target, weight * (1 - target)],
        A_ub=-np.c_[signed, np.eye(len(signed))],
        b_ub=-np.ones(len(signed)),
        bounds=[(None, None)] * signed.shape[1] + [(0, None)] * len(signed),
    ).fun


def test_the_method_of_multipliers_reaches_libsvms_optimum():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(200, 5)) + 3, np.arange(200) % 3
    x[:, :3] += 1.5 * np.eye(3)[y]
    weight = random.uniform(0, 2, 200)
    fit = LinearSVM(solver="multipliers").fit(Data.from_labels(x, y, weight=weight))
    best = sum(libsvm_objective(x, 1.0 * (y == c), weight, 0.5) for c in range(3))
    assert fit.status == Status.CONVERGED
    assert fit.history["objective"][-1] == pytest.approx(best, rel=1e-3)


def test_worked_values():
    # Rows 0.5 and 2 lie on the margins, so w = 2 / 1.5 and b = 1 - 2 w.
    x, y = np.array([[-2], [-1], [0.5], [0], [1], [2], [2]]), [-1, -1, -1, 1, 1, 1, 1]
    weight = np.array([1, 1, 3, 1, 1, 1, 0])

    def line(x, weight, l2=0.5):
        fit = LinearSVM(l2).fit(Data.from_labels(x, y, weight=weight))
        assert fit.status == Status.CONVERGED
        return fit.model.weights[0, 1], fit.model.intercept[1], fit

    w, b, fit = line(x, weight)
    np.testing.assert_allclose([w, b], [4 / 3, -5 / 3], atol=1e-3)
    np.testing.assert_allclose(fit.history["objective"][-1], 44 / 9, rtol=1e-5)
    np.testing.assert_allclose(fit.model.predict_proba(x)[5], [0.1, 0.9], atol=1e-3)
    # Only weight / l2 matters, the intercept is free, and so is the unit of x.
    np.testing.assert_allclose(line(x, 1e4 * weight, 5e3)[:2], [w, b], rtol=1e-4)
    np.testing.assert_allclose(line(x + 1e4, weight)[:2], [w, b - 1e4 * w], rtol=1e-4)
    np.testing.assert_allclose(line(x / 1e6, weight, 5e-13)[:2], [1e6 * w, b], 1e-4)

    assert LinearSVM().fit(Data.from_labels(x * 1e30, y)).status == Status.NONFINITE
    # Constant features leave the intercept alone to side with the heavier class.
    np.testing.assert_allclose(line(0 * x, weight)[:2], [0, -1], atol=1e-3)


def test_unscaled_features_reach_the_optimum():
    # Columns range from 0.003 to 600 in spread, and are strongly correlated.
    x, y = load_breast_cancer(return_X_y=True)
    labeled = np.arange(len(y)) % 3 == 0
    for l2 in (500, 5):
        fit = LinearSVM(l2).fit(Data.from_labels(x, y, labeled=labeled))
        assert fit.status == Status.CONVERGED
        problem = x, y, 1.0 * labeled, l2
        actual = objective(fit.model.weights[:, 1], fit.model.intercept[1], *problem)
        # In float32, libsvm's kernel cache holds it back a little here.
        assert 0.98 < actual / libsvm_objective(*problem) < 1.0001


def wide_rows():
    """Text-like rows with soft targets, unlabeled rows and a class without labels."""
    random = np.random.default_rng(0)
    y = np.arange(90) % 3
    x = random.poisson(np.where(np.arange(120) % 3 == y[:, None], 0.2, 0.1)) / 3
    targets = np.eye(4)[y]
    targets[:15, :3] = random.dirichlet(np.ones(3), 15)
    targets[70:] = 0
    return x, targets, random.uniform(0.5, 2, 90) * (np.arange(90) != 20)


def assert_optimal(fit, x, targets, weight, l2):
    problems = [(x, targets[:, k], weight * targets.any(1), l2) for k in range(3)]
    w, b = np.asarray(fit.model.weights), np.asarray(fit.model.intercept)
    actual = [objective(w[:, k], b[k], *problem) for k, problem in enumerate(problems)]
    assert fit.status == Status.CONVERGED
    np.testing.assert_allclose(actual, [libsvm_objective(*p) for p in problems], 1e-3)
    np.testing.assert_allclose(fit.history["objective"][-1], sum(actual), rtol=1e-4)
    assert not np.asarray(fit.targets)[:, 3].any()


@pytest.mark.parametrize("l2", [0.05, 0.5, 50])
@pytest.mark.parametrize("largest", [1, 100])
def test_coordinate_descent_matches_libsvm(l2, largest):
    x, targets, weight = wide_rows()
    x[:, 0] *= largest
    data = Data.from_targets(scipy.sparse.csr_array(x), targets, weight=weight)
    fit = LinearSVM(l2, solver="coordinate_descent").fit(data)
    assert_optimal(fit, x, targets, weight, l2)


@pytest.mark.parametrize("columns", [120, 1200])
def test_the_wide_forms_match_libsvm(columns, monkeypatch):
    x, targets, weight = wide_rows()
    x = np.tile(x, columns // 120)
    x[:, 0] *= 100
    data = Data.from_targets(scipy.sparse.csr_array(x), targets, weight=weight)
    monkeypatch.delattr(svm, "coordinate_descent")
    with backends.forcing(wide=True):
        assert_optimal(LinearSVM().fit(data), x, targets, weight, 0.5)


def test_coordinate_descent_reports_overflow():
    x, targets, weight = wide_rows()
    data = Data.from_targets(scipy.sparse.csr_array(1e30 * x), targets, weight=weight)
    assert LinearSVM(solver="coordinate_descent").fit(data).status == Status.NONFINITE


@pytest.mark.slow
def test_falls_back_where_coordinate_descent_stalls():
    # The rows span three dimensions, so at this scale they are nearly a linear program.
    x, targets, weight = wide_rows()
    basis, _ = np.linalg.qr(np.random.default_rng(1).normal(size=(120, 3)))
    x = 1e4 * x @ basis
    data = Data.from_targets(x @ basis.T, targets, weight=weight)
    assert LinearSVM(solver="coordinate_descent").fit(data).status == Status.MAX_STEPS
    fit = LinearSVM().fit(data)
    assert fit.status == Status.CONVERGED
    labeled = weight * targets.any(1)
    optimum = sum(least_hinge_loss(x, target, labeled) for target in targets.T[:3])
    np.testing.assert_allclose(fit.history["objective"][-1], optimum, rtol=1e-3)


def test_refuses_systems_too_large_to_solve():
    data = Data.from_labels(scipy.sparse.eye_array(2, 10_000), [0, 1])
    with pytest.raises(ValueError, match=r'order 10000.*solver="auto"'):
        jax.eval_shape(LinearSVM(solver="interior_point").fit, data)


def test_meets_the_contract():
    check_learner(LinearSVM())
