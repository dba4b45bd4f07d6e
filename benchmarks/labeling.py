"""`suggest`, `doubtful_labels` and `novelty`, each beside what it would replace."""

import jax
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict

import ssljax
from benchmarks import datasets, labels, report
from benchmarks.peers import tables

# The designs were chosen on other draws, and without the sets of the last line.
SETS = (
    *("ag_news", "search_snippets", "sms_spam", "stackoverflow", "trec"),
    *("adult", "segment", "spambase"),
    *("tweet_emotion", "credit_a", "page_blocks", "satimage"),
)
PARTS = "auto", "named", "words", "logistic", "doubts", "novelty"
POOL, TEST = 1400, 600


def suggestions(learner, data, y, seed, batches=4):
    """Accuracy after the first batch and the last, on rows that neither may label."""
    pool = len(y) * POOL // (POOL + TEST)
    batch, everything = max(10, 2 * len(data.classes)), np.arange(len(y))

    def fitted(rows):
        if len(set(y[rows])) < 2:
            return None, np.mean(y[pool:] == y[rows[0]])
        fit = learner.fit(data.with_labeled(np.isin(everything, rows)))
        is_right = labels.given_by(fit) == y
        return fit.replace(targets=fit.targets[:pool]), is_right[pool:].mean()

    order = np.random.default_rng(seed).permutation(pool)
    rows, fit, found = [], None, {}
    for number in range(1, batches + 1):
        known = data.with_labeled(np.isin(everything, rows)).take(slice(pool))
        rows += ssljax.suggest(known, batch, fit, key=jax.random.key(seed)).tolist()
        fit, accuracy = fitted(rows)
        if number in (1, batches):
            _, at_random = fitted(order[: len(rows)])
            found[f"{len(rows)} random labels"] = at_random
            found[f"gain at batch {number}"] = accuracy - at_random
    return found


def doubts(data, peer, x, y, seed):
    """The share of the 50 flipped labels, of 500, among the 50 most doubted."""
    random = np.random.default_rng(seed)
    rows, count = random.permutation(len(y))[:500], len(data.classes)
    flipped, given = rows[:50], y.copy()
    given[flipped] = (y[flipped] + random.integers(1, count, 50)) % count
    noisy = data.replace(targets=np.eye(count)[given])
    noisy = noisy.with_labeled(np.isin(np.arange(len(y)), rows))
    ours = ssljax.doubtful_labels(ssljax.Auto().fit(noisy))

    folds, codes = KFold(5, shuffle=True, random_state=0), labels.numbered(given[rows])
    proba = cross_val_predict(peer, x[rows], codes, cv=folds, method="predict_proba")
    theirs = rows[np.argsort(proba[np.arange(500), codes])]
    return {
        "flips found": np.isin(ours[:50], flipped).mean(),
        "by the peer": np.isin(theirs[:50], flipped).mean(),
    }


def novelty(data, x, y, is_novel, is_test, per_class, seed):
    """AUROC of the novel test rows. A few novel rows are among the unlabeled ones."""
    train = np.flatnonzero(~is_test)
    order = np.random.default_rng(seed).permutation(train)
    labeled = labels.first_of_each(y, order[~is_novel[order]], per_class)
    model = ssljax.Auto().fit(data.with_labeled(labeled).take(train)).model
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    scores = {
        "novelty": model.novelty(data.take(is_test).x),
        "the nearest labeled row": -(unit[is_test] @ unit[labeled].T).max(1),
    }
    return {name: roc_auc_score(is_novel[is_test], s) for name, s in scores.items()}


def withheld_classes(data, x, y, seed):
    """A fifth of the classes have no label, and most of their rows are kept back."""
    random, count = np.random.default_rng([1, seed]), len(data.classes)
    is_novel = np.isin(y, random.permutation(count)[: max(1, count // 5)])
    is_test = random.random(len(y)) < np.where(is_novel, 0.85, 0.3)
    return novelty(data, x, y, is_novel, is_test, 8, seed)


def trials_of(folder, name, parts):
    """For each of the parts that applies to a set, a function of the seed."""
    rows = datasets.frame(folder, name, POOL + TEST)
    y, auto, trials = labels.numbered(rows["label"]), ssljax.Auto(), {}
    if name in datasets.TEXTS:
        # As numbers, the classes' names are no evidence.
        data = ssljax.Data.from_texts(rows["text"], y, sentences=datasets.mini_vectors)
        x, peer = datasets.sentence_vectors(data), LogisticRegression(C=10)
        if "named" in parts:
            named = datasets.encoded(name, rows, sentences=True)
            trials["named"] = lambda seed: suggestions(auto, named, y, seed, batches=1)
        words = ssljax.Data.from_texts(rows["text"], y)
        trials["words"] = lambda seed: suggestions(auto, words, y, seed)
    else:
        data, x = datasets.encoded(name, rows), tables.features(rows)
        peer = RandomForestClassifier(random_state=0)
    logistic, plain = ssljax.LogisticRegression(0.05), ssljax.Data.from_labels(x, y)
    trials["auto"] = lambda seed: suggestions(auto, data, y, seed)
    trials["logistic"] = lambda seed: suggestions(logistic, plain, y, seed)
    trials["doubts"] = lambda seed: doubts(data, peer, x, y, seed)
    if len(data.classes) > 3:
        trials["novelty"] = lambda seed: withheld_classes(data, x, y, seed)
    return {part: trials[part] for part in parts if part in trials}


def print_draws(results, *case):
    for measure in results[0]:
        report.row(*case, measure, report.percent([each[measure] for each in results]))


def labeling(folder, *, draws=3, sets=SETS, parts=PARTS):
    """Choosing rows to label, and finding flipped labels and new classes.

    The first four parts measure `suggest`: with `Auto`; on texts, also with the names
    of the classes, and from words alone; and with logistic regression.
    """
    report.header("Set", "Part", "Measure", "Percent")
    for name in sets:
        for part, trial in trials_of(folder, name, parts).items():
            print_draws([trial(seed) for seed in range(draws)], name, part)


def out_of_scope(folder, *, draws=3, labels_per_class=(2, 8)):
    """How well `novelty` finds the out-of-scope rows of CLINC150."""
    rows = pd.DataFrame(datasets.records(folder, "text/clinc150"))
    train = rows[rows["split"] == "train"].sample(4500, random_state=0)
    rows = pd.concat([train, rows[rows["split"] == "test"]])
    data = datasets.encoded("clinc150", rows, sentences=True)
    x, y = datasets.sentence_vectors(data), labels.given_by(data)
    masks = np.array([rows["label"] == "out_of_scope", rows["split"] == "test"])
    report.header("Labels a class", "Score", "AUROC")
    for count in labels_per_class:
        results = [novelty(data, x, y, *masks, count, seed) for seed in range(draws)]
        print_draws(results, count)
