"""Write the tutorial's file of digits, or play the person who labels its rows.

The answers are the labels that come with scikit-learn's digits (Alpaydin and Kaynak,
1998), of which most eights are left out, so that they are rare. Without arguments, this
writes digits.csv, with no labels.
"""

import argparse
import csv
from pathlib import Path

from sklearn.datasets import load_digits

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
DIGITS = load_digits()
PIXELS = [f"pixel_{number}" for number in range(64)]


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def truth(row):
    return NAMES[DIGITS.target[int(row["id"])]]


def draw(path, rows, column):
    """Up to 80 of the rows as images, each under what it has in `column`."""
    from matplotlib.figure import Figure

    rows = rows[:80]
    lines = -(-len(rows) // 10)
    figure = Figure((8, 0.85 * lines), dpi=90, layout="constrained")
    for place, row in enumerate(rows, 1):
        axes = figure.add_subplot(lines, 10, place)
        axes.imshow(DIGITS.images[int(row["id"])], cmap="gray_r")
        axes.set_title(row[column], fontsize=9)
        axes.set_axis_off()
    figure.savefig(path)


def create(path):
    rows = [
        {"id": number, "digit": "", **dict(zip(PIXELS, pixels, strict=True))}
        for number, pixels in enumerate(DIGITS.data.astype(int))
        if DIGITS.target[number] != 8 or number % 3 == 0
    ]
    write(path, rows)
    print(f"Wrote {path}: {len(rows):,} rows, and no labels.")


def answer(path, plot):
    """Label the suggested rows of a file, or all of them if it suggests none."""
    rows = read(path)
    marks = [name for name in rows[0] if name.startswith("suggested")]
    asked = [row for row in rows if marks and row[marks[-1]]] or rows
    for row in asked:
        row["digit"] = truth(row)
    write(path, rows)
    print(f"Labeled {len(asked)} rows of {path}.")
    if plot:
        draw(plot, sorted(asked, key=lambda row: NAMES.index(row["digit"])), "digit")


def grade(path, plot):
    """Compare an audited file's predictions with all the answers."""
    rows = [row for row in read(path) if not row["digit"]]
    accepted = [row for row in rows if row["accepted"].lower() == "true"]
    for name, part in ("unlabeled", rows), ("accepted", accepted):
        right = sum(row["predicted"] == truth(row) for row in part)
        print(
            f"{right / max(len(part), 1):.1%} of {len(part):,} {name} rows are right."
        )
    eights = [row for row in rows if truth(row) == "eight"]
    found = sum(row["flagged"] == "eight" for row in eights)
    print(f"{found} of the {len(eights)} eights among them are flagged.")
    if plot:
        rows.sort(key=lambda row: float(row["confidence"]))
        draw(plot, rows[:20], "predicted")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answer", type=Path, metavar="FILE", help=answer.__doc__)
    parser.add_argument("--grade", type=Path, metavar="FILE", help=grade.__doc__)
    parser.add_argument("--plot", metavar="PNG", help="draw some of those rows")
    options = parser.parse_args()
    if options.answer:
        answer(options.answer, options.plot)
    elif options.grade:
        grade(options.grade, options.plot)
    else:
        create(Path("digits.csv"))
