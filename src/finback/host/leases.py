"""Locks that the system gives up when their process dies, and folders that last only as long."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from finback.host import places


def try_lock(path: Path) -> FileLock | None:
    """None if someone holds it."""
    lock = FileLock(path, thread_local=False)
    with contextlib.suppress(Timeout):
        lock.acquire(blocking=False)
        return lock
    return None


class Scratch:
    """A private folder. If its process is killed, a later `remove_abandoned` clears it away."""

    def __init__(self) -> None:
        self.path = _all_scratch() / os.urandom(6).hex()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lease = FileLock(self.path.with_suffix(".lease"), thread_local=False)
        self._lease.acquire()
        self.path.mkdir()

    def close(self) -> None:
        _give_up(self.path, self._lease)


def remove_abandoned() -> None:
    for folder in filter(Path.is_dir, _all_scratch().iterdir()):
        if lease := try_lock(folder.with_suffix(".lease")):
            _give_up(folder, lease)


def _all_scratch() -> Path:
    return places.cache_dir() / "copies"


def _give_up(folder: Path, lease: FileLock) -> None:
    remove_tree(folder)
    lease.release()
    folder.with_suffix(".lease").unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # something in it is read-only
        for parent, folders, files in os.walk(folder):
            for name in folders + (files if os.name == "nt" else []):
                if not os.path.islink(path := os.path.join(parent, name)):
                    with contextlib.suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
