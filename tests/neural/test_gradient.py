import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special

from ssljax import Data, Gradient, Status, objectives
from ssljax.neural import TrainingError
from ssljax.testing import check_learner

random = np.random.default_rng(0)
Y = np.arange(20) % 3
X = random.normal(size=(20, 4)) + np.eye(3, 4)[Y]
WEIGHT = random.uniform(0.5, 2, 20)
LABELED = np.arange(20) < 14
DATA = Data.from_labels(X, Y, weight=WEIGHT, labeled=LABELED)
SHARE = WEIGHT * LABELED / (WEIGHT * LABELED).sum()
START = random.normal(size=(4, 3))


def init(key, x):
    return START[: x.shape[1]]


def apply(w, x):
    return x @ w


def sgd(learning_rate, **options):
    options = {"optimizer": optax.sgd, "max_steps": 5} | options
    return Gradient(init, apply, learning_rate=learning_rate, **options)


def descend(w, learning_rate, steps):
    """Gradient descent on the weighted mean log loss, in NumPy."""
    for _ in range(steps):
        residuals = scipy.special.softmax(X @ w, 1) - np.eye(3)[Y]
        w = w - learning_rate * X.T @ (SHARE[:, None] * residuals)
    return w


@pytest.mark.slow
def test_contract_in_minibatches():
    def random_init(key, x):
        return 0.1 * jax.random.normal(key, (x.shape[1], 3))

    check_learner(Gradient(random_init, apply, batch_size=4, max_steps=5), DATA)


def test_contract_in_one_batch():
    check_learner(sgd(0.5), DATA, checks=["probabilities", "sparse", "bad_lane"])


@pytest.mark.parametrize("batch_size", [None, 100])
def test_equals_gradient_descent_on_the_weighted_mean(batch_size):
    fit = sgd(0.5, batch_size=batch_size).fit(DATA)
    expected = descend(START, 0.5, 5)
    np.testing.assert_allclose(fit.model.params, expected, atol=1e-5)
    losses = -scipy.special.log_softmax(X @ expected, 1)[np.arange(20), Y]
    assert fit.history["objective"][-1] == pytest.approx(SHARE @ losses, 1e-5)


def test_a_pass_visits_each_labeled_row_once():
    # Steps this small add up to one step on the whole, times the 4 batches.
    learner = sgd(1e-3, batch_size=4, max_steps=1)
    moved = learner.fit(DATA).model.params - START
    np.testing.assert_allclose(moved, descend(START, 4e-3, 1) - START, atol=5e-6)
    other = learner.fit(DATA, key=jax.random.key(1)).model.params - START
    assert (other != moved).any()


@pytest.mark.parametrize("batch_size", [None, 100])
def test_a_schedule_for_a_factory_of_wrapped_optimizers(batch_size):
    pytest.importorskip(
        "optax", "0.2.9", reason="Its MultiSteps cannot hold lookahead."
    )

    def factory(rate):
        return optax.MultiSteps(optax.lookahead(optax.sgd(rate), 2, 0.5), 2)

    schedule = optax.linear_schedule(0.5, 0.25, 1)
    learner = sgd(schedule, optimizer=factory, batch_size=batch_size)
    fast = descend(descend(START, 0.5, 1), 0.25, 1)
    params = learner.fit(DATA).model.params
    np.testing.assert_allclose(params, (START + fast) / 2, atol=1e-5)


def test_retrain_continues_from_the_previous_parameters():
    learner = sgd(0.5)
    previous = learner.fit(DATA).model
    fit = jax.jit(Gradient.retrain)(learner, DATA, jax.random.key(0), previous)
    np.testing.assert_allclose(fit.model.params, descend(START, 0.5, 10), atol=1e-5)


def test_psi_square_is_a_brier_loss_that_never_sees_unlabeled_rows():
    def brier(logits, targets):
        targets = targets / targets.sum(1, keepdims=True)  # NaN on a row of zeros.
        return ((jax.nn.softmax(logits) - targets) ** 2).sum(1)

    by_psi = sgd(0.5, psi=objectives.square).fit(DATA)
    by_loss = sgd(0.5, loss=brier).fit(DATA)
    np.testing.assert_allclose(by_psi.model.params, by_loss.model.params, atol=1e-5)
    assert abs(by_psi.model.params - descend(START, 0.5, 5)).max() > 0.01


@pytest.mark.parametrize("batch_size", [None, 100])
@pytest.mark.parametrize("learning_rate", [1e4, 3e38])
def test_divergence_fails_the_fit_with_or_without_overflow(learning_rate, batch_size):
    fit = sgd(learning_rate, batch_size=batch_size).fit(DATA)
    assert fit.status == Status.NONFINITE
    with pytest.raises(ValueError, match="smaller steps"):
        fit.model.predict(X)


@pytest.mark.parametrize(
    ("learner", "data"),
    [
        (sgd(1e-20), DATA),
        (sgd(1e-20, batch_size=100), DATA),
        (sgd(0.5, max_steps=0), DATA),
        (sgd(0.5), DATA.replace(x=0 * X)),  # As with dead units.
    ],
)
def test_a_fit_that_learns_nothing_is_refused(learner, data):
    with pytest.raises(TrainingError, match="learned nothing") as error:
        learner.fit(data)
    assert error.value.fit.model.predict_index(X).tolist() == [-1] * 20


def test_a_warm_up_must_come_near_its_end():
    with pytest.raises(ValueError, match="warms up for far longer"):
        sgd(optax.linear_schedule(0, 0.5, 1000)).fit(DATA)


def test_gradient_in_the_learning_rate():
    def end(rate):
        learner = sgd(rate, batch_size=15, differentiable=True)
        return learner.fit(DATA).model.params[0, 0]

    expected = (descend(START, 0.501, 5) - descend(START, 0.499, 5))[0, 0] / 0.002
    assert jax.jit(jax.grad(end))(0.5) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"init": START}, TypeError, "init must be a function"),
        ({"init": lambda key, x: None}, ValueError, "holds no array"),
        ({"apply": lambda w, x: x @ w[:, :1]}, ValueError, "one logit for each row"),
        ({"loss": lambda a, t: jnp.mean(a * t)}, ValueError, "one value for each row"),
        ({"loss": jnp.add, "psi": objectives.square}, ValueError, "one of them"),
        ({"optimizer": optax.sgd(1.0)}, ValueError, "already built"),
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(sgd(0.5).replace(**options).train, DATA, jax.random.key(0))
