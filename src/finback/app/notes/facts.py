"""What a newcomer to a folder would look up first, in about 150 tokens."""

from __future__ import annotations

import asyncio
import os
import re
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from finback.host.git import ask_git
from finback.host.gitfiles import git_dirs

MAX_NAMES, MAX_CHANGES, MAX_NAME_LENGTH = 30, 8, 60
SECONDS_FOR_GIT = 0.25
"""In a repository so large that git is slower, the note goes without its state."""
_TEST_COMMANDS = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "pom.xml": "mvn test",
    "gradlew": "./gradlew test",
    "uv.lock": "uv run pytest",
    "poetry.lock": "poetry run pytest",
    "pytest.ini": "pytest",
    "pyproject.toml": "pytest",
    "setup.py": "pytest",
    "conftest.py": "pytest",
    "pnpm-lock.yaml": "pnpm test",
    "yarn.lock": "yarn test",
    "package.json": "npm test",
    "CMakeLists.txt": "ctest",
    "Makefile": "make test",
}
_NOISE = {".git", "__pycache__", ".DS_Store", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
SECONDS_FRESH = 1
"""What git said longer ago is asked again, as after a slow program's output was piped in."""
_asked: dict[Path, tuple[float, asyncio.Task[list[str]]]] = {}


async def look_ahead(folder: Path) -> None:
    """Start git now, for a turn that is about to begin, so that it runs while we start."""
    _asked[folder] = time.monotonic(), asyncio.create_task(_git_state(folder))
    await asyncio.sleep(0)


async def folder_facts(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            seen = [e for e in islice(entries, 2000) if e.name not in _NOISE]
            names = [f"{e.name}/" if e.is_dir(follow_symlinks=False) else e.name for e in seen]
    except OSError:
        names = []
    names.sort(key=lambda name: (name.startswith("."), not name.endswith("/"), name.lower()))
    asked_at, answer = _asked.pop(folder, (0, None))
    is_fresh = time.monotonic() - asked_at < SECONDS_FRESH
    git = await (answer if answer and is_fresh else _git_state(folder))
    facts = [f"Top level: {_some(names, MAX_NAMES) or 'empty'}", *git]
    if command := _test_command(names):
        facts.append(f"Tests, probably: {command}")
    return facts


async def _git_state(folder: Path) -> list[str]:
    status = ("status", "--short", "--branch", "--no-ahead-behind", "--ignore-submodules", ".")
    repository, said = git_dirs(folder), b""
    with suppress(OSError):  # which a timeout is too
        if repository and not any(map(_may_name_filters, repository)):
            said = await ask_git(folder, *status, timeout=SECONDS_FOR_GIT)
    if not said:
        return []
    branch, *changes = said.decode(errors="replace").splitlines()
    changed = _some([change.strip() for change in changes], MAX_CHANGES)
    return [f"Git: {branch[3:].partition('...')[0]}; {changed or 'clean'}"]


def _may_name_filters(git_dir: str) -> bool:
    """`git status` runs a filter on each file whose times changed, and no flag turns that off."""
    configs = [path for path in Path(git_dir).glob("config*") if path.is_file()]
    return any(re.search(rb"(?i)\[(filter|include)", path.read_bytes()) for path in configs)


def _test_command(names: list[str]) -> str | None:
    command = next((command for name, command in _TEST_COMMANDS.items() if name in names), None)
    if not command and any(n.startswith("test_") and n.endswith(".py") for n in names):
        command = "pytest"
    if command == "pytest" and ".venv/" in names:
        return ".venv\\Scripts\\pytest" if os.name == "nt" else ".venv/bin/pytest"
    return command


def _some(items: list[str], most: int) -> str:
    shown = [item[:MAX_NAME_LENGTH] for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most} more")
    return ", ".join(shown)
