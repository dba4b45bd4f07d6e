import copy
import json
import pickle
import zipfile

import jax
import numpy as np
import pytest
import scipy.stats

import ssljax
from ssljax.embeddings import WordVectors
from ssljax.structured import (
    Features,
    Parser,
    Tagger,
    Treebank,
    neighbor_vectors,
)
from ssljax.structured.features import hash_features
from ssljax.structured.model import buckets

WORDS = ["the", "fish", "fish", "a", "duck"]
TAGS = ["DET", "NOUN", "VERB", "DET", "NOUN"]


def same_weights(one, other):
    return np.array_equal(one.places, other.places) and np.array_equal(
        one.weights, other.weights
    )


def test_they_learn_the_grammar(tagger, parser, grammar):
    assert tagger.predict([WORDS, [], WORDS[:3]]) == [TAGS, [], TAGS[:3]]
    assert parser.predict([[], WORDS], [[], TAGS]) == [[], [2, 3, 0, 5, 3]]
    assert tagger.predict([]) == parser.predict([], []) == []
    test = grammar(20, 1)
    annotated = parser.annotate(tagger.annotate(Treebank.from_lists(test.tokens)))
    assert (annotated.tags, annotated.heads) == (test.tags, test.heads)


def test_a_prediction_does_not_depend_on_the_other_sentences(tagger, grammar):
    tokens = [*grammar(300, 2).tokens]
    tokens[7:7] = [WORDS * 4, WORDS * 3 + ["a"]]
    together, confidence = tagger.predict(tokens), tagger.confidence(tokens)
    for row in 0, 7, 8, 9, 301:
        assert tagger.predict([tokens[row]]) == [together[row]]
        assert tagger.confidence([tokens[row]]) == pytest.approx(confidence[row])


def test_a_long_sentence_widens_only_its_own_bucket(bank):
    widths, bucket = buckets(np.array([1, 15, 16, 200]))
    assert np.take(widths, bucket).tolist() == [16, 16, 32, 256]
    long = Treebank.from_lists([["x"] * 19 + ["end"]], tags=[["DET"] * 19 + ["VERB"]])
    assert Tagger().fit(bank + long).model.evaluate(bank + long).accuracy == 1


def test_confidence_is_a_probability_per_word(tagger, parser):
    (proba,) = tagger.predict_proba([["fish"]])
    assert proba.sum() == pytest.approx(1)
    assert tagger.confidence([["fish"]]) == pytest.approx(proba.max(), 1e-5)
    sure, unsure = tagger.confidence([WORDS, ["?"] * 5])
    assert 1 >= sure > unsure > 1 / 3
    # With no weights, each of the 7 trees of three words is as likely.
    blank = parser.replace(weights=0 * parser.weights)
    assert blank.confidence([WORDS[:3]], [TAGS[:3]]) == pytest.approx(7 ** (-1 / 3))


def test_absent_and_unlabeled_sentences_change_nothing_and_the_key_does(bank, tagger):
    wrong = Treebank.from_lists(
        [["the"], ["new"]], tags=[["VERB"], None], weight=[0, 1]
    )
    assert same_weights(Tagger().fit(wrong + bank).model, tagger)
    assert not same_weights(Tagger().fit(bank, key=jax.random.key(1)).model, tagger)


def test_an_absent_sentence_adds_no_tag_word_or_root(bank, tagger, parser):
    absent = Treebank.from_lists(
        [["odd", "ity"]], tags=[["A", "B"]], heads=[[0, 0]], weight=[0]
    )
    for learner, expected in (Tagger(), tagger), (Parser(), parser):
        model = learner.fit(bank + absent).model
        assert model.tags == expected.tags
        assert same_weights(model, expected)
        assert model.evaluate(absent).num_unknown == 2
    assert model.single_root


def test_the_heavier_sentence_wins(bank):
    for weight, tag in ([1, 0.2], "NOUN"), ([0.2, 1], "VERB"):
        both = Treebank.from_lists(
            [["x"]] * 2, tags=[["NOUN"], ["VERB"]], weight=weight
        )
        assert Tagger().fit(bank + both).model.predict([["x"]]) == [[tag]]


def test_recased_copies_teach_that_case_means_little():
    tokens, tags = (
        [["Rex"], ["Tom"], ["sees"], ["eats"]] * 7,
        [["N"], ["N"], ["V"], ["V"]] * 7,
    )
    bank, features = (
        Treebank.from_lists(tokens, tags=tags),
        Features(["word[0]", "shape[0]"]),
    )
    plain, careless = (
        Tagger(features, recase=share).fit(bank).model for share in (0, 1)
    )
    assert plain.predict([["tom"], ["Eats"]]) == [["V"], ["N"]]
    assert careless.predict([["tom"], ["Eats"]]) == [["N"], ["V"]]


