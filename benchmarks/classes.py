"""What is said of each class and each row: promises, the loop, reasons and doubts."""

import dataclasses
import re

import jax
import numpy as np
import pandas as pd

import ssljax
from benchmarks import audits, datasets, labels, report
from ssljax.auto.doubts import seeming_mistakes
from ssljax.core.limits import Decision
from ssljax.estimate.checked import Checked
from ssljax.estimate.classes import class_findings
from ssljax.estimate.design import Design
from ssljax.estimate.promises import Levels, promises_of

TEXTS = (
    *("ag_news", "biomedical", "search_snippets", "sms_spam", "sst2", "stackoverflow"),
    *("trec", "tweet_emotion", "youtube_spam"),
)
LOOPS = "ag_news", "search_snippets", "trec", "tweet_emotion", "adult", "satimage"
SKEWED = (
    "stackoverflow",
    "search_snippets",
    "biomedical",
    "letter",
    "pendigits",
    "segment",
)


def checked_rows(proba, y, count, design, random):
    """With replacement, as a population far larger than the sample would give them."""
    chances = design and 1 / design._weights
    rows = random.choice(len(y), count, p=design and chances / chances.sum())
    classes = tuple(range(proba.shape[1]))
    truth, given = y[rows, None] == classes, np.ones(count, bool)
    checked = Checked(Decision.of(proba[rows]), truth, given, classes, len(classes))
    return dataclasses.replace(checked, design=design)


def one_audit(proba, y, count, design, random):
    """For each promise and class, 1 if it held, 0 if not, and NaN if none was made."""
    checked, rows = checked_rows(proba, y, count, design, random), Decision.of(proba)
    truth = y[:, None] == checked.classes
    found = class_findings(checked, 0.9).values()
    levels = Levels(0.95, 0.9, 0.9, {}, True)
    made = promises_of(checked, levels)
    asked = levels._replace(recall=dict.fromkeys(checked.classes, 0.8), per_class=False)
    flags = proba >= promises_of(checked, asked).limits.flag
    accepted, hits = made.limits.accepts(rows), truth & rows.chosen

    def share(part, whole):
        with np.errstate(invalid="ignore"):
            return part.sum(0) / whole.sum(0)

    def within(intervals, true):
        _, low, high = np.transpose(intervals)
        return np.where(np.isnan(true), np.nan, (low <= true) & (true <= high))

    taken = accepted[:, None] & rows.chosen
    return {
        "Recall's interval": within([f.recall for f in found], share(hits, truth)),
        "Precision's": within([f.precision for f in found], share(hits, rows.chosen)),
        "recall=0.8": ~(share(flags & truth, truth) < 0.8),
        "Sets": np.where(
            made.has_coverage, share(made.limits.sets(rows) & truth, truth), np.nan
        ),
        "Accepted as a class": ~(
            made.has_precision & (share(taken & truth, taken) < 0.95)
        ),
        "Accepted as another": ~(
            made.is_guarded & (share(accepted[:, None] & truth & ~hits, truth) > 0.05)
        ),
        "All accepted": [not hits.any(1)[accepted].sum() < 0.95 * accepted.sum()],
    }


def class_promises(folder, *, draws=1000, sets=audits.SETS, checked=300, keep=None):
    """How often each 90% promise to a class holds, for the worst class.

    The models are those of `audits`. The last column is for a class of 3%, from
    200 checked rows: the width of its recall's interval, over a plain sample's.
    """
    table, worst = [], {}
    for name in sets:
        proba, y = report.kept(
            keep, f"population-{name}", audits.population, folder, name
        )
        for sample in "plain", "stratified":
            design = Design(proba, checked / 10) if sample != "plain" else None
            random = np.random.default_rng(0)
            runs = [one_audit(proba, y, checked, design, random) for _ in range(draws)]
            held = {key: _of_worst_class([run[key] for run in runs]) for key in runs[0]}
            worst[sample] = np.fmin(worst.get(sample, 1), [*held.values()])
            width = report.digits(design and _narrowing(proba, y))
            table.append((name, sample, *map(report.percent, held.values()), width))
    report.header("Set", "Sample", *held, "Width")
    for row in table:
        report.row(*row)
    for sample, shares in worst.items():
        report.row("The worst", sample, *map(report.percent, shares), "")


