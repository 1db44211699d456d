"""The operating system's sandbox around one conversation's commands.

`layout` turns a command's grants into what it may reach, and one `backend` enforces that:
`bubblewrap`, `landlock` or `seatbelt`. Afterwards `guard` puts back what it could not protect, and
`refusals` names the grant that the command lacked.

These modules are imported on first use, after the first request has gone out.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from finback.core.effects import Grants
from finback.core.threads import in_thread
from finback.host.workspace import Workspace, moved, within

if TYPE_CHECKING:
    from finback.host.process import Process, Sink
    from finback.host.sandbox.backend import Backend
    from finback.host.sandbox.guard import Guard
    from finback.host.sandbox.layout import Layout, Planner
    from finback.host.sandbox.refusals import Refusal

Level = Literal["bubblewrap", "landlock", "seatbelt", "none"]


class Surroundings:
    """What the rest of the program knows, asked before each command. As it stands, nothing."""

    def protected(self) -> Iterable[Path]:
        """Files that are read-only unless granted, such as those that undo cannot cover."""
        return ()

    def hidden(self) -> Iterable[Path]:
        """Paths that commands may not read, besides the credential stores."""
        return ()

    def repositories(self) -> Iterable[Path]:
        """Each `.git` in the workspace, as far as it is known."""
        return ()

    def bypassed(self) -> bool:
        """Whether all commands run outside the sandbox, so that `/tmp` means the real one."""
        return False


class _Parts(Struct):
    backend: Backend
    planner: Planner
    guard: Guard


class Sandbox:
    def __init__(
        self,
        workspace: Workspace,
        prefer: Level | Literal["auto"] = "auto",
        mounted_at: Path | None = None,
        surroundings: Surroundings | None = None,
    ) -> None:
        surroundings = surroundings or Surroundings()
        self.workspace, self.prefer = workspace, prefer
        self.mounted_at = mounted_at
        """Under bubblewrap, commands see the workspace at this path."""
        self.protected: Callable[[], Iterable[Path]] = surroundings.protected
        """Files that undo cannot cover: read-only unless granted."""
        self.hidden: Callable[[], Iterable[Path]] = surroundings.hidden
        """More paths that commands may not read."""
        self.repositories: Callable[[], Iterable[Path]] = surroundings.repositories
        """Each `.git` in the workspace, as far as it is known."""
        self.bypassed: Callable[[], bool] = surroundings.bypassed
        """Whether all commands run outside, so that `/tmp` means the real one."""
        self.skipped: dict[str, str] = {}
        """Why each level that was tried could not be used."""
        self._lock = threading.RLock()
        self._users: set[object] = set()
        self._parts: _Parts | None = None
        self._users_tmp: set[str] = set()
        self._known_repositories: set[tuple[str, int]] | None = None
        workspace.from_tmp = self._from_tmp

    @property
    def level(self) -> Level:
        """Found on first use, by running a command under each candidate."""
        return self._open().backend.level

    @property
    def temp(self) -> Path:
        """The commands' `$TMPDIR`."""
        return self._open().planner.temp.folder

    @property
    def outputs(self) -> Path:
        """Where long output is saved."""
        return self._open().planner.outputs

    def _open(self) -> _Parts:
        with self._lock:
            if not self._parts:
                from finback.host.sandbox import backend, guard, layout, refusals, temp  # noqa: F401

                tmp = temp.Temp(backend.scratch_folder() / "tmp", self._users_tmp)
                planner = layout.Planner(self.workspace, tmp, self.mounted_at)
                chosen = backend.choose(self.prefer, planner, self.skipped)
                watcher = guard.Guard(tmp.folder)
                self.workspace.readable += [tmp.folder, planner.outputs]
                self.workspace.temp = tmp.folder
                self._close = weakref.finalize(self, backend.clean_up, chosen, watcher, planner)
                self._parts = _Parts(chosen, planner, watcher)
            return self._parts

    def acquire(self, user: object) -> None:
        """Several shells can share a sandbox, and so its loopback and its temp folder."""
        self._open()
        self._users.add(user)

    def release(self, user: object) -> None:
        self._users.discard(user)
        with self._lock:
            if self._parts and not self._users:
                self._parts = None
                self._close()

    def mention(self, text: str) -> None:
        """What the user names in `/tmp` is in the real one."""
        if "/tmp/" in text:
            from finback.host.sandbox.temp import mentioned_in

            self._users_tmp |= mentioned_in(text)

    def locate(self, name: str) -> Path:
        """Resolve a path that the model wrote, to the file that its commands would find."""
        return self._from_tmp(self.workspace.resolve(name))

    def _from_tmp(self, path: Path) -> Path:
        if "$TMPDIR" in path.parts and not os.path.lexists(self.workspace.root / "$TMPDIR"):
            return Path(os.path.realpath(moved(path, self.workspace.root / "$TMPDIR", self.temp)))
        if not within(path, ["/tmp", "/private/tmp"]) or self.workspace.can_read(path):
            return path
        return self._open().planner.temp.locate(
            path, new=self.level != "none" and not self.bypassed()
        )

    def layout(self, grants: Grants, line: str = "") -> Layout:
        """What a line may reach. This also makes the links that it needs in `/tmp`."""
        from finback.host.sandbox.layout import Exceptions

        planner = self._open().planner
        level = "none" if grants.unsandboxed else self.level
        special = Exceptions(self.protected(), self.hidden(), self.repositories())
        layout = planner.plan(level, grants, line, special)
        if level != "bubblewrap" and "/tmp/" in line:
            is_open = level == "none" or layout.can_write(os.path.realpath("/tmp"))
            planner.temp.link(line, new=not is_open)
        return layout

    def variables(self, layout: Layout) -> dict[str, str]:
        from finback.host.sandbox import caches

        if layout.level == "none":
            return {"PYTHONIOENCODING": "utf-8"} if sys.platform == "win32" else {}
        variables = {"TMPDIR": str(self.temp), **caches.variables(layout.network)}
        if layout.level == "landlock" and not layout.git_granted:
            variables["GIT_TRACE_REFS"] = str(self._open().guard.trace)
        return variables

    def start(self, argv: list[str], layout: Layout, env: dict[str, str], sink: Sink) -> Process:
        from finback.host.sandbox.backend import Backend

        backend = Backend() if layout.level == "none" else self._open().backend
        return backend.start(argv, layout, env, sink)

    @contextlib.asynccontextmanager
    async def guarding(self, layout: Layout) -> AsyncIterator[list[str]]:
        """Put back what the backend could not protect. The list then says what was done."""
        guard = self._open().guard
        slow = layout.level == "landlock"  # it may have a whole `.git` to look through
        before = await in_thread(lambda: guard.record(layout)) if slow else guard.record(layout)
        may_plant = layout.level != "none" and not (layout.git_granted or layout.frozen)
        known = self._git_folders() if may_plant else None
        repairs: list[str] = []
        try:
            yield repairs
        finally:
            repairs += guard.repair(before)
            self._known_repositories = known
            repairs += self._disarm()

    def check_new_repositories(self) -> list[str]:
        """Call after a command, once `repositories` is up to date. Says what was done."""
        notes, self._known_repositories = self._disarm(), None
        return notes

    def _disarm(self) -> list[str]:
        if (known := self._known_repositories) is None:
            return []
        return self._open().guard.disarm(git for git, _ in self._git_folders() - known)

    def _git_folders(self) -> set[tuple[str, int]]:
        from finback.host.sandbox.repositories import identified

        return identified(self.workspace.folders, self.repositories())

    def explain(
        self, line: str, output: str, code: int | None, layout: Layout, cwd: Path
    ) -> Refusal | None:
        """What the sandbox refused, if the output shows that it did."""
        from finback.host.sandbox.refusals import ask, explain

        if layout.level == "bubblewrap" and (paths := self._open().planner.temp.withheld(line)):
            what = f"writing the real {paths[0]}; the user cannot see this private one"
            return ask(what, Grants(write=tuple(paths)))
        return explain(line, output, code, layout, cwd)

    def private_ports(self) -> set[str]:
        """Where servers listen that only commands can reach."""
        from finback.host.sandbox.refusals import listening_ports

        tables = self._open().backend.network_tables
        return listening_ports(tables) if tables else set()

    def inside(self, path: Path, layout: Layout) -> Path:
        """Where a command sees one of our paths."""
        return moved(path, *layout.moved) if layout.moved else path

    def outside(self, path: Path, layout: Layout) -> Path:
        return moved(path, *reversed(layout.moved)) if layout.moved else path
