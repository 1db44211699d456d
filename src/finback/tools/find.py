"""`grep` and `glob`: what was found, and what was passed over."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from finback.core.secrets import Secrets
from finback.host.deadline import Deadline, with_deadline
from finback.host.files import open_regular
from finback.host.programs import find_program
from finback.host.search import Tree, alternatives, glob_matcher
from finback.host.workspace import Workspace

if TYPE_CHECKING:
    from finback.host.grep import Grep

MAX_RESULTS = 200
MAX_CHARACTERS = 20_000
MAX_IGNORED = 6
LINE_CHARACTERS = 300
SECONDS = 30
_NOT_WORTH_NAMING = re.compile(r"(__pycache__/|[._]cache/|\.egg-info/|\.pyc|\.DS_Store)$")


async def find_files(workspace: Workspace, root: Path, pattern: str) -> str:
    os.scandir(root).close()  # say why it cannot be searched, rather than find nothing
    fits = glob_matcher(alternatives(pattern))

    def work(deadline: Deadline) -> str:
        depth = None if "**" in pattern else pattern.count("/") + 1
        tree = _tree(workspace, root, deadline)
        names, ignored = tree.scan(depth)
        fitting = list(filter(fits, names)) or _folders(tree, depth, fits)
        lines: list[str] = []
        for position, name in enumerate(fitting):
            if len(lines) == MAX_RESULTS:
                lines.append(f"[{len(fitting) - position} more. Narrow the pattern.]")
                break
            if not workspace.hidden(root / name):
                lines.append(_shown(workspace, root, name))
        return "\n".join([*(lines or ["No files."]), *_skipped(workspace, root, ignored, fits)])

    return await with_deadline(work, SECONDS)


def _folders(tree: Tree, depth: int | None, fits: Callable[[str], bool]) -> list[str]:
    """Were `src/*` to find nothing, the model would take a folder of folders to be empty."""
    names = (path.relative_to(tree.root).as_posix() for path in tree.kept(depth=depth))
    return sorted(f"{n}/" for n in names if n != "." and fits(n) and (tree.root / n).is_dir())


async def find_lines(
    workspace: Workspace, root: Path, pattern: str, include: str, secrets: Secrets
) -> str:
    (os.scandir(root) if root.is_dir() else open_regular(root)).close()  # as in `find_files`

    def work(deadline: Deadline) -> str:
        from finback.host.grep import Grep

        grep = Grep(pattern, include, lambda path: not workspace.hidden(path))
        tree = _tree(workspace, root, deadline)
        lines: list[str] = []
        try:
            _add_hits(lines, workspace, grep, tree, secrets)
            # A full account of what was ignored takes a second walk: worth it if nothing was found.
            names, ignored = tree.scan(depth=2 if lines else None)
        except TimeoutError:
            return "\n".join([*lines, "[Stopped: too slow. Simplify the regex or narrow path.]"])
        if not lines:
            lines.append("No matches.")
            if include and names and not any(grep.wanted(root / n, workspace.root) for n in names):
                lines.append("[No file fits include, a glob such as *.py or src/**.]")
            elif re.search(r"\w\\\|\w", pattern):  # grep's own way to write a|b
                lines.append("[\\| is a literal bar. Use | for alternatives.]")
        return "\n".join([*lines, *_skipped(workspace, root, ignored, grep.includes)])

    return await with_deadline(work, SECONDS)


def _tree(workspace: Workspace, root: Path, deadline: Deadline) -> Tree:
    tree = Tree(root, deadline)
    tree.override_ignores(workspace.root)
    return tree


def _add_hits(
    lines: list[str], workspace: Workspace, grep: Grep, tree: Tree, secrets: Secrets
) -> None:
    """Each file's name once, then its lines as `number:text`."""
    ripgrep = find_program("rg", outside=workspace.folders)
    hits = grep.search(tree, workspace.root, ripgrep, MAX_RESULTS + 1)
    current, size = None, 0
    with contextlib.closing(hits):
        for count, (path, number, line) in enumerate(hits):
            if count == MAX_RESULTS or size > MAX_CHARACTERS:
                lines.append("[More matches. Narrow the pattern, path or include.]")
                return
            if path != current:
                current = path
                lines.append(workspace.show(path))
            lines.append(f"{number}:{_excerpt(secrets.mask(line), grep)}")
            size += len(lines[-1])


def _excerpt(line: str, grep: Grep) -> str:
    if len(line) <= LINE_CHARACTERS:
        return line
    match = grep.find(line)
    start = max(0, match.start() - LINE_CHARACTERS // 3) if match else 0
    end = start + LINE_CHARACTERS
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")


def _shown(workspace: Workspace, root: Path, name: str) -> str:
    """A folder keeps its slash."""
    return workspace.show(root / name) + ("/" if name.endswith("/") else "")


def _skipped(
    workspace: Workspace, root: Path, ignored: list[str], fits: Callable[[str], bool]
) -> list[str]:
    """A line that names the ignored paths which might have matched, the shallowest first."""
    names = [n for n in ignored if (n[-1] == "/" or fits(n)) and not _NOT_WORTH_NAMING.search(n)]
    names.sort(key=lambda name: name.rstrip("/").count("/"))
    visible = [name for name in names[:MAX_IGNORED] if not workspace.hidden(root / name)]
    shown = ", ".join(_shown(workspace, root, name) for name in visible)
    more = f" and {len(names) - MAX_IGNORED} more" if len(names) > MAX_IGNORED else ""
    return [f"[Ignored unless given as path: {shown}{more}]"] if shown else []
