"""Copies of the files that a command must not change, and putting them back.

The user may have made the change, in another terminal. So what a repair displaces is kept.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from finback.host import places
from finback.host.process import make_scratch

_PASSING = re.compile(r"\.lock$|/(?:tmp_(?:obj|pack|idx)_|\.tmp-)[^/]*$")
"""Locks and temporary files, which a running git makes and removes."""
_OBJECT = re.compile(r"/objects/(?:[0-9a-f]{2}(?:/[0-9a-f]{38,})?|pack(?:/pack-[^/]+)?)$")


class Stamp(NamedTuple):
    mode: int
    inode: int
    size: int
    changed: int


Files = dict[str, Stamp]
Damage = dict[str, Stamp | None]
"""The version that each path must return to, or None if it must go."""


def is_object(path: str) -> bool:
    """Whether this is one of git's objects or packs, or a folder that holds only those."""
    return bool(_OBJECT.search(path))


class Backups:
    def __init__(self) -> None:
        self._folder = places.cache_dir() / f"backups-{os.urandom(8).hex()}"
        self._copies: dict[tuple[str, Stamp], str] = {}
        self._listings: dict[str, tuple[int, Files]] = {}

    def scan(self, *paths: str) -> Files:
        """Each file at or under the paths."""
        files: Files = {}
        for path in paths:
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                if stat.S_ISDIR(status.st_mode):
                    files |= self._scan_folder(path, status.st_ctime_ns)
                elif not _PASSING.search(path):
                    # Linking an object changes its ctime, and git touches those it writes again.
                    changed = 0 if is_object(path) else status.st_ctime_ns
                    files[path] = Stamp(status.st_mode, status.st_ino, status.st_size, changed)
        return files

    def _scan_folder(self, path: str, changed: int) -> Files:
        if (known := self._listings.get(path)) and known[0] == changed:
            return known[1]
        files = self.scan(*(f"{path}/{name}" for name in os.listdir(path) if name != "worktrees"))
        if is_object(path):  # objects never change, so only their folder's time matters
            self._listings[path] = changed, files
        return files

    def keep(self, *paths: str) -> Files:
        """Scan, and copy each version that is new."""
        files = self.scan(*paths)
        for path, stamp in files.items() - self._copies.keys():
            with contextlib.suppress(OSError):
                self._copy(path, stamp)
        return files

    def _copy(self, path: str, stamp: Stamp) -> None:
        if not self._folder.exists():
            make_scratch(self._folder)
        copy = f"{self._folder}/{len(self._copies)}"
        if is_object(path):
            with contextlib.suppress(OSError):  # it is on another file system
                os.link(path, copy)
        if not os.path.lexists(copy):
            shutil.copy2(path, copy, follow_symlinks=False)
        self._copies[path, stamp] = copy

    def content(self, path: str, stamp: Stamp) -> bytes:
        """Of a version that was kept."""
        return read(self._copies.get((path, stamp), ""))

    def put_back(self, damage: Damage) -> str:
        """Returns what to tell the model."""
        aside, failed = "", []
        for number, (path, stamp) in enumerate(sorted(damage.items())):
            try:
                copy = self._copies[path, stamp] if stamp else None
                if os.path.lexists(path):
                    aside = aside or _aside_folder()
                    shutil.move(path, f"{aside}/{number}-{os.path.basename(path)}")
                if copy:
                    make_folder_for(path)
                    shutil.copy2(copy, path, follow_symlinks=False)
            except (OSError, KeyError):
                failed.append(path)
        note = f"Commands may not change git's files or agent settings. Put back: {_some(damage)}"
        note += f". Could not put back: {_some(failed)}" if failed else ""
        return note + (f". The changed versions are in {aside}" if aside else "")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def read(path: str) -> bytes:
    """A file's content or a link's target. Anything else, such as a pipe, counts as empty."""
    with contextlib.suppress(OSError):
        if os.path.islink(path):
            return os.fsencode(os.readlink(path))
        if os.path.isfile(path):
            return Path(path).read_bytes()
    return b""


def make_folder_for(path: str) -> None:
    if os.path.realpath(folder := os.path.dirname(path)) != folder:
        raise OSError("a link now leads elsewhere")
    os.makedirs(folder, exist_ok=True)


def _aside_folder() -> str:
    (parent := places.cache_dir() / "set-aside").mkdir(parents=True, exist_ok=True)
    return tempfile.mkdtemp(prefix="", dir=parent)


def _some(paths: Iterable[str]) -> str:
    names = sorted(paths, key=len)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
