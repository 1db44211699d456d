"""Finds commands, skills and subagent definitions in the folders where users keep them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from finback.app.sources import Kind, Sources
from finback.app.tasks.taskfiles import TaskFile, read_task, unsupported_in
from finback.core.errors import ConfigError
from finback.core.language import tr

SHIPPED = Path(__file__).with_name("shipped")


def shipped(name: str) -> TaskFile:
    return replace(read_task(SHIPPED / f"{name}.md"), description=_shipped_summaries()[name])


def _shipped_summaries() -> dict[str, str]:
    return {
        "init": tr("Write a short AGENTS.md for this project"),
        "research": tr("Search the web and save a report with its sources"),
        "review": tr("Review the working diff, the changes since a git ref, or a folder"),
    }


class Catalog:
    """Looks again at each use, so an edit counts at once."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._broken: dict[str, ConfigError] = {}

    def skills(self) -> dict[str, TaskFile]:
        """The user's own beat the project's."""
        return self._load("skills")

    def agents(self) -> dict[str, TaskFile]:
        """The project's beat the user's own."""
        return self._load("agents")

    def commands(self) -> dict[str, TaskFile]:
        """All that `/name` can run. A skill beats a command, and both beat what ships."""
        self._broken = {}
        own = self._load("commands") | {n: s for n, s in self.skills().items() if s.user_invocable}
        return {n: shipped(n) for n in _shipped_summaries() if n not in self._broken} | own

    def named(self, name: str) -> TaskFile | None:
        """Raises what is wrong with a file that would have had this name."""
        if not (task := self.commands().get(name)) and name in self._broken:
            raise self._broken[name]
        return task

    def find(self, name_or_path: str) -> TaskFile:
        """A file that is named by its path is trusted."""
        if task := self.named(name_or_path.removeprefix("/")):
            return task
        path = self._sources.setup.folder / os.path.expanduser(name_or_path)
        if os.path.exists(path) or path.suffix == ".md":
            return read_task(path / "SKILL.md" if os.path.isdir(path) else path)
        names = ", ".join(sorted(self.commands()))
        raise ConfigError(
            tr(
                "There is no task {name!r}; name a file, or one of {names}.",
                name=name_or_path,
                names=names,
            )
        )

    def _load(self, kind: Kind) -> dict[str, TaskFile]:
        tasks: dict[str, TaskFile] = {}
        for name, path, bound in self._files(kind):
            if name in tasks or (bound and not self._sources.may_load(path, bound)):
                continue
            try:
                status = path.stat()
                task = _read(path, name, bool(bound), (status.st_mtime_ns, status.st_size))
                tasks.setdefault(name if kind == "commands" else task.name, task)
            except ConfigError as error:
                self._broken[name] = error
                self._sources.warn(tr("Skipped: {cause}", cause=error))
            except OSError:  # a link to nothing
                continue
        if kind != "commands":  # a command's are named when it is run
            self._sources.warn(unsupported_in(*tasks.values()))
        return tasks

    def _files(self, kind: Kind) -> Iterator[tuple[str, Path, Path | None]]:
        """Strongest first, with default names. A command in a subfolder is `folder:name`."""
        folders = self._sources.task_folders(kind)
        for root in sorted(folders, key=lambda root: kind == "agents" and not folders[root]):
            for path in self._sources.markdown_under(root, bound := folders[root]):
                if kind == "skills" and path.name == "SKILL.md":
                    yield path.parent.name, path, bound
                elif kind != "skills" and path.name.lower() != "readme.md":
                    yield ":".join(path.relative_to(root).with_suffix("").parts), path, bound


@functools.lru_cache(maxsize=4096)
def _read(path: Path, name: str, in_project: bool, version: object) -> TaskFile:
    """Skills are listed before each turn, so a file is read again only at a new `version`."""
    return read_task(path, name, in_project)
