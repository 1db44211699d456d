"""One session of an editor: its prompts, its commands and the questions that they raise."""

from __future__ import annotations

import asyncio
import json
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from finback.app import undo_text
from finback.app.session import Session
from finback.app.setup import Setup
from finback.core.effects import Answer, Approval
from finback.core.errors import ConfigError, ContentFiltered, FinbackError
from finback.core.language import tr
from finback.core.messages import ToolCall
from finback.frontends.acp.choices import Choices
from finback.frontends.acp.editor import Editor, Json, verbatim
from finback.frontends.acp.given import read_prompt, server_entry
from finback.frontends.acp.view import View
from finback.frontends.start import setup_from
from finback.llm.prices import spec_for
from finback.store.log import new_id

_STOP_REASONS = {
    **dict.fromkeys(("max_steps", "timeout", "max_budget", "repeating"), "max_turn_requests"),
    "max_tokens": "max_tokens",
    "check_failed": "end_turn",
}


class Tab:
    def __init__(
        self, editor: Editor, options: Namespace, folder: Path, servers: list[Any], stored: bool
    ) -> None:
        self.editor, self._options, self._folder = editor, options, folder
        self._servers = {server.name: server_entry(server) for server in servers}
        self._work: asyncio.Task[FinbackError | None] | None = None
        self._cancelled = False
        self._asked: set[Path] = set()
        self._commands: list[Json] = []
        self._open(setup_from(options, folder), stored)

    def _open(self, setup: Setup, stored: bool) -> None:
        id = self.editor.id
        # No question can be put before the session exists. `_answer` holds back every request.
        dotenv = setup.folder / ".env"
        address = {dotenv: setup.untrusted.pop(dotenv)} if dotenv in setup.untrusted else {}
        self.session = Session(
            setup, id=id, resume=id if stored else None, approve=self._approve, ask_user=self._ask
        )
        setup.untrusted |= address
        self.session.agent.extensions.add_servers(self._servers, tr("the editor"))
        self.editor.mask = self.session.chat.clean
        self.view = View(self.editor, self.session)
        self.choices = Choices(self.editor, self.session)

    async def prompt(self, blocks: list[Any]) -> str:
        """Returns the stop reason."""
        if self._work and self._cancelled:
            await asyncio.wait([self._work])
        if self._work and not self._work.done():
            raise ConfigError(tr("This conversation is in the middle of a turn."))
        self._cancelled = False
        work = self._work = asyncio.create_task(self._answer(blocks))
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            self.cancel()
            raise
        cancelled = self._cancelled or work.cancelled()
        error = None if cancelled else work.result()
        reason = _STOP_REASONS.get(error.stop) if error else "end_turn"
        reason = "refusal" if isinstance(error, ContentFiltered) else reason
        if error and reason:
            self.editor.say(str(error))
        await self.editor.flush()
        if error and not reason:
            raise error
        return "cancelled" if cancelled else str(reason)

    def cancel(self) -> None:
        if self._work and not self._cancelled:
            self._cancelled = True
            (self.session.chat if self.session.chat.busy else self._work).cancel()

    async def close(self) -> None:
        self.cancel()
        if self._work:
            await asyncio.wait([self._work])
        await self.session.close()

    def offer_commands(self) -> None:
        tasks = self.session.agent.extensions.tasks.commands()
        found = {name: (task.description, task.argument_hint) for name, task in tasks.items()} | {
            "compact": (tr("replace old messages with a summary"), "[FOCUS]"),
            "undo": (tr("take back the file changes of the last turn"), "[PATH]"),
        }
        commands = [
            {"name": name, "description": about, "input": {"hint": hint} if hint else None}
            for name, (about, hint) in found.items()
        ]
        if commands != self._commands:
            self._commands = commands
            self.editor.update("available_commands_update", availableCommands=commands)

    async def _answer(self, blocks: list[Any]) -> FinbackError | None:
        try:
            await self._ask_trust()
            setup = self.session.setup
            _ = setup.credentials  # raises if the project's own address was declined
            while setup.warnings:
                self.editor.say(setup.warnings.pop(0))
            error = await self._run(blocks)
        except FinbackError as refusal:
            return refusal
        self.view.show_usage()
        self.offer_commands()
        return error

    async def _run(self, blocks: list[Any]) -> FinbackError | None:
        session, options = self.session, self.session.agent.options
        typed, attached, images = read_prompt(blocks, session.agent.workspace)
        name, rest = (*typed.split(maxsplit=1), "", "")[:2]
        if name == "/compact":
            await session.agent.compaction.compact(session.chat, rest)
            return None
        if name == "/undo":
            await self._undo([path for path in re.split(r"(?:^|\s+)@", rest) if path])
            return None
        if attached:
            await session.agent.secrets.catch_up()
        if name.startswith("/"):
            from finback.app.tasks.run import run_task, task_in

            if task := task_in(session, typed):
                if images:
                    raise ConfigError(tr("A command takes no images; send them in a message."))
                result = await run_task(session, *task, attached=attached)
                if self.choices.chosen:  # a picker may still show the task's own model or effort
                    self.choices.choose({})
                return result.error
        if images and not spec_for(options.model, options.models).images:
            self.editor.say(tr("This model cannot see images."))
        return (await session.run(f"{typed}\n\n{attached}".strip(), images)).error

    async def _undo(self, paths: list[str]) -> None:
        undo, workspace = self.session.agent.undo, self.session.agent.workspace
        plan = await undo.plan("undo", paths)
        preview = "\n".join(undo_text.plan_lines(plan, workspace))
        choices = [("allow_once", tr("Yes")), ("reject_once", tr("No"))]
        if not plan.turns:
            self.editor.say(preview)
        elif await self._question(tr("Change these files?"), [preview], choices) == 0:
            failed = await undo.apply(plan)
            self.editor.say("\n".join(undo_text.outcome_lines(plan, failed, workspace)))

    async def _ask_trust(self) -> None:
        """What is trusted takes effect in a new `Session`, which may bring more to light."""
        title = tr(
            "This project can run programs, or send your code elsewhere, as shown. Trust it?"
        )
        choices = [("allow_always", tr("Yes, until it changes")), ("reject_once", tr("No"))]
        while not self._asked.issuperset(untrusted := self.session.setup.untrusted):
            shown = [f"{path}\n\n{content}" for path, content in untrusted.items()]
            trusted = await self._question(title, shown, choices) == 0
            self._asked.update(untrusted)
            if trusted:
                before, chosen = self.session, self.choices
                before.setup.grant_trust()
                stored = bool(before.turns())
                setup = setup_from(self._options, self._folder)
                try:
                    await before.close()
                finally:
                    self._open(setup, stored)
                    self.choices.keep(chosen)

    async def _approve(self, approval: Approval) -> Answer:
        action, rules = approval.action, approval.decision.rules
        call = ToolCall(action.call_id, action.tool, json.dumps(action.arguments, default=str))
        if command := action.effects.command:
            where = tr("in {folder}", folder=command.cwd)
            shown: Json = {"content": [verbatim(command.line), verbatim(where)]}
        elif approval.diff:
            shown = self.view.diff(approval.diff)
        else:
            whole = json.dumps(call.shown_arguments, ensure_ascii=False, indent=2)
            shown = {"content": [verbatim(whole)]}
        if reason := approval.decision.reason:
            shown["content"].append(verbatim(reason))
        choices = [("allow_once", tr("Yes")), ("reject_once", tr("No"))]
        if rules:
            choices.insert(1, ("allow_always", tr("Always: saves {rules}", rules=", ".join(rules))))
        card = self.view.waiting.get(action.call_id, {}) | self.view.card(call) | shown
        kind = choices[await self._choose(card, choices)][0]
        return Answer(kind != "reject_once", always=kind == "allow_always")

    async def _ask(self, question: str, options: Sequence[str]) -> str:
        choices = [*(("allow_once", o) for o in options), ("reject_once", tr("None of these"))]
        if options:
            n = await self._question(tr("A question"), [question], choices)
            if n < len(options):
                return options[n]
        return "The user can type only between turns. End yours with the question."

    async def _question(self, title: str, shown: list[str], choices: list[tuple[str, str]]) -> int:
        return await self._choose({"title": title, "content": [*map(verbatim, shown)]}, choices)

    async def _choose(self, card: Json, choices: list[tuple[str, str]]) -> int:
        """A question that belongs to no card, as a subagent's does not, has one while it lasts."""
        id, status = card.get("toolCallId") or new_id(), "failed"
        if own := "toolCallId" not in card:
            self.editor.update("tool_call", toolCallId=id, status="pending", **card)
        try:
            if (n := await self.editor.choose(card | {"toolCallId": id}, choices)) is None:
                self.cancel()
                return await asyncio.Future[int]()  # until the cancellation arrives
            status = "failed" if n == len(choices) - 1 else "completed"
            return n
        finally:
            if own:
                self.editor.update("tool_call_update", toolCallId=id, status=status)
