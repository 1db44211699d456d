"""Commands that show and take back changes to files."""

from __future__ import annotations

import re
from typing import Literal

from finback.app import undo_text
from finback.core.language import tr
from finback.frontends.terminal.code import fitted, numbered
from finback.frontends.terminal.controller import Controller
from finback.frontends.terminal.lines import ACCENT, DIM
from finback.host.snapshots.diffs import FileDiff, Hunk
from finback.host.snapshots.plan import Plan


async def undo(controller: Controller, arguments: str) -> None:
    await _move(controller, "undo", arguments)


async def redo(controller: Controller, arguments: str) -> None:
    await _move(controller, "redo", arguments)


async def rewind(controller: Controller, arguments: str) -> None:
    session, screen = controller.session, controller.screen
    if not (turns := session.turns()[::-1]):
        screen.say(tr("There is nothing to rewind."), DIM)
        return
    choices = {n: " ".join(turn.text.split()) for n, turn in enumerate(turns)}
    if (n := await screen.choose(tr("Go back to before which?"), choices, searchable=True)) is None:
        return
    plan = await session.agent.undo.plan_rewind([turn.turn_id for turn in turns[: n + 1]])
    if plan.turns:
        _preview(controller, plan)
        scopes = {True: tr("The conversation and the files"), False: tr("The conversation only")}
        if (files_too := await screen.choose(tr("Rewind what?"), scopes)) is None:
            return
        if files_too:
            await _apply(controller, plan)
    text, title = session.rewind(turns[n].turn_id), turns[n].text
    screen.say(tr("Rewound. The message is in the prompt again."), DIM)
    screen.draft.give_back(text if text.startswith(title) else title)  # a hook may have blocked it


async def diff(controller: Controller, arguments: str) -> None:
    agent, screen = controller.session.agent, controller.screen
    turn, files = await agent.undo.diff(agent.secrets, _paths(arguments))
    if not turn:
        screen.say(tr("No changes are recorded."), DIM)
        return
    screen.say(undo_text.turn_line(turn), DIM)
    for file in files:
        for hunk in file.hunks:
            _show(controller, file, hunk)
    choices = {"all": tr("Keep all"), "some": tr("Choose by file and hunk")}
    if await screen.choose(tr("Keep these changes?"), choices) != "some":
        return
    rejected: list[str] = []
    for file in files:
        if (picks := await _review(controller, file)) is None:
            screen.say(tr("Nothing was changed."), DIM)
            return
        rejected += picks
    if rejected:
        plan = await agent.undo.plan("undo", rejected, str(turn.number))
        _preview(controller, plan)
        await _apply(controller, plan)


async def _review(controller: Controller, file: FileDiff) -> list[str] | None:
    """What to revert of one file, or None if the user backs out."""
    screen, workspace = controller.screen, controller.session.agent.workspace
    hunks = [hunk for hunk in file.hunks if not hunk.undone]
    either = {"keep": tr("Keep"), "revert": tr("Revert")}
    choices = either | {"by hunk": tr("Choose by hunk")} if len(hunks) > 1 else either
    name = f"{undo_text.shown(workspace, file.path)}  +{file.added} -{file.removed}"
    answer = await screen.choose(name, choices) if hunks else "keep"
    if answer is None:
        return None
    if answer != "by hunk":
        return [file.path] if answer == "revert" else []
    picks = []
    for hunk in hunks:
        _show(controller, file, hunk)
        title = undo_text.hunk_heading(file, hunk, workspace).removeprefix("@@ ")
        if (answer := await screen.choose(title, either)) is None:
            return None
        if answer == "revert":
            picks.append(f"{file.path}:{hunk.number}")
    return picks


def _show(controller: Controller, file: FileDiff, hunk: Hunk) -> None:
    screen = controller.screen
    heading = undo_text.hunk_heading(file, hunk, controller.session.agent.workspace)
    signs = [line[:1] for earlier in file.hunks[: hunk.number - 1] for line in earlier.lines]
    shift = signs.count("+") - signs.count("-")
    screen.gap()
    screen.say(heading, ACCENT)
    for line in numbered(hunk.lines, hunk.line, hunk.line + shift):
        screen.print(fitted(line, screen.width))


async def _move(controller: Controller, direction: Literal["undo", "redo"], arguments: str) -> None:
    plan = await controller.session.agent.undo.plan(direction, _paths(arguments))
    _preview(controller, plan)
    choices = {"yes": tr("Yes"), "no": tr("No")}
    if plan.turns and await controller.screen.choose(tr("Go ahead?"), choices) == "yes":
        await _apply(controller, plan)


def _preview(controller: Controller, plan: Plan) -> None:
    controller.screen.gap()
    controller.screen.say("\n".join(undo_text.plan_lines(plan, controller.session.agent.workspace)))


async def _apply(controller: Controller, plan: Plan) -> None:
    agent = controller.session.agent
    failed = await agent.undo.apply(plan)
    controller.screen.say("\n".join(undo_text.outcome_lines(plan, failed, agent.workspace)))


def _paths(arguments: str) -> list[str]:
    """Quotes hold spaces, a backslash is a Windows separator, and `@` may have completed it."""
    return [quoted or bare for quoted, bare in re.findall(r'@?(?:"([^"]+)"|(\S+))', arguments)]
