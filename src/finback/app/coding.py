"""The coding agent: the library's `Agent`, given tools, a policy, a sandbox and undo.

The loop knows of none of these. They reach it as tools, as one `Policy`, and as `TurnHooks`.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from msgspec.structs import asdict

from finback.agent.agent import Agent, by_name
from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.agent.result import Result
from finback.app.chores import Chores
from finback.app.extensions import Extensions
from finback.app.notes.briefing import Briefing
from finback.app.notes.compaction import CodingCompaction
from finback.app.notes.prompt import Notes, system_prompt
from finback.app.parts import Parts, make_parts
from finback.app.receipt import Receipts
from finback.app.settings import Settings
from finback.app.setup import Setup
from finback.app.toolbox import AskUser, Toolbox
from finback.core.credentials import credentials_for
from finback.core.effects import Action, Approver, Decision, Policy
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.messages import Message, UserMessage
from finback.core.model import Model
from finback.host.shell import Shell
from finback.llm.client import connect
from finback.llm.options import ModelOptions
from finback.policy.coding import CodingPolicy
from finback.store.log import Header, new_id
from finback.tools.bash import NewRepositories

if TYPE_CHECKING:
    from finback.app.longwork.subagents import Subagents


class Judge(Protocol):
    """A `Policy` without the user's hooks, whose answer is always awaited."""

    async def decide(self, action: Action, /) -> Decision: ...


