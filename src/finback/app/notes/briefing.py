"""Tells the model of the user's instructions, skills, servers and memory, in notes.

What it has been told is read from the history, so resuming repeats nothing, and what a rewind
or a compaction dropped is told again.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.agent.tool import ToolOutput
from finback.app.extensions import Extensions
from finback.app.notes.instructions import Instruction
from finback.core.effects import Action
from finback.core.language import tr
from finback.core.messages import Prompt, UserMessage, estimate_tokens, note
from finback.host import places
from finback.host.workspace import moved, within

MAX_TOKENS = 30_000
"""For all instruction files together, and never more than a quarter of the model's window."""
MAX_SKILL_TOKENS = 8_000
_FROM = "Instructions from "
_GONE = "(None any more.)"
_SKILLS = "Skills. When one fits the task, first read its file and follow it:"
_SERVERS = "MCP servers, whose tools more_tools finds:"
_MEMORY = "Notes saved earlier; they may be out of date."
_TOPICS = ("instructions", "skills", "memory")
_OTHER_PEOPLES = {"node_modules", "site-packages", ".venv", ".git"}


class Briefing(TurnHooks):
    """For one conversation."""

    def __init__(self, extensions: Extensions) -> None:
        self._extensions, self._sources = extensions, extensions.sources
        self._workspace = extensions.sources.workspace
        self._prompt: Prompt | None = None
        self._told: dict[str, str] = {}
        """The latest text under each heading."""
        self._scoped: list[Instruction] = []
        """Rules that wait for a path that they cover."""
        self._visited: set[Path] = set()
        self._reached: list[Path] = []
        """What calls have touched since the last request."""

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        self._brief(chat)

    async def after_call(self, action: Action, output: ToolOutput) -> ToolOutput:
        self._reached += [*action.effects.reads, *action.effects.writes]
        if command := action.effects.command:
            words = re.findall(r"[^\s\"'<>|&;()=]+", command.line[:2000])
            paths = [os.path.join(command.cwd, word) for word in dict.fromkeys([".", *words])]
            self._reached += [Path(os.path.realpath(p)) for p in paths if os.path.exists(p)]
        return output

    async def before_request(self, chat: Conversation) -> None:
        if chat.prompt is not self._prompt:  # the history was rewritten
            self._brief(chat)
        while self._reached:
            path, root = self._reached.pop(0), self._workspace.root
            source = moved(path, root, self._workspace.copy_of or root)
            for folder in self._folders_down_to(path):
                self._visited.add(folder)
                self._instruct(chat, self._extensions.instructions.in_folder(folder))
            for file in [file for file in self._scoped if file.covers(path) or file.covers(source)]:
                self._scoped.remove(file)
                self._instruct(chat, [Instruction(file.path, file.text)])

    def _brief(self, chat: Conversation) -> None:
        self._prompt, self._told = chat.prompt, dict(_notes_in(chat))
        self._scoped, self._visited = [], set()
        original = self._workspace.copy_of or self._workspace.root
        for heading in [heading for heading in self._told if heading.startswith(_FROM)]:
            if not os.path.exists(original / heading.removeprefix(_FROM)[:-1]):
                self._tell(chat, "instructions", heading, "")
        self._instruct(chat, self._extensions.instructions.at_start())
        self._tell(chat, "skills", _SKILLS, self._skills(chat))
        if "more_tools" in chat.agent.tools:
            servers = self._extensions.mcp.status() if self._extensions.has_servers else []
            self._tell(chat, "skills", _SERVERS, ", ".join(server.name for server in servers))
        self._tell(chat, "memory", _MEMORY, self._memory(chat))

    def _folders_down_to(self, path: Path) -> Iterator[Path]:
        top = next((f for f in self._workspace.folders if within(path, [f])), None)
        if top is None:
            return
        depth = len(path.parts) - len(top.parts)
        for folder in [*reversed(path.parents[:depth]), path]:
            if folder != self._workspace.root:
                if folder.name in _OTHER_PEOPLES:
                    return
                if folder not in self._visited and os.path.isdir(folder):
                    yield folder

    def _instruct(self, chat: Conversation, files: Iterable[Instruction]) -> None:
        for file in files:
            if file.globs:
                self._scoped.append(file)
                continue
            heading = f"{_FROM}{self._workspace.show(file.path)}:"
            others = [t for h, t in self._told.items() if h != heading and h.startswith(_FROM)]
            if chat.clean(file.text) in others and heading not in self._told:
                continue
            budget = min(MAX_TOKENS, chat.agent.model.context_window // 4)
            # A file that was cut is cut at the same place again, whatever was told after it.
            before = list(self._told).index(heading) if heading in self._told else len(others)
            room = budget - sum(map(estimate_tokens, others[:before]))
            self._tell(chat, "instructions", heading, self._fitted(chat, file, room))

    def _fitted(self, chat: Conversation, file: Instruction, room: int) -> str:
        text = chat.clean(file.text)
        if (tokens := estimate_tokens(text)) <= max(room, 100):
            return text
        self._sources.warn(
            tr("{path} is too long to load whole; the model is told to read on.", path=file.path)
        )
        self._sources.let_read(file.path)
        start = text[: len(text) * max(room, 0) // tokens].rpartition("\n")[0]
        return f"{start}\n[Cut here. Read the file for the rest.]".strip()

    def _skills(self, chat: Conversation) -> str:
        skills = self._extensions.skills().values()
        listed = [skill for skill in skills if not skill.disable_model_invocation]
        for skill in listed:
            self._sources.let_read(skill.path.parent)
        budget = min(MAX_SKILL_TOKENS, chat.agent.model.context_window // 10)
        for length in (1024, 250, 80, 0):  # ever shorter descriptions, until the list fits
            text = "\n".join(
                f"- {s.name} ({self._workspace.show(s.path)}): "
                + f"{s.description} {s.when_to_use}".strip()[:length]
                for s in listed
            )
            if estimate_tokens(text) <= budget:
                break
        return text.strip()

    def _memory(self, chat: Conversation) -> str:
        if not os.path.isdir(places.config_dir() / "memory"):
            return ""
        from finback.app.notes.memory import Memory

        memory = Memory(self._sources.setup.project, chat.agent.secrets)
        return memory.for_model(chat.agent.model.context_window, self._sources.warn)

    def _tell(self, chat: Conversation, topic: str, heading: str, text: str) -> None:
        heading, text = chat.clean(heading), chat.clean(text) or _GONE
        if self._told.get(heading, _GONE) != text:
            self._told[heading] = text
            chat.add(note(topic, f"{heading}\n{text}"))


def _notes_in(chat: Conversation) -> Iterator[tuple[str, str]]:
    for message in chat.prompt.messages:
        if isinstance(message, UserMessage) and message.note in _TOPICS:
            inside_the_tags = message.text.partition("\n")[2].rpartition("\n")[0]
            heading, _, text = inside_the_tags.partition("\n")
            yield heading, text
