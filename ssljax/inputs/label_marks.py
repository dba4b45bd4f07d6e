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

# All of these are `folded`.
_PRINTED_NAN = frozenset(["nan", "<na>"])
_MARKS = _PRINTED_NAN | frozenset(
    ["", "-", "--", "---", "–", "—", ".", "...", "?", "??", "???", "n/a", "n\\a", "n.a",
     "n.a.", "#n/a", "#na", "#nv", "na", "null", "\\n", "undefined", "tbd", "todo",
     "nolabel", "unlabeled", "unlabelled", "notlabeled", "notlabelled", "(blank)",
     "(empty)", "(none)", "(null)", "<null>"]
)  # fmt: skip
_WORDS = frozenset(
    ["none", "nil", "unknown", "missing", "blank", "empty", "unassigned",
     "uncategorized", "uncategorised", "unclassified"]
)  # fmt: skip
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[A-ZÀ-Þ/0]+[!?]|Err:\d{3}")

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
    ".": _STOPS,
    "?": _STOPS,
    "na": {
        *("eu", "eur", "emea", "apac", "apj", "latam", "mena", "anz", "asia", "europe"),
        *("sa", "as", "af", "oc", "oce", "euw", "cl", "ca", "mg"),
    },
    "nan": {"zho", "cmn", "yue", "eng"},
    "null": {"alternative", "notnull", "nonnull"},
    "todo": {"doing", "done", "inprogress", "fixme"},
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
    texts = {label: _as_text(label) for label in {*known, *counts}}
    present, marks, doubtful = {*texts.values()}, set(), []
    for label in counts:
        text = texts[label]
        if label in known or present & _COMPANIONS.get(text, set()):
            continue
        if is_vouched and text in _PRINTED_NAN:
            continue
        if text in _WORDS or text == "-1" or _is_code(label, counts):
            doubtful.append(label)
        elif text in _MARKS or _SPREADSHEET_ERROR.fullmatch(tidy(str(label))):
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


def _as_text(label: Label) -> str:
    text = folded(str(label)) if not isinstance(label, bytes) else label.strip().hex()
    return text.removesuffix(".0")


def _is_code(label: Label, labels: Collection[Label]) -> bool:
    """Whether it is `NA` among other codes of two letters, as Namibia is."""
    sizes = {len(text) for text in map(_as_text, labels) if text not in _MARKS}
    return _as_text(label) == "na" and sizes == {2}


def _is_class(
    label: Label, count: int, others: Mapping[Label, int], has_gaps: bool
) -> bool:
    """Whether it is written like the others, and about as common as a class is."""
    text, texts = _as_text(label), set(map(_as_text, others))
    if text == "-1":  # Only on a scale that is symmetric about 0.
        if texts in ({"1"}, {"+1"}) or {"-2", "2"} <= texts:
            return True
        return has_gaps and texts in ({"0", "1"}, {"0", "+1"})
    if not others or _case(label) not in map(_case, others):
        return False
    if has_gaps:
        return 2 * count >= statistics.median(others.values())
    return text != "na" and count < max(others.values())


def _case(label: Label) -> tuple[bool, bool]:
    text = tidy(str(label))
    return text[:1].isupper(), text.isupper()