def _of_worst_class(runs):
    """A class that was promised something in few draws shows only noise."""
    runs = pd.DataFrame(np.array(runs, float))
    return runs.mean()[runs.count() >= len(runs) / 5].min()


def _narrowing(proba, y, draws=200):
    """The class nearest to 3% is brought to that, in the rows and in the model."""
    random, shares = np.random.default_rng(0), np.bincount(y) / len(y)
    rare = abs(np.log(shares.clip(1e-9) / 0.03)).argmin()
    factors = np.ones(proba.shape[1])
    factors[rare] = 0.03 / 0.97 * (1 - shares[rare]) / shares[rare]
    rows = random.choice(len(y), len(y), p=factors[y] / factors[y].sum())
    proba, y = proba[rows] * factors / (proba[rows] @ factors)[:, None], y[rows]
    widths = []
    for design in Design(proba, 20), None:
        samples = (checked_rows(proba, y, 200, design, random) for _ in range(draws))
        ends = [class_findings(sample, 0.9)[rare].recall for sample in samples]
        widths.append(np.mean([high - low for _, low, high in ends]))
    return widths[0] / widths[1]


def after_suggest(folder, *, sets=LOOPS, draws=5, rows=1500):
    """`Auto`'s expected accuracy after four batches of `suggest`, beside the truth."""
    report.header(
        "Set", "Truth", "Expected less truth", "Interval holds", "Over random"
    )
    everything = []
    for name in sets:
        data = datasets.encoded(name, datasets.frame(folder, name, rows))
        y, batch, results = labels.given_by(data), max(20, 3 * len(data.classes)), []
        for seed in range(draws):
            is_labeled, fit = np.zeros(len(y), bool), None
            for key in jax.random.split(jax.random.key(seed), 4):
                is_labeled[
                    ssljax.suggest(data.with_labeled(is_labeled), batch, fit, key=key)
                ] = True
                if np.ptp(y[is_labeled]):
                    fit = ssljax.Auto().fit(data.with_labeled(is_labeled))
            at_random = labels.at_random(y, 4 * batch, seed)
            theirs = (
                labels.given_by(ssljax.Auto().fit(data.with_labeled(at_random))) == y
            )
            is_right = labels.given_by(fit) == y
            truth, neither = is_right[~is_labeled].mean(), ~is_labeled & ~at_random
            expected, low, high = fit.explanation.accuracy or [np.nan] * 3
            gain = is_right[neither].mean() - theirs[neither].mean()
            results.append([truth, expected - truth, low <= truth <= high, gain])
        report.row(name, *map(report.percent, np.transpose(results)))
        everything += results
    _, errors, holds, gains = np.transpose(everything)
    cells = errors, holds.mean(), gains
    report.row(
        f"All; mean absolute error {np.nanmean(abs(errors)):.1%}",
        "",
        *map(report.percent, cells),
    )


def skewed(folder, name):
    """Class sizes fall evenly on a log scale, from 500 rows to 8."""
    rows = datasets.frame(folder, name)
    classes = np.random.default_rng(1).permutation(np.unique(rows["label"]))
    sizes = np.geomspace(500, 8, len(classes)).astype(int)
    parts = (
        rows[rows["label"] == c].head(n) for c, n in zip(classes, sizes, strict=True)
    )
    return pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)


