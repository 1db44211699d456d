"""What a git command may write, and whether it asks first."""

from __future__ import annotations

import os
from pathlib import Path

from finback.core.effects import Grants
from finback.core.language import tr
from finback.host.gitfiles import git_dirs
from finback.policy.changes import HERE
from finback.policy.commands import Line
from finback.policy.findings import Finding
from finback.policy.git import Git, Kind, read_git
from finback.policy.pushes import remotes_on_disk, runs_where_protected, unprotected_settings
from finback.policy.readonly import steers_git
from finback.policy.syntax import Script, Step

_RECORD_AN_UPSTREAM = ("branch", "switch", "checkout", "push")


async def git_risks(line: Line, step: Step) -> list[Finding]:
    if not (git := read_git(step)) or git.spares_repository:
        return []
    kind = _kind_here(line, step, git)
    settings: list[Path] = []
    if git.has("", "global"):
        settings = [Path.home() / ".gitconfig"]
    elif kind == "configures" or (
        git.name in _RECORD_AN_UPSTREAM and runs_where_protected(line, step)
    ):
        settings = [Path(folder, "config") for folder in git_dirs(line.workspace.root)[-1:]]
    grants = Grants(git=True, write=tuple(settings))
    if kind == "publishes":  # it asks as a remote command
        findings = [Finding("allow", grants=grants), *unprotected_settings(line, step, git)]
        return findings + await remotes_on_disk(line, step, git)
    if kind == "keeps" and _is_plain_git(line.script, step):
        return [Finding("allow", grants=grants)]
    if kind == "drops":
        reason = tr("`{command}` can drop git history.", command=step.text)
    else:
        reason = tr("`{command}` may change git's data or settings.", command=step.text)
    return [line.ask_unless_allowed(step, reason, grants)]


def _kind_here(line: Line, step: Step, git: Git) -> Kind:
    """Some commands are milder than their words alone show."""
    if git.redirected:
        return git.kind
    if git.name == "reset" and not git.has("", "hard") and "--" not in git.arguments:
        files = line.resolve(step, git.operands)
        if files and all(w.exact for w in git.words) and all(map(os.path.lexists, files)):
            return "keeps"  # the name is a file's, not a commit's
    if git.kind == "configures" and not git.has("f", "global", "file"):
        inits = any(other and other.name == "init" for other in map(read_git, line.script.steps))
        folders = line.resolve(step, [HERE])
        if inits and folders and not any(map(line.is_users, folders)):
            return "keeps"  # a throwaway repository in the temp folder
    return git.kind


def _is_plain_git(script: Script, step: Step) -> bool:
    """The system's git, with nothing set on this line that would lead it astray."""
    exported = [v for other in script.steps if not other.words for v in other.variables]
    # A line is cut where it sets PATH, and the shell then finds the system's programs first.
    variables = [*step.variables, *(v for v in exported if not v.text.startswith("PATH="))]
    return step.is_on_path and script.parsed and not any(map(steers_git, variables))
