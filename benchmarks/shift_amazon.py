"""Sentiment across the 12 pairs of Amazon domains, by every method for a shift."""

import itertools
import warnings

import datasets
import jax
import measure
import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

import ssljax
from ssljax import shift
from ssljax.features import TfIdf

BASE = ssljax.LogisticRegression(0.05, tol=1e-3)
LEARNERS = {
    "source only": BASE,
    "SCL": ssljax.SCL(BASE),
    "self-training": ssljax.SelfTraining(BASE, class_proportions="labeled"),
    "nested": ssljax.SelfTraining(ssljax.SCL(BASE), class_proportions="labeled"),
    "AdaptedSCL": ssljax.AdaptedSCL(),
    "perceptron": ssljax.Perceptron(),
    "SubspaceSelection": ssljax.SubspaceSelection(BASE, candidates=10),
    "RandomSubspaces": ssljax.RandomSubspaces(BASE),
    "LabelShift": ssljax.LabelShift(BASE),
    **{
        type(estimator).__name__: ssljax.ImportanceWeighted(BASE, estimator=estimator)
        for estimator in (
            shift.DomainClassifier(),
            shift.Perplexity(),
            shift.ReducedDensity(),
            shift.KMM(),
            shift.KLIEP(),
            shift.ULSIF(),
        )
    },
}


@jax.jit
def pair_data(reviews, source, target):
    """The other two domains get weight 0, so that all pairs share one program."""
    data = reviews.with_labeled(source).replace(weight=source | target)
    return data.replace(x=TfIdf.of(data.x, data.weight)(data.x))


def main():
    parser = datasets.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The source and the target do not overlap")
    parts = [datasets.amazon_text(options.data, d) for d in datasets.AMAZON_DOMAINS]
    texts, y = (np.concatenate(part) for part in zip(*parts, strict=True))
    domain = np.repeat(range(4), [len(labels) for _, labels in parts])
    x = CountVectorizer(ngram_range=(1, 2), min_df=5).fit_transform(texts)
    reviews = ssljax.Data.from_labels(x, y)
    tasks = [
        (pair_data(reviews, domain == source, domain == target), domain == target)
        for source, target in itertools.permutations(range(4), 2)
    ]

    def accuracies(learner):
        predictions = [learner.fit(data).model.predict(data.x) for data, _ in tasks]
        pairs = zip(predictions, tasks, strict=True)
        return np.array([np.mean((p == y)[target]) for p, (_, target) in pairs])

    measure.print_environment()
    print(f"{x.shape[1]} features\nlearner | accuracy | gain | worst pair | seconds")
    baseline = accuracies(BASE)
    for name in options.only:
        seconds, scores = measure.seconds(lambda name=name: accuracies(LEARNERS[name]))
        gains = scores - baseline
        cells = (
            measure.percent(scores),
            measure.percent(gains),
            f"{100 * min(gains):.1f}",
        )
        print(name, *cells, f"{seconds:.0f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
