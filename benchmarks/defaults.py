"""Each semi-supervised learner with no settings, beside its own base, on raw input."""

import collections
import functools

import jax
import numpy as np

import ssljax
from benchmarks import datasets, labels, report, senses

TEXTS = ("20newsgroups", *datasets.TEXTS)
SETS = (*TEXTS, *datasets.TABLES, *datasets.SENSEVAL)
# These had no part in the design of the defaults.
SET_ASIDE = (
    *("biomedical", "clinc150", "gnad_de", "sst2", "tweet_emotion", "serve"),
    *("credit_a", "letter", "page_blocks", "satimage", "soybean", "telco_churn"),
)
WORDS = (*TEXTS, *datasets.SENSEVAL)

BAYES, GAUSSIANS = ssljax.NaiveBayes(), ssljax.GaussianNaiveBayes()
LOGISTIC, RULES = ssljax.LogisticRegression(), ssljax.DecisionList()
NEAREST = ssljax.KNN(1)
# A learner, its base, and the sets that it applies to.
LEARNERS = {
    "EM-bayes": (ssljax.EM(BAYES), BAYES, SETS),
    "EM-gaussians": (ssljax.EM(GAUSSIANS), GAUSSIANS, datasets.TABLES),
    "SelfTraining-bayes": (ssljax.SelfTraining(BAYES), BAYES, WORDS),
    "SelfTraining-logistic": (ssljax.SelfTraining(LOGISTIC), LOGISTIC, SETS),
    "CoTraining-bayes": (ssljax.CoTraining(BAYES), BAYES, SETS),
    "CoEM-bayes": (ssljax.CoEM(BAYES), BAYES, SETS),
    "TriTraining-bayes": (ssljax.TriTraining(BAYES), BAYES, WORDS),
    "TriTraining-logistic": (ssljax.TriTraining(LOGISTIC), LOGISTIC, datasets.TABLES),
    "Yarowsky": (ssljax.Yarowsky(), RULES, SETS),
    "ModifiedYarowsky": (ssljax.ModifiedYarowsky(), RULES, SETS),
    "LabelPropagation": (ssljax.LabelPropagation(), NEAREST, SETS),
    "LabelSpreading": (ssljax.LabelSpreading(), NEAREST, SETS),
    "S3VM": (ssljax.S3VM(), ssljax.LinearSVM(), SETS),
}


def raw_rows(folder, name, most):
    """A sample of a set as `Data`, with all its labels, and its texts if any."""
    if name in datasets.SENSEVAL:
        rows, y = datasets.senseval(folder, name)
        return ssljax.Data.from_labels(senses.contexts_of(rows[:most]).x, y[:most]), []
    if name == "20newsgroups":
        rows = datasets.shuffled(datasets.records(folder, "20newsgroups/train"))
        texts, y = datasets.texts_and_labels(rows[:most])
        return ssljax.Data.from_texts(texts, y), texts
    rows = datasets.frame(folder, name, most)
    return datasets.encoded(name, rows), list(rows["text"]) if name in TEXTS else []


