"""The time and memory of `ssljax label` and `ssljax predict`, each in a new process."""

import csv
import os
import subprocess
import sys
import tempfile
import time

import datasets
import numpy as np


def write_rows(path, titles, count, labeled=200):
    """Texts that each borrow a word from another. The first keep their label."""
    random = np.random.default_rng(0)
    with open(path, "w", encoding="utf-8", newline="") as file:  # noqa: PTH123
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"])
        for number, (own, other) in enumerate(
            random.integers(len(titles), size=(count, 2))
        ):
            text = f"{titles[own]['text']} {titles[other]['text'].split()[-1]}"
            writer.writerow(
                [number, text, titles[own]["label"] if number < labeled else ""]
            )


def run(title, folder, *arguments):
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "ssljax", *arguments],
        cwd=folder,
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds = time.perf_counter() - start
    print(f"| {title} | {seconds:.0f} | {usage.ru_maxrss / 1e6:.2f} |", flush=True)


def main():
    data = datasets.parser(__doc__).parse_args().data
    titles = datasets.read_jsonl(datasets.raw_files(data)["stackoverflow"])
    print("| Command | Seconds | Peak GB |")
    with tempfile.TemporaryDirectory() as folder:
        for count in 10_000, 100_000, 1_000_000:
            write_rows(f"{folder}/{count}.csv", titles, count)
        label = "label", "--label", "label", "--out", "out.csv"
        run("label, 10,000 rows", folder, *label, "10000.csv")
        run("the same again", folder, *label, "10000.csv", "--model", "model")
        run("label, 100,000 rows", folder, *label, "100000.csv")
        intents = datasets.read_jsonl(datasets.raw_files(data)["clinc150"])
        write_rows(f"{folder}/intents.csv", intents, len(intents), labeled=1500)
        run("label, CLINC150", folder, *label, "intents.csv")
        for count in 100_000, 1_000_000:
            arguments = "predict", "model", f"{count}.csv", "--out", "out.csv"
            run(f"predict, {count:,} rows", folder, *arguments)


if __name__ == "__main__":
    main()
