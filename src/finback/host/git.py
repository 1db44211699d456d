"""Asking git about a repository from outside the sandbox, where it must start no program.

Filters are the one way left for a repository to do so. No setting turns them all off, so a caller
that compares files must name them or keep away.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from finback.host import process
from finback.host.programs import find_program, find_systems
from finback.host.workspace import project_root

_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.quotepath": "off",
    "diff.submodule": "short",
}


def find_git(folder: Path) -> str | None:
    """Not one in the project of `folder`, or in the one where finback was started."""
    projects = [project_root(folder), project_root(Path.cwd())]
    return find_program("git", outside=projects) or find_systems("git")


async def ask_git(
    folder: Path, *arguments: str, timeout: float, settings: Mapping[str, str] = {}
) -> bytes:
    """Its output, which is empty if git fails or is missing. Raises `TimeoutError`."""
    if not (program := find_git(folder)):
        return b""
    env = process.child_environment() | {"GIT_ALLOW_PROTOCOL": "none"}  # a partial clone fetches
    argv = [program, "--no-optional-locks", "--literal-pathspecs", *arguments]
    try:
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for n, (key, value) in enumerate({**_SETTINGS, **settings}.items(), first):
            env |= {f"GIT_CONFIG_KEY_{n}": key, f"GIT_CONFIG_VALUE_{n}": value}
            env["GIT_CONFIG_COUNT"] = str(n + 1)
        done = await process.run(argv, cwd=folder, env=env, timeout=timeout)
    except (OSError, ValueError):
        return b""
    if done.exit_code is None:
        raise TimeoutError
    return b"" if done.exit_code else done.stdout
