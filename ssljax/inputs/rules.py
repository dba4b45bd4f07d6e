"""Votes that come from rules of the form "this phrase means that class"."""

import dataclasses
import difflib
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

import jax
import numpy as np
import scipy.sparse

from ssljax._base import frames
from ssljax._base.types import ArrayLike, Classes, Column, Label
from ssljax._base.values import plain_list
from ssljax._linalg import matrix
from ssljax.core.names import column_names
from ssljax.core.votes import Seeds
from ssljax.features import cells
from ssljax.features.spelling import OF_TEXTS, respell
from ssljax.features.words import UNSPACED
from ssljax.inputs import labels
from ssljax.inputs.data import Data

# A mapping's keys are invariant, so `Label` would refuse a `dict[str, str]`.
Feature = TypeVar("Feature", bound=Label)


def rule_votes(
    texts: Iterable[str | None], rules: Mapping[str, Label]
) -> dict[str, list[Label]]:
    """Turn phrases into sources of votes, for any constructor of `Data`.

    A phrase matches whole words, in any case and spacing. A `*` stands for the rest of
    a word.

    Args:
        texts: One for each row.
        rules: Maps a phrase to the class that it speaks for.

    Returns:
        A source for each phrase: its class in the rows that hold it, and else `None`.

    Examples:
        >>> rule_votes(["Refunded!", "a fund", None], {"refund*": "billing"})
        {'rule: refund*': ['billing', None, None]}
    """
    _check_rules(rules)
    plain = respell(cells.read_texts(texts, "texts").texts("texts"), OF_TEXTS)
    return {
        f"rule: {phrase}": [label if holds(text) else None for text in plain]
        for phrase, label in rules.items()
        for holds in [_pattern(phrase).search]
    }


def _pattern(phrase: str) -> re.Pattern[str]:
    words = respell([str(phrase)], OF_TEXTS)[0].split()
    if not "".join(words).strip("*"):
        raise ValueError(f"The rule {phrase!r} has no phrase to look for.")
    inner = r"\s+".join(re.escape(word).replace(r"\*", r"\w*") for word in words)
    # A script without spaces has no ends of words.
    before, after = (
        edge if re.match(r"\w", end) and not UNSPACED.match(end) else ""
        for edge, end in [(r"(?<!\w)", words[0][0]), (r"(?!\w)", words[-1][-1])]
    )
    return re.compile(before + inner + after)


def seed_data(
    x: object,
    rules: Mapping[Feature, Label],
    *,
    feature_names: Iterable[Label] | None = None,
    weight: ArrayLike | None = None,
    groups: Column | None = None,
) -> Data:
    """Build data whose only labels come from seed rules.

    Each rule is a source of votes, for `Auto` and `DawidSkene` to weigh. For the other
    learners, a row is labeled if the rules that it matches all name one class.
    `DecisionList` and `Yarowsky` also put the rules first in their lists.

    Args:
        x: Features, `[n, d]`. A rule matches the rows in which its feature is positive.
        rules: Maps a feature to a label, as in `{"life": "biology"}`.
        feature_names: The name of each column. Without it, features are column
            numbers, or the column names of a frame.
        weight: As in `Data.from_labels`.
        groups: As in `Data.from_labels`.

    Raises:
        ValueError: If a rule matches no row, or a class is left without one.

    Examples:
        >>> x, names = [[1, 0], [0, 1], [1, 1], [0, 0]], ["life", "steel"]
        >>> rules = {"life": "biology", "steel": "factory"}
        >>> seed_data(x, rules, feature_names=names).labeled.tolist()
        [True, True, False, False]
    """
    _check_rules(rules)
    headers = frames.column_names(x)
    if feature_names is None and headers and {*rules} <= {*headers}:
        feature_names = headers
    joined = matrix.side_by_side(matrix.as_matrix(x))
    names = column_names("feature_names", feature_names, joined.shape[1])
    classes, class_of = _classes(rules)
    columns = [_column(feature, names) for feature in rules]
    matches = scipy.sparse.csr_array(matrix.to_host(joined)[:, columns] > 0)
    for feature, count in zip(rules, matches.sum(0), strict=True):
        if not count:
            raise ValueError(
                f"The seed rule for {feature!r} matches no row of x. Choose a feature "
                "that occurs in the data."
            )

    claims = matches @ np.eye(len(classes))[class_of] > 0
    targets = claims & (claims.sum(1, keepdims=True) == 1)
    for label, has_row in zip(classes, targets.any(0), strict=True):
        if not has_row:
            raise ValueError(
                f"Every row that the rules give to {label!r} also matches a rule of "
                "another class. Choose seed features that occur apart."
            )
    features = list(rules)
    votes = [
        {features[rule]: classes[class_of[rule]] for rule in own}
        for own in np.split(matches.indices, matches.indptr[1:-1])
    ]
    data = Data.from_targets(
        x, targets, classes=classes, weight=weight, groups=groups, votes=votes
    )
    assert data.votes is not None
    seeds = Seeds(
        has_true_label=jax.device_put(np.zeros(data.num_rows, bool)),
        rules=tuple(zip(columns, class_of, strict=True)),
        classes=classes,
        width=len(names),
    )
    return dataclasses.replace(data, votes=data.votes.replace(seeds=seeds))


def _check_rules(rules: Mapping[Feature, Label]) -> None:
    if not isinstance(rules, Mapping):
        raise TypeError(
            "rules must map each seed feature to its label, as in {'life': 'biology', "
            f"'manufacturing': 'factory'}}; got {rules!r}."
        )
    if any(isinstance(label, list | tuple | set | dict) for label in rules.values()):
        raise TypeError(
            "rules must map each seed feature to one label, not a label to several "
            "features. Write {'life': 'biology', 'animal': 'biology'}."
        )


def _classes(rules: Mapping[Feature, Label]) -> tuple[Classes, list[int]]:
    """The sorted labels of the rules, and each rule's position among them."""
    given = plain_list(rules.values())
    classes = labels.sort_classes("The labels in rules", set(given))
    if len(classes) < 2:
        raise ValueError(
            f"rules names only the classes {classes}. Give a rule for each of at least "
            "two."
        )
    return classes, [classes.index(label) for label in given]


def _column(feature: Label, names: list[Label]) -> int:
    count = names.count(feature)
    if count == 1:
        return names.index(feature)
    if count > 1:
        raise ValueError(
            f"feature_names holds {feature!r} {count} times, so its seed rule is "
            "ambiguous. Give each column its own name."
        )
    words = [name for name in names if isinstance(name, str)]
    if not words:
        remedy = f"Pass feature_names, or use column numbers below {len(names)}."
    else:
        close = difflib.get_close_matches(str(feature), words)
        remedy = f"The closest names are {close}. " if close else ""
        remedy += (
            "Write each rule as feature: label, and check the spelling, the case, and "
            "whether the word was too rare to be kept as a feature."
        )
    raise ValueError(
        f"The seed rule for {feature!r} matches nothing: no feature has that name. "
        + remedy
    )
