"""The one owner of the terminal, and the only file that bends prompt_toolkit's renderer.

Finished lines are printed once, into the terminal's own scrollback. Below them is a live area,
always shorter than the window, that a subclass composes for each frame.

`patch_stdout` and `run_in_terminal` would print above the prompt too, but they erase, print and
redraw in separate writes, which flickers while an answer streams.
"""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from prompt_toolkit.application import Application, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Point
from prompt_toolkit.layout import BufferControl, Layout, UIContent, Window
from prompt_toolkit.output import create_output
from prompt_toolkit.renderer import print_formatted_text
from prompt_toolkit.styles import DynamicStyle

from finback.frontends.terminal.bursts import open_keyboard
from finback.frontends.terminal.lines import Line, palette, safe, trimmed, width_of

FRAME_SECONDS = 0.08
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"
_ERASE_DOWN = "\x1b[K\x1b[C\x1b[J\x1b[D"
"""From the second column: what is erased from the top left corner, tmux saves to scrollback."""


class Frame(Struct, frozen=True):
    rows: list[Line]
    caret: Point
    moving: bool = False
    """It shows a clock or a spinner, so another frame should follow."""


class Display(ABC):
    def __init__(self, buffer: Buffer) -> None:
        """`buffer` is where prompt_toolkit's editing keys act."""
        self.style = palette()
        self.drawn = asyncio.Event()
        self.after_gap = True
        """Whether the last line printed was blank."""
        self._pending: list[Line] = []
        self._frame = Frame([], Point(0, 0))
        self._stale = False
        self._timer: asyncio.TimerHandle | None = None
        self._stop = _stopper()
        self.app = self._application(buffer)

    @abstractmethod
    def compose(self) -> Frame:
        """The live area as it is now."""

    @property
    def width(self) -> int:
        """One less than the window's, since terminals differ on writing to the last column."""
        return max(4, self.app.output.get_size().columns - 1)

    @property
    def height(self) -> int:
        return max(1, self.app.output.get_size().rows - 1)

    def print(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._pending.append(safe(line, tab="\t"))  # so that code is copied as it is
            self.after_gap = not any(text.strip() for _, text in line)
        self.refresh()

    def gap(self) -> None:
        if not self.after_gap:
            self.print([[]])

    def refresh(self) -> None:
        """Draw now, or at the next frame if one has just been drawn.

        prompt_toolkit's own `min_redraw_interval` would hold back the echo of keys too.
        """
        self._stale = True
        if not self._timer:
            self.app.invalidate()

    def flush(self) -> None:
        lines, self._pending = self._pending, []
        pieces: list[Any] = [piece for line in lines for piece in (*line, ("", "\n"))]
        print_formatted_text(self.app.output, pieces, self.style, color_depth=self.app.color_depth)

    def leave(self) -> None:
        if self.app.future and not self.app.future.done():
            self.app.exit()

    def suspend(self) -> None:
        run_in_terminal(self._stop)

    def _application(self, buffer: Buffer) -> Application[None]:
        output = create_output()
        output.enable_cpr = False  # type: ignore[attr-defined]  # the layout needs no position
        if sys.platform != "win32":
            output.erase_down = lambda: output.write_raw(_ERASE_DOWN)  # type: ignore[method-assign]
        canvas = _Canvas(buffer, lambda: self._frame)
        app: Application[None] = Application(
            Layout(Window(canvas, get_horizontal_scroll=lambda window: 0)),
            style=DynamicStyle(lambda: self.style),
            include_default_pygments_style=False,
            erase_when_done=True,
            input=open_keyboard(),
            output=output,
            max_render_postpone_time=None,
            before_render=self._before_render,
            after_render=lambda app: self.drawn.set(),
        )
        app.ttimeoutlen, app.timeoutlen = 0.025, 0.001  # Esc waits this long to be part of a key
        app._on_resize = app.invalidate  # type: ignore[method-assign]  # see _follow_rewrap
        return app

    def _before_render(self, app: Application[None]) -> None:
        self._follow_rewrap(app.output.get_size().columns)
        self._frame = self.compose()
        self._stale = self._frame.moving
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(FRAME_SECONDS, self._tick)
        if self._pending:
            with self._one_write():
                app.renderer.erase()
                self.flush()
                if not app.is_done:
                    app.renderer.render(app, app.layout)

    def _tick(self) -> None:
        self._timer = None
        if self._stale:
            self.app.invalidate()

    def _follow_rewrap(self, columns: int) -> None:
        """A narrowed window has wrapped the live rows, so their top is higher than it was."""
        drawn = self.app.renderer._last_size
        if drawn and columns < drawn.columns and _rewraps():
            sizes = (width_of(trimmed(row)) for row in self._frame.rows[: self._frame.caret.y])
            self.app.output.cursor_up(sum(max(0, size - 1) // max(1, columns) for size in sizes))
            self.app.renderer.erase()

    @contextmanager
    def _one_write(self) -> Iterator[None]:
        """Erasing, printing and drawing reach the terminal together, so nothing flickers."""
        output = self.app.output
        output.flush = lambda: None  # type: ignore[method-assign]
        output.write_raw(_BEGIN_FRAME)
        try:
            yield
        finally:
            del output.flush
            output.write_raw(_END_FRAME)
            output.flush()


class _Canvas(BufferControl):
    """Gives prompt_toolkit's editing keys their buffer, and its renderer our rows and caret."""

    def __init__(self, buffer: Buffer, frame: Callable[[], Frame]) -> None:
        super().__init__(buffer)
        self._frame = frame

    def create_content(self, *_: Any, **__: Any) -> UIContent:
        frame = self._frame()
        return UIContent(lambda n: list(frame.rows[n]), len(frame.rows), frame.caret)

    def preferred_height(self, *_: Any, **__: Any) -> int:
        return len(self._frame().rows)


def _rewraps() -> bool:
    """Only terminals known to: in any other, allowing for it would erase printed text."""
    marks = ("TERM_PROGRAM", "VTE_VERSION", "WT_SESSION", "KONSOLE_VERSION")
    names = ("tmux", "screen", "xterm-kitty", "xterm-ghostty", "alacritty", "foot")
    return any(map(os.environ.get, marks)) or os.environ.get("TERM", "").startswith(names)


def _stopper() -> Callable[[], None]:
    """A function that stops the program until `fg`, with the terminal in the modes it has now."""
    if sys.platform == "win32":
        return lambda: None
    import termios

    modes = termios.tcgetattr(sys.stdin)

    def stop() -> None:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        if os.getpgrp() == os.getpid():
            # Not the group: a child stopped just before its exec would keep us from stopping.
            signal.raise_signal(signal.SIGTSTP)
        else:
            os.killpg(0, signal.SIGTSTP)  # the shell is waiting for a launcher, such as `uv run`
        signal.signal(signal.SIGTSTP, handler)

    return stop
