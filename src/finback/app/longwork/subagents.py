"""Subagents: a task done in a fresh context, under the parent's policy, limits and undo."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from msgspec.structs import replace

from finback.agent.agent import Agent
from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.agent.keeping import lasting_notes
from finback.agent.limits import Limits
from finback.agent.tool import Tool, ToolContext, ToolOutput
from finback.app.coding import CodingAgent
from finback.app.notes.briefing import Briefing
from finback.app.notes.compaction import CodingCompaction
from finback.app.tasks.taskfiles import TaskFile
from finback.app.toolbox import hand_tools
from finback.core.credentials import Credentials
from finback.core.effects import Action, Answer, Approval, Approver
from finback.core.errors import ToolError
from finback.core.language import tr
from finback.core.messages import UserMessage, note
from finback.core.model import Model
from finback.host.shell import Shell
from finback.llm.client import connect
from finback.policy.coding import CodingPolicy
from finback.tools.bash import NewRepositories

WRITER = TaskFile(path=Path(), text="", name="write", description="", body="")
READER = replace(WRITER, name="explore", mode="plan")
_BUILT_IN = dict.fromkeys(("", "explore", "plan"), READER)
_BUILT_IN |= dict.fromkeys(("write", "general", "general-purpose"), WRITER)
"""Also by what task files written for other programs call them."""
_CHANGING = ("bash", "pwsh", "write", "edit", "use_tool")
_PARENTS_ONLY = ("subagent", "ask_user")
"""They stay in a subagent's list all the same, or the cache would be missed."""
_INHERITED = ("folder", "date", "instructions", "skills", "memory", "copy")
ROLE = (
    "You are a subagent, and cannot ask the user or start others. Your final reply is all that "
    "your caller sees, so make it complete and brief, with paths."
)
READ_ONLY_ROLE = "You can read and search, but change nothing."


class Subagents:
    """Those of one turn of the parent's conversation, `chat`."""

    def __init__(self, parent: CodingAgent, chat: Conversation) -> None:
        self._parent, self._chat, self._approve = parent, chat, one_at_a_time(parent.approve)

    def runs_alone(self, name: str) -> bool:
        """Rules of its own, such as `Read(secret/**)`, change the sandbox that all agents share."""
        task = self._definition(name)
        return any("(" in rule for rule in task.disallowed_tools) or not _only_reads(task)

    async def run(self, name: str, prompt: str, context: ToolContext) -> ToolOutput:
        if not prompt.strip():
            raise ToolError("prompt is empty.")
        parent, task = self._parent, self._definition(name)
        if task.until:
            unused = tr("Not supported, in {path}: {names}", path=task.path, names="until")
            parent.extensions.warn(unused)
        shell = Shell(parent.workspace, parent.sandbox, parent.shell.kind)
        mode = "plan" if _only_reads(task) else task.mode or "bypassPermissions"
        policy = parent.in_force.narrowed(mode, task.rules(parent.setup.project))
        try:
            with self._in_charge(policy, shell) if self.runs_alone(name) else nullcontext():
                return await self._build(task, policy, shell).work_for(context, prompt)
        finally:
            await shell.close()

    def _definition(self, name: str) -> TaskFile:
        defined, name = self._parent.extensions.agents(), name.strip()
        if task := defined.get(name or READER.name) or _BUILT_IN.get(name.lower()):
            return task
        known = ", ".join([READER.name, WRITER.name, *defined])
        raise ToolError(f"There is no agent {name!r}. Agents: {known}.")

    @contextmanager
    def _in_charge(self, policy: CodingPolicy, shell: Shell) -> Iterator[None]:
        """The sandbox follows this subagent's rules, and undo knows of its jobs."""
        reach, shells = self._parent.reach, self._parent.undo.shells
        before, reach.in_force = reach.in_force, policy
        shells.append(shell)
        try:
            yield
        finally:
            reach.in_force = before
            shells.remove(shell)

    def _build(self, task: TaskFile, policy: CodingPolicy, shell: Shell) -> Agent:
        """It starts with the parent's system prompt, tools and notes, which are in the cache."""
        parent, extensions = self._parent, self._parent.extensions
        limited = [READ_ONLY_ROLE] if policy.mode == "plan" else []
        role = "\n".join([ROLE, *limited, task.body]).strip()
        users_hooks = extensions.hooks and extensions.hooks.for_subagent(task.name)
        child = Agent(
            instructions=parent.instructions,
            tools=self._tools(task, shell),
            model=self._model(task),
            policy=users_hooks.guard(parent.judge(policy)) if users_hooks else parent.judge(policy),
            approve=self._approve,
            secrets=parent.secrets,
            hooks=[
                NewRepositories(parent.sandbox),
                Tether(parent, self._chat, task, role),
                Briefing(extensions),
                *([users_hooks] if users_hooks else []),
                CodingCompaction(shell, extensions.notify),
            ],
        )
        child.limits = task.limits(Limits())
        return child

    def _tools(self, task: TaskFile, shell: Shell) -> list[Tool]:
        own = {tool.name: tool for tool in hand_tools(shell)}
        return [
            # One that forwards stands in for a tool that the parent may not use, or for a server's.
            offered if offered.forward else replace(own.get(name, offered), spec=offered.spec)
            for name, offered in self._parent.tools.items()
            if task.offers(name) or (name in ("more_tools", "use_tool") and _uses_mcp(task))
        ]

    def _model(self, task: TaskFile) -> Model:
        parent = self._parent
        if not task.model_options() or parent.credentials == Credentials():
            return parent.model
        return connect(parent.credentials, replace(parent.options, **task.model_options()))


