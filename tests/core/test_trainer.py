"""A loop by hand over `learner.trainer` against `fit`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssljax
from ssljax import Data, NaiveBayes, Status

Y = np.arange(64) % 2
X = np.random.default_rng(0).poisson(np.where(np.arange(10) % 2 == Y[:, None], 2, 1))
DATA = Data.from_labels(X, Y, labeled=np.arange(64) < 8)
KEY, BAYES = jax.random.key(3), NaiveBayes()
PLAIN = ssljax.EM(BAYES, max_steps=3, tol=0, textbook=True)


def slow(learner, steps):
    return pytest.param(learner, steps, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("learner", "steps"),
    [
        (PLAIN, 3),
        (ssljax.SelfTraining(BAYES), 6),
        (ssljax.Perceptron(), 10),
        (ssljax.LogisticRegression(max_steps=4, tol=0), 4),
        (BAYES, 1),
        slow(ssljax.EM(BAYES), 10),
        slow(ssljax.CoEM(BAYES), 10),
        slow(ssljax.CoTraining(BAYES), 6),
        slow(ssljax.TriTraining(BAYES), 4),
        slow(ssljax.Yarowsky(), 10),
        slow(ssljax.Yarowsky("paced", max_steps=5), 5),
        slow(ssljax.ModifiedYarowsky(), 10),
        slow(ssljax.ModifiedYarowsky(textbook=True), 20),
        slow(ssljax.SelfTraining(ssljax.KNN(), textbook=True), 10),
        slow(ssljax.S3VM(), 5),
        slow(ssljax.MIRA(), 10),
        slow(ssljax.LabelSpreading(), 1),
    ],
    ids=str,
)
def test_a_loop_by_hand_gives_the_model_and_the_history_of_fit(learner, steps):
    trainer, fit = learner.trainer(DATA), learner.fit(DATA, key=KEY)
    state = trainer.init(KEY)
    for number in range(1, steps + 1):
        state, metrics = trainer.step(state)
        if number == fit.num_steps:
            entry = {name: past[number] for name, past in fit.history.items()}
            chex.assert_trees_all_close(metrics, entry, rtol=1e-3, atol=1e-5)
    found = trainer.model(state).predict_proba(X)
    np.testing.assert_allclose(found, fit.model.predict_proba(X), atol=1e-4)


def test_the_trainer_rolls_back_as_fit_does():
    random = np.random.default_rng(0)
    x = random.normal(size=(64, 10)) + 3 * np.eye(10)[0] * Y[:, None]
    x[:, 1:] += 4 * random.integers(2, size=(64, 1))
    learner = ssljax.EM(ssljax.GaussianNaiveBayes(), class_proportions=None)
    data = Data.from_labels(x, Y, labeled=np.arange(64) < 16)
    trainer, fit = learner.trainer(data), learner.fit(data)
    state = trainer.init()
    while state.status == Status.MAX_STEPS:
        state, _ = trainer.step(state)
    model = trainer.model(state)
    assert model.status == fit.status == Status.ROLLED_BACK
    np.testing.assert_allclose(model.mean, fit.model.mean, atol=1e-5)


def test_the_functions_can_be_transformed_and_go_past_max_steps():
    def run(alpha):
        trainer = PLAIN.replace(base=NaiveBayes(alpha)).trainer(DATA)
        state, metrics = jax.lax.scan(
            lambda state, _: trainer.step(state), trainer.init(KEY), length=5
        )
        return trainer.model(state).predict_index(X), metrics["objective"]

    index, objective = jax.vmap(run)(jnp.array([1.0, -1.0]))
    longer = PLAIN.replace(max_steps=5).fit(DATA)
    np.testing.assert_allclose(objective[0], longer.history["objective"][1:], 1e-5)
    assert (index[0] == longer.model.predict_index(X)).all()
    assert (index[1] == -1).all()


def test_the_model_takes_raw_rows_and_mistakes_are_named():
    data = Data.from_texts(["rain", "goal", "rain wind"], ["sky", "sport", None])
    trainer = PLAIN.trainer(data)
    pair = trainer.step(trainer.init())
    assert trainer.model(pair[0]).predict(["wind"]).tolist() == ["sky"]
    with pytest.raises(TypeError, match="step returns a pair"):
        trainer.step(pair)
    with pytest.raises(ValueError, match="negative"):
        PLAIN.trainer(DATA.replace(x=-X))
