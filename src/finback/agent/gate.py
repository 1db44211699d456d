"""The one gate that every call passes: known tool, valid arguments, policy, limits."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from finback.agent.limits import Meter
from finback.agent.tool import Tool, ToolContext, ToolOutput
from finback.core.arguments import parse_arguments
from finback.core.effects import Action, Answer, Approval, Approver, Decision
from finback.core.errors import ToolError
from finback.core.events import CallFinished, Event
from finback.core.language import tr
from finback.core.messages import ToolCall, ToolResult
from finback.core.text import without_middle

if TYPE_CHECKING:
    from finback.agent.conversation import Conversation

T = TypeVar("T")
MAX_RESULT_CHARACTERS = 100_000


class Denied(ToolError):
    """The policy or the user said no."""


class Checked(Struct):
    """A call that has passed `check`. `permit` fills in the decision."""

    call: ToolCall
    tool: Tool
    action: Action
    decision: Decision = Decision("allow")


class Gate:
    """`check`, `permit`, then `run`. The first two refuse by raising `ToolError`."""

    def __init__(self, chat: Conversation, emit: Callable[[Event], None]) -> None:
        self._chat, self._agent, self._emit = chat, chat.agent, emit

    async def check(self, call: ToolCall) -> Checked:
        """Find the tool, read the arguments, and learn what the call would do."""
        tools = self._agent.tools
        if call.name not in tools:
            raise _unknown(call.name, tools)
        tool = tools[call.name]
        with self._tool_faults():
            sent = parse_arguments(call.arguments)
            if tool.forward:
                tool, sent = await tool.forward(tool.validate(sent))
            action = self._action(call, tool, sent)
        for hooks in self._chat.hooks:
            if (revised := await hooks.revise(action)) is not None:
                with self._tool_faults():
                    action = self._action(call, tool, revised)
        return Checked(call, tool, action)

    async def permit(
        self, checked: Checked, before_asking: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """The policy decides, and may pass the question on to the user."""
        if self._agent.policy is None:
            return
        decision = checked.decision = await _settled(self._agent.policy.decide(checked.action))
        if not isinstance(decision, Decision):
            raise TypeError(f"A policy's decide() must return a Decision, not {decision!r}.")
        if decision.verdict == "allow":
            return
        reason = self._chat.clean(decision.reason)
        if decision.verdict != "ask":
            raise Denied(reason or tr("The policy does not allow it."))
        if self._agent.approve is None:
            raise Denied(f"{reason} {tr('It needs approval, and no one is here to give it.')}")
        if before_asking:
            await before_asking()
        await self._ask(self._agent.approve, checked)

    async def run(self, checked: Checked) -> CallFinished:
        """Run the tool between its hooks. What it gives back is masked, then trimmed."""
        call, action, chat = checked.call, checked.action, self._chat
        context, started = self._context(checked), time.monotonic()
        try:
            for hooks in chat.hooks:
                await hooks.before_call(action)
        except ToolError as error:
            return refusal(call, error)
        output = await self._execute(checked.tool, action, context)
        await self._agent.secrets.catch_up()
        for hooks in reversed(chat.hooks):
            output = await hooks.after_call(action, output)
        text = _trimmed(chat.clean(output.text))
        return CallFinished(
            call,
            ToolResult(call.id, text, output.is_error, output.images),
            seconds=time.monotonic() - started,
            diff=chat.clean_diff(output.diff),
            exit_code=output.exit_code,
            usage=context.meter.usage,
        )

    async def _ask(self, approve: Approver, checked: Checked) -> None:
        action, decision, diff = checked.action, checked.decision, None
        if checked.tool.preview:
            with self._tool_faults():
                diff = checked.tool.preview(action.arguments, self._context(checked))
        answer = await _settled(approve(Approval(action, decision, self._chat.clean_diff(diff))))
        if not isinstance(answer, Answer):
            answer = Answer(allow=answer is True)
        if not answer.allow:
            raise Denied(f"{tr('The user said no.')} {self._chat.clean(answer.reason)}")
        if decision.on_approval:
            decision.on_approval(answer.always)

    async def _execute(self, tool: Tool, action: Action, context: ToolContext) -> ToolOutput:
        try:
            async with asyncio.timeout(tool.timeout):
                with self._tool_faults():
                    return await tool.run(action.arguments, context)
        except TimeoutError:
            problem = f"No result after {tool.timeout:g} seconds; it may still take effect."
        except ToolError as error:
            problem = str(error)
        return ToolOutput(f"Error: {problem}", is_error=True)

    def _action(self, call: ToolCall, tool: Tool, sent: dict[str, object]) -> Action:
        arguments = tool.validate(sent)
        return Action(call.id, tool.name, arguments, tool.effects(arguments))

    def _context(self, checked: Checked) -> ToolContext:
        return ToolContext(
            call_id=checked.call.id,
            grants=checked.decision.grants,
            secrets=self._agent.secrets,
            meter=Meter(parent=self._chat.meter),
            emit=self._emit,
            approve=self._agent.approve,
            history=self._chat.prompt.messages,
        )

    @contextmanager
    def _tool_faults(self) -> Iterator[None]:
        """Whatever a tool's own code raises becomes a sentence that the model can act on."""
        try:
            yield
        except (Exception, SystemExit) as error:
            kind = "" if isinstance(error, ToolError) else f"{type(error).__name__}: "
            raise ToolError(self._chat.clean(f"{kind}{error}")) from None


def refusal(call: ToolCall, error: ToolError) -> CallFinished:
    """The result of a call that did not run."""
    reason = _trimmed(str(error).strip())
    if isinstance(error, Denied):
        result = ToolResult(call.id, f"Denied: {reason}", is_error=True)
        return CallFinished(call, result, denied=reason)
    return CallFinished(call, ToolResult(call.id, f"Error: {reason}", is_error=True))


def _unknown(name: str, tools: dict[str, Tool]) -> ToolError:
    problem = f"There is no tool {name!r}. Tools: {', '.join(tools) or 'none'}."
    for tool in tools.values():
        if tool.forward and "arguments" in tool.spec.parameters.get("properties", ()):
            problem += f" Call any other through {tool.name}."
    return ToolError(problem)


def _trimmed(text: str) -> str:
    if len(text) <= MAX_RESULT_CHARACTERS:
        return text
    return without_middle(text, each_end=MAX_RESULT_CHARACTERS // 2)


async def _settled(value: T | Awaitable[T]) -> T:
    """A policy or an approver may be sync or async."""
    return await value if inspect.isawaitable(value) else value
