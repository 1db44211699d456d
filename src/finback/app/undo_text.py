"""Previews, outcomes and diffs as lines that are safe to print."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from finback.app.figures import moment
from finback.core.language import tr
from finback.core.printable import printable
from finback.host import gitfiles
from finback.host.snapshots.diffs import FileDiff, Hunk
from finback.host.snapshots.plan import Plan, Reason, Step
from finback.host.snapshots.store import Turn
from finback.host.workspace import Workspace

_LISTED = 40


def shown(workspace: Workspace, path: str) -> str:
    return printable(workspace.show(Path(path))).replace("\n", "\\n")


def turn_line(turn: Turn) -> str:
    when = moment(turn.time)
    prompt = printable(turn.prompt if len(turn.prompt) <= 60 else turn.prompt[:60] + "…")
    return tr("Turn {n}, {when}: {prompt}", n=turn.number, when=when, prompt=prompt)


def plan_lines(plan: Plan, workspace: Workspace) -> list[str]:
    """The preview. Apply a plan that has turns even if it has no steps: undo then moves on."""
    if not plan.turns:
        return [tr("Nothing to undo.") if plan.direction == "undo" else tr("Nothing to redo.")]
    changed = [f"  {_verb(s)}  {shown(workspace, s.path)}{_remark(s)}" for s in _visible(plan)]
    left = [
        f"  {tr('leave  ')}  {shown(workspace, path)}  ({_why(reason)})"
        for path, reason in sorted(plan.left.items())
    ]
    lines = _first_few(changed) + _first_few(left) or ["  " + tr("No file needs to change.")]
    return [*map(turn_line, plan.turns), *lines, *_branch_remark(plan, workspace)]


def _branch_remark(plan: Plan, workspace: Workspace) -> Iterator[str]:
    """One branch's files put back while another is checked out would be a surprise."""
    then, now = plan.turns[-1].branch, gitfiles.branch(workspace.root)
    if plan.direction == "undo" and then and now and then != now:
        remark = tr(
            "Git was on {then} and stays on {now}: undo changes only files.", then=then, now=now
        )
        yield printable(remark)


def _first_few(lines: list[str]) -> list[str]:
    if len(lines) <= _LISTED:
        return lines
    return [*lines[:_LISTED], "  " + tr("and {count} more", count=len(lines) - _LISTED)]


def outcome_lines(plan: Plan, failed: Mapping[str, str], workspace: Workspace) -> list[str]:
    count = sum(step.path not in failed for step in _visible(plan))
    lines = [
        tr("Could not write {path}: {cause}.", path=shown(workspace, path), cause=printable(cause))
        for path, cause in failed.items()
    ]
    if failed:
        return [*_first_few(lines), tr("Not finished. Paths changed: {count}.", count=count)]
    if not count:
        return [tr("No file was changed.")]
    if plan.direction == "undo":
        return [tr("Undone. Paths changed: {count}. Redo takes this back.", count=count)]
    return [tr("Redone. Paths changed: {count}.", count=count)]


def _visible(plan: Plan) -> list[Step]:
    """A folder that comes or goes with its contents goes without saying."""
    steps = [step for step in plan.steps if step.found != step.wanted]
    implied = {os.path.dirname(step.path) for step in steps} | {step.source for step in steps}
    return [step for step in steps if step.path not in implied or (step.found and step.wanted)]


def _verb(step: Step) -> str:
    if not step.wanted:
        return tr("delete ")
    return tr("change ") if step.found else tr("restore")


def _remark(step: Step) -> str:
    if step.unsure:
        return f"  ({tr('may be yours')})"
    return f"  ({tr('your edits are kept')})" if step.merged else ""


def _why(reason: Reason) -> str:
    return {
        "conflict": tr("a later change conflicts with it"),
        "unsure": tr("a change to it may be yours; to undo that too, name this path afterwards"),
        "unsaved": tr("no copy is kept of a repository, a large file or an unreadable one"),
        "not_empty": tr("other files are in it"),
    }[reason]


def hunk_heading(file: FileDiff, hunk: Hunk, workspace: Workspace) -> str:
    remarks = [
        tr("line {n}", n=hunk.line) if hunk.line else "",
        tr("undone") if hunk.undone else "",
        tr("may be yours") if hunk.unsure else "",
    ]
    name = f"{shown(workspace, file.path)}:{hunk.number}"
    return f"@@ {name}  {', '.join(filter(None, remarks))}".rstrip()


def diff_lines(turn: Turn | None, files: list[FileDiff], workspace: Workspace) -> Iterator[str]:
    """The first character of a line says how to colour it."""
    yield turn_line(turn) if turn else tr("No changes are recorded.")
    for file in files:
        for hunk in file.hunks:
            yield hunk_heading(file, hunk, workspace)
            yield from (printable(line).replace("\n", "\\n") for line in hunk.lines)
