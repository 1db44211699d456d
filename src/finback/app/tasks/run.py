"""Runs a task file as one turn of a session."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from msgspec.structs import asdict, replace

from finback.agent.conversation import Conversation
from finback.agent.gate import Denied, Gate, refusal
from finback.agent.hooks import TurnHooks
from finback.agent.result import Result
from finback.agent.shapes import to_json
from finback.app.notes.instructions import mentioned
from finback.app.session import Session
from finback.app.tasks.catalog import SHIPPED
from finback.app.tasks.placeholders import as_line, filled
from finback.app.tasks.taskfiles import TaskFile, unsupported_in
from finback.core.credentials import Credentials
from finback.core.effects import Action
from finback.core.errors import ConfigError, ToolError
from finback.core.events import CallFinished, Notice
from finback.core.language import tr
from finback.core.messages import AssistantMessage, Message, Prompt, ToolCall, UserMessage, note
from finback.policy.trust import Trust

_SETTINGS = ("until", "max_turns", "timeout", "max_budget_usd", "model", "effort")
_TOLD_ONLY_ONCE = ("undo", "hook")


def task_in(session: Session, text: str) -> tuple[TaskFile, str] | None:
    """The task and arguments of `/name arguments`, if there is a task of that name."""
    found = re.fullmatch(r"/([^\s/]+)(?:\s+(.*))?", text.strip(), re.DOTALL)
    task = found and session.agent.extensions.tasks.named(found[1])
    return (task, found[2] or "") if found and task else None


async def run_task(
    session: Session,
    task: TaskFile | str,
    arguments: str | Sequence[str] = "",
    hooks: Sequence[TurnHooks] = (),
    attached: str = "",
) -> Result[Any]:
    """`task` is a name or a path, and `arguments` a line or its words. Flags beat the file."""
    agent, extensions = session.agent, session.agent.extensions
    task = extensions.tasks.find(task) if isinstance(task, str) else task
    extensions.warn(unsupported_in(task))
    if not task.body:
        raise ConfigError(tr("{path} has no task under its front matter.", path=task.path))
    trusted, typed = await _is_trusted(session, task), as_line(arguments)
    text, commands = _prompt(session, task, arguments)
    calls = [(agent.shell.kind, {"command": line}) for line in commands if trusted]
    reads = [("read", {"file_path": str(p)}) for p in mentioned(text, session.setup.folder)]
    turn = TaskTurn(task, [*calls, *reads])
    if task.path == SHIPPED / "review.md":
        from finback.app.tasks.review import subject

        told = await subject(extensions.sources, typed, bool(attached), agent.model.context_window)
        turn.notes.append(note("task", told))
    elif task.path == SHIPPED / "research.md" and "web_search" not in agent.tools:
        raise ConfigError(tr("Research needs the web tools, which come with DEEPSEEK_API_KEY."))
    if attached:
        text += f"\n\n<stdin>\n{attached}\n</stdin>"
    task = replace(task, **{name: None for name in _SETTINGS if name in session.setup.overrides})
    with ExitStack() as undone:
        undone.enter_context(_settings_of(session, task, trusted))
        if task.context == "fork":
            undone.enter_context(_aside(session.chat, turn, f"/{task.name} {typed}".strip()))
        return await session.run(text, hooks=[turn, *hooks], limits=task.limits(agent.limits))


def _prompt(
    session: Session, task: TaskFile, arguments: str | Sequence[str]
) -> tuple[str, list[str]]:
    """What the model is asked, and the task's inline commands."""
    agent, folder = session.agent, task.path.parent
    variables = {
        "CLAUDE_SKILL_DIR": str(folder),
        "CLAUDE_PROJECT_DIR": str(session.setup.project),
        "CLAUDE_SESSION_ID": session.id,
    }
    text, commands = filled(task, arguments, variables, agent.shell.kind)
    if task.path.name == "SKILL.md":
        text = f"Skill {task.name}, in {agent.workspace.show(folder)}:\n\n{text}"
        agent.extensions.sources.let_read(folder)
    return text, commands


