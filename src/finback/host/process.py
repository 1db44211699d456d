"""The one path that starts processes. Whatever starts here ends when finback does."""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from finback.core.credentials import KEY_VARIABLES

if sys.platform == "win32":
    from finback.host.tree_windows import ProcessTree as ProcessTree
    from finback.host.tree_windows import remove_at_exit
else:
    from finback.host.tree import ProcessTree as ProcessTree
    from finback.host.tree import remove_at_exit

Sink = Callable[[bytes], object]
DRAIN_SECONDS = 0.05
CAPTURE_LIMIT = 32 << 20

_keys: set[str] = set()


def withhold(key: str) -> None:
    """Keep a key that did not come from the environment out of every child's environment."""
    _keys.add(key)


def child_environment() -> dict[str, str]:
    """The user's environment, less our key under any name."""
    keys = _keys | {os.environ.get(name, "").strip() for name in KEY_VARIABLES}
    keys = {key for key in keys if len(key) >= 12}  # shorter ones are stand-ins such as "ollama"
    return {
        name: value
        for name, value in os.environ.items()
        if name not in KEY_VARIABLES and not any(key in value for key in keys)
    }


def make_scratch(folder: Path) -> Path:
    """Make a private folder that is removed even if finback is killed."""
    folder.mkdir(0o700, parents=True)
    remove_at_exit(folder)
    return folder


class Process:
    """A program with no terminal, and everything that it starts.

    Threads do the waiting, so a process can start in any thread and outlive an event loop.
    Sinks are called in those threads. Without `on_error`, both streams go to `on_output`.
    """

    def __init__(
        self,
        argv: Sequence[str | Path],
        *,
        on_output: Sink,
        on_error: Sink | None = None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        launch: Callable[[Callable[[], subprocess.Popen[bytes]]], Any] = lambda start: start(),
    ) -> None:
        self._tree = ProcessTree()
        self._child: subprocess.Popen[bytes] = launch(
            lambda: subprocess.Popen(
                argv,
                bufsize=0,
                cwd=cwd,
                env={**(child_environment() if env is None else env), **self._tree.variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if on_error else subprocess.STDOUT,
                pass_fds=pass_fds,
                **self._tree.options,
            )
        )
        self._tree.adopt(self._child.pid)
        streams = [(self._child.stdout, on_output), (self._child.stderr, on_error)]
        self._drained = [_begin(_pump, pipe, sink) for pipe, sink in streams if pipe]
        self.exited: Future[int] = _begin(self._wait)
        """The program's own exit code, once its output has been read; 128 + N after signal N."""

    def _wait(self) -> int:
        code = self._child.wait()
        wait(self._drained, DRAIN_SECONDS)  # a child of it may hold the output open
        self._tree.alive()  # lets go of a tree that has ended
        return code if code >= 0 else 128 - code

    def send(self, data: bytes) -> None:
        """Write all of the program's input, without waiting for it to be read."""
        if len(data) <= 4096:  # fits in any pipe
            _feed(self._child.stdin, data)
        else:
            _begin(_feed, self._child.stdin, data)

    async def wait(self) -> int:
        return await asyncio.wrap_future(self.exited)

    def alive(self) -> bool:
        """Whether the program, or anything that it left behind, is still running."""
        return not all(f.done() for f in (self.exited, *self._drained)) or self._tree.alive()

    def kill(self) -> None:
        self._tree.kill()
        if self._child.stdin:
            self._child.stdin.close()


class Finished(Struct, frozen=True):
    exit_code: int | None
    """None when the time ran out."""
    stdout: bytes
    stderr: bytes


async def run(
    argv: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    timeout: float | None = None,
) -> Finished:
    """Run a program outside the sandbox. Raises `OSError` if it cannot start."""
    out, err = bytearray(), bytearray()
    process = Process(argv, cwd=cwd, env=env, on_output=_into(out), on_error=_into(err))
    code = None
    try:
        process.send(stdin)
        with contextlib.suppress(TimeoutError):
            code = await asyncio.wait_for(process.wait(), timeout)
    finally:
        if code is None:
            process.kill()
    return Finished(code, bytes(out), bytes(err))


def _into(buffer: bytearray) -> Sink:
    return lambda data: buffer.extend(data[: CAPTURE_LIMIT - len(buffer)])


def _pump(pipe: IO[bytes], sink: Sink) -> None:
    with pipe:
        while data := pipe.read(1 << 16):
            sink(data)


def _feed(pipe: Any, data: bytes) -> None:
    with contextlib.suppress(OSError, ValueError), pipe:  # the program did not read it all
        rest = memoryview(data)
        while rest:
            rest = rest[pipe.write(rest) :]


def _begin(work: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Run `work` in a thread of its own. Cancelling a wait for the result does not disturb it."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=lambda: future.set_result(work(*arguments)), daemon=True).start()
    return future
