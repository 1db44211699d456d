"""What a review looks at: the working diff, the changes since a git ref, or a file or folder."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from finback.app.sources import Sources
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.messages import estimate_tokens
from finback.host.git import ask_git
from finback.host.text import decode, read_text
from finback.host.workspace import Workspace

MAX_TOKENS = 60_000
MAX_FILES = 200
SECONDS_FOR_GIT = 60
_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty")


async def subject(sources: Sources, target: str, attached: bool, window: int) -> str:
    """Several words that name no ref or path are guidance, and the working diff is reviewed."""
    workspace, root = sources.workspace, sources.workspace.root
    room = min(MAX_TOKENS, window // 3)
    if target and os.path.exists(path := workspace.resolve(target.strip("\"'"))):
        sources.let_read(path)
        return f"To review: all of {workspace.show(path)}"
    if attached and not target:
        return "To review: the piped input."
    in_git = await _git(root, "rev-parse", "--is-inside-work-tree")
    if in_git and (span := await _span(root, target)):
        return await _changes(workspace, span, room)
    if len(target.split()) == 1 and target.isascii():
        raise ConfigError(tr("{target!r} is neither a git ref nor a path.", target=target))
    if not in_git:
        return "To review: all of the working folder"
    return await _changes(workspace, await _commit(root, "HEAD") or await _empty_tree(root), room)


async def _span(root: Path, target: str) -> str:
    """A range as it stands. For a ref, all since our history left it, uncommitted work included."""
    if ".." in target:
        ends = [await _commit(root, end or "HEAD") for end in re.split(r"\.{2,3}", target)]
        return target if len(ends) == 2 and all(ends) else ""
    if not (commit := target and await _commit(root, target)):
        return ""
    base = (await _git(root, "merge-base", commit, "HEAD")).strip() or commit
    if base != commit and base == await _commit(root, "HEAD"):
        return f"{base}..{commit}"  # a branch that is ahead of us
    return base


async def _changes(workspace: Workspace, span: str, room: int) -> str:
    """Each changed file's diff while there is `room`, in tokens, and then the others' names."""
    root = workspace.root
    diff = [*_DIFF, "--relative", "--no-renames", span]
    git = partial(_git, root, settings=await _without_filters(root))
    changed = (await git(*diff, "--name-only", "-z", "--")).split("\0")
    others = ("ls-files", "-z", "--others", "--exclude-standard")
    untracked = [] if ".." in span else (await git(*others)).split("\0")
    names = [n for n in (*changed, *untracked) if n and not workspace.hidden(root / n)]
    if not names:
        raise ConfigError(tr("There are no changes to review; name a git ref or a folder."))
    shown, left = [], []
    for name in names[:MAX_FILES]:
        text = _new(root, name) if name in untracked else await git(*diff, "--", name)
        if 0 < (tokens := estimate_tokens(text)) <= min(room, MAX_TOKENS // 3):
            shown.append(text)
            room -= tokens
        else:
            left.append(name)
    if left := left + names[MAX_FILES:]:
        more = f" and {len(left) - MAX_FILES} more" if len(left) > MAX_FILES else ""
        shown.append(f"Also changed, but not shown here: {', '.join(left[:MAX_FILES])}{more}")
    return "\n".join([f"To review: `git diff {span}`, and new files", *shown])


def _new(root: Path, name: str) -> str:
    if os.path.islink(root / name):
        return f"New link {name} to {os.readlink(root / name)}\n"
    try:
        return f"New file {name}:\n{read_text(root / name, 2**20)}\n"
    except ConfigError:
        return f"New, and not shown: {name}\n"


async def _commit(root: Path, ref: str) -> str:
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return "" if ref.startswith("-") else (await _git(root, *verify)).strip()


async def _empty_tree(root: Path) -> str:
    return (await _git(root, "hash-object", "-t", "tree", "--stdin")).strip()


async def _without_filters(root: Path) -> dict[str, str]:
    """Settings that switch off the repository's own filters, which `git diff` would run."""
    listed = await _git(root, "config", "-z", "--show-scope", "--name-only", "--list")
    own = re.findall(r"(?:^|\0)(?:local|worktree)\0(filter\.[^\0]*)\.\w+(?=\0)", listed)
    return {f"{name}.{key}": "" for name in own for key in ("clean", "process", "required")}


async def _git(root: Path, *arguments: str, settings: Mapping[str, str] = {}) -> str:
    try:
        said = await ask_git(root, *arguments, timeout=SECONDS_FOR_GIT, settings=settings)
    except TimeoutError:
        slow = tr("git gave no answer after {seconds} seconds.", seconds=SECONDS_FOR_GIT)
        raise ConfigError(slow) from None
    return os.fsdecode(said) if "-z" in arguments else decode(said)
