"""Which class each answer of a rule, an annotator or a language model names."""

import collections
import re
from collections.abc import Mapping, Sequence

from ssljax._base.types import Classes, Label
from ssljax.inputs.label_marks import may_be_mark
from ssljax.inputs.label_spellings import folded, same_classes, tidy

Tally = Mapping[Label, int]
"""How often one source gave each answer."""

_WRAPPING = re.compile(
    r"""[\s*_`"'“”‘’«»\[(]*(?:(?:label|answer|class|category)[\s*"]*:)?"""
    r"""[\s*_`"'“”‘’«»\[]*(?P<name>.*?)[\s*_`"'“”‘’«»\].!。,;]*""",
    re.IGNORECASE | re.DOTALL,
)
_DOUBT = re.compile(
    r"abstain(ed|s)?|skip(ped)?|un(sure|clear|certain|decided|determined)|maybe|error"
    r"|ambiguous|idk|refused?|not sure|no (idea|answer|vote)"
    r"|(i |i['’]m |as an ai|sorry|can['’]?(no)?t |unable |do(n['’]| no)t know).*",
    re.IGNORECASE | re.DOTALL,
)
_MOST_WORDS = 4  # Past these, and twice the commonest answers', it is a sentence.
_LEAST_SHARE = 0.01  # Of the commonest answer's count.
_FEW_VOTES = 10
_CHANCE = 0.01


def read_answers(
    tallies: Sequence[Tally], known: Classes, *, is_closed: bool, num_labels: int
) -> dict[Label, Label]:
    """The class of each answer that names one.

    Args:
        tallies: One for each source.
        known: The classes of the true labels, or those that the user listed.
        is_closed: Whether there can be no others.
        num_labels: How many rows have a true label.
    """
    total = collections.Counter[Label]()
    for tally in tallies:
        total.update(tally)
    spelled = {folded(str(label)) for label in known}
    bare = {a: a if folded(str(a)) in spelled else _unwrapped(a) for a in total}
    counts = collections.Counter[Label]()
    for answer, count in total.items():
        counts[bare[answer]] += count
    same = same_classes("votes", counts, known)
    meant = {answer: same[bare[answer]] for answer in total}
    classes = {*known}
    if not is_closed:
        classes |= _further_classes(tallies, meant, known, num_labels)
    return {answer: label for answer, label in meant.items() if label in classes}


def _unwrapped(answer: Label) -> Label:
    """Without the quotes, emphasis and full stop that a language model adds."""
    if isinstance(answer, float) and answer.is_integer():
        return int(answer)  # A column with gaps holds its integers so.
    if not isinstance(answer, str) or not (found := _WRAPPING.fullmatch(tidy(answer))):
        return answer
    name = found["name"]
    return name.removesuffix(")") if "(" not in name else name


def _further_classes(
    tallies: Sequence[Tally], meant: dict[Label, Label], known: Classes, num_labels: int
) -> set[Label]:
    """The answers that look like classes, though no true label names them."""
    counts, givers = collections.Counter[Label](), collections.Counter[Label]()
    of_rules, num_choosers = set[Label](), 0
    for tally in tallies:
        own = {meant[answer] for answer in tally if not _says_nothing(meant[answer])}
        of_rules |= own if len(own) == 1 else set()
        num_choosers += len(own) > 1
        givers.update(own)
        for answer, count in tally.items():
            counts[meant[answer]] += count * (meant[answer] in own)
    if not (counts := +counts):
        return set()
    most = max(counts.values())
    usual = [*known, *(label for label, n in counts.items() if 4 * n >= most)]
    most_words = max(_MOST_WORDS, 2 * max(len(str(label).split()) for label in usual))
    kinds = {isinstance(label, str) for label in known or usual}

    def is_class(label: Label) -> bool:
        count = counts[label]
        if isinstance(label, str) not in kinds or len(str(label).split()) > most_words:
            return False
        if label in of_rules:
            return count > 1 or not num_choosers or most <= _FEW_VOTES
        # If it were a class, the labels or another source would have met it.
        is_missed = (1 - count / counts.total()) ** num_labels < _CHANCE
        is_lone = givers[label] == 1 < num_choosers
        is_rare = most > _FEW_VOTES and count <= max(1, _LEAST_SHARE * most / 2)
        if givers[label] > 1:
            return not (is_missed and len(known) > 1) and not (is_rare and count < 5)
        return not (is_missed and len(known) > 1) and not is_lone and not is_rare

    found = {label for label in counts if is_class(label)}
    # Beside 0 and 1 it is Snorkel's abstention, but beside 1 alone it is a class.
    if found | {*known} in ({1}, {"1"}):
        found |= {label for label in meant.values() if label in (-1, "-1")}
    return found


def _says_nothing(answer: Label) -> bool:
    return may_be_mark(answer) or bool(_DOUBT.fullmatch(str(answer)))
