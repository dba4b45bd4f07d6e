"""One `Auto()` on every task, against supervised baselines and single learners.

Results are kept in a JSON Lines file, so that a run can be split up or resumed.
"""

import collections
import json
import warnings
from pathlib import Path

import auto_tasks
import datasets
import numpy as np
import scipy.sparse
from sklearn import semi_supervised
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.preprocessing import StandardScaler

import ssljax

DRAWS = range(5)


def calibration_error(proba, y):
    """The mean gap between confidence and accuracy, in ten bins of confidence."""
    confidence = proba.max(1).astype(float)
    bins = np.clip(confidence * 10, 0, 9).astype(int)
    return abs(np.bincount(bins, confidence - (proba.argmax(1) == y))).sum() / len(y)


def features(task):
    """The raw features as one matrix, and as scaled for a linear learner."""
    x = scipy.sparse.hstack(task.x).tocsr() if isinstance(task.x, tuple) else task.x
    if task.kind == "dense":
        return x, StandardScaler().fit_transform(x)
    tfidf = TfidfTransformer(sublinear_tf=True).fit_transform
    return x, tfidf(x) if task.kind == "counts" else x


def by_sklearn(estimator, x, y, *, semi=False):
    def predict(mask):
        fit = (x, np.where(mask, y, -1)) if semi else (x[mask], y[mask])
        estimator.fit(*fit)
        if hasattr(estimator, "n_neighbors"):
            return estimator.label_distributions_
        return estimator.predict_proba(x)

    return predict


def by_ssljax(learner, x, task):
    data = ssljax.Data.from_labels(x, task.y, graph=task.graph)
    if task.num_source:
        source, target = x[: task.num_source], x[task.num_source :]
        labels = task.y[: task.num_source]
        data = ssljax.Data.from_domains(source=source, labels=labels, target=target)
    return lambda mask: np.asarray(learner.fit(data.with_labeled(mask)).targets)


def baselines(task):
    x, scaled = features(task)
    if task.kind != "dense":
        fits = [(MultinomialNB(alpha=0.1), x), (LogisticRegression(C=100), scaled)]
    else:
        unit = (x - x.mean(0)) / np.sqrt(x.var(0).sum())
        fits = [
            (GaussianNB(var_smoothing=0.01), scaled),
            (LogisticRegression(), scaled),
            (LogisticRegression(C=100), unit),
        ]
    return {f"baseline {i}": by_sklearn(*fit, task.y) for i, fit in enumerate(fits)}


def singles(task):
    x, scaled = features(task)
    if task.kind == "dense":
        bayes, peer = (
            ssljax.GaussianNaiveBayes(variance_floor=0.01),
            LogisticRegression(),
        )
        x = scaled
    else:
        length = x.sum() / x.shape[0] if task.kind == "counts" else None
        bayes, peer = (
            ssljax.NaiveBayes(0.1, document_length=length),
            MultinomialNB(alpha=0.1),
        )
    spreading = semi_supervised.LabelSpreading(kernel="knn", n_neighbors=10, alpha=0.9)
    self_training = semi_supervised.SelfTrainingClassifier(peer)
    return {
        "EM": by_ssljax(ssljax.EM(bayes, max_steps=30), x, task),
        "SelfTraining, proportions held": by_ssljax(
            ssljax.SelfTraining(bayes, class_proportions="labeled"), x, task
        ),
        "LabelSpreading": by_ssljax(
            ssljax.LabelSpreading(tol=1e-3),
            scaled,
            task
            if task.graph is not None
            else task._replace(graph=ssljax.neighbor_graph(scaled)),
        ),
        "scikit-learn self-training": by_sklearn(self_training, x, task.y, semi=True),
        "scikit-learn spreading": by_sklearn(spreading, scaled, task.y, semi=True),
    }


GROUPS = {
    "baselines": baselines,
    "Auto": lambda task: {"Auto": by_ssljax(ssljax.Auto(), task.x, task)},
    "singles": singles,
    "S3VM": lambda task: {"S3VM": by_ssljax(ssljax.S3VM(), features(task)[1], task)},
}


def read(path):
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def run(folder, name, group, path):
    if any((row["task"], row["group"]) == (name, group) for row in read(path)):
        return
    task, lines = auto_tasks.TASKS[name](folder), []
    for learner, predict in GROUPS[group](task).items():
        for budget in auto_tasks.budgets(task):
            masks = [auto_tasks.draw_labels(task, budget, draw) for draw in DRAWS]
            scores, errors = [], []
            for mask in masks:
                rows = auto_tasks.scored_rows(task, mask)
                proba, y = np.nan_to_num(predict(mask)[rows]), task.y[rows]
                scores.append(100 * np.mean(proba.argmax(1) == y))
                errors += [calibration_error(proba, y)] * int(mask.sum() >= 100)
            row = {"task": name, "group": group, "learner": learner, "scores": scores}
            row["calibration"] = errors
            lines.append(json.dumps({**row, "budget": "{} {}".format(*budget)}) + "\n")
    with path.open("a") as file:
        file.write("".join(lines))


def report(rows):
    cases = collections.defaultdict(dict)
    for row in rows:
        cases[row["task"], row["budget"]][row["learner"]] = np.array(row["scores"])
    gains = collections.defaultdict(list)
    for (task, budget), scores in cases.items():
        supervised = [s for name, s in scores.items() if name.startswith("baseline")]
        baseline = max(supervised, key=np.mean)
        part = "held out" if task in auto_tasks.HELD_OUT else "design"
        for name, values in scores.items():
            gains[name, part].append(np.mean(values - baseline))
        if "Auto" in scores:
            gain = scores["Auto"] - baseline
            print(
                f"{task} | {part} | {budget} | {baseline.mean():.1f} | "
                f"{gain.mean():+.1f} ± {gain.std(ddof=1):.1f}"
            )
    print("\nlearner | tasks | cases | mean gain | worst | over a point below")
    for (name, part), values in sorted(gains.items()):
        losses = sum(value < -1 for value in values)
        cells = len(values), f"{np.mean(values):+.1f}", f"{min(values):+.1f}", losses
        print(name, part, *cells, sep=" | ")
    errors = [e for row in rows if row["learner"] == "Auto" for e in row["calibration"]]
    print(f"Auto's calibration error from 100 labels on: {np.mean(errors):.3f}")


def main():
    parser = datasets.parser(__doc__)
    parser.add_argument("--results", type=Path, default=Path("auto_suite.jsonl"))
    parser.add_argument("--tasks", nargs="*", choices=auto_tasks.TASKS)
    parser.add_argument("--groups", nargs="*", choices=GROUPS, default=list(GROUPS))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    for name in options.tasks or auto_tasks.TASKS:
        for group in options.groups:
            run(options.data, name, group, options.results)
    report(read(options.results))


if __name__ == "__main__":
    main()
