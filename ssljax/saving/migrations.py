"""From the entries of an older format to those of the current one.

To change what a class stores, raise `archive.VERSION` unless that has been done since
the last release, and add a step to its list in `STEPS`. Then keep a file of the new
format with tests/saving/keep.py, and say what changed in docs/saving.md.

A step is given every entry of a file, the inner ones first, and returns it or another.
It sees plain values, NumPy arrays and entries, and must use no class or function that
may change: a released step stays as it is. It needs no checks, since a file that makes
it raise is refused, and its result is checked. But a size that a file merely claims
must not decide how much memory it takes.
"""

import dataclasses
import functools
from collections.abc import Callable

from ssljax._base import archive
from ssljax._base.archive import Entry

Step = Callable[[Entry], Entry]


def _add_inputs(entry: Entry) -> Entry:
    if entry.schema is None:
        return entry
    added = ["input_encoder", "input_form"]
    if entry.kind == "gaussian_naive_bayes":
        added.append("column_floor")
    if entry.kind == "auto":
        added += ["offsets", "columns", "hint", "slope"]
    return dataclasses.replace(entry, fields=entry.fields | dict.fromkeys(added))


STEPS: dict[int, list[Step]] = {
    2: [_add_inputs],
}
"""For each format, the steps that lead to it from the one before, in order."""


def upgrade(value: object, version: int) -> object:
    """The value of a file of format `version`, as the current format would hold it."""
    for target in range(version + 1, archive.VERSION + 1):
        for step in STEPS[target]:
            with archive.refusing(f"it is no sound file of format {version}"):
                value = archive.rewrite(value, functools.partial(_apply, step))
    return value


def _apply(step: Step, value: object) -> object:
    return step(value) if isinstance(value, Entry) else value
