"""Counts are scikit-learn's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from ssljax.features.counting import count_runs, numbered

TEXTS = st.lists(st.text("ab\u00e9\u4e00 \t\n\u2003\x1f.", max_size=12), max_size=5)


@given(TEXTS, TEXTS, st.integers(2, 4))
def test_runs_of_characters(texts, later, longest):
    texts, later = ["ab a", *texts], ["", *later]
    peer = CountVectorizer(analyzer="char_wb", ngram_range=(2, longest))
    expected = peer.fit_transform(texts).toarray()
    names = peer.get_feature_names_out().tolist()
    vocabulary, counts = count_runs(texts, longest)
    assert sorted(vocabulary) == names
    np.testing.assert_array_equal(
        counts[:, [*map(vocabulary.get, names)]].toarray(), expected
    )
    counts = count_runs(later, longest, numbered(names)).matrix
    np.testing.assert_array_equal(counts.toarray(), peer.transform(later).toarray())
