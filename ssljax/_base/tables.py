"""Tables in reports."""

import re
from collections.abc import Iterable, Sequence

_SIDES = {"<": "left", ">": "right"}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # After a row's end they are its options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)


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
    return _tabulated(rows, align, header, "plain").splitlines()


def markdown_table(
    rows: Iterable[Sequence[str]], align: str, header: Sequence[str]
) -> str:
    """As `table_lines`. Nothing in a cell is read as markup."""

    def plain(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|~$&]", r"\\\g<0>", " ".join(cell.split()))

    cells = [[*map(plain, row)] for row in rows]
    return _tabulated(cells, align, [*map(plain, header)], "pipe")


def latex_table(
    rows: Iterable[Sequence[str]], align: str, header: Sequence[str]
) -> str:
    """Likewise, as a `tabular` with the rules of booktabs."""

    def line(cells: Sequence[str]) -> str:
        plain = (" ".join(cell.split()).translate(_LATEX) for cell in cells)
        return (
            " & ".join(re.sub(r"(?<![^ (])-(?=\d)", "$-$", cell) for cell in plain)
            + r" \\"
        )

    columns = "".join(_SIDES[sign][0] for sign in align)
    top = rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(header), r"\midrule"
    return "\n".join([*top, *map(line, rows), r"\bottomrule", r"\end{tabular}"])


def _tabulated(
    rows: Iterable[Sequence[str]], align: str, header: Sequence[str], style: str
) -> str:
    from tabulate import tabulate  # Slow to import, and most programs print no table.

    sides = [_SIDES[sign] for sign in align]
    # It would otherwise read the class "007" as a number, and print 7.
    return tabulate(rows, header, style, disable_numparse=True, colalign=sides)
