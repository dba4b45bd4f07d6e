"""`Auto` and the command on votes, several labels, positives alone, and later files.

All the fits are of one set of texts, and so share most of their programs.
"""

import html.parser

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import ssljax
from ssljax import Auto, Data
from ssljax.auto.doubts import seeming_mistakes
from ssljax.cli.differences import Differences
from ssljax.cli.main import main
from ssljax.core.encoders import Block
from ssljax.core.limits import Decision
from ssljax.core.profiles import Profile

RANDOM = np.random.default_rng(0)
COUNT, CLASSES = 300, np.array(["bill", "<login>", "parcel"])
WORDS = [[f"{a}{b}{c}" for b in "aeiou" for c in "lmn"] for a in "btpz"]
Y = RANDOM.choice(3, COUNT + 100, p=[0.4, 0.35, 0.25])
IS_RUDE = RANDOM.random(len(Y)) < 0.15


def text(k, is_rude=False):
    words = [
        *RANDOM.choice(WORDS[k], 4),
        *RANDOM.choice(WORDS[3], 3),
        *["grr"] * int(is_rude),
    ]
    return " ".join(RANDOM.permutation(words))


TEXTS, LATER = np.split([text(*pair) for pair in zip(Y, IS_RUDE, strict=True)], [COUNT])
TRUTH, LATER_TRUTH = np.split(CLASSES[Y], [COUNT])
GIVEN = np.where(np.arange(COUNT) < 40, TRUTH, None)
SAID = np.where(RANDOM.random(COUNT) < 0.7, TRUTH, RANDOM.choice(CLASSES, COUNT))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, **files):
        for name, columns in files.items():
            pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
        status, printed = main(command.split()), capsys.readouterr()
        assert status == 0, printed.err
        assert len(printed.out.splitlines()) <= 24
        return " ".join(printed.out.split())

    return run


@pytest.fixture(scope="module")
def fit():
    return Auto().fit(Data.from_texts(TEXTS, GIVEN))


def test_votes_alone_label_the_rows_and_teach_a_model(run):
    rules = {"phrase": ["bal", "tal", "pa*"], "label": CLASSES}
    said = [f"{answer.title()}." for answer in SAID]
    file = {"text": TEXTS, "model": ["As an AI, I cannot"] * 3 + said[3:]}
    command = "label in.csv --votes model --rules rules.csv --out out.csv --model m.npz"
    report = run(
        f"{command} --classes {','.join(CLASSES)}", **{"in": file, "rules": rules}
    )
    assert "name no class, and so abstain: 3" in report
    assert np.mean(pd.read_csv("out.csv")["label_final"] == TRUTH) > 0.95
    assert np.mean(ssljax.load("m.npz").predict(LATER) == LATER_TRUTH) > 0.95


def test_votes_are_weighed_against_the_labels_and_each_source_is_judged():
    junk = RANDOM.choice(CLASSES, COUNT)
    votes = {
        "fair": SAID,
        "junk": junk,
        **ssljax.rule_votes(TEXTS, {"bal": "bill"}),
        "no": [None] * COUNT,
    }
    fit = Auto().fit(data := Data.from_texts(TEXTS, GIVEN, votes=votes))
    assert np.mean(np.array(data.classes)[fit.targets.argmax(1)] == TRUTH) > 0.95
    assert fit.sources["fair"].accuracy == pytest.approx(
        np.mean(SAID == TRUTH), abs=0.03
    )
    assert fit.sources["junk"].say == 0
    assert fit.sources["rule: bal"].coverage == pytest.approx(
        np.mean(["bal" in t for t in TEXTS]), abs=1e-5
    )
    assert "without them" in fit.explanation.verdict
    margins = np.diff(np.sort(fit.targets)[:, -2:])[:, 0]
    chosen = ssljax.suggest(data, 4, fit, aim="parcel")
    assert (TRUTH[chosen] == "parcel").all()
    assert margins[40:].min() < np.median(margins[40:])


