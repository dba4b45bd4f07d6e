"""Naive Bayes EM, as a loop in SciPy and as one on scikit-learn."""

import numpy as np
import scipy.sparse
from sklearn.naive_bayes import MultinomialNB

ALPHA, LENGTH, ROUNDS = 0.1, 135, 10


def scaled(x):
    factors = LENGTH / np.maximum(np.asarray(x.sum(1)).ravel(), 1)
    return (scipy.sparse.diags_array(factors) @ x).tocsr().sorted_indices()


def in_scipy(labeled_x, targets, unlabeled_x, alpha):
    """In float32 and in place, with the labeled rows' counts taken only once."""
    fixed_counts = labeled_x.T @ targets + np.float32(alpha)
    counts, totals = fixed_counts.copy(), targets.sum(0)
    for done in range(ROUNDS + 1):
        counts /= np.ones(len(counts), np.float32) @ counts
        log_words = np.log(counts, out=counts)
        log_prior = np.log(totals / totals.sum())
        if done == ROUNDS:
            break
        soft = unlabeled_x @ log_words
        soft += log_prior
        soft -= soft.max(1, keepdims=True)
        np.exp(soft, out=soft)
        soft /= soft.sum(1, keepdims=True)
        counts = unlabeled_x.T @ soft
        counts += fixed_counts
        totals = targets.sum(0) + soft.sum(0)
    return log_words, log_prior


def on_repeated_rows(x, y, labeled):
    """Søgaard's recipe: one copy of each unlabeled row per class, reweighted."""
    x, (classes, y) = scaled(x), np.unique(y, return_inverse=True)
    unlabeled_x, count = x[~labeled], len(classes)
    model = MultinomialNB(alpha=ALPHA).fit(x[labeled], y[labeled])
    rows = scipy.sparse.vstack([x[labeled], *[unlabeled_x] * count], format="csr")
    labels = np.r_[y[labeled], np.repeat(np.arange(count), unlabeled_x.shape[0])]
    for _ in range(ROUNDS):
        soft = model.predict_proba(unlabeled_x)
        model.fit(rows, labels, np.r_[np.ones(labeled.sum()), soft.T.ravel()])
    return model
