"""Input piped to a headless run."""

from __future__ import annotations

import asyncio
import os
import sys

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.threads import in_thread
from finback.frontends.start import say
from finback.host.text import as_text

MAX_BYTES = 10 * 2**20
SECONDS_FOR_FIRST_BYTE = 3
"""Many callers leave a pipe open and never write to it, and only silence tells them apart."""


async def read_piped(needed: bool) -> str:
    """Once something has come, all of it is awaited: a test run may pause for long."""
    if sys.stdin is None or sys.stdin.isatty() or _is_null():
        return ""
    try:
        async with asyncio.timeout(None if needed else SECONDS_FOR_FIRST_BYTE):
            data = bytearray(await in_thread(lambda: os.read(0, 2**16)))
    except TimeoutError:
        say(
            tr("Nothing came through the pipe, so going on without it; </dev/null skips this wait.")
        )
        return ""
    await in_thread(lambda: _read_rest(data))
    if len(data) > MAX_BYTES:
        raise ConfigError(
            tr("The piped input is over 10 MB; save it to a file and name the file instead.")
        )
    if (text := as_text(bytes(data))) is None:
        raise ConfigError(tr("The piped input is not text."))
    return text.strip("\n")


def _is_null() -> bool:
    return os.name == "posix" and os.path.samestat(os.fstat(0), os.stat(os.devnull))


def _read_rest(data: bytearray) -> None:
    while 0 < len(data) <= MAX_BYTES and (chunk := os.read(0, 2**20)):
        data += chunk
