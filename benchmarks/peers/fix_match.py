"""FixMatch on a dense network, as a hand-written scan and in eager PyTorch."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ssljax.neural import Warp

LABELS, LABELED, UNLABELED, UPDATES = 100, 32, 128, 1000
RATE, THRESHOLD, DECAY = 2e-3, 0.95, 0.99
WIDTHS = 784, 256, 128, 10
WARP = Warp()


def init(key, x):
    shapes = itertools.pairwise(WIDTHS)
    return [
        (jax.random.normal(own, shape) / shape[0] ** 0.5, jnp.zeros(shape[1]))
        for own, shape in zip(jax.random.split(key, 3), shapes, strict=True)
    ]


def apply(params, x):
    x = x.reshape(len(x), -1)
    for weights, bias in params[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    return x @ params[-1][0] + params[-1][1]


def by_hand(x, y, key, updates):
    """The same step in plain JAX and optax, with the same augmentation."""
    optimizer = optax.adam(RATE)
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels

    def step(carried, key):
        params, average, state = carried
        first, second, third = jax.random.split(key, 3)
        labeled = jax.random.randint(first, (LABELED,), 0, LABELS)
        unlabeled = x[jax.random.randint(second, (UNLABELED,), LABELS, len(x))]
        proba = jax.nn.softmax(apply(params, unlabeled))
        rows = jnp.concatenate([x[labeled], unlabeled])
        rows = jax.vmap(WARP)(jax.random.split(third, len(rows)), rows)

        def loss(params):
            labels = jnp.concatenate([y[labeled], proba.argmax(1)])
            losses = cross_entropy(apply(params, rows), labels)
            passes = proba.max(1) >= THRESHOLD
            return losses[:LABELED].mean() + (passes * losses[LABELED:]).mean()

        value, gradient = jax.value_and_grad(loss)(params)
        moves, state = optimizer.update(gradient, state)
        params = optax.apply_updates(params, moves)
        average = optax.incremental_update(params, average, 1 - DECAY)
        return (params, average, state), value

    params = init(key, None)
    start = params, params, optimizer.init(params)
    (_, average, _), losses = jax.lax.scan(step, start, jax.random.split(key, updates))
    return average, losses


def in_pytorch(x, y, updates):
    """The same step again, with a batched warp and PyTorch's default Adam."""
    import torch
    from torch.nn import functional

    x, y = torch.from_numpy(x), torch.from_numpy(y)
    layers = [torch.nn.Flatten()]
    for shape in itertools.pairwise(WIDTHS):
        layers += [torch.nn.Linear(*shape), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.Adam(network.parameters(), RATE)
    average = [p.detach().clone() for p in network.parameters()]

    def warp(rows):
        draws = 2 * torch.rand(6, len(rows)) - 1
        angle, (tall, wide) = (
            np.radians(WARP.rotation) * draws[0],
            (WARP.scale * draws[1:3]).exp(),
        )
        cos, sin, shear = angle.cos(), angle.sin(), WARP.shear * draws[3]
        first = cos * wide, (sin + cos * shear) * tall, 2 * WARP.shift * draws[4]
        second = -sin * wide, (cos - sin * shear) * tall, 2 * WARP.shift * draws[5]
        maps, rows = torch.stack([*first, *second], 1).view(-1, 2, 3), rows[:, None]
        places = functional.affine_grid(maps, rows.shape, align_corners=False)
        return functional.grid_sample(rows, places, align_corners=False)

    for _ in range(updates):
        labeled = torch.randint(LABELS, (LABELED,))
        unlabeled = x[torch.randint(LABELS, len(x), (UNLABELED,))]
        with torch.no_grad():
            confidence, guesses = network(unlabeled).softmax(1).max(1)
        logits = network(warp(torch.cat([x[labeled], unlabeled])))
        labels = torch.cat([y[labeled], guesses])
        losses = functional.cross_entropy(logits, labels, reduction="none")
        passes = confidence >= THRESHOLD
        optimizer.zero_grad()
        (losses[:LABELED].mean() + (passes * losses[LABELED:]).mean()).backward()
        optimizer.step()
        with torch.no_grad():
            for mean, param in zip(average, network.parameters(), strict=True):
                mean.lerp_(param, 1 - DECAY)
