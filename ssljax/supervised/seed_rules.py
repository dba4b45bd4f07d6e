"""Labels that come from rules of the form "this feature means that class"."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from ssljax._base import frames
from ssljax._base.pytree import pytree, static
from ssljax._base.types import Classes
from ssljax._base.values import (
    plain_list,
)
from ssljax._linalg import matrix
from ssljax.core.rows import Schema
from ssljax.inputs import labels
from ssljax.inputs.data import Data


@pytree
class SeededData(Data):
    """Data that remembers the rules that labeled it.

    Attributes:
        rules: Pairs of a column and a position in `classes`.
        rule_schema: The columns and classes that `rules` refers to.
    """

    _: dataclasses.KW_ONLY
    rules: tuple[tuple[int, int], ...] = static()
    rule_schema: Schema = static()

    __repr__ = Data.__repr__


def rules_of(data: Data) -> tuple[tuple[int, int], ...]:
    """The seed rules of `data`, unless its columns or classes have been replaced."""
    if isinstance(data, SeededData) and data.rule_schema == data.schema:
        return data.rules
    return ()


def seed_data(
    x: Any,
    rules: Mapping[Any, Any],
    *,
    feature_names: Iterable[Any] | None = None,
    weight: Any = None,
    groups: Any = None,
) -> Data:
    """Build data whose only labels come from seed rules.

    A row is labeled if the rules that it matches all name one class. Any learner takes
    the result; `DecisionList` and `Yarowsky` also put the rules first in their lists.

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
    if not isinstance(rules, Mapping):
        raise TypeError(
            "rules must map each seed feature to its label, as in {'life': 'biology', "
            f"'manufacturing': 'factory'}}; got {rules!r}."
        )
    headers = frames.column_names(x)
    if feature_names is None and headers and {*rules} <= {*headers}:
        feature_names = headers
    joined = matrix.side_by_side(matrix.as_matrix(x))
    names = column_names(feature_names, joined.shape[1])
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
    data = Data.from_targets(x, targets, classes=classes, weight=weight, groups=groups)
    return SeededData(
        **vars(data),
        rules=tuple(zip(columns, class_of, strict=True)),
        rule_schema=Schema(classes, (len(names),)),
    )


def column_names(feature_names: Iterable[Any] | None, count: int) -> list[Any]:
    """One plain Python name for each of `count` columns; by default, its number."""
    if feature_names is None:
        return list(range(count))
    if isinstance(feature_names, str | Mapping | set | frozenset):
        raise TypeError(
            "feature_names must list the names in the order of the columns, as a "
            f"vectorizer's get_feature_names_out() does; got a "
            f"{type(feature_names).__name__}."
        )
    names = plain_list(feature_names)
    if len(names) != count:
        raise ValueError(
            f"feature_names has {len(names)} names, but there are {count} columns. Use "
            "the vocabulary of the training data."
        )
    return names


def _classes(rules: Mapping[Any, Any]) -> tuple[Classes, list[int]]:
    """The sorted labels of the rules, and each rule's position among them."""
    given = plain_list(rules.values())
    if any(isinstance(label, list | tuple | set | dict) for label in given):
        raise TypeError(
            "rules must map each seed feature to one label, not a label to several "
            "features. Write {'life': 'biology', 'animal': 'biology'}."
        )
    classes = labels.sort_classes("The labels in rules", set(given))
    if len(classes) < 2:
        raise ValueError(
            f"rules names only the classes {classes}. Give a rule for each of at least "
            "two."
        )
    return classes, [classes.index(label) for label in given]


def _column(feature: Any, names: list[Any]) -> int:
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
