"""Rows from raw texts, images and tables. `Data`'s own methods document these."""

import dataclasses
from collections.abc import Iterable, Mapping, Sized
from typing import TypeVar, Unpack

import numpy as np

from ssljax._base import checks, frames
from ssljax._base.messages import Argument, Message
from ssljax._base.types import ArrayLike, Column, Label, Marks
from ssljax._base.values import as_list
from ssljax._linalg.matrix import Features, as_matrix
from ssljax.core.encoders import find_columns
from ssljax.core.raw import Raw
from ssljax.core.rows import Rows
from ssljax.features import cells
from ssljax.features.cells import Cells, Table
from ssljax.features.encoder import RawEncoder, Reading
from ssljax.features.images import ImageEncoder, ImageSource, Pictures, read_pictures
from ssljax.inputs.building import (
    RowOptions,
    Supervision,
    domain_rows,
    labeled_rows,
    with_domains,
)
from ssljax.inputs.leaks import leaking_columns

_TEXT, _IMAGE = "text", "image"

T = TypeVar("T")


def from_texts(
    texts: Iterable[object],
    labels: Column | None,
    reading: Reading,
    **options: Unpack[RowOptions],
) -> Rows:
    """`Data.from_texts`."""
    table = {_TEXT: cells.read_texts(texts, "texts")}
    frames.check_aligned(texts=texts, labels=labels, **options)
    data = labeled_rows("labels", _no_features(table, "texts"), labels, **options)
    return _encoded(data, table, {_TEXT: "text"}, reading, labels, is_table=False)


def from_images(
    images: object,
    labels: Column | None,
    encoder: ImageSource,
    is_target: ArrayLike | None,
    **options: Unpack[RowOptions],
) -> Rows:
    """`Data.from_images`."""
    pictures = read_pictures(images, "images")
    frames.check_aligned(images=images, labels=labels, is_target=is_target, **options)
    x = _no_features({_IMAGE: Cells(list(pictures))}, "images")
    data = with_domains(labeled_rows("labels", x, labels, **options), is_target)
    reader = Pictures.fit(_IMAGE, pictures, encoder)
    return dataclasses.replace(
        data,
        x=as_matrix(reader.vectors(pictures)),
        encoder=ImageEncoder(reader),
        raw=Raw.of("images", pictures),
    )


def from_table(
    frame: object, label: Column | None, reading: Reading, **options: Unpack[RowOptions]
) -> Rows:
    """`Data.from_table`."""
    table = cells.read_table(frame, "The table")
    x = _no_features(table, "The table")
    frames.check_aligned(frame=frame, label=label, **options)
    title = f"Column {label!r}" if _is_name(label) else "label"
    labels = _take(table, label)
    options["groups"] = _take(table, options.get("groups"))
    for name in "weight", "labeled":
        if _is_name(options.get(name)):
            options[name] = np.asarray(_take(table, options[name]))
    options["votes"] = _take_votes(table, options.get("votes"))
    data = labeled_rows(title, x, labels, **options)
    table = _without_sources(table, data)
    return _encoded(data, table, reading.named_kinds, reading, label, is_table=True)


def is_raw(rows: object) -> bool:
    """Whether these are texts, or a table that `as_matrix` would refuse."""
    if cells.is_table(rows) and not hasattr(rows, "sparse"):
        try:
            return not checks.finite("", checks.floats("", rows)).met
        except TypeError:
            return True
    if not (isinstance(rows, Sized) and isinstance(rows, Iterable)):
        return False
    if len(getattr(rows, "shape", [0])) != 1 or checks.is_traced(rows):
        return False
    return any(isinstance(row, str) for row in as_list(rows))


def from_domains(
    source: object,
    labels: Column,
    target: object,
    reading: Reading,
    *,
    labeled: ArrayLike | None,
    unlabeled: Marks,
    weight: ArrayLike | None,
    **supervision: Unpack[Supervision],
) -> Rows:
    """One encoder is fitted to the rows of both domains."""
    is_table = cells.is_table(source)
    frames.check_aligned(source=source, labels=labels, labeled=labeled)
    if is_table:
        first = cells.read_table(source, "source")
        kinds, given = reading.named_kinds, _take(first, labels)
        # The target need not have the column that a series of labels came from.
        unread = {getattr(labels, "name", None): "ignore"} | kinds
        ignored = {name for name in first if unread.get(name) == "ignore"}
        second = cells.read_table(
            target, "target", [n for n in first if n not in ignored]
        )
        kinds = {n: kind for n, kind in kinds.items() if n not in ignored}
    else:
        first, given = {_TEXT: cells.read_texts(source, "source")}, labels
        second, kinds = {_TEXT: cells.read_texts(target, "target")}, {_TEXT: "text"}
    data = domain_rows(
        _no_features(first, "source"),
        given,
        _no_features(second, "target"),
        labeled=labeled,
        unlabeled=unlabeled,
        weight=weight,
        **supervision,
    )
    table = {name: first[name] + column for name, column in second.items()}
    table = _without_sources(table, data) if is_table else table
    return _encoded(data, table, kinds, reading, labels, is_table=is_table)


def _is_name(value: object) -> bool:
    return isinstance(value, str | int)


def _take(table: Table, value: T) -> T | np.ndarray | list[object]:
    """If `value` names a column, its cells, which leave the table."""
    if not _is_name(value):
        return value
    find_columns([str(value)], list(table), "The table")
    return table.pop(str(value)).raw


def _take_votes(table: Table, votes: object) -> object:
    """If `votes` names columns, their cells."""
    names = [votes] if _is_name(votes) else votes
    if not (isinstance(names, list | tuple) and names and all(map(_is_name, names))):
        return votes
    return {name: _take(table, name) for name in dict.fromkeys(names)}


def _without_sources(table: Table, data: Rows) -> Table:
    """Votes are no features: new rows lack them."""
    sources = () if data.votes is None else data.votes.names
    return {name: column for name, column in table.items() if name not in sources}


def _no_features(table: Table, name: str) -> Features:
    """The labels are checked on these, before the slow work of encoding."""
    if not (count := max(map(len, table.values()), default=0)):
        raise ValueError(f"{name} has no rows.")
    return as_matrix(np.zeros((count, 1), np.float32))


def _descriptions(reading: Reading, data: Rows) -> Mapping[Label, str]:
    if (descriptions := reading.descriptions) is None:
        return {}
    if reading.sentences is False or reading.sentences is None:
        remedy = Argument("sentences", True)
        raise ValueError(
            Message("descriptions are read by a sentence encoder. Add ", remedy, ".")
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


def _encoded(
    data: Rows,
    table: Table,
    kinds: dict[str, str],
    reading: Reading,
    labels: Column | None,
    *,
    is_table: bool,
) -> Rows:
    reading = dataclasses.replace(
        reading,
        kinds=dict(kinds.items()),
        descriptions=_descriptions(reading, data),
        left_out=leaking_columns(table, data, labels, kinds),
    )
    encoder, x = RawEncoder.fit(table, reading, is_table=is_table)
    raw = None if is_table else Raw.of("texts", table[_TEXT].texts("texts"))
    return dataclasses.replace(data, x=as_matrix(x), encoder=encoder, raw=raw)
