import bz2
import csv
import gzip
import lzma

import conllu
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ssljax.structured import Treebank

TEXT = """\
# newdoc
# a remark
# sent_id = s1
# text = Vámonos al 10 000
1-2|Vámonos|_|_|_|_|_|_|_|_
1|Vamos|ir|VERB|vm|Mood=Imp|0|root|0:root|_
2|nos|yo|PRON|pp|_|1|obj|1:obj|SpaceAfter=No
2.1|va|ir|VERB|_|_|_|_|1:conj|_
3|10 000|_|NUM|z|_|1|obl|_|Odd==a

# sent_id = s2
1|_|_|SYM|_|_|0|root|_|_
2|#yay|_|_|_|_|0|root|_|_

1|raw|_|_|_|_|_|_|_|_

""".replace("|", "\t")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bank.conllu"


def read(path, text, **options):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Treebank.from_conllu(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.rstrip(),
        TEXT.replace("# sent_id = s2", "\ufeff# sent_id = s2"),
        TEXT.replace("# newdoc\n", "# newdoc\n\n").replace("s2\n", "s2\n\n"),
        "\n" + TEXT.replace("\n\n", "\n \n\n"),
        TEXT.replace("\n", " \t \r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\t", "   "),
        TEXT.replace("\traw" + 8 * "\t_", " raw" + 8 * " _"),
        TEXT.replace("SYM\t_\t_", " SYM \t\t"),
    ],
)
def test_a_file_is_read_and_written_back_as_it_was(path, text):
    bank = read(path, text)
    assert bank.tokens == (("Vamos", "nos", "10 000"), ("_", "#yay"), ("raw",))
    assert bank.tags == (("VERB", "PRON", "NUM"), ("SYM", None), None)
    assert bank.heads == ((0, 1, 1), (0, 0), None)
    bank.to_conllu(path)
    assert path.read_bytes() == TEXT.encode()


def test_predictions_replace_their_own_columns(path):
    bank = read(path, TEXT, column="xpos").take([0])
    assert bank.tags == (("vm", "pp", "z"),)
    bank.replace(tags=[["a", "pp", "z"]], heads=[[0, 1, 2]]).to_conllu(path)
    expected = TEXT.replace("\tvm\t", "\ta\t").replace("1\tobl", "2\t_")
    for enhanced in "0:root", "1:obj", "1:conj":
        expected = expected.replace(enhanced, "_")
    assert path.read_text("utf-8") == expected[: expected.index("# sent_id = s2")]
    bank.replace(tokens=[["a", "b", "c"]]).to_conllu(path)
    back = Treebank.from_conllu(path, column="xpos")
    assert (back.tokens, back.tags) == ((("a", "b", "c"),), bank.tags)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(order=st.permutations([1, 2, 3]), under_first=st.booleans())
def test_relations_agree_with_any_new_tree(tmp_path_factory, order, under_first):
    path = tmp_path_factory.getbasetemp() / "tree.conllu"
    new = dict(zip(order, [0, order[0], order[not under_first]], strict=True))
    heads = [new[word] for word in (1, 2, 3)]
    bank = read(path, TEXT)
    fresh = Treebank.from_lists(bank.tokens[:1], heads=[heads])
    (bank.replace(heads=[heads, *bank.heads[1:]]) + fresh).to_conllu(path)
    before, after = conllu.parse(TEXT), conllu.parse(path.read_text("utf-8"))
    assert after[1:3] == before[1:]
    for rows in after[0], after[3]:
        words = rows.filter(id=lambda id: isinstance(id, int))
        assert [(w["head"], w["deprel"] == "root") for w in words] == [
            (head, head == 0) for head in heads
        ]
    for old, row in zip(before[0], after[0], strict=True):
        assert row["deps"] == (old["deps"] if heads == [0, 1, 1] else None)
        assert row["deprel"] == old["deprel"] or row["head"] != old["head"]
        assert (row["lemma"], row["misc"]) == (old["lemma"], old["misc"])


