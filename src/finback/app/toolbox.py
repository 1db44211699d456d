"""Which tools the coding agent offers, and which more it can reach."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from finback import tools
from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.agent.tool import Tool, ToolContext, ToolOutput, tool
from finback.app.extensions import Extensions
from finback.core.credentials import Credentials
from finback.core.effects import Effects
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.messages import AssistantMessage, Prompt, ToolSpec, UserMessage
from finback.core.toolnames import our_name
from finback.host.shell import Shell
from finback.policy.rules import Rule, parse_rule
from finback.tools.more import reaching_tools, stand_in
from finback.tools.spellings import lenient

if TYPE_CHECKING:
    from finback.app.longwork.subagents import Subagents

AskUser = Callable[[str, Sequence[str]], Awaitable[str]]
"""Puts a question and its choices to the user, and returns the answer."""
WITHIN_REACH = "calculator, time, weather, remember (memory), recall (past conversations), MCP"
_LEADING = {"more_tools", "use_tool"}
SECONDS_FOR_SERVERS = 20
"""How long a call waits for one that is still connecting."""


def hand_tools(shell: Shell) -> list[Tool]:
    """The shell and file tools. They hold state, so each agent has its own."""
    return [*tools.shell_tools(shell), *tools.file_tools(shell.workspace, shell.sandbox.locate)]


class Toolbox(TurnHooks):
    """Makes the list of tools. As a hook, it adds those that only an MCP server can describe."""

    def __init__(
        self,
        extensions: Extensions,
        conversation_id: str,
        subagents_of: Callable[[Conversation], Subagents],
    ) -> None:
        self._extensions, self._subagents_of = extensions, subagents_of
        setup = extensions.sources.setup
        self._project, self._id = setup.project, conversation_id
        chosen = setup.settings.tools
        self._chosen = None if chosen is None else list(dict.fromkeys(map(our_name, chosen)))
        self._named_mcp = [name for name in self._chosen or () if name.startswith("mcp__")]
        self._deferred: dict[str, Callable[[], Tool]] = {
            "calculator": lambda: tools.calculator,
            "get_time": lambda: tools.get_time,
            "get_weather": lambda: tools.get_weather,
            "remember": self._remember,
            "recall": self._recall,
        }
        """Each is imported and made only when it is asked for."""

    def usual(self, shell: Shell, credentials: Credentials, ask: AskUser | None) -> list[Tool]:
        usual = [*hand_tools(shell), tools.todo_write, self._subagent()]
        if credentials.deepseek and credentials.api_key:
            usual += tools.web_tools(credentials)
        if ask:
            from finback.tools.ask import ask_tool

            usual.append(ask_tool(ask))
        return usual + reaching_tools(self._reachable, WITHIN_REACH)

    def choose(self, usual: list[Tool], stored: Sequence[ToolSpec] | None) -> list[Tool]:
        """Those of a resumed conversation exactly as they were, else `--tools`, else the usual."""
        named = {tool.name: tool for tool in usual}

        def find(name: str) -> Tool | None:
            return self._deferred[name]() if name in self._deferred else named.get(name)

        for name in self._chosen or ():
            if not (find(name) or name in self._named_mcp):  # those join at the first turn
                raise _no_such_tool(name, [*named, *self._deferred])
        if stored is None:
            return usual if self._chosen is None else list(filter(None, map(find, self._chosen)))
        # Taking one off the list would cost the cache, so it stays there and refuses.
        kept = [find(spec.name) if self._may_use(spec.name) else None for spec in stored]
        pairs = zip(kept, stored, strict=True)
        return [replace(tool or stand_in(spec, self._reachable), spec=spec) for tool, spec in pairs]

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        self._subagents = cache(partial(self._subagents_of, chat))
        if self._named_mcp and _may_gain_mcp_tools(chat.prompt):
            # Only a server knows its tools, so the first request waits for those that are named.
            for name in self._named_mcp:
                self._extensions.mcp.start(name)
            for name in self._named_mcp:
                specs = await self._mcp_specs(name)
                chat.agent.tools |= {spec.name: stand_in(spec, self._reachable) for spec in specs}
            specs = [tool.spec for tool in chat.agent.tools.values()]
            chat.prompt = Prompt(chat.prompt.system, specs, chat.prompt.messages)

    async def _mcp_specs(self, name: str) -> list[ToolSpec]:
        servers, rule = self._extensions.mcp, self._as_rule(name)
        offered = await servers.tools(None, server_of=name)
        if specs := [tool.spec for tool in offered if rule.names(tool.name)]:
            return specs
        if problems := servers.problems(name):
            raise ConfigError(self._extensions.secrets.mask(" ".join(problems)))
        if not servers.status():
            raise ConfigError(tr("--tools names {name}, but there is no MCP server.", name=name))
        choices = [tool.name for tool in offered] or [f"{s.prefix}*" for s in servers.status()]
        raise _no_such_tool(name, choices)

    async def _reachable(self, name: str) -> tuple[list[Tool], list[str]]:
        """A tool that is named is found without waiting for any server but its own."""
        found = [make() for known, make in self._deferred.items() if name in ("", known)]
        problems: list[str] = []
        if self._extensions.has_servers:
            found += await self._extensions.mcp.tools(SECONDS_FOR_SERVERS, name or "*")
            problems = self._extensions.mcp.problems(name or "*")
        all_of_them = not _LEADING.isdisjoint(self._chosen or ())
        return [tool for tool in found if all_of_them or self._may_use(tool.name)], problems

    def _may_use(self, tool: str) -> bool:
        """Whether `--tools` allows it. The two that lead to others are judged by those."""
        if self._chosen is None or tool in self._chosen or tool in _LEADING:
            return True
        return any(self._as_rule(name).names(tool) for name in self._named_mcp)

    def _as_rule(self, name: str) -> Rule:
        """`--tools` takes a tool's name or a whole server's, as a permission rule does."""
        return parse_rule(name, "allow", "--tools", self._project)

    def _subagent(self) -> Tool:
        agents = self._extensions.agents().items()
        defined = "".join(f"\n{name}: {task.description[:300]}" for name, task in agents)

        @tool(
            effects=lambda sent: Effects(read_only=not self._subagents().runs_alone(sent["agent"])),
            description="Hand a self-contained task to a fresh context; several run at once. "
            'Read-only unless agent is "write"' + (f" or one of:{defined}" if defined else "."),
        )
        async def subagent(prompt: str, agent: str = "", *, context: ToolContext) -> ToolOutput:
            return await self._subagents().run(agent, prompt, context)

        return lenient(subagent)

    def _remember(self) -> Tool:
        from finback.app.notes.memory import Memory
        from finback.tools.memory import remember_tool

        return remember_tool(Memory(self._project, self._extensions.secrets).add)

    def _recall(self) -> Tool:
        from finback.app.notes.recall import recall
        from finback.tools.memory import recall_tool

        return recall_tool(partial(recall, self._project, self._id))


def _may_gain_mcp_tools(prompt: Prompt) -> bool:
    """Once the model has answered, the list stays as it is."""
    has_some = any(spec.name.startswith("mcp__") for spec in prompt.tools)
    return not (has_some or any(isinstance(m, AssistantMessage) for m in prompt.messages))


def _no_such_tool(name: str, names: list[str]) -> ConfigError:
    choices = ", ".join(names)
    return ConfigError(
        tr("There is no tool {name!r}; choose from {names}.", name=name, names=choices)
    )
