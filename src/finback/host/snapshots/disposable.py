"""Folders that a tool can make again: known by name, ignored by git, and with no tracked file."""

from __future__ import annotations

import os
from pathlib import Path

from finback.host.gitfiles import holds_tracked

CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
"""These count as ignored whether or not the project says so."""
_NAMES = CACHES | {
    "node_modules", ".venv", ".tox", ".nox", ".hypothesis", ".next", ".nuxt", ".svelte-kit",
    ".turbo", ".parcel-cache", ".angular", ".gradle", ".dart_tool", ".zig-cache", ".stack-work",
}  # fmt: skip
_MARKED = {
    "venv": "pyvenv.cfg",
    "env": "pyvenv.cfg",
    "target": "CACHEDIR.TAG",
    "build": "CMakeCache.txt",
}
"""People use these names for their own work too, so the tool's marker must be inside."""


def is_disposable(path: str) -> bool:
    name = os.path.basename(path)
    if name not in _NAMES and not (name in _MARKED and os.path.isfile(f"{path}/{_MARKED[name]}")):
        return False
    folder = Path(path)
    try:
        return (name in CACHES or _is_ignored(folder)) and not holds_tracked(folder)
    except (OSError, ValueError, IndexError):  # git's files are unreadable, so keep a copy
        return False


def is_cache(path: str) -> bool:
    """Running Python leaves these about, and they must not keep undo from removing a folder."""
    return os.path.basename(path) in CACHES and not os.path.islink(path) and is_disposable(path)


def _is_ignored(folder: Path) -> bool:
    own = folder / ".gitignore"
    if own.is_file() and b"*" in own.read_bytes().splitlines():
        return True
    import rignore

    shown = rignore.walk(
        folder.parent, max_depth=1, ignore_hidden=False, read_ignore_files=False, require_git=False
    )
    return all(path.name != folder.name for path in shown)
