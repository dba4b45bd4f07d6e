"""Fine-tuning an encoder on 500 labels, beside logistic regression on its vectors."""

import time

import jax
import numpy as np
from sklearn.linear_model import LogisticRegressionCV

import ssljax
from benchmarks import datasets, encoders, labels, report

LABELS, ROWS, TEST_ROWS = 500, 1500, 1000
WRAPPERS = {
    "Gradient": lambda base: base,
    "FixMatch": ssljax.FixMatch,
    "MeanTeacher": ssljax.MeanTeacher,
    "SelfTraining": ssljax.SelfTraining,
}


def _scored(folder, name, encoder, learner, seed):
    """The accuracy on other rows, and the CPU seconds of the fit."""
    texts, y = map(np.array, encoders.texts_of(folder, name, ROWS + TEST_ROWS))
    labeled, start = labels.at_random(y[:ROWS], LABELS, seed), time.process_time()
    rows = np.flatnonzero(labeled)
    if learner == "Frozen":
        embed = ssljax.features.Sentences(encoder)
        peer = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, max_iter=500)
        peer.fit(embed(texts[rows]), y[rows])
        seconds = time.process_time() - start
        return peer.score(embed(texts[ROWS:]), y[ROWS:]), seconds
    data = ssljax.Data.from_texts(texts[:ROWS], y[:ROWS], labeled=labeled)
    data = data.take(rows) if learner == "Gradient" else data
    base = ssljax.Gradient.from_pretrained(encoder)
    model = WRAPPERS[learner](base).fit(data, key=jax.random.key(seed)).model
    seconds = time.process_time() - start
    return np.mean(model.predict(texts[ROWS:]) == y[ROWS:]), seconds


def fine_tuning(
    folder,
    *,
    draws=3,
    sets=("trec", "sst2", "tweet_emotion"),
    learners=("Frozen", *WRAPPERS),
    encoder=datasets.MINI,
    keep=None,
):
    """`Gradient.from_pretrained` on 500 labels, alone and with 1,000 other texts."""
    report.header("Set", "Learner", "Accuracy", "CPU seconds")
    for name in sets:
        for learner in learners:
            task = _scored, folder, name, encoder, learner
            title = f"{learner}-{name}-{encoder.rpartition('/')[2]}"
            runs = [report.kept(keep, f"{title}-{n}", *task, n) for n in range(draws)]
            accuracy, seconds = np.transpose(runs)
            report.row(name, learner, report.percent(accuracy), f"{seconds.min():.0f}")
