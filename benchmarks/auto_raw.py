"""One `Auto()` from raw tables and texts, beside what a user would otherwise run.

The sets in `HELD_OUT` were set aside before the design: every third, by name. Results
are kept in a JSON Lines file, so that a run can be split up or resumed.
"""

import collections
import json
import time
import warnings
from pathlib import Path

import auto_suite
import datasets
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import ssljax

DRAWS, ROWS = range(5), 2000
TEXTS = (
    "ag_news",
    "banking77",
    "biomedical",
    "search_snippets",
    "sms_spam",
    "sst2",
    "stackoverflow",
    "trec",
    "tweet_emotion",
)
HELD_OUT = (
    "credit_a",
    "letter",
    "page_blocks",
    "satimage",
    "soybean",
    "telco_churn",
    "biomedical",
    "sst2",
    "tweet_emotion",
)


def scores(proba, y):
    predicted = proba.argmax(1)
    recalls = [np.mean(predicted[y == label] == label) for label in np.unique(y)]
    return {
        "accuracy": 100 * np.mean(predicted == y),
        "balanced": 100 * np.mean(recalls),
        "calibration": auto_suite.calibration_error(proba, y),
    }


def by_peer(estimator, x, y, labeled, x_test=None):
    estimator.fit(x[labeled], y[labeled])
    x_test = x[~labeled] if x_test is None else x_test
    proba = np.zeros((x_test.shape[0], y.max() + 1))
    proba[:, estimator.classes_] = estimator.predict_proba(x_test)
    return proba


def by_auto(data, labeled, y, test=None):
    """The scores of the unlabeled rows' labeling, or of the model on a test set."""
    start = time.perf_counter()
    fit = ssljax.Auto().fit(data.with_labeled(labeled))
    seconds = time.perf_counter() - start
    if test is None:
        found = scores(np.asarray(fit.targets)[~labeled], y[~labeled])
    else:
        found = scores(np.asarray(fit.model.predict_proba(test[0])), test[1])
    return found | {"seconds": seconds, "expected": fit.explanation.accuracy}


def table(path):
    frame = datasets.raw_frame(path, ROWS)
    data = ssljax.Data.from_table(frame, label="label")
    encoder, frame = datasets.one_hot_encoder(frame)
    x, y = encoder.fit_transform(frame), np.asarray(data.targets).argmax(1)
    for budget in 50, 100, 300:
        masks = (datasets.draw_at_random(y, budget, seed) for seed in range(100, 200))
        masks = [mask for mask in masks if len(set(y[mask])) > 1][: len(DRAWS)]
        for labeled in masks:
            forest = by_peer(RandomForestClassifier(random_state=0), x, y, labeled)
            yield (
                "tables",
                budget,
                labeled,
                by_auto(data, labeled, y),
                [scores(forest, y[~labeled])],
            )


def logistic_peers(forms, y, labeled, y_test):
    peer = LogisticRegression(C=100, max_iter=500)
    return [scores(by_peer(peer, x, y, labeled, x_test), y_test) for x, x_test in forms]


def text(path):
    frame = datasets.raw_frame(path, 2 * ROWS if "banking" in path.name else ROWS)
    data = ssljax.Data.from_texts(frame["text"], frame["label"], sentences=True)
    y = np.asarray(data.targets).argmax(1)
    vectors = data.x.to_scipy()[:, data.blocks[-1].start :].toarray()
    words = TfidfVectorizer(sublinear_tf=True).fit_transform(frame["text"])
    for budget in 2, 8:
        for seed in DRAWS:
            labeled = datasets.draw_labels(y, budget, seed)
            peers = logistic_peers(
                [(words, None), (vectors, None)], y, labeled, y[~labeled]
            )
            yield "texts", budget, labeled, by_auto(data, labeled, y), peers
    names = ssljax.features.Sentences()([c.replace("_", " ") for c in data.classes])
    yield "names", 0, y < 0, by_auto(data, y < 0, y), [scores(vectors @ names.T, y)]


def newsgroups(folder):
    """The messages' vectors are looked up in minilm.npz, which the encoder made."""
    (texts, labels), (test_texts, test_labels) = datasets.newsgroups_text(folder)
    vectors, _, test_vectors, _ = datasets.minilm(folder)
    known = dict(zip(texts + test_texts, [*vectors, *test_vectors], strict=True))
    encoder = ssljax.features.Sentences()

    def embed(batch):
        return [known[text] for text in batch] if batch[0] in known else encoder(batch)

    data = ssljax.Data.from_texts(texts, labels, sentences=embed)
    y, y_test = (
        np.asarray(data.targets).argmax(1),
        np.searchsorted(data.classes, test_labels),
    )
    test, tf_idf = (
        (data.encoder.encode(test_texts), y_test),
        TfidfVectorizer(sublinear_tf=True),
    )
    forms = (
        (tf_idf.fit_transform(texts), tf_idf.transform(test_texts)),
        (vectors, test_vectors),
    )
    for budget in 1, 15:
        for seed in DRAWS:
            labeled = datasets.draw_labels(y, budget, seed)
            peers = logistic_peers(forms, y, labeled, y_test)
            yield "newsgroups", budget, labeled, by_auto(data, labeled, y, test), peers


