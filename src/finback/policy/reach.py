"""How far well-known programs reach. The sandbox catches the rest; this lets us ask first."""

from __future__ import annotations

import re
from typing import Literal

from finback.policy.git import FETCHES, Git, read_git
from finback.policy.syntax import Step, names

Reach = Literal["", "loopback", "network", "remote"]
"""`remote` acts on another system in the user's name, so it needs their credentials."""

_CLIENTS = names("curl wget http https nc ncat telnet ping invoke-webrequest invoke-restmethod")
_NETWORK = names("dig nslookup ftp uvx pipx install-module")
_REMOTE = names("ssh scp sftp gh glab aws az gcloud kubectl helm twine")
_LOCAL_VERBS = names("help version lint template check package completion kustomize")
"""With these, a program in `_REMOTE` works on local files."""
_INSTALLS = {
    "pip": "install download",
    "uv": "add sync lock pip.install pip.sync pip.compile tool.install tool.run python.install",
    "poetry": "add install update lock",
    "npm": "install i ci add update view outdated audit create",
    "pnpm": "install i add update dlx create",
    "yarn": "install add upgrade dlx create",
    "bun": "install i add update create",
    "cargo": "add fetch install update search",
    "go": "get install mod.download mod.tidy",
    "gem": "install update",
    "bundle": "install update",
    "composer": "install require update",
    "dotnet": "restore",
    "conda": "install create update",
    "brew": "install update upgrade",
    "apt": "install update upgrade",
}
_SAME_AS = {"pip3": "pip", "apt-get": "apt", "mamba": "conda", "micromamba": "conda"}
_BEFORE_THE_VERB = names("--prefix --workspace -w --filter -C --directory --project --access")
"""Options of package managers that take a value."""
_LOOPBACK = re.compile(
    r"""(https?://([^/@]*@)?)? (localhost | 127\.0\.0\.1 | 0\.0\.0\.0 | \[::1\] | (?=:\d))
        (:[^/?@]+)? ([/?]|$)""",
    re.VERBOSE,
)


def reach_of(step: Step) -> Reach:
    if git := read_git(step):
        return _git(git)
    if "--help" in step.arguments or step.arguments in (["--version"], ["-V"], ["-h"]):
        return ""
    if step.program in _CLIENTS:
        return _client(step)
    program, operands = step.program, [word.text for word in step.operands(_BEFORE_THE_VERB)]
    if re.fullmatch(r"python[\d.]*|py", program) and "-m" in step.arguments[:2] and operands:
        program = operands.pop(0)
    verb = operands[0] if operands else ""
    if program in _REMOTE:
        return "" if verb in _LOCAL_VERBS else "remote"
    if program == "rsync" and any(":" in operand for operand in operands):
        return "remote"
    verbs = _INSTALLS.get(_SAME_AS.get(program, program), "").split()
    if verbs and verb in ("publish", "push"):
        return "" if "--dry-run" in step.arguments else "remote"
    installs = verb in verbs or ".".join(operands[:2]) in verbs
    offline = "--offline" in step.arguments or "--no-index" in step.arguments
    return "network" if program in _NETWORK or (installs and not offline) else ""


def _git(git: Git) -> Reach:
    if git.kind == "publishes":
        return "remote"
    if git.spares_repository:
        return ""
    if git.name == "clone":
        return "network" if any(":" in word.text for word in git.operands) else ""
    return "network" if git.name in FETCHES or (git.name, git.verb) == ("remote", "update") else ""


def _client(step: Step) -> Reach:
    operands = [word.text for word in step.operands()]
    if any(re.match(r"\w+://", text) and not _LOOPBACK.match(text) for text in operands):
        return "network"
    if any(map(_LOOPBACK.match, operands)):
        return "loopback"
    return "network" if all(word.exact for word in step.words) else ""
