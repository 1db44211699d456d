"""Lists to choose from: questions above the prompt, and suggestions below it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from msgspec import Struct

from finback.core.language import tr
from finback.frontends.terminal.lines import ACCENT, BOLD, DIM, Line, clip, padded, width_of, wrap

GUARD_SECONDS = 0.5
"""How long the keyboard must rest before a question that came unasked takes an answer."""


class Choice(Struct, frozen=True):
    label: str
    detail: str = ""
    replaces: str = ""
    """Of a suggestion: the text before the caret that it completes."""


class Menu:
    def __init__(self, choices: Sequence[Choice] = (), selected: int = 0) -> None:
        self.choices = choices
        self.matches = list(range(len(choices)))
        self._row = selected

    @property
    def selected(self) -> int | None:
        return self.matches[self._row] if self.matches else None

    def move(self, step: int) -> None:
        self._row = (self._row + step) % max(1, len(self.matches))

    def search(self, query: str) -> None:
        words = query.casefold().split()
        texts = (f"{choice.label} {choice.detail}".casefold() for choice in self.choices)
        self.matches = [n for n, text in enumerate(texts) if all(w in text for w in words)]
        self._row = 0

    def rows(self, width: int, height: int, numbered: bool = False, on: bool = True) -> list[Line]:
        """Numbered choices are shown whole, and others take one row each."""
        top = max(0, min(self._row - height // 2, len(self.matches) - height))
        shown = {n: self.choices[n] for n in self.matches[top : top + height]}
        column = max((width_of([("", c.label[:width])]) for c in shown.values()), default=0)
        column = min(column, width * 2 // 3) + 2
        rows: list[Line] = []
        for n, choice in shown.items():
            chosen = on and n == self.selected
            pointer = [(ACCENT, "❯ " if chosen else "  ")]
            label = [(ACCENT if chosen else "" if on else DIM, choice.label)]
            detail = [(DIM, choice.detail)]
            pointer += [(DIM, f"{n + 1}. ")] if numbered else []
            if not numbered:
                text = padded(label, column) + detail if choice.detail else label
                rows.append(clip(pointer + text, width))
            elif choice.detail and column <= width // 2:
                rows += wrap(detail, width, pointer + padded(label, column))
            else:  # no room for a second column
                rows += wrap([*label, (DIM, f"  {choice.detail}".rstrip())], width, pointer)
        return rows


class Question:
    """With no choices, the answer is typed. An `unasked` one leaves typing to the draft."""

    def __init__(
        self,
        title: str,
        menu: Menu,
        *,
        searchable: bool = False,
        unasked: bool = False,
        secret: bool = False,
    ) -> None:
        self.title, self.menu = title, menu
        self.searchable, self.unasked, self.secret = searchable, unasked, secret
        self.answer: asyncio.Future[int | str | None] = asyncio.get_running_loop().create_future()
        self._disturbed = time.monotonic()
        self._aimed = False

    @property
    def numbered(self) -> bool:
        return bool(self.menu.choices) and not self.searchable

    def settle(self, answer: int | str | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    def disturb(self) -> None:
        """The question has just appeared, or a key has just gone to the draft."""
        self._disturbed, self._aimed = time.monotonic(), False

    def aim(self, step: int, draft: str) -> None:
        """An arrow key. Over a draft, the first one only turns to the question."""
        if self.listens(draft):
            self.menu.move(step)
        self._aimed = self._rested

    def listens(self, draft: str) -> bool:
        return not self.unasked or (self._rested and (self._aimed or not draft))

    @property
    def _rested(self) -> bool:
        return time.monotonic() - self._disturbed >= GUARD_SECONDS

    def rows(self, width: int, height: int, draft: str) -> list[Line]:
        """As many choices as fit under the title, and at least the selected one."""
        title = wrap([(BOLD, self.title)], width)
        for count in range(10, 0, -1):
            rows = title + self.menu.rows(width, count, self.numbered, self.listens(draft))
            if len(rows) <= height:
                break
        if self.searchable and not self.menu.matches:
            rows.append([(DIM, "  " + tr("Nothing matches."))])
        return [*rows, []] if self.menu.choices and len(rows) < height else rows

    def hint(self, draft: str) -> str:
        if self.searchable:
            return tr("Type to search · ↑↓ move · Enter chooses · Esc cancels")
        if not self.numbered:
            return tr("Enter confirms · Esc cancels")
        if self.listens(draft):
            return tr("A number or Enter chooses · ↑↓ move · Esc cancels")
        return tr("↑↓ turns to the question · Keys go to your draft") if draft else ""
