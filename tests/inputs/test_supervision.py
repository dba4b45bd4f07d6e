"""Reading votes, rules, several labels a row, and the other class."""

import numpy as np
import pandas as pd
import pytest

import ssljax
from ssljax import Data


def build(y, count=None, **keywords):
    return Data.from_labels(np.zeros((count or len(y), 1)), y, **keywords)


def answers(data, source=0):
    count = len(data.classes)
    own = data.votes.matrix.to_scipy().toarray()[:, source * count :][:, :count]
    return [data.classes[row.argmax()] if row.any() else None for row in own]


def test_a_language_models_answers_are_read_as_labels_are():
    said = [
        "Spam.",
        " spam",
        "**HAM**",
        '"ham"',
        "Label: spam",
        "I cannot say",
        "",
        None,
    ]
    for y in None, ["spam", "ham", *[None] * 6]:
        data = build(y, 8, votes={"model": said})
        found = [answer and answer.lower() for answer in answers(data)]
        assert found == ["spam", "spam", "ham", "ham", "spam", None, None, None]
        assert data.votes.unread == (1,)


def test_a_stray_answer_is_no_class_and_a_rules_is():
    usual = ["spam", "ham"] * 20
    votes = {
        "a": ["banana"] * 4 + usual[4:],
        "b": usual,
        "rule": ["promo"] * 2 + [None] * 38,
    }
    data = build(None, 40, votes=votes)
    assert data.classes == ("ham", "promo", "spam")
    assert data.votes.unread == (4, 0, 0)
    assert build(None, 40, votes=votes, classes=["ham", "spam"]).votes.unread == (
        4,
        0,
        2,
    )
    with pytest.raises(ValueError, match="names a class"):
        build(usual, votes={"fired": [True, False] * 20})


def test_every_layout_of_votes_gives_the_same():
    columns = {"0": [0, None, 1, 1], "1": [0, 1, None, 0]}
    rows = [{"0": 0, "1": 0}, {"1": 1}, {"0": 1}, {"0": 1, "1": 0}]
    snorkel = np.array([[0, 0], [-1, 1], [1, -1], [1, 0]])
    for votes in columns, pd.DataFrame(columns), rows, snorkel:
        data = build(None, 4, votes=votes)
        assert [answers(data, s) for s in (0, 1)] == [*columns.values()]
    with pytest.raises(ValueError, match="votes"):
        build(None, 5, votes=columns)
    with pytest.raises(TypeError, match="a column for each source"):
        build(None, 4, votes=[0, 1, 1, 0])


def test_votes_follow_their_rows_and_classes_and_copies_share_a_say():
    said, other = ["b", "d", None, "b"], ["d", "d", "b", None]
    data = build(None, 4, votes={"one": said, "copy": said, "two": other})
    assert data.votes.say.tolist() == pytest.approx([0.5, 0.5, 1], abs=1e-3)
    later = data.with_labels([0], ["c"]).take([3, 2, 1])
    assert later.classes == ("b", "c", "d")
    assert answers(later, 2) == [None, "b", "d"]


def test_a_tables_votes_are_no_features():
    table = pd.DataFrame({"size": [1.5, 2, 8, 9], "ann": [*"aabb"], "y": [None] * 4})
    for votes in ["ann"], table[["ann"]]:
        assert Data.from_table(table, "y", votes=votes).feature_names == ["size"]
    with pytest.raises(ValueError, match="DawidSkene"):
        ssljax.NaiveBayes().fit(Data.from_table(table, "y", votes="ann"))


def test_a_phrase_matches_whole_words_in_any_case_and_spacing():
    texts = ["Log  IN now", "blog in", "C++ refunds", "東京都", None]
    rules = {"log in": "a", "c++": "b", "refund*": "b", "京": "a"}
    found = [
        [i for i, v in enumerate(own) if v]
        for own in ssljax.rule_votes(texts, rules).values()
    ]
    assert found == [[0], [2], [2], [3]]


@pytest.mark.parametrize(
    ("y", "multilabel"),
    [
        ([["a", "b"], ("A",), [], None], True),
        (["a; b", "a", "none", ""], ";"),
        (["['a', 'b']", "a", "[]", "N/A"], True),
        (pd.DataFrame({"b": [1, 0, 0, None], "a": [1, 1, 0, None]}), True),
    ],
)
def test_several_labels_a_row_however_they_are_written(y, multilabel):
    data = build(y, multilabel=multilabel)
    assert [label.lower() for label in data.classes] == ["a", "b"]
    assert data.targets.tolist() == [[1, 1], [1, 0], [0, 0], [0, 0]]
    assert data.labeled.tolist() == [True, True, True, False]
    assert data.replace(targets=data.targets).labeled.tolist() == data.labeled.tolist()
    later = data.with_labels([0, 3], [None, []]).with_labeled([True, False, True, True])
    assert later.labeled.tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    "y",
    [
        ["billing; refund", "billing", "refund"],
        ["a|b", "b|c", "c|a"],
        [["a", "b"], ["a"], ["b"]],
    ],
)
def test_lists_are_refused_without_the_flag(y):
    with pytest.raises(ValueError, match="multilabel="):
        build(y)


