"""Does unlabeled text help? Compare Auto and EM with the labels alone.

Without arguments, this classifies SciPy's docstrings by sub-package. With --data it
reads your documents, and also writes a prediction for each unlabeled one.
"""

import argparse
import ast
import collections
import dataclasses
import json
import lzma
import sys
import unicodedata
from pathlib import Path

import numpy as np
import scipy
from sklearn.feature_extraction.text import CountVectorizer

import ssljax

PACKAGES = ["integrate", "interpolate", "linalg", "ndimage", "optimize"]


def definitions(node):
    """The functions and classes of a module, and those that they hold."""
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield child
            yield from definitions(child)


def scipy_docstrings():
    """SciPy's docstrings of 40 words or more, without their examples."""
    records = {}
    for package in PACKAGES:
        for path in sorted((Path(scipy.__file__).parent / package).rglob("*.py")):
            if "tests" in path.parts[-3:]:
                continue
            for node in definitions(ast.parse(path.read_bytes())):
                text = (ast.get_docstring(node) or "").partition("Examples")[0]
                if len(text.split()) >= 40:
                    records[text] = {"text": text, "label": package}
    return list(records.values())


def read_records(path):
    """Read JSON Lines with a "text" and, on labeled rows, a "label"."""
    opener = lzma.open if path.suffix.lower() == ".xz" else open
    with opener(path, "rt", encoding="utf-8-sig") as lines:
        return [
            parse_record(line, number)
            for number, line in enumerate(lines, 1)
            if line.strip()
        ]


def parse_record(line, number):
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"line {number} is not JSON ({error.msg}). Put one object on each line."
        ) from None
    if not isinstance(record, dict) or not isinstance(record.get("text"), str):
        raise ValueError(f'line {number} must be an object with a "text" string.')
    if not isinstance(record.get("label"), str | int | float | None):
        raise ValueError(f'line {number}: "label" must be a string, a number or null.')
    for key in record:
        if key != "label" and key.strip().lower() == "label":
            raise ValueError(f'line {number} has the key "{key}". Rename it "label".')
    return record


def folded(text):
    """Text without the differences of case and encoding that readers overlook."""
    return unicodedata.normalize("NFKC", text).casefold()


def labels_of(records, marker):
    """Each record's label, or None where it is missing, blank or the marker."""
    labels, spellings = [], {}
    for record in records:
        label = record.get("label")
        if isinstance(label, str):
            label = unicodedata.normalize("NFC", " ".join(label.split()))
        if isinstance(label, float) and label.is_integer():
            label = int(label)  # pandas writes 1 as 1.0 beside missing values.
        if str(label) in ("", marker) or label != label:
            label = None
        if label is not None:
            first = spellings.setdefault(folded(str(label)).rstrip("."), label)
            if first != label:
                raise ValueError(
                    f"the labels {first!r} and {label!r} look like one class. Write "
                    "them alike, or give them clearly different names."
                )
        labels.append(label)
    if marker is None and "-1" in spellings and set(spellings) != {"-1", "1"}:
        raise ValueError("-1 may mean 'no label'. Pass --unlabeled=-1, or rename it.")
    return labels


def compare(learners, data, labels):
    """Compare at the label budgets that the data allows; None if it allows none."""
    sizes = collections.Counter(label for label in labels if label is not None).values()
    if max(sizes) < 2:
        return None
    # Half of the labels stay hidden, to measure accuracy on.
    if min(sizes) >= 30:
        budgets = {"labels_per_class": [1, 5]}
    else:
        budgets = {"num_labels": [len(sizes), max(len(sizes), sum(sizes) // 2)]}
    comparison = ssljax.compare(
        learners, data, draws=5, progress=sys.stderr.isatty(), **budgets
    )
    rows = sorted(comparison.rows, key=lambda row: (row["labels"], not row["baseline"]))
    return dataclasses.replace(comparison, rows=rows)


def write_predictions(path, model, x, records, rows):
    predictions = model.predict(x[rows]).tolist()
    confidences = np.max(model.predict_proba(x[rows]), axis=1).tolist()
    lines = [
        json.dumps({**records[row], "prediction": label, "probability": round(p, 4)})
        for row, label, p in zip(rows, predictions, confidences, strict=True)
    ]
    partial = path.with_suffix(".partial")
    partial.write_text("\n".join(lines) + "\n", encoding="utf-8")
    partial.replace(path)


def run(arguments):
    plot_path = arguments.output / "learning_curve.png"
    predictions_path = arguments.output / "predictions.jsonl"
    if arguments.data and arguments.data.resolve() == predictions_path.resolve():
        raise ValueError("the predictions would overwrite it. Pass another --output.")
    records = read_records(arguments.data) if arguments.data else scipy_docstrings()
    if not records:
        raise ValueError("it holds no documents.")
    labels = labels_of(records, arguments.unlabeled)
    if len(set(labels) - {None}) < 2:
        raise ValueError(
            'give a "label" to at least one document in each of 2 classes.'
        )

    words = CountVectorizer(stop_words="english", token_pattern=r"[^\W\d_]{2,}")
    x = words.fit_transform(folded(record["text"]) for record in records)
    shared = np.asarray((x > 0).sum(0)).ravel() >= 2
    x = x[:, shared] if shared.any() else x  # A word seen once links no documents.
    data = ssljax.Data.from_labels(x, labels)
    unlabeled = np.flatnonzero(~np.asarray(data.labeled))
    print(
        f"{len(records)} documents ({len(unlabeled)} unlabeled), {x.shape[1]} words, "
        f"{len(data.classes)} classes\n"
    )

    base = ssljax.NaiveBayes(alpha=0.1, document_length=x.sum() / x.shape[0])
    learners = {"Auto": ssljax.Auto(progress=False), "EM": ssljax.EM(base)}
    arguments.output.mkdir(parents=True, exist_ok=True)
    comparison = compare(learners, data, labels)
    if comparison is None:
        print("With one label in each class, none is left to measure accuracy on.")
    else:
        print(comparison)
        comparison.plot().savefig(plot_path, dpi=150)
        print(f"\nSaved the learning curves to {plot_path}")

    if len(unlabeled):
        fit = ssljax.Auto().fit(data)
        write_predictions(predictions_path, fit.model, x, records, unlabeled)
        print(f"\n{fit}\n\nSaved {len(unlabeled)} predictions to {predictions_path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        help='UTF-8 JSON Lines, plain or .xz, with "text" and an optional "label"',
    )
    parser.add_argument("--unlabeled", help="a label that means 'no label', such as -1")
    parser.add_argument(
        "--output", type=Path, default=Path(), help="the folder to write to"
    )
    arguments = parser.parse_args()
    try:
        run(arguments)
    except UnicodeDecodeError as error:
        sys.exit(f"{arguments.data} is not UTF-8 text ({error}). Save it as UTF-8.")
    except (ValueError, TypeError, OSError, EOFError, lzma.LZMAError) as error:
        sys.exit(f"{arguments.data or 'quickstart'}: {error}")


if __name__ == "__main__":
    main()
