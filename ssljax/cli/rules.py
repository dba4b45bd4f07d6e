"""A file of rules, as sources of votes."""

import warnings
from collections.abc import Iterable, Sequence

from ssljax._base.types import Label
from ssljax.cli import cells, files
from ssljax.cli.arguments import Options
from ssljax.inputs.rules import rule_votes

_COLUMNS = "phrase", "label"


def votes_of(
    options: Options, columns: Iterable[Sequence[object]]
) -> dict[str, list[Label]]:
    """Each rule's, from the text in any of these columns."""
    texts = [
        " | ".join(cell for cell in row if isinstance(cell, str))
        for row in zip(*columns, strict=True)
    ]
    votes = rule_votes(texts, _read(options))
    if idle := [name for name, own in votes.items() if own.count(None) == len(own)]:
        warnings.warn(
            f"No row matches {', '.join(map(repr, idle)):.200}.", stacklevel=1
        )
    return votes


def _read(options: Options) -> dict[str, str]:
    plain = Options("", options.rules, encoding=options.encoding)
    source = files.open_source(options.rules, _COLUMNS, plain)
    rows = [row for batch in source.batches() for row in batch if cells.is_data(row)]
    columns = cells.filled_columns(rows, map(source.position, _COLUMNS))
    rules: dict[str, tuple[str, str]] = {}
    for pair in zip(*columns, strict=True):
        phrase, label = (cells.as_text(cell).strip() for cell in pair)
        if not (phrase and label):
            raise ValueError(
                f"{options.rules}: {phrase or label!r} needs both a phrase and a label."
            )
        first = rules.setdefault(cells.folded(phrase), (phrase, label))[1]
        if cells.folded(first) != cells.folded(label):
            raise ValueError(
                f"{options.rules} gives {phrase!r} to both {first!r} and {label!r}."
            )
    if not rules:
        raise ValueError(f"{options.rules} has no rule below its header.")
    return dict(rules.values())