async def _is_trusted(session: Session, task: TaskFile) -> bool:
    """Only what would run or be allowed needs trust. A check is never silently left out."""
    setup, ask = session.setup, session.agent.ask_user
    wants = [*task.allowed_tools, *filled(task, "", {}, "bash")[1], *filter(None, [task.until])]
    if not (task.in_project and wants) or setup.trusts(task.path, task.text):
        return True
    del setup.untrusted[task.path]  # it is asked about here, and not with the project's settings
    question = tr("{path} runs commands or allows tools. Trust it?", path=task.path)
    yes = tr("Trust it")
    if ask and await ask("\n".join([question, *wants]), [tr("Do not trust it"), yes]) == yes:
        Trust(setup.project).grant(str(task.path), task.text.encode())
        return True
    if task.until:
        raise ConfigError(
            tr("The check in {path} is not trusted; add --trust to use it.", path=task.path)
        )
    session.agent.extensions.say(
        tr(
            "The commands and allowed tools in {path} are not trusted, so skipped (add --trust).",
            path=task.path,
        )
    )
    return False


@contextmanager
def _settings_of(session: Session, task: TaskFile, trusted: bool) -> Iterator[None]:
    """A task can make the mode stricter, never looser."""
    agent, until = session.agent, session.until
    rules = task.rules(session.setup.project, trusted)
    policy = agent.in_force.narrowed(task.mode or "bypassPermissions", rules)
    before = agent.model, agent.options
    has_own_model = agent.credentials == Credentials()  # the library's caller brought it
    changes = {} if has_own_model else task.model_options()
    if changes:
        agent.use_model(**changes)
    its_own = asdict(agent.options)
    own_until = task.until or (None if task.mode == "plan" else until)
    session.until = own_until
    try:
        with agent.narrowed_to(policy):
            yield
    finally:
        session.until = until if session.until == own_until else session.until
        if changes:
            picked = {k: v for k, v in asdict(agent.options).items() if v != its_own[k]}
            agent.model, agent.options = before
            if picked:  # by the user, while the task ran
                session.use_model(**picked)


@contextmanager
def _aside(chat: Conversation, turn: TaskTurn, request: str) -> Iterator[None]:
    """The turn starts from an empty history, and only its answer joins the conversation."""
    before = chat.prompt
    if not any(isinstance(message, AssistantMessage) for message in before.messages):
        yield
        return
    chat.prompt = Prompt(before.system, before.tools)
    turn.notes.append(note("aside", "This task has a fresh context."))  # the store looks for it
    try:
        yield
    finally:
        said = [m for m in chat.prompt.messages if _is_talk(m)][1:]  # all but the task's own text
        answered = any(isinstance(message, AssistantMessage) for message in said)
        exchange = [UserMessage(chat.clean(request)), *said] if answered else said
        notes = [
            m
            for m in chat.prompt.messages
            if isinstance(m, UserMessage) and m.note in _TOLD_ONLY_ONCE
        ]
        chat.rewrite([*before.messages, *notes, *exchange], "aside")
        chat.commit()


def _is_talk(message: Message) -> bool:
    """The user's words, or an answer."""
    if isinstance(message, AssistantMessage):
        return not message.calls
    return isinstance(message, UserMessage) and not message.note


class TaskTurn(TurnHooks):
    """Fetches what the task attaches. Its commands pass the same gate as the model's."""

    def __init__(self, task: TaskFile, calls: Sequence[tuple[str, dict[str, str]]]) -> None:
        self._task, self._calls = task, calls
        self.notes: list[UserMessage] = []

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        """Parallel attempts come here again, and get the same notes without a second run."""
        calls, self._calls = self._calls, []
        for number, (tool, arguments) in enumerate(calls):
            (what,) = arguments.values()
            done = await _call(chat, ToolCall(f"task_{number}", tool, to_json(arguments)))
            if done.denied:
                chat.emit(Notice(chat.clean(f"{what}: {done.denied}"), warning=True))
            heading = f"@{what}:" if tool == "read" else f"Output of `{what}`:"
            told = note("task", f"{heading}\n{done.result.text}")
            self.notes.append(replace(told, images=done.result.images))
        for told in self.notes:
            chat.add(told)

    async def revise(self, action: Action) -> None:
        if not (self._task.offers(action.tool) or action.tool == "more_tools"):
            raise Denied(f"This task may not use {action.tool}.")


async def _call(chat: Conversation, call: ToolCall) -> CallFinished:
    gate = Gate(chat, emit=lambda event: None)
    try:
        checked = await gate.check(call)
        await gate.permit(checked)
    except ToolError as error:
        return refusal(call, error)
    return await gate.run(checked)
