"""Styled lines, measured in terminal cells. Text is made harmless here, and is never markup."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from prompt_toolkit.styles import Style
from prompt_toolkit.utils import get_cwidth

from finback.core.printable import printable

Line = list[tuple[str, str]]
"""Pieces of text, each after its style."""

DIM, BOLD, ACCENT = "class:dim", "bold", "class:accent"
GOOD, BAD, WARNING = "class:good", "class:bad", "class:warning"
_CLOSING = "，。、；：！？）》」』”’"


def palette(theme: str = "auto") -> Style:
    """Only the terminal's own sixteen colours, so that its colour scheme decides."""
    light_background = os.environ.get("COLORFGBG", "").endswith((";7", ";15"))
    light = theme == "light" or (theme == "auto" and light_background)
    accent, warning = ("ansiblue", "ansimagenta") if light else ("ansicyan", "ansiyellow")
    return Style.from_dict(
        {
            "dim": "dim",
            "accent": accent,
            "warning": warning,
            "good": "ansigreen",
            "bad": "ansired",
            "keyword": "ansimagenta",
        }
    )


def safe(line: Line, tab: str = "    ") -> Line:
    """With every control character but the tab spelled out."""
    return [(s, printable(text).replace("\n", "\\n").replace("\t", tab)) for s, text in line]


def visible(text: str) -> str:
    """For what the user must vouch for: characters that draw nothing are spelled out too."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def width_of(line: Line) -> int:
    return sum(sum(map(get_cwidth, text)) for _, text in line)


def clip(line: Line, width: int) -> Line:
    """One row, ending in an ellipsis if there was more."""
    line = safe([(style, text[: 4 * width + 4]) for style, text in line])
    if width_of(line) <= width:
        return line
    cells, used = [], 1
    for cell in _cells(line):
        if (used := used + get_cwidth(cell[1])) > width:
            break
        cells.append(cell)
    return [*joined(cells), (DIM, "…")]


def padded(label: Line, width: int) -> Line:
    """As the first of two columns: exactly `width` cells, of which the last two are blank."""
    label = clip(label, width - 2)
    return [*label, ("", " " * (width - width_of(label)))]


def hints(text: str, width: int) -> str:
    """As many of the hints between the dots as fit whole."""
    while " · " in text and width_of([("", text)]) > width:
        text = text.rpartition(" · ")[0]
    return text


def wrap(line: Line, width: int, first: Line | None = None, rest: Line | None = None) -> list[Line]:
    """Rows, each after a margin: `first`, and then `rest`."""
    first = first or []
    rest = [("", " " * width_of(first))] if rest is None else rest
    cells = list(_cells(safe(line)))
    spans = row_spans([character for _, character in cells], max(2, width - width_of(first)))
    return [[*(rest if n else first), *joined(cells[a:b])] for n, (a, b) in enumerate(spans)]


def row_spans(cells: Sequence[str], room: int) -> Iterator[tuple[int, int]]:
    """Where each row starts and ends. Rows break at spaces and beside wide characters.

    A space that does not fit belongs to no row.
    """
    start = gap = used = 0
    may_break = False
    for n, cell in enumerate(cells):
        size = get_cwidth(cell)
        if (may_break or size == 2) and cell not in _CLOSING:
            gap = n
        may_break = cell == " " or size == 2
        used += size
        if used > room and n > start:
            end = gap if gap > start and cell != " " else n
            yield start, end
            start = end + (cell == " ")
            used = sum(map(get_cwidth, cells[start : n + 1]))
    yield start, len(cells)


def paragraphs(text: str, width: int, style: str = "", margin: Line | None = None) -> list[Line]:
    """Plain text of any number of lines. Only its first row has the `margin`."""
    blank = [("", " " * width_of(margin or []))]
    return [
        row
        for n, line in enumerate(re.split(r"\r?\n", text))
        for row in wrap([(style, line)], width, blank if n else margin)
    ]


def trimmed(line: Line) -> Line:
    """Without spaces at its end, which a narrowed window would wrap into blank rows."""
    cells = list(_cells(line))
    while cells and cells[-1][1] == " ":
        cells.pop()
    return joined(cells)


def joined(cells: Iterable[tuple[str, str]]) -> Line:
    runs = groupby(cells, key=lambda cell: cell[0])
    return [(style, "".join(text for _, text in run)) for style, run in runs]


def _cells(line: Line) -> Iterator[tuple[str, str]]:
    return ((style, character) for style, text in line for character in text)
