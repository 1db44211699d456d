"""The name of every command, and `/help`, which lists them."""

from __future__ import annotations

from functools import partial

from finback.app.session import Session
from finback.core.language import tr
from finback.frontends.terminal.commands import (
    Command,
    changes,
    conversation,
    settings,
    status,
    work,
)
from finback.frontends.terminal.controller import Controller
from finback.frontends.terminal.lines import ACCENT, padded, wrap
from finback.frontends.wording import brief


def available(session: Session) -> dict[str, Command]:
    """Ours, then the task files and skills. A project cannot replace one of ours."""
    commands = {
        "help": Command(show_help, tr("list the commands and the keys"), any_time=True),
        "clear": Command(conversation.clear, tr("start a new conversation")),
        "resume": Command(conversation.resume, tr("go back to an earlier conversation"), "[ID]"),
        "compact": Command(
            conversation.compact, tr("replace old messages with a summary"), "[FOCUS]"
        ),
        "export": Command(conversation.export, tr("save the conversation as Markdown"), "[FILE]"),
        "undo": Command(
            changes.undo, tr("take back the file changes of the last turn"), "[PATH...]"
        ),
        "redo": Command(changes.redo, tr("bring back what was undone"), "[PATH...]"),
        "rewind": Command(changes.rewind, tr("go back to before an earlier message")),
        "diff": Command(
            changes.diff, tr("review the last turn's changes, and keep or revert each"), "[PATH...]"
        ),
        "model": Command(settings.model, tr("change the model"), "[NAME]"),
        "effort": Command(settings.effort, tr("change how hard the model thinks"), "[LEVEL]"),
        "mode": Command(
            settings.mode, tr("change what needs your approval"), "[MODE]", any_time=True
        ),
        "permissions": Command(
            settings.permissions, tr("list the rules, and forget saved ones"), any_time=True
        ),
        "cost": Command(status.cost, tr("explain the bill"), any_time=True),
        "context": Command(status.context, tr("show what fills the model's window"), any_time=True),
        "jobs": Command(status.jobs, tr("list background commands, and stop one"), any_time=True),
        "mcp": Command(
            status.mcp, tr("show MCP servers, and reconnect those that failed"), any_time=True
        ),
        "until": Command(
            work.until, tr("set the command that must pass before a turn is done"), "[COMMAND|off]"
        ),
        "memory": Command(work.memory, tr("show and edit saved notes, or add one"), "[NOTE]"),
        "exit": Command(conversation.leave, tr("leave"), any_time=True),
    }
    for name, task in session.agent.extensions.tasks.commands().items():
        run = partial(work.task_file, task)
        commands.setdefault(name, Command(run, task.description, task.argument_hint))
    return commands


async def show_help(controller: Controller, arguments: str) -> None:
    known = available(controller.session).items()
    commands = {f"/{name} {c.usage}": brief(c.summary, 120) for name, c in known}
    keys = {
        "Enter": tr("send; during a turn, the message lands at the next step"),
        "Ctrl+J, Alt+Enter": tr("new line"),
        "Esc": tr("stop the turn"),
        "Shift+Tab": tr("next mode"),
        "@": tr("attach a file or an image"),
        "!": tr("run your own command"),
        "↑ ↓, Ctrl+R": tr("earlier messages, and search among them"),
        "Ctrl+G": tr("write in your editor"),
        "Ctrl+O": tr("open or fold the thinking"),
        "Ctrl+T": tr("show the last call in full"),
        "Ctrl+B": tr("send the running command to the background"),
        "Ctrl+D": tr("leave"),
    }
    width = controller.screen.width
    column = min(24, width // 2)
    for section in (commands, keys):
        controller.screen.gap()
        for name, summary in section.items():
            label = padded([(ACCENT, name.strip())], column)
            controller.screen.print(wrap([("", summary)], width, label))
