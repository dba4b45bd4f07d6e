"""Raw texts and tables: accuracy and the cost of encoding, beside other libraries."""

import collections

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import ssljax
from benchmarks import datasets, labels, report, timing
from benchmarks.peers import tables

LABELS, TEXT_ROWS = 300, 3000
CHINESE = "thucnews_zh"
# As in ssljax, an ideograph is a word.
IDEOGRAPHS = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
WORD = rf"[\u0900-\u0963\u0966-\u0dff]+|[^\W{IDEOGRAPHS}]+|[{IDEOGRAPHS}]"


def peer_features(name, rows):
    """Each pipeline's features, and its C."""
    if name in datasets.TABLES:
        return [(tables.features(rows), 1)]
    lengths = (1, 2) if name == CHINESE else (2, 5)
    options = [{}, {"analyzer": "char_wb", "ngram_range": lengths}]
    vectorizers = (TfidfVectorizer(sublinear_tf=True, **each) for each in options)
    return [(vectorizer.fit_transform(rows["text"]), 10) for vectorizer in vectorizers]


def peer_accuracy(x, c, y, labeled):
    if not isinstance(x, np.ndarray):  # The other columns would get weight 0.
        x = x[:, np.unique(x[labeled].indices)]
    model = LogisticRegression(C=c, max_iter=500).fit(x[labeled], y[labeled])
    return model.score(x[~labeled], y[~labeled])


def peer_encoding(name, rows, data):
    """A function that makes the features of `data` with scikit-learn."""
    if name in datasets.TABLES:
        return tables.encoding(rows)
    counters = [CountVectorizer(token_pattern=WORD)]
    if len(data.blocks) > 1:  # It has runs of characters too.
        lengths = (2, 2) if name == CHINESE else (2, 4)
        counters.append(CountVectorizer(analyzer="char_wb", ngram_range=lengths))
    return lambda: [counter.fit_transform(rows["text"]) for counter in counters]


def measure(folder, name, draws):
    """Our accuracies, those of the better pipeline, and our time over the peer's."""
    is_text = name in datasets.TEXTS
    rows = datasets.frame(folder, name, TEXT_ROWS if is_text else None)
    y, data = rows["label"].to_numpy(), datasets.encoded(name, rows)
    our_time, their_time = timing.race(
        lambda: datasets.encoded(name, rows).x,
        peer_encoding(name, rows, data),
        repeats=1 if is_text else 3,
    )
    masks, ours = [labels.at_random(y, LABELS, seed) for seed in range(draws)], []
    for labeled in masks:
        model = ssljax.LogisticRegression().fit(data.with_labeled(labeled)).model
        ours.append(np.mean((model.predict(data.x) == y)[~labeled]))
    theirs = [
        [peer_accuracy(x, c, y, labeled) for labeled in masks]
        for x, c in peer_features(name, rows)
    ]
    return ours, max(theirs, key=np.mean), our_time.warm / their_time.warm


def encoding(folder, *, draws=3, sets=(*datasets.TEXTS, *datasets.TABLES)):
    """`from_texts` and `from_table` beside scikit-learn pipelines built by hand."""
    results = collections.defaultdict(list)
    report.header("Set", "ssljax", "The better pipeline", "Time over the peer's")
    for name in sets:
        ours, theirs, ratio = measure(folder, name, draws)
        report.row(name, report.percent(ours), report.percent(theirs), f"{ratio:.2f}")
        kind = "Texts" if name in datasets.TEXTS else "Tables"
        results[kind].append((100 * (np.mean(ours) - np.mean(theirs)), ratio))
    report.header("Sets", "Gain over the peer", "Time over the peer's")
    for kind, found in results.items():
        gains, ratios = np.transpose(found)
        report.row(
            kind,
            f"{gains.mean():+.1f}, from {gains.min():+.1f} to {gains.max():+.1f}",
            f"{np.median(ratios):.2f} at the median, {ratios.max():.2f} at most",
        )