def test_several_labels_a_row_from_a_file_to_an_audit(run):
    topics, rude = np.where(Y == 2, "", CLASSES[Y]), np.where(IS_RUDE, "rude", "")
    cells = [
        ";".join(filter(None, pair)) or "none"
        for pair in zip(topics, rude, strict=True)
    ]
    file = {"text": TEXTS, "themes": cells[:80] + [""] * (COUNT - 80)}
    run(
        "label in.csv --label themes --multilabel ; --out out.csv --model m.npz --why",
        **{"in": file},
    )
    out = pd.read_csv("out.csv").fillna({"why": ""})
    assert np.mean(out["themes_final"] == cells[:COUNT]) > 0.9
    assert np.mean(["grr" in why for why in out["why"][IS_RUDE[:COUNT]]]) > 0.9
    found = ssljax.load("m.npz").predict(LATER)
    assert f1_score(IS_RUDE[COUNT:], ["rude" in own for own in found]) > 0.9
    checked = {"text": LATER, "themes": cells[COUNT:]}
    assert "rude 100%" in run("audit m.npz checked.csv --label themes", checked=checked)
    assert main(["label", "in.csv", "--label", "themes", "--out", "x.csv"]) == 1


def test_a_class_with_no_example_gets_its_share(run):
    given = np.where((np.arange(COUNT) < 90) & (TRUTH != "parcel"), TRUTH, None)
    file = {"text": TEXTS, "topic": given}
    report = run(
        "label in.csv --label topic --other parcel --out out.csv --model m.npz",
        **{"in": file},
    )
    assert "rests on the labeled rows being typical" in report
    assert np.mean(pd.read_csv("out.csv")["topic_final"] == TRUTH) > 0.88
    assert np.mean(ssljax.load("m.npz").predict(LATER) == LATER_TRUTH) > 0.85


def test_positives_alone_in_a_table():
    x, is_wanted = RANDOM.normal(size=(COUNT, 2)), np.arange(COUNT) % 4 == 0
    x[is_wanted] += 4
    given = np.where(is_wanted & (np.arange(COUNT) < 120), "yes", None)
    fit = Auto().fit(Data.from_labels(x, given, other="no"))
    assert dict(fit.explanation.proportions)["yes"] == pytest.approx(45 / 270, rel=0.3)
    assert f1_score(is_wanted, fit.model.predict(x) == "yes") > 0.85
    assert not len(seeming_mistakes(fit))
    with pytest.raises(ValueError, match="to estimate its share"):
        Auto().fit(Data.from_labels(x, ["yes", *[None] * (COUNT - 1)], other="no"))


def test_each_class_is_reported_with_its_own_words(fit):
    for label, words in zip(CLASSES, WORDS, strict=False):
        own = fit.by_class[label]
        assert {*own.words[:3]} <= {*words}
        assert own.num_rows == np.sum(label == GIVEN)
        assert own.recall.low < 0.9 < own.recall.high


def test_explain_names_the_users_own_words_and_they_matter(fit):
    (reasons, none) = fit.model.explain(["Zal, BAM zem Bil zon", ""], top=2)
    assert ({word for word, _ in reasons}, none) == ({"BAM", "Bil"}, [])
    position = fit.model.classes.index("bill")
    whole, without = np.asarray(
        fit.model.predict_proba(["zal bam zem bil zon", "zal zem bil zon"]), float
    )
    odds = [
        np.log(p[position] / np.delete(p, position).sum()) for p in (whole, without)
    ]
    assert dict(reasons)["BAM"] == pytest.approx(odds[0] - odds[1], rel=1e-2)


def test_explain_answers_where_the_probability_is_one():
    model = ssljax.NaiveBayes().fit(Data.from_texts(TEXTS, TRUTH)).model
    long = " ".join(TEXTS[TRUTH == "bill"][:30])
    assert model.predict_proba([long]).min() == 0
    assert {word for word, _ in model.explain([long])[0]} < {*WORDS[0]}


def test_a_class_of_several_groups_is_familiar_with_each():
    groups = RANDOM.normal(size=(4, 32))
    x = groups[np.arange(400) % 3] + 0.3 * RANDOM.normal(size=(400, 32))
    blocks = [Block("embeddings", "vectors", 0, 32)]
    profile = Profile.of(x, blocks, Decision.of(np.ones((400, 1))))
    assert profile.unfamiliar(x, blocks).mean() < 0.05
    foreign = groups[3] + 0.3 * RANDOM.normal(size=(100, 32))
    assert profile.unfamiliar(foreign, blocks).mean() > 0.9


def test_later_dates_are_nothing_new():
    def table(month):
        days = [f"2024-{month:02}-{1 + row % 28:02}" for row in range(200)]
        return {"day": days, "size": RANDOM.normal(size=200)}

    data = Data.from_table(table(1), [*"ab"] * 100)
    blocks = data.encoder.steady_blocks
    profile = Profile.of(np.asarray(data.x), blocks, Decision.of(data.targets))
    assert profile.unfamiliar(data.encoder.encode(table(9)), blocks).mean() < 0.08
    far = table(1) | {"size": np.full(200, 6.0)}
    assert profile.unfamiliar(data.encoder.encode(far), blocks).all()


