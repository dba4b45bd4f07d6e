import bz2
import gzip
import lzma
import struct
import tracemalloc
import warnings

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from ssljax.embeddings import WordVectors

SUN, SEA = struct.pack("<2f", 1, 2), struct.pack("<2f", 3, 4)
TEXT = b"2 2\nsun 1 2\nsea 3 4\n"
BINARY = b"2 2\nsun " + SUN + b"\nsea " + SEA + b"\n"
# The bytes of the last two values are spaces and newlines.
VALUES = np.array(
    [[1 / 3, -3e38], [1e-45, 0], np.frombuffer(b"    \n\n\n\n", "<f4")], "f4"
)
WORDS = ("naïve", "1984", "no\xa0break\u2028")


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")

    def load(content, name="vectors", **options):
        (folder / name).write_bytes(content)
        return WordVectors.load_word2vec(folder / name, **options)

    return load


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT, {}),
        (b"sun 1 2\nsea 3 4\n", {}),
        (b"2 2\r\nsun 1 2 \r\nsea 3 4 \r\n", {}),
        (b"2 2\rsun\t1\t2\r\rsea 3 4\r", {}),
        (b"2 2\r\r\nsun 1 2\r\r\nsea 3 4\r\r\n", {}),
        (b"sun\t1 2\nsea\t3 4\n", {}),
        (bz2.compress(BINARY), {"name": "vectors.bz2", "binary": True}),
        (b"\xef\xbb\xbf" + TEXT, {}),
        (b"\xef\xbb\xbfsun 1 2\nsea 3 4", {}),
        (b"\n2\t2\n\nsun\t1.0  +2\n  sea 3e0 4.\n\n", {}),
        (gzip.compress(TEXT), {"name": "vectors.gz"}),
        (TEXT.replace(b"2 2", b"3 2") + b"sky 5 6\n", {"max_words": 2}),
        (BINARY, {"binary": True}),
        (b"2 2\nsun " + SUN + b"sea " + SEA, {"binary": True}),
    ],
    ids=lambda _: "",
)
def test_reads_every_dialect(load, content, options):
    vectors = load(content, **options)
    assert vectors.words == ("sun", "sea")
    assert vectors.vectors.tolist() == [[1, 2], [3, 4]]


def test_repeated_words_keep_the_first_vector_with_one_warning(load):
    with pytest.warns(UserWarning, match="2 entries.*'sun' at line 3") as caught:
        vectors = load(b"4 2\nsun 1 2\nsun 5 6\nsea 3 4\nsea 0 0\n")
    assert len(caught) == 1
    assert vectors.vectors.tolist() == [[1, 2], [3, 4]]


def test_files_that_were_joined_are_refused_unless_they_agree(load):
    first, second = (
        b"".join(b"w%d %d 2\n" % (i, v) for i in range(11)) for v in (1, 3)
    )
    assert load(first + first).vectors.tolist() == [[1, 2]] * 11
    with pytest.raises(ValueError, match="11 entries give an earlier word another"):
        load(first + second)


def test_glove_words_may_hold_spaces_or_be_numbers(load):
    assert load(b"7 1 2\n. . . 3 4\n").words == ("7", ". . .")
    assert load(b"7 1\n8 3\n", header=False).words == ("7", "8")


