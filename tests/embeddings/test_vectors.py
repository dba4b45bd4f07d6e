"""The values that are said to be gensim's were recorded from gensim 4.4.0."""

import itertools
import pickle
from collections import Counter

import jax
import numpy as np
import pytest

import ssljax
from ssljax.embeddings import (
    Cooccurrences,
    Corpus,
    UnknownWordError,
    WordVectors,
    search,
)

random = np.random.default_rng(0)
WORDS = [f"w{i}" for i in range(12)]
TABLE = (random.normal(size=(12, 4)) * random.uniform(0.2, 5, (12, 1))).astype("f4")
VECTORS = WordVectors(WORDS, TABLE)
QUESTIONS = list(itertools.permutations(WORDS[:6], 4))


def cosine(a, b):
    u, v = TABLE[WORDS.index(a)], TABLE[WORDS.index(b)]
    return u @ v / np.linalg.norm(u) / np.linalg.norm(v)


def assert_same_ranking(actual, expected):
    assert [word for word, _ in actual] == [word for word, _ in expected]
    scores = [[score for _, score in ranking] for ranking in (actual, expected)]
    np.testing.assert_allclose(*scores, rtol=1e-5, atol=1e-5)


def test_lookup():
    np.testing.assert_array_equal(VECTORS["w3"], TABLE[3])
    np.testing.assert_array_equal(VECTORS[["w3", "w1"]], TABLE[[3, 1]])
    assert ("w3" in VECTORS, "x" in VECTORS, list(VECTORS)) == (True, False, WORDS)


def test_accents_match_however_they_were_typed():
    vectors = WordVectors(["caf\xe9", "nai\u0308ve"], TABLE[:2])
    assert (vectors.index("cafe\u0301"), vectors.index("na\xefve")) == (0, 1)


def test_unknown_words_name_the_cause_and_a_near_word():
    with pytest.raises(KeyError, match=r"^'W3' is not.*min_count.*Did you mean 'w3'"):
        VECTORS.most_similar("W3")
    with pytest.raises(UnknownWordError, match="'zebra' is not among the 12"):
        VECTORS.analogy("w1", "zebra", "w2")


def test_queries_agree_with_gensim():
    def ranking(numbers, scores):
        return [(WORDS[i], score) for i, score in zip(numbers, scores, strict=True)]

    assert VECTORS.similarity("w1", "w2") == pytest.approx(-0.311964, abs=1e-6)
    nearest = VECTORS.most_similar("w1", k=99)
    assert [int(word[1:]) for word, _ in nearest] == [9, 10, 11, 4, 8, 0, 5, 3, 2, 7, 6]
    assert_same_ranking(nearest[::5], ranking([9, 0, 6], [0.87009, 0.69999, -0.88459]))
    assert_same_ranking(
        VECTORS.most_similar(TABLE[2], k=4),
        ranking([2, 3, 7, 4], [1.0, 0.61407, 0.3664, 0.28108]),
    )
    assert_same_ranking(
        VECTORS.analogy("w1", "w2", "w3")[:4],
        ranking([7, 6, 5, 4], [0.74963, 0.26746, -0.15917, -0.20113]),
    )


def test_three_cos_mul_matches_its_formula():
    def g(a, b):
        return (1 + cosine(a, b)) / 2

    scores = [(x, g(x, "w1") * g(x, "w2") / (g(x, "w0") + 0.001)) for x in WORDS[3:]]
    expected = sorted(scores, key=lambda item: -item[1])
    assert_same_ranking(VECTORS.analogy("w0", "w1", "w2", method="mul"), expected)


def test_euclidean_queries_ignore_a_translation():
    vectors = WordVectors(WORDS, TABLE + 3, metric="euclidean")
    for actual, target, first in [
        (vectors.most_similar("w0", k=3), TABLE[0], 1),
        (vectors.analogy("w0", "w1", "w2", k=3), TABLE[1] - TABLE[0] + TABLE[2], 3),
    ]:
        distances = np.linalg.norm(TABLE - target, axis=1)
        nearest = first + np.argsort(distances[first:])[:3]
        assert_same_ranking(actual, [(WORDS[i], -distances[i]) for i in nearest])
    with pytest.raises(ValueError, match="multiplies cosines"):
        vectors.analogy("w0", "w1", "w2", method="mul")


