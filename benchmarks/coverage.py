"""Whether the accuracy that `Auto` expects is the one that it gets."""

import collections
import functools

import jax
import numpy as np

import ssljax
from benchmarks import datasets, labels, report

ROWS, REPEATS = 1000, 3
DESIGN = (
    *("adult", "bank_marketing", "credit_g", "hypothyroid", "mammography", "mushroom"),
    *("pendigits", "phoneme", "segment", "sick", "spambase", "splice"),
    *("ag_news", "search_snippets", "sms_spam", "stackoverflow", "trec"),
)
# Set aside before the interval was designed.
HELD_OUT = (
    *("credit_a", "letter", "page_blocks", "satimage", "soybean", "telco_churn"),
    *("biomedical", "sst2", "tweet_emotion", "youtube_spam"),
)
WAYS = "plain", "repeated", "suggested"


def outcome(data, y, labeled):
    """The true accuracy on the unlabeled rows, and the expected one with its ends."""
    fit = ssljax.Auto().fit(data.with_labeled(labeled))
    accuracy = np.mean((labels.given_by(fit) == y)[~labeled])
    return accuracy, *(fit.explanation.accuracy or [np.nan] * 3)


def repeated(data, y, labeled):
    """Each labeled row comes several times, in place of some unlabeled ones."""
    rows = np.r_[np.flatnonzero(labeled).repeat(REPEATS), np.flatnonzero(~labeled)]
    rows = rows[: len(y)]
    return outcome(data.take(rows), y[rows], labeled[rows])


def suggested(data, y, seed):
    """After a batch of varied rows, and one of those on which the fit was unsure."""
    count = max(25, 2 * len(data.classes))
    labeled, fit = np.zeros(len(y), bool), None
    suggest = functools.partial(ssljax.suggest, key=jax.random.key(seed))
    labeled[suggest(data.with_labeled(labeled), count)] = True
    if len(set(y[labeled])) > 1:
        fit = ssljax.Auto().fit(data.with_labeled(labeled))
    labeled[suggest(data.with_labeled(labeled), count, fit)] = True
    return [outcome(data, y, labeled)] if len(set(y[labeled])) > 1 else []


def masks(y, seed):
    """Three budgets of random labels, and one of as many in each class."""
    counts = np.bincount(y)
    each = np.minimum(np.clip(60 // len(counts), 2, 20), (counts + 1) // 2)
    found = [labels.at_random(y, count, seed) for count in (25, 50, 120)]
    found.append(labels.per_class(y, each, seed))
    return [mask for mask in found if len(set(y[mask])) > 1]


def outcomes(folder, name, way, draws):
    data = datasets.encoded(name, datasets.frame(folder, name, ROWS))
    y, seeds = labels.given_by(data), range(100, 100 + draws)
    if way == "suggested":
        return [each for seed in seeds for each in suggested(data, y, seed)]
    run = repeated if way == "repeated" else outcome
    return [run(data, y, mask) for seed in seeds for mask in masks(y, seed)]


def print_row(name, way, found):
    stated = np.reshape([each for each in found if not np.isnan(each[1])], (-1, 4))
    accuracy, expected, low, high = stated.T
    held = (low <= accuracy) & (accuracy <= high)
    cells = held, high - low, expected - accuracy, abs(expected - accuracy)
    means = (report.percent(np.mean(cell)) for cell in cells)
    report.row(name, way, len(found), len(found) - len(stated), *means)


def coverage(folder, *, draws=4, sets=(*DESIGN, *HELD_OUT), ways=WAYS, keep=None):
    """How often `Auto`'s 90% interval holds, also with each labeled row repeated.

    --keep is a folder for the results of finished sets, from which a run resumes.
    """
    totals = collections.defaultdict(list)
    report.header("Set", "Labels", "Fits", "No claim", "Held", "Width", "Bias", "Error")
    for name in sets:
        for way in ways:
            case = folder, name, way, draws
            found = report.kept(keep, f"{name}-{way}-{draws}", outcomes, *case)
            print_row(name, way, found)
            totals["Set aside" if name in HELD_OUT else "The others", way] += found
    for (part, way), found in totals.items():
        print_row(part, way, found)
