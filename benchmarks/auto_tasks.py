"""The tasks of `auto-matrices`, and how their labels are drawn.

The tasks in `HELD_OUT` were set aside before `Auto` was designed. Large sets are
sampled down to `ROWS` rows, or twice that for the 20 classes of the newsgroups.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse
import sklearn.datasets

from benchmarks import datasets
from benchmarks.labels import numbered

ROWS = 2000
HELD_OUT = (
    *("news-vectors-skewed", "interest", "serve", "kitchen", "dvd-to-electronics"),
    *("g241d", "coil", "text", "breast_cancer"),
)


class Task(NamedTuple):
    x: object  # A matrix, or a tuple of views.
    y: np.ndarray  # Class numbers.
    kind: str  # "counts", "tf-idf" or "dense".
    graph: scipy.sparse.csr_array | None = None
    num_source: int | None = None  # With two domains, the source rows come first.


def without_rare_words(x):
    x = scipy.sparse.csr_array(x)
    return x[:, np.flatnonzero((x > 0).sum(0) >= 2)]


def news(folder, *, embedded, skewed):
    load = datasets.newsgroups_vectors if embedded else datasets.newsgroups_counts
    x, y, _, _ = load(folder)
    random, y = np.random.default_rng(0), numbered(y)
    rows = random.permutation(len(y))
    if skewed:  # Two classes hold 80% of the rows.
        is_large = np.isin(y[rows], random.choice(20, 2, replace=False))
        small = [rows[y[rows] == c] for c in np.unique(y[rows[~is_large]])]
        size = is_large.sum() // 4 // len(small)
        rows = np.concatenate([rows[is_large], *(part[:size] for part in small)])
        rows = random.permutation(rows)
    x, y = x[rows[: 2 * ROWS]], y[rows[: 2 * ROWS]]
    return Task(x, y, "dense") if embedded else Task(without_rare_words(x), y, "counts")


def senses(folder, word):
    """The words of the sentence, and those near the target by their position."""

    def features(row):
        tokens, at = row["tokens"], row["position"]
        near = [i for i in range(at - 2, at + 3) if 0 <= i < len(tokens)]
        return [*tokens, *(f"{i - at}:{tokens[i]}" for i in near)]

    rows, y = datasets.senseval(folder, word)
    words = datasets.word_counter(analyzer=features, binary=True)
    x = without_rare_words(words.fit_transform(rows[:ROWS]))
    return Task(x, numbered(y[:ROWS]), "counts")


def reviews(folder, domains):
    """Counts of words and word pairs in one domain, or in a source and a target."""
    random, rows = np.random.default_rng(0), []
    for domain in domains:
        found = datasets.amazon(folder, domain)
        found = list({row["text"]: row for row in found}.values())  # Without repeats.
        num_source = len(rows) or None
        rows += [found[i] for i in random.permutation(len(found))]
    texts, y = datasets.texts_and_labels(rows)
    x = datasets.word_counter(ngram_range=(1, 2), min_df=5).fit_transform(texts)
    return Task(scipy.sparse.csr_array(x), numbered(y), "counts", num_source=num_source)


def course_pages(folder):
    views, y = datasets.course_pages(folder)
    return Task(tuple(map(without_rare_words, views)), numbered(y), "counts")


def ssl_book(folder, name):
    x, y, _ = datasets.ssl_book(folder, name)
    return Task(x, numbered(y), "tf-idf" if name == "text" else "dense")


def cora(folder):
    x, y, graph, _, _ = datasets.cora(folder)
    return Task(x, y, "counts", graph + graph.T)


def bundled(_, name):
    x, y = getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)
    return Task(x.astype(np.float32), y, "dense")


REVIEWS = (
    *("books", "electronics", "kitchen"),
    *("books-to-kitchen", "electronics-to-dvd", "dvd-to-electronics"),
)
BUNDLED = "digits", "wine", "iris", "breast_cancer"
TASKS = {
    "news": partial(news, embedded=False, skewed=False),
    "news-skewed": partial(news, embedded=False, skewed=True),
    "news-vectors": partial(news, embedded=True, skewed=False),
    "news-vectors-skewed": partial(news, embedded=True, skewed=True),
    **{word: partial(senses, word=word) for word in datasets.SENSEVAL},
    **{name: partial(reviews, domains=name.split("-to-")) for name in REVIEWS},
    "course-pages": course_pages,
    "cora": cora,
    **{name: partial(ssl_book, name=name) for name in datasets.SSL_BOOK},
    **{name: partial(bundled, name=name) for name in BUNDLED},
}


def budgets(task):
    """Pairs of `"equal"` and labels a class, or `"random"` and labels in all."""
    classes = task.y.max() + 1
    if task.num_source:
        return [("equal", 50), ("random", 400), ("random", task.num_source)]
    most = min(max(100, 15 * classes), len(task.y) // 3)
    few = max(20, 4 * classes)
    return [("equal", 1), ("equal", 10), ("random", few), ("random", int(most))]


def draw_labels(task, budget, draw):
    """The mask of the labeled rows. Each class gets one, and keeps one hidden."""
    how, size = budget
    random = np.random.default_rng([draw, size])
    order = random.permutation(task.num_source or len(task.y))
    mask = np.zeros(len(task.y), bool)
    for label in np.unique(task.y):
        rows = order[task.y[order] == label]
        mask[rows[: min(size, len(rows) - 1) if how == "equal" else 1]] = True
    if how == "random":
        mask[order[~mask[order]][: size - mask.sum()]] = True
    return mask


def scored_rows(task, mask):
    """The rows that accuracy is measured on: the unlabeled ones, or the target's."""
    return np.arange(len(mask)) >= task.num_source if task.num_source else ~mask