def test_cosines_of_zero_tiny_and_huge_vectors():
    vectors = WordVectors(list("abc"), [[3e-30, 4e-30], [0, 0], [3e38, 0]])
    assert_same_ranking(vectors.most_similar("a"), [("c", 0.6), ("b", 0)])
    assert vectors.most_similar("b") == [("a", 0), ("c", 0)]


@pytest.mark.parametrize(
    "template",
    [
        "{}\t{}\t{}",
        "{} {}  {}",
        '"{}","{}",{}\r',
        '"{}"\t"{}"\t{}\t',
        "{}\xa0\t{}\t{}",
        "{}; {}; {}",
    ],
)
def test_similarity_report_agrees_with_gensim(tmp_path, template):
    pairs = itertools.combinations([*WORDS[:5], "W5", "absent"], 2)
    rows = [(a, b, i * 7 % 5) for i, (a, b) in enumerate(pairs)]
    lines = [template.format(*row) for row in [("word1", "word2", "score"), *rows]]
    (tmp_path / "ours").write_text("\n".join(["# ratings", *lines, ""]))
    report = VECTORS.evaluate_similarity(tmp_path / "ours")
    assert (report.pearson, report.spearman, report.coverage) == pytest.approx(
        (-0.423055, -0.438881, 5 / 7), abs=1e-6
    )
    assert (
        VECTORS.evaluate_similarity(tmp_path / "ours", ignore_case=False).covered == 10
    )


@pytest.mark.parametrize(
    ("header", "template"),
    [
        (
            "word1\tword2\tPOS\tSimLex999\tconc(w1)\tconc(w2)\tconcQ\tAssoc(USF)\t"
            "SimAssoc333\tSD(SimLex)",
            "{}\t{}\tA\t{}\t2.72\t2.81\t2\t7.25\t1\t0.41",
        ),
        ("Word 1,Word 2,Human (mean),1,2", "{},{},{},9,6"),
        ("\tword_1\tword_2\tcount\tscore\tnote", "7\t{}\t{}\t4\t{}\t"),
    ],
    ids=["SimLex-999", "WordSim-353", "pandas"],
)
def test_ratings_are_found_by_column_name(tmp_path, header, template):
    rows = [("w0", "w1", 1.58), ("w0", "w2", 9.2), ("w3", "w4", 4), ("w5", "w6", 5)]
    lines = [header, *(template.format(*row) for row in rows)]
    (tmp_path / "file").write_text("\r\n".join(lines))
    pairs = [(cosine(a, b), rating) for a, b, rating in rows]
    report = VECTORS.evaluate_similarity(tmp_path / "file")
    assert report.total == 4
    assert report.pearson == pytest.approx(np.corrcoef(pairs, rowvar=False)[0, 1], 1e-5)


@pytest.mark.parametrize(
    "word", ["", '"', '"a', "a\xa0b", "\xa0", "a\u2028b", "a\x85", "a\0", "caf\udcc3"]
)
def test_odd_words_in_evaluation_files(tmp_path, word):
    def write(text):
        (tmp_path / "file").write_bytes(text.encode(errors="surrogateescape"))
        return tmp_path / "file"

    vectors = WordVectors([word.replace("\udcc3", "\ufffd"), *WORDS[1:]], TABLE)
    ratings = "{0}\tw1\t1\nw2\t{0}\t5\nw3\tw4\t2"
    expected = VECTORS.evaluate_similarity(write(ratings.format("w0")))
    path = write(ratings.format(word))
    assert vectors.evaluate_similarity(path, errors="replace") == expected
    if word:
        path = write(f"{word} w1 w2 w3\nw1 w2 w3 {word}")
        assert vectors.evaluate_analogies(path, errors="replace").covered == 2


@pytest.fixture
def questions(tmp_path, monkeypatch):
    """A file of questions, which will be answered in many batches."""
    monkeypatch.setattr(search, "_CELLS_PER_BATCH", 100)
    lines = [": one", *map(" ".join, QUESTIONS), ": two", "W1 w2 w3 w4", "w1 w2 w3 x"]
    (tmp_path / "questions").write_text("\n".join(lines))
    return tmp_path / "questions"


