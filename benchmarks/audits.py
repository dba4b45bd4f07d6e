"""How often each 90% guarantee of `ssljax.estimate` holds, and what it is worth."""

import numpy as np
import scipy.stats

import ssljax
from benchmarks import datasets, labels, peers, report
from ssljax import estimate

SETS = (
    *("ag_news", "biomedical", "search_snippets", "sms_spam", "stackoverflow", "trec"),
    *("adult", "letter", "page_blocks", "pendigits", "satimage", "segment", "sick"),
    "spambase",
)
ROWS, LABELS = 4000, 300
Z = scipy.stats.norm.ppf(0.95)
PROMISES = (
    *("accuracy", "class_shares", "with a useless model", "ppi_py"),
    *("prediction_sets", "per_class=True", "threshold"),
)
WORTH = "Accepted", "Width over Wilson's", "with a useless model"


def population(folder, name):
    """The probabilities and the true classes of the rows that had no label."""
    data = datasets.encoded(name, datasets.frame(folder, name, ROWS))
    y = labels.given_by(data)
    labeled = labels.at_random(y, LABELS, 1)
    fit = ssljax.Auto().fit(data.with_labeled(labeled))
    return np.asarray(fit.targets, float)[~labeled], y[~labeled]


def wilson_width(y, classes):
    shares, n = np.bincount(y, minlength=classes) / len(y), len(y)
    return 2 * Z * np.sqrt(shares * (1 - shares) * n + Z**2 / 4) / (n + Z**2)


def plain_holds(proba, y, others, truth):
    """ppi_py's interval, which has no correction for small samples."""
    if not peers.installed("ppi_py"):
        return np.nan
    from ppi_py import ppi_mean_ci

    low, high = ppi_mean_ci(np.eye(len(truth))[y], proba, others, alpha=0.1)
    return (low <= truth) & (truth <= high)


def one_draw(proba, y, size, random):
    rows, others, shuffled = (
        random.integers(len(y), size=n) for n in (size, len(y), size)
    )
    checked, classes = (proba[rows], y[rows]), proba.shape[1]
    is_right, truth = proba.argmax(1) == y, np.bincount(y, minlength=classes) / len(y)
    found = estimate.accuracy(*checked)
    # The population is drawn anew too, or the part of the width that it causes is free.
    shares = estimate.class_shares(*checked, proba[others])
    useless = estimate.class_shares(proba[shuffled], y[rows], proba[others])
    new = others[:500]
    sets, own = (
        estimate.prediction_sets(*checked, proba[new], per_class=flag)[
            range(500), y[new]
        ]
        for flag in (False, True)
    )
    accepted = proba.max(1) >= estimate.threshold(*checked)
    return {
        "accuracy": found.low <= is_right.mean() <= found.high,
        "shares": (shares.low <= truth) & (truth <= shares.high),
        "useless": (useless.low <= truth) & (truth <= useless.high),
        "ppi_py": plain_holds(*checked, proba[new], truth),
        "sets": sets.mean(),
        "hits": np.bincount(y[new], own, classes),
        "rows": np.bincount(y[new], minlength=classes),
        "threshold": not accepted.any() or is_right[accepted].mean() >= 0.95,
        "accepted": accepted.mean(),
        "width": np.mean(shares.high - shares.low),
        "useless width": np.mean(useless.high - useless.low),
        "wilson": wilson_width(y[rows], classes).mean(),
    }


def summary(proba, y, size, draws):
    """How often each of the `PROMISES` held, for the worst class; and the `WORTH`."""
    random = np.random.default_rng([2, size])
    results = [one_draw(proba, y, size, random) for _ in range(draws)]
    mean = {name: np.mean([each[name] for each in results], 0) for name in results[0]}
    held = [
        *(np.min(mean[name]) for name in ("accuracy", "shares", "useless", "ppi_py")),
        mean["sets"],
        np.nanmin(mean["hits"] / mean["rows"]),
        mean["threshold"],
    ]
    widths = (mean[name] / mean["wilson"] for name in ("width", "useless width"))
    return held, [f"{mean['accepted']:.0%}", *(f"{width:.2f}" for width in widths)]


def audits(folder, *, draws=1000, sets=SETS, checked=(50, 150, 500), keep=None):
    """How often each 90% promise of an audit holds, and how much it accepts.

    `Auto` is fitted on 300 random labels. Its other rows are the population, whose true
    labels give the truth. Each draw takes checked rows from it with replacement.
    """
    worst = dict.fromkeys(checked, 1.0)
    report.header("Set", "Right", "Checked", *PROMISES, *WORTH)
    for name in sets:
        proba, y = report.kept(keep, f"population-{name}", population, folder, name)
        right = report.percent(np.mean(proba.argmax(1) == y))
        for size in checked:
            held, worth = summary(proba, y, size, draws)
            worst[size] = np.minimum(worst[size], held)
            report.row(name, right, size, *map(report.percent, held), *worth)
    report.header("On the worst set; checked", *PROMISES)
    for size, held in worst.items():
        report.row(size, *map(report.percent, held))
