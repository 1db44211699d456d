"""Where users keep what they bring to the agent, and whether what is there may be used."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from finback.app.setup import Setup
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.host import places
from finback.host.workspace import Workspace, within

Kind = Literal["skills", "commands", "agents"]
_TASK_HOMES: dict[Kind, tuple[str, ...]] = {
    "skills": (".finback", ".agents", ".claude", ".github", ".codex", ".dsh"),
    "commands": (".finback", ".claude"),
    "agents": (".finback", ".claude"),
}
CODEX_CONFIG, CLAUDE_STATE, MCP_JSON = ".codex/config.toml", ".claude.json", ".mcp.json"
MAX_DEPTH = 5


class Sources:
    """A `bound` is the folder that a file must not lead out of. The user's own files have none."""

    def __init__(self, setup: Setup, workspace: Workspace, warn: Callable[[str], None]) -> None:
        self.setup, self.workspace, self.warn = setup, workspace, warn
        self.project_folders = list(dict.fromkeys((setup.project, setup.folder)))
        self.started = False
        """Until then the front end asks about what is not trusted. Later, it gets a warning."""
        self._let_in: set[Path] = set()
        """Trusted files and folders outside the project."""

    def task_folders(self, kind: Kind) -> dict[Path, Path | None]:
        """Those that exist, the user's own first, each with its bound."""
        homes: dict[str, Path | None] = {str(places.config_dir()): None}
        homes |= {os.path.join(Path.home(), name): None for name in _TASK_HOMES[kind]}
        for top in reversed(self.project_folders):
            for name in _TASK_HOMES[kind]:
                homes.setdefault(os.path.join(top, name), self.setup.project)
        return {Path(h, kind): bound for h, bound in homes.items() if os.path.isdir(f"{h}/{kind}")}

    def may_name_servers(self) -> bool:
        if self.setup.mcp_configs or any(file.mcp_servers for file in self.setup.files):
            return True
        folders, names = (
            (Path.home(), *self.project_folders),
            (CODEX_CONFIG, CLAUDE_STATE, MCP_JSON),
        )
        return any(os.path.exists(f"{folder}/{name}") for folder in folders for name in names)

    def markdown_under(self, root: Path, bound: Path | None) -> Iterator[Path]:
        """Linked folders are followed, each once. A skill's folder gives its SKILL.md alone."""
        waiting, seen = [(root, 0)], set()
        for folder, depth in waiting:
            if not os.path.isdir(folder) or (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            is_linked = real != str(folder)
            if (is_linked and not self.may_load(folder, bound)) or not os.access(folder, os.R_OK):
                continue
            names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
            for name in ["SKILL.md"] if depth and "SKILL.md" in names else names:
                if name.lower().endswith(".md"):
                    yield folder / name
                elif depth < MAX_DEPTH:
                    waiting.append((folder / name, depth + 1))

    def may_load(self, path: Path, bound: Path | None) -> bool:
        """A project's file may be a link to, or an import of, anything on this machine."""
        real = Path(os.path.realpath(path))
        if self.workspace.hidden(real):
            self.warn(tr("Skipped: {path} may not be read.", path=real))
            return False
        inside = [self.setup.project, *self.workspace.folders, *self._let_in]
        if not bound or within(real, [bound, *inside]):
            return True
        is_news = self.started and real not in self.setup.untrusted
        if self.setup.trusts(real, tr("The project loads this file from outside.")):
            self._let_in.add(real)
            return True
        if is_news:
            self.warn(tr("Not trusted, so skipped: {path} (add --trust to use it)", path=real))
        return False

    def may_run(self, scripts: Mapping[Path, str]) -> bool:
        """Whoever's settings name them, a project's scripts need trust like its settings."""
        # A list, so that every untrusted script is noted, and not only the first.
        answers = [self.setup.trusts(path, f"SHA-256 {sha}") for path, sha in scripts.items()]
        return all(answers)

    def let_read(self, path: Path) -> None:
        """Let the model read a file or folder that it is told about."""
        if not self.workspace.can_read(real := self.workspace.resolve(path)):
            self.workspace.readable.append(real)

    @contextmanager
    def skipping_faults(self) -> Iterator[None]:
        """One broken file is named, and stops nothing else."""
        try:
            yield
        except ConfigError as error:
            self.warn(tr("Skipped: {cause}", cause=error))
