"""May this file be read, written or deleted? The same answers serve file tools and commands."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Protocol

from finback.core.effects import Grants
from finback.core.language import tr
from finback.host import places
from finback.host.files import MOST_COUNTED, count_files
from finback.host.workspace import Workspace, within
from finback.policy.findings import Finding, by_rule
from finback.policy.rulebook import Rulebook, path_rule
from finback.policy.rules import Verdict


class Undo(Protocol):
    async def problem(self) -> str | None:
        """Why changes cannot be undone, if they cannot."""

    async def uncovered(self, path: Path, /) -> int:
        """How many files at or under `path` undo could not bring back."""


class Paths:
    def __init__(self, workspace: Workspace, rules: Rulebook, undo: Undo) -> None:
        self.workspace = workspace
        self.rules = rules
        self.undo = undo
        stores = places.credential_stores()
        self.stores = list(dict.fromkeys([*stores, *map(Path, map(os.path.realpath, stores))]))
        self._store_prefixes = tuple(os.path.normcase(store) + os.sep for store in self.stores)
        self._ours = [places.config_dir(), places.data_dir()]

    def holds_credentials(self, path: Path) -> bool:
        """Asked of every file that a search meets, so it compares plain strings."""
        return (os.path.normcase(path) + os.sep).startswith(self._store_prefixes)

    def is_hidden(self, path: Path) -> bool:
        is_ruled = self.rules.forbids_anything and bool(self.ruled("read", path))
        return is_ruled or self.holds_credentials(path)

    def touches_credentials(self, folder: Path) -> bool:
        return self.holds_credentials(folder) or any(within(s, [folder]) for s in self.stores)

    def is_protected(self, path: Path) -> bool:
        """Git's own files, and the settings that say what an agent may do."""
        from finback.host.sandbox.layout import AGENT_SETTINGS

        protected = (".git", *AGENT_SETTINGS)
        home = next((f for f in self.workspace.folders if within(path, [f])), None)
        names = path.parts[len(home.parts) :] if home else path.parts
        # Windows ignores a trailing dot, a trailing space and a stream name.
        if any(name.lower().partition(":")[0].rstrip(". ") in protected for name in names):
            return True
        entries = (os.path.join(self.workspace.root, name) for name in protected)
        linked = [os.path.realpath(entry) for entry in entries if os.path.islink(entry)]
        return within(path, [*self._ours, *linked])

    def may_edit(self, path: Path, tool: str = "edit") -> bool:
        """Whether an allow rule covers it."""
        if self.rules.allows_all(tool) and self.workspace.can_write(path):
            return True
        return bool(self.rules.for_path("allow", tool, path))

    def ruled(self, tool: str, path: Path) -> list[Finding]:
        """What deny and ask rules say. A file that may not be read may not be changed either."""
        rules = [self.rules.for_path("deny", name, path) for name in dict.fromkeys((tool, "read"))]
        rules.append(self.rules.for_path("ask", tool, path))
        return [by_rule(rule) for rule in rules if rule]

    def read(self, path: Path, tool: str = "read") -> list[Finding]:
        if self.holds_credentials(path):
            reason = tr("{path} holds credentials.", path=path)
            return [Finding("ask", reason, Grants(read=(path,), credentials=True))]
        if self.workspace.can_read(path):
            return []
        verdict: Verdict = "allow" if self.rules.for_path("allow", tool, path) else "ask"
        reason = tr("It reads {path}, outside the workspace.", path=path)
        return [Finding(verdict, reason, Grants(read=(path,)), path_rule("Read", path))]

    async def write(self, path: Path, tool: str = "edit") -> list[Finding]:
        if self.holds_credentials(path):
            reason = tr("{path} holds credentials.", path=path)
            return [Finding("ask", reason, Grants(write=(path,), credentials=True))]
        if self.is_protected(path):
            reason = tr("It changes {path}, which holds git's data or agent settings.", path=path)
            return [Finding("ask", reason, Grants(write=(path,)))]
        if not self.workspace.can_write(path):
            reason = tr("It writes to {path}, outside the workspace.", path=path)
        elif await self._is_left_out_of_undo(path):
            reason = tr("It changes {path}, which undo cannot bring back.", path=path)
        else:
            return []
        verdict: Verdict = "allow" if self.rules.for_path("allow", tool, path) else "ask"
        return [Finding(verdict, reason, Grants(write=(path,)), path_rule("Edit", path))]

    async def _is_left_out_of_undo(self, path: Path) -> bool:
        """False where undo does not work at all, since then every change asks."""
        if await self.undo.problem() or not os.path.isfile(path):
            return False
        return bool(await self.undo.uncovered(path))

    async def delete(self, path: Path) -> list[Finding]:
        """The delete guard. No rule with a wildcard in it lifts this."""
        real = Path(os.path.realpath(path))
        in_temp = not self.workspace.can_write(path) and self.workspace.is_temp(real)
        if in_temp or not os.path.lexists(path):
            return []
        inside = self.workspace.can_write(path) and path not in self.workspace.folders
        covered = inside and not self.is_protected(path)
        count = await self.undo.uncovered(path) if covered else count_files(path)
        if covered and not count:
            return []
        reason = tr(
            "It deletes {path}, with {count} file(s) that undo cannot bring back.",
            path=path,
            count=f"{count:,}+" if count >= MOST_COUNTED else f"{count:,}",
        )
        return [Finding("ask", reason, Grants(write=(path if inside else path.parent,)))]
