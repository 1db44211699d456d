"""A push holds the user's credentials, so it matters whose settings and hooks it obeys."""

from __future__ import annotations

import os
import re
from pathlib import Path

from finback.core.effects import Grants
from finback.core.language import tr
from finback.host.files import open_regular
from finback.host.gitfiles import git_dirs, is_git_folder
from finback.host.snapshots.disposable import is_disposable
from finback.policy.changes import HERE
from finback.policy.commands import Line
from finback.policy.findings import Finding
from finback.policy.git import Git, read_git
from finback.policy.syntax import Step

_HAS_HOST = re.compile(r"(?!file:)[^/:]+:")
_PLAIN_OPTION = r"-[dfnoquv]+|--(all|atomic|delete|dry-run|force\S*|\S*tags|no-\S+|set-upstream)"
"""The next word is not its value. That of `-o` has been dropped already."""
_REMOTE = r'(?ms)^\s*\[remote "([^"]*)"\](.*?)(?=^\s*\[|\Z)'
"""A section of git's config: the remote's name, and its lines."""
_URL = r'(?m)^\s*(?:push)?url *= *"?(?:file://)?([^"\r\n\0]+)'


def runs_foreign_hooks(line: Line, step: Step) -> bool:
    """A push to a folder runs that folder's hooks, which the model may have written."""
    git = read_git(step)
    if not git or git.name != "push":
        return False
    target = _destination(git)
    if _HAS_HOST.match(target):
        return False
    words = git.operands[:1] if target else git.operands
    if "/" in target or _repositories(line.resolve(step, words)):
        return True
    remotes, workspace = _known_remotes(line, target), line.workspace
    return any(workspace.can_write(remote) or workspace.is_temp(remote) for remote in remotes)


def _destination(git: Git) -> str:
    """The remote or address that a push names. Empty if it names none, or that is not certain."""
    for word in git.words:
        if not re.fullmatch(_PLAIN_OPTION, word.text):
            return word.text if word.exact and not word.text.startswith("-") else ""
    return ""


def unprotected_settings(line: Line, step: Step, git: Git) -> list[Finding]:
    """No rule covers this question, since the same words are harmless in the user's repository."""
    if runs_where_protected(line, step) and not git.redirected:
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


def runs_where_protected(line: Line, step: Step) -> bool:
    """The sandbox guards no repository in the temp folder, or in one like `node_modules`."""
    folders = line.targets.paths(step, HERE)
    if not folders or not all(map(line.is_users, folders)):
        return False
    around = (parent for folder in folders for parent in (folder, *folder.parents))
    return not any(is_disposable(str(path)) for path in filter(line.workspace.can_write, around))


def _known_remotes(line: Line, name: str = "") -> list[Path]:
    """The folders that the workspace's repository has as remotes, or as the one that is named."""
    own = [Path(folder) for folder in git_dirs(line.workspace.root)]
    if not own:
        return []
    try:
        with open_regular(own[-1] / "config") as file:
            config = os.fsdecode(file.read())
    except OSError:
        return []
    sections = (text for remote, text in re.findall(_REMOTE, config) if name in ("", remote))
    urls = re.findall(_URL, "\n".join(sections))
    paths = [own[-1].parent / os.path.expanduser(url) for url in urls]
    return sorted(set(_repositories(paths)) - set(own))


def _repositories(paths: list[Path]) -> list[Path]:
    """The git folders among them, bare or not."""
    folders = (folder for path in paths for folder in (path, path / ".git"))
    return [folder.resolve() for folder in folders if is_git_folder(folder)]