def noise():
    for seed in DRAWS:
        random = np.random.default_rng(seed)
        x, y = random.normal(size=(1000, 20)), random.integers(10, size=1000)
        masks = {n: datasets.draw_labels(y, n // 10, seed) for n in (10, 20, 100)}
        for count, labeled in masks.items():
            model = (
                ssljax.Auto().fit(ssljax.Data.from_labels(x, y, labeled=labeled)).model
            )
            yield (
                count,
                np.max(model.predict_proba(random.normal(size=x.shape)), 1).mean(),
            )


def report(rows):
    cases = collections.defaultdict(list)
    for row in rows:
        cases[row["group"], row["set"], row["budget"]].append(row)
    sets, calibration, covered = collections.defaultdict(list), [], []
    for (group, name, budget), draws in sorted(cases.items()):
        peers = list(zip(*(row["peers"] for row in draws), strict=True))
        best = max(peers, key=lambda peer: np.mean([s["accuracy"] for s in peer]))
        ours = [row["auto"] for row in draws]
        gain, balanced = (
            np.array([a[kind] - b[kind] for a, b in zip(ours, best, strict=True)])
            for kind in ("accuracy", "balanced")
        )
        spread = f" ± {gain.std(ddof=1):.1f}" if len(gain) > 1 else ""
        cell = (
            f"{np.mean([s['accuracy'] for s in best]):.1f}, {gain.mean():+.1f}{spread}"
        )
        sets[group, name].append((cell, gain.mean(), balanced.mean()))
        if draws[0]["labels"] >= 100:
            calibration.append(np.mean([s["calibration"] for s in ours]))
        covered += [
            s["expected"][1] <= s["accuracy"] / 100 <= s["expected"][2]
            for s in ours
            if s["expected"]
        ]
        print(
            group,
            name,
            budget,
            "median seconds",
            f"{np.median([s['seconds'] for s in ours]):.1f}",
        )
    means = collections.defaultdict(list)
    for (group, name), cells in sets.items():
        shown, gains, balanced = zip(*cells, strict=True)
        part = "set aside" if name in HELD_OUT else "design"
        print(group, part, name, *shown, f"{np.mean(balanced):+.1f}", sep=" | ")
        for key in (group, part), (group, "all"):
            means[key].append((np.mean(gains), np.mean(balanced)))
    for key, values in sorted(means.items()):
        gains, balanced = np.transpose(values)
        print(
            *key,
            f"mean {gains.mean():+.1f}, worst {gains.min():+.1f},",
            f"balanced {balanced.mean():+.1f}",
        )
    print(f"Calibration error from 100 labels on: {np.mean(calibration):.3f}")
    print(
        f"The report's interval held in {np.mean(covered):.0%} of {len(covered)} fits."
    )


def main():
    parser = datasets.parser(__doc__)
    parser.add_argument("--results", type=Path, default=Path("auto_raw.jsonl"))
    parser.add_argument("--sets", nargs="*", help="also newsgroups and noise")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    paths = datasets.raw_files(options.data)
    tables = [name for name, path in paths.items() if not datasets.is_text(path)]
    everything = [*tables, *TEXTS, "newsgroups", "noise"]
    for name in everything if options.sets is None else options.sets:
        if name == "noise":
            counts, confidences = np.transpose(list(noise()))
            for count in np.unique(counts):
                print(
                    f"Confidence on noise, {count:.0f} labels: "
                    f"{confidences[counts == count].mean():.2f}"
                )
        elif name not in {row["set"] for row in auto_suite.read(options.results)}:
            run = table if name in tables else text
            results = (
                newsgroups(options.data) if name == "newsgroups" else run(paths[name])
            )
            rows = [
                {
                    "group": group,
                    "set": name,
                    "budget": budget,
                    "labels": int(mask.sum()),
                    "auto": ours,
                    "peers": peers,
                }
                for group, budget, mask, ours, peers in results
            ]
            with options.results.open("a") as file:
                file.write("".join(json.dumps(row) + "\n" for row in rows))
    if rows := auto_suite.read(options.results):
        report(rows)


if __name__ == "__main__":
    main()
