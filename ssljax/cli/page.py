"""The report as one web page, which needs no other file and runs no script."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ssljax._base.files import write_atomically
from ssljax._base.types import Label
from ssljax.estimate.classes import ClassFindings, in_brief, weakest_first
from ssljax.estimate.intervals import Interval

_MOST_ROWS = 300
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { font-size: 1.15rem; margin: 2rem 0 .3rem }
p { margin: .4rem 0; max-width: 46rem }
table { border-collapse: collapse; font-size: .9rem; display: block; overflow-x: auto }
th, td { text-align: left; padding: .25rem 1rem .25rem 0; border-bottom: 1px solid #dde }
td { max-width: 24rem }
td:has(svg) { white-space: nowrap }
svg { vertical-align: middle; font-size: 12px }
svg:not(td *) { max-width: 100% }
</style>"""  # noqa: E501
_BLUE, _PALE, _GRID = "#2463a6", "#a9c6e6", "#e6e8ee"
_WIDTH, _HEIGHT, _LEFT, _TOP = 420, 200, 70, 12


class Markup(str):
    """HTML of our own. Any other text is escaped."""


class Page:
    """Parts, in the order in which they are added."""

    def __init__(self, title: str) -> None:
        self._parts = [_HEAD, _tag("title", title), _tag("h1", title)]

    def section(self, title: str, *paragraphs: str) -> None:
        self._parts.append(_tag("h2", title))
        self._parts += [_tag("p", text) for text in paragraphs if text]

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        lines = ["".join(_tag("th", cell) for cell in header)]
        lines += [
            "".join(_tag("td", cell) for cell in row) for row in rows[:_MOST_ROWS]
        ]
        self._parts += ["<table>", *(f"<tr>{line}</tr>" for line in lines), "</table>"]
        if rest := rows[_MOST_ROWS:]:
            self._parts.append(_tag("p", f"And {len(rest):,} more."))

    def classes(
        self,
        found: Mapping[Label, ClassFindings],
        rows: str,
        **more: Mapping[Label, str],
    ) -> None:
        """Each class's recall and precision, as measured on `rows`."""
        self.section(
            "Each class",
            "Recall is the share of a class's rows that the model finds. Precision is "
            "the share of the rows that it gives to the class that belong there. Both "
            f"are measured on {rows}; the brackets and the pale bars show the range in "
            "which the true figure is likely to lie. The weakest class comes first.",
        )
        self.table(
            ["Class", "Rows tested", "Recall", "Precision", "Taken for", *more],
            [
                (
                    str(label),
                    f"{own.num_rows:,}",
                    *map(interval, own[:2]),
                    ", ".join(f"{c} ({share:.0%})" for c, share in own.confused_with),
                    *(column[label] for column in more.values()),
                )
                for label in weakest_first(found)
                for own in [found[label]]
            ],
        )

    def histogram(self, counts: np.ndarray) -> None:
        """Of the rows in each twentieth of confidence."""
        most = max(int(counts.max()), 1)
        unit = 4 * 10 ** max(len(str(most)) - 2, 0)
        top, step = math.ceil(most / unit) * unit, _WIDTH / len(counts)
        bars = (
            f'<rect x="{_LEFT + at * step:.1f}" y="{_y(n / top):.1f}" '
            f'width="{step - 1:.1f}" height="{_HEIGHT * n / top:.1f}" fill="{_BLUE}"/>'
            for at, n in enumerate(counts.tolist())
        )
        self._plot(bars, "Rows", [f"{top * n // 4:,}" for n in range(5)])

    def reliability(self, confidences: np.ndarray, rates: Interval[np.ndarray]) -> None:
        """How often rows are right at each confidence."""
        marks = [_line(0, 0, 1, 1, "#888", 'stroke-dasharray="3"')]
        for x, rate, low, high in zip(confidences, *rates, strict=True):
            marks += [
                _line(x, low, x, high, _PALE, 'stroke-width="4"'),
                f'<circle cx="{_x(x):.1f}" cy="{_y(rate):.1f}" r="4" fill="{_BLUE}"/>',
            ]
        self._plot(marks, "Share that is right", [f"{n / 4:.0%}" for n in range(5)])

    def write(self, path: str) -> None:
        with write_atomically(path) as file:
            file.write("\n".join([*self._parts, "</html>\n"]).encode(errors="replace"))

    def _plot(self, marks: Iterable[str], title: str, ticks: Sequence[str]) -> None:
        """Against confidence, with five ticks on each axis."""
        frame = []
        for n, tick in enumerate(ticks):
            frame += [
                _line(0, n / 4, 1, n / 4, _GRID),
                _text(_LEFT - 6, _y(n / 4) + 4, tick, 'text-anchor="end"'),
                _text(_x(n / 4), _y(0) + 16, f"{n / 4:.0%}"),
            ]
        turned = f'text-anchor="middle" transform="rotate(-90 12 {_y(0.5)})"'
        frame += [
            _text(_x(0.5), _y(0) + 34, "Confidence"),
            _text(12, _y(0.5), title, turned),
        ]
        width, height = _x(1) + 20, _y(0) + 40
        self._parts.append(
            f'<svg role="img" aria-label="{title}, by confidence" width="{width}" '
            f'viewBox="0 0 {width} {height}">{"".join([*frame, *marks])}</svg>'
        )


def interval(found: Interval[float]) -> str:
    """A share with its range, as a bar and in figures."""
    if math.isnan(found.estimate):
        return "no row"
    middle, low, high = (100 * end for end in found)
    return _bar(
        f'<rect x="{low:.1f}" width="{high - low:.1f}" height="10" fill="{_PALE}"/>'
        f'<rect x="{0.97 * middle:.1f}" width="3" height="10" fill="{_BLUE}"/>',
        in_brief(found),
    )


def share(part: float) -> str:
    """A share, as a bar and in figures."""
    mark = f'<rect width="{100 * part:.1f}" height="10" fill="{_BLUE}"/>'
    return _bar(mark, f"{part:.1%}")


def _bar(marks: str, figures: str) -> Markup:
    ground = f'<rect width="100" height="10" fill="{_GRID}"/>'
    return Markup(f'<svg width="100" height="10">{ground}{marks}</svg> {figures}')


def _tag(name: str, text: str) -> str:
    return f"<{name}>{text if isinstance(text, Markup) else html.escape(text)}</{name}>"


def _x(part: float) -> float:
    return _LEFT + _WIDTH * part


def _y(part: float) -> float:
    return _TOP + _HEIGHT * (1 - part)


def _line(
    x: float, y: float, to_x: float, to_y: float, color: str, more: str = ""
) -> str:
    path = f"M{_x(x):.1f} {_y(y):.1f}L{_x(to_x):.1f} {_y(to_y):.1f}"
    return f'<path d="{path}" stroke="{color}" {more}/>'


def _text(x: float, y: float, text: str, more: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {more}>{text}</text>'