class CodingAgent(Agent):
    def __init__(
        self,
        setup: Setup,
        *,
        id: str | None = None,
        header: Header | None = None,
        approve: Approver | None = None,
        ask_user: AskUser | None = None,
        model: Model | None = None,
        parts: Parts | None = None,
    ) -> None:
        """A stored `header` fixes the system prompt and the tools, so that the cache still hits."""
        settings = setup.settings
        self.setup, self.id, self.ask_user = setup, id or new_id(), ask_user
        parts = parts or make_parts(setup, self.id, header, model)
        super().__init__(
            instructions=header.system if header else system_prompt(settings),
            model=parts.model,
            approve=approve,
            max_steps=settings.max_turns,
            timeout=settings.timeout,
            max_budget_usd=settings.max_budget_usd,
            secrets=parts.secrets,
        )
        self.credentials, self.options = parts.credentials, parts.options
        self.sandbox, self.workspace = parts.sandbox, parts.sandbox.workspace
        self.shell = Shell(self.workspace, self.sandbox)
        self.reach, self.undo = parts.reach, parts.reach.undo
        self.permissions = parts.reach.permissions
        """The user's mode and rules."""
        self.undo.shells.append(self.shell)
        self.workspace.hidden = self.reach.hides

        self.extensions = Extensions(
            setup, self.workspace, self.secrets, self._hook_facts, self.undo.recording
        )
        self.policy = self._policy_for(self.permissions)
        self.receipts = Receipts(self.undo)
        self.compaction = CodingCompaction(self.shell, self.extensions.notify)
        self.chores = Chores(self.permissions, self.shell, self.undo)
        toolbox = Toolbox(self.extensions, self.id, self._subagents)
        usual = toolbox.usual(self.shell, self.credentials, ask_user)
        self.tools = by_name(toolbox.choose(usual, header.tools if header else None))
        self.hooks = [
            *self._telemetry(),
            NewRepositories(self.sandbox),  # `after_call` goes in reverse, so this follows undo
            self.undo,
            self.receipts,
            self.extensions,
            toolbox,
            Notes(setup.folder, self.shell.kind, lambda: self.permissions.mode == "plan"),
            self.chores,
            Briefing(self.extensions),
            *([self.extensions.hooks] if self.extensions.hooks else []),
            self.compaction,
        ]
        self.working = threading.Lock()
        """Held during a turn."""
        self.event_loop: asyncio.AbstractEventLoop | None = None
        """That of a library user's latest turn, which after `run_sync` is not their own."""

    @property
    def in_force(self) -> CodingPolicy:
        return self.reach.in_force

    def _telemetry(self) -> list[TurnHooks]:
        if self.setup.settings.telemetry == "off":
            return []
        from finback.extensions.telemetry import Telemetry, exporting_provider

        content = self.setup.settings.telemetry == "content"
        return [Telemetry(exporting_provider(), content=content, conversation_id=self.id)]

    def _hook_facts(self) -> dict[str, Any]:
        mode = "default" if self.in_force.mode == "manual" else self.in_force.mode
        return {"session_id": self.id, "cwd": str(self.workspace.root), "permission_mode": mode}

    def _subagents(self, chat: Conversation) -> Subagents:
        from finback.app.longwork.subagents import Subagents

        return Subagents(self, chat)

    def judge(self, permissions: CodingPolicy) -> Judge:
        """What applies `permissions` to this agent's calls. In a copy, paths need translating."""
        return permissions

    def _policy_for(self, permissions: CodingPolicy) -> Policy:
        """What the loop asks about each call: the judge, and the user's hooks."""
        judge, hooks = self.judge(permissions), self.extensions.hooks
        return hooks.guard(judge) if hooks else judge

    @contextmanager
    def narrowed_to(self, permissions: CodingPolicy) -> Iterator[None]:
        before = self.in_force, self.policy
        self.reach.in_force, self.policy = permissions, self._policy_for(permissions)
        try:
            yield
        finally:
            self.reach.in_force, self.policy = before

    def checked_by(self, until: str | None, hooks: Sequence[TurnHooks]) -> dict[str, Any]:
        """The options of a turn that is done only when the command `until` passes."""
        count = self.setup.settings.attempts
        if count > 1 and not (until or self.setup.settings.until):
            raise ConfigError(tr("--attempts needs --until, to tell which attempt passed."))
        if not until:  # there never was a check, or a review or `/until off` has lifted it
            return {"hooks": hooks}
        if count > 1:
            from finback.app.longwork.attempts import Attempts

            attempts = Attempts(self, until, count)
            return {"hooks": [attempts, *hooks], "work": attempts.work}
        from finback.app.longwork.until import Until

        return {"hooks": [Until(self, until), *hooks]}

    @property
    def header(self) -> Header:
        return Header(
            system=self.instructions,
            tools=tuple(tool.spec for tool in self.tools.values()),
            model=self.options.model,
            effort=self.options.effort,
            protocol=self.options.protocol,
            server_model=self.credentials.model,
        )

    def conversation(self, history: str | bytes | Iterable[Message] = ()) -> Conversation:
        return OneAtATime(self, super().conversation(history).history)

    def use_model(self, **changes: Any) -> None:
        """Change `model` or `effort`. The next request misses the cache."""
        options = ModelOptions(**{**asdict(self.options), **changes})
        self.model, self.options = connect(self.credentials, options), options

    async def close(self) -> None:
        """End the agent's processes now. They also end with the program."""
        loop = self.event_loop
        if loop and loop.is_running() and loop is not asyncio.get_running_loop():
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.close(), loop))
            return
        await self.extensions.close()
        await self.chores.stop()
        await self.shell.close()
        self.undo.close()


class OneAtATime(Conversation):
    """Turns at once would share one shell, one undo record and one receipt."""

    agent: CodingAgent

    async def turn(self, message: UserMessage, **options: Any) -> Result[Any]:
        if not self.agent.working.acquire(blocking=False):
            raise ConfigError(
                tr("This coding agent is in the middle of a turn; wait, or make another.")
            )
        try:
            self.agent.event_loop = asyncio.get_running_loop()
            until = self.agent.setup.settings.until
            options |= self.agent.checked_by(until, options.get("hooks", ()))
            return await super().turn(message, **options)
        finally:
            self.agent.working.release()


def coding_agent(
    folder: Path | str = ".",
    *,
    model: str | Model | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    approve: Approver | None = None,
    trust: bool = False,
    **settings: Any,
) -> CodingAgent:
    """The command line's own agent, at work in `folder`. Other keywords are settings."""
    if unknown := settings.keys() - set(Settings.__struct_fields__):
        raise TypeError(f"coding_agent() has no setting {min(unknown)!r}")
    name, own_model = (model, None) if isinstance(model, str) else (None, model)
    given = credentials_for(base_url, api_key, name) if base_url or api_key else None
    overrides = settings | ({"model": name} if name else {})
    setup = Setup(folder, overrides, trust=trust, credentials=given)
    return CodingAgent(setup, approve=approve, model=own_model)
