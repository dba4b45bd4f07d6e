"""FreeMatch (Wang et al., 2023) as a new `NetworkLearner`: one loss and some state."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import ssljax
from ssljax.neural import Loss, NetworkLearner, Warp, augmentation, augmented


class FreeMatch(NetworkLearner):
    augment: object = augmentation()
    momentum: float = ssljax.core.real(0.99, at_least=0, below=1)
    fairness: float = ssljax.core.real(0.01, at_least=0)

    def initial_state(self, network, data, key):
        even = jnp.full(len(data.classes), 1 / len(data.classes))
        return even[0], even, even

    def unlabeled_loss(self, batch, state):
        proba = jax.nn.softmax(jax.lax.stop_gradient(batch.logits))
        labels, sure = jax.nn.one_hot(proba.argmax(1), proba.shape[1]), proba.max(1)
        seen = sure.mean(), proba.mean(0), labels.mean(0)
        state = optax.incremental_update(seen, state, 1 - self.momentum)
        confidence, mean, wins = state
        passes = sure >= labels @ (confidence * mean / mean.max())

        logits = batch.predict(augmented(self.augment, batch.key, batch.rows))
        loss = (passes * optax.softmax_cross_entropy(logits, labels)).mean()
        won = passes @ jax.nn.one_hot(logits.argmax(1), len(mean)).astype(float)
        usual = mean / (wins + 1e-6)
        found = ssljax.core.safe_divide(passes @ jax.nn.softmax(logits), won) + 1e-6
        loss -= self.fairness * (usual / usual.sum()) @ jnp.log(found / found.sum())
        return Loss(loss, state, {"threshold": confidence})


def init(key, x):
    first, second = jax.random.normal(key, (2, 64, 64)) / 8
    return first, second[:, :10]


def apply(params, images):
    return jax.nn.relu(images.reshape(-1, 64) @ params[0]) @ params[1]


if __name__ == "__main__":
    digits = load_digits()
    x, y = digits.images / 16, digits.target
    data = ssljax.Data.from_arrays(x[:1300], y[:1300], labeled=np.arange(1300) < 30)
    warp = Warp(rotation=10, scale=0.1, shear=0.1, shift=0.08)
    learner = FreeMatch(ssljax.Gradient(init, apply), warp, updates=400)
    for weight in 0, 1:
        model = learner.replace(unlabeled_weight=weight).fit(data).model
        accuracy = np.mean(model.predict(x[1300:]) == y[1300:])
        print(f"unlabeled_weight={weight}: test accuracy {accuracy:.1%}")
