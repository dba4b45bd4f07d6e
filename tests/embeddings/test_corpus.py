import bz2
import gzip
import lzma
import re
import tracemalloc
from unittest import mock

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st

from ssljax.embeddings import Corpus
from ssljax.embeddings import corpus as corpus_module

TEXT = "the naïve fox\nthe 狐 ran\n"
LINES = [line.split() for line in TEXT.splitlines()]
sentence_lists = st.lists(st.lists(st.sampled_from("abcde"), max_size=30), max_size=8)


def lines_of(corpus):
    text = " ".join("\n" if i < 0 else corpus.words[i] for i in corpus.ids)
    return [line.split() for line in text.splitlines() if line.strip()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", TEXT.encode()),
        ("bom.txt", TEXT.encode("utf-8-sig")),
        ("windows.txt", TEXT.replace("\n", "\r\n").encode()),
        ("mac.txt", TEXT.replace("\n", "\r").encode()),
        ("decomposed.txt", TEXT.replace("ï", "i\u0308").encode()),
        ("unfinished.txt", TEXT.strip().encode()),
        ("spaced.txt", TEXT.replace(" ", " \t\xa0").replace("\n", " \n\n").encode()),
        ("text.gz", gzip.compress(TEXT.encode())),
        ("text.bz2", bz2.compress(TEXT.encode())),
        ("text.XZ", lzma.compress(TEXT.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reads_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert lines_of(Corpus.from_file(tmp_path / name, min_count=1)) == LINES


@hypothesis.given(st.text("ab é\r\n", max_size=60), st.integers(1, 9))
def test_where_a_long_line_is_cut_changes_nothing(tmp_path_factory, text, piece):
    path = tmp_path_factory.mktemp("corpus") / "text"
    path.write_text(text := "a " + text, encoding="utf-8", newline="")
    with mock.patch.multiple(corpus_module, _PIECE=piece, SLICE=piece):
        corpus = Corpus.from_file(path, min_count=1)
    assert lines_of(corpus) == [
        line.split() for line in text.splitlines() if line.split()
    ]


def test_one_long_line_is_held_as_numbers(tmp_path):
    path, size = tmp_path / "text", 200_000
    path.write_text("alpha beta " * (size // 2))
    tracemalloc.start()
    with (
        mock.patch.multiple(corpus_module, _PIECE=1 << 10, SLICE=1 << 10),
        mock.patch("ssljax.embeddings.vocabulary.SLICE", 1 << 10),
    ):
        corpus = Corpus.from_file(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corpus.counts.tolist() == [size // 2] * 2
    assert peak < 6 * size


@pytest.mark.parametrize("errors", ["replace", "ignore"])
def test_stray_bytes_go_to_the_codec(tmp_path, errors):
    content = b"caf\xc3 au lait\na\0b \xe7\x8b c"
    (tmp_path / "text").write_bytes(content)
    corpus = Corpus.from_file(tmp_path / "text", min_count=1, errors=errors)
    lines = content.decode(errors=errors).splitlines()
    assert lines_of(corpus) == [line.split() for line in lines]


def test_tokenize(tmp_path):
    (tmp_path / "text").write_text("The fox, the hen.\n")
    corpus = Corpus.from_file(
        tmp_path / "text", min_count=1, tokenize=lambda s: re.findall(r"\w+", s.lower())
    )
    assert lines_of(corpus) == [["the", "fox", "the", "hen"]]
    with pytest.raises(TypeError, match="tokenize must be a list of tokens"):
        Corpus.from_file(tmp_path / "text", tokenize=str.lower)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("latin.txt", "ok\nok\ncafé\n".encode("latin-1"), "line 3: this is not UTF-8"),
        ("wide.txt", TEXT.encode("utf-16"), "line 1: this is not UTF-8"),
        ("wide.txt", "red fox".encode("utf-16-le"), "line 1: this is not UTF-8"),
        ("packed.txt", gzip.compress(b"red fox"), r"\.gz"),
        ("cut.gz", gzip.compress(b"red fox\n")[:-9], r"line \d+: cannot decompress"),
        ("cut.xz", lzma.compress(b"red fox\n")[:-9], r"line \d+: cannot decompress"),
        ("cut.bz2", bz2.compress(b"red fox\n")[:-9], r"line \d+: cannot decompress"),
        ("plain.bz2", b"red fox", "not really a .bz2"),
        ("mixed.txt", b"a\r\nb\rc\n\xc3", 'line 4.*errors="replace"'),
        ("plain.gz", b"red fox", "not really a .gz"),
        ("blank.txt", b" \n\n", "vocabulary is empty.*holds no words"),
        ("rare.txt", b"a b a", "min_count=5.*'a', occurs 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        Corpus.from_file(tmp_path / name)


@pytest.mark.parametrize(
    ("sentences", "message"),
    [
        (["red fox", "red hen"], r"sentences\[0\] must be a list of tokens"),
        ([["red"], float("nan")], r"sentences\[1\] must be a list of tokens"),
        ("corpus.txt", "from_file"),
        ([["red", None]], "must be a string, got None"),
        ([[["red"]]], "flat list"),
    ],
)
def test_anything_but_token_lists_is_refused(sentences, message):
    with pytest.raises(TypeError, match=message):
        Corpus.from_sentences(sentences, min_count=1)


def test_one_pass_iterators_give_the_same_corpus():
    for sentences in (map(str.split, TEXT.splitlines()), (iter(x) for x in LINES)):
        assert lines_of(Corpus.from_sentences(sentences, min_count=1)) == LINES


def test_rare_words_go_before_windows_are_formed():
    sentences = [list("bxaab"), list("ay")]
    for limit in ({"min_count": 2}, {"min_count": 1, "max_words": 2}):
        corpus = Corpus.from_sentences(sentences, **limit)
        assert (corpus.words, corpus.counts.tolist()) == (("a", "b"), [3, 2])
        assert lines_of(corpus) == [list("baab"), ["a"]]


@hypothesis.given(
    sentence_lists,
    st.integers(1, 6),
    st.sampled_from(["linear", "harmonic", "flat"]),
    st.integers(1, 40),
)
def test_cooccurrences_match_a_double_loop(sentences, window, weighting, piece):
    sentences = [*sentences, ["a", "b"]]
    corpus = Corpus.from_sentences(sentences, min_count=1)
    expected = np.zeros((len(corpus.words),) * 2)
    for sentence in sentences:
        ids = [corpus.words.index(word) for word in sentence]
        for i, j in np.ndindex(len(ids), len(ids)):
            if 0 < (d := abs(i - j)) <= window:
                weights = {"linear": 1 - (d - 1) / window, "harmonic": 1 / d, "flat": 1}
                expected[ids[i], ids[j]] += weights[weighting]
    with mock.patch.multiple(corpus_module, SLICE=piece, _PIECE=piece, _RUN=4):
        actual = corpus.cooccurrences(window=window, weighting=weighting)
    np.testing.assert_allclose(actual.counts.toarray(), expected, rtol=1e-6)


def test_subsampling_keeps_the_square_root_share():
    # Frequencies 0.8 and 0.2 at t = 0.2 keep 1/2 and all.
    corpus = Corpus.from_sentences([["a", "a"]] * 4000 + [["b", "b"]] * 1000)
    np.testing.assert_allclose(corpus.keep_probabilities(0.2), [0.5, 1])
    first, again, other = (
        corpus.cooccurrences(subsample=0.2, key=jax.random.key(seed)).counts.diagonal()
        for seed in (1, 1, 2)
    )
    np.testing.assert_allclose(first, [2000, 2000], rtol=0.08)
    assert first[0] == again[0] != other[0]


def test_a_word_list_has_no_contexts():
    with pytest.raises(ValueError, match="whole sentence on each line"):
        Corpus.from_sentences([["a"], ["b"]], min_count=1).cooccurrences()
