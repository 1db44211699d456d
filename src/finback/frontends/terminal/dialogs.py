"""What the agent asks of the user: an approval, an answer, or leave to follow a plan."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence

from finback.core.effects import Answer, Approval
from finback.core.language import tr
from finback.frontends.terminal.code import diff_lines
from finback.frontends.terminal.lines import BOLD, DIM, WARNING, Line, visible, width_of, wrap
from finback.frontends.terminal.menus import Choice
from finback.frontends.terminal.screen import Screen
from finback.frontends.wording import mode_names
from finback.policy.modes import Mode

_BAR = [(WARNING, "▌ ")]


class Dialogs:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self._one_at_a_time = asyncio.Lock()

    async def approve(self, approval: Approval) -> Answer:
        """What is asked goes to the scrollback whole, however long it is."""
        screen, rules = self.screen, approval.decision.rules
        saves = tr("saves {rules}", rules=visible(screen.mask(", ".join(rules))))
        choices = {
            "yes": Choice(tr("Yes")),
            **({"always": Choice(tr("Always"), saves)} if rules else {}),
            "no": Choice(tr("No"), tr("and say why, if you like")),
        }
        async with self._one_at_a_time:
            screen.gap()
            screen.print([*self._request(approval), []])
            if width_of([("", saves)]) > screen.width:  # the list may not hold it all
                screen.say(f"{tr('Always')}  {saves}\n", DIM)
            answer = await self._choose(tr("Allow this?"), choices)
            if answer == "no":
                reason = await screen.enter(tr("What should it do instead? (optional)"))
                if reason is None:
                    screen.backend.interrupt()
                return Answer(False, reason=reason or "")
            return Answer(answer is not None, always=answer == "always")

    async def ask_user(self, question: str, options: Sequence[str]) -> str:
        screen, own = self.screen, tr("Type an answer")
        async with self._one_at_a_time:
            screen.gap()
            screen.say(question, BOLD)
            choices = {option: screen.mask(option) for option in options if option} | {"": own}
            answer = await self._choose(tr("Your answer?"), choices)
            return (await screen.enter(own) if answer == "" else answer) or ""

    async def review_plan(self, plan: str, then: Mode) -> str | None:
        """The message that starts the work, or None to go on planning."""
        screen, title = self.screen, tr("Follow this plan?")
        choices: dict[str, Choice | str] = {
            "yes": Choice(tr("Yes, start"), mode_names()[then]),
            "edit": tr("Edit it first"),
            "no": tr("Keep planning"),
        }
        while (answer := await screen.choose(title, choices, unasked=True)) == "edit":
            if edited := await screen.enter(tr("Edit the plan (Ctrl+G opens your editor)"), plan):
                return tr("Carry out this version of the plan:") + f"\n\n{edited}"
        return tr("Carry out the plan.") if answer == "yes" else None

    async def _choose(self, title: str, choices: Mapping[str, Choice | str]) -> str | None:
        """Backing out of the agent's question stops its turn."""
        if (answer := await self.screen.choose(title, choices, unasked=True)) is None:
            self.screen.backend.interrupt()
        return answer

    def _request(self, approval: Approval) -> list[Line]:
        action, mask = approval.action, self.screen.mask
        subject, body = "", list[Line]()
        if command := action.effects.command:
            subject = tr("in {folder}", folder=command.cwd)
            body = [[("", line)] for line in mask(command.line).split("\n")]
        elif approval.diff:
            subject, body = approval.diff.path, diff_lines(approval.diff)
        else:
            for name, value in action.arguments.items():
                if not isinstance(value, str):
                    value = json.dumps(value, ensure_ascii=False, default=str)
                body += [[("", line)] for line in mask(f"{name}: {value}").split("\n")]
        head = [(f"{WARNING} bold", action.tool), (DIM, f" {subject}")]
        width, reason = self.screen.width, mask(approval.decision.reason)
        reasons = [
            row for x in reason.splitlines() for row in wrap([(WARNING, x)], width, _BAR, _BAR)
        ]
        return exactly([head, *body], width) + reasons


def exactly(lines: Iterable[Line], width: int) -> list[Line]:
    """For what the user must vouch for: nothing is invisible, and a wrap is not a new line."""
    spelled = ([(style, visible(text)) for style, text in line] for line in lines)
    return [
        row for line in spelled for row in wrap(line, width, _BAR, [(WARNING, "▌"), (DIM, "↪")])
    ]
