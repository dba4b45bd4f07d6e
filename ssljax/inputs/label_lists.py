"""Cells that hold several labels."""

import ast
import re
from collections.abc import Collection, Iterable

import numpy as np

from ssljax._base.messages import Argument, Message
from ssljax._base.types import Label
from ssljax._base.values import is_blank, is_missing, plain_list
from ssljax.inputs.label_spellings import folded

# After the first few, a sign is as likely to be part of one name.
_SEPARATORS, _PLAIN = (";", "|", "\n", ",", "+", "/", "&"), 4
_LIST_AS_TEXT = re.compile(r"\s*\[.*\]\s*", re.DOTALL)
_DECIMAL = re.compile(r"\d+,\d+")


def as_labels(
    cell: object, separator: str, known: Collection[Label]
) -> list[Label] | None:
    """The labels in a cell; `None` if it is empty, and `[]` if none applies."""
    if isinstance(cell, str):
        return _in_text(cell, separator, known)
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return plain_list(cell)
    return None if is_missing(cell) else [cell]


def _in_text(text: str, separator: str, known: Collection[Label]) -> list[Label] | None:
    if is_blank(text):
        return None
    if text in known:
        return [text]
    if _LIST_AS_TEXT.fullmatch(text):
        try:
            return list(ast.literal_eval(text.strip()))
        except (ValueError, SyntaxError, TypeError):  # No quotes, as in [a, b].
            if text.count("]") == 1:  # [a]; [b] is two labels.
                text, separator = text.strip()[1:-1], separator or ","
    if folded(text) == "none" and "none" not in map(folded, map(str, known)):
        return []
    parts = text.split(separator) if separator else [text]
    return [part.strip() for part in parts if part.strip()]


def refuse_lists(name: str, labels: Iterable[Label], known: Collection[Label]) -> None:
    """Refuse labels that plainly join several, each of which would be a class."""
    texts = [label for label in labels if isinstance(label, str)]
    whole = {*map(folded, texts), *(folded(str(label)) for label in known)}
    for number, separator in enumerate(_SEPARATORS):
        lists = {
            text: parts
            for text in texts
            if separator in text and text not in known and not _DECIMAL.fullmatch(text)
            if (parts := [*filter(None, map(folded, text.split(separator)))])[1:]
        }
        mixed = [text for text, parts in lists.items() if whole.issuperset(parts)]
        firsts = {parts[0] for parts in lists.values()}
        later = {part for parts in lists.values() for part in parts[1:]}
        # In a hierarchy, such as "billing; late", what follows never stands first.
        roaming = later & (firsts | whole)
        is_plain = number < _PLAIN and (mixed or len(roaming) > 2)
        if is_plain or len(mixed) > 1:
            raise ValueError(
                Message(
                    f"{name} holds {(mixed or [*lists])[0]!r:.80}, which looks like "
                    "several labels. Pass ",
                    Argument("multilabel", separator),
                    ", or if each such text is one class, list them all in ",
                    Argument("classes", ...),
                    ".",
                )
            )
