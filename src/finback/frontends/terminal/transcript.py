"""The engine's events as lines: printed once they are final, and live until then."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from finback.app.figures import clock
from finback.app.receipt import receipt_lines
from finback.app.session import Session
from finback.core import events as ev
from finback.core.language import tr
from finback.core.toolnames import describe
from finback.frontends.replay import masked, standing
from finback.frontends.terminal import calls, markdown
from finback.frontends.terminal.lines import (
    ACCENT,
    BAD,
    BOLD,
    DIM,
    WARNING,
    Line,
    clip,
    hints,
    paragraphs,
    width_of,
    wrap,
)
from finback.frontends.terminal.screen import Screen

ECHOED_ROWS, REPLAYED_EVENTS = 12, 80
_THINKING = f"{DIM} italic"


class Transcript:
    def __init__(self, screen: Screen, session: Session) -> None:
        self.screen, self.session = screen, session
        self.running: dict[str, calls.Running] = {}
        self._answer = markdown.MarkdownStream()
        self._answering = False
        self._thoughts: list[str] = []
        self._unprinted_thought = ""
        self._show_thinking = False
        self._last_call: ev.CallFinished | None = None
        self._todos = session.todos
        self._echoed = False
        self._since = self._retry_at = 0.0

    def see(self, event: ev.Event) -> None:
        screen = self.screen
        match event:
            case ev.TurnStarted():
                self._thoughts, self._echoed, self._since = [], True, time.monotonic()
            case ev.Said(message) if not message.note:
                if not self._echoed:  # a turn's first message is echoed as it was typed
                    self.echo(message.text)
                self._echoed = False
            case ev.StateChanged(ev.State.ASKING_MODEL):
                self._since = time.monotonic()
                if self._thoughts:
                    self._thoughts.append("\n")
            case ev.ReasoningDelta(text):
                self._think(text)
            case ev.TextDelta(text):
                self._write(text)
            case ev.Replied(message):
                if not self._answering:  # it did not stream: this is a replay
                    self._write(message.text)
                self._end_reply()
            case ev.Retrying():
                self._retry(event)
            case ev.CallStarted(call) if call.name != "todo_write":
                name, subject = describe(call)
                self.running[call.id] = calls.Running(name, screen.mask(subject))
            case ev.CallOutput(call_id, text) if call_id in self.running:
                self.running[call_id].output(text)
            case ev.CallFinished():
                self._finish_call(event)
            case ev.TodosChanged(todos):
                self._todos = todos
            case ev.Nested(name, ev.TurnStarted()) if name not in self.running:
                self.running[name] = calls.Running(name, "")  # a parallel attempt
            case ev.Nested(name, ev.TurnEnded()) if name.startswith("attempt-"):
                self.running.pop(name, None)
            case ev.Nested(call_id, ev.CallStarted(call)) if call_id in self.running:
                self.running[call_id].output(screen.mask(" ".join(describe(call))))
            case ev.Notice(text, warning) | ev.Nested(_, ev.Notice(text, warning)):
                screen.say(text, WARNING if warning else DIM)
            case ev.TurnEnded():
                self._end_turn(event)
        screen.refresh()

    def echo(self, text: str) -> None:
        screen = self.screen
        rows = paragraphs(screen.mask(text)[:4000], screen.width, BOLD, [(f"{ACCENT} bold", "› ")])
        screen.gap()
        if len(rows) > ECHOED_ROWS:
            rows[ECHOED_ROWS:] = [[(DIM, "  …")]]
        screen.print([*rows, []])

    def replay(self) -> None:
        """The end of a resumed conversation."""
        latest = standing(self.session.store, self.session.id, latest_first=True)
        for event in reversed(list(islice(latest, REPLAYED_EVENTS))):
            if not isinstance(event, ev.TurnStarted):  # its message has not been echoed
                self.see(masked(event, self.screen.mask))

    @contextmanager
    def showing(self, name: str, subject: str) -> Iterator[calls.Running]:
        """Slow work outside a turn looks like a running call."""
        self.running[""] = running = calls.Running(name, self.screen.mask(subject))
        self.screen.refresh()
        try:
            yield running
        finally:
            del self.running[""]

    def toggle_thinking(self) -> None:
        """Opening it prints this turn's thinking so far, and then all that follows."""
        self._show_thinking = not self._show_thinking
        self.screen.hint = (
            tr("Thinking is shown.") if self._show_thinking else tr("Thinking is folded.")
        )
        self._unprinted_thought = ""
        if self._show_thinking:
            self.screen.gap()
            self._print_thought("".join(self._thoughts) + ("" if self._thinking else "\n"))

    def show_last_call(self) -> None:
        if self._last_call:
            self.screen.gap()
            self.screen.print([*calls.in_full(self._last_call, self.screen.mask), []])

    def live(self, width: int) -> list[Line]:
        chat, mask = self.session.chat, self.screen.mask
        rows = self._answer.preview(width)
        rows += [row for call in self.running.values() for row in call.rows(width)]
        if chat.busy and not self.screen.question:
            if rows or not self.screen.after_gap:
                rows.append([])
            rows.append(self._status(width))
            todos = tuple(todo for todo in self._todos if todo.status == "in_progress")
            rows += calls.todo_rows(todos[:1], width, mask)
        return rows

    @property
    def _thinking(self) -> bool:
        return self.session.chat.state == ev.State.ASKING_MODEL and not self._answering

    def _status(self, width: int) -> Line:
        now, thought = time.monotonic(), ""
        if now < self._retry_at:
            doing = tr("Retrying in {time}", time=clock(self._retry_at - now + 1))
        elif self._thinking and self._thoughts[-1:] not in ([], ["\n"]):
            doing = tr("Thinking {time}", time=clock(now - self._since))
            thought = _latest_sentence("".join(self._thoughts[-200:]))
        elif self._thinking:
            doing = tr("Waiting for the model {time}", time=clock(now - self._since))
        else:
            doing = tr("Working {time}", time=clock(now - self._since))
        keys = [tr("Esc stops")]
        if thought and not self._show_thinking:
            keys.append(tr("Ctrl+O opens"))
        if any(call.name in calls.SHELLS for call in self.running.values()):
            keys.append(tr("Ctrl+B sends to the background"))
        head = [(ACCENT, f"{calls.spinner()} {doing}")]
        tail = hints(" · ".join(["", *keys]), width - width_of(head))
        return clip([*head, (DIM, tail), (_THINKING, thought and f"  {thought}")], width)

    def _think(self, text: str) -> None:
        self._thoughts.append(text)
        if self._show_thinking:
            self._print_thought(text)

    def _print_thought(self, text: str) -> None:
        done, _, self._unprinted_thought = (self._unprinted_thought + text).rpartition("\n")
        if done.strip():
            self.screen.say(done, _THINKING)

    def _write(self, text: str) -> None:
        if not self._answering and (text := text.lstrip("\n")):
            self._print_thought("\n")
            self.screen.gap()
            self._answering = True
        self.screen.print(self._answer.feed(text, self.screen.width))

    def _end_reply(self) -> None:
        self._print_thought("\n")
        self.screen.print(self._answer.finish(self.screen.width))
        if self._answering:
            self.screen.gap()
        self._answering = False

    def _retry(self, event: ev.Retrying) -> None:
        dropped = [tr("The partial answer above is dropped.")] if self._answering else []
        self._end_reply()
        self._retry_at = time.monotonic() + event.delay
        self._since, self._thoughts = self._retry_at, []
        again = tr("Retry {n} of {most}.", n=event.attempt, most=event.attempts)
        self.screen.say(" ".join([event.reason, *dropped, again]), WARNING)

    def _finish_call(self, event: ev.CallFinished) -> None:
        screen = self.screen
        self.running.pop(event.call.id, None)
        if event.call.name == "todo_write" and not event.result.is_error:
            screen.print([[(ACCENT, "● "), (BOLD, tr("To do"))]])
            screen.print(calls.todo_rows(self._todos, screen.width, screen.mask))
        else:
            self._last_call = event
            screen.print(calls.finished(event, screen.width, screen.mask))

    def _end_turn(self, event: ev.TurnEnded) -> None:
        screen = self.screen
        self._end_reply()
        self.running.clear()
        self._retry_at, self._echoed = 0, False
        screen.gap()
        if event.error:
            screen.say(event.error, WARNING if event.stop == "cancelled" else BAD)
        if event.receipt:
            *facts, total = receipt_lines(event.receipt, self.session.setup.currency)
            bar = [(DIM, "▏ ")]
            for line in [*(("", fact) for fact in facts), (DIM, total)]:
                screen.print(wrap([line], screen.width, bar, bar))
        screen.app.invalidate()


def _latest_sentence(thought: str) -> str:
    """The last one that is complete, which holds still for long enough to be read."""
    sentences = re.split(r"(?<=[.?!])\s+|(?<=[。？！])|\n+", thought.lstrip())
    return sentences[-2:][0].strip()
