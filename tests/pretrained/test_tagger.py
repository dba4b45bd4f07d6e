"""Words in context, and spans."""

import itertools
import pickle

import numpy as np
import pytest

import ssljax
from ssljax import structured
from ssljax.pretrained.texts import Recipe, TextModel
from ssljax.structured import Features, Tagger, Treebank, spans
from tests.pretrained import tiny

WORDS = np.random.default_rng(0).choice([*"abcd"], (40, 6)).tolist()
TAG_OF = {"a": "B-X", "b": "B-Y", "c": "O", "d": "O"}
BANK = Treebank.from_lists(WORDS, tags=[[*map(TAG_OF.get, words)] for words in WORDS])
BLIND = Features(["bias"])  # So only the vectors tell the words apart.


def test_a_word_has_the_mean_of_its_tokens_also_across_pieces(models, monkeypatch):
    model = TextModel.open(Recipe(str(models / "bert"), window=6))
    long, blank = np.split(
        model.word_vectors([[*"pqr", "ab", *"stu"], ["\u2003"]]), [7]
    )
    assert not blank.any()  # It has no token.
    # The two pieces as sentences, with each token as a word.
    ids = [[tiny.TOKENS.index(token)] for token in [*"pqra", "##b", *"stu"]]
    monkeypatch.setattr(type(model.tokenizer), "words", lambda *_: [ids[:4], ids[4:]])
    tokens = model.word_vectors([])
    expected = [*tokens[:3], tokens[3:5].mean(0), *tokens[5:]]
    np.testing.assert_allclose(long, expected, atol=4e-3)


def test_the_vectors_teach_a_tagger_and_its_wrappers(models, tmp_path):
    tagger = Tagger(BLIND, encoder=models / "bert", bits=8)
    train, test = BANK.take(slice(30)), BANK.take(slice(30, None))
    for learner in tagger, structured.TriTraining(tagger):
        model = learner.fit(train + test.replace(tags=None)).model
        assert model.evaluate(test).span_f1 > 0.9
    ssljax.save(tmp_path / "model", model)
    for each in ssljax.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert each.spans([*test.tokens, []]) == [*model.spans(test.tokens), []]
    with pytest.raises(ValueError, match="gives other vectors"):
        ssljax.load(tmp_path / "model", encoder=models / "mpnet")


def test_bio_tags_decode_to_the_best_valid_sequence():
    tags = [["B-X", "I-X", "O"], ["O", "B-Y", "I-Y"], ["B-X", "I-X", "I-X"]]
    bank = Treebank.from_lists([[*"abc"], [*"cde"], [*"abb"]], tags=tags)
    model = Tagger(Features(["word[0]"]), bits=8).fit(bank).model
    tokens, free = [*"becb"], model.replace(keeps_to_bio=False)
    chain, table = free.structure, free._table
    own = chain.scores(table, free.encode_words((tuple(tokens),), (None,)), None)
    own, moves = map(np.asarray, chain.lattice(table, own))

    def is_valid(codes):
        names = ["O", *(model.tags[code] for code in codes)]
        pairs = itertools.pairwise(names)
        return all(b[0] != "I" or a[1:] == b[1:] for a, b in pairs)

    paths = np.array([*itertools.product(range(5), repeat=4)])
    scores = own[range(4), paths].sum(1) + moves[paths[:, :-1], paths[:, 1:]].sum(1)
    odds = np.exp(scores) * [*map(is_valid, paths)]
    assert not is_valid(paths[scores.argmax()])
    found = [model.tags.index(tag) for tag in model.predict([tokens])[0]]
    assert odds[np.ravel_multi_index(found, [5] * 4)] == pytest.approx(odds.max())
    marginals = np.tensordot(odds / odds.sum(), np.eye(5)[paths], 1)
    np.testing.assert_allclose(model.predict_proba([tokens])[0], marginals, atol=1e-5)

    assert model.spans([[*"abc"]]) == [[(0, 2, "X")]]
    # Of 2 true spans and 2 predicted, 1 is right. The partly tagged one does not count.
    truth = [["B-X", "I-X", "O"], ["O", "B-Z", "I-Z"], ["O", None, "O"]]
    assert model.evaluate(bank.replace(tags=truth)).span_f1 == 0.5


def test_other_tags_are_left_free():
    assert not spans.begin_with_b([["I-X", "I-X", "B-X"], ["O", "I-Y"]])  # IOB1.
    assert spans.begin_with_b([["B-X", "I-X"], [None, "I-X", "B-Y"], ["I-Y"]])
    assert not spans.barred_moves(["B-X", "I-Y", "O"]).any()
    bank = Treebank.from_lists([["a", "b"]], tags=[["INTJ", "BE"]])
    model = Tagger(Features(["word[0]"]), bits=8).untrained(bank)
    assert not model.keeps_to_bio
    with pytest.raises(ValueError, match="Spans need BIO tags"):
        model.spans([["a"]])
