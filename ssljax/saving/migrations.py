"""From the entries of an older format to those of the current one.

To change what a class stores, raise `archive.VERSION` unless that has been done since
the last release, and add a step to its list in `STEPS`. Then keep a file of the new
format with tests/saving/keep.py, and describe the new one in docs/saving.md.

A step is given every entry of a file, the inner ones first, and returns it or another.
It sees plain values, NumPy arrays and entries, and must use no class or function that
may change: a released step stays as it is. It needs no checks, since a file that makes
it raise is refused, and its result is checked. But a size that a file merely claims
must not decide how much memory it takes.
"""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import cast

import numpy as np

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


def _store_spellings(entry: Entry) -> Entry:
    """What format 2 did to every category and every text."""
    added: dict[str, object]
    if entry.kind == "category":
        spelling = "NFKC", "casefold", "spaces", "numbers"
        added = {"spelling": spelling, "aliases": (), "stand_ins": ()}
    elif entry.kind == "words":
        kana, rare, common = (0x3040, 0x30FF), (0x3400, 0x4DBF), (0x4E00, 0x9FFF)
        added = {
            "spelling": ("NFKC", "casefold"),
            "alone": (kana, rare, common, (0xF900, 0xFAFF)),
            "joined": ((0x0900, 0x0963), (0x0966, 0x0DFF)),
        }
    else:
        return entry
    return dataclasses.replace(entry, fields=entry.fields | added)


def _store_formats(entry: Entry) -> Entry:
    """Format 2 had only a `style`: a decimal mark, "ISO 8601" or a strptime pattern."""
    if entry.kind not in ("number", "date"):
        return entry
    fields = dict(entry.fields)
    style = str(fields.pop("style"))
    settled = _number_format(style) if entry.kind == "number" else _date_format(style)
    # A stray with digits may have been in the other notation.
    settled["is_mixed"] = bool(re.search(r"\d[-/.,]\d", str(fields["strays"])))
    format = Entry(f"{entry.kind}_format", settled)
    added = {"format": format, "stand_ins": ()}
    return dataclasses.replace(entry, fields=fields | added)


def _number_format(mark: str) -> dict[str, object]:
    """Signs were dropped, so that "12%" was 12."""
    return {
        "decimal_marks": mark,
        "thousands_marks": {".": ",", ",": "."}[mark],
        "unit": "",
        "hundred_percent": 100.0,
        "largest_bare": None,
    }


def _date_format(style: str) -> dict[str, object]:
    """A common pattern leaves only its order of day and month. Any other is kept."""
    time = r"( %H:%M(:%S)?| %I:%M(:%S)? %p)?"
    is_day_first = re.fullmatch(rf"%d([-/.])%m\1%[Yy]{time}", style)
    is_month_first = re.fullmatch(rf"%m([-/])%d\1%[Yy]{time}", style)
    days = "%Y[-/.]%m[-/.]%d|%d[- ]%[Bb][- ]%[Yy]|%[Bb] %d, %Y"
    is_plain = re.fullmatch(f"({days}){time}", style)
    is_common = is_day_first or is_month_first or is_plain or style == "ISO 8601"
    return {
        "day_first": "./-" if is_day_first else ".",
        "month_first": "/-" if is_month_first else "",
        "first_year": 1969,
        "offset": 0,
        "local_zones": (),
        "pattern": "" if is_common else style,
    }


def _merge_autos(entry: Entry) -> Entry:
    """Format 2 had a kind of its own for an `Auto` model with class centers."""
    if entry.kind not in ("auto", "centered_auto"):
        return entry
    fields = {"centers": (), **entry.fields}
    return dataclasses.replace(entry, kind="auto", fields=fields)


def _add_lone_rows(entry: Entry) -> Entry:
    """Format 2 did not record how many rows had a word, a value or a label."""
    added: dict[str, object]
    if entry.kind == "raw_encoder":
        readers = [r.fields for r in cast(tuple[Entry, ...], entry.fields["readers"])]
        kept = "words", "runs", "values", "strays"
        added = {"holds_cells": any(r.get(name) for r in readers for name in kept)}
    elif entry.schema is not None:
        lanes = np.asarray(entry.fields["status"]).shape
        added = {"has_lone_label": np.zeros(lanes, np.bool_)}
    else:
        return entry
    return dataclasses.replace(entry, fields=entry.fields | added)


def _add_word_weighting(entry: Entry) -> Entry:
    if entry.kind != "naive_bayes":
        return entry
    return dataclasses.replace(entry, fields=entry.fields | {"weighting": None})


def _add_recipes(entry: Entry) -> Entry:
    """Format 2 ran ONNX exports. The two that its manual named have known originals."""
    if entry.kind != "embedding":
        return entry
    fields = entry.fields | {"recipes": (), "inner_width": 0}
    publisher, _, model = str(fields["name"]).partition("/")
    known = "all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"
    if publisher == "Xenova" and model in known and fields["max_tokens"]:
        name = f"sentence-transformers/{model}"
        recipe: dict[str, object] = {"name": name, "revision": "", "prompt": ""}
        recipe |= {"pooling": "mean", "window": fields["max_tokens"], "length": 1.0}
        fields |= {"name": name, "recipes": (Entry("recipe", recipe),)}
    return dataclasses.replace(entry, fields=fields)


def _add_context(entry: Entry) -> Entry:
    """A tagger of format 2 had no encoder, and could give any sequence of tags."""
    if entry.kind != "tagger":
        return entry
    added = {"encoder": None, "keeps_to_bio": False}
    return dataclasses.replace(entry, fields=entry.fields | added)


STEPS: dict[int, list[Step]] = {
    2: [_add_inputs],
    3: [
        _store_spellings,
        _store_formats,
        _merge_autos,
        _add_lone_rows,
        _add_word_weighting,
        _add_recipes,
        _add_context,
    ],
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