def test_in_float64_and_a_parser_without_tags(bank, x64):
    tagger = Tagger(update="MIRA", drop=0.1).fit(bank).model
    assert tagger.weights.dtype == np.float64
    assert tagger.predict([WORDS]) == [TAGS]
    features = Features(["lower[h] lower[d] distance", "distance"])
    parser = Parser(features).fit(bank.replace(tags=None)).model
    assert parser.predict(bank.tokens) == list(map(list, bank.heads))


def test_several_roots_are_predicted_if_they_were_seen(bank):
    tweet = [["dog", "sees", "cat", "likes"]], [["NOUN", "VERB", "NOUN", "VERB"]]
    bank += Treebank.from_lists(tweet[0], tags=tweet[1], heads=[[2, 0, 4, 0]])
    assert Parser().fit(bank).model.predict(*tweet) == [[2, 0, 4, 0]]
    assert Parser(single_root=True).fit(bank).model.predict(*tweet)[0].count(0) == 1


def test_accuracy_on_known_and_unknown_words(tagger):
    tokens = [["the", "yak", "sees"], ["a", "dog", "moos"], ["the"], ["a", "gnu"]]
    tags = [["DET", "NOUN", "NEW"], ["DET", None, "DET"], None, ["DET", "NOUN"]]
    found = tagger.evaluate(Treebank.from_lists(tokens, tags=tags))
    assert (found.accuracy, found.known, found.unknown) == (5 / 7, 3 / 4, 2 / 3)
    assert found.num_correct.tolist() == [2, 1, 0, 2]
    assert repr(found).startswith("Evaluation(71.4% of 7 words, 75.0% of 4 known")


def test_a_parser_is_evaluated_beside_raw_sentences(parser, bank):
    found = parser.evaluate(Treebank.from_lists([["a"] * 501]) + bank)
    assert found.num_correct.tolist() == [0, *map(len, bank.tokens)]


def test_the_interval_of_a_gain_is_the_paired_t_interval(parser, grammar):
    test = grammar(60, 3)
    test = test.take([len(words) == 5 for words in test.tokens])
    noise = np.random.default_rng(0).normal(0, 9, parser.weights.shape)
    ours, theirs = parser.evaluate(test), parser.replace(weights=noise).evaluate(test)
    expected = scipy.stats.ttest_rel(ours.num_correct / 5, theirs.num_correct / 5)
    assert ours.gain_over(theirs)[1:] == pytest.approx(expected.confidence_interval())
    with pytest.raises(ValueError, match="other sentences"):
        ours.gain_over(parser.evaluate(test.take([0])))


ANIMALS = {"ant": [1, 0], "bee": [2, 0], "cut": [0, 1], "dig": [0, 3], "eh": [-1, -1]}
VECTORS = WordVectors([*ANIMALS], [*ANIMALS.values()])


def is_animal(word):
    return word.lower() in ("ant", "bee")


@pytest.mark.parametrize(
    "features",
    [
        Features(["word[0]"]).add("a[-1]", "a[0]", "a[1]", a=is_animal),
        Features(["word[0]"]).add(
            "a[-1]", "a[0]", "a[1]", a={"ant": 1, "bee": 1, "cut": 0, "dig": 0}
        ),
        Features(["word[0]"]).add_clusters(VECTORS, [3]),
        Features(["word[0]", "bias"]).add_vectors(VECTORS),
    ],
    ids=["function", "dict", "clusters", "vectors"],
)
def test_added_attributes_tag_unknown_words_also_after_saving(features, tmp_path):
    tokens, tags = [["ant"], ["cut"], ["eh"]], [["N"], ["V"], ["V"]]
    fit = Tagger(features, update="MIRA").fit(Treebank.from_lists(tokens, tags=tags))
    ssljax.save(path := tmp_path / "tagger.npz", fit.model)
    if features.functions:
        with pytest.raises(ValueError, match=r"ssljax.load\(path, attributes"):
            ssljax.load(path).predict(tokens)
    for model in fit.model, ssljax.load(path, attributes=features.functions):
        assert model.predict([["Bee"], ["dig"]]) == [["N"], ["V"]]


def test_equal_sets_are_one_value():
    # These print in another order, as a set of strings does in another process.
    sets = {"a": {0, 8}, "b": {8, 0}, "c": {0}}
    assert str(sets["a"]) != str(sets["b"])
    for source in sets, lambda word: (sets[word],):
        features = Features(["tags[0]"]).add(tags=source)
        a, b, c = hash_features(features, (("a", "b", "c"),), (), [""])[0].ravel()
        assert a == b != c


