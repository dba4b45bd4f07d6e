import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from ssljax import MIRA, Data, PassiveAggressive, Perceptron, Status
from ssljax._runtime import backends
from ssljax.supervised.visits import Visits
from ssljax.testing import check_learner

IN_ORDER = {"shuffle": False, "max_steps": 3}


def noisy_rows(num_classes):
    """Rows of any length, with soft targets, weights, gaps and an unlabeled class."""
    random = np.random.default_rng(num_classes)
    x = random.normal(size=(30, 20)) * (
        random.random((30, 20)) < random.random((30, 1))
    )
    x[7] = 0
    present = min(num_classes, 3)
    targets = np.eye(num_classes)[np.arange(30) % present]
    targets[20:26, :present] = random.dirichlet(np.ones(present), 6)
    targets[[4, 11, 29]] = 0
    weight = random.uniform(0.1, 3, 30)
    weight[9], weight[4] = 0, 50
    return x, targets, weight


def step_size(learner, margin, curvature, weight, heaviest):
    if isinstance(learner, Perceptron):
        return weight * (margin <= 0)
    by_cost = learner.weighting == "cost"
    limit, loss = (
        learner.aggressiveness * (weight if by_cost else 1),
        max(0, 1 - margin),
    )
    size = {
        "PA": loss / curvature,
        "PA-I": min(limit, loss / curvature),
        "PA-II": loss / (curvature + 1 / (2 * limit)),
    }[getattr(learner, "variant", "PA-I")]
    return size if by_cost else size * weight / max(1, heaviest)


def textbook(learner, x, targets, weight):
    """One weight vector per class, and one update per possible label of each row."""
    rows = np.flatnonzero(targets.any(1) & (weight > 0))
    x = np.c_[x, np.full(len(x), learner.intercept)]
    classes = np.flatnonzero(targets.any(0))
    w, path = np.zeros((targets.shape[1], x.shape[1])), []
    for i in np.tile(rows, learner.max_steps):
        scores, norm, weights = w @ x[i], x[i] @ x[i], (weight[i], weight[rows].max())
        for label in classes if norm else []:
            if isinstance(learner, PassiveAggressive):
                for k in classes:
                    sign = 1 if k == label else -1
                    size = step_size(learner, sign * scores[k], norm, *weights)
                    w[k] += targets[i, label] * size * sign * x[i]
            else:
                rival = max((k for k in classes if k != label), key=scores.__getitem__)
                lead = scores[label] - scores[rival]
                size = step_size(learner, lead, 2 * norm, *weights)
                w[label] += targets[i, label] * size * x[i]
                w[rival] -= targets[i, label] * size * x[i]
        path.append(w.copy())
    return (np.mean(path, 0) if getattr(learner, "averaged", False) else w).T


@pytest.mark.parametrize(
    ("learner", "num_classes", "form"),
    [
        (Perceptron(**IN_ORDER), 4, scipy.sparse.csr_array),
        (PassiveAggressive(aggressiveness=0.1, **IN_ORDER), 4, scipy.sparse.csr_array),
        (PassiveAggressive(variant="PA", intercept=False, **IN_ORDER), 2, np.asarray),
        (PassiveAggressive(variant="PA-II", weighting="cost", **IN_ORDER), 2, np.array),
        (MIRA(aggressiveness=0.1, weighting="cost", **IN_ORDER), 4, np.asarray),
        (MIRA(intercept=False, **IN_ORDER), 2, scipy.sparse.csr_array),
    ],
    ids=repr,
)
def test_matches_the_textbook_loop(learner, num_classes, form):
    x, targets, weight = noisy_rows(num_classes)
    fit = learner.fit(Data.from_targets(form(x), targets, weight=weight))
    actual = np.vstack([fit.model.weights, fit.model.intercept])
    np.testing.assert_allclose(actual, textbook(learner, x, targets, weight), atol=1e-4)
    assert not np.asarray(fit.targets)[:, 3:].any()


@pytest.mark.parametrize(("averaged", "second"), [(False, -2), (True, -5 / 3)])
def test_perceptron_worked_by_hand(averaged, second):
    # The weights go (.5, 0), (.5, -2) and stay: the second epoch makes no mistake.
    data = Data.from_labels([[1, 0], [0, 1], [1, 1]], [1, -1, -1], weight=[0.5, 2, 1])
    learner = Perceptron(averaged=averaged, max_steps=2, shuffle=False, intercept=False)
    fit = learner.fit(data)
    np.testing.assert_allclose(fit.model.weights[:, 1], [0.5, second], rtol=1e-6)
    assert fit.status == Status.CONVERGED
    assert fit.history["objective"].tolist() == [3.5, 2.5, 0]
    assert fit.history["updates"].tolist() == [0, 2, 0]

    # Its probabilities do not depend on the scale of the scores.
    scaled = learner.fit(data.replace(x=1000 * data.x)).model
    np.testing.assert_allclose(scaled.sharpness * 1e6, fit.model.sharpness, rtol=1e-5)

    overflowed = learner.fit(data.replace(x=1e30 * data.x))
    assert overflowed.status == Status.NONFINITE


def test_a_cost_equals_consecutive_visits_and_the_margin_gets_nine_in_ten():
    learner = PassiveAggressive(weighting="cost", shuffle=False, max_steps=1)
    x, y = [[1, 2]] * 3 + [[2, 1]], [1, 1, 1, 0]
    once, thrice = (
        learner.replace(aggressiveness=0.05).fit(Data.from_labels(x, y, weight=weight))
        for weight in ([3, 0, 0, 9], [1, 1, 1, 9])
    )
    np.testing.assert_allclose(once.model.weights, thrice.model.weights, atol=1e-6)
    # The last step is not clipped, so it leaves its row exactly on the margin.
    np.testing.assert_allclose(once.model.predict_proba(x)[3], [0.9, 0.1], atol=1e-6)


def test_shuffles_are_uniform_permutations_of_the_listed_rows():
    @jax.jit
    def shuffles(key):
        visits = Visits.of(jnp.array([0, 1, 1, 0, 1, 0], bool), key)
        first = visits.shuffle()
        return first.order[:3], first.shuffle().order[:3]

    pairs = np.hstack(jax.vmap(shuffles)(jax.random.split(jax.random.key(0), 7200)))
    found, counts = np.unique(pairs, axis=0, return_counts=True)
    orders = list(itertools.permutations([1, 2, 4]))
    assert found.tolist() == [[*a, *b] for a in orders for b in orders]
    assert abs(counts - 200).max() < 60  # Four standard deviations.


def test_the_wide_form_of_a_shuffle_gives_the_same_order():
    masks = np.random.default_rng(0).random((5, 300)) < np.c_[[0, 0.005, 0.5, 0.9, 1]]

    def listed(mask):
        visits = Visits.of(mask, jax.random.key(0)).shuffle().shuffle()
        return jnp.where(jnp.arange(300) < visits.size, visits.order, -1)

    with backends.forcing(wide=False):
        expected = jax.jit(jax.vmap(listed))(masks)
    with backends.forcing(wide=True):
        np.testing.assert_array_equal(jax.jit(jax.vmap(listed))(masks), expected)


def test_perceptron_meets_the_contract():
    check_learner(Perceptron())


@pytest.mark.parametrize("learner", [PassiveAggressive(), MIRA()], ids=repr)
def test_the_other_rules_meet_the_contract(learner):
    # They share the perceptron's loop, so these are the checks that a rule can break.
    check_learner(learner, checks=["probabilities", "no_unlabeled_rows"])
