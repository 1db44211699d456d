"""One MCP connection through the official SDK, which speaks both eras of the protocol."""

from __future__ import annotations

import asyncio
import base64
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from finback import __version__
from finback.agent.shapes import to_json
from finback.agent.tool import Arguments, Tool, ToolContext, ToolOutput
from finback.core.arguments import readings
from finback.core.effects import Effects
from finback.core.errors import ConfigError, ToolError
from finback.core.language import tr
from finback.core.messages import Image, ToolSpec
from finback.extensions.mcp_config import Entry, checksum, plain
from finback.extensions.mcp_stdio import stdio

MAX_PAGES = 100
logging.getLogger("mcp").addHandler(logging.NullHandler())  # failures are reported as sentences


class Connection:
    def __init__(
        self, entry: Entry, folder: Path, prefix: str, offer: Callable[[list[Tool]], None]
    ) -> None:
        """`offer` is given the server's tools, whose names start with `prefix`, at each change."""
        self._entry, self._folder, self._prefix, self._offer = entry, folder, prefix, offer
        self._stale = asyncio.Event()
        """The tools must be listed again."""

    async def serve(self) -> str:
        """Runs until it is cancelled, or returns why the connection ended."""
        seconds = self._entry.startup_timeout_sec
        try:
            async with asyncio.timeout(seconds) as startup:
                cause = await self._session(startup, mode="auto")
                never_connected = startup.when() is not None
                if self._entry.command and never_connected:
                    # Some servers of the older era crash when they are asked which era they speak.
                    cause = await self._session(startup, mode="legacy")
                return cause
        except TimeoutError:
            return tr("no answer after {seconds:g} seconds", seconds=seconds)

    async def _session(self, startup: asyncio.Timeout, mode: str) -> str:
        client = Client(
            stdio(self._entry, self._folder) if self._entry.command else _remote(self._entry),
            mode=mode,
            client_info=types.Implementation(name="finback", version=__version__),
            message_handler=self._hear,
            middleware=[_mend_schemas],
            validate_tool_results=False,
        )
        try:
            async with client, asyncio.TaskGroup() as group:
                group.create_task(self._subscribe(client))
                while True:
                    named = _named(await _listed(client, self._entry), self._prefix)
                    self._offer([self._tool(client, *item) for item in named.items()])
                    startup.reschedule(None)
                    await self._stale.wait()
                    self._stale.clear()
        except Exception as error:
            return _cause(error)

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()

    async def _subscribe(self, client: Client) -> None:
        """A server of the newer era tells of a change only when it is asked to."""
        if (tools := client.server_capabilities.tools) and tools.list_changed:
            with suppress(ListenNotSupportedError, SubscriptionLost, MCPError):
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._stale.set()

    def _tool(self, client: Client, name: str, listed: types.Tool) -> Tool:
        async def run(arguments: Arguments, context: ToolContext) -> ToolOutput:
            try:
                return _output(await client.call_tool(listed.name, arguments))
            except ConnectionClosedError:
                self._stale.set()  # listing fails too, and so the server shows as failed
                raise ToolError(
                    "The MCP server went away; the call may have taken effect."
                ) from None
            except MCPError as error:
                raise ToolError(str(error)) from None

        schema = {key: value for key, value in listed.input_schema.items() if key != "$schema"}
        effects = Effects(read_only=bool(listed.annotations and listed.annotations.read_only_hint))
        return Tool(
            spec=ToolSpec(name, listed.description or listed.title or "", schema),
            validate=lambda sent: _fitted(sent, schema),
            run=run,
            effects=lambda arguments: effects,
            timeout=self._entry.seconds_for_a_call,
        )


async def _mend_schemas(message: Any, send: Any) -> dict[str, Any]:
    """The SDK would refuse a whole list of tools for one schema that is empty or missing."""
    result: dict[str, Any] = await send(message)
    if message.method == "tools/list":
        for tool in result.get("tools", ()):
            schema = tool.get("inputSchema") or {}
            tool["inputSchema"] = {"properties": {}} | schema | {"type": "object"}
    return result


@asynccontextmanager
async def _remote(entry: Entry) -> AsyncIterator[Any]:
    async def refuse_login(response: httpx2.Response) -> None:
        if response.status_code == 401:
            raise ConfigError(tr("it asks for a login (401); put a token in its headers"))

    http = httpx2.AsyncClient(
        headers=entry.headers,
        timeout=httpx2.Timeout(30, read=None),  # the SDK's own would drop a quiet server
        event_hooks={"response": [refuse_login]},
    )
    if entry.type == "sse":
        async with sse_client(entry.url, httpx_client_factory=lambda *_, **__: http) as streams:
            yield streams
    else:
        async with http, streamable_http_client(entry.url, http_client=http) as streams:
            yield streams


async def _listed(client: Client, entry: Entry) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(MAX_PAGES if client.server_capabilities.tools is not None else 0):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return [tool for tool in tools if entry.offers(tool.name)]


def _named(listed: list[types.Tool], prefix: str) -> dict[str, types.Tool]:
    """Each tool by our name for it. One that had to be respelled never takes another's place."""
    named: dict[str, types.Tool] = {}
    for tool in sorted(listed, key=lambda tool: plain(tool.name) != tool.name):
        name = prefix + plain(tool.name)
        if named.get(name, tool).name != tool.name or len(name) > 128:
            name = f"{name[:119]}_{checksum(tool.name)}"
        named[name] = tool
    return named


def _fitted(sent: Arguments, schema: dict[str, Any]) -> Arguments:
    """Mends the same slips as for our own tools. The server judges a schema that we cannot."""
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
    except (ValueError, jsonschema_rs.ReferencingError):
        return sent

    def fits(key: str, value: Any) -> bool:
        faults = validator.iter_errors(sent | {key: value})
        return not any(fault.instance_path[:1] == [key] for fault in faults)

    mended = dict(sent)
    for key, value in sent.items():
        if value is None and not fits(key, value):
            del mended[key]
        else:
            mended[key] = next((v for v in chain([value], readings(value)) if fits(key, v)), value)
    for fault in validator.iter_errors(mended):
        where = "/".join(map(str, fault.instance_path)) or "arguments"
        raise ToolError(f"{where}: {fault.message[:500]}. Schema: {to_json(schema)}")
    return mended


def _output(result: types.CallToolResult) -> ToolOutput:
    texts, images = [], []
    for part in result.content:
        match part:
            case types.TextContent():
                texts.append(part.text)
            case types.ImageContent() if re.fullmatch("image/(png|jpeg|gif|webp)", part.mime_type):
                images.append(Image(part.mime_type, base64.b64decode(part.data)))
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                texts.append(f"{resource.uri}:\n{resource.text}")
            case types.ResourceLink():
                texts.append(f"[{part.name}]({part.uri})")
            case _:
                texts.append(f"[{part.type} content that cannot be shown]")
    if not texts and result.structured_content is not None:
        texts.append(to_json(result.structured_content))
    return ToolOutput("\n".join(texts), bool(result.is_error), tuple(images))


def _cause(error: BaseException) -> str:
    """The SDK wraps a failure in groups, and in "connection closed"."""
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    if isinstance(error, MCPError) and error.__cause__:
        return _cause(error.__cause__)
    return " ".join(str(error).split())[:600] or type(error).__name__
