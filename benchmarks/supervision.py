"""Votes, several labels a row, and a class with no examples, beside their peers."""

import collections
import dataclasses

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import ssljax
from benchmarks import datasets, report
from benchmarks.peers import label_models

VOTES = "youtube", "sms", "trec", "crowd_polarity", "llm_media_bias"
MULTILABEL = "nlupp_banking", "nlupp_hotels", "goemotions"
POSITIVES = {
    "sms_spam": ["spam"],
    "ag_news": ["Sports", "Sci/Tech", "World"],
    "stackoverflow": ["svn", "excel", "drupal"],
    "youtube_spam": ["spam"],
    "trec": ["human", "location"],
}


def encoded(texts, labels, words_only=False, **keywords):
    sentences = not words_only and datasets.mini_vectors
    return ssljax.Data.from_texts(texts, labels, sentences=sentences, **keywords)


def vectors_of(data, words_only=False):
    """What the peers learn from."""
    from sklearn.feature_extraction.text import TfidfTransformer

    if words_only:
        return TfidfTransformer(sublinear_tf=True).fit_transform(data.x.to_scipy())
    return datasets.sentence_vectors(data)


def score(name, y, predicted):
    """F1 of spam, the second class, for SMS; accuracy for the others."""
    return f1_score(y, predicted) if name == "sms" else np.mean(y == predicted)


def with_junk(votes, classes, random):
    """Five sources that vote at random, and five copies of the busiest source."""
    busiest = collections.Counter(s for row in votes for s in row).most_common(1)[0][0]
    return [
        row
        | {f"random {n}": random.choice(classes) for n in range(5)}
        | {f"copy {n}": row.get(busiest) for n in range(5)}
        for row in votes
    ]


