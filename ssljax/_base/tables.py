"""Tables in reports."""

from collections.abc import Iterable, Sequence

_SIDES = {"<": "left", ">": "right"}


def table_lines(
    rows: Iterable[Sequence[str]], align: str, header: Sequence[str] = ()
) -> list[str]:
    """Cells in columns, each of which `align` puts to the left or right: `<` or `>`.

    Examples:
        >>> rows = [("007", "1.10"), ("1e5", "12.50")]
        >>> print(*table_lines(rows, "<>", ("class", "loss")), sep="\\n")
        class      loss
        007        1.10
        1e5       12.50
    """
    from tabulate import tabulate  # Slow to import, and most programs print no table.

    sides = [_SIDES[sign] for sign in align]
    # It would otherwise read the class "007" as a number, and print 7.
    text = tabulate(rows, header, "plain", disable_numparse=True, colalign=sides)
    return text.splitlines()
