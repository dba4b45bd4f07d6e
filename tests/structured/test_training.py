"""The updates against plain Python, with features as strings and without hashing."""

import collections
import functools
import itertools

import numpy as np
import pytest

import ssljax
from ssljax._runtime import backends
from ssljax.structured import Features, Parser, Tagger, Treebank, eisner

TOKENS = ["a b a c", "b b", "c a b c a b c a b c a", "a", "c c b"]
TAGS = ["X Y Z X", "Y Z", "Z X Y Y X Z Z Y X X Y", "Y", "X _ Z"]
HEADS = [[2, 0, 4, 2], [0, 1], [3, 3, 0, 3, 6, 3, 8, 6, 11, 11, 3], [0], [3, None, 0]]
BANK = Treebank.from_lists(
    [text.split() for text in TOKENS],
    tags=[[None if tag == "_" else tag for tag in text.split()] for text in TAGS],
    heads=HEADS,
    weight=[1, 0.5, 2, 1.5, 0.25],
)
CHAIN = Features(["word[0]", "word[-1] word[1]"])
TREE = Features(
    ["word[h] word[d+1] distance", "tag[d]", "tag[h-1] tag[between] direction"]
)


def at(values, position):
    return values[position] if 0 <= position < len(values) else position < 0


def chain_features(words, tags, labels):
    for i, label in enumerate(labels):
        yield words[i], label
        yield at(words, i - 1), at(words, i + 1), label
    yield from itertools.pairwise(labels)


def best_chain(words, tags, weights, cost):
    """Viterbi on dicts. A tie goes to the earlier tag, from the last word back."""
    paths = {None: (0, [])}
    for i, word in enumerate(words):
        context = at(words, i - 1), at(words, i + 1)
        paths = {
            tag: max(
                (
                    (score + weights[last, tag] + own, [*path, tag])
                    for last, (score, path) in paths.items()
                ),
                key=lambda pair: round(pair[0], 5),
            )
            for tag in "XYZ"
            for own in [weights[word, tag] + weights[*context, tag] + cost(i, tag)]
        }
    return max(paths.values(), key=lambda pair: round(pair[0], 5))[1]


def arc_features(words, tags, word, head):
    d, h = word - 1, head - 1
    side = head and np.sign(d - h)
    distance = head and sum(abs(d - h) > n for n in (1, 2, 3, 4, 5, 7, 10, 15))
    within = tags[min(d, h) + 1 : max(d, h)] if head else ()
    yield "words", words[h] if head else None, at(words, d + 1), side, distance
    yield "tag", tags[d], head == 0
    for tag in "XYZ":
        yield at(tags, h - 1) if head else None, side, tag, min(within.count(tag), 2)


def tree_features(words, tags, heads):
    for word, head in enumerate(heads, 1):
        yield from arc_features(words, tags, word, head)


def best_tree(words, tags, weights, cost):
    scores = np.zeros((15, 16))
    for word, head in itertools.product(range(len(words)), range(len(words) + 1)):
        features = arc_features(words, tags, word + 1, head)
        scores[word, head] = sum(weights[each] for each in features) + cost(word, head)
    return eisner(scores, len(words))[0].tolist()[: len(words)]


def error_cost(right, size, word, label):
    return size * (label != right[word])


