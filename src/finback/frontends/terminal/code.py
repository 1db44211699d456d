"""Highlighted code and coloured diffs."""

from __future__ import annotations

from collections.abc import Iterable

from pygments.lexer import Lexer
from pygments.lexers import TextLexer, get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String
from pygments.util import ClassNotFound

from finback.core.effects import Diff
from finback.frontends.terminal.lines import (
    ACCENT,
    BAD,
    DIM,
    GOOD,
    WARNING,
    Line,
    clip,
    joined,
    wrap,
)
from finback.host.snapshots.hunks import edits

_CONTEXT_CHARACTERS, _CONTEXT_LINES = 2000, 2
_STYLES = {
    Comment: DIM,
    Keyword: "class:keyword",
    Operator.Word: "class:keyword",
    String: GOOD,
    Number: WARNING,
    Name.Function: ACCENT,
    Name.Class: ACCENT,
    Name.Builtin: ACCENT,
    Name.Tag: ACCENT,
    Generic.Inserted: GOOD,
    Generic.Deleted: BAD,
}
_SIGNS = {"+": GOOD, "-": BAD, "\\": DIM}


class Highlighter:
    """Takes a line at a time, and reads again only what an open string or comment needs."""

    def __init__(self, language: str) -> None:
        try:
            self._lexer: Lexer = get_lexer_by_name(language)
        except ClassNotFound:
            self._lexer = TextLexer()
        self._context = ""

    def line(self, text: str) -> Line:
        if len(text) > _CONTEXT_CHARACTERS:
            return [("", text)]
        start, source = len(self._context), f"{self._context}{text}\n"
        line: Line = []
        position, inside = 0, False
        for _, token, value in self._lexer.get_tokens_unprocessed(source):
            kinds = token.split()  # from the most general to the token itself
            style = next((_STYLES[kind] for kind in kinds if kind in _STYLES), "")
            line.append((style, value[max(0, start - position) :].removesuffix("\n")))
            position += len(value)
            inside = String in kinds or Comment.Multiline in kinds
        self._context = source if inside and len(source) < _CONTEXT_CHARACTERS else ""
        whole = "".join(piece for _, piece in line) == text
        return joined(line) if whole else [("", text)]


def diff_lines(diff: Diff) -> list[Line]:
    """The changed lines, and a few on each side of them."""
    old, new = _split(diff.old), _split(diff.new)
    signed: list[bytes] = []
    done = 0
    for edit in edits(old, new):
        signed += [b" " + text for text in old[done : edit.start]]
        signed += [b"-" + text for text in old[edit.start : edit.end]]
        signed += [b"+" + text for text in edit.lines]
        done = edit.end
    signed += [b" " + text for text in old[done:]]
    rows = numbered((text.decode() for text in signed), diff.line, diff.line)
    changed = [n for n, text in enumerate(signed) if not text.startswith(b" ")]
    near = {n + step for n in changed for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    lines: list[Line] = []
    for n, row in enumerate(rows):
        if n in near:
            if lines and n - 1 not in near:
                lines.append([(DIM, "     ⋮")])
            lines.append(row)
    return lines


def fitted(line: Line, width: int) -> list[Line]:
    """A line of a diff. A changed one is wrapped, since the change may be at its end."""
    margin, text = line[:2], line[2:]
    changed = any(style != DIM for style, _ in margin)
    return wrap(text, width, margin) if changed else [clip(line, width)]


def _split(text: str) -> list[bytes]:
    return text.encode(errors="backslashreplace").removesuffix(b"\n").split(b"\n") if text else []


def numbered(signed: Iterable[str], old: int, new: int) -> list[Line]:
    """Lines of a unified diff, after their numbers in the file."""
    lines: list[Line] = []
    known = old > 0
    for text in signed:
        sign, text = text[:1], text[1:].removesuffix("\r")
        number = old if sign == "-" else new
        label = number if known and sign != "\\" else ""
        style = _SIGNS.get(sign, DIM)
        lines.append([(DIM, f"{label:>6} "), (style, f"{sign} "), (style, text)])
        old += sign in " -"
        new += sign in " +"
    return lines
