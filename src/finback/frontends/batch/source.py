"""Fetching a task's code, when that is one commit of a git repository."""

from __future__ import annotations

import re
from pathlib import Path

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.host import process
from finback.host.git import find_git

SECONDS_FOR_GIT = 1800
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


async def check_out(url: str, ref: str, folder: Path) -> None:
    """One commit alone if the server gives it, so that the task cannot see later ones."""
    env = {k: v for k, v in process.child_environment().items() if k not in _OTHER_REPOSITORY}
    env["GIT_TERMINAL_PROMPT"] = "0"
    program = find_git(folder) or "git"

    async def git(*arguments: str) -> str:
        argv = [program, *arguments]
        done = await process.run(argv, cwd=folder, env=env, timeout=SECONDS_FOR_GIT)
        if done.exit_code != 0:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0] or "timed out"
            raise ConfigError(tr("git could not get {ref}: {cause}", ref=ref, cause=said))
        return done.stdout.decode().strip()

    folder.mkdir()
    await git("init", "-q")
    try:
        await git("fetch", "-q", "--depth=1", "--", url, f"{ref}:refs/finback/start")
        start = "refs/finback/start"
    except ConfigError:  # such as a short commit id, or `main~2`
        await git("fetch", "-q", "--tags", "--", url, "HEAD", "+refs/heads/*:refs/remotes/*")
        start = re.sub(r"^HEAD\b", "FETCH_HEAD", ref)
    commit = await git("rev-parse", "--verify", "--end-of-options", f"{start}^{{commit}}")
    await git("checkout", "-q", "--detach", commit)
