"""A coding agent and its stored conversation: what every front end drives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.agent.limits import Limits
from finback.agent.result import Result
from finback.app.coding import CodingAgent
from finback.app.notes.prompt import system_prompt
from finback.app.setup import Setup
from finback.app.toolbox import AskUser
from finback.core.effects import Approver
from finback.core.errors import StorageError
from finback.core.events import Event, Said, Todo, TodosChanged, TurnStarted
from finback.core.history import mended
from finback.core.language import tr
from finback.core.messages import Image, UserMessage, note
from finback.host import places
from finback.host.snapshots.notes import copy_note
from finback.store.conversations import Store
from finback.store.log import Header, new_id

RESUMED = "Resumed in a new shell: earlier cd, export and background jobs are gone."


class Session:
    """A front end makes one, subscribes to its events, calls `run` for each turn, and closes it."""

    def __init__(
        self,
        setup: Setup,
        *,
        resume: str | None = None,
        fork: bool = False,
        id: str | None = None,
        approve: Approver | None = None,
        ask_user: AskUser | None = None,
        data: Path | None = None,
        make_agent: Callable[[str], CodingAgent] | None = None,
    ) -> None:
        """`resume` is the start of a conversation's id, or "" for the latest in the folder.

        `data` is another folder for the store. `make_agent` is given the conversation's id.
        """
        self.setup = setup
        self.until = setup.settings.until
        """A command that must exit 0 before a turn counts as done."""
        with ExitStack() as opened:  # closes what is open so far, should a later step fail
            self.store = Store(data or places.data_dir())
            opened.callback(self.store.close)
            self.id = (id or new_id()) if resume is None else self._find(resume, fork)
            self._log = self.store.open(self.id, setup.folder)
            opened.callback(self._log.close)
            header = None if resume is None else self.store.header(self.id)
            if make_agent:
                self.agent = make_agent(self.id)
            else:
                self.agent = CodingAgent(
                    setup, id=self.id, header=header, approve=approve, ask_user=ask_user
                )
            self._log.header = self.agent.header
            if header:
                _warn_of_other_prompt(setup, header)
            self.todos: tuple[Todo, ...] = ()
            self.chat = self._restore() if header else Conversation(self.agent, (), self._log)
            self.subscribe(self._follow)
            self._opened = opened.pop_all()

    def subscribe(self, listener: Callable[[Event], None]) -> None:
        """`listener` gets every event, on the event loop's thread. It must not raise."""
        self.chat.listeners.append(listener)

    async def run(
        self,
        text: str,
        images: Iterable[Image] = (),
        *,
        hooks: Sequence[TurnHooks] = (),
        limits: Limits | None = None,
    ) -> Result[Any]:
        """One turn. Unfit input is a `ConfigError`; later failures are in the result."""
        options = self.agent.checked_by(self.until, hooks)
        return await self.chat.turn(UserMessage(text, tuple(images)), limits=limits, **options)

    def tell(self, topic: str, text: str) -> None:
        """Leave a note for the model, such as what the user's own command printed."""
        if self.chat.busy:
            self.chat.queued.append(note(topic, text))
        else:
            self.chat.add(note(topic, text))

    def use_model(self, **changes: Any) -> None:
        """Change `model` or `effort` for the rest of the conversation."""
        self.agent.use_model(**changes)
        self._log.header = self.agent.header

    def turns(self) -> list[TurnStarted]:
        return [turn for _, turn in self.store.turns(self.id)]

    def rewind(self, turn_id: str) -> str:
        """Go back to just before a turn, and return its message. Files are `undo`'s business."""
        start = next(seq for seq, turn in self.store.turns(self.id) if turn.turn_id == turn_id)
        messages, _ = self.store.history(self.id, end=start)
        todos = self._stored_todos(end=start)
        dropped = (entry.event for entry in self.store.entries(self.id, Said, start=start))
        said = [event.message for event in dropped if isinstance(event, Said)]
        undone = [message for message in said if message.note == "undo"]  # which still holds
        self.chat.rewrite([*mended(messages), *undone], "rewind", before_turn=turn_id)
        self.chat.emit(TodosChanged(todos))
        self.chat.commit()
        return next((message.text for message in said if not message.note), "")

    async def close(self) -> None:
        with self._opened:
            await self.agent.close()
            with suppress(StorageError):  # the turn that met it has said so
                self.chat.commit()

    def _find(self, start_of_id: str, fork: bool) -> str:
        id = self.store.find(start_of_id, self.setup.folder).id
        if not fork:
            return id
        copy_note(id, copy := self.store.fork(id, self.setup.folder))
        return copy

    def _restore(self) -> Conversation:
        """Calls that a crash left without a result get one, on disk too."""
        messages, owed = self.store.history(self.id)
        for finished in owed:
            self._log.record(finished)
        chat = Conversation(self.agent, [*messages, *(f.result for f in owed)], self._log)
        if (start := self.store.unfinished_aside(self.id)) is not None:
            chat.rewrite(mended(self.store.history(self.id, end=start)[0]), "aside")
        chat.add(note("resumed", RESUMED))
        self.todos = self._stored_todos()
        if self.store.damaged:
            self.setup.warnings.append(
                tr(
                    "{count} damaged records of this conversation were skipped.",
                    count=self.store.damaged,
                )
            )
        return chat

    def _stored_todos(self, **span: int) -> tuple[Todo, ...]:
        entry = self.store.latest(self.id, TodosChanged, **span)
        return entry.event.todos if entry and isinstance(entry.event, TodosChanged) else ()

    def _follow(self, event: Event) -> None:
        if isinstance(event, TodosChanged):
            self.todos = event.todos
        header, tools = self._log.header, self.chat.prompt.tools
        if isinstance(event, Said) and header and header.tools != tools:
            self._log.header = replace(header, tools=tools)  # `--tools` has waited for a server


def _warn_of_other_prompt(setup: Setup, header: Header) -> None:
    given = setup.overrides.keys() & {"system_prompt", "append_system_prompt"}
    if given and system_prompt(setup.settings) != header.system:
        setup.warnings.append(
            tr("A resumed conversation keeps its system prompt; start a new one to change it.")
        )