class Tether(TurnHooks):
    """Tells a subagent where it is, and puts its calls on the parent's undo and receipt."""

    def __init__(
        self, parent: CodingAgent, source: Conversation, task: TaskFile, role: str
    ) -> None:
        self._parent, self._source, self._task, self._role = parent, source, task, role

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        for told in lasting_notes(self._source.prompt.messages).values():
            if told.note in _INHERITED:
                chat.add(told)
        chat.add(note("role", self._role))

    async def before_request(self, chat: Conversation) -> None:
        self._source.commit()  # so that the trace has its steps, even after a crash

    async def revise(self, action: Action) -> dict[str, object] | None:
        if action.tool in _PARENTS_ONLY:
            raise ToolError(f"A subagent cannot use {action.tool}. Do the work yourself.")
        if not (self._task.offers(action.tool) or action.tool == "more_tools"):
            raise ToolError(f"This subagent may not use {action.tool}.")
        # The turn's own hooks may refuse a call too, as those of a task with few tools do.
        for hooks in self._source.hooks:
            if hooks not in self._parent.hooks:
                await hooks.revise(action)
        return await self._parent.extensions.revise(action)

    async def before_call(self, action: Action) -> None:
        if not _only_reads(self._task):
            await self._parent.undo.before_call(action)

    async def after_call(self, action: Action, output: ToolOutput) -> ToolOutput:
        output = await self._parent.chores.after_call(action, output)
        return await self._parent.receipts.after_call(action, output)


def one_at_a_time(approve: Approver | None) -> Approver | None:
    """An approver that several agents can share."""
    if approve is None:
        return None
    asking = asyncio.Lock()

    async def in_turn(question: Approval) -> Answer | bool:
        async with asking:
            answer = approve(question)
            return await answer if inspect.isawaitable(answer) else answer

    return in_turn


def _only_reads(task: TaskFile) -> bool:
    return task.mode == "plan" or not (_uses_mcp(task) or any(map(task.offers, _CHANGING)))


def _uses_mcp(task: TaskFile) -> bool:
    return any(rule.startswith("mcp__") for rule in task.tools or ())
