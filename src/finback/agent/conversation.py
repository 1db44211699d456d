"""A history, and the one way to change it: by emitting an event."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec.structs import replace

from finback.agent import loop
from finback.agent.hooks import TurnHooks
from finback.agent.limits import Limits, Meter
from finback.agent.result import Result
from finback.agent.runner import Runner
from finback.agent.turn import Turn, Work
from finback.core.effects import Diff
from finback.core.errors import ConfigError
from finback.core.events import (
    Event,
    Journal,
    Replied,
    RewriteReason,
    Rewritten,
    Said,
    State,
    StateChanged,
)
from finback.core.history import mended, message_of, without_unanswered
from finback.core.language import tr
from finback.core.messages import Image, Message, Prompt, Usage, UserMessage, estimate_tokens
from finback.core.text import well_formed

if TYPE_CHECKING:
    from finback.agent.agent import Agent


class Conversation(Runner):
    """`Runner` adds `run`, `run_sync` and `stream`. From `emit` on, methods serve the engine."""

    def __init__(
        self, agent: Agent, history: Iterable[Message] = (), journal: Journal | None = None
    ) -> None:
        self.agent = agent
        specs = [tool.spec for tool in agent.tools.values()]
        self.prompt = Prompt(agent.instructions, specs, mended(list(history)))
        self.state = State.WAITING_FOR_USER
        self.usage = Usage()
        """The bill of the turns that have ended."""
        self.listeners: list[Callable[[Event], None]] = []
        self.queued: list[UserMessage] = []
        """Messages that land before the next request."""
        self.turn_id = ""
        self.meter = Meter()
        """What the latest turn has spent."""
        self.hooks: Sequence[TurnHooks] = agent.hooks
        """The agent's, and during a turn that turn's own too."""
        self._journal = journal
        self._turn: Turn | None = None

    @property
    def history(self) -> tuple[Message, ...]:
        return tuple(self.prompt.messages)

    @property
    def busy(self) -> bool:
        return self._turn is not None

    def dumps(self) -> str:
        """The history as JSON, for `agent.conversation(saved)`."""
        return msgspec.json.encode(Saved(version=1, messages=self.prompt.messages)).decode()

    def steer(self, text: str, images: Iterable[Image] = ()) -> None:
        """Say something while a turn runs. The model sees it at its next step."""
        self.queued.append(UserMessage(text, tuple(images)))

    def cancel(self) -> None:
        """End the running turn, from any thread. It returns in the state `cancelled`."""
        if turn := self._turn:
            turn.cancel()

    def emit(self, event: Event) -> None:
        """The only way that the history changes, so it can be rebuilt from the journal."""
        if isinstance(event, Rewritten):
            self.prompt = Prompt(self.prompt.system, self.prompt.tools, event.messages)
        elif message := message_of(event):
            self.prompt.messages.append(message)
        if isinstance(event, Replied) and self._turn:
            self._turn.text = event.message.text
        if self._journal:
            self._journal.record(event)
        for listener in self.listeners:
            listener(event)

    def commit(self) -> None:
        """Make all events so far survive a crash. It comes before every side effect."""
        if self._journal:
            self._journal.commit()

    def enter(self, state: State) -> None:
        self.state = state
        self.emit(StateChanged(state))

    def add(self, message: UserMessage) -> None:
        self.emit(Said(replace(message, text=self.clean(message.text))))

    def rewrite(self, messages: Iterable[Message], reason: RewriteReason, **details: Any) -> None:
        """Replace the whole history. `details` are the other fields of `Rewritten`."""
        self.emit(Rewritten(tuple(messages), reason, **details))

    def withhold_unanswered(self) -> None:
        """After a content filter's refusal, or every later turn would meet it again."""
        self.rewrite(without_unanswered(self.prompt.messages), "content_filter")

    def clean(self, text: str) -> str:
        """Text from outside, made fit to store and send: no secret and no lone surrogate."""
        return self.agent.secrets.mask(well_formed(text))

    def clean_diff(self, diff: Diff | None) -> Diff | None:
        if diff is None:
            return None
        return Diff(self.clean(diff.path), self.clean(diff.old), self.clean(diff.new), diff.line)

    async def turn(
        self,
        message: UserMessage,
        *,
        hooks: Sequence[TurnHooks] = (),
        limits: Limits | None = None,
        parent: Meter | None = None,
        work: Work = loop.work,
    ) -> Result[Any]:
        """One turn with every option. Unlike `run`, it reports a failure in `Result.error`."""
        self._refuse_if_unfit(message)
        self.turn_id = os.urandom(8).hex()
        self.meter = Meter(limits or self.agent.limits, parent)
        self.hooks = (*self.agent.hooks, *hooks)
        self._turn = Turn(self)
        return await self._turn.run(message, work)

    def leave_turn(self, bill: Usage) -> None:
        """Called by the turn just before its last events, so their listeners find this idle."""
        self.usage += bill
        self._turn, self.hooks = None, self.agent.hooks

    def _conversation(self) -> Conversation:
        return self

    def _refuse_if_unfit(self, message: UserMessage) -> None:
        if self.busy:
            raise ConfigError(tr("This conversation is in the middle of a turn."))
        tokens, window = estimate_tokens(message.text), self.agent.model.context_window
        if tokens > window:
            raise ConfigError(
                tr(
                    "The input is about {tokens:,} tokens and the model takes {window:,}; "
                    "save it to a file and name the file instead.",
                    tokens=tokens,
                    window=window,
                )
            )


class Saved(msgspec.Struct):
    version: Literal[1]
    messages: list[Message]


def loads(saved: str | bytes) -> list[Message]:
    try:
        return msgspec.json.decode(saved, type=Saved).messages
    except msgspec.DecodeError as error:
        raise ConfigError(tr("This is not a saved conversation: {error}", error=error)) from None