def test_corrected_words_and_last_comments_lose_nothing_else(path):
    bank = read(path, TEXT + "# the end\n")
    bank.replace(tokens=[["vamos", "nos", "10k"], *bank.tokens[1:]]).to_conllu(path)
    expected = TEXT.replace("# text = Vámonos al 10 000\n", "") + "# the end\n"
    expected = expected.replace("Vamos", "vamos").replace("10 000", "10k")
    assert path.read_text("utf-8") == expected


def test_a_file_that_a_spreadsheet_saved(path):
    text = TEXT.replace("#yay", '"').replace("a remark", 'a "remark"')
    rows = [line.split("\t") for line in text.splitlines()]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, "excel-tab").writerows((row + [""] * 9)[:10] for row in rows)
    Treebank.from_conllu(path).to_conllu(path)
    assert path.read_text("utf-8") == text


def test_conllu_plus_names_its_own_columns(path):
    text = "# global.columns = FORM UPOS MY:NE\n# one\n#tag\tX\tO\nAda\tPROPN\tB\n\n"
    bank = read(path, text + "ran\tVERB\tO\n\n")
    assert bank.tokens == (("#tag", "Ada"), ("ran",))
    assert (bank.tags, bank.heads) == ((("X", "PROPN"), ("VERB",)), (None, None))
    bank.take([0]).to_conllu(path)
    assert path.read_text() == text
    bank.take([1]).replace(heads=[[0]]).to_conllu(path)
    expected = "# global.columns = FORM UPOS MY:NE HEAD\nran\tVERB\tO\t0\n\n"
    assert path.read_text() == expected

    joined = bank + read(path, TEXT)
    joined.to_conllu(path)
    back = Treebank.from_conllu(path)
    assert (back.tokens, back.tags) == (joined.tokens, joined.tags)
    assert back.heads == joined.heads


