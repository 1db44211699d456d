"""AGENTS.md, CLAUDE.md and their kin: which files apply where, and what they import."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from finback.app.sources import Sources
from finback.host import places
from finback.host.text import read_text
from finback.policy.rules import covers_path, parse_rule

MAX_HOPS = 4
_IN_A_FOLDER = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_CODE = r"(?ms)^[ \t]*(```+|~~~+).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`"
"""A fenced block, or a span between backticks."""
_MENTION = r"(?<![^\s(（：，])@((?:\\ |[^\s`，。；）])+)"
"""`@path` at the start of a word, so not in an e-mail address."""


class Instruction(Struct, frozen=True):
    path: Path
    text: str
    globs: tuple[str, ...] = ()
    """When there are any, the file applies only once a matching path is reached."""
    base: Path = Path()

    def covers(self, path: Path) -> bool:
        rules = (parse_rule(f"Read({glob})", "ask", "", self.base) for glob in self.globs)
        return any(covers_path(rule.anchors(self.base), path) for rule in rules)


class Instructions:
    def __init__(self, sources: Sources) -> None:
        self._sources, self._setup = sources, sources.setup

    def at_start(self) -> list[Instruction]:
        """The user's own, then each folder's from the outermost down to the working folder."""
        home, folder, project = Path.home(), self._setup.folder, self._setup.project
        own = [places.config_dir() / "AGENTS.md", _agents_file(home / ".codex")]
        own += [home / ".claude/CLAUDE.md"]
        found = [file for path in own for file in self._read(path, None)]
        found += self._rules(home / ".claude/rules", project, None)
        for parent in reversed([folder, *folder.parents]):
            if parent.is_relative_to(project) or not _open_to_all(parent):
                found += self.in_folder(parent)
        return found

    def in_folder(self, folder: Path) -> list[Instruction]:
        bound = None if folder == Path.home().resolve() else folder
        paths = [_agents_file(folder), *(folder / name for name in _IN_A_FOLDER)]
        found = [file for path in paths for file in self._read(path, bound)]
        if bound:
            found += self._rules(folder / ".claude/rules", folder, bound)
        if folder == self._setup.project:
            found += self._read(folder / ".github/copilot-instructions.md", bound)
            copilots = self._rules(folder / ".github/instructions", folder, bound)
            found += [rule for rule in copilots if rule.globs]
        return found

    def _rules(self, folder: Path, base: Path, bound: Path | None) -> Iterator[Instruction]:
        for path in self._sources.markdown_under(folder, bound):
            with self._sources.skipping_faults():
                yield from _scoped(list(self._read(path, bound)), base)

    def _read(self, path: Path, bound: Path | None) -> Iterator[Instruction]:
        """A file, then what it imports, nearest first."""
        waiting, seen = [(path, 0)], set()
        for path, hops in waiting:
            if not os.path.isfile(path) or (real := Path(os.path.realpath(path))) in seen:
                continue
            seen.add(real)
            if self._sources.may_load(path, bound):
                with self._sources.skipping_faults():
                    text = _without_comments(read_text(path))
                    yield Instruction(real, text)
                    if hops < MAX_HOPS:
                        waiting += [(file, hops + 1) for file in mentioned(text, real.parent)]


def mentioned(text: str, folder: Path) -> Iterator[Path]:
    """The existing files that `@path` names outside code."""
    for name in re.findall(_MENTION, re.sub(_CODE, " ", text)) if "@" in text else ():
        name = name.replace("\\ ", " ")
        for spelling in (name, name.rstrip(".,;:!?)*_")):
            # On Windows, even a look at \\host\share would send the user's login there.
            if not re.match(r"[\\/]{2}", spelling):
                path = folder / os.path.expanduser(spelling)
                if os.path.isfile(path):
                    yield path
                    break


def _scoped(files: list[Instruction], base: Path) -> Iterator[Instruction]:
    """A rule file and its imports, limited to the paths in its front matter."""
    from finback.app.tasks import frontmatter

    if not files:
        return
    path = files[0].path
    entries, body = frontmatter.split(files[0].text, path)
    entry = entries.get("paths") or entries.get("applyTo")
    value = (entry and entry.value(path)) or []
    listed = value if isinstance(value, list) else re.split(r",(?![^{]*\})", str(value))
    globs = tuple(g for text in listed for g in _without_braces(str(text).strip()) if g)
    yield Instruction(path, body, globs, base)
    yield from (Instruction(file.path, file.text, globs, base) for file in files[1:])


def _without_braces(glob: str) -> list[str]:
    """`*.{c,h}` is `*.c` and `*.h`."""
    globs = [""]
    for index, part in enumerate(re.split(r"\{([^{}]*)\}", glob)):
        choices = part.split(",") if index % 2 else [part]
        globs = [start + choice.strip() for start in globs for choice in choices][:256]
    return globs


def _without_comments(text: str) -> str:
    if "<!--" in text:
        comment = r"|^[ \t]*<!--.*?(?:(?P<closed>-->)[ \t]*\n?|\Z)"
        text = re.sub(_CODE + comment, lambda found: "" if found["closed"] else found[0], text)
    return text.strip()


def _agents_file(folder: Path) -> Path:
    override = folder / "AGENTS.override.md"
    return override if os.path.exists(override) else folder / "AGENTS.md"


def _open_to_all(folder: Path) -> bool:
    """Anyone can leave a file in a folder such as /tmp."""
    return bool(folder.stat().st_mode & stat.S_ISVTX)
