"""Other libraries' models of votes, and of positives alone."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression


def fit_all(answers, num_classes):
    """Each one's name and probabilities, from `[n, S]` answers with -1 for none."""
    from crowdkit.aggregation import DawidSkene
    from snorkel.labeling.model import LabelModel

    ties = np.random.default_rng(0).random((len(answers), num_classes)) * 1e-6
    yield "majority", (answers[..., None] == np.arange(num_classes)).sum(1) + ties

    snorkel = LabelModel(num_classes, verbose=False)
    snorkel.fit(answers, n_epochs=500, seed=0, progress_bar=False)
    yield "Snorkel", snorkel.predict_proba(answers) + ties

    task, worker = np.nonzero(answers >= 0)
    long = pd.DataFrame(
        {"task": task, "worker": worker, "label": answers[task, worker]}
    )
    kit = DawidSkene(n_iter=100).fit(long)
    proba = kit.probas_.reindex(range(len(answers))).fillna(kit.priors_)
    yield "crowd-kit", proba[list(range(num_classes))].to_numpy() + ties


def pu_learners(x, is_marked, seed):
    """The predictions of pulearn's Elkan-Noto and of its bagging, over a regression."""
    from pulearn import BaggingPuClassifier, ElkanotoPuClassifier

    signs = np.where(is_marked, 1, -1)
    elkan = ElkanotoPuClassifier(LogisticRegression(C=10), 0.2, random_state=seed)
    yield elkan.fit(x, signs).predict(x) == 1
    bagging = BaggingPuClassifier(
        LogisticRegression(C=10),
        30,
        max_samples=int(is_marked.sum()),
        random_state=seed,
    )
    yield bagging.fit(x, is_marked.astype(int)).predict(x) == 1
