"""One `Auto()` from raw tables and texts, beside what a user would otherwise run."""

import collections
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import ssljax
from benchmarks import datasets, labels, report, timing
from benchmarks.peers import tables

ROWS = 2000
TEXTS = (
    *("ag_news", "banking77", "biomedical", "search_snippets", "sms_spam", "sst2"),
    *("stackoverflow", "trec", "tweet_emotion"),
)
# Set aside before the design: every third, by name.
HELD_OUT = (
    *("credit_a", "letter", "page_blocks", "satimage", "soybean", "telco_churn"),
    *("biomedical", "sst2", "tweet_emotion"),
)


class Scores(NamedTuple):
    accuracy: float
    balanced: float
    calibration: float  # The mean gap between confidence and accuracy, in ten bins.


class Draw(NamedTuple):
    num_labels: int
    auto: Scores
    peers: list[Scores]
    expected: tuple[float, float] | None  # The report's interval of the accuracy.
    seconds: float


def score(proba, y):
    proba = np.asarray(proba)
    is_right, confidence = proba.argmax(1) == y, proba.max(1).astype(float)
    bins = np.clip(confidence * 10, 0, 9).astype(int)
    return Scores(
        accuracy=is_right.mean(),
        balanced=np.mean([is_right[y == label].mean() for label in np.unique(y)]),
        calibration=abs(np.bincount(bins, confidence - is_right)).sum() / len(y),
    )


def by_peer(estimator, x, y, labeled):
    """The scores of its labeling of the other rows."""
    estimator.fit(x[labeled], y[labeled])
    proba = np.zeros((np.sum(~labeled), y.max() + 1))
    proba[:, estimator.classes_] = estimator.predict_proba(x[~labeled])
    return score(proba, y[~labeled])


def by_auto(data, y, labeled, peers):
    seconds, fit = timing.seconds(ssljax.Auto().fit, data.with_labeled(labeled))
    ours = score(np.asarray(fit.targets)[~labeled], y[~labeled])
    expected = fit.explanation.accuracy
    interval = expected[1:] if expected else None
    return Draw(labeled.sum(), ours, peers, interval, seconds)


def table_cases(folder, name, draws):
    """The draws of each kind of input and budget of labels."""
    rows = datasets.frame(folder, name, ROWS)
    data, x = datasets.encoded(name, rows), tables.features(rows)
    y, cases = labels.given_by(data), collections.defaultdict(list)
    for budget in 50, 100, 300:
        masks = (labels.at_random(y, budget, seed) for seed in range(100, 200))
        for labeled in [mask for mask in masks if len(set(y[mask])) > 1][:draws]:
            peer = by_peer(RandomForestClassifier(random_state=0), x, y, labeled)
            cases["tables", budget].append(by_auto(data, y, labeled, [peer]))
    return cases


def text_cases(folder, name, draws):
    rows = datasets.frame(folder, name, 2 * ROWS if name == "banking77" else ROWS)
    data = datasets.encoded(name, rows, sentences=True)
    y, cases = labels.given_by(data), collections.defaultdict(list)
    vectors = datasets.sentence_vectors(data)
    words = TfidfVectorizer(sublinear_tf=True).fit_transform(rows["text"])
    logistic = LogisticRegression(C=100, max_iter=500)
    for budget in 2, 8:
        for seed in range(draws):
            labeled = labels.per_class(y, budget, seed)
            peers = [by_peer(logistic, x, y, labeled) for x in (words, vectors)]
            cases["texts", budget].append(by_auto(data, y, labeled, peers))
    names = datasets.mini_vectors([c.replace("_", " ") for c in data.classes])
    nearest_name, nothing = score(vectors @ names.T, y), np.zeros(len(y), bool)
    cases["names alone", 0].append(by_auto(data, y, nothing, [nearest_name]))
    return cases


def gains_over_best_peer(case):
    """The best peer's mean accuracy, and each draw's gain in both accuracies."""
    ours, peers = np.array([d.auto for d in case]), np.array([d.peers for d in case])
    best = peers[:, peers[..., 0].mean(0).argmax()]
    plain, balanced, _ = (ours - best).T
    return best[:, 0].mean(), plain, balanced


def print_mean_gains(gains):
    """`gains[kind][set]` has the gain in both accuracies for each budget."""
    report.header("Data", "Mean gain", "On the sets marked †", "Worst set", "Balanced")
    for kind, sets in gains.items():
        means = {name: np.mean(budgets, 0) for name, budgets in sets.items()}
        plain, balanced = np.transpose(list(means.values()))
        held_out = [means[name][0] for name in means if name in HELD_OUT] or [np.nan]
        cells = plain.mean(), np.mean(held_out), plain.min(), balanced.mean()
        report.row(kind, *(report.percent(cell, signed=True) for cell in cells))


def print_honesty(cases):
    gaps = [
        np.mean([draw.auto.calibration for draw in case])
        for case in cases
        if case[0].num_labels >= 100
    ]
    held = [
        draw.expected[0] <= draw.auto.accuracy <= draw.expected[1]
        for case in cases
        for draw in case
        if draw.expected
    ]
    print(f"\nCalibration error from 100 labels on: {np.mean(gaps or np.nan):.3f}")
    print(f"The report's interval held in {np.mean(held):.0%} of {len(held)} fits.")


