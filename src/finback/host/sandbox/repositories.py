"""What the sandbox needs to know about git's own files."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path

from finback.host.gitfiles import first_line, git_dirs
from finback.host.workspace import within

_SETTINGS = ("hooks", "config", "config.worktree", "commondir")
"""The parts of a git folder that decide which programs git runs."""
_HARMLESS = re.compile(
    r"core\.(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks"
    r"|precomposeunicode|autocrlf|worktree)|remote\.(?:url|fetch)|submodule\.(?:url|active)"
    r"|(?:branch|user|extensions|init|pull|advice)\.\w+|(?:commit|tag)\.gpgsign|gc\.auto"
)
_SECTION = re.compile(r'\[(\w+)(?: "[^"\\]*")?\]')
_SETTING = re.compile(r"(\w+)\s*=.*(?<!\\)")


def identified(folders: list[Path], nested: Iterable[Path]) -> set[tuple[str, int]]:
    """The git folders inside `folders`, each with its inode, so that a replacement shows."""
    found = set()
    for top in {*folders, *(git.parent for git in nested)}:
        for git in git_dirs(top):
            with contextlib.suppress(OSError):
                if within(git, folders):
                    found.add((git, os.stat(git).st_ino))
    return found


def belongs_to(folder: str, repository: list[str]) -> bool:
    """A `.git` file can name any repository. One that is really this folder's points back."""
    if not repository or within(own := repository[0], [folder]):
        return all(within(git, [folder]) for git in repository)
    if back := first_line(f"{own}/gitdir"):  # a linked worktree
        top = os.path.dirname(os.path.join(own, back))
    else:  # a submodule's git folder lies inside its parent's
        top = own.partition("/.git/modules/")[0].removesuffix("/.git")
    return within(folder, [os.path.realpath(top)])


def git_settings(git: str) -> list[str]:
    found = [f"{git}/{name}" for name in _SETTINGS]
    for folder, children, files in os.walk(f"{git}/modules"):
        if "HEAD" in files:
            children.clear()
            found += git_settings(folder)
    return found


def harmless_part(config: str) -> str:
    """A git config without the lines that could name a program, or that are not understood."""
    kept, section = [], ""
    for line in io.StringIO(config, newline="\n"):
        if header := _SECTION.fullmatch(line.strip()):
            section = header[1]
            kept.append(line)
        elif setting := _SETTING.fullmatch(line.strip()):
            kept += [line] if _HARMLESS.fullmatch(f"{section}.{setting[1]}".lower()) else []
    return "".join(kept)