@pytest.mark.parametrize(
    ("content", "binary", "message"),
    [
        (b"", False, "line 1: the file holds no vectors"),
        (b"0 2\n", False, "no vectors"),
        (b"sun,1,2\n", False, "line 1: expected a header, or a word"),
        (b"2 2\nsun 1 2\nsea 3\n", False, "line 3: expected a word and 2 numbers"),
        (b"2 2\nsun 1 2 3\nsea 3 4\n", False, "line 2: expected a word and 2 numbers"),
        (b"2 2\nsun 1 2\nsea 3,5 4\n", False, "line 3: '3,5' is not a number"),
        (b"sun 1,5 2\nsea 3,5 4\n", False, "line 1: '1,5' is not a number"),
        (b"sun 1 2\nsea 3,5 4 5\n", False, "line 2: expected a word and 2 numbers"),
        (b"2 2\nsun 1 nan\nsea 3 4\n", False, "line 2: the vector of 'sun' holds NaN"),
        (b"sun 1 1e39\n", False, "line 1.*too large"),
        (b"2 2\nsun 1.0 2.0\n", False, "line 2: the file ends after 1 of the 2"),
        (TEXT + b"sky 5 6\n", False, "line 4: the file goes on"),
        (b"1 2\ncaf\xe9 1 2\n", False, "line 2: this is not UTF-8"),
        (BINARY, False, "line 2.*binary=True"),
        (TEXT.decode().encode("utf-16"), False, "line 1.*Save the file as UTF-8"),
        (b"s\run 1 2\nsea 3\n", False, "line 2: expected a word and 2 numbers"),
        (b"sun 1 2\nsea\r", False, "line 2: expected a word and 2 numbers"),
        (b"", True, "byte 0: expected a header"),
        (BINARY[:-3], True, "byte 16: the file ends after 1 of the 2"),
        (BINARY + b"sky", True, "byte 29: the file goes on"),
        (BINARY.replace(b"sea", b"s\xc3a"), True, "byte 16: expected a UTF-8 word"),
        (BINARY.replace(SEA, b"\xff" * 8), True, "byte 16.*NaN"),
        (b"2 2\nsun 1.0 2.0\nsea 3.0 4.0\n", True, "binary=False"),
    ],
    ids=lambda _: "",
)
def test_damage_is_located(load, content, binary, message):
    with pytest.raises(ValueError, match=message):
        load(content, binary=binary)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "header", [b"1000000000000 2", b"2 1000000000000", b"9999 60000"]
)
def test_a_false_header_takes_no_memory(load, header, packed, binary):
    content = header + (BINARY if binary else TEXT)[3:]
    content, name = (gzip.compress(content), "v.gz") if packed else (content, "v")
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"(line|byte) \d"):
        load(content, name, binary=binary)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


@hypothesis.settings(max_examples=300)
@hypothesis.given(
    st.sampled_from([(TEXT, False), (TEXT[4:], False), (BINARY, True), (TEXT, True)]),
    st.lists(
        st.tuples(
            st.integers(0, 45),
            st.integers(0, 9),
            st.binary(max_size=4)
            | st.text("019 \n\r\t.e-", max_size=6).map(str.encode),
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["plain", "packed", "damaged after packing"]),
)
def test_fuzzed_files_load_or_say_where_they_are_wrong(load, original, edits, form):
    content, binary = original
    if form == "damaged after packing":
        content = gzip.compress(content, mtime=0)
    for start, length, replacement in edits:
        content = content[:start] + replacement + content[start + length :]
    if form == "packed":
        content = gzip.compress(content)
    outcome = "line 0"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*repeat an earlier word")
        try:
            vectors = load(content, "v" if form == "plain" else "v.gz", binary=binary)
        except ValueError as error:
            outcome = str(error)
        else:
            assert np.isfinite(vectors.vectors).all()
    assert "line " in outcome or "byte " in outcome


@pytest.mark.parametrize("name", ["v", "v.gz", "v.bz2", "v.xz"])
@pytest.mark.parametrize(
    ("binary", "header"), [(False, True), (False, False), (True, True)]
)
def test_round_trip_is_exact(tmp_path, name, binary, header):
    WordVectors(WORDS, VALUES).save_word2vec(tmp_path / name, binary, header=header)
    loaded = WordVectors.load_word2vec(tmp_path / name, binary)
    assert loaded.words == WORDS
    assert np.asarray(loaded.vectors).tobytes() == VALUES.tobytes()


def entries(rows, end):
    pairs = zip(WORDS, rows, strict=True)
    return b"".join(b"%b %b%b" % (word.encode(), row, end) for word, row in pairs)


# gensim 4.4.0 wrote each `theirs`, and read each `ours` to the same bits.
OUR_TEXT = entries(
    [
        b"0.333333343 -3.00000001e+38",
        b"1.40129846e-45 0.00000000",
        b"1.35631564e-19 6.64634645e-33",
    ],
    b"\n",
)
THEIR_TEXT = entries(
    [b"0.33333334 -3e+38", b"1e-45 0.0", b"1.3563156e-19 6.6463464e-33"], b"\n"
)
BITS = [row.tobytes() for row in VALUES]


@pytest.mark.parametrize(
    ("binary", "header", "ours", "theirs"),
    [
        (False, b"3 2\n", OUR_TEXT, THEIR_TEXT),
        (False, b"", OUR_TEXT, THEIR_TEXT),
        (True, b"3 2\n", entries(BITS, b"\n"), entries(BITS, b"")),
    ],
    ids=["text", "glove", "binary"],
)
def test_gensim_reads_ours_and_we_read_gensims(tmp_path, binary, header, ours, theirs):
    path = tmp_path / "v"
    WordVectors(WORDS, VALUES).save_word2vec(path, binary, header=bool(header))
    assert path.read_bytes() == header + ours
    path.write_bytes(header + theirs)
    loaded = WordVectors.load_word2vec(path, binary)
    assert loaded.words == WORDS
    assert np.asarray(loaded.vectors).tobytes() == VALUES.tobytes()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    "word", ["ice cream", "a\nb", "", "\ufeffa", "\ud800", "a\0"], ids=ascii
)
def test_words_that_would_not_come_back_are_refused(tmp_path, word, binary):
    (tmp_path / "v").write_text("old")
    with pytest.raises(ValueError, match="cannot be saved") as caught:
        WordVectors(["tea", word], [[1, 2], [3, 4]]).save_word2vec(
            tmp_path / "v", binary
        )
    assert repr(word) in str(caught.value)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_text_is_not_taken_for_binary_when_one_word_is_read(load):
    with pytest.raises(ValueError, match="binary=False"):
        load(b"2 2\nsun 1.0 2.0\nsea 3.0 4.0\n", binary=True, max_words=1)


