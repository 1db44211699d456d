"""Commands that set work going: `!`, task files and skills, the check, and notes to remember."""

from __future__ import annotations

from finback.app.notes.memory import Memory
from finback.app.tasks.taskfiles import TaskFile
from finback.core.effects import Grants
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.frontends.terminal.controller import Controller
from finback.frontends.terminal.lines import BOLD, DIM
from finback.frontends.wording import for_user
from finback.host.files import write_atomic
from finback.host.text import read_text
from finback.tools.memory import Scope


async def own_command(controller: Controller, line: str) -> None:
    """It is the user's, so it needs no approval and no sandbox. The model sees what it printed."""
    agent = controller.session.agent
    if not line:
        raise ConfigError(tr("Type a command after the !."))
    await agent.secrets.catch_up()
    line = agent.secrets.unmask(line)  # the history keeps it masked
    with controller.transcript.showing(agent.shell.kind, agent.secrets.mask(line)) as running:
        result = await agent.shell.run(
            line, grants=Grants(unsandboxed=True), secrets=agent.secrets, on_output=running.output
        )
    controller.screen.print([("", text)] for text in for_user(result.shown).splitlines())
    controller.session.tell("shell", f"The user ran: {line}\n{result.text}")


async def task_file(task: TaskFile, controller: Controller, arguments: str) -> None:
    from finback.app.tasks.run import run_task

    await controller.follow_up(await run_task(controller.session, task, arguments))


async def until(controller: Controller, arguments: str) -> None:
    session = controller.session
    if arguments:
        session.until = None if arguments == "off" else arguments
    if session.until:
        text = tr("Done means that `{line}` exits 0; /until off ends that.", line=session.until)
    else:
        text = tr("No check is set.")
    controller.screen.say(text, DIM)


async def memory(controller: Controller, arguments: str) -> None:
    screen, session = controller.screen, controller.session
    notes = Memory(session.setup.project, session.agent.secrets)
    if arguments:
        screen.say(tr("Saved in {path}.", path=notes.add(arguments)), DIM)
        return
    for scope, path in notes.paths.items():
        screen.say(str(path), BOLD)
        screen.say(notes.read(scope).strip() or tr("(empty)"))
        screen.gap()
    scopes: dict[Scope | None, str] = {
        None: tr("No"),
        "project": tr("This project's"),
        "user": tr("Those for all projects"),
    }
    if chosen := await screen.choose(tr("Edit the notes?"), scopes):
        path = notes.editable(chosen)
        title = tr("Edit the notes (Ctrl+G opens your editor)")
        if (text := await screen.enter(title, read_text(path))) is not None:
            write_atomic(path, text + "\n")
            screen.say(tr("Saved in {path}.", path=path), DIM)
