"""What happens during a turn. Every front end, and the store, consumes these and nothing else.

A step is: `Replied`, then for each of its calls an optional `CallStarted` and exactly one
`CallFinished`, in call order. A turn runs from `TurnStarted` to `TurnEnded`.
"""

from __future__ import annotations

from enum import StrEnum
from typing import Any, Literal, Protocol

from msgspec import UNSET, Struct

from finback.core.effects import Diff
from finback.core.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from finback.core.receipt import Receipt


class State(StrEnum):
    WAITING_FOR_USER = "waiting_for_user"
    ASKING_MODEL = "asking_model"
    EXECUTING_TOOLS = "executing_tools"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


Stop = Literal[
    "done", "cancelled", "error", "max_steps", "timeout", "max_budget", "max_tokens",
    "repeating", "check_failed", "invalid_output",
]  # fmt: skip


RewriteReason = Literal["compaction", "rewind", "content_filter", "aside"]
"""An aside is a turn in a fresh context, of which only the request and the answer are kept."""


class _Event(Struct, frozen=True, omit_defaults=True, tag=True):
    pass


class TurnStarted(_Event, frozen=True):
    turn_id: str
    text: str


class StateChanged(_Event, frozen=True):
    state: State


class TextDelta(_Event, frozen=True):
    text: str


class ReasoningDelta(_Event, frozen=True):
    text: str


class Retrying(_Event, frozen=True):
    """The reply so far is void, and the request is sent again after `delay` seconds."""

    reason: str
    attempt: int
    attempts: int
    delay: float
    usage: Usage = Usage()
    """What the dropped reply was billed."""
    concurrency: int | None = None
    """How many requests at once the account may have, if that was the server's complaint."""


class Said(_Event, frozen=True):
    """The user's words, or a note from the program, joined the history."""

    message: UserMessage


class Replied(_Event, frozen=True):
    message: AssistantMessage
    usage: Usage = Usage()
    model: str = ""
    seconds: float = 0
    cut_off: bool = False
    """The reply ran into the output limit."""


class CallStarted(_Event, frozen=True):
    call: ToolCall
    read_only: bool = False
    allowed_because: str = ""


class CallOutput(_Event, frozen=True):
    """Live output of a running call, for the screen only."""

    call_id: str
    text: str


class CallFinished(_Event, frozen=True):
    call: ToolCall
    result: ToolResult
    seconds: float = 0
    denied: str = ""
    """Why the call was not allowed, if it was not."""
    diff: Diff | None = None
    exit_code: int | None = None
    usage: Usage = Usage()
    """Fees, and the bill of a subagent."""


class Todo(Struct, frozen=True):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class TodosChanged(_Event, frozen=True):
    todos: tuple[Todo, ...]


class Rewritten(_Event, frozen=True):
    """The whole history was replaced, which costs the cache from the first difference."""

    messages: tuple[Message, ...]
    reason: RewriteReason
    usage: Usage = Usage()
    before_turn: str = ""
    """For a rewind: the first turn that was taken back."""


class Notice(_Event, frozen=True):
    """A sentence for the user that the model does not see."""

    text: str
    warning: bool = False


class Nested(_Event, frozen=True):
    """An event of the agent that runs inside call `call_id`."""

    call_id: str
    event: Event


class TurnEnded(_Event, frozen=True):
    state: State
    stop: Stop
    text: str = ""
    error: str = ""
    usage: Usage = Usage()
    steps: int = 0
    seconds: float = 0
    output: Any = UNSET
    """The validated value, when a type or schema was asked for."""
    receipt: Receipt | None = None


Event = (
    TurnStarted
    | StateChanged
    | TextDelta
    | ReasoningDelta
    | Retrying
    | Said
    | Replied
    | CallStarted
    | CallOutput
    | CallFinished
    | TodosChanged
    | Rewritten
    | Notice
    | Nested
    | TurnEnded
)


class Journal(Protocol):
    """Where a conversation's events are kept."""

    def record(self, event: Event, /) -> None:
        """Never fails: the event is held until a commit succeeds."""

    def commit(self) -> None:
        """Make all that was recorded survive a crash, or raise `StorageError`."""