def test_gzip_records_no_name_or_time(tmp_path):
    WordVectors(WORDS, VALUES).save_word2vec(tmp_path / "v.gz")
    # RFC 1952: byte 3 holds the flag for a name, and the next four hold the time.
    assert (tmp_path / "v.gz").read_bytes()[3:8] == bytes(5)


def odd_file(words, layout):
    """The vector of word number `i` is `(i, 0.5)`."""
    rows = (
        struct.pack("<2f", i, 0.5) if layout == "binary" else b"%d 0.5" % i
        for i in range(len(words))
    )
    lines = [b"%b %b\n" % entry for entry in zip(words, rows, strict=True)]
    return b"%d 2\n" % len(words) * (layout != "glove") + b"".join(lines)


def assert_read_as_by_gensim(path, words, layout, errors="strict"):
    """gensim 4.4.0 keeps each of these words whole, with its first vector."""
    path.write_bytes(odd_file(words, layout))
    decoded = [word.decode(errors=errors) for word in words]
    ours = WordVectors.load_word2vec(path, layout == "binary", errors=errors)
    assert ours.words == tuple(dict.fromkeys(decoded))
    assert ours.vectors.tolist() == [[decoded.index(word), 0.5] for word in ours.words]


@pytest.mark.parametrize("layout", ["text", "glove", "binary"])
def test_odd_words_are_read_as_by_gensim(tmp_path, layout):
    marks = "\t\r\v\f\0\x1c\x85\xa0\u2028\u2029\u3000"
    odd = ["", *(f.format(m) for m in marks for f in ("{}", "a{}", "{}a", "a{}b"))]
    odd = [word.encode() for word in odd] + [b"a\nb"] * (layout == "binary")
    for word in odd:
        assert_read_as_by_gensim(tmp_path / "v", [word, b"sun"], layout)
    odd += [b"a\t1", "\ufeffa".encode()]
    assert_read_as_by_gensim(tmp_path / "v", [b"sun", *odd], layout)


@pytest.mark.parametrize("layout", ["text", "glove", "binary"])
def test_words_cut_inside_a_character(tmp_path, layout):
    words = [b"caf\xc3", b"sun", b"\xe7\x8b", b"caf\xe7\x8b", b"sea"]
    for errors in ("replace", "ignore"):
        with pytest.warns(UserWarning, match="1 entries repeat"):
            assert_read_as_by_gensim(tmp_path / "v", words, layout, errors)
    assert_read_as_by_gensim(tmp_path / "v", words, layout, "surrogateescape")
    with pytest.raises(ValueError, match=r'caf.*errors="replace"'):
        WordVectors.load_word2vec(tmp_path / "v", layout == "binary")
    with pytest.raises(ValueError, match=r"errors must name.*'skip'"):
        WordVectors.load_word2vec(tmp_path / "v", layout == "binary", errors="skip")


@pytest.mark.parametrize(
    ("name", "module"), [("v.gz", gzip), ("v.txt.bz2", bz2), ("v.XZ", lzma)]
)
def test_the_name_decides_the_compression(tmp_path, name, module):
    WordVectors(["sun", "sea"], [[1, 2], [3, 4]]).save_word2vec(tmp_path / name, True)
    assert module.decompress((tmp_path / name).read_bytes()) == BINARY


def test_a_compression_that_is_not_offered_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\.zst is not offered.*\.bz2"):
        WordVectors(WORDS, VALUES).save_word2vec(tmp_path / "v.zst")
    assert not list(tmp_path.iterdir())


def test_a_plain_file_is_read_under_the_name_of_an_archive(tmp_path):
    (tmp_path / "v.zip").write_bytes(BINARY)
    assert WordVectors.load_word2vec(tmp_path / "v.zip", True).words == ("sun", "sea")
