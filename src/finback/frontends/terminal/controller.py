"""Joins the screen to a session: what the user sends becomes a turn, a steer or a command."""

from __future__ import annotations

import asyncio
from argparse import Namespace
from collections.abc import Callable, Coroutine
from typing import Any

from finback.agent.result import Result
from finback.app.notes.prompt import is_planning
from finback.app.session import Session
from finback.core.errors import ConfigError
from finback.core.events import Event
from finback.core.language import tr
from finback.core.threads import in_thread
from finback.frontends.bill import Bill
from finback.frontends.start import resumed
from finback.frontends.terminal import commands
from finback.frontends.terminal.draft import Entry
from finback.frontends.terminal.footer import footer
from finback.frontends.terminal.history import History
from finback.frontends.terminal.lines import DIM, WARNING, Line, clip, hints
from finback.frontends.terminal.mentions import Attachments, FileFinder
from finback.frontends.terminal.menus import Choice
from finback.frontends.terminal.opening import Opener
from finback.frontends.terminal.screen import Backend, Screen
from finback.frontends.terminal.transcript import Transcript
from finback.policy.modes import Mode

CYCLE: tuple[Mode, ...] = ("auto", "plan", "manual", "acceptEdits")
SECONDS_BEFORE_A_BELL = 10
"""After a turn this long, the user may be looking elsewhere."""
SECONDS_UNTIL_IDLE = 60


async def run(screen: Screen, options: Namespace) -> None:
    """Open the conversation that the options name, and serve the user until cancelled."""
    opener, resume = Opener(screen, options), resumed(options)
    if resume == "" and not options.latest:
        resume = await opener.pick()
    await Controller(opener, await opener.session(resume, options.fork_session)).serve()


