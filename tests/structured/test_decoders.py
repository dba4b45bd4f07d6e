"""Each decoder against a list of all labelings."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from ssljax.structured import eisner, forward_backward, tree_log_partition, viterbi

WIDTH, TAGS = 5, 3
LENGTHS = np.tile(np.arange(1, WIDTH + 1), 6)


def chain_problems():
    random = np.random.default_rng(0)
    scores = random.normal(size=(len(LENGTHS), WIDTH, TAGS))
    transitions = random.normal(size=(len(LENGTHS), TAGS, TAGS))
    scores[::2, 0, 1] = transitions[::3, 0, 2] = -np.inf
    scores[np.arange(WIDTH) >= LENGTHS[:, None]] = np.nan
    return scores, transitions, LENGTHS


def all_chains(scores, transitions, length):
    tags = np.array(list(itertools.product(range(TAGS), repeat=length)))
    moves = transitions[tags[:, :-1], tags[:, 1:]].sum(1)
    return tags, scores[np.arange(length), tags].sum(1) + moves


def is_projective_tree(heads):
    def descends(word, ancestor):
        for _ in range(len(heads) + 1):
            if word in (ancestor, 0):
                return word == ancestor
            word = heads[word - 1]
        return False

    return all(
        descends(word, 0)
        and all(descends(w, head) for w in range(min(word, head) + 1, max(word, head)))
        for word, head in enumerate(heads, 1)
    )


TREES = {
    n: np.array(
        list(filter(is_projective_tree, itertools.product(range(n + 1), repeat=n)))
    )
    for n in range(1, WIDTH + 1)
}


def all_trees(scores, length, single_root):
    heads = TREES[length]
    heads = heads[(heads == 0).sum(1) == 1] if single_root else heads
    return heads, scores[np.arange(length), heads].sum(1)


def marginals(labels, totals, count):
    return np.tensordot(np.exp(totals - logsumexp(totals)), np.eye(count)[labels], 1)


def test_viterbi_and_forward_backward(both_forms):
    problems = chain_problems()
    results = jax.device_get(
        (*jax.vmap(viterbi)(*problems), *jax.vmap(forward_backward)(*problems))
    )
    for *problem, n, best, score, proba, log_z in zip(*problems, *results, strict=True):
        tags, totals = all_chains(*problem, n)
        assert best.tolist() == [*tags[totals.argmax()], *[-1] * (WIDTH - n)]
        assert (score, log_z) == pytest.approx((totals.max(), logsumexp(totals)), 1e-4)
        np.testing.assert_allclose(proba[:n], marginals(tags, totals, TAGS), atol=1e-5)
        assert not proba[n:].any()


def test_marginals_are_the_gradient_and_keep_their_digits_in_a_long_sentence():
    scores = np.tile([1e4, 1e4 + 1], (2000, 1))
    gradient, proba = jax.grad(
        lambda s: forward_backward(s, jnp.zeros((2, 2)))[::-1], has_aux=True
    )(scores)
    np.testing.assert_allclose(proba[:, 1], 1 / (1 + np.exp(-1)), atol=1e-3)
    np.testing.assert_allclose(gradient, proba, atol=1e-3)


@pytest.mark.parametrize("single_root", [True, False])
def test_eisner_and_the_sum_over_trees(single_root):
    scores = np.random.default_rng(1).normal(size=(len(LENGTHS), WIDTH, WIDTH + 1))
    scores[::2, :, 0] += 2
    scores[::3, 0, 2] = -np.inf
    scores[np.arange(WIDTH) >= LENGTHS[:, None]] = np.nan
    flags = np.full(len(LENGTHS), single_root)
    results = jax.vmap(
        lambda s, n, flag: (
            *eisner(s, n, single_root=flag),
            tree_log_partition(s, n, single_root=flag),
        )
    )(scores, LENGTHS, flags)
    for each, n, best, score, log_z in zip(
        scores, LENGTHS, *jax.device_get(results), strict=True
    ):
        heads, totals = all_trees(each, n, single_root)
        assert best.tolist() == [*heads[totals.argmax()], *[-1] * (WIDTH - n)]
        assert (score, log_z) == pytest.approx((totals.max(), logsumexp(totals)), 1e-4)
    ties = jax.vmap(lambda s, n, flag: eisner(s, n, single_root=flag)[0])(
        np.zeros_like(scores), LENGTHS, flags
    )
    for heads, n in zip(ties.tolist(), LENGTHS, strict=True):
        assert heads[:n] in all_trees(scores[-1], n, single_root)[0].tolist()


def test_the_gradient_of_the_sum_over_trees_is_each_arcs_probability():
    scores = np.random.default_rng(2).normal(size=(4, 5))
    scores[1, 3] = -np.inf
    expected = marginals(*all_trees(scores, 4, True), 5)
    np.testing.assert_allclose(
        jax.grad(tree_log_partition)(scores), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: viterbi(np.zeros((2, 3)), np.zeros((2, 2))), "transitions"),
        (lambda: forward_backward(np.zeros((2, 1)), [[0]], 3), "from 1 to 2"),
        (lambda: viterbi([[np.nan]], [[0]]), "NaN"),
        (lambda: eisner(np.zeros((3, 3))), r"words \+ 1"),
        (lambda: eisner([[np.inf, 0]]), "NaN"),
        (lambda: tree_log_partition(np.zeros((2, 3)), 0), "from 1 to 2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
