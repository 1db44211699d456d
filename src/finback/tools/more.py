"""Two tools that reach any number of others, so that the tool list, and the cache, stay fixed."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec.structs import replace

from finback.agent.shapes import to_json
from finback.agent.tool import Arguments, Tool, tool
from finback.core.effects import READ_ONLY
from finback.core.errors import ToolError
from finback.core.messages import ToolSpec

Catalog = Callable[[str], Awaitable[tuple[Sequence[Tool], Sequence[str]]]]
"""Tools, and why others are missing. Given a name, that one tool is enough; "" asks for all."""
DESCRIBED = 6
NAMED = 200
DESCRIPTION_CHARACTERS = 1500


@tool
def use_tool(name: str, arguments: dict[str, Any] | None = None) -> None:
    """Call a tool from more_tools."""
    # It needs no body: the gate checks and runs the tool that its `forward` gives.


def reaching_tools(catalog: Catalog, contents: str) -> list[Tool]:
    """`more_tools` and `use_tool`. `contents` tells the model in a few words what is there."""

    @tool(effects=READ_ONLY, description=f"Look up tools for use_tool: {contents}.")
    async def more_tools(query: str = "") -> str:
        tools, problems = await catalog("")
        return "\n\n".join([_listing(tools, query), *problems])

    async def forward(sent: Arguments) -> tuple[Tool, Arguments]:
        tools, _ = await catalog(name := sent["name"])
        if real := _named(name, tools):
            return real, sent["arguments"] or {}
        raise ToolError(f"use_tool reaches no tool {name!r}.\n{await more_tools(name)}")

    return [more_tools, replace(use_tool, forward=forward)]


def stand_in(spec: ToolSpec, catalog: Catalog) -> Tool:
    """Holds a tool's place in the list, though its server may connect again, or it may go."""

    async def forward(sent: Arguments) -> tuple[Tool, Arguments]:
        tools, problems = await catalog(spec.name)
        if real := _named(spec.name, tools):
            return real, sent
        raise ToolError(" ".join([f"{spec.name} is not available any more.", *problems]))

    return replace(use_tool, spec=spec, validate=lambda sent: sent, forward=forward)


def _named(name: str, tools: Sequence[Tool]) -> Tool | None:
    return next((tool for tool in tools if tool.name == name), None)


def _listing(tools: Sequence[Tool], query: str) -> str:
    """The best matches in full, and the names of the rest."""
    scores = {tool: _score(tool, query) for tool in tools}
    ranked = sorted(tools, key=lambda tool: scores[tool], reverse=True)
    best = ranked[:DESCRIBED]
    if top := max(scores.values(), default=0):
        best = [tool for tool in best if scores[tool] > top / 2]
    lines = [_described(tool) for tool in best]
    if rest := [tool.name for tool in ranked[len(best) :]]:
        unnamed = f" and {len(rest) - NAMED} more" if len(rest) > NAMED else ""
        lines.append(f"Others, to look up by name: {', '.join(rest[:NAMED])}{unnamed}")
    return "\n\n".join(lines) or "There are no more tools."


def _score(tool: Tool, query: str) -> int:
    """The exact name counts most, then a word in the name, then one in the description."""
    name, description = tool.name.lower(), tool.spec.description.lower()
    score = 100 if name == query.strip().lower() else 0
    for word in set(re.findall(r"[^\W_]{2,}", query.lower())):
        if word in name:
            score += 3
        if word in description:
            score += 1
    return score


def _described(tool: Tool) -> str:
    description = tool.spec.description[:DESCRIPTION_CHARACTERS]
    return f"{tool.name}: {description}\n{to_json(tool.spec.parameters)}"
