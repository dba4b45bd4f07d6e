"""Nigam et al. (2000), figure 2: accuracy against labels, with and without EM.

    python examples/nigam_curve.py TRAIN.jsonl TEST.jsonl

The files hold 20 Newsgroups, as `text` and `label`. Without them it makes up texts.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

import ssljax

if sys.argv[1:]:
    train, test = (pd.read_json(path, lines=True) for path in sys.argv[1:])
    budgets = [1, 2, 5, 15, 50, 275]
    print("Published, without and with EM: 20 and 35 from 20 labels, 52 and 66 from")
    print("300, and 76 and 78 from 5,500.\n")
else:
    topics, budgets = np.arange(800) % 4, [1, 5, 15]
    ranks = np.random.default_rng(0).zipf(1.1, (800, 60)) % 500
    words = np.where(ranks % 5, ranks, ranks + 500 * topics[:, None])
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    train = pd.DataFrame({"text": texts, "label": topics})
    train, test = train[:600], train[600:]

counter = CountVectorizer(stop_words="english", min_df=2)
x, x_test = counter.fit_transform(train.text), counter.transform(test.text)
bayes = ssljax.NaiveBayes(document_length=x.sum() / x.shape[0], prior_alpha=1)
learners = {"EM": ssljax.EM(bayes, textbook=True, max_steps=10)}
result = ssljax.compare(
    learners, x, train.label, labels_per_class=budgets, test=(x_test, test.label)
)
print(result.to_markdown())
result.plot().savefig("nigam_curve.png")
