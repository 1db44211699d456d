"""One running shell and its output. It counts as a job once it outlives the call that began it."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from finback.core.secrets import Secrets
from finback.core.threads import in_thread
from finback.host.dialects import Dialect
from finback.host.excerpt import FITS, excerpt
from finback.host.output import Capture, to_text
from finback.host.sandbox.box import Box
from finback.host.sandbox.layout import Layout
from finback.host.shell_state import State

LIVE_SECONDS = 0.1
SAVED_BYTES = 200 << 20


class Job:
    def __init__(self, box: Box, layout: Layout, dialect: Dialect, env: dict[str, str]) -> None:
        self.id = 0
        self.line = ""
        self.started = time.monotonic()
        self.deadline = 0.0
        """When `follow` stops waiting."""
        self.layout, self.env, self._dialect = layout, env, dialect
        self._state_file = box.temp.folder / f".state-{os.urandom(8).hex()}"
        self._folder = box.outputs
        self._capture = Capture()
        self.process = box.start(dialect.argv, layout, env, self._capture.add)

    def begin(self, line: str, state: State, root: Path) -> None:
        """`root` is where the shell goes if its folder no longer exists."""
        self.line, self.started = line, time.monotonic()
        self.process.send(self._dialect.script(line, state, root, self._state_file))

    @property
    def running(self) -> bool:
        return self.process.alive()

    @property
    def exit_code(self) -> int | None:
        return self.process.exited.result() if self.process.exited.done() else None

    def state_left(self) -> State | None:
        """What the shell wrote down as it exited, if it has."""
        try:
            saved = self._state_file.read_bytes() if self._state_file.is_file() else b""
            self._state_file.unlink()
        except OSError:
            return None
        return self._dialect.read_state(saved)

    async def follow(
        self, seconds: float | None, secrets: Secrets, on_output: Callable[[str], object] | None
    ) -> None:
        """Pass on live output until the shell exits or the time is up."""
        self.deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        lingering = self.id and self.exit_code is not None
        end = (
            asyncio.ensure_future(self._emptied())
            if lingering
            else asyncio.wrap_future(self.process.exited)
        )
        try:
            while not end.done() and (left := self.deadline - time.monotonic()) > 0:
                await asyncio.wait([end], timeout=min(left, LIVE_SECONDS))
                if on_output and (lines := self._capture.take_live(ended=not self.running)):
                    on_output(to_text(lines, secrets))
        finally:
            end.cancel()

    async def _emptied(self) -> None:
        """Until what the shell left in the background has ended too."""
        while self.running:
            await asyncio.sleep(0.05)

    async def stop(self) -> None:
        self.process.kill()
        await self.process.wait()

    async def read(self, secrets: Secrets) -> str:
        """The output since the last read. Long output is saved, and an excerpt returned."""
        dropped = self._capture.dropped
        data = self._capture.take(ended=not self.running)
        if len(data) <= FITS:
            return to_text(data, secrets)
        text = await in_thread(lambda: self._shorten(to_text(data, secrets)))
        return f"{text}\n[Too long to keep: its middle was dropped]" if dropped else text

    def _shorten(self, text: str) -> str:
        if len(text) <= FITS:
            return text
        text = text if text.endswith("\n") else text + "\n"
        data = text.encode("utf-8", "replace")
        # The same output must give the same result, or a repeated call would go unnoticed.
        file = self._folder / f"{hashlib.sha256(data).hexdigest()[:8]}.log"
        try:
            _make_room(self._folder)
            file.write_bytes(data)
        except OSError as error:
            return f"{excerpt(text)}\n[The full output could not be saved: {error.strerror}]"
        return f"{excerpt(text)}\n[Full output: {file}]"


def _make_room(folder: Path) -> None:
    total = 0
    for file in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
        total += file.stat().st_size
        if total > SAVED_BYTES:
            with contextlib.suppress(OSError):
                file.unlink()