def reference(learner, bank, labels, features, decode):
    """The weights that are not zero, in ascending order."""
    weights, total, visits = collections.Counter(), collections.Counter(), 0
    rows = list(zip(bank.tokens, bank.tags, labels, bank.weight.tolist(), strict=True))
    for words, tags, right, beta in rows * learner.max_steps:
        is_mira = learner.update == "MIRA"
        cost = functools.partial(error_cost, right, 1 if is_mira else 2**-12)
        rival = decode(words, tags, weights, cost)
        right = [r if y is None else y for y, r in zip(right, rival, strict=True)]
        errors = sum(y != r for y, r in zip(right, rival, strict=True))
        delta = collections.Counter(features(words, tags, right))
        delta.subtract(features(words, tags, rival))
        lead = sum(weights[name] * count for name, count in delta.items())
        norm = sum(count**2 for count in delta.values())
        step = beta * (lead <= 0)
        if norm and learner.update != "perceptron":
            loss = max((errors if is_mira else errors**0.5) - lead, 0)
            by_cost = learner.weighting == "cost"
            limit = learner.aggressiveness * (beta if by_cost else 1)
            steps = {"PA": loss / norm, "PA-II": loss / (norm + 1 / (2 * limit))}
            step = steps.get(learner.update, min(loss / norm, limit))
            step *= 1 if by_cost else beta / max(bank.weight)
        weights.update({name: step * count for name, count in delta.items()})
        total.update(weights)
        visits += 1
    if learner.averaged:
        return nonzero(np.array(list(total.values())) / visits)
    return nonzero(np.array(list(weights.values())))


def nonzero(values):
    return np.sort(values[abs(values) > 1e-4])


@pytest.mark.parametrize(
    "settings",
    [
        {"update": "perceptron"},
        {"update": "MIRA", "aggressiveness": 0.17},
        {"update": "PA-I", "aggressiveness": 0.13, "weighting": "cost"},
        {"update": "PA", "progress": True},
        {"update": "PA-II", "aggressiveness": 0.3, "averaged": False},
    ],
    ids=lambda settings: settings["update"],
)
def test_tagger(settings, capsys):
    learner = Tagger(CHAIN, shuffle=False, max_steps=2, **settings)
    expected = reference(learner, BANK, BANK.tags, chain_features, best_chain)
    assert len(expected) > 20
    actual = nonzero(learner.fit(BANK).model.weights)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert ("Tagger" in capsys.readouterr().err) == learner.progress


def test_the_wide_form_gives_the_same_models_and_answers(
    bank, tagger, parser, monkeypatch
):
    def answers(tagger):
        tags = tagger.predict(bank.tokens)
        return (tags, parser.predict(bank.tokens, tags)), tagger.confidence(bank.tokens)

    labels, confidence = answers(tagger)
    monkeypatch.setattr("ssljax.structured.model._WIDE_BATCH_WORDS", 7 * 16)
    with backends.forcing(wide=True):
        fit = Tagger().fit(bank)
        wide_labels, wide_confidence = answers(fit.model)
    assert 0 < fit.history["updates"][1] < 20  # It can pass over the other sentences.
    np.testing.assert_allclose(fit.model.weights, tagger.weights, atol=1e-5)
    assert wide_labels == labels
    np.testing.assert_allclose(wide_confidence, confidence, atol=1e-4)


def test_parser():
    bank = BANK.replace(tags=[text.replace("_", "Y").split() for text in TAGS])
    learner = Parser(TREE, update="perceptron", shuffle=False, max_steps=2)
    expected = reference(learner, bank, bank.heads, tree_features, best_tree)
    assert len(expected) > 40
    actual = nonzero(learner.fit(bank).model.weights)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_on_sentences_of_one_word_it_is_the_flat_mira():
    words, tags, weight = "abcabca", "XYZYYXX", [1, 2, 3, 1, 0.5, 1, 2]
    settings = {"shuffle": False, "max_steps": 2, "aggressiveness": 0.17}
    bank = Treebank.from_lists(map(list, words), tags=map(list, tags), weight=weight)
    tagger = Tagger(CHAIN, update="MIRA", averaged=False, **settings).fit(bank)
    x = [[word == each for each in "abc"] for word in words]
    flat = ssljax.MIRA(**settings).fit(
        ssljax.Data.from_labels(x, [*tags], weight=weight)
    )
    expected = np.r_[np.ravel(flat.model.weights), flat.model.intercept]
    np.testing.assert_allclose(nonzero(tagger.model.weights), nonzero(expected), 1e-4)