@pytest.mark.parametrize(("suffix", "tool"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_name_asks_for_compression(tmp_path, suffix, tool):
    path, packed = tmp_path / f"bank.conllu.{suffix}", tool.compress(TEXT.encode())
    bank = read(path, packed)
    path.unlink()
    bank.to_conllu(path)
    assert tool.decompress(path.read_bytes()) == TEXT.encode()
    for damaged in packed[:-9], TEXT:
        with pytest.raises(ValueError, match="cannot decompress"):
            read(path, damaged)


def test_lists_survive_a_file(path):
    tokens = [["=1+1", "#", " a  b ", "\u2028"], ["x"]]
    tags, heads = [["A", None, "B", "B"], None], [None, [0]]
    bank = Treebank.from_lists(tokens, tags=tags, heads=heads)
    bank.to_conllu(path)
    back = Treebank.from_conllu(path)
    assert (back.tokens, back.tags, back.heads) == (bank.tokens, bank.tags, bank.heads)


@pytest.mark.parametrize(("word", "tag"), [("a\tb", "X"), ("a\n", "X"), ("a", "_")])
def test_what_the_format_cannot_hold_leaves_the_old_file(path, word, tag):
    path.write_text("old")
    with pytest.raises(ValueError, match="sentence 2"):
        Treebank.from_lists([["ok"], [word]], tags=[None, [tag]]).to_conllu(path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("Imp\t0", "Imp\t3"), "sentence 1 .*s1.*cycle"),
        (TEXT.replace("SYM\t_\t_\t0", "SYM\t_\t_\t9"), "sentence 2 .*s2.*head 9"),
        (TEXT.replace("Imp\t0", "Imp\tx"), "sentence 1 .*head"),
        (TEXT.replace("\n\n1\traw", "\n1\traw"), "sentence 2 .*blank line"),
        (TEXT.replace("raw\t_", "raw"), "sentence 3 .*columns"),
        (TEXT.replace("raw\t_", "raw\t_\t_"), "sentence 3 .*columns"),
        (TEXT.replace("\t", " "), "sentence 1 .*tabs"),
        (TEXT.replace("1\tVamos", "\n1\tVamos"), "sentence 1 .*s1.*no line is a word"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        ("\n", "no sentence"),
        ("# global.columns = ID UPOS\n1\tX\n", "needs FORM"),
        ("# global.columns = ID FORM\n" + TEXT, "10 columns, not 2"),
    ],
)
def test_a_bad_file_names_its_fault(path, text, message):
    with pytest.raises(ValueError, match=message):
        read(path, text)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heads": [None, [2, 3, 2]]}, r"Sentence 2 of 2 \('b c d'\).*cycle"),
        ({"heads": [[1], None]}, "Sentence 1 .*cycle"),
        ({"heads": [None, [0, -1, 1]]}, "Sentence 2 .*word 2 has the head -1"),
        ({"heads": [None, [0, 1.5, 1]]}, "Sentence 2 .*integer"),
        ({"tags": [["A"], ["A"]]}, "Sentence 2 .*3 words and 1 tags"),
        ({"tags": [["A"]]}, "1 sentences"),
        ({"heads": [[False], None]}, "Sentence 1 .*integer"),
        ({"tags": [[7], None]}, "Sentence 1 .*Convert numbers with str"),
        ({"tags": [None, np.eye(3)]}, "Sentence 2 .*string"),
        ({"tokens": [pd.DataFrame({"word": ["a", "b"]})]}, "sentence 1 is"),
        ({"tokens": [["a"], [np.nan]]}, "Sentence 2 .*string"),
        ({"tokens": ["a", "b c d"]}, "Split text"),
        ({"tokens": [["a"], []]}, "Sentence 2 .*no words"),
        ({"tokens": [["a"], [None]]}, "Sentence 2 .*string"),
        ({"weight": [1, -1]}, "negative"),
        ({"weight": [1, np.nan]}, "NaN"),
        ({"weight": [1]}, "2 sentences"),
    ],
)
def test_bad_lists_name_their_fault(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Treebank.from_lists(**{"tokens": [["a"], ["b", "c", "d"]], **changes})


def test_arrays_and_generators_are_copied_and_banks_are_cut_and_joined():
    tokens = map(np.array, [["a", "b"], ["c"]])
    bank = Treebank.from_lists(tokens, heads=[np.array([0, 1]), None], weight=[2, 3])
    assert {type(bank.tokens[0][0]), type(bank.heads[0][0])} == {str, int}
    joined = bank.take([False, True]) + bank
    assert joined.tokens == (("c",), ("a", "b"), ("c",))
    assert joined.heads == (None, (0, 1), None)
    assert joined.weight.tolist() == [3, 2, 3]


def test_columns_of_frames_and_their_missing_values():
    lists = {
        "tokens": [["a", "b"], ["c"], ["d"]],
        "tags": [["A", None], None, [None]],
        "heads": [[None, 1], None, [0]],
    }
    gaps = {
        "tags": [pd.array(["A", None], "string"), np.nan, [np.nan]],
        "heads": [np.array([np.nan, 1]), pd.NA, pd.array([0], "Int64")],
    }
    table = pa.table(lists)
    for frame in table, table.to_pandas(), pl.DataFrame(lists), lists | gaps:
        bank = Treebank.from_lists(**{name: frame[name] for name in lists})
        assert bank.tokens == (("a", "b"), ("c",), ("d",))
        assert bank.tags == (("A", None), None, None)
        assert repr(bank.heads) == "((None, 1), None, (0,))"


def test_a_compression_that_is_not_offered_is_refused(bank, tmp_path):
    with pytest.raises(ValueError, match=r"\.zip is not offered"):
        bank.to_conllu(tmp_path / "bank.zip")
    assert not list(tmp_path.iterdir())
