"""What a user brings to the coding agent: instructions, task files, hooks and MCP servers.

Most projects have only the first, so the code for the others is imported once one is found.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.app.notes.instructions import Instructions
from finback.app.setup import Setup
from finback.app.sources import Sources
from finback.core.effects import Action
from finback.core.events import Notice, TurnEnded
from finback.core.language import tr
from finback.core.messages import UserMessage
from finback.core.secrets import Secrets
from finback.host.workspace import Workspace

if TYPE_CHECKING:
    from finback.app.tasks.catalog import Catalog
    from finback.app.tasks.taskfiles import TaskFile
    from finback.extensions.hook_events import Recording, SessionEvents
    from finback.extensions.mcp import Servers

SECONDS_BEFORE_SERVERS_START = 0.1
"""Long enough for the first request to leave before they compete for the processor."""


class Extensions(TurnHooks):
    def __init__(
        self,
        setup: Setup,
        workspace: Workspace,
        secrets: Secrets,
        hook_facts: Callable[[], dict[str, Any]],
        recording: Recording,
    ) -> None:
        """Every hook is sent `hook_facts`. What one changes inside `recording` can be undone."""
        self._setup, self._workspace, self.secrets = setup, workspace, secrets
        self._chat: Conversation | None = None
        self._warned: set[str] = set()
        self._unsaid = setup.warnings
        """At the start, the front end shows warnings. Later ones wait here for a turn."""
        self.sources = Sources(setup, workspace, self.warn)
        self.instructions = Instructions(self.sources)
        self.has_servers = False
        if self.sources.may_name_servers():
            self._add_configured_servers()
        self.hooks = self._read_hooks(hook_facts, recording)
        """None if the user has none."""
        files = [file.path for file in self.instructions.at_start()]
        files += [skill.path for skill in self.skills().values()]
        setup.loaded[:] = dict.fromkeys([*setup.loaded, *files])
        self.sources.started, self._unsaid = True, []

    @cached_property
    def tasks(self) -> Catalog:
        from finback.app.tasks.catalog import Catalog

        return Catalog(self.sources)

    def skills(self) -> dict[str, TaskFile]:
        return self.tasks.skills() if self.sources.task_folders("skills") else {}

    def agents(self) -> dict[str, TaskFile]:
        return self.tasks.agents() if self.sources.task_folders("agents") else {}

    @cached_property
    def mcp(self) -> Servers:
        from finback.extensions.mcp import Servers

        return Servers(self._workspace.root, self.warn)

    def add_servers(self, entries: object, origin: object) -> None:
        """Entries by name, as in `.mcp.json`. Their tokens are masked from now on."""
        if entries:
            self.has_servers = True
            self.mcp.add(self._in_copy(entries), origin)
            for server in self.mcp.status():
                self.secrets.learn(server.entry.named_values() if server.entry else {})

    async def notify(self, event: str, **fields: Any) -> None:
        """Run the user's hooks for an event that they cannot change, such as `PreCompact`."""
        if self.hooks:
            await self.hooks.notify(event, **fields)

    def warn(self, text: str) -> None:
        """Tell the user, once."""
        if text and text not in self._warned:
            self._warned.add(text)
            self.say(text)

    def say(self, text: str) -> None:
        text = self.secrets.mask(text)
        if self._chat:
            self._chat.emit(Notice(text, warning=True))
        else:
            self._unsaid.append(text)

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        self._chat = chat
        while self._unsaid:
            self.say(self._unsaid.pop(0))

    async def before_request(self, chat: Conversation) -> None:
        if self.has_servers and "use_tool" in chat.agent.tools and not self._workspace.copy_of:
            self.mcp.start(after=SECONDS_BEFORE_SERVERS_START)

    async def revise(self, action: Action) -> dict[str, object] | None:
        """In a copy the model sees the original's path, but no sandbox redirects a server."""
        if not (action.tool.startswith("mcp__") and self._workspace.copy_of):
            return None
        return {name: self._in_copy(value, paths=True) for name, value in action.arguments.items()}

    async def after_turn(self, chat: Conversation, ending: TurnEnded) -> TurnEnded:
        self._chat = None
        return ending

    async def close(self) -> None:
        try:
            if self.hooks:
                await self.hooks.close()
        finally:
            if self.has_servers:
                await self.mcp.close()

    def _add_configured_servers(self) -> None:
        from finback.app import servers

        for entries, origin in servers.configured(self.sources):
            with self.sources.skipping_faults():
                self.add_servers(entries, origin)
        for server in self.mcp.status() if self.has_servers else ():
            if server.entry and not servers.may_start(server.entry, self.sources):
                self.mcp.remove(server.name)
        for entries in servers.given(self._setup):  # a fault in these stops the start
            self.add_servers(entries, "--mcp-config")

    def _read_hooks(
        self, facts: Callable[[], dict[str, Any]], recording: Recording
    ) -> SessionEvents | None:
        setup, workspace = self._setup, self._workspace
        switches = [file.hooks_off for file in setup.files if file.hooks_off is not None]
        files = [file for file in setup.files if file.hooks]
        if not files or (switches and switches[-1]):  # the strongest file decides
            return None
        from finback.extensions.hook_config import GUARDS, read_hooks
        from finback.extensions.hook_events import SessionEvents
        from finback.extensions.hooks import CommandHooks

        beside_project = workspace.copy_of and setup.project != setup.folder
        hooks = {}
        for file in files:
            for hook in read_hooks(file.hooks, file.path, self.warn):
                scripts = hook.scripts(setup.folder, setup.project)
                if beside_project and hook.event not in GUARDS:  # it could change the original
                    self.warn(tr("In a copy of a subfolder, only hooks that guard are run."))
                elif self.sources.may_run(scripts):
                    command, args = self._in_copy((hook.command, hook.args))
                    hooks[replace(hook, command=command, args=args)] = set(scripts.values())
        project = workspace.resolve(setup.project)
        commands = CommandHooks(hooks, project, facts, self.say)
        return SessionEvents(commands, recording, in_copy=bool(workspace.copy_of))

    def _in_copy(self, value: Any, paths: bool = False) -> Any:
        """JSON with the original folder's path made the copy's; with `paths`, at a text's start."""
        workspace = self._workspace
        if workspace.copy_of and isinstance(value, str):
            start = "^" if paths else r"(?<![\w.])"
            original = start + re.escape(str(workspace.copy_of)) + r"(?![\w.-])"
            return re.sub(original, lambda _: str(workspace.root), value)
        if isinstance(value, dict):
            return {key: self._in_copy(inner, paths) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._in_copy(inner, paths) for inner in value)
        return value
