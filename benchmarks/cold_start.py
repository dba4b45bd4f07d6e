"""First calls and changing shapes, on synthetic text."""

import functools
import importlib
import inspect
import shutil
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import ssljax
from benchmarks import report, synthetic, timing

SINGLES = (
    *("KNN", "MIRA", "S3VM", "AdaptedSCL", "BernoulliNaiveBayes", "DecisionList"),
    *("GaussianNaiveBayes", "LabelPropagation", "LabelSpreading", "LinearSVM"),
    *("LogisticRegression", "ModifiedYarowsky", "NaiveBayes", "PassiveAggressive"),
    *("Forest", "LinearDiscriminant", "Perceptron", "Yarowsky"),
)
WRAPPERS = (
    *("EM", "SCL", "CoEM", "CoTraining", "ImportanceWeighted", "LabelShift"),
    *("RandomSubspaces", "SelfTraining", "SubspaceSelection", "TriTraining"),
)

text = functools.partial(synthetic.documents, words=2000, labels_per_class=10)


def random_batches(x, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        yield x[random.choice(x.shape[0], random.integers(1, 201))]


def auto():
    x, _, data = text(300)
    ssljax.Auto().fit(data).model.predict(x[:50])
    report.row("Import, fit `Auto`, predict: CPU seconds", f"{time.process_time():.1f}")


def first_fits():
    (_, _, data), times = text(500), []
    learners = [getattr(ssljax, name)(ssljax.NaiveBayes()) for name in WRAPPERS]
    for learner in *learners, *(getattr(ssljax, name)() for name in SINGLES):
        jax.clear_caches()
        start = time.process_time()
        jax.block_until_ready(learner.fit(data))
        times.append(time.process_time() - start)
        name = type(learner).__name__
        report.row(f"The first fit of `{name}`: CPU seconds", f"{times[-1]:.2f}")
    report.row("The first fit, on average: CPU seconds", report.spread(times))


def batches():
    x, _, data = text(2000)
    model, compiled = ssljax.NaiveBayes().fit(data).model, timing.compilations()
    for batch in random_batches(x, 120):
        model.predict(batch)
    report.row("Programs compiled for 120 batches of 1 to 200 rows", len(compiled))


def many_batches():
    x, _, data = text(300)
    model = ssljax.Auto().fit(data).model
    for number, batch in enumerate(random_batches(x, 5000), 1):
        model.predict(batch)
        if number in (500, 5000):
            report.row(
                f"Peak MB after {number:,} batches", timing.peak_bytes() // 2**20
            )


def refits():
    (x, y, _), compiled, compiling = text(8070), timing.compilations(), 0
    for rows in range(8000, 8080, 10):
        before = len(compiled)
        given = [*y[:50], *[None] * (rows - 50)]
        ssljax.EM(ssljax.NaiveBayes()).fit(ssljax.Data.from_labels(x[:rows], given))
        compiling += len(compiled) > before
    report.row("Fits that compile, of 8 on 8,000 to 8,070 rows", compiling)


def often():
    learner, (_, _, data) = ssljax.LogisticRegression(), text(500)
    times = [timing.seconds(learner.fit, data)[0] for _ in range(200)]
    (jitted,) = timing.race(
        functools.partial(jax.jit(learner.fit), data), repeats=50, pause=0
    )
    for first, last in (2, 100), (102, 200):
        ratio = np.median(times[first - 1 : last]) / jitted.warm
        report.row(
            f"Small fits {first} to {last}, over the time under `jax.jit`",
            report.digits(ratio),
        )


def one_row():
    from sklearn.linear_model import LogisticRegression
    from sklearn.naive_bayes import MultinomialNB

    x, y, data = text(500)
    for learner, peer in (
        (ssljax.NaiveBayes(), MultinomialNB()),
        (ssljax.LogisticRegression(), LogisticRegression()),
    ):
        models = learner.fit(data).model, peer.fit(x, y)
        for kind, row in ("sparse", x[:1]), ("dense", x[:1].toarray()):
            calls = (functools.partial(model.predict, row) for model in models)
            ours, theirs = timing.race(*calls, repeats=500, pause=0)
            report.row(
                f"One {kind} row through `{learner}`, over scikit-learn's time",
                report.digits(ours.warm / theirs.warm),
            )


def warm():
    x, y, data = text(23_500, classes=20, words=30_000)
    rows = np.random.default_rng(0).normal(size=(len(y), 200)) + y[:, None] / 50
    dense = data.replace(x=rows)
    em = ssljax.EM(ssljax.NaiveBayes(), max_steps=10, tol=0, textbook=True)
    logistic, model = ssljax.LogisticRegression(max_steps=20, tol=0), em.fit(data).model
    calls = {
        "`EM`": lambda: em.fit(data),
        "sparse `LogisticRegression`": lambda: logistic.fit(data),
        "dense `LogisticRegression`": lambda: logistic.fit(dense),
        "`predict`": lambda: model.predict(x),
    }
    for name, times in zip(
        calls, timing.race(*calls.values(), repeats=15), strict=True
    ):
        report.row(f"Warm {name} on 23,500 rows: seconds", report.digits(times.warm))


PARTS = {
    "auto": auto,
    "first-fits": first_fits,
    "batches": batches,
    "many-batches": many_batches,
    "refits": refits,
    "often": often,
    "one-row": one_row,
    "warm": warm,
}


def cold_start(*, parts=tuple(PARTS)):
    """First calls, and batches of changing shape, each part in a fresh process."""
    report.header("Measure", "Value")
    for part in parts:
        timing.in_fresh_process(PARTS[part])


def pasted_into(folder, kind):
    """The class `kind`, from a copy of its source file that a user has in `folder`."""
    module = f"my_{kind.__name__.lower()}"
    shutil.copy(inspect.getfile(kind), Path(folder, f"{module}.py"))
    importlib.invalidate_caches()
    return getattr(importlib.import_module(module), kind.__name__)


def costs_of(name, is_pasted, rows):
    """What the first fit, warm fits and a fit of fewer rows cost in a new process."""
    em, bayes = ssljax.EM, ssljax.NaiveBayes
    if is_pasted:
        with tempfile.TemporaryDirectory() as folder:
            sys.path.append(folder)
            em, bayes = pasted_into(folder, em), pasted_into(folder, bayes)
    learner = em(bayes(), max_steps=10, tol=0) if name == "EM" else bayes()
    x, y, data = text(rows)
    fewer = ssljax.Data.from_labels(x[:-3], y[:-3], labeled=np.arange(rows - 3) < 50)
    compiled = timing.compilations()
    (times,) = timing.race(lambda: learner.fit(data), repeats=50, pause=0)
    programs = len(compiled)
    learner.fit(fewer)
    targets = np.asarray(times.result.targets)
    return times.first, times.warm, programs, len(compiled) - programs, targets


def pasted(*, draws=3, learners=("NaiveBayes", "EM"), rows=(500, 50_000)):
    """One of our learners beside a copy of its source in a user's module.

    Each draw is a fresh process for either side.
    """
    times = "First call (s)", "Warm (ms)"
    programs = "Programs", "More for 3 rows fewer"
    report.header("Learner", "Rows", "Whose", *times, *programs, "Equal results")
    for name in learners:
        for count in rows:
            runs = {"ours": [], "pasted": []}
            for _ in range(draws):
                for whose, found in runs.items():
                    case = name, whose == "pasted", count
                    found.append(timing.in_fresh_process(costs_of, *case))
            for whose, found in runs.items():
                first, warm, compiled, more, targets = map(
                    np.array, zip(*found, strict=True)
                )
                cells = report.spread(first, 2), report.spread(1000 * warm, 2)
                is_equal = (targets == runs["ours"][0][-1]).all()
                report.row(
                    name,
                    f"{count:,}",
                    whose,
                    *cells,
                    max(compiled),
                    max(more),
                    is_equal,
                )
