"""Guarding a repository's history, which Landlock cannot make read-only.

The user may be working in the same repository meanwhile. So files are put back only if they were
lost or garbled, and a branch only if it is gone or the command forced it elsewhere.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from finback.host.sandbox.backups import Backups, Damage, is_object, make_folder_for, read
from finback.host.workspace import within

_PARTS = ("HEAD", "index", "packed-refs", "shallow", "refs", "logs", "info", "objects")
_WELL_FORMED = re.compile(rb"ref: refs/|[0-9a-f]{40}|DIRC|# pack-refs")
"""How HEAD, a ref, the index and packed-refs begin."""
_KEPT_REFS = ("refs/heads/", "refs/tags/", "refs/stash")


class History:
    """One git folder as it was before a command."""

    def __init__(self, git: str, backups: Backups) -> None:
        self.git, self._backups = git, backups
        self._handle = os.open(git, os.O_RDONLY)
        """It shows where the folder is moved to."""
        self._files = backups.keep(*_parts(git))

    def was_renamed(self) -> bool:
        """Whether it moved whole, with the folder around it, which is no damage. Ask once."""
        now = os.readlink(f"/proc/self/fd/{self._handle}")
        os.close(self._handle)
        if os.path.lexists(os.path.dirname(self.git)) or not now.endswith("/.git"):
            return False
        return set(self._files.values()) == set(self._backups.scan(*_parts(now)).values())

    def was_touched(self) -> bool:
        return self._backups.scan(*_parts(self.git)) != self._files

    def damage(self) -> Damage:
        git, before = self.git, self._files
        now = self._backups.scan(*_parts(git))
        missing = before.keys() - now.keys()
        if any(path.endswith(".pack") for path in now.keys() - before.keys()):  # git gc
            missing = {p for p in missing if not within(p, [f"{git}/objects", f"{git}/refs"])}
        wrecked = any(map(is_object, missing))
        garbled = {
            path
            for path, stamp in before.items() - now.items()
            if path in now
            and not (is_object(path) or within(path, [f"{git}/logs", f"{git}/info"]))
            and read(path) != self._backups.content(path, stamp)
            and (wrecked or not _WELL_FORMED.match(read(path)))
        }
        return {path: before[path] for path in missing | garbled}

    def put_refs_back(self, trace: str) -> list[str]:
        """`trace` is what the command's own git wrote to `GIT_TRACE_REFS`."""
        git, files, notes = self.git, self._files, []
        before = _refs(git, files, lambda path: self._backups.content(path, files[path]))
        now = _refs(git, self._backups.scan(f"{git}/packed-refs", f"{git}/refs"), read)
        for name, commit in sorted(before.items() - now.items()):
            if name not in now or self._was_forced(name, now[name], trace):
                with contextlib.suppress(OSError):
                    make_folder_for(path := f"{git}/{name}")
                    Path(path).unlink(missing_ok=True)
                    Path(path).write_text(f"{commit}\n")
                    was = f"moved it to {now[name][:12]}" if name in now else "deleted it"
                    notes.append(f"Put back {name}: the command {was}. Run git itself to ask")
        return notes

    def _was_forced(self, name: str, commit: str, trace: str) -> bool:
        """Whether the command, not the user, moved a ref to `commit`, other than by committing."""
        moves = re.findall(rf'(?m)\d: {re.escape(name)} \w+ -> (\w+) .*?"(.*)"$', trace)
        if commit in dict(moves):
            return any(not reason.startswith("commit: ") for _, reason in moves)
        # Git logs each move before it makes it, so a move with no entry was written by hand.
        log = os.fsdecode(read(f"{self.git}/logs/{name}"))
        return bool(log) and commit not in log.rstrip("\n").rpartition("\n")[2].split()[1:2]


def _parts(git: str) -> list[str]:
    return [f"{git}/{name}" for name in _PARTS]


def _refs(git: str, paths: Iterable[str], content: Callable[[str], bytes]) -> dict[str, str]:
    """Each branch and tag, and the stash, with its commit, whether it is loose or packed."""
    packed, loose = {}, {}
    for path in paths:
        if (name := path[len(git) + 1 :]) == "packed-refs":
            rows = re.findall(r"(?m)^([0-9a-f]+) (.+)", os.fsdecode(content(path)))
            packed = {ref: commit for commit, ref in rows if ref.startswith(_KEPT_REFS)}
        elif name.startswith(_KEPT_REFS):
            loose[name] = os.fsdecode(content(path)).strip()
    return packed | loose
