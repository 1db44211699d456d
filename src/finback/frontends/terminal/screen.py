"""What is on the screen: work in progress, a question, the draft and the footer."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import TypeVar

from prompt_toolkit.data_structures import Point

from finback import __version__
from finback.core.errors import FinbackError
from finback.core.language import tr
from finback.core.secrets import Secrets
from finback.frontends.terminal.display import Display, Frame
from finback.frontends.terminal.draft import Draft
from finback.frontends.terminal.lines import ACCENT, BAD, DIM, Line, clip, hints, paragraphs
from finback.frontends.terminal.menus import Choice, Menu, Question

T = TypeVar("T")
SMALL_ROOM, SUGGESTED_ROWS = 6, 7


class Backend:
    """What the screen needs of the program behind it. These answers serve while that loads."""

    def live(self, width: int) -> list[Line]:
        """The work in progress."""
        return []

    def footer(self, width: int) -> Line:
        return [(DIM, "  " + tr("Starting…"))]

    def suggest(self, before_caret: str) -> list[Choice]:
        return []

    def interrupt(self) -> bool:
        """Stop the work. False if there was none."""
        return False

    def shortcut(self, key: str) -> None:
        """A key of `keys.SHORTCUTS` was pressed."""

    @cached_property
    def secrets(self) -> Secrets:
        secrets = Secrets()
        secrets.learn(os.environ)
        return secrets


class Screen(Display):
    def __init__(self) -> None:
        self.backend = Backend()
        self.draft = Draft()
        self.question: Question | None = None
        self.suggestions = Menu()
        self.hint = ""
        """Takes the footer's place until the next key."""
        self._one_question = asyncio.Lock()
        super().__init__(self.draft.buffer)
        self.draft.buffer.on_text_changed += lambda _: self.edited()
        self.draft.buffer.on_cursor_position_changed += lambda _: self.update_suggestions()

    # Printing

    def mask(self, text: str) -> str:
        return self.backend.secrets.mask(text)

    def say(self, text: str, style: str = "") -> None:
        self.print(paragraphs(self.mask(text), self.width, style))

    def fail(self, error: BaseException) -> None:
        """Neither bad input nor a fault of ours ends the conversation."""
        if isinstance(error, FinbackError | OSError):
            self.say(str(error), BAD)
        else:
            self.say(tr("Internal error: {error!r}", error=error), BAD)

    def print_title(self) -> None:
        folder = ""
        with suppress(OSError):  # opening the session will say that the folder is gone
            folder, home = os.getcwd(), os.path.expanduser("~")
            if (folder + os.sep).startswith(home + os.sep):
                folder = "~" + folder[len(home) :]
        self.print([[(f"{ACCENT} bold", "finback"), (DIM, f" {__version__}  "), ("", folder)]])

    # Asking. The answer is None if the user backs out.

    async def choose(
        self,
        title: str,
        choices: Mapping[T, Choice | str],
        *,
        selected: T | None = None,
        searchable: bool = False,
        unasked: bool = False,
    ) -> T | None:
        """The key of the choice that the user takes."""
        keys, shown = list(choices), choices.values()
        menu = Menu(
            [Choice(choice) if isinstance(choice, str) else choice for choice in shown],
            0 if selected is None else keys.index(selected),
        )
        n = await self._ask(Question(title, menu, searchable=searchable, unasked=unasked))
        return keys[n] if isinstance(n, int) else None

    async def enter(self, title: str, text: str = "", secret: bool = False) -> str | None:
        answer = await self._ask(Question(title, Menu(), secret=secret), text)
        return answer if isinstance(answer, str) else None

    async def _ask(self, question: Question, text: str = "") -> int | str | None:
        async with self._one_question:
            self.question, self.suggestions = question, Menu()
            if question.unasked:
                question.disturb()
                self.app.output.bell()
            with nullcontext() if question.unasked else self.draft.set_aside(text):
                self.app.invalidate()
                try:
                    return await question.answer
                finally:
                    self.question = None
                    self.app.invalidate()

    # Typing

    @property
    def draft_size(self) -> tuple[int, int]:
        return self.width, max(1, self.height // 2)

    def edited(self) -> None:
        self.hint = ""
        if self.question and self.question.searchable:
            self.question.menu.search(self.draft.buffer.text)
        elif self.question:
            self.question.disturb()
        self.update_suggestions()

    def update_suggestions(self) -> None:
        typed = self.draft.buffer.document.text_before_cursor
        wanted = not (self.question or self.draft.recalling)
        self.suggestions = Menu(self.backend.suggest(typed) if wanted else [])
        self.app.invalidate()

    # Drawing

    def compose(self) -> Frame:
        """The draft gets its rows first, then what is below it, then what is above."""
        question, typed, width = self.question, self.draft.buffer.text, self.width
        draft, caret = self.draft.rows(*self.draft_size, secret=bool(question and question.secret))
        room = self.height - len(draft)
        try:
            live = self.backend.live(width)
            below = [[(DIM, "─" * width)], *self._bottom(width, typed)]
        except Exception as error:
            live, below = [], [clip([(BAD, repr(error))], width)]
        if room < SMALL_ROOM:  # a question or the work matters more than the footer
            below = below[1:] if self.suggestions.choices or not (question or live) else []
        below = below[:room]
        room -= len(below)
        # Asked before the question is drawn, or its guard could end in between, with no next frame.
        moving = bool(live or (question and not question.listens("")))
        gap: list[Line] = [[]] if live or not self.after_gap else []
        above = [*live, *gap, *(question.rows(width, room, typed) if question else [])]
        above = above[max(0, len(above) - room) :]
        return Frame([*above, *draft, *below], Point(caret.x, len(above) + caret.y), moving)

    def _bottom(self, width: int, typed: str) -> list[Line]:
        if self.suggestions.choices:
            return self.suggestions.rows(width, SUGGESTED_ROWS)
        hint = self.hint or (self.question.hint(typed) if self.question else "")
        line = [(DIM, hints(f"  {hint}", width))] if hint else self.backend.footer(width)
        return [clip(line, width)]
