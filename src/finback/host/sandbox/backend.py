"""What every level of sandbox offers, and the choice between them."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from finback.core.effects import Grants
from finback.core.language import tr
from finback.host.process import Process, Sink, child_environment
from finback.host.sandbox import Level, Sandbox
from finback.host.sandbox.layout import Layout
from finback.host.sandbox.planner import Planner

PROBE_SECONDS = 10
_LEVELS = {"linux": ["bubblewrap", "landlock"], "darwin": ["seatbelt"]}.get(sys.platform, [])
"""The strongest first."""


class Backend:
    """As it stands, no sandbox at all."""

    level: Level = "none"
    network_tables: str | None = None
    """The folder in /proc that describes the sandbox's own loopback, if it has one."""

    def start(self, argv: list[str], layout: Layout, env: dict[str, str], sink: Sink) -> Process:
        return Process(argv, env=env, on_output=sink, cwd=Path(Path(sys.executable).anchor))

    def close(self) -> None:
        pass


def choose(sandbox: Sandbox, planner: Planner) -> Backend:
    """The first backend that really runs a command: being installed proves nothing."""
    levels = [] if sandbox.prefer == "none" else _LEVELS
    for level in sorted(levels, key=lambda level: level != sandbox.prefer):
        backend = Backend()
        try:
            backend = _make(level, planner.temp.folder.parent)
            _probe(backend, planner.plan(backend.level, Grants(), ""), sandbox.workspace.root)
            return backend
        except OSError as error:
            sandbox.skipped[level] = str(error) or tr("it did not answer")
            backend.close()
    return Backend()


def _make(level: str, scratch: Path) -> Backend:
    if level == "bubblewrap":
        from finback.host.sandbox.bubblewrap import Bubblewrap

        return Bubblewrap(scratch)
    if level == "landlock":
        from finback.host.sandbox.landlock import Landlock

        return Landlock()
    from finback.host.sandbox.seatbelt import Seatbelt

    return Seatbelt()


def _probe(backend: Backend, layout: Layout, root: Path) -> None:
    said = bytearray()
    argv = ["/bin/sh", "-c", 'test -w "$0"' if os.access(root, os.W_OK) else ":", str(root)]
    process = backend.start(argv, layout, child_environment(), said.extend)
    process.send(b"")
    try:
        if process.exited.result(PROBE_SECONDS):
            cause = said.decode(errors="replace").strip()
            raise OSError(cause or tr("{path} is not writable inside it", path=root))
    except TimeoutError:
        process.kill()
        raise
