import itertools

import jax
import numpy as np
import pytest
import scipy.sparse

from ssljax import as_matrix, objectives

RANDOM = np.random.default_rng(0)
ANSWERS = RANDOM.integers(-1, 3, (7, 2))  # -1 abstains, which is the last outcome.
VOTES = (ANSWERS[..., None] == np.arange(3)).reshape(7, 6).astype("f")
CONFUSION = RANDOM.dirichlet(np.ones(4), (2, 3))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_loss_and_both_steps_match_loops_over_the_votes(form):
    prior, votes = np.array([0.2, 0.3, 0.5]), as_matrix(form(VOTES))
    joint = np.tile(prior, (7, 1))
    for row, source in np.ndindex(ANSWERS.shape):
        joint[row] *= CONFUSION[source, :, ANSWERS[row, source]]
    targets = np.zeros((7, 3))
    targets[0, 1] = 1
    loss = jax.jit(objectives.dawid_skene_loss)(
        np.log(prior), votes, CONFUSION, targets
    )
    expected = -np.log(joint[0, 1]) - np.log(joint[1:].sum(1)).sum()
    assert loss == pytest.approx(expected, rel=1e-5)

    posterior, counts = joint / joint.sum(1, keepdims=True), np.full((2, 3, 4), 0.01)
    for row, source in itertools.product(range(7), range(2)):
        counts[source, :, ANSWERS[row, source]] += posterior[row]
    found = jax.jit(objectives.vote_confusion)(votes, posterior)
    np.testing.assert_allclose(found, counts / counts.sum(2, keepdims=True), atol=1e-5)


def test_votes_and_confusions_must_agree_in_shape():
    with pytest.raises(ValueError, match=r"\[n, S \* K\]"):
        objectives.vote_log_likelihood(VOTES[:, :5], CONFUSION)


def test_the_risk_from_positives_is_the_true_risk_until_it_would_be_negative():
    positives, negatives = RANDOM.normal(1, 1, 30), RANDOM.normal(-1, 1, 90)
    mixed = np.r_[positives, negatives]
    true = np.mean(1 / (1 + np.exp(np.r_[positives, -negatives])))
    loss = jax.jit(objectives.nonnegative_pu_loss)
    assert loss(positives, mixed, 0.25) == pytest.approx(true, rel=1e-5)
    # A network that has learned the positives by heart would otherwise get -0.25.
    assert loss(np.full(30, 50.0), np.full(120, -50.0), 0.25) == pytest.approx(0)
    with pytest.raises(ValueError, match="one score for each row"):
        objectives.nonnegative_pu_loss(positives[:, None], mixed[:, None], 0.25)
