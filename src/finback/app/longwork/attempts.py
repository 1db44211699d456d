"""`--attempts`: several tries at once, each in its own copy. The first to pass the check wins."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from finback.agent import loop
from finback.agent.conversation import Conversation
from finback.agent.gauge import ABOUT_ONE_TURN
from finback.agent.hooks import TurnHooks
from finback.agent.limits import Limits
from finback.agent.result import Result
from finback.app.chores import SECONDS_FOR_A_REQUEST_TO_LEAVE
from finback.app.coding import CodingAgent
from finback.app.longwork.copy_agent import CopyAgent, make_copies, place_note
from finback.app.longwork.subagents import one_at_a_time
from finback.app.longwork.until import Until
from finback.core.effects import Action
from finback.core.errors import ConfigError, ContentFiltered, FinbackError, Stopped, StorageError
from finback.core.events import Event, Nested, Notice, Replied, State, TextDelta
from finback.core.language import tr
from finback.core.messages import AssistantMessage, UserMessage, note
from finback.core.threads import in_thread
from finback.host import places
from finback.host.copies import Copies
from finback.host.files import write_atomic
from finback.host.patches import Difference, patch


class Steering:
    """What the user says while the attempts run. Each attempt is given all of it."""

    def __init__(self, chat: Conversation) -> None:
        self.chat, self._screening = chat, asyncio.Lock()
        self.messages: list[UserMessage] = []

    async def so_far(self) -> list[UserMessage]:
        async with self._screening:
            while self.chat.queued:
                message = self.chat.queued.pop(0)
                for hooks in self.chat.hooks:
                    message = await hooks.screen(self.chat, message)
                self.messages.append(message)
        return self.messages

    def settle(self, heard: int) -> None:
        """What the winner heard joins the history, and the rest waits for the next turn."""
        for message in self.messages[:heard]:
            self.chat.add(message)
        self.chat.queued[:0] = self.messages[heard:]


class Attempt(TurnHooks):
    """One try. Its first request goes out at once, and its calls wait for the copy."""

    def __init__(
        self, number: int, agent: CodingAgent, steering: Steering, ready: asyncio.Future[None]
    ) -> None:
        self.number, self.agent = number, agent
        self.heard = 0
        """How many of the messages that the user has sent meanwhile it has been given."""
        self._parent, self._steering, self._ready = steering.chat, steering, ready

    async def run(self, hooks: Sequence[TurnHooks], mounted: bool) -> Result[Any]:
        *history, message = self._parent.history
        assert isinstance(message, UserMessage)
        while isinstance(last := history[-1], UserMessage) and last.note in ABOUT_ONE_TURN:
            history.pop()  # its own hooks say these again
        chat = Conversation(self.agent, history)
        chat.listeners.append(self.report)
        if not mounted:  # last, so that all before it is one cached prefix
            chat.queued.append(place_note(self.agent.workspace.root))
        try:
            meter = self._parent.meter
            return await chat.turn(message, hooks=[self, *hooks], limits=Limits(), parent=meter)
        finally:
            await self.agent.close()

    def report(self, event: Event) -> None:
        if isinstance(event, Notice):
            event = replace(event, text=tr("Attempt {n}: {text}", n=self.number, text=event.text))
        self._parent.emit(Nested(f"attempt-{self.number}", event))

    async def before_request(self, chat: Conversation) -> None:
        for message in (await self._steering.so_far())[self.heard :]:
            chat.add(message)
            self.heard += 1
        self._parent.commit()  # an attempt's own conversation is not stored

    async def revise(self, action: Action) -> dict[str, object] | None:
        early = not self._ready.done()
        await asyncio.shield(self._ready)
        # Paths that were resolved before the copy's links existed must be resolved again.
        has_paths = action.effects.reads or action.effects.writes
        return action.arguments if early and has_paths else None

    async def before_finish(self, chat: Conversation, text: str) -> None:
        await asyncio.shield(self._ready)


class Attempts(Until):
    """A hook of the turn, whose `work` takes the place of the loop."""

    def __init__(self, agent: CodingAgent, command: str, count: int) -> None:
        super().__init__(agent, command)
        self._count, self._approve = count, one_at_a_time(agent.approve)

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        await self._agent.compaction.before_request(chat)  # once, and not in each attempt
        await super().before_turn(chat, message)

    async def work(self, chat: Conversation) -> None:
        if self._agent.in_force.mode == "plan":
            return await loop.work(chat)
        copies = await make_copies(self._agent, self._command, self._count)
        try:
            chat.enter(State.EXECUTING_TOOLS)
            chat.emit(Notice(tr("Making {count} attempts.", count=self._count)))
            winner, result = await self._race(chat, copies)
            differences = await in_thread(lambda: copies.changes(winner.agent.workspace.root))
        except BaseException:
            await in_thread(copies.remove)
            raise
        removal = asyncio.create_task(in_thread(copies.remove))
        try:
            await self._adopt(chat, winner, result, differences)
            await self._confirm(chat)
        finally:
            await removal

    async def _race(self, chat: Conversation, copies: Copies) -> tuple[Attempt, Result[Any]]:
        ready = asyncio.create_task(self._prepare(copies))
        tasks: dict[asyncio.Task[Result[Any]], Attempt] = {}
        errors: list[BaseException] = []
        steering, heard = Steering(chat), 0
        try:
            for number, root in enumerate(copies.roots, 1):
                agent = CopyAgent(self._agent, root, copies, approve=self._approve)
                hooks = [Until(agent, self._command), *map(copy.copy, self._later_hooks(chat))]
                attempt = Attempt(number, agent, steering, ready)
                tasks[asyncio.create_task(attempt.run(hooks, copies.mounted))] = attempt
            await ready
            running = set(tasks)
            while running:
                ended, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in ended:
                    if not (error := task.exception() or task.result().error):
                        heard = tasks[task].heard
                        return tasks[task], task.result()
                    if isinstance(error, Stopped) and error.stop == "error":  # a hook said to stop
                        raise error
                    errors.append(error)
                    tasks[task].report(Notice(chat.clean(str(error)), warning=True))
        finally:
            for pending in (ready, *tasks):
                pending.cancel()
            await asyncio.gather(ready, *tasks, return_exceptions=True)
            steering.settle(heard)
        cause = _why_none_passed(errors)
        if isinstance(cause, ContentFiltered):
            chat.withhold_unanswered()
        chat.add(note("attempts", "No attempt at this passed the check, so nothing was changed."))
        raise cause

    def _later_hooks(self, chat: Conversation) -> Sequence[TurnHooks]:
        """The turn's own, such as the one that asks for typed output."""
        return chat.hooks[chat.hooks.index(self) + 1 :]

    async def _prepare(self, copies: Copies) -> None:
        await asyncio.sleep(SECONDS_FOR_A_REQUEST_TO_LEAVE)
        if problem := await self._agent.undo.problem():
            cause = problem.rstrip(".。")
            raise ConfigError(tr("Attempts cannot be used here: {cause}.", cause=cause))
        await in_thread(copies.fill)

    async def _adopt(
        self, chat: Conversation, winner: Attempt, result: Result[Any], found: list[Difference]
    ) -> None:
        """The winner's files and its answer become this turn's. Its steps stay in the trace."""
        left = await self._agent.undo.merge_in(found)
        passed = tr(
            "Attempt {n} passed, and its changes were applied, uncommitted.", n=winner.number
        )
        chat.emit(Notice(passed))
        if left:
            await self._keep_aside(chat, left)
        applied = _names([difference for difference in found if difference not in left]) or "none"
        story = f"You did this in a copy, now gone. Files applied here, uncommitted: {applied}."
        chat.add(note("attempts", f"{story} Not applied: {_names(left)}." if left else story))
        answer = next(m for m in reversed(result.history) if isinstance(m, AssistantMessage))
        chat.emit(TextDelta(answer.text))
        chat.emit(Replied(answer, model=self._agent.model.name))
        for hooks in self._later_hooks(chat):
            await hooks.before_finish(chat, answer.text)

    async def _keep_aside(self, chat: Conversation, left: list[Difference]) -> None:
        text = tr(
            "Not applied, since you changed them too or they are large: {files}", files=_names(left)
        )
        chat.emit(Notice(chat.clean(text), warning=True))
        if data := await in_thread(lambda: patch(left)):
            file = places.data_dir() / "attempts" / f"{chat.turn_id}.patch"
            try:
                write_atomic(file, data, mode=0o600)
            except OSError as error:
                raise StorageError(f"{file}: {error.strerror}") from None
            chat.emit(Notice(tr("The attempt's version of them is in {path}", path=file)))

    async def _confirm(self, chat: Conversation) -> None:
        """Only the workspace counts: it has the user's edits, and not what the copy installed."""
        code, output = await self.run()
        if code != 0:
            chat.add(note("check", f"Here, `{self._command}` then failed.\n{output}"))
            raise Stopped(
                "check_failed",
                tr(
                    "The check passed in the copy but exits {code} here, perhaps for an edit of "
                    "yours or a package installed only there. Undo takes the changes back.",
                    code=code,
                ),
            )


def _names(differences: Sequence[Difference]) -> str:
    paths = [difference.path for difference in differences]
    return ", ".join(paths if len(paths) <= 20 else [*paths[:20], "…"])


def _why_none_passed(errors: list[BaseException]) -> BaseException:
    """A shared limit is the cause if one was met, and so is a fault that all attempts had."""
    known = [error for error in errors if isinstance(error, FinbackError)]
    if limits := [error for error in known if error.stop in ("max_steps", "max_budget")]:
        return limits[0]
    if not any(error.stop in ("check_failed", "repeating") for error in known):
        return (known or errors)[0]
    return Stopped("check_failed", tr("No attempt passed the check, so nothing was changed."))
