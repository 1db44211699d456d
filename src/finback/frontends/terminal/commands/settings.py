"""Commands that change how the agent works, for this conversation."""

from __future__ import annotations

from contextlib import suppress
from typing import get_args

from finback.core.errors import ModelError
from finback.core.language import tr
from finback.core.model import Effort
from finback.frontends.terminal.controller import Controller
from finback.frontends.terminal.lines import DIM, Line
from finback.frontends.terminal.menus import Choice
from finback.frontends.terminal.tables import table
from finback.frontends.wording import mode_names
from finback.llm.account import list_models
from finback.policy.modes import Mode, parse_mode
from finback.policy.rulebook import REMEMBERED


async def model(controller: Controller, arguments: str) -> None:
    agent = controller.session.agent
    if not arguments:
        names = [agent.options.model, *agent.options.models]
        with suppress(ModelError):  # not every server lists its models
            names += [listed.id for listed in await list_models(agent.credentials, timeout=3)]
        choices = {name: name for name in names}
        arguments = (
            await controller.screen.choose(tr("Which model?"), choices, searchable=True) or ""
        )
    _use(controller, "model", arguments, tr("the model changed"))


async def effort(controller: Controller, arguments: str) -> None:
    if not arguments:
        levels = {level: level for level in get_args(Effort)}
        now = controller.session.agent.options.effort
        arguments = (
            await controller.screen.choose(tr("How much effort?"), levels, selected=now) or ""
        )
    _use(controller, "effort", arguments.lower(), tr("the effort changed"))


def _use(controller: Controller, option: str, value: str, cause: str) -> None:
    session = controller.session
    if value and value != getattr(session.agent.options, option):
        session.use_model(**{option: value})
        controller.bill.cause = cause
        options = session.agent.options
        text = tr("Now using {model}, effort {effort}.", model=options.model, effort=options.effort)
        if controller.bill.usage.input:
            text += " " + tr("The next request misses the cache.")
        controller.screen.say(text, DIM)


async def mode(controller: Controller, arguments: str) -> None:
    screen, names = controller.screen, mode_names()
    details = {
        "plan": tr("read only, then propose a plan"),
        "manual": tr("ask before each change"),
        "acceptEdits": tr("edit files freely, ask before commands"),
        "auto": tr("ask only about what leaves the sandbox or cannot be undone"),
        "bypassPermissions": tr("never ask, and use no sandbox"),
    }
    if arguments:
        as_shown = {name: mode for mode, name in names.items()}
        chosen: Mode | None = as_shown.get(arguments) or parse_mode(arguments)
    else:
        choices = {mode: Choice(name, details[mode]) for mode, name in names.items()}
        now = controller.session.agent.permissions.mode
        chosen = await screen.choose(tr("Which mode?"), choices, selected=now)
    if chosen:
        controller.set_mode(chosen)
        screen.say(tr("Mode: {mode}.", mode=names[chosen]), DIM)


async def permissions(controller: Controller, arguments: str) -> None:
    screen, rulebook = controller.screen, controller.session.agent.permissions.rules
    if not (rules := list(rulebook)):
        screen.say(tr("There are no rules."), DIM)
        return
    origins = {REMEMBERED: tr("saved by you")}
    rows: list[list[Line]] = [
        [[("", r.verdict)], [("", screen.mask(r.text))], [(DIM, origins.get(r.origin, r.origin))]]
        for r in rules
    ]
    screen.print(table(rows, screen.width))
    if saved := {rule.text: screen.mask(rule.text) for rule in rules if rule.origin == REMEMBERED}:
        choices = {"": tr("Keep all"), **saved}
        if rule := await screen.choose(tr("Forget a rule?"), choices, searchable=True):
            rulebook.forget(rule)
            screen.say(tr("Forgot {rule}.", rule=rule), DIM)
