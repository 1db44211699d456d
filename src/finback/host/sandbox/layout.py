"""What one command may reach. Every backend enforces the same layout.

Layouts are made and read for each command, so they hold strings: `pathlib` would be too slow.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from finback.host.sandbox import Level
from finback.host.workspace import moved

AGENT_SETTINGS = (".finback", ".claude", ".agents", ".codex", ".mcp.json")
Paths = tuple[str, ...]


class Layout(Struct, frozen=True, kw_only=True):
    """Anything not named here may be read but not written. The deepest path decides."""

    level: Level
    network: bool = False
    frozen: bool = False
    git_granted: bool = False
    temp: str = ""
    writable: Paths = ()
    read_only: Paths = ()
    """Exceptions inside `writable`."""
    datasets: Paths = ()
    """Those of them that stand for the many large files that they hold."""
    hidden: Paths = ()
    readable: Paths = ()
    """Exceptions inside `hidden`, and inside what a backend hides of its own accord."""
    sockets: Paths = ()
    """The host's Unix sockets that were granted."""
    host_sockets: Paths = ()
    """Those that were not."""
    settings: Paths = ()
    """What must not change, whether or not it exists yet."""
    git: Paths = ()
    """Git folders that must not change."""
    stores: Paths = ()
    """The hidden paths that the `credentials` grant would open."""
    moved: tuple[Path, Path] | None = None
    """A folder, and where the command sees it."""
    inodes: tuple[int, ...] = ()
    """A mount is tied to a file, not its name. This makes layouts differ once one is replaced."""

    def can_write(self, path: str) -> bool:
        return _depth(path, self.writable) > _depth(path, self.read_only + self.hidden)

    def can_read(self, path: str) -> bool:
        return _depth(path, self.readable + self.writable) >= _depth(path, self.hidden)

    def inside(self, path: Path) -> Path:
        """Where the command sees one of our paths."""
        return moved(path, *self.moved) if self.moved else path

    def outside(self, path: Path) -> Path:
        return moved(path, *reversed(self.moved)) if self.moved else path


def _depth(path: str, folders: Iterable[str]) -> int:
    """The length of the longest of `folders` that holds `path`, or 0."""
    path += "/"
    return max((len(f) for f in folders if path.startswith(f.rstrip("/") + "/")), default=0)


def nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def is_socket(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode)
