"""Time and memory as the rows grow. Each case has a process of its own."""

import csv
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import ssljax
from benchmarks import datasets, labels, report, synthetic, timing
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


def write_rows(path, records, count, labeled=200):
    """Texts that each borrow a word from another. The first keep their label."""
    pairs = np.random.default_rng(0).integers(len(records), size=(count, 2))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"])
        for number, (own, other) in enumerate(pairs):
            text = f"{records[own]['text']} {records[other]['text'].split()[-1]}"
            label = records[own]["label"] if number < labeled else ""
            writer.writerow([number, text, label])


def print_command(title, scratch, *arguments):
    """Run `ssljax` in the folder `scratch`, which also holds its compiled programs."""
    cache = {"JAX_COMPILATION_CACHE_DIR": str(scratch / "cache")}
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "ssljax", *arguments, "--out", "out.csv"],
        cwd=scratch,
        env=os.environ | cache | {"PYTHONPATH": str(timing.SOURCE)},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"ssljax {' '.join(arguments)} failed.")
    times = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    peak = report.gigabytes(timing.peak_bytes(usage))
    report.row(title, *map(report.digits, times), peak)


def command(
    folder, *, parts=("label-large", "label-clinc", "predict", "predict-large")
):
    """`ssljax label` and `ssljax predict`, on Stack Overflow titles with 200 labels.

    Labeling 10,000 rows comes first in any case, since `predict` needs its model.
    """
    titles = datasets.records(folder, "text/stackoverflow")
    intents = datasets.records(folder, "text/clinc150")
    label, predict = ("label", "--label", "label"), ("predict", "model")
    cases = {
        "label-large": (label, titles, 100_000),
        "label-clinc": (label, intents, len(intents), 1500),
        "predict": (predict, titles, 100_000),
        "predict-large": (predict, titles, 1_000_000),
    }
    report.header("Command", "Seconds", "CPU seconds", "Peak GB")
    with tempfile.TemporaryDirectory() as name:
        scratch, rows = Path(name), "rows.csv"
        write_rows(scratch / rows, titles, 10_000)
        print_command("label, 10,000 rows", scratch, *label, rows)
        print_command("The same, cached", scratch, *label, rows, "--model", "model")
        for part in parts:
            arguments, *contents = cases[part]
            write_rows(scratch / rows, *contents)
            print_command(f"{part}, {contents[1]:,} rows", scratch, *arguments, rows)
