"""Which class each answer of a rule, an annotator or a language model names."""

import collections
import re
import statistics
from collections.abc import Collection, Mapping, Sequence

from ssljax._base.messages import Argument, Message
from ssljax._base.types import Classes, Label
from ssljax.inputs.label_marks import has_companion, is_mark, may_be_mark
from ssljax.inputs.label_spellings import folded, same_classes, tidy

Tally = Mapping[Label, int]
"""How often one source gave each answer."""

_OPENING = r"""(?:[\s*_`"'“”‘’«»\[{]|[-•][ ])"""
_TAGGED = re.compile(r"<(\w+)>(.+?)</\1>")
_WRAPPING = re.compile(
    rf"""(?:{_OPENING}|\()*
    (?:(?:the\ )?(?:label|answer|class|classification|category|sentiment|topic)
        (?:[\s*"']*:|\ is\b:?) | (?:this|it)\ is\ (?:an?\ )?)?
    {_OPENING}*(?P<name>.*?)
    (?:[\s*_`"'“”‘’«»\]}}.!?。,;]|\((?:likely|probably)\))*""",
    re.IGNORECASE | re.VERBOSE,
)
_TO_JUDGE = r"(tell|say|know|be sure|determine|decide|classify|answer|help|assist)\b"
_REFUSAL = re.compile(
    r"abstain(ed|s)?|skip(ped)?|unsure|idk|not sure|no (idea|answer|vote)"
    r"|(as an ai|(i['’]m |i am )?(sorry|not sure|unsure)\b|i apologi|not enough info"
    rf"|(i |i['’]m |i am )?(can['’]?(no)?t|unable to|do(n['’]| no)t) {_TO_JUDGE}"
    r"|error(:| \d{3})|rate limit (exceeded|reached)|too many requests).*",
    re.IGNORECASE,
)
_DOUBT = re.compile(
    r"un(clear|certain|decided|determined)|maybe|ambiguous|neither|error|refused?"
    r"|timed? ?out|i (can['’]?(no)?t|am unable|won['’]t) .*",
    re.IGNORECASE,
)
_MOST_WORDS = 4  # Past these, and twice the commonest answers', it is a sentence.
_LEAST_SHARE = 0.005  # Of the commonest answer's count.
_FEW_VOTES, _SEVERAL = 10, 5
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
    # One source may store 7 or True where the next has the text.
    typed = tuple(answer for answer in counts if not isinstance(answer, str))
    same = same_classes("votes", counts, known or typed)
    meant = {answer: same[bare[answer]] for answer in total}
    classes = {*known}
    if not is_closed:
        classes |= _further_classes(tallies, meant, known, num_labels)
    return {answer: label for answer, label in meant.items() if label in classes}


def _unwrapped(answer: Label) -> Label:
    """Without the quotes, emphasis, preamble and reasons that a language model adds."""
    if isinstance(answer, float) and answer.is_integer():
        return int(answer)  # A column with gaps holds its integers so.
    if not isinstance(answer, str):
        return answer
    first = tidy(answer.strip().partition("\n\n")[0])
    found = _WRAPPING.fullmatch(_TAGGED.sub(r"\2", first))
    name = found["name"] if found else ""
    return (name if "(" in name else name.removesuffix(")")) or answer


def _further_classes(
    tallies: Sequence[Tally], meant: dict[Label, Label], known: Classes, num_labels: int
) -> set[Label]:
    """The answers that look like classes, though no true label names them."""
    answers = {*known, *meant.values()}
    silent = {a for a in answers - {*known} if _says_nothing(a, answers)}
    counts, givers = collections.Counter[Label](), collections.Counter[Label]()
    of_rules, num_choosers = set[Label](), 0
    for tally in tallies:
        own = {meant[answer] for answer in tally} - silent
        of_rules |= own if len(own) == 1 else set()
        num_choosers += len(own) > 1
        givers.update(own)
        for answer, count in tally.items():
            counts[meant[answer]] += count
    spoken = {label: n for label, n in counts.items() if label not in silent}
    if not spoken:
        return set()
    most, num_votes = max(spoken.values()), sum(spoken.values())
    usual = [*known, *(label for label, n in spoken.items() if 4 * n >= most)]
    most_words = max(_MOST_WORDS, 2 * max(len(str(label).split()) for label in usual))
    kinds = {isinstance(label, str) for label in known or usual}
    names = [
        label
        for label in counts
        if isinstance(label, str) in kinds and len(str(label).split()) <= most_words
    ]

    def is_class(label: Label) -> bool:
        count = counts[label]
        if label in of_rules:
            return count > 1 or not num_choosers or most <= _FEW_VOTES
        is_rare = most > _FEW_VOTES and count <= max(1, _LEAST_SHARE * most)
        if givers[label] > 1:
            return not (is_rare and count < _SEVERAL)
        # If it were a class, the labels or another source would have met it.
        is_missed = len(known) > 1 and (1 - count / num_votes) ** num_labels < _CHANCE
        return not (is_missed or num_choosers > 1 or is_rare)

    found = {*known, *(label for label in names if label in spoken and is_class(label))}
    # Beside 0 and 1 it is Snorkel's abstention, but beside 1 alone it is a class.
    minus_one = answers & {-1, "-1"}
    found |= minus_one if found in ({1}, {"1"}) else set()
    left = [a for a in names if a not in found | minus_one and not _is_refusal(a)]
    _refuse_common(left, counts, found)
    return found


def _refuse_common(
    left: list[Label], counts: Mapping[Label, int], classes: set[Label]
) -> None:
    """To drop an answer that is about as common as a class might lose one."""
    if not (sizes := [counts[label] for label in classes if counts[label]]):
        return
    for label in left:
        if counts[label] >= max(statistics.median(sizes) / 2, _SEVERAL):
            raise ValueError(
                Message(
                    f"{counts[label]:,} votes are {label!r}, which may be a class or "
                    "an abstention. Pass ",
                    Argument("unlabeled", label),
                    " if it abstains, or else list all the classes in ",
                    Argument("classes", ...),
                    ".",
                )
            )


def _is_refusal(answer: Label) -> bool:
    is_blank = is_mark(answer) and folded(str(answer)) != "na"  # That may be a code.
    return is_blank or bool(_REFUSAL.fullmatch(str(answer)))


def _says_nothing(answer: Label, answers: Collection[Label]) -> bool:
    if may_be_mark(answer):
        return not has_companion(answer, answers)
    return _is_refusal(answer) or bool(_DOUBT.fullmatch(str(answer)))
