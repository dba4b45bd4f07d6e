"""Time and memory as the rows grow. Each case has a process of its own."""

import functools

import jax
import numpy as np

import ssljax
from benchmarks import labels, report, synthetic, timing
from ssljax import embeddings

BAYES = ssljax.NaiveBayes(0.1)
FAMILIES = {
    "EM": (ssljax.EM(BAYES, max_steps=10, tol=0, textbook=True), 10_000),
    "SelfTraining": (
        ssljax.SelfTraining(BAYES, class_proportions="labeled", textbook=True),
        10_000,
    ),
    "LogisticRegression": (ssljax.LogisticRegression(max_steps=20, tol=0), 10_000),
    "S3VM": (ssljax.S3VM(max_steps=5, tol=0, textbook=True), 10_000),
    "LabelSpreading": (ssljax.LabelSpreading(metric="cosine", textbook=True), 1_500),
    "ImportanceWeighted": (ssljax.ImportanceWeighted(BAYES), 10_000),
    "SCL": (ssljax.SCL(BAYES, num_pivots=32, dim=16), 5_000),
    "Auto": (ssljax.Auto(), 2_000),
    "SGNS": (embeddings.SGNS(epochs=1), 4_000),
}
COLUMNS = "Learner", "Rows", "First call", "Warm", "Peak GB", "On the device"


def print_fit(name, rows, *shape):
    learner, _ = FAMILIES[name]
    if name == "SGNS":
        sentences = synthetic.tokens(rows)[0].astype(str).tolist()
        data = embeddings.Corpus.from_sentences(sentences, min_count=1)
    else:
        data = synthetic.documents(rows, *shape)[-1]
    (fit,) = timing.race(lambda: learner.fit(data), repeats=1)
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    report.row(
        name,
        f"{rows:,}",
        *map(report.digits, (fit.first, fit.warm)),
        report.gigabytes(timing.peak_bytes()),
        report.gigabytes(device) if device else "",
    )


def million(*, rows=10**6):
    """Ten rounds of EM on synthetic documents of 100,000 words and 20 classes."""
    report.header(*COLUMNS)
    print_fit("EM", rows, 20, 100_000, 130)


def growth(*, learners=tuple(FAMILIES)):
    """Each family of learners on synthetic text, and on ten times as much."""
    report.header(*COLUMNS)
    for name in learners:
        _, rows = FAMILIES[name]
        for factor in 1, 10:
            timing.in_fresh_process(print_fit, name, factor * rows)


def print_graph_fits(nodes, edges):
    graph, y = synthetic.planted_graph(nodes, edges)
    x, labeled = np.zeros((nodes, 1)), np.arange(nodes) < nodes // 100
    data = ssljax.Data.from_labels(x, y, labeled=labeled, graph=graph)
    for kind in ssljax.LabelSpreading, ssljax.LabelPropagation:
        learner = kind(textbook=True)
        (times,) = timing.race(functools.partial(jax.jit(learner.fit), data), repeats=1)
        report.row(
            learner,
            f"{edges:,}",
            *map(report.digits, (times.first, times.warm)),
            times.result.num_steps,
            report.percent(np.mean(labels.given_by(times.result) == y)),
            report.gigabytes(timing.peak_bytes()),
        )


def graph_scale(*, nodes=10**6, edges=(5_000_000, 10_000_000, 20_000_000)):
    """The graph learners on a given graph of a million nodes, 1% of them labeled."""
    report.header(
        "Learner", "Edges", "First call", "Warm", "Steps", "Accuracy", "Peak GB"
    )
    for count in edges:
        timing.in_fresh_process(print_graph_fits, nodes, count)


def print_auto(kind, classes, rows):
    x, y, data = synthetic.documents(rows, classes, labels_per_class=5)
    if kind == "table":
        random = np.random.default_rng(0)
        x = random.normal(size=(classes, 64))[y] + 1.3 * random.normal(size=(rows, 64))
        data = data.replace(x=x)
    seconds, fit = timing.seconds(ssljax.Auto().fit, data)
    is_right = (labels.given_by(fit) == y)[5 * classes :]
    peak = report.gigabytes(timing.peak_bytes())
    report.row(
        kind, classes, report.digits(seconds), report.percent(is_right.mean()), peak
    )


def many_classes(*, kinds=("text", "table"), classes=(20, 100, 1000), rows=10_000):
    """A first fit of `Auto` on synthetic rows, with five labels a class."""
    report.header("Rows", "Classes", "Seconds", "Accuracy", "Peak GB")
    for kind in kinds:
        for count in classes:
            timing.in_fresh_process(print_auto, kind, count, rows)
