"""MCP over a program's stdin and stdout.

The SDK has such a transport, but its process would outlive a `kill -9` of ours, it does not say
how that process ended, and it puts no limit on a message.
"""

from __future__ import annotations

import asyncio
import json
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.text import well_formed
from finback.core.threads import in_thread
from finback.extensions.mcp_config import Entry
from finback.host.process import CAPTURE_LIMIT, Process, child_environment
from finback.host.text import decode

SECONDS_TO_LEAVE = 0.5


class Program(Process):
    """A process that is spoken to in lines."""

    def __init__(self, entry: Entry, folder: Path) -> None:
        env = child_environment() | {name: str(value) for name, value in entry.env.items()}
        cwd, command = folder / entry.cwd, entry.command
        relative = str(cwd / command) if Path(command).name != command else command
        if not (program := shutil.which(relative, path=env.get("PATH"))):  # finds npx.cmd too
            raise ConfigError(tr("there is no program {command!r}", command=command))
        self.lines: asyncio.Queue[bytes] = asyncio.Queue()
        self.complaint = b""
        """The end of its stderr."""
        self._loop, self._partial = asyncio.get_running_loop(), bytearray()
        self._has_spoken = False
        argv = [program, *map(str, entry.args)]
        super().__init__(argv, cwd=cwd, env=env, on_output=self._split, on_error=self._complain)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with suppress(OSError, ValueError):  # it has ended, which `wait` reports
            while rest and self._child.stdin:
                rest = rest[self._child.stdin.write(rest) :]

    async def end(self) -> None:
        """Closing its input asks it to leave. One that is still starting has nothing to save."""
        try:
            self.send(b"")
            seconds = SECONDS_TO_LEAVE if self._has_spoken else 0
            await asyncio.wait([asyncio.wrap_future(self.exited)], timeout=seconds)
        finally:
            self.kill()

    def _split(self, data: bytes) -> None:
        self._has_spoken = True
        *ends, start = data.split(b"\n")
        for end in ends:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.lines.put_nowait, bytes(self._partial + end))
            self._partial.clear()
        self._partial += start
        if len(self._partial) > CAPTURE_LIMIT:
            self._partial.clear()
            self.complaint = f"A message was over {CAPTURE_LIMIT:,} bytes.".encode()
            self.kill()

    def _complain(self, data: bytes) -> None:
        self.complaint = (self.complaint + data)[-400:]


@asynccontextmanager
async def stdio(entry: Entry, folder: Path) -> AsyncIterator[Any]:
    to_client, received = anyio.create_memory_object_stream[SessionMessage | Exception]()
    sent, from_client = anyio.create_memory_object_stream[SessionMessage]()
    program = Program(entry, folder)

    async def read() -> None:
        while True:
            line = await program.lines.get()
            # Many servers also print a banner or a log here.
            with suppress(ValueError, RecursionError, anyio.BrokenResourceError):
                await to_client.send(_message(line))

    async def write() -> None:
        async for item in from_client:
            line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
            await in_thread(partial(program.write, line.encode()))

    async def watch() -> None:
        code = await program.wait()
        cause = tr("exit code {code}", code=code)
        raise ConfigError(f"{cause}. {decode(program.complaint)}")

    try:
        with to_client, received, sent, from_client:
            async with anyio.create_task_group() as group:
                for work in (read, write, watch):
                    group.start_soon(work)
                yield received, sent
                group.cancel_scope.cancel()
    finally:
        await program.end()


def _message(line: bytes) -> SessionMessage:
    """The SDK's parser refuses half an emoji, as is left where JavaScript has cut a text."""
    parsed = json.loads(line.decode("utf-8-sig", "replace"))
    mended = well_formed(json.dumps(parsed, ensure_ascii=False))
    return SessionMessage(jsonrpc_message_adapter.validate_json(mended, by_name=False))
