"""The message being typed: its folded pastes, its history, and how it is drawn."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from msgspec import Struct
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Point
from prompt_toolkit.document import Document
from prompt_toolkit.utils import get_cwidth

from finback.core.language import tr
from finback.frontends.terminal.lines import ACCENT, WARNING, Line, joined, row_spans, safe

FOLD_LINES, FOLD_CHARACTERS = 10, 1000


class Entry(Struct, frozen=True):
    typed: str
    """As it stood on the screen. Commands and mentions count only here, not inside a fold."""
    text: str


class _Cell(Struct, frozen=True):
    """How the character at `index` is drawn."""

    index: int
    shown: str


class Draft:
    def __init__(self) -> None:
        self.buffer = Buffer(multiline=True, tempfile_suffix=".md")
        self.sent: asyncio.Queue[Entry] = asyncio.Queue()
        self.history: list[str] = []
        """Oldest first."""
        self._folds: dict[str, str] = {}
        self._as_typed: dict[str, str] = {}
        """How each text that was sent stood on the screen, so that a command stays one."""
        self._aside: Document | None = None
        self._back = 0
        self._unsent = ""

    def set(self, text: str) -> None:
        self.buffer.document = Document(text)

    def paste(self, text: str) -> None:
        self.buffer.insert_text(self.folded(re.sub(r"\r\n?", "\n", text)))

    def folded(self, text: str) -> str:
        count = text.rstrip("\n").count("\n") + 1
        if count <= FOLD_LINES and len(text) <= FOLD_CHARACTERS:
            return text
        size = tr("{count:,} lines", count=count)
        size = size if count > 1 else tr("{count:,} characters", count=len(text))
        label = tr("[paste {n}: {size}]", n=len(self._folds) + 1, size=size)
        self._folds[label] = text
        return label

    def unfolded(self, typed: str) -> str:
        return re.sub(r"\[[^\[\]]+\]", lambda label: self._folds.get(label[0], label[0]), typed)

    def delete_back(self) -> None:
        """A fold goes as a whole."""
        before = self.buffer.document.text_before_cursor
        self.buffer.delete_before_cursor(
            next((len(f) for f in self._folds if before.endswith(f)), 1)
        )

    def take(self) -> str:
        typed, self._back = self.buffer.text, 0
        self.buffer.reset()
        return typed

    def send(self, typed: str) -> None:
        if text := self.unfolded(typed).strip():
            self._as_typed[text] = typed.strip()
            self.sent.put_nowait(Entry(typed.strip(), text))

    @property
    def is_empty(self) -> bool:
        return not (self._aside or self.buffer.document).text

    def _refolded(self, text: str) -> str:
        return self._as_typed.get(text) or self.folded(text)

    def give_back(self, text: str) -> None:
        """Put a message that was not delivered ahead of what is being typed."""
        draft = self._aside or self.buffer.document
        draft = Document("\n".join(filter(None, [self._refolded(text), draft.text])))
        if self._aside:
            self._aside = draft
        else:
            self.buffer.document = draft

    @contextmanager
    def set_aside(self, text: str) -> Iterator[None]:
        """Lend the buffer to a question, starting with `text`."""
        self._aside = self.buffer.document
        self.buffer.reset(Document(text))
        try:
            yield
        finally:
            self.buffer.reset(self._aside)
            self._aside = None

    def recall(self, step: int) -> None:
        """Go back in the history by `step`, or forward to what was being typed."""
        if 0 <= (back := self._back + step) <= len(self.history):
            self._unsent = self._unsent if self._back else self.buffer.text
            self.set(self._refolded(self.history[-back]) if back else self._unsent)
            self._back = back

    @property
    def recalling(self) -> bool:
        """The history is being leafed through: its message is untouched, even by the caret."""
        at_end = self.buffer.document.is_cursor_at_the_end
        return bool(self._back) and at_end and self.buffer.text == self.history[-self._back]

    def move(self, step: int, width: int, height: int) -> bool:
        """Move the caret up or down a row as it is drawn. False if there is none to move to."""
        rows, y = self._layout(width, height)
        if self.recalling or not 0 <= y + step < len(rows):
            return False
        caret = self.buffer.cursor_position
        column = sum(get_cwidth(cell.shown) for cell in rows[y] if cell.index < caret)
        for cell in rows[y + step]:
            if (column := column - get_cwidth(cell.shown)) < 0:
                break
        self.buffer.cursor_position = cell.index
        return True

    def rows(self, width: int, height: int, secret: bool) -> tuple[list[Line], Point]:
        """The rows around the caret, and its place in them, counted in characters."""
        document = self.buffer.document
        rows, y = self._layout(width, height, secret)
        x = 2 + sum(len(c.shown) for c in rows[y] if c.index < document.cursor_position)
        selected = range(*document.selection_range())
        mark = (WARNING if document.text.startswith("!") else ACCENT) + " bold"
        top = max(0, y + 1 - height)
        lines: list[Line] = []
        for n, row in enumerate(rows[top : top + height], top):
            text = joined(("reverse" if c.index in selected else "", c.shown) for c in row)
            lines.append([("", "  ") if n else (mark, "› "), *text])
        return lines, Point(x, y - top)

    def _layout(
        self, width: int, height: int, secret: bool = False
    ) -> tuple[list[list[_Cell]], int]:
        """The rows within a window's reach of the caret, and the caret's row."""
        text, caret, reach = self.buffer.text, self.buffer.cursor_position, width * height
        start = max(0, (caret // reach - 1) * reach)
        rows: list[list[_Cell]] = []
        for line in text[start : caret + reach].split("\n"):
            shown = ["•" if secret else safe([("", character)])[0][1] for character in line]
            shown.append(" ")  # for the caret to stand on at the end
            cells = [_Cell(index, cell) for index, cell in enumerate(shown, start)]
            starts = [first for first, _ in row_spans(shown, width - 2)]
            rows += [cells[a:b] for a, b in pairwise([*starts, len(cells)]) if a < b]
            start += len(cells)
        return rows, sum(row[-1].index < caret for row in rows)
