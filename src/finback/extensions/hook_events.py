"""Where in a turn each hook event fires, and what its answer can change."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from msgspec.structs import replace

from finback.agent.conversation import Conversation
from finback.agent.gate import Denied
from finback.agent.hooks import TurnHooks
from finback.agent.tool import ToolOutput
from finback.core.effects import Action, Decision, Grants, Policy
from finback.core.errors import Stopped
from finback.core.events import Event, Notice, Rewritten, TurnEnded
from finback.core.language import tr
from finback.core.messages import AssistantMessage, UserMessage, note
from finback.core.toolnames import claude_name
from finback.extensions.hooks import CommandHooks, Outcome

Recording = Callable[[], AbstractAsyncContextManager[None]]
MAX_OBJECTIONS = 8


class HookEvents(TurnHooks):
    """The events that every conversation has. Its policy must go through `guard`."""

    stop_event = "Stop"

    def __init__(self, hooks: CommandHooks, recording: Recording) -> None:
        """What changes inside `recording` can be undone, such as a `Stop` hook's formatting."""
        self._hooks, self._recording = hooks, recording
        self._who: dict[str, str] = {}
        """Fields that say which subagent this is, if it is one."""
        self._verdicts: dict[str, dict[str, str]] = {}
        """What `PreToolUse` said about each call, until the policy is asked about it."""
        self._context: list[str] = []
        self._stop = ""
        self._objections = 0

    def guard(self, policy: Policy) -> Policy:
        """`policy`, with the say that the hooks have in it."""
        return _Guarded(policy, self)

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        self._chat, self._context, self._stop, self._objections = chat, [], "", 0
        await self.open_turn(message)
        self._pass_on()

    async def open_turn(self, message: UserMessage) -> None:
        """Override to fire the events that a turn starts with."""

    async def before_request(self, chat: Conversation) -> None:
        self._pass_on()

    async def revise(self, action: Action) -> dict[str, object] | None:
        outcome = await self._run("PreToolUse", action, **about(action))
        if outcome.blocks or self._stop:
            raise Denied(self._chat.clean("\n".join(outcome.blocks) or self._stop))
        self._verdicts[action.call_id] = outcome.verdicts
        if outcome.updated_input is None:
            return None
        return _our_arguments(action, outcome.updated_input)

    async def weigh(self, action: Action, decision: Decision) -> Decision:
        """The policy's decision, after the hooks have had their say.

        Their "allow" answers only a question that an allow rule could have answered, and only when
        the call needs nothing beyond the workspace and the usual sandbox.
        """
        verdicts = self._verdicts.pop(action.call_id, {})
        if decision.verdict != "deny" and "ask" in verdicts:
            reason = f"{verdicts['ask'] or tr('A hook asks first.')} {decision.reason}".strip()
            decision = replace(decision, verdict="ask", reason=reason, rules=())
        if decision.verdict != "ask":
            return decision
        may_allow = bool(decision.rules) and decision.grants in (Grants(), Grants(git=True))
        allowed = Decision("allow", tr("A hook allowed it."), decision.grants)
        if may_allow and "allow" in verdicts:
            return allowed
        outcome = await self._run("PermissionRequest", action, **about(action))
        if outcome.blocks or outcome.stop:
            return Decision("deny", "\n".join(outcome.blocks) or outcome.stop)
        if may_allow and "allow" in outcome.verdicts and outcome.updated_input is None:
            return allowed
        if self._chat.agent.approve:
            text = f"finback needs your permission to use {claude_name(action.tool)}"
            self._hooks.in_background(
                self._hooks.run("Notification", notification_type="permission_prompt", message=text)
            )
        return decision

    async def after_call(self, action: Action, output: ToolOutput) -> ToolOutput:
        failed = output.is_error or bool(output.exit_code)
        event = "PostToolUseFailure" if failed else "PostToolUse"
        if not self._hooks.listens_to(event):
            return output
        text, fields = self._chat.clean(output.text), about(action)
        if failed:
            fields |= {"error": text, "is_interrupt": False}
        elif action.effects.command:
            fields["tool_response"] = {"stdout": text, "stderr": "", "interrupted": False}
        else:
            path = fields["tool_input"].get("file_path")
            fields["tool_response"] = {"success": True, "content": text, "filePath": path}
        blocks = (await self._run(event, action, **fields)).blocks
        return replace(output, text="\n".join([output.text, *(f"Hook: {b}" for b in blocks)]))

    async def before_finish(self, chat: Conversation, text: str) -> UserMessage | None:
        event, active = self.stop_event, self._objections > 0
        if not self._hooks.listens_to(event):
            return None
        async with self._recording():
            outcome = await self._run(event, stop_hook_active=active, last_assistant_message=text)
        if not outcome.blocks or outcome.stop:
            return None
        self._objections += 1
        if self._objections <= MAX_OBJECTIONS:
            return note("hook", "\n".join([f"The user's {event} hook says:", *outcome.blocks]))
        warning = tr(
            "A hook still objects after {count} rounds: {cause}",
            count=MAX_OBJECTIONS,
            cause=outcome.blocks[0],
        )
        chat.emit(Notice(chat.clean(warning), warning=True))
        return None

    async def _run(self, event: str, action: Action | None = None, /, **fields: Any) -> Outcome:
        outcome = await self._hooks.run(event, action, **fields, **self._who)
        self._context += outcome.context
        self._stop = self._stop or outcome.stop
        return outcome

    def _pass_on(self) -> None:
        """Only between steps may the history be added to, or the turn be ended."""
        if self._stop:
            cause = self._chat.clean(self._stop)
            raise Stopped("error", tr("Stopped by a hook: {cause}", cause=cause))
        while self._context:
            self._chat.add(note("hook", self._context.pop(0)))