def small_classes(folder, *, sets=SKEWED, draws=5):
    """Of the classes that 60 random rows miss, the share that 60 suggested meet."""
    report.header("Set", "Missed by random rows", "Missed by suggest", "Met")
    for name in sets:
        data = datasets.encoded(name, skewed(folder, name))
        y, blank = (
            labels.given_by(data),
            data.with_labeled(np.zeros(data.num_rows, bool)),
        )
        missed = (1 - np.bincount(y) / len(y)) ** 60
        chosen = (
            ssljax.suggest(blank, 60, key=jax.random.key(s)) for s in range(draws)
        )
        met = np.array([np.isin(range(len(missed)), y[rows]) for rows in chosen])
        shares = met @ missed / missed.sum()
        report.row(
            name,
            f"{missed.sum():.1f}",
            report.spread((~met).sum(1)),
            report.percent(shares),
        )


def rows_and_files(folder, *, sets=TEXTS, sentences=False):
    """`explain` and `unfamiliar`, for `Auto` on 1,500 texts with 150 labels."""
    frames = {name: datasets.frame(folder, name, 1900) for name in sets}
    report.header(
        *("Set", "Fall without the three named", "Without three others"),
        *("Unfamiliar: same source", "Other sets", "Their rows one by one"),
    )
    for name, rows in frames.items():
        data = datasets.encoded(name, rows[:1500], sentences=sentences)
        model = ssljax.Auto().fit(data.with_labeled(np.arange(1500) < 150)).model
        texts, random = rows["text"][1500:].tolist(), np.random.default_rng(0)
        before, named, others = np.asarray(model.predict_proba(texts)), [], []
        for text, reasons in zip(texts, model.explain(texts), strict=True):
            own = {word.lower() for word, _ in reasons}
            rest = sorted({*re.findall(r"\w+", text.lower())} - own)
            named.append(_without(text, own))
            others.append(_without(text, random.permutation(rest)[:3]))
        falls = (
            np.take_along_axis(
                before - model.predict_proba(each), before.argmax(1)[:, None], 1
            )
            for each in (named, others)
        )
        foreign = [
            f["text"][1500:1700].tolist() for n, f in frames.items() if n != name
        ]
        shares = (
            model.unfamiliar(texts).mean(),
            [model.unfamiliar(each).mean() for each in foreign],
            np.mean(
                [
                    model.unfamiliar(each[at : at + 10])
                    for each in foreign
                    for at in (0, 10)
                ]
            ),
        )
        report.row(
            name,
            *(report.percent(fall.mean()) for fall in falls),
            *map(report.percent, shares),
        )


def _without(text, words):
    return re.sub(
        r"[\w'’]+", lambda found: "" if found[0].lower() in words else found[0], text
    )


def doubts(folder, *, sets=LOOPS, draws=3):
    """Which of 400 labels `Auto` doubts, with 20 flipped and one class small."""
    report.header(
        "Set",
        "Clean, of the small class",
        "Clean, of the others",
        "Flips among them",
        "Flips among the first 20",
    )
    for name in sets:
        rows = datasets.frame(folder, name, 2000)
        small = rows["label"].value_counts().index[1]
        rows = pd.concat(
            [rows[rows["label"] != small][:1440], rows[rows["label"] == small][:60]]
        )
        data = datasets.encoded(name, rows.reset_index(drop=True))
        y, count, results = labels.given_by(data), len(data.classes), []
        for seed in range(draws):
            random = np.random.default_rng(seed)
            chosen, given = random.permutation(len(y))[:400], y.copy()
            flipped, clean = chosen[:20], chosen[20:]
            given[flipped] = (y[flipped] + random.integers(1, count, 20)) % count
            noisy = data.replace(targets=np.eye(count)[given])
            fit = ssljax.Auto().fit(noisy.with_labeled(np.isin(range(len(y)), chosen)))
            doubted, is_small = (
                seeming_mistakes(fit),
                y[clean] == data.classes.index(small),
            )
            groups = clean[is_small], clean[~is_small], flipped
            first = np.isin(ssljax.doubtful_labels(fit)[:20], flipped).mean()
            results.append([*(np.isin(each, doubted).mean() for each in groups), first])
        report.row(name, *map(report.percent, np.transpose(results)))
