"""What `Auto` expects, where rows repeat or the labeled ones differ from the rest."""

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from ssljax import Auto, Data
from ssljax._linalg import matrix
from ssljax.auto.marks import find_mark
from ssljax.auto.problem import encode
from ssljax.features.copies import find_copies

# The shapes are those of the other tests of Auto, whose programs these share.
ROWS = 400
FIRST = np.arange(ROWS)
RANDOM = np.random.default_rng(0)
NOISE, COIN = RANDOM.normal(size=(ROWS, 2)), RANDOM.integers(2, size=ROWS)
WORDS = ["".join(word) for word in RANDOM.choice([*"abcdefghijklmnop"], (2000, 6))]
TEXTS = [" ".join(words) for words in RANDOM.choice(WORDS, (ROWS, 8))]
LABELED = FIRST < 120
COPIES = np.where(LABELED, FIRST // 4, FIRST)  # 30 labeled rows, each 4 times.


def test_repeated_noise_texts_promise_nothing():
    rows = COPIES[:250]
    texts = [TEXTS[row] for row in rows]
    data = Data.from_texts(texts, COIN[rows], labeled=LABELED[:250])
    found = Auto(use_unlabeled=False).fit(data).explanation
    expected, low, high = found.accuracy
    assert low < 0.5 < high
    assert expected == pytest.approx(0.5, abs=0.2)
    assert "the 120 labels count as 30" in found.outlook


def test_the_lower_end_allows_for_twice_the_binomial_variance():
    expected, low, _ = Auto().fit(Data.from_labels(NOISE, COIN)).explanation.accuracy
    half = scipy.stats.binomtest(round(expected * ROWS / 2), ROWS // 2)
    assert low == pytest.approx(half.proportion_ci(0.9, "wilson").low, abs=0.003)


def test_a_group_is_one_piece_of_evidence():
    x = NOISE[COPIES] + NOISE[::-1] / 8
    data = Data.from_labels(x, COIN[COPIES], labeled=LABELED, groups=COPIES)
    found = Auto().fit(data).explanation
    _, low, high = found.accuracy
    assert low < 0.5 < high
    assert high - low > 0.3  # Of 120 labels, it would be about 0.2.
    assert "On 30 held-out labels" in found.verdict


def test_rows_of_few_kinds_are_no_copies():
    x = np.sign(NOISE)
    y = x[:, 0] == x[:, 1]  # No three kinds tell the class of the fourth.
    fit = Auto().fit(Data.from_labels(x, y, labeled=LABELED))
    assert (fit.model.predict(x) == y).all()
    assert fit.explanation.accuracy[1] > 0.93


def test_unlabeled_copies_of_labeled_rows_count_as_known():
    rows = np.where(FIRST < 300, FIRST % 100, FIRST)
    fit = Auto().fit(Data.from_labels(NOISE[rows], COIN[rows], labeled=FIRST < 100))
    _, low, high = fit.explanation.accuracy
    is_right = fit.model.predict(NOISE[rows]) == COIN[rows]
    assert low < is_right[100:].mean() < high < low + 0.15


def units_of(data):
    labels = np.where(data.labeled, np.argmax(data.targets, 1), -1)
    weight = np.asarray(data.weight)
    return find_copies(matrix.to_host(data.x), data.blocks, labels, weight).units


@pytest.mark.parametrize("count", [120, ROWS])
@pytest.mark.parametrize(
    "ending",
    [lambda n: "?!"[: n % 3], WORDS.__getitem__, lambda n: n % 2 * "Yours, Jo"],
)
def test_near_copies_of_a_text_are_tied_whatever_stands_beside_them(ending, count):
    texts = [f"{TEXTS[row]} {ending(n)}" for n, row in enumerate(COPIES[:count])]
    table = {"text": texts, "seconds": NOISE[:count, 0]}
    data = Data.from_table(table, COIN[:count], labeled=LABELED[:count])
    assert (units_of(data)[:120] == COPIES[:120] * 4).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    counts=st.lists(st.integers(2, 6), min_size=10, max_size=30),
    others=st.sampled_from([0, 60]),
    jitter=st.sampled_from([0, 1e-3]),
    has_id=st.booleans(),
    convert=st.sampled_from([np.asarray, scipy.sparse.csr_array]),
)
def test_however_rows_are_repeated_each_counts_once(
    counts, others, jitter, has_id, convert
):
    random = np.random.default_rng(counts)
    originals = np.arange(len(counts) + others).repeat([*counts, *[1] * others])
    originals = random.permutation(originals)
    x = random.normal(size=(len(originals), 12))[originals]
    x += jitter * random.normal(size=x.shape)
    if has_id and not jitter:
        x[:, 0] = np.arange(len(x))
    labels = np.where(originals < len(counts), random.integers(3, size=len(x)), -1)
    units = find_copies(convert(x), (), labels, random.uniform(1, 2, len(x))).units
    assert (originals[units] == originals).all()
    if others or not (jitter or has_id) or max(counts) <= sum(counts) / 8:
        assert len(set(units)) == len(counts) + others


def test_a_repeated_file_of_few_kinds_counts_once():
    x, labels = np.sign(NOISE)[COPIES], np.where(LABELED, COIN[COPIES], -1)
    assert len(set(find_copies(x, (), labels, np.ones(ROWS)).units[:120])) == 30


@pytest.mark.parametrize("rest", [0, NOISE[:, 1]])
def test_a_column_that_gives_only_the_labeled_rows_away_is_named(rest):
    x = np.c_[NOISE[:, 0], rest + 9 * COIN * LABELED]
    found = Auto().fit(Data.from_labels(x, COIN, labeled=LABELED)).explanation
    assert found.accuracy is found.helped is found.trials[0].accuracy is None
    assert "by column 1" in found.outlook


@pytest.mark.parametrize(
    ("is_tagged", "mark"), [(COIN * LABELED, "spam"), (COIN, None), (LABELED, None)]
)
def test_a_tag_is_a_mark_if_it_tells_the_class_of_labeled_texts_alone(is_tagged, mark):
    texts = [t + " [spam]" * int(n) for t, n in zip(TEXTS, is_tagged, strict=True)]
    data = Data.from_texts(texts, COIN, labeled=LABELED, characters=False)
    problem = encode(Auto(), data, jax.random.key(0), use_unlabeled=True)
    column = find_mark(problem, np.asarray(is_tagged, int))
    assert (column and data.feature_names[column]) == mark


def test_equal_labels_of_a_rare_class_raise_no_alarm():
    y = FIRST % 10 == 0
    x, labeled = NOISE + 3 * y[:, None], (FIRST < 200) & (FIRST % 5 == 0)
    fit = Auto().fit(Data.from_labels(x, y, labeled=labeled))
    _, low, high = fit.explanation.accuracy
    assert low < np.mean(fit.model.predict(x) == y, where=~labeled) <= high
