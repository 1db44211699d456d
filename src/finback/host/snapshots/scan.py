"""One look at the disk: what differs from the index."""

from __future__ import annotations

import os
import shutil
import stat
import threading
import time

from finback.core.errors import StorageError
from finback.core.language import tr
from finback.host.snapshots import disk, versions
from finback.host.snapshots.disposable import is_disposable
from finback.host.snapshots.index import Found, Index
from finback.host.snapshots.store import Store
from finback.host.snapshots.versions import Entry
from finback.host.snapshots.watch import Watcher

Listing = dict[str, os.stat_result]
_CLOSED = ("locked", "disposable", "repository")
"""The kinds of folder that undo does not look inside."""


class Scan:
    """First `visit` paths, which only lists them. Then `read` until nothing is `unread`."""

    def __init__(
        self, index: Index, watcher: Watcher, ours: set[str], stop: threading.Event, rejudge: bool
    ) -> None:
        """`ours` is finback's own folders. With `rejudge`, ask afresh which are disposable."""
        self.found: dict[str, Found] = {}
        self.unread: dict[str, Entry | None] = {}
        """Files that seem changed, each with what the index has."""
        self.unknown: set[str] = set()
        """Paths that only came into view, or went out of it: nothing says that they changed."""
        self.restless: set[str] = set()
        """Paths that can change with no word from the watcher: hard links and repositories."""
        self._index, self._watcher, self._ours, self._rejudge = index, watcher, ours, rejudge
        self._stop, self._deadline = stop, time.monotonic() + versions.MAX_SECONDS
        self._roots = set(index.roots)
        self._walked: set[str] = set()
        self._count, self._size = index.count, index.size

    def visit(self, path: str) -> None:
        """Look at `path` and all that is under it. Visit folders before what they hold."""
        is_root = path in self._roots  # which may lie in a folder that is not looked into
        if path in self._walked or (os.path.dirname(path) in self._walked and not is_root):
            return
        old = self._index.get(path)
        try:
            pending = [(path, disk.lstat(path), old, False)]
        except OSError as error:
            if not disk.is_refusal(error):
                raise
            if is_root and not old:
                self._note(path, old, Entry("locked"))
            return
        while pending:
            path, info, old, unknown = pending.pop()
            if unknown:
                self.unknown.add(path)
            if info is None or not disk.is_folder(info):
                self._leaf(path, info, old)
            elif (listing := self._folder(path, info, old)) is not None:
                unknown = unknown or (old is not None and old.kind in _CLOSED)
                known = self._index.children(path)
                for name in listing.keys() | known.keys():
                    info, old = listing.get(name), known.get(name)
                    if not (info and old and info.st_nlink < 2 and old.stamp == disk.stamp(info)):
                        pending.append((path + os.sep + name, info, old, unknown))

    def _leaf(self, path: str, info: os.stat_result | None, old: Entry | None) -> None:
        if old and old.kind == "folder":
            self._forget_below(path)
        if info is None:
            self._note(path, old, None)
            return
        if info.st_nlink > 1:
            self.restless.add(path)
        if not old or old.stamp != disk.stamp(info):
            self.unread[path] = old
            self._uncount(old)
            self._count += 1
            self._size += info.st_size if info.st_size <= versions.MAX_FILE_BYTES else 0

    def _folder(self, path: str, info: os.stat_result, old: Entry | None) -> Listing | None:
        """The folder's listing, or None if undo does not look inside it."""
        self._check_time()
        self._walked.add(path)
        listing = None
        if self._is_disposable(path, old):
            entry = disk.unsaved("disposable", info)
        elif path not in self._roots and disk.is_repository(path):
            entry = disk.unsaved("repository", info)
            self.restless.add(path)
        elif (listing := self._list(path)) is None:
            entry = disk.unsaved("locked", info)
        else:
            entry = Entry("folder", stat.S_IMODE(info.st_mode))
        if listing is None and old and old.kind == "folder":
            self.unknown.update(self._forget_below(path))
        self._note(path, old, entry)
        if self._count > 2 * versions.MAX_FILES:  # deletions that are yet to be seen may offset it
            self._check_size()
        return listing

    def _is_disposable(self, path: str, old: Entry | None) -> bool:
        if path in self._roots:
            return False
        if path in self._ours:
            return True
        if old and old.kind in ("folder", "disposable") and not self._rejudge:
            return old.kind == "disposable"
        return is_disposable(path)

    def _list(self, folder: str) -> Listing | None:
        self._watcher.add(folder)
        listing: Listing = {}
        try:
            with os.scandir(folder) as items:
                for item in items:
                    try:
                        listing[item.name] = item.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            if not disk.is_refusal(error):
                raise
            return None
        return listing

    def _forget_below(self, folder: str) -> list[str]:
        below = dict(self._index.below(folder))
        self._walked.add(folder)
        for path, entry in below.items():
            self._note(path, entry, None)
            if entry.kind == "folder":
                self._walked.add(path)
        return list(below)

    def _note(self, path: str, old: Entry | None, new: Entry | None) -> None:
        if new != old:
            self.found[path] = Found(old, new)
            self._uncount(old)
            self._count += 1 if new else 0

    def _uncount(self, old: Entry | None) -> None:
        if old:
            self._count -= 1
            self._size -= old.size

    def read(self, store: Store, count: int) -> None:
        """Copy up to `count` of the files that seem changed."""
        for _ in range(min(count, len(self.unread))):
            self._check_time()
            path, old = self.unread.popitem()
            if (new := disk.capture(store, path)) != old:
                self.found[path] = Found(old, new)

    def check_room(self, store: Store) -> None:
        """Call before `read`, so that too much is refused quickly and never fills the disk."""
        self._check_size()
        growth = self._size - self._index.size
        if growth > 0 and growth > shutil.disk_usage(store.folder).free / 2:
            raise StorageError(tr("it would take more than half of the free disk space"))

    def _check_size(self) -> None:
        if self._count > versions.MAX_FILES:
            raise StorageError(tr("it holds more than {count} files", count=versions.MAX_FILES))
        if self._size > versions.MAX_TOTAL_BYTES:
            raise StorageError(tr("it holds more than {gb} GB", gb=versions.MAX_TOTAL_BYTES >> 30))

    def _check_time(self) -> None:
        if self._stop.is_set() or time.monotonic() > self._deadline:
            raise StorageError(tr("a snapshot took more than {n} seconds", n=versions.MAX_SECONDS))
