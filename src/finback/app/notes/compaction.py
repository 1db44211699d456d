"""The coding agent's compaction: what the program knows is restated, not left to the summary."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from finback.agent.compaction import Compaction, Trigger
from finback.agent.conversation import Conversation
from finback.core.errors import ContextOverflow, ModelError
from finback.core.messages import AssistantMessage, ToolResult, UserMessage, note
from finback.core.tokens import size
from finback.host.shell import Shell

_SIZED = ("instructions", "skills", "memory")


class CodingCompaction(Compaction):
    def __init__(self, shell: Shell, notify: Callable[..., Awaitable[None]]) -> None:
        """`notify` runs the user's hooks for an event."""
        self._shell, self._notify = shell, notify

    async def recover(self, chat: Conversation, error: ModelError) -> bool:
        """Notes that were sized for a larger window are dropped, and so told again, shorter."""
        model, messages = chat.agent.model, chat.prompt.messages
        window = error.window if isinstance(error, ContextOverflow) else None
        if window and window < model.context_window:
            from finback.agent.keeping import without_notes

            rest = without_notes(messages, _SIZED)
            if size(messages) - size(rest) > window // 4:
                model.context_window = window
                chat.rewrite(rest, "compaction")
                return True
        return await super().recover(chat, error)

    async def starting(self, chat: Conversation, trigger: Trigger, focus: str) -> None:
        await self._notify("PreCompact", trigger=trigger, custom_instructions=focus)

    def standing(self, chat: Conversation) -> list[UserMessage]:
        shell = self._shell
        facts = [
            f"Running as job {job.id}: {job.line[:200]}"
            for job in shell.jobs.values()
            if job.running
        ]
        if shell.cwd != shell.workspace.root:
            facts.append(f"The shell is in {shell.workspace.show(shell.cwd)}")
        return [*_todos(chat), note("jobs", "\n".join(facts))] if facts else _todos(chat)

    async def finished(self, chat: Conversation, trigger: Trigger, summary: str) -> None:
        await self._notify("PostCompact", trigger=trigger, compact_summary=summary)


def _todos(chat: Conversation) -> list[UserMessage]:
    """Read from the history, so that it is right after a resume or a rewind too."""
    messages = chat.prompt.messages
    failed = {m.call_id for m in messages if isinstance(m, ToolResult) and m.is_error}
    for message in reversed(messages):
        if isinstance(message, AssistantMessage):
            for call in reversed(message.calls):
                if call.name == "todo_write" and call.id not in failed:
                    return [note("todos", f"Your to-do list: {call.arguments}")]
        elif isinstance(message, UserMessage) and message.note == "todos":
            return [message]
    return []
