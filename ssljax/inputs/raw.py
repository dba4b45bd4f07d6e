"""Rows from raw texts and tables. `Data`'s own methods document these."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from ssljax._base import checks, frames
from ssljax._base.values import as_list
from ssljax._linalg.matrix import as_matrix
from ssljax.core.encoders import find_columns
from ssljax.core.rows import Rows
from ssljax.features import cells
from ssljax.features.cells import Table
from ssljax.features.encoder import RawEncoder
from ssljax.inputs.building import domain_rows, labeled_rows

_TEXT = "text"


def from_texts(texts: Any, labels: Any, reading: Any, keywords: Any) -> Rows:
    """`reading` is for `RawEncoder.fit`, and `keywords` for `Data.from_labels`."""
    table = {_TEXT: cells.read_texts(texts, "texts")}
    frames.check_aligned(texts=texts, labels=labels, **keywords)
    data = labeled_rows("labels", _no_features(table, "texts"), labels, **keywords)
    return _encoded(data, table, {_TEXT: "text"}, is_table=False, **reading)


def from_table(
    frame: Any, label: Any, kinds: Mapping[Any, str] | None, reading: Any, keywords: Any
) -> Rows:
    """As `from_texts`."""
    table = cells.read_table(frame, "The table")
    x = _no_features(table, "The table")
    frames.check_aligned(frame=frame, label=label, **keywords)
    title = f"Column {label!r}" if _is_name(label) else "label"
    kinds = _without_labels(table, label, kinds)
    label = _take(table, label)
    for name in keywords.keys() & {"weight", "groups", "labeled"}:
        keywords[name] = _take(table, keywords[name])
    data = labeled_rows(title, x, label, **keywords)
    return _encoded(data, table, kinds, is_table=True, **reading)


def is_raw(rows: Any) -> bool:
    """Whether these are texts, or a table that `as_matrix` would refuse."""
    if cells.is_table(rows) and not hasattr(rows, "sparse"):
        try:
            return not checks.finite("", checks.floats("", rows)).met
        except TypeError:
            return True
    is_column = hasattr(rows, "__len__") and len(getattr(rows, "shape", [0])) == 1
    if not is_column or checks.is_traced(rows):
        return False
    return any(isinstance(row, str) for row in as_list(rows))


def from_domains(
    source: Any, labels: Any, target: Any, kinds: Any, reading: Any, keywords: Any
) -> Rows:
    """One encoder is fitted to the rows of both domains."""
    is_table = cells.is_table(source)
    frames.check_aligned(source=source, labels=labels, labeled=keywords["labeled"])
    if is_table:
        first = cells.read_table(source, "source")
        kinds = _without_labels(first, labels, kinds)
        labels = _take(first, labels)
        ignored = {name for name in first if kinds.get(name) == "ignore"}
        second = cells.read_table(
            target, "target", [n for n in first if n not in ignored]
        )
        kinds = {n: kind for n, kind in kinds.items() if n not in ignored}
    else:
        first = {_TEXT: cells.read_texts(source, "source")}
        second, kinds = {_TEXT: cells.read_texts(target, "target")}, {_TEXT: "text"}
    data = domain_rows(
        _no_features(first, "source"),
        labels,
        _no_features(second, "target"),
        **keywords,
    )
    table = {name: first[name] + column for name, column in second.items()}
    return _encoded(data, table, kinds, is_table=is_table, **reading)


def _is_name(value: Any) -> bool:
    return isinstance(value, str | int)


def _without_labels(table: Table, labels: Any, kinds: Any) -> dict[str, str]:
    """The kinds. The column that a series of labels came from would give them away."""
    kinds = {str(name): kind for name, kind in (kinds or {}).items()}
    name = getattr(labels, "name", None)
    return (
        {name: "ignore"} | kinds if isinstance(name, str) and name in table else kinds
    )


def _take(table: Table, value: Any) -> Any:
    """If `value` names a column, its cells, which leave the table."""
    if not _is_name(value):
        return value
    find_columns([str(value)], list(table), "The table")
    return table.pop(str(value)).raw


def _no_features(table: Table, name: str) -> Any:
    """The labels are checked on these, before the slow work of encoding."""
    if not (count := max(map(len, table.values()), default=0)):
        raise ValueError(f"{name} has no rows.")
    return as_matrix(np.zeros((count, 1), np.float32))


def _by_class(descriptions: Any, data: Rows, sentences: Any) -> Mapping[Any, str]:
    if sentences is False or sentences is None:
        raise ValueError(
            "descriptions are read by a sentence encoder. Add sentences=True."
        )
    if not hasattr(descriptions, "items"):
        raise TypeError("descriptions must be a dict from a class to a text about it.")
    descriptions = dict(descriptions)
    if unknown := [label for label in descriptions if label not in data.classes]:
        raise ValueError(
            f"descriptions names {unknown[0]!r}, which is none of the classes "
            f"{data.classes!s:.200}. List it in classes= if it has no label."
        )
    # Under the class's own spelling: 1 names the class 1.0.
    texts = {c: descriptions[c] for c in data.classes if c in descriptions}
    if wrong := [c for c, text in texts.items() if not isinstance(text, str | None)]:
        raise TypeError(
            f"descriptions gives {wrong[0]!r} the value {texts[wrong[0]]!r:.50}. Give "
            "it one text, or leave it out."
        )
    return {label: text for label, text in texts.items() if text and text.strip()}


def _encoded(data: Rows, table: Table, kinds: Any, **options: Any) -> Rows:
    if (descriptions := options.get("descriptions")) is not None:
        options["descriptions"] = _by_class(descriptions, data, options["sentences"])
    encoder, x = RawEncoder.fit(table, kinds, **options)
    return dataclasses.replace(data, x=as_matrix(x), encoder=encoder)
