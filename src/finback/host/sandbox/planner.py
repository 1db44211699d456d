"""From a command's grants to its layout."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from finback.core.effects import Grants
from finback.host import places
from finback.host.gitfiles import git_dirs
from finback.host.sandbox import Level, Sandbox, caches
from finback.host.sandbox.datasets import dataset_folders
from finback.host.sandbox.layout import AGENT_SETTINGS, Layout, Paths, is_socket, nearest_existing
from finback.host.sandbox.repositories import belongs_to, git_settings
from finback.host.sandbox.temp import Temp
from finback.host.workspace import within

MOST_PROTECTED = 1000
MOST_NESTED = 50


class _Seals(NamedTuple):
    open_git: list[str]
    closed_git: list[str]
    settings: list[str]
    """Agent settings, `.git` files, and the hooks and config of each open git folder."""


class Planner:
    def __init__(self, sandbox: Sandbox, temp: Temp, outputs: Path) -> None:
        self._sandbox, self.temp, self._outputs = sandbox, temp, str(outputs)
        self._own = [str(temp.folder), *caches.prepare()]
        self._ours = [str(places.config_dir()), str(places.data_dir()), str(places.key_file())]
        stores = map(os.path.realpath, places.credential_stores())
        self._stores = tuple(store for store in stores if store not in self._ours)

    def plan(self, level: Level, grants: Grants, line: str) -> Layout:
        workspace, mounted_at = self._sandbox.workspace, self._sandbox.mounted_at
        mounts = level == "bubblewrap"
        folders = [str(folder) for folder in workspace.folders]
        granted = [] if grants.frozen else [str(path) for path in grants.write]
        sockets = [path for path in granted if is_socket(path)]
        if grants.credentials and is_socket(agent := os.environ.get("SSH_AUTH_SOCK", "")):
            sockets.append(os.path.realpath(agent))

        # What may be written, and the exceptions in there.
        seals = self._seals(folders, granted, grants)
        outside = [nearest_existing(p) for p in granted if not within(p, folders + sockets)]
        users = [] if grants.frozen else folders + seals.open_git + outside
        writable = _existing(self._own + users)
        protected = [str(p) for p in self._sandbox.surroundings.protected()]
        protected = [path for path in protected if not within(path, granted)]
        datasets = dataset_folders(protected, folders, granted) if mounts else []
        files = [path for path in protected if not within(path, datasets)][:MOST_PROTECTED]
        sealed = [*seals.closed_git, *map(os.path.realpath, _existing(seals.settings))]
        read_only = _existing(p for p in sealed + datasets + files if within(p, writable))

        # What may not be read, and the exceptions in there.
        opened = granted + [str(path) for path in grants.read]
        stores = () if grants.credentials else self._stores
        denied = [str(path) for path in self._sandbox.surroundings.hidden()]
        if level == "landlock":  # it can hide nothing inside a writable folder
            denied = [path for path in denied if not within(path, folders)]
        hidden = _existing(path for path in (*stores, *self._ours, *denied) if path not in opened)
        shown = [*folders, *opened, *seals.closed_git, *map(str, workspace.readable)]
        shown += [self._outputs, *(self.temp.shown_through(line, folders) if mounts else ())]
        shown = [path for path in shown if not within(path, writable) or within(path, hidden)]
        host_sockets = _host_sockets(reachable=self._own + folders + sockets) if mounts else ()

        return Layout(
            level=level,
            network=grants.network,
            frozen=grants.frozen,
            git_granted=grants.git,
            temp=str(self.temp.folder),
            writable=writable,
            read_only=read_only,
            datasets=tuple(datasets),
            hidden=hidden,
            readable=_existing(path for path in shown if path not in writable + hidden),
            sockets=tuple(sockets),
            host_sockets=host_sockets,
            settings=tuple(path for path in seals.settings if within(path, writable)),
            git=tuple(seals.closed_git),
            stores=stores,
            moved=(workspace.root, mounted_at) if mounts and mounted_at else None,
            inodes=tuple(map(_inode, writable + read_only + hidden + host_sockets)),
        )

    def _seals(self, folders: list[str], granted: list[str], grants: Grants) -> _Seals:
        """A seal is lifted by a grant that names it, but not by one for a whole workspace."""
        narrow = [path for path in granted if not any(within(f, [path]) for f in folders)]

        def lifted(seal: str) -> bool:
            return any(within(seal, [path]) or within(path, [seal]) for path in narrow)

        open_git, closed_git, tops = [], [], list(folders)
        settings = [f"{folder}/{name}" for folder in folders for name in AGENT_SETTINGS]
        settings += filter(os.path.isfile, (f"{folder}/.git" for folder in folders))
        repositories = map(str, self._sandbox.surroundings.repositories())
        for nested in sorted(repositories, key=len)[:MOST_NESTED]:
            if os.path.isdir(nested):
                tops.append(os.path.dirname(nested))
            elif os.path.isfile(nested) and not grants.git:  # git moves submodules and worktrees
                settings.append(nested)
        for top in dict.fromkeys(tops):
            repository = [git for git in git_dirs(top) if not within(git, narrow)]
            may_open = grants.git and not grants.frozen and belongs_to(top, repository)
            if may_open or any(map(lifted, repository)):
                open_git += repository
                settings += [path for git in repository for path in git_settings(git)]
            else:
                closed_git += repository
        return _Seals(open_git, closed_git, [p for p in dict.fromkeys(settings) if not lifted(p)])


def _host_sockets(reachable: list[str]) -> Paths:
    """The Unix sockets to cover. Those under /run need no cover: bubblewrap hides all of it."""
    names: set[str] = set()
    with contextlib.suppress(OSError), open("/proc/net/unix", "rb", buffering=0) as table:
        names = set(map(os.fsdecode, re.findall(rb"\d (/.*)", table.read())))
    elsewhere = (name for name in names if not name.startswith(("/run/", "/var/run/")))
    real = map(os.path.realpath, filter(is_socket, elsewhere))
    return _existing(path for path in real if not within(path, reachable))


def _existing(paths: Iterable[str]) -> Paths:
    """Most do not exist, and `os.access` says so without the cost of an exception."""
    return tuple(sorted({path for path in paths if os.access(path, os.F_OK)}))


def _inode(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0
