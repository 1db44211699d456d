"""How full a conversation's window is, without asking the server."""

from __future__ import annotations

from typing import TYPE_CHECKING

from finback.core.events import Event, Replied, Said, TurnEnded
from finback.core.messages import UserMessage
from finback.core.tokens import fixed_size, size

if TYPE_CHECKING:
    from finback.agent.conversation import Conversation

FULL = 0.8
"""The rest of the window is for one more reply, or for the summary."""
ABOUT_ONE_TURN = ("until", "output", "task")
"""Topics of notes that must last to the end of their turn, and would mislead after it."""
LEAST_SCALE, MOST_SCALE = 0.7, 4


class Gauge:
    """Listens to one conversation. Its estimates are corrected by the count in each reply."""

    def __init__(self, chat: Conversation) -> None:
        prompt = chat.prompt
        self.fixed = fixed_size(prompt)
        """The system prompt and the tools, which no compaction can shorten."""
        self.scale = 1.0
        """The server's tokens for each estimated one."""
        self.accepted = 0
        """The largest prompt that the server has taken."""
        self.full = FULL
        """The share of the window at which compaction starts."""
        self.tries = 0
        """Compactions since the last reply."""
        self.turn_notes: list[UserMessage] = []
        """This turn's notes on the topics in `ABOUT_ONE_TURN`."""
        self._chat, self._prompt = chat, prompt
        self._seen, self._estimate = 0, self.fixed
        self._correction = 0.0

    @classmethod
    def of(cls, chat: Conversation) -> Gauge:
        """The conversation's own, which is made at first use."""
        for listener in chat.listeners:
            if isinstance(listener, cls):
                return listener
        gauge = cls(chat)
        chat.listeners.insert(0, gauge)  # first, so that other listeners read it up to date
        return gauge

    @property
    def tokens(self) -> int:
        """The server's last count, plus an estimate of what has come since."""
        return round(self._catch_up() * self.scale + self._correction)

    def learn(self, tokens: int) -> None:
        """The prompt, as it stands, has this many tokens."""
        estimate = self._catch_up()
        self.scale = min(MOST_SCALE, max(LEAST_SCALE, tokens / max(1, estimate)))
        self._correction = tokens - estimate * self.scale

    def _catch_up(self) -> int:
        """The prompt's estimated size. Each message is measured once."""
        prompt = self._chat.prompt
        if prompt is not self._prompt:  # the history was rewritten
            self._prompt, self._correction = prompt, 0
            self._seen, self._estimate = 0, self.fixed
        self._estimate += size(prompt.messages[self._seen :])
        self._seen = len(prompt.messages)
        return self._estimate

    def __call__(self, event: Event) -> None:
        match event:
            case Replied(usage=usage):
                self.tries = 0
                if usage.input:
                    self.accepted = max(self.accepted, usage.input)
                    self.learn(usage.input + usage.output)
            case Said(message=message) if message.note in ABOUT_ONE_TURN:
                self.turn_notes.append(message)
            case TurnEnded():
                self.turn_notes = []


def context_tokens(chat: Conversation) -> int:
    """About how many tokens the next request would have."""
    return Gauge.of(chat).tokens
