import copy
import pickle

import jax
import numpy as np
import pytest

from ssljax.embeddings import (
    PMISVD,
    SGNS,
    Corpus,
    DistanceSGNS,
    GloVe,
    UnknownWordError,
    WordVectors,
)

CORPUS = Corpus.from_sentences([list("abcdab"), list("wxyzwx"), list("azby")] * 20)


def copies(value):
    return pickle.loads(pickle.dumps(value)), copy.deepcopy(value)


@pytest.mark.parametrize("kind", [SGNS, DistanceSGNS, GloVe, PMISVD])
@pytest.mark.parametrize("source", [CORPUS, CORPUS.cooccurrences()], ids=["text", "N"])
def test_copies_train_and_answer_alike(kind, source):
    trainer = kind(dim=8, subsample=0.05)
    fit = trainer.fit(source)
    neighbors = fit.model.most_similar("a")
    for other_trainer, other_source, other_fit in copies((trainer, source, fit)):
        for again in (other_fit, other_trainer.fit(other_source)):
            jax.tree.map(np.testing.assert_array_equal, again, fit)
            assert again.model.most_similar("a") == neighbors


def test_copies_resume_the_same_checkpoint(tmp_path):
    trainer = SGNS(dim=8)
    trainer.fit(CORPUS.cooccurrences(), checkpoint=tmp_path / "run")
    for other, source in copies((trainer, CORPUS.cooccurrences())):
        assert other.fit(source, checkpoint=tmp_path / "run").num_steps == 3


def test_queries_add_nothing_to_a_pickle():
    vectors = WordVectors(list("abc"), np.eye(3))
    before = pickle.dumps(vectors)
    vectors.most_similar("a")
    assert pickle.dumps(vectors) == before


def test_reports_and_errors(tmp_path):
    vectors = WordVectors(list("abcd"), [[1, 0], [1, 1], [-1, 0], [-1, 1]])
    (tmp_path / "ratings").write_text("a b 3\na c 1")
    (tmp_path / "questions").write_text(": one\na b c d")
    reports = (
        vectors.evaluate_similarity(tmp_path / "ratings"),
        vectors.evaluate_analogies(tmp_path / "questions"),
    )
    assert copies(reports) == (reports, reports)
    with pytest.raises(UnknownWordError) as caught:
        vectors["e"]
    assert {str(error) for error in copies(caught.value)} == {str(caught.value)}
