"""Finds what a command would delete, and asks about whatever undo could not bring back."""

from __future__ import annotations

import fnmatch
import os
from pathlib import Path

from msgspec.structs import replace

from finback.core.language import tr
from finback.core.threads import in_thread
from finback.policy import changes
from finback.policy.changes import HERE, Deletion
from finback.policy.commands import Line
from finback.policy.findings import Finding
from finback.policy.syntax import PIPED, Step, has_option


async def deleting_risks(line: Line, step: Step) -> list[Finding]:
    """Only a rule without a wildcard lifts the question."""
    findings: list[Finding] = []
    for deletion in changes.deletions(step) + _moved_away(line, step):
        named = _listed(line, step) if deletion.target == PIPED else [(step, deletion)]
        for source, each in named:
            findings += await _guard(line, source, each)
    if findings and (rule := line.allowed_by(step)) and not rule.has_wildcard:
        return [replace(finding, verdict="allow") for finding in findings]
    return findings


def _moved_away(line: Line, step: Step) -> list[Deletion]:
    """What is moved to the temp folder is gone when the conversation ends."""
    into = changes.destination(step) if step.program == "mv" else []
    if all(map(line.is_users, line.resolve(step, into))):
        return []
    return [Deletion(word) for word in step.operands() if word not in into]


def _listed(line: Line, step: Step) -> list[tuple[Step, Deletion]]:
    """Piped names come from a listing on the same line, or else may be any in the folder."""
    listings = [s for s in line.script.steps if s.program in ("find", "get-childitem")]
    if not listings:
        return [(step, Deletion(HERE, picks=True))]
    return [(s, each) for s in listings for each in changes.listed_by(s) if each.target != PIPED]


async def _guard(line: Line, step: Step, deletion: Deletion) -> list[Finding]:
    paths = line.targets.paths(step, deletion.target, follow=deletion.picks)
    if paths is None:
        recursive = has_option(step.arguments, "rR", "recursive") or deletion.picks
        if not recursive and not await line.paths.undo.uncovered(line.workspace.root):
            return []
        target = deletion.target.source or deletion.target.text
        return [Finding("ask", tr("What {target} would delete is not known.", target=target))]
    findings = []
    for path in paths:
        for victim in await _picked(line, path, deletion.named) if deletion.picks else [path]:
            findings += await line.paths.delete(victim)
    return findings


async def _picked(line: Line, path: Path, patterns: tuple[str, ...]) -> list[Path]:
    """What may be lost when some entries under `path` are deleted."""
    inside = line.workspace.can_write(path)
    if not os.path.isdir(path) or not (inside or patterns):
        return [path]
    if inside and not await line.paths.undo.uncovered(path):
        return []
    return await in_thread(lambda: _entries_under(path, patterns or ("*",)))


def _entries_under(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    """The topmost entries with one of these names, other than `.git`."""
    found: list[Path] = []
    for parent, subfolders, files in os.walk(folder):
        hits = {name for p in patterns for name in fnmatch.filter(subfolders + files, p)}
        found += [Path(parent, name) for name in sorted(hits - {".git"})]
        subfolders[:] = [name for name in subfolders if name not in hits and name != ".git"]
    return found
