"""The tests and the table of speed on whatever device JAX finds, with no download."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

import ssljax
from benchmarks import datasets, labels, peers, report, speed, stand_ins, timing
from benchmarks.peers import em as em_loops

ROOT = Path(__file__).parents[1]
SHORT_TESTS = "tests/test_accelerators.py", "tests/linalg/test_neighbors.py"
SHORT_PARTS = "em", "linear", "tagging"


def many_fits(folder, count):
    x, y, x_test, y_test = datasets.newsgroups_counts(folder)
    data = ssljax.Data.from_labels(x, y, labeled=labels.per_class(y, 15, 0))
    x_test, alphas = ssljax.as_matrix(x_test), np.geomspace(0.01, 1, count)
    base = ssljax.NaiveBayes(document_length=em_loops.LENGTH)
    learner = ssljax.EM(base, max_steps=em_loops.ROUNDS, tol=0, textbook=True)
    learners = ssljax.grid(learner, {"base.alpha": alphas})

    def accuracy(fit):
        return (fit.model.predict_index(x_test) == y_test).mean()

    (ours,) = timing.race(
        lambda: ssljax.sweep(learners, data, keep=accuracy), repeats=1
    )
    speed.print_times(
        f"{count:,} fits of `EM` to {len(y):,} rows, and their scores",
        ours,
        result=f"Accuracy {ours.result.min():.1%} to {ours.result.max():.1%}",
    )


def absent_peers(part, *arguments):
    """Run a part of the table, and return the packages that it did without."""
    part(*arguments)
    return peers.ABSENT


def tests_pass(paths):
    needed = "pytest", "hypothesis"
    if absent := [name for name in needed if not importlib.util.find_spec(name)]:
        print(f"Skipped all tests for want of {' and '.join(absent)}.")
        return True
    # In one process, since an accelerator may serve no more.
    options = "addopts=--doctest-modules --import-mode=importlib -m 'not slow'"
    command = "pytest", "-q", "--optimized", "-p", "benchmarks.skipping", "-o", options
    run = subprocess.run([sys.executable, "-m", *command, *paths], cwd=ROOT)
    return run.returncode == 0


def table_is_whole(short):
    names = SHORT_PARTS if short else [n for n in speed.PARTS if n != "huge-graph"]
    parts = [(many_fits, 16 if short else 1000), *((speed.PARTS[n],) for n in names)]
    absent, is_whole = set(), True
    with tempfile.TemporaryDirectory() as folder:
        stand_ins.write(Path(folder), 0.05 if short else 1)
        report.header(*speed.COLUMNS)
        for part, *rest in parts:
            try:
                absent |= timing.in_fresh_process(
                    absent_peers, part, Path(folder), *rest
                )
            except Exception:  # Such as too little memory. The other parts may run.
                traceback.print_exc()
                is_whole = False
    print("\nThe data is made up, so compare accuracies only within a row.")
    if absent:
        print(f"Skipped the peers for want of {', '.join(sorted(absent))}.")
    return is_whole


def device(*, parts=("tests", "speed"), short=False):
    """The tests, and the table of speed on made-up data, on the device that JAX finds.

    It downloads nothing, and lists what it skipped for want of a package or a model.
    --short takes a few tests, a few parts of the table, and a twentieth of the rows.
    """
    os.environ["HF_HUB_OFFLINE"] = "1"
    # Some tests start Python anew, and the first process would hold a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    passed = "tests" not in parts or tests_pass(SHORT_TESTS if short else ())
    is_whole = "speed" not in parts or table_is_whole(short)
    if not (passed and is_whole):
        timing.print_environment()
        sys.exit("Something failed; see above.")
