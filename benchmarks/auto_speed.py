"""`Auto` on all of 20 Newsgroups: accuracy on the test set, and time."""

import datasets
import measure
import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

import ssljax


def main():
    parser = datasets.parser(__doc__)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--labels-per-class", type=int, nargs="+", default=[15, 1])
    options = parser.parse_args()
    x, y, x_test, y_test = datasets.newsgroups_counts(options.data)
    tf_idf = TfidfTransformer(sublinear_tf=True).fit(x)
    scaled, scaled_test = tf_idf.transform(x), tf_idf.transform(x_test)
    measure.print_environment()
    for size in options.labels_per_class:
        scores, baseline = [], []
        for draw in range(options.draws):
            labeled = datasets.draw_labels(y, size, draw)

            def fit(labeled=labeled):
                return ssljax.Auto().fit(ssljax.Data.from_labels(x, y, labeled=labeled))

            seconds, result = measure.seconds(fit)
            scores.append(np.mean(result.model.predict(x_test) == y_test))
            peer = LogisticRegression(C=100).fit(scaled[labeled], y[labeled])
            baseline.append(peer.score(scaled_test, y_test))
            print(
                f"{labeled.sum()} labels: {scores[-1]:.1%} in {seconds:.1f} s",
                flush=True,
            )
        print(f"{labeled.sum()} labels: {measure.percent(scores)}")
        print(f"  logistic regression on tf-idf: {measure.percent(baseline)}")


if __name__ == "__main__":
    main()
