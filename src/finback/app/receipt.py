"""The receipt: what a turn did, according to the disk and to exit codes rather than the model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from finback.agent.hooks import TurnHooks
from finback.app.figures import Currency, duration, money
from finback.app.undo import Undo
from finback.core.effects import Action, Command
from finback.core.events import CallFinished, Event, Nested, TurnEnded
from finback.core.language import tr
from finback.core.messages import UserMessage
from finback.core.printable import printable
from finback.core.receipt import ChangedFile, CheckRun, Denial, Receipt
from finback.core.toolnames import describe

if TYPE_CHECKING:
    from finback.agent.conversation import Conversation
    from finback.agent.tool import ToolOutput

_LISTED = 8


class Receipts(TurnHooks):
    def __init__(self, undo: Undo) -> None:
        self.check_command = ""
        """The `--until` command, if there is one."""
        self.check_passed = False
        """Whether finback itself ran it in the latest turn, and it exited 0."""
        self._undo = undo
        self._checks: dict[str, int | None] = {}
        self._denials: dict[Denial, None] = {}
        self._changes = 0

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        self._checks, self._denials = {}, {}
        if self.observe not in chat.listeners:
            chat.listeners.append(self.observe)

    def observe(self, event: Event) -> None:
        while isinstance(event, Nested):
            event = event.event
        if isinstance(event, CallFinished) and event.denied:
            self._denials[Denial(*describe(event.call), event.denied)] = None

    async def after_call(self, action: Action, output: ToolOutput) -> ToolOutput:
        await self._undo.after_call(action, output)  # so that the order of the hooks is free
        changed = self._forget_stale_checks()
        if action.effects.command and (output.exit_code is not None or not output.is_error):
            self._note_command(action.effects.command, output.exit_code, changed)
        return output

    def _note_command(self, command: Command, exit_code: int | None, changed: bool) -> None:
        from finback.app.checks import hides_exit_code, runs_check

        if command.line == self.check_command:
            self.record_check(command.line, exit_code)
        elif runs_check(command, last=changed):
            self._keep(command.line, None if hides_exit_code(command) else exit_code)

    def record_check(self, line: str, exit_code: int | None) -> None:
        """The user's check has run. Call this after `Undo.recording`, or its output outdates it."""
        from finback.app.checks import hides_exit_code

        self._forget_stale_checks()
        proves_nothing = not exit_code and hides_exit_code(Command(line, self._undo.workspace.root))
        self._keep(line, None if proves_nothing else exit_code)

    def _keep(self, line: str, exit_code: int | None) -> None:
        self._checks.pop(line, None)  # the latest comes last
        self._checks[line] = exit_code

    def _forget_stale_checks(self) -> bool:
        """Returns whether files have changed since it was last called."""
        before, self._changes = self._changes, self._undo.change_count()
        changed = before != self._changes
        if changed:
            self._checks = {}
        return changed

    async def after_turn(self, chat: Conversation, ending: TurnEnded) -> TurnEnded:
        from finback.app.checks import belongs_to_check, is_test

        diffs, missed = await self._undo.turn_changes()
        self._forget_stale_checks()
        show = self._undo.workspace.show
        named = [(_encodable(show(Path(diff.path))), diff) for diff in diffs]
        files = tuple(ChangedFile(n, d.change, d.added, d.removed, is_test(n)) for n, d in named)
        edited = [file.path for file in files if file.change != "added"]
        check, clean = self.check_command, chat.clean
        receipt = Receipt(
            files=files,
            tests_edited=any(file.is_test for file in files),
            check_files_edited=tuple(n for n in edited if check and belongs_to_check(n, check)),
            checks=tuple(CheckRun(clean(line), code) for line, code in self._checks.items()),
            denials=tuple(Denial(d.tool, clean(d.subject), d.reason) for d in self._denials),
            not_undoable=(*(n for n, d in named if not d.restorable), *filter(None, [missed])),
            unsure=tuple(name for name, diff in named if diff.unsure),
            seconds=ending.seconds,
            cost_usd=ending.usage.usd,
            cost_cny=ending.usage.cny,
        )
        return replace(ending, receipt=receipt)


def _encodable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def receipt_lines(receipt: Receipt, currency: Currency = "usd") -> list[str]:
    """The short form, safe to print. The last line is always the time and the cost."""
    lines = []
    if receipt.files:
        lines.append(tr("Changed: {files}", files=_some([_file(file) for file in receipt.files])))
    if tests := [file.path for file in receipt.files if file.is_test]:
        lines.append(tr("Tests edited: {files}", files=_some(tests)))
    if own := receipt.check_files_edited:
        lines.append(tr("The check's own files were edited: {files}", files=_some(own)))
    lines += map(_check, receipt.checks[-_LISTED:])
    if receipt.files and not receipt.checks:
        lines.append(tr("No check ran after the last change."))
    denied: dict[str, list[str]] = {}
    for denial in receipt.denials:
        call = f"{denial.tool} {_short(denial.subject)}".strip()
        denied.setdefault(denial.reason, []).append(call)
    for reason, calls in denied.items():
        lines.append(tr("Denied: {calls}", calls=f"{_some(calls)} ({reason})"))
    if receipt.not_undoable:
        lines.append(tr("Undo cannot restore: {files}", files=_some(receipt.not_undoable)))
    if unsure := receipt.unsure:
        lines.append(
            tr("Perhaps changed by you, a job or another finback: {files}", files=_some(unsure))
        )
    cost = money(receipt.cost_cny if currency == "cny" else receipt.cost_usd, currency)
    lines.append(tr("{duration}, {cost}", duration=duration(receipt.seconds), cost=cost))
    return [printable(line).replace("\n", "\\n") for line in lines]


def _check(run: CheckRun) -> str:
    if run.exit_code is None:
        return tr("Check: {command} (its own exit code was not seen)", command=_short(run.command))
    return tr("Check: {command} (exit {code})", command=_short(run.command), code=run.exit_code)


def _file(file: ChangedFile) -> str:
    counts = [f"{sign}{count}" for sign, count in (("+", file.added), ("-", file.removed)) if count]
    change = {"added": tr("new"), "deleted": tr("deleted"), "modified": ""}[file.change]
    details = " ".join(filter(None, [change, *counts]))
    return f"{file.path} ({details})" if details else file.path


def _some(names: Sequence[str]) -> str:
    more = [tr("and {count} more", count=len(names) - _LISTED)] if len(names) > _LISTED else []
    return ", ".join([*names[:_LISTED], *more])


def _short(command: str) -> str:
    line = " ".join(command.split())
    return line if len(line) <= 80 else f"{line[:39]}…{line[-40:]}"
