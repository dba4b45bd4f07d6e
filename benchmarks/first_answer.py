"""Whole processes: the command beside a scikit-learn script, and a first example."""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import datasets, report, timing

SCRIPT = """
import pandas
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

rows = pandas.read_csv("rows.csv")
x, given = TfidfVectorizer().fit_transform(rows.text), rows.label.notna().to_numpy()
model = LogisticRegression(max_iter=1000).fit(x[given], rows.label[given])
rows["prediction"], rows["confidence"] = model.predict(x), model.predict_proba(x).max(1)
rows.to_csv("script.csv")
"""
EXAMPLE = """
import ssljax

texts = ["rain and wind", "a late goal", "wind then snow", "goal by the striker"]
fit = ssljax.Auto().fit(ssljax.Data.from_texts(texts, ["weather", "sport", None, None]))
print(fit, fit.model.predict(["snow", "striker"]))
ssljax.save("example.npz", fit.model)
"""
LABEL = "-m", "ssljax", "label", "rows.csv", "--label", "label", "--out"
PREDICT = "-m", "ssljax", "predict", "model.npz", "rows.csv", "--out"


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


def run(scratch, *commands, **variables):
    """Run Python with each at once, in `scratch`. Gives the seconds and peak bytes."""
    own = {"XDG_CACHE_HOME": str(scratch), "PYTHONPATH": str(timing.SOURCE)}
    start = time.perf_counter()
    processes = [
        subprocess.Popen(
            [sys.executable, *command],
            cwd=scratch,
            env=os.environ | own | variables,
            stdout=subprocess.DEVNULL,
        )
        for command in commands
    ]
    _, failures, usages = zip(*(os.wait4(p.pid, 0) for p in processes), strict=True)
    if any(failures):
        sys.exit(f"One of {commands} failed.")
    return time.perf_counter() - start, max(map(timing.peak_bytes, usages))


def first_answer(folder, *, draws=3):
    """The command on 10,000 Stack Overflow titles with 200 labels, beside a script.

    Each draw starts with no program kept. The times are medians.
    """
    titles, found = datasets.records(folder, "text/stackoverflow"), {}
    twice = (*LABEL, "a.csv"), (*LABEL, "b.csv")
    cases = {
        "The script": [("-c", SCRIPT)],
        "`label`": [(*LABEL, "out.csv", "--model", "model.npz")],
        "The same, with its programs kept": [(*LABEL, "again.csv")],
        "`predict`, with no program kept": [(*PREDICT, "first.csv", "--no-cache")],
        "The same, kept": [(*PREDICT, "second.csv")],
        "Two `label`s at once, kept": twice,
        "The same, with one BLAS thread each": twice,
        "The README's four rows": [("-c", EXAMPLE)],
    }
    for _ in range(draws):
        with tempfile.TemporaryDirectory() as name:
            write_rows(Path(name, "rows.csv"), titles, 10_000)
            for title, commands in cases.items():
                threads = {"OMP_NUM_THREADS": "1"} if "BLAS" in title else {}
                found.setdefault(title, []).append(
                    run(Path(name), *commands, **threads)
                )
            size = Path(name, "model.npz").stat().st_size
    report.header("Process", "Seconds", "Over the script's", "Peak GB")
    times = {
        title: statistics.median(t for t, _ in runs) for title, runs in found.items()
    }
    for title, seconds in times.items():
        ratio, peak = seconds / times["The script"], found[title][0][1]
        report.row(title, *map(report.digits, (seconds, ratio)), report.gigabytes(peak))
    print(f"\nThe model takes {size / 1e6:.1f} MB.")


def command(
    folder, *, parts=("label-large", "label-clinc", "predict", "predict-large")
):
    """`ssljax label` and `ssljax predict` on larger files."""
    titles = datasets.records(folder, "text/stackoverflow")
    intents = datasets.records(folder, "text/clinc150")
    cases = {
        "label-large": (LABEL, titles, 100_000),
        "label-clinc": (LABEL, intents, len(intents), 1500),
        "predict": (PREDICT, titles, 100_000),
        "predict-large": (PREDICT, titles, 1_000_000),
    }
    report.header("Command", "Rows", "Seconds", "Peak GB")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_rows(scratch / "rows.csv", titles, 10_000)
        run(scratch, (*LABEL, "out.csv", "--model", "model.npz"))
        for part in parts:
            arguments, *contents = cases[part]
            write_rows(scratch / "rows.csv", *contents)
            seconds, peak = run(scratch, (*arguments, f"{part}.csv"))
            report.row(
                part, f"{contents[1]:,}", report.digits(seconds), report.gigabytes(peak)
            )
