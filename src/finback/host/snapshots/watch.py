"""Linux's inotify, which makes a look at the workspace cost only as much as what changed."""

from __future__ import annotations

import errno
import os
import select
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

from finback.host.workspace import within

# The names and values of <sys/inotify.h>.
_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVE, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF, _UNMOUNT, _Q_OVERFLOW, _IGNORED = 0x400, 0x800, 0x2000, 0x4000, 0x8000
_ONLYDIR, _DONT_FOLLOW = 0x1000000, 0x2000000
_CHANGES = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVE | _CREATE | _DELETE | _DELETE_SELF | _MOVE_SELF
_EVENT = struct.Struct("iIII")
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"}


class Watcher:
    """Where inotify is missing, used up or unreliable, it says that anything may have changed."""

    def __init__(self, roots: Iterable[str] = ()) -> None:
        self._roots = set(roots)
        self._folders: dict[int, str] = {}
        self._fd = -1
        if sys.platform == "linux" and self._roots and _all_local(self._roots):
            import ctypes

            self._libc = ctypes.CDLL(None, use_errno=True)
            self._errno = ctypes.get_errno
            self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    @property
    def active(self) -> bool:
        return self._fd >= 0

    def add(self, folder: str) -> None:
        """Call before listing `folder`, so that no change falls between the two."""
        if sys.platform == "linux" and self.active:
            mask = _CHANGES | _ONLYDIR | _DONT_FOLLOW
            number = self._libc.inotify_add_watch(self._fd, os.fsencode(folder), mask)
            if number >= 0:
                self._folders[number] = folder
            elif self._errno() in (errno.ENOSPC, errno.ENOMEM):
                self.close()

    def is_quiet(self) -> bool:
        """Whether `changed` would find nothing."""
        if sys.platform != "linux" or not self.active:
            return False
        events = select.poll()
        events.register(self._fd)
        return not events.poll(0)

    def changed(self) -> set[str] | None:
        """The paths touched since the last call, or None if they are not all known."""
        paths: set[str] = set()
        complete = self.active
        while data := self._read():
            at = 0
            while at < len(data):
                number, mask, _, size = _EVENT.unpack_from(data, at)
                at += _EVENT.size + size
                folder = self._folders.get(number)
                if mask & (_UNMOUNT | _Q_OVERFLOW) or (not size and folder in self._roots):
                    complete = False
                elif mask & _IGNORED:
                    self._folders.pop(number, None)
                elif folder and size:
                    name = data[at - size : at].rstrip(b"\0")
                    paths.add(f"{folder}/{os.fsdecode(name)}")
        return paths if complete else None

    def _read(self) -> bytes:
        try:
            return os.read(self._fd, 1 << 16) if self.active else b""
        except BlockingIOError:
            return b""

    def close(self) -> None:
        if self.active:
            os.close(self._fd)
            self._fd = -1


def _all_local(roots: Iterable[str]) -> bool:
    """On a shared folder (NFS, WSL's drives, a VM's mounts) the other side's edits are silent."""
    try:
        lines = Path("/proc/self/mounts").read_bytes().splitlines()
    except OSError:
        return False
    mounts = {}
    for line in lines:
        _, place, kind, *_ = line.split()
        place = place.replace(rb"\040", b" ")
        mounts[Path(os.fsdecode(place))] = kind.decode()
    for root in map(Path, roots):
        holder = next((mounts[p] for p in (root, *root.parents) if p in mounts), "")
        inside = {kind for place, kind in mounts.items() if within(place, [root])}
        if not {holder, *inside} <= _LOCAL:
            return False
    return True
