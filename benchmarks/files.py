"""Ordinary files through the command, with no flag but the column of labels."""

import contextlib
import csv
import io
import json
import lzma
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks import datasets, report
from benchmarks.labels import at_random


def rows_of(folder, name):
    """Each cell as the set's own file has it."""
    if name in datasets.TEXTS:
        rows = datasets.records(folder, f"text/{name}")
        return [{"text": row["text"], "label": row["label"]} for row in rows]
    with lzma.open(folder / "tables" / f"{name}.csv.xz", "rt", newline="") as lines:
        return list(csv.DictReader(lines))


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
        else:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)


def command(*arguments):
    """In this process, so that draws share their programs. Returns any refusal."""
    said = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["ssljax", *map(str, arguments)]),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(said),
    ):
        try:
            runpy.run_module("ssljax", run_name="__main__")
        except SystemExit as end:
            return said.getvalue().strip() if end.code else None
    return None


def accuracy(rows, suffix, num_labels, seed):
    """On the rows whose labels are hidden. A refusal ends the benchmark."""
    is_given = at_random(rows, num_labels, seed)
    shown = [r if y else r | {"label": ""} for r, y in zip(rows, is_given, strict=True)]
    with tempfile.TemporaryDirectory() as scratch:
        path, out = Path(scratch, f"in{suffix}"), Path(scratch, "out.jsonl")
        write(path, shown)
        if refusal := command("label", path, "--label", "label", "--out", out):
            sys.exit(refusal)
        with out.open(encoding="utf-8") as lines:
            predicted = [str(json.loads(line)["predicted"]) for line in lines]
    truth = [row["label"].strip() for row in rows]
    return (np.array(predicted) == truth)[~is_given].mean()


def files(
    folder, *, draws=3, rows=2000, labels=200, sets=datasets.TEXTS + datasets.TABLES
):
    """The accuracy of `ssljax label` on samples of the texts and tables."""
    report.header("Set", "Accuracy")
    results = []
    for name in sets:
        sample = datasets.shuffled(rows_of(folder, name))[:rows]
        suffix = ".jsonl" if name in datasets.TEXTS else ".csv"
        results.append([accuracy(sample, suffix, labels, s) for s in range(draws)])
        report.row(name, report.percent(results[-1]))
    report.row("Mean", report.percent(np.mean(results, 0)))