@pytest.mark.parametrize(
    "y",
    [
        ["Sci/Tech", "World"],
        ["bill; late", "bill; wrong", "app; crash"],
        ["1", "5", "1,5"],
    ],
)
def test_a_name_with_a_sign_in_it_is_one_class(y):
    assert len(build(y).classes) == len(y)


def test_every_constructor_takes_the_keywords():
    x, y = np.eye(4), ["a", None, None, None]
    votes = {"rule": ["a", None, "b", "b"]}
    for build_with in (
        lambda **k: Data.from_arrays(x, y, **k),
        lambda **k: Data.from_source(x, y, **k),
        lambda **k: Data.from_texts(["p q", "q", "r", "r s"], y, **k),
        lambda **k: Data.from_domains(source=x[:2], labels=y[:2], target=x[2:], **k),
        lambda **k: Data.from_targets(x, np.eye(4, 1), classes=["a"], **k),
    ):
        assert build_with(other="b").classes == ("a", "b")
        assert build_with(multilabel=True).is_multilabel
        assert answers(build_with(other="b", votes=votes)) == votes["rule"]


def test_a_learner_refuses_supervision_that_it_would_get_wrong():
    with pytest.raises(ValueError, match="OneVsRest"):
        ssljax.NaiveBayes().fit(build([["a"], ["b"]], multilabel=True))
    with pytest.raises(ValueError, match="never predict"):
        ssljax.NaiveBayes().fit(build(["a", "b", None], other="rest"))
    with pytest.raises(ValueError, match="goes with neither"):
        build([["a"], ["b"]], multilabel=True, other="rest")


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        *(
            (text, "spam")
            for text in ("This is spam", "spam?", "Spam (likely)", "- spam")
        ),
        *((text, "spam") for text in ('{"label": "spam"}', "<answer>spam</answer>")),
        *((text, "spam") for text in ("Classification: spam", "Spam\n\nAs it sells")),
        *((text, None) for text in ("Error: 429", "Timeout", "Neither", "x")),
        *((text, None) for text in ("Not enough information", "Rate limit exceeded")),
        ("not spam", "not spam"),
    ],
)
def test_what_a_language_model_wraps_its_answer_in(said, meant):
    votes = {"model": [said] * 8 + ["spam", "ham"] * 46}
    assert answers(build(None, 100, votes=votes, unlabeled="x"))[0] == meant


def test_an_answer_that_is_as_common_as_a_class_is_never_dropped_in_silence():
    def classes_of(names, y=None, sources="abc"):
        return {
            *build(
                y, 90, votes=dict.fromkeys(sources, names * (90 // len(names)))
            ).classes
        }

    for names in (
        ["None", "Mild", "Severe"],
        ["NA", "EU", "APAC"],
        ["-", "+"],
        ["can't log in", "Unable to pay", "bill"],
        ["I agree", "I disagree", "Neutral"],
    ):
        assert classes_of(names) == {*names}
    for word in "error", "Maybe", "missing", "NA":
        with pytest.raises(ValueError, match=f"90 votes are '{word}'.*classes"):
            classes_of(["bill", "login", word])
    assert classes_of(["bill", "login", "I cannot tell"]) == {"bill", "login"}
    y = ["bill", "login"] * 10 + [None] * 70
    assert len(classes_of(["bill", "login", "parcel"], y)) == 3
    with pytest.raises(ValueError, match="30 votes are 'parcel'"):
        classes_of(["bill", "login", "parcel"], y, "a")


def test_spellings_of_sources_labels_and_the_other_class():
    for own in [0, 1], [False, True]:
        data = build(None, 2, votes={"typed": own, "text": [*map(str, own)]})
        assert answers(data, 0) == answers(data, 1) == own
    assert build(["a", None], other="Rest", classes=["a", "rest"]).classes == (
        "a",
        "rest",
    )
    assert build(["[a]; [b]", "[c; d]"], multilabel=";").classes == (
        "[a]",
        "[b]",
        "c",
        "d",
    )
    with pytest.raises(ValueError, match="empty on every row"):
        build(None, 2, votes={"model": [None, None]})