def test_analogy_report_agrees_with_gensim(questions):
    report = VECTORS.evaluate_analogies(questions)
    assert report.accuracy == 24 / 361
    assert report.sections["one"].correct == 24


def test_an_answer_is_not_lost_to_an_earlier_word_that_folds_alike(tmp_path):
    words = ["masse", "bild", "bilder", "maß", "maße", "baum"]
    table = [[0, -1], [1, 0], [1, 1], [-1, 0], [-1, 1], [0, 1]]
    (tmp_path / "file").write_text("bild bilder maß maße", encoding="utf-8")
    assert WordVectors(words, table).evaluate_analogies(tmp_path / "file").accuracy == 1


# `answered`: how many questions gensim gets right, and the sum of their numbers.
@pytest.mark.parametrize(
    ("ignore_case", "max_words", "answered", "pearson"),
    [
        (True, 99, (42, 8743), -0.041366),
        (True, 20, (34, 7604), -0.041366),
        (False, 99, (14, 3145), -0.040815),
        (False, 20, (10, 2187), -0.040815),
    ],
)
def test_case_is_treated_as_in_gensim(
    tmp_path, ignore_case, max_words, answered, pearson
):
    random = np.random.default_rng(0)
    groups = [
        "maße masse Masse MASSE MAẞE",
        "ılık ilik İlik ILIK",
        "us US Us uS",
        "οδος οδοσ ΟΔΟΣ",
        "caf\xe9 cafe\u0301 CAF\xc9",
        "\u212a k K",
        "ﬁn fin :) :(",
    ]
    # The forms of a word lie close, so that they crowd out the answer.
    entries = [
        (word, center + random.normal(0, 0.3, 4))
        for group, center in zip(groups, random.normal(size=(7, 4)), strict=True)
        for word in group.split()
    ]
    random.shuffle(entries)
    words, table = map(list, zip(*entries, strict=True))
    ours = WordVectors(words, np.array(table, "f4"))
    drawn = [random.choice(words, 4, replace=False) for _ in range(600)]
    drawn = [four for four in drawn if len(set(map(str.upper, four))) == 4]
    path = tmp_path / "file"

    text = "".join(f": {i}\n{' '.join(four)}\n" for i, four in enumerate(drawn))
    path.write_text(text, encoding="utf-8")
    report = ours.evaluate_analogies(path, max_words=max_words, ignore_case=ignore_case)
    sections = report.sections.values()
    right = [number for number, one in enumerate(sections) if one.correct]
    assert (len(right), sum(right)) == answered

    text = "".join(f"{a}\t{b}\t{i % 7}\n" for i, (a, b, _, _) in enumerate(drawn))
    path.write_text(text, encoding="utf-8")
    report = ours.evaluate_similarity(path, ignore_case=ignore_case)
    assert report.pearson == pytest.approx(pearson, abs=1e-6)


@pytest.mark.parametrize("method", ["add", "mul"])
def test_analogy_report_agrees_with_single_queries(questions, method):
    report = VECTORS.evaluate_analogies(questions, method=method)
    one_by_one = sum(
        VECTORS.analogy(*q[:3], method=method)[0][0] == q[3] for q in QUESTIONS
    )
    assert report.sections["one"].correct == one_by_one > 0
    assert (report.covered, report.total) == (361, 362)
    assert report.sections["two"].coverage == 0.5
    assert VECTORS.evaluate_analogies(questions, max_words=4).accuracy == 1


@pytest.mark.parametrize(
    ("method", "content", "message"),
    [
        ("evaluate_similarity", "w1 w2 3\nw1 w3\n", "line 2: expected two words"),
        ("evaluate_similarity", "w1\tw2\t3,5\n", "line 1: expected two words"),
        ("evaluate_similarity", "w1,w2,3,5\n", "line 1.*name them all"),
        ("evaluate_similarity", "word1 word2 n score\nw1 w2 3", "line 2.*4 columns"),
        ("evaluate_similarity", "w1 w2 3\nw1 w3 3\n", "no correlation"),
        ("evaluate_similarity", "w1 x 3\n", "no vector, such as 'x'"),
        ("evaluate_analogies", ": s\nw1 w2 w3\n", "line 2: expected four words"),
        ("evaluate_analogies", "", "nothing to evaluate"),
    ],
)
def test_bad_evaluation_files(tmp_path, method, content, message):
    (tmp_path / "file").write_text(content)
    with pytest.raises(ValueError, match=message):
        getattr(VECTORS, method)(tmp_path / "file")


