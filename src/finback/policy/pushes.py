"""A push holds the user's credentials, so it matters whose settings and hooks it obeys."""

from __future__ import annotations

import os
import re
from pathlib import Path

from finback.core.effects import Grants
from finback.core.language import tr
from finback.host.files import open_regular
from finback.host.gitfiles import git_dirs
from finback.host.snapshots.disposable import is_disposable
from finback.policy.changes import HERE
from finback.policy.commands import Line
from finback.policy.findings import Finding
from finback.policy.git import Git, is_git_folder, read_git
from finback.policy.syntax import Step

_HAS_HOST = re.compile(r"(?!file:)[^/:]+:")


def runs_foreign_hooks(line: Line, step: Step) -> bool:
    """A push to a folder runs that folder's hooks, which the model may have written."""
    git = read_git(step)
    if not git or git.name != "push" or _HAS_HOST.match(git.verb):
        return False
    if "/" in git.verb or _repositories(line.resolve(step, git.operands[:1])):
        return True
    workspace = line.workspace
    return any(workspace.can_write(r) or workspace.is_temp(r) for r in _known_remotes(line))


def unprotected_settings(line: Line, step: Step, git: Git) -> list[Finding]:
    """No rule covers this question, since the same words are harmless in the user's repository."""
    folders = line.targets.paths(step, HERE)
    if folders and not git.redirected and all(_is_protected(line, f) for f in folders):
        return []
    reason = tr(
        "`{command}` may use git settings that the model wrote, "
        "and a program that they name would get your credentials.",
        command=step.text,
    )
    return [Finding("ask", reason)]


async def remotes_on_disk(line: Line, step: Step, git: Git) -> list[Finding]:
    """A remote on this machine is written to. One that is set up needs no second question."""
    if git.name != "push":
        return []
    known = _known_remotes(line)
    findings = [Finding("allow", grants=Grants(write=tuple(known)))]
    for path in _repositories(line.resolve(step, git.operands[:1])):
        if path not in known and line.is_users(path):
            findings += await line.paths.write(path)
    return findings


def _is_protected(line: Line, folder: Path) -> bool:
    """The sandbox guards no repository in the temp folder, or in one like `node_modules`."""
    if not line.is_users(folder):
        return False
    inside = filter(line.workspace.can_write, (folder, *folder.parents))
    return not any(is_disposable(str(parent)) for parent in inside)


def _known_remotes(line: Line) -> list[Path]:
    """The folders that the workspace's repository has as remotes."""
    own = [Path(folder) for folder in git_dirs(line.workspace.root)]
    if not own:
        return []
    try:
        with open_regular(own[-1] / "config") as file:
            config = os.fsdecode(file.read())
    except OSError:
        return []
    urls = re.findall(r'(?m)^\s*(?:push)?url *= *"?(?:file://)?([^"\r\n\0]+)', config)
    paths = [own[-1].parent / os.path.expanduser(url) for url in urls]
    return sorted(set(_repositories(paths)) - set(own))


def _repositories(paths: list[Path]) -> list[Path]:
    """The git folders among them, bare or not."""
    folders = (folder for path in paths for folder in (path, path / ".git"))
    return [folder.resolve() for folder in folders if is_git_folder(folder)]