def test_a_parser_gets_templates_for_arcs():
    added = Features(["tag[h] tag[d]"]).add_clusters(VECTORS, [2]).add_vectors(VECTORS)
    assert Parser(added).features.templates[1:] == (
        "cluster2[h] cluster2[d] direction",
        "cluster2[h] tag[d] direction",
        "tag[h] cluster2[d] direction",
        "vector0[h] vector0[d] direction",
        "vector1[h] vector1[d] direction",
    )


def test_neighbor_vectors_group_words_by_their_part_of_speech(grammar):
    bank = grammar(300, 4, VERB=["sees", "likes"])
    vectors = neighbor_vectors(bank.tokens, dim=3)
    tags = dict(zip(sum(bank.tokens, ()), sum(bank.tags, ()), strict=True))
    for word, tag in tags.items():
        assert tags[vectors.most_similar(word, 1)[0][0]] == tag


def test_composed_and_decomposed_spellings_are_one_word(tagger):
    one, other = tagger.predict_proba([["the", "caf\xe9s"], ["the", "cafe\u0301s"]])
    np.testing.assert_array_equal(one, other)


def test_models_and_learners_are_copied_and_saved_small(tagger, parser, tmp_path):
    for model, rows in (tagger, [[WORDS]]), (parser, [[WORDS], [TAGS]]):
        expected = model.confidence(*rows)
        ssljax.save(path := tmp_path / "model.npz", model)
        assert max(path.stat().st_size, len(pickle.dumps(model))) < 10**5
        for twin in ssljax.load(path), copy.deepcopy(model):
            assert twin.confidence(*rows) == expected
    learner = Tagger(Features.for_tagging().add_vectors(VECTORS))
    assert pickle.loads(pickle.dumps(learner)).features == learner.features


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("bits", 8, "places"), ("bits", 40, "at most 28"), ("tags", ["A", "A"], "repeat")],
)
def test_a_damaged_file_is_refused(tagger, tmp_path, field, value, message):
    ssljax.save(tmp_path / "good", tagger)
    with (
        zipfile.ZipFile(tmp_path / "good") as good,
        zipfile.ZipFile(tmp_path / "bad", "w") as bad,
    ):
        header = json.loads(good.read("ssljax.json"))
        header["model"]["record"]["fields"][field] = value
        for name in good.namelist():
            is_header = name == "ssljax.json"
            bad.writestr(name, json.dumps(header) if is_header else good.read(name))
    with pytest.raises(ValueError, match=message):
        ssljax.load(tmp_path / "bad")


def test_bad_input(bank, tagger, parser):
    long = Treebank.from_lists([["a"] * 501], tags=[["DET"] * 501], heads=[range(501)])
    huge = bank.replace(weight=np.full(len(bank), 3e38))
    for message, call in [
        ("Split text", lambda: tagger.predict(["a dog"])),
        ("Sentence 1 .*lacks a tag", lambda: parser.predict([WORDS])),
        ("Sentence 41 .*limit is 500", lambda: Parser().fit(bank + long)),
        ("limit is 8,000", lambda: tagger.predict([["a"] * 8001])),
        ("no sentence .* heads", lambda: Parser().fit(bank.replace(heads=None))),
        ("no tags", lambda: tagger.evaluate(bank.replace(tags=None))),
        ("2 to 2,048", lambda: Tagger().fit(long)),
        ("overflowed", lambda: Tagger(update="perceptron").fit(huge)),
        ("must be a Treebank", lambda: Tagger().fit([WORDS])),
        ("under jit", lambda: jax.jit(lambda: Tagger().fit(bank))()),
        ("at most 28", lambda: Tagger(bits=40)),
        ("as a parser's", lambda: Tagger(Features.for_parsing())),
        ("a tagger's", lambda: Parser(Features.for_tagging())),
        ("unknown attribute 'stem'", lambda: Tagger(Features(["stem[0]"]))),
        ("the term 'lower'", lambda: Features(["lower"])),
        ("list of one or more", lambda: Features("lower[0]")),
        ("reads the attribute 'n'", lambda: Tagger(Features(["bias"]).add(n=len))),
        (r"n\[d\]", lambda: Parser(Features.for_parsing().add(n={"a": 1}))),
        ("min_count=3 ", lambda: neighbor_vectors([WORDS], min_count=3)),
        ("already an attribute", lambda: Features(["bias"]).add(shape=len)),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
