"""An open sandbox, and the four steps of a command in it.

`layout` turns the command's grants into what it may reach, and `start` has a backend enforce that.
Around the wait, `guarding` puts back what the backend could not protect. Last, `explain` names
the grant that the command lacked.
"""

from __future__ import annotations

import contextlib
import shutil
import sys
import weakref
from collections.abc import AsyncIterator
from pathlib import Path

from finback.core.effects import Grants
from finback.core.threads import in_thread
from finback.host.process import Process, Sink, make_scratch
from finback.host.sandbox import Sandbox, caches, refusals
from finback.host.sandbox.backend import Backend, choose
from finback.host.sandbox.guard import Guard
from finback.host.sandbox.layout import Layout
from finback.host.sandbox.planner import Planner
from finback.host.sandbox.refusals import Refusal
from finback.host.sandbox.repositories import identified
from finback.host.sandbox.temp import TMP, Temp


class Box:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        scratch = make_scratch(sandbox.workspace.scratch)
        self.temp = Temp(scratch / "tmp", sandbox.mentioned)
        self.outputs = scratch / "out"
        """Where long output is saved."""
        self.outputs.mkdir()
        self._planner = Planner(sandbox, self.temp, self.outputs)
        self.backend = choose(sandbox, self._planner)
        self._guard = Guard(self.temp.folder)
        self._repositories: set[tuple[str, int]] | None = None
        """Those from before the last command, if it could have made more."""
        self.close = weakref.finalize(self, _clean_up, self.backend, self._guard, self.temp)

    def layout(self, grants: Grants, line: str = "") -> Layout:
        """What a line may reach. This also makes the links that it needs in `/tmp`."""
        level = "none" if grants.unsandboxed else self.backend.level
        layout = Layout(level=level) if level == "none" else self._planner.plan(level, grants, line)
        if level != "bubblewrap" and "/tmp/" in line:
            self.temp.link(line, new=level != "none" and not layout.can_write(str(TMP)))
        return layout

    def variables(self, layout: Layout) -> dict[str, str]:
        if layout.level == "none":
            return {"PYTHONIOENCODING": "utf-8"} if sys.platform == "win32" else {}
        variables = {
            "TMPDIR": layout.temp,
            "CHROME_CONFIG_HOME": layout.temp,  # even headless, it must write a profile there
            "TAR_OPTIONS": "--no-same-owner",  # root cannot give files away in a sandbox
            **caches.variables(layout.network),
        }
        if layout.level == "landlock" and not layout.git_granted:
            variables["GIT_TRACE_REFS"] = self._guard.trace
        return variables

    def start(self, argv: list[str], layout: Layout, env: dict[str, str], sink: Sink) -> Process:
        backend = Backend() if layout.level == "none" else self.backend
        return backend.start(argv, layout, env, sink)

    @contextlib.asynccontextmanager
    async def guarding(self, layout: Layout) -> AsyncIterator[list[str]]:
        """Put back what the backend could not protect. The list then says what was done."""
        guard = self._guard
        slow = layout.level == "landlock"  # it may have a whole `.git` to look through
        before = await in_thread(lambda: guard.record(layout)) if slow else guard.record(layout)
        may_plant = layout.level != "none" and not (layout.git_granted or layout.frozen)
        known = self._find_repositories() if may_plant else None
        repairs: list[str] = []
        try:
            yield repairs
        finally:
            self._repositories = known
            repairs += guard.repair(before) + self._disarm()

    def check_new_repositories(self) -> list[str]:
        """Look again after a command, once the surroundings know what it made."""
        notes, self._repositories = self._disarm(), None
        return notes

    def _disarm(self) -> list[str]:
        if self._repositories is None:
            return []
        return self._guard.disarm(git for git, _ in self._find_repositories() - self._repositories)

    def _find_repositories(self) -> set[tuple[str, int]]:
        sandbox = self._sandbox
        return identified(sandbox.workspace.folders, sandbox.surroundings.repositories())

    def explain(
        self, line: str, output: str, code: int | None, layout: Layout, cwd: Path
    ) -> Refusal | None:
        """What the sandbox refused, if the output shows that it did."""
        if layout.level == "bubblewrap" and (paths := self.temp.withheld(line)):
            what = f"writing the real {paths[0]}; the user cannot see this private one"
            return refusals.ask(what, Grants(write=tuple(paths)))
        return refusals.explain(line, output, code, layout, cwd)

    def private_ports(self) -> set[str]:
        """Where servers listen that only commands can reach."""
        tables = self.backend.network_tables
        return refusals.listening_ports(tables) if tables else set()


def _clean_up(backend: Backend, guard: Guard, temp: Temp) -> None:
    backend.close()
    guard.close()
    temp.close()
    shutil.rmtree(temp.folder.parent, ignore_errors=True)
