import functools
import gzip
from pathlib import Path

import pytest

from ssljax.embeddings import Corpus, WordVectors

VECTORS = WordVectors(["a", "b"], [[1, 0], [0, 1]])
load_binary = functools.partial(WordVectors.load_word2vec, binary=True)


@pytest.mark.parametrize("name", ["file", "file.gz"])
@pytest.mark.parametrize(
    ("read", "content"),
    [
        (WordVectors.load_word2vec, b"a\nb 1\n"),
        (WordVectors.load_word2vec, b"1 0\nb 1\n"),
        (WordVectors.load_word2vec, b"a 1\nb x\nc 1\n"),
        (WordVectors.load_word2vec, b"a nan\nb 1\n"),
        (load_binary, b"2 1\n\xc3 abcdb abcd"),
        (functools.partial(Corpus.from_file, tokenize=str.lower), b"a\nb\n"),
        (functools.partial(Corpus.from_file, tokenize=lambda _: [[]]), b"a\nb\n"),
        (VECTORS.evaluate_similarity, b"a b\na b 1\n"),
        (VECTORS.evaluate_analogies, b"a b\na b a b\n"),
    ],
    ids=lambda _: "",
)
def test_a_kept_exception_keeps_no_file_open(
    tmp_path, monkeypatch, read, content, name
):
    path = tmp_path / name
    path.write_bytes(gzip.compress(content) if path.suffix else content)
    opened, open_path = [], Path.open

    def record(asked, *arguments, **options):
        file = open_path(asked, *arguments, **options)
        if asked == path:  # A first import opens files too.
            opened.append(file)
        return file

    monkeypatch.setattr(Path, "open", record)
    with pytest.raises((TypeError, ValueError)) as kept:
        read(path)
    assert kept.value.__traceback__
    assert [file.closed for file in opened] == [True]