def draw(y, scheme, per_class, seed):
    """Equally many labels of each class, or as many random ones and at least 20."""
    sizes = np.bincount(y)
    if scheme == "equal":
        return labels.per_class(y, np.clip(sizes // 2, 1, per_class), seed)
    count = max(per_class * len(sizes), 20)
    masks = (labels.at_random(y, count, seed + 1000 * again) for again in range(1000))
    return next(mask for mask in masks if len(set(y[mask])) > 1)


def scores(learner, data, masks, *, hides_rest=False):
    """The accuracy on the unlabeled rows of each draw, and which fits rolled back."""
    y, found = labels.given_by(data), []
    for seed, mask in enumerate(masks):
        seen = data.replace(weight=1.0 * mask) if hides_rest else data
        fit = learner.fit(seen.with_labeled(mask), key=jax.random.key(seed))
        if isinstance(learner, ssljax.LabelPropagation | ssljax.LabelSpreading):
            is_right = labels.given_by(fit) == y  # Their model is for new rows.
        else:
            model = fit.model.replace(input_encoder=None)  # The rows are encoded.
            is_right = np.asarray(model.predict_index(data.x)) == y
        found.append([is_right[~mask].mean(), fit.status == ssljax.Status.ROLLED_BACK])
    return np.transpose(found)


def base_scores(learner, base, data, masks):
    """The better of the base alone, and with the settings that the learner fills in."""
    found = [scores(base, data, masks)[0]]
    if base in (BAYES, GAUSSIANS):
        found.append(scores(learner.baseline(), data, masks, hides_rest=True)[0])
    return max(found, key=np.mean)


def tf_idf_scores(texts, y, masks):
    """The better of scikit-learn's logistic regressions, on words or characters."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    def accuracies(**options):
        x = TfidfVectorizer(sublinear_tf=True, min_df=2, **options).fit_transform(texts)
        fits = ((LogisticRegression(C=10).fit(x[m], y[m]), ~m) for m in masks)
        return np.array([model.score(x[rest], y[rest]) for model, rest in fits])

    has_spaces = np.mean([" " in text for text in texts]) > 0.9
    return accuracies() if has_spaces else accuracies(analyzer="char")


def measure(rows_of, name, title, per_class, draws):
    """`{(learner, scheme): (the base's accuracies, the learner's, rolled back)}`."""
    (data, texts), (learner, base, _) = rows_of(name), LEARNERS[title]
    y, found = labels.given_by(data), {}
    for scheme in "equal", "random":
        masks = [draw(y, scheme, per_class, seed) for seed in range(draws)]
        own = scores(learner, data, masks)
        found[title, scheme] = base_scores(learner, base, data, masks), *own
        if texts and title == "EM-bayes":
            peer = tf_idf_scores(texts, y, masks)
            found["EM-bayes beside tf-idf logistic", scheme] = peer, *own
    return found


def defaults(
    folder,
    *,
    sets=SETS,
    learners=tuple(LEARNERS),
    rows=2000,
    labels_per_class=5,
    draws=5,
    keep=None,
):
    """Each learner with no settings beside its base, on texts, tables and senses.

    With --keep FOLDER, a later run goes on where this one ended.
    """
    gains = collections.defaultdict(dict)
    report.header("Set", "Labels", "Learner", "Base", "Gain", "Rolled back")
    rows_of = functools.lru_cache(1)(lambda name: raw_rows(folder, name, rows))
    for name in sets:
        found = {}
        for title in learners:
            if name in LEARNERS[title][2]:
                arguments = rows_of, name, title, labels_per_class, draws
                found |= report.kept(keep, f"{name} {title}", measure, *arguments)
        for (title, scheme), (base, own, rolled_back) in found.items():
            gains[title][name, scheme] = own - base
            cells = report.percent(base), report.percent(own - base, signed=True)
            report.row(name, scheme, title, *cells, int(rolled_back.sum()))
    summarize(gains)


def summarize(gains):
    """A ± is over the draws, of the mean over the sets."""
    titles = "Equal labels", "Random labels", "Set aside", "Worst", "Below -5"
    report.header("Learner", "Cases", *titles)
    for title, cases in gains.items():
        parts = (
            [gain for (_, scheme), gain in cases.items() if scheme == "equal"],
            [gain for (_, scheme), gain in cases.items() if scheme == "random"],
            [gain for (name, _), gain in cases.items() if name in SET_ASIDE],
        )
        means = [report.percent(np.mean(p, 0), signed=True) if p else "" for p in parts]
        worst = min(cases, key=lambda case: cases[case].mean())
        loss = f"{report.percent(cases[worst], signed=True)} ({', '.join(worst)})"
        below = sum(gain.mean() < -0.05 for gain in cases.values())
        report.row(title, len(cases), *means, loss, below)