def votes(folder, *, sets=VOTES, draws=5, words_only=False):
    """`Auto` on votes, with no true label and with 50, beside the label models."""
    report.header(
        *("Set", "Best peer", "Its score", "Votes", "New rows: peer", "New rows"),
        *("Labels alone", "Both", "Gain", "With junk", "Error of a source's accuracy"),
    )
    for name in sets:
        rows = datasets.shuffled(datasets.records(folder, f"votes/{name}"))
        texts, truth = datasets.texts_and_labels(rows)
        given, (classes, y) = (
            [r["votes"] for r in rows],
            np.unique(truth, return_inverse=True),
        )
        # The last tenth is new to every model, though the words were counted on it.
        old, new = np.split(np.arange(len(y)), [len(y) * 9 // 10])
        whole = encoded(texts, None, words_only, votes=given)
        data, x = whole.take(old), vectors_of(whole, words_only)
        answers = pd.DataFrame(given).map({c: k for k, c in enumerate(classes)}.get)
        answers = answers.fillna(-1).astype(int)
        peers, on_new = {}, []
        for peer, proba in label_models.fit_all(answers.to_numpy()[old], len(classes)):
            peers[peer] = score(name, y[old], proba.argmax(1))
            voted = old[(answers.to_numpy()[old] >= 0).any(1)]
            if not np.ptp(proba.argmax(1)[voted]):
                continue
            for balance in None, "balanced":
                model = LogisticRegression(
                    C=10 if words_only else 1, class_weight=balance
                )
                predicted = model.fit(x[voted], proba.argmax(1)[voted]).predict(x)
                peers[f"{peer}, then {balance or 'plain'} regression"] = score(
                    name, y[old], predicted[old]
                )
                on_new.append(score(name, y[new], predicted[new]))
        fit = ssljax.Auto().fit(data)
        alone = np.asarray(fit.targets).argmax(1)
        ours_on_new = np.asarray(fit.model.predict_index(whole.take(new).x))
        errors = [
            abs(fit.sources[s].accuracy - np.mean((own == y[old])[own >= 0]))
            for s, own in answers.iloc[old].items()
            if (own >= 0).sum() >= 30
        ]
        results = []
        for seed in range(draws):
            random = np.random.default_rng(seed)
            chosen, rest = np.split(random.permutation(old), [50])
            both = data.with_labels(chosen, truth[chosen])
            junk = with_junk(given[: len(old)], classes.tolist(), random)
            junk = ssljax.Data.from_labels(np.zeros((len(old), 1)), None, votes=junk)
            fits = [
                ssljax.Auto().fit(dataclasses.replace(both, votes=each))
                for each in (None, both.votes, junk.votes)
            ]
            found = [alone, *(np.asarray(fit.targets).argmax(1) for fit in fits)]
            results.append([score(name, y[rest], each[rest]) for each in found])
        voted, labeled, both, junk = np.transpose(results)
        best = max(peers, key=peers.get)
        report.row(
            *(name, best, report.percent(peers[best])),
            report.percent(score(name, y[old], alone)),
            report.percent(max(on_new)),
            report.percent(score(name, y[new], ours_on_new)),
            *(report.percent(labeled), report.percent(both)),
            report.percent(both - max(voted, labeled, key=np.mean), signed=True),
            report.percent(junk - both, signed=True),
            report.percent(np.mean(errors)),
        )


def multilabel(folder, *, sets=MULTILABEL, draws=5, rows=4000, words_only=False):
    """`Auto` on 100 rows with several labels each, beside balanced regressions."""
    report.header("Set", "Peer: micro F1", "Macro F1", "Auto: micro F1", "Macro F1")
    for name in sets:
        records = datasets.shuffled(datasets.records(folder, f"multilabel/{name}"))[
            :rows
        ]
        texts, labels = ([r[key] for r in records] for key in ("text", "labels"))
        data = encoded(texts, labels, words_only, multilabel=True)
        x, y, results = vectors_of(data, words_only), np.asarray(data.targets) > 0, []
        for seed in range(draws):
            is_labeled = np.random.default_rng(seed).permutation(len(y)) < 100
            theirs = np.zeros_like(y)
            for label in np.flatnonzero(y[is_labeled].any(0)):
                peer = LogisticRegression(class_weight="balanced")
                theirs[:, label] = peer.fit(
                    x[is_labeled], y[is_labeled, label]
                ).predict(x)
            model = ssljax.Auto().fit(data.with_labeled(is_labeled)).model
            ours = np.asarray(model.predict_proba(data.x) >= model.thresholds)
            results.append(
                [
                    f1_score(
                        y[~is_labeled],
                        found[~is_labeled],
                        average=kind,
                        zero_division=0,
                    )
                    for found in (theirs, ours)
                    for kind in ("micro", "macro")
                ]
            )
        report.row(name, *map(report.percent, np.transpose(results)))


def positives(folder, *, draws=5, words_only=False):
    """`Auto` on 30 positives among 2,000 rows, beside a regression and pulearn."""
    report.header("Class", "Regression", "pulearn", "Auto", "Share", "True share")
    means = []
    for name, classes in POSITIVES.items():
        rows = datasets.frame(folder, name, 2000)
        data = encoded(
            rows["text"], None, words_only, classes=["wanted"], other="other"
        )
        x = vectors_of(data, words_only)
        for label in classes:
            y, results = (rows["label"] == label).to_numpy(), []
            for seed in range(draws):
                chosen = np.random.default_rng(seed).permutation(np.flatnonzero(y))[:30]
                marked = np.isin(np.arange(len(y)), chosen)
                fit = ssljax.Auto().fit(data.with_labels(chosen, ["wanted"] * 30))
                naive = LogisticRegression(class_weight="balanced").fit(x, marked)
                found = (
                    naive.predict(x),
                    *label_models.pu_learners(x, marked, seed),
                    np.asarray(fit.targets).argmax(1),
                )
                share = dict(fit.explanation.proportions)["wanted"]
                scores = [f1_score(y[~marked], each[~marked]) for each in found]
                results.append([*scores, share, y[~marked].mean()])
            naive, *peers, ours, share, true = np.transpose(results)
            peer = max(peers, key=np.mean)
            means.append([naive.mean(), peer.mean(), ours.mean()])
            cells = map(report.percent, (naive, peer, ours, share, true[0]))
            report.row(f"{name}: {label}", *cells)
    report.row("Mean", *map(report.percent, np.mean(means, 0)), "", "")


def other_intents(folder, *, draws=5, rows=6000):
    """F1 on CLINC150's out-of-scope rows, with `other=` and 8 labels an intent."""
    frame = datasets.frame(folder, "clinc150", rows)
    is_out = (frame["label"] == "out_of_scope").to_numpy()
    data = encoded(frame["text"], frame["label"], other="out_of_scope")
    x, results = vectors_of(data), []

    def in_hindsight(confidence, truth):
        hits = truth[np.argsort(confidence)].cumsum()
        return (2 * hits / (np.arange(len(hits)) + 1 + truth.sum())).max()

    for seed in range(draws):
        chosen = (
            frame[~is_out].sample(frac=1, random_state=seed).groupby("label").head(8)
        )
        is_labeled = frame.index.isin(chosen.index)
        fit = ssljax.Auto().fit(data.with_labeled(is_labeled))
        proba, truth = np.asarray(fit.targets)[~is_labeled], is_out[~is_labeled]
        position = data.classes.index("out_of_scope")
        known = np.delete(proba, position, 1)
        peer = LogisticRegression(C=10).fit(x[is_labeled], frame["label"][is_labeled])
        results.append(
            [
                in_hindsight(peer.predict_proba(x[~is_labeled]).max(1), truth),
                in_hindsight(known.max(1) / known.sum(1), truth),
                f1_score(truth, proba.argmax(1) == position),
                dict(fit.explanation.proportions)["out_of_scope"],
                truth.mean(),
            ]
        )
    report.header(
        "Regression's confidence", "Auto's confidence", "other=", "Share", "True share"
    )
    report.row(*map(report.percent, np.transpose(results)))
