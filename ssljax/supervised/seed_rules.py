"""Labels that come from rules of the form "this feature means that class"."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np
import scipy.sparse

from ssljax._base import frames
from ssljax._base.pytree import pytree, static
from ssljax._base.types import ArrayLike, Classes, Column, Label
from ssljax._base.values import plain_list
from ssljax._linalg import matrix
from ssljax.core.rows import Rows, Schema
from ssljax.inputs import labels
from ssljax.inputs.data import Data
from ssljax.supervised.names import column_names

# A mapping's keys are invariant, so `Label` would refuse a `dict[str, str]`.
Feature = TypeVar("Feature", bound=Label)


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


def is_seeded(data: Rows) -> bool:
    """Whether rules gave the labels, so that scores on them show no accuracy."""
    return isinstance(data, SeededData)


def rules_of(data: Rows) -> tuple[tuple[int, int], ...]:
    """The seed rules of `data`, unless its columns or classes have been replaced."""
    if isinstance(data, SeededData) and data.rule_schema == data.schema:
        return data.rules
    return ()


def seed_data(
    x: object,
    rules: Mapping[Feature, Label],
    *,
    feature_names: Iterable[Label] | None = None,
    weight: ArrayLike | None = None,
    groups: Column | None = None,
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
    data = Data.from_targets(x, targets, classes=classes, weight=weight, groups=groups)
    return SeededData(
        **vars(data),
        rules=tuple(zip(columns, class_of, strict=True)),
        rule_schema=Schema(classes, (len(names),)),
    )


def _classes(rules: Mapping[Feature, Label]) -> tuple[Classes, list[int]]:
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
