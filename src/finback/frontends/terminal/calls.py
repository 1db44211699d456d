"""How a tool call looks while it runs, and once it has finished."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable

from finback.app.figures import clock
from finback.core import events as ev
from finback.core.effects import Diff
from finback.core.language import tr
from finback.core.toolnames import describe
from finback.frontends.terminal.code import diff_lines, fitted
from finback.frontends.terminal.lines import (
    ACCENT,
    BAD,
    BOLD,
    DIM,
    GOOD,
    WARNING,
    Line,
    clip,
    width_of,
)
from finback.frontends.wording import GAP, SAVED, for_user
from finback.host.output import clean

LIVE_LINES, RESULT_LINES = 5, 3
DIFF_ROWS, ROWS_A_LINE = 24, 4
SHELLS = ("bash", "pwsh")
_BAR = (DIM, "  │ ")
Mask = Callable[[str], str]


def spinner() -> str:
    return "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"[int(time.monotonic() * 10) % 10]


def _time_taken(seconds: float) -> Line:
    return [(DIM, f"  {clock(seconds)}")] if seconds >= 1 else []


def _title(mark: tuple[str, str], name: str, subject: str, notes: Line, width: int) -> Line:
    first, _, more = subject.strip().partition("\n")
    start = [mark, ("", " "), (BOLD, name), ("", f" {first}"), (DIM, " …" if more else "")]
    room = max(width // 2, width - width_of(notes))
    return clip(clip(start, room) + notes, width)


class Running:
    def __init__(self, name: str, subject: str) -> None:
        self.name, self.subject, self.started = name, subject, time.monotonic()
        self._tail: deque[str] = deque(maxlen=LIVE_LINES)

    def output(self, text: str) -> None:
        self._tail.extend(clean(text).splitlines())

    def rows(self, width: int) -> list[Line]:
        notes = _time_taken(time.monotonic() - self.started)
        head = _title((ACCENT, spinner()), self.name, self.subject, notes, width)
        return [head, *(clip([_BAR, (DIM, line)], width) for line in self._tail)]


def finished(event: ev.CallFinished, width: int, mask: Mask) -> list[Line]:
    name, subject = describe(event.call)
    failed = event.result.is_error or bool(event.exit_code)
    mark = (BAD, "✗") if failed else (GOOD, "●")
    if event.denied:
        mark = (WARNING, "○")
    notes = _time_taken(event.seconds)
    if event.exit_code:
        notes.insert(0, (BAD, "  " + tr("exit {code}", code=event.exit_code)))
    body: list[Line] = []
    if event.diff:
        body = _start_of_diff(event.diff, width)
    elif name in (*SHELLS, "ask_user") or failed:
        body = _few_lines(event, from_the_end=name in SHELLS)
    return [_title(mark, name, mask(subject), notes, width), *(clip(row, width) for row in body)]


def _start_of_diff(diff: Diff, width: int) -> list[Line]:
    lines, rows = diff_lines(diff), list[Line]()
    for n, line in enumerate(lines):
        if len(rows) >= DIFF_ROWS and n < len(lines) - 1:  # one line takes no more than saying so
            return [*rows, [(DIM, "       " + _more(len(lines) - n))]]
        rows += fitted(clip(line, ROWS_A_LINE * width), width)
    return rows


def _few_lines(event: ev.CallFinished, from_the_end: bool) -> list[Line]:
    text = clean(event.denied or event.result.text).removesuffix(f"[Exit code {event.exit_code}]")
    lines = [line for line in for_user(SAVED.sub("", text)).splitlines() if line.strip(" \t-=")]
    if len(lines) > RESULT_LINES + 1:
        omitted = sum(int(last) - int(first) for first, last in GAP.findall(text))
        more = _more(len(lines) + omitted - RESULT_LINES)
        lines = [more, *lines[-RESULT_LINES:]] if from_the_end else [*lines[:RESULT_LINES], more]
    return [[_BAR, (DIM, line)] for line in lines]


def in_full(event: ev.CallFinished, mask: Mask) -> list[Line]:
    name, subject = describe(event.call)
    head = [[(BOLD, line)] for line in f"{name} {mask(subject)}".split("\n")]
    text = [[("", line)] for line in for_user(clean(event.result.text)).splitlines()]
    return head + (diff_lines(event.diff) if event.diff else text)


def todo_rows(todos: tuple[ev.Todo, ...], width: int, mask: Mask) -> list[Line]:
    looks = {"completed": (DIM, "✓"), "in_progress": (ACCENT, "▸"), "pending": ("", "·")}
    rows = []
    for todo in todos:
        style, mark = looks[todo.status]
        rows.append(clip([(style, f"  {mark} {mask(todo.content)}")], width))
    return rows


def _more(count: int) -> str:
    return tr("… {count:,} more lines (Ctrl+T)", count=count)
