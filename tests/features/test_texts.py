"""From raw texts to a model that reads raw texts."""

import copy
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

import ssljax
from ssljax import Data, LogisticRegression, NaiveBayes
from ssljax._linalg.matrix import to_host

TEXTS = [
    "rain and wind",
    "a late goal",
    "wind then snow",
    "goal by the striker",
    "",
    None,
]
LABELS = ["weather", "sport", None, None, None, None]
DATA = Data.from_texts(TEXTS, LABELS)


def block(data, number):
    start, stop = data.blocks[number].start, data.blocks[number].stop
    return to_host(data.x)[:, start:stop].toarray()


def test_counts_and_their_scaled_form_are_those_of_scikit_learn():
    texts = [text or "" for text in TEXTS]
    words = CountVectorizer(token_pattern=r"\w+").fit_transform(texts)
    runs = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4)).fit_transform(texts)
    np.testing.assert_array_equal(block(DATA, 0), words.toarray())
    np.testing.assert_array_equal(block(DATA, 1), runs.toarray())
    again = DATA.encoder.encode(TEXTS)
    np.testing.assert_array_equal(again.toarray(), to_host(DATA.x).toarray())
    scaled = LogisticRegression().fit(DATA).model.input_form(DATA.x).todense()
    peer = [TfidfTransformer(sublinear_tf=True).fit_transform(c) for c in (words, runs)]
    np.testing.assert_allclose(
        scaled, 2.5 * np.hstack([p.toarray() for p in peer]), atol=1e-5
    )


@pytest.mark.parametrize(
    "column",
    [
        tuple,
        np.array,
        iter,
        pd.Series,
        pl.Series,
        pa.array,
        lambda t: pd.DataFrame({"a": t}),
    ],
)
def test_any_column_of_texts_gives_the_same_rows(column):
    assert Data.from_texts(column(TEXTS), LABELS).encoder == DATA.encoder
    assert (DATA.encoder.encode(column(TEXTS)) != to_host(DATA.x)).nnz == 0


@pytest.mark.parametrize(
    ("texts", "asked"),
    [
        (["今天下雨天气很冷", "足球比赛今晚开始"], ["明天天气", "篮球比赛"]),
        (["ฝนตกหนักมาก", "การแข่งขันฟุตบอล"], ["วันนี้ฝนตก", "ทีมฟุตบอล"]),
        (["Regenwetter", "Fußballspiel"], ["Unwetterwarnung", "FUSSBALLVEREIN"]),
        (["refund please", "password reset"], ["refnud", "pasword"]),
        (["😀", "😡"], ["😀 !", "😡 !"]),
    ],
)
def test_no_spaces_compounds_and_typos(texts, asked):
    encoder = Data.from_texts(texts, ["a", "b"]).encoder
    overlap = (encoder.encode(asked) @ encoder.encode(texts).T).toarray()
    assert overlap.argmax(1).tolist() == [0, 1]
    assert overlap.diagonal().min() > 0


def test_long_texts_of_common_words_get_no_characters():
    texts = ["the rain in the plain " * 20, "the plain in the rain " * 20]
    assert [b.name for b in Data.from_texts(texts, [0, 1]).blocks] == ["text"]
    assert len(Data.from_texts(texts, [0, 1], characters=True).blocks) == 2


def test_a_columns_name_does_not_decide_what_its_block_holds():
    table = {"main characters": ["Tom and Jerry", "Asterix"]}
    kinds = {"main characters": "text"}
    data = Data.from_table(table, [0, 1], kinds=kinds, characters=True)
    assert [block.is_of_runs for block in data.blocks] == [False, True]


@pytest.mark.parametrize(
    "learner",
    [
        ssljax.EM(NaiveBayes(), textbook=True),
        LogisticRegression(),
        ssljax.LinearDiscriminant(),
    ],
    ids=lambda learner: learner.preferred_form,
)
def test_the_encoder_travels_with_the_model(learner, tmp_path):
    model = learner.fit(DATA.with_labels([2, 3], LABELS[:2])).model
    ssljax.save(tmp_path / "model", model)
    copies = (
        ssljax.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    )
    for each in model, *copies:
        assert each.predict(["Windy RAIN", "the goals"]).tolist() == [
            "weather",
            "sport",
        ]
    compiled = jax.jit(lambda model, x: model.predict_proba(x))(model, DATA.x)
    np.testing.assert_allclose(compiled, model.predict_proba(TEXTS), atol=1e-5)


def test_sweeps_and_traced_fits_keep_it_too():
    fits = ssljax.sweep(ssljax.grid(LogisticRegression(), {"l2": [0.5, 5.0]}), DATA)
    expected = LogisticRegression().fit(DATA).model.predict_proba(TEXTS)
    lanes = jax.vmap(lambda model: model.predict_proba(DATA.x))(fits.model)
    traced = jax.jit(LogisticRegression().fit)(DATA).model
    for proba in (
        lanes[0],
        fits[0].model.predict_proba(TEXTS),
        traced.predict_proba(TEXTS),
    ):
        np.testing.assert_allclose(proba, expected, atol=1e-4)


def test_sharded_texts_give_the_same_model():
    sharded = DATA.shard(jax.make_mesh((4,), ("rows",)))
    one, four = (LogisticRegression().fit(d).model for d in (DATA, sharded))
    np.testing.assert_allclose(
        four.predict_proba(TEXTS), one.predict_proba(TEXTS), atol=1e-3
    )


def test_subsets_new_labels_and_domains_share_one_encoder():
    assert DATA.with_labels([2], ["weather"]).take([0, 1, 2]).encoder is DATA.encoder
    data = Data.from_domains(source=TEXTS[:2], labels=LABELS[:2], target=TEXTS[2:])
    assert data.encoder == DATA.encoder
    assert data.is_target.tolist() == [False] * 2 + [True] * 4


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("one text", "Put one text in a list"),
        ([["a", "b"], ["c"]], "join tokens"),
        ([b"a", b"b"], "Decode bytes"),
        (["", " "], "it is empty"),
        ([], "no rows"),
        (["a", "b", "c"], "labels has shape"),
    ],
)
def test_bad_texts_are_named(texts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Data.from_texts(texts, [0, 1])