class Controller(Backend):
    def __init__(self, opener: Opener, session: Session) -> None:
        self.screen, self.opener = opener.screen, opener
        self.sandbox_level = ""
        self._working_mode: Mode = "auto"
        """The mode that an approved plan is carried out in: the last that the user settled on."""
        self._main: asyncio.Task[None] | None = None
        """The turn or command that has the conversation. Other entries wait for it."""
        self._idle: asyncio.Task[None] | None = None
        self._waiting: list[Entry] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._adopt(session)
        self._settle_on_mode()

    async def serve(self) -> None:
        history, draft = History(self.session.setup.project), self.screen.draft
        draft.history[:0] = history.load()
        try:
            while True:
                entry = await draft.sent.get()
                if draft.history[-1:] != [entry.text]:
                    draft.history.append(entry.text)
                    history.add(self.session.chat.clean(entry.text))
                self._dispatch(entry)
        finally:
            self._waiting.clear()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._close()

    async def switch(self, resume: str | None) -> None:
        """To another conversation, or to a new one. If it cannot be opened, this one stays."""
        session = await self.opener.session(resume)
        session.agent.permissions.mode = self.session.agent.permissions.mode
        try:
            await self._close()
        finally:
            self.screen.gap()
            self.screen.print_title()
            self._adopt(session)

    def set_mode(self, mode: Mode) -> None:
        self.session.agent.permissions.mode = mode
        self._settle_on_mode()

    def _settle_on_mode(self) -> None:
        if (mode := self.session.agent.permissions.mode) != "plan":
            self._working_mode = mode

    async def converse(self, entry: Entry) -> None:
        images = await self._attachments.collect(entry)
        try:
            result = await self.session.run(entry.text, images)
        except ConfigError:
            self.screen.draft.give_back(entry.text)
            raise
        await self.follow_up(result)

    async def follow_up(self, result: Result[Any]) -> None:
        """After a turn: ring, keep what was typed too late for it, and offer its plan."""
        chat, permissions = self.session.chat, self.session.agent.permissions
        late = [message for message in chat.queued if not message.note]
        chat.queued[:] = [message for message in chat.queued if message.note]
        self._waiting[:0] = [Entry(message.text, message.text) for message in late]
        if result.stop != "done":
            self._give_back_waiting()
        if self._waiting or result.stop == "cancelled":
            return
        self._idle = self._spawn(self._report_idleness())
        planned = permissions.mode == "plan" and is_planning(chat)
        if result.stop == "done" and planned and result.text.strip():
            if order := await self.opener.dialogs.review_plan(result.text, self._working_mode):
                self._idle.cancel()
                if permissions.mode == "plan":
                    self.set_mode(self._working_mode)
                self.transcript.echo(order)
                await self.converse(Entry("", order))
        elif result.seconds >= SECONDS_BEFORE_A_BELL:
            self.screen.app.output.bell()

    # As the screen's backend

    def live(self, width: int) -> list[Line]:
        queued = [message.text for message in self.session.chat.queued if not message.note]
        texts = [*queued, *(entry.text for entry in self._waiting)]
        label = tr("queued")
        return self.transcript.live(width) + [
            clip([(DIM, f"  {label} › "), ("", self.screen.mask(text[:2000]))], width)
            for text in texts
        ]

    def footer(self, width: int) -> Line:
        return footer(self.session, self.bill, self.sandbox_level, width)

    def suggest(self, before_caret: str) -> list[Choice]:
        return commands.suggest(before_caret, self.session) or self._files.suggest(before_caret)

    def interrupt(self) -> bool:
        if self.session.chat.busy:
            self.session.chat.cancel()
        elif self._main:
            self._main.cancel()
            self._give_back_waiting()
            self.screen.say(tr("Interrupted."), WARNING)
        return bool(self._main)

    def shortcut(self, key: str) -> None:
        actions: dict[str, Callable[[], object]] = {
            "s-tab": self._cycle_mode,
            "c-b": self.session.agent.shell.send_to_background,
            "c-o": self.transcript.toggle_thinking,
            "c-t": self.transcript.show_last_call,
        }
        actions[key]()

    # What the user sends

    def _dispatch(self, entry: Entry) -> None:
        command = commands.find(entry, self.session)
        if self._idle:
            self._idle.cancel()
        if not self._main:
            self._main = self._spawn(self._perform(entry, command))
            self._main.add_done_callback(self._next)
        elif command and command.any_time:
            self._spawn(self._perform(entry, command))
        elif not (command or self._waiting) and self.session.chat.busy:
            self._spawn(self._steer(entry))
        else:
            self._waiting.append(entry)
            if (question := self.screen.question) and not self.session.chat.busy:
                question.settle(None)  # a message sent over a plan means "keep planning"
        self.screen.refresh()

    async def _perform(self, entry: Entry, command: commands.Command | None) -> None:
        self._settle_on_mode()
        self.transcript.echo(entry.text)
        if command:
            await command.run(self, commands.arguments_of(entry))
            self.screen.gap()
        else:
            await self.converse(entry)

    async def _steer(self, entry: Entry) -> None:
        images = await self._attachments.collect(entry)
        if self.session.chat.busy:
            self.session.chat.steer(entry.text, images)
        else:
            self._dispatch(entry)

    def _next(self, done: object) -> None:
        self._main = None
        while self._waiting and not self._main:
            self._dispatch(self._waiting.pop(0))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.screen.fail(error)
            self.screen.refresh()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    def _give_back_waiting(self) -> None:
        """A command is never joined to other text, which would become part of it."""
        draft, entries, self._waiting = self.screen.draft, self._waiting, []
        alone = len(entries) == 1 and draft.is_empty
        for entry in reversed(entries):
            if alone or not commands.find(entry, self.session):
                draft.give_back(entry.text)
            else:
                self.screen.say(tr("Not run: {line} (↑ brings it back)", line=entry.typed), DIM)

    def _cycle_mode(self) -> None:
        permissions = self.session.agent.permissions
        place = CYCLE.index(permissions.mode) if permissions.mode in CYCLE else -1
        permissions.mode = CYCLE[(place + 1) % len(CYCLE)]  # perhaps only on the way to another

    # The session's life

    def _adopt(self, session: Session) -> None:
        screen = self.screen
        self.session, self.secrets = session, session.agent.secrets
        self.transcript, self.bill = Transcript(screen, session), Bill(session)
        self._files = FileFinder(session.setup.folder, screen.update_suggestions)
        self._attachments = Attachments(session, screen)
        session.agent.hooks.append(self._attachments)
        screen.backend = self
        session.subscribe(self._see)
        greeting = tr("/help for commands · @ attaches a file · ! runs a command")
        screen.say(hints(greeting, screen.width), DIM)
        for warning in session.setup.warnings:
            screen.say(warning, WARNING)
        self.transcript.replay()
        screen.update_suggestions()
        self._spawn(self._warm_up())

    def _see(self, event: Event) -> None:
        try:
            self.transcript.see(event)
        except Exception as error:
            self.screen.fail(error)

    async def _report_idleness(self) -> None:
        await asyncio.sleep(SECONDS_UNTIL_IDLE)
        if not self.screen.draft.buffer.text:
            await self.session.agent.extensions.notify(
                "Notification",
                notification_type="idle_prompt",
                message=tr("finback is waiting for your input."),
            )

    async def _warm_up(self) -> None:
        agent = self.session.agent
        agent.extensions.mcp.start()
        self.sandbox_level = await in_thread(lambda: agent.sandbox.level)

    async def _close(self) -> None:
        try:
            if self.session.turns():
                self.screen.gap()
                command = f"finback -r {self.session.id[:8]}"
                self.screen.say(tr("To resume: {command}", command=command), DIM)
        finally:
            await self.session.close()
