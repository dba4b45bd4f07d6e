"""Which labels say that a row has none.

`N/A` always does. `NA`, `none` or -1 may be a class, which the other labels have to
show. If they do not, the labels are refused.
"""

import re
import statistics
from collections.abc import Collection, Mapping

from ssljax._base.messages import Argument, Message
from ssljax._base.types import Label
from ssljax.inputs.label_spellings import folded, tidy

# All of these are as `_as_text` gives them.
_PRINTED_NAN = frozenset(["nan", "<na>"])
_MARKS = _PRINTED_NAN | frozenset(
    ["", "n/a", "n\\a", "#n/a", "na", "null", "\\n", "undefined", "tbd", "todo",
     "nolabel", "unlabel", "unlabeled", "unlabelled", "notlabeled", "notlabelled",
     "notset"]
)  # fmt: skip
_WORDS = frozenset(
    ["none", "nil", "unknown", "missing", "blank", "empty", "unassigned", "tba", "n/d",
     "uncategorized", "uncategorised", "unclassified", "notavailable", "notapplicable"]
)  # fmt: skip
_NUMBERED = re.compile(r"[\w ]*\d")  # No mark is, and most of many labels are.
_DASHES_OR_DOTS = re.compile(r"[-–—−_]+|\.+|\?+")
_IN_BRACKETS = re.compile(r"[(\[<{](.+)[)\]>}]")
_BETWEEN_LETTERS = re.compile(r"(?<=[a-z])(?:[-_.](?=[a-z])|\.$)")
# Those of spreadsheets, in any language, and pandas's missing time.
_ERROR = re.compile(
    r"#[¡¿]?[A-ZÀ-ÞА-Я/0]+[!?]|#[NН]/[A-ZД]( .*)?|#(NA|NV|VALUE|REF|NAME|GETTING_DATA)"
    r"|Err:\d{3}|NaT"
)
# For "no answer" in surveys, and for "no label" in PyTorch.
_FAR_NEGATIVE = re.compile(r"-(9{2,}|100)")

_STOPS = {",", "!", ";", ":"}
_DEGREES = {
    *("low", "medium", "high", "mild", "moderate", "severe", "minor", "major", "weak"),
    *("strong", "light", "heavy", "soft", "hard", "some", "few", "all", "both"),
    *("partial", "full"),
}
# Beside one of these, a mark is a class.
_COMPANIONS = {
    "-": {"+", *_STOPS},
    "--": {"++"},
    ".": {*_STOPS, "nn", "noun"},
    "?": _STOPS,
    "na": {
        *("eu", "eur", "emea", "apac", "apj", "latam", "mena", "anz", "asia", "europe"),
        *("africa", "oceania", "pacific", "mea", "intl", "international", "row"),
        *("sa", "as", "af", "oc", "oce", "euw", "cl", "ca", "mg"),
    },
    "nan": {"zho", "cmn", "yue", "eng"},
    "undefined": {"defined"},
    "null": {"alt", "alternative", "notnull", "nonnull"},
    "todo": {"doing", "done", "inprogress", "fixme", "hack"},
    "none": _DEGREES,
    "nil": _DEGREES,
    "unknown": {"known"},
    "missing": {"present", "found"},
    "empty": {"full"},
    "unclassified": {"classified", "secret", "confidential"},
}


def marks_among(
    name: str,
    counts: Mapping[Label, int],
    *,
    known: Collection[Label],
    has_gaps: bool,
    is_vouched: bool,
) -> set[Label]:
    """The labels that mean "no label".

    Args:
        name: What errors call the labels.
        counts: How many rows have each label.
        known: Classes, which are never marks.
        has_gaps: Whether some rows are unlabeled in another way.
        is_vouched: Whether the user said that these rows are labeled, which settles
            every doubt.
    """
    suspects = (x for x in counts if x not in known and not _NUMBERED.match(str(x)))
    texts = {label: _as_text(label) for label in suspects}
    if not texts:
        return set()
    present = {texts.get(label) or _as_text(label) for label in {*known, *counts}}
    marks, doubtful = set(), []
    for label, text in texts.items():
        if not present.isdisjoint(_COMPANIONS.get(text, ())):
            continue
        if is_vouched and text in _PRINTED_NAN:
            continue
        if text in _WORDS or _is_sentinel(text, present) or _is_code(label, counts):
            doubtful.append(label)
        elif is_mark(label):
            marks.add(label)

    for label in doubtful * (not is_vouched):
        others = {x: n for x, n in counts.items() if x != label and x not in marks}
        if known:  # A word may join them, however few rows there are. -1 may not.
            others, has_gaps = dict.fromkeys(known, 1), texts[label] != "-1"
        if not _is_class(label, counts[label], others, has_gaps):
            raise ValueError(
                Message(
                    f"{name} holds {label!r}, which may be a class or mean 'no label'. "
                    "Pass ",
                    Argument("unlabeled", label),
                    " if it marks unlabeled rows, or else list all the classes in ",
                    Argument("classes", ...),
                    ".",
                )
            )
    return marks


def may_be_mark(label: Label) -> bool:
    """Whether it may mean "no label", whatever the other labels are."""
    text = _as_text(label)
    return text in _WORDS or _is_sentinel(text, ()) or is_mark(label)


def is_mark(label: Label) -> bool:
    """Whether it means "no label", unless it has a companion."""
    return _is_mark(_as_text(label)) or bool(_ERROR.fullmatch(tidy(str(label))))


def has_companion(label: Label, labels: Collection[Label]) -> bool:
    """Whether another label shows that this mark is a class, as + does for -."""
    companions = _COMPANIONS.get(_as_text(label))
    return companions is not None and not companions.isdisjoint(map(_as_text, labels))


def _as_text(label: Label) -> str:
    text = folded(str(label)) if not isinstance(label, bytes) else label.strip().hex()
    return _BETWEEN_LETTERS.sub("", text.removesuffix(".0"))


def _is_mark(text: str) -> bool:
    if found := _IN_BRACKETS.fullmatch(text):  # As programs print it: "(blank)".
        return found[1] in _MARKS or found[1] in _WORDS
    return text in _MARKS or bool(_DASHES_OR_DOTS.fullmatch(text))


def _is_sentinel(text: str, texts: Collection[str]) -> bool:
    """Whether it is -1, or a number such as -999 beside none that is negative."""
    if _FAR_NEGATIVE.fullmatch(text):
        others = (other for other in texts if other != text and not _is_mark(other))
        return not any(other.startswith("-") or other == text[1:] for other in others)
    return text == "-1"


def _is_code(label: Label, labels: Collection[Label]) -> bool:
    """Whether it is `NA` among other codes of two letters, as Namibia is."""
    if tidy(str(label)).casefold() != "na":
        return False
    return {len(text) for text in map(_as_text, labels) if not _is_mark(text)} == {2}


def _is_class(
    label: Label, count: int, others: Mapping[Label, int], has_gaps: bool
) -> bool:
    """Whether it is written like the others, and about as common as a class is."""
    text, texts = _as_text(label), set(map(_as_text, others))
    if text == "-1":  # Only on a scale that is symmetric about 0.
        if texts in ({"1"}, {"+1"}) or {"-2", "2"} <= texts:
            return True
        return has_gaps and texts in ({"0", "1"}, {"0", "+1"})
    if not others or text.startswith("-") or _case(label) not in map(_case, others):
        return False
    if has_gaps:
        return 2 * count >= statistics.median(others.values())
    return text != "na" and count < max(others.values())


def _case(label: Label) -> tuple[bool, bool]:
    text = tidy(str(label))
    return text[:1].isupper(), text.isupper()
