"""Commands that start, shorten, save and leave conversations."""

from __future__ import annotations

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.messages import AssistantMessage, UserMessage
from finback.core.printable import printable
from finback.core.toolnames import describe
from finback.frontends.terminal.controller import Controller
from finback.frontends.terminal.lines import DIM


async def clear(controller: Controller, arguments: str) -> None:
    options = controller.session.agent.options
    await controller.switch(None)
    controller.session.use_model(model=options.model, effort=options.effort)


async def resume(controller: Controller, arguments: str) -> None:
    if id := arguments or await controller.opener.pick(leave_out=controller.session.id):
        await controller.switch(id)


async def compact(controller: Controller, arguments: str) -> None:
    session = controller.session
    with controller.transcript.showing("compact", arguments):
        await session.agent.compaction.compact(session.chat, arguments)


async def export(controller: Controller, arguments: str) -> None:
    session, parts = controller.session, list[str]()
    for message in session.chat.history:
        if isinstance(message, UserMessage):
            parts += [] if message.note else [f"## {tr('You')}", message.text, "## finback"]
        elif isinstance(message, AssistantMessage):
            parts += [message.text, *(_block(" ".join(describe(c))) for c in message.calls)]
        else:
            parts.append(_block(message.text))
    if not parts:
        raise ConfigError(tr("There is nothing to export yet."))
    text = session.chat.clean(printable("\n\n".join(filter(None, parts))))
    path = session.agent.workspace.resolve(arguments.strip("\"'") or f"finback-{session.id[:8]}.md")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text + "\n")
    except FileExistsError:
        raise ConfigError(tr("{path} already exists; give another name.", path=path)) from None
    except OSError as error:
        problem = tr("Cannot write {path}: {cause}.", path=path, cause=error.strerror)
        raise ConfigError(problem) from None
    controller.screen.say(tr("Saved in {path}.", path=session.agent.workspace.show(path)), DIM)


def _block(text: str) -> str:
    """Indented, since no fence is sure not to occur in it."""
    return "\n".join(f"    {line}" for line in text.splitlines())


async def leave(controller: Controller, arguments: str) -> None:
    controller.screen.leave()
