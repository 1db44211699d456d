"""MCP servers as tools. They connect in the background, and only a caller that needs one waits."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from finback.agent.tool import Tool
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.threads import in_thread
from finback.extensions.mcp_config import Entry, entries_in, parse_config, plain, read_entry
from finback.host.text import read_text

ALL = "mcp__*"


class Server:
    """One connection, which lives in a task of its own. A faulty entry has only an `error`."""

    def __init__(self, name: str, origin: str, entry: Entry | None, error: str = "") -> None:
        self.name, self.origin, self.entry, self.error = name, origin, entry, error
        self.prefix = f"mcp__{plain(name)[:60]}__"
        self.offered: list[Tool] = []
        self.settled = asyncio.Event()
        """It has connected or failed."""
        self.task: asyncio.Task[None] | None = None

    @property
    def state(self) -> Literal["pending", "connected", "failed"]:
        if self.error:
            return "failed"
        return "connected" if self.settled.is_set() else "pending"

    @property
    def tools(self) -> int:
        return len(self.offered)

    def offer(self, tools: list[Tool]) -> None:
        self.offered = tools
        self.settled.set()

    def may_have(self, wanted: str) -> bool:
        """`wanted` names a tool or a server, as a permission rule does, perhaps with a `*`."""
        start, star, _ = wanted.partition("*")
        return f"{wanted}__".startswith(self.prefix) or (
            bool(star) and self.prefix.startswith(start)
        )


class Servers:
    def __init__(self, folder: Path, warn: Callable[[str], None] = lambda text: None) -> None:
        self._folder, self._warn = folder, warn
        self._servers: dict[str, Server] = {}
        self._tasks: list[asyncio.Task[None]] = []

    def add(self, entries: object, origin: object = "") -> None:
        """Entries by name, as in `.mcp.json`. A bad one is reported and the rest work."""
        if not isinstance(entries, Mapping):
            raise ConfigError(
                tr("The MCP servers in {origin} are not a table by name.", origin=origin)
            )
        for name, written in entries.items():
            self.remove(name)
            try:
                if entry := read_entry(written, f"{origin} ({name})", self._warn):
                    self._servers[plain(name)] = Server(name, str(origin), entry)
            except ConfigError as error:
                self._servers[plain(name)] = Server(name, str(origin), None, str(error))
                self._warn(tr("Skipped: {cause}", cause=error))

    def remove(self, name: str) -> None:
        if (server := self._servers.pop(plain(name), None)) and server.task:
            server.task.cancel()

    def status(self) -> list[Server]:
        return list(self._servers.values())

    def start(self, server_of: str = ALL, after: float = 0) -> list[Server]:
        """Connect to those that may have the tool `server_of`, unless that is done. Gives them."""
        # A task is cancelled when its event loop ends, as each `asyncio.run` does.
        self._renew(lambda server: server.task is not None and server.task.cancelled())
        servers = [s for s in self._servers.values() if s.entry and s.may_have(server_of)]
        for server in servers:
            if not server.task:
                server.task = asyncio.create_task(self._serve(server, after))
                self._tasks.append(server.task)
        return servers

    def retry(self) -> None:
        """Connect again to those that failed."""
        self._renew(lambda server: bool(server.entry and server.error))
        self.start()

    async def tools(self, seconds: float | None, server_of: str = ALL) -> list[Tool]:
        """The tools of the servers that `start` picks, once they connect or `seconds` pass."""
        servers = self.start(server_of)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for server in servers:
                    await server.settled.wait()
        return list({tool.name: tool for server in servers for tool in server.offered}.values())

    def problems(self, server_of: str = ALL) -> list[str]:
        """For the model: why some tools may be missing."""
        return [
            f"MCP server {s.name} " + (f"failed: {s.error}" if s.error else "is still connecting.")
            for s in self._servers.values()
            if s.state != "connected" and s.may_have(server_of)
        ]

    async def close(self) -> None:
        running = [task for task in self._tasks if task.cancel()]
        await asyncio.gather(*running, return_exceptions=True)

    def _renew(self, is_spent: Callable[[Server], bool]) -> None:
        for key, old in self._servers.items():
            if is_spent(old):
                self._servers[key] = Server(old.name, old.origin, old.entry)

    async def _serve(self, server: Server, after: float) -> None:
        await asyncio.sleep(after)
        # The SDK takes a third of a second to import, which the event loop must not wait for.
        client = await in_thread(lambda: import_module("finback.extensions.mcp_client"))
        connection = client.Connection(server.entry, self._folder, server.prefix, server.offer)
        server.error = await connection.serve()
        server.offer([])
        self._warn(tr("MCP server {name} failed: {cause}", name=server.name, cause=server.error))


@asynccontextmanager
async def connect(
    config: Mapping[str, Any] | Path | str, *, timeout: float = 60
) -> AsyncIterator[list[Tool]]:
    """The tools of the servers in a `.mcp.json` file, or in a table like it, for an `Agent`.

    Raises `ConfigError` unless every server connects.
    """
    remarks: list[str] = []
    servers = Servers(Path.cwd(), remarks.append)
    if isinstance(config, Mapping):
        servers.add(entries_in(config), "config")
    else:
        servers.add(entries_in(parse_config(read_text(config), config)), config)
    try:
        tools = await servers.tools(timeout)
        if problems := servers.problems():
            raise ConfigError(" ".join(problems))
        for remark in remarks:
            warnings.warn(remark, stacklevel=3)
        yield tools
    finally:
        await servers.close()
