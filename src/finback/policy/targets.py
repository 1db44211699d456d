"""Turns the words of a command into the real paths that they name."""

from __future__ import annotations

import glob
import os
import re
from itertools import islice
from pathlib import Path

from finback.core.effects import Command
from finback.host.workspace import within
from finback.policy.git import read_git
from finback.policy.syntax import Script, Step, Word
from finback.policy.words import TEMPORARY

_MAX_MATCHES = 5_000
_MAX_FOLDERS = 16


class Targets:
    def __init__(self, command: Command, script: Script) -> None:
        self._cwd = command.cwd
        self._makes_folders = any(step.program == "mkdir" for step in script.steps)

    def folders(self, step: Step) -> list[str] | None:
        """Where the step may run: in more than one place, if a `cd` may fail. None if unknown."""
        folders = [str(self._cwd)]
        for move in step.moves + (git.moves if (git := read_git(step)) else ()):
            if not _is_plain(move.to) or move.to.pattern or len(folders) > _MAX_FOLDERS:
                return None
            arrived = [os.path.normpath(os.path.join(f, move.to.text)) for f in folders]
            made = self._makes_folders or move.to.text == TEMPORARY.text
            sure = move.certain and (made or all(map(os.path.isdir, arrived)))
            folders = arrived if sure else list(dict.fromkeys(arrived + folders))
        return folders

    def paths(self, step: Step, word: Word, follow: bool = True) -> list[Path] | None:
        """None if unknown. Without `follow`, a final link is itself the target, as for `rm`."""
        folders = [""] if os.path.isabs(word.text) else self.folders(step)
        if folders is None or not _is_plain(word):
            return None
        found = []
        for folder in folders if word.text else []:
            pattern = os.path.join(glob.escape(folder), word.pattern or "")
            matches = list(islice(glob.iglob(pattern), _MAX_MATCHES)) if word.pattern else []
            if len(matches) == _MAX_MATCHES:
                return None
            found += matches or [os.path.join(folder, word.text)]
        return [_resolve(path, follow) for path in found]


def _is_plain(word: Word) -> bool:
    """Merely looking up a Windows network path would contact its host."""
    remote = os.name == "nt" and re.match(r"[/\\]{2}", word.text)
    return word.exact and "\0" not in word.text and not remote


def _resolve(path: str, follow: bool) -> Path:
    folder, name = os.path.split(path)
    if follow or name in ("", ".", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(folder), name)


def is_scratch(path: Path) -> bool:
    """Devices and the temp folder, which the sandbox provides or refuses by itself."""
    shared = [Path(os.path.realpath(name)) for name in ("/tmp", "/var/tmp", "/dev", "/proc")]
    return within(path, shared) and not within(path, [Path.home().resolve()])