def auto_raw(folder, *, draws=5, sets=(*datasets.TABLES, *TEXTS), keep=None):
    """`Auto()` on raw tables and texts, beside a forest and logistic regression.

    --keep is a folder for the results of finished sets, from which a run resumes.
    """
    gains, everything = collections.defaultdict(dict), []
    report.header("Set", "Labels", "Baseline", "Gain", "Balanced", "Median seconds")
    for name in sets:
        run = text_cases if name in TEXTS else table_cases
        cases = report.kept(keep, f"{name}-{draws}", run, folder, name, draws)
        everything += cases.values()
        for (kind, budget), case in cases.items():
            baseline, plain, balanced = gains_over_best_peer(case)
            gains[kind].setdefault(name, []).append((plain.mean(), balanced.mean()))
            report.row(
                f"{name} †" if name in HELD_OUT else name,
                budget,
                report.percent(baseline),
                report.percent(plain, signed=True),
                report.percent(balanced.mean(), signed=True),
                report.digits(np.median([draw.seconds for draw in case])),
            )
    print_mean_gains(gains)
    print_honesty(everything)


def on_the_test_set(data, x_test, y, y_test, forms, draws, budgets):
    """Print `Auto` beside the best logistic regression on any of the `forms`."""
    report.header("Labels", "Auto", "Logistic regression", "Auto's median seconds")
    for budget in budgets:
        ours, theirs, times = [], [], []
        for seed in range(draws):
            labeled = labels.per_class(y, budget, seed)
            seconds, fit = timing.seconds(ssljax.Auto().fit, data.with_labeled(labeled))
            ours.append(np.mean(fit.model.predict(x_test) == y_test))
            times.append(seconds)
            peer = LogisticRegression(C=100, max_iter=500)
            theirs.append(
                [
                    peer.fit(x[labeled], y[labeled]).score(new, y_test)
                    for x, new in forms
                ]
            )
        best = max(np.transpose(theirs), key=np.mean)
        cells = report.percent(ours), report.percent(best)
        report.row(labeled.sum(), *cells, report.digits(np.median(times)))


def auto_newsgroups(folder, *, draws=5, labels_per_class=(1, 15)):
    """`Auto` on all of 20 Newsgroups, from the texts and their sentence vectors."""
    texts, y, test_texts, y_test = datasets.newsgroups_text(folder)
    vectors, _, test_vectors, _ = datasets.newsgroups_vectors(folder)
    stored = dict(zip(texts + test_texts, [*vectors, *test_vectors], strict=True))
    encoder = datasets.mini_vectors  # It made the stored vectors.

    def embed(batch):
        return (
            [stored[text] for text in batch] if batch[0] in stored else encoder(batch)
        )

    data = ssljax.Data.from_texts(texts, y, sentences=embed)
    tf_idf = TfidfVectorizer(sublinear_tf=True)
    words = tf_idf.fit_transform(texts), tf_idf.transform(test_texts)
    forms = words, (vectors, test_vectors)
    on_the_test_set(data, test_texts, y, y_test, forms, draws, labels_per_class)


def auto_counts(folder, *, draws=5, labels_per_class=(1, 15)):
    """`Auto` on all of 20 Newsgroups, from counts of words."""
    x, y, x_test, y_test = datasets.newsgroups_counts(folder)
    scaled, _, scaled_test, _ = datasets.newsgroups_tf_idf(folder, sublinear=True)
    data, forms = ssljax.Data.from_labels(x, y), [(scaled, scaled_test)]
    on_the_test_set(data, x_test, y, y_test, forms, draws, labels_per_class)


def auto_noise(*, draws=5, labels_per_class=(1, 2, 10)):
    """`Auto`'s confidence where the rows say nothing of their ten classes."""
    report.header("Labels a class", "Mean confidence")
    for budget in labels_per_class:
        confidences = []
        for seed in range(draws):
            random = np.random.default_rng(seed)
            x, y = random.normal(size=(1000, 20)), random.integers(10, size=1000)
            labeled = labels.per_class(y, budget, seed)
            fit = ssljax.Auto().fit(ssljax.Data.from_labels(x, y, labeled=labeled))
            proba = fit.model.predict_proba(random.normal(size=x.shape))
            confidences.append(np.max(proba, 1).mean())
        report.row(budget, report.spread(confidences, 2))


DESIGN_TABLES = tuple(name for name in datasets.TABLES if name not in HELD_OUT)


def forest(folder, *, draws=3, sets=DESIGN_TABLES):
    """Whether self-training helps a forest, on 600 rows with 100 labels."""
    alone, gains = ssljax.Forest(50), []
    self_trained = ssljax.SelfTraining(alone, threshold=0.8, max_steps=3, textbook=True)

    def accuracy(learner):
        models = (learner.fit(data.with_labeled(mask)).model for mask in masks)
        is_right = [model.predict_index(data.x) == y for model in models]
        return np.mean(is_right, where=~np.array(masks))

    report.header("Table", "Forest", "Gain of self-training")
    for name in sets:
        data = datasets.encoded(name, datasets.frame(folder, name, 600))
        y = labels.given_by(data)
        masks = [labels.at_random(y, 100, seed) for seed in range(draws)]
        if masks := [mask for mask in masks if len(set(y[mask])) > 1]:
            before = accuracy(alone)
            gains.append(accuracy(self_trained) - before)
            report.row(
                name, report.percent(before), report.percent(gains[-1], signed=True)
            )
    report.row("All", "", report.percent(gains, signed=True))