def test_explain_names_a_tables_columns():
    table = {"size": [1.0, 2, 8, 9] * 5, "plan": [*"pqpq"] * 5, "y": [*"aabb"] * 5}
    model = ssljax.LogisticRegression().fit(Data.from_table(table, "y")).model
    assert model.explain({"size": [9.5], "plan": ["p"]}, top=1)[0][0][0] == "size"
    assert model.unfamiliar({"size": [2, 2], "plan": ["p", "new"]}).tolist() == [
        False,
        True,
    ]
    with pytest.raises(ValueError, match="reads neither"):
        model.replace(input_encoder=None).explain([[1, 0, 0]])


def test_a_later_file_gets_the_audits_thresholds_and_is_compared(run, fit):
    ssljax.save("m.npz", fit.model)
    checked = {"text": LATER, "topic": LATER_TRUTH}
    run(
        "audit m.npz checked.csv --label topic --recall bill=80% --save m.npz "
        "--report a.html",
        checked=checked,
    )
    same = [text(k) for k in Y[:100]]
    assert "shift: none" in run(
        "predict m.npz same.csv --out a.csv --probabilities", same={"text": same}
    )
    out = pd.read_csv("a.csv")
    assert out["unfamiliar"].mean() <= 0.08
    assert out["accepted"].mean() > 0.6
    assert out["accepted"].tolist() == ssljax.load("m.npz").accepts(same).tolist()
    assert (out["flagged"] == "bill")[Y[:100] == 0].mean() > 0.7
    np.testing.assert_allclose(out.filter(like="p_").max(axis=1), out["confidence"])

    alien = [
        " ".join(RANDOM.choice(["bal", "zum", "stock", "price", "fell"], 7))
        for _ in same
    ]
    report = run(
        "predict m.npz alien.csv --out b.csv --report p.html", alien={"text": alien}
    )
    out = pd.read_csv("b.csv")
    assert "distribution bias" in report
    assert out["unfamiliar"].mean() > 0.8
    assert not (out["accepted"] & out["unfamiliar"]).any()
    skewed = {"text": [text(0) for _ in same]}
    assert "class imbalance" in run("predict m.npz one.csv --out c.csv", one=skewed)


def test_a_model_that_is_unsure_of_new_rows_shows_no_shift_of_classes(fit):
    x, guesses = fit.model.input_encoder.read([*TEXTS])
    proba = np.asarray(fit.targets)
    # The means stay, and no row goes to the smallest class.
    unsure = 0.01 * proba + 0.99 * proba.mean(0)
    differences = Differences(fit.model)
    differences.add(x, guesses, Decision.of(unsure), np.zeros(COUNT, bool))
    _, shares, diagnosis = differences.report()
    assert "to 0%" in shares
    assert "unsure of new rows" in shares
    assert "shift: none" in diagnosis


def test_the_handover_merges_doubts_and_keeps_text_as_text(run):
    given = GIVEN.copy()
    given[0] = next(label for label in CLASSES if label != TRUTH[0])
    command = "label in.csv --label topic --out out.csv --model m.npz --report r.html"
    report = run(command, **{"in": {"text": TEXTS, "topic": given}})
    out = pd.read_csv("out.csv")
    assert "1 label seems wrong" in report
    assert out["doubt"][0].startswith(f"seems {TRUTH[0]}")
    assert out["topic_final"].tolist() == out["topic"].fillna(out["predicted"]).tolist()

    tags, parser = set(), html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    with open("r.html", encoding="utf-8") as file:  # noqa: PTH123
        parser.feed(page := file.read())
    assert "&lt;login&gt;" in page
    assert "svg" in tags
    assert not tags & {"login", "script", "link", "img"}

    again = run("label out.csv --label topic --prefix new_ --out again.csv")
    assert pd.read_csv("again.csv")["new_confidence"].equals(out["confidence"]), again
    run("draw in.csv --label topic --stratify m.npz --count 100 --out drawn.csv")
    drawn = pd.read_csv("drawn.csv")
    drawn["topic"] = TRUTH[drawn["stratified_row"] - 1]
    command = "audit m.npz checked.csv --label topic --population in.csv"
    assert "stratified by predicted class" in run(command, checked=drawn)
