"""What the model is told: a fixed system prompt, and notes for all that can change."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from pathlib import Path

from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.app.notes.facts import folder_facts
from finback.app.settings import Settings
from finback.core.messages import UserMessage, note

SYSTEM = """\
You are a helpful software engineer assistant, working in the user's terminal.
Look before you change, keep to the task and to the project's style, and make independent calls \
together. Run the tests after a change; never claim what you have not checked.
Answer briefly, in the user's language."""

PLAN_ON = (
    "Plan mode: nothing can be changed. Investigate, then give a concrete plan as your answer "
    "and stop; the user will approve it."
)
PLAN_OFF = "Plan mode is off: you may change things."


def system_prompt(settings: Settings) -> str:
    start = SYSTEM if settings.system_prompt is None else settings.system_prompt
    return f"{start}\n\n{settings.append_system_prompt}".strip()


class Notes(TurnHooks):
    """Appends a note whenever what the history says is no longer so."""

    def __init__(self, folder: Path, shell: str, planning: Callable[[], bool]) -> None:
        self._folder, self._shell, self._planning = folder, shell, planning
        self._told_of_planning = False

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        today = time.strftime("Date: %Y-%m-%d")
        place = f"Folder: {self._folder}"
        if chat.clean(f"{place}\n") not in _latest_note(chat, "folder"):
            system = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, "Linux")
            facts = await folder_facts(self._folder)
            chat.add(note("folder", "\n".join([f"{system}, {self._shell}", today, place, *facts])))
        elif today not in (_latest_note(chat, "date") or _latest_note(chat, "folder")):
            chat.add(note("date", today))
        self._told_of_planning = is_planning(chat)
        await self.before_request(chat)

    async def before_request(self, chat: Conversation) -> None:
        if self._planning() != self._told_of_planning:
            self._told_of_planning = not self._told_of_planning
            chat.add(note("mode", PLAN_ON if self._told_of_planning else PLAN_OFF))


def is_planning(chat: Conversation) -> bool:
    """As far as the model has been told."""
    return PLAN_ON in _latest_note(chat, "mode")


def _latest_note(chat: Conversation, topic: str) -> str:
    notes = (m for m in reversed(chat.prompt.messages) if isinstance(m, UserMessage))
    return next((m.text for m in notes if m.note == topic), "")
