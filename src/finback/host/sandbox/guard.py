"""Putting back what a backend could not protect.

Landlock cannot protect anything inside the workspace, and bubblewrap nothing that does not exist
yet. So those paths are recorded before a command and compared after it.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from finback.host.sandbox.backups import Backups, Damage, Files, read
from finback.host.sandbox.history import History
from finback.host.sandbox.layout import Layout
from finback.host.sandbox.repositories import git_settings, harmless_part
from finback.host.workspace import within


class Record(Struct):
    settings: list[str]
    files: Files
    """All that was at or under `settings`."""
    histories: list[History]
    traced: int
    """The length of git's trace when the command began."""


class Guard:
    def __init__(self, temp: Path) -> None:
        self.trace = f"{temp}/.git-trace"
        """Where the git programs that commands run write down what they do to branches."""
        self._began = time.time_ns()
        self._backups = Backups()
        self._lock = threading.Lock()

    def record(self, layout: Layout) -> Record:
        with self._lock:
            if layout.level != "landlock":
                settings = [path for path in layout.settings if path not in layout.read_only]
                return Record(settings, self._backups.keep(*settings), [], 0)
            settings, histories = list(layout.settings), []
            for git in (git for git in layout.git if within(git, layout.writable)):
                settings += git_settings(git)
                with contextlib.suppress(OSError):  # it has gone since the layout was made
                    histories.append(History(git, self._backups))
            traced = os.path.getsize(self.trace) if os.path.isfile(self.trace) else 0
            return Record(settings, self._backups.keep(*settings), histories, traced)

    def repair(self, record: Record) -> list[str]:
        """Returns what to tell the model."""
        with self._lock:
            renamed = [history.git for history in record.histories if history.was_renamed()]
            histories = [h for h in record.histories if h.git not in renamed and h.was_touched()]
            damage = {p: s for p, s in self._changed(record).items() if not within(p, renamed)}
            for history in histories:
                damage |= history.damage()
            notes = [self._backups.put_back(damage)] if damage else []
            for history in histories:
                notes += history.put_refs_back(os.fsdecode(read(self.trace)[record.traced :]))
            return notes

    def _changed(self, record: Record) -> Damage:
        before, now = record.files, self._backups.scan(*record.settings)
        damage: Damage = dict.fromkeys(now.keys() - before.keys())
        for path, stamp in before.items() - now.items():
            same_mode = path in now and now[path].mode == stamp.mode
            if not same_mode or read(path) != self._backups.content(path, stamp):
                damage[path] = stamp
        return damage

    def disarm(self, repositories: Iterable[str]) -> list[str]:
        """Take from new repositories whatever would make git run a program outside the sandbox."""
        planted: Damage = {}
        configs: dict[str, bytes] = {}
        for top in (path for git in repositories for path in git_settings(git)):
            for path, stamp in self._backups.scan(top).items():
                if stamp.changed < self._began or path.endswith((".sample", "/commondir")):
                    continue
                if os.path.basename(top).startswith("config") and not os.path.islink(path):
                    content = read(path)
                    if content == (harmless := os.fsencode(harmless_part(os.fsdecode(content)))):
                        continue
                    configs[path] = harmless
                planted[path] = None
        notes = [self._backups.put_back(planted)] if planted else []
        for path, content in configs.items():
            with contextlib.suppress(OSError), open(path, "xb") as config:
                config.write(content)
        return notes

    def close(self) -> None:
        self._backups.close()
