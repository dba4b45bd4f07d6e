"""Which labels name the same class, however they were typed or wrapped."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from ssljax._base.messages import Argument, Message
from ssljax._base.types import Classes, Label
from ssljax._base.values import plain
from ssljax.features.spelling import OF_CODES, category, respell

_SPACING = re.compile(r"(?<!\d) | (?!\d)")  # "1 2" is not 12.
_WHOLE = re.compile(r"([+-]?\d+)(\.0)?")
_LIST_AS_TEXT = re.compile(
    r"""\s*\[\s*((?P<quote>['"])(?P<inner>.*)(?P=quote)|(?P<number>\d+))?\s*\]\s*"""
)
# With more letters than this in both cases, the classes may be an alphabet.
_MOST_LETTERS_IN_TWO_CASES = 5


def unwrapped(name: str, cell: object) -> object:
    """The label in a list of one, as annotation tools write it; `None` for `[]`."""
    items: list[object]
    if isinstance(cell, list) or (isinstance(cell, np.ndarray) and cell.ndim == 1):
        items = list(map(plain, cell))
    elif isinstance(cell, str) and (found := _LIST_AS_TEXT.fullmatch(cell)):
        inner = found["inner"] or found["number"] or ""
        items = [*re.split(r"""['"]\s*,\s*['"]""", inner)]
    else:
        return cell
    if any(item != items[0] for item in items[1:]):
        raise ValueError(
            Message(
                f"{name} gives a row the labels {items!s:.100}. Keep only one, or for "
                "several labels a row, pass ",
                Argument("multilabel", True),
                ".",
            )
        )
    return items[0] if items and items[0] != "" else None


def tidy(text: str) -> str:
    """Without what cannot be seen, and with single spaces."""
    return respell([unicodedata.normalize("NFC", text)], ("visible", "spaces"))[0]


def folded(text: str) -> str:
    """The same for texts that differ only in case or spacing."""
    # The steps are slow, and there may be a label for each row.
    text = (
        " ".join(text.lower().split())
        if text.isascii()
        else respell([text], OF_CODES)[0]
    )
    return _SPACING.sub("", text)


def same_classes(
    name: str, counts: Mapping[Label, int], known: Classes
) -> dict[Label, Label]:
    """For each label, a `known` class that it names, or else its commonest spelling."""
    keys = _keys([*known, *counts])
    classes, spellings = collections.defaultdict(list), collections.defaultdict(list)
    for label in known:
        classes[keys[label]].append(label)
    by_value = {category(label): label for label in known}

    meant = {label: label for label in known if label in counts}
    for label in [label for label in counts if label not in meant]:
        matches = classes.get(keys[label], [])
        if matches[1:]:  # The known classes tell cases apart.
            matches = [c for c in matches if tidy(str(c)) == tidy(str(label))]
        elif known and not matches and category(label) in by_value:
            # One file stores 7 or True where the next has the text.
            other = by_value[category(label)]
            matches = [other] * (isinstance(other, str) != isinstance(label, str))
        if matches:
            meant[label] = matches[0]
        else:
            spellings[keys[label]].append(label)

    several = [labels for labels in spellings.values() if labels[1:]]
    _refuse_case_as_meaning(name, several, is_all=not known and len(spellings) == 1)
    for labels in spellings.values():
        meant |= dict.fromkeys(labels, _commonest(labels, counts))
    return meant


def _keys(labels: Iterable[Label]) -> dict[Label, Label]:
    keys = {x: folded(x) if isinstance(x, str) else x for x in labels}
    texts = [key for key in keys.values() if isinstance(key, str)]
    # Among whole numbers, "1.0" is how a data frame saved 1. Beside "1.1" it is a code.
    if all(map(_WHOLE.fullmatch, texts)):
        return {
            x: k.removesuffix(".0") if isinstance(k, str) else k
            for x, k in keys.items()
        }
    return keys


def _commonest(labels: list[Label], counts: Mapping[Label, int]) -> Label:
    """The order of the rows has no say."""
    if not labels[1:]:
        return labels[0]
    votes = collections.Counter[str]()
    for label in labels:
        votes[tidy(str(label))] += counts[label]
    return max(votes, key=lambda text: (votes[text], -len(text), text))


def _refuse_case_as_meaning(
    name: str, spellings: list[list[Label]], *, is_all: bool
) -> None:
    """Such as A to Z beside a to z, or AA, Aa and aa with nothing else."""
    mixed = [each for each in spellings if len({tidy(str(x)) for x in each}) > 1]
    letters = [each for each in mixed if len(tidy(str(each[0]))) == 1]
    is_lone_code = is_all and len(mixed) == 1
    is_lone_code = is_lone_code and len(tidy(str(mixed[0][0]))) <= 2
    if len(letters) > _MOST_LETTERS_IN_TWO_CASES or is_lone_code:
        raise ValueError(
            Message(
                f"{name} holds {(letters or mixed)[0]}, which may be one class or "
                "several. List the classes in ",
                Argument("classes", ...),
                ".",
            )
        )