def test_document_vectors_match_worked_values():
    # Shares 1/2, 1/4, 1/4 give weights 1/3, 1/2, 1/2, and so the center (0.4, 0.9).
    vectors = WordVectors(list("abc"), [[1, 0], [0, 1], [0, 2]], counts=[2, 1, 1])
    expected = 2 * np.array([0.6, -0.9]) / 3 + np.array([-0.4, 1.1]) / 2
    with pytest.warns(UserWarning, match="1 of 2 documents, the first being number 1"):
        rows = vectors.embed_documents(iter([list("axca"), ["x"]]), smoothing=0.25)
    np.testing.assert_allclose(
        rows, [expected / np.linalg.norm(expected), [0, 0]], atol=1e-6
    )
    with pytest.raises(ValueError, match="11 of 12 documents have no word"):
        vectors.embed_documents([["a"], *[["A B"]] * 11])
    with pytest.raises(TypeError, match=r"documents\[0\] must be a list of tokens"):
        vectors.embed_documents(["a b"])


def test_document_vectors_suit_a_learner_of_counts():
    vectors = WordVectors(
        ["cat", "kitten", "car", "van"], [[2, 0], [2, 1], [-2, 0], [-2, 1]]
    )
    x = vectors.embed_documents(
        [["cat"], ["car"], ["kitten"], ["van"]], nonnegative=True
    )
    fit = ssljax.NaiveBayes().fit(
        ssljax.Data.from_labels(x, ["pet", "ride", None, None])
    )
    assert fit.model.predict(x[2:]).tolist() == ["pet", "ride"]


def test_is_a_pytree_and_pickles():
    VECTORS.most_similar("w0")
    negated = jax.jit(lambda v: v.replace(vectors=-v.vectors))(VECTORS)
    assert pickle.loads(pickle.dumps(negated)).most_similar(-TABLE[4])[0][0] == "w4"


def test_add_contexts():
    total = VECTORS.replace(context_vectors=2 * TABLE).add_contexts()
    np.testing.assert_allclose(total.vectors, 3 * TABLE, rtol=1e-6)
    with pytest.raises(ValueError, match="no context_vectors"):
        VECTORS.add_contexts()
    with pytest.raises(ValueError, match="not the words"):
        VECTORS.replace(contexts=["x"], context_vectors=TABLE[:1]).add_contexts()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"words": WORDS[1:]}, "words has 11 entries"),
        ({"words": ["a"] * 12}, "repeats 'a'"),
        ({"vectors": TABLE * np.nan}, "vectors holds NaN"),
        ({"vectors": TABLE[0]}, "vectors must have shape"),
        ({"counts": np.zeros(12)}, "counts must be nonnegative"),
        ({"context_vectors": TABLE[:, :2]}, "context_vectors must have shape"),
        ({"metric": "manhattan"}, "metric must be one of"),
        ({"score": "cosine"}, "score must be one of"),
    ],
)
def test_bad_fields(changes, message):
    with pytest.raises(ValueError, match=message):
        VECTORS.replace(**changes)


def test_several_words_are_not_one_query():
    with pytest.raises(TypeError, match=r"vectors\[words\]\.mean"):
        VECTORS.most_similar(["w1", "w2"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WordVectors({"b": 1, "a": 0}, np.eye(2)), "words must.*a dict"),
        (lambda: WordVectors({"a", "b"}, np.eye(2)), "words is a set"),
        (lambda: Cooccurrences(np.eye(2), contexts={"b": 1, "a": 0}), "a dict"),
        (lambda: Cooccurrences.from_pairs(Counter({("a", "b"): 9})), "a Counter"),
        (lambda: Corpus.from_sentences([Counter("aab")]), r"sentences\[0\].*Counter"),
        (lambda: VECTORS.embed_documents([{"w1": 3}]), r"documents\[0\].*a dict"),
    ],
    ids=lambda _: "",
)
def test_containers_that_would_lose_counts_or_order_are_refused(call, message):
    with pytest.raises(TypeError, match=message):
        call()