class SubagentEvents(HookEvents):
    stop_event = "SubagentStop"

    def __init__(self, session: HookEvents, name: str) -> None:
        super().__init__(session._hooks, session._recording)
        self._session = session
        self._who = {"agent_type": name, "agent_id": os.urandom(8).hex()}

    async def open_turn(self, message: UserMessage) -> None:
        await self._run("SubagentStart")

    async def after_turn(self, chat: Conversation, ending: TurnEnded) -> TurnEnded:
        """A hook that says to stop means the user's turn too."""
        self._session._stop = self._session._stop or self._stop
        return ending


class SessionEvents(HookEvents):
    """For the user's own conversation, which adds the events of a session and of a prompt."""

    def __init__(self, hooks: CommandHooks, recording: Recording, *, in_copy: bool) -> None:
        super().__init__(hooks, recording)
        self._in_copy = in_copy
        self._started = self._compacted = False

    def for_subagent(self, name: str) -> SubagentEvents:
        return SubagentEvents(self, name)

    async def open_turn(self, message: UserMessage) -> None:
        chat = self._chat
        self._hooks.transcript.follow(chat)
        if self._in_copy and chat.meter.parent:  # an attempt: the user's turn has done the rest
            return
        if self._follow not in chat.listeners:
            chat.listeners.append(self._follow)
        if self._compacted or not self._started:
            await self._start_session()
        self._pass_on()
        if blocks := (await self._run("UserPromptSubmit", prompt=message.text)).blocks:
            self._stop = "\n".join(blocks)

    async def screen(self, chat: Conversation, message: UserMessage) -> UserMessage:
        """Blocking what is typed during a turn drops that text, and the turn goes on."""
        if message.note:
            return message
        if not (blocks := (await self._run("UserPromptSubmit", prompt=message.text)).blocks):
            return message
        warning = tr("A hook dropped your message: {cause}", cause="\n".join(blocks))
        chat.emit(Notice(chat.clean(warning), warning=True))
        return note("hook", "A hook dropped a message of the user's. Carry on.")

    async def before_request(self, chat: Conversation) -> None:
        if self._compacted:
            await self._start_session()
        await super().before_request(chat)

    async def notify(self, event: str, **fields: Any) -> None:
        await self._hooks.run(event, **fields)

    async def close(self) -> None:
        if self._started:
            self._started = False
            self._hooks.in_background(self.notify("SessionEnd", reason="other"))
        await self._hooks.close()

    async def _start_session(self) -> None:
        resumed = any(isinstance(m, AssistantMessage) for m in self._chat.prompt.messages)
        source = "resume" if resumed else "startup"
        await self._run("SessionStart", source="compact" if self._compacted else source)
        self._started, self._compacted = True, False

    def _follow(self, event: Event) -> None:
        self._compacted |= isinstance(event, Rewritten) and event.reason == "compaction"


class _Guarded:
    def __init__(self, policy: Policy, events: HookEvents) -> None:
        self._policy, self._events = policy, events

    async def decide(self, action: Action, /) -> Decision:
        decision = self._policy.decide(action)
        decision = await decision if inspect.isawaitable(decision) else decision
        return await self._events.weigh(action, decision)


def about(action: Action) -> dict[str, Any]:
    """A call as Claude Code shows it to hooks: its names, absolute paths, milliseconds."""
    shown = {name: value for name, value in action.arguments.items() if value is not None}
    paths = action.effects.writes or action.effects.reads
    if not action.tool.startswith("mcp__"):
        if "file_path" in shown and paths:
            shown["file_path"] = str(paths[0])
        if action.effects.command and "timeout" in shown:
            shown["timeout"] = round(shown["timeout"] * 1000)
        shown = {_THEIRS.get((action.tool, name), name): value for name, value in shown.items()}
    name = claude_name(action.tool)
    return {"tool_name": name, "tool_input": shown, "tool_use_id": action.call_id}


_THEIRS = {("grep", "include"): "glob", ("subagent", "agent"): "subagent_type"}


def _our_arguments(action: Action, updated: dict[str, Any]) -> dict[str, object]:
    ours = {theirs: name for (tool, name), theirs in _THEIRS.items() if tool == action.tool}
    arguments = {ours.get(name, name): value for name, value in updated.items()}
    if action.effects.command:
        arguments.pop("description", None)
        if isinstance(arguments.get("timeout"), int | float):
            arguments["timeout"] /= 1000
    return arguments
