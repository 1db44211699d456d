"""What each key does. Editing keys that are not named here are prompt_toolkit's Emacs ones."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from prompt_toolkit.filters import Condition
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from finback.core.language import tr
from finback.frontends.terminal.menus import Menu
from finback.frontends.terminal.screen import Screen

SHORTCUTS = ("s-tab", "c-b", "c-o", "c-t")
"""Keys whose work is the backend's."""


def bindings(screen: Screen) -> KeyBindings:
    for shift_enter in ("\x1b[13;2u", "\x1b[27;2;13~"):
        ANSI_SEQUENCES[shift_enter] = Keys.ControlJ
    keys, do = KeyBindings(), Keyboard(screen)
    handlers: dict[str, Callable[[KeyPressEvent], Any]] = {
        "enter": do.enter,
        "c-j": do.new_line,
        "escape enter": do.new_line,
        "escape": do.escape,
        "c-c": do.control_c,
        "<sigint>": do.control_c,
        "c-d": do.control_d,
        "tab": do.tab,
        "up": partial(do.arrow, -1),
        "down": partial(do.arrow, 1),
        "c-p": partial(do.arrow, -1),
        "c-n": partial(do.arrow, 1),
        "c-r": do.search_history,
        "c-g": do.external_editor,
        "c-z": lambda event: screen.suspend(),
        "c-space": _ignore,  # switches input methods; Emacs would start a selection and drop keys
        "c-q": _ignore,
        "<bracketed-paste>": do.paste,
        **{key: partial(do.shortcut, key) for key in SHORTCUTS},
    }
    for sequence, handler in handlers.items():
        keys.add(*sequence.split())(handler)
    keys.add("backspace", filter=Condition(lambda: not do.buffer.selection_state))(do.backspace)
    for digit in "123456789":
        keys.add(digit, filter=Condition(do.choosing))(do.number)
    modal = Condition(lambda: bool((q := screen.question) and q.numbered and not q.unasked))
    keys.add("<any>", filter=modal)(_ignore)
    return keys


def _ignore(event: KeyPressEvent) -> None:
    pass


class Keyboard:
    def __init__(self, screen: Screen) -> None:
        self.screen, self.draft, self.buffer = screen, screen.draft, screen.draft.buffer

    def choosing(self) -> bool:
        question = self.screen.question
        return bool(question and question.numbered and question.listens(self.buffer.text))

    def enter(self, event: KeyPressEvent) -> None:
        question, typed = self.screen.question, self.buffer.text
        if question and question.listens(typed):
            if not question.menu.choices:
                question.settle(self.draft.unfolded(typed).strip())
            elif question.menu.matches:
                question.settle(question.menu.selected)
        elif re.search(r"(^|\s)\\$", self.buffer.document.text_before_cursor):
            self.buffer.delete_before_cursor()
            self.new_line(event)
        elif not self._complete().startswith("@"):
            self.draft.send(self.draft.take())
            self.screen.edited()

    def new_line(self, event: KeyPressEvent) -> None:
        self.buffer.insert_text("\n")

    def backspace(self, event: KeyPressEvent) -> None:
        self.draft.delete_back()

    def paste(self, event: KeyPressEvent) -> None:
        question = self.screen.question
        if not question or question.unasked or not question.numbered:
            self.draft.paste(event.data)

    def number(self, event: KeyPressEvent) -> None:
        if (question := self.screen.question) and int(event.data) <= len(question.menu.choices):
            question.settle(int(event.data) - 1)

    def tab(self, event: KeyPressEvent) -> None:
        self._complete()

    def arrow(self, step: int, event: KeyPressEvent) -> None:
        question = self.screen.question
        if question and question.menu.choices:
            question.aim(step, self.buffer.text)
        elif self.screen.suggestions.choices:
            self.screen.suggestions.move(step)
        elif not self.draft.move(step, *self.screen.draft_size) and not question:
            self.draft.recall(-step)
            self.screen.edited()

    def escape(self, event: KeyPressEvent) -> None:
        if self.screen.question:
            self.screen.question.settle(None)
        elif self.screen.suggestions.choices:
            self.screen.suggestions = Menu()
        else:
            self.screen.backend.interrupt()

    def control_c(self, event: KeyPressEvent) -> None:
        """Does the mildest thing that is left to do, and in the end leaves."""
        again = tr("Press Ctrl+C again to leave.")
        if self.screen.question:
            self.screen.question.settle(None)
        elif self.screen.backend.interrupt():
            return
        elif self.buffer.text:
            self.draft.history.append(self.draft.unfolded(self.draft.take()))
            self.screen.edited()
        elif self.screen.hint == again:
            self.screen.leave()
        else:
            self.screen.hint = again

    def control_d(self, event: KeyPressEvent) -> None:
        if self.buffer.text:
            self.buffer.delete()
        else:
            self.screen.leave()

    def shortcut(self, key: str, event: KeyPressEvent) -> None:
        self.screen.hint = ""
        self.screen.backend.shortcut(key)

    async def search_history(self, event: KeyPressEvent) -> None:
        if not self.screen.question:
            earlier = {text: " ".join(text[:2000].split()) for text in reversed(self.draft.history)}
            if text := await self.screen.choose(tr("Earlier messages"), earlier, searchable=True):
                self.draft.give_back(text)

    async def external_editor(self, event: KeyPressEvent) -> None:
        if not (self.screen.question and self.screen.question.secret):
            if sys.platform == "win32":
                os.environ.setdefault("EDITOR", "notepad")
            self.draft.set(self.draft.unfolded(self.buffer.text))
            await self.buffer.open_in_editor()

    def _complete(self) -> str:
        """Put the selected suggestion in place of the word at the caret, and return it."""
        menu = self.screen.suggestions
        if menu.selected is None:
            return ""
        choice = menu.choices[menu.selected]
        label, word = choice.label, choice.replaces
        if word == label:
            self.screen.suggestions = Menu()
            self.buffer.insert_text(" ")
            return ""
        self.buffer.delete_before_cursor(len(word))
        self.buffer.insert_text(label + " ")
        return label
